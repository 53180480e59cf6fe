"""One phase of a load: following its target, watching the board, and judging whether it did as asked."""

from __future__ import annotations

import threading
import time
from collections import deque
from typing import TYPE_CHECKING, Callable

from jetgauge.loadgen.driver import Driver, Tally
from jetgauge.loadgen.pacer import SETTLE_SECONDS, PowerLoop
from jetgauge.loadgen.profile import Phase
from jetgauge.loadgen.result import MISSED_TARGET, NO_WORK, WRONG_RESULTS, Failure, PhaseResult
from jetgauge.loadgen.safety import Guard
from jetgauge.model import quantities as q
from jetgauge.model.reading import Gpu, Reading

if TYPE_CHECKING:
    from jetgauge.loadgen.cpu import CpuLoad

LAG_SECONDS = 2.0  # for which the board's figures may still show the phase before
RATE_SECONDS = 10.0  # at each end of a phase, whose rates are compared
_LOOK_SECONDS = 0.1
_SUSPENDED_FROM_SECONDS = 1.5  # in which neither we nor the GPU did anything

BUSY_TOLERANCE = 0.02
WATTS_TOLERANCE = 0.03
_EDGE_SECONDS = 0.05  # GPU time that the first and last batches of a burst may add or lose
_RAMP_LAG_SECONDS = 2.0  # by which the power loop trails a ramp


class Mean:
    """A mean over time of what a phase aims at, and of the power that its loop is steered by."""

    def __init__(self) -> None:
        self._sum = 0.0
        self._seconds = 0.0

    def add(self, value: float | None, seconds: float) -> None:
        if value is not None:
            self._sum += value * seconds
            self._seconds += seconds

    @property
    def value(self) -> float | None:
        return self._sum / self._seconds if self._seconds else None


class Slowing:
    """How much slower the work goes now than at first, by the GPU's own timers."""

    def __init__(self, span_seconds: float) -> None:
        self._span_seconds = span_seconds
        self._marks: deque[tuple[float, int, float]] = deque()  # the time, the steps and their busy time
        self._first_speed: float | None = None
        self._first_until = 0.0

    def add(self, seconds: float, tally: Tally) -> None:
        marks = self._marks
        marks.append((seconds, tally.steps, tally.busy_seconds))
        while len(marks) > 2 and seconds - marks[1][0] >= self._span_seconds:
            marks.popleft()
        if self._first_speed is None and seconds - marks[0][0] >= self._span_seconds:
            self._first_speed, self._first_until = self._speed(), seconds

    @property
    def lost_ratio(self) -> float | None:
        """Unknown until the two stretches lie apart."""
        if not self._first_speed or self._marks[0][0] < self._first_until:
            return None
        speed = self._speed()
        return None if speed is None else 1 - speed / self._first_speed

    def _speed(self) -> float | None:
        (_, steps_before, busy_before), (_, steps, busy) = self._marks[0], self._marks[-1]
        return (steps - steps_before) / (busy - busy_before) if busy > busy_before else None


class PhaseRun:
    """Other threads may read its public attributes while it runs."""

    def __init__(
        self,
        phase: Phase,
        driver: Driver,
        cpu: CpuLoad | None,
        read: Callable[[], Reading],
        gpu: str | None,
        guard: Guard,
        idle_watts: float,
    ) -> None:
        self.phase, self.driver, self.cpu = phase, driver, cpu
        self.seconds = self.suspended_seconds = 0.0
        self.reading = self._first = read()
        self._read, self._gpu, self._guard = read, gpu, guard
        self._peak_celsius: float | None = None
        self._throttling: dict[str, bool] = {}
        self._throttled_at: dict[str, float] = {}
        self._slowing = Slowing(min(RATE_SECONDS, phase.duration / 4))
        self._power = PowerLoop(idle_watts)
        self._power_duty = 0.0
        self._target_busy, self._target_watts, self._settled_watts = Mean(), Mean(), Mean()

    @property
    def errors(self) -> int:
        return sum(tally.errors for tally in (self.driver.tally, self.cpu and self.cpu.tally) if tally)

    @property
    def watts(self) -> float | None:
        return q.POWER.of(self.reading, self._gpu)

    @property
    def is_throttled(self) -> bool:
        """Now, or earlier in the phase."""
        return any(list(self._throttling.values()))

    def run(self, stop: threading.Event) -> None:
        """Return at the phase's end, at `stop`, or at the first wrong result."""
        began = time.monotonic()
        try:
            self._look(0.0)
            if self.cpu:
                self.cpu.start()
            self._follow_target(began, stop)
        finally:
            if self.cpu:
                self.cpu.stop()
            self.driver.drain()
            self.seconds = time.monotonic() - began - self.suspended_seconds
        if not stop.is_set():
            self.driver.verify()

    def _follow_target(self, began: float, stop: threading.Event) -> None:
        phase, looked = self.phase, 0.0
        while self.seconds < phase.duration and not stop.is_set() and not self.errors:
            busy = phase.busy_ratio_at(self.seconds)
            if self.cpu:
                self.cpu.duty = phase.cpu_ratio_at(self.seconds)
            duty = self._power_duty if busy is None else busy
            worked = self._busy_seconds()
            self.driver.advance(duty, phase.seconds_to_edge(self.seconds))
            seconds = time.monotonic() - began - self.suspended_seconds
            lost = seconds - self.seconds - (self._busy_seconds() - worked)
            if lost > _SUSPENDED_FROM_SECONDS:  # as by Ctrl-Z: the phase goes on where it was
                self.suspended_seconds += lost
                seconds -= lost
            self._target_busy.add(busy, seconds - self.seconds)
            self.seconds = seconds
            if seconds - looked >= _LOOK_SECONDS:
                self._look(seconds - looked)
                looked = seconds

    def _busy_seconds(self) -> float:
        return self.driver.tally.busy_seconds if self.driver.tally else 0.0

    def _note_heat(self, reading: Reading) -> None:
        known = [each for each in (self._peak_celsius, q.HOTTEST.of(reading, None)) if each is not None]
        self._peak_celsius = max(known, default=None)
        causes = {f"thermal ({device})": active for device, active in reading.thermal_throttled.items()}
        for alarm, count in reading.overcurrent_events.items():
            causes[f"over-current ({alarm})"] = count > self._first.overcurrent_events.get(alarm, count)
        for cause, active in {**causes, **reading.gpus.get(self._gpu or "", Gpu()).throttled}.items():
            if self.seconds > LAG_SECONDS:
                self._throttling[cause] = active or self._throttling.get(cause, False)
            if active:
                self._throttled_at.setdefault(cause, round(self.seconds, 1))
            elif not self._throttling.get(cause):  # it was the phase before's
                self._throttled_at.pop(cause, None)

    def _look(self, elapsed_seconds: float) -> None:
        self.reading = reading = self._read()
        self._note_heat(reading)
        self._guard.check(reading, time.monotonic())
        if self.driver.tally and self.seconds > LAG_SECONDS:  # by when a Jetson's clock has risen
            self._slowing.add(self.seconds, self.driver.tally)
        target = self.phase.watts_at(self.seconds)
        if target is None:
            return
        watts = self.watts
        self._power_duty = 0.0 if watts is None else self._power.duty(target, watts, elapsed_seconds)
        if self.seconds > SETTLE_SECONDS:
            self._target_watts.add(target, elapsed_seconds)
            self._settled_watts.add(watts, elapsed_seconds)

    def result(self) -> PhaseResult:
        """Without the board's power and utilization, which come from the run's trace."""
        kind, seen = self.phase.kind, self._throttling
        result = PhaseResult(
            name=self.phase.label,
            workload=kind.name,
            seconds=self.seconds,
            precision=kind.precision,
            size=self.driver.size,
            target_busy_ratio=self._target_busy.value if kind.keeps_gpu_busy else None,
            target_watts=self._target_watts.value,
            settled_watts=self._settled_watts.value,
            peak_celsius=self._peak_celsius,
            throttling=sorted(cause for cause in seen if seen[cause]) if seen else None,
            throttled_after_seconds={
                cause: at for cause, at in self._throttled_at.items() if seen.get(cause)
            },
        )
        if self.seconds > 0 and self.driver.tally:
            self._add_rates(result, self.driver.tally)
        if self.seconds > 0 and self.cpu:
            result.cpu_busy_ratio = self.cpu.tally.busy_seconds / self.cpu.cores / self.seconds
            result.cpu_flops = self.cpu.tally.operations / self.seconds
            result.errors = self.errors
        return result

    def _add_rates(self, result: PhaseResult, tally: Tally) -> None:
        kind = self.phase.kind
        result.errors = self.errors
        if kind.unit:
            result.operation_unit = kind.unit
            result.operations_per_second = tally.operations / self.seconds
        if kind.keeps_gpu_busy:
            result.busy_ratio = tally.busy_seconds / self.seconds
            if self.phase.is_steady and self.phase.watts is None:
                result.rate_lost_ratio = self._slowing.lost_ratio
        if tally.bytes_moved:
            result.bytes_per_second = tally.bytes_moved / self.seconds


def judge_phase(phase: Phase, result: PhaseResult, completed: bool) -> list[Failure]:
    """A phase that was cut short is judged only on its results."""
    where = f"Phase {result.name}"
    if result.errors:
        detail = f"{where} gave {result.errors} wrong values."
        return [Failure(WRONG_RESULTS, detail, "Suspect the cooling, the supply or the clocks.")]
    if not completed:
        return []
    if result.busy_ratio == 0 or result.operations_per_second == 0 or result.cpu_flops == 0:
        return [Failure(NO_WORK, f"{where} completed no work.")]
    missed = _missed_busy(phase, result) or _missed_watts(phase, result)
    return [Failure(MISSED_TARGET, f"{where} {missed[0]}", missed[1])] if missed else []


def _missed_busy(phase: Phase, result: PhaseResult) -> tuple[str, str] | None:
    busy, target = result.busy_ratio, result.target_busy_ratio
    burst_seconds = min(result.seconds, phase.pulse.on + phase.pulse.off) if phase.pulse else result.seconds
    if busy is None or target is None or abs(busy - target) <= BUSY_TOLERANCE + _EDGE_SECONDS / burst_seconds:
        return None
    return f"kept the GPU {busy:.1%} busy, not {target:.1%}.", "Check whether other programs load the board."


def _missed_watts(phase: Phase, result: PhaseResult) -> tuple[str, str] | None:
    watts, target = result.settled_watts, result.target_watts
    if target is None:
        return None
    if watts is None:
        return "lost its power readings.", "`jetgauge doctor` says why."
    trailing = abs((phase.watts_at(_RAMP_LAG_SECONDS) or 0) - (phase.watts_at(0) or 0))
    if abs(watts - target) <= WATTS_TOLERANCE * target + trailing:
        return None
    advice = (
        "Choose a heavier workload, such as burn, or" if watts < target else "Stop other programs, or choose"
    )
    return f"held {watts:.1f} W, not {target:.1f} W.", f"{advice} a target within the board's range."
