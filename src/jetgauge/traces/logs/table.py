"""A CSV file's columns by name, however a spreadsheet has saved it."""

from __future__ import annotations

import csv
import itertools
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Callable, Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from jetgauge.model.trace import Values
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable
from jetgauge.traces.logs.cells import (
    Block,
    CellError,
    Converter,
    decimal_mark,
    is_number,
    is_unit,
    is_unknown,
    parse_number,
)
from jetgauge.traces.logs.clock import DateColumn

SEPARATORS = ",;\t"
TIME = "timestamp"
_HEADER_WITHIN_LINES = 100
_ROWS_AT_ONCE = 4000
_OPTION = re.compile(r"--(query|format)")
_UNIT = re.compile(r"[\[(]([^\])]*)[\])]\s*$")


class Field(NamedTuple):
    """How to read a column of numbers."""

    unit: str = ""
    least: float = 0.0
    most: float = math.inf
    parse: Callable[[str], float] | None = None  # for cells that are no plain numbers


class Header(NamedTuple):
    line_index: int
    separator: str
    cells: list[str]

    @property
    def keys(self) -> list[str]:
        return [key_of(cell) for cell in self.cells]


@dataclass
class Table:
    """Columns by key. A text column holds places in its list of distinct `texts`."""

    numbers: dict[str, Values] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)
    whole_seconds: bool = False  # the times are dates with no fractions
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.numbers[TIME])

    def first_text(self, key: str, row: int = 0) -> str | None:
        return self.texts[key][int(self.numbers[key][row])] or None if key in self.texts else None


def key_of(name: str) -> str:
    """A column's name without case, spaces, punctuation or a unit in brackets."""
    return re.sub(r"[^a-z0-9]", "", _UNIT.sub("", name).lower())


def find_header(lines: Sequence[str], wanted: Iterable[str]) -> Header | None:
    """The first line that has one of the wanted columns, below any titles and a pasted command."""
    keys = set(wanted)
    for index, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            header = Header(index, separator, next(_rows([line], separator), []))
            if keys.intersection(header.keys) and not _OPTION.search(line):
                return header
    return None


def read_table(
    blocks: Iterable[Block], header: Header, fields: Mapping[str, Field], texts: Iterable[str]
) -> Table:
    """Read the time, `fields` and `texts`, as far as the header has them."""
    reader = _Reader(header, fields, set(texts))
    rows = _rows(itertools.chain.from_iterable(reader.complete_lines(blocks)), header.separator)
    try:
        while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            reader.add(batch)
    except csv.Error as error:
        raise JetgaugeError(f"A quotation mark is not closed ({error}). Remove it, or close it.") from None
    return reader.table()


def _rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


class _Reader:
    def __init__(self, header: Header, fields: Mapping[str, Field], texts: set[str]) -> None:
        self._header, self._fields = header, fields
        keys = header.keys
        self._width = max(place for place, cell in enumerate(header.cells, 1) if cell.strip())
        self._places = {key: keys.index(key) for key in keys if key in fields or key in texts or key == TIME}
        self._table = Table()
        self._parts: dict[str, list[Values]] = defaultdict(list)
        self._converters: dict[str, Converter] = {}
        self._dates: DateColumn | None = None
        self._mark: str | None = None  # of decimals
        self._rows_seen = header.line_index
        self._rows_kept = 0
        self._damaged: list[int] = []
        if re.search(r"\d:\d\d:\d\d", header.cells[0]):
            raise JetgaugeError(
                "A logger such as `ts` has put a time into the first column. Cut it off, as `cut -c17-` "
                "does for `ts`. nvidia-smi gives its own, as `timestamp` in --query-gpu."
            )
        for key in fields.keys() & self._places.keys():
            name, unit = header.cells[self._places[key]], fields[key].unit
            stated = _UNIT.search(name)
            if stated and unit and not is_unit(stated[1], unit):
                raise JetgaugeError(f"The column {_shown(name)} must be in {unit}. Convert it.")
            if keys.count(key) > 1 and not key.startswith(("utilization", "clocks")):
                raise JetgaugeError(f"There are two columns named {_shown(name)}. Remove one.")

    def complete_lines(self, blocks: Iterable[Block]) -> Iterator[list[str]]:
        """The lines from the header on, less a last one that is cut short."""
        skip = self._header.line_index
        recent: list[str] = []
        for block in blocks:
            lines, skip = block.lines[skip:], 0
            recent = (recent + lines[-50:])[-50:]
            if block.unterminated and _is_cut(recent, self._header.separator):
                self._table.notes.append("The last line is cut short, and was left out.")
                lines.pop()
            yield lines

    def add(self, batch: list[list[str]]) -> None:
        full, names = len(self._header.cells), self._header.cells
        rows = [
            row
            for number, row in enumerate(batch, self._rows_seen + 1)
            if (len(row) == full == self._width or self._fits(row, number)) and row != names and any(row)
        ]
        if rows and not self._converters and self._is_units(rows[0]):
            del rows[0]
        if rows:
            columns = list(zip(*rows))
            if not self._converters:
                self._prepare(columns)
            for key, place in self._places.items():
                try:
                    self._convert(key, columns[place])
                except CellError as error:
                    number = self._rows_seen + 1 + batch.index(rows[columns[place].index(error.cell)])
                    where = f"Row {number}, column {_shown(names[place])}"
                    raise JetgaugeError(f"{where}: {_shown(error.cell)} {error.problem}") from None
        self._rows_seen += len(batch)
        self._rows_kept += len(rows)

    def _fits(self, row: list[str], number: int) -> bool:
        if not "".join(row).strip():
            return False
        if len(row) < self._width or "".join(row[len(self._header.cells) :]).strip():
            self._damaged.append(number)
            return False
        return True

    def _is_units(self, row: list[str]) -> bool:
        return not re.search(r"\d", "".join(row)) and not all(map(is_unknown, row))

    def _prepare(self, columns: Sequence[Sequence[str]]) -> None:
        numeric = [place for key, place in self._places.items() if key in self._fields or key == TIME]
        mark = decimal_mark(cell for place in numeric for cell in list(dict.fromkeys(columns[place]))[:200])
        if mark is None and self._header.separator == ",":
            mark = "."
        for key, place in self._places.items():
            if key == TIME:
                known = next((cell for cell in columns[place] if not is_unknown(cell)), "0")
                self._dates = DateColumn() if ":" in known and not is_number(known) else None
                self._converters[key] = Converter(partial(_number, Field("s", -math.inf), mark))
            elif key in self._fields:
                self._converters[key] = Converter(partial(_number, self._fields[key], mark))
            else:
                self._converters[key] = Converter(partial(_text_place, self._table.texts.setdefault(key, [])))
        self._mark = mark

    def _convert(self, key: str, cells: Sequence[str]) -> None:
        if key == TIME and self._dates:
            self._dates.add(cells)
            return
        # Times never repeat, so remembering them is no help. NumPy reads the plain ones by itself.
        plain = _plain_numbers(cells, self._mark) if key == TIME and self._mark else None
        self._parts[key].append(self._converters[key](cells) if plain is None else plain)

    def table(self) -> Table:
        table, damaged = self._table, self._damaged
        unlike = (
            f"the header's {self._width} cells: {len(damaged)}, first row {damaged[0]}" if damaged else ""
        )
        if len(damaged) > max(2, self._rows_kept / 10) or (damaged and not self._rows_kept):
            raise JetgaugeError(
                f"Too many rows do not have {unlike}. Check the header, "
                "and that no number holds the separator."
            )
        if not self._rows_kept:
            raise JetgaugeError("It has a header, but no rows of data.")
        if damaged:
            table.notes.append(f"Rows left out because they do not have {unlike}.")
        table.numbers = {key: np.concatenate(self._parts.pop(key)) for key in list(self._parts)}
        if self._dates:
            table.numbers[TIME] = self._dates.stamps()
            table.whole_seconds = not np.nansum(table.numbers[TIME] % 1)
        table.numbers.setdefault(TIME, np.full(self._rows_kept, np.nan))
        _put_in_order(table)
        return table


def _put_in_order(table: Table) -> None:
    """Drop the rows that have no time where others do, and undo a spreadsheet's sorting."""
    stamps = table.numbers[TIME]
    order = np.flatnonzero(np.isfinite(stamps))
    if not len(order):
        return
    backwards = (np.diff(stamps[order]) < 0).sum()
    # Sorting by a column of few values leaves few steps back, like logs that were appended. But the
    # times of those overlap or leave a gap, and so are uneven once sorted.
    spacings = np.diff(np.sort(stamps[order]))
    is_even = len(spacings) > 1 and spacings.max() < 1.5 * spacings.min()
    shuffled = backwards > (0 if is_even else max(1, len(order) / 5))
    if shuffled:
        table.notes.append("The rows were out of order, and were sorted by time.")
        order = order[np.argsort(stamps[order], kind="stable")]
    if len(order) < len(stamps):
        table.notes.append(f"Rows left out because they have no time: {len(stamps) - len(order)}.")
    if shuffled or len(order) < len(stamps):
        table.numbers = {key: values[order] for key, values in table.numbers.items()}


def _is_cut(lines: Sequence[str], separator: str) -> bool:
    """Whether the last line stops before the end that the lines above it have."""
    *above, last = (re.sub(r"\d", "0", line).split(separator) for line in lines)
    ends = {cells[-1] for cells in above if len(cells) == len(last)}
    if not "".join(last).strip() or not above:
        return False
    return len(last) < len(above[-1]) or (last[-1] not in ends and any(e.startswith(last[-1]) for e in ends))


def _plain_numbers(cells: Sequence[str], mark: str) -> Values | None:
    swapped = str.maketrans(".,", ",.")  # a point among decimal commas must fail here
    try:
        values = np.array(cells if mark == "." else ";".join(cells).translate(swapped).split(";"), np.float64)
    except ValueError:
        return None
    return values if len(values) == len(cells) and np.isfinite(values).all() else None


def _number(kind: Field, mark: str | None, cell: str) -> float:
    value = kind.parse(cell) if kind.parse else parse_number(cell, kind.unit, mark)
    if value < kind.least or value > kind.most:
        raise CellError(cell, f"cannot be a figure in {kind.unit}. Correct it, or empty the cell.")
    return value


def _text_place(texts: list[str], cell: str) -> float:
    text = "" if is_unknown(cell) else " ".join(printable(cell).split())
    if len(texts) >= 1000:
        raise CellError(cell, "is one of over 1000 different texts, so the column is not what its name says.")
    if text not in texts:
        texts.append(text)
    return texts.index(text)


def _shown(text: str) -> str:
    return repr(text.strip()[:40])
