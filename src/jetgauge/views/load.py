"""A load as text: its progress, its result, and the peaks that `bench` found."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from typing import Callable, Iterator, Sequence

from jetgauge.loadgen.catalog import LAUNCH
from jetgauge.loadgen.phase import PhaseRun, hottest_celsius, watts_of
from jetgauge.loadgen.profile import Phase, Profile
from jetgauge.loadgen.result import LoadResult, PhaseResult
from jetgauge.loadgen.runner import Progress
from jetgauge.runs.load import BANDWIDTH, BenchResult, Model
from jetgauge.support.text import tell
from jetgauge.views.text import table


def scaled(value: float, unit: str) -> str:
    """Such as `66.5 TFLOP/s`. Bandwidth stays in GB/s, as on every data sheet."""
    if unit.startswith(LAUNCH):
        return f"{value:,.0f} {unit.replace(LAUNCH, 'launches')}"
    prefix, factor = ("T", 1e12) if value >= 1e12 and not unit.startswith("B") else ("G", 1e9)
    value /= factor
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {prefix}{unit}"


def summarize(result: LoadResult) -> str:
    lines = [f"Load profile {result.profile} on {result.platform}"]
    for number, phase in enumerate(result.phases, 1):
        what = "" if phase.name == phase.workload else f" ({phase.workload})"
        lines += ["", f"Phase {number}: {phase.name}{what}, {phase.seconds:.1f} s"]
        lines += [f"  {label:<17} {text}" for label, text in _rows(phase) if text]
    lines += ["", *result.notes]
    lines += map(str, result.failures)
    if result.ok:
        lines.append("Done." if all(phase.errors is None for phase in result.phases) else "Passed.")
    return "\n".join(lines)


def _rows(phase: PhaseResult) -> Iterator[tuple[str, str]]:
    unit = phase.operation_unit
    precision = f" {phase.precision}" if phase.precision else ""
    yield "Size", phase.size or ""
    yield (
        "GPU busy",
        _joined(
            _text("{:.1%} by CUDA's timers", phase.busy_ratio),
            _text("{:.1%} by the board", phase.gpu_utilization_ratio),
            _text("target {:.1%}", phase.target_busy_ratio),
        ),
    )
    yield (
        "Rate",
        _joined(
            _rate(phase.operations_per_second, f"{unit}/s{precision}"), _rate(phase.bytes_per_second, "B/s")
        ),
    )
    yield "CPU", _joined(_text("{:.0%} busy", phase.cpu_busy_ratio), _rate(phase.cpu_flops, "FLOP/s fp32"))
    yield (
        "Power",
        _joined(
            _text("{:.1f} W", phase.watts),
            _text("{:.1f} W once settled", phase.settled_watts),
            _text("target {:.1f} W", phase.target_watts),
        ),
    )
    yield (
        "Work per joule",
        _joined(_rate(phase.operations_per_joule, f"{unit}/J"), _rate(phase.bytes_per_joule, "B/J")),
    )
    yield "Peak temperature", _text("{:.1f} C", phase.peak_celsius)
    yield "Throttling", "" if phase.throttling is None else ", ".join(phase.throttling) or "none"
    yield "Wrong results", _text("{}", phase.errors)


def _text(form: str, value: float | None) -> str:
    return "" if value is None else form.format(value)


def _rate(value: float | None, unit: str) -> str:
    return "" if value is None else scaled(value, unit)


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


@contextmanager
def showing(profile: Profile, progress: Progress) -> Iterator[Callable[[Phase], None]]:
    """Yield the function to call as each phase starts."""
    count = len(profile.schedule)

    def heading(phase: Phase) -> str:
        return f"Phase {len(progress.finished) + 1} of {count}: {phase.label}"

    def announce(phase: Phase) -> None:
        tell(f"{heading(phase)}, {phase.duration:g} s")

    if not sys.stderr.isatty():
        yield announce
        return

    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    def view() -> Group:
        with progress.lock:
            run = progress.current
            if run is None:
                return Group()
            seconds = run.seconds + sum(result.seconds for result in progress.finished)
            line = f"{heading(run.phase)}  {seconds:.0f}/{profile.seconds:g} s  {'  '.join(_figures(run))}"
        return Group(Text(line), ProgressBar(total=profile.seconds, completed=seconds, width=60))

    with Live(console=Console(stderr=True), get_renderable=view, refresh_per_second=2, transient=True):
        yield lambda phase: None


def _figures(run: PhaseRun) -> Iterator[str]:
    kind, tally = run.phase.kind, run.driver.tally
    if tally and run.seconds > 0.5:
        if kind.keeps_gpu_busy:
            yield f"{tally.busy_seconds / run.seconds:.0%} busy"
        if kind.unit:
            yield scaled(tally.operations / run.seconds, f"{kind.unit}/s")
        if tally.bytes_moved:
            yield scaled(tally.bytes_moved / run.seconds, "B/s")
    if (watts := watts_of(run.reading)) is not None:
        yield f"{watts:.1f} W"
    if (celsius := hottest_celsius(run.reading)) is not None:
        yield f"{celsius:.0f} C"


def describe(result: BenchResult) -> str:
    mode = f", power mode {result.power_mode}" if result.power_mode else ""
    lines = [f"Peaks of {result.platform}{mode}"]
    if result.rated_fp32_flops and result.rated_bytes_per_second:
        fp32, bandwidth = (
            scaled(result.rated_fp32_flops, "FLOP/s"),
            scaled(result.rated_bytes_per_second, "B/s"),
        )
        lines.append(f"Rated, in the module's fastest mode: {fp32} fp32, {bandwidth}")
    heading = ["Workload", "Arithmetic", "Memory", "Of rated", "Power", "Per joule", "Throttling"]
    lines += _filled_table(heading, [_peak_row(peak, result) for peak in result.peaks])
    if result.bytes_per_second or result.rated_bytes_per_second:
        heading = ["Model", "Weights", "Tokens/s at most", "At the rated bandwidth", ""]
        lines += _filled_table(heading, [_model_row(model) for model in result.models])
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
        f"{peak.watts:.1f} W" if peak.watts else "",
        scaled(per_joule, unit) if per_joule else "",
        ", ".join(peak.throttling or []),
    ]


def _model_row(model: Model) -> list[str]:
    ceilings = (model.tokens_per_second, model.rated_tokens_per_second)
    return [
        model.name,
        scaled(model.weight_bytes, "B"),
        *(f"{ceiling:,.1f}" if ceiling else "" for ceiling in ceilings),
        "too large for this memory" if model.fits_in_memory is False else "",
    ]


def _filled_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Columns with nothing in them are left out."""
    columns = [column for column in zip(heading, *rows) if any(column[1:])]
    return ["", table(list(zip(*columns)))] if columns else []
