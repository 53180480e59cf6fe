"""How an Orin Nano Super in MAXN_SUPER answers a demand, roughly.

The lags, the load figure and the memory's governor follow owners' logs of real boards. So does the power:
about 21 W for a matrix product. The heat is quicker than real, so that a short demo shows it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from jetgauge.sources.kernel.gpu import LOAD_WINDOW_SECONDS

GPU_STEPS_HERTZ = tuple(round(mhz * 1e6) for mhz in (306, 408, 510, 612, 714, 816, 918, 1020))
MEMORY_STEPS_HERTZ = (204_000_000, 665_600_000, 2_133_000_000, 3_199_000_000)
CPU_KILOHERTZ = (729_600, 1_728_000)
CORES = 6

# Under work the governor goes no higher than this, even with most of its bandwidth in use.
WORKING_MEMORY_HERTZ = MEMORY_STEPS_HERTZ[2]
WORKING_BYTES_PER_SECOND = WORKING_MEMORY_HERTZ * 2 * 128 / 8

_FRAME_SECONDS = 0.0213  # work comes in one burst a frame, as that of our own loads does
_MEMORY_LAG_SECONDS = 1.3
POWER_LAG_SECONDS = 0.43
_HEAT_LAG_SECONDS = 25.0
_BACKGROUND_TRAFFIC = 0.004  # the display and the CPU
_IDLE_CELSIUS, _CELSIUS_PER_WATT = 46.0, 1.25
_IDLE_WATTS = 4.6


class Ceilings(NamedTuple):
    gpu_hertz: int = GPU_STEPS_HERTZ[-1]
    memory_hertz: int = MEMORY_STEPS_HERTZ[-1]
    cpu_kilohertz: int = CPU_KILOHERTZ[-1]


def _approach(value: float, target: float, seconds: float, lag_seconds: float) -> float:
    return target + (value - target) * math.exp(-seconds / lag_seconds)


def _busy_until(seconds: float, gpu_ratio: float) -> float:
    frames, part = divmod(seconds / _FRAME_SECONDS, 1)
    return (frames * gpu_ratio + min(part, gpu_ratio)) * _FRAME_SECONDS


class OrinNano:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.ceilings = Ceilings()
        self.load_ratio = 0.0
        self.gpu_hertz = GPU_STEPS_HERTZ[0]
        self.traffic_ratio = _BACKGROUND_TRAFFIC  # of the working bandwidth, as the slow monitor sees it
        self.memory_hertz = MEMORY_STEPS_HERTZ[1]
        self.gpu_rail_watts, self.soc_rail_watts = 0.55, 1.4
        self.celsius = _IDLE_CELSIUS
        self.working = False
        self.users: list[int] = []  # process ids
        self.cpu_busy_seconds = [0.0] * CORES

    @property
    def input_watts(self) -> float:
        return 2.45 + 1.1 * (self.gpu_rail_watts + self.soc_rail_watts)

    @property
    def fan_ratio(self) -> float:
        return min(0.24 + max(self.celsius - _IDLE_CELSIUS, 0) / 45, 1.0)

    def advance(self, seconds: float, gpu_ratio: float, memory_ratio: float) -> None:
        self.seconds += seconds
        self.working = gpu_ratio > 0 or memory_ratio > 0
        before, now = (_busy_until(self.seconds - ago, gpu_ratio) for ago in (LOAD_WINDOW_SECONDS, 0))
        self.load_ratio = (now - before) / LOAD_WINDOW_SECONDS
        self._step_clocks(gpu_ratio)
        memory_ratio *= min(self.memory_hertz / WORKING_MEMORY_HERTZ, 1)
        traffic = min(memory_ratio + _BACKGROUND_TRAFFIC, 1.0)
        self.traffic_ratio = _approach(self.traffic_ratio, traffic, seconds, _MEMORY_LAG_SECONDS)
        speed = self.gpu_hertz / GPU_STEPS_HERTZ[-1]
        stalled = max(memory_ratio - 0.45, 0)  # cores that wait for memory draw less
        gpu_watts = 0.55 + 11.0 * gpu_ratio * speed**2 * (1 - stalled)
        soc_watts = 1.15 + 1.2 * self.memory_hertz / MEMORY_STEPS_HERTZ[-1] + 4.6 * memory_ratio
        self.gpu_rail_watts = _approach(self.gpu_rail_watts, gpu_watts, seconds, POWER_LAG_SECONDS)
        self.soc_rail_watts = _approach(self.soc_rail_watts, soc_watts, seconds, POWER_LAG_SECONDS)
        celsius = _IDLE_CELSIUS + _CELSIUS_PER_WATT * (self.input_watts - _IDLE_WATTS)
        self.celsius = _approach(self.celsius, celsius, seconds, _HEAT_LAG_SECONDS)
        for core in range(CORES):
            launching = 0.12 if self.working and core == 0 else 0.0
            self.cpu_busy_seconds[core] += seconds * (0.02 + launching)

    def _step_clocks(self, gpu_ratio: float) -> None:
        """The GPU's governor has counters of its own. It moves a step at a time, to the top from 70% load."""
        top = len(GPU_STEPS_HERTZ) - 1
        step, wanted = GPU_STEPS_HERTZ.index(self.gpu_hertz), min(int(gpu_ratio / 0.7 * top), top)
        self.gpu_hertz = GPU_STEPS_HERTZ[step + (wanted > step) - (wanted < step)]
        while self.gpu_hertz > max(self.ceilings.gpu_hertz, GPU_STEPS_HERTZ[0]):
            self.gpu_hertz = GPU_STEPS_HERTZ[GPU_STEPS_HERTZ.index(self.gpu_hertz) - 1]
        is_needed = self.working or 1.5 * self.traffic_ratio * WORKING_MEMORY_HERTZ > MEMORY_STEPS_HERTZ[1]
        self.memory_hertz = WORKING_MEMORY_HERTZ if is_needed else MEMORY_STEPS_HERTZ[1]
        # A cap between two steps is rounded up.
        cap = min(
            (each for each in MEMORY_STEPS_HERTZ if each >= self.ceilings.memory_hertz), default=math.inf
        )
        self.memory_hertz = int(min(self.memory_hertz, cap))
