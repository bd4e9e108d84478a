"""From a fitted model to the ONNX graphs that are served."""
