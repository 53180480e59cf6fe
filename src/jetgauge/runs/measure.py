"""Recording a board for a time, or while a user's command runs."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Sequence

import psutil

from jetgauge.model.gauges import busy_share
from jetgauge.model.reading import GLANCE_SECONDS, IDLE_BELOW, Gpu, Reading
from jetgauge.model.trace import Trace
from jetgauge.runs.run import Command, Run
from jetgauge.sampling.sampler import Sampler
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import readable
from jetgauge.traces.recorder import Board, Recorder, tick_seconds

MOST_READINGS = 1_000_000  # each takes about 400 bytes
_JOURNAL_SECONDS = 2.0
_POLL_SECONDS = 0.1
_GLANCES = 3  # work that has just ended shows in a driver's figure for up to a second


@dataclass
class Plan:
    interval_seconds: float
    duration_seconds: float | None  # None: until the command ends
    period_seconds: float = 1.0  # between the sampler's readings
    command: Sequence[str] = ()
    keep_stdout: bool = False  # for ourselves: what the command prints goes to standard error
    is_local: bool = True  # the board's process ids are this machine's

    @property
    def tick_seconds(self) -> float:
        return tick_seconds(self.interval_seconds, self.period_seconds)

    @property
    def longest_seconds(self) -> float:
        return MOST_READINGS * self.tick_seconds


class CannotRunError(JetgaugeError):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(
            f"Cannot run '{program}': {error.strerror}.",
            "Give the program and its arguments as separate words after --, or use sh -c '...'.",
        )
        self.status = 127 if isinstance(error, FileNotFoundError) else 126  # as in a shell


def measure(
    board: Sampler,
    gpu: str,
    plan: Plan,
    signals: Sequence[int],
    tell: Callable[[str], None],
    keep: Callable[[Trace], None] = lambda rows: None,
) -> Run:
    """`signals` grows as they come: they end a recording, or go to its command. `keep` gets each few rows."""
    busy_before = _busy_by_itself(board, gpu) if plan.command else None
    duration = plan.duration_seconds or plan.longest_seconds
    recorder = Recorder(board, gpu, plan.interval_seconds, duration, longest_tick_seconds=plan.tick_seconds)
    watch = _Watch(board, gpu, tell)
    if (busy_before or 0) < IDLE_BELOW:
        watch.overlook_processes()  # they hold memory, but do no work
    with recorder:
        child = _Child(plan.command, plan.keep_stdout, recorder.stop) if plan.command else None
        kept_until = 0.0
        while not (child or recorder).wait(_POLL_SECONDS) and (child or not signals):
            if child:
                child.pass_on(signals)
            watch.look(for_processes=bool(child) and plan.is_local)
            if recorder.complete_seconds - kept_until >= _JOURNAL_SECONDS:
                after, kept_until = kept_until, recorder.complete_seconds
                keep(recorder.part(after, kept_until))
    recorder.settle()
    run = Run(recorder.trace(), interrupted=bool(signals))
    run.trace.notes += watch.problems
    if child:
        if is_cut := child.seconds > recorder.seconds + plan.tick_seconds:
            run.trace.notes.append(
                f"The command ran for {child.seconds:.1f} s, and only its start is recorded."
            )
        words, busy_after = list(map(readable, plan.command)), _busy_by_itself(board, gpu)
        run.command = Command(
            words, child.status, round(recorder.seconds, 3), busy_before, busy_after, watch.others, is_cut
        )
    return run


def _busy_by_itself(board: Sampler, gpu: str) -> float | None:
    """How busy the GPU stays while no command of ours runs."""
    board.wait_for_load(GLANCE_SECONDS)
    later = board.now().gpus.get(gpu, Gpu())
    share = later.utilization_peak_ratio or later.utilization_ratio  # now may be a pause between two bursts
    for _ in range(_GLANCES):
        if (share or 0) < IDLE_BELOW:
            break
        time.sleep(GLANCE_SECONDS)
        earlier, later = later, board.now().gpus.get(gpu, Gpu())
        share = busy_share(later, earlier)
    return share


class _Watch:
    """Notices, while a recording goes on, that the GPU's figures stop or that another process uses it."""

    def __init__(self, board: Board, gpu: str, tell: Callable[[str], None]) -> None:
        self._board, self._gpu, self._tell = board, gpu, tell
        self._known_pids = {0}  # which stands for many small users together
        self.others: list[str] = []
        self.problems: list[str] = []

    def overlook_processes(self) -> None:
        self._known_pids.update(process.pid for process in self._board.now().processes)

    def look(self, *, for_processes: bool) -> None:
        reading = self._board.now()
        if self._gpu not in reading.gpus and not self.problems:
            self.problems.append(_loss(reading))
            self._tell(f"{self.problems[0]} The recording goes on.")
        for process in reading.processes if for_processes else ():
            if process.gpu == self._gpu and process.pid not in self._known_pids:
                self._known_pids.add(process.pid)
                with suppress(psutil.Error):  # it has ended, or the id is from outside our container
                    if os.getpid() not in [parent.pid for parent in psutil.Process(process.pid).parents()]:
                        self.others.append(f"{process.name} (pid {process.pid})")


def _loss(reading: Reading) -> str:
    causes = " ".join(health.message for health in reading.sources.values() if not health.up)
    return f"The source stopped giving the GPU's figures. {causes}".rstrip()


class _Child:
    """A user's command, run as if jetgauge were not between it and the shell."""

    def __init__(self, words: Sequence[str], keep_stdout: bool, on_exit: Callable[[], None]) -> None:
        self._began, self._on_exit = time.monotonic(), on_exit
        self._passed_on = 0
        self.seconds = 0.0
        try:
            # Open descriptors are passed on for the sake of <(...) and make; Python's own are not inherited.
            self._process = subprocess.Popen(
                words, stdout=sys.stderr if keep_stdout else None, close_fds=False
            )
        except OSError as error:
            raise CannotRunError(words[0], error) from error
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


def _in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
