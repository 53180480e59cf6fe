"""Running a profile in this process, on the GPU or on the simulated board."""

from __future__ import annotations

import os
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Callable, Iterator, Sequence

from jetgauge.diagnosis.doctor.missing import NEEDS_CUDA
from jetgauge.loadgen.driver import Driver, Resting, Simulating, Tally
from jetgauge.loadgen.phase import PhaseRun, judge_phase
from jetgauge.loadgen.profile import Phase, Profile
from jetgauge.loadgen.result import INTERRUPTED, Failure, LoadAbortedError, LoadResult, PhaseResult
from jetgauge.loadgen.safety import Guard, without_other_cards
from jetgauge.model import quantities as q
from jetgauge.model.reading import GLANCE_SECONDS, IDLE_BELOW, Reading
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import natural_order

if TYPE_CHECKING:
    from jetgauge.loadgen.cpu import CpuLoad
    from jetgauge.loadgen.gpu.cuda import Device
    from jetgauge.sampling.sampler import Sampler

_QUIET_SECONDS = 2.5  # before an idle first phase, so that no scrape of it still shows the calibration


@dataclass
class Progress:
    """Where a run stands, for the live view and the metrics. Hold the lock to read it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    started_at: float | None = None  # Unix seconds
    ended_at: float | None = None
    current: PhaseRun | None = None
    finished: list[PhaseResult] = field(default_factory=list)
    _totals: dict[str, Tally] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(result.seconds for result in self.finished) + (self.current.seconds if self.current else 0)

    def totals(self) -> dict[str, Tally]:
        """The work so far, by workload."""
        totals = dict(self._totals)
        if run := self.current:
            for name, tally in ((run.phase.workload, run.driver.tally), ("cpu", run.cpu and run.cpu.tally)):
                if tally:
                    totals[name] = totals.get(name, Tally()) + tally
        return totals

    def finish_phase(self, result: PhaseResult) -> None:
        with self.lock:
            self._totals, self.current = self.totals(), None
            self.finished.append(result)


class Load:
    """A profile whose workloads are ready to run."""

    def __init__(
        self,
        profile: Profile,
        sampler: Sampler,
        drive: Callable[[Phase], Driver],
        *,
        gpu: str | None = None,
        demo: bool = False,
        holds_shared_memory: bool = False,
        notes: Sequence[str] = (),
    ) -> None:
        self.profile, self._first_notes = profile, list(notes)
        self.gpu = gpu or sampler.latest().find_gpu()  # its index, if the board's figures tell which it is
        self._sampler, self._drive, self._demo = sampler, drive, demo
        self._guard = Guard(profile.max_celsius, holds_shared_memory)
        self._idle_watts = q.POWER.of(sampler.latest(), self.gpu) or 0.0
        self._cpu: CpuLoad | None = None
        if not demo and any(phase.cpu_ratio_at(0) for phase in profile.phases):
            from jetgauge.loadgen import cpu

            self._cpu = cpu.CpuLoad()

    def run(
        self,
        stop: threading.Event | None = None,
        progress: Progress | None = None,
        on_phase: Callable[[Phase], None] = lambda phase: None,
    ) -> LoadResult:
        """Block until the profile ends, `stop` is set, or going on would be unsafe or pointless."""
        stop, progress = stop or threading.Event(), progress or Progress()
        failures: list[Failure] = []
        progress.started_at = None if stop.is_set() else time.time()
        self._began = time.monotonic()
        for phase in self.profile.schedule:
            if stop.is_set():
                break
            on_phase(phase)
            if not self._run_phase(phase, stop, progress, failures):
                break
        progress.ended_at = time.time()
        if stop.is_set():
            failures.append(
                Failure(INTERRUPTED, f"Stopped after {progress.seconds:.1f} of {self.profile.seconds:g} s.")
            )
        return LoadResult(
            profile=self.profile.name,
            platform=self._sampler.latest().platform,
            simulated=self._demo,
            ok=not failures,
            started_at=progress.started_at,
            phases=progress.finished,
            failures=failures,
            notes=self._notes() if progress.finished else [],
            profile_sha256=self.profile.sha256,
            throttled_after_seconds=first_throttling(progress.finished),
        )

    def _read(self) -> Reading:
        return without_other_cards(self._sampler.latest(), self.gpu)

    def _run_phase(
        self, phase: Phase, stop: threading.Event, progress: Progress, failures: list[Failure]
    ) -> bool:
        """Whether the run may go on."""
        driver = self._drive(phase) if phase.kind.code else Resting()
        cpu = self._cpu if phase.cpu_ratio_at(0) else None
        if cpu:
            cpu.reset()
        progress.current = run = PhaseRun(
            phase, driver, cpu, self._read, self.gpu, self._guard, self._idle_watts
        )
        aborted, start_seconds = [], time.monotonic() - self._began
        try:
            run.run(stop)
        except LoadAbortedError as error:
            aborted.append(error.failure)
        result = run.result()
        result.start_seconds, result.end_seconds = start_seconds, time.monotonic() - self._began
        if run.suspended_seconds:
            self._first_notes.append(
                f"Phase {phase.label} was suspended for {run.suspended_seconds:.0f} s, which is left out."
            )
        progress.finish_phase(result)
        failures += judge_phase(phase, result, completed=not aborted and not stop.is_set()) + aborted
        return not aborted and not result.errors

    def _notes(self) -> list[str]:
        notes = list(self._first_notes)
        if self._demo:
            notes.append("Simulated: nothing was computed, so there are no rates.")
        if not self._guard.has_seen_a_temperature:
            notes.append("No temperature could be read, so only the hardware guarded against heat.")
        return notes


def first_throttling(phases: Sequence[PhaseResult]) -> dict[str, float]:
    """The time at which each cause was first seen, earliest first."""
    first: dict[str, float] = {}
    for phase in phases:
        for cause, seconds in sorted(phase.throttled_after_seconds.items(), key=lambda item: item[1]):
            first.setdefault(cause, round(phase.start_seconds + seconds, 1))
    return first


@contextmanager
def open_load(
    profile: Profile,
    sampler: Sampler,
    *,
    demo: bool = False,
    stop: threading.Event | None = None,
    device: Device | None = None,
    gpu: str | None = None,
) -> Iterator[Load]:
    """Check that this machine can run the whole profile, then compile and calibrate its workloads.

    Setting `stop` cuts that short; pass the same event to `run`. `gpu` is as a user's --gpu; without it, the
    load is on CUDA's first.
    """
    kinds = list(dict.fromkeys(phase.kind for phase in profile.phases if phase.kind.code))
    gpu = gpu and sampler.latest().choose_gpu(gpu)
    if kinds and not demo:  # starting CUDA gives the GPU no work, so the sampler can watch it meanwhile
        device = device or open_device(sampler.latest(), gpu)
        gpu = gpu or loaded_gpu(sampler.latest(), device)
    sampler.wait_for_load(GLANCE_SECONDS)
    before = sampler.latest()
    _require_fit_board(profile, without_other_cards(before, gpu))
    if demo:
        from jetgauge.sources.simulated import demand

        with demand() as board:
            yield Load(profile, sampler, lambda phase: Simulating(phase.kind, board.set), demo=True)
    elif kinds:
        from jetgauge.loadgen.gpu import open_session

        with open_session(kinds, profile.memory, stop, device) as session:
            if not profile.phases[0].kind.code:
                time.sleep(_QUIET_SECONDS)
            shared, notes = session.device.integrated, sharing_notes(before, gpu)
            yield Load(profile, sampler, session.drive, gpu=gpu, holds_shared_memory=shared, notes=notes)
    else:
        yield Load(profile, sampler, lambda phase: Resting(), gpu=gpu)


def open_device(reading: Reading, gpu: str | None) -> Device:
    from jetgauge.loadgen.gpu import Device

    if gpu is None or reading.cuda_gpus == [gpu]:
        try:
            return Device()
        except JetgaugeError as error:
            if reading.cuda_gpus or not reading.gpus:
                raise
            raise JetgaugeError(NEEDS_CUDA, "To try a load all the same, give --demo.") from error
    if gpu not in reading.cuda_gpus:
        raise JetgaugeError(f"A load needs CUDA, which does not run on GPU {gpu}.", "Choose one of NVIDIA's.")
    if not (address := reading.gpus[gpu].address):
        raise JetgaugeError(
            f"GPU {gpu} gives no PCI address, so CUDA cannot be told which it is.",
            "Leave out --gpu, and choose it with CUDA_VISIBLE_DEVICES.",
        )
    return Device(address)


def chosen_gpus(reading: Reading, wanted: Sequence[str]) -> list[str]:
    """The indices that a user's --gpu means. `all` leaves out the cards that CUDA_VISIBLE_DEVICES hides."""
    if list(wanted) != ["all"]:
        return list(dict.fromkeys(map(reading.choose_gpu, wanted)))
    if len(reading.cuda_gpus) < 2:
        return [reading.choose_gpu(None)]
    if "CUDA_VISIBLE_DEVICES" not in os.environ:  # then a card that CUDA misses is at fault, and must fail
        return reading.cuda_gpus
    from jetgauge.loadgen.gpu import Device

    return sorted(map(reading.choose_gpu, Device.addresses()), key=natural_order)


def loaded_gpu(reading: Reading, device: Device) -> str | None:
    """CUDA and NVML number cards differently, so only the address tells which one a load is on."""
    return reading.find_gpu(device.address) or (reading.find_gpu() if reading.cuda_gpus else None)


def sharing_notes(before: Reading, gpu: str | None) -> list[str]:
    """What to say of a run, given a reading from before it touched the GPU."""
    ratio = q.GPU_UTILIZATION.of(before, gpu) or 0
    if ratio < IDLE_BELOW:
        return []
    return [
        f"The GPU was already {ratio:.0%} busy before the start. Whatever shares it lowers the rates, "
        "and counts towards the busy time and the power."
    ]


def _require_fit_board(profile: Profile, reading: Reading) -> None:
    try:
        Guard(profile.max_celsius, holds_shared_memory=False).check(reading, time.monotonic())
    except LoadAbortedError as error:
        raise JetgaugeError(f"Too hot to start. {error.failure.detail}", error.failure.fix) from error
    has_power = any(q.POWER.of(reading, gpu) for gpu in (None, *reading.gpus))
    if any(phase.watts for phase in profile.phases) and not has_power:
        raise JetgaugeError(
            f"The profile {profile.name} has a target in `watts`, but no power can be read here.",
            "Use `busy` instead, or ask `jetgauge doctor` why.",
        )
    if profile.max_celsius and q.HOTTEST.of(reading, None) is None:
        raise JetgaugeError(
            f"The profile {profile.name} sets `max_celsius`, but no temperature can be read here.",
            "Ask `jetgauge doctor` why.",
        )
