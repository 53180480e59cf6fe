"""The view of several boards, from exporters or from Prometheus: a table that sorts and scrolls."""

from __future__ import annotations

import re
from typing import Callable, Sequence

from rich.console import Console

from jetgauge.model import quantities as q
from jetgauge.support.text import natural_order
from jetgauge.support.units import CELSIUS, PERCENT, WATTS
from jetgauge.views.top import drawing
from jetgauge.views.top.drawing import UNKNOWN, Line, line_of, plain
from jetgauge.views.top.polling import BUSY, Judge, Poller, Row

_OLD_SECONDS = 20  # a sample's age is shown from here on
_LINES = {"j": 1, "k": -1, "\x1b[B": 1, "\x1b[A": -1, "\x1bOB": 1, "\x1bOA": -1}  # and the arrows
_PAGES = {" ": 1, "b": -1, "\x1b[6~": 1, "\x1b[5~": -1}  # and Page Down, Page Up


def _watts(row: Row) -> float | None:
    return next((row.figures[pick.metric] for pick in q.POWER.picks if pick.metric in row.figures), None)


_ORDERS: dict[str, Callable[[Row], float | None]] = {
    "name": lambda row: 0,
    "GPU": lambda row: row.figures.get(BUSY),
    "heat": lambda row: row.figures.get("temperature_celsius"),
    "power": _watts,
}


class FleetView:
    def __init__(self, pollers: Sequence[Poller]) -> None:
        self._pollers, self._judge = pollers, Judge(pollers)
        self._order, self._first, self._page = "name", 0, 1

    def tick(self) -> None:
        self._rows = by_name([row for poller in self._pollers for row in poller.rows()])

    def press(self, key: str) -> None:
        self._first += _LINES.get(key, 0) + _PAGES.get(key, 0) * self._page
        if key == "s":
            orders = list(_ORDERS)
            self._order, self._first = orders[(orders.index(self._order) + 1) % len(orders)], 0

    def frame(self, console: Console) -> list[Line]:
        figure = _ORDERS[self._order]
        rows = sorted(self._rows, key=lambda row: (figure(row) is None, -(figure(row) or 0)))
        problems = [row.problem for row in rows if row.problem]
        footer = drawing.wrapped(plain(problems[0], "red"), console.width, console)[:3] if problems else []
        self._page = max(console.height - 3 - len(footer), 1)
        self._first = max(min(self._first, len(rows) - self._page), 0)
        shown = rows[self._first : self._first + self._page]
        about = f"by {self._order}"
        if len(shown) < len(rows):
            about += f", {self._first + 1} to {self._first + len(shown)}"
        title = f"{len(rows) - len(problems)} of {len(rows)} boards answer"
        keys = "s sort  j k scroll  q quit " if console.width >= 100 else "s sort  q quit "
        top = drawing.title_bar(title, about, keys, console.width)
        return [top, *table(self._judge.add_verdicts(shown), console), *footer]


def by_name(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: natural_order(row.board))


def table(rows: Sequence[Row], console: Console) -> list[Line]:
    """A narrow terminal goes without the bars, the platform and the power mode."""
    width, ascii_only = console.width, drawing.is_ascii(console)
    left_out = {"PLATFORM"} if width < 145 else set()
    left_out |= {"MODE", ""} if width < 110 else set()
    cells = [
        {heading: cell for heading, cell in _cells(row, width, ascii_only).items() if heading not in left_out}
        for row in rows
    ]
    starred = [each for row, each in zip(rows, cells) if row.simulated and left_out]
    for each in starred:
        each["BOARD"] = line_of(each["BOARD"], plain("*"))
    words = {"BOARD", "PLATFORM", "MODE", "STATE"}
    elastic = "BOARD" if left_out else "PLATFORM"
    lines = drawing.columns(cells, width, words=words, elastic=elastic, gap=2 if width >= 110 else 1)
    return [*lines, plain("* simulated", "dim italic")] if starred else lines


def _shortened(name: str, width: int) -> str:
    """Boards differ at the end of their host's name, so the domain goes first, and then the start."""
    if len(name) > width:
        name = re.sub(r"\.[A-Za-z][\w.-]*(:\d+)?$|:9810$", "", name)
    return name if len(name) <= width else "…" + name[1 - width :]


def _cells(row: Row, width: int, ascii_only: bool) -> dict[str, Line]:
    name_width, bar_width = (width - 145, 20) if width >= 170 else (min(max(width - 60, 8), 20), 8)
    figures = row.figures
    clock, ceiling = (figures.get(f"gpu_frequency{kind}_hertz") for kind in ("", "_max"))
    used, total = (figures.get(f"memory_{kind}_bytes") for kind in ("used", "total"))

    def cell(text: str | None, style: str = "") -> Line:
        return plain(text, style) if text else plain(UNKNOWN, "dim")

    megahertz = "/".join(UNKNOWN if hertz is None else f"{hertz / 1e6:.0f}" for hertz in (clock, ceiling))
    return {
        "BOARD": cell(_shortened(row.board, name_width), "dim" if row.problem else "bold"),
        "PLATFORM": cell(row.platform),
        "MODE": cell(row.power_mode),
        "GPU": cell(PERCENT.brief(figures.get(BUSY)), "bold green"),
        "": drawing.bar(figures.get(BUSY), bar_width, "green", ascii_only=ascii_only),
        "MHZ/MAX": cell(megahertz if clock or ceiling else "", "blue"),
        "BANDW": cell(PERCENT.brief(figures.get("memory_bandwidth_utilization_ratio")), "magenta"),
        "RAM": cell(PERCENT.brief(used / total) if used is not None and total else "", "bright_blue"),
        "POWER": cell(WATTS.brief(_watts(row)), "yellow"),
        "HEAT": cell(CELSIUS.brief(figures.get("temperature_celsius")), "red"),
        "STATE": _state(row),
    }


def _state(row: Row) -> Line:
    if row.problem:
        return plain("no data", "bold red")
    if row.throttled_by_heat:
        return plain("throttled", "bold red")
    if row.figures.get("source_up") == 0:
        return plain("stale source", "yellow")
    if (row.age_seconds or 0) > _OLD_SECONDS:
        return plain(f"{row.age_seconds:.0f} s old", "dim")
    return plain(row.verdict or "up", drawing.VERDICT_COLOURS.get(row.verdict or "", ""))
