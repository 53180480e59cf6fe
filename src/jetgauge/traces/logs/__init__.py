"""Opening a log of any kind, telling its runs apart, and filling in what it does not say."""

from __future__ import annotations

import gzip
import itertools
import os
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterator, Sequence, TextIO

import msgspec
import numpy as np

from jetgauge.diagnosis.evidence import SATURATED_FROM
from jetgauge.model import quantities as q
from jetgauge.model.reading import CAPPED_BELOW
from jetgauge.model.trace import Trace
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable
from jetgauge.traces.logs.cells import Block, check_size, read_blocks, shown
from jetgauge.traces.logs.formats import COMMAND, LAB, SEPARATORS, Hints, as_csv, find_header
from jetgauge.traces.logs.table import Table, gpu_traces, is_mostly_numbers
from jetgauge.traces.logs.tegrastats import is_tegrastats, read_tegrastats

__all__ = ["STANDARD_INPUT", "Hints", "complete_ceiling", "read_log"]

STANDARD_INPUT = Path("-")
RUNS_APART_SECONDS = 3600
_USE_A_QUERY = "Log with `nvidia-smi dmon -o DT`, or with `--query-gpu` and `--format=csv`."
_OTHER_FILES = {  # a pattern for the text of each, with the cause and the fix
    r"\APK\x03\x04": ("It is a workbook or a ZIP archive.", "Save the sheet as CSV."),
    r"\A\x1f\ufffd": ("It is compressed.", "End its name in .gz, or unpack it."),
    r"=NVSMI LOG=|<nvidia_smi_log>": ("It is from `nvidia-smi -q`, which is not read.", _USE_A_QUERY),
    r"(?m)^#.*gpu +pid\b": ("It is from `nvidia-smi pmon`, which is not read.", _USE_A_QUERY),
}


def read_log(path: Path, hints: Hints = Hints()) -> list[Trace]:  # noqa: B008 (a tuple is immutable)
    """A trace for each run of each GPU in the file."""
    piped = path == STANDARD_INPUT
    try:
        check_size(0 if piped else path.stat().st_size)
        opener: Callable[..., TextIO] = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(os.dup(0) if piped else path, "rt", encoding="utf-8-sig", errors="replace") as file:
            traces = _read(read_blocks(file), hints)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        fix = "Unpack what is left of it with `zcat`, or rename it if it is plain text."
        raise JetgaugeError(f"{printable(str(path))} is not a whole gzip file.", fix) from error
    except (OSError, JetgaugeError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        raise JetgaugeError(f"Cannot read {printable(str(path))}: {cause}") from error
    for trace in traces:
        clock = trace[q.GPU_FREQUENCY]
        clock[(clock == 0) & (trace[q.GPU_UTILIZATION] > 0)] = np.nan  # it was gated when it was read
        trace.series = {each: values for each, values in trace.series.items() if np.isfinite(values).any()}
        complete_ceiling(trace, hints.max_clock_hertz if trace.series else None)
    if not any(trace.series for trace in traces):
        orin = "nvidia-smi gives none on an Orin: log with `sudo tegrastats`, or use `jetgauge record`."
        errors = " ".join(event.text for event in traces[0].events)
        fix = errors or "If a column has some, give `--column 'NAME=gpu_util'`."
        cause = "The log has rows, but no figure in any of them."
        raise JetgaugeError(cause, orin if traces[0].subject.family == "Orin" else fix)
    return [trace for trace in traces if trace.series]


def _read(blocks: Iterator[Block], hints: Hints) -> list[Trace]:
    first = next(blocks, Block([], False))
    blocks = itertools.chain([first], blocks)
    if is_tegrastats(first.lines):
        return _runs(read_tegrastats(blocks, hints.interval_seconds))
    blocks = iter(as_csv(first.lines[:1000], blocks))
    first = next(blocks)
    index = find_header(first.lines, hints)
    if index is None and hints.header:
        separator = max(SEPARATORS, key="".join(first.lines[:20]).count)
        first.lines.insert(0, hints.header.replace(",", separator))
        index = find_header(first.lines, hints)
    if index is None:
        raise JetgaugeError(*_why_unknown([line for line in first.lines if line.strip()], hints))
    table = Table(itertools.chain([first], blocks), index, hints)
    traces = gpu_traces(table, hints)
    return traces if table.header.format is LAB else [run for trace in traces for run in _runs(trace)]


def _why_unknown(lines: Sequence[str], hints: Hints) -> tuple[str, str]:
    if not lines:
        return "It is empty.", ""
    if hints.header:
        return "--header names no GPU column.", "Give the names as nvidia-smi does, such as utilization.gpu."
    if sign := next((each for each in _OTHER_FILES if re.search(each, "\n".join(lines[:200]))), None):
        return _OTHER_FILES[sign]
    rows = (line for line in lines[:3] if re.search(f"[{SEPARATORS}]", line) and not COMMAND.search(line))
    if is_mostly_numbers(next(rows, "")):
        return "The header is missing, so its columns could be anything.", (
            "Name them, as in --header timestamp,utilization.gpu,power.draw, or log again without `noheader`."
        )
    cause = f"It has neither tegrastats lines nor a column of GPU figures, and begins {shown(lines[0], 200)}."
    return cause, "If it is a table, say which column is one, as in `--column 'NAME=gpu_util'`."


def _runs(trace: Trace) -> list[Trace]:
    """A trace for each stretch between the long gaps."""
    firsts = np.flatnonzero(trace.times[1:] - trace.ends[:-1] > RUNS_APART_SECONDS) + 1
    runs = []
    for number, rows in enumerate(map(slice, [0, *firsts], [*firsts, None]), 1):
        times, series = trace.times[rows], {each: values[rows] for each, values in trace.series.items()}
        note = f"Run {number} of {len(firsts) + 1} begins {times[0] / 3600:.1f} h into the log. See --run."
        subject = msgspec.structs.replace(trace.subject, run_number=number)
        run = replace(trace, subject=subject, notes=[*trace.notes, note])
        runs.append(replace(run, times=times - times[0], lengths=trace.lengths[rows], series=series))
    return runs if len(firsts) else [trace]


def complete_ceiling(trace: Trace, given_hertz: float | None) -> None:
    clock = trace[q.GPU_FREQUENCY]
    fastest = trace.peak(q.GPU_FREQUENCY) or 0
    if q.GPU_FREQUENCY_MAX in trace.series:
        if given_hertz:
            trace.notes.append("The log has its own maximum clock, so --max-clock was not used.")
    elif given_hertz:
        if fastest > 1.02 * given_hertz:
            raise JetgaugeError(f"The log reaches {fastest / 1e6:.0f} MHz. --max-clock cannot be below that.")
        trace.series[q.GPU_FREQUENCY_MAX] = np.full(len(trace), given_hertz)
    elif ((clock >= CAPPED_BELOW * fastest) & (trace[q.GPU_UTILIZATION] >= SATURATED_FROM)).sum() >= 3:
        # A saturated GPU is raised to its ceiling. The fastest clock of a lighter load says nothing.
        trace.series[q.GPU_FREQUENCY_MAX] = np.full(len(trace), fastest)
        trace.notes.append(
            f"The log has no maximum clock. It is assumed to be {fastest / 1e6:.0f} MHz, "
            "which the GPU reached under full load. If it is not, give --max-clock."
        )
    elif fastest > 0:
        trace.notes.append(
            "The log has no maximum clock, and the GPU was never loaded enough to show it, "
            "so none is assumed. For the clock as a percentage, give --max-clock."
        )
