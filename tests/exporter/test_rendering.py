"""The exporter's page of metrics says what the reading says."""

import gzip
from email.message import Message

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from jetgauge.exporter import Renderer
from jetgauge.http.server import wanted_format
from jetgauge.model.metrics import METRICS
from jetgauge.model.reading import Board, Gpu, Memory, Process, Rail, Reading, Temperature
from jetgauge.model.reference import metric_reference
from support.exporter import parse_metrics
from support.processes import REPOSITORY

NAMES = st.text(st.sampled_from('ab "\\\n%s{},=#é'), max_size=6) | st.just("x NaN\njetgauge_forged 1 %d")
VALUES = st.none() | st.floats(0, 1e15)
READINGS = st.builds(
    Reading,
    board=st.builds(Board, model=NAMES),
    gpus=st.dictionaries(
        st.sampled_from("01"), st.builds(Gpu, utilization_ratio=VALUES, busy_seconds=VALUES)
    ),
    rails=st.dictionaries(NAMES, st.builds(Rail, watts=VALUES), max_size=3),
    processes=st.lists(
        st.builds(Process, name=NAMES, gpu=st.just("0"), gpu_memory_bytes=st.integers(1, 2**40))
    ),
)


def wanted(accept="", encoding=""):
    headers = Message()
    headers["Accept"], headers["Accept-Encoding"] = accept, encoding
    return wanted_format(headers)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(READINGS, min_size=1, max_size=3))
def test_any_names_and_values_survive_both_formats(readings):
    renderer = Renderer()
    for reading in readings:
        expected = {
            (metric.name, frozenset(zip(metric.labels, labels))): value
            for metric in METRICS
            for labels, value in metric.samples(reading)
        }
        plain = renderer.response(reading, wanted()).body
        modern = gzip.decompress(
            renderer.response(reading, wanted("application/openmetrics-text", "gzip")).body
        )
        for page, parse in (
            (plain, text_string_to_metric_families),
            (modern, openmetrics.text_string_to_metric_families),
        ):
            samples = [sample for family in parse(page.decode()) for sample in family.samples]
            found = {(sample.name, frozenset(sample.labels.items())): sample.value for sample in samples}
            assert found == pytest.approx(expected, rel=1e-14)


def test_an_unknown_or_impossible_value_has_no_line_and_zero_has_one():
    renderer = Renderer()
    for celsius, series in (
        (50.0, 50.0),
        (None, None),
        (0.0, 0.0),
        (float("nan"), None),
        (float("inf"), None),
    ):
        reading = Reading(temperatures={"gpu": Temperature(celsius)}, memory=Memory(total_bytes=2**37 + 1))
        metrics = parse_metrics(renderer.response(reading, wanted()).body.decode())
        assert metrics.get("temperature_celsius{sensor=gpu}") == series
        assert metrics["memory_total_bytes"] == 2**37 + 1


def test_the_metric_reference_is_current():
    committed = (REPOSITORY / "docs/metrics.md").read_text()
    assert committed == metric_reference(), "run: python -m jetgauge.model.reference > docs/metrics.md"
