"""A load as text: its progress, its result, and the peaks that `bench` found."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from typing import Callable, Iterator, Sequence

from jetgauge.loadgen.phase import PhaseRun
from jetgauge.loadgen.profile import Phase, Profile
from jetgauge.loadgen.result import PhaseResult
from jetgauge.loadgen.runner import Progress
from jetgauge.model import quantities as q
from jetgauge.runs.load import BANDWIDTH, BenchResult, Loaded, Model
from jetgauge.support.text import joined, printable, say
from jetgauge.support.units import CELSIUS, PERCENT, WATTS, scaled
from jetgauge.views.text import brief_verdict_lines, energy_line, table


def summarize(loaded: Loaded) -> str:
    run, result = loaded
    lines = [f"Load profile {result.profile} on {result.platform}"]
    for number, phase in enumerate(result.phases, 1):
        what = "" if phase.name == phase.workload else f" ({phase.workload})"
        lines += ["", f"Phase {number}: {phase.name}{what}, {phase.seconds:.1f} s"]
        lines += [f"  {label:<17} {text}" for label, text in _rows(phase) if text]
    whole = [energy_line(run), *brief_verdict_lines(run)] if len(run.trace) else []
    lines += ["", *(f"{label}: {text}" for label, text in whole), *result.notes]
    lines += map(str, result.failures)
    if result.ok:
        lines.append("Done." if all(phase.errors is None for phase in result.phases) else "Passed.")
    return "\n".join(map(printable, lines))


def _rows(phase: PhaseResult) -> Iterator[tuple[str, str]]:
    unit = phase.operation_unit
    precision = f" {phase.precision}" if phase.precision else ""
    yield "Size", phase.size or ""
    yield (
        "GPU busy",
        joined(
            say("", PERCENT.text(phase.busy_ratio), " by CUDA's timers"),
            say("", PERCENT.text(phase.gpu_utilization_ratio), " by the board"),
            say("target ", PERCENT.text(phase.target_busy_ratio)),
        ),
    )
    yield (
        "Rate",
        joined(
            scaled(phase.operations_per_second, f"{unit}/s{precision}"), scaled(phase.bytes_per_second, "B/s")
        ),
    )
    yield (
        "CPU",
        joined(say("", PERCENT.brief(phase.cpu_busy_ratio), " busy"), scaled(phase.cpu_flops, "FLOP/s fp32")),
    )
    yield (
        "Power",
        joined(
            WATTS.text(phase.watts),
            say("", WATTS.text(phase.settled_watts), " once settled"),
            say("target ", WATTS.text(phase.target_watts)),
        ),
    )
    yield (
        "Work per joule",
        joined(scaled(phase.operations_per_joule, f"{unit}/J"), scaled(phase.bytes_per_joule, "B/J")),
    )
    yield "Peak temperature", CELSIUS.text(phase.peak_celsius)
    yield "Throttling", "" if phase.throttling is None else ", ".join(phase.throttling) or "none"
    yield "Wrong results", "" if phase.errors is None else str(phase.errors)


@contextmanager
def showing(
    profile: Profile, progress: Progress, tell: Callable[[str], None]
) -> Iterator[Callable[[Phase], None]]:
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
    yield from filter(None, (WATTS.brief(run.watts), CELSIUS.brief(q.HOTTEST.of(run.reading, None))))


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
        WATTS.text(peak.watts),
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
