"""A user's command, run as if jetgauge were not between it and the shell, while we listen to its output."""

from __future__ import annotations

import fcntl
import os
import pwd
import select
import signal
import subprocess
import termios
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from jetgauge.support.errors import JetgaugeError

Listener = Callable[[int, bytes], None]  # gets a stream's number and its bytes, and no bytes at its end

_OUTPUT, _ERROR = 1, 2
_CHUNK_BYTES, _MOST_CHUNKS_LEFT = 1 << 16, 64
_MIRROR_SECONDS = 0.05
_OUTPUT_FLAGS = 1  # their place among a terminal's modes


class CannotRunError(JetgaugeError):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(
            f"Cannot run '{program}': {error.strerror}.",
            "Give the program and its arguments as separate words after --, or use sh -c '...'.",
        )
        self.status = 127 if isinstance(error, FileNotFoundError) else 126  # as in a shell


class User(NamedTuple):
    """Whoever ran sudo. Root is for the board's settings, not for their command or their files."""

    account: pwd.struct_passwd
    groups: list[int]

    @classmethod
    def behind_sudo(cls) -> User | None:
        number = os.environ.get("SUDO_UID", "")
        if os.geteuid() or not number.isdecimal() or not int(number):
            return None
        try:
            account = pwd.getpwuid(int(number))
        except KeyError as error:
            raise JetgaugeError(
                f"sudo's user {number} has no account, so nothing can be run as them."
            ) from error
        return cls(account, os.getgrouplist(account.pw_name, account.pw_gid))

    def process_options(self) -> dict[str, Any]:
        """For Popen, which has no `user` on Python 3.8."""
        account = self.account

        def become() -> None:
            os.setgroups(self.groups)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)

        names = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
        return {"preexec_fn": become, "env": {**os.environ, **names}}

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Files are opened and made with their rights meanwhile."""
        groups, group = os.getgroups(), os.getegid()
        os.setgroups(self.groups)
        os.setegid(self.account.pw_gid)
        os.seteuid(self.account.pw_uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(group)
            os.setgroups(groups)


class Launch(NamedTuple):
    """How a command is run."""

    keep_stdout: bool = False  # for ourselves: what the command prints goes to standard error
    is_unattended: bool = False  # it gets no input
    is_silent: bool = False  # only the listener gets its output
    user: User | None = None


class Child:
    def __init__(
        self,
        words: Sequence[str],
        launch: Launch,
        listen: Listener | None = None,
        on_exit: Callable[[], None] = lambda: None,
    ) -> None:
        self._began, self._on_exit = time.monotonic(), on_exit
        self._passed_on = 0
        self.seconds = 0.0
        targets = _ERROR if launch.keep_stdout else _OUTPUT, _ERROR
        self._taps: dict[int, _Tap] = {}
        if listen and launch.is_silent:
            self._taps = {each: _Tap(each, None, listen) for each in targets}
        elif listen:
            self._taps = _taps(targets, listen)
        stdout, stderr = (self._taps[each].inlet if each in self._taps else each for each in targets)
        try:
            # Open descriptors are passed on for the sake of <(...) and make; Python's own are not inherited.
            self._process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL if launch.is_unattended else None,
                stdout=None if stdout == _OUTPUT else stdout,
                stderr=None if stderr == _ERROR else stderr,
                close_fds=False,
                **(launch.user.process_options() if launch.user else {}),
            )
        except OSError as error:
            for tap in set(self._taps.values()):
                tap.start()
                tap.finish()
            raise CannotRunError(words[0], error) from error
        for tap in set(self._taps.values()):
            tap.start()
        self._waiter = threading.Thread(target=self._wait, name="command", daemon=True)
        self._waiter.start()

    @property
    def status(self) -> int:
        """As a shell gives it."""
        code = self._process.returncode
        return 128 - code if code < 0 else code

    def wait(self, seconds: float) -> bool:
        """True if the command has ended."""
        self._waiter.join(seconds)
        return not self._waiter.is_alive()

    def pass_on(self, signals: Sequence[int]) -> None:
        for number in signals[self._passed_on :]:
            self._passed_on += 1
            if number != signal.SIGINT or not _in_foreground():  # a terminal sends Ctrl-C to both of us
                self._process.send_signal(number)

    def _wait(self) -> None:
        self._process.wait()
        self.seconds = time.monotonic() - self._began
        self._on_exit()
        for tap in set(self._taps.values()):
            tap.finish()


def _in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _taps(targets: Sequence[int], listen: Listener) -> dict[int, _Tap]:
    """Streams that go to one place share a tap, which keeps their order. A closed one stays closed."""
    by_place: dict[tuple[int, int], _Tap] = {}
    taps = {}
    for target in targets:
        with suppress(OSError):
            if os.get_inheritable(target):  # or its number has gone to a file of our own
                status = os.fstat(target)
                place = status.st_dev, status.st_ino
                taps[target] = by_place[place] = by_place.get(place) or _Tap(target, target, listen)
    return taps


class _Tap(threading.Thread):
    """Passes a stream on, byte for byte. In front of a terminal it is one, of the same size and modes."""

    def __init__(self, number: int, target: int | None, listen: Listener) -> None:
        super().__init__(name="output", daemon=True)
        self._number, self._to, self._listen = number, target, listen
        self._terminal = target if target is not None and os.isatty(target) else None
        self._outlet, self.inlet = os.pipe() if self._terminal is None else os.openpty()
        self._alarm, self._finisher = os.pipe()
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

    def finish(self) -> None:
        """The command has ended. Pass on what it left."""
        os.close(self._finisher)
        self.join()

    def run(self) -> None:
        try:
            with suppress(OSError):  # one side has gone, and closing tells the other
                self._relay()
        finally:
            self._mirror()
            os.close(self._outlet)
            os.close(self._alarm)
            self._listen(self._number, b"")

    def _relay(self) -> None:
        both, chunks_left = select.poll(), _MOST_CHUNKS_LEFT
        for descriptor in (self._outlet, self._alarm):
            both.register(descriptor, select.POLLIN)
        while chunks_left:
            ready = dict(both.poll(None if self._terminal is None else 1000 * _MIRROR_SECONDS))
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
