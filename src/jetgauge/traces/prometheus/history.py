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
from jetgauge.traces.prometheus.client import LOOKBACK_SECONDS, WINDOW_SECONDS, Labels, Matrix, Prometheus
from jetgauge.traces.prometheus.targets import Target, host_of
from jetgauge.traces.resampler import JITTER, METRICS, Rows, assemble, build_rows, mixes_two_boards
from jetgauge.traces.scrapes import GPU_METRICS, Key, Samples, Scrapes, Series, concatenated

MOST_ROWS = 2_000_000  # a little over three weeks of 1 s rows
_CARRIED_SCRAPES = 20  # from one window into the next
_FEWEST_SCRAPES = 6  # that tell an interval from a gap

MOST_SERIES = 64  # of one query


def fetch_trace(
    prometheus: Prometheus, target: Target, start: float, end: float, step: float | None
) -> Trace:
    wanted = target.selector(METRICS)
    size = step * math.ceil(WINDOW_SECONDS / step) if step else WINDOW_SECONDS  # no row lies in two windows
    windows = list(prometheus.windows(target.selector(GPU_METRICS), start, end, size))

    def fetch(window: tuple[float, float]) -> Samples:
        return _samples(
            prometheus.raw(wanted, window[0] - LOOKBACK_SECONDS, window[1] + LOOKBACK_SECONDS), target
        )

    parts: list[Rows] = []
    earlier: Samples = {}
    # The server prepares one window while this process reads another. Unlike an executor, this pool
    # does not make Ctrl-C wait for a request that hangs.
    with ThreadPool(2) as pool:
        for window, samples in zip(windows, pool.imap(fetch, windows)):
            # An outage may have begun long before this window, and the counters reach across it.
            samples = {
                **earlier,
                **{key: concatenated([earlier.get(key, each), each]) for key, each in samples.items()},
            }
            scrapes = Scrapes(samples, target.gpu)
            if mixes_two_boards(scrapes, *window):
                raise JetgaugeError(
                    f"Two or more boards are stored as the instance {target.instance}: its counters jump "
                    "back and forth, as no one exporter's can.",
                    "Give each board an `instance` label of its own, and export a time after that.",
                )
            spacing = row_spacing(scrapes.times[slice(*np.searchsorted(scrapes.times, window))])
            parts.append(build_rows(scrapes, start, end, step if is_coarser(step, spacing) else None, window))
            kept_from = scrapes.times[scrapes.times <= window[1]][-_CARRIED_SCRAPES:].min(initial=window[1])
            carried = {key: each.between(kept_from - 0.5, window[1]) for key, each in samples.items()}
            earlier = {key: each for key, each in carried.items() if len(each.times)}
            count = sum(len(part.begins) for part in parts)
            _check_size(count + len(parts[-1].begins) * (len(windows) - len(parts)), end - start)
    return assemble(parts, target.gpu)


def is_coarser(step: float | None, spacing: float | None) -> bool:
    """Whether rows of this step are averages of scrapes, and not the scrapes themselves."""
    return step is not None and step > (spacing or 0) * (1 + JITTER)


def newest_scrapes(prometheus: Prometheus, target: Target, end: float) -> Values:
    """The times of the last few."""
    matrix = prometheus.raw(target.selector(GPU_METRICS), end - LOOKBACK_SECONDS, end)
    return Scrapes(_samples(matrix, target), target.gpu).times[-_FEWEST_SCRAPES:]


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
    return {key: concatenated(parts) for key, parts in pieces.items()}


def add_query_columns(
    prometheus: Prometheus, trace: Trace, queries: Mapping[str, str], target: Target, known: Sequence[Target]
) -> None:
    """Add each expression's value at the end of each row. Series of other `known` boards are left out."""
    boards = {board.instance for board in known}
    step = trace.step_seconds or 1.0
    ends = (trace.started_at or 0.0) + trace.ends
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
