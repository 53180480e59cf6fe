"""The pictures of runs: the lab's two panels, and a report's panels with the phases marked."""

from __future__ import annotations

import math
import time
import warnings
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from jetgauge.model import quantities as q
from jetgauge.model.trace import Mask, Trace, Values, accrued
from jetgauge.support.text import printable, say
from jetgauge.support.times import show_moment
from jetgauge.views.png import encode, with_text

if TYPE_CHECKING:
    from jetgauge.diagnosis.assessment import FoundPhase
    from jetgauge.runs.run import Run

_DOTS_PER_INCH = 150
_MOST_POINTS = 1500  # about one for each pixel across a panel
_MOST_MARKERS = 120
_PHASE_COLOURS = {
    "gpu-bound": "#2da44e",
    "memory-bound": "#8250df",
    "mixed": "#c98500",
    "host-bound": "#0b9aa5",
    "idle": "#ffffff",
}
# A report's further panels. Each shows the first of its quantities that the run has.
_DETAILS = (
    ((q.MEMORY_BANDWIDTH, q.DRAM_ACTIVITY, q.MEMORY_BUSY), "purple"),
    ((q.POWER,), "darkgoldenrod"),
    ((q.TEMPERATURE, q.HOTTEST), "firebrick"),
)
_TIME_UNITS = ((4 * 86400, 86400, "days"), (3 * 3600, 3600, "hours"), (900, 60, "minutes"), (0, 1, "seconds"))

_CLOCK_TICKS = tuple(60 * minutes for minutes in (2, 5, 10, 15, 30, 60, 120, 180, 360, 720))


class _Curve(NamedTuple):
    trace: Trace
    name: str  # empty where there is only one run
    colors: tuple[str, str]  # of the upper and the lower panel
    mean_color: str


def plot_trace(trace: Trace) -> Figure:
    return _figure([_Curve(trace, "", ("green", "blue"), "red")], trace.subject.platform, _caption(trace))


def plot_pair(before: Trace, after: Trace, names: tuple[str, str] = ("before", "after")) -> Figure:
    """Two runs on the same axes, each from its own first row."""
    runs = [
        _Curve(before, shorten(names[0], 36), ("darkorange", "darkorange"), "saddlebrown"),
        _Curve(after, shorten(names[1], 36), ("green", "blue"), "red"),
    ]
    platforms = " and ".join(dict.fromkeys([before.subject.platform, after.subject.platform]))
    captions = [f"{run.name}: {_caption(run.trace)}" for run in runs]
    return _figure(runs, platforms, "\n".join(captions))


def plot_details(run: Run, title: str | None = None) -> Figure:
    """The lab's two panels, then bandwidth, power and temperature, with the phases and events marked."""
    trace = run.trace
    found = [
        (next((each for each in choice if each in trace.series), None), color) for choice, color in _DETAILS
    ]
    panels = [(quantity, color) for quantity, color in found if quantity]
    figure, every = stacked_panels(2 + len(panels), title or trace.subject.platform, _caption(trace))
    curve = _Curve(trace, "", ("green", "blue"), "red")
    unit_seconds = _lab_panels(every[0], every[1], [curve], every[-1])
    for axes, (quantity, color) in zip(every[2:], panels):
        unit, values = quantity.unit.symbol, trace.cells(quantity)
        _draw(axes, curve, color, values, unit if unit == "%" else f" {unit}", unit_seconds)
        _finish(axes, f"{quantity.label} ({unit})", 100 if unit == "%" else 1.15 * np.nanmax(values) or 1, "")
    for axes in every:  # above the panel, where there is room for a long one
        name_the_panel(axes, axes.get_ylabel())
        axes.set_ylabel("")
    _mark_phases(every, run.assessment.phases, unit_seconds)
    _mark_events(every, trace, unit_seconds)
    _show_the_clock(every[-1], trace, unit_seconds)
    return figure


def stacked_panels(count: int, title: str, caption: str) -> tuple[Figure, list[Axes]]:
    """For a report. They share their time axis."""
    height = 1.6 + 1.75 * count
    figure = Figure(figsize=(10, height))
    figure.subplots_adjust(left=0.085, right=0.98, top=1 - 1.05 / height, bottom=0.55 / height, hspace=0.36)
    figure.suptitle(shorten(title, 84), y=1 - 0.06 / height, fontsize=12, fontweight="bold", parse_math=False)
    _write_caption(figure, caption, 1 - 0.34 / height)
    return figure, list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])


def name_the_panel(axes: Axes, name: str) -> None:
    # Without `y`, finding a place for it takes a fifth of the drawing.
    axes.set_title(name, loc="left", y=1, fontsize=10.5, fontweight="bold")


def _mark_phases(panels: Sequence[Axes], phases: Sequence[FoundPhase], unit_seconds: int) -> None:
    spans = np.array([(each.start_seconds, each.end_seconds - each.start_seconds) for each in phases])
    spans, words = spans / unit_seconds, [str(each.verdict) for each in phases]
    colours = [to_rgba(_PHASE_COLOURS.get(word, "gray"), 0.13) for word in words]
    for axes in panels:
        axes.broken_barh(spans.tolist(), (0, 1), facecolors=colours, transform=axes.get_xaxis_transform())
    for (start, length), word in zip(spans, words):
        if length > 0.009 * len(word) * panels[0].get_xlim()[1]:
            place = panels[0].get_xaxis_transform()
            panels[0].text(start + length / 2, 1.25, word, transform=place, ha="center", style="italic")


def _mark_events(panels: Sequence[Axes], trace: Trace, unit_seconds: int) -> None:
    """A line at each, with its number in the report's list. Those that would crowd share a label."""
    width = panels[0].get_xlim()[1]
    labels: list[tuple[float, list[int]]] = []
    places = {}
    for number, event in enumerate(trace.events, 1):
        if event.seconds is not None:
            place = places[number] = min(event.seconds / unit_seconds, width)
            if not labels or place - labels[-1][0] > 0.055 * width:
                labels.append((place, []))
            labels[-1][1].append(number)
    for axes in panels if places else ():
        where = axes.get_xaxis_transform()
        axes.vlines([*places.values()], 0, 1, "black", "dotted", transform=where, linewidth=1, zorder=5)
    for place, numbers in labels:
        panels[0].text(
            place, 0.5, "-".join(map(str, sorted({numbers[0], numbers[-1]}))), fontsize=9, ha="center",
            transform=panels[0].get_xaxis_transform(), zorder=6, bbox={"boxstyle": "round", "fc": "white"},
        )  # fmt: skip


def _show_the_clock(axes: Axes, trace: Trace, unit_seconds: int) -> None:
    """For a run of hours, people know the time of day at which something happened."""
    start, length = trace.started_at, axes.get_xlim()[1] * unit_seconds
    if start is None or unit_seconds == 1:
        return
    step = next((each for each in _CLOCK_TICKS if length <= 10 * each), 86400 * math.ceil(length / 864000))
    first = -(start + time.localtime(start).tm_gmtoff) % min(step, 86400)
    ticks, form = np.arange(first, length, step), "%H:%M" if length <= 86400 else "%b %d\n%H:%M"
    axes.set_xticks(
        ticks / unit_seconds, [time.strftime(form, time.localtime(start + t + 0.5)) for t in ticks]
    )
    axes.set_xlabel("Time of day" if length <= 86400 else "")


def png(figure: Figure, metadata: Mapping[str, str] | None = None) -> bytes:
    with _canvas(figure) as canvas:
        canvas.draw()
    return with_text(encode(np.asarray(canvas.buffer_rgba()), _DOTS_PER_INCH), metadata or {})


def details_png(run: Run, title: str) -> bytes:
    return png(plot_details(run, title))


def trace_png(trace: Trace) -> bytes:
    """The picture of `plot_trace`. Its axes take longest to draw, and the boards of an export share them."""
    figure = plot_trace(trace)
    drawn = [
        each for axes in figure.axes for each in (*axes.collections, *axes.lines, *axes.texts, axes.legend_)
    ]
    own: list[Artist] = [*figure.texts, *filter(None, drawn)]
    kept = _background(
        *((*axes.viewLim.bounds, axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes)
    )
    with _canvas(figure) as canvas:
        if not kept:
            for artist in own:
                artist.set_animated(True)
            canvas.draw()
            kept.append(canvas.copy_from_bbox(figure.bbox))
        canvas.restore_region(kept[0])
        for artist in own:
            artist.draw(canvas.get_renderer())
    return encode(np.asarray(canvas.buffer_rgba()), _DOTS_PER_INCH)


@lru_cache(maxsize=2)
def _background(*scales: object) -> list[Any]:
    """The place for the pixels of empty axes with these scales."""
    return []


@contextmanager
def _canvas(figure: Figure) -> Iterator[Any]:
    figure.set_dpi(_DOTS_PER_INCH)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a box in a board's name harms no figure
        yield FigureCanvasAgg(figure)


def _figure(runs: Sequence[_Curve], platform: str, caption: str) -> Figure:
    figure = Figure(figsize=(12, 8))
    figure.subplots_adjust(left=0.07, right=0.975, top=0.89 - 0.025 * len(runs), bottom=0.075, hspace=0.24)
    upper = figure.add_subplot(2, 1, 1)
    lower = figure.add_subplot(2, 1, 2, sharex=upper)
    title = f"GPU Performance - {shorten(platform, 80)}"
    figure.suptitle(title, y=0.975, fontsize=16, fontweight="bold", parse_math=False)
    _write_caption(figure, caption, 0.94)
    _lab_panels(upper, lower, runs, lower)
    return figure


def _write_caption(figure: Figure, caption: str, top: float) -> None:
    size = min(9.5, 120 * figure.get_figwidth() / max(map(len, caption.split("\n"))))  # a long one still fits
    figure.text(0.5, top, caption, ha="center", va="top", fontsize=size, color="dimgray", parse_math=False)


def _lab_panels(upper: Axes, lower: Axes, runs: Sequence[_Curve], lowest: Axes) -> int:
    """Draw utilization and clock, and the time axis under the `lowest` panel. Return its unit's seconds."""
    length = max((_last_point(run.trace) for run in runs if len(run.trace)), default=0.0)
    unit_seconds, label = time_unit(length, (run.trace for run in runs))
    # Without a ceiling there is no percentage, but the clock itself is still worth seeing.
    in_megahertz = any(
        np.isnan(run.trace.frequency_percent()).all() and run.trace.mean(run.trace[q.GPU_FREQUENCY])
        for run in runs
    )
    for run in runs:
        trace = run.trace
        clock = trace.cells(q.GPU_FREQUENCY) if in_megahertz else trace.frequency_percent()
        _draw(upper, run, run.colors[0], trace.cells(q.GPU_UTILIZATION), "%", unit_seconds)
        _draw(lower, run, run.colors[1], clock, " MHz" if in_megahertz else "%", unit_seconds)
    _finish(upper, "GPU Utilization (%)", 100, "GPU utilization was not reported")
    clock_label = "GPU Frequency (MHz)" if in_megahertz else "GPU Frequency (% of max)"
    clock_top = 1.1 * lower.dataLim.ymax if in_megahertz else 100
    _finish(lower, clock_label, clock_top, "The GPU clock was not reported")
    lowest.set_xlim(0, length / unit_seconds or 1)
    lowest.set_xlabel(label, fontsize=11)
    return unit_seconds


def time_unit(length: float, traces: Iterable[Trace]) -> tuple[int, str]:
    """The seconds in the unit of an axis, and its label."""
    size, name = next((size, name) for least, size, name in _TIME_UNITS if length >= least)
    timed = {trace.is_timed for trace in traces}
    return (
        (1, "Seconds, or rows" if True in timed else "Rows") if False in timed else (size, f"Time ({name})")
    )


def line_points(trace: Trace, values: Values) -> tuple[Values, Values]:
    """The points of a plain line. A long trace is averaged."""
    if len(values) <= _MOST_POINTS:
        return _points(trace, values)[:2]
    return _summarize(trace, values)[::2]


def _last_point(trace: Trace) -> float:
    return float(max(trace.times[-1], trace.ends[-1] - (trace.step_seconds or 0)))


def _draw(axes: Axes, run: _Curve, color: str, values: Values, unit: str, unit_seconds: int) -> None:
    mean = run.trace.mean(values)
    if mean is None:
        return
    label, width = "samples", 1.8 if len(values) <= _MOST_MARKERS else 1.1
    # Unclipped and on top, so that a line along 0 or 100 is not lost in the frame.
    clip = bool(np.nanmax(values) > 103 if unit == "%" else np.nanmin(values) < 0)
    if len(values) > _MOST_POINTS:
        times, lowest, values, highest = _summarize(run.trace, values)
        axes.fill_between(
            times / unit_seconds, lowest, highest, label="lowest to highest", clip_on=clip,
            facecolor=to_rgba(color, 0.18), edgecolor=to_rgba(color, 0.5), linewidth=0.7,
        )  # fmt: skip
        label, is_row = (
            f"{times[1]:,.6g} {'s' if run.trace.is_timed else 'row'} average",
            np.ones(len(times), bool),
        )
    else:
        times, values, is_row = _points(run.trace, values)
    known = np.pad(np.isfinite(values), 1)
    marked = known[1:-1] & (is_row if is_row.sum() <= _MOST_MARKERS else ~known[:-2] & ~known[2:])
    axes.plot(
        times / unit_seconds, values, color=color, linewidth=width, marker="o" if marked.any() else "",
        markersize=3.5, markevery=marked, label=run.name or label, clip_on=clip, zorder=3,
    )  # fmt: skip
    axes.axhline(
        mean, color=run.mean_color, linestyle="--", label=f"mean {mean:.1f}{unit}", clip_on=clip, zorder=4
    )


def _points(trace: Trace, values: Values) -> tuple[Values, Values, Mask]:
    """A point where each row begins. A long row stays level until near its end, and a gap breaks the line."""
    step = trace.step_seconds or 0
    times = np.column_stack([trace.times, trace.ends - step, trace.ends])
    heights = np.column_stack([values, values, values * np.nan])
    drawn = np.column_stack(
        [trace.lengths > 0, trace.lengths > 1.5 * step, np.r_[trace.follows_gap[1:], False]]
    )
    return times[drawn], heights[drawn], np.nonzero(drawn)[1] == 0


def _summarize(trace: Trace, values: Values) -> tuple[Values, Values, Values, Values]:
    """Equal slices of time, each with its lowest, mean and highest value, so that no peak is lost."""
    step = trace.step_seconds or 1.0
    width = step * np.ceil(trace.ends[-1] / step / _MOST_POINTS)
    known = np.isfinite(values)
    times, ends, values = trace.times[known], trace.ends[known], values[known]
    slices = ((times + ends) / 2 // width).astype(int)
    edges = np.arange(max(slices[-1] + 2, np.ceil(ends[-1] / width) + 1, 3)) * width
    sums, seconds = (np.diff(accrued(edges, times, ends, (ends - times) * each)) for each in (values, 1))
    summary = np.tile(sums / np.where(seconds > 1e-4, seconds, np.nan), (3, 1))
    firsts = np.flatnonzero(np.diff(slices, prepend=-1))
    for row, extreme in ((0, np.fmin), (2, np.fmax)):
        summary[row, slices[firsts]] = extreme(summary[row, slices[firsts]], extreme.reduceat(values, firsts))
    return edges[:-1], summary[0], summary[1], summary[2]


def _finish(axes: Axes, label: str, top: float, when_empty: str) -> None:
    axes.set_ylabel(label, fontsize=11)
    axes.set_ylim(0, top)
    open_frame(axes)
    handles = [*(axes.collections if len(axes.lines) <= 2 else ()), *axes.lines]  # two runs fill the legend
    if not handles:
        axes.text(0.5, 0.5, when_empty, transform=axes.transAxes, ha="center", fontsize=13, color="dimgray")
        return
    labels = [str(handle.get_label()) for handle in handles]
    legend(
        axes, handles, labels, loc="lower right", bbox_to_anchor=(1, 1), ncols=len(handles),
        frameon=False, borderaxespad=0.3, fontsize=10,
    )  # fmt: skip


def _caption(trace: Trace) -> str:
    ceiling = trace[q.GPU_FREQUENCY_MAX]
    ceilings = np.round(ceiling[ceiling > 0] / 1e6)
    subject = trace.subject
    gpu = say("GPU ", subject.gpu if subject.gpu != "0" else None)
    parts = [subject.origin, gpu, say("power mode ", subject.power_mode)]
    if len(ceilings):
        span = dict.fromkeys(f"{megahertz:.0f}" for megahertz in (ceilings.min(), ceilings.max()))
        parts.append(f"maximum clock {' to '.join(span)} MHz")
    apart = f", {trace.step_seconds or 0:.4g} s apart" * trace.is_timed
    parts.append(f"{len(trace):,} rows{apart}" if len(trace) > 1 else f"{len(trace)} row")
    if trace.started_at is not None:
        parts.append(f"from {show_moment(trace.started_at)}")
    return "  ·  ".join(shorten(part, 50) for part in parts if part)


def shorten(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}"


def legend(owner: Axes | Figure, handles: Sequence[Any], names: Sequence[str], **style: Any) -> None:
    """The names are set afterwards: one that starts with _ would be dropped, and $ begin a formula."""
    for text, name in zip(owner.legend(handles, [""] * len(handles), **style).get_texts(), names):
        text.set(text=name, parse_math=False)


def open_frame(axes: Axes) -> None:
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
