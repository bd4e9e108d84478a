"""Training, evaluation and learning. This package imports `fraudgate`, and never the other way round."""

import os

import fraudgate  # noqa: F401 - sets up ONNX Runtime before a converter can import it

# OpenMP threads that spin while they wait make XGBoost ten times slower beside any other busy process.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
