"""Logs as JSON lines on standard error. Nothing that a caller sent is ever put in one."""

import json
import logging
import traceback
from pathlib import Path

from fraudgate.errors import FraudgateError
from fraudgate.times import iso

_logger = logging.getLogger("fraudgate")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": iso(record.created),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage().strip(),
            **getattr(record, "facts", {"event": "library"}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's text may quote a value from a request. Its type and its frames cannot.
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = type(error).__name__
            line["frames"] = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line, default=str)


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


def info(event: str, message: str, **facts: object) -> None:
    _logger.info(message, extra={"facts": {"event": event, **facts}})


def warning(event: str, message: str, **facts: object) -> None:
    _logger.warning(message, extra={"facts": {"event": event, **facts}})


def error(event: str, message: str, cause: BaseException | None = None) -> None:
    _logger.error(message, exc_info=cause, extra={"facts": {"event": event}})


def failure(event: str, message: str, cause: Exception) -> None:
    """Our own errors and the system's quote no request, so their text is shown. Of any other, only the frames."""
    if isinstance(cause, FraudgateError | OSError):
        error(event, f"{message} {cause}")
    else:
        error(event, message, cause)
