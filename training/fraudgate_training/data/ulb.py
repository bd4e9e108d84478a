"""The public ULB data set: how to download it, how to recognise it, and whom to credit."""

import hashlib
import http.client
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from fraudgate.atomic import replacing
from fraudgate.errors import DataError

if TYPE_CHECKING:
    from fraudgate_training.data.dataset import Dataset

URL = "https://storage.googleapis.com/download.tensorflow.org/data/creditcard.csv"
SHA256 = "76274b691b16a6c49d3f159c883398e03ccd6d1ee12d9d8ee38f4b4b98551a89"
LARGEST_BYTES = 200_000_000
CREDIT = (
    "Two days of European card payments from September 2013, collected by Worldline and the Machine Learning "
    "Group of the Université Libre de Bruxelles (Dal Pozzolo, Caelen, Johnson and Bontempi, 2015), under the Open "
    "Database License and the Database Contents License. V1 to V28 are that issuer's private principal "
    "components, which no other payment system can produce: this bundle shows the service, and cannot score "
    "your payments."
)


def is_source_of(dataset: "Dataset") -> bool:
    return dataset.schema.numeric == [*(f"V{number}" for number in range(1, 29)), "Amount"]


def fetch(out: Path, url: str = URL, advance: Callable[[int], None] = lambda size: None) -> None:
    """Download the file. Nothing is left at `out` unless its SHA-256 is right."""
    if not url.startswith(("https://", "http://")):
        raise DataError("--url must start with https:// or http://.")
    digest = hashlib.sha256()
    with replacing(out) as draft, draft.open("wb") as file:
        try:
            with urllib.request.urlopen(url, timeout=30) as reply:
                while file.tell() < LARGEST_BYTES and (block := reply.read(1 << 20)):
                    digest.update(block)
                    file.write(block)
                    advance(len(block))
        except (OSError, http.client.HTTPException) as error:
            raise DataError(
                f"{url} could not be downloaded ({error}). Try again, give a mirror with --url, or take "
                "creditcard.csv from Kaggle's mlg-ulb/creditcardfraud."
            ) from None
        if digest.hexdigest() != SHA256:
            raise DataError(
                f"{url} gave a file with SHA-256 {digest.hexdigest()}, not {SHA256}. It was discarded. "
                "Try again, or give a mirror with --url."
            )
