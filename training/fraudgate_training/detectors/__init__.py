"""The models, one to a file, behind the small interface in `base`."""

from importlib import import_module
from importlib.util import find_spec

from fraudgate.errors import SettingsError
from fraudgate_training.detectors.base import Detector

ENSEMBLE = "ensemble"
_CLASSES = {"xgboost": "XGBoost", "extra_trees": "ExtraTrees", "gaussian": "Gaussian", "cnn": "CNN", "dqn": "DQN"}
NEED_TENSORFLOW = ("cnn", "dqn")
NAMES = (*_CLASSES, ENSEMBLE)


def installed() -> list[str]:
    return [name for name in NAMES if name not in NEED_TENSORFLOW or find_spec("tensorflow")]


def create(name: str) -> Detector:
    """The named detector with our parameters. Only then is its library imported."""
    if name not in _CLASSES:
        raise SettingsError(f'There is no model "{name}". Choose from {", ".join(NAMES)}.')
    if name not in installed():
        raise SettingsError(f"The {name} model needs TensorFlow. Install fraudgate with the [cnn] extra.")
    detector: Detector = getattr(import_module(f"{__name__}.{name}"), _CLASSES[name])()
    return detector
