"""The lab's files, figures and answers. They say what was measured, and leave the discussion open."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Mapping

import msgspec

from jetgauge.model import quantities as q
from jetgauge.model.modules import module_named
from jetgauge.model.reading import SIMULATED_SUFFIX, is_capped
from jetgauge.runs.lab import CONTRAST, IDLE, LOAD, Exercise, Step
from jetgauge.runs.run import Run
from jetgauge.runs.saved import Files
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import CannotWriteError, Writer
from jetgauge.support.text import printable, readable, say
from jetgauge.support.units import MEGAHERTZ, PERCENT, scaled
from jetgauge.views import tables, text
from jetgauge.views.data import results
from jetgauge.views.saving import Saver, default_folder
from jetgauge.views.tables import Lines, Rows

REPORT_NAME, REFLECTION = "GPUReport.html", Path("reflection.txt")
_LARGEST_REFLECTION_BYTES = 2**20
_LEAST_ROOM_BYTES = 400_000  # two plots, and the report that holds two more, take more
_WHILE_IT_RAN = "The averages while the load ran leave out the rows in which it starts and stops."

Runs = Mapping[Step, Run]


class Folder:
    """The files of one exercise."""

    def __init__(
        self, output: Path | None, report: Path | None, saver: Saver, tell: Callable[[str], None]
    ) -> None:
        self._tell = tell
        self._output, self._report, self._saver = output, report, saver
        self.files: dict[Step, Files] = {}

    def prepare(self, *, simulated: bool) -> None:
        self._locate(simulated=simulated)
        self._saver.writer.prepare([self._path / IDLE.file_name, self._report_path], _LEAST_ROOM_BYTES)

    def save(self, step: Step, run: Run) -> None:
        if (
            not self.files
        ):  # all at once, so that no file of an earlier exercise is taken for part of this one
            self._locate(simulated=run.trace.subject.simulated)
            earlier = [
                path for each in (IDLE, LOAD, *CONTRAST) for path in Files.beside(self._path / each.file_name)
            ]
            with suppress(JetgaugeError):  # saving then meets the same fault, and keeps the rows
                self._saver.writer.make_room([*earlier, self._path / REPORT_NAME])
        self.files[step] = self._saver.save_or_rescue(run, self._path / step.file_name)

    def finish(self, exercise: Exercise) -> Path | None:
        """Write the report, and return its path. Fill in the reflection of an exercise that went well."""
        writer, written = self._saver.writer, None
        try:
            writer.write(self._report_path, report_page(exercise, all_columns=self._saver.all_columns))
            written = self._report_path
            if not exercise.problems and (filled := fill_reflection(exercise.runs, self._path, writer)):
                self._tell(f"The measured figures are now in {filled}. The rest of it is yours to write.")
        except JetgaugeError as error:
            exercise.problems.append(str(error))
        return written

    def _locate(self, *, simulated: bool) -> None:
        self._path = self._output or default_folder(simulated=simulated)
        self._report_path = self._report or self._path / REPORT_NAME


def summary_text(exercise: Exercise, files: Mapping[Step, Files], report: Path | None) -> str:
    facts = _facts(exercise.runs)
    width = max(len(name) for name, _ in facts) + 2
    blocks = [text.SIMULATED] * _first(exercise.runs).trace.subject.simulated
    blocks.append("\n".join(printable(f"{name:{width}}{fact}") for name, fact in facts))
    blocks += map(tables.table, _tables(exercise.runs))
    for step, run in exercise.runs.items():
        lines = tables.paragraphs(text.brief_verdict_lines(run) + text.note_lines(run))
        blocks.append(f"{step.title}: {files[step].csv} and its plot\n{lines}")
    if report:
        blocks.append(f"All of this, with the plots, is in {report}")
    return "\n\n".join(blocks)


def summary_json(exercise: Exercise, files: Mapping[Step, Files], report: Path | None) -> dict[str, Any]:
    run = _first(exercise.runs)
    subject, ceiling = run.trace.subject, _ceiling_hertz(run)
    return {
        "platform": subject.platform,
        "simulated": subject.simulated,
        "gpu_name": subject.gpu_name,
        "gpu_clock_max_mhz": ceiling and ceiling / 1e6,
        "power_mode": subject.power_mode,
        "report": report and readable(report),
        "problems": list(map(readable, exercise.problems)),
        **{
            step.key: {**results(run, files[step]), "work": msgspec.to_builtins(run.load_phase)}
            for step, run in exercise.runs.items()
        },
    }


def report_page(exercise: Exercise, *, all_columns: bool) -> bytes:
    from jetgauge.views import html

    parts = [*map(html.notice, exercise.problems), html.facts(_facts(exercise.runs)), html.heading("Figures")]
    figures = _tables(exercise.runs)
    parts += [*map(html.figures, figures), *[html.remark(_WHILE_IT_RAN)] * (len(figures) > 1)]
    for step, run in exercise.runs.items():
        parts += html.section(run, f"{step.title}: {step.file_name}", step.file_name, all_columns)
    return html.page("GPU lab report", list(exercise.runs.values()), parts)


def fill_reflection(runs: Runs, folder: Path, writer: Writer) -> Path | None:
    """Give reflection.txt the measured figures that it lacks, and return where. No other byte changes.

    Simulated figures go into a copy in `folder`, so that they never take the place of real ones.
    """
    if not REFLECTION.is_file() or REFLECTION.stat().st_size > _LARGEST_REFLECTION_BYTES:
        return None
    simulated = _first(runs).trace.subject.simulated
    try:
        if simulated and folder.samefile(REFLECTION.parent):
            return None
        path = folder / REFLECTION if simulated else REFLECTION
        filled = original = (path if path.is_file() else REFLECTION).read_bytes()
        for question, answer in _answers(runs).items():
            marked = answer + SIMULATED_SUFFIX * (simulated and not answer.endswith(SIMULATED_SUFFIX))
            filled = _answered(filled, question, printable(marked))
        if filled == original:
            return None
        if not path.is_file():
            writer.write(path, filled)
            return path
        with path.open("r+b") as file:  # in place: a container may have only this file of its folder
            os.posix_fallocate(
                file.fileno(), 0, len(filled)
            )  # so that a full disk stops us here, not halfway
            file.write(filled)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise CannotWriteError(REFLECTION, error) from error
    return path


def _answered(content: bytes, question: str, answer: str) -> bytes:
    """A question is blank if nothing follows its colon, and the next line is empty or another question."""
    blank = rf"(?im)^([ \t]*{re.escape(question)}:)[ \t]*(?=\r?$(?!\n[ \t]*[^\s:][^:\n]*$))".encode()
    return re.sub(blank, lambda found: found[1] + b" " + answer.encode(), content, count=1)


def _answers(runs: Runs) -> dict[str, str]:
    subject = _first(runs).trace.subject
    answers = {
        "Platform": subject.platform,
        "GPU name": subject.gpu_name,
        "Maximum GPU frequency": MEGAHERTZ.text(_ceiling_hertz(_first(runs))),
    }
    for step in (IDLE, LOAD):
        if (run := runs.get(step)) and not run.flaw:
            for name, quantity in (("utilization", q.GPU_UTILIZATION), ("frequency", q.GPU_FREQUENCY)):
                whole, working = (
                    quantity.unit.label(each.get(quantity.key))
                    for each in (run.assessment.means, run.assessment.evidence)
                )
                both = say("", whole, f" over the whole file{say(', ', working, ' while the load ran')}")
                answers[f"{step.title} average GPU {name}"] = whole if step is IDLE else both
    return {question: answer for question, answer in answers.items() if answer}


def _first(runs: Runs) -> Run:
    return next(iter(runs.values()))


def _ceiling_hertz(run: Run) -> float | None:
    return run.trace.peak(q.GPU_FREQUENCY_MAX)


def _facts(runs: Runs) -> Lines:
    run = _first(runs)
    subject, ceiling = run.trace.subject, _ceiling_hertz(run)
    module = module_named(subject.module)
    rated = module.gpu_mhz * 1e6 if module and is_capped(ceiling, module.gpu_mhz * 1e6) else None
    facts = {
        "Platform": subject.platform,
        "GPU name": subject.gpu_name or text.UNKNOWN,
        "Maximum GPU clock": (MEGAHERTZ.text(ceiling) or text.UNKNOWN)
        + say(" (the module is rated for ", MEGAHERTZ.text(rated), ")"),
        "Power mode": subject.power_mode,
        "Clocks pinned": {True: "yes", False: "no", None: None}[subject.clocks_pinned],
        "Jetson Linux (L4T)": subject.l4t,
        "Date": time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(run.trace.started_at)),
    }
    return [(name, fact) for name, fact in facts.items() if fact]


def _tables(runs: Runs) -> list[Rows]:
    """The lab's two files side by side, and then every load's working stretch."""
    files = {step: run for step, run in runs.items() if step not in CONTRAST}
    whole = _averages("Averages of each whole file", files, lambda run: run.assessment.means)
    share = _row(
        "GPU clock, of its maximum",
        files,
        lambda run: PERCENT.label(run.trace.mean(run.trace.frequency_percent())),
    )
    found = [[*whole[:3], *share, *whole[3:]]]
    if loads := {
        step: run for step, run in runs.items() if step is not IDLE and run.assessment.working_seconds
    }:
        rows = _averages("Averages while the load ran", loads, lambda run: run.assessment.evidence)
        rows += _row("Arithmetic achieved (fp32)", loads, _arithmetic) + _row(
            "Memory traffic achieved", loads, _traffic
        )
        found.append(rows + _row("Verdict", loads, lambda run: str(run.verdict)))
    return found


def _averages(title: str, runs: Runs, means_of: Callable[[Run], dict[str, float]]) -> Rows:
    means = list(map(means_of, runs.values()))
    rows = [
        [quantity.label, *(text.figure(quantity, each) for each in means)]
        for quantity in q.SUMMARIZED
        if quantity is not q.GPU_FREQUENCY_MAX
        and any(text.is_worth_showing(quantity, each) for each in means)
    ]
    return [[title, *(step.title for step in runs)], *rows]


def _row(label: str, runs: Runs, cell_of: Callable[[Run], str]) -> Rows:
    """One row, or none if it would be empty."""
    cells = list(map(cell_of, runs.values()))
    return [[label, *(cell or "-" for cell in cells)]] if any(cells) else []


def _arithmetic(run: Run) -> str:
    rate = run.load_phase.operations_per_second if run.load_phase else None
    return _rate(rate, "FLOP/s", run.shares.arithmetic if run.shares else None)


def _traffic(run: Run) -> str:
    return _rate(
        run.load_phase.bytes_per_second if run.load_phase else None,
        "B/s",
        run.shares.bandwidth if run.shares else None,
    )


def _rate(rate: float | None, unit: str, share: float | None) -> str:
    return scaled(rate, unit) + say(" (", PERCENT.brief(share), " of peak)") if rate else ""
