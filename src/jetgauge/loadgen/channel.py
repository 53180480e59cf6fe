"""The line to a load that runs elsewhere, and the kind that leads to a process on this machine."""

from __future__ import annotations

import os
import select
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Sequence

from jetgauge.loadgen.result import HUNG, KILLED, NOT_READY, Failure, LoadAbortedError
from jetgauge.support import python
from jetgauge.support.text import last_line, say

JOB_ARGUMENTS = ("load", "--as-job")
_LAST_WORDS_BYTES = 2000
_ENDING_SECONDS = 5.0


class Channel(ABC):
    """A job's standard input and output. One thread uses it; any may `cut` it."""

    _socket: socket.socket

    @abstractmethod
    def open(self) -> None:
        """Start the job, or raise LoadAbortedError."""

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # `receive` tells of the end, after all that came before it
            self._socket.sendall(data)

    def receive(self, seconds: float) -> bytes | None:
        """What the job has written, after waiting up to this long for it. None once the line is closed."""
        waiting = select.poll()
        waiting.register(self._socket, select.POLLIN)
        try:
            return self._socket.recv(1 << 16) or None if waiting.poll(seconds * 1000) else b""
        except OSError:
            return None

    @abstractmethod
    def find_cause(self, *, is_silent: bool) -> Failure:
        """Why the line closed or fell silent. Raises LoadAbortedError while the other end cannot be asked."""

    @abstractmethod
    def close(self) -> None:
        """End the job, and leave nothing of it."""

    @abstractmethod
    def cut(self) -> None:
        """End our own processes at once."""


class SocketProcess:
    """A process whose standard input and output are `socket`. It is out of reach of the terminal's Ctrl-C."""

    def __init__(self, command: Sequence[str]) -> None:
        self.socket, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the process
        with theirs:
            end = theirs.fileno()
            self.process = subprocess.Popen(
                command, stdin=end, stdout=end, stderr=self._errors, start_new_session=True
            )

    def errors(self) -> bytes:
        """The end of its standard error."""
        descriptor = self._errors.fileno()
        start = max(os.fstat(descriptor).st_size - _LAST_WORDS_BYTES, 0)
        return os.pread(descriptor, _LAST_WORDS_BYTES, start)

    def status(self, seconds: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(seconds)
        return None

    def close(self) -> None:
        self.socket.close()
        self.process.kill()
        self.status(_ENDING_SECONDS)  # one that is stuck in a driver is left behind
        self._errors.close()


class ProcessChannel(Channel):
    """A process for each card keeps one's fault, hang or pace from the others."""

    _child: SocketProcess | None = None

    def open(self) -> None:
        try:
            self._child = SocketProcess([*python.command("jetgauge.cli.main", "main"), *JOB_ARGUMENTS])
        except OSError as error:
            raise LoadAbortedError(NOT_READY, f"Cannot start its process: {error.strerror}.") from error
        self._socket = self._child.socket

    def find_cause(self, *, is_silent: bool) -> Failure:
        status = self._child.status(0 if is_silent else _ENDING_SECONDS) if self._child else None
        if status is None or self._child is None:
            return hung()
        return ended(128 - status if status < 0 else status, self._child.errors())

    def close(self) -> None:
        if self._child:
            self._child.close()

    def cut(self) -> None:
        if self._child:
            self._child.process.kill()


def hung() -> Failure:
    return Failure(HUNG, "It reported no more progress, so its load was ended.", "See `sudo dmesg`.")


def ended(status: int, errors: bytes) -> Failure:
    """Of a job that gave no result. `status` is as a shell gives it."""
    if status - 128 in list(signal.Signals):
        detail = f"The load was ended by {signal.Signals(status - 128).name}."
        return Failure(KILLED, detail, "If nobody did that, see `sudo dmesg`.")
    return Failure(KILLED, f"The load ended with status {status}. {last_line(errors)}".rstrip())


def last_sentence(errors: bytes) -> str:
    return say("", last_line(errors).rstrip("."), ".")
