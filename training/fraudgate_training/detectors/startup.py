"""Loading TensorFlow without the notices that it prints before it has read any setting."""

import os
import re
import tempfile
from importlib import import_module

_NOTICE = re.compile(rb"^(WARNING: All log messages before absl::InitializeLog|I0000 ).*\n", re.MULTILINE)


def load_tensorflow() -> None:
    """The notices come from C++, so file descriptor 2 is redirected. Any other output is passed on."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            import_module("tensorflow")
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.write(_NOTICE.sub(b"", held.read()))
