"""Opening a log of any kind, telling its GPUs and runs apart, and filling in what it does not say."""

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
from numpy.typing import NDArray

from jetgauge.diagnosis.bottleneck import SATURATED_FROM
from jetgauge.model import quantities as q
from jetgauge.model.modules import total_rails
from jetgauge.model.trace import Subject, Trace, Values
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable
from jetgauge.traces.logs import formats
from jetgauge.traces.logs.cells import LARGEST_BYTES, SPLIT_IT, Block, read_blocks, shown
from jetgauge.traces.logs.clock import timed_rows
from jetgauge.traces.logs.formats import CORE, INDEX, LAB, LENGTH, NAME, OWN, RAIL, SHARE
from jetgauge.traces.logs.table import SEPARATORS, Hints, Table, find_header, is_mostly_numbers
from jetgauge.traces.logs.tegrastats import is_tegrastats, read_tegrastats

__all__ = ["STANDARD_INPUT", "Hints", "complete_ceiling", "read_log"]

STANDARD_INPUT = Path("-")
MOST_GPUS = 64
RUNS_APART_SECONDS = 3600
_INTEGRATED = re.compile(r"(?i)\b(Thor|Orin|GB10)\b")  # their memory figure is a constant 0
_ORINS = re.compile(r"(?i)\borin\b|\bsoc2\b|vdd_gpu_soc")  # its name, a sensor and a rail
_AROUND_A_RAIL = re.compile(r"(?i)^power.|.in.power.*| *[\[(].*")
_AN_INDEX = re.compile(r"(?i)(gpu|cuda|card)?\W*\d+")
_OVER_THE_LIMIT = 2  # a card's spikes stay below this many times its power limit


def read_log(path: Path, hints: Hints = Hints()) -> list[Trace]:  # noqa: B008 (a tuple is immutable)
    """A trace for each run of each GPU in the file."""
    piped = path == STANDARD_INPUT
    try:
        if not piped and path.stat().st_size > LARGEST_BYTES:
            raise JetgaugeError("It is past the limit of 4 GiB.", SPLIT_IT)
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
        trace.series = {each: values for each, values in trace.series.items() if np.isfinite(values).any()}
        complete_ceiling(trace, hints.max_clock_hertz if trace.series else None)
    if not any(trace.series for trace in traces):
        orin = "nvidia-smi gives none on an Orin: log with `sudo tegrastats`, or use `jetgauge record`."
        fix = " ".join(traces[0].events) or "If a column has some, give `--column 'NAME=gpu_util'`."
        cause = "The log has rows, but no figure in any of them."
        raise JetgaugeError(cause, orin if traces[0].subject.family == "Orin" else fix)
    return [trace for trace in traces if trace.series]


def _read(blocks: Iterator[Block], hints: Hints) -> list[Trace]:
    first = next(blocks, Block([], False))
    blocks = itertools.chain([first], blocks)
    if is_tegrastats(first.lines):
        return _runs(read_tegrastats(blocks, hints.interval_seconds))
    first = next(blocks := iter(formats.as_csv(first.lines[:1000], blocks)))
    index = find_header(first.lines, hints)
    if index is None and hints.header:
        separator = max(SEPARATORS, key="".join(first.lines[:20]).count)
        first.lines.insert(0, hints.header.replace(",", separator))
        index = find_header(first.lines, hints)
    if index is None:
        raise JetgaugeError(*_why_unknown([line for line in first.lines if line.strip()], hints))
    table = Table(itertools.chain([first], blocks), index, hints)
    traces = [_trace(table, rows, gpu, hints) for gpu, rows in _gpus(table, hints.gpu_count).items()]
    return traces if table.header.format is LAB else [run for trace in traces for run in _runs(trace)]


def _why_unknown(lines: Sequence[str], hints: Hints) -> tuple[str, str]:
    if not lines:
        return "It is empty.", ""
    if hints.header:
        return "--header names no GPU column.", "Give the names as nvidia-smi does, such as utilization.gpu."
    if lines[0].startswith("PK\x03\x04"):
        return "It is a workbook or a ZIP archive.", "Save the sheet as CSV."
    if lines[0].startswith("\x1f\ufffd"):
        return "It is compressed.", "End its name in .gz, or unpack it."
    if is_mostly_numbers(next((line for line in lines[:3] if re.search(f"[{SEPARATORS}]", line)), "")):
        return "The header is missing, so its columns could be anything.", (
            "Name them, as in --header timestamp,utilization.gpu,power.draw, or log again without `noheader`."
        )
    cause = f"It has neither tegrastats lines nor a column of GPU figures, and begins {shown(lines[0], 200)}."
    return cause, "If it is a table, say which column is one, as in `--column 'NAME=gpu_util'`."


def _gpus(table: Table, count: int | None) -> dict[str | None, NDArray[np.intp] | slice]:
    """Each GPU's rows, by its index. Rows that take turns are never told apart by a guess."""
    for column in table.having(INDEX):
        texts = {text: place for text, place in column.texts.items() if text}
        if len(texts) > MOST_GPUS:
            cause = f"The column {shown(column.name)} names more than {MOST_GPUS} GPUs."
            raise JetgaugeError(cause, f"If it is no GPU's index, give {column.option('')}.")
        numbered = all(text.isdecimal() for text in texts)
        # A column `GPU` may hold the model's name, which several GPUs share.
        if texts and (column.rule is not formats.BARE_GPU or all(map(_AN_INDEX.fullmatch, texts))):
            gpus = {
                text if numbered else str(number): np.flatnonzero(column.values == place)
                for number, (text, place) in enumerate(texts.items())
            }
            return {gpu: rows for gpu, rows in gpus.items() if len(rows)}
    if table.header.format is LAB or table.header.format.is_jetson:
        return {None: slice(None)}
    steps = np.diff(table.stamps)
    is_long = steps >= min(1, np.quantile(np.r_[0, steps], 0.95, method="higher") / 2)
    *sizes, last = np.diff(np.flatnonzero(np.r_[True, is_long, True]))  # of the rows written together
    size = int(np.median(sizes or 1))
    is_grouped = max(2, last) <= size <= 16 and np.mean(np.equal(sizes, size)) > 0.8
    if is_grouped and size == count and set(sizes) != {size}:
        raise JetgaugeError(f"Some of its groups do not have {count} rows.", "Log a column `index`.")
    # Between rows that are evenly spaced, only what is fixed for a GPU shows that they take turns.
    fixed = table.having(NAME) + table.having(INDEX) + table.having(q.MEMORY_TOTAL)
    periods = [_period(column.values) for column in (fixed if is_long.all() else table.columns)]
    models = [
        len(column.texts.keys() - {""}) for column in table.having(NAME) if table.header.format is not OWN
    ]
    turns = size if is_grouped else max([1, *periods, *models])
    if turns > 1 and not count:
        raise JetgaugeError(
            f"Its rows come in groups of {turns}, as from several GPUs, and no column says which is which.",
            f"Give `--gpu-count {turns}`, or `--gpu-count 1` for one GPU. Next time, log a column `index`.",
        )
    if not count and not np.isfinite(steps).any():
        table.notes.append("No column names the GPU, so all rows are taken for one's. See --gpu-count.")
    count = min(count or 1, len(table.stamps))
    return {str(gpu): slice(gpu, None, count) for gpu in range(count)}


def _period(values: Values) -> int:
    """The least number of rows after which a figure is much nearer to itself than after one, or else 1."""
    values = np.nan_to_num(values[:10_000])
    lags = range(1, min(16, len(values) // 3) + 1)
    changes = {lag: np.abs(values[lag:] - values[:-lag]).mean() for lag in lags}
    return next((lag for lag, change in changes.items() if change < changes[1] / 4), 1)


def _trace(table: Table, rows: NDArray[np.intp] | slice, gpu: str | None, hints: Hints) -> Trace:
    form, notes = table.header.format, list(table.notes)
    times, lengths = timed_rows(
        table.stamps[rows], hints.interval_seconds, notes, whole_seconds=table.whole_seconds
    )
    trace = Trace(times, lengths, {}, notes=notes, events=list(table.tally.events.values()))
    subject = trace.subject = Subject(gpu=gpu, logged_by=form.logged_by)
    for column in table.columns:
        meaning, values = column.meaning, column.values[rows]
        if isinstance(meaning, q.Quantity):
            earlier = trace.series.get(meaning, values)
            if meaning is q.THERMAL_THROTTLED:  # by any of its reasons
                earlier = np.fmax(earlier, values)
            trace.series[meaning] = np.where(np.isnan(earlier), values, earlier)
        elif meaning in q.TEXT_HEADERS.values() and (text := list(column.texts)[int(values[0])]):
            setattr(subject, meaning, text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text)
    if form is not LAB:
        kind = "Jetson" if form.is_jetson else "NVIDIA GPU" if form.logged_by else "GPU"
        if not table.having("platform"):
            subject.name = subject.gpu_name or f"{kind} ({form.logged_by or 'CSV'} log)"
        facts = table.header.line if form.is_jetson else subject.name
        if form.is_jetson or _ORINS.search(facts) or "Thor" in facts:
            subject.family = "Orin" if _ORINS.search(facts) else "Jetson"
        _add_totals(trace, table, rows)
        _mend(trace)
    trace[q.GPU_FREQUENCY][(trace[q.GPU_FREQUENCY] == 0) & (trace[q.GPU_UTILIZATION] > 0)] = np.nan
    for column in table.having(LENGTH):
        stated = np.minimum(column.values[rows], np.diff(times, append=np.inf))
        trace.lengths = np.where(stated > 0, stated.round(6), lengths)
    if table.having(SHARE):
        ceilings = trace[q.GPU_FREQUENCY_MAX]
        if np.isnan(ceilings).all():
            ceilings = _ceiling(trace[q.GPU_FREQUENCY], 100 * table.having(SHARE)[0].values[rows])
        # Release 0.1, whose files have no lengths, wrote the ceiling as heat had lowered it.
        is_hot = (trace[q.THERMAL_THROTTLED] > 0) & (not table.having(LENGTH))
        trace.series[q.GPU_FREQUENCY_MAX] = np.where(is_hot, np.fmax.accumulate(ceilings), ceilings)
    if form is OWN or hints.columns or any(column.is_judged for column in table.header.figures):
        notes.insert(0, table.explanation())
    return trace


def _add_totals(trace: Trace, table: Table, rows: NDArray[np.intp] | slice) -> None:
    """Some rails feed others, so a tool's own sum of them can be too high."""
    rails = {
        re.sub(r"\W", "_", _AROUND_A_RAIL.sub("", each.name)).upper(): each for each in table.having(RAIL)
    }
    if total := total_rails(rails):
        trace.series[q.POWER] = np.sum([rails[name].values[rows] for name in total], axis=0)
    if cores := [column.values[rows] for column in table.having(CORE)]:
        online = np.isfinite(cores).sum(axis=0)
        trace.series[q.CPU_UTILIZATION] = np.nansum(cores, axis=0) / np.where(online, online, np.nan)
        trace.series[q.CPU_BUSIEST_CORE] = np.fmax.reduce(cores)


def _mend(trace: Trace) -> None:
    """Leave out the figures that cannot be true."""
    if _INTEGRATED.search(trace.subject.gpu_name or ""):
        trace.series.pop(q.MEMORY_BUSY, None)
    if trace.subject.logged_by and not np.nansum(trace[q.MEMORY_BANDWIDTH]):  # as it is without root
        trace.series.pop(q.MEMORY_BANDWIDTH, None)
    watts, limits = trace[q.POWER], trace[q.POWER_LIMIT]
    if (glitches := (watts > _OVER_THE_LIMIT * limits) & (limits > 0)).any():
        trace.notes.append(
            f"{watts[glitches][0]:.0f} W is impossible at a limit of {limits[glitches][0]:.0f} W. "
            f"Such figures were left out: {glitches.sum()}."
        )
        watts[glitches] = np.nan


def _ceiling(hertz: Values, percent: Values) -> Values:
    """The ceiling that the two clock columns imply: one value, unless it changed during the run."""
    ceilings: Values = 100 * hertz / np.where((percent > 0) & (hertz > 0), percent, np.nan)
    if np.isnan(ceilings).all():
        return ceilings
    surest = ceilings[np.nanargmax(np.where(np.isnan(ceilings), np.nan, percent))]
    rounding = 0.06 + 100 * 1e6 / surest  # of the percentage, and of two whole MHz
    return np.where(np.abs(100 * hertz / surest - percent) <= rounding, surest, ceilings)


def _runs(trace: Trace) -> list[Trace]:
    """A trace for each stretch between the long gaps."""
    firsts = np.flatnonzero(trace.times[1:] - trace.ends[:-1] > RUNS_APART_SECONDS) + 1
    runs = []
    for number, rows in enumerate(map(slice, [0, *firsts], [*firsts, None]), 1):
        times, series = trace.times[rows], {each: values[rows] for each, values in trace.series.items()}
        note = f"Run {number} of {len(firsts) + 1} begins {times[0] / 3600:.1f} h into the log. See --run."
        run = replace(trace, times=times - times[0], lengths=trace.lengths[rows], series=series)
        run.subject, run.notes = (
            msgspec.structs.replace(trace.subject, run_number=number),
            [*trace.notes, note],
        )
        runs.append(run)
    return runs if len(firsts) else [trace]


def complete_ceiling(trace: Trace, given_hertz: float | None) -> None:
    clock = trace[q.GPU_FREQUENCY]
    fastest = float(np.fmax.reduce(clock))
    if q.GPU_FREQUENCY_MAX in trace.series:
        if given_hertz:
            trace.notes.append("The log has its own maximum clock, so --max-clock was not used.")
    elif given_hertz:
        if fastest > 1.02 * given_hertz:
            raise JetgaugeError(f"The log reaches {fastest / 1e6:.0f} MHz. --max-clock cannot be below that.")
        trace.series[q.GPU_FREQUENCY_MAX] = np.full(len(trace), given_hertz)
    elif ((clock >= 0.97 * fastest) & (trace[q.GPU_UTILIZATION] >= SATURATED_FROM)).sum() >= 3:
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
