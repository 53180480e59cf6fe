"""Many runs on the same axes, each from its own first row."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jetgauge.model import quantities as q
from jetgauge.model.trace import Trace
from jetgauge.views.plots import (
    legend,
    line_points,
    name_the_panel,
    open_frame,
    shorten,
    stacked_panels,
    time_unit,
)

_PANELS = (q.GPU_UTILIZATION, q.GPU_FREQUENCY, q.POWER, q.TEMPERATURE)
_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#000000", "#56b4e9", "#7b3294")
_DASHES = ("solid", "dashed", "dashdot", "dotted")  # for a printer with no colours
_GREY = "#9aa3ad"


class Drawn(NamedTuple):
    trace: Trace
    name: str
    is_marked: bool


def plot_overlay(lines: Sequence[Drawn], title: str) -> Figure:
    """A few runs are all named. Of more, the first marked ones are, and the rest are grey."""
    lines = [line for line in lines if len(line.trace)]
    named = [line for line in lines if line.is_marked or len(lines) <= len(_COLOURS)][: len(_COLOURS)]
    others = [line for line in lines if not any(line is each for each in named)]
    panels = [each for each in _PANELS if any(each in line.trace.series for line in lines)] or _PANELS[:1]
    figure, every = stacked_panels(len(panels), title, " ")
    length = max((float(line.trace.ends[-1]) for line in lines), default=1.0)
    unit_seconds, label = time_unit(length, (line.trace for line in lines))
    styles = [{"color": colour, "linestyle": _DASHES[place % 4]} for place, colour in enumerate(_COLOURS)]
    for axes, quantity in zip(every, panels):
        _draw(axes, quantity, others, unit_seconds, color=_GREY, linewidth=0.7, alpha=0.6)
        for line, style in reversed([*zip(named, styles)]):
            _draw(axes, quantity, [line], unit_seconds, linewidth=1.6, **style)
        axes.autoscale_view()
        if quantity is not q.TEMPERATURE:  # whose zero means nothing
            axes.set_ylim(0, 103 if quantity is q.GPU_UTILIZATION else 1.1 * axes.dataLim.ymax or 1)
        name_the_panel(axes, f"{quantity.label} ({quantity.unit.symbol})")
        open_frame(axes)
    every[-1].set_xlim(0, length / unit_seconds)
    every[-1].set_xlabel(label, fontsize=11)
    handles = [Line2D([], [], **style) for _, style in zip(named, styles)]  # type: ignore[arg-type]
    handles += [Line2D([], [], color=_GREY)] * bool(others)
    names = [*(shorten(line.name, 24) for line in named), f"{len(others):,} {'others' if named else 'runs'}"]
    top = 1 - 0.3 / figure.get_figheight()
    legend(
        figure, handles, names, loc="upper center", bbox_to_anchor=(0.5, top), ncols=5, frameon=False,
        fontsize=8, columnspacing=1,
    )  # fmt: skip
    return figure


def _draw(
    axes: Axes, quantity: q.Quantity, lines: Sequence[Drawn], unit_seconds: int, **style: object
) -> None:
    known = [(line.trace, line.trace.cells(quantity)) for line in lines if quantity in line.trace.series]
    points = [
        np.column_stack(line_points(*each)) / (unit_seconds, 1)
        for each in known
        if np.isfinite(each[1]).any()
    ]
    if points:
        axes.add_collection(LineCollection(points, **style))  # type: ignore[arg-type]
