"""A stretch of one GPU's history as a Trace, from raw samples a window at a time, and users' own columns."""

from __future__ import annotations

import math
from multiprocessing.pool import ThreadPool
from typing import Collection, Mapping, Sequence

import numpy as np

from jetgauge.model.metrics import BY_SHORT_NAME, PREFIX
from jetgauge.model.trace import Trace, Values, row_spacing
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable
from jetgauge.traces.prometheus.client import WINDOW_SECONDS, Labels, Matrix, Prometheus
from jetgauge.traces.prometheus.targets import GPU_METRICS, Target, host_of
from jetgauge.traces.quantities import ALL_METRICS, INFO_METRICS, LAB_METRICS
from jetgauge.traces.resampler import Rows, assemble, build_rows
from jetgauge.traces.scrapes import Key, Samples, Scrapes, Series, joined

MOST_ROWS = 2_000_000  # a little over three weeks of 1 s rows
LOOKBACK_SECONDS = 300.0  # reaches the scrape before a window at any interval that Prometheus advises
_FEWEST_SCRAPES = 6  # that tell an interval from a gap

MOST_SERIES = 64  # of one query


def fetch_trace(
    prometheus: Prometheus, target: Target, start: float, end: float, step: float | None, *, all_columns: bool
) -> Trace:
    wanted = target.selector([*(ALL_METRICS if all_columns else LAB_METRICS), *INFO_METRICS])
    size = step * math.ceil(WINDOW_SECONDS / step) if step else WINDOW_SECONDS  # no row lies in two windows
    windows = list(prometheus.windows(target.selector(GPU_METRICS), start, end, size))

    def fetch(window: tuple[float, float]) -> tuple[Rows, list[Key]]:
        until = window[1] + (LOOKBACK_SECONDS if step else 0)  # the last row's end lies between two scrapes
        samples = _samples(prometheus.raw(wanted, window[0] - LOOKBACK_SECONDS, until), target)
        info = {
            key: samples.pop(key).between(*window).times for key in list(samples) if key[0] in INFO_METRICS
        }
        in_order = sorted((key for key in info if len(info[key])), key=lambda key: info[key][0])
        return build_rows(_scrapes(samples, *window), target.gpu, *window, step), in_order

    parts, keys, count = [], [], 0
    # The server prepares one window while this process reads another. Unlike an executor, this pool
    # does not make Ctrl-C wait for a request that hangs.
    with ThreadPool(2) as pool:
        for rows, info_keys in pool.imap(fetch, windows):
            parts.append(rows)
            keys += info_keys
            count += len(rows.ends)
            _check_size(count + len(rows.ends) * (len(windows) - len(parts)), end - start)
    return assemble(parts, keys, target.gpu)


def newest_scrapes(prometheus: Prometheus, target: Target, end: float) -> Scrapes:
    matrix = prometheus.raw(target.selector(GPU_METRICS), end - LOOKBACK_SECONDS, end)
    return _scrapes(_samples(matrix, target), end, end)


def _scrapes(samples: Samples, start: float, end: float) -> Scrapes:
    """With the scrape interval of this time, where the samples around it have another."""
    scrapes = Scrapes(samples)
    first, stop = np.searchsorted(scrapes.times, [start, end], side="right")
    own = row_spacing(scrapes.times[max(min(first, stop - _FEWEST_SCRAPES), 0) : stop])
    return Scrapes(samples, own) if own and not 0.7 < (scrapes.spacing or own) / own < 1.4 else scrapes


def _check_size(rows: int, seconds: float) -> None:
    if rows > MOST_ROWS:
        raise JetgaugeError(
            f"That time holds about {rows:,} rows, and a file takes {MOST_ROWS:,}. "
            f"Average them with --step {math.ceil(seconds / MOST_ROWS / 60)}m, or export a shorter time."
        )


def _samples(matrix: Matrix, target: Target) -> Samples:
    pieces: dict[Key, list[Series]] = {}
    for stored, series in matrix:
        labels = dict(stored)
        metric = BY_SHORT_NAME.get(labels.pop("__name__", "")[len(PREFIX) :])
        if metric:
            # Where a target's label has the name of one of ours, Prometheus renames ours.
            names = [f"exported_{name}" if f"exported_{name}" in labels else name for name in metric.labels]
            values = tuple(labels.pop(name, "") for name in names)
            if labels in target.label_sets:
                pieces.setdefault((metric.short_name, values), []).append(series)
    return {key: joined(parts) for key, parts in pieces.items()}


def add_query_columns(
    prometheus: Prometheus, trace: Trace, queries: Mapping[str, str], target: Target, known: Sequence[Target]
) -> None:
    """Add each expression's value at the end of each row. Series of other `known` boards are left out."""
    boards = {board.instance for board in known}
    step = trace.step_seconds or 1.0
    ends = (trace.started_at or 0.0) + trace.times + step
    # A little late, so that the row's own scrape is in sight even if it was not punctual.
    first = float(ends[0]) + min(step / 10, 0.1)
    points = round(float(ends[-1] - ends[0]) / step) + 1
    delay = prometheus.evaluation_delay()
    real_until = prometheus.now() - delay - step if delay > 1 else np.inf
    for header, expression in queries.items():
        matrix = prometheus.resampled(expression, first, step, points)
        matrix = [(labels, series) for labels, series in matrix if _may_be_of(labels, target, boards)]
        if len(matrix) > MOST_SERIES:
            raise JetgaugeError(
                f"--query {printable(expression)} gives {len(matrix)} series, and a query may add "
                f"{MOST_SERIES} columns. Narrow it with labels, or aggregate it."
            )
        if not matrix and ends[0] <= real_until:
            raise JetgaugeError(
                f"--query {printable(expression)} gives no data for {printable(target.instance)} "
                "in this time. Check the names of its metrics and labels."
            )
        trace.extra.update({} if matrix else {header: ends * np.nan})
        for suffix, (_, series) in sorted(zip(_suffixes(matrix), matrix), key=lambda pair: pair[0]):
            trace.extra[header + suffix] = np.where(ends <= real_until, _at(series, ends, step), np.nan)
    trace.notes.append(
        "Prometheus resamples --query columns: each cell is the value at its row's end, "
        "and may repeat a sample up to 5 minutes old."
    )
    if ends[-1] > real_until:
        trace.notes.append(
            f"This server does not evaluate the newest {delay:.0f} s, so --query has no cells there."
        )


def _may_be_of(labels: Labels, target: Target, boards: Collection[str]) -> bool:
    instance = labels.get("instance", target.instance)
    if instance == target.instance:
        return all(labels.get(name, value) == value for name, value in target.labels.items() if name != "job")
    host = host_of(instance)  # such as a node exporter's, on this board or on another
    return instance not in boards and (host == host_of(target.instance) or host not in map(host_of, boards))


def _suffixes(matrix: Matrix) -> list[str]:
    """The labels that tell the series apart."""
    label_sets = [labels for labels, _ in matrix]
    names = {name for labels in label_sets for name in labels}
    telling = sorted(name for name in names if len({labels.get(name) for labels in label_sets}) > 1)
    pairs = [" ".join(f"{name}={labels.get(name, '')}" for name in telling) for labels in label_sets]
    return [f"{{{text}}}" if text else "" for text in pairs]


def _at(series: Series, ends: Values, step: float) -> Values:
    """For each row, the first value within a step of its end, by the times that the server returned."""
    times, values = np.append(series.times, np.inf), np.append(series.values, np.nan)
    places = np.searchsorted(times, ends)
    return np.where(times[places] < ends + step, values[places], np.nan)
