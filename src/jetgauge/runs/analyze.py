"""The runs in a file that a user names: one of our own, or any log."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Sequence

from jetgauge.runs import saved
from jetgauge.runs.run import Run
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import readable
from jetgauge.traces.events import events_of_columns
from jetgauge.traces.logs import STANDARD_INPUT, Hints, complete_ceiling, read_log

_JOURNAL_NAME = re.compile(r".*\.unfinished-[\d-]+\.csv")


def read_runs(
    path: Path, hints: Hints, gpu: str | None = None, platform: str | None = None, number: int | None = None
) -> list[Run]:
    """Every run of every GPU in the file, or only those of the GPU and the number that are asked for."""
    runs = _runs_in(path, hints)
    for run in runs:
        subject = run.trace.subject
        run.file, subject.name = path, readable(platform or subject.name)
        subject.gpu = subject.gpu or gpu  # a file that does not say is of whichever GPU the user says
    of_gpu = [run for run in runs if gpu in (None, run.trace.subject.gpu)]
    if not of_gpu:
        raise JetgaugeError(f"{path} has no GPU {gpu!r}.", f"It has: {', '.join(indices(runs))}.")
    chosen = [run for run in of_gpu if number in (None, _number(run))]
    if not chosen:
        raise JetgaugeError(f"{path} has no run {number}.", f"Its last is {max(map(_number, of_gpu))}.")
    return sorted(chosen, key=_number)


def only_run(runs: Sequence[Run]) -> Run:
    if len(indices(runs)) > 1:
        raise JetgaugeError(
            f"{runs[0].file} has several GPUs: {', '.join(indices(runs))}.",
            "Choose one to compare with --gpu.",
        )
    if len(runs) > 1:
        raise JetgaugeError(f"{runs[0].file} has {len(runs)} runs.", "Choose one to compare with --run.")
    return runs[0]


def indices(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(str(run.trace.subject.gpu) for run in runs))


def files_read(path: Path) -> list[Path]:
    """The file, and for a CSV the two that complete it."""
    if path == STANDARD_INPUT:
        return []
    return list(saved.Files.beside(path)) if path.suffix.lower() == ".csv" else [path]


def is_journal(path: Path) -> bool:
    """The rows of a recording that is under way, or that never ended."""
    return bool(_JOURNAL_NAME.fullmatch(path.name))


def is_edited(csv: Path) -> bool:
    """Whether the run that is saved beside it was saved with another CSV."""
    if csv.suffix.lower() != ".csv" or not (json := saved.Files.beside(csv).json).is_file():
        return False
    return saved.is_saved_run(json) and saved.checksum(csv).encode() not in json.read_bytes()


def _runs_in(path: Path, hints: Hints) -> list[Run]:
    is_file = path != STANDARD_INPUT and path.is_file()
    own = None
    if is_file:
        own = saved.open_document(path) if path.suffix.lower() == ".json" else saved.open_beside(path)
    if own:
        if hints.max_clock_hertz:
            complete_ceiling(own.trace, hints.max_clock_hertz)
        return [own]
    runs = [saved.with_plot_facts(trace, path) if is_file else Run(trace) for trace in read_log(path, hints)]
    for run in runs:
        run.trace.events = [*run.trace.events, *events_of_columns(run.trace)]
    return runs


def _number(run: Run) -> int:
    return run.trace.subject.run_number or 1
