import csv
import json
import os
import signal
import subprocess
import threading
import time
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from jetgauge.diagnosis.verdict import shares_of_peaks
from jetgauge.loadgen.result import Failure, LoadResult, PhaseResult
from jetgauge.model.modules import module_named
from jetgauge.runs import lab
from jetgauge.sampling.sampler import open_sampler
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import Writer
from jetgauge.views import lab as lab_report
from jetgauge.views.saving import Saver
from support.boards import build, gpu_folder, put
from support.processes import JETGAUGE, REPOSITORY, jetgauge, running, wait_for

IDLE_FILES = {"GPUMetrics.csv", "GPUMetrics.png", "GPUMetrics.json", "GPUReport.html"}
LAB_FILES = {*IDLE_FILES, "GPUMetricsLoad.csv", "GPUMetricsLoad.png", "GPUMetricsLoad.json"}


def place(folder):
    return {"cwd": folder, "env": {**os.environ, "JETGAUGE_DEMO_ROOT": str(folder / "board")}}


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def names_in(folder):
    return {path.name for path in folder.iterdir()}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + "\n"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    (folder / "logs/demo").mkdir(parents=True)
    (folder / "reflection.txt").write_text("Platform:\nGPU name:\n")
    for name in ("GPUMetrics.csv", "GPUMetricsMemory.csv"):
        (folder / "logs/demo" / name).write_text("earlier")
    result = jetgauge("lab", "--demo", "--duration", "9", "--interval", "0.5", **place(folder))
    assert result.returncode == 0, result.stderr
    return folder / "logs/demo", result.stdout


def test_the_idle_and_the_load_file(demo):
    idle, load = (rows_of(demo[0] / name) for name in ("GPUMetrics.csv", "GPUMetricsLoad.csv"))
    assert list(idle[0]) == list(load[0]) == ["timestamp", "gpuUtil", "gpuFreq", "gpuFreqPct"]
    assert {(row["gpuUtil"], row["gpuFreq"], row["gpuFreqPct"]) for row in idle} == {("0.0", "306", "30.0")}
    assert (idle[-1]["timestamp"], load[-1]["timestamp"]) == ("8.5", "8.5")
    assert float(load[0]["gpuUtil"]) == 0
    assert np.median([float(row["gpuUtil"]) for row in load]) == pytest.approx(90, abs=3)


def test_the_summary_has_what_a_write_up_needs(demo):
    folder, text = demo
    mean = np.mean([float(row["gpuUtil"]) for row in rows_of(folder / "GPUMetricsLoad.csv")])
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "Platform Jetson Orin Nano 8GB (simulated)" in lines
    assert {"GPU name Jetson Ampere GPU", "Maximum GPU clock 1020 MHz"} <= set(lines)
    idle, load = (
        next(line for line in lines if line.startswith("GPU utilization")).replace("%", "").split()[2:]
    )
    assert (float(idle), float(load)) == (0, pytest.approx(mean, abs=0.051))


def test_analyze_gives_the_labs_verdict_from_the_four_columns(demo, tmp_path):
    assert "Verdict: gpu-bound" in jetgauge("analyze", demo[0] / "GPUMetricsLoad.csv").stdout
    for name, verdict in (("GPUMetricsLoad.csv", "undetermined"), ("GPUMetricsLoad.png", "gpu-bound")):
        (tmp_path / name).write_bytes((demo[0] / name).read_bytes())  # as a student hands them in
        assert f"Verdict: {verdict}" in jetgauge("analyze", "GPUMetricsLoad.csv").stdout


def test_the_report_is_self_contained(demo):
    page = Page(demo[0] / "GPUReport.html")
    assert [address[:14] for address in page.addresses] == ["data:image/png", "data:text/csv;"] * 2
    assert "No hardware was measured" in page.text
    assert not {"script", "link"} & set(page.tags)


def test_all_earlier_files_are_moved_aside(demo):
    earlier = names_in(demo[0]) - LAB_FILES - {"reflection.txt"}
    assert names_in(demo[0]) >= LAB_FILES
    assert [(demo[0] / name).read_text() for name in earlier] == ["earlier"] * 2
    assert len({name.split(".")[1] for name in earlier}) == 1


@pytest.mark.parametrize(
    ("step", "number", "files"),
    [
        ("Idle", signal.SIGINT, IDLE_FILES),
        ("Load", signal.SIGHUP, LAB_FILES),
    ],
)
def test_a_signal_loses_nothing(tmp_path, step, number, files):
    log = tmp_path / "log"
    command = [*JETGAUGE, "lab", "--demo", "--contrast", "--duration", "6", "--interval", "0.2", "--json"]
    pipes = {"stdout": subprocess.PIPE, "text": True}
    with log.open("w") as errors, running(command, stderr=errors, **pipes, **place(tmp_path)) as process:
        wait_for(lambda: f"{step}: recording" in log.read_text(), 60)
        for _ in range(2):  # people press it again while the plot is drawn
            time.sleep(0.2)
            process.send_signal(number)
        result = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, names_in(tmp_path / "logs/demo")) == (1, files)
    assert 0 < result[step.lower()]["samples"] == len(rows_of(tmp_path / result[step.lower()]["csv"])) < 30
    assert "Stopped early" in log.read_text().splitlines()[-1]


def test_a_load_that_cannot_run_is_found_before_the_wait(tmp_path):
    root = build("orin-nano", tmp_path)
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    result = jetgauge("lab", "--root", root, "--duration", "1h", cwd=tmp_path, env=hidden, timeout=60)
    assert (result.returncode, names_in(tmp_path / "logs")) == (1, set())
    assert "No usable GPU" in result.stderr


def test_an_unwritable_folder_is_found_before_the_wait(tmp_path):
    (tmp_path / "logs").touch()
    result = jetgauge("lab", "--demo", "--duration", "1h", **place(tmp_path), timeout=60)
    assert (result.returncode, "Cannot write logs/demo/GPUMetrics.csv" in result.stderr) == (1, True)


class CountingLoad:
    """Stands in for the GPU: it sets the tree's load file, and reports the rates of an Orin Nano."""

    def __init__(self, profile, root, *, busy=999, failures=()):
        self.gpu = "0"
        self.profile, self._root, self._busy, self._failures = profile, root, busy, list(failures)

    def __enter__(self):
        put(self._root, gpu_folder("orin-nano") + "/load", self._busy)
        return self

    def __exit__(self, *exception):
        pass

    def run(self, *_):
        time.sleep(self.profile.seconds)
        name = self.profile.name
        rates = {"bytes_per_second": 88e9} if name == "memory" else {"operations_per_second": 1.8e12}
        phase = PhaseResult(
            name, self.profile.phases[1].workload, 1, precision=None if name == "memory" else "fp32", **rates
        )
        return LoadResult(name, "", False, not self._failures, 0, [phase], self._failures, [])


def run_without_root(tmp_path, monkeypatch, **load):
    root = build("orin-nano", tmp_path, as_root=False)
    put(root, "/etc/nvpmodel.conf", "< POWER_MODEL ID=1 NAME=<script&amp; >")
    put(root, gpu_folder("orin-nano") + "/devfreq/17000000.gpu/cur_freq", 918_000_000)
    monkeypatch.setattr(lab, "open_load", lambda profile, *_, **__: CountingLoad(profile, root, **load))
    folder = lab_report.Folder(tmp_path / "logs", None, Saver(Writer(print)), print)
    outcome = lab.Exercise(folder.save)
    put(root, gpu_folder("orin-nano") + "/load", load.get("busy", 999))
    with open_sampler("kernel", root, interval_seconds=0.2) as sampler:
        lab.run_lab(
            sampler, lab.LabPlan(1.2, 0.2, None, contrast=True, demo=False), outcome, threading.Event(), print
        )
    return outcome, folder.files, folder.finish(outcome)


def test_the_contrast_needs_no_root_on_an_orin(tmp_path, monkeypatch):
    outcome = run_without_root(tmp_path, monkeypatch)
    result = lab_report.summary_json(*outcome)
    assert (result["compute"]["verdict"], result["memory"]["verdict"]) == ("gpu-bound", "memory-bound")
    assert "memory_bandwidth_percent" not in result["memory"]["means"]
    page = Page(outcome[2])
    for text in (lab_report.summary_text(*outcome), page.text):
        assert "1.80 TFLOP/s (96% of peak)" in text  # at this mode's 918 MHz
        assert "88.0 GB/s (86% of peak)" in text
        assert "Another program was using the GPU" in text
        assert "<script&amp;" in text
    assert (page.tags.count("img"), "script" in page.tags) == (4, False)


@pytest.mark.parametrize(
    ("load", "problem"),
    [({"busy": 0}, "stayed idle"), ({"failures": [Failure("too-hot", "Too hot.")]}, "Too hot.")],
)
def test_a_load_that_fails_ends_the_lab_and_keeps_its_files(tmp_path, monkeypatch, load, problem):
    (found,) = run_without_root(tmp_path, monkeypatch, **load)[0].problems
    assert problem in found
    assert names_in(tmp_path / "logs") == LAB_FILES


def test_a_recording_that_cannot_be_saved_is_kept_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "logs/GPUMetricsLoad.png").mkdir(parents=True)
    with pytest.raises(JetgaugeError) as problem:
        run_without_root(tmp_path, monkeypatch)
    (kept,) = tmp_path.glob("jetgauge-*/GPUMetricsLoad.csv")
    assert str(kept) in str(problem.value)
    assert "99.9" in [row["gpuUtil"] for row in rows_of(kept)]


@pytest.mark.parametrize(("flops", "bytes_per_second"), [(0.2e12, 0), (0, 20e9), (1.2e12, 60e9)])
def test_rates_far_from_one_peak_decide_nothing(flops, bytes_per_second):
    shares = shares_of_peaks(module_named("Jetson Orin Nano 8GB"), flops, bytes_per_second, None, None)
    assert shares.ruling is None


def test_the_reflection_gets_its_blank_figures_and_keeps_every_byte_of_the_students(tmp_path, monkeypatch):
    template = (REPOSITORY / "reflection.txt").read_bytes().replace(b"\n", b"\r\n")
    written = template.replace(b"GPU name:", b"GPU name: mine").replace(
        b"Platform:", b"Platform:\r\n  my Orin"
    )
    written += b"Caf\xe9: what I think.\r\n"
    (tmp_path / "reflection.txt").write_bytes(written)
    run_without_root(tmp_path, monkeypatch)
    before, after = written.split(b"\r\n"), (tmp_path / "reflection.txt").read_bytes().split(b"\r\n")
    changed = {old: new[len(old) :] for old, new in zip(before, after) if old != new}
    assert (len(before), len(changed)) == (len(after), 5)
    assert (changed[b"Maximum GPU frequency:"], changed[b"Idle average GPU utilization:"]) == (
        b" 918 MHz",
        b" 99.9%",
    )


def test_simulated_figures_go_into_a_copy_of_the_reflection(demo):
    assert (demo[0].parents[1] / "reflection.txt").read_text() == "Platform:\nGPU name:\n"
    assert (demo[0] / "reflection.txt").read_text().count("(simulated)\n") == 2


def test_another_simulated_lab_leaves_the_students_answers_where_they_are(tmp_path):
    Path("reflection.txt").write_text("Platform:\nGPU name:\n")
    copy = Path("logs/demo/reflection.txt")
    copy.parent.mkdir(parents=True)
    copy.write_text("Platform: mine\nGPU name:\nReflection: what I think\n")
    jetgauge("lab", "--demo", "--duration", 1, check=True)
    assert copy.read_text().splitlines()[::2] == ["Platform: mine", "Reflection: what I think"]
    assert "(simulated)" in copy.read_text()
    assert [path.name for path in copy.parent.glob("reflection*")] == ["reflection.txt"]
