"""Every metric of the exporter and of a load run, declared once: name, meaning and where it exists."""

from __future__ import annotations

from operator import add, attrgetter
from typing import Callable, Iterable, NamedTuple, Optional, Tuple

from jetgauge.model.reading import ASLEEP, Process, Reading
from jetgauge.support.version import __version__

PREFIX = "jetgauge_"

Sample = Tuple[Tuple[str, ...], Optional[float]]  # label values, and the value or None
Getter = Callable[[Reading], Iterable[Sample]]


class Metric(NamedTuple):
    short_name: str
    help: str
    labels: tuple[str, ...]
    get: Getter
    boards: str
    needs: str

    @property
    def name(self) -> str:
        return PREFIX + self.short_name

    @property
    def is_counter(self) -> bool:
        return self.short_name.endswith("_total")

    def samples(self, reading: Reading) -> list[tuple[tuple[str, ...], float]]:
        """The known values. An unknown one has no series."""
        return [(labels, float(value)) for labels, value in self.get(reading) if value is not None]


class _Place(NamedTuple):
    labels: tuple[str, ...]
    get: Getter


def _at(path: str) -> _Place:
    value = attrgetter(path)
    return _Place((), lambda reading: [((), value(reading))])


def _each(label: str, table: str, path: str | None = None) -> _Place:
    """One series for each entry in one of the reading's dictionaries."""
    entries, value = attrgetter(table), attrgetter(path or "real")
    return _Place((label,), lambda reading: [((key,), value(item)) for key, item in entries(reading).items()])


def _gpu(path: str) -> _Place:
    return _each("gpu", "gpus", path)


def _gpu_by(label: str, table: str) -> _Place:
    entries = attrgetter(table)
    return _Place(
        ("gpu", label),
        lambda reading: [
            ((index, key), value)
            for index, gpu in reading.gpus.items()
            for key, value in entries(gpu).items()
        ],
    )


def _processes_by(
    label: str, owner: str, figure: Callable[[Process], float | None], join: Callable[[float, float], float]
) -> _Place:
    """One series for each name or container. A pid as a label would make a new one at every start."""
    owner_of = attrgetter(owner)

    def get(reading: Reading) -> Iterable[Sample]:
        totals: dict[tuple[str, ...], float] = {}
        for process in reading.processes:
            if (value := figure(process)) is not None and owner_of(process) is not None:
                key = (process.gpu, owner_of(process))
                totals[key] = join(totals.get(key, 0), value)
        return totals.items()

    return _Place(("gpu", label), get)


def _gpu_memory_by(label: str, owner: str) -> _Place:
    return _processes_by(label, owner, lambda process: process.gpu_memory_bytes or None, add)


def _gpu_share_by(label: str, owner: str) -> _Place:
    """Two processes may work at once, on different engines."""
    return _processes_by(label, owner, attrgetter("gpu_utilization_ratio"), lambda a, b: min(a + b, 1))


def _board_info(reading: Reading) -> Iterable[Sample]:
    board = reading.board
    simulated = "true" if board.simulated else "false"
    return [((reading.platform, board.model or "", board.module or "", board.l4t or "", simulated), 1)]


def _gpu_info(reading: Reading) -> Iterable[Sample]:
    return [((index, gpu.name or ""), 1) for index, gpu in reading.gpus.items()]


def _card_info(reading: Reading) -> Iterable[Sample]:
    return [((index,), 1) for index, gpu in reading.gpus.items() if gpu.is_card]


def _asleep(reading: Reading) -> Iterable[Sample]:
    return [((index,), gpu.rest == ASLEEP) for index, gpu in reading.gpus.items() if gpu.driver or gpu.rest]


def _power_mode_info(reading: Reading) -> Iterable[Sample]:
    return [((reading.board.power_mode,), 1)] if reading.board.power_mode else []


def _metric(name: str, place: _Place, text: str, boards: str = "all", needs: str = "") -> Metric:
    return Metric(name, text, place.labels, place.get, boards, needs)


_JETSON, _CARD, _NVML = "Jetson", "discrete cards", "NVIDIA, Intel; Thor where NVML answers"
_POWER, _SHARES = "discrete cards, AMD APUs; Thor where NVML answers", "all but Jetsons before Thor"
_CLOCK_LIMITS = "Jetson, Intel, other edge boards"
_NVGPU, _RAILS = "Jetsons before Thor", "Jetson, but for Nano 2GB"
_ROOT, _RAIL_ACCESS, _PROCESS_ACCESS = "root", "root or jtop on some releases", "root or jtop, before Thor"

# fmt: off
METRICS = (
    _metric("board_info", _Place(("platform", "model", "module", "l4t", "simulated"), _board_info),
            "What this machine is."),
    _metric("build_info", _Place(("version",), lambda _: [((__version__,), 1)]), "The exporter's version."),
    _metric("power_mode_info", _Place(("mode",), _power_mode_info),
            "The nvpmodel power mode, by name.", _JETSON),
    _metric("clocks_pinned", _at("board.clocks_pinned"),
            "1 if the clocks are held at their ceilings, as by jetson_clocks.", _JETSON),
    _metric("gpu_info", _Place(("gpu", "name"), _gpu_info), "What each GPU is."),
    _metric("gpu_card_info", _Place(("gpu",), _card_info),
            "Each GPU whose memory, power and heat are counted apart from the machine's.", _CARD),
    _metric("gpu_asleep", _Place(("gpu",), _asleep), "1 while the GPU is asleep, and so is not read.",
            "AMD, Intel"),
    _metric("gpu_utilization_ratio", _gpu("utilization_ratio"),
            "Share of time that the GPU was busy (Intel: awake) in about the last second. "
            "For longer, use the counters."),
    _metric("gpu_utilization_peak_ratio", _gpu("utilization_peak_ratio"),
            "Highest GPU utilization over about a second, within the last 15 s."),
    _metric("gpu_busy_seconds_total", _gpu("busy_seconds"),
            "Time that the GPU was busy, summed from samples taken between scrapes."),
    _metric("gpu_observed_seconds_total", _gpu("observed_seconds"),
            "Time for which the GPU's load was known. Divide the busy seconds' increase by this one's."),
    _metric("gpu_frequency_hertz", _gpu("clock.hertz"),
            "GPU clock. While it is off, a Jetson gives the last one set, and AMD and Intel give 0."),
    _metric("gpu_frequency_max_hertz", _gpu("clock.max_hertz"),
            "GPU clock's ceiling: the power mode's, or a lower one that heat forces."),
    _metric("gpu_frequency_mode_max_hertz", _gpu("clock.mode_max_hertz"),
            "GPU clock's ceiling in this power mode, which heat does not lower.", _JETSON),
    _metric("gpu_frequency_min_hertz", _gpu("clock.min_hertz"), "GPU clock's floor.", _CLOCK_LIMITS),
    _metric("gpu_frequency_top_hertz", _gpu("clock.top_hertz"),
            "Highest step in the GPU's clock table, whatever the power mode.", _CLOCK_LIMITS),
    _metric("gpu_frequency_rated_hertz", _gpu("clock.rated_hertz"), "The module's rated GPU clock.", _JETSON),
    _metric("gpu_railgate_allowed", _gpu("railgate_allowed"), "1 if an idle GPU may power down.", _NVGPU),
    _metric("gpu_memory_used_bytes", _gpu("memory_used_bytes"),
            "Memory held by the GPU: on a Jetson, its share of RAM.", needs=_PROCESS_ACCESS),
    _metric("gpu_memory_total_bytes", _gpu("memory_total_bytes"),
            "The card's own memory. For an APU, all the RAM that its GPU may use.", "NVIDIA's cards, AMD"),
    _metric("gpu_memory_busy_ratio", _gpu("memory_busy_ratio"),
            "Share of time that the card's memory was read or written. Not a share of bandwidth.", _CARD),
    _metric("gpu_memory_frequency_hertz", _gpu("memory_clock.hertz"), "The card's memory clock.", _CARD),
    _metric("gpu_memory_frequency_max_hertz", _gpu("memory_clock.max_hertz"),
            "The ceiling of the card's memory clock.", _CARD),
    _metric("gpu_power_watts", _gpu("power_watts"),
            "Power drawn by the GPU, over up to 1 s. An APU's includes its CPU.", _POWER),
    _metric("gpu_power_limit_watts", _gpu("power_limit_watts"), "The GPU's power limit.", _POWER),
    _metric("gpu_energy_joules_total", _gpu("energy_joules"), "Energy drawn by the GPU.", _NVML),
    _metric("gpu_energy_age_seconds", _gpu("energy_age_seconds"),
            "Time since the GPU's energy counter had that value.", _NVML),
    _metric("gpu_throttled", _gpu_by("reason", "throttled"), "1 while this reason lowers the clock.", _NVML),
    _metric("gpu_activity_ratio", _gpu_by("unit", "activity_ratios"),
            "Share of cycles in which this unit of the GPU worked.",
            "NVIDIA's cards; most units from Hopper on"),
    _metric("process_gpu_memory_bytes", _gpu_memory_by("process", "name"),
            "GPU memory by process name. All but 20 processes are summed as other.", needs=_PROCESS_ACCESS),
    _metric("process_gpu_utilization_ratio", _gpu_share_by("process", "name"),
            "Share of the last 2 to 8 s in which the processes of this name kept the GPU busy.", _SHARES),
    _metric("process_cpu_utilization_ratio",
            _processes_by("process", "name", attrgetter("cpu_utilization_ratio"), add),
            "CPU cores that the GPU's processes of this name keep busy.", needs=_PROCESS_ACCESS),
    _metric("process_run_seconds", _processes_by("process", "name", attrgetter("run_seconds"), max),
            "Time since the oldest of the GPU's processes of this name started.", needs=_PROCESS_ACCESS),
    _metric("container_gpu_utilization_ratio", _gpu_share_by("container_id", "container"),
            "Share of the last 2 to 8 s in which the container kept the GPU busy.", _SHARES),
    _metric("container_gpu_memory_bytes", _gpu_memory_by("container_id", "container"),
            "GPU memory by container.", needs=_PROCESS_ACCESS),
    _metric("cpu_online", _each("cpu", "cpus", "online"), "1 if the core is switched on."),
    _metric("cpu_utilization_ratio", _each("cpu", "cpus", "utilization_ratio"),
            "Share of time that the core was busy since the previous sample."),
    _metric("cpu_frequency_hertz", _each("cpu", "cpus", "clock.hertz"), "Core clock."),
    _metric("cpu_frequency_max_hertz", _each("cpu", "cpus", "clock.max_hertz"),
            "The core clock's ceiling: the power mode's, or a lower one that heat forces."),
    _metric("cpu_frequency_top_hertz", _each("cpu", "cpus", "clock.top_hertz"),
            "Highest step in the core's clock table, whatever the power mode."),
    _metric("memory_used_bytes", _at("memory.used_bytes"), "RAM in use, without buffers and page cache."),
    _metric("memory_total_bytes", _at("memory.total_bytes"), "RAM that the kernel manages."),
    _metric("memory_available_bytes", _at("memory.available_bytes"), "RAM that new work can have."),
    _metric("memory_cached_bytes", _at("memory.cached_bytes"), "RAM in the page cache."),
    _metric("memory_largest_free_blocks_bytes", _at("memory.largest_free_blocks_bytes"),
            "Free RAM in blocks of the largest size (tegrastats' lfb)."),
    _metric("swap_used_bytes", _at("memory.swap_used_bytes"), "Swap in use."),
    _metric("swap_total_bytes", _at("memory.swap_total_bytes"), "Size of swap."),
    _metric("memory_frequency_hertz", _at("memory.clock.hertz"),
            "Memory controller (EMC) clock.", _JETSON, "root or jtop, before JetPack 7"),
    _metric("memory_frequency_max_hertz", _at("memory.clock.max_hertz"),
            "The memory clock's ceiling in this power mode.", _JETSON),
    _metric("memory_frequency_rated_hertz", _at("memory.clock.rated_hertz"),
            "The module's rated memory clock.", _JETSON),
    _metric("memory_bandwidth_utilization_ratio", _at("memory.bandwidth_ratio"),
            "Share of the memory bandwidth in use at the current clock, by all clients. An estimate.",
            _JETSON, _ROOT),
    _metric("memory_bandwidth_bytes_per_second", _at("memory.bandwidth_bytes_per_second"),
            "Memory traffic, estimated from the memory controller's busy cycles and the bus width.",
            _JETSON, "root, from JetPack 6"),
    _metric("temperature_celsius", _each("sensor", "temperatures", "celsius"),
            "Temperature. A powered-down sensor has no series."),
    _metric("temperature_throttle_celsius", _each("sensor", "temperatures", "throttle_celsius"),
            "Temperature at which the clocks are lowered."),
    _metric("temperature_critical_celsius", _each("sensor", "temperatures", "critical_celsius"),
            "Temperature at which the hardware shuts down."),
    _metric("thermal_throttled", _each("device", "thermal_throttled"),
            "1 while this cooling device lowers a clock.", _JETSON),
    _metric("overcurrent_events_total", _each("alarm", "overcurrent_events"),
            "Over-current and under-voltage events since boot.", "Orin"),
    _metric("rail_power_watts", _each("rail", "rails", "watts"),
            "Power on a rail. Some rails feed others, so do not add them.", _RAILS, _RAIL_ACCESS),
    _metric("rail_voltage_volts", _each("rail", "rails", "volts"),
            "Voltage on a rail.", _RAILS, _RAIL_ACCESS),
    _metric("rail_current_amperes", _each("rail", "rails", "amperes"),
            "Current on a rail.", _RAILS, _RAIL_ACCESS),
    _metric("rail_current_critical_amperes", _each("rail", "rails", "critical_amperes"),
            "Current at which the rail's monitor raises its alarm.", _RAILS, _RAIL_ACCESS),
    _metric("rail_energy_joules_total", _each("rail", "rails", "energy_joules"),
            "Energy through a rail, summed from its power samples.", _RAILS, _RAIL_ACCESS),
    _metric("board_power_watts", _at("board_power_watts"),
            "Power drawn by the whole module; on Thor, by the whole system.", _RAILS, _RAIL_ACCESS),
    _metric("board_energy_joules_total", _at("board_energy_joules"),
            "Energy, summed from the samples of the board's power, with its sensor's lag made good.",
            _RAILS, _RAIL_ACCESS),
    _metric("board_energy_age_seconds", _at("board_energy_age_seconds"),
            "Time since the board's energy counter had that value.", _RAILS, _RAIL_ACCESS),
    _metric("fan_pwm_ratio", _each("fan", "fans", "pwm_ratio"), "How hard the fan is driven."),
    _metric("fan_speed_rpm", _each("fan", "fans", "rpm"), "Measured fan speed.", "Jetson, AMD, Intel"),
    _metric("engine_active", _each("engine", "engines", "active"),
            "1 if the engine's clock is enabled.", _JETSON, _ROOT),
    _metric("engine_frequency_hertz", _each("engine", "engines", "hertz"),
            "Clock of an active engine.", _JETSON, _ROOT),
    _metric("engine_utilization_ratio", _each("engine", "engines", "utilization_ratio"),
            "Share of time that the engine was busy.", "Orin, Thor", _ROOT),
    _metric("source_up", _each("source", "sources", "up"), "1 if the source delivers fresh data."),
    _metric("source_age_seconds", _each("source", "sources", "age_seconds"),
            "Time since the source's last good sample."),
)
# fmt: on

BY_SHORT_NAME = {metric.short_name: metric for metric in METRICS}


class LoadMetric(NamedTuple):
    short_name: str
    labels: tuple[str, ...]
    help: str

    @property
    def name(self) -> str:
        return f"{PREFIX}load_{self.short_name}"

    @property
    def is_counter(self) -> bool:
        return self.short_name.endswith("_total")


PHASE = LoadMetric("phase_info", ("profile", "phase", "workload"), "The phase that is running.")
TARGET_RATIO = LoadMetric("target_ratio", (), "Share of time that the GPU is meant to be busy.")
TARGET_WATTS = LoadMetric("target_watts", (), "Power that the load is meant to hold.")
OPERATIONS = LoadMetric("operations_total", ("workload",), "Arithmetic operations, or launches, completed.")
BYTES = LoadMetric("bytes_total", ("workload",), "Bytes that the completed work had to read and write.")
ERRORS = LoadMetric("errors_total", ("workload",), "Wrong results found.")
START_TIME = LoadMetric("start_time_seconds", (), "Unix time at which the first phase began.")
END_TIME = LoadMetric("end_time_seconds", (), "Unix time at which the last phase ended.")

LOAD_METRICS = (PHASE, TARGET_RATIO, TARGET_WATTS, OPERATIONS, BYTES, ERRORS, START_TIME, END_TIME)
