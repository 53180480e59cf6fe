"""`jetgauge export`: a Prometheus range as GPUMetrics.csv and its plot."""

from __future__ import annotations

import re
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Iterator, Sequence

import click

from jetgauge.cli import options
from jetgauge.cli.console import show, show_json, tell
from jetgauge.cli.options import (
    columns_option,
    duration,
    duration_within,
    json_option,
    output_option,
    required_prometheus_options,
)
from jetgauge.support.errors import JetgaugeError

if TYPE_CHECKING:
    from jetgauge.runs.export import Export, Selection
    from jetgauge.runs.run import Run
    from jetgauge.traces.prometheus.client import Prometheus
    from jetgauge.views.drawers import Drawers
    from jetgauge.views.saving import Saver


@click.command("export")
@click.option("--last", type=duration, metavar="DURATION", help="This long, up to now or to --end: 30s, 2h.")
@click.option("--start", metavar="TIME", help="From 14:30, '2027-01-02 14:30', '10m ago' or Unix seconds.")
@click.option("--end", metavar="TIME", help="Up to this time.  [default: now]")
@click.option("--last-load", is_flag=True, help="The latest load run. The default when no time is given.")
@click.option(
    "--step",
    type=duration_within(0.001, 86400),
    metavar="DURATION",
    help="Average over this.  [default: a row a scrape]",
)
@click.option(
    "--instance", multiple=True, metavar="HOST[:PORT]", help="This board. Repeat it for a file each."
)
@click.option(
    "--label", multiple=True, metavar="NAME=VALUE", help="Only boards with this label, such as job."
)
@click.option("--gpu", metavar="INDEX", help="This GPU, on a machine with several.")
@click.option("--each", is_flag=True, help="Write a file for each board and GPU that matches.")
@columns_option
@click.option("--query", multiple=True, metavar="[NAME=]PROMQL", help="Add a column from this expression.")
@output_option
@options.report_option
@options.overwrite_option
@json_option
@required_prometheus_options
def export(
    prometheus: Prometheus,
    last: float | None,
    start: str | None,
    end: str | None,
    last_load: bool,
    step: float | None,
    instance: Sequence[str],
    label: Sequence[str],
    gpu: str | None,
    each: bool,
    columns: str,
    query: Sequence[str],
    output: str | None,
    report: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Turn a Prometheus range into GPUMetrics.csv and its plot.

    \b
    jetgauge export --last 30s
    jetgauge export --prometheus https://fleet/prom --start 14:00 --end 15:00 --each
    """
    from jetgauge.runs.export import Selection
    from jetgauge.traces.prometheus.targets import Choice
    from jetgauge.views.saving import Saver

    if sum([last is not None, start is not None, last_load]) > 1:
        raise click.UsageError("Give only one of --last, --start and --last-load.")
    if end is not None and last is None and start is None:
        raise click.UsageError("--end needs --start or --last.")
    choice = Choice(instance, _labels(label), gpu)
    each = each or len(instance) > 1
    request = Selection(last, start, end, step, choice, each, _queries(query))
    saver = Saver(options.new_writer(overwrite), columns == "all")
    _export(prometheus, request, saver, output, report, as_json)


def _export(
    prometheus: Prometheus,
    request: Selection,
    saver: Saver,
    output: str | None,
    report: Path | None,
    as_json: bool,
) -> None:
    from jetgauge.runs.export import Export
    from jetgauge.support.files import renamed
    from jetgauge.views.data import results
    from jetgauge.views.drawers import Drawers
    from jetgauge.views.saving import chosen_path
    from jetgauge.views.text import render_briefly

    written, reported, output_faults = [], [], []
    try:
        with Drawers(several=request.each) as drawers:
            job = Export(prometheus, request, tell)
            for index, run, plot in _drawn_runs(job, drawers):
                with _by_itself(job, index):
                    path = chosen_path(output, simulated=run.trace.subject.simulated, several=request.each)
                    files = saver.save(run, renamed(path, job.file_tags[index]), plot)
                    written.append(results(run, files))
                    reported += [run] if report else []
                    try:
                        if not as_json:
                            show(render_briefly(run, files))
                    except OSError as error:  # a closed pipe costs no files either
                        output_faults.append(error)
    finally:
        for warning in prometheus.warnings:
            tell(f"Prometheus warns: {warning}")
    options.write_report(saver.writer, report, reported, "all" if saver.all_columns else "lab")
    if output_faults:
        raise output_faults[0]
    if as_json:
        show_json({"files": written, "warnings": [*prometheus.warnings]})
    if len(written) < len(job.parts):
        raise JetgaugeError(f"{len(job.parts) - len(written)} of {len(job.parts)} exports failed.")


@contextmanager
def _by_itself(job: Export, index: int) -> Iterator[None]:
    """Where one board of several fails, the others still get their files."""
    from jetgauge.support.files import CannotWriteError

    try:
        yield
    except JetgaugeError as error:
        if len(job.parts) == 1 or isinstance(error, CannotWriteError):
            raise
        tell(f"Error: {job.parts[index].target.instance}: {error}")


def _drawn_runs(job: Export, drawers: Drawers) -> Iterator[tuple[int, Run, Callable[[], bytes]]]:
    """Each run with its plot. The next ones are fetched and drawn meanwhile."""
    waiting: deque[tuple[int, Run, Callable[[], bytes]]] = deque()
    for index in range(len(job.parts)):
        with _by_itself(job, index):
            run = job.run(index)
            waiting.append((index, run, drawers.start(run.trace)))
        if len(waiting) > drawers.count:
            yield waiting.popleft()
    yield from waiting


def _labels(pairs: Sequence[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("Write it like job=jetgauge.", param_hint="--label")
    return dict(pair.split("=", 1) for pair in pairs)


def _queries(typed: Sequence[str]) -> dict[str, str]:
    """Expressions by their columns' headers."""
    from jetgauge.model.quantities import ALL_HEADERS

    queries: dict[str, str] = {}
    for text in typed:
        named = re.fullmatch(r"\s*(\w[\w .-]*?)\s*=(?![=~])(.*)", text, re.DOTALL)
        header, expression = (named[1], named[2]) if named else (text.strip(), text)
        if not expression.strip():
            raise click.BadParameter("Write it like fan=jetgauge_fan_speed_rpm.", param_hint="--query")
        if header.lower() in map(str.lower, [*ALL_HEADERS, *queries]):
            raise click.BadParameter(
                f"A column is already named {header!r}. Choose another name.", param_hint="--query"
            )
        queries[header] = expression
    return queries
