"""The limits that a run hit. They are kept apart from the verdict: a GPU-bound run can also be too hot."""

from __future__ import annotations

import numpy as np

from jetgauge.diagnosis.assessment import Limit
from jetgauge.diagnosis.bottleneck import (
    BANDWIDTH_BOUND_FROM,
    FED_FROM,
    LOWEST_MEMORY_CEILING_HERTZ,
    SATURATED_FROM,
)
from jetgauge.model import quantities as q
from jetgauge.model.modules import module_named
from jetgauge.model.quantities import Quantity
from jetgauge.model.reading import CAPPED_BELOW
from jetgauge.model.trace import Mask, Trace, Values

LOW_MEMORY_FROM = 0.9
HELD_DOWN_BELOW = 0.9  # of the ceiling in force
_CAPPED_FOR = 0.1  # of the working time
_FEWEST_ROWS = 5  # to tell a held clock from one that is still rising

COOL_IT = "Improve the cooling: check the fan, its profile and the airflow."
SPARE_THE_SUPPLY = "Use the recommended power supply, unplug USB loads, or choose a lower power mode."
_FOR_POWER = (
    "The clock rises only with a higher limit (`sudo nvidia-smi -pl WATTS`) or less power-hungry work."
)
_FOR_CAP = "Run `jetgauge doctor` on that machine: it names the cause, and the command that lifts it."


def find_limits(trace: Trace, working: Mask) -> list[Limit]:
    """`working` marks the rows in which the GPU had work. A slow clock at rest is no limit."""
    heat = _heat(trace)
    power = _power(trace, working, may_infer=heat is None)
    overcurrent = _overcurrent(trace)
    cap = _low_ceiling(trace, working)
    if not (cap or heat or power or overcurrent):
        cap = _held_clock(trace, working) or _held_memory_clock(trace, working)
    return [limit for limit in (heat, power, overcurrent, cap, _low_memory(trace)) if limit]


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


def _power(trace: Trace, working: Mask, *, may_infer: bool) -> Limit | None:
    throttled = trace.mean(trace[q.POWER_THROTTLED], working)
    if throttled is not None:
        evidence = f"The power limit lowered the clock for {throttled:.0%} of the working time."
        return Limit("power", evidence, _FOR_POWER) if throttled >= 0.05 else None
    limit = trace.mean(trace[q.POWER_LIMIT], working)
    if limit:
        share = trace.mean(trace[q.POWER] >= 0.97 * trace[q.POWER_LIMIT], working) or 0
        evidence = f"Power stood at the limit of {limit:.0f} W for {share:.0%} of the working time."
        return Limit("power", evidence, _FOR_POWER) if share >= 0.2 else None
    return _inferred_power(trace, working) if may_infer else None


def _held_rows(trace: Trace, working: Mask) -> Mask | None:
    """The rows in which a saturated GPU ran well below its ceiling, if that was the rule."""
    saturated = working & (trace[q.GPU_UTILIZATION] >= SATURATED_FROM)
    slow = trace[q.GPU_FREQUENCY] < HELD_DOWN_BELOW * trace[q.GPU_FREQUENCY_MAX]
    held: Mask = saturated & slow
    return held if _is_the_rule(trace, held, saturated) else None


def _is_the_rule(trace: Trace, rows: Mask, among: Mask) -> bool:
    return bool(rows.sum() >= _FEWEST_ROWS) and (trace.mean(rows, among) or 0) >= 0.5


def _clock_text(
    trace: Trace, rows: Mask, clock: Quantity = q.GPU_FREQUENCY, ceiling: Quantity = q.GPU_FREQUENCY_MAX
) -> str:
    return (
        " of ".join(f"{(trace.mean(trace[each], rows) or 0) / 1e6:.0f}" for each in (clock, ceiling)) + " MHz"
    )


def _inferred_power(trace: Trace, working: Mask) -> Limit | None:
    """A card at its limit holds its power still by moving its clock. A capped clock does not move."""
    held = _held_rows(trace, working)
    if held is None or not np.isfinite(trace[q.MEMORY_BUSY]).any():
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
    return Limit("power", evidence, _FOR_POWER)


def _overcurrent(trace: Trace) -> Limit | None:
    events = round(float(np.nansum(trace[q.OVERCURRENT_EVENTS])))
    evidence = f"Over-current or under-voltage events, each of which slows the clocks: {events}."
    return Limit("over-current", evidence, SPARE_THE_SUPPLY) if events else None


def _low_ceiling(trace: Trace, working: Mask) -> Limit | None:
    module = module_named(trace.subject.module)
    if module is None:
        return None
    caps = []
    for name, quantity, rated_mhz in (
        ("GPU", q.GPU_FREQUENCY_MAX, module.gpu_mhz),
        ("memory", q.MEMORY_FREQUENCY_MAX, module.memory_mhz),
    ):
        ceilings = trace.cells(quantity)
        capped = working & (ceilings < CAPPED_BELOW * rated_mhz) & ~(trace[q.THERMAL_THROTTLED] > 0)
        share = trace.mean(capped, working & np.isfinite(ceilings)) or 0
        if share >= _CAPPED_FOR:  # name the cap that stood longest, since a mean of several never existed
            distinct, places = np.unique(ceilings[capped], return_inverse=True)
            mhz = distinct[np.bincount(places, trace.lengths[capped]).argmax()]
            when = f", for {share:.0%} of the working time" if share < 0.95 else ""
            caps.append(f"The {name} clock was capped at {mhz:.0f} of its rated {rated_mhz:.0f} MHz{when}.")
    return Limit("clock-cap", " ".join(caps), _FOR_CAP) if caps else None


def _held_clock(trace: Trace, working: Mask) -> Limit | None:
    held = _held_rows(trace, working)
    if held is None:
        return None
    return Limit("clock-cap", f"Though saturated, the GPU ran at {_clock_text(trace, held)}.", _FOR_CAP)


def _held_memory_clock(trace: Trace, working: Mask) -> Limit | None:
    """The governor should raise a memory clock that is so well used. At its idle steps, any share is high."""
    clock, ceiling = trace[q.MEMORY_FREQUENCY], trace[q.MEMORY_FREQUENCY_MAX]
    fed = working & (trace[q.GPU_UTILIZATION] >= FED_FROM)
    slow = (clock >= LOWEST_MEMORY_CEILING_HERTZ) & (clock < HELD_DOWN_BELOW * ceiling)
    held = fed & slow & (trace[q.MEMORY_BANDWIDTH] >= BANDWIDTH_BOUND_FROM)
    if not _is_the_rule(trace, held, fed):
        return None
    stayed = _clock_text(trace, held, q.MEMORY_FREQUENCY, q.MEMORY_FREQUENCY_MAX)
    return Limit("clock-cap", f"Though much used, the memory ran at {stayed}.", _FOR_CAP)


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
