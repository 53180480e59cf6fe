"""What a program got done, and what that cost: in all, and in each phase that it named."""

from typing import Dict, List, Optional

import msgspec

from jetgauge.diagnosis.assessment import Cause, Verdict


class NamedPhase(msgspec.Struct):
    """All the stretches of one name, added up."""

    times: int
    seconds: float
    energy_joules: Optional[float]
    energy_above_idle_joules: Optional[float]
    verdict: Verdict
    cause: Optional[Cause]
    reason: str
    counts: Dict[str, float]
    per_second: Dict[str, float]
    joules_per: Dict[str, Optional[float]]
    notes: List[str]


class Work(msgspec.Struct, omit_defaults=True):
    counts: Dict[str, float] = {}
    per_second: Dict[str, float] = {}
    joules_per: Dict[str, Optional[float]] = {}
    idle_watts: Optional[float] = None
    phases: Dict[str, NamedPhase] = {}
    notes: List[str] = []
