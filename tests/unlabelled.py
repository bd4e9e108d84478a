"""A bundle that gives no probabilities, without the wait for training one."""

from fraudgate.bundles.bundle import Bundle


def without_labels(bundle):
    changes = {"gives_probabilities": False, "default_model": "gaussian"}
    return Bundle.of(bundle.manifest.model_copy(update=changes), bundle.files)
