"""A log's text: its lines, a block at a time, and its numbers as programs and spreadsheets write them."""

from __future__ import annotations

import functools
import math
import re
from typing import Callable, Iterable, Iterator, NamedTuple, Sequence, TextIO

import numpy as np

from jetgauge.model.trace import Event, Values
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable, without_terminal_codes

LONGEST_LINE = 64 * 1024  # characters
MOST_ROWS = 5_000_000
LARGEST_BYTES = 4 * 2**30
_SPLIT_IT = "Analyze a part of it, cut with `head`, `tail` or `split`."

_BLOCK_CHARACTERS = 2**18
_HOLE = re.compile(r"(?m)^[^\n\0]*\0{4,}")  # what a loss of power leaves of the last writes
_NO_HEADER = re.compile(r"(?m)^(?=.*noheader)(?!.*\|).*--query-gpu[= ]([\w.,]+).*")  # echoed, with no pipe
_DRIVER_ERROR = re.compile(
    r"(?i)unable to determine the device|failed to initialize nvml|nvidia-smi has failed|no devices were"
    r"|gpu is lost|fallen off the bus|gpu requires reset|unknown error|nvrm: xid|err!"
)
_UNKNOWN = re.compile(r"|-+|n/?a|nan|none|null|off|err!|#[\w/]+[!?]?|\[.*\]")  # `#N/A`, `[Not Supported]`
_NUMBER = re.compile(r"([+-]?[\d.,]*\d[.,]?(?:e[+-]?\d+)?)(\D*)")
_TWO_NUMBERS = re.compile(r"\s*\d+\s+\d\d?\b")  # a space groups only thousands
_WITH_POINT = re.compile(r"[+-]?(\d*|[1-9]\d?\d?(,\d\d\d)+)(\.\d*)?(e.*)?")
SWAP_MARKS = str.maketrans(",.", ".,")
_MOST_REMEMBERED = 100_000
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
        text = without_terminal_codes(text).replace("^C", "").replace("\N{NO-BREAK SPACE}", " ")
        if "\0" in text:
            text = _HOLE.sub("(NUL bytes)\n", text).replace("\0", "").lstrip("\ufffd")
        text = _NO_HEADER.sub(r"\g<0>\n\1", text) if "noheader" in text else text  # its query is the header
        *lines, rest = text.split("\n")
        lines += [rest] if rest else []
        if max(map(len, lines), default=0) > LONGEST_LINE:
            number = lines_read + next(at for at, line in enumerate(lines, 1) if len(line) > LONGEST_LINE)
            raise JetgaugeError(f"Line {number} is longer than {LONGEST_LINE} characters.", "Give a log.")
        check_size(characters_read)
        lines_read += len(lines)
        yield Block(lines, bool(rest))


class LineCount:
    """Counts a log's rows and the lines that are not data, and keeps the driver's errors."""

    def __init__(self) -> None:
        self.rows = self._left_out = 0
        self._first = ""
        self.remarks: list[str] = []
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

    def cut(self, lines: list[str]) -> None:
        self.remarks.append("The last line is cut short, and was left out.")
        lines.pop()

    def quote_if_error(self, text: str, rows_above: int) -> None:
        if len(self.events) < _MOST_EVENTS and _DRIVER_ERROR.search(text):
            event = f"After {self.rows + rows_above} rows, the driver reported a failure: {shown(text, 200)}."
            self.events.setdefault(text.strip(), Event("driver-error", event))

    def notes(self) -> list[str]:
        others = f"Lines that are not data, and were left out: {self._left_out}, first {self._first}."
        return [*self.remarks, others] if self._left_out else self.remarks


def converter(parse: Callable[[str], float]) -> Callable[[Sequence[str]], Values]:
    """From a parser of one cell to that of a column. Logs repeat few values, so each text is parsed once."""
    remembered = functools.lru_cache(_MOST_REMEMBERED)(parse)
    return lambda cells: np.fromiter(map(remembered, cells), np.float64, len(cells))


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
    return match[2] if match else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells use, among those that can be read in only one way."""
    marks = [mark for each in map(_readings, cells) if len(each) == 1 for mark in each]
    return max(".,", key=marks.count) if marks else None


def parse_number(cell: str, mark: str | None) -> float:
    """That in a cell such as `97.4`, `97,4 %` or `1 020 MHz`; NaN where the cell says unknown."""
    readings = _readings(cell)
    if not readings and not is_unknown(cell):
        raise CellError(cell, "is not a number. Correct it, or empty the cell.")
    if mark is None and len(set(readings.values())) > 1:
        raise CellError(cell, "could have decimals or thousands. Save the file without thousands separators.")
    value = readings.get(mark or "", max(readings.values(), default=math.nan))
    if abs(value) > 1e30:
        raise CellError(cell, "is too large. Correct it, or empty the cell.")
    return value


def _readings(cell: str) -> dict[str, float]:
    """Its number by each mark of decimals that fits: 1.020 is one, or a thousand and twenty."""
    match = None if _TWO_NUMBERS.match(cell) else _NUMBER.fullmatch(squeezed(cell))
    texts = {".": match[1], ",": match[1].translate(SWAP_MARKS)} if match else {}
    return {mark: float(text.replace(",", "")) for mark, text in texts.items() if _WITH_POINT.fullmatch(text)}


def squeezed(text: str) -> str:
    """Without what groups thousands, or a degree sign in any encoding."""
    return re.sub("[\\s'’°º\ufffd]", "", text.lower()).replace("℃", "c").translate({0xB5: "u", 0x3BC: "u"})  # noqa: RUF001
