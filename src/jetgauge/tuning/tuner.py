"""Changing a board's settings, and having them put back however we end.

Before the first change, a shell is started that waits for a pipe from us to close and then restores the
board. The kernel closes that pipe even if we are killed. Should the shell die with us, or the power fail, a
journal lets the next experiment restore the board first.
"""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from shlex import quote
from typing import Callable, List, Optional

import msgspec

from jetgauge.sources.kernel.identity import MODE_IN_FORCE, MODE_STATUS
from jetgauge.sources.kernel.subsystem import DEVFREQ
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import CannotWriteError, Writer, try_lock
from jetgauge.support.ticker import wait_until
from jetgauge.tuning.settings import Setting

# A reboot resets the ceilings and empties /run. It keeps the power mode.
_JOURNALS = {False: "/run/jetgauge-restore.json", True: "/var/lib/jetgauge-restore.json"}
_SETTING_FILE = re.compile(rf"/sys/[\w/.@:-]+/(max_freq|scaling_max_freq|emc|emc_iso_cap)|{MODE_STATUS}")
# The script is in its environment, so that neither `pkill python` nor `pkill -f jetgauge` finds it.
_GUARD = ["sh", "-c", 'trap "" HUP INT QUIT TERM; echo; read -r _; eval "$RESTORE"']
_WAIT_SECONDS = 2.0
_NVPMODEL_SECONDS = 60
_WANTS_A_REBOOT = 234
_WITH_SUDO = (
    'Changing a setting takes root: `sudo -E env "PATH=$PATH" jetgauge compare ...`. '
    "Your command still runs as you."
)


class NeedsRebootError(JetgaugeError):
    """nvpmodel has changed nothing."""


class _Journal(msgspec.Struct):
    original: Setting
    modes: List[Optional[int]]  # that we may have left it in. Any other is somebody's later choice


class Tuner:
    """Only one at a time holds a board."""

    def __init__(self, root: Path, tell: Callable[[str], None]) -> None:
        self._root, self._tell = root.resolve(), tell
        self._undo = ExitStack()
        self._inherited: list[int] = []  # by nvpmodel, so that nobody restores the board while it is at work
        self._current: Setting | None = None
        self._journal: tuple[Path, Setting] | None = None
        self._mode: int | None = None  # that the ceilings belong to, while clocks are varied

    def __enter__(self) -> Tuner:
        with ExitStack() as undo:
            try:
                lock = os.open(self._path(DEVFREQ), os.O_RDONLY)
            except OSError as error:
                raise JetgaugeError(
                    "This machine has no clocks that jetgauge can vary.", "--vary needs a Jetson."
                ) from error
            undo.callback(os.close, lock)
            if not wait_until(lambda: try_lock(lock), _WAIT_SECONDS):
                raise JetgaugeError(
                    "Another `jetgauge compare --vary` is changing this board.", "Wait for it to end."
                )
            self._inherited = [lock]
            self._recover()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def guard(self, original: Setting) -> None:
        """From now on, any ending restores this."""
        is_lasting = original.mode is not None or MODE_STATUS in original.files
        journal = self._path(_JOURNALS[is_lasting])
        if not all(os.access(self._path(path), os.W_OK) for path in original.files):
            raise JetgaugeError("The board's settings cannot be written.", _WITH_SUDO)
        self._mode = None if is_lasting else self._mode_now()
        reader, writer = os.pipe()
        process = subprocess.Popen(
            _GUARD,
            stdin=reader,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=self._inherited,
            start_new_session=True,
            cwd="/",
            env={"PATH": os.environ.get("PATH", os.defpath), "RESTORE": self._script(original, journal)},
        )
        os.close(reader)
        self._inherited.append(writer)
        self._undo.callback(self._restore, process, writer, original, journal)
        assert process.stdout
        with process.stdout:
            process.stdout.readline()
        self._journal = journal, original
        self._note(self._mode_now())
        self._current = None if is_lasting else original

    def apply(self, setting: Setting) -> None:
        """Set it, and check that the board shows it."""
        if self._mode not in (None, self._mode_now()):
            raise JetgaugeError("Something else has changed the power mode, and with it the ceilings.")
        if setting == self._current:
            return
        self._current = None
        if (next_mode := _mode_in(setting.files.get(MODE_STATUS), setting.mode)) is not None:
            self._note(self._mode_now(), next_mode)
        if setting.mode is not None:
            self._select_mode(setting.mode)
        for path, text in setting.files.items():
            if self._text(path) == text:
                continue
            try:
                self._path(path).write_text(text + "\n")
            except OSError as error:
                fix = _WITH_SUDO if isinstance(error, PermissionError) else ""
                raise JetgaugeError(f"Cannot write {text} to {path}: {error.strerror}.", fix) from error
            # A CPU's ceiling follows a moment later, and the memory's is rounded.
            if not wait_until(lambda: _is_near(self._text(path), text), _WAIT_SECONDS):  # noqa: B023
                raise JetgaugeError(
                    f"{path} shows {self._text(path)} after {text} was written to it.",
                    "Something else may be setting this clock.",
                )
        self._current = setting

    def _script(self, original: Setting, journal: Path) -> str:
        """Each line is tried, whatever came of the others."""
        lines = [f"nvpmodel -m {original.mode} </dev/null"] * (original.mode is not None)
        lines += [
            f"echo {quote(text)} >{quote(str(self._path(path)))}" for path, text in original.files.items()
        ]
        script = "".join(f"{line} || failed=1\n" for line in lines)
        if self._mode is not None:  # a mode that is chosen meanwhile must not get the old one's ceilings
            status = quote(str(self._path(MODE_STATUS)))
            script = f"if grep -qwE 'pmode:0*{self._mode}' {status}; then\n{script}fi\n"
        return f'exec >/dev/null\n{script}[ -z "$failed" ] && rm -f {quote(str(journal))}'

    def _mode_now(self) -> int | None:
        return _mode_in(self._text(MODE_STATUS))

    def _note(self, *modes: int | None) -> None:
        """Write the journal, if we guard the board."""
        if self._journal:
            path, original = self._journal
            try:
                Writer(self._tell, overwrite=True).write(
                    path, msgspec.json.encode(_Journal(original, list(modes)))
                )
            except CannotWriteError as error:
                raise JetgaugeError(error.cause, _WITH_SUDO) from error

    def _select_mode(self, number: int) -> None:
        try:
            # With no input to read, it cannot be told to reboot.
            done = subprocess.run(
                ["nvpmodel", "-m", str(number)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=self._inherited,
                start_new_session=True,
                timeout=_NVPMODEL_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise JetgaugeError(
                f"nvpmodel did not run: {error}.", "It is in /usr/sbin on a Jetson."
            ) from error
        if done.returncode == _WANTS_A_REBOOT and b"reboot" in done.stdout.lower():
            raise NeedsRebootError(f"`nvpmodel -m {number}` needs a reboot.")
        if done.returncode or self._mode_now() != number:
            said = done.stdout.decode(errors="replace").strip()[-300:]
            raise JetgaugeError(f"`nvpmodel -m {number}` did not set that mode, and said {said!r}.")

    def _restore(self, guard: subprocess.Popen[bytes], pipe: int, original: Setting, journal: Path) -> None:
        self._inherited.remove(pipe)
        os.close(pipe)
        # It may have been killed, or a line may have failed.
        if guard.wait() or original.mode not in (None, self._mode_now()):
            self._current = None
            try:
                self.apply(original)
            except JetgaugeError as error:
                raise JetgaugeError(
                    f"The board is not as it was. {error.cause}", "Try `jetgauge compare --restore`."
                ) from error
            journal.unlink(missing_ok=True)

    def _recover(self) -> None:
        for path in (path for path in map(self._path, _JOURNALS.values()) if path.exists()):
            try:
                with suppress(msgspec.DecodeError):  # it is not ours
                    original, modes = msgspec.structs.astuple(
                        msgspec.json.decode(path.read_bytes(), type=_Journal)
                    )
                    is_ours = all(map(_SETTING_FILE.fullmatch, original.files))
                    if is_ours and self._mode_now() in modes:
                        self.apply(original)
                        self._tell(
                            "An earlier experiment was cut off. The board is now as it was before that."
                        )
                path.unlink()
            except OSError as error:
                raise JetgaugeError(f"Cannot use {path}: {error.strerror}.", _WITH_SUDO) from error
            except JetgaugeError as error:
                fix = f"Set the board as you want it, and delete {path}."
                raise JetgaugeError(f"An earlier experiment cannot be undone. {error.cause}", fix) from error

    def _path(self, path: str) -> Path:
        found = (self._root / path.lstrip("/")).resolve()
        if self._root not in found.parents:
            raise JetgaugeError(f"{path} leads out of {self._root}.", "Give --root the board's own files.")
        return found

    def _text(self, path: str) -> str | None:
        try:
            return self._path(path).read_text().strip()
        except OSError:
            return None


def _mode_in(status: str | None, otherwise: int | None = None) -> int | None:
    found = MODE_IN_FORCE.search(status or "")
    return int(found[1]) if found else otherwise


def _is_near(shown: str | None, written: str) -> bool:
    are_numbers = shown and (shown + written).isdecimal()
    return shown == written or bool(
        shown and are_numbers and abs(int(shown) - int(written)) <= 0.01 * int(written)
    )
