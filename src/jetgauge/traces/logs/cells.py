"""A log's text: its lines, a block at a time, and its numbers as programs and spreadsheets write them."""

from __future__ import annotations

import math
import re
from typing import Callable, Dict, Iterable, Iterator, NamedTuple, Sequence, TextIO

import numpy as np

from jetgauge.model.trace import Values
from jetgauge.support.errors import JetgaugeError

LONGEST_LINE = 64 * 1024  # characters
MOST_LINES = 5_000_000
LARGEST_BYTES = 4 * 2**30
_BLOCK_CHARACTERS = 2**20
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")  # as `script` and `grep --color` leave them

SPLIT_IT = "Analyze a part of it, cut with `head`, `tail` or `split`."

_UNKNOWN = re.compile(r"|-+|n/?a|nan|none|null|#.*|\[.*\]")  # also `#N/A` and `[Not Supported]`
_NUMBER = re.compile(r"([+-]?[\d.,]*\d[.,]?)(e[+-]?\d+)?(\D*)")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1.020 is one, or a thousand and twenty
_SPELLINGS = {
    "": "",
    "s": "s sec seconds",
    "%": "% percent pct",
    "°c": "c °c ℃",
    "w": "w watts",
    "mib": "mib mb",
}
_MOST_REMEMBERED = 200_000


class Block(NamedTuple):
    lines: list[str]
    unterminated: bool  # the file ends in this block's last line, with no line end: it may be cut


def read_blocks(file: TextIO) -> Iterator[Block]:
    lines_read = characters_read = 0
    while text := file.read(_BLOCK_CHARACTERS):
        text += file.readline(LONGEST_LINE + 1)
        characters_read += len(text)
        text = _TERMINAL_CODE.sub("", text).replace("\N{NO-BREAK SPACE}", " ")  # as copied from a web page
        lines = text.split("\n")
        unterminated = bool(lines[-1])
        if not unterminated:
            lines.pop()
        if max(map(len, lines), default=0) > LONGEST_LINE:
            number = lines_read + next(at for at, line in enumerate(lines, 1) if len(line) > LONGEST_LINE)
            raise JetgaugeError(
                f"Line {number} is longer than {LONGEST_LINE} characters. Check that this is a text log."
            )
        lines_read += len(lines)
        if lines_read > MOST_LINES or characters_read > LARGEST_BYTES:
            raise JetgaugeError(f"It is past the limit of {MOST_LINES} lines or 4 GiB. {SPLIT_IT}")
        if "\0" in text:  # what a file system leaves of the last writes before a loss of power
            lines = [line.replace("\0", "") for line in lines]
        yield Block(lines, unterminated)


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


def is_unknown(cell: str) -> bool:
    return bool(_UNKNOWN.fullmatch(cell.strip().lower()))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_squeezed(cell)))


def is_unit(text: str, unit: str) -> bool:
    """Whether `text` is nothing, or a way to write `unit`."""
    typed, unit = _squeezed(text), unit.lower()
    return not typed or typed in _SPELLINGS.get(unit, unit).split()


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells use, among those that can be read in only one way."""
    marks = []
    for cell in cells:
        match = _NUMBER.fullmatch(_squeezed(cell))
        if match and not _EITHER_WAY.fullmatch(match[1]) and (mark := _own_mark(match[1])):
            marks.append(mark)
    return max(".,", key=marks.count) if marks else None


def parse_number(cell: str, unit: str, mark: str | None) -> float:
    """The number in a cell such as `97.4`, `97,4 %` or `1 020 MHz`; NaN where it says unknown."""
    match = _NUMBER.fullmatch(_squeezed(cell))
    if not match and is_unknown(cell):
        return math.nan
    if not match or not is_unit(match[3], unit):
        raise CellError(
            cell, f"is not a number{f' in {unit}' if unit else ''}. Correct it, or empty the cell."
        )
    digits = match[1]
    if not _EITHER_WAY.fullmatch(digits):
        mark = _own_mark(digits)
    elif mark is None:
        raise CellError(cell, "could have decimals or thousands. Save the file without thousands separators.")
    whole, _, fraction = digits.rpartition(mark) if mark and mark in digits else (digits, "", "")
    if not re.fullmatch(r"[+-]?(\d*|\d{1,3}([.,]\d{3})+)", whole):
        raise CellError(cell, "is not a number. Correct it, or empty the cell.")
    value = float(f"{re.sub('[.,]', '', whole)}.{fraction}{match[2] or ''}")
    if not math.isfinite(value):
        raise CellError(cell, "is too large. Correct it, or empty the cell.")
    return value


def _squeezed(cell: str) -> str:
    return "".join(cell.lower().replace("'", "").split())  # spaces and apostrophes also group thousands


def _own_mark(digits: str) -> str | None:
    """The last mark, unless it is one of several that group thousands."""
    marks = re.findall("[.,]", digits)
    return marks[-1] if marks and marks.count(marks[-1]) == 1 else None
