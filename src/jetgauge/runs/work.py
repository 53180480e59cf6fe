"""What a program got done, and what that cost: in all, and in each phase that it named."""

from typing import Dict, List, Mapping, NamedTuple, Optional, Tuple

import msgspec
import numpy as np

from jetgauge.diagnosis.assessment import Cause, Verdict
from jetgauge.diagnosis.phases import SHORTEST_SECONDS
from jetgauge.diagnosis.verdict import judge
from jetgauge.model import quantities as q
from jetgauge.model.trace import Trace, Values
from jetgauge.traces.energy import EnergyCurve, Stretches

MOST_DOUBT, _NOTED_DOUBT = 0.1, 0.03  # of a phase's energy
_AT_REST_BELOW = 0.01  # of the time busy
_CORE_AT_REST_BELOW = 0.3  # a Jetson's power is that of its CPU too
_WINDING_DOWN_SECONDS = 2.0  # after work, until the clocks and the power have fallen
_JUDGED_FROM_SECONDS = 1.0
_MEMORY_JUDGED_FROM_SECONDS = 2.5  # a Jetson's bandwidth figure still shows a seventh of what came before
_BY_MEMORY = (Verdict.GPU_BOUND, Verdict.MEMORY_BOUND, Verdict.MIXED)
_WHOLE_ROW = 0.9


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
    seconds: Optional[float] = None  # of a block of Python, whether or not rows cover them
    reported_by: Optional[str] = None  # the program whose own rates these are, which leave out its loading
    busy_ratios: Dict[str, Optional[float]] = {}  # the GPU's, in the stretch that each of those is of
    model_bytes_per_second: Optional[float] = None  # that the token rate needs
    model_bandwidth_ratio: Optional[float] = None
    idle_watts: Optional[float] = None  # if they were measured apart
    phases: Dict[str, NamedPhase] = {}

    @property
    def model_bandwidth_percent(self) -> Optional[float]:
        return self.model_bandwidth_ratio and round(100 * self.model_bandwidth_ratio, 2)

    @classmethod
    def of(cls, counts: Mapping[str, float], seconds: float, joules: Optional[float]) -> "Work":
        return cls(
            dict(counts),
            {name: count / seconds for name, count in counts.items() if seconds},
            {
                name: joules / count if joules is not None and count else None
                for name, count in counts.items()
            },
        )


class Marks(NamedTuple):
    """What a program said of one phase. The times are seconds from the start of the recording."""

    stretches: Stretches  # in any order
    counts: Dict[str, float]


def above_idle(joules: Optional[float], seconds: float, idle_watts: Optional[float]) -> Optional[float]:
    return None if joules is None or idle_watts is None else round(max(joules - idle_watts * seconds, 0), 3)


def resting_watts(trace: Trace) -> Optional[float]:
    """The usual power in the rows that are well clear of any work, if they add up to a few seconds."""
    at_rest = trace[q.GPU_UTILIZATION] < _AT_REST_BELOW
    if not trace.is_card:
        at_rest &= ~(trace[q.CPU_BUSIEST_CORE] >= _CORE_AT_REST_BELOW)
    worked_until = np.maximum.accumulate(np.where(at_rest, -np.inf, trace.ends))
    at_rest &= np.r_[at_rest[1:], True] & (trace.times >= worked_until + _WINDING_DOWN_SECONDS)
    at_rest &= np.isfinite(trace[q.POWER])
    is_enough = trace.lengths[at_rest].sum() >= _WINDING_DOWN_SECONDS
    return float(np.median(trace[q.POWER][at_rest])) if is_enough else None


def resolve(
    marks: Marks, rows: Trace, curve: EnergyCurve, changes: Values, idle_watts: Optional[float]
) -> NamedPhase:
    """`rows` are the shortest that the recording has, with their times from its start."""
    stretches = marks.stretches.joined()
    seconds = stretches.seconds
    joules, note = _energy(stretches, curve, changes)
    work = Work.of(marks.counts, seconds, joules)
    return NamedPhase(
        len(marks.stretches.starts),
        seconds,
        joules,
        above_idle(joules, seconds, idle_watts),
        *_verdict(stretches, rows),
        work.counts,
        work.per_second,
        work.joules_per,
        [note] if note else [],
    )


def _energy(stretches: Stretches, curve: EnergyCurve, changes: Values) -> Tuple[Optional[float], str]:
    if not curve.covers(stretches):
        return None, "Its energy is unknown, since the power was not known throughout."
    sensor = f"too short for the power sensor, which needs {curve.shortest_seconds:.2g} s"
    if stretches.seconds < curve.shortest_seconds:
        return None, f"It is {sensor}. Repeat it, back to back, under the same name."
    joules, doubt = curve.estimate(stretches, changes)
    if doubt > MOST_DOUBT * joules:
        return None, (
            "The power sensor is too slow to tell it from the work around it. "
            "Repeat it back to back, or put one phase around both."
        )
    is_noted = doubt > _NOTED_DOUBT * joules
    return joules, f"Its energy may be off by {doubt / joules:.0%}, for the work around it." * is_noted


def _verdict(stretches: Stretches, rows: Trace) -> Tuple[Verdict, Optional[Cause], str]:
    """From the rows that are the phase's own, and follow each other for long enough."""
    own = (
        stretches.seconds_until(rows.ends) - stretches.seconds_until(rows.times) >= _WHOLE_ROW * rows.lengths
    )
    own &= np.r_[False, own[:-1]]  # a burst's first row still shows some of what came before
    burst = np.cumsum(~own | rows.follows_gap)
    # Rows do not begin where a stretch does, so two rows' worth of it is lost.
    lasts = np.bincount(burst, rows.lengths * own)[burst] + 2 * (rows.step_seconds or 0)
    is_lagging = q.MEMORY_BANDWIDTH in rows.series
    for least in (_MEMORY_JUDGED_FROM_SECONDS,) * is_lagging + (_JUDGED_FROM_SECONDS,):
        kept = own & (lasts >= least)
        if not kept.any():
            continue
        # Each burst is set well apart, or it would be taken to go on from the one before.
        times = rows.times[kept] + 2 * SHORTEST_SECONDS * burst[kept]
        series = {quantity: values[kept] for quantity, values in rows.series.items()}
        found = judge(Trace(times - times[0], rows.lengths[kept], series, rows.subject))
        if not (is_lagging and least < _MEMORY_JUDGED_FROM_SECONDS and found.verdict in _BY_MEMORY):
            return found.verdict, found.cause, found.reason
    needed = _MEMORY_JUDGED_FROM_SECONDS if is_lagging else _JUDGED_FROM_SECONDS
    return Verdict.UNDETERMINED, None, f"It is too short for a verdict, which takes {needed:g} s on end."
