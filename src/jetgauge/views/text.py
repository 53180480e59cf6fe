"""A Run in words and tables. The terminal and the HTML report show the same ones."""

from __future__ import annotations

import shlex
import textwrap
from typing import TYPE_CHECKING, Callable

from jetgauge.diagnosis.assessment import Assessment, Ruling
from jetgauge.model import quantities as q
from jetgauge.model.modules import tells_time_awake
from jetgauge.model.quantities import Quantity
from jetgauge.runs.run import Run
from jetgauge.runs.saved import Files
from jetgauge.support.text import joined, printable, say
from jetgauge.support.times import show_moment, show_span
from jetgauge.support.units import JOULES, MEGAHERTZ, PERCENT, SECONDS
from jetgauge.views.data import changes, compared_figures
from jetgauge.views.tables import Lines, Rows, paragraph, paragraphs, table
from jetgauge.views.work import named_phase_rows, work_lines

if TYPE_CHECKING:
    from jetgauge.runs.doctor import Examination


UNKNOWN = "unknown"
SIMULATED = "What is marked as simulated comes from a model of a board. No hardware was measured for it."
GIVE_THE_INTERVAL = "Give --interval, such as 1s for tegrastats' default."
_UNTIMED = f"unknown: the log does not tell its interval. {GIVE_THE_INTERVAL}"
_MOST_PHASES_SHOWN = 12
_PHASE_FIGURES = (q.GPU_UTILIZATION, q.GPU_FREQUENCY, q.MEMORY_BANDWIDTH, q.MEMORY_BUSY, q.POWER)
_COMPARED_TEXTS: dict[str, Callable[[Run], str | None]] = {
    "Platform": lambda run: run.assessment.platform,
    "Power mode": lambda run: run.assessment.power_mode,
    "Exit status": lambda run: None if run.exit_status is None else str(run.exit_status),
    "Verdict": lambda run: str(run.verdict),
    "Limits": lambda run: ", ".join(limit.id for limit in run.assessment.limits) or "none seen",
}
_COMPARED_NUMBERS = {
    "duration_seconds": ("Duration", SECONDS),
    "working_seconds": ("Working time", SECONDS),
    "energy_joules": ("Energy", JOULES),
    **{each.key: (f"{each.label}, mean", each.unit) for each in q.SUMMARIZED},
}


def render(run: Run, files: Files | None = None) -> str:
    """The figures, the phases, the verdict, the limits, and what the run cost."""
    assessment = run.assessment
    blocks = [printable(heading(run)), table(figure_rows(assessment))]
    if len(assessment.phases) > 1:
        rows = phase_rows(run, _MOST_PHASES_SHOWN)
        omitted = len(assessment.phases) + assessment.phases_omitted - (len(rows) - 1)
        blocks.append(table(rows) + (f"\nShorter phases not shown: {omitted}" if omitted else ""))
    blocks.append(table(named_phase_rows(run)))
    blocks += map(paragraphs, (failure_lines(run), verdict_lines(run), note_lines(run), cost_lines(run)))
    return "\n\n".join(filter(None, blocks)) + (f"\n{wrote(files)}" if files else "")


def render_briefly(run: Run, files: Files) -> str:
    """For a command that may save many runs."""
    trace, assessment, start = run.trace, run.assessment, run.trace.started_at or 0
    rows = f"{len(trace):,} rows, {trace.step_seconds:g} s apart" if len(trace) > 1 else "1 row"
    utilization, clock = assessment.gpu_utilization_mean, trace.mean(trace.frequency_percent())
    lines = [
        f"{rows}, from {show_span(start, start + trace.ends[-1])}",
        f"Mean GPU utilization {PERCENT.label(utilization) or UNKNOWN}, "
        f"mean clock {PERCENT.label(clock) or UNKNOWN} of its maximum",
        *(
            f"{label}: {text}"
            for label, text in [energy_line(run), *brief_verdict_lines(run), *note_lines(run)]
        ),
        wrote(files),
    ]
    return "\n  ".join(map(printable, [title(run), *lines]))


def title(run: Run) -> str:
    subject = run.trace.subject
    gpu = say("GPU ", subject.gpu if subject.gpu != "0" else None)
    number = f"run {subject.run_number}" if subject.run_number else None
    return joined(gpu, subject.platform + say(" at ", subject.origin), number)


def heading(run: Run) -> str:
    assessment = run.assessment
    what = joined(title(run), say("power mode ", assessment.power_mode))
    samples = "1 sample" if assessment.samples == 1 else f"{assessment.samples} samples"
    return f"{what}: {samples}{say(' in ', SECONDS.text(run.times['duration_seconds']))}"


def wrote(files: Files) -> str:
    return printable(f"Wrote {files.csv}, {files.plot} and {files.json}")


def verdict_lines(run: Run) -> Lines:
    assessment = run.assessment
    limits = [("Limit", f"{limit.id}. {limit.evidence} {limit.advice}") for limit in assessment.limits]
    return ruling_lines(assessment) + (limits or [("Limits", "none seen")])


def ruling_lines(ruling: Assessment | Ruling) -> Lines:
    cause = f" ({ruling.cause})" if ruling.cause else ""
    return [("Verdict", f"{ruling.verdict}{cause}"), ("Why", ruling.reason), ("Try", ruling.advice)]


def brief_verdict_lines(run: Run) -> Lines:
    limits = [("Limit", f"{limit.id}. {limit.evidence}") for limit in run.assessment.limits]
    return [("Verdict", f"{run.verdict}. {run.assessment.reason}"), *limits]


def failure_lines(run: Run) -> Lines:
    return [("Failed", each.message) for each in run.failures]


def note_lines(run: Run) -> Lines:
    events = [("Event", say("", when, "  ") + text) for when, text in timed_events(run)]
    return events + [("Note", note) for note in run.assessment.notes]


def timed_events(run: Run) -> Lines:
    """By the clock where the run has one. The date and the zone are given if either changes in the run."""
    start, events = run.trace.started_at, run.trace.events
    if not run.trace.is_timed:
        return [("" if each.seconds is None else f"row {each.seconds + 1:.0f}", each.text) for each in events]
    if start is None:
        return [(say("at ", SECONDS.text(event.seconds)), event.text) for event in events]
    first, last = (show_moment(start + each).split(" ", 2) for each in (0, run.trace.ends.max(initial=0)))

    def when(seconds: float) -> str:
        moment = show_moment(start + seconds)
        return moment.split()[1] if first[::2] == last[::2] else moment

    return [("" if event.seconds is None else when(event.seconds), event.text) for event in events]


def energy_line(run: Run) -> tuple[str, str]:
    joules = run.energy_joules
    if not run.trace.is_timed and q.POWER in run.trace.series:
        return "Energy", "unknown without the time"
    if joules is None:
        partly = q.POWER.key in run.assessment.peaks
        return (
            "Energy",
            f"unknown: power is {'known for only part of' if partly else 'not known for'} this time",
        )
    return "Energy", f"{joules:,.1f} J ({joules / 3600:,.3f} Wh)"


def cost_lines(run: Run) -> Lines:
    """The clocks are those of the stretch that gave the verdict."""
    evidence, subject = run.assessment.evidence, run.trace.subject
    clock, ceiling = evidence.get(q.GPU_FREQUENCY.key), run.assessment.peaks.get(q.GPU_FREQUENCY_MAX.key)
    clocks = joined(
        say("power mode ", subject.power_mode),
        say(
            "GPU at ",
            f"{clock:.0f} of {MEGAHERTZ.label(ceiling)}" if clock and ceiling else MEGAHERTZ.label(clock),
        ),
        say("memory at ", MEGAHERTZ.label(evidence.get(q.MEMORY_FREQUENCY.key))),
        {True: "pinned", False: "not pinned", None: None}[subject.clocks_pinned],
    )
    job = shlex.join(run.command.words) if run.command else run.load and f"jetgauge load {run.load.profile}"
    return [
        *([("Command", f"{job} (exit status {run.exit_status})")] if job else []),
        ("Time", (SECONDS.text(run.times["seconds"]) or _UNTIMED) + ", stopped early" * run.interrupted),
        energy_line(run),
        *work_lines(run),
        *([("Clocks", clocks)] if clocks else []),
    ]


def figure(quantity: Quantity, figures: dict[str, float]) -> str:
    return quantity.unit.label(figures.get(quantity.key)) or UNKNOWN


def is_worth_showing(quantity: Quantity, figures: dict[str, float]) -> bool:
    """A pipe or an engine that did nothing is not."""
    return quantity.key in figures and bool(figures[quantity.key] or quantity.live)


def _label(quantity: Quantity, assessment: Assessment) -> str:
    is_awake = quantity is q.GPU_UTILIZATION and tells_time_awake(assessment.gpu_name)
    return "GPU awake" if is_awake else quantity.label


def figure_rows(assessment: Assessment) -> Rows:
    rows = [
        [_label(quantity, assessment), figure(quantity, assessment.means), figure(quantity, assessment.peaks)]
        for quantity in q.SUMMARIZED
        if is_worth_showing(quantity, assessment.peaks)
    ]
    return [["", "Mean", "Peak"], *rows] if rows else []


def phase_rows(run: Run, most: int | None = None) -> Rows:
    """A row for each phase, or for each of the `most` longest."""
    assessment = run.assessment
    longest = sorted(assessment.phases, key=lambda phase: phase.start_seconds - phase.end_seconds)[:most]
    shown = [quantity for quantity in _PHASE_FIGURES if quantity.key in assessment.means]
    return [["Phase", "Verdict", *(_label(quantity, assessment) for quantity in shown)]] + [
        [
            f"{phase.start_seconds:.1f} to {phase.end_seconds:.1f} s"
            if run.trace.is_timed
            else f"rows {phase.start_seconds + 1:.0f} to {phase.end_seconds:.0f}",
            str(phase.verdict),
            *(figure(quantity, phase.evidence) for quantity in shown),
        ]
        for phase in sorted(longest, key=lambda phase: phase.start_seconds)
    ]


def pair_names(before: Run, after: Run) -> tuple[str, str]:
    first, second = (printable(run.file.name) if run.file else "" for run in (before, after))
    return ("before", "after") if first == second else (first, second)


def pair_rows(before: Run, after: Run) -> Rows:
    """A row for each fact that either run has."""
    rows = [["", *pair_names(before, after), "Change"]]
    for label, text_of in _COMPARED_TEXTS.items():
        if text_of(before) or text_of(after):
            rows.append([label, text_of(before) or UNKNOWN, text_of(after) or UNKNOWN, ""])
    runs, changed = (compared_figures(before), compared_figures(after)), changes(before, after)
    for key, (label, (symbol, _, decimals)) in _COMPARED_NUMBERS.items():
        if any(key in run for run in runs):
            cells = [f"{run[key]:.{decimals}f}" if key in run else UNKNOWN for run in runs]
            change = f"{round(changed[key], decimals) + 0.0:+.{decimals}f}" if key in changed else ""
            rows.append([f"{label} ({symbol})", *cells, change])
    return rows


def flaws(before: Run, after: Run) -> list[str]:
    return [
        f"{name} {run.flaw}. Its time and energy are not those of the job, so no change is given."
        for name, run in zip(pair_names(before, after), (before, after))
        if run.flaw
    ]


def render_pair(before: Run, after: Run) -> str:
    blocks = [
        paragraphs([("Warning", flaw) for flaw in flaws(before, after)]),
        table(pair_rows(before, after)),
    ]
    for name, run in zip(pair_names(before, after), (before, after)):
        blocks.append(f"{name}\n{paragraphs(verdict_lines(run) + note_lines(run))}")
    return "\n\n".join(filter(None, blocks))


def render_examination(examination: Examination) -> str:
    facts = [f"{name + ':':15}{text}" for name, text in examination.facts.items()]
    blocks = ["\n".join([examination.platform, *facts])]
    if examination.checks:
        results = {True: "agrees", False: "DISAGREES", None: "not checked"}
        rows = [
            (each.figure, each.text(each.ours), each.text(each.reference), each.against, results[each.agrees])
            for each in examination.checks
        ]
        blocks.append(table([("Self-check", "jetgauge", "Reference", "From", "Result"), *rows]))
    for finding in examination.findings:
        lines = [paragraph("Found", finding.evidence), paragraph("Fix", finding.fix)]
        blocks.append(finding.id + "\n" + textwrap.indent("\n".join(lines), "  "))
    if not examination.findings:
        blocks.append("Nothing is wrong that these checks can see.")
    if examination.notes:
        blocks.append("\n".join(paragraph("Note", note) for note in examination.notes))
    return "\n\n".join(blocks)
