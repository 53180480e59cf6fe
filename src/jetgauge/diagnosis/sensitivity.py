"""The verdict by experiment: how much of a program's speed each clock buys.

If a share of the time follows a clock, one percent of that clock gives that share of a percent of speed. So
the sensitivities add up to about 1, and whatever is left follows the clocks that were not tried, or none.
"""

from __future__ import annotations

import math
from typing import Mapping, NamedTuple, Sequence

from jetgauge.diagnosis.assessment import Cause, Ruling, Verdict
from jetgauge.diagnosis.evidence import FED_FROM
from jetgauge.diagnosis.rules import ADVICE
from jetgauge.model.reading import IDLE_BELOW, is_capped
from jetgauge.support.spread import Spread, ratio

GPU_CLOCK, MEMORY_CLOCK, CPU_CLOCK = CLOCKS = ("gpu-clock", "memory-clock", "cpu-clock")
_VERDICTS = {GPU_CLOCK: Verdict.GPU_BOUND, MEMORY_CLOCK: Verdict.MEMORY_BOUND, CPU_CLOCK: Verdict.HOST_BOUND}
_CLEAR_LEAD = 4 / 3
_MOST_ERROR = 0.1  # of a sensitivity, unless the lead is far larger
_VARY_ALL = "Vary gpu-clock, memory-clock and cpu-clock together."


class Timing(NamedTuple):
    megahertz: float  # the ceiling
    speed: Spread


class Sensitivity(NamedTuple):
    value: float  # percent of speed for each percent of clock
    error: float | None
    from_megahertz: float
    to_megahertz: float


def sensitivity(top: Timing, lower: Sequence[Timing], used_megahertz: float | None) -> Sensitivity | None:
    """From the first ceiling below the clock that was used, which a governor may hold under the top."""
    for step in sorted(lower, reverse=True):
        gain = ratio(top.speed, step.speed)
        high = min(used_megahertz or math.inf, top.megahertz)
        if not is_capped(step.megahertz, high):
            if gain.value < 1.05 and step is not min(lower):
                continue
            high = top.megahertz  # the speed says that the ceiling mattered, or none of them does
        high = high if is_capped(high, top.megahertz) else top.megahertz
        span = math.log(high / step.megahertz)
        error = None if gain.error is None else gain.error / gain.value / span
        return Sensitivity(math.log(gain.value) / span, error, step.megahertz, high)
    return None


def ruling_of(found: Mapping[str, Sensitivity], busy: float | None) -> Ruling:
    """`busy` is the GPU's share of the whole time, with no clock lowered."""
    if not found:
        return Ruling(
            Verdict.UNDETERMINED, "No clock has sound runs both at its top and below.", "See the flags."
        )
    gains = ", ".join(f"{max(each.value, 0):.2f}% for the {clock}" for clock, each in found.items())
    reason = f"One percent more clock buys this much speed: {gains}."
    shares: dict[Verdict | None, float] = {
        _VERDICTS[clock]: max(each.value, 0) for clock, each in found.items()
    }
    rest = max(1 - sum(shares.values()), 0)
    owner = _owner_of_the_rest(shares, busy)
    shares[owner] = shares.get(owner, 0) + rest
    first, second = [*sorted(shares.values(), reverse=True), 0][:2]
    error = max(each.error or 0 for each in found.values())
    if error > _MOST_ERROR and first - second < 3 * error:
        return Ruling(
            Verdict.UNDETERMINED, f"{reason} The runs differ too much to rely on that.", "Give more --runs."
        )
    verdict = max(shares, key=shares.__getitem__) if first >= _CLEAR_LEAD * second else Verdict.MIXED
    if verdict is Verdict.MIXED and shares.get(None, 0) >= second:
        verdict = None
    if verdict is None:
        return Ruling(Verdict.UNDETERMINED, f"{reason} That leaves much of its time unexplained.", _VARY_ALL)
    if verdict is owner and rest > first / 2:
        waits = (
            "is busy all the same, so it waits for memory"
            if owner is Verdict.MEMORY_BOUND
            else "waits for work"
        )
        reason += f" The GPU {waits}."
    is_core = verdict is Verdict.HOST_BOUND and rest <= first / 2
    return Ruling(verdict, reason, ADVICE[verdict], Cause.CPU_CORE if is_core else None)


def _owner_of_the_rest(shares: Mapping[Verdict | None, float], busy: float | None) -> Verdict | None:
    """What the time that follows no tried clock is spent on, if there is evidence for any."""
    is_fed = busy is not None and busy >= FED_FROM
    if Verdict.GPU_BOUND not in shares:
        return None
    if Verdict.MEMORY_BOUND in shares:
        return None if is_fed else Verdict.HOST_BOUND
    if is_fed:
        return Verdict.MEMORY_BOUND
    # A GPU that rests for most of the time is not what the rest is spent on.
    return Verdict.HOST_BOUND if busy is not None and IDLE_BELOW <= busy < 1 - FED_FROM else None
