"""Measuring the program that we are imported into, from a process of our own.

A thread would slow the program, and would get its turn mostly while the program waits for the GPU, which is
when the GPU is busiest. Both processes read the same monotonic clock, so a mark is only a timestamp.
"""

from __future__ import annotations

import os
import pickle
import select
import subprocess
import sys
import time
from array import array
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Mapping, NamedTuple

import numpy as np

from jetgauge.model import quantities as q
from jetgauge.model.trace import Trace
from jetgauge.runs.measure import Plan, Watch, measure_idle, require_time_for_power
from jetgauge.runs.run import Run, others_note
from jetgauge.runs.work import Marks, Work, resolve
from jetgauge.sampling.choice import is_this_machine
from jetgauge.sampling.counters import Integral
from jetgauge.sampling.sampler import Sampler, open_sampler
from jetgauge.sources.source import Energy
from jetgauge.support import python
from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.energy import EnergyCurve, Stretches
from jetgauge.traces.recorder import Recorder, energy_counter

_PERIOD_SECONDS = 0.08  # between readings, so that no step of a card's counter is missed
_ROW_SECONDS = 0.25  # at most, of the rows that phases are judged by
_MARGIN_SECONDS = 0.5  # before and after, for the borders of the first and last phase
_POWER_LAG_SECONDS = 1.0  # of a card's power figure, at most


class Settings(NamedTuple):
    source: str
    root: Path
    demo: bool
    gpu: str | None
    interval_seconds: float
    idle_seconds: float | None


class _Recording(NamedTuple):
    began: float  # on the monotonic clock; every other time here counts from it
    seconds: float
    trace: Trace
    shortest_rows: Trace
    curve: EnergyCurve
    idle_watts: float | None


class Background:
    """The program's side. It returns from its constructor at the moment at which the recording begins."""

    def __init__(self, request: Settings) -> None:
        # In a session of its own, it does not get the Ctrl-C that the program may survive.
        self._process = subprocess.Popen(
            python.command(__name__, "serve"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            env=python.our_environment(),
        )
        try:
            self._ask(request)
        except BaseException:
            self._close()
            raise

    def finish(self) -> _Recording:
        try:
            recording: _Recording = self._ask(None)
            return recording
        finally:
            self._close()

    def _ask(self, message: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        try:
            _send(message, self._process.stdin)
            answer = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise JetgaugeError(
                f"The process that reads the board ended with status {self._process.wait()}.",
                "It may have run out of memory. Try `jetgauge record`, which shows any other cause.",
            ) from error
        if isinstance(answer, JetgaugeError):
            raise answer
        return answer

    def _close(self) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.__exit__(None, None, None)


def finished(recording: _Recording, marks: Mapping[str, Marks], counts: Mapping[str, float]) -> Run:
    """The marks' times are the monotonic clock's."""
    began, seconds, trace, rows, curve, idle_watts = recording
    marks = {
        name: Marks(Stretches(*np.subtract(times, began)), done) for name, (times, done) in marks.items()
    }
    whole = Stretches(np.zeros(1), np.full(1, seconds))
    changes = curve.changes([whole, *(each.stretches for each in marks.values())])
    if q.POWER in trace.series and len(curve.times) > 1:
        require_time_for_power(trace, seconds, curve.shortest_seconds)
        # The first and last rows hold a border each.
        if q.POWER in trace.series and len(trace) and trace.seconds >= seconds - 0.01:
            early, late = np.nan_to_num(curve.pin(np.r_[whole], changes)[0])
            np.add.at(trace.series[q.POWER], [0, -1], [-early, late] / trace.lengths[[0, -1]])
            trace.round_as_written()
    run = Run(trace, work=Work(seconds=seconds, idle_watts=idle_watts))
    phases = {name: resolve(each, rows, curve, changes, run.idle_watts) for name, each in marks.items()}
    work = Work.of(counts, seconds, run.energy_joules)
    work.seconds, work.idle_watts, work.phases = seconds, idle_watts, phases
    trace.notes += [f"Phase {name!r}: {note}" for name, phase in phases.items() for note in phase.notes]
    return Run(trace, work=work)


def serve() -> None:
    """The other side: a request, then the word to stop. It also ends when the program does."""
    questions, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library may print
    request: Settings = pickle.load(questions)
    source, root, demo = request[:3]
    try:
        with open_sampler(
            source, root, interval_seconds=_PERIOD_SECONDS, demo=demo, energy=Energy.TIMED
        ) as sampler:
            answer: object = _record(sampler, request, questions, answers)
    except JetgaugeError as error:
        answer = JetgaugeError(error.cause, error.fix)
    _send(answer, answers)


def _record(sampler: Sampler, request: Settings, questions: IO[bytes], answers: IO[bytes]) -> _Recording:
    gpu = sampler.latest().choose_gpu(request.gpu)
    idle_watts = measure_idle(sampler, gpu, request.idle_seconds) if request.idle_seconds else None
    plan = Plan(request.interval_seconds, None, _ROW_SECONDS)
    watch = Watch(sampler, gpu, lambda text: None, os.getppid())
    is_local = is_this_machine(request.source, request.root)
    times, joules, uncounted = array("d"), array("d"), Integral()

    def follow(until: float, stop: IO[bytes] | None = None) -> bool:
        """Note each step of the energy counter. True if `stop` has spoken."""
        while (left := until - time.monotonic()) > 0:
            value, age = energy_counter(reading := sampler.now(), gpu)
            if value is None and (watts := q.POWER.of(reading, gpu)) is not None:  # as on AMD's cards
                uncounted.add(watts, time.monotonic())
                value = uncounted.total
            moment = time.monotonic() - (age or 0)
            if value is not None and (not joules or (value != joules[-1] and moment > times[-1])):
                times.append(moment)
                joules.append(value)
            if select.select([stop] if stop else [], [], [], min(left, _PERIOD_SECONDS / 2))[0]:
                return True
        return False

    follow(time.monotonic() + _MARGIN_SECONDS)
    recorder = Recorder(
        sampler, gpu, plan.interval_seconds, plan.longest_seconds, longest_tick_seconds=_ROW_SECONDS
    )
    with recorder:
        _send(None, answers)
        while not follow(time.monotonic() + 1, questions):
            watch.look(for_processes=is_local)
    watch.look(for_processes=is_local)
    recorder.settle()
    follow(recorder.began + recorder.seconds + _MARGIN_SECONDS)
    trace = recorder.trace()
    trace.notes += [*watch.problems, *others_note(watch.others, [])]
    if recorder.seconds >= plan.longest_seconds:
        trace.notes.append(f"Only the first {plan.longest_seconds / 3600:.0f} hours are recorded.")
    lag = max((rail.lag_seconds or 0 for rail in sampler.latest().rails.values()), default=0)
    lag = _POWER_LAG_SECONDS if uncounted.total else lag
    # The first value was there before we looked, so its moment is not known.
    curve = EnergyCurve(np.array(times[1:]) - recorder.began, np.array(joules[1:]), lag)
    return _Recording(recorder.began, recorder.seconds, trace, recorder.shortest_rows(), curve, idle_watts)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
