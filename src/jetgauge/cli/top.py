"""`jetgauge top`: the terminal view."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

import click

from jetgauge.cli.console import catching_signals, show_json, tell
from jetgauge.cli.options import (
    demo_option,
    duration_within,
    json_option,
    prometheus_options,
    root_option,
    source_option,
)
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.times import SHORTEST_INTERVAL_SECONDS

if TYPE_CHECKING:
    from jetgauge.traces.prometheus.client import Prometheus
    from jetgauge.views.top import View
    from jetgauge.views.top.polling import Row

_ONCE_INTERVAL_SECONDS = 0.25  # a process's shares take two readings, within the second that is watched
_FIRST_ANSWERS_SECONDS = 0.1  # so that a table's first frame is seldom empty


@click.command("top")
@click.argument("urls", nargs=-1, metavar="[URL]...")
@source_option
@root_option
@demo_option
@click.option(
    "--interval",
    type=duration_within(SHORTEST_INTERVAL_SECONDS),
    metavar="DURATION",
    help="Time between updates.  [default: 1s, or 5s with --prometheus]",
)
@click.option("--once", is_flag=True, help="Print once and end, as into a pipe.")
@json_option
@prometheus_options
def top(
    urls: tuple[str, ...],
    source: str,
    root: Path,
    demo: bool,
    interval: float | None,
    once: bool,
    as_json: bool,
    prometheus: Prometheus | None,
) -> None:
    """Watch this board, or a table of boards, in the terminal.

    \b
    jetgauge top                          this board
    jetgauge top --source jetson-01:9810  another board, in full
    jetgauge top jetson-01 jetson-02      a table of exporters
    jetgauge top --prometheus URL         a table of the boards that it scrapes

    Into a pipe it prints once. --json prints one reading, or a table's rows.
    """
    if sum(map(bool, (urls, prometheus, demo or source != "auto" or root != Path("/")))) > 1:
        raise click.UsageError(
            "Choose one: exporter URLs, --prometheus, or a board by --source, --root or --demo."
        )

    output = Showing.JSON if as_json else Showing.ONCE if once else Showing.LIVE
    if urls:
        exporters(urls, interval or 1.0, output)
    elif prometheus:
        fleet(prometheus, interval or 5.0, output)
    else:
        board(source, root, demo=demo, interval_seconds=interval or 1.0, output=output)


class Showing(enum.Enum):
    LIVE = enum.auto()  # where standard output is a terminal
    ONCE = enum.auto()
    JSON = enum.auto()


def board(source: str, root: Path, *, demo: bool, interval_seconds: float, output: Showing) -> None:
    from jetgauge.sampling.choice import is_url
    from jetgauge.sampling.sampler import open_sampler
    from jetgauge.sources.source import Energy
    from jetgauge.views import top as terminal
    from jetgauge.views.top.board import BoardView
    from jetgauge.views.top.processes import Owners

    is_live = _is_live(output)
    period = interval_seconds if is_live else _ONCE_INTERVAL_SECONDS
    energy = Energy.IGNORED if is_live else Energy.COUNTED
    with open_sampler(
        source, root, interval_seconds=period, demo=demo, sparing=is_live, energy=energy
    ) as sampler:
        if not is_live:
            sampler.wait_for_load()
        if output is Showing.JSON:
            show_json(sampler.latest(), indent=0)
            return
        view = BoardView(sampler.latest, Owners(None if demo or is_url(source) else root), interval_seconds)
        if is_live:
            _watch(view, interval_seconds)
        else:
            terminal.print_once(view.page)


def exporters(urls: Sequence[str], interval_seconds: float, output: Showing) -> None:
    from jetgauge.views.top.fleet import FleetView
    from jetgauge.views.top.polling import exporter_pollers, polling, wait_for_answers

    with polling(exporter_pollers(urls, interval_seconds), interval_seconds) as pollers:
        if _is_live(output):
            wait_for_answers(pollers, _FIRST_ANSWERS_SECONDS)
            _watch(FleetView(pollers), min(interval_seconds, 1.0))
        else:
            wait_for_answers(pollers)
            _print_rows([row for poller in pollers for row in poller.rows()], output)


def fleet(prometheus: Prometheus, interval_seconds: float, output: Showing) -> None:
    from jetgauge.views.top.fleet import FleetView
    from jetgauge.views.top.polling import Poller, polling, prometheus_rows, wait_for_answers

    if not _is_live(output):
        _print_rows(prometheus_rows(prometheus), output)
        return
    poller = Poller(prometheus.url, lambda: prometheus_rows(prometheus), interval_seconds)
    with polling([poller], interval_seconds) as pollers:
        wait_for_answers(pollers, _FIRST_ANSWERS_SECONDS)
        _watch(FleetView(pollers), min(interval_seconds, 1.0))


def _watch(view: View, interval_seconds: float) -> None:
    from jetgauge.views.top import SIGNALS, watch

    with catching_signals(also=SIGNALS) as signals:
        watch(view, interval_seconds, signals.descriptor)


def _is_live(output: Showing) -> bool:
    from jetgauge.views import top as terminal

    return output is Showing.LIVE and terminal.is_interactive()


def _print_rows(rows: Sequence[Row], output: Showing) -> None:
    from jetgauge.views import top as terminal
    from jetgauge.views.top.fleet import by_name, table

    rows = by_name(rows)
    if output is Showing.JSON:
        show_json(rows, indent=0)
    else:
        terminal.print_once(lambda console: table(rows, console))
    problems = [row.problem for row in rows if row.problem]
    for problem in problems:
        tell(problem)
    if len(problems) == len(rows):
        raise JetgaugeError("No board has fresh data.")
