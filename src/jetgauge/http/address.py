"""Where a server listens, as people type it."""

from __future__ import annotations

import re
from typing import NamedTuple

from jetgauge.support.errors import JetgaugeError

_FORM = re.compile(r"(?:(?:\[(?P<ipv6>[^\]\s]+)\]|(?P<host>[^:/\s]*)):)?(?P<port>[0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """`HOST:PORT` or `[IPV6]:PORT`. A bare port is on loopback; `:PORT` is on every interface, as in Go."""
    match = _FORM.fullmatch(text.strip())
    if not match or int(match["port"]) > 65535:
        raise JetgaugeError(
            f"{text!r} is not an address to listen on. Write HOST:PORT with a port up to 65535, "
            "like 127.0.0.1:9810, 0.0.0.0:9810 or [::1]:9810."
        )
    host = match["ipv6"] or match["host"]
    return Address("127.0.0.1" if host is None else host or "0.0.0.0", int(match["port"]))
