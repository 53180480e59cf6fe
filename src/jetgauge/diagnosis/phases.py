"""Cutting a trace into phases: stretches of time in which the GPU behaves in one way.

Take twelve rows of a second, of a copy that starts and stops in the middle of a row:

    GPU busy, %      0    0    0    0   40   99   99   99   99   99   30    0
    each row alone   idle idle idle idle host mem  mem  mem  mem  mem  host idle
    phases           |------idle-------|----------memory-bound----------|idle|
    evidence          ^^^^^^^^^^^^^^         ^^^^^^^^^^^^^^^^^^^^^^^^

1. Every row is judged alone, as if it lasted.
2. Neighbouring rows that agree for 4 s are a phase. So is the rest at either end, however brief.
3. A briefer patch is the ramp of the work beside it, and joins that. A longer one is a phase of its own.
4. Each phase is judged by its means over time. A row at a border belongs partly to both sides, so it is left
   out. So are the first seconds of a Jetson's memory figure, which is slow to rise.
5. A lone blip of work counts as rest, and neighbours with one verdict become one phase.
6. If no work is found, but a little keeps coming, the bar for idleness is lowered to find it.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jetgauge.diagnosis.assessment import Verdict
from jetgauge.diagnosis.evidence import BANDWIDTH_FREE_BELOW, LIGHT_FROM, Evidence, evidence_of
from jetgauge.diagnosis.rules import RULES, decide
from jetgauge.model import quantities as q
from jetgauge.model.quantities import Quantity
from jetgauge.model.reading import IDLE_BELOW
from jetgauge.model.trace import Mask, Trace, Values, is_outage

Indices = NDArray[np.intp]
Kinds = NDArray[np.int8]  # each a verdict's place in VERDICTS, or NO_DATA

SHORTEST_SECONDS = 4.0  # anything briefer is a transition, or part of a rhythm
_FEWEST_ROWS = 3  # of a phase, since the first and the last are no evidence
EMC_SETTLING_SECONDS = 4.0
_EMC_LAG_SECONDS = 1.3  # its time constant
_EMC_RISE = 0.05  # more than its noise
_PART_ROW_BELOW = 0.9  # of the GPU utilization in the neighbouring rows
# A burst is no workload if its busy time is below both of these.
_BLIP_SECONDS, _BLIP_SHARE = 3.0, 0.02
_CARD_AT_REST_HERTZ = 500e6  # a card draws a desktop at its lowest clocks, and raises them for CUDA

VERDICTS = list(Verdict)
IDLE, NO_DATA, _PATCHY = VERDICTS.index(Verdict.IDLE), len(VERDICTS), -1
_KIND_OF_RULE = np.array([VERDICTS.index(r.verdict) if r.has_evidence else NO_DATA for r in RULES], np.int8)


class Phases(NamedTuple):
    """They follow each other and cover the trace. Each array has an entry for each phase."""

    starts: Indices  # its first row
    rows: Indices  # how many it has
    seconds: Values
    means: dict[Quantity, Values]
    evidence: Evidence
    rules: NDArray[np.int8]  # the place in RULES of the one that holds

    @property
    def kinds(self) -> Kinds:
        return _KIND_OF_RULE[self.rules]

    @property
    def working(self) -> Mask:
        return _is_work(self.kinds)


def find_phases(trace: Trace) -> Phases:
    phases = _cut(trace, IDLE_BELOW)
    return _cut(trace, LIGHT_FROM) if not phases.working.any() and _keeps_coming(trace) else phases


def _keeps_coming(trace: Trace) -> bool:
    """Whether light work fills four fifths of the time from its first sign to its last, as from a camera."""
    busy = np.nan_to_num(trace[q.GPU_UTILIZATION])
    if not busy.any() or (
        trace.is_card and (trace.mean(trace[q.GPU_FREQUENCY]) or np.inf) < _CARD_AT_REST_HERTZ
    ):
        return False
    clock = np.r_[0, np.cumsum(trace.lengths)]
    first, last = clock[np.flatnonzero(busy)[[0, -1]] + [0, 1]]
    fifths = np.diff(np.interp(np.linspace(first, last, 6), clock, np.r_[0, np.cumsum(busy * trace.lengths)]))
    return bool(
        last - first >= 2 * SHORTEST_SECONDS and np.sum(fifths >= LIGHT_FROM * (last - first) / 5) >= 4
    )


def _cut(trace: Trace, idle_below: float) -> Phases:
    cutter = _Cutter(trace, idle_below)
    rough = cutter.judged(cutter.rough_starts())
    busy_seconds = np.add.reduceat(np.nan_to_num(trace[q.GPU_UTILIZATION]) * trace.lengths, rough.starts)
    resting = np.r_[True, ~rough.working, True]
    is_alone = rough.working & resting[:-2] & resting[2:]
    is_blip = is_alone & (busy_seconds < min(_BLIP_SECONDS, _BLIP_SHARE * trace.seconds))
    merged = cutter.judged(rough.starts[_changes(np.where(is_blip, IDLE, rough.kinds))])
    return cutter.judged(np.union1d(merged.starts[_changes(merged.kinds)], cutter.fresh_starts))


class _Cutter:
    def __init__(self, trace: Trace, idle_below: float) -> None:
        self._trace = trace
        self._evidence = partial(evidence_of, trace, idle_below=idle_below)
        self._clock = np.r_[0, np.cumsum(trace.lengths)]  # the measured seconds before each row, and in all
        self._outages = is_outage(trace.lengths)
        after_long_gap = trace.follows_gap & (np.diff(trace.times, prepend=0) > SHORTEST_SECONDS)
        self._outage_edges = np.flatnonzero(self._outages | np.r_[False, self._outages[:-1]])
        # Nothing was seen just before these rows, so what they show may have begun earlier.
        self.fresh_starts = np.union1d(np.r_[0, np.flatnonzero(after_long_gap)], self._outage_edges)

    def rough_starts(self) -> Indices:
        """Steps 1 to 3."""
        trace, every = self._trace, np.ones(len(self._trace), bool)
        never, forever = (np.broadcast_to(each, len(trace)) for each in (0.0, np.inf))
        alone = self._evidence(
            trace.series, seconds=forever, settled=every, whole=every, outage=self._outages, emc_high=never
        )
        row_kinds = _KIND_OF_RULE[decide(alone)]

        starts = _changes(row_kinds)
        kinds = row_kinds[starts]
        is_steady = self._lasts(starts)
        is_steady[[0, -1]] |= ~_is_work(kinds[[0, -1]])
        kinds[~is_steady] = _PATCHY
        kept = _changes(kinds)
        starts, kinds = starts[kept], kinds[kept]

        is_ramp = (kinds == _PATCHY) & ~self._lasts(starts)
        work = np.r_[False, _is_work(kinds), False]
        joins_next = is_ramp & work[2:]
        joins_previous = is_ramp & ~joins_next & work[:-2]
        return np.union1d(starts[~(joins_previous | np.r_[False, joins_next[:-1]])], self._outage_edges)

    def judged(self, starts: Indices) -> Phases:
        """Step 4, for phases that begin at these rows."""
        trace, clock = self._trace, self._clock
        stops = np.r_[starts[1:], len(trace)]
        seen_to_begin = ~np.isin(starts, self.fresh_starts)
        busy = trace[q.GPU_UTILIZATION]
        first = starts + np.r_[_is_part_row(busy[: stops[0]]), seen_to_begin[1:]]
        last = stops - np.r_[seen_to_begin[1:], _is_part_row(busy[starts[-1] :][::-1])]
        whole = last > first
        first, last = np.where(whole, first, starts), np.where(whole, last, stops)

        settling = np.minimum(EMC_SETTLING_SECONDS, (clock[last] - clock[first]) / 2)
        first_settled = np.searchsorted(clock, clock[first] + settling + 1e-6, side="right") - 1
        first_settled = np.minimum(first_settled, last - 1)
        slow = (q.MEMORY_BANDWIDTH, q.MEMORY_FREQUENCY)
        means = {
            quantity: self._means(values, first_settled if quantity in slow else first, last)
            for quantity, values in trace.series.items()
        }

        # The memory figure has settled if the work went on long enough. So it has if the work was under way
        # when the rows began, and the figure rose no more than a settled one can.
        emc = trace[q.MEMORY_BANDWIDTH]
        is_long = clock[last] - clock[starts] + trace.lengths[last - 1] / 2 >= EMC_SETTLING_SECONDS
        watched = np.minimum(clock[stops - 1] - clock[starts], EMC_SETTLING_SECONDS)
        is_level = np.fmax.reduceat(emc, starts) - emc[starts] < _EMC_RISE * np.expm1(
            watched / _EMC_LAG_SECONDS
        )
        is_high = np.where(np.isnan(emc), np.nan, emc >= BANDWIDTH_FREE_BELOW)
        found = self._evidence(
            means,
            seconds=clock[stops] - clock[starts],
            settled=whole & (is_long | (is_level & ~seen_to_begin)),
            whole=whole,
            outage=np.logical_and.reduceat(self._outages, starts),
            emc_high=self._means(is_high, first_settled, last),
        )
        return Phases(starts, stops - starts, clock[stops] - clock[starts], means, found, decide(found))

    def _lasts(self, starts: Indices) -> Mask:
        """Whether each stretch is long enough for a phase, to the nearest row."""
        edges = np.r_[starts, len(self._trace)]
        rows, seconds = np.diff(edges), np.diff(self._clock[edges])
        lasts: Mask = (rows >= _FEWEST_ROWS) & (seconds * (1 + 0.5 / rows) >= SHORTEST_SECONDS)
        return lasts

    def _means(self, values: Values, first: Indices, last: Indices) -> Values:
        """The mean over time of the known values in each `first:last`."""
        known = np.isfinite(values)
        bounds = np.column_stack((first, last)).ravel()
        sums, seconds = (
            np.add.reduceat(np.append(each * self._trace.lengths, 0), bounds)[::2]  # no index may be the end
            for each in (np.where(known, values, 0), known)
        )
        # Rounded, or a sum's last bit could put a steady 75% under a threshold of 75%.
        means: Values = np.round(sums / np.where(seconds > 0, seconds, np.nan), 9)
        return means


def _is_work(kinds: Kinds) -> Mask:
    work: Mask = (kinds != IDLE) & (kinds != NO_DATA)
    return work


def _changes(values: NDArray[np.generic]) -> Indices:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.r_[True, values[1:] != values[:-1]])


def _is_part_row(busy: Values) -> bool:
    """Whether the first of these rows falls well short of the next two, so that work began within it."""
    return len(busy) > 2 and bool(busy[0] < _PART_ROW_BELOW * busy[1:3].min())
