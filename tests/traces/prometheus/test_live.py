"""The real exporter, scraped by real servers, while things are stopped and started."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from support.boards import build, gpu_folder, put
from support.exporter import serving
from support.histories import columns, export
from support.processes import JETGAUGE, free_port, running, wait_for
from support.prometheus import prometheus, query, scraping, victoria_metrics

pytestmark = pytest.mark.once


def scrapes_since(url, since):
    found = query(url, "jetgauge_gpu_observed_seconds_total[10m]")
    return sum(time > since for series in found for time, _ in series["values"])


def wait_for_scrapes(url, count):
    since = time.time()
    wait_for(lambda: scrapes_since(url, since) >= count, 60, f"{count} scrapes")


def only_file(result):
    return json.loads(result.stdout[result.stdout.index("{") :])["files"][0]


@pytest.fixture
def root(tmp_path):
    tree = build("orin-nano", tmp_path)
    put(tree, f"{gpu_folder('orin-nano')}/load", "600")
    return tree


@pytest.mark.parametrize("server", [prometheus, victoria_metrics])
def test_the_last_seconds_are_current_and_the_future_has_no_rows(server, root, tmp_path):
    with serving("--root", root) as exporter, server(tmp_path, scraping(exporter.url[7:])) as url:
        wait_for_scrapes(url, 7)
        put(root, f"{gpu_folder('orin-nano')}/load", "900")
        wait_for_scrapes(url, 3)
        file = only_file(
            export(url, "--last", "8s", "--json", "--query", "share=jetgauge_gpu_utilization_ratio")
        )
        rows = columns()
        if not file["gaps"]:  # a busy machine can make a scrape fail
            assert rows["timestamp"] == pytest.approx(range(8), abs=0.3)
        assert (rows["gpuUtil"][0], rows["gpuUtil"][-1]) == (60, 90)
        assert rows["share"][-1] == (0.9 if server is prometheus else None)
        assert file["platform"] == "Jetson Orin Nano 8GB"

        result = export(url, "--start", "10s ago", "--end", f"{time.time() + 120:.0f}", "--json")
        assert only_file(result)["end"] <= time.time()
        assert "the end is in the future" in result.output


def test_outages_of_the_exporter_and_of_prometheus_stay_gaps(root, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    serve = ["--root", root, "--listen", address]
    with prometheus(tmp_path, scraping(address, interval="500ms")) as url:
        with serving(*serve):
            wait_for_scrapes(url, 8)
        time.sleep(1.5)
        put(root, f"{gpu_folder('orin-nano')}/load", "200")
        with serving(*serve):
            wait_for_scrapes(url, 4)
            stopped = time.time()
    with serving(*serve), prometheus(tmp_path, scraping(address, interval="500ms")) as url:
        restarted = time.time()
        wait_for_scrapes(url, 4)
        file = only_file(export(url, "--last", "5m", "--json"))
    rows = columns()
    ends = file["start"] + 0.5 + np.array(rows["timestamp"])
    assert not any((stopped + 0.5 < ends) & (ends < restarted))
    assert sum(length > 1 for _, length in file["gaps"]) >= 2
    known = [value for value in rows["gpuUtil"] if value is not None]
    assert known == [60] * known.count(60) + [20] * known.count(20)
    assert min(known.count(60), known.count(20)) >= 3


def test_the_last_load_is_waited_for_and_exported_as_simulated(tmp_path):
    environment = {**os.environ, "JETGAUGE_DEMO_ROOT": str(tmp_path / "board")}
    address = f"127.0.0.1:{free_port()}"
    load = [*JETGAUGE, "load", "--demo", "medium", "--duration", "6", "--listen", address]
    with serving("--demo", env=environment) as exporter:
        config = scraping(exporter.url[7:])
        config["scrape_configs"] += scraping(address, job="jetgauge-load")["scrape_configs"]
        with prometheus(tmp_path, config) as url:
            wait_for_scrapes(url, 3)
            with running([*load, "--wait-for-scrape", "30"], env=environment, stdout=subprocess.DEVNULL):
                wait_for(lambda: query(url, "jetgauge_load_start_time_seconds"), 60)
                output = export(url, "--columns", "all").output
    rows = columns("logs/demo/GPUMetrics.csv")
    assert "still running. Waiting" in output
    assert rows["gpuUtil"][0] < 5
    assert sum(80 <= (value or 0) <= 100 for value in rows["gpuUtil"]) in (4, 5, 6)
    assert rows["platform"][0].endswith("(simulated)")
    assert rows["memBandwidthPct"][-2] > 0
    assert not Path("logs/GPUMetrics.csv").exists()
