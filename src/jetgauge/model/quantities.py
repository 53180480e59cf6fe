"""Every quantity of a GPU and its machine, declared once: where it comes from, and how each view shows it.

A row here becomes a series of every Trace, a column of GPUMetrics.csv, a line of each summary and, with
`live`, a gauge in `top` and on the page. Values are in base units.
"""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase
from statistics import fmean
from typing import Callable, Iterable, Mapping, NamedTuple, Sequence, Tuple, TypeVar

from jetgauge.model.metrics import BY_SHORT_NAME
from jetgauge.model.reading import Reading
from jetgauge.support.units import CELSIUS, COUNT, MEBIBYTES, MEGAHERTZ, PERCENT, WATTS, Unit

Labels = Tuple[str, ...]
T = TypeVar("T")
CARD_INFO = "gpu_card_info"

# The ways in which several series become one figure, by PromQL's names for them.
COMBINE: dict[str, Callable[[Sequence[float]], float]] = {"max": max, "min": min, "avg": fmean, "sum": sum}


class Pick(NamedTuple):
    """Some series of a metric. If it has the label `gpu`, they are those of the GPU in question."""

    metric: str
    label: str | None = None  # a pattern for its other label: {} is the GPU's index, and * any text
    on_card: bool | None = None  # set where it holds only for a card, or only for a GPU that is none
    less: str | None = None  # a metric with the same labels, to be subtracted
    but: str | None = None  # a pattern like `label`, for the series that are left out

    def fits(self, labels: Labels, gpu: str) -> bool:
        named = dict(zip(BY_SHORT_NAME[self.metric].labels, labels))
        if named.pop("gpu", gpu) != gpu:
            return False
        if self.but and any(fnmatchcase(value, self.but) for value in named.values()):
            return False
        return not self.label or any(fnmatchcase(value, self.label.format(gpu)) for value in named.values())


class Live(NamedTuple):
    """A gauge."""

    place: int
    label: str  # of eleven characters at most; {} stands for GPU, or GPU1
    title: str  # where there is more room
    colour: str
    on_card: bool | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Quantity:
    key: str  # in JSON, where values are in `unit`
    header: str | None  # in GPUMetrics.csv; None for what only the live views show
    label: str
    unit: Unit
    meaning: str
    picks: Sequence[Pick]
    combine: str | None = None  # one of COMBINE; None takes the first pick that exists
    summarized: bool = True
    live: Live | None = None

    def __repr__(self) -> str:
        return self.key

    def __reduce__(self) -> tuple[object, ...]:
        """In another process too, it is the table's own row."""
        return _with_key, (self.key,)

    @property
    def decimals(self) -> int:
        """Of a CSV's cells."""
        return 2 if self.unit is WATTS else self.unit.decimals

    def series(
        self, each: Callable[[str], Mapping[Labels, T]], gpu: str, is_card: bool
    ) -> list[tuple[T, T | None]]:
        """Those that make up this quantity, each with what is subtracted from it. `each` gives a metric's."""
        found = [
            (values, each(pick.less)[labels] if pick.less else None)
            for pick in self.picks
            if pick.on_card in (None, is_card)
            for labels, values in each(pick.metric).items()
            if pick.fits(labels, gpu) and (not pick.less or labels in each(pick.less))
        ]
        return found if self.combine else found[:1]

    def of(self, reading: Reading, gpu: str | None) -> float | None:
        """The value at this instant. With no GPU, only what belongs to the whole machine is known."""
        is_card = gpu in reading.gpus and reading.gpus[gpu].is_card
        found = self.series(lambda name: dict(BY_SHORT_NAME[name].samples(reading)), gpu or "", is_card)
        values = [value - (less or 0) for value, less in found]
        return COMBINE[self.combine or "max"](values) if values else None


def _own_or_shared(of_card: str, of_machine: str) -> list[Pick]:
    return [Pick(of_card, on_card=True), Pick(of_machine, on_card=False)]


def _activity(key: str, header: str, label: str, unit: str, meaning: str) -> Quantity:
    return Quantity(
        f"{key}_activity_percent", header, label, PERCENT, meaning, [Pick("gpu_activity_ratio", unit)]
    )


def _engine(key: str, header: str, label: str, of_jetson: str) -> Quantity:
    picks = [Pick("engine_utilization_ratio", of_jetson, on_card=False), Pick("gpu_activity_ratio", key)]
    return Quantity(
        f"{key}_busy_percent", header, label, PERCENT, f"{label}: share of time busy", picks, "max"
    )


# In the order of the CSV's columns, so a new row goes last.
# fmt: off
GPU_UTILIZATION = Quantity(
    "gpu_utilization_percent", "gpuUtil", "GPU utilization", PERCENT,
    "Share of the row's time with the GPU busy",
    [Pick("gpu_utilization_ratio")], live=Live(0, "{} busy", "{} busy", "green"))
GPU_FREQUENCY = Quantity(
    "gpu_clock_mhz", "gpuFreq", "GPU clock", MEGAHERTZ, "GPU clock",
    [Pick("gpu_frequency_hertz")], live=Live(1, "{} clock", "{} clock", "blue"))
GPU_FREQUENCY_MAX = Quantity(
    "gpu_clock_max_mhz", "gpuFreqMax", "GPU clock ceiling", MEGAHERTZ,
    "The GPU clock's ceiling in this power mode, which heat does not lower",
    [Pick("gpu_frequency_max_hertz"), Pick("gpu_frequency_mode_max_hertz")], "max")
MEMORY_USED = Quantity(
    "memory_used_mib", "memUsed", "Memory in use", MEBIBYTES,
    "Memory in use: a Jetson's RAM, or a card's own",
    _own_or_shared("gpu_memory_used_bytes", "memory_used_bytes"),
    live=Live(3, "{} VRAM", "{} memory in use", "pink", on_card=True))
MEMORY_TOTAL = Quantity(
    "memory_total_mib", "memTotal", "Memory size", MEBIBYTES, "Size of that memory",
    _own_or_shared("gpu_memory_total_bytes", "memory_total_bytes"), summarized=False)
MEMORY_BANDWIDTH = Quantity(
    "memory_bandwidth_percent", "memBandwidthPct", "Memory bandwidth (EMC)", PERCENT,
    "Jetson: share of memory bandwidth in use at the current memory clock",
    [Pick("memory_bandwidth_utilization_ratio", on_card=False)],
    live=Live(2, "Bandwidth", "Memory bandwidth", "purple", on_card=False))
MEMORY_FREQUENCY = Quantity(
    "memory_clock_mhz", "memFreq", "Memory clock", MEGAHERTZ, "Memory clock",
    _own_or_shared("gpu_memory_frequency_hertz", "memory_frequency_hertz"))
MEMORY_FREQUENCY_MAX = Quantity(
    "memory_clock_max_mhz", "memFreqMax", "Memory clock ceiling", MEGAHERTZ, "The memory clock's ceiling",
    _own_or_shared("gpu_memory_frequency_max_hertz", "memory_frequency_max_hertz"), summarized=False)
POWER = Quantity(
    "power_watts", "power", "Power", WATTS, "Mean power drawn by the whole module, or by a card",
    [Pick("board_power_watts", on_card=False), Pick("gpu_power_watts")],
    live=Live(7, "Power", "Power", "amber"))
TEMPERATURE = Quantity(
    "temperature_celsius", "gpuTemp", "GPU temperature", CELSIUS, "GPU temperature",
    [Pick("temperature_celsius", "gpu{}"), Pick("temperature_celsius", "gpu", on_card=False)])
THERMAL_HEADROOM = Quantity(
    "thermal_headroom_celsius", "thermalHeadroom", "Thermal headroom", CELSIUS,
    "Distance to the nearest throttle point",
    [Pick("temperature_throttle_celsius", "gpu{}", less="temperature_celsius"),
     Pick("temperature_throttle_celsius", "gpu{}_*", less="temperature_celsius"),
     Pick("temperature_throttle_celsius", on_card=False, less="temperature_celsius", but="gpu[0-9]*")],
    "min", summarized=False)
THERMAL_THROTTLED = Quantity(
    "thermal_throttled_percent", "thermalThrottledPct", "Throttled by heat", PERCENT,
    "Share of the row's time with a clock lowered for heat",
    [Pick("gpu_throttled", "thermal"), Pick("thermal_throttled", on_card=False)], "max", summarized=False)
OVERCURRENT_EVENTS = Quantity(
    "overcurrent_events", "overcurrentEvents", "Over-current events", COUNT, "Over-current events in the row",
    [Pick("overcurrent_events_total")], "sum", summarized=False)
CPU_UTILIZATION = Quantity(
    "cpu_utilization_percent", "cpuUtil", "CPU, all cores", PERCENT, "Mean utilization of the online cores",
    [Pick("cpu_utilization_ratio")], "avg", live=Live(6, "CPU", "CPU", "teal"))
CPU_BUSIEST_CORE = Quantity(
    "cpu_busiest_core_percent", "cpuBusiestCore", "CPU, busiest core", PERCENT,
    "Utilization of the busiest core", [Pick("cpu_utilization_ratio")], "max")
MEMORY_BUSY = Quantity(
    "memory_busy_percent", "memBusyPct", "Memory busy (share of time)", PERCENT,
    "Card: share of time with any memory transfer",
    [Pick("gpu_memory_busy_ratio")], live=Live(2, "{} DRAM", "{} memory busy", "purple", on_card=True))
POWER_LIMIT = Quantity(
    "power_limit_watts", "powerLimit", "Power limit", WATTS, "Card: its power limit",
    [Pick("gpu_power_limit_watts")], summarized=False)
POWER_THROTTLED = Quantity(
    "power_throttled_percent", "powerThrottledPct", "Throttled by power", PERCENT,
    "Card: share of the row's time with the clock lowered for power",
    [Pick("gpu_throttled", "power"), Pick("gpu_throttled", "power_brake")], "max", summarized=False)
SM_ACTIVITY = _activity(
    "multiprocessor", "smActivePct", "Multiprocessor activity", "sm", "Card: activity of the multiprocessors")
TENSOR_ACTIVITY = _activity(
    "tensor", "tensorActivePct", "Tensor core activity", "tensor", "Card: activity of the tensor pipes")
FP32_ACTIVITY = _activity(
    "fp32", "fp32ActivePct", "FP32 activity", "fp32", "Card: activity of the fp32 pipes")
DRAM_ACTIVITY = _activity(
    "dram", "dramActivePct", "DRAM activity", "dram", "Card: share of memory bandwidth in use")
HOTTEST = Quantity(
    "hottest_celsius", "hottestTemp", "Hottest sensor", CELSIUS, "The machine's highest temperature",
    [Pick("temperature_celsius")], "max", summarized=False, live=Live(8, "Hottest", "Hottest sensor", "red"))
FP16_ACTIVITY = _activity(
    "fp16", "fp16ActivePct", "FP16 activity", "fp16", "Card: activity of the fp16 pipes")
FP64_ACTIVITY = _activity(
    "fp64", "fp64ActivePct", "FP64 activity", "fp64", "Card: activity of the fp64 pipes")
INTEGER_ACTIVITY = _activity(
    "integer", "intActivePct", "Integer activity", "integer", "Card: activity of the integer pipes")
OCCUPANCY = _activity(
    "warp", "occupancyPct", "Occupancy", "warps", "Card: resident warps, as a share of the most that fit")
PCIE_ACTIVITY = _activity(
    "pcie", "pcieActivePct", "PCIe activity", "pcie", "Card: share of the link in use, the busier way")
DECODER = _engine("decoder", "decoderPct", "Video decoder", "nvdec*")
ENCODER = _engine("encoder", "encoderPct", "Video encoder", "??enc*")
DLA = _engine("dla", "dlaPct", "Deep-learning accelerator", "*dla*")
RAM_USED = Quantity(
    "ram_used_mib", None, "RAM in use", MEBIBYTES, "The machine's RAM in use",
    [Pick("memory_used_bytes")], summarized=False, live=Live(5, "RAM", "RAM in use", "pink"))
# fmt: on

QUANTITIES = tuple(value for value in list(globals().values()) if isinstance(value, Quantity))
COLUMNS = tuple(quantity for quantity in QUANTITIES if quantity.header)
SUMMARIZED = tuple(quantity for quantity in COLUMNS if quantity.summarized)


def _with_key(key: str) -> Quantity:
    return next(each for each in QUANTITIES if each.key == key)


def metrics_of(quantities: Iterable[Quantity]) -> list[str]:
    picks = [pick for quantity in quantities for pick in quantity.picks]
    return sorted({CARD_INFO, *(name for pick in picks for name in (pick.metric, pick.less) if name)})


def displayed(values: Mapping[Quantity, float | None]) -> dict[str, float]:
    """The known values of a summary, by key, each in its unit."""
    return {
        quantity.key: round(value * quantity.unit.scale, 4)
        for quantity in SUMMARIZED
        if (value := values.get(quantity)) is not None and abs(value) < float("inf")
    }


# GPUMetrics.csv. Its text columns are the same in every row, so that any part of it says what was measured.
TIME_HEADER, FREQUENCY_SHARE_HEADER, LENGTH_HEADER = "timestamp", "gpuFreqPct", "rowSeconds"
TEXT_HEADERS = {"platform": "platform", "module": "module", "gpuName": "gpu_name", "powerMode": "power_mode"}
_HEADERS = [str(quantity.header) for quantity in COLUMNS]
_AFTER_THE_TEXT = COLUMNS.index(HOTTEST)  # newer columns come last, so that none of the older ones moves
LAB_HEADERS = (TIME_HEADER, *_HEADERS[:2], FREQUENCY_SHARE_HEADER)
ALL_HEADERS = (
    *LAB_HEADERS, *_HEADERS[2:_AFTER_THE_TEXT], *TEXT_HEADERS, LENGTH_HEADER, *_HEADERS[_AFTER_THE_TEXT:],
)  # fmt: skip
