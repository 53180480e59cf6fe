"""The limits that a run hit. They are kept apart from the verdict: a GPU-bound run can also be too hot."""

from __future__ import annotations

import numpy as np

from jetgauge.diagnosis.assessment import Limit
from jetgauge.diagnosis.evidence import (
    BANDWIDTH_FREE_BELOW,
    FED_FROM,
    JETSON_HOT_FROM,
    SATURATED_FROM,
    rated_mhz,
    top_memory_hertz,
)
from jetgauge.model import quantities as q
from jetgauge.model.modules import maker_of
from jetgauge.model.reading import CAPPED_BELOW
from jetgauge.model.trace import Mask, Trace, Values
from jetgauge.support.units import CELSIUS, MEGAHERTZ

LOW_MEMORY_FROM = 0.9
HELD_DOWN_BELOW = 0.9  # of the ceiling in force
_CAPPED_FOR = 0.1  # of the working time
_FEWEST_ROWS = 5  # to tell a held clock from one that is still rising
_CARD_HOT_FROM = 83  # degrees: most cards begin to lower their clocks here, or a little above
_THROTTLING_FROM = 97  # every Jetson does, or is about to
_WANTS_ITS_CLOCK_FROM = 0.85  # of the time busy; a Jetson's governor aims at 70%
_CARD_HELD_BELOW = 0.7  # of its top clock: a GeForce's normal boost is 10 to 20% short of that

COOL_IT = "Improve the cooling: check the fan, its profile and the airflow."
_FOR_OVERCURRENT = (
    "`jetgauge doctor` names the alarm. oc3 counts the module's own spikes, which a lower power mode avoids; "
    "the others point to the supply."
)
_FOR_POWER = "The clock rises only with a higher limit ({}) or less power-hungry work."
_FOR_CAP = "`jetgauge doctor` on the board names what holds a clock down, and the command that lifts it."
_FOR_CARDS_CAP = "`nvidia-smi -q -d PERFORMANCE,CLOCK`, while the work runs, names what holds the clock down."
_FOR_OTHERS_CAP = (
    "See the system's power profile, and on a laptop its charger. `jetgauge doctor` shows the ceiling."
)


def find_limits(trace: Trace, working: Mask) -> list[Limit]:
    """`working` marks the rows in which the GPU had work. A slow clock at rest is no limit."""
    heat, power, overcurrent = _heat(trace), _power(trace, working), _overcurrent(trace)
    if not (heat or power):
        heat = _inferred_heat(trace, working)
        power = None if heat else _inferred_power(trace, working)
    caps = _low_ceilings(trace, working)
    if not (heat or power or overcurrent):
        caps = {**_held_clocks(trace, working), **caps}
    return [limit for limit in (heat, power, overcurrent, _cap(trace, caps), _low_memory(trace)) if limit]


def _known(values: Values) -> Values:
    known: Values = values[np.isfinite(values)]
    return known


def _heat(trace: Trace) -> Limit | None:
    throttled = trace.mean(trace[q.THERMAL_THROTTLED])
    if throttled:
        share = f"{throttled:.0%}" if throttled >= 0.01 else "under 1%"
        return Limit("heat", f"Heat lowered the clocks for {share} of the run.", COOL_IT)
    if (trace[q.THERMAL_HEADROOM] <= 0).any():
        return Limit("heat", "A sensor reached the temperature at which the clocks are lowered.", COOL_IT)
    return None


def _power_limit(trace: Trace, evidence: str) -> Limit:
    setting = "`power1_cap` or `power1_max` in its hwmon folder, or the system's power profile"
    how = setting if maker_of(trace.subject.gpu_name) else "`sudo nvidia-smi -pl WATTS`"
    return Limit("power", evidence, _FOR_POWER.format(how))


def _power(trace: Trace, working: Mask) -> Limit | None:
    throttled = trace.mean(trace[q.POWER_THROTTLED], working)
    if throttled is not None:
        evidence = f"The power limit lowered the clock for {throttled:.0%} of the working time."
        return _power_limit(trace, evidence) if throttled >= 0.05 else None
    limit = trace.mean(trace[q.POWER_LIMIT], working)
    if limit:
        share = trace.mean(trace[q.POWER] >= 0.97 * trace[q.POWER_LIMIT], working) or 0
        evidence = f"Power stood at the limit of {limit:.0f} W for {share:.0%} of the working time."
        return _power_limit(trace, evidence) if share >= 0.2 else None
    return None


def _inferred_heat(trace: Trace, working: Mask) -> Limit | None:
    if q.THERMAL_THROTTLED in trace.series or q.THERMAL_HEADROOM in trace.series:
        return None
    celsius = np.fmax(trace[q.TEMPERATURE], trace[q.HOTTEST]) if trace.is_jetson else trace[q.TEMPERATURE]
    clock, rated = trace[q.GPU_FREQUENCY], rated_mhz(trace)
    is_slow = clock < HELD_DOWN_BELOW * trace[q.GPU_FREQUENCY_MAX]
    if rated:  # a log that is hot throughout never shows the ceiling
        is_slow |= (clock < HELD_DOWN_BELOW * rated[0] * 1e6) & (celsius >= _THROTTLING_FROM)
    hot = working & is_slow & (trace[q.GPU_UTILIZATION] >= _WANTS_ITS_CLOCK_FROM)
    hot &= celsius >= (_CARD_HOT_FROM if trace.is_card else JETSON_HOT_FROM)
    if hot.sum() < _FEWEST_ROWS:
        return None
    evidence = (
        f"At {CELSIUS.brief(trace.mean(celsius, hot))} the busy GPU ran at only "
        f"{MEGAHERTZ.text(trace.mean(clock, hot))}, as it does when heat lowers the clock. "
        "Throttling itself was not logged."
    )
    return Limit("heat", evidence, COOL_IT)


def _held_rows(trace: Trace, working: Mask, below: float = HELD_DOWN_BELOW) -> Mask | None:
    """The rows in which a saturated GPU ran well below its ceiling, if that was the rule."""
    saturated = working & (trace[q.GPU_UTILIZATION] >= SATURATED_FROM)
    saturated &= trace[q.GPU_FREQUENCY] != 0  # it was switched off just when it was read
    held: Mask = saturated & (trace[q.GPU_FREQUENCY] < below * trace[q.GPU_FREQUENCY_MAX])
    return held if _is_the_rule(trace, held, saturated) else None


def _is_the_rule(trace: Trace, rows: Mask, among: Mask) -> bool:
    return bool(rows.sum() >= _FEWEST_ROWS) and (trace.mean(rows, among) or 0) >= 0.5


def _clock_text(trace: Trace, rows: Mask) -> str:
    hertz, ceiling = (trace.mean(trace[each], rows) or 0 for each in (q.GPU_FREQUENCY, q.GPU_FREQUENCY_MAX))
    return f"{hertz / 1e6:.0f} of {MEGAHERTZ.text(ceiling)}"


def _inferred_power(trace: Trace, working: Mask) -> Limit | None:
    """A card at its limit holds its power still by moving its clock. A capped clock does not move."""
    held = _held_rows(trace, working)
    is_logged = q.POWER_THROTTLED in trace.series or q.POWER_LIMIT in trace.series
    if held is None or not trace.is_card or is_logged:
        return None
    watts = _known(trace[q.POWER][held])
    if len(watts) < _FEWEST_ROWS:
        return None
    low, middle, high = np.percentile(watts, (25, 50, 75))
    slow, fast = np.percentile(trace[q.GPU_FREQUENCY][held], (25, 75))
    if high - low > 0.02 * middle or fast <= 1.01 * slow:
        return None
    evidence = (
        f"Power held at {middle:.0f} W while the clock moved around {_clock_text(trace, held)}, "
        "as it does at the power limit. The limit itself was not logged."
    )
    return _power_limit(trace, evidence)


def _overcurrent(trace: Trace) -> Limit | None:
    events = round(float(np.nansum(trace[q.OVERCURRENT_EVENTS])))
    evidence = f"Over-current or under-voltage events, each of which slows the clocks: {events}."
    return Limit("over-current", evidence, _FOR_OVERCURRENT) if events else None


def _low_ceilings(trace: Trace, working: Mask) -> dict[str, str]:
    """By the clock's name, as in `_held_clocks`."""
    caps = {}
    is_hot = (trace[q.THERMAL_THROTTLED] > 0) | (trace[q.TEMPERATURE] >= _THROTTLING_FROM)
    clocks = (("GPU", q.GPU_FREQUENCY_MAX), ("memory", q.MEMORY_FREQUENCY_MAX))
    for (name, quantity), rated in zip(clocks, rated_mhz(trace) or ()):
        ceilings = trace.cells(quantity)
        capped = working & (ceilings < CAPPED_BELOW * rated) & ~is_hot
        share = trace.mean(capped, working & np.isfinite(ceilings)) or 0
        if share >= _CAPPED_FOR:  # name the cap that stood longest, since a mean of several never existed
            distinct, places = np.unique(ceilings[capped], return_inverse=True)
            mhz = distinct[np.bincount(places, trace.lengths[capped]).argmax()]
            rating = f"{rated:.0f} MHz{'' if trace.subject.module else ' or more'}"
            when = f", for {share:.0%} of the working time" if share < 0.95 else ""
            caps[name] = f"The {name} clock was capped at {mhz:.0f} of its rated {rating}{when}."
    return caps


def _held_clocks(trace: Trace, working: Mask) -> dict[str, str]:
    """Clocks that stayed low though they were needed. A Jetson's governor often leaves the memory's so."""
    caps = {}
    boosts = trace.is_card or maker_of(trace.subject.gpu_name)
    held = _held_rows(trace, working, _CARD_HELD_BELOW if boosts else HELD_DOWN_BELOW)
    if held is not None:
        caps["GPU"] = f"The GPU was fully busy, but ran at only {_clock_text(trace, held)}."
    clock, top = trace[q.MEMORY_FREQUENCY], top_memory_hertz(trace)
    fed = working & (trace[q.GPU_UTILIZATION] >= FED_FROM)
    held = fed & (clock < HELD_DOWN_BELOW * top) & (trace[q.MEMORY_BANDWIDTH] >= BANDWIDTH_FREE_BELOW)
    if _is_the_rule(trace, held, fed):
        mhz = np.quantile(clock[held], 0.5, method="lower") / 1e6
        caps["memory"] = f"The memory was in heavy use, but ran at only {mhz:.0f} of {MEGAHERTZ.text(top)}."
    return caps


def _cap(trace: Trace, caps: dict[str, str]) -> Limit | None:
    advice = _FOR_CARDS_CAP if trace.is_card else _FOR_CAP
    advice = _FOR_OTHERS_CAP if maker_of(trace.subject.gpu_name) else advice
    return Limit("clock-cap", " ".join(caps.values()), advice) if caps else None


def _low_memory(trace: Trace) -> Limit | None:
    used, total = trace[q.MEMORY_USED], trace[q.MEMORY_TOTAL]
    full = (total > 0) & (used >= LOW_MEMORY_FROM * total)
    if not full.any():
        return None
    return Limit(
        "low-memory",
        f"Up to {used[full].max() / 2**20:.0f} of {total[full].max() / 2**20:.0f} MiB were in use. "
        "That is capacity, not bandwidth.",
        "Close other programs, or use a smaller model or batch, before allocations fail or swapping starts.",
    )
