"""A Reading as metrics, as JSON and as a health check. None of it touches hardware."""

from __future__ import annotations

import math
import threading
from http import HTTPStatus
from typing import Callable, Iterator, List, Tuple

import msgspec
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector, CollectorRegistry

from jetgauge.http.server import Exposition, Response, Route, wanted_format
from jetgauge.model.metrics import BY_SHORT_NAME, METRICS
from jetgauge.model.reading import Reading

PUBLIC_PATHS = ("/healthz",)  # so that a container's health check needs no secret

_Series = List[Tuple[int, Tuple[str, ...]]]  # each one's place in METRICS, and its label values
_BOARD_INFO = BY_SHORT_NAME["board_info"]
_MAX_FORMATS = 8  # clients choose the format, so the caches need a bound


def routes(latest: Callable[[], Reading]) -> dict[str, Route]:
    renderer = Renderer()
    return {
        "/metrics": lambda headers: renderer.response(latest(), wanted_format(headers)),
        "/healthz": lambda _: _health(latest()),
        "/reading": lambda _: Response(msgspec.json.encode(latest()), "application/json"),
    }


def totals_only(latest: Callable[[], Reading]) -> Callable[[], Reading]:
    """The same readings without their processes, so that no route made from them can name a program."""
    kept = (Reading(), Reading())

    def without_processes() -> Reading:
        nonlocal kept
        reading, (whole, reduced) = latest(), kept
        if reading is not whole:  # a Renderer knows a reading by its identity
            reduced = msgspec.structs.replace(reading, processes=[], processes_withheld=True)
            kept = reading, reduced
        return reduced

    return without_processes


def _health(reading: Reading) -> Response:
    """Healthy while any source is fresh: restarting the exporter would not mend the others."""
    if reading.is_fresh:
        return Response(b"ok\n")
    return Response(
        b"stale: no source delivers fresh data. /reading gives the cause under `sources`.\n",
        status=HTTPStatus.SERVICE_UNAVAILABLE,
    )


class Renderer:
    """Renders each reading once for each format, however many scrape it.

    Values change with every reading, but the set of series seldom does. So prometheus-client lays the page
    out only when that set changes, and each reading's values are filled into the layout.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reading: Reading | None = None
        self._last_fresh: Reading | None = None
        self._series: _Series = []
        self._values: tuple[float, ...] = ()
        self._layouts: dict[str, bytes] = {}
        self._responses: dict[Exposition, Response] = {}

    def response(self, reading: Reading, wanted: Exposition) -> Response:
        with self._lock:
            if reading is not self._reading or len(self._responses) > _MAX_FORMATS:
                self._take(reading)
            if wanted not in self._responses:
                if wanted.content_type not in self._layouts:
                    self._layouts[wanted.content_type] = _layout(self._series, wanted)
                self._responses[wanted] = wanted.response(self._layouts[wanted.content_type] % self._values)
            return self._responses[wanted]

    def _take(self, reading: Reading) -> None:
        if reading.is_fresh:
            self._last_fresh = reading
        identity = self._last_fresh or reading  # a machine stays what it is while its sources are down
        series: _Series = []
        values = []
        for index, metric in enumerate(METRICS):
            for labels, value in metric.get(identity if metric is _BOARD_INFO else reading):
                if value is not None and math.isfinite(value):
                    series.append((index, labels))
                    values.append(value)
        if series != self._series or len(self._layouts) > _MAX_FORMATS:
            self._layouts = {}
        self._reading, self._series, self._values, self._responses = reading, series, tuple(values), {}


class _Blanks(Collector):
    """The series, each with NaN for a value."""

    def __init__(self, series: _Series) -> None:
        self._series = series

    def collect(self) -> Iterator[Family]:
        families: dict[int, CounterMetricFamily | GaugeMetricFamily] = {}
        for index, labels in self._series:
            if index not in families:
                metric = METRICS[index]
                kind = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
                families[index] = kind(metric.name, metric.help, labels=metric.labels)
            families[index].add_metric(labels, math.nan)
        return iter(families.values())


def _layout(series: _Series, wanted: Exposition) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Blanks(series))
    # A label cannot pose as a blank, because line breaks in labels are escaped.
    return wanted.encode(registry).replace(b"%", b"%%").replace(b" NaN\n", b" %.15g\n")
