"""The view of several boards, from exporters or from Prometheus: a table that sorts and scrolls."""

from __future__ import annotations

import math
import re
import threading
import time
from statistics import fmean
from typing import TYPE_CHECKING, Callable, Dict, Optional, Sequence

import msgspec
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from jetgauge.model import quantities as q
from jetgauge.model.gauges import shown_share
from jetgauge.model.metrics import BY_SHORT_NAME, PREFIX
from jetgauge.sources.remote import RemoteSource
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import natural_order
from jetgauge.support.ticker import Ticker
from jetgauge.support.units import CELSIUS, MEGAHERTZ, PERCENT, WATTS
from jetgauge.views.top import drawing
from jetgauge.views.top.drawing import UNKNOWN, plain
from jetgauge.views.top.recent import Recent

if TYPE_CHECKING:
    from jetgauge.traces.prometheus.client import Prometheus

_TIMEOUT_SECONDS = 2.0
_SILENT_AFTER_SECONDS = 150  # as in the alerts: over two scrapes at Prometheus's default interval

_OLD_SECONDS = 20  # a sample's age is shown from here on
_LINES = {"j": 1, "k": -1, "\x1b[B": 1, "\x1b[A": -1, "\x1bOB": 1, "\x1bOA": -1}  # and the arrows
_PAGES = {" ": 1, "b": -1, "\x1b[6~": 1, "\x1b[5~": -1}  # and Page Down, Page Up


class Row(msgspec.Struct, omit_defaults=True):
    """Also the form of `top --json` for several boards."""

    board: str
    platform: Optional[str] = None
    simulated: bool = False
    power_mode: Optional[str] = None
    figures: Dict[str, float] = {}  # by the name of the metric that each comes from
    verdict: Optional[str] = None
    age_seconds: Optional[float] = None  # of Prometheus's newest sample
    problem: Optional[str] = None  # why there are no figures


BUSY = "gpu_utilization_ratio"
# How a board's several series of a metric become one figure, by PromQL's name for it.
_SHOWN = [each for each in q.QUANTITIES if each.live and each is not q.GPU_UTILIZATION]
_FIGURES = {
    **{
        metric: {WATTS: "sum", MEGAHERTZ: "min"}.get(each.unit) or each.combine or "max"
        for each in (*_SHOWN, q.GPU_FREQUENCY_MAX, q.MEMORY_TOTAL)
        for metric in q.metrics_of([each])
    },
    "thermal_throttled": "max",
    "source_up": "min",
}


class Poller:
    """Calls `fetch` at each interval, so that a dead board delays no other."""

    def __init__(self, name: str, fetch: Callable[[], list[Row]], interval_seconds: float) -> None:
        self._name, self._fetch, self._interval = name, fetch, interval_seconds
        self._answer: tuple[float, list[Row]] | None = None
        self.answered = threading.Event()
        Ticker(f"top {name}", self._poll).start()

    def rows(self) -> list[Row]:
        if self._answer is None:
            return [Row(self._name, problem=f"{self._name} has not answered yet.")]
        received, rows = self._answer
        if time.monotonic() - received > self._interval + 2 * _TIMEOUT_SECONDS:
            return [Row(self._name, problem=f"{self._name} has stopped answering.")]
        return rows

    def _poll(self) -> float:
        try:
            rows = self._fetch()
        except JetgaugeError as error:
            rows = [Row(self._name, problem=str(error))]
        self._answer = time.monotonic(), rows
        self.answered.set()
        return self._interval


def wait_for_answers(pollers: Sequence[Poller], seconds: float = 2 * _TIMEOUT_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    for poller in pollers:
        poller.answered.wait(max(deadline - time.monotonic(), 0))


def poll_exporters(urls: Sequence[str], interval_seconds: float) -> list[Poller]:
    sources = {source.url: source for source in (RemoteSource(url, _TIMEOUT_SECONDS) for url in urls)}
    return [_poll_exporter(source, interval_seconds) for source in sources.values()]


def _poll_exporter(source: RemoteSource, interval_seconds: float) -> Poller:
    name, recent = source.url.partition("://")[2], Recent(interval_seconds)

    def fetch() -> list[Row]:
        reading = source.read()
        recent.add(reading)
        row = Row(name, reading.platform, reading.board.simulated, reading.board.power_mode)
        for metric, reducer in _FIGURES.items():
            if values := [value for _, value in BY_SHORT_NAME[metric].samples(reading)]:
                row.figures[metric] = q.COMBINE[reducer](values)
        earlier = recent.earlier.gpus if recent.earlier else {}
        shares = [shown_share(gpu, earlier.get(index)) for index, gpu in reading.gpus.items()]
        if known := [share for share in shares if share is not None]:
            row.figures[BUSY] = fmean(known)
        if recent.earlier and len(reading.gpus) == 1:
            row.verdict = recent.judge(*reading.gpus).verdict
        return [row]

    return Poller(name, fetch, interval_seconds)


def prometheus_rows(prometheus: Prometheus) -> list[Row]:
    """Every board of the last hour, and every target of the job `jetgauge`."""
    info = f"{PREFIX}board_info"
    rows: dict[tuple[str, str], Row] = {}

    def ask(expression: str) -> list[tuple[Row, dict[str, str], float]]:
        found = []
        for labels, value in prometheus.instant(expression):
            key = labels.get("job", ""), labels.get("instance", "")
            if key in rows and rows[key].problem is None and math.isfinite(value):
                found.append((rows[key], labels, value))
        return found

    known = f'last_over_time({info}[1h]) or on (job, instance) up{{job="jetgauge"}}'
    for labels, _ in prometheus.instant(known):
        job, board = labels.get("job", ""), labels.get("instance", "")
        rows[job, board] = Row(board, labels.get("platform"), labels.get("simulated") == "true")
    if not rows:
        raise JetgaugeError(
            f"{prometheus.url} knows no jetgauge board from the last hour. Check its scrape configuration."
        )
    for row, labels, age in ask(f"time() - timestamp({info}) < {_SILENT_AFTER_SECONDS}"):
        row.platform, row.age_seconds = labels.get("platform"), max(age, 0)
    for row in rows.values():
        if row.age_seconds is None:
            row.problem = f"Prometheus has no recent sample from {row.board}."

    busy, observed = (f"irate({PREFIX}gpu_{name}_seconds_total[3m])" for name in ("busy", "observed"))
    snapshot = PREFIX + BUSY
    expressions = {
        BUSY: f"avg by (job, instance) (({busy} / ({observed} > 0) and {snapshot}) or {snapshot})",
        **{
            metric: f"{reducer} by (job, instance) ({PREFIX}{metric})" for metric, reducer in _FIGURES.items()
        },
    }
    named = (f'label_replace({text}, "figure", "{metric}", "", "")' for metric, text in expressions.items())
    for row, labels, value in ask(" or ".join(named)):  # in one request
        row.figures[labels["figure"]] = value
    for row, labels, _ in ask(f"{PREFIX}power_mode_info"):
        row.power_mode = labels.get("mode")
    return list(rows.values())


def _watts(row: Row) -> float | None:
    return next((row.figures[pick.metric] for pick in q.POWER.picks if pick.metric in row.figures), None)


_ORDERS: dict[str, Callable[[Row], float | None]] = {
    "name": lambda row: 0,
    "GPU": lambda row: row.figures.get(BUSY),
    "heat": lambda row: row.figures.get("temperature_celsius"),
    "power": _watts,
}


class TableView:
    def __init__(self, pollers: Sequence[Poller]) -> None:
        self._pollers = pollers
        self._order, self._first, self._page = "name", 0, 1

    def tick(self) -> None:
        self._rows = by_name([row for poller in self._pollers for row in poller.rows()])

    def press(self, key: str) -> None:
        self._first += _LINES.get(key, 0) + _PAGES.get(key, 0) * self._page
        if key == "s":
            orders = list(_ORDERS)
            self._order, self._first = orders[(orders.index(self._order) + 1) % len(orders)], 0

    def frame(self, console: Console) -> RenderableType:
        figure = _ORDERS[self._order]
        rows = sorted(self._rows, key=lambda row: (figure(row) is None, -(figure(row) or 0)))
        problems = [row.problem for row in rows if row.problem]
        footer = (
            list(Text.assemble(plain(problems[0], "red")).wrap(console, console.width))[:3]
            if problems
            else []
        )
        self._page = max(console.height - 3 - len(footer), 1)
        self._first = max(min(self._first, len(rows) - self._page), 0)
        shown = rows[self._first : self._first + self._page]
        about = f"by {self._order}"
        if len(shown) < len(rows):
            about += f", {self._first + 1} to {self._first + len(shown)}"
        title = f"{len(rows) - len(problems)} of {len(rows)} boards answer"
        top = drawing.title_bar(title, about, "s sort  j k scroll  q quit ", console.width)
        return Group(top, table(shown, console), *footer)


def by_name(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: natural_order(row.board))


def table(rows: Sequence[Row], console: Console) -> Table:
    """A narrow terminal goes without the bars, the platform and the power mode."""
    width, ascii_only = console.width, console.options.ascii_only
    cells = [_cells(row, width, ascii_only) for row in rows]
    left_out = {"PLATFORM"} if width < 145 else set()
    left_out |= {"MODE", ""} if width < 110 else set()
    headings = [heading for heading in cells[0] if heading not in left_out]
    words = {"BOARD", "PLATFORM", "MODE", "STATE"}
    drawn = Table(
        *(
            Column(heading, justify="left" if heading in words else "right", no_wrap=True)
            for heading in headings
        ),
        box=None,
        padding=(0, 0, 0, 2 if width >= 110 else 1),
        header_style="dim",
        caption_justify="left",
    )
    for row, row_cells in zip(rows, cells):
        if "PLATFORM" in left_out and row.simulated:
            row_cells["BOARD"].append("*")
            drawn.caption = "* simulated"
        drawn.add_row(*(row_cells[heading] for heading in headings))
    return drawn


def _shortened(name: str, width: int) -> str:
    """Boards differ at the end of their host's name, so the domain goes first, and then the start."""
    if len(name) > width:
        name = re.sub(r"\.[A-Za-z][\w.-]*(:\d+)?$|:9810$", "", name)
    return name if len(name) <= width else "…" + name[1 - width :]


def _cells(row: Row, width: int, ascii_only: bool) -> dict[str, Text]:
    name_width, bar_width = (width - 145, 20) if width >= 170 else (min(max(width - 60, 8), 20), 8)
    figures = row.figures
    clock, ceiling = (figures.get(f"gpu_frequency{kind}_hertz") for kind in ("", "_max"))
    used, total = (figures.get(f"memory_{kind}_bytes") for kind in ("used", "total"))

    def cell(text: str | None, style: str = "") -> Text:
        return plain(text, style) if text else Text(UNKNOWN, "dim")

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


def _state(row: Row) -> Text:
    if row.problem:
        return Text("no data", "bold red")
    if row.figures.get("thermal_throttled"):
        return Text("throttled", "bold red")
    if row.figures.get("source_up") == 0:
        return Text("stale source", "yellow")
    if (row.age_seconds or 0) > _OLD_SECONDS:
        return Text(f"{row.age_seconds:.0f} s old", "dim")
    return Text(row.verdict or "up", drawing.VERDICT_COLOURS.get(row.verdict or "", ""))
