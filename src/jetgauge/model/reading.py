"""One instant of one machine, in base units. `None`, or a missing key, means unknown."""

from typing import Dict, List, Optional

import msgspec
from msgspec.structs import replace

from jetgauge.support.errors import JetgaugeError

SIMULATED_SUFFIX = " (simulated)"
ASLEEP, LEFT_ALONE = "asleep", "left-alone"  # the second lets an idle card fall asleep
IDLE_BELOW = 0.05  # of the time busy
GAUGE_SECONDS = 1.25  # that utilization covers; under paced work, one sample is anything from 0 to 100%
GLANCE_SECONDS = 0.4  # two frames of slow work: the least that tells whether a GPU is in use
CAPPED_BELOW = 0.97  # of a rated clock; clock tables round differently from specifications


class Record(msgspec.Struct, omit_defaults=True):
    """Unknown fields stay out of the JSON form."""


class Clock(Record):
    hertz: Optional[float] = None
    min_hertz: Optional[float] = None
    max_hertz: Optional[float] = None  # the ceiling in force: the power mode's, or a lower cap
    top_hertz: Optional[float] = None  # the highest step in the clock table, whatever the mode
    rated_hertz: Optional[float] = None  # from the module's specification
    mode_max_hertz: Optional[float] = None  # the ceiling that would be in force but for heat


def is_capped(hertz: Optional[float], full_hertz: Optional[float], share: float = CAPPED_BELOW) -> bool:
    return bool(hertz and full_hertz and hertz < share * full_hertz)


def pci_address(domain: int, bus: int, device: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.0"


class Gpu(Record):
    name: Optional[str] = None
    integrated: Optional[bool] = None
    utilization_ratio: Optional[float] = None  # share of about the last second busy, not share of cores
    utilization_peak_ratio: Optional[float] = None  # the highest of those lately
    busy_seconds: Optional[float] = None  # counts up from the sampler's start
    observed_seconds: Optional[float] = None  # time for which busy_seconds was counted
    clock: Clock = msgspec.field(default_factory=Clock)
    railgate_allowed: Optional[bool] = None
    memory_used_bytes: Optional[int] = None  # on a Jetson, the GPU's share of RAM
    # The rest comes from NVML or a DRM driver.
    address: Optional[str] = None  # on the PCI bus. Unlike the index, it is the same to NVML and to CUDA
    memory_total_bytes: Optional[int] = None
    memory_busy_ratio: Optional[float] = None  # share of time with any transfer, not of bandwidth
    memory_clock: Clock = msgspec.field(default_factory=Clock)
    power_watts: Optional[float] = None
    power_limit_watts: Optional[float] = None
    energy_joules: Optional[float] = None
    energy_age_seconds: Optional[float] = None  # since the counter reached that value
    throttled: Dict[str, bool] = {}  # by reason: power, thermal, hardware, power_brake, clock_setting
    activity_ratios: Dict[str, float] = {}  # by unit, such as sm, tensor, dram or pcie
    driver: Optional[str] = None  # of a DRM GPU, such as amdgpu or xe. CUDA runs on none of them
    rest: Optional[str] = None  # ASLEEP or LEFT_ALONE, while its sensors are not read

    @property
    def is_card(self) -> bool:
        """Whether it has memory, power and heat of its own, apart from the machine's."""
        return self.integrated is False or self.memory_total_bytes is not None


def busy_share(gpu: Gpu, earlier: Optional[Gpu]) -> Optional[float]:
    """The mean since `earlier`. After a break or a restart, that of about the last second."""
    if earlier is None or gpu.utilization_ratio is None:
        return gpu.utilization_ratio
    if earlier.busy_seconds is None or earlier.observed_seconds is None:
        return gpu.utilization_ratio
    busy = (gpu.busy_seconds or 0) - earlier.busy_seconds
    observed = (gpu.observed_seconds or 0) - earlier.observed_seconds
    return min(busy / observed, 1) if observed > 0 and busy >= 0 else gpu.utilization_ratio


class Cpu(Record):
    online: Optional[bool] = None
    utilization_ratio: Optional[float] = None
    clock: Clock = msgspec.field(default_factory=Clock)


class Memory(Record):
    """System RAM, and on a Jetson the memory controller (EMC) that CPU and GPU share."""

    total_bytes: Optional[int] = None
    used_bytes: Optional[int] = None  # total less free, buffers and page cache, as jtop counts it
    available_bytes: Optional[int] = None
    cached_bytes: Optional[int] = None
    largest_free_blocks_bytes: Optional[int] = None  # tegrastats' lfb: count times size
    swap_total_bytes: Optional[int] = None
    swap_used_bytes: Optional[int] = None
    clock: Clock = msgspec.field(default_factory=Clock)
    bandwidth_ratio: Optional[float] = None  # share of the bandwidth at the current clock
    bandwidth_bytes_per_second: Optional[float] = None  # an estimate, from busy cycles and the bus width


class Temperature(Record):
    celsius: Optional[float] = None
    throttle_celsius: Optional[float] = None  # where the board starts to slow down
    critical_celsius: Optional[float] = None  # where it shuts down

    @property
    def is_past_throttling(self) -> bool:
        return bool(self.celsius and self.throttle_celsius and self.celsius >= self.throttle_celsius)


class Rail(Record):
    watts: Optional[float] = None
    volts: Optional[float] = None
    amperes: Optional[float] = None
    critical_amperes: Optional[float] = None
    energy_joules: Optional[float] = None
    lag_seconds: Optional[float] = None  # the time constant with which the monitor smooths the power


class Fan(Record):
    pwm_ratio: Optional[float] = None
    rpm: Optional[float] = None


class Engine(Record):
    active: Optional[bool] = None
    hertz: Optional[float] = None
    utilization_ratio: Optional[float] = None


class Process(Record):
    """A user of a GPU. It has no command line, because readings are served over HTTP."""

    pid: int
    name: str
    gpu: str
    gpu_memory_bytes: int = 0  # 0 where the driver tells none
    container: Optional[str] = None  # the first 12 digits of its id
    gpu_utilization_ratio: Optional[float] = None  # share of the time that it kept the GPU busy
    cpu_utilization_ratio: Optional[float] = None  # in cores, so it may pass 1
    run_seconds: Optional[float] = None  # since it started


class Board(Record):
    model: Optional[str] = None  # the device tree's text
    module: Optional[str] = None  # a name from jetgauge.model.modules
    compatible: List[str] = []
    l4t: Optional[str] = None  # such as 36.4.3
    power_mode: Optional[str] = None  # by name
    power_modes: Dict[str, int] = {}  # name to id; ids differ between modules
    clocks_pinned: Optional[bool] = None
    simulated: bool = False
    tegra: Optional[bool] = None  # a Jetson's chip or system was found, even if its module is unknown


class SourceHealth(Record):
    up: bool
    age_seconds: Optional[float] = None  # since its last good sample
    problem: Optional[str] = None
    fix: Optional[str] = None

    @property
    def message(self) -> str:
        return f"{self.problem or ''} {self.fix or ''}".strip()


class Reading(Record):
    time: float = 0.0  # Unix seconds, for display only: intervals use the monotonic clock
    board: Board = msgspec.field(default_factory=Board)
    gpus: Dict[str, Gpu] = {}  # by index: "0", "1"
    cpus: Dict[str, Cpu] = {}  # by kernel number
    memory: Memory = msgspec.field(default_factory=Memory)
    temperatures: Dict[str, Temperature] = {}  # lower case, no -thermal suffix; cards: gpu0, gpu0_mem
    rails: Dict[str, Rail] = {}
    board_power_watts: Optional[float] = None
    board_energy_joules: Optional[float] = None
    board_energy_age_seconds: Optional[float] = None
    fans: Dict[str, Fan] = {}
    engines: Dict[str, Engine] = {}
    overcurrent_events: Dict[str, int] = {}  # since boot, by alarm: oc1, oc2, oc3
    thermal_throttled: Dict[str, bool] = {}  # by cooling device that lowers a clock
    processes: List[Process] = []
    sources: Dict[str, SourceHealth] = {}
    processes_withheld: bool = False  # by an exporter, from this client

    @property
    def is_fresh(self) -> bool:
        return any(source.up for source in self.sources.values())

    @property
    def is_jetson(self) -> bool:
        return bool(self.board.tegra or self.board.module or self.board.l4t)

    @property
    def is_hot(self) -> bool:
        """Whether heat lowers a clock, or a sensor has reached the point at which it will."""
        return (
            any(self.thermal_throttled.values())
            or any(gpu.throttled.get("thermal") for gpu in self.gpus.values())
            or any(sensor.is_past_throttling for sensor in self.temperatures.values())
        )

    @property
    def cuda_gpus(self) -> List[str]:
        """The indices of those that a load can run on."""
        return [index for index, gpu in self.gpus.items() if not gpu.driver]

    @property
    def platform_name(self) -> str:
        names: Dict[Optional[str], str] = {}  # of each driver's first GPU
        for gpu in self.gpus.values():
            if gpu.name:
                names.setdefault(gpu.driver, gpu.name)
        return self.board.module or self.board.model or " + ".join(names.values()) or "unknown platform"

    @property
    def platform(self) -> str:
        """What to call this machine in a title."""
        return self.platform_name + SIMULATED_SUFFIX * self.board.simulated

    def aged(self, seconds: float) -> "Reading":
        """The same figures this much later."""
        changes: Dict[str, object] = {}
        if self.board_energy_age_seconds is not None:
            changes["board_energy_age_seconds"] = round(self.board_energy_age_seconds + seconds, 4)
        if timed := {
            index: replace(gpu, energy_age_seconds=round(gpu.energy_age_seconds + seconds, 4))
            for index, gpu in self.gpus.items()
            if gpu.energy_age_seconds is not None
        }:
            changes["gpus"] = {**self.gpus, **timed}
        return replace(self, **changes) if changes else self

    def find_gpu(self, wanted: Optional[str] = None) -> Optional[str]:
        """The index for an index or address. With nothing wanted, that of the only GPU, or NVIDIA's only."""
        if wanted is None:
            indices = self.cuda_gpus or list(self.gpus)
            return indices[0] if len(indices) == 1 else None
        return next((index for index, gpu in self.gpus.items() if wanted in (index, gpu.address)), None)

    def choose_gpu(self, wanted: Optional[str]) -> str:
        """The same for a user's --gpu, where finding none is an error."""
        if index := self.find_gpu(wanted):
            return index
        if not self.gpus:
            raise JetgaugeError("No GPU was found.", "`jetgauge doctor` says why, and --demo simulates one.")
        options = ", ".join(f"--gpu {index} ({gpu.name or 'unnamed'})" for index, gpu in self.gpus.items())
        problem = "This machine has several GPUs." if wanted is None else f"There is no GPU {wanted}."
        raise JetgaugeError(problem, f"Choose from: {options}.")
