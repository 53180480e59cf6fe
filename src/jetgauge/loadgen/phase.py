"""One phase of a load: following its target, watching the board, and judging whether it did as asked."""

from __future__ import annotations

import os
import threading
import time
from typing import TYPE_CHECKING, Callable

from jetgauge.loadgen.driver import Driver, Tally
from jetgauge.loadgen.pacer import SETTLE_SECONDS, PowerLoop
from jetgauge.loadgen.profile import Phase
from jetgauge.loadgen.result import MISSED_TARGET, NO_WORK, WRONG_RESULTS, Failure, PhaseResult
from jetgauge.loadgen.safety import Guard
from jetgauge.model.reading import Gpu, Reading

_SHARED_RATIO = 0.05

if TYPE_CHECKING:
    from jetgauge.loadgen.cpu import CpuLoad

_LOOK_SECONDS = 0.1

BUSY_TOLERANCE = 0.02
WATTS_TOLERANCE = 0.03
_EDGE_SECONDS = 0.05  # GPU time that the first and last batches of a burst may add or lose
_RAMP_LAG_SECONDS = 2.0  # by which the power loop trails a ramp


def loaded_gpu(reading: Reading) -> Gpu | None:
    """The GPU that this process uses. CUDA and NVML number cards differently, so an index cannot tell."""
    if len(reading.gpus) == 1:
        return next(iter(reading.gpus.values()))
    ours = {process.gpu for process in reading.processes if process.pid == os.getpid()}
    return reading.gpus.get(ours.pop()) if len(ours) == 1 else None


def watts_of(reading: Reading) -> float | None:
    if reading.board_power_watts is not None:
        return reading.board_power_watts
    gpu = loaded_gpu(reading)
    return gpu.power_watts if gpu else None


def hottest_celsius(reading: Reading) -> float | None:
    known = [sensor.celsius for sensor in reading.temperatures.values() if sensor.celsius is not None]
    return max(known, default=None)


def sharing_notes(before: Reading) -> list[str]:
    """What to say of a run, given a reading from before it touched the GPU."""
    gpu = loaded_gpu(before)
    ratio = gpu.utilization_ratio if gpu else None
    if ratio is None or ratio < _SHARED_RATIO:
        return []
    return [
        f"The GPU was already {ratio:.0%} busy before the start. Whatever shares it lowers the rates, "
        "and counts towards the busy time and the power."
    ]


class Mean:
    """A mean over time, of the values that are known."""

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


class Observer:
    """Sums up the readings taken during one phase."""

    # Power sensors smooth, and readings come once a second: earlier ones still show the phase before.
    LAG_SECONDS = 2.0

    def __init__(self, first: Reading) -> None:
        self._first = first
        self._seconds = 0.0
        self.watts = Mean()
        self.utilization = Mean()
        self.peak_celsius: float | None = None
        self._throttling: dict[str, bool] = {}

    def add(self, reading: Reading, seconds: float) -> None:
        self._seconds += seconds
        gpu = loaded_gpu(reading) or Gpu()
        celsius = hottest_celsius(reading)
        if celsius is not None and (self.peak_celsius is None or celsius > self.peak_celsius):
            self.peak_celsius = celsius
        if self._seconds <= self.LAG_SECONDS:
            return
        self.watts.add(watts_of(reading), seconds)
        self.utilization.add(gpu.utilization_ratio, seconds)
        causes = {f"thermal ({device})": active for device, active in reading.thermal_throttled.items()}
        for alarm, count in reading.overcurrent_events.items():
            causes[f"over-current ({alarm})"] = count > self._first.overcurrent_events.get(alarm, count)
        for cause, active in {**causes, **gpu.throttled}.items():
            self._throttling[cause] = active or self._throttling.get(cause, False)

    @property
    def throttling(self) -> list[str] | None:
        return sorted(cause for cause, seen in self._throttling.items() if seen) if self._throttling else None


class PhaseRun:
    """Other threads may read its public attributes while it runs."""

    def __init__(
        self,
        phase: Phase,
        driver: Driver,
        cpu: CpuLoad | None,
        read: Callable[[], Reading],
        guard: Guard,
        idle_watts: float,
    ) -> None:
        self.phase, self.driver, self.cpu = phase, driver, cpu
        self.seconds = 0.0
        self.reading = read()
        self._read, self._guard = read, guard
        self._observer = Observer(self.reading)
        self._power = PowerLoop(idle_watts)
        self._power_duty = 0.0
        self._target_busy, self._target_watts, self._settled_watts = Mean(), Mean(), Mean()

    @property
    def errors(self) -> int:
        return sum(tally.errors for tally in (self.driver.tally, self.cpu and self.cpu.tally) if tally)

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
            self.seconds = time.monotonic() - began
        if not stop.is_set():
            self.driver.verify()

    def _follow_target(self, began: float, stop: threading.Event) -> None:
        phase, looked = self.phase, 0.0
        while self.seconds < phase.duration and not stop.is_set() and not self.errors:
            busy = phase.busy_ratio_at(self.seconds)
            if self.cpu:
                self.cpu.duty = phase.cpu_ratio_at(self.seconds)
            duty = self._power_duty if busy is None else busy
            self.driver.advance(duty, phase.seconds_to_edge(self.seconds))
            seconds = time.monotonic() - began
            self._target_busy.add(busy, seconds - self.seconds)
            self.seconds = seconds
            if seconds - looked >= _LOOK_SECONDS:
                self._look(seconds - looked)
                looked = seconds

    def _look(self, elapsed_seconds: float) -> None:
        self.reading = reading = self._read()
        self._observer.add(reading, elapsed_seconds)
        self._guard.check(reading, time.monotonic())
        target = self.phase.watts_at(self.seconds)
        if target is None:
            return
        watts = watts_of(reading)
        self._power_duty = 0.0 if watts is None else self._power.duty(target, watts, elapsed_seconds)
        if self.seconds > SETTLE_SECONDS:
            self._target_watts.add(target, elapsed_seconds)
            self._settled_watts.add(watts, elapsed_seconds)

    def result(self) -> PhaseResult:
        kind, observer = self.phase.kind, self._observer
        result = PhaseResult(
            name=self.phase.label,
            workload=kind.name,
            seconds=self.seconds,
            precision=kind.precision,
            size=self.driver.size,
            target_busy_ratio=self._target_busy.value if kind.keeps_gpu_busy else None,
            gpu_utilization_ratio=observer.utilization.value,
            target_watts=self._target_watts.value,
            settled_watts=self._settled_watts.value,
            watts=observer.watts.value,
            peak_celsius=observer.peak_celsius,
            throttling=observer.throttling,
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
        # Watts leave out the phase's first seconds, so they match the mean rate only under a steady load.
        watts = result.watts if self.phase.is_steady else None
        if kind.unit:
            result.operation_unit = kind.unit
            result.operations_per_second = tally.operations / self.seconds
            result.operations_per_joule = result.operations_per_second / watts if watts else None
        if kind.keeps_gpu_busy:
            result.busy_ratio = tally.busy_seconds / self.seconds
        if tally.bytes_moved:
            result.bytes_per_second = tally.bytes_moved / self.seconds
            result.bytes_per_joule = result.bytes_per_second / watts if watts else None


def judge_phase(phase: Phase, result: PhaseResult, completed: bool) -> list[Failure]:
    """A phase that was cut short is judged only on its results."""
    where = f"Phase {result.name}"
    if result.errors:
        detail = f"{where} gave {result.errors} wrong values. Suspect the cooling, the supply or the clocks."
        return [Failure(WRONG_RESULTS, detail)]
    if not completed:
        return []
    if result.busy_ratio == 0 or result.operations_per_second == 0 or result.cpu_flops == 0:
        return [Failure(NO_WORK, f"{where} completed no work.")]
    missed = _missed_busy(phase, result) or _missed_watts(phase, result)
    return [Failure(MISSED_TARGET, f"{where} {missed}")] if missed else []


def _missed_busy(phase: Phase, result: PhaseResult) -> str | None:
    busy, target = result.busy_ratio, result.target_busy_ratio
    burst_seconds = min(result.seconds, phase.pulse.on + phase.pulse.off) if phase.pulse else result.seconds
    if busy is None or target is None or abs(busy - target) <= BUSY_TOLERANCE + _EDGE_SECONDS / burst_seconds:
        return None
    return f"kept the GPU {busy:.1%} busy, not {target:.1%}. Check whether other programs load the board."


def _missed_watts(phase: Phase, result: PhaseResult) -> str | None:
    watts, target = result.settled_watts, result.target_watts
    if target is None:
        return None
    if watts is None:
        return "lost its power readings. `jetgauge doctor` says why."
    trailing = abs((phase.watts_at(_RAMP_LAG_SECONDS) or 0) - (phase.watts_at(0) or 0))
    if abs(watts - target) <= WATTS_TOLERANCE * target + trailing:
        return None
    advice = (
        "Choose a heavier workload, such as burn, or" if watts < target else "Stop other programs, or choose"
    )
    return f"held {watts:.1f} W, not {target:.1f} W. {advice} a target within the board's range."
