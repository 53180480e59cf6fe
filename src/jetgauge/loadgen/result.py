"""What a load run found. `None` means unknown, or that it does not apply."""

from typing import Dict, List, Optional

import msgspec

WRONG_RESULTS = "wrong-results"
NO_WORK = "no-work"
MISSED_TARGET = "missed-target"
TOO_HOT = "too-hot"
NO_TEMPERATURE = "no-temperature"
LOW_MEMORY = "low-memory"
GPU_ERROR = "gpu-error"
INTERRUPTED = "interrupted"
REQUIREMENT = "requirement"
# Of a load that runs elsewhere: in another process, or on another board.
UNREACHABLE = "unreachable"
NOT_READY = "not-ready"
HUNG = "hung"
KILLED = "killed"
RESTARTED = "restarted"
LINK_LOST = "link-lost"
_NO_RESULT = (INTERRUPTED, UNREACHABLE, NOT_READY, HUNG, KILLED, RESTARTED, LINK_LOST)


class Failure(msgspec.Struct):
    reason: str  # one of the names above
    detail: str
    fix: str = ""

    @property
    def message(self) -> str:
        return f"{self.detail} {self.fix}".rstrip()

    def __str__(self) -> str:
        return f"FAILED ({self.reason}): {self.message}"


class PhaseResult(msgspec.Struct):
    name: str
    workload: str
    seconds: float  # without any time for which the process was suspended
    start_seconds: float = 0.0  # from the start of the first phase
    end_seconds: float = 0.0
    precision: Optional[str] = None
    size: Optional[str] = None  # the shape or the arrays that calibration chose
    target_busy_ratio: Optional[float] = None  # the mean, over ramps and pulses
    busy_ratio: Optional[float] = None  # by CUDA's timers, which run on through other programs' time slices
    gpu_utilization_ratio: Optional[float] = None  # the board's figure, which counts other programs too
    target_watts: Optional[float] = None  # the mean, once the loop has had time to settle
    settled_watts: Optional[float] = None  # the mean over that same time
    operation_unit: Optional[str] = None  # FLOP, OP (integer) or launch
    operations_per_second: Optional[float] = None
    bytes_per_second: Optional[float] = None
    cpu_busy_ratio: Optional[float] = None
    cpu_flops: Optional[float] = None
    watts: Optional[float] = None  # the whole module's, or a discrete card's
    operations_per_joule: Optional[float] = None
    bytes_per_joule: Optional[float] = None
    peak_celsius: Optional[float] = None  # the hottest sensor's
    throttling: Optional[List[str]] = None  # the causes seen; None where the board does not tell
    errors: Optional[int] = None  # wrong results; None where nothing was computed
    throttled_after_seconds: Dict[str, float] = {}  # when each of those causes was first seen, in the phase
    rate_lost_ratio: Optional[float] = None  # from its first seconds to its last, at a steady busy time


class Soak(msgspec.Struct):
    """What the longest steady phase says of the cooling."""

    phase: str
    seconds: float
    rate_lost_percent: Optional[float] = None
    end_celsius: Optional[float] = None
    celsius_per_minute: Optional[float] = None  # over the phase's last third
    steady_celsius: Optional[float] = None  # only if it had settled
    margin_celsius: Optional[float] = None  # the least distance to the throttle point, in that third
    ambient_celsius: Optional[float] = None
    celsius_per_watt: Optional[float] = None
    highest_ambient_celsius: Optional[float] = None


class LoadResult(msgspec.Struct):
    profile: str
    platform: str
    simulated: bool
    ok: bool
    started_at: Optional[float]  # Unix seconds
    phases: List[PhaseResult]
    failures: List[Failure]
    notes: List[str]
    profile_sha256: Optional[str] = None  # of all that it asked for, so that a rerun knows its own results
    throttled_after_seconds: Dict[str, float] = {}  # by cause, from the start of the first phase
    soak: Optional[Soak] = None

    @property
    def first_throttling_seconds(self) -> Optional[float]:
        return min(self.throttled_after_seconds.values(), default=None)

    @property
    def soak_phase(self) -> Optional[PhaseResult]:
        wanted = self.soak and (self.soak.phase, self.soak.seconds)
        return next((phase for phase in self.phases if (phase.name, phase.seconds) == wanted), None)

    @property
    def is_verified(self) -> bool:
        """Whether it computed anything that could have been wrong."""
        return any(phase.errors is not None for phase in self.phases)

    @property
    def is_conclusive(self) -> bool:
        """Whether it ran until it had passed or failed."""
        reasons = {failure.reason for failure in self.failures}
        return WRONG_RESULTS in reasons or reasons.isdisjoint(_NO_RESULT)

    @property
    def interrupted(self) -> bool:
        return any(failure.reason == INTERRUPTED for failure in self.failures)


class LoadAbortedError(Exception):
    """Ends a run early, or keeps it from starting. What it has measured so far is still reported."""

    def __init__(self, reason: str, detail: str, fix: str = "") -> None:
        self.failure = Failure(reason, detail, fix)
        super().__init__(self.failure.message)
