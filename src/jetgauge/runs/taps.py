"""Listening to a command's output, without changing where it goes or what the command takes that for."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import signal
import stat
import subprocess
import termios
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Callable, Sequence

Listener = Callable[[int, bytes], None]  # gets a stream's number and its bytes, and no bytes at its end

_CHUNK_BYTES, _MOST_CHUNKS_LEFT = 1 << 16, 64
_LOOK_SECONDS = 0.05
_OUTPUT_FLAGS = 1  # their place among a terminal's modes


def open_taps(targets: Sequence[int], listen: Listener) -> dict[int, Tap]:
    """Streams that go to one place share a tap, which keeps their order. A closed one stays closed."""
    by_place: dict[tuple[int, int], Tap] = {}
    taps = {}
    for target in targets:
        with suppress(OSError):
            if os.get_inheritable(target):  # or its number has gone to a file of our own
                status = os.fstat(target)
                if (place := (status.st_dev, status.st_ino)) not in by_place:
                    is_file = stat.S_ISREG(status.st_mode) and os.access(f"/proc/self/fd/{target}", os.R_OK)
                    by_place[place] = _Reader(target, listen) if is_file else Relay(target, target, listen)
                taps[target] = by_place[place]
    return taps


class Tap(threading.Thread, ABC):
    inlet: int | None = None  # for the command to write to, in place of the stream
    error: OSError | None = None  # that cost some of the output

    def __init__(self, number: int, listen: Listener) -> None:
        super().__init__(name="output", daemon=True)
        self._number, self._listen = number, listen
        self._alarm, self._finisher = os.pipe()

    def finish(self) -> None:
        """The command has ended. Take what it left."""
        os.close(self._finisher)
        self.join()

    def run(self) -> None:
        try:
            self._follow()
        finally:
            os.close(self._alarm)
            self._listen(self._number, b"")

    @abstractmethod
    def _follow(self) -> None: ...


class _Reader(Tap):
    """The command writes to a file itself, and we read what it adds."""

    def __init__(self, target: int, listen: Listener) -> None:
        super().__init__(target, listen)
        appends = fcntl.fcntl(target, fcntl.F_GETFL) & os.O_APPEND
        self._place = os.fstat(target).st_size if appends else os.lseek(target, 0, os.SEEK_CUR)

    def _follow(self) -> None:
        alarm, has_ended = select.poll(), False
        alarm.register(self._alarm)
        with open(f"/proc/self/fd/{self._number}", "rb", buffering=0) as file:  # noqa: PTH123
            while not has_ended:
                has_ended = bool(alarm.poll(1000 * _LOOK_SECONDS))
                size = os.fstat(file.fileno()).st_size
                while self._place < size and (data := os.pread(file.fileno(), _CHUNK_BYTES, self._place)):
                    self._place += len(data)
                    self._listen(self._number, data)


class Relay(Tap):
    """Passes a stream on, byte for byte. In front of a terminal it is one, of the same size and modes."""

    inlet: int

    def __init__(self, number: int, target: int | None, listen: Listener) -> None:
        super().__init__(number, listen)
        self._to = target
        self._terminal = target if target is not None and os.isatty(target) else None
        self._outlet, self.inlet = os.pipe() if self._terminal is None else os.openpty()
        if self._terminal is not None:
            modes = termios.tcgetattr(self._terminal)
            self._processing = modes[_OUTPUT_FLAGS] & termios.OPOST
            modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # or line ends would be translated twice
            termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
            self._modes, self._size = termios.tcgetattr(self._outlet), _size(self._terminal)
            fcntl.ioctl(self._outlet, termios.TIOCSWINSZ, self._size)

    def start(self) -> None:
        os.close(self.inlet)
        super().start()

    def _follow(self) -> None:
        try:
            self._relay()
        except OSError as error:  # one side has gone, and closing tells the other
            self.error = None if error.errno in (errno.EPIPE, errno.EIO) else error
        finally:
            self._mirror()
            os.close(self._outlet)

    def _relay(self) -> None:
        both, chunks_left = select.poll(), _MOST_CHUNKS_LEFT
        for descriptor in (self._outlet, self._alarm):
            both.register(descriptor, select.POLLIN)
        while chunks_left:
            ready = dict(both.poll(None if self._terminal is None else 1000 * _LOOK_SECONDS))
            self._mirror()
            if self._outlet in ready:
                if not (data := os.read(self._outlet, _CHUNK_BYTES)):
                    return
                self._write(data)
                self._listen(self._number, data)
                chunks_left -= self._alarm in ready
            elif ready:
                break
        # It has left a process behind, which must not lose its output when we end.
        target = subprocess.DEVNULL if self._to is None else self._to
        subprocess.Popen(
            ["sh", "-c", "exec 3<&0; cat <&3 &"], stdin=self._outlet, stdout=target, stderr=subprocess.DEVNULL
        ).wait()

    def _write(self, data: bytes) -> None:
        while data and self._to is not None:
            try:
                data = data[os.write(self._to, data) :]
            except BlockingIOError:
                select.select([], [self._to], [])

    def _mirror(self) -> None:
        """A window may be resized, and curses sets the keyboard's modes through its output."""
        if self._terminal is None:
            return
        with suppress(OSError, termios.error):
            if (size := _size(self._terminal)) != self._size:
                self._size = size
                fcntl.ioctl(self._outlet, termios.TIOCSWINSZ, size)
                os.killpg(0, signal.SIGWINCH)
            if (modes := termios.tcgetattr(self._outlet)) != self._modes:
                self._modes = list(modes)
                modes[_OUTPUT_FLAGS] |= self._processing
                termios.tcsetattr(self._terminal, termios.TCSANOW, modes)


def _size(terminal: int) -> bytes:
    return fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8))
