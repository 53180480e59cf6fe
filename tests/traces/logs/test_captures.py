"""Output of real machines. It is other people's, so it lies beside the checkout, if it is there at all."""

import csv
import re

import pytest

from jetgauge.diagnosis.verdict import judge
from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.logs import read_log
from support.logs import trace_of
from support.processes import CAPTURES, needs_captures

pytestmark = needs_captures


@pytest.mark.parametrize(
    ("name", "samples", "mean", "verdict", "limits"),
    [
        ("tegrastats/nano.log", 114, 75.87, "gpu-bound", []),
        ("tegrastats/tx2.log", 282, 0.75, "idle", []),
        ("tegrastats/xavier-nx.log", 103, 89.09, "undetermined", []),
        ("tegrastats/agx-orin.log", 182, 6.45, "host-bound", []),
        ("tegrastats/thor.log", 3, None, "undetermined", []),
        ("nvidia-smi/v100.csv", 107, 3.67, "host-bound", []),
        ("nvidia-smi/rtx2070.csv", 224, 24.376, "host-bound", []),
        ("nvidia-smi/h100-idle.csv", 28, 0, "idle", []),
        ("nvidia-smi/h100-gemm-fp16.csv", 28, 99.96, "gpu-bound", ["power"]),
        ("nvidia-smi/h100-copy.csv", 28, 100, "memory-bound", []),
        ("nvidia-smi/h100-tiny-kernels.csv", 28, 38.93, "host-bound", []),
        ("nvidia-smi/h100-resnet50-batch1.csv", 28, 32, "host-bound", []),
    ],
)
def test_logs(name, samples, mean, verdict, limits):
    (trace,) = read_log(CAPTURES / name)
    assessment = judge(trace)
    assert (assessment.samples, str(assessment.verdict)) == (samples, verdict)
    assert assessment.gpu_utilization_mean == (None if mean is None else pytest.approx(mean, abs=0.005))
    assert [limit.id for limit in assessment.limits] == limits


def test_a_log_with_no_header():
    with pytest.raises(JetgaugeError, match="header is missing"):
        read_log(CAPTURES / "nvidia-smi/gh200-no-header.log")


def test_every_known_line(tmp_path):
    with (CAPTURES / "tegrastats/lines.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 42
    for row in rows:
        line = row["line"]
        means = judge(trace_of(tmp_path, line + "\n")).means
        load = re.search(r"GR3D\w* (\d+)%", line)
        assert means.get("gpu_utilization_percent") == (load and int(load[1])), line
        assert means["memory_used_mib"] == int(line.partition("RAM ")[2].partition("/")[0]), line
        assert ("gpu_clock_mhz" in means) == bool(re.search(r"GR3D\w* \S*@", line)), line
        assert ("temperature_celsius" in means) == bool(re.search(r"(?i)gpu@\d", line)), line
        has_total = " VIN " in line if "Thor" in row["board"] else bool(re.search(r"_IN |SYS_?5V", line))
        assert ("power_watts" in means) == has_total, line


def test_the_orin_nanos_matrix_product_is_gpu_bound(tmp_path):
    text = (CAPTURES / "boards/gemm-step-orin-nano-jp7.2.csv").read_text()
    ours = {"t_rel_s": "timestamp", "gpu_util_pct": "gpuUtil", "emc_util_pct": "memBandwidthPct"}
    for theirs, name in {**ours, "emc_mhz": "memFreq"}.items():
        text = text.replace(theirs, name)
    phases = judge(trace_of(tmp_path, text)).phases
    rising, settled = (phase for phase in phases if phase.evidence["gpu_utilization_percent"] > 90)
    assert (str(rising.verdict), str(settled.verdict)) == ("undetermined", "gpu-bound")
