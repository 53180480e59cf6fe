"""`doctor --load`: loads that know what they did, and the board's figures set against that and tegrastats."""

from __future__ import annotations

import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Callable, Generic, Iterator, NamedTuple, TypeVar

import numpy as np

from jetgauge.diagnosis.doctor import Check, Finding, UnderLoad
from jetgauge.loadgen.catalog import KINDS
from jetgauge.loadgen.gpu.cuda import Device
from jetgauge.loadgen.profile import Phase, Profile
from jetgauge.loadgen.result import PhaseResult
from jetgauge.loadgen.runner import open_load, sharing_notes
from jetgauge.model import quantities as q
from jetgauge.model.quantities import Quantity
from jetgauge.model.trace import Trace, weighted_mean
from jetgauge.runs.load import run_load
from jetgauge.sampling.sampler import Sampler
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.ticker import Ticker
from jetgauge.support.units import Unit
from jetgauge.traces.logs import Hints, read_log

T = TypeVar("T")

SAMPLE_SECONDS = 0.25
# Only the end of each phase is judged. Clocks take a second or two to rise, and the memory's counter five.
PROFILE = Profile(
    "doctor", [Phase("fma", 5.0, "partial", busy=40), Phase("fma", 5.0, "full"), Phase("read", 8.0, "memory")]
)
_JUDGED_SECONDS, _EDGE_SECONDS = 2.5, 0.5

_BUSY_TOLERANCE = 0.05  # of the time. A saturated Orin reads 96 to 99%
_TRAFFIC_TOLERANCE = 0.15  # of the bytes moved. The board also counts the CPU's and the display's
# How far tegrastats may differ: by a share of its figure, or by an amount. The two sample at other moments.
_SHARED = {
    q.GPU_UTILIZATION: (0, _BUSY_TOLERANCE),
    q.GPU_FREQUENCY: (0.05, 0),
    q.MEMORY_BANDWIDTH: (0, 0.05),
    q.MEMORY_FREQUENCY: (0.02, 0),
    q.MEMORY_USED: (0.1, 0),
    q.MEMORY_TOTAL: (0.01, 0),
    q.CPU_UTILIZATION: (0, 0.1),
    q.CPU_BUSIEST_CORE: (0, 0.2),
    q.POWER: (0.05, 0.5),
    q.TEMPERATURE: (0, 2),
    **dict.fromkeys((q.DECODER, q.ENCODER, q.DLA), (0, 0.1)),
}


class SelfCheck(NamedTuple):
    seen: UnderLoad
    checks: list[Check]
    failures: list[Finding]  # of the load itself
    notes: list[str]


class _Timed(Generic[T]):
    """Things as they come, each with the monotonic time."""

    def __init__(self) -> None:
        self._entries: list[tuple[float, T]] = []

    def add(self, thing: T) -> None:
        self._entries.append((time.monotonic(), thing))

    def between(self, start: float, end: float) -> list[T]:
        return [thing for at, thing in self._entries if start <= at <= end]


def check_under_load(sampler: Sampler, *, demo: bool, tegrastats: str | None) -> SelfCheck:
    """`tegrastats` is the path of that program, if it shows the same board."""
    before, device = sampler.latest(), None if demo else Device()
    card_peak = device.peak_bytes_per_second() if device else None
    began: list[float] = []
    with ExitStack() as stack:
        load = stack.enter_context(open_load(PROFILE, sampler, demo=demo, device=device))
        traffic = stack.enter_context(_noting(lambda: sampler.latest().memory.bandwidth_bytes_per_second))
        lines = stack.enter_context(_printed_by(tegrastats))
        started_at = time.time()
        run, result = run_load(
            load, sampler, on_phase=lambda _: began.append(time.monotonic()), interval_seconds=SAMPLE_SECONDS
        )
    trace, notes = run.trace, sharing_notes(before, load.gpu)
    delay = max((trace.started_at or started_at) - started_at, 0)
    # A phase that was cut short, as by heat, may not have settled.
    partial, full, memory = (
        _Settled(trace, done, delay) if done and done.seconds >= planned.duration - _EDGE_SECONDS else None
        for planned, done in zip(PROFILE.phases, [*result.phases, None, None, None])
    )
    seen = UnderLoad(
        gpu=load.gpu,
        gpu_hertz=full.median(q.GPU_FREQUENCY) if full else None,
        memory_hertz=memory.median(q.MEMORY_FREQUENCY) if memory else None,
        flops=full.phase.operations_per_second if full else None,
        bytes_per_second=memory.phase.bytes_per_second if memory else None,
        overcurrent_events=round(float(np.nansum(trace[q.OVERCURRENT_EVENTS]))),
        throttled_by_heat=bool((trace[q.THERMAL_THROTTLED] > 0).any()),
    )
    checks = [_busy_check(each, demo) for each in (partial, full) if each]
    if memory:
        window = began[0] + memory.start, began[0] + memory.end
        checks.append(_traffic_check(memory, traffic, window, card_peak, demo))
        if tegrastats:
            checks += _tegrastats_checks(memory, lines.between(*window), notes)
    failures = [Finding.of(f"load-{each.reason}", each.detail, each.fix) for each in result.failures]
    return SelfCheck(seen, checks, failures, notes)


class _Settled:
    """The end of a phase. `delay` is the time from the load's start to the trace's first row."""

    def __init__(self, trace: Trace, phase: PhaseResult, delay: float) -> None:
        self.trace, self.phase = trace, phase
        self.end = phase.end_seconds - _EDGE_SECONDS
        self.start = self.end - _JUDGED_SECONDS
        self._weights = trace.overlaps(self.start - delay, self.end - delay)

    def mean(self, quantity: Quantity) -> float | None:
        return weighted_mean(self.trace[quantity], self._weights)

    def median(self, quantity: Quantity) -> float | None:
        values = self.trace[quantity]
        known = values[np.isfinite(values) & (self._weights > 0)]
        return float(np.median(known)) if len(known) else None

    def was_reported(self, quantity: Quantity) -> bool:
        return bool(np.isfinite(self.trace[quantity]).any())


def _busy_check(settled: _Settled, demo: bool) -> Check:
    phase = settled.phase
    return Check.of(
        f"GPU busy, {phase.name} load",
        q.GPU_UTILIZATION.key,
        "load",
        (settled.mean(q.GPU_UTILIZATION), phase.target_busy_ratio if demo else phase.busy_ratio),
        _BUSY_TOLERANCE,
        q.GPU_UTILIZATION.unit,
        was_reported=settled.was_reported(q.GPU_UTILIZATION),
    )


def _traffic_check(
    settled: _Settled,
    traffic: _Timed[float | None],
    window: tuple[float, float],
    card_peak: float | None,
    demo: bool,
) -> Check:
    moved = settled.phase.bytes_per_second
    if demo:  # nothing was moved, so this is what the load asked of the model
        from jetgauge.sources.simulated.model import WORKING_BYTES_PER_SECOND

        moved = KINDS[settled.phase.workload].demo_memory_ratio * WORKING_BYTES_PER_SECOND
    if card_peak:
        share = settled.mean(q.DRAM_ACTIVITY)
        counted, was_reported = share and share * card_peak, settled.was_reported(q.DRAM_ACTIVITY)
    else:
        rates = [rate for rate in traffic.between(*window) if rate is not None]
        counted = fmean(rates) if rates else None
        was_reported = any(rate is not None for rate in traffic.between(-np.inf, np.inf))
    return Check.of(
        "Memory traffic",
        "memory_traffic_gigabytes_per_second",
        "load",
        (counted, moved),
        _TRAFFIC_TOLERANCE * (moved or 0),
        Unit("GB/s", 1e-9, 1),
        was_reported=was_reported,
    )


def _tegrastats_checks(settled: _Settled, lines: list[bytes], notes: list[str]) -> list[Check]:
    try:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "tegrastats.log")
            log.write_bytes(b"".join(lines))
            theirs = read_log(log, Hints(interval_seconds=SAMPLE_SECONDS))[0]
    except (OSError, JetgaugeError):
        notes.append("tegrastats printed nothing that could be read, so nothing was compared with it.")
        return []
    checks = []
    for quantity, (share, amount) in _SHARED.items():
        pair = settled.mean(quantity), theirs.mean(theirs[quantity])
        if pair[0] is not None and pair[1] is not None:
            tolerance = max(share * pair[1], amount)
            checks.append(
                Check.of(quantity.label, quantity.key, "tegrastats", pair, tolerance, quantity.unit)
            )
    return checks


@contextmanager
def _noting(look: Callable[[], T]) -> Iterator[_Timed[T]]:
    """For a figure that no Trace holds."""
    seen: _Timed[T] = _Timed()

    def tick() -> float:
        seen.add(look())
        return SAMPLE_SECONDS

    ticker = Ticker("self-check", tick)
    ticker.start()
    try:
        yield seen
    finally:
        ticker.stop()
        ticker.join()


@contextmanager
def _printed_by(tegrastats: str | None) -> Iterator[_Timed[bytes]]:
    """The lines of a tegrastats of our own. Its --stop would end everyone else's too."""
    lines: _Timed[bytes] = _Timed()
    process = None
    if tegrastats:
        with suppress(OSError):  # then there are no lines, which gets a note
            process = subprocess.Popen(
                [tegrastats, "--interval", str(round(SAMPLE_SECONDS * 1000))],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )

    def collect(running: subprocess.Popen[bytes]) -> None:
        with running:
            for line in running.stdout or ():
                lines.add(line)

    if process:
        threading.Thread(target=collect, args=(process,), name="jetgauge-tegrastats", daemon=True).start()
    try:
        yield lines
    finally:
        if process:
            process.kill()
            process.wait()
