"""Settings, from the environment and then `.env`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError

from fraudgate.decisions.costs import Costs
from fraudgate.documents import Document, did_you_mean, explain
from fraudgate.errors import SettingsError
from fraudgate.settings.env_file import read_env_file

_OUR_PREFIXES = ("FRAUDGATE_", "C_FN", "C_FP", "C_REVIEW", "C_CHALLENGE", "CHALLENGE_STOP", "CHALLENGE_ABANDON")
_UNEXPANDED = re.compile(r"\$\{[A-Za-z_]\w*[:}?+-]|(?:^|,)\s*\$(?:[A-Z_][A-Z0-9_]*|\(.+\))\s*(?:$|[,/])")
"""A reference that was passed on as text, as systemd, `docker run --env-file` and Kubernetes can do."""
_PLACEHOLDER = re.compile(r"# .*|\{\{.*\}\}|%\w+%|<.*>|`.*`")
_KUBERNETES_PREFIXES = ("FRAUDGATE_PORT", "FRAUDGATE_SERVICE_")
_OPTIONS = {"FRAUDGATE_HOST": "--host", "FRAUDGATE_WORKERS": "--workers"}


def _split_keys(text: object) -> object:
    if not isinstance(text, str):
        return text
    keys = [key.strip() for key in text.split(",") if key.strip()]
    if not keys or not all(key.isascii() and key.isprintable() for key in keys):
        raise ValueError("must be one or more keys of printable ASCII, separated by commas")
    if any(map(_PLACEHOLDER.fullmatch, keys)):
        raise ValueError("has a comment or a template's placeholder where a key should be")
    return keys


Keys = Annotated[tuple[SecretStr, ...], BeforeValidator(_split_keys)]
# No shell reads .env, so a ~ arrives as it was typed. Path.expanduser would raise for an unknown ~user.
Folder = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111


class Settings(Document):
    c_fn: float = Field(10, alias="C_FN", description="Cost of a missed fraud")
    c_fp: float = Field(1, alias="C_FP", description="Cost of a wrongly declined payment")
    c_fn_rate: float = Field(0, alias="C_FN_RATE", description="Added to C_FN per unit of amount")
    c_fp_rate: float = Field(0, alias="C_FP_RATE", description="Added to C_FP per unit of amount")
    c_review: float | None = Field(None, alias="C_REVIEW", description="Cost of a manual review")
    c_challenge: float | None = Field(None, alias="C_CHALLENGE", description="Fee for a challenge")
    stop_rate: float | None = Field(None, alias="CHALLENGE_STOP_RATE", description="Share of frauds that it stops")
    abandon_rate: float | None = Field(
        None, alias="CHALLENGE_ABANDON_RATE", description="Share of good payers who give up at it"
    )
    policy: Folder | None = Field(None, alias="FRAUDGATE_POLICY", description="A policy file, in place of the ledger's")
    model: Folder | None = Field(None, alias="FRAUDGATE_MODEL", description="A bundle or a model store")
    scorer: str | None = Field(None, alias="FRAUDGATE_SCORER", description="Which of its models decides")
    shadow: Folder | None = Field(
        None, alias="FRAUDGATE_SHADOW", description="A bundle that is scored but never answered with"
    )
    ledger: SecretStr = Field(
        SecretStr("fraudgate.db"), alias="FRAUDGATE_LEDGER", description="A SQLite path, a URL, or off"
    )
    hash_key: SecretStr | None = Field(
        None, alias="FRAUDGATE_HASH_KEY", description="Keys the hashes of card numbers and requests"
    )
    api_keys: Keys = Field((), alias="FRAUDGATE_API_KEYS", description="Keys that may score")
    admin_keys: Keys = Field((), alias="FRAUDGATE_ADMIN_KEYS", description="Keys that may read and label")
    tls_cert: Folder | None = Field(None, alias="FRAUDGATE_TLS_CERT", description="A PEM certificate, for HTTPS")
    tls_key: Folder | None = Field(None, alias="FRAUDGATE_TLS_KEY", description="Its private key")
    cold_start: bool = Field(
        False, alias="FRAUDGATE_COLD_START", description="Serve a history bundle without its history"
    )
    history_mb: int = Field(
        512, alias="FRAUDGATE_HISTORY_MB", ge=1, le=1_000_000, description="A worker's memory for entity states"
    )
    deadline_ms: float = Field(
        1000, alias="FRAUDGATE_DEADLINE_MS", ge=1, le=60_000, description="When a request gets a 503"
    )
    drain_seconds: int = Field(
        1, alias="FRAUDGATE_DRAIN_SECONDS", ge=0, le=300, description="Time unready but serving, on SIGTERM"
    )
    monitor_seconds: float = Field(
        30,
        alias="FRAUDGATE_MONITOR_SECONDS",
        ge=0,
        le=3600,
        description="Between drift measurements; 0 stops them and the shadow",
    )

    @classmethod
    def load(cls, *, model: Path | None = None) -> Self:
        """`model` is the --model option, which beats FRAUDGATE_MODEL."""
        given = _from_file() | _ours(os.environ) | ({"FRAUDGATE_MODEL": str(model)} if model else {})
        for name, value in _ours(os.environ).items():
            if _UNEXPANDED.search(value):
                raise SettingsError(
                    f"{name} holds a reference to a variable, which nothing has expanded. Give its value."
                )
        known = [field.alias or "" for field in cls.model_fields.values()]
        for name in sorted(given.keys() - known):
            if name in _OPTIONS:
                raise SettingsError(f"{name} is not a setting. Remove it, and use `fraudgate serve {_OPTIONS[name]}`.")
            raise SettingsError(f"{name} is not a setting. {did_you_mean(name, known)}Correct it or remove it.")
        try:
            settings = cls.model_validate(given)
        except ValidationError as error:
            raise SettingsError(f"{explain(error)}.") from None
        _ = settings.costs
        if (settings.tls_cert is None) != (settings.tls_key is None):
            raise SettingsError("FRAUDGATE_TLS_CERT and FRAUDGATE_TLS_KEY go together. Set both, or neither.")
        return settings

    @property
    def costs(self) -> Costs:
        return Costs(
            false_negative=self.c_fn,
            false_positive=self.c_fp,
            false_negative_rate=self.c_fn_rate,
            false_positive_rate=self.c_fp_rate,
            review=self.c_review,
            challenge=self.c_challenge,
            challenge_stop_rate=self.stop_rate,
            challenge_abandon_rate=self.abandon_rate,
        )

    @property
    def ledger_is_off(self) -> bool:
        return self.ledger.get_secret_value().lower() == "off"

    def has_ledger_of(self, other: "Settings") -> bool:
        return (self.ledger, self.hash_key) == (other.ledger, other.hash_key)

    @property
    def has_keys(self) -> bool:
        return bool(self.api_keys or self.admin_keys)


def masked_names() -> list[str]:
    """Settings in `.env` that have no effect, because the environment gives another value."""
    environment = _ours(os.environ)
    return [name for name, value in _from_file().items() if environment.get(name, value) != value]


def _ours(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name.upper(): value.strip()
        for name, value in variables.items()
        if value.strip() and name.upper().startswith(_OUR_PREFIXES)
        if not name.upper().startswith(_KUBERNETES_PREFIXES)
    }


def _from_file() -> dict[str, str]:
    return _ours(read_env_file(_OUR_PREFIXES))
