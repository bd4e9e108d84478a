"""Named keys, each with a role. Only a key's hash is stored, and a revoked key keeps its row."""

import hashlib
import re
import secrets
import time
from typing import Literal, NamedTuple, get_args

from pydantic import SecretStr

from fraudgate.documents import did_you_mean
from fraudgate.errors import SettingsError
from fraudgate.inputs import card_numbers
from fraudgate.ledger.changes import ANONYMOUS, Actor
from fraudgate.ledger.tables import Part
from fraudgate.settings import Settings

Role = Literal["scoring", "reporting", "analyst", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
_PREFIX = "fgk_"
# A name has no colon, so it cannot pass for one of the `user:` or `env:` actors.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")


class NamedKey(NamedTuple):
    name: str
    role: Role
    digest: bytes
    created_at: float
    revoked_at: float | None


def digest_of(key: bytes) -> bytes:
    """A named key is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(key).digest()


def check_new_key(name: str, role: str) -> None:
    if role not in ROLES:
        raise SettingsError(f"--role must be one of {', '.join(ROLES)}. {did_you_mean(role, ROLES)}".rstrip())
    if not _NAME.fullmatch(name):
        raise SettingsError(
            "A key's name must be 1 to 64 ASCII letters, digits or any of . _ @ -, and start with a letter or a digit."
        )
    if name.lower() == ANONYMOUS:
        raise SettingsError(f'"{ANONYMOUS}" stands for a caller without a key. Choose another name.')
    if name.startswith(_PREFIX) or card_numbers.find(name):
        raise SettingsError("That name looks like a key or a card number, and names are not secret. Choose another.")


def roles_in_environment(settings: Settings) -> dict[str, frozenset[Role]]:
    """By key. One that is in both lists has both roles."""
    lists: dict[Role, tuple[SecretStr, ...]] = {"scoring": settings.api_keys, "admin": settings.admin_keys}
    return {
        key.get_secret_value(): frozenset(role for role, keys in lists.items() if key in keys)
        for key in (*settings.api_keys, *settings.admin_keys)
    }


class Keys(Part):
    def add(self, actor: Actor, name: str, role: str) -> str:
        """Returns the key, which cannot be read again. The name of a revoked key may be given to a new one."""
        check_new_key(name, role)
        key = _PREFIX + secrets.token_hex(32)
        with self._sql.transaction():
            if taken := self._in_use(name):
                raise SettingsError(
                    f'A key named "{taken.name}" is in use. Choose another name, or first run '
                    f"`fraudgate keys revoke {taken.name}`."
                )
            row = (name, role, digest_of(key.encode()), time.time())
            self._sql.insert("access_keys (name, role, digest, created_at)", [row])
            self._ledger.changes.add(actor, "key", name, None, role)
        return key

    def revoke(self, actor: Actor, name: str) -> NamedKey:
        with self._sql.transaction():
            if (key := self._in_use(name)) is None:
                # The name is not repeated, since it may be the key itself.
                raise SettingsError(
                    f"The ledger {self._ledger.name} has no key in use by that name. `fraudgate keys list` names them."
                )
            self._sql.execute("UPDATE access_keys SET revoked_at = ? WHERE digest = ?", [time.time(), key.digest])
            self._ledger.changes.add(actor, "key", key.name, key.role, None)
        return key

    def all(self) -> list[NamedKey]:
        """Oldest first, with those that were revoked."""
        rows = self._sql.execute(f"SELECT {', '.join(NamedKey._fields)} FROM access_keys ORDER BY seq")
        return [NamedKey(name, role, bytes(digest), *times) for name, role, digest, *times in rows]

    def version(self) -> object:
        """A value that changes whenever a key is added or revoked, and is quicker to get than `all`."""
        return self._sql.execute(
            "SELECT COUNT(*), COUNT(revoked_at), MAX(created_at), MAX(revoked_at) FROM access_keys"
        )

    def name_in_environment(self, key: str) -> str:
        """The same on every replica. The hash is keyed, so that it cannot be used to test guesses at a weak key."""
        return f"env:{self._ledger.hasher.request({'environment key': key}).hex()[:8]}"

    def _in_use(self, name: str) -> NamedKey | None:
        return next((key for key in self.all() if key.revoked_at is None and key.name.lower() == name.lower()), None)
