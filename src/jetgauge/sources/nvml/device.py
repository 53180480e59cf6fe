"""One GPU, as NVML describes it. Each call stands alone, because each GPU supports different ones."""

from __future__ import annotations

import math
import time
from typing import Any, Callable, Collection, NamedTuple

import pynvml

from jetgauge.model.reading import (
    ASLEEP,
    IDLE_BELOW,
    Clock,
    Fan,
    Gpu,
    Process,
    Reading,
    Temperature,
    pci_address,
)
from jetgauge.sources.nvml.energy import EnergyCounter
from jetgauge.sources.source import SLOW_SECONDS, Energy, Every
from jetgauge.sources.tree import Tree

_THROTTLE_REASONS = {
    "power": pynvml.nvmlClocksEventReasonSwPowerCap,
    "thermal": pynvml.nvmlClocksEventReasonSwThermalSlowdown | pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    "hardware": pynvml.nvmlClocksEventReasonHwSlowdown,
    "power_brake": pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "clock_setting": pynvml.nvmlClocksEventReasonApplicationsClocksSetting,
}

_UNITS = {
    "sm": pynvml.NVML_GPM_METRIC_SM_UTIL,
    "tensor": pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "fp32": pynvml.NVML_GPM_METRIC_FP32_UTIL,
    "fp16": pynvml.NVML_GPM_METRIC_FP16_UTIL,
    "fp64": pynvml.NVML_GPM_METRIC_FP64_UTIL,
    "integer": pynvml.NVML_GPM_METRIC_INTEGER_UTIL,
    "warps": pynvml.NVML_GPM_METRIC_SM_OCCUPANCY,
    "dram": pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
}
_PCIE = pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC  # in MiB/s
_LANE_BYTES_PER_SECOND = {
    1: 0.25e9,
    2: 0.5e9,
    3: 0.985e9,
    4: 1.969e9,
    5: 3.938e9,
    6: 7.563e9,
}  # by generation

_SHORTEST_SECONDS = 0.15  # samples closer than 0.1 s give plausible but invalid figures
_SOMEBODY_WORKS_FROM = 0.2  # of the time busy
_UNSUPPORTED = pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
_UNSUPPORTED_SECONDS = 60.0  # until such a call is tried again: a refusal may cost ten times an answer
_MOVED_BY = 0.25  # of the time busy; one sample of steady, paced work scatters by less
_CALM_AFTER_SECONDS = 4.0
_LONGEST_SHARE_SECONDS = 7.9  # the driver keeps 72 samples or more, each of 1/6 s or more


def ask(call: Callable[..., Any], *arguments: Any) -> Any:
    """NVML's answer, or None."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


class _Slow(NamedTuple):
    processes: list[Process]
    engines: dict[str, float]
    limit_watts: float | None
    fan_ratio: float | None


class NvmlGpu:
    def __init__(self, index: str, handle: Any, tree: Tree, *, energy: Energy, sparing: bool) -> None:
        self.index, self._handle, self._tree = index, handle, tree
        self._sparing = sparing
        self._refused_until: dict[tuple[Any, ...], float] = {}
        self._standing, self._moved_at = (0, 0), time.monotonic()
        self._may_suspend, self._look = True, Every()
        self._slow: _Slow | None = None
        self._sensor = ""  # until the GPU first answers
        pci = self._ask(pynvml.nvmlDeviceGetPciInfo)
        self._address = pci_address(pci.domain, pci.bus, pci.device) if pci else None
        self._activity: Activity | None = None
        self._shares = ProcessShares(handle)
        self._energy = EnergyCounter(lambda: self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption), energy)

    def load(self) -> float | None:
        """The busy share over the driver's own window of 1/6 to 1 s, which sampling at 10 Hz covers fully."""
        if self._is_suspended():
            return 0.0
        rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates)
        return _ratio(rates and rates.gpu)

    def add_to(self, reading: Reading, *, in_full: bool) -> None:
        """Add nothing if the GPU answers nothing, as when it has fallen off the bus.

        Unless `in_full`, the slow figures are those of the time before.
        """
        if self._is_suspended():
            self._slow = None
            reading.gpus[self.index] = Gpu(
                name=self._name,
                address=self._address,
                integrated=self._integrated,
                utilization_ratio=0.0,
                rest=ASLEEP,
                clock=Clock(max_hertz=self._max_hertz),
            )
            return
        rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates)
        hertz = self._positive(1e6, pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)
        celsius = self._positive(1.0, pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)
        if rates is None and hertz is None and celsius is None:
            self._slow = None
            return
        if not self._sensor:
            self._learn_constants()
        calm_seconds = self._calm_seconds(rates.gpu, rates.memory) if self._sparing and rates else 0.0
        if in_full or not self._slow:
            self._slow = _Slow(
                self._processes(_ratio(rates and rates.gpu), calm_seconds),
                self._engines(),
                self._positive(1e-3, pynvml.nvmlDeviceGetEnforcedPowerLimit),
                _ratio(self._ask(pynvml.nvmlDeviceGetFanSpeed)),
            )
        processes, engines, limit_watts, fan_ratio = self._slow
        least_seconds = SLOW_SECONDS if calm_seconds >= _CALM_AFTER_SECONDS else _SHORTEST_SECONDS
        gpu = Gpu(
            name=self._name,
            address=self._address,
            integrated=self._integrated,
            utilization_ratio=_ratio(rates and rates.gpu),
            clock=Clock(hertz=hertz, max_hertz=self._max_hertz),
            power_watts=self._positive(1e-3, pynvml.nvmlDeviceGetPowerUsage),
            power_limit_watts=limit_watts,
            throttled=self._throttled(),
            activity_ratios={**(self._activity.ratios(least_seconds) if self._activity else {}), **engines},
        )
        if self._integrated:
            # An empty list proves nothing: in a container the driver may hide the host's processes.
            gpu.memory_used_bytes = sum(process.gpu_memory_bytes for process in processes) or None
        else:
            gpu.memory_busy_ratio = _ratio(rates and rates.memory)
            self._add_card_memory(gpu)
        gpu.energy_joules, gpu.energy_age_seconds = self._energy.latest()
        reading.gpus[self.index] = gpu
        reading.processes += processes
        if celsius is not None:
            reading.temperatures[self._sensor] = Temperature(
                celsius, self._throttle_celsius, self._critical_celsius
            )
        if fan_ratio is not None and not self._integrated:
            reading.fans[self._sensor] = Fan(pwm_ratio=fan_ratio)

    def close(self) -> None:
        self._energy.close()
        if self._activity:
            ask(self._activity.close)

    def _is_suspended(self) -> bool:
        """Thor's GPU, or a laptop's, powers down when idle. Any call of NVML's could wake it."""
        if not (self._sensor and self._address):
            return False
        power = f"/sys/bus/pci/devices/{self._address}/power"
        if self._look.is_due(time.monotonic()):
            has_status = self._tree.text(f"{power}/runtime_status") is not None
            self._may_suspend = has_status and self._tree.text(f"{power}/control") != "on"
        return self._may_suspend and self._tree.text(f"{power}/runtime_status") == "suspended"

    def _ask(self, call: Callable[..., Any], *arguments: Any) -> Any:
        key = call, *arguments
        if key in self._refused_until and time.monotonic() < self._refused_until[key]:
            return None
        try:
            return call(self._handle, *arguments)
        except pynvml.NVMLError as error:
            # The load is always asked for, since it tells whether the GPU is there at all.
            if error.value in _UNSUPPORTED and call is not pynvml.nvmlDeviceGetUtilizationRates:
                self._refused_until[key] = time.monotonic() + _UNSUPPORTED_SECONDS
            return None

    def _calm_seconds(self, busy: int, memory: int) -> float:
        """For how long both percentages have stood about still, with no work begun or ended."""
        now = time.monotonic()
        was_busy, was_memory = self._standing
        has_moved = max(abs(busy - was_busy), abs(memory - was_memory)) / 100 > _MOVED_BY
        if has_moved or (busy / 100 < IDLE_BELOW) != (was_busy / 100 < IDLE_BELOW):
            self._standing, self._moved_at = (busy, memory), now
        return now - self._moved_at

    def _positive(self, scale: float, call: Callable[..., Any], *arguments: Any) -> float | None:
        """For quantities that are never zero on a running GPU. Some drivers say 0 for "unknown"."""
        value = self._ask(call, *arguments)
        return round(float(value) * scale, 3) if value else None

    def _learn_constants(self) -> None:
        self._name: str | None = self._ask(pynvml.nvmlDeviceGetName)
        self._integrated = self._shares_system_memory()
        self._sensor = "gpu" if self._integrated else f"gpu{self.index}"
        self._max_hertz = self._positive(1e6, pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM)
        self._max_memory_hertz = self._positive(1e6, pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_MEM)
        software, hardware, self._critical_celsius = (
            self._positive(1.0, pynvml.nvmlDeviceGetTemperatureThreshold, threshold)
            for threshold in (
                pynvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX,
                pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN,
                pynvml.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN,
            )
        )
        self._throttle_celsius = min(filter(None, (software, hardware)), default=None)
        gpm = self._ask(pynvml.nvmlGpmQueryDeviceSupport)
        if gpm and gpm.isSupportedDevice:
            self._activity = ask(Activity, self._handle)

    def _shares_system_memory(self) -> bool:
        try:
            total = pynvml.nvmlDeviceGetMemoryInfo(self._handle).total
        except pynvml.NVMLError as error:
            return bool(error.value == pynvml.NVML_ERROR_NOT_SUPPORTED)
        return not total or "Thor" in (self._name or "")  # where Thor answers, it describes system RAM

    def _add_card_memory(self, gpu: Gpu) -> None:
        # The first form counts what the driver reserves as used; nvidia-smi shows the second.
        memory = self._ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        memory = memory or self._ask(pynvml.nvmlDeviceGetMemoryInfo)
        if memory:
            gpu.memory_used_bytes, gpu.memory_total_bytes = memory.used, memory.total
        hertz = self._positive(1e6, pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM)
        gpu.memory_clock = Clock(hertz=hertz, max_hertz=self._max_memory_hertz)

    def _engines(self) -> dict[str, float]:
        answers = {
            "decoder": self._ask(pynvml.nvmlDeviceGetDecoderUtilization),
            "encoder": self._ask(pynvml.nvmlDeviceGetEncoderUtilization),
        }
        return {unit: answer[0] / 100 for unit, answer in answers.items() if answer and answer[0] <= 100}

    def _throttled(self) -> dict[str, bool]:
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:  # its name before driver 535
            reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        if reasons is None:
            return {}
        return {name: bool(reasons & mask) for name, mask in _THROTTLE_REASONS.items()}

    def _processes(self, busy: float | None, calm_seconds: float) -> list[Process]:
        listed = [
            *(self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses_v3) or ()),
            *(self._ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3) or ()),
        ]
        sizes = {entry.pid: entry.usedGpuMemory for entry in listed if entry.usedGpuMemory}  # one may be both
        shares = self._shares.of(sizes, busy, calm_seconds) if sizes else {}
        return [
            Process(pid, "", self.index, size, gpu_utilization_ratio=shares.get(pid))
            for pid, size in sizes.items()
        ]


def _ratio(percent: int | None) -> float | None:
    return percent / 100 if percent is not None and percent <= 100 else None


class ProcessShares:
    """Each process's share of the GPU's time, as `nvidia-smi pmon` has it. Asking takes 3 ms."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._asked_at = self._changed_at = -math.inf
        self._pids: set[int] = set()
        self._ratios: dict[int, float] = {}

    def of(self, pids: Collection[int], busy: float | None, calm_seconds: float) -> dict[int, float]:
        """The longer the load and the processes stay the same, the rarer and the longer are the means."""
        now = time.monotonic()
        if set(pids) != self._pids:
            self._pids, self._changed_at = set(pids), now
        steady = min(calm_seconds, now - self._changed_at)
        usual = min(max(steady / 2, SLOW_SECONDS), _LONGEST_SHARE_SECONDS)
        if (seconds := now - self._asked_at) >= usual:
            self._asked_at, is_first = now, seconds == math.inf
            # The driver gives each of its six samples a second to one process, so a second says little.
            first = _LONGEST_SHARE_SECONDS if is_first and (busy or 0) >= IDLE_BELOW else 1.0
            window = seconds if seconds < usual + SLOW_SECONDS else first
            self._ratios = self._since(max(window, min(steady, _LONGEST_SHARE_SECONDS)), pids, busy)
        return self._ratios

    def _since(self, seconds: float, pids: Collection[int], busy: float | None) -> dict[int, float]:
        """The driver gives a mean since a Unix time, and leaves out each process that did nothing."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(self._handle, int((time.time() - seconds) * 1e6))
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                return {}
            samples = []
        # Some drivers fill the list up with garbage.
        percents = {each.pid: each.smUtil for each in sorted(samples, key=lambda each: each.timeStamp)}
        if busy is None or (busy >= _SOMEBODY_WORKS_FROM and not percents.keys() & pids):
            return {}  # the driver does not say who, as under MIG, so silence is no sign of rest
        return {pid: ratio for pid in pids if (ratio := _ratio(percents.get(pid, 0))) is not None}


class Activity:
    """GPM gives means between two samples, so there is no figure before the second."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._earlier, self._later = pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()
        self._sampled_at: float | None = None
        self._ratios: dict[str, float] = {}
        lane = _LANE_BYTES_PER_SECOND.get(ask(pynvml.nvmlDeviceGetMaxPcieLinkGeneration, handle), 0)
        self._link_bytes_per_second: float = lane * (ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth, handle) or 0)
        wanted = [*_UNITS.values(), *_PCIE]
        self._query = pynvml.c_nvmlGpmMetricsGet_t(
            version=pynvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=len(wanted)
        )
        self._slots = self._query.metrics[: len(wanted)]
        for slot, metric_id in zip(self._slots, wanted):
            slot.metricId = metric_id

    def ratios(self, shortest_seconds: float) -> dict[str, float]:
        now = time.monotonic()
        if self._sampled_at is None or now - self._sampled_at >= shortest_seconds:
            try:
                pynvml.nvmlGpmSampleGet(self._handle, self._later)
                self._ratios = {} if self._sampled_at is None else self._compare()
                self._earlier, self._later, self._sampled_at = self._later, self._earlier, now
            except pynvml.NVMLError:
                self._ratios, self._sampled_at = {}, None
        return dict(self._ratios)

    def close(self) -> None:
        pynvml.nvmlGpmSampleFree(self._earlier)
        pynvml.nvmlGpmSampleFree(self._later)

    def _compare(self) -> dict[str, float]:
        self._query.sample1, self._query.sample2 = self._earlier, self._later
        pynvml.nvmlGpmMetricsGet(self._query)
        values = [slot.value if slot.nvmlReturn == pynvml.NVML_SUCCESS else math.nan for slot in self._slots]
        shares = {unit: percent / 100 for unit, percent in zip(_UNITS, values)}
        if self._link_bytes_per_second:
            shares["pcie"] = max(values[len(_UNITS) :]) * 2**20 / self._link_bytes_per_second
        return {unit: min(share, 1.0) for unit, share in shares.items() if 0 <= share <= 1.05}  # not NaN
