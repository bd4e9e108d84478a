"""Reading and writing bundles: the only bridge from training to serving."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from fraudgate.bundles.manifest import ANOMALY_MODEL, FORMAT, Manifest
from fraudgate.documents import explain
from fraudgate.errors import BundleError
from fraudgate.features.encoder import features_of
from fraudgate.inputs.schema import Schema

MANIFEST = "manifest.json"
POINTER = "current"
_ADVICE = "Copy the bundle again, or make a new one with `fraudgate train`."


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def shipped() -> Path:
    """The ULB bundle: inside the package in a wheel, and in models/ in a checkout."""
    package = Path(__file__).parents[1]
    return package / "shipped" if (package / "shipped").is_dir() else package.parents[1] / "models" / "ulb"


def locate(path: Path | None) -> Path:
    """The folder of the bundle that `path` means: itself, or the current one of a model store."""
    path = path or shipped()
    return pointed_at(path / POINTER) or path


def pointed_at(pointer: Path) -> Path | None:
    """The folder that a model store's pointer file names, or None if the file does not exist."""
    return pointer.parent / pointer.read_text(encoding="utf-8-sig").strip() if pointer.is_file() else None


@dataclass(frozen=True)
class Bundle:
    """A bundle in memory, so that nothing that happens to its folder afterwards can change it."""

    manifest: Manifest
    files: Mapping[str, bytes]
    manifest_json: bytes
    """The original bytes are kept because serialising `manifest` again could add keys and change the digest."""
    origin: str = "the bundle"

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the manifest's canonical JSON, which holds the checksum of every graph."""
        return checksum(json.dumps(json.loads(self.manifest_json), sort_keys=True, separators=(",", ":")).encode())

    @property
    def version(self) -> str:
        return self.digest[:8]

    @property
    def schema(self) -> Schema:
        return self.manifest.input_schema

    @classmethod
    def of(cls, manifest: Manifest, files: Mapping[str, bytes]) -> Self:
        return cls(manifest, files, manifest.model_dump_json().encode() + b"\n")

    @classmethod
    def read(cls, path: Path | None) -> Self:
        folder = locate(path)
        manifest, manifest_json = _read_manifest(folder / MANIFEST)
        files = {}
        for name, expected in manifest.checksums.items():
            if Path(name).name != name or not (folder / name).is_file():
                raise BundleError(f"{folder / name} is missing. {_ADVICE}")
            files[name] = (folder / name).read_bytes()
            if checksum(files[name]) != expected:
                raise BundleError(f"{folder / name} does not match its checksum. {_ADVICE}")
        return cls(manifest, files, manifest_json, str(folder))

    def write(self, folder: Path) -> None:
        """Fill a new folder. Callers make that atomic with `atomic.replacing`."""
        folder.mkdir()
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        (folder / MANIFEST).write_bytes(self.manifest_json)


def _read_manifest(path: Path) -> tuple[Manifest, bytes]:
    try:
        document = json.loads(content := path.read_bytes())
    except OSError as error:
        raise BundleError(
            f"{path} cannot be read ({error.strerror}). Name a folder that `fraudgate train` wrote."
        ) from None
    except ValueError as error:
        raise BundleError(f"{path} is not valid JSON: {error}. {_ADVICE}") from None
    found = document.get("format") if isinstance(document, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise BundleError(
            f"{path} has bundle format {found}, and this release reads up to format {FORMAT}. Upgrade fraudgate."
        )
    try:
        manifest = Manifest.model_validate(document)
    except ValidationError as error:
        raise BundleError(f"{path} is damaged: {explain(error)}. {_ADVICE}") from None
    names = manifest.feature_names
    known = [feature.name for feature in features_of(manifest.input_schema, names)]
    if names != known:
        if manifest.input_schema.entities and (unknown := [name for name in names if name not in known]):
            raise BundleError(f"{path} needs the feature {unknown[0]}, which this release lacks. Upgrade fraudgate.")
        raise BundleError(f"{path} is damaged: its features do not follow from its schema. {_ADVICE}")
    if ANOMALY_MODEL not in manifest.models:
        raise BundleError(f"{path} is damaged: it lists no {ANOMALY_MODEL} model. {_ADVICE}")
    return manifest, content
