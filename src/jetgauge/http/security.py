"""TLS and authentication, both read from files so that no secret shows in a process list."""

from __future__ import annotations

import base64
import hmac
import ipaddress
import re
import ssl
from email.message import Message
from functools import lru_cache
from pathlib import Path

from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import read_text

_MAX_SECRET_BYTES = 64 * 1024
_HASH_PREFIXES = ("$2a$", "$2b$", "$2y$", "$apr1$", "$5$", "$6$", "{SHA}")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP", "Via")


def tls_context(certificate: Path, key: Path) -> ssl.SSLContext:
    def no_passphrase() -> str:  # OpenSSL would otherwise prompt, and a service would hang
        raise JetgaugeError(f"The TLS key {key} is encrypted. Decrypt it with `openssl pkey`.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(certificate, key, no_passphrase)
    except OSError as error:
        raise JetgaugeError(
            f"Cannot load the TLS certificate {certificate} with the key {key}: {error.strerror}. "
            "Both must be readable PEM files that belong together."
        ) from error
    return context


class Credentials:
    """The Authorization headers that a server accepts."""

    def __init__(self, basic_file: Path | None = None, bearer_file: Path | None = None) -> None:
        self._accepted: list[tuple[str, bytes]] = []
        if basic_file:
            self._accepted += [("basic", _basic(line, basic_file)) for line in _lines(basic_file)]
        if bearer_file:
            self._accepted += [("bearer", line.encode()) for line in _lines(bearer_file)]
        self.challenge = 'Basic realm="jetgauge", charset="UTF-8"' if basic_file else "Bearer"

    def accept(self, authorization: str) -> bool:
        scheme, _, offered = authorization.partition(" ")
        return any(
            scheme.lower() == kind and hmac.compare_digest(offered.strip().encode("latin-1"), secret)
            for kind, secret in self._accepted
        )


def is_local(peer: str, headers: Message, version: str = "HTTP/1.1") -> bool:
    """Whether a request began on this machine.

    One that a proxy here passes on says so, or keeps the name that its client asked for, or is in nginx's
    HTTP/1.0. A web page that has turned its own name into 127.0.0.1 keeps that name too.
    """
    host = re.sub(r":\d*$", "", headers.get("Host", "localhost")).lower()
    is_direct = version == "HTTP/1.1" and not any(name in headers for name in _PROXY_HEADERS)
    return is_direct and is_loopback(peer) and (is_loopback(host) or host in ("", "0.0.0.0", "[::]"))


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[]").partition("%")[0])
    except ValueError:
        return host == "localhost"
    # A listener on [::] sees 127.0.0.1 as ::ffff:127.0.0.1.
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def authorization(basic_file: Path | None, bearer_file: Path | None) -> str | None:
    """The Authorization header for a client: the first credential in the file that is given."""
    if bearer_file:
        return "Bearer " + _lines(bearer_file)[0].encode().decode("latin-1")
    return "Basic " + _basic(_lines(basic_file)[0], basic_file).decode() if basic_file else None


def _basic(line: str, path: Path) -> bytes:
    user, _, password = line.partition(":")
    if not user or not password:
        raise JetgaugeError(f"A line of {path} is not USER:PASSWORD. Write one such pair on each line.")
    if password.startswith(_HASH_PREFIXES):
        raise JetgaugeError(f"{path} holds a hashed password. Write USER:PASSWORD in plain text.")
    return base64.b64encode(line.encode())


def read_secret(path: Path) -> str:
    return read_text(path, _MAX_SECRET_BYTES, "a file of credentials")


def _lines(path: Path) -> list[str]:
    text = read_secret(path)
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    if not lines:
        raise JetgaugeError(
            f"{path} is empty, or has only comments. Write one credential on each line, with no # before it."
        )
    return lines
