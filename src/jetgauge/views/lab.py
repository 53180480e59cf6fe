"""The lab's figures as text, JSON and HTML. They say what was measured, and leave the discussion open."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any, Callable, Sequence

import msgspec

from jetgauge import __version__
from jetgauge.diagnosis.assessment import Verdict
from jetgauge.diagnosis.figures import FIGURES
from jetgauge.model.columns import frequency_percent
from jetgauge.model.trace import known_mean
from jetgauge.runs.lab import CONTRAST, IDLE, Outcome, Recording
from jetgauge.runs.saved import plot_path
from jetgauge.support.files import replacing
from jetgauge.support.text import printable
from jetgauge.views import html
from jetgauge.views.load import scaled
from jetgauge.views.text import paragraph, phase_rows, table

_SIMULATED = "These figures come from the simulated board. No hardware was measured."
_WHOLE, _LOADED = "Averages of each whole file", "Averages while the load ran"


def summary_text(outcome: Outcome) -> str:
    facts = _facts(outcome)
    width = max(len(name) for name, _ in facts) + 2
    blocks = [_SIMULATED] if outcome.board.board.simulated else []
    blocks.append("\n".join(f"{name:{width}}{text}" for name, text in facts))
    blocks += [table(rows) for rows in _tables(outcome)]
    for recording in outcome.recordings:
        lines = [paragraph(label, text) for label, text in _judgement(recording)]
        blocks.append("\n".join([f"{recording.step.title}: {recording.csv} and its plot", *lines]))
    if outcome.report:
        blocks.append(f"All of this, with the plots, is in {outcome.report}")
    return "\n\n".join(blocks)


def summary_json(outcome: Outcome) -> dict[str, Any]:
    reading, gpu = outcome.board, outcome.board.gpus[outcome.gpu]
    return {
        "platform": reading.platform,
        "simulated": reading.board.simulated,
        "gpu_name": gpu.name,
        "gpu_clock_max_mhz": gpu.clock.max_hertz and gpu.clock.max_hertz / 1e6,
        "power_mode": reading.board.power_mode,
        "report": outcome.report and str(outcome.report),
        "problems": outcome.problems,
        **{
            recording.step.key: {
                "csv": str(recording.csv),
                "plot": str(plot_path(recording.csv)),
                **msgspec.to_builtins(recording.assessment),
                "work": msgspec.to_builtins(recording.work),
            }
            for recording in outcome.recordings
        },
    }


def write_report(outcome: Outcome, path: Path) -> None:
    with replacing([path], keep_earlier=True) as (draft,):
        parts = [html.notice(_SIMULATED)] if outcome.board.board.simulated else []
        parts += [html.notice(problem) for problem in outcome.problems]
        parts += [html.facts(_facts(outcome)), html.heading("Figures"), *map(html.figures, _tables(outcome))]
        for recording in outcome.recordings:
            step = recording.step
            parts.append(html.heading(f"{step.title}: {step.file_name}"))
            parts += [html.labelled(label, text) for label, text in _judgement(recording)]
            description = f"GPU utilization and clock over time: {step.title.lower()}"
            parts.append(html.picture(plot_path(recording.csv).read_bytes(), description))
            if len(recording.assessment.phases) > 1:
                parts.append(html.figures(phase_rows(recording.assessment)))
            parts.append(html.attachment(step.file_name, recording.csv.read_bytes()))
        parts.append(html.labelled("Measured with", f"jetgauge {__version__}"))
        draft.write_text(html.page(f"GPU lab report: {outcome.board.platform}", parts), encoding="utf-8")


def _facts(outcome: Outcome) -> list[tuple[str, str]]:
    board, gpu = outcome.board.board, outcome.board.gpus[outcome.gpu]
    ceiling, rated = gpu.clock.max_hertz, gpu.clock.rated_hertz
    maximum = f"{ceiling / 1e6:.0f} MHz" if ceiling else "unknown"
    if ceiling and rated and ceiling < 0.99 * rated:
        maximum += f" (the module is rated for {rated / 1e6:.0f} MHz)"
    facts = {
        "Platform": outcome.board.platform,
        "GPU name": gpu.name or "unknown",
        "Maximum GPU clock": maximum,
        "Power mode": board.power_mode,
        "Clocks pinned": {True: "yes", False: "no", None: None}[board.clocks_pinned],
        "Jetson Linux (L4T)": board.l4t,
        "Date": time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(outcome.board.time)),
    }
    return [(name, printable(text)) for name, text in facts.items() if text]


def _tables(outcome: Outcome) -> list[list[list[str]]]:
    """The lab's two files side by side, and then every load's working stretch."""
    files = [recording for recording in outcome.recordings if recording.step not in CONTRAST]
    whole = _averages(_WHOLE, files, lambda recording: recording.assessment.means)
    share = _row("GPU clock, of its maximum", files, _clock_share)
    tables = [[*whole[:3], *share, *whole[3:]]]
    loads = [recording for recording in outcome.recordings if recording.step is not IDLE and recording.work]
    if loads:
        rates = [
            *_row("Arithmetic achieved (fp32)", loads, _arithmetic),
            *_row("Memory traffic achieved", loads, _traffic),
            *_row("Verdict", loads, lambda recording: str(recording.assessment.verdict)),
        ]
        tables.append(_averages(_LOADED, loads, lambda recording: recording.assessment.evidence) + rates)
    return tables


def _averages(
    title: str, recordings: Sequence[Recording], means_of: Callable[[Recording], dict[str, float]]
) -> list[list[str]]:
    means = [means_of(recording) for recording in recordings]
    rows = [
        [figure.label, *(figure.text(each.get(figure.key)) for each in means)]
        for figure in FIGURES
        if figure.key != "gpu_clock_max_mhz" and any(figure.key in each for each in means)
    ]
    return [[title, *(recording.step.title for recording in recordings)], *rows]


def _row(label: str, recordings: Sequence[Recording], cell_of: Callable[[Recording], str]) -> list[list[str]]:
    """One row, or none if it would be empty."""
    cells = [cell_of(recording) for recording in recordings]
    return [[label, *(cell or "-" for cell in cells)]] if any(cells) else []


def _clock_share(recording: Recording) -> str:
    percent = known_mean(frequency_percent(recording.trace))
    return "" if percent is None else f"{percent:.1f}%"


def _arithmetic(recording: Recording) -> str:
    work, shares = recording.work, recording.shares
    return _rate(
        work.operations_per_second if work else None, "FLOP/s", shares.arithmetic if shares else None
    )


def _traffic(recording: Recording) -> str:
    work, shares = recording.work, recording.shares
    return _rate(work.bytes_per_second if work else None, "B/s", shares.bandwidth if shares else None)


def _rate(rate: float | None, unit: str, share: float | None) -> str:
    if not rate:
        return ""
    return scaled(rate, unit) + ("" if share is None else f" ({share:.0%} of peak)")


def _judgement(recording: Recording) -> list[tuple[str, str]]:
    assessment = recording.assessment
    lines = [("Verdict", f"{assessment.verdict}. {assessment.reason}")]
    lines += [("Limit", f"{limit.id}. {limit.evidence}") for limit in assessment.limits]
    lines += [("Note", note) for note in assessment.notes]
    if recording.step is IDLE and assessment.verdict is not Verdict.IDLE:
        lines.append(("Note", "Another program was using the GPU. Close it for a true idle baseline."))
    return lines
