"""Turning scrapes into the rows of a Trace, without inventing any.

A row covers the time that ends at its scrape. Counters give its mean; gauges give their values at its end.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple, Sequence

import numpy as np
from numpy.typing import NDArray

from jetgauge.model.metrics import BY_SHORT_NAME
from jetgauge.model.trace import SIMULATED_SUFFIX, Quantity, Trace, Values
from jetgauge.traces import quantities
from jetgauge.traces.quantities import BUSY, OBSERVED, SNAPSHOT
from jetgauge.traces.scrapes import Key, Scrapes

_JITTER = 0.05  # of a step: times this close together are the same time
_SNAPSHOT_NOTE = "There are no busy-time counters, so gpuUtil is one snapshot a scrape and can miss bursts."


class Rows(NamedTuple):
    ends: Values  # the time at which each row ends
    series: dict[Quantity, Values]
    width: float | None  # the time that a row covers; unknown after a single scrape
    notes: list[str]


def is_coarser(step: float | None, spacing: float | None) -> bool:
    """Whether rows of this step are averages of scrapes, and not the scrapes themselves."""
    return step is not None and step > (spacing or 0) * (1 + _JITTER)


def build_rows(scrapes: Scrapes, gpu: str, start: float, end: float, step: float | None = None) -> Rows:
    """A row for each scrape after `start` and up to `end`, or their averages over a coarser `step`.

    Scrapes before `start` and after `end` supply the counters' values at the edges.
    """
    times = scrapes.times
    ends, width = times, scrapes.spacing
    step = step if is_coarser(step, scrapes.spacing) else None
    if step:
        ends, width = start + np.ceil(np.round(times - start, 4) / step - 1e-6) * step, step
    # What a counter gained across a gap belongs to no one row, unless that row holds the whole gap.
    counted = ~scrapes.follows_gap | (np.diff(ends, prepend=np.nan) == 0)
    inside = (times > start) & (times <= end)
    if len(times) > 1 and scrapes.has(OBSERVED, gpu):
        inside[0] = False  # the very first scrape ends no row: it gives the counters their starting values
    ends, row_of = np.unique(ends[inside], return_inverse=True)

    def total(values: Values) -> Values:
        values = values[inside]
        known = np.isfinite(values)
        sums = np.bincount(row_of[known], values[known], len(ends))
        return np.where(np.bincount(row_of[known], minlength=len(ends)), sums, np.nan)

    def mean(values: Values) -> Values:
        if len(ends) == len(row_of):
            return values[inside]
        return total(values) / total(np.where(np.isfinite(values), 1.0, np.nan))

    series = {quantity: mean(values) for quantity, values in quantities.gauges(scrapes, gpu).items()}
    notes = []
    if scrapes.has(BUSY, gpu) and scrapes.has(OBSERVED, gpu):
        busy, observed = _busy_and_observed(scrapes, gpu, counted)
        # Two scrapes within one of the sampler's ticks see the same counters. Its latest sample then stands.
        unmoved = counted & (np.diff(scrapes.get(OBSERVED, gpu), prepend=np.nan) == 0)
        snapshots = mean(np.where(unmoved, scrapes.get(SNAPSHOT, gpu), np.nan))
        if step:
            # A scrape's time that lies across two rows is shared between them.
            begins = np.where(counted, np.r_[times[:1], times[:-1]], times - (scrapes.spacing or 0))
            edges = np.array([ends - step, np.minimum(ends, end)])
            busy, observed = (_gained(edges, gains, begins, times) for gains in (busy, observed))
        else:
            busy, observed = busy[inside], observed[inside]
        shares = busy / np.where(observed > 1e-6, observed, np.nan)
        series[Quantity.GPU_UTILIZATION] = np.where(np.isnan(shares), snapshots, shares)
    elif scrapes.has(SNAPSHOT, gpu):
        series[Quantity.GPU_UTILIZATION] = mean(scrapes.get(SNAPSHOT, gpu))
        notes.append(_SNAPSHOT_NOTE)
    if alarms := scrapes.each(quantities.OVERCURRENT):
        gains = np.diff(list(alarms.values()), prepend=np.nan)
        series[Quantity.OVERCURRENT_EVENTS] = total(
            np.where(counted & (gains >= 0), gains, np.nan).sum(axis=0)
        )

    series = {quantity: values for quantity, values in series.items() if np.isfinite(values).any()}
    measured = np.zeros(len(ends), dtype=bool)
    for values in series.values():
        measured |= np.isfinite(values)
    return Rows(ends[measured], {name: values[measured] for name, values in series.items()}, width, notes)


def _gained(edges: Values, gains: Values, begins: Values, ends: Values) -> Values:
    """The gain between each pair of edges, taking each scrape's as steady from its begin to its end."""
    totals = np.repeat(np.r_[0, np.nancumsum(gains)], 2)[1:-1]
    knots = np.column_stack([begins, ends]).ravel()
    edges, knots = (np.round(times - ends[0], 5) for times in (edges, knots))  # Unix times lack the digits
    before, after = np.interp(edges, knots, totals)
    gained: Values = after - before
    return gained


def _busy_and_observed(scrapes: Scrapes, gpu: str, counted: NDArray[np.bool_]) -> tuple[Values, Values]:
    """The seconds that each counter gained since the scrape before, where both can be trusted."""
    counters = np.array([scrapes.get(BUSY, gpu), scrapes.get(OBSERVED, gpu)])
    gains = np.where(counted, np.diff(counters, prepend=np.nan), np.nan)
    # A restarted exporter counts from zero, so if it is younger than one scrape its totals are the gains,
    # unless it saw too little of that time to speak for it.
    restarted = (np.diff(counters, prepend=np.nan) < 0).any(axis=0)
    spacing = scrapes.spacing or 0
    young = (spacing / 2 <= counters[1]) & (counters[1] <= spacing * (1 + _JITTER))
    busy, observed = np.where(restarted, np.where(young, counters, np.nan), gains)
    sound = (observed > 0) & (busy >= 0) & (busy <= observed * (1 + _JITTER))
    return np.where(sound, np.minimum(busy, observed), np.nan), np.where(sound, observed, np.nan)


def assemble(parts: Sequence[Rows], keys: Iterable[Key], gpu: str) -> Trace:
    """The Trace of consecutive rows, described by the info metrics among `keys`."""
    parts = [part for part in parts if len(part.ends)]
    if not parts:
        return _described(Trace(np.empty(0), {}), keys, gpu)
    ends = np.concatenate([part.ends for part in parts])
    series = {
        quantity: np.concatenate([part.series.get(quantity, part.ends * np.nan) for part in parts])
        for quantity in Quantity
        if any(quantity in part.series for part in parts)
    }
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    step = _round_step(max(parts, key=lambda part: len(part.ends)).width or 0.0)
    trace = Trace(_tidy(ends - ends[0], step), series, notes=notes)
    trace.started_at, trace.step_seconds = float(ends[0] - step), step or None
    return _described(trace, keys, gpu)


def _round_step(width: float) -> float:
    """The interval that was configured, from one that was measured."""
    rounded = float(f"{width:.2g}")
    return rounded if abs(rounded - width) <= min(0.01 * width, 0.02) else round(width, 3)


def _tidy(times: Values, step: float) -> Values:
    """Scrapes come a few milliseconds early or late, which is no reason to write 2.003."""
    if not step:
        return times
    on_grid = np.round(times / step) * step
    near = np.abs(times - on_grid) <= min(_JITTER * step, 0.05)
    tidied: Values = np.where(near, on_grid, times).round(3)
    return tidied if np.all(np.diff(tidied) > 0) else times


def _described(trace: Trace, keys: Iterable[Key], gpu: str) -> Trace:
    facts: dict[tuple[str, str], dict[str, None]] = {}  # the values of each label, in the order they came
    for name, values in keys:
        labels = dict(zip(BY_SHORT_NAME[name].labels, values))
        if name in quantities.INFO_METRICS and labels.get("gpu", gpu) == gpu:
            for label, value in labels.items():
                facts.setdefault((name, label), {})[value] = None

    def fact(name: str, label: str, subject: str = "") -> str | None:
        values = [value for value in facts.get((name, label), ()) if value]
        if len(values) > 1 and subject:
            trace.notes.append(f"The {subject} changed during this time: {', then '.join(values)}.")
        return ", then ".join(values) or None

    trace.platform = fact(quantities.BOARD_INFO, "platform", "platform") or trace.platform
    if "true" in facts.get((quantities.BOARD_INFO, "simulated"), ()) and not trace.simulated:
        trace.platform += SIMULATED_SUFFIX
    trace.module = fact(quantities.BOARD_INFO, "module")
    trace.gpu_name = fact(quantities.GPU_INFO, "name")
    trace.power_mode = fact(quantities.POWER_MODE_INFO, "mode", "power mode")
    return trace
