"""The one reader of tables: from the columns that a header names to a trace of each GPU's rows."""

from __future__ import annotations

import contextlib
import csv
import itertools
import re
from typing import Iterable, Sequence, Union

import numpy as np
from numpy.typing import NDArray

from jetgauge.model import quantities as q
from jetgauge.model.modules import total_rails
from jetgauge.model.trace import Subject, Trace, Values
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import say
from jetgauge.traces.logs import formats
from jetgauge.traces.logs.cells import Block, CellError, LineCount, decimal_mark, shown, squeezed, unit_after
from jetgauge.traces.logs.clock import DateColumn, empty_trace, in_order
from jetgauge.traces.logs.formats import CORE, DATE, INDEX, LENGTH, NAME, RAIL, SHARE, TIME, Column, Hints

Rows = Union[NDArray[np.intp], slice]
MOST_GPUS = 64
_TIME, _TIME_OF_DAY = re.compile(r"^[\s\d/.T-]*\d:\d\d"), re.compile(r"\s*\d+:")
_UNITS_ROW = {*formats.UNITS, "", "idx", "yyyymmdd", "hh:mm:ss", "bool", "errs", "mb/s"}
_WORDS_OF_ROWS = {*formats.FLAGS, "n/a", "[n/a]"}
_UNIT_SEPARATOR = "\x1f"  # between cells that were quoted, and may hold the file's own separator
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_INTEGRATED = re.compile(r"(?i)\b(Thor|Orin|GB10)\b")  # their memory figure is a constant 0
_ORINS = re.compile(r"(?i)\borin\b|\bsoc2\b|vdd_gpu_soc")  # its name, a sensor and a rail
_CARDS = "gpu.?(id|index)|uuid|nvml|pcie|vram|(sm|mem|memory).?cl|power.?(limit|cap)"  # words in its headers
_OF_A_CARD = re.compile(f"(?i)^(?!.*({formats.JETSONS})).*({_CARDS})")
_AROUND_A_RAIL = re.compile(r"(?i)^power.|.in.power.*| *[\[(].*")
_AN_INDEX = re.compile(r"(?i)(gpu|cuda|card)?\W*\d+")
_OVER_THE_LIMIT = 2  # a card's spikes stay below this many times its power limit


def gpu_traces(table: Table, hints: Hints) -> list[Trace]:
    return [_trace(table, rows, gpu, hints) for gpu, rows in _gpus(table, hints.gpu_count).items()]


class Table:
    """The columns that are read, each with its values."""

    def __init__(self, blocks: Iterable[Block], header_index: int, hints: Hints) -> None:
        first = next(blocks := iter(blocks))
        above, (line, *below) = first.lines[:header_index], first.lines[header_index:]
        self.header = formats.Header(line, hints, below[: formats.HEADER_WITHIN_LINES])
        self.tally, self._hints, self._line = LineCount(), hints, header_index + 1
        self.columns = self._chosen()
        self._time = next(iter(self.having(TIME) + self.having(DATE)), None)
        self._dates: DateColumn | None = None
        self._damaged: list[int] = []
        self.calls: list[int] = []  # the rows that follow the header again, as each call of a tool writes it
        for title in above:
            self.tally.leave_out(title)
        recent = [line]
        for lines, unterminated in itertools.chain([first._replace(lines=below)], blocks):
            recent = (recent + lines[-50:])[-50:]
            if unterminated and lines and _is_cut(recent, self.header.separator):
                self.tally.cut(lines)
            self._add(*self._unquoted(lines))
        self._finish()

    def having(self, meaning: object) -> list[Column]:
        return [column for column in self.columns if column.meaning == meaning]

    def explanation(self) -> str:
        read = {column.place: column.describe() for column in self.columns}
        others = [shown(name) for at, name in enumerate(self.header.names) if at not in read and name]
        unread = say(" Not read: ", ", ".join(others[:12]), ", ..." if len(others) > 12 else ".")
        return f"Columns: {'; '.join(read[at] for at in sorted(read))}.{unread} --column changes this."

    def _chosen(self) -> list[Column]:
        header, figures = self.header, self.header.figures
        chosen: dict[object, Column] = {}
        if re.search(r"\d:\d\d:\d\d", header.names[0]):
            raise JetgaugeError(
                "A logger such as `ts` has put a time into the first column.",
                "Cut it off, as `cut -c17-` does for `ts`. nvidia-smi has `timestamp` for --query-gpu.",
            )
        for name, _ in self._hints.columns:
            if name.strip().lower() not in map(str.lower, header.names):
                raise JetgaugeError(f"It has no column {shown(name)}.", f"It has {shown(header.line, 400)}.")
        for column in header.columns:
            # A tool's columns for one figure stand in for each other. Of people's own, one is read.
            is_tools = header.format.logged_by and column.rule.unit and column.meaning != TIME
            key = formats.split_name(column.name)[0] if is_tools else column.meaning
            rival = chosen.setdefault(key, column)
            if not is_tools and rival is not column and rival.rule == column.rule and column in figures:
                raise JetgaugeError(
                    f"There are two columns for one figure, {shown(rival.name)} and {shown(column.name)}.",
                    f"Remove one, or leave it out with {column.option('')}.",
                )
        return list(chosen.values())

    def _unquoted(self, lines: list[str]) -> tuple[list[str], str]:
        """The lines, and what they can be split at."""
        if '"' not in "".join(lines):
            return lines, self.header.separator
        with contextlib.suppress(csv.Error):
            *rows, end = self.header.rows(f"{line}\n" for line in [*lines, ""])
            if not end:
                return list(map(_UNIT_SEPARATOR.join, rows)), _UNIT_SEPARATOR
        raise JetgaugeError("A quotation mark is not closed.", "Remove it, or close it.")

    def _add(self, lines: list[str], separator: str) -> None:
        """Lines that differ only in their digits are rows alike, so few are looked at one by one."""
        shapes, width = _shapes(lines), self.header.width
        by_shape = {each: self._is_row(each.split(separator)) for each in set(shapes)}
        is_row = list(map(by_shape.__getitem__, shapes))
        for others, at in enumerate(np.flatnonzero(np.logical_not(is_row)).tolist()):
            self._leave_out(lines[at].split(separator), at, at - others, any(is_row[at + 1 : at + 2]))
        rows = list(itertools.compress(lines, is_row))
        if len(cells := separator.join(rows).split(separator)) != width * len(rows):
            cells = [cell for row in rows for cell in row.split(separator)[:width]]
        if rows and not self.tally.rows:
            self._find_notation(cells)
        for column in self.columns if rows else []:
            try:
                self._store(column, own := self._cells_of(column, cells))
            except CellError as error:
                number = self._line + 1 + np.flatnonzero(is_row)[own.index(error.cell)]
                cause = f"Row {number}, column {shown(column.name)}: {shown(error.cell)} {error.problem}"
                raise JetgaugeError(cause, f"To leave the column out, give {column.option('')}.") from None
        self.tally.keep(len(rows))
        self._line += len(lines)

    def _is_row(self, cells: list[str]) -> bool:
        """It has the header's cells, and one is a time, a number or a word of nvidia-smi's for a figure."""
        return self._fits(cells) and any(
            (self._time and _TIME.search(cell))
            or unit_after(cell) in _UNITS_ROW
            or squeezed(cell) in _WORDS_OF_ROWS
            for cell in cells
        )

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.header.width and not "".join(cells[len(self.header.names) :]).strip()

    def _find_notation(self, cells: list[str]) -> None:
        numeric = (self._cells_of(column, cells) for column in self.columns if column.scale)
        mark = decimal_mark(cell for each in numeric for cell in list(dict.fromkeys(each))[:200])
        for column in self.columns:
            column.mark = mark or ("." if self.header.separator == "," else None)
        if self._time and ":" in "".join(self._cells_of(self._time, cells)[:50]):
            self._dates = DateColumn()

    def _cells_of(self, column: Column, cells: list[str]) -> list[str]:
        """A time of day comes with its date, if that has a column to itself."""
        width, own = self.header.width, cells[column.place :: self.header.width]
        if column.meaning == TIME and self.having(DATE) and any(map(_TIME_OF_DAY.match, own[:50])):
            return list(map(" ".join, zip(cells[self.having(DATE)[0].place :: width], own)))
        return own

    def _store(self, column: Column, cells: list[str]) -> None:
        if column is self._time and self._dates:
            self._dates.add(cells)
        elif column.meaning != DATE:
            column.parts.append(values := column.convert(cells))
            for cell in dict.fromkeys(itertools.compress(cells, np.isnan(values).tolist())):
                self.tally.quote_if_error(cell, cells.index(cell))

    def _leave_out(self, cells: list[str], at: int, rows_above: int, heads_rows: bool) -> None:
        header, line, number = self.header, self.header.separator.join(cells), self._line + 1 + at
        if not self._fits(cells):
            self._damaged += [number] if is_mostly_numbers(line) else []
        elif list(map(str.strip, cells[: header.width])) == header.names[: header.width]:
            self.calls.append(self.tally.rows + rows_above)
            return
        elif heads_rows and not formats.COMMAND.search(line) and formats.Header(line, self._hints).figures:
            raise JetgaugeError(f"Its columns change at row {number}, to {shown(line)}.", "Split it there.")
        if not all(squeezed(cell) in _UNITS_ROW for cell in cells):
            self.tally.leave_out(line, rows_above)

    def _finish(self) -> None:
        rows, damaged = self.tally.rows, self._damaged
        if len(damaged) > max(2, rows / 10) or (damaged and not rows):
            raise JetgaugeError(
                f"Too many rows do not have the header's {self.header.width} cells: {len(damaged)}, "
                f"first row {damaged[0]}.",
                "Check the header, and that no number holds the separator.",
            )
        if not rows:
            cause = f"It has no rows of data under {shown(self.header.line, 200)}, which looks like a header."
            raise JetgaugeError(cause, " ".join(event.text for event in self.tally.events.values()))
        self.notes = self.tally.notes()
        numbers = [column for column in self.columns if column.scale and column.parts]
        for column in self.columns:
            column.values, column.parts = np.concatenate(column.parts or [np.full(rows, np.nan)]), []
        for column in numbers:
            self._settle(column)
        times = [column.values for column in self.having(TIME)]
        self.stamps = self._dates.stamps() if self._dates else times[0] if times else np.full(rows, np.nan)
        self.whole_seconds = bool(self._dates) and not np.nansum(self.stamps % 1)
        if (order := in_order(self.stamps, self.notes)) is not None:
            self.stamps = self.stamps[order]
            for column in self.columns:
                column.values = column.values[order]

    def _settle(self, column: Column) -> None:
        """An unknown unit stops the reading, unless it is only that of a figure beside the utilization."""
        # The memory in use can be next to none, so the memory's size shows the unit of both.
        size = self.having(q.MEMORY_TOTAL) if column.meaning is q.MEMORY_USED else []
        telling = next((each for each in size if not each.unit and (each.values > 0).any()), column)
        # A Jetson's rail can stay under 500 mW, so only a card's power is taken for watts.
        doubted = "" if _OF_A_CARD.search(self.header.line) else "W"
        try:
            column.settle(np.fmax.reduce(telling.values), doubted, self.notes)
        except JetgaugeError as doubt:
            raise JetgaugeError(str(doubt), f"{column.option('')} leaves it out.") from None


def is_mostly_numbers(line: str) -> bool:
    cells = re.split(f"[{formats.SEPARATORS}]", line)
    return len(cells) > 1 and sum(bool(re.match(r'[\s"]*\d', cell)) for cell in cells) >= len(cells) / 2


def _shapes(lines: Sequence[str]) -> list[str]:
    """The lines with 0 for each digit. Bytes are translated fast even where they are not ASCII."""
    return "\0".join(lines).encode(errors="replace").translate(_ZEROS).decode().split("\0")[: len(lines)]


def _is_cut(lines: Sequence[str], separator: str) -> bool:
    """Whether the last line stops before the end that the lines above it have."""
    *above, last = (shape.split(separator) for shape in _shapes(lines))
    ends = {cells[-1] for cells in above if len(cells) == len(last)}
    return last[-1] not in ends and any(end.startswith(last[-1]) for end in ends)


def _gpus(table: Table, count: int | None) -> dict[str | None, Rows]:
    """Each GPU's rows, by its index. Rows that take turns are never told apart by a guess."""
    for column in table.having(INDEX):
        texts = {text: place for text, place in column.texts.items() if text}
        if column.rule is formats.BARE_GPU and _may_be_load(column, table):
            cause = f"The meaning of the column {shown(column.name)} is unsure."
            raise JetgaugeError(cause, f"Give {column.option('gpu_util')} or {column.option('gpu_index')}.")
        if len(texts) > MOST_GPUS:
            cause = f"The column {shown(column.name)} names more than {MOST_GPUS} GPUs."
            raise JetgaugeError(cause, f"If it is no GPU's index, give {column.option('')}.")
        # A column `GPU` may hold the model's name, which several GPUs share.
        if texts and (column.rule is not formats.BARE_GPU or all(map(_AN_INDEX.fullmatch, texts))):
            indices = texts if all(map(str.isdecimal, texts)) else map(str, itertools.count())
            places = (np.flatnonzero(column.values == place) for place in texts.values())
            return {gpu: rows for gpu, rows in zip(indices, places) if len(rows)}
    if table.header.format is formats.LAB or table.header.format.is_jetson:
        return {None: slice(None)}
    if (turns := _turns(table, count)) > 1 and not count:
        raise JetgaugeError(
            f"Its rows come in groups of {turns}, as from several GPUs, and no column says which is which.",
            f"Give `--gpu-count {turns}`, or `--gpu-count 1` for one GPU. Next time, log a column `index`.",
        )
    if not count and np.isnan(np.diff(table.stamps)).all():
        table.notes.append("No column names the GPU, so all rows are taken for one's. See --gpu-count.")
    count = min(count or 1, len(table.stamps))
    return {str(gpu): slice(gpu, None, count) for gpu in range(count)}


def _may_be_load(column: Column, table: Table) -> bool:
    """An index goes round from 0. So does an idle GPU's load, but nvidia-smi has another name for that."""
    count, rows = len(column.texts), np.arange(len(column.values))
    is_from_zero = list(column.texts) == [str(index) for index in range(count)]
    goes_round = is_from_zero and len(rows) >= 2 * count and (column.values == rows % count).all()
    is_index = goes_round and (count > 1 or table.header.format.logged_by)
    return not (is_index or table.having(q.GPU_UTILIZATION))


def _turns(table: Table, count: int | None) -> int:
    """How many GPUs seem to take turns: by the rows' times or headers, or else their figures and models."""
    steps = np.diff(table.stamps)
    is_long = steps >= min(1, np.quantile(np.r_[0, steps], 0.95, method="higher") / 2)
    if np.isnan(steps).all() and 1 < len(table.calls) <= len(steps) / 2:
        is_long = np.isin(np.arange(len(steps)) + 1, table.calls)
    *sizes, last = np.diff(np.flatnonzero(np.r_[True, is_long, True]))  # of the rows written together
    size = int(np.median(sizes or 1))
    if max(2, last) <= size <= 16 and np.mean(np.equal(sizes, size)) > 0.8:
        if size == count and set(sizes) != {size}:
            raise JetgaugeError(f"Some of its groups do not have {count} rows.", "Log a column `index`.")
        return size
    # Between rows that are evenly spaced, only what is fixed for a GPU shows that they take turns.
    fixed = table.having(NAME) + table.having(INDEX) + table.having(q.MEMORY_TOTAL)
    periods = [_period(column.values) for column in (fixed if is_long.all() else table.columns)]
    models = table.having(NAME) if table.header.format.logged_by else []
    return max([1, *periods, *(len(column.texts.keys() - {""}) for column in models)])


def _period(values: Values) -> int:
    """The least number of rows after which a figure is much nearer to itself than after one, or else 1."""
    values = np.nan_to_num(values[:10_000])
    lags = range(1, min(16, len(values) // 3) + 1)
    changes = {lag: np.abs(values[lag:] - values[:-lag]).mean() for lag in lags}
    return next((lag for lag, change in changes.items() if change < changes[1] / 4), 1)


def _trace(table: Table, rows: Rows, gpu: str | None, hints: Hints) -> Trace:
    form, notes = table.header.format, list(table.notes)
    trace = empty_trace(table.stamps[rows], hints.interval_seconds, notes, table.whole_seconds)
    trace.events = list(table.tally.events.values())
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
    if form is not formats.LAB:
        kind = "Jetson" if form.is_jetson else "NVIDIA GPU" if form.logged_by else "GPU"
        if not table.having("platform"):
            subject.name = subject.gpu_name or f"{kind} ({form.logged_by or 'CSV'} log)"
        facts = table.header.line if form.is_jetson else subject.name
        if form.is_jetson or _ORINS.search(facts) or "Thor" in facts:
            subject.family = "Orin" if _ORINS.search(facts) else "Jetson"
        _add_totals(trace, table, rows)
        _mend(trace)
    for column in table.having(LENGTH):
        stated = np.minimum(column.values[rows], np.diff(trace.times, append=np.inf))
        trace.lengths = np.where(stated > 0, stated.round(6), trace.lengths)
        trace.is_timed |= len(trace) == 1
    if table.having(SHARE):
        ceilings = trace[q.GPU_FREQUENCY_MAX]
        if np.isnan(ceilings).all():
            ceilings = _ceiling(trace[q.GPU_FREQUENCY], 100 * table.having(SHARE)[0].values[rows])
        # Release 0.1, whose files have no lengths, wrote the ceiling as heat had lowered it.
        is_hot = (trace[q.THERMAL_THROTTLED] > 0) & (not table.having(LENGTH))
        trace.series[q.GPU_FREQUENCY_MAX] = np.where(is_hot, np.fmax.accumulate(ceilings), ceilings)
    if form is formats.OWN or hints.columns or any(column.is_judged for column in table.header.figures):
        notes.insert(0, table.explanation())
    return trace


def _add_totals(trace: Trace, table: Table, rows: Rows) -> None:
    """Some rails feed others, so a tool's own sum of them can be too high."""
    rails = {re.sub(r"\W", "_", _AROUND_A_RAIL.sub("", c.name)).upper(): c for c in table.having(RAIL)}
    if total := total_rails(rails):
        trace.series[q.POWER] = np.sum([rails[name].values[rows] for name in total], axis=0)
    if cores := [column.values[rows] for column in table.having(CORE)]:
        trace.series.update(core_figures(cores))


def core_figures(cores: Sequence[Values]) -> dict[q.Quantity, Values]:
    """From each core's load, which is unknown while it is offline."""
    online = np.isfinite(cores).sum(axis=0)
    mean = np.nansum(cores, axis=0) / np.where(online, online, np.nan)
    return {q.CPU_UTILIZATION: mean, q.CPU_BUSIEST_CORE: np.fmax.reduce(cores)}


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
