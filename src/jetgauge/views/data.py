"""A Run for programs: its JSON, and the text of GPUMetrics.csv."""

from __future__ import annotations

import csv
import io
from typing import Any, Iterable, Iterator, Sequence

import msgspec
import numpy as np

from jetgauge.model import quantities as q
from jetgauge.model.trace import Event, Trace, Values
from jetgauge.runs.run import Run
from jetgauge.runs.saved import Files
from jetgauge.support.text import printable, readable
from jetgauge.views.work import work_results

_ROWS_AT_ONCE = 20_000


def results(run: Run, files: Files | None = None) -> dict[str, Any]:
    """The same keys, whichever command made the run. `files` are where it has just been saved."""
    trace, subject, start = run.trace, run.trace.subject, run.trace.started_at
    percent = trace.mean(trace.frequency_percent())
    found: dict[str, Any] = {
        **({"file": readable(run.file)} if run.file else {}),
        **({name: readable(path) for name, path in files._asdict().items()} if files else {}),
        "gpu": subject.gpu or "0",
        **({"run_number": subject.run_number} if subject.run_number else {}),
        "origin": subject.origin,
        **{name: fact for name in ("host", "serial", "module", "l4t") if (fact := getattr(subject, name))},
        "simulated": subject.simulated,
        **msgspec.to_builtins(run.assessment),
        **run.times,
        **work_results(run),
        "start": start and round(start, 3),
        "end": start and round(start + float(trace.ends.max(initial=0)), 3),
        "step_seconds": trace.step_seconds if trace.is_timed else None,
        "gaps": trace.gaps,
        "events": [_event(event, start) for event in trace.events],
        "gpu_frequency_percent_mean": percent and round(percent, 4),
        "clocks_pinned": subject.clocks_pinned,
        "interrupted": run.interrupted,
        "command": run.command.words if run.command else [],
        "exit_status": run.exit_status,
    }
    for phase in () if trace.is_timed else found["phases"]:
        phase.update(first_row=round(phase["start_seconds"]) + 1, last_row=round(phase["end_seconds"]))
        phase.update(start_seconds=None, end_seconds=None)
    for event in () if trace.is_timed else found["events"]:
        event.update({"row": round(event.pop("seconds")) + 1} if "seconds" in event else {})
    return found


def _event(event: Event, start: float | None) -> dict[str, Any]:
    time = {} if start is None or event.seconds is None else {"time": round(start + event.seconds, 3)}
    return {**msgspec.to_builtins(event), "count": event.count, **time}


def results_by_gpu(runs: Sequence[Run]) -> dict[str, Any]:
    """With several GPUs, the busiest is at the top level, and all are under `gpus`."""
    busiest = results(max(runs, key=lambda run: run.assessment.gpu_utilization_mean or 0))
    if len(runs) == 1:
        return busiest
    busiest["notes"].append(
        f"This is GPU {busiest['gpu']}, the busiest of {len(runs)}. All are under `gpus`."
    )
    return {**busiest, "gpus": [results(run) for run in runs]}


def results_of_log(runs: Sequence[Run]) -> dict[str, Any]:
    """With several runs, the last is at the top level, and all are under `runs`."""
    numbers = sorted({run.trace.subject.run_number or 0 for run in runs})
    each = [
        results_by_gpu([run for run in runs if (run.trace.subject.run_number or 0) == n]) for n in numbers
    ]
    return {**each[-1], "runs": each} if len(each) > 1 else each[0]


def compared_figures(run: Run) -> dict[str, float]:
    totals = {**run.times, "seconds": None, "energy_joules": run.energy_joules}
    return {**{key: each for key, each in totals.items() if each is not None}, **run.assessment.means}


def changes(before: Run, after: Run) -> dict[str, float]:
    """After less before, for each figure that both have. None at all if either run has a flaw."""
    first, second = compared_figures(before), {} if before.flaw or after.flaw else compared_figures(after)
    return {key: round(second[key] - first[key], 4) for key in first if key in second}


def pair_results(before: Run, after: Run) -> dict[str, Any]:
    """The second run at the top level, as if it were alone."""
    flaws = {"before": before.flaw, "after": after.flaw}
    return {
        **results(after),
        "before": results(before),
        "changes": changes(before, after),
        "flaws": {name: flaw for name, flaw in flaws.items() if flaw},
    }


def csv_header(extra: Iterable[str] = (), *, all_columns: bool) -> str:
    return ",".join([*(q.ALL_HEADERS if all_columns else q.LAB_HEADERS), *map(text_cell, extra)]) + "\n"


def csv_text(trace: Trace, *, all_columns: bool) -> Iterator[str]:
    """The whole file, in pieces."""
    yield csv_header(trace.extra, all_columns=all_columns)
    yield from csv_rows(trace, all_columns=all_columns)


def csv_rows(trace: Trace, *, all_columns: bool) -> Iterator[str]:
    """The lines under the header, in blocks."""
    headers = q.ALL_HEADERS if all_columns else q.LAB_HEADERS
    numbers = {
        q.TIME_HEADER: (np.round(trace.times, 3), "{!r}"),
        q.FREQUENCY_SHARE_HEADER: (trace.frequency_percent(), "{:.1f}"),
        q.LENGTH_HEADER: (np.round(trace.lengths, 3), "{!r}"),
        **{
            each.header: (trace.cells(each), f"{{:.{each.decimals}f}}")
            for each in q.COLUMNS
            if each.header in headers
        },
    }
    texts = {header: text_cell(getattr(trace.subject, name) or "") for header, name in q.TEXT_HEADERS.items()}
    for first in range(0, len(trace), _ROWS_AT_ONCE):
        block = slice(first, first + _ROWS_AT_ONCE)
        cells = [
            [texts[header]] * len(trace.times[block])
            if header in texts
            else _number_cells(numbers[header][0][block], numbers[header][1])
            for header in headers
        ]
        cells += [_number_cells(values[block], "{!r}") for values in trace.extra.values()]
        yield "\n".join(map(",".join, zip(*cells))) + "\n"


def _number_cells(values: Values, form: str) -> list[str]:
    """Most columns repeat a few values, so each is formatted once."""
    known = np.isfinite(values)
    distinct, places = np.unique(values[known] + 0.0, return_inverse=True)  # + 0.0 turns -0 into 0
    cells = np.full(len(values), "", dtype=object)
    cells[known] = np.array(list(map(form.format, distinct.tolist())), dtype=object)[places]
    texts: list[str] = cells.tolist()
    return texts


def text_cell(text: str) -> str:
    """Text that neither breaks the row nor runs as a spreadsheet formula."""
    text = printable(text).strip()
    if not text:
        return ""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow([f"'{text}" if text[0] in "=+-@" else text])
    return line.getvalue()
