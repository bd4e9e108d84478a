"""Watching the model from outside the request path: drift, outcomes and the shadow."""

from fraudgate.monitoring.figures import Drift, Figures, InputDrift, Outcomes, Shadow, SharedFigures

__all__ = ["Drift", "Figures", "InputDrift", "Outcomes", "Shadow", "SharedFigures"]
