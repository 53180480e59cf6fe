"""The peaks that a series of our own loads finds, and the token rates that they allow."""

import threading
from typing import Callable, List, Optional, Sequence

import msgspec

from jetgauge.loadgen.catalog import KINDS
from jetgauge.loadgen.gpu.cuda import Device
from jetgauge.loadgen.profile import Phase, Profile
from jetgauge.loadgen.result import GPU_ERROR, MISSED_TARGET, Failure, PhaseResult
from jetgauge.loadgen.runner import loaded_gpu, open_load, sharing_notes
from jetgauge.model import quantities as q
from jetgauge.model.modules import module_named
from jetgauge.runs.load import BANDWIDTH, run_load
from jetgauge.sampling.sampler import Sampler
from jetgauge.support.errors import JetgaugeError

COMPUTE = ("fma", "matmul-fp32", "matmul-tf32", "matmul-fp16", "matmul-bf16", "matmul-int8")
MIXED = ("decode", "burn", "prefill")
_WARM_UP_SECONDS = {True: 2.0, False: 0.5}  # by whether the GPU is a Jetson's, whose clock rises slowly


class LanguageModel(msgspec.Struct):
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
    models: List[LanguageModel] = []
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
    models: Sequence[LanguageModel],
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


def _with_ceilings(model: LanguageModel, result: BenchResult, memory: Optional[float]) -> LanguageModel:
    measured, rated = result.bytes_per_second, result.rated_bytes_per_second
    return LanguageModel(
        model.name,
        model.weight_bytes,
        tokens_per_second=measured / model.weight_bytes if measured else None,
        rated_tokens_per_second=rated / model.weight_bytes if rated else None,
        fits_in_memory=model.weight_bytes < memory if memory else None,
    )
