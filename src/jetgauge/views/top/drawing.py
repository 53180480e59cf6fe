"""Lines, bars, charts, columns and safe text for the terminal.

A line is plain strings and the names of their styles. rich's Text would cost more than all the sampling.
"""

from __future__ import annotations

from codecs import charmap_decode
from collections import deque
from functools import lru_cache
from typing import Collection, Iterable, Mapping, NamedTuple, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from jetgauge.support.text import printable

UNKNOWN = "-"
# The terminal's colours for those of the gauges that it has no name for.
COLOURS = {"purple": "magenta", "pink": "bright_blue", "teal": "cyan", "amber": "yellow"}
VERDICT_COLOURS = {"gpu-bound": "green", "memory-bound": "magenta", "mixed": "yellow", "host-bound": "cyan"}
_MOST_COLUMNS = 500  # of a chart


class Line(NamedTuple):
    """A line of the screen, or a part of one."""

    spans: tuple[tuple[str, str], ...] = ()  # each a text and its style
    cells: int = 0

    @property
    def plain(self) -> str:
        return "".join(text for text, _ in self.spans)


def is_ascii(console: Console) -> bool:
    return not console.encoding.startswith("utf")


@lru_cache(maxsize=1024)
def plain(text: str, style: str = "") -> Line:
    """Any text, also from a board or a server: neither markup nor escape codes act in it."""
    if not text.isprintable():
        text = printable(text)
    return Line(((text, style),), len(text) if text.isascii() else cell_len(text))


def line_of(*parts: Line) -> Line:
    spans: tuple[tuple[str, str], ...] = ()
    cells = 0
    for more, width in parts:
        spans += more
        cells += width
    return Line(spans, cells)


def fitted(line: Line, width: int) -> Line:
    """Filled up with spaces, or cut off with an ellipsis."""
    if line.cells <= width:
        return Line((*line.spans, (" " * (width - line.cells), "")), width)
    spans, room = [], width
    for text, style in line.spans if width > 0 else ():
        if cell_len(text) >= room:
            spans.append((set_cell_size(text, room - 1) + "…", style))
            break
        spans.append((text, style))
        room -= cell_len(text)
    return Line(tuple(spans), max(width, 0))


@lru_cache(maxsize=64)
def wrapped(line: Line, width: int, console: Console) -> Sequence[Line]:
    """Broken between words."""
    lines = []
    for text in Text.assemble(*line.spans).wrap(console, max(width, 1)):
        words, parts, done = text.plain, [], 0
        for start, end, style in sorted(text.spans):
            parts += [plain(words[done:start]), plain(words[start:end], str(style))]
            done = end
        lines.append(line_of(*parts, plain(words[done:])))
    return lines


@lru_cache(maxsize=1)
def title_bar(title: str, about: str, keys: str, width: int) -> Line:
    left = line_of(
        plain(" jetgauge ", "bold reverse green"), plain(" "), plain(title, "bold"), plain(f"  {about}")
    )
    return line_of(fitted(left, width - len(keys) - 1), plain(f" {keys}", "dim"))


def columns(
    rows: Sequence[Mapping[str, Line]], width: int, *, words: Collection[str], elastic: str, gap: int
) -> list[Line]:
    """Rows of cells by heading, under their headings. `words` stand on the left, and `elastic` gives way."""
    rows = [{name: plain(name, "dim") for name in rows[0]}, *rows]
    sizes = {name: max([row[name].cells for row in rows]) for name in rows[0]}
    if elastic in sizes:
        sizes[elastic] = max(sizes[elastic] + min(width - sum(sizes.values()) - gap * len(sizes), 0), 1)
    cells = sum(sizes.values()) + gap * len(sizes)
    lines = []
    for row in rows:
        spans: list[tuple[str, str]] = []
        owed = 0  # spaces, after the cell before
        for name, size in sizes.items():
            cell = row[name]
            if (spare := size - cell.cells) < 0:
                cell, spare = fitted(cell, size), 0
            before, after = (0, spare) if name in words else (spare, 0)
            spans += ((" " * (owed + gap + before), ""), *cell.spans)
            owed = after
        lines.append(Line(tuple(spans), cells - owed))
    return lines


def bar(share: float | None, width: int, colour: str, *, ascii_only: bool) -> Line:
    if share is None:
        return plain(" " * width)
    full, empty = "#." if ascii_only else "━─"
    filled = round(min(max(share, 0), 1) * width)
    return Line(((full * filled, colour), (empty * (width - filled), "bright_black")), width)


class Chart:
    """A gauge's history in columns, the newest on the right. Zero is a thin line, and unknown is a gap."""

    def __init__(self) -> None:
        self._values: deque[float | None] = deque(maxlen=_MOST_COLUMNS)
        self._levels = b""  # of those values, in eighths of a row
        self._scale, self._tallest = 1.0, 1

    @property
    def highest(self) -> float:
        return max(filter(None, self._values), default=0)

    def add(self, value: float | None, missed: int) -> None:
        values = [*[None] * min(missed, _MOST_COLUMNS), value]
        self._values.extend(values)
        self._levels = (self._levels + self._levels_of(values))[-_MOST_COLUMNS:]

    def rows(self, scale: float, width: int, height: int, *, ascii_only: bool) -> list[str]:
        tallest = 8 * height - min(height + 1, 5)  # a margin to the chart above
        if (scale, tallest) != (self._scale, self._tallest):
            self._scale, self._tallest = scale, tallest
            self._levels = self._levels_of(self._values)
        levels = self._levels[-width:].rjust(width, b"\0")
        return [charmap_decode(levels, "strict", blocks)[0] for blocks in _blocks(height, ascii_only)]

    def _levels_of(self, values: Iterable[float | None]) -> bytes:
        scale, steps = self._scale, self._tallest - 1
        return bytes(
            0 if each is None else 1 + round(min(max(each / scale, 0), 1) * steps) for each in values
        )


@lru_cache(maxsize=None)
def _blocks(height: int, ascii_only: bool) -> Sequence[str]:
    """For each row of a chart, the character that each level has in it."""
    eighths = " __..::##" if ascii_only else " ▁▂▃▄▅▆▇█"
    return [(" " * 8 * row + eighths).ljust(256, eighths[-1]) for row in reversed(range(height))]
