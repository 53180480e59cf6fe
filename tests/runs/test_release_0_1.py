"""Files that release 0.1.0 (commit bb827fc) wrote, on its simulated board and over a made-up history.

Each `.told.json` holds what that release said of the run: its own `--json` output.
"""

import json
from pathlib import Path

import pytest

from support.histories import columns
from support.processes import jetgauge

STORED = Path(__file__).with_name("release-0.1")


def analyzed(name, *options):
    return json.loads(jetgauge("analyze", STORED / name, "--json", *options, check=True).stdout)


def told(name):
    return json.loads((STORED / f"{name}.told.json").read_text())


def test_four_columns_and_their_plot_give_the_facts_and_the_verdict_of_the_run():
    now, then = analyzed("load.csv"), told("load")
    for key in ("platform", "simulated", "gpu_name", "power_mode", "samples", "verdict", "reason"):
        assert now[key] == then[key]
    assert (now["verdict"], now["start"] > 1.7e9) == ("memory-bound", True)
    assert now["gpu_utilization_mean"] == pytest.approx(then["gpu_utilization_mean"])


def test_those_facts_survive_saving_it_again():
    first = analyzed("load.csv", "--output", "again.csv")
    assert Path("again.csv").read_text() == (STORED / "load.csv").read_text()
    assert json.loads(jetgauge("analyze", "again.csv", "--json").stdout) == {**first, "file": "again.csv"}


def test_all_columns_open_whole():
    now, then = analyzed("all.csv", "--output", "again.csv", "--columns", "all"), told("all")
    for key in ("platform", "power_mode", "verdict", "peaks", "limits", "duration_seconds"):
        assert now[key] == then[key]
    assert now["means"] == pytest.approx(then["means"])
    old, new = columns(STORED / "all.csv"), columns("again.csv")
    assert (list(new)[: len(old)], {name: new[name] for name in old}) == (list(old), old)


def test_an_export_of_a_second_gpu_with_a_gap():
    now, then = analyzed("gpu1.csv", "--gpu", "1"), told("gpu1")["files"][0]
    for key in ("platform", "origin", "samples", "start", "end", "gaps", "gpu_utilization_mean"):
        assert now[key] == then[key]
    assert jetgauge("analyze", STORED / "gpu1.csv", "--gpu", "0").returncode == 1


def test_a_ceiling_that_heat_had_lowered_is_no_cap():
    now = analyzed("hot.csv", "--output", "again.csv")
    assert [limit["id"] for limit in now["limits"]] == ["heat"]
    assert (set(columns(STORED / "hot.csv")["gpuFreqPct"]), columns("again.csv")["gpuFreqPct"][-1]) == (
        {100},
        60,
    )


def test_without_word_of_the_heat_the_cap_is_one_that_existed():
    (cap,) = analyzed("hot-four.csv")["limits"]
    assert "capped at 612 of its rated 1020 MHz, for 33%" in cap["evidence"]


def test_a_capture():
    result = json.loads(jetgauge("doctor", "--root", STORED / "capture.json", "--json").stdout)
    assert (result["platform"], result["facts"]["Power mode"]) == (
        "Jetson Orin Nano 8GB (simulated)",
        "MAXN_SUPER",
    )
