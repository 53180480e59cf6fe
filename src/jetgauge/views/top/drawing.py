"""Bars, charts and safe text for the terminal."""

from __future__ import annotations

from typing import Sequence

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
    levels = [0 if share is None else 1 + round(min(max(share, 0), 1) * (tallest - 1)) for share in shares]
    return [
        "".join(eighths[min(max(level - 8 * row, 0), 8)] for level in levels[-width:]).rjust(width)
        for row in reversed(range(height))
    ]
