"""What a long, steady load says of a board's cooling."""

from __future__ import annotations

import numpy as np

from jetgauge.loadgen.profile import Profile
from jetgauge.loadgen.result import LoadResult, Soak
from jetgauge.model import quantities as q
from jetgauge.model.trace import Mask, Trace

_LEAST_SECONDS = 30.0  # of the last third, to tell a trend from a sensor's steps
_SETTLED_PER_MINUTE, _SETTLED_WITHIN = 0.5, 2.0  # degrees
_LONGEST_LAG_SECONDS = 1800.0  # of a large heat sink
_KNOWN_FOR = 0.8  # of that third


def soak_of(
    result: LoadResult, profile: Profile, trace: Trace, offset_seconds: float, ambient_celsius: float | None
) -> Soak | None:
    """Of the longest steady phase that ran, and the last of those. `offset_seconds` is of the first row."""
    steady = [
        (round(phase.seconds), number)
        for number, (phase, planned) in enumerate(zip(result.phases, profile.schedule))
        if planned.is_steady and planned.workload != "idle"
    ]
    if not steady:
        return None
    phase = result.phases[max(steady)[1]]
    soak = Soak(phase.name, phase.seconds, ambient_celsius=ambient_celsius)
    if phase.rate_lost_ratio is not None:
        soak.rate_lost_percent = round(100 * phase.rate_lost_ratio, 1) + 0.0
    end, seconds = phase.end_seconds - offset_seconds, phase.seconds / 3
    rows: Mask = trace.overlaps(end - seconds, end) >= 0.9 * trace.lengths
    earlier: Mask = trace.overlaps(end - 2 * seconds, end - seconds) >= 0.9 * trace.lengths
    _add_temperatures(soak, trace, rows, earlier, seconds)
    if ambient_celsius is not None and soak.steady_celsius and soak.steady_celsius > ambient_celsius:
        if watts := trace.mean(trace[q.POWER], rows):
            soak.celsius_per_watt = float(f"{(soak.steady_celsius - ambient_celsius) / watts:.3g}")
        # Throttling holds the temperature, and so hides by how much the room is too warm.
        was_throttled = (trace[q.THERMAL_THROTTLED][rows] > 0).any()
        if soak.margin_celsius and soak.margin_celsius > 0 and not was_throttled:
            soak.highest_ambient_celsius = round(ambient_celsius + soak.margin_celsius, 1)
    return soak


def _add_temperatures(soak: Soak, trace: Trace, rows: Mask, earlier: Mask, seconds: float) -> None:
    """`rows` are those of the last third, and `earlier` those of the one before."""
    headroom = trace[q.THERMAL_HEADROOM][rows]
    if np.isfinite(headroom).any():
        soak.margin_celsius = round(float(np.nanmin(headroom)), 1)
    # The machine's hottest sensor may be another card's.
    celsius = trace[q.TEMPERATURE if q.TEMPERATURE in trace.series or trace.is_card else q.HOTTEST]
    known = rows & np.isfinite(celsius)
    if not known.any():
        return
    soak.end_celsius = round(float(celsius[known][-1]), 1)
    if seconds < _LEAST_SECONDS or trace.lengths[known].sum() < _KNOWN_FOR * seconds:
        return
    per_second = float(np.polyfit(trace.times[known], celsius[known], 1)[0])
    soak.celsius_per_minute = round(60 * per_second, 2) + 0.0
    # A temperature has its trend times its time constant still to go. That shows in how the trend dies down.
    before = earlier & np.isfinite(celsius)
    slowing = (
        np.polyfit(trace.times[before], celsius[before], 1)[0] / per_second
        if before.sum() > 2 and per_second
        else 0
    )
    lag = min(seconds / np.log(slowing), _LONGEST_LAG_SECONDS) if slowing > 1 else _LONGEST_LAG_SECONDS
    if abs(60 * per_second) <= _SETTLED_PER_MINUTE and abs(max(lag, seconds) * per_second) <= _SETTLED_WITHIN:
        soak.steady_celsius = round(trace.mean(celsius, known) or 0, 1)
