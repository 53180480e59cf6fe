"""The URL source: the readings of a running exporter, on this board or another."""

from __future__ import annotations

import http.client
import io
import os
import socket
import ssl
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from jetgauge.http.security import authorization, is_loopback
from jetgauge.model.reading import Reading
from jetgauge.sources.source import Source, SourceError
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable

MAX_RESPONSE_BYTES = 1 << 20  # a reading is a few KiB
_DEFAULT_PORT = 9810
_BASIC_FILE, _BEARER_FILE = "JETGAUGE_SOURCE_BASIC_AUTH_FILE", "JETGAUGE_SOURCE_BEARER_TOKEN_FILE"
_CERTIFICATE_FIXES = {  # by OpenSSL's code
    **dict.fromkeys((9, 10), "Check this machine's clock, or renew the certificate"),
    **dict.fromkeys((62, 64), "Use a name that the certificate lists"),
}
# Made now, since the msgspec of Python 3.8 crashes if two threads first meet a type together.
_READINGS = msgspec.json.Decoder(Reading)


class _UntilDeadline(io.RawIOBase):
    """A socket's stream, with one time limit for all its reads together."""

    def __init__(self, connection: socket.socket, stream: io.RawIOBase, seconds: float) -> None:
        self._connection, self._stream = connection, stream
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        seconds_left = self._deadline - time.monotonic()
        if seconds_left <= 0:
            raise socket.timeout("timed out")
        self._connection.settimeout(seconds_left)
        try:
            return self._stream.readinto(buffer)
        finally:
            self._connection.settimeout(self._seconds)

    def close(self) -> None:
        self._stream.close()
        super().close()


class TimedResponse(http.client.HTTPResponse):
    """The timeout covers the whole answer. Otherwise a trickle of bytes could hold a reader for days."""

    def __init__(self, connection: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(connection, *arguments, **options)
        self.fp = io.BufferedReader(
            _UntilDeadline(connection, self.fp.detach(), connection.gettimeout() or 0)
        )


class RemoteSource(Source):
    """Keeps one connection open. It follows no redirect, so credentials go to the named host alone."""

    def __init__(self, url: str, timeout_seconds: float = 2.0) -> None:
        try:
            parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
            if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
                raise ValueError(parts.scheme)
            # With a scheme but no port, the URL is a proxy's and means what it means in a browser.
            port = parts.port or ({"http": 80, "https": 443}[parts.scheme] if "://" in url else _DEFAULT_PORT)
            kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
            self._connection = kind(parts.hostname, port, timeout=timeout_seconds)
            self._connection.response_class = TimedResponse
        except (ValueError, http.client.InvalidURL) as error:
            raise JetgaugeError(
                f"{url.rpartition('@')[2]!r} is not an exporter's URL.",
                f"Write it like http://HOST:9810. "
                f"Credentials belong in a file that {_BASIC_FILE} or {_BEARER_FILE} names.",
            ) from error
        prefix = parts.path.rstrip("/")
        if prefix.endswith(("/metrics", "/reading")):  # as copied from Prometheus or a browser
            prefix = prefix.rpartition("/")[0]
        self.url = f"{parts.scheme}://{parts.netloc}{prefix}"
        self.is_local = False  # whether the latest answer came from this machine
        self._path = f"{prefix}/reading"
        basic, bearer = (os.environ.get(name) for name in (_BASIC_FILE, _BEARER_FILE))
        header = authorization(Path(basic) if basic else None, Path(bearer) if bearer else None)
        self._headers = {"Authorization": header} if header else {}

    def read(self) -> Reading:
        try:
            reading = _READINGS.decode(self._fetch())
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise self._not_an_exporter(f"its answer is not a reading ({error})") from error
        if not reading.sources:
            raise self._not_an_exporter("its answer is not a reading")
        if not reading.is_fresh:
            problems = " ".join(source.message for source in reading.sources.values())
            raise SourceError(
                f"The exporter at {self.url} has no fresh data. {printable(problems[:500])}".strip()
            )
        return reading

    def close(self) -> None:
        self._connection.close()

    def _fetch(self) -> bytes:
        was_open = self._connection.sock is not None
        try:
            if not was_open:
                self._connection.connect()
                ours, theirs = self._connection.sock.getsockname()[0], self._connection.sock.getpeername()[0]
                self.is_local = ours == theirs or is_loopback(theirs)
            self._connection.request("GET", self._path, headers=self._headers)
            with self._connection.getresponse() as response:
                body = response.read(MAX_RESPONSE_BYTES + 1)
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            if was_open and isinstance(error, (ConnectionError, ssl.SSLError)):
                return self._fetch()  # it had closed an idle connection
            raise self._unreachable(error) from error
        if response.status == 200 and len(body) <= MAX_RESPONSE_BYTES:
            return body
        self.close()
        if response.status in (401, 403):
            raise SourceError(
                f"The exporter at {self.url} wants other credentials.",
                f"Put them in a file, and name it in {_BASIC_FILE} or {_BEARER_FILE}.",
            )
        cause = "its answer is over 1 MiB" if response.status == 200 else f"it answers {response.status}"
        raise self._not_an_exporter(cause)

    def _unreachable(self, error: Exception) -> SourceError:
        if isinstance(error, ssl.SSLCertVerificationError):
            fix = _CERTIFICATE_FIXES.get(error.verify_code, "Name its authority's PEM file in SSL_CERT_FILE")
            cause = error.verify_message.rstrip(".")
            return SourceError(f"The certificate of {self.url} is not trusted: {cause}.", f"{fix}.")
        cause = (error.strerror or str(error)) if isinstance(error, OSError) else "no HTTP answer"
        return SourceError(
            f"Cannot reach the exporter at {self.url}: {cause}.",
            f"Check the port ({_DEFAULT_PORT} by default), "
            "http or https, and that `jetgauge serve --listen` covers that address.",
        )

    def _not_an_exporter(self, cause: str) -> SourceError:
        return SourceError(f"{self.url} is not a jetgauge exporter: {cause}.", "Check the host and the port.")
