"""The pictures: the lab's two panels, of one run or of two, and the roofline."""

from __future__ import annotations

import math
import warnings
from pathlib import Path
from typing import BinaryIO, Mapping, NamedTuple, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from jetgauge.model.columns import FREQUENCY, UTILIZATION, frequency_percent
from jetgauge.model.trace import Quantity, Trace, Values, follows_gap, known_mean, row_spacing
from jetgauge.runs.load import COMPUTE, MIXED, BenchResult
from jetgauge.support.text import printable
from jetgauge.support.times import show_moment
from jetgauge.views.load import scaled

_DOTS_PER_INCH = 150
_MOST_POINTS = 1500  # about one for each pixel across a panel
_MOST_MARKERS = 120
_TIME_UNITS = ((4 * 86400, 86400, "days"), (3 * 3600, 3600, "hours"), (900, 60, "minutes"), (0, 1, "seconds"))

_LEFT, _RIGHT = 0.1, 1e4  # operations per byte
_TERA = 1e12


class _Run(NamedTuple):
    trace: Trace
    name: str  # empty where there is only one run
    colors: tuple[str, str]  # of the upper and the lower panel
    mean_color: str


def plot_trace(trace: Trace) -> Figure:
    return _figure([_Run(trace, "", ("green", "blue"), "red")], trace.platform, _caption(trace))


def plot_comparison(before: Trace, after: Trace, names: tuple[str, str] = ("before", "after")) -> Figure:
    """Two runs on the same axes, each from its own first row."""
    runs = [
        _Run(before, _shorten(names[0], 36), ("darkorange", "darkorange"), "saddlebrown"),
        _Run(after, _shorten(names[1], 36), ("green", "blue"), "red"),
    ]
    platforms = " and ".join(dict.fromkeys([before.platform, after.platform]))
    captions = [f"{run.name}: {_caption(run.trace)}" for run in runs]
    return _figure(runs, platforms, "\n".join(captions))


def write_png(figure: Figure, target: Path | BinaryIO, metadata: Mapping[str, str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a box in a board's name harms no figure
        quick = {"compress_level": 3}
        figure.savefig(
            target, format="png", dpi=_DOTS_PER_INCH, metadata=dict(metadata or {}), pil_kwargs=quick
        )


def _figure(runs: Sequence[_Run], platform: str, caption: str) -> Figure:
    figure = Figure(figsize=(12, 8))
    figure.subplots_adjust(left=0.07, right=0.975, top=0.89 - 0.025 * len(runs), bottom=0.075, hspace=0.24)
    upper = figure.add_subplot(2, 1, 1)
    lower = figure.add_subplot(2, 1, 2, sharex=upper)
    title = f"GPU Performance - {_shorten(platform, 80)}"
    figure.suptitle(title, y=0.975, fontsize=16, fontweight="bold", parse_math=False)
    size = min(9.5, 1450 / max(map(len, caption.split("\n"))))  # a long caption still fits the page
    figure.text(0.5, 0.94, caption, ha="center", va="top", fontsize=size, color="dimgray", parse_math=False)

    length = max((run.trace.times[-1] for run in runs if len(run.trace)), default=0.0)
    unit_seconds, unit = next((size, name) for least, size, name in _TIME_UNITS if length >= least)
    # Without a ceiling there is no percentage, but the clock itself is still worth seeing.
    in_megahertz = any(
        known_mean(frequency_percent(run.trace)) is None and known_mean(run.trace[FREQUENCY.quantity])
        for run in runs
    )
    for run in runs:
        trace = run.trace
        clock = FREQUENCY.cells(trace) if in_megahertz else frequency_percent(trace)
        _draw(upper, run, run.colors[0], UTILIZATION.cells(trace), "%", unit_seconds)
        _draw(lower, run, run.colors[1], clock, " MHz" if in_megahertz else "%", unit_seconds)
    _finish(upper, "GPU Utilization (%)", 100, "GPU utilization was not reported")
    clock_label = "GPU Frequency (MHz)" if in_megahertz else "GPU Frequency (% of max)"
    clock_top = 1.1 * lower.dataLim.ymax if in_megahertz else 100
    _finish(lower, clock_label, clock_top, "The GPU clock was not reported")
    lower.set_xlim(0, length / unit_seconds or 1)
    lower.set_xlabel(f"Time ({unit})", fontsize=11)
    return figure


def _draw(axes: Axes, run: _Run, color: str, values: Values, unit: str, unit_seconds: int) -> None:
    mean = known_mean(values)
    if mean is None:
        return
    times, label, width = run.trace.times, "samples", 1.8 if len(values) <= _MOST_MARKERS else 1.1
    # Unclipped and on top, so that a line along 0 or 100 is not lost in the frame.
    clip = unit == "%" and bool(np.nanmax(values) > 103)
    if len(values) > _MOST_POINTS:
        times, lowest, values, highest = _summarize(times, values)
        axes.fill_between(
            times / unit_seconds, lowest, highest, label="lowest to highest", clip_on=clip,
            facecolor=to_rgba(color, 0.18), edgecolor=to_rgba(color, 0.5), linewidth=0.7,
        )  # fmt: skip
        label = f"{times[1]:,.6g} s average"
    else:
        breaks = np.flatnonzero(follows_gap(times, run.trace.step_seconds))
        times, values = np.insert(times, breaks, times[breaks]), np.insert(values, breaks, np.nan)
    known = np.pad(np.isfinite(values), 1)
    marked = known[1:-1] if len(values) <= _MOST_MARKERS else known[1:-1] & ~known[:-2] & ~known[2:]
    axes.plot(
        times / unit_seconds, values, color=color, linewidth=width, marker="o" if marked.any() else "",
        markersize=3.5, markevery=marked, label=run.name or label, clip_on=clip, zorder=3,
    )  # fmt: skip
    axes.axhline(
        mean, color=run.mean_color, linestyle="--", label=f"mean {mean:.1f}{unit}", clip_on=clip, zorder=4
    )


def _summarize(times: Values, values: Values) -> tuple[Values, Values, Values, Values]:
    """Equal slices of time, each with its lowest, mean and highest value, so that no peak is lost."""
    spacing = row_spacing(times) or 1.0
    width = spacing * np.ceil((times[-1] / spacing + 1) / _MOST_POINTS)
    known = np.isfinite(values)
    slices, values = ((times[known] + spacing / 2) // width).astype(int), values[known]
    firsts = np.flatnonzero(np.diff(slices, prepend=-1))
    summary = np.full((3, max(slices[-1] + 1, 2)), np.nan)
    summary[:, slices[firsts]] = (
        np.minimum.reduceat(values, firsts),
        np.add.reduceat(values, firsts) / np.diff(firsts, append=len(values)),
        np.maximum.reduceat(values, firsts),
    )
    return np.arange(summary.shape[1]) * width, summary[0], summary[1], summary[2]


def _finish(axes: Axes, label: str, top: float, when_empty: str) -> None:
    axes.set_ylabel(label, fontsize=11)
    axes.set_ylim(0, top)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    handles = [*(axes.collections if len(axes.lines) <= 2 else ()), *axes.lines]  # two runs fill the legend
    if not handles:
        axes.text(0.5, 0.5, when_empty, transform=axes.transAxes, ha="center", fontsize=13, color="dimgray")
        return
    labels = [str(handle.get_label()) for handle in handles]
    legend = axes.legend(
        handles, [""] * len(handles), loc="lower right", bbox_to_anchor=(1, 1), ncols=len(handles),
        frameon=False, borderaxespad=0.3, fontsize=10,
    )  # fmt: skip
    for text, wording in zip(legend.get_texts(), labels):
        text.set(text=wording, parse_math=False)  # set afterwards: a legend drops labels that start with _


def _caption(trace: Trace) -> str:
    ceiling = trace[Quantity.GPU_FREQUENCY_MAX]
    ceilings = np.round(ceiling[ceiling > 0] / 1e6)
    spacing = row_spacing(trace.times)
    parts = [trace.origin, trace.power_mode and f"power mode {trace.power_mode}"]
    if len(ceilings):
        span = dict.fromkeys(f"{megahertz:.0f}" for megahertz in (ceilings.min(), ceilings.max()))
        parts.append(f"maximum clock {' to '.join(span)} MHz")
    parts.append(f"{len(trace):,} rows, {spacing:.4g} s apart" if spacing else f"{len(trace)} row")
    if trace.started_at is not None:
        parts.append(f"from {show_moment(trace.started_at)}")
    return "  ·  ".join(_shorten(part, 50) for part in parts if part)


def _shorten(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}"


def plot_roofline(result: BenchResult) -> Figure:
    figure = Figure(figsize=(12, 8), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlim=(_LEFT, _RIGHT))
    if result.bytes_per_second:
        _draw_measured(axes, result, result.bytes_per_second)
    if result.rated_fp32_flops and result.rated_bytes_per_second:
        flops, bandwidth = result.rated_fp32_flops, result.rated_bytes_per_second
        label = f"rated, fastest mode: {scaled(flops, 'FLOP/s')} fp32, {scaled(bandwidth, 'B/s')}"
        points = [_LEFT, flops / bandwidth, _RIGHT]
        heights = [min(point * bandwidth, flops) / _TERA for point in points]
        axes.plot(points, heights, "--", color="gray", label=label)
    mode = f", {result.power_mode}" if result.power_mode else ""
    axes.set_title(f"Roofline - {result.platform}{mode}", fontsize=15, parse_math=False)
    axes.set_xlabel("Operations per byte of memory traffic")
    axes.set_ylabel("Trillions of operations per second")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure


def _draw_measured(axes: Axes, result: BenchResult, bandwidth: float) -> None:
    roofs = [peak for peak in result.peaks if peak.workload in COMPUTE]
    roofs.sort(key=lambda peak: peak.operations_per_second or 0, reverse=True)
    for peak in roofs:
        rate = peak.operations_per_second or math.nan
        label = f"{peak.workload}: {scaled(rate, f'{peak.operation_unit}/s')}"
        label += " fp32" if peak.workload == "fma" else ""
        axes.plot([rate / bandwidth, _RIGHT], [rate / _TERA] * 2, linewidth=2, label=label)
    top = max((peak.operations_per_second or 0 for peak in roofs), default=_RIGHT * bandwidth)
    slope = [_LEFT, top / bandwidth], [_LEFT * bandwidth / _TERA, top / _TERA]
    axes.plot(*slope, color="black", linewidth=2, label=f"memory: {scaled(bandwidth, 'B/s')}")
    for name in ("triad", *MIXED):
        point = result.peak(name)
        if point and point.operations_per_second and point.bytes_per_second:
            place = point.operations_per_second / point.bytes_per_second, point.operations_per_second / _TERA
            axes.plot(*place, "o", color="black", markerfacecolor="white", zorder=3)
            axes.annotate(f"{name} ({point.precision})", place, xytext=(6, -11), textcoords="offset points")
    axes.text(
        0.02,
        0.97,
        "Under the slope: memory-bound\nUnder a roof: GPU-bound",
        va="top",
        transform=axes.transAxes,
    )
