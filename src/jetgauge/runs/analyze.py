"""Judging the logs that a user names, and writing them out as the lab's files."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple, Sequence

import msgspec

from jetgauge.diagnosis.assessment import Assessment
from jetgauge.diagnosis.verdict import judge
from jetgauge.model.trace import Trace, row_spacing
from jetgauge.runs.saved import plot_path
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import replacing
from jetgauge.support.text import printable
from jetgauge.traces.coverage import gap_notes
from jetgauge.traces.logs import Hints, read_log
from jetgauge.views.saving import chosen_path, default_folder, is_usual_name, save
from jetgauge.views.text import changes, comparison_rows, paragraph, render, render_verdict, table

COMPARISON_NAME = "Comparison.png"


class Run(NamedTuple):
    """One GPU in one log."""

    path: Path
    trace: Trace
    assessment: Assessment

    @property
    def gpu(self) -> str:
        origin = self.trace.origin or ""
        return origin[len("GPU ") :] if origin.startswith("GPU ") else "0"

    def as_json(self) -> dict[str, Any]:
        return {"file": printable(str(self.path)), "gpu": self.gpu, **msgspec.to_builtins(self.assessment)}


def read_runs(path: Path, hints: Hints, gpu: str | None) -> list[Run]:
    """Every GPU in the log, or only the one that is asked for."""
    runs = []
    for trace in read_log(path, hints):
        trace.step_seconds = row_spacing(trace.times)
        trace.notes += gap_notes(trace)
        runs.append(Run(path, trace, judge(trace)))
    chosen = [run for run in runs if gpu in (None, run.gpu)]
    if not chosen:
        raise JetgaugeError(f"{path} has no GPU {gpu!r}. It has: {', '.join(run.gpu for run in runs)}.")
    return chosen


def only_run(runs: Sequence[Run]) -> Run:
    if len(runs) > 1:
        listed = ", ".join(run.gpu for run in runs)
        raise JetgaugeError(f"{runs[0].path} has several GPUs: {listed}. Choose one to compare with --gpu.")
    return runs[0]


def summary_text(runs: Sequence[Run]) -> str:
    if len(runs) == 1:
        return render(runs[0].assessment)
    return "\n\n\n".join(f"GPU {run.gpu}, {render(run.assessment)}" for run in runs)


def summary_json(runs: Sequence[Run]) -> dict[str, Any]:
    """With several GPUs, the busiest is at the top level, and all are under `gpus`."""
    busiest = max(runs, key=lambda run: run.assessment.gpu_utilization_mean or 0).as_json()
    if len(runs) == 1:
        return busiest
    busiest["notes"].append(
        f"This is GPU {busiest['gpu']}, the busiest of {len(runs)}. All are under `gpus`."
    )
    return {**busiest, "gpus": [run.as_json() for run in runs]}


def comparison_text(before: Run, after: Run) -> str:
    names = _names(before, after)
    blocks = [table(comparison_rows(before.assessment, after.assessment, names))]
    for name, run in zip(names, (before, after)):
        notes = [paragraph("Note", note) for note in run.assessment.notes]
        blocks.append("\n".join([name, render_verdict(run.assessment), *notes]))
    return "\n\n".join(blocks)


def comparison_json(before: Run, after: Run) -> dict[str, Any]:
    """The second log at the top level, as if it were alone."""
    changed = changes(before.assessment, after.assessment)
    return {**after.as_json(), "before": before.as_json(), "changes": changed}


def convert(runs: Sequence[Run], output: str, *, all_columns: bool) -> list[Path]:
    """GPUMetrics.csv and its plot, for each GPU."""
    named = chosen_path(output, simulated=runs[0].trace.simulated)
    several = [named.with_name(f"{named.stem}-gpu{run.gpu}{named.suffix}") for run in runs]
    paths = several if len(runs) > 1 else [named]
    _refuse_to_replace(runs, [*paths, *map(plot_path, paths)])
    return [
        file
        for run, path in zip(runs, paths)
        for file in save(run.trace, path, all_columns=all_columns, keep_earlier=is_usual_name(output, path))
    ]


def save_comparison(before: Run, after: Run, output: str | None) -> list[Path]:
    from jetgauge.views.plots import plot_comparison, write_png

    simulated = before.trace.simulated or after.trace.simulated
    path = Path(output).expanduser() if output else default_folder(simulated=simulated) / COMPARISON_NAME
    _refuse_to_replace([before, after], [path])
    if any(run.path.name and _same(plot_path(run.path), path) for run in (before, after)):
        raise JetgaugeError(f"{path} is the plot of a log that is being compared. Give another --output.")
    with replacing([path], keep_earlier=output is None) as (draft,):
        write_png(plot_comparison(before.trace, after.trace, _names(before, after)), draft)
    return [path]


def _refuse_to_replace(runs: Sequence[Run], outputs: Sequence[Path]) -> None:
    for output in outputs:
        if any(_same(run.path, output) for run in runs):
            raise JetgaugeError(f"{output} is the log itself, which would be lost. Give another --output.")


def _same(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def _names(before: Run, after: Run) -> tuple[str, str]:
    if before.path.name == after.path.name:
        return "before", "after"
    return printable(before.path.name), printable(after.path.name)
