"""A load run's own /metrics."""

from __future__ import annotations

import threading
import time
from email.message import Message
from typing import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from jetgauge.http.server import Response, Server, metrics_route
from jetgauge.loadgen.runner import Progress
from jetgauge.model import metrics as declared
from jetgauge.model.metrics import LoadMetric
from jetgauge.support.ticker import wait_until

_MAX_LINGER_SECONDS = 20.0  # enough for Prometheus' usual 15 s


class LoadMetrics(Collector):
    def __init__(self, server: Server, profile_name: str, progress: Progress) -> None:
        self._profile_name, self._progress = profile_name, progress
        self._scraped_at: float | None = None  # when the latest answered scrape began
        self._longest_gap_seconds = 0.0
        registry = CollectorRegistry()
        registry.register(self)
        self._render = metrics_route(registry)
        server.start({"/metrics": self._answer})

    def collect(self) -> Iterator[Metric]:
        families: dict[LoadMetric, CounterMetricFamily | GaugeMetricFamily] = {}
        with self._progress.lock:
            samples = list(self._samples())
        for metric, labels, value in samples:
            if value is not None:
                family = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
                families.setdefault(metric, family(metric.name, metric.help, labels=metric.labels))
                families[metric].add_metric(labels, value)
        yield from families.values()

    def wait_for_scrape(self, seconds: float, stop: threading.Event) -> bool:
        wait_until(lambda: self._scraped_at is not None or stop.is_set(), seconds)
        return self._scraped_at is not None

    def linger(self, stop: threading.Event) -> None:
        """If anything scrapes this run, give it the final figures."""
        if self._scraped_at is not None:
            ended = time.monotonic()
            seconds = min(2 * self._longest_gap_seconds + 1, _MAX_LINGER_SECONDS)
            wait_until(
                lambda: (self._scraped_at or 0) > ended or stop.is_set(),
                seconds if self._longest_gap_seconds else _MAX_LINGER_SECONDS,
            )
            time.sleep(0.1)  # the answer is still on its way

    def _answer(self, headers: Message) -> Response:
        now = time.monotonic()
        response = self._render(headers)
        if self._scraped_at is not None:
            self._longest_gap_seconds = max(self._longest_gap_seconds, now - self._scraped_at)
        self._scraped_at = now
        return response

    def _samples(self) -> Iterator[tuple[LoadMetric, list[str], float | None]]:
        progress = self._progress
        yield declared.START_TIME, [], progress.started_at
        yield declared.END_TIME, [], progress.ended_at
        if run := progress.current:
            phase = run.phase
            yield declared.PHASE, [self._profile_name, phase.label, phase.workload], 1
            if phase.kind.keeps_gpu_busy or not phase.kind.code:
                yield declared.TARGET_RATIO, [], phase.busy_ratio_at(run.seconds)
            yield declared.TARGET_WATTS, [], phase.watts_at(run.seconds)
        for workload, tally in progress.totals().items():
            yield declared.OPERATIONS, [workload], tally.operations or None
            yield declared.BYTES, [workload], tally.bytes_moved or None
            yield declared.ERRORS, [workload], tally.errors
