"""Which of the environment's values may be secrets, and keeping those out of messages."""

import os
import re
from pathlib import Path

from framework.core.urls import holds_credentials

_SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|WEBHOOK|(TOKEN|APIKEY|ACCESSKEY)S?(?![A-Z])"
    r"|(?<![A-Z])(KEYS?|PASS|PIN|PAT|AUTH|DSN|COOKIE)(?![A-Z])|_PWD",
    re.IGNORECASE,
)
_NUMBERS = re.compile(r"[\[\s]*(([-+]?\d{1,9}(\.\d+)?|\.\d+)(e[-+]?\d+)?([,\s\]]+|$))+")
_SHORTEST = 6  # characters. Hiding anything shorter would garble messages
_known: dict[str, str] = {}  # each secret that this process has read, and its variable


def may_be_secret(name: str, value: str, known_use: bool = False) -> bool:
    """With `known_use` it goes to a setting of ours or Keras's. Other code may do anything with it."""
    if not value or value in os.environ or _is_path(value):  # it may name the variable that has the secret
        return False
    if _SECRET_NAME.search(name) or holds_credentials(value):
        return True
    return not (known_use or len(value) < _SHORTEST or _NUMBERS.fullmatch(value))


def _is_path(value: str) -> bool:
    """On this machine. A path to a file of keys is not a key."""
    parent = Path(value).parent
    return os.path.exists(value) or (bool(parent.name) and os.path.isdir(parent))  # noqa: PTH110, PTH112 (never raise)


def keep_out_of_messages(name: str, value: str) -> None:
    if len(value) >= _SHORTEST:
        _known[value] = name


def redacted(text: str) -> str:
    if not _known:
        return text
    values = "|".join(map(re.escape, sorted(_known, key=len, reverse=True)))
    return re.sub(values, lambda found: f"${{oc.env:{_known[found[0]]}}}", text)
