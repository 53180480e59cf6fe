"""The energy of stretches of time that may be shorter than the steps of the counter that measures it.

A step that holds a stretch's border is partly the stretch's and partly its neighbour's. Sharing it by time
takes a lone half second on an idle card for 7% less than it was. So a border is pinned from its calmer side,
whose own power is known from the steps just beyond:

    watts   680         ┌──┬─────┬─────┐
            400       ┌─┤  stretch     ├───┐
            120   ────┘ │              │   └─────┬─────┐
                        ^ border       ^ border  └ so the neighbour draws 120 W, and the rest is the stretch's

What cannot be pinned is shared by time, and the most that this can be wrong by is the figure's doubt.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Iterable, NamedTuple

import numpy as np

from jetgauge.model.trace import Values, accrued, row_spacing
from jetgauge.sampling.counters import MAX_AGE_SECONDS

_SAME_MOMENT = 0.02  # of the reach: one phase ends and the next begins
_SMOOTHING = 2.0  # an H100's counter shows a rhythm of 40 ms at about half its real swing


class Stretches(NamedTuple):
    """All but `joined` need them in order, and apart."""

    starts: Values
    ends: Values

    @property
    def seconds(self) -> float:
        return float((self.ends - self.starts).sum())

    def joined(self, across_seconds: float = 0.0) -> Stretches:
        """Any that overlap, or are this close, become one. They may come in any order."""
        order = np.argsort(self.starts)
        starts, ends = self.starts[order], np.maximum.accumulate(self.ends[order])
        apart = starts[1:] - ends[:-1] > across_seconds
        return Stretches(starts[np.r_[True, apart]], ends[np.r_[apart, True]])

    def seconds_until(self, moments: Values) -> Values:
        return accrued(moments, self.starts, self.ends, self.ends - self.starts)


class Estimate(NamedTuple):
    joules: float
    doubt_joules: float


@dataclass
class EnergyCurve:
    """A counter's values, and the moments at which it reached them."""

    times: Values
    joules: Values
    lag_seconds: float = 0.0  # of the sensor behind it

    @cached_property
    def step_seconds(self) -> float:
        return row_spacing(self.times) or math.inf

    @property
    def shortest_seconds(self) -> float:
        """Of work that the sensor can see at all."""
        return max(self.step_seconds, self.lag_seconds)

    @property
    def reach_seconds(self) -> float:
        """To either side of a change in power, beyond which the counter shows nothing of it."""
        return 1.25 * self.step_seconds + self.lag_seconds / 2

    def at(self, moments: Values) -> Values:
        return np.interp(moments, self.times, self.joules)

    def covers(self, stretches: Stretches) -> bool:
        """Whether the counter ran, and was seen, throughout them."""
        if len(self.times) < 2 or stretches.starts[0] < self.times[0] or stretches.ends[-1] > self.times[-1]:
            return False
        is_broken = (np.diff(self.times) > MAX_AGE_SECONDS) | (np.diff(self.joules) < 0)
        return not np.diff(stretches.seconds_until(self.times))[is_broken].any()

    def changes(self, phases: Iterable[Stretches]) -> Values:
        """The moments at which any of them begins or ends, in order."""
        joined = (each.joined(_SAME_MOMENT * self.reach_seconds) for each in phases)
        return np.sort(np.concatenate([borders for each in joined for borders in each]))

    def estimate(self, stretches: Stretches, changes: Values) -> Estimate:
        """`changes` are those of all the work that is known, these stretches included."""
        bursts = stretches.joined(self.reach_seconds)
        (early, early_doubt), (late, late_doubt) = (self.pin(borders, changes) for borders in bursts)
        filled = stretches.seconds_until(bursts.ends) - stretches.seconds_until(bursts.starts)
        shares = filled / np.maximum(bursts.ends - bursts.starts, 1e-12)
        joules = (self.at(stretches.ends) - self.at(stretches.starts)).sum()
        joules += (shares * (np.nan_to_num(late) - np.nan_to_num(early))).sum()
        pinned = np.r_[bursts.starts[np.isfinite(early)], bursts.ends[np.isfinite(late)]]
        # Each pin's noise is its own, so that of many partly cancels.
        noise = math.sqrt(np.nansum(np.r_[early_doubt, late_doubt, self._doubt_of_lag(np.r_[bursts])] ** 2))
        return Estimate(float(joules), noise + self._doubt_of_sharing(stretches, pinned))

    def pin(self, borders: Values, changes: Values) -> tuple[Values, Values]:
        """What to add to the counter's value at each border, and its doubt. Unknown with no calm side."""
        before, after = (self._seen_from(side, borders, changes) for side in (-1, 1))
        corrections, doubts, _ = np.where(np.isnan(before[2]) | (after[2] < before[2]), after, before)
        return corrections, np.fmax(
            doubts, np.abs(before[0] - after[0]) / 2
        )  # unmarked work may lie beside it

    def _seen_from(self, side: int, borders: Values, changes: Values) -> Values:
        """The correction, its doubt and this side's watts."""
        step = side * self.reach_seconds
        here, near, middle, far = (self.at(borders + count * step) for count in range(4))
        watts = (far - near) / (2 * step)
        first, last = np.sort([borders + _SAME_MOMENT * step, borders + 3 * step], axis=0)
        is_calm = np.searchsorted(changes, first) == np.searchsorted(changes, last)
        is_calm &= (first >= self.times[0]) & (last <= self.times[-1])
        found = [near - watts * step - here, np.abs(far - 2 * middle + near), watts]
        return np.where(is_calm, found, np.nan)

    def _doubt_of_lag(self, borders: Values) -> Values:
        """Where a lag is made good, a reading that is half a step late costs that long of the change."""
        before, here, after = (self.at(borders + side * self.reach_seconds) for side in (-1, 0, 1))
        watts = np.abs(after - 2 * here + before) / self.reach_seconds
        return watts * min(self.step_seconds, self.lag_seconds) / 2

    def _doubt_of_sharing(self, stretches: Stretches, pinned: Values) -> float:
        """A step that is partly ours is shared rightly if the other part drew as much as ours.

        How much more or less it can have drawn shows in how the steps' power moves with our share of them.
        """
        edges = self.times[:: max(round(self.reach_seconds / self.step_seconds), 1)]
        edges = np.union1d(edges, self.times[-1:])
        lengths = np.diff(edges)
        shares, watts = np.diff(stretches.seconds_until(edges)) / lengths, np.diff(self.at(edges)) / lengths
        near = shares[1:] + shares[:-1] > 0
        moves, swings = (float(np.linalg.norm(np.diff(each)[near])) for each in (shares, watts))
        difference = min(_SMOOTHING * swings / moves if moves else math.inf, float(watts.max()))
        pieces = np.union1d(edges, pinned)
        ours = np.diff(stretches.seconds_until(pieces))
        return difference * float((ours * (1 - ours / np.diff(pieces))).sum())
