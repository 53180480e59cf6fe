"""Our own loads as runs, and the peaks that a series of them finds."""

import math
import os
import socket
import threading
from contextlib import closing
from pathlib import Path
from typing import Callable, List, NamedTuple, Optional, Sequence

import msgspec
from msgspec.structs import replace

from jetgauge.loadgen.catalog import KINDS
from jetgauge.loadgen.gpu.cuda import Device
from jetgauge.loadgen.phase import LAG_SECONDS
from jetgauge.loadgen.profile import Phase, Profile
from jetgauge.loadgen.result import GPU_ERROR, MISSED_TARGET, REQUIREMENT, Failure, LoadResult, PhaseResult
from jetgauge.loadgen.runner import Load, Progress, loaded_gpu, open_load, sharing_notes
from jetgauge.model import quantities as q
from jetgauge.model.modules import identify, module_named
from jetgauge.model.trace import Trace, weighted_mean
from jetgauge.runs.requirements import Requirement, figures
from jetgauge.runs.run import Run
from jetgauge.runs.soak import soak_of
from jetgauge.sampling.sampler import Sampler
from jetgauge.sources.kernel.identity import read_compatible, read_l4t
from jetgauge.sources.tree import open_tree
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import readable
from jetgauge.traces.recorder import Board, Recorder

COMPUTE = ("fma", "matmul-fp32", "matmul-tf32", "matmul-fp16", "matmul-bf16", "matmul-int8")
BANDWIDTH = ("read", "copy", "triad")
MIXED = ("decode", "burn", "prefill")
_WARM_UP_SECONDS = {True: 2.0, False: 0.5}  # by whether the GPU is a Jetson's, whose clock rises slowly
_MOST_ROWS = 86_400  # of a load, so that one of a week fits a small board's memory
_BLUR_SECONDS = 1.0  # between two readings, by which the next phase may show early
_HOST_ROOT_VARIABLE = "JETGAUGE_HOST_ROOT"  # where a container has the host's files, which its own hide


class Loaded(NamedTuple):
    run: Run
    result: LoadResult  # its `load`


def run_load(
    load: Load,
    board: Board,
    stop: Optional[threading.Event] = None,
    progress: Optional[Progress] = None,
    on_phase: Callable[[Phase], None] = lambda phase: None,
    *,
    interval_seconds: Optional[float] = None,
    duration_seconds: float = math.inf,
    ambient_celsius: Optional[float] = None,
    on_start: Callable[[Recorder], None] = lambda recorder: None,
) -> Loaded:
    """Run a load, and record the board meanwhile. Its trace is empty if the GPU gives no figures."""
    tick = math.ceil(load.profile.seconds / _MOST_ROWS)
    recorder = Recorder(
        board, load.gpu or "", interval_seconds or tick, duration_seconds, longest_tick_seconds=tick
    )
    with recorder:
        on_start(recorder)
        result = load.run(stop, progress, on_phase)
    if not result.interrupted:  # whoever stops a load should not have to wait
        recorder.settle()
    trace = recorder.part(0, recorder.seconds)
    _add_board_figures(result, load.profile, trace, recorder.offset(trace))
    result.soak = soak_of(result, load.profile, trace, recorder.offset(trace), ambient_celsius)
    return Loaded(Run(trace, load=result, interrupted=result.interrupted), result)


def held_to(requirements: Sequence[Requirement], loaded: Loaded) -> Loaded:
    """With a failure in the result for each that does not hold. The run stays as it was measured."""
    run, result = loaded
    if not (requirements and result.is_conclusive):
        return loaded
    known = figures(run)
    unmet = [Failure(REQUIREMENT, fault) for each in requirements if (fault := each.fault(known))]
    return Loaded(run, replace(result, ok=result.ok and not unmet, failures=result.failures + unmet))


def name_the_board(run: Run, root: Path) -> None:
    """Add which board this is. No source reads the serial number, since Readings are served over HTTP."""
    subject = run.trace.subject
    subject.host = readable(socket.gethostname())
    if subject.simulated:
        return
    for place in filter(Path.is_dir, (root, Path(os.environ.get(_HOST_ROOT_VARIABLE) or root))):
        with closing(open_tree(place)) as tree:
            subject.serial = (
                subject.serial or tree.label("/sys/firmware/devicetree/base/serial-number") or None
            )
            subject.l4t = subject.l4t or read_l4t(tree)
            if not subject.module and (module := identify(read_compatible(tree))):
                subject.name = subject.module = module.name
                if run.load:
                    run.load.platform = subject.platform


def _add_board_figures(result: LoadResult, profile: Profile, trace: Trace, offset_seconds: float) -> None:
    for phase, planned in zip(result.phases, profile.schedule):
        start, end = phase.start_seconds - offset_seconds, phase.end_seconds - offset_seconds
        blur = 0 if phase is result.phases[-1] else _BLUR_SECONDS
        is_own = trace.overlaps(start, end) >= 0.9 * trace.lengths
        weights = trace.overlaps(start + LAG_SECONDS, end - blur) * is_own
        phase.gpu_utilization_ratio = weighted_mean(trace[q.GPU_UTILIZATION], weights)
        phase.watts = weighted_mean(trace[q.POWER], weights)
        # Watts leave out the phase's first seconds, so they match the mean rate only under a steady load.
        if phase.watts and planned.is_steady:
            rates = phase.operations_per_second, phase.bytes_per_second
            phase.operations_per_joule, phase.bytes_per_joule = (
                rate and rate / phase.watts for rate in rates
            )


class Model(msgspec.Struct):
    name: str
    weight_bytes: float
    # Ceilings: writing one token reads every weight once, so no engine can be faster on a single stream.
    tokens_per_second: Optional[float] = None
    rated_tokens_per_second: Optional[float] = None
    fits_in_memory: Optional[bool] = None


class BenchResult(msgspec.Struct):
    platform: str
    simulated: bool
    power_mode: Optional[str] = None
    rated_fp32_flops: Optional[float] = None  # in the module's fastest mode
    rated_bytes_per_second: Optional[float] = None
    peaks: List[PhaseResult] = []
    models: List[Model] = []
    failures: List[Failure] = []
    notes: List[str] = []

    def peak(self, workload: str) -> Optional[PhaseResult]:
        return next((peak for peak in self.peaks if peak.workload == workload), None)

    @property
    def bytes_per_second(self) -> Optional[float]:
        """The best measured bandwidth."""
        streams = (peak for peak in self.peaks if peak.workload in BANDWIDTH)
        return max((peak.bytes_per_second or 0 for peak in streams), default=None)


def measure_peaks(
    sampler: Sampler,
    device: Optional[Device],
    seconds: float,
    models: Sequence[Model],
    stop: threading.Event,
    announce: Callable[[str], None],
) -> BenchResult:
    """Run each workload for `seconds`. With no device, as in a demo, there are only the rated figures."""
    reading = sampler.latest()
    result = BenchResult(reading.platform, simulated=device is None, power_mode=reading.board.power_mode)
    if module := module_named(reading.board.module):
        result.rated_fp32_flops = module.fp32_flops
        result.rated_bytes_per_second = module.bandwidth_bytes_per_second()
    gpu = loaded_gpu(reading, device) if device else reading.find_gpu()
    if device is None:
        result.notes.append("Simulated: nothing was measured, so these are the rated figures alone.")
    else:
        result.notes += sharing_notes(reading, gpu)
        _measure_all(result, sampler, device, seconds, stop, announce)
    result.models = [_with_ceilings(model, result, q.MEMORY_TOTAL.of(reading, gpu)) for model in models]
    return result


def _measure_all(
    result: BenchResult,
    sampler: Sampler,
    device: Device,
    seconds: float,
    stop: threading.Event,
    announce: Callable[[str], None],
) -> None:
    """One workload at a time, so that each has the whole memory budget."""
    for name in (*COMPUTE, *BANDWIDTH, *MIXED):
        if device.capability < KINDS[name].capability:
            result.notes.append(f"This GPU cannot run {name}.")
            continue
        announce(name)
        phases = [
            Phase(name, _WARM_UP_SECONDS[device.integrated], name=f"{name} warm-up"),
            Phase(name, seconds),
        ]
        try:
            with open_load(Profile("bench", phases), sampler, stop=stop, device=device) as load:
                run = run_load(load, sampler, stop).result
        except JetgaugeError as error:
            if not result.peaks:
                raise
            result.failures.append(Failure(GPU_ERROR, f"{name} did not start. {error.cause}", error.fix))
            continue
        result.failures += run.failures
        if run.ok:
            result.peaks.append(run.phases[-1])
        elif any(failure.reason != MISSED_TARGET for failure in run.failures):
            return


def _with_ceilings(model: Model, result: BenchResult, memory: Optional[float]) -> Model:
    measured, rated = result.bytes_per_second, result.rated_bytes_per_second
    return Model(
        model.name,
        model.weight_bytes,
        tokens_per_second=measured / model.weight_bytes if measured else None,
        rated_tokens_per_second=rated / model.weight_bytes if rated else None,
        fits_in_memory=model.weight_bytes < memory if memory else None,
    )
