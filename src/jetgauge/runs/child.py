"""A user's command, run as if jetgauge were not between it and the shell, while we listen to its output."""

from __future__ import annotations

import os
import pwd
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from jetgauge.runs.taps import Listener, Relay, Tap, open_taps
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.python import users_environment

_OUTPUT, _ERROR = 1, 2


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
        return {"preexec_fn": become, "env": {**users_environment(), **names}}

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
        self._taps: dict[int, Tap] = {}
        if listen and launch.is_silent:
            self._taps = {each: Relay(each, None, listen) for each in targets}
        elif listen:
            self._taps = open_taps(targets, listen)
        inlets = {each: tap.inlet for each, tap in self._taps.items() if tap.inlet is not None}
        stdout, stderr = (inlets.get(each, each) for each in targets)
        if launch.user:  # or it could not open /dev/stderr
            for inlet in inlets.values():
                os.fchown(inlet, launch.user.account.pw_uid, -1)
        try:
            # Open descriptors are passed on for the sake of <(...) and make; Python's own are not inherited.
            self._process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL if launch.is_unattended else None,
                stdout=None if stdout == _OUTPUT else stdout,
                stderr=None if stderr == _ERROR else stderr,
                close_fds=False,
                **(launch.user.process_options() if launch.user else {"env": users_environment()}),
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
        """As a shell gives it. Output that could not be written would have been the command's own failure."""
        code = self._process.returncode
        return 128 - code if code < 0 else code or int(bool(self.output_error))

    @property
    def output_error(self) -> OSError | None:
        return next((tap.error for tap in self._taps.values() if tap.error), None)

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
