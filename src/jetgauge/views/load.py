"""A load as text: its progress and its result."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from typing import Any, Callable, Iterator

import msgspec

from jetgauge.loadgen.phase import PhaseRun
from jetgauge.loadgen.profile import Phase, Profile
from jetgauge.loadgen.result import LoadResult, PhaseResult, Soak
from jetgauge.loadgen.runner import Progress
from jetgauge.model import quantities as q
from jetgauge.runs.load import Loaded
from jetgauge.support.text import joined, printable, say
from jetgauge.support.units import CELSIUS, PERCENT, WATTS, scaled
from jetgauge.views.tables import paragraphs
from jetgauge.views.text import brief_verdict_lines, energy_line

ASSUMPTION = "if each degree of the room adds one to the chip, at the same power and fan speed"
_SOAK_FROM_SECONDS = 59.0  # a minute, as a phase's end falls


def load_results(loaded: Loaded) -> dict[str, Any]:
    run, result = loaded
    return {
        **msgspec.to_builtins(result),
        "first_throttling_seconds": result.first_throttling_seconds,
        "energy_joules": run.energy_joules,
        "verdict": run.verdict,
    }


def summarize(loaded: Loaded) -> str:
    run, result = loaded
    lines = [f"Load profile {result.profile} on {result.platform}"]
    for number, phase in enumerate(result.phases, 1):
        what = "" if phase.name == phase.workload else f" ({phase.workload})"
        lines += ["", f"Phase {number}: {phase.name}{what}, {phase.seconds:.1f} s"]
        lines += [f"  {label:<17} {text}" for label, text in _rows(phase) if text]
    if (soak := result.soak) and (soak.seconds >= _SOAK_FROM_SECONDS or soak.ambient_celsius is not None):
        lines += ["", f"Soak: {soak.phase}, {soak.seconds:.1f} s"]
        lines += [f"  {label:<17} {text}" for label, text in _soak_rows(soak, result) if text]
    whole = [energy_line(run), *brief_verdict_lines(run)] if len(run.trace) else []
    lines += ["", *paragraphs(whole).splitlines(), *result.notes]
    lines += map(str, result.failures)
    if result.ok:
        word = "Passed" if result.is_verified else "Done"
        lines.append(word + say(", but throttled: ", throttling_text(result)) + ".")
    return "\n".join(map(printable, lines))


def throttling_text(result: LoadResult) -> str:
    return ", ".join(f"{cause} after {at:.0f} s" for cause, at in result.throttled_after_seconds.items())


def _soak_rows(soak: Soak, result: LoadResult) -> Iterator[tuple[str, str]]:
    is_watched = any(phase.throttling is not None for phase in result.phases)
    yield "First throttling", throttling_text(result) or "none" * is_watched
    yield "Rate lost", "" if soak.rate_lost_percent is None else f"{soak.rate_lost_percent:.1f}% by the end"
    end, trend = say("", CELSIUS.text(soak.end_celsius), " at the end"), soak.celsius_per_minute
    if soak.steady_celsius is not None:
        yield "Temperature", f"steady at {CELSIUS.text(soak.steady_celsius)}"
    elif trend is None:
        yield "Temperature", say("", end, "; too short to tell whether it had settled")
    else:
        way = "rising" if trend > 0 else "falling"
        yield "Temperature", f"not settled: {end}, and {way} by {abs(trend):.2g} °C a minute"
    yield "Margin", say("", CELSIUS.text(soak.margin_celsius), " to the throttle point")
    if soak.ambient_celsius is not None:
        yield from _ambient_rows(soak, soak.ambient_celsius)


def _ambient_rows(soak: Soak, ambient_celsius: float) -> Iterator[tuple[str, str]]:
    ambient = f"{ambient_celsius:g} °C"
    if soak.celsius_per_watt:
        yield "Cooling", f"{soak.celsius_per_watt:g} °C a watt, above an ambient of {ambient}"
    if soak.highest_ambient_celsius is not None:
        answer = f"{CELSIUS.text(soak.highest_ambient_celsius)}, {ASSUMPTION}"
    elif soak.steady_celsius is None:
        answer = "unknown without a steady temperature; give a longer --duration"
    elif soak.steady_celsius <= ambient_celsius:
        answer = f"unknown: the chip is no warmer than {ambient}; give --ambient in Celsius"
    elif soak.margin_celsius is None:
        answer = "unknown: the board gives no throttle point"
    else:
        answer = f"below {ambient}, at which it reached the throttle point"
    yield "Highest ambient", answer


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
            seconds = progress.seconds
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
