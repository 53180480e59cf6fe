"""Recording a board for a time, or while a user's command runs."""

from __future__ import annotations

import math
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Iterator, List, Optional, Sequence

import msgspec
import numpy as np

from jetgauge.diagnosis.assessment import Assessment
from jetgauge.diagnosis.verdict import judge
from jetgauge.model.columns import as_written
from jetgauge.model.reading import Reading
from jetgauge.model.trace import Quantity, Trace
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable
from jetgauge.traces.recorder import Recorder, chosen_gpu, tick_seconds, verdict_to_keep
from jetgauge.views.saving import Journal, chosen_path, is_usual_name, rescue, save
from jetgauge.views.text import paragraph, render

MOST_READINGS = 1_000_000  # each takes about 400 bytes
_COMMAND_TICK_SECONDS = 0.25  # a command's energy must not hang on a few power samples
_JOURNAL_SECONDS = 2.0
_POLL_SECONDS = 0.1
_POWER_KNOWN = 0.9  # of the time, for the energy to be given


class CannotRunError(JetgaugeError):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(
            f"Cannot run '{printable(program)}': {error.strerror}. Give the program and its arguments as "
            "separate words after --, or use sh -c '...'."
        )
        self.status = 127 if isinstance(error, FileNotFoundError) else 126  # as in a shell


class Command:
    """A running command. With `keep_stdout`, what it prints goes to standard error instead."""

    def __init__(self, words: Sequence[str], *, keep_stdout: bool) -> None:
        self._began = time.monotonic()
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

    def pass_on(self, number: int) -> None:
        if number != signal.SIGINT or not _in_foreground():  # a terminal sends Ctrl-C to both of us
            self._process.send_signal(number)

    def _wait(self) -> None:
        self._process.wait()
        self.seconds = time.monotonic() - self._began


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Yield a list to which each interruption, termination and hang-up is added, instead of ending us."""
    caught: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, lambda got, _: caught.append(got)) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@dataclass
class Plan:
    interval_seconds: float
    duration_seconds: float | None  # None: until the command ends
    command: Sequence[str] = ()
    gpu: str | None = None
    output: str | None = None
    all_columns: bool = False
    keep_stdout: bool = False

    @property
    def tick_seconds(self) -> float:
        return tick_seconds(self.interval_seconds, _COMMAND_TICK_SECONDS if self.command else 1.0)

    @property
    def longest_seconds(self) -> float:
        return MOST_READINGS * self.tick_seconds


class Measurement(msgspec.Struct):
    assessment: Assessment
    csv: str
    plot: str
    simulated: bool
    seconds: float
    energy_joules: Optional[float]
    clocks_pinned: Optional[bool]
    interrupted: bool
    command: List[str]
    exit_status: Optional[int]

    def as_json(self) -> dict[str, Any]:
        """Flat, so that it has all the keys of `analyze --json`."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return {**fields.pop("assessment"), **fields}


def measure(latest: Callable[[], Reading], plan: Plan, tell: Callable[[str], None]) -> Measurement:
    reading = latest()
    gpu = chosen_gpu(reading, plan.gpu)
    path = chosen_path(plan.output, simulated=reading.board.simulated)
    recorder = Recorder(
        latest,
        plan.interval_seconds,
        plan.duration_seconds or plan.longest_seconds,
        longest_tick_seconds=plan.tick_seconds,
    )
    with caught_signals() as caught:  # until the files are safe
        journal = Journal(path)
        keeper = _JournalKeeper(journal, recorder, gpu, tell)
        until = (
            "until the command ends" if plan.duration_seconds is None else f"for {plan.duration_seconds:g} s"
        )
        tell(printable(f"Recording {reading.platform} {until}. Ctrl-C stops early and keeps the rows."))
        try:
            with recorder:
                command = Command(plan.command, keep_stdout=plan.keep_stdout) if plan.command else None
                _follow(recorder, command, caught, keeper)
            trace = recorder.whole_trace(gpu)
        except JetgaugeError:
            journal.discard()
            raise
        trace.origin = f"GPU {gpu}" if len(reading.gpus) > 1 else None
        seconds = recorder.seconds
        if command and command.seconds > seconds + plan.tick_seconds:
            trace.notes.append(
                f"The command ran for {command.seconds:.1f} s, and only its start is recorded."
            )
        elif command:
            seconds = command.seconds
        assessment = judge(as_written(trace))
        trace.recorded_verdict = verdict_to_keep(assessment)
        try:
            paths = save(
                trace, path, all_columns=plan.all_columns, keep_earlier=is_usual_name(plan.output, path)
            )
        except JetgaugeError as error:
            keeper.write_until(math.inf)
            rescued = journal.rows < len(trace) and rescue(trace, path.name)
            if rescued and not journal.rows:
                journal.discard()
            kept = rescued or f"{journal.rows:,} rows are kept in {journal.path}."
            raise JetgaugeError(f"{error} {kept}") from error
        journal.discard()

    watts = _mean_watts(trace, recorder.seconds)
    return Measurement(
        assessment=assessment,
        csv=str(paths[0]),
        plot=str(paths[1]),
        simulated=trace.simulated,
        seconds=round(seconds, 3),
        energy_joules=None if watts is None else round(watts * seconds, 2),
        clocks_pinned=reading.board.clocks_pinned,
        interrupted=bool(caught),
        command=list(plan.command),
        exit_status=command.status if command else None,
    )


def _mean_watts(trace: Trace, seconds: float) -> float | None:
    """Unknown unless the power is known for nearly all of the time."""
    known = np.isfinite(trace[Quantity.POWER])
    weights = np.clip(seconds - trace.times[known], 0, trace.step_seconds)  # the last row may be a short one
    if weights.sum() < _POWER_KNOWN * seconds:
        return None
    return float(np.average(trace[Quantity.POWER][known], weights=weights))


class _JournalKeeper:
    def __init__(self, journal: Journal, recorder: Recorder, gpu: str, tell: Callable[[str], None]) -> None:
        self._journal, self._recorder, self._gpu, self._tell = journal, recorder, gpu, tell
        self._written_until = 0.0

    def catch_up(self) -> None:
        complete = self._recorder.complete_seconds
        if complete - self._written_until >= _JOURNAL_SECONDS and not self.write_until(complete):
            self._tell(
                f"Cannot add to {self._journal.path}. The recording goes on in memory: free some space."
            )

    def write_until(self, end: float) -> bool:
        """After one failure nothing more is added, since the last line may have been cut."""
        start, self._written_until = self._written_until, math.inf
        try:
            self._journal.add(self._recorder.trace(self._gpu, start, end))
        except OSError:
            return False
        self._written_until = end
        return True


def _follow(recorder: Recorder, command: Command | None, caught: list[int], keeper: _JournalKeeper) -> None:
    """Return when the command has ended or, without one, when the time is over or a signal came."""
    passed_on = 0
    while not (command or recorder).wait(_POLL_SECONDS):
        if caught and command is None:
            return
        while command and passed_on < len(caught):
            command.pass_on(caught[passed_on])
            passed_on += 1
        keeper.catch_up()


def describe(measurement: Measurement) -> str:
    assessment, seconds, joules = measurement.assessment, measurement.seconds, measurement.energy_joules
    lines = []
    if measurement.command:
        words = printable(shlex.join(measurement.command))
        lines.append(paragraph("Command", f"{words} (exit status {measurement.exit_status})"))
    lines.append(
        paragraph("Time", f"{seconds:.1f} s" + (", stopped early" if measurement.interrupted else ""))
    )
    energy = (
        "unknown: power was not reported" if joules is None else f"{joules:,.1f} J ({joules / 3600:,.3f} Wh)"
    )
    lines.append(paragraph("Energy", energy))
    clock, ceiling = (assessment.evidence.get(key) for key in ("gpu_clock_mhz", "gpu_clock_max_mhz"))
    clocks = [
        assessment.power_mode and f"power mode {assessment.power_mode}",
        clock and f"GPU at {clock:.0f}{f' of {ceiling:.0f}' if ceiling else ''} MHz",
        (memory := assessment.evidence.get("memory_clock_mhz")) and f"memory at {memory:.0f} MHz",
        {True: "pinned", False: "not pinned", None: None}[measurement.clocks_pinned],
    ]
    lines.append(paragraph("Clocks", printable(", ".join(str(part) for part in clocks if part)) or "unknown"))
    lines.append(f"Wrote {measurement.csv} and {measurement.plot}")
    return render(assessment) + "\n\n" + "\n".join(lines)
