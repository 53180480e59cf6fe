"""Recording a board for a time, or while a user's command runs."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Callable, Iterator, Sequence

import psutil

from jetgauge.model import quantities as q
from jetgauge.model.reading import GLANCE_SECONDS, IDLE_BELOW, Gpu, Reading, busy_share
from jetgauge.model.trace import Trace
from jetgauge.runs.child import Child, Launch
from jetgauge.runs.counting import Count, Counter, add_model
from jetgauge.runs.run import Command, Run
from jetgauge.runs.taps import Listener
from jetgauge.sampling.sampler import Sampler
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import readable
from jetgauge.traces.recorder import Readable, Recorder, tick_seconds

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
    launch: Launch = field(default_factory=Launch)
    is_local: bool = True  # the board's process ids are this machine's
    counts: Sequence[Count] | None = (
        None  # in the command's output. If empty, whatever a known program reports
    )
    weight_bytes: float | None = None  # of a language model that the command runs
    idle_watts: float | None = None
    busy_before: float | None = None  # the GPU's share, if it has only just been seen

    @property
    def tick_seconds(self) -> float:
        return tick_seconds(self.interval_seconds, self.period_seconds)

    @property
    def longest_seconds(self) -> float:
        return MOST_READINGS * self.tick_seconds


def measure(
    board: Sampler,
    gpu: str,
    plan: Plan,
    signals: Sequence[int],
    tell: Callable[[str], None],
    keep: Callable[[Trace], None] = lambda rows: None,
    overhear: Listener = lambda stream, data: None,
) -> Run:
    """`signals` grows as they come: they end a recording, or go to its command. `keep` gets each few rows."""
    busy_before = plan.busy_before
    if plan.command and busy_before is None:
        busy_before = _busy_by_itself(board, gpu)
    duration = plan.duration_seconds or plan.longest_seconds
    recorder = Recorder(board, gpu, plan.interval_seconds, duration, longest_tick_seconds=plan.tick_seconds)
    watch, counter = Watch(board, gpu, tell, os.getpid()), Counter(plan.counts or ())

    def listen(stream: int, data: bytes) -> None:
        counter.hear(stream, data, time.monotonic() - recorder.began)
        overhear(stream, data)

    if (busy_before or 0) < IDLE_BELOW:
        watch.overlook_processes()  # they hold memory, but do no work
    with recorder:
        child = None
        if plan.command:
            child = Child(plan.command, plan.launch, None if plan.counts is None else listen, recorder.stop)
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
        require_time_for_power(run.trace, recorder.seconds, plan.period_seconds)
        is_cut = child.seconds > recorder.seconds + plan.tick_seconds
        run.trace.notes += _notes_on(child, is_cut=is_cut)
        words, busy_after = list(map(readable, plan.command)), _busy_by_itself(board, gpu)
        run.command = Command(
            words, child.status, round(recorder.seconds, 3), busy_before, busy_after, watch.others, is_cut
        )
        if not is_cut:
            counter.add_to(run, recorder.shortest_rows())
        if plan.weight_bytes:
            add_model(run, plan.weight_bytes)
    run.work.idle_watts = plan.idle_watts
    return run


def require_time_for_power(trace: Trace, seconds: float, shortest_seconds: float) -> None:
    """The power of a briefer run would be mostly that of the time around it, so it is left out."""
    if seconds < shortest_seconds and trace.series.pop(q.POWER, None) is not None:
        trace.notes.append(f"It is too short for the power sensor, which needs {shortest_seconds:.2g} s.")


def _notes_on(child: Child, *, is_cut: bool) -> Iterator[str]:
    if error := child.output_error:
        yield f"Some of the command's output could not be written: {error.strerror}."
    if is_cut:
        yield f"The command ran for {child.seconds:.1f} s, and only its start is recorded."


def measure_idle(board: Sampler, gpu: str, seconds: float, signals: Sequence[int] = ()) -> float | None:
    """The mean power while we do nothing for so long, if it is known."""
    _busy_by_itself(board, gpu)  # lets work that has just ended die away
    trace = measure(board, gpu, Plan(seconds, seconds, 0.25), signals, lambda text: None).trace
    if (busy := trace.mean(trace[q.GPU_UTILIZATION]) or 0) >= IDLE_BELOW:
        raise JetgaugeError(
            f"The GPU was {busy:.0%} busy while its idle power was to be measured.",
            "Stop the other work. `jetgauge top` shows who uses the GPU.",
        )
    return trace.mean(trace[q.POWER])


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


class Watch:
    """Notices, while a recording goes on, that the GPU's figures stop or that another process uses it."""

    def __init__(self, board: Readable, gpu: str, tell: Callable[[str], None], owner: int) -> None:
        """The process `owner` and its descendants are the ones that are measured."""
        self._board, self._gpu, self._tell, self._owner = board, gpu, tell, owner
        self._known_pids = {owner, 0}  # 0 stands for many small users together
        self.others: dict[int, str] = {}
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
                    if self._owner not in [parent.pid for parent in psutil.Process(process.pid).parents()]:
                        self.others[process.pid] = process.name


def _loss(reading: Reading) -> str:
    causes = " ".join(health.message for health in reading.sources.values() if not health.up)
    return f"The source stopped giving the GPU's figures. {causes}".rstrip()
