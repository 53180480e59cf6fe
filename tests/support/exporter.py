"""A running `jetgauge serve`, and what it answers."""

import gzip
import http.client
import json
import re
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from jetgauge.exporter import routes
from jetgauge.exporter.analyst import Analyst
from jetgauge.exporter.history import History
from jetgauge.exporter.page import page_routes
from jetgauge.http.address import parse_address
from jetgauge.http.server import Server
from support.processes import JETGAUGE, running, wait_for


def get(url, headers=None, tls=None):
    """The response, with its `body` read. Unlike urlopen, this uses no proxy and raises for no status."""
    parts = urlsplit(url)
    if tls:
        connection = http.client.HTTPSConnection(parts.netloc, timeout=10, context=tls)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=10)
    with closing(connection):
        connection.request(
            "GET", (parts.path or "/") + (parts.query and f"?{parts.query}"), headers=headers or {}
        )
        response = connection.getresponse()
        response.body = response.read()
    return response


def parse_metrics(text):
    """Values by series, named without the prefix: `gpu_utilization_ratio{gpu=0}`."""
    values = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = ",".join(f"{name}={value}" for name, value in sorted(sample.labels.items()))
            values[sample.name.replace("jetgauge_", "") + (f"{{{labels}}}" if labels else "")] = sample.value
    return values


def page_state(url):
    """What the live page gets, once the figures are ready."""

    def answer():
        response = get(url, {"Accept-Encoding": "gzip"})
        is_gzipped = response.headers["Content-Encoding"] == "gzip"
        return response.status == 200 and json.loads(
            gzip.decompress(response.body) if is_gzipped else response.body
        )

    return wait_for(answer, what=url)


class Exporter:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        self.url = wait_for(self._announced, what="the exporter's address")[1]

    def _announced(self):
        assert self.process.poll() is None, self.log()
        return re.search(r" at (\S+)/metrics\n", self.log())

    def log(self):
        return self._log_path.read_text()

    def metrics(self):
        return parse_metrics(get(f"{self.url}/metrics").body.decode())

    def reading(self):
        return json.loads(get(f"{self.url}/reading").body)

    def state(self, path="/gauges"):
        return page_state(self.url + path)

    def health(self):
        return get(f"{self.url}/healthz").status


@contextmanager
def serving(*arguments, program=JETGAUGE, **options):
    command = [*program, "serve", "--listen", "127.0.0.1:0", *arguments]
    with tempfile.NamedTemporaryFile() as log, running(command, stderr=log, **options) as process:
        yield Exporter(process, Path(log.name))


@contextmanager
def serving_past(reading_at, seconds):
    """An exporter that has run for so many seconds already. `reading_at` makes up a Reading for each."""
    began = None
    second = 0

    def clock():
        return second if began is None else time.monotonic() - began

    def now():
        return reading_at(round(clock()))

    history = History(now, clock)
    for second in range(1, seconds + 1):  # noqa: B007 - the clock reads it
        history.take()
    began = time.monotonic() - seconds
    with Server(parse_address("127.0.0.1:0")) as server, history:
        analyst = Analyst("jetgauge.views.page", history, now)
        server.start({**page_routes(analyst, shows_processes=True), **routes(now)})
        try:
            yield server
        finally:
            analyst.close()
