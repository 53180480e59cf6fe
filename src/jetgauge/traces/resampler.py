"""Turning scrapes into the rows of a Trace. `record` and `export` both come through here.

A scrape speaks for the time since the one before it. Counters give that time's mean utilization and power,
however many scrapes were lost in between, and the other figures are taken as they stood at its end:

    scrape at       0     1                 4     5               9    10
    observed       50    51                54    55             0.5   1.5      the exporter restarted
    rows            |--1--|--------3--------|--1--|     gap     |0.5|--1--|
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from jetgauge.model import quantities as q
from jetgauge.model.metrics import BY_SHORT_NAME
from jetgauge.model.quantities import Quantity
from jetgauge.model.trace import Mask, Subject, Trace, Values, accrued, is_outage, row_spacing, without_gaps
from jetgauge.traces import events
from jetgauge.traces.scrapes import BUSY, OBSERVED, SNAPSHOT, Scrapes

# For each metric of power, the counter of its energy and that counter's age.
_ENERGY = {
    "board_power_watts": ("board_energy_joules_total", "board_energy_age_seconds"),
    "gpu_power_watts": ("gpu_energy_joules_total", "gpu_energy_age_seconds"),
}
_INFO = ("board_info", "gpu_info", "power_mode_info")
_COUNTERS = (BUSY, OBSERVED, *sum(_ENERGY.values(), ()))
METRICS = tuple(sorted({*q.metrics_of(q.COLUMNS), *_COUNTERS, *_INFO, "clocks_pinned", *events.METRICS}))

JITTER = 0.05  # of a step: times this close together are the same time
_SAMPLE_AGE_SECONDS = 1.2  # by which the counters that a scrape sees may trail it
_SLIVER = 0.1  # of a step: a last row that is shorter joins the one before it
_TICK = 1e-4  # seconds that Unix times can still tell apart, with room to spare
_SNAPSHOT_NOTE = "There are no busy-time counters, so gpuUtil is one snapshot a scrape and can miss bursts."


class Rows(NamedTuple):
    begins: Values
    lengths: Values
    series: dict[Quantity, Values]
    facts: dict[str, list[str]]  # the values of each label of the info metrics, in the order they came
    notes: list[str]
    signals: events.StateChanges  # at the pace of the scrapes, whatever the step


class _Spans(NamedTuple):
    """The time that each scrape speaks for, and what the GPU's counters gained in it."""

    lengths: Values
    follows_on: Mask  # from the scrape before, with no gap or restart
    restarted: Mask
    busy: Values
    observed: Values


def build_rows(
    scrapes: Scrapes, start: float, end: float, step: float | None = None, within: Sequence[float] = ()
) -> Rows:
    """A row for each scrape after `start` and up to `end`, or for each `step` from `start` on.

    Of a long range, only the rows that end `within` two times are built. Scrapes around those supply the
    counters' values at the edges.
    """
    times, spans = scrapes.times, _spans(scrapes)
    outages = is_outage(spans.lengths)
    # An outage's mean says nothing of a part of it.
    reach = row_spacing(times) or 0
    lengths = np.where(outages & ((times - spans.lengths < start - reach) | (times > end)), 0, spans.lengths)
    series = {quantity: np.where(outages, np.nan, scrapes.quantity(quantity)) for quantity in q.COLUMNS}
    series[q.GPU_FREQUENCY_MAX] = _mode_ceiling(scrapes, series)
    series[q.GPU_UTILIZATION], weights = _utilization(scrapes, spans)
    counted_watts = _counted_watts(scrapes, spans)
    series[q.POWER] = np.where(np.isnan(counted_watts), series[q.POWER], counted_watts)
    alarms = np.diff(scrapes.quantity(q.OVERCURRENT_EVENTS), prepend=np.nan)
    series[q.OVERCURRENT_EVENTS] = np.where(spans.follows_on & (alarms >= 0), alarms, np.nan)
    series = {quantity: values for quantity, values in series.items() if np.isfinite(values).any()}

    after, until = within or (start, end)
    facts = _facts(scrapes, (times > after) & (times <= until + (reach if step else 0)))
    spoken = lengths > 10 * _TICK
    signals = _signals(scrapes, spans, series, outages, spoken & (times > after) & (times <= until))
    times, lengths, weights = times[spoken], lengths[spoken], weights[spoken]
    series = {quantity: values[spoken] for quantity, values in series.items()}
    begins, kept = times - lengths, (times > after) & (times <= until)
    if step and len(times):
        steps = _Steps(times, lengths, start, end, step)
        series = {
            quantity: steps.total(values)
            if quantity is q.OVERCURRENT_EVENTS
            else steps.mean(values, weights if quantity is q.GPU_UTILIZATION else lengths)
            for quantity, values in series.items()
        }
        begins, lengths = steps.begins, steps.lengths
        kept = (lengths > 10 * _TICK) & (steps.ends > after + _TICK) & (steps.ends <= until + _TICK)
    notes = [_SNAPSHOT_NOTE] * (scrapes.has(SNAPSHOT, scrapes.gpu) and not scrapes.has(OBSERVED, scrapes.gpu))
    series = {quantity: values[kept] for quantity, values in series.items()}
    return Rows(begins[kept], lengths[kept], series, facts, notes, signals)


def _signals(
    scrapes: Scrapes, spans: _Spans, series: dict[Quantity, Values], outages: Mask, kept: Mask
) -> events.StateChanges:
    begins = scrapes.times - spans.lengths
    columns = {quantity: series[quantity][kept] for quantity in events.COLUMNS if quantity in series}
    # What is first seen after an outage may have begun at any time in it, so it counts from its end.
    seen_at = np.where(outages, scrapes.times, begins)
    return {
        **events.row_signals(begins[kept], spans.lengths[kept], columns, outages[kept]),
        **events.scrape_signals(scrapes, seen_at, kept, spans.restarted),
    }


def _counters(scrapes: Scrapes) -> tuple[Values, Values, Values]:
    """The busy and observed seconds, their gains since the scrape before, and the time since then."""
    totals = np.array([scrapes.get(BUSY, scrapes.gpu), scrapes.get(OBSERVED, scrapes.gpu)])
    return totals, np.diff(totals, prepend=np.nan), np.diff(scrapes.times, prepend=np.nan)


def _slack(steps: Values) -> Values:
    return _SAMPLE_AGE_SECONDS + 0.02 * steps


def _spans(scrapes: Scrapes) -> _Spans:
    totals, gains, steps = _counters(scrapes)
    # The very first scrape gives counters their starting values. Without counters it is a sample like any.
    opening = 0.0 if scrapes.has(OBSERVED, scrapes.gpu) else row_spacing(scrapes.times) or 1.0
    usual = np.r_[opening, without_gaps(steps[1:])][: len(steps)]
    went_back, is_young = (gains < 0).any(axis=0), totals[1] <= steps + _slack(steps)
    restarted = went_back & is_young  # a new exporter counts from zero, so its totals say when it began
    missed = steps - gains[1]
    follows_on = np.where(np.isnan(missed), usual == steps, np.abs(missed) <= _slack(steps)) & ~went_back
    # The source was out for a part of the time. Of a young exporter, that cannot be told from a restart.
    in_part = (missed > _slack(steps)) & ~went_back
    seen = np.where(restarted, totals, np.where(follows_on | (in_part & ~is_young), gains, np.nan))
    lengths = np.where(follows_on, steps, np.where(in_part, np.fmin(gains[1], usual), usual))
    lengths = np.where(np.isnan(seen[1]) | follows_on, lengths, np.minimum(seen[1], steps))
    return _Spans(lengths, follows_on, restarted, *seen)


def mixes_two_boards(scrapes: Scrapes, start: float, end: float) -> bool:
    """One exporter's counters can fall only to where a restart leaves them, and rise only as time passes."""
    totals, gains, steps = _counters(scrapes)
    inside, most = (scrapes.times > start) & (scrapes.times <= end), steps + _slack(steps)
    falls = np.sum(inside & (gains < 0).any(axis=0) & (totals[1] > most))
    return bool(falls >= 3 or (falls and np.any(inside & (gains > most).any(axis=0))))


def _utilization(scrapes: Scrapes, spans: _Spans) -> tuple[Values, Values]:
    """Each scrape's share, and the seconds that it was seen for."""
    snapshots = scrapes.quantity(q.GPU_UTILIZATION)
    if not scrapes.has(OBSERVED, scrapes.gpu):
        return snapshots, spans.lengths
    sound = (spans.observed > 0) & (spans.busy <= spans.observed * (1 + JITTER))
    shares = np.minimum(spans.busy / np.where(sound, spans.observed, np.nan), 1)
    # Two scrapes within one of the sampler's ticks see the same counters. Its latest sample then stands.
    return np.where(spans.observed == 0, snapshots, shares), np.where(sound, spans.observed, _TICK**2)


def _counted_watts(scrapes: Scrapes, spans: _Spans) -> Values:
    """Mean power by the energy counter, which misses no burst and has no lag. Unknown where it is."""
    for pick in q.POWER.picks:
        labels = [scrapes.gpu] * len(BY_SHORT_NAME[pick.metric].labels)
        counter, age = (scrapes.get(name, *labels) for name in _ENERGY[pick.metric])
        is_reported = scrapes.has(pick.metric, *labels) or np.isfinite(counter).any()
        if is_reported and pick.on_card in (None, scrapes.is_card):
            break
    else:
        return scrapes.unknown()
    # A value that is seen again was not read again, since a running GPU never draws nothing.
    places = np.flatnonzero(np.isfinite(counter) & (np.diff(counter, prepend=np.nan) != 0))
    if len(places) < 2:
        return scrapes.unknown()
    times = scrapes.times - scrapes.times[0]
    reached = np.maximum.accumulate((times - np.nan_to_num(age))[places])
    breaks = np.cumsum(~spans.follows_on | np.isnan(counter))[places]
    later, gains = places[1:], np.diff(counter[places])
    anew = spans.restarted[later] & (gains < 0)
    begins = np.where(anew, np.maximum((times - spans.lengths)[later], reached[:-1]), reached[:-1])
    sound = (anew | ((np.diff(breaks) == 0) & (gains > 0))) & (reached[1:] - begins > _TICK)
    if not sound.any():
        return scrapes.unknown()
    begins, ends, gains = begins[sound], reached[1:][sound], np.where(anew, counter[later], gains)[sound]
    joules, seconds = (
        accrued(times, begins, ends, each) - accrued(times - spans.lengths, begins, ends, each)
        for each in (gains, ends - begins)
    )
    return joules / np.where(seconds > _TICK, seconds, np.nan)


def _mode_ceiling(scrapes: Scrapes, series: dict[Quantity, Values]) -> Values:
    """The highest ceiling that each power mode is seen to allow. One that heat may have lowered is none."""
    ceilings = series[q.GPU_FREQUENCY_MAX]
    is_hot = (series[q.THERMAL_THROTTLED] > 0) | (series[q.THERMAL_HEADROOM] <= 0)
    is_stated = np.isfinite(scrapes.get("gpu_frequency_mode_max_hertz", scrapes.gpu))
    sure = np.where(is_hot & ~is_stated & (not scrapes.is_card), np.nan, ceilings)
    modes = np.zeros(len(ceilings), np.intp)
    for number, present in enumerate(scrapes.each("power_mode_info").values(), 1):
        modes[present > 0] = number
    # The mode's name and its ceiling do not change in the same instant.
    changes = np.flatnonzero(np.diff(modes))
    changing = np.isin(np.arange(len(modes)), changes[:, None] + np.arange(-1, 3))
    highest = np.full(modes.max(initial=0) + 1, np.nan)
    for mode in np.unique(modes):
        highest[mode] = np.fmax.reduce(sure[(modes == mode) & ~changing], initial=np.nan)
    return np.where(changing | np.isnan(ceilings), sure, highest[modes])


class _Steps:
    """Rows on a grid. Each takes its part of every scrape's time."""

    def __init__(self, times: Values, lengths: Values, start: float, end: float, step: float) -> None:
        self._ends, self._lengths = np.round(times - start, 5), lengths
        self._begins = np.round(times - lengths - start, 5)
        last = min(end - start, self._ends[-1])
        grid = np.arange(max(self._begins[0] // step, 0), last / step + 1) * step
        grid = grid[(grid < last - _SLIVER * step) | (grid == grid[:1])]
        # A time that one scrape speaks for is not cut into many rows, which would all be copies.
        long = lengths > (2 + JITTER) * step
        holder = np.searchsorted(self._ends, grid).clip(max=len(times) - 1)
        grid = grid[~(long[holder] & (self._begins[holder] < grid) & (grid > 0))]
        edges = np.unique(np.round(np.r_[grid, last, self._begins[long], self._ends[long]], 5))
        self._edges: Values = edges.astype(float)[(edges >= 0) & (edges <= last + _TICK)]
        self.lengths = self._shared(lengths)
        first = np.searchsorted(self._ends, self._edges[:-1] + _TICK).clip(max=len(times) - 1)
        final = np.searchsorted(self._begins, self._edges[1:] - _TICK) - 1
        self.begins = start + np.maximum(self._edges[:-1], self._begins[first])
        self.ends = start + np.minimum(self._edges[1:], self._ends[final])

    def mean(self, values: Values, weights: Values) -> Values:
        known = np.isfinite(values)
        weight = self._shared(weights * known)
        is_known = self._shared(self._lengths * known) > _TICK
        return self._shared(np.where(known, values, 0) * weights) / np.where(is_known, weight, np.nan)

    def total(self, counts: Values) -> Values:
        """Whole events go to the row in which they were seen."""
        known = np.isfinite(counts)
        bins = np.searchsorted(self._edges, self._ends[known] - _TICK)
        sums, seen = (np.bincount(bins, each, len(self._edges) + 1)[1:-1] for each in (counts[known], None))
        return np.where(seen, sums, np.nan)

    def _shared(self, gains: Values) -> Values:
        return np.diff(accrued(self._edges, self._begins, self._ends, gains))


def _facts(scrapes: Scrapes, inside: Mask) -> dict[str, list[str]]:
    present = [
        (int(np.argmax(seen)), dict(zip(BY_SHORT_NAME[name].labels, labels)))
        for name in _INFO
        for labels, values in scrapes.each(name).items()
        if (seen := inside & (values > 0)).any()
    ]
    facts: dict[str, list[str]] = {}
    for _, labels in sorted(present, key=lambda pair: pair[0]):
        for label, value in labels.items() if labels.get("gpu", scrapes.gpu) == scrapes.gpu else ():
            facts.setdefault(label, []).append(value)
    pinned = scrapes.get("clocks_pinned")[inside]
    facts["pinned"] = [str(value > 0) for value in np.unique(pinned[np.isfinite(pinned)])]
    return facts


def assemble(parts: Sequence[Rows], gpu: str) -> Trace:
    """The Trace of consecutive rows. It takes their series from them, so that none is held twice."""
    signals = [part.signals for part in parts]
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    subject = _subject(parts, gpu, notes)
    parts = [part for part in parts if len(part.begins)]
    if not parts:
        return Trace(np.empty(0), np.empty(0), {}, subject)
    begins, lengths = (np.concatenate(each) for each in zip(*(part[:2] for part in parts)))
    first = float(begins[0])
    times, lengths = _tidy(begins - first, lengths)
    series = {
        quantity: np.concatenate([part.series.pop(quantity, part.begins * np.nan) for part in parts])
        for quantity in q.COLUMNS
        if any(np.isfinite(part.series[quantity]).any() for part in parts if quantity in part.series)
    }
    trace = Trace(times, lengths, series, subject, first, notes=notes)
    trace.events = events.events_of(signals, first)
    return trace.round_as_written()


def _tidy(times: Values, lengths: Values) -> tuple[Values, Values]:
    """Scrapes come a few milliseconds early or late, which is no reason to write 2.003."""
    usual = float(np.median(lengths))
    step = float(f"{usual:.2g}")
    edges = np.array([times, times + lengths])
    if abs(step - usual) <= min(0.01 * usual, 0.02):
        on_grid = np.round(edges / step) * step
        near = np.abs(edges - on_grid) <= min(JITTER * step, 0.05)
        near[1, -1] &= abs(lengths[-1] - step) <= 0.01 * step  # a recording ends when it ends
        tidied = np.where(near, on_grid, edges)
        edges = tidied if np.all(tidied[1] - tidied[0] > 10 * _TICK) else edges
    edges = edges.round(3)
    return edges[0], np.round(edges[1] - edges[0], 3)


def _subject(parts: Sequence[Rows], gpu: str, notes: list[str]) -> Subject:
    def values(label: str) -> list[str]:
        return list(
            dict.fromkeys(filter(None, (each for part in parts for each in part.facts.get(label, ()))))
        )

    def fact(label: str, name: str = "") -> str | None:
        if len(values(label)) > 1 and name:
            notes.append(f"The {name} changed during this time: {', then '.join(values(label))}.")
        return ", then ".join(values(label)) or None

    subject = Subject(module=fact("module"), l4t=fact("l4t"), gpu=gpu, gpu_name=fact("name"))
    subject.platform = fact("platform", "platform") or subject.name
    subject.simulated |= "true" in values("simulated")
    subject.power_mode = fact("mode", "power mode")
    subject.clocks_pinned = {"True": True, "False": False}.get(fact("pinned") or "")
    return subject
