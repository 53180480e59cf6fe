"""The one reader of tables: it finds the header, and reads the columns that the header's format names."""

from __future__ import annotations

import csv
import itertools
import re
from typing import Iterable, Iterator, NamedTuple, Sequence

import numpy as np

from jetgauge.model import quantities as q
from jetgauge.model.trace import Values
from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.logs import cells as text
from jetgauge.traces.logs.cells import Block, CellError, Tally, shown, unit_after
from jetgauge.traces.logs.clock import DateColumn, in_order
from jetgauge.traces.logs.formats import (
    BARE_GPU,
    DATE,
    FORMATS,
    INDEX,
    OWN,
    SCALE_OF_UNIT,
    TIME,
    Column,
    split_name,
)

SEPARATORS = ",;\t"
HEADER_WITHIN_LINES = 200
MOST_COLUMNS = 1000
_COMMAND = re.compile("(?i)--(query|format)")
_TIME, _TIME_OF_DAY = re.compile(r"^[\s\d/.T-]*\d:\d\d"), re.compile(r"\s*\d+:")
_UNITS_ROW = {*SCALE_OF_UNIT, "", "idx", "yyyymmdd", "hh:mm:ss", "bool", "errs", "mb/s"}
_MISFIT = "\0"  # stands before the text of a line that has not the header's number of cells


class Hints(NamedTuple):
    """What the user knows and a log may not say."""

    interval_seconds: float | None = None
    max_clock_hertz: float | None = None
    header: str | None = None  # column names with commas between them
    columns: Sequence[tuple[str, str]] = ()  # a column's name, and its unit or the name to read it by
    gpu_count: int | None = None  # of GPUs whose rows take turns


class Header:
    """A line read as the names of columns. The rows below it may show their units."""

    def __init__(self, line: str, hints: Hints, below: Sequence[str] = ()) -> None:
        self.line, self.separator = line, max(SEPARATORS, key=line.count)
        self.names, *rows = (next(self.rows([each])) or [""] for each in [line, *below])
        self.width = max((place for place, name in enumerate(self.names, 1) if name.strip()), default=1)
        if self.width > MOST_COLUMNS:
            raise JetgaugeError(
                f"It is past the limit of {MOST_COLUMNS} columns.", "Pick some with `cut -f`."
            )
        names = ",".join(self.names).lower()
        self.format = next(each for each in FORMATS if re.search(each.sign, names))
        told = {name.strip().lower(): value for name, value in hints.columns}
        self.columns: list[Column] = []
        rows = [row for row in rows if len(row) >= self.width and row != self.names]
        for place, name in enumerate(self.names[: self.width]):
            cells, value = [row[place] for row in rows], told.get(name.strip().lower())
            is_unit = text.squeezed(value or "") in SCALE_OF_UNIT
            key, unit = split_name(name if value is None or is_unit else value)
            unit = text.squeezed(value) if value and is_unit else unit
            hinted = [text.squeezed(cell.strip("[]() ")) for cell in cells[:1]]  # a row of units
            hinted += [unit_after(cell) or "" for cell in cells[:5]]
            units = [unit] if unit else [*filter(SCALE_OF_UNIT.__contains__, hinted), ""]
            fitting = ((rule, each) for each in units for rule in self.format.rules if rule.fits(key, each))
            rule, unit = next(fitting, (None, ""))
            is_row_number = self.format is OWN and key == "index" and len(set(cells)) == len(cells)
            if rule and not is_row_number:
                self.columns.append(Column(place, name, rule, unit))
        self.columns.sort(key=lambda column: self.format.rules.index(column.rule))
        self.figures = [column for column in self.columns if column.scale and column.meaning != TIME]

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True)

    def is_above(self, line: str) -> bool:
        row = next(self.rows([line]))
        return len(row) >= self.width and any(unit_after(row[c.place]) is not None for c in self.figures)


def find_header(lines: Sequence[str], hints: Hints) -> int | None:
    """The line above the first row that names the most columns: an echoed command names some too."""
    best, found, most = None, None, 1
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        if best and best.is_above(line):
            break
        if re.search("(?i)gpu|gr3d|util|power|clocks|temp|memory", line) or hints.columns:
            header = Header(line, hints)
            is_of_gpu = header.format is not OWN or any(
                column.meaning is q.GPU_UTILIZATION or re.search("(?i)gpu|gr3d", column.name)
                for column in header.columns
            )
            named = len(header.columns) + len(header.figures)
            if is_of_gpu and named >= most and not _COMMAND.search(line):
                best, found, most = header, index, named
    return found


class Table:
    """The columns that are read, each with its values."""

    def __init__(self, blocks: Iterable[Block], header_index: int, hints: Hints) -> None:
        first = next(blocks := iter(blocks))
        above, (line, *below) = first.lines[:header_index], first.lines[header_index:]
        self.header = Header(line, hints, below[:HEADER_WITHIN_LINES])
        self.tally, self._hints, self._line = Tally(), hints, header_index + 1
        self.notes: list[str] = []
        self.columns = self._chosen()
        self._time = next(iter(self.having(TIME) + self.having(DATE)), None)
        self._dates: DateColumn | None = None
        self._damaged: list[int] = []
        self._words = _words(line)
        for title in above:
            self.tally.leave_out(title)
        recent = [line]
        for lines, unterminated in itertools.chain([first._replace(lines=below)], blocks):
            recent = (recent + lines[-50:])[-50:]
            if unterminated and lines and _is_cut(recent, self.header.separator):
                self.notes.append(text.CUT_SHORT)
                lines.pop()
            try:
                self._add(self._cells(lines))
            except csv.Error:
                raise JetgaugeError("A quotation mark is not closed.", "Remove it, or close it.") from None
        self._finish()

    def having(self, meaning: object) -> list[Column]:
        return [column for column in self.columns if column.meaning == meaning]

    def explanation(self) -> str:
        read = {column.place: column.describe() for column in self.columns}
        others = [shown(name) for at, name in enumerate(self.header.names) if at not in read and name.strip()]
        unread = f" Not read: {', '.join(others[:12])}{', ...' * (len(others) > 12)}." * bool(others)
        return f"Columns: {'; '.join(map(read.__getitem__, sorted(read)))}.{unread} --column changes this."

    def _chosen(self) -> list[Column]:
        header, figures = self.header, self.header.figures
        chosen: dict[object, Column] = {}
        if re.search(r"\d:\d\d:\d\d", header.names[0]):
            raise JetgaugeError(
                "A logger such as `ts` has put a time into the first column.",
                "Cut it off, as `cut -c17-` does for `ts`. nvidia-smi has `timestamp` for --query-gpu.",
            )
        for name, _ in self._hints.columns:
            if name.strip().lower() not in [each.strip().lower() for each in header.names]:
                raise JetgaugeError(f"It has no column {shown(name)}.", f"It has {shown(header.line, 400)}.")
        for column in header.columns:
            # A tool's columns for one figure stand in for each other. Of people's own, one is read.
            is_tools = header.format.logged_by and column.rule.unit and column.meaning != TIME
            rival = chosen.setdefault(split_name(column.name)[0] if is_tools else column.meaning, column)
            if not is_tools and rival is not column and rival.rule == column.rule and column in figures:
                raise JetgaugeError(
                    f"There are two columns for one figure, {shown(rival.name)} and {shown(column.name)}.",
                    f"Remove one, or leave it out with {column.option('')}.",
                )
        if (gpu := chosen.get(INDEX)) and gpu.rule is BARE_GPU and q.GPU_UTILIZATION not in chosen:
            raise JetgaugeError(
                f"The meaning of the column {shown(gpu.name)} is unsure.",
                f"Give {gpu.option('gpu_util')} or {gpu.option('gpu_index')}.",
            )
        return list(chosen.values())

    def _cells(self, lines: list[str]) -> list[str]:
        """One line's after another's, and of each as many as the header has."""
        separator, width = self.header.separator, self.header.width
        joined = separator.join(lines)
        if '"' not in joined and set(map(str.count, lines, itertools.repeat(separator))) == {width - 1}:
            return joined.split(separator)
        *rows, end = self.header.rows(f"{line}\n" for line in [*lines, ""])
        if end:
            raise csv.Error("it runs on to the end")
        cells: list[str] = []
        for row in rows:
            if len(row) != width:
                fits = len(row) > width and not "".join(row[len(self.header.names) :]).strip()
                row = row[:width] if fits else [_MISFIT + separator.join(row)] + [""] * (width - 1)
            cells += row
        return cells

    def _add(self, cells: list[str]) -> None:
        width, count = self.header.width, len(cells) // self.header.width
        figures = [column for column in self.columns if column in self.header.figures]
        if not self.tally.rows:
            numeric = (cells[column.place :: width] for column in self.columns if column.scale)
            mark = text.decimal_mark(cell for each in numeric for cell in list(dict.fromkeys(each))[:200])
            for column in self.columns:
                column.mark = mark or ("." if self.header.separator == "," else None)
        converted = {column: column.convert(cells[column.place :: width]) for column in figures}
        is_row = np.zeros(count, bool)
        for values in converted.values():
            is_row |= np.isfinite(values)
        others: list[tuple[int, list[str]]] = []
        for at in np.flatnonzero(~is_row).tolist():
            row = cells[at * width : (at + 1) * width]
            is_row[at] = not row[0].startswith(_MISFIT) and any(map(self._is_datum, row))
            others += [] if is_row[at] else [(at, row)]
        for above, (at, row) in enumerate(others):
            self._leave_out(row, at, at - above, heads_rows=bool(is_row[at + 1 : at + 2].any()))
        places, kept = np.flatnonzero(is_row), is_row.tolist()
        for column in self.columns if len(places) else []:
            own = self._own(column, cells)
            own = list(itertools.compress(own, kept)) if others else own
            try:
                self._store(column, own, converted[column][places] if column in converted else None)
            except CellError as error:
                where = f"Row {self._line + 1 + places[own.index(error.cell)]}, column {shown(column.name)}"
                fix = f"To leave the column out, give {column.option('')}."
                raise JetgaugeError(f"{where}: {shown(error.cell)} {error.problem}", fix) from None
        self.tally.keep(len(places))
        self._line += count

    def _is_datum(self, cell: str) -> bool:
        """Whether a cell shows that its line is a row, though no figure in that line is known."""
        is_time = bool(self._time and _TIME.search(cell))
        return is_time or unit_after(cell) in _UNITS_ROW or text.squeezed(cell) in ("n/a", "[n/a]")

    def _own(self, column: Column, cells: list[str]) -> list[str]:
        """A time of day comes with its date, if that has a column to itself."""
        width, own = self.header.width, cells[column.place :: self.header.width]
        if column.meaning == TIME and self.having(DATE) and any(map(_TIME_OF_DAY.match, own[:50])):
            return list(map("{} {}".format, cells[self.having(DATE)[0].place :: width], own))
        return own

    def _store(self, column: Column, cells: list[str], values: Values | None) -> None:
        if column is self._time and not self.tally.rows:
            self._dates = DateColumn() if ":" in "".join(cells[:50]) else None
        if column is self._time and self._dates:
            self._dates.add(cells)
        elif column.meaning != DATE:
            values = column.convert(cells) if values is None else values
            if np.isinf(values).any():
                column.number(cells[np.isinf(values).argmax()])  # which raises, with the cause
            for cell in dict.fromkeys(itertools.compress(cells, np.isnan(values).tolist())):
                self.tally.quote_if_error(cell, cells.index(cell))
            column.parts.append(values)

    def _leave_out(self, row: list[str], at: int, rows_above: int, *, heads_rows: bool) -> None:
        header, line = self.header, self.header.separator.join(row)
        if row[0].startswith(_MISFIT):
            line = row[0][1:]
            if is_mostly_numbers(line):
                self._damaged.append(self._line + at + 1)
        elif _words(line) == self._words:
            return
        elif heads_rows and not _COMMAND.search(line) and Header(line, self._hints).figures:
            raise JetgaugeError(
                f"Its columns change at row {self._line + at + 1}, to {shown(line, 200)}.", "Split it there."
            )
        if not all(text.squeezed(cell) in _UNITS_ROW for cell in line.split(header.separator)):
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
            raise JetgaugeError("It has a header, but no rows of data.", " ".join(self.tally.events.values()))
        self.notes += self.tally.notes()
        numbers = [column for column in self.columns if column.scale and column.parts]
        for column in self.columns:
            column.values, column.parts = np.concatenate(column.parts or [np.full(rows, np.nan)]), []
        for column in numbers:
            # The memory in use can be next to none, so the memory's size shows the unit of both.
            size = self.having(q.MEMORY_TOTAL) if column.meaning is q.MEMORY_USED else []
            column.settle([column, *(each for each in size if not each.unit)][-1].values, self.notes)
        times = [column.values for column in self.having(TIME)]
        self.stamps = self._dates.stamps() if self._dates else times[0] if times else np.full(rows, np.nan)
        self.whole_seconds = bool(self._dates) and not np.nansum(self.stamps % 1)
        if (order := in_order(self.stamps, self.notes)) is not None:
            self.stamps = self.stamps[order]
            for column in self.columns:
                column.values = column.values[order]


def _words(line: str) -> list[str]:
    """Those of a header, whatever its units."""
    return re.findall(r"[^\W_]+", re.sub(r"\[.*?\]", "", line.lower()))


def is_mostly_numbers(line: str) -> bool:
    cells = re.split(f"[{SEPARATORS}]", line)
    return len(cells) > 1 and sum(bool(re.match(r'[\s"]*\d', cell)) for cell in cells) >= len(cells) / 2


def _is_cut(lines: Sequence[str], separator: str) -> bool:
    """Whether the last line stops before the end that the lines above it have."""
    *above, last = (re.sub(r"\d", "0", line).split(separator) for line in lines)
    ends = {cells[-1] for cells in above if len(cells) == len(last)}
    return last[-1] not in ends and any(end.startswith(last[-1]) for end in ends)
