"""Bars, charts, columns and safe text for the terminal."""

from __future__ import annotations

from typing import Collection, Mapping, Sequence

from rich.text import Text

from jetgauge.support.text import printable

UNKNOWN = "-"
# The terminal's colours for those of the gauges that it has no name for.
COLOURS = {"purple": "magenta", "pink": "bright_blue", "teal": "cyan", "amber": "yellow"}
VERDICT_COLOURS = {"gpu-bound": "green", "memory-bound": "magenta", "mixed": "yellow", "host-bound": "cyan"}


def plain(text: str, style: str = "") -> Text:
    """Text from a board or a server, in which neither markup nor escape codes act."""
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def fitted(text: Text, width: int) -> Text:
    text.truncate(max(width, 0), overflow="ellipsis", pad=True)
    return text


def title_bar(title: str, about: str, keys: str, width: int) -> Text:
    left = Text.assemble((" jetgauge ", "bold reverse green"), " ", plain(title, "bold"), "  ", plain(about))
    return Text.assemble(fitted(left, width - len(keys) - 1), " ", (keys, "dim"), no_wrap=True)


def columns(
    rows: Sequence[Mapping[str, Text]], width: int, *, words: Collection[str], elastic: str, gap: int
) -> list[Text]:
    """Rows of cells by heading, under their headings. `words` stand on the left, and `elastic` gives way."""
    sizes = {name: max(len(name), *(row[name].cell_len for row in rows)) for name in rows[0]}
    if elastic in sizes:
        sizes[elastic] = max(sizes[elastic] + min(width - sum(sizes.values()) - gap * len(sizes), 0), 1)
    lines = []
    for row in ({name: Text(name, "dim") for name in sizes}, *rows):
        line = Text(no_wrap=True, overflow="ellipsis")
        for name, size in sizes.items():
            cell = row[name]
            if (spare := size - cell.cell_len) < 0:
                cell, spare = fitted(cell, size), 0
            line.append(" " * (gap if name in words else gap + spare))
            line.append_text(cell)
            line.append(" " * spare if name in words else "")
        lines.append(line)
    return lines


def bar(share: float | None, width: int, colour: str, *, ascii_only: bool) -> Text:
    if share is None:
        return Text(" " * width)
    full, empty = "#." if ascii_only else "━─"
    filled = round(min(max(share, 0), 1) * width)
    return Text.assemble((full * filled, colour), (empty * (width - filled), "bright_black"))


def chart(shares: Sequence[float | None], width: int, height: int, *, ascii_only: bool) -> list[str]:
    """Rows of columns, the newest on the right. Zero is a thin line, and unknown is a gap."""
    eighths = " __..::##" if ascii_only else " ▁▂▃▄▅▆▇█"
    tallest = 8 * height - min(height + 1, 5)  # a margin to the chart above
    shown = shares[-width:]
    levels = [0 if share is None else 1 + round(min(max(share, 0), 1) * (tallest - 1)) for share in shown]
    rows = (" " * 8 * row + eighths + eighths[-1] * tallest for row in reversed(range(height)))
    return ["".join(map(by_level.__getitem__, levels)).rjust(width) for by_level in rows]
