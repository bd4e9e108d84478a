"""The certificate that the service answers HTTPS with."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from fraudgate.errors import SettingsError
from fraudgate.settings import Settings

_LARGEST_FILE = 64 * 1024
"""What a pipe holds, and far more than any chain of certificates."""


@dataclass(frozen=True)
class Certificate:
    """It is kept in memory, so that files which are half renewed cannot stop a worker from starting."""

    chain: bytes
    key: bytes = field(repr=False)
    expires: datetime

    @classmethod
    def read(cls, settings: Settings) -> Self | None:
        if settings.tls_cert is None or settings.tls_key is None:
            return None
        from cryptography import x509  # Plain HTTP does not wait for this.

        chain, key = _read("FRAUDGATE_TLS_CERT", settings.tls_cert), _read("FRAUDGATE_TLS_KEY", settings.tls_key)
        try:
            found = x509.load_pem_x509_certificates(chain)
        except ValueError:
            raise SettingsError(f"FRAUDGATE_TLS_CERT: {settings.tls_cert} holds no certificate in PEM form.") from None
        starts, expires = (
            max(each.not_valid_before_utc for each in found),
            min(each.not_valid_after_utc for each in found),
        )
        if not starts - timedelta(minutes=5) < datetime.now(UTC) < expires:
            raise SettingsError(
                f"FRAUDGATE_TLS_CERT: a certificate in {settings.tls_cert} has expired or is not valid yet. "
                f"Together they are valid from {starts:%F %R} to {expires:%F %R} UTC."
            )
        certificate = cls(chain, key, expires)
        try:
            certificate.context()
        except OSError:
            raise SettingsError(
                f"FRAUDGATE_TLS_CERT and FRAUDGATE_TLS_KEY cannot be used together. {settings.tls_cert} must be whole, "
                f"and {settings.tls_key} the private key of its first certificate, in PEM form, without a passphrase "
                "and, if RSA, of 2,048 bits or more."
            ) from None
        return certificate

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.set_alpn_protocols(["http/1.1"])
        with _as_file(self.chain) as chain, _as_file(self.key) as key:
            # Given no password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(chain, key, password=b"")
        return context


def _read(name: str, path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        # The path is not shown, since the setting may hold the key itself by mistake.
        raise SettingsError(f"{name} must name a PEM file that this user can read: {error.strerror}.") from None
    if len(content) > _LARGEST_FILE:
        raise SettingsError(f"{name}: {path} is over 64 KiB. It must hold one certificate with its chain, or one key.")
    return content


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """The ssl module loads only from a path. That of a pipe keeps the key off the disk."""
    reader, writer = os.pipe()
    try:
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
