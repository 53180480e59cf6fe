"""The peaks that `bench` found, as a table and as a roofline."""

from __future__ import annotations

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from jetgauge.loadgen.result import PhaseResult
from jetgauge.runs.bench import COMPUTE, MIXED, BenchResult, LanguageModel
from jetgauge.runs.load import BANDWIDTH
from jetgauge.support.text import printable
from jetgauge.support.units import WATTS, scaled
from jetgauge.views.tables import filled_table

_LEFT, _RIGHT = 0.1, 1e4  # operations per byte
_TERA = 1e12


def render_peaks(result: BenchResult) -> str:
    mode = f", power mode {result.power_mode}" if result.power_mode else ""
    lines = [printable(f"Peaks of {result.platform}{mode}")]
    if result.rated_fp32_flops and result.rated_bytes_per_second:
        fp32, bandwidth = (
            scaled(result.rated_fp32_flops, "FLOP/s"),
            scaled(result.rated_bytes_per_second, "B/s"),
        )
        lines.append(f"Rated, in the module's fastest mode: {fp32} fp32, {bandwidth}")
    heading = ["Workload", "Arithmetic", "Memory", "Of rated", "Power", "Per joule", "Throttling"]
    lines += filled_table(heading, [_peak_row(peak, result) for peak in result.peaks])
    if result.bytes_per_second or result.rated_bytes_per_second:
        heading = ["Model", "Weights", "Tokens/s at most", "Tokens/s at the rated bandwidth", ""]
        lines += filled_table(heading, [_model_row(model) for model in result.models])
    if result.notes or result.failures:
        lines += ["", *result.notes, *map(str, result.failures)]
    return "\n".join(lines)


def _peak_row(peak: PhaseResult, result: BenchResult) -> list[str]:
    operations, moved = peak.operations_per_second, peak.bytes_per_second
    if peak.workload in BANDWIDTH:
        rate, rated, per_joule, unit = moved, result.rated_bytes_per_second, peak.bytes_per_joule, "B"
    else:
        rated = result.rated_fp32_flops if peak.precision == "fp32" else None
        rate, per_joule, unit = operations, peak.operations_per_joule, str(peak.operation_unit)
    return [
        peak.workload,
        scaled(operations, f"{peak.operation_unit}/s {peak.precision}") if operations else "",
        scaled(moved, "B/s") if moved else "",
        f"{rate / rated:.0%}" if rate and rated else "",
        WATTS.text(peak.watts),
        scaled(per_joule, unit) if per_joule else "",
        ", ".join(peak.throttling or []),
    ]


def _model_row(model: LanguageModel) -> list[str]:
    ceilings = (model.tokens_per_second, model.rated_tokens_per_second)
    return [
        model.name,
        scaled(model.weight_bytes, "B"),
        *(f"{ceiling:,.1f}" if ceiling else "" for ceiling in ceilings),
        "too large for this memory" if model.fits_in_memory is False else "",
    ]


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
    axes.set_title(printable(f"Roofline - {result.platform}{mode}"), fontsize=15, parse_math=False)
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
