"""Who may ask. A list tells what its customer has bought, so only this machine is answered without a token."""

import hashlib
import hmac
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Self

from distrec.runtime.errors import InputError

VARIABLE = "DISTREC_TOKEN"


@dataclass(frozen=True)
class Token:
    digest: bytes = field(repr=False)  # all that Ray is handed, so that no log or traceback can hold the token

    @classmethod
    def for_host(cls, host: str) -> Self | None:
        if token := os.environ.get(VARIABLE, "").strip():  # a Secret made from a file ends in a line break
            return cls(hashlib.sha256(os.fsencode(token)).digest())
        with suppress(ValueError):
            if host == "localhost" or ip_address(host).is_loopback:
                return None
        raise InputError(
            f"On --host {host!r}, anyone could read customers' purchases. Set {VARIABLE} to a long random secret, "
            "which callers then send as the header Authorization: Bearer TOKEN."
        )

    def admits(self, headers: Mapping[bytes, bytes]) -> bool:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        return hmac.compare_digest(hashlib.sha256(given.strip()).digest(), self.digest) and scheme.lower() == b"bearer"
