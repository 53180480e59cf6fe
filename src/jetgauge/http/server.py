"""A read-only HTTP/1.1 server in which no client can hold up another.

Each connection has a thread, which also does its TLS handshake. At the connection limit the one that has
been silent longest is closed, so idle clients cannot lock a scraper out.
"""

from __future__ import annotations

import errno
import logging
import socket
import ssl
import threading
import time
import zlib
from contextlib import suppress
from email.message import Message
from functools import lru_cache
from http import HTTPStatus
from http.client import HTTPMessage, LineTooLong
from http.server import BaseHTTPRequestHandler
from io import BufferedReader
from typing import Callable, Collection, Mapping, NamedTuple

from prometheus_client.exposition import choose_encoder, gzip_accepted
from prometheus_client.registry import CollectorRegistry

from jetgauge.http.address import Address
from jetgauge.http.security import Credentials, is_local
from jetgauge.support.errors import JetgaugeError

MAX_CONNECTIONS = 64
MAX_REQUEST_BYTES = 32 * 1024  # browsers send every cookie that any program on the same host has set
IDLE_SECONDS = 120

log = logging.getLogger(__name__)

_GZIP_WITH_8_KIB_WINDOW = 16 + 13


class Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    headers: tuple[tuple[str, str], ...] = ()


class Request(HTTPMessage):
    """A request's headers, the part of its address after `?`, and its version of HTTP."""

    query = version = ""


Route = Callable[[Request], Response]


class Server:
    """Takes its port at once, so that a clash is reported early, and answers from `start` until `close`."""

    def __init__(
        self, address: Address, *, tls: ssl.SSLContext | None = None, credentials: Credentials | None = None
    ) -> None:
        self._listener = _listen(address)
        self.address = Address(address.host, self._listener.getsockname()[1])
        self._tls = tls
        self._credentials = credentials
        self._routes: Mapping[str, Route] = {}
        self._for_strangers: Mapping[str, Route] | None = None
        self._public: Collection[str] = ()
        self._last_active: dict[socket.socket, float] = {}
        self._lock = threading.Condition()
        self._closed = threading.Event()

    @property
    def url(self) -> str:
        return f"{'https' if self._tls else 'http'}://{self.address}"

    def start(
        self,
        routes: Mapping[str, Route],
        *,
        for_strangers: Mapping[str, Route] | None = None,
        public: Collection[str] = (),
    ) -> None:
        """Answer in the background. The `public` paths need no credentials.

        `for_strangers` takes the place of `routes` for a client that is neither local nor authenticated.
        """
        self._routes, self._for_strangers, self._public = routes, for_strangers, public
        threading.Thread(target=self._accept, name="http", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        _hang_up(self._listener)
        self._listener.close()
        with self._lock:
            for connection in self._last_active:
                _hang_up(connection, socket.SHUT_RD)
            self._lock.wait_for(lambda: not self._last_active, 0.5)  # an answer on its way may finish

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def answer(self, connection: socket.socket, peer: str, path: str, headers: Request) -> Response:
        credentials = None if path in self._public else self._credentials
        if credentials and not credentials.accept(headers.get("Authorization", "")):
            return Response(
                b"Credentials are missing or wrong.\n",
                status=HTTPStatus.UNAUTHORIZED,
                headers=(("WWW-Authenticate", credentials.challenge),),
            )
        with self._lock:
            if connection in self._last_active:
                self._last_active[connection] = time.monotonic()
        routes = self._routes
        if (
            self._for_strangers is not None
            and not credentials
            and not is_local(peer, headers, headers.version)
        ):
            routes = self._for_strangers
        if path not in routes:
            return Response(f"Not found. Try {', '.join(routes)}\n".encode(), status=HTTPStatus.NOT_FOUND)
        try:
            return routes[path](headers)
        except Exception:
            log.exception("Cannot answer %s", path)
            return Response(b"Failed. See the server's log.\n", status=HTTPStatus.INTERNAL_SERVER_ERROR)

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                connection, peer = self._listener.accept()
            except OSError:  # closed, or out of file descriptors for now
                self._closed.wait(0.05)
                continue
            with suppress(OSError, RuntimeError):  # the client has left, or no thread is to be had
                self._admit(connection, peer)

    def _admit(self, connection: socket.socket, peer: tuple[str, int]) -> None:
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        with self._lock:
            if len(self._last_active) >= MAX_CONNECTIONS:
                idlest = min(self._last_active, key=self._last_active.__getitem__)
                del self._last_active[idlest]
                _hang_up(idlest)
            self._last_active[connection] = time.monotonic()
        threading.Thread(target=self._converse, args=(connection, peer), daemon=True).start()

    def _converse(self, connection: socket.socket, peer: tuple[str, int]) -> None:
        try:
            with suppress(OSError):  # a client that leaves or babbles is its own problem
                _Conversation(connection, peer, self)
        finally:
            with self._lock:
                self._last_active.pop(connection, None)
                connection.close()
                self._lock.notify()


class _LimitedReader(BufferedReader):
    """Refuses a request past the size limit. Left alone, http.server takes 100 lines of 64 KiB."""

    remaining = MAX_REQUEST_BYTES

    def readline(self, size: int | None = -1) -> bytes:
        line = super().readline(self.remaining + 1)
        self.remaining -= len(line)
        if self.remaining < 0:
            raise LineTooLong("request")
        return line


class _Conversation(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    MessageClass = Request
    headers: Request
    timeout = IDLE_SECONDS
    disable_nagle_algorithm = True
    error_content_type = "text/plain; charset=utf-8"
    error_message_format = "%(code)d %(explain)s\n"

    def __init__(self, connection: socket.socket, peer: tuple[str, int], owner: Server) -> None:
        self._owner = owner
        self.request, self.client_address = connection, peer
        self.setup()
        self.rfile.close()
        self.rfile = self._reader = _LimitedReader(connection.makefile("rb", buffering=0))
        try:
            self.handle()
        except LineTooLong:  # in the first line: http.server itself answers for long headers
            self.requestline = self.request_version = self.command = ""
            self.send_error(HTTPStatus.REQUEST_URI_TOO_LONG)
        finally:
            self.finish()

    def do_GET(self) -> None:
        self._reader.remaining = MAX_REQUEST_BYTES
        headers = self.headers
        if headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in headers:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, explain="Send no request body")
            return
        path, _, headers.query = self.path.partition("?")
        headers.version = self.request_version
        response = self._owner.answer(self.connection, self.client_address[0], path, headers)
        extra = "".join([f"{name}: {value}\r\n" for name, value in response.headers])
        head = (
            f"HTTP/1.1 {response.status.value} {response.status.phrase}\r\n"
            f"Content-Type: {response.content_type}\r\nContent-Length: {len(response.body)}\r\n"
            f"Connection: {'close' if self.close_connection else 'keep-alive'}\r\n"
            f"Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n{extra}\r\n"
        ).encode("latin-1")
        # One write: send_header and a second packet would cost as much as the rest of a scrape.
        self.connection.sendall(head if self.command == "HEAD" else head + response.body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def version_string(self) -> str:
        return "jetgauge"

    def log_message(self, format: str, *args: object) -> None:
        """Keep no access log: at one scrape a second it would wear out an SD card."""


def _listen(address: Address) -> socket.socket:
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        family, *_, place = min(found, key=lambda entry: entry[0])  # IPv4, where a name has both
        listener = socket.create_server(
            place, family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=address.host == "::"
        )
    except (OSError, ValueError) as error:
        causes = {
            errno.EADDRINUSE: "the port is in use. Stop the program that holds it, or choose another",
            errno.EACCES: "ports below 1024 need root. Choose another",
        }
        cause = causes.get(getattr(error, "errno", 0), "this machine has no such address. Choose another")
        raise JetgaugeError(f"Cannot listen on {address}: {cause} with --listen HOST:PORT.") from error
    # The kernel holds back a client until it speaks, so a crowd of silent ones costs no threads.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, IDLE_SECONDS)
    return listener


def _hang_up(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    """Wake the thread that waits on a socket. SSLSocket's own shutdown would switch encryption off."""
    with suppress(OSError):
        socket.socket.shutdown(connection, how)


class Exposition(NamedTuple):
    encode: Callable[[CollectorRegistry], bytes]
    content_type: str
    gzipped: bool

    def response(self, text: bytes) -> Response:
        if not self.gzipped:
            return Response(text, self.content_type)
        # Clearing gzip.compress' 256 KiB of tables costs as much as packing a page of metrics.
        packer = zlib.compressobj(level=1, wbits=_GZIP_WITH_8_KIB_WINDOW, memLevel=5)
        body = packer.compress(text) + packer.flush()
        return Response(body, self.content_type, headers=(("Content-Encoding", "gzip"),))


def wanted_format(headers: Message) -> Exposition:
    return _negotiate(headers.get("Accept", ""), headers.get("Accept-Encoding", ""))


def metrics_route(registry: CollectorRegistry) -> Callable[[Message], Response]:
    """Collect from the registry at each scrape."""

    def route(headers: Message) -> Response:
        wanted = wanted_format(headers)
        return wanted.response(wanted.encode(registry))

    return route


@lru_cache(maxsize=16)
def _negotiate(accept: str, accept_encoding: str) -> Exposition:
    encode, content_type = choose_encoder(" ".join(accept.split()))  # part of it comes back in a header
    return Exposition(encode, content_type, gzip_accepted(accept_encoding))
