"""An assessment as plain text, the same for every command that prints one."""

from __future__ import annotations

import re
import textwrap
from typing import Callable, Sequence

from jetgauge.diagnosis.assessment import Assessment
from jetgauge.diagnosis.figures import BY_KEY, FIGURES

_WIDTH = 100
_NO_BREAK = "\N{NO-BREAK SPACE}"
_MOST_PHASES_SHOWN = 12
_PHASE_FIGURES = (
    "gpu_utilization_percent",
    "gpu_clock_mhz",
    "memory_bandwidth_percent",
    "memory_busy_percent",
    "power_watts",
)

_TEXTS: dict[str, Callable[[Assessment], str | None]] = {
    "Platform": lambda run: run.platform,
    "Power mode": lambda run: run.power_mode,
    "Verdict": lambda run: str(run.verdict),
    "Limits": lambda run: ", ".join(limit.id for limit in run.limits) or "none seen",
}
# By key: label, unit and decimals.
_NUMBERS = {
    "duration_seconds": ("Duration", "s", 1),
    "working_seconds": ("Working time", "s", 1),
    "energy_joules": ("Energy", "J", 1),
    **{figure.key: (f"{figure.label}, mean", figure.unit, figure.decimals) for figure in FIGURES},
}


def render(assessment: Assessment) -> str:
    """The summary, the phases, the verdict and the limits."""
    mode = f", power mode {assessment.power_mode}" if assessment.power_mode else ""
    heading = (
        f"{assessment.platform}{mode}: {assessment.samples} samples in {assessment.duration_seconds:.1f} s"
    )
    blocks = [heading, table(figure_rows(assessment))]
    if len(assessment.phases) > 1:
        blocks.append(_phases(assessment))
    blocks.append(render_verdict(assessment))
    if assessment.notes:
        blocks.append("\n".join(paragraph("Note", note) for note in assessment.notes))
    return "\n\n".join(block for block in blocks if block)


def render_verdict(assessment: Assessment) -> str:
    """Only the verdict, its reason, what to try, and the limits that were hit."""
    lines = [
        paragraph("Verdict", str(assessment.verdict)),
        paragraph("Why", assessment.reason),
        paragraph("Try", assessment.advice),
    ]
    lines += [
        paragraph("Limit", f"{limit.id}. {limit.evidence} {limit.advice}") for limit in assessment.limits
    ]
    return "\n".join(lines if assessment.limits else [*lines, paragraph("Limits", "none seen")])


def figure_rows(assessment: Assessment) -> list[list[str]]:
    """A header, then the mean and the peak of each known figure."""
    rows = [
        [
            figure.label,
            figure.text(assessment.means[figure.key]),
            figure.text(assessment.peaks.get(figure.key)),
        ]
        for figure in FIGURES
        if figure.key in assessment.means
    ]
    return [["", "Mean", "Peak"], *rows] if rows else []


def phase_rows(assessment: Assessment, most: int | None = None) -> list[list[str]]:
    """A header, then a row for each phase, or for each of the `most` longest."""
    longest = sorted(assessment.phases, key=lambda phase: phase.start_seconds - phase.end_seconds)[:most]
    figures = [BY_KEY[key] for key in _PHASE_FIGURES if key in assessment.means]
    return [["Phase", "Verdict", *(figure.label for figure in figures)]] + [
        [
            f"{phase.start_seconds:.1f} to {phase.end_seconds:.1f} s",
            str(phase.verdict),
            *(figure.text(phase.evidence.get(figure.key)) for figure in figures),
        ]
        for phase in sorted(longest, key=lambda phase: phase.start_seconds)
    ]


def _phases(assessment: Assessment) -> str:
    rows = phase_rows(assessment, _MOST_PHASES_SHOWN)
    omitted = len(assessment.phases) + assessment.phases_omitted - (len(rows) - 1)
    return table(rows) + (f"\nShorter phases not shown: {omitted}" if omitted else "")


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def paragraph(label: str, text: str) -> str:
    """Labelled text with a hanging indent. A `command` stays on one line, so that it can be copied."""
    lead = f"{label}:".ljust(8) + " "
    wrapped = textwrap.fill(
        re.sub("`[^`]*`", lambda command: command[0].replace(" ", _NO_BREAK), text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapped.replace(_NO_BREAK, " ")


def changes(before: Assessment, after: Assessment) -> dict[str, float]:
    """After less before, for each figure that both have."""
    first, second = _numbers(before), _numbers(after)
    return {key: round(second[key] - first[key], 4) for key in first if key in second}


def comparison_rows(before: Assessment, after: Assessment, names: tuple[str, str]) -> list[list[str]]:
    """A header, then a row for each fact that either run has."""
    rows = [["", *names, "Change"]]
    for label, text_of in _TEXTS.items():
        if text_of(before) or text_of(after):
            rows.append([label, text_of(before) or "unknown", text_of(after) or "unknown", ""])
    runs, changed = (_numbers(before), _numbers(after)), changes(before, after)
    for key, (label, unit, decimals) in _NUMBERS.items():
        if any(key in run for run in runs):
            cells = [f"{run[key]:.{decimals}f}" if key in run else "unknown" for run in runs]
            change = f"{round(changed[key], decimals) + 0.0:+.{decimals}f}" if key in changed else ""
            rows.append([f"{label} ({unit})", *cells, change])
    return rows


def _numbers(run: Assessment) -> dict[str, float]:
    energy = {} if run.energy_joules is None else {"energy_joules": run.energy_joules}
    return {
        "duration_seconds": run.duration_seconds,
        "working_seconds": run.working_seconds,
        **energy,
        **run.means,
    }
