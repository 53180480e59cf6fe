"""Figures, bars and charts as terminal text. An unknown figure is empty, never zero."""

from __future__ import annotations

from typing import Callable, Optional, Sequence

from rich.text import Text

from jetgauge.support.text import printable

Format = Callable[[Optional[float]], str]

UNKNOWN = "-"
VERDICT_COLOURS = {"gpu-bound": "green", "memory-bound": "magenta", "host-bound": "cyan"}


def _unit(divisor: float, digits: int, symbol: str) -> Format:
    return lambda value: "" if value is None else f"{value / divisor:.{digits}f}{symbol}"


percent = _unit(0.01, 0, "%")
megahertz = _unit(1e6, 0, " MHz")
watts = _unit(1, 1, " W")
celsius = _unit(1, 0, "°C")
traffic = _unit(1e9, 1, " GB/s")
rpm = _unit(1, 0, " rpm")


def size(value: float | None) -> str:
    return (_unit(2**20, 0, " MiB") if (value or 0) < 2**30 else _unit(2**30, 1, " GiB"))(value)


def say(before: str, figure: str | None) -> str:
    return before + figure if figure else ""


def joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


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
