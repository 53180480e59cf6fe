"""A job on one of many boards: reaching its engine, starting it, and finding out what became of it."""

from __future__ import annotations

import random
import secrets
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from typing import Any, Iterator

from docker import DockerClient
from docker.errors import APIError, DockerException, NotFound
from docker.models.containers import Container
from docker.types import LogConfig, Mount
from requests import ReadTimeout
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection
from urllib3.connectionpool import HTTPConnectionPool

from jetgauge.loadgen.channel import JOB_ARGUMENTS, Channel, SocketProcess, ended, hung, last_sentence
from jetgauge.loadgen.jobs import LABEL, first_cause, launch
from jetgauge.loadgen.jobs.hosts import Host
from jetgauge.loadgen.result import (
    KILLED,
    LINK_LOST,
    NOT_READY,
    RESTARTED,
    UNREACHABLE,
    Failure,
    LoadAbortedError,
)
from jetgauge.support.errors import JetgaugeError

NAME = "jetgauge-burn-in"  # an engine has one container of a name, so no board takes two such loads at once
_OWNER_LABEL, _OWNER = "jetgauge.burn-in", secrets.token_hex(8)
# What says which board it is. None has a file system mounted below it, which could stay writable.
IDENTITY_PATHS = (
    "/sys/firmware/devicetree/base",
    "/etc/nv_tegra_release",
    "/etc/nvpmodel.conf",
    "/var/lib/nvpmodel",
)
_FRAME = struct.Struct(">BxxxL")  # before each piece of a container's output: its stream and its length
_STANDARD_OUTPUT = 1
_FOUND_DEAD = 255  # the status that a starting engine gives to what was running when the last one vanished
_WRONG_USAGE = 2
_TURNED_AWAY = b"kex_exchange_identification"  # as by a jump host, which admits ten logins at a time
_LOGINS = threading.Semaphore(32)  # hundreds at once would starve each other past their timeout
_SSH_FIXES = {
    "Host key verification": "Check and accept its key once, with `ssh` to that address.",
    "Permission denied (": "No password is asked for: use `ssh-copy-id`, and `ssh-add` your key.",
    "permission denied": "On the board, run `sudo usermod -aG docker $USER`.",
    "not found": "Install Docker on the board.",
}


class _Route(HTTPAdapter):
    """The SDK's way to one engine. Its own, for ssh, logs in for every request, waits for ever, overrides the
    port of ~/.ssh/config, and leaves ssh's errors and questions on the terminal.
    """

    def __init__(self, host: Host, timeout_seconds: float) -> None:
        super().__init__()
        self._host, self._timeout_seconds = host, timeout_seconds
        self.children: list[SocketProcess] = []
        route = self

        class Connection(HTTPConnection):
            def connect(self) -> None:
                self.sock = route.dial()

        class Pool(HTTPConnectionPool):
            ConnectionCls = Connection

        self._pool = Pool("localhost")

    def dial(self) -> socket.socket:
        if self._host.socket:
            line = socket.socket(socket.AF_UNIX)
            line.settimeout(self._timeout_seconds)
            line.connect(self._host.socket)
            return line
        options = ("-T", "-oBatchMode=yes", f"-oConnectTimeout={max(round(self._timeout_seconds / 2), 1)}")
        self.children.append(SocketProcess(["ssh", *options, *self._host.ssh, "docker system dial-stdio"]))
        self.children[-1].socket.settimeout(self._timeout_seconds)
        return self.children[-1].socket

    def get_connection(self, *_: Any, **__: Any) -> HTTPConnectionPool:
        return self._pool

    get_connection_with_tls_context = get_connection  # its name from requests 2.32 on

    def ssh_errors(self) -> bytes:
        """Those of the latest ssh, if it has failed."""
        return self.children[-1].errors() if self.children and self.children[-1].status(1) else b""

    def close(self) -> None:
        self._pool.close()
        while self.children:
            self.children.pop().close()


class BoardChannel(Channel):
    def __init__(self, host: Host, title: str, timeout_seconds: float, *, demo: bool) -> None:
        self._host, self._title, self._timeout_seconds, self._demo = host, title, timeout_seconds, demo
        self._route = _Route(host, timeout_seconds)
        self._container: Container | None = None
        self._attachment: Any = None
        self._unread, self._errors = bytearray(), b""
        self._is_in_reach = True

    def open(self) -> None:
        with self._asking(UNREACHABLE):
            self._client = DockerClient("unix:///unused", version="1.40", timeout=self._timeout_seconds)  # type: ignore[arg-type]
            self._client.api.trust_env = False  # a proxy of the user's is not on the way
            self._client.api.mount("http+docker://", self._route)
            version = self._logging_in(self._client.version, api_version=False)
            self._client.api._version = version["ApiVersion"]  # type: ignore[attr-defined]
            self._make_way()
            self._container = self._create()
            everything = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            self._attachment = self._container.attach_socket(params=everything)
            self._socket = self._attachment._sock
            self._logging_in(self._client.ping)  # the attachment has taken the first connection
            self._container.start()

    def receive(self, seconds: float) -> bytes | None:
        data = super().receive(seconds)
        if not data:
            return data
        self._unread += data
        output = b""
        while len(self._unread) >= _FRAME.size:
            stream, length = _FRAME.unpack_from(self._unread)
            if len(self._unread) < _FRAME.size + length:
                break
            piece = self._unread[_FRAME.size : _FRAME.size + length]
            del self._unread[: _FRAME.size + length]
            if stream == _STANDARD_OUTPUT:
                output += piece
            else:
                self._errors = (self._errors + piece)[-2000:]
        return output

    def find_cause(self, *, is_silent: bool) -> Failure:
        self._is_in_reach = False
        self._reconnect()
        with self._asking(LINK_LOST):
            try:
                state = self._state(is_silent)
            except NotFound:
                return Failure(KILLED, "Somebody removed the load's container.")
        self._is_in_reach = True
        if state["Running"] and is_silent:
            return hung()
        if state["OOMKilled"]:
            return Failure(KILLED, "The board ran out of memory.", "Lower `memory` in the profile.")
        if state["ExitCode"] == _FOUND_DEAD:
            return Failure(RESTARTED, "The board, or its Docker, restarted.", "Suspect the power supply.")
        if state["ExitCode"] == _WRONG_USAGE:
            return Failure(NOT_READY, "Its image is of an older jetgauge.", "Build the image again.")
        if state["Running"] or not state["ExitCode"]:  # a job that loses us stops in good order
            return Failure(LINK_LOST, "The connection broke, though the board answers again.")
        return ended(state["ExitCode"], self._errors)

    def close(self) -> None:
        if self._container and self._is_in_reach:
            with suppress(DockerException, OSError):  # the next burn-in removes it
                self._container.remove(force=True, v=True)
        self._hang_up()

    def cut(self) -> None:
        for child in list(self._route.children):
            child.process.kill()

    def _state(self, is_silent: bool) -> dict[str, Any]:
        """A container's output ends a moment before the engine knows its status."""
        deadline = time.monotonic() + (0 if is_silent else 5)
        while True:
            state: dict[str, Any] = self._logging_in(self._client.api.inspect_container, self._id)["State"]
            if not state["Running"] or time.monotonic() >= deadline:
                return state
            time.sleep(0.1)

    def _hang_up(self) -> None:
        if self._attachment:
            self._attachment._response.close()
            self._socket.close()
        self._route.close()

    def _reconnect(self) -> None:
        """The old connections may be dead without knowing it."""
        self._hang_up()
        self._route = _Route(self._host, self._timeout_seconds)
        self._client.api.mount("http+docker://", self._route)

    def _logging_in(self, request: Any, *arguments: Any, **options: Any) -> Any:
        """Make a request that may need a new connection."""
        deadline = 0.0
        while True:
            try:
                with _LOGINS:
                    deadline = deadline or time.monotonic() + self._timeout_seconds
                    return request(*arguments, **options)
            except APIError:
                raise
            except OSError:
                if time.monotonic() > deadline or _TURNED_AWAY not in self._route.ssh_errors():
                    raise
                self._route.children.pop().close()
                time.sleep(random.uniform(0.1, 2))

    def _make_way(self) -> None:
        """Another load would halve this one's rates."""
        for job in self._client.api.containers(all=True, filters={"label": LABEL}):
            name = job["Names"][0].lstrip("/")
            if job["State"] in ("running", "paused"):
                raise self._occupied(name)
            if name == NAME and job["Labels"].get(_OWNER_LABEL) != _OWNER:
                self._client.api.remove_container(job["Id"], v=True)

    def _create(self) -> Container:
        paths = [] if self._demo else list(IDENTITY_PATHS)
        while True:
            try:
                container = launch.create(
                    self._client,
                    ["jetgauge", *JOB_ARGUMENTS],
                    name=NAME,
                    labels={LABEL: self._title, _OWNER_LABEL: _OWNER},
                    mounts=[Mount(f"/host{path}", path, "bind", read_only=True) for path in paths],
                    log=LogConfig(type="none"),  # its output holds the serial number
                    demo=self._demo,
                    attached=True,
                    is_remote=not self._host.socket,
                )
            except APIError as error:
                if error.status_code == 409:
                    raise self._occupied(NAME) from error
                # Only the refusal tells that a path is absent, as all are on a machine that is no Jetson.
                present = [path for path in paths if not str(error.explanation).endswith(path)]
                if present == paths:
                    raise
                paths = present
            else:
                self._id = str(container.id)
                return container

    def _occupied(self, name: str) -> JetgaugeError:
        return JetgaugeError(
            f"The load job {name} is running there.",
            f"Unless the board is listed twice, run `docker stop {name}` on it.",
        )

    @contextmanager
    def _asking(self, reason: str) -> Iterator[None]:
        """`reason` is that of getting no answer."""
        try:
            yield
        except JetgaugeError as error:
            raise LoadAbortedError(NOT_READY, error.cause, error.fix) from error
        except APIError as error:
            raise LoadAbortedError(NOT_READY, f"Docker refused: {error.explanation}") from error
        except (DockerException, OSError, KeyError) as error:
            self._is_in_reach = False
            raise LoadAbortedError(reason, *self._explained(error)) from error

    def _explained(self, error: Exception) -> tuple[str, str]:
        if isinstance(error, ReadTimeout):
            return f"No answer came for {self._timeout_seconds:g} s.", "Check the board and its Docker."
        if said := last_sentence(self._route.ssh_errors()):
            return said, next((fix for sign, fix in _SSH_FIXES.items() if sign in said), "")
        cause = first_cause(error)
        if isinstance(cause, FileNotFoundError) and not self._host.socket:
            return "There is no ssh on this machine.", "Run `sudo apt install openssh-client`."
        return f"Cannot reach its Docker: {getattr(cause, 'strerror', None) or cause}.", ""
