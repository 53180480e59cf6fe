"""A log's text: its lines, a block at a time, and its numbers as programs and spreadsheets write them."""

from __future__ import annotations

import math
import re
from typing import Callable, Dict, Iterable, Iterator, NamedTuple, Sequence, TextIO

import numpy as np

from jetgauge.model.trace import Event, Values
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable

LONGEST_LINE = 64 * 1024  # characters
MOST_ROWS = 5_000_000
LARGEST_BYTES = 4 * 2**30
_SPLIT_IT = "Analyze a part of it, cut with `head`, `tail` or `split`."

_BLOCK_CHARACTERS = 2**18
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")  # as `script` and `grep --color` leave them
_HOLE = re.compile(r"(?m)^[^\n\0]*\0{4,}")  # what a loss of power leaves of the last writes
_DRIVER_ERROR = re.compile(
    r"(?i)unable to determine the device|failed to initialize nvml|nvidia-smi has failed|no devices were"
    r"|gpu is lost|fallen off the bus|gpu requires reset|unknown error|nvrm: xid|err!"
)
_UNKNOWN = re.compile(r"|-+|n/?a|nan|none|null|off|err!|#[\w/]+[!?]?|\[.*\]")  # `#N/A`, `[Not Supported]`
_NUMBER = re.compile(r"([+-]?[\d.,]*\d[.,]?)(e[+-]?\d+)?(\D*)")
_TWO_NUMBERS = re.compile(r"\s*\d+\s+\d\d?\b")  # a space groups only thousands
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1.020 is one, or a thousand and twenty
_MOST_REMEMBERED = 200_000
_MOST_EVENTS = 10


class Block(NamedTuple):
    lines: list[str]
    unterminated: bool  # the file ends in this block's last line, with no line end: it may be cut


def check_size(size: int) -> None:
    if size > LARGEST_BYTES:
        raise JetgaugeError("It is past the limit of 4 GiB.", _SPLIT_IT)


def read_blocks(file: TextIO) -> Iterator[Block]:
    lines_read = characters_read = 0
    while text := file.read(_BLOCK_CHARACTERS):
        text += file.readline(LONGEST_LINE + 1)
        characters_read += len(text)
        text = _TERMINAL_CODE.sub("", text).replace("^C", "").replace("\N{NO-BREAK SPACE}", " ")
        if "\0" in text:
            text = _HOLE.sub("(NUL bytes)\n", text).replace("\0", "").lstrip("\ufffd")
        *lines, rest = text.split("\n")
        lines += [rest] if rest else []
        if max(map(len, lines), default=0) > LONGEST_LINE:
            number = lines_read + next(at for at, line in enumerate(lines, 1) if len(line) > LONGEST_LINE)
            raise JetgaugeError(f"Line {number} is longer than {LONGEST_LINE} characters.", "Give a log.")
        check_size(characters_read)
        lines_read += len(lines)
        yield Block(lines, bool(rest))


class Tally:
    """Counts a log's rows and the lines that are not data, and keeps the driver's errors."""

    def __init__(self) -> None:
        self.rows = self._left_out = 0
        self._first = ""
        self.is_cut_short = False
        self.events: dict[str, Event] = {}  # by the driver's words

    def keep(self, rows: int) -> None:
        self.rows += rows
        if self.rows > MOST_ROWS:
            raise JetgaugeError(f"It is past the limit of {MOST_ROWS} rows.", _SPLIT_IT)

    def leave_out(self, line: str, rows_above: int = 0) -> None:
        """`rows_above` are those that `keep` has not yet been told of."""
        if line.strip(' \t,;"'):
            self._left_out += 1
            self._first = self._first or shown(line, 80)
            self.quote_if_error(line, rows_above)

    def quote_if_error(self, text: str, rows_above: int) -> None:
        if len(self.events) < _MOST_EVENTS and _DRIVER_ERROR.search(text):
            event = f"After {self.rows + rows_above} rows, the driver reported a failure: {shown(text, 200)}."
            self.events.setdefault(text.strip(), Event("driver-error", event))

    def notes(self) -> list[str]:
        cut = ["The last line is cut short, and was left out."] if self.is_cut_short else []
        others = f"Lines that are not data, and were left out: {self._left_out}, first {self._first}."
        return [*cut, others] if self._left_out else cut


class Converter(Dict[str, float]):
    """Turns a column's cells into numbers. Logs repeat few values, so each text is parsed once."""

    def __init__(self, parse: Callable[[str], float]) -> None:
        self._parse = parse

    def __missing__(self, cell: str) -> float:
        value = self[cell] = self._parse(cell)
        return value

    def __call__(self, cells: Sequence[str]) -> Values:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        return np.fromiter(map(self.__getitem__, cells), np.float64, len(cells))


class CellError(Exception):
    def __init__(self, cell: str, problem: str) -> None:
        self.cell, self.problem = cell, problem


def shown(text: str, most: int = 40) -> str:
    return repr(printable(text).strip()[:most])


def is_unknown(cell: str) -> bool:
    return bool(_UNKNOWN.fullmatch(cell.strip().lower()))


def unit_after(cell: str) -> str | None:
    """What follows the number in a cell, or None if it holds none."""
    match = _NUMBER.fullmatch(squeezed(cell))
    return match[3] if match else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells use, among those that can be read in only one way."""
    numbers = [match[1] for cell in cells if (match := _NUMBER.fullmatch(squeezed(cell)))]
    marks = [mark for digits in numbers if not _EITHER_WAY.fullmatch(digits) and (mark := _own_mark(digits))]
    return max(".,", key=marks.count) if marks else None


def parse_number(cell: str, mark: str | None) -> tuple[float, str]:
    """The number and unit in a cell such as `97.4`, `97,4 %` or `1 020 MHz`; NaN where it says unknown."""
    match = _NUMBER.fullmatch(squeezed(cell))
    if not match or _TWO_NUMBERS.match(cell):
        if is_unknown(cell):
            return math.nan, ""
        raise CellError(cell, "is not a number. Correct it, or empty the cell.")
    digits = match[1]
    if not _EITHER_WAY.fullmatch(digits):
        mark = _own_mark(digits)
    elif mark is None:
        raise CellError(cell, "could have decimals or thousands. Save the file without thousands separators.")
    whole, _, fraction = digits.rpartition(mark) if mark and mark in digits else (digits, "", "")
    if not re.fullmatch(r"[+-]?(\d*|\d{1,3}([.,]\d{3})+)", whole):
        raise CellError(cell, "is not a number. Correct it, or empty the cell.")
    value = float(f"{re.sub('[.,]', '', whole)}.{fraction}{match[2] or ''}")
    if abs(value) > 1e30:
        raise CellError(cell, "is too large. Correct it, or empty the cell.")
    return value, match[3]


def squeezed(text: str) -> str:
    """Without what groups thousands, or a degree sign in any encoding."""
    return re.sub("[\\s'’°º\ufffd]", "", text.lower()).replace("℃", "c").translate({0xB5: "u", 0x3BC: "u"})  # noqa: RUF001


def _own_mark(digits: str) -> str | None:
    """The last mark, unless it is one of several that group thousands."""
    marks = re.findall("[.,]", digits)
    return marks[-1] if marks and marks.count(marks[-1]) == 1 else None
