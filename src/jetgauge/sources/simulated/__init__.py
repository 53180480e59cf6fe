"""The simulated Orin Nano: a tree of kernel-style files, driven by a model and read by the real sources.

Of all the processes that use the board, one at a time drives its files. Each simulated load keeps its demand
in a locked file of its own. A file that is not locked is a dead load's, and is removed.
"""

from __future__ import annotations

import os
import stat
import struct
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from jetgauge.sources.kernel.identity import SIMULATED_MARK
from jetgauge.sources.simulated.layout import (
    Files,
    changing_files,
    fixed_files,
    mode_files,
    read_ceilings,
    write_files,
)
from jetgauge.sources.simulated.model import OrinNano
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import try_lock
from jetgauge.support.ticker import Ticker

ROOT_VARIABLE = "JETGAUGE_DEMO_ROOT"
_MARK_TEXT = "The files in this folder come from jetgauge's model of a board, not from hardware.\n"

_FOLDER = "demands"
_RATIOS = struct.Struct("<ddi")  # and the load's process id

_STEP_SECONDS = 0.04
_JOIN_SECONDS = 10.0
_HEARTBEAT = "proc/stat"  # changes at every step


def demo_root() -> Path:
    """The folder, made if need be. It is never one that holds other files, nor by default another user's."""
    chosen = os.environ.get(ROOT_VARIABLE)
    root = Path(chosen).absolute() if chosen else _scratch() / f"jetgauge-demo-{os.geteuid()}"
    with writing_in(root):
        root.mkdir(mode=0o755 if chosen else 0o700, parents=True, exist_ok=True)
        status = root.lstat()
        private = (
            stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022
        )
        if not chosen and not private:
            raise JetgaugeError(
                f"{root} is not a private folder of yours, so the simulated board will not use it. "
                f"Remove it, or set {ROOT_VARIABLE} to a new folder."
            )
        mark = root / SIMULATED_MARK.lstrip("/")
        if any(root.iterdir()) and not mark.exists():
            raise JetgaugeError(f"{root} holds other files. Set {ROOT_VARIABLE} to a new or empty folder.")
        if not mark.exists() or not mark.stat().st_size:
            with mark.open("w") as file:
                file.write(_MARK_TEXT)
    return root


def _scratch() -> Path:
    """RAM if possible: the files change many times a second, and a Jetson's /tmp is often on an SD card."""
    in_ram = Path("/dev/shm")
    return (
        in_ram if "TMPDIR" not in os.environ and os.access(in_ram, os.W_OK) else Path(tempfile.gettempdir())
    )


@contextmanager
def writing_in(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JetgaugeError(
            f"Cannot keep the simulated board in {root}: {error.strerror or error}. "
            f"Set {ROOT_VARIABLE} to a writable folder with free space."
        ) from error


class Demand:
    def __init__(self, root: Path, descriptor: int) -> None:
        self._root, self._descriptor = root, descriptor

    def set(self, gpu_ratio: float, memory_ratio: float = 0.0) -> None:
        """Ask for this share of the GPU's time, and this share of the bandwidth that its governor gives."""
        with writing_in(self._root):
            os.pwrite(self._descriptor, _RATIOS.pack(gpu_ratio, memory_ratio, os.getpid()), 0)


@contextmanager
def demand() -> Iterator[Demand]:
    """A demand on the simulated board. It ends with the block, or with the process."""
    root = demo_root()
    with writing_in(root):
        (root / _FOLDER).mkdir(exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=".", dir=root / _FOLDER)
    path = Path(draft).with_name(Path(draft).name[1:])
    try:
        with writing_in(root):
            try_lock(descriptor)
            os.fchmod(descriptor, 0o644)
            Path(draft).rename(path)  # only now, or the board would take it for a dead load's
        yield Demand(root, descriptor)
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


def total_demand(root: Path) -> tuple[float, float, list[int]]:
    """The GPU and memory shares that all living loads ask for together, up to 1, and who asks."""
    gpu = memory = 0.0
    users = []
    for path in (root / _FOLDER).glob("[!.]*"):
        with suppress(OSError, struct.error), path.open("rb", buffering=0) as file:
            if try_lock(file.fileno()):
                path.unlink()
                continue
            gpu_ratio, memory_ratio, pid = _RATIOS.unpack(file.read(_RATIOS.size))
            users += [pid] if gpu_ratio > 0 or memory_ratio > 0 else []
            gpu, memory = gpu + max(0.0, gpu_ratio), memory + max(0.0, memory_ratio)
    return min(gpu, 1.0), min(memory, 1.0), sorted(users)


@contextmanager
def simulated_board() -> Iterator[Path]:
    """The root of a living simulated board. If another process drives it and ends, this one takes over."""
    root = demo_root()
    with writing_in(root):
        driver = _Driver(root)
        try:
            driver.wait_until_alive()
        except BaseException:
            driver.close()
            raise
    ticker = Ticker("simulation", driver.tick, driver.close)
    ticker.start()
    try:
        yield root
    finally:
        ticker.stop()
        ticker.join()


class _Driver:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = os.open(root, os.O_RDONLY)
        self._board: OrinNano | None = None
        self._written: Files = {}
        self._stepped_at = 0.0

    def wait_until_alive(self) -> None:
        """The folder may still hold the last state of an earlier run, which nobody must read."""
        deadline, beats = time.monotonic() + _JOIN_SECONDS, set()
        while not self._step():
            with suppress(FileNotFoundError):
                beats.add((self._root / _HEARTBEAT).read_bytes())
            if len(beats) > 1:
                return
            if time.monotonic() > deadline:
                raise JetgaugeError(
                    f"Another jetgauge holds the simulated board in {self._root} but is not running it. "
                    "Resume or end that process."
                )
            time.sleep(_STEP_SECONDS)

    def tick(self) -> float:
        try:
            self._step()
        except OSError:  # a full disk: frozen files would pass for measurements, so take them away
            for name in changing_files(OrinNano()):
                with suppress(OSError):
                    (self._root / name.lstrip("/")).unlink()
            self._written = {}
        return _STEP_SECONDS

    def close(self) -> None:
        os.close(self._lock)

    def _step(self) -> bool:
        """Advance the board, if it is this process's to drive."""
        now = time.monotonic()
        if self._board:
            gpu_ratio, memory_ratio, self._board.users = total_demand(self._root)
            self._board.ceilings = read_ceilings(self._root, self._board.ceilings)
            self._board.advance(now - self._stepped_at, gpu_ratio, memory_ratio)
        elif try_lock(self._lock):
            self._board = OrinNano()
        else:
            return False
        self._stepped_at = now
        if not self._written:
            unset = {
                name: text for name, text in mode_files().items() if not (self._root / name[1:]).exists()
            }
            write_files(self._root, {**fixed_files(), **unset})  # settings last, as on a board that stays on
        files = changing_files(self._board)
        news = {name: content for name, content in files.items() if content != self._written.get(name)}
        beat = f"/{_HEARTBEAT}"
        write_files(self._root, dict(sorted(news.items(), key=lambda item: item[0] == beat)))  # that one last
        self._written = files
        return True
