"""Trained models on disk and in memory: the manifest, the bundle, the model store and ONNX Runtime."""
