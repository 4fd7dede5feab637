"""Digests of JSON, by which a change of settings or damage to a record shows."""

import hashlib
import json
from typing import Any

_CHECKSUM = "checksum"


def fingerprint(*parts: Any) -> str:
    """A short digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def sealed(content: dict[str, Any]) -> dict[str, Any]:
    """With a checksum of its values, as they will be read back."""
    values = json.loads(json.dumps({key: value for key, value in content.items() if key != _CHECKSUM}))
    return values | {_CHECKSUM: fingerprint(values)}


def unsealed(content: dict[str, Any]) -> dict[str, Any]:
    """Raises ValueError if a value has changed. A record need not have a checksum."""
    values = {key: value for key, value in content.items() if key != _CHECKSUM}
    if _CHECKSUM in content and content[_CHECKSUM] != fingerprint(values):
        raise ValueError("The checksum differs.")
    return values
