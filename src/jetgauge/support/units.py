"""Figures as people read them. Values are in base units, and an unknown one is empty text, never zero."""

from __future__ import annotations

import math
from typing import NamedTuple


class Unit(NamedTuple):
    symbol: str
    scale: float  # of these in one base unit
    decimals: int

    def text(self, value: float | None, decimals: int | None = None) -> str:
        return self.label(None if value is None else value * self.scale, decimals)

    def label(self, number: float | None, decimals: int | None = None) -> str:
        """The text of a number that is in this unit already."""
        if number is None:
            return ""
        space = "" if self.symbol == "%" else " "
        return f"{number:.{self.decimals if decimals is None else decimals}f}{space}{self.symbol}"

    def brief(self, value: float | None) -> str:
        """For a figure that changes as one watches: no digit that only flickers."""
        if self is MEBIBYTES and (value or 0) >= 2**30:
            return _GIBIBYTES.text(value)
        return self.text(value, 0 if self in (PERCENT, CELSIUS) else None)


PERCENT = Unit("%", 100, 1)
MEGAHERTZ = Unit("MHz", 1e-6, 0)
MEBIBYTES = Unit("MiB", 2**-20, 0)
WATTS = Unit("W", 1, 1)
JOULES = Unit("J", 1, 1)
SECONDS = Unit("s", 1, 1)
CELSIUS = Unit("°C", 1, 1)
RPM = Unit("rpm", 1, 0)
COUNT = Unit("count", 1, 0)
_GIBIBYTES = Unit("GiB", 2**-30, 1)


def scaled(value: float | None, unit: str) -> str:
    """Such as `66.5 TFLOP/s`. Bandwidth stays in GB/s, as on every data sheet."""
    if value is None:
        return ""
    if unit.startswith("launch"):
        return f"{value:,.0f} {unit.replace('launch', 'launches')}"
    prefix, factor = ("T", 1e12) if value >= 1e12 and not unit.startswith("B") else ("G", 1e9)
    value /= factor
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {prefix}{unit}"


def significant(value: float | None, digits: int = 3, like: float | None = None) -> str:
    """With so many digits or more, and no exponent. With `like`, to as many decimals as that would get."""
    if value is None:
        return ""
    size = abs(like or value) or 1
    return f"{value:,.{min(max(digits - 1 - math.floor(math.log10(size)), 0), 9)}f}"
