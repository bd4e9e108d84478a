"""Add the secrets that docker-compose.yml needs to .env, and change none that is there.

They get CONTAINER_ names because `make serve` reads the same file. Under the service's own names they would make
it ask for keys, and refuse the ledger that it has already made with another hash key.

It runs before anything is installed, so it uses the standard library alone.
"""

import os
import re
import secrets
import sys
from pathlib import Path

SECRETS = ("API_KEYS", "ADMIN_KEYS", "HASH_KEY", "POSTGRES_PASSWORD")
SHARED = ("API_KEYS", "ADMIN_KEYS")
"""For these, Compose prefers the service's own variable."""

_ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*[=:][ \t]*(.*)$", re.MULTILINE)
_EMPTY = re.compile(r"""(""|'')?\s*(#.*)?""")


def add_secrets(path: Path) -> None:
    path.touch(0o600)
    path.chmod(0o600)
    text = path.read_text(encoding="utf-8-sig")
    values = dict(_ASSIGNMENT.findall(text))
    given = {name for name, value in values.items() if not _EMPTY.fullmatch(value)}
    missing = [
        f"CONTAINER_{name}"
        for name in SECRETS
        if f"CONTAINER_{name}" not in given and not (name in SHARED and f"FRAUDGATE_{name}" in given)
    ]
    if missing:
        # The last line for a name wins, so an empty one above does no harm.
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" * bool(text) + "".join(f"{name}={secrets.token_hex(32)}\n" for name in missing))
            file.flush()
            os.fsync(file.fileno())
        print(f"Added to {path}: {', '.join(missing)}.")


if __name__ == "__main__":
    try:
        add_secrets(Path(".env"))
    except (OSError, UnicodeDecodeError):
        sys.exit(".env cannot be updated. Make it a UTF-8 file that this user owns.")
