"""Repeated measurements of one thing, and whether two things differ by more than their noise."""

from __future__ import annotations

import math
from statistics import fmean, stdev
from typing import Iterable, NamedTuple

_FALSE_ALARMS = 0.005  # of all that is compared with its like
_LEAST_DIFFERENCE = 0.01  # a steady sensor or timer shows no spread, and still is no finer than this
_ALIKE_WITHIN = 0.15
_SLICES = 2000


class Spread(NamedTuple):
    mean: float
    stddev: float | None  # unknown from one run
    runs: int

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Spread | None:
        """Unknown unless every value is known, since those that are missing may not be like the others."""
        every = list(values)
        known = [value for value in every if value is not None]
        if not known or len(known) < len(every):
            return None
        return cls(fmean(known), stdev(known) if len(known) > 1 else None, len(known))

    @property
    def error(self) -> float | None:
        """The standard error of the mean."""
        return None if self.stddev is None else self.stddev / math.sqrt(self.runs)


class Ratio(NamedTuple):
    value: float
    error: float | None
    within_noise: bool

    @property
    def shows_equality(self) -> bool:
        """Few or noisy runs may fail to prove a difference, and still be no sign that there is none."""
        return abs(self.value - 1) <= min(max(3 * (self.error or 0), _LEAST_DIFFERENCE), _ALIKE_WITHIN)


def ratio(one: Spread, other: Spread, among: int = 2) -> Ratio:
    """By Student's test, made stricter where the best is held against many. The means are positive."""
    value = one.mean / other.mean
    if one.error is None or other.error is None:
        return Ratio(value, None, within_noise=True)
    noise = math.hypot(one.error / one.mean, other.error / other.mean)
    # With unequal numbers of runs, the test holds only for the smaller.
    freedom = 2 * min(one.runs, other.runs) - 2
    chance = student_tails(abs(math.log(value)) / noise, freedom) if noise else 0
    is_slight = abs(value - 1) < _LEAST_DIFFERENCE
    return Ratio(value, value * noise, is_slight or chance * (among - 1) >= _FALSE_ALARMS)


def student_tails(t: float, freedom: float) -> float:
    """The chance of Student's t beyond this, either way. As an angle, its density is a power of the sine."""
    width = math.atan2(math.sqrt(freedom), t) / _SLICES
    area = width * sum(math.sin((n + 0.5) * width) ** (freedom - 1) for n in range(_SLICES))
    return 2 * area * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)
