"""What a trace is judged to show. These types are also the JSON form, so they use display units."""

import enum
from typing import Dict, List, Optional

import msgspec


class Verdict(str, enum.Enum):
    IDLE = "idle"
    GPU_BOUND = "gpu-bound"
    MEMORY_BOUND = "memory-bound"
    MIXED = "mixed"
    HOST_BOUND = "host-bound"
    UNDETERMINED = "undetermined"

    def __str__(self) -> str:
        return self.value


class Cause(enum.Enum):
    """It narrows a verdict."""

    ARITHMETIC = "arithmetic"
    BANDWIDTH = "bandwidth"
    SCATTERED_ACCESS = "scattered-access"
    SMALL_KERNELS = "small-kernels"
    TRANSFERS = "transfers"
    PACED = "paced"
    CPU_CORE = "cpu-core"
    ENGINE = "engine"

    def __str__(self) -> str:
        return self.value


class FoundPhase(msgspec.Struct):
    start_seconds: float
    end_seconds: float
    verdict: Verdict
    reason: str
    evidence: Dict[str, float]  # means, by their quantities' keys; unknown ones are absent
    cause: Optional[Cause] = None


class Ruling(msgspec.Struct):
    """A verdict that rests on more than a trace's rows."""

    verdict: Verdict
    reason: str
    advice: str
    cause: Optional[Cause] = None


class Limit(msgspec.Struct):
    id: str  # heat, power, over-current, clock-cap or low-memory
    evidence: str
    advice: str


class Assessment(msgspec.Struct):
    platform: str
    gpu_name: Optional[str]
    power_mode: Optional[str]
    samples: int
    duration_seconds: float  # without gaps in the log
    working_seconds: float  # without idle phases too
    energy_joules: Optional[float]
    gpu_utilization_mean: Optional[float]  # percent, over the whole time
    verdict: Verdict
    reason: str
    advice: str
    evidence: Dict[str, float]  # means over the phases that gave the verdict
    means: Dict[str, float]  # over the whole time
    peaks: Dict[str, float]
    phases: List[FoundPhase]
    phases_omitted: int  # of a very long run, only the longest phases are listed
    limits: List[Limit]
    notes: List[str]
    cause: Optional[Cause] = None
