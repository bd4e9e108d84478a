"""Watching the model from outside the request path: drift, outcomes and the shadow."""

from fraudgate.monitoring.figures import Board, Drift, Figures, InputDrift, Outcomes, Shadow

__all__ = ["Board", "Drift", "Figures", "InputDrift", "Outcomes", "Shadow"]
