"""The `fraudgate` command. Each command imports what it needs when it runs, so that --help is quick."""

import sys

import typer

from fraudgate.cli import evidence, learning, records, scoring, training, whatif
from fraudgate.errors import FraudgateError

_EXTRAS = {
    "train": (
        "imblearn",
        "jinja2",
        "matplotlib",
        "onnx",
        "onnxmltools",
        "scipy",
        "skl2onnx",
        "sklearn",
        "xgboost",
    ),
    "cnn": ("keras", "tensorflow", "tf2onnx"),
    "postgres": ("psycopg",),
}

app = typer.Typer(
    help="Real-time card-fraud scoring: a calibrated probability, the least-cost decision and the reasons.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (scoring, training, evidence, records, whatif, learning):
    app.add_typer(group.commands)


def main() -> None:
    try:
        app()
    except FraudgateError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename or 'a file'}: {error.strerror or error}.")
    except ModuleNotFoundError as error:
        for extra, modules in _EXTRAS.items():
            if (error.name or "").partition(".")[0] in modules:
                sys.exit(f'Error: this needs the [{extra}] extra. In a clone, run: pip install ".[{extra}]"')
        raise
