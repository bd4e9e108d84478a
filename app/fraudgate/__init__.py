"""Real-time card-fraud scoring: a calibrated probability, the least-cost decision and the reasons."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fraudgate.decisions.costs import Costs
    from fraudgate.decisions.result import Reason, Result
    from fraudgate.decisions.scorer import Scorer
    from fraudgate.errors import FraudgateError, InvalidTransaction
    from fraudgate.gate import Gate

# ONNX Runtime otherwise reports usage to its makers, from a thread that it starts on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["Costs", "FraudgateError", "Gate", "InvalidTransaction", "Reason", "Result", "Scorer"]

_HOMES = {
    "Costs": "decisions.costs",
    "FraudgateError": "errors",
    "Gate": "gate",
    "InvalidTransaction": "errors",
    "Reason": "decisions.result",
    "Result": "decisions.result",
    "Scorer": "decisions.scorer",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `fraudgate --help` does not wait for NumPy and ONNX Runtime.
    if name not in _HOMES:
        raise AttributeError(f"module 'fraudgate' has no attribute {name!r}")
    return getattr(import_module(f"fraudgate.{_HOMES[name]}"), name)
