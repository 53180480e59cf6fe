"""Verdicts on real programs, their causes, and advice that fits the machine."""

import csv
from pathlib import Path

import numpy as np
import pytest

from jetgauge.diagnosis.verdict import judge
from jetgauge.traces.logs import read_log
from support.judging import NANO, judged
from support.processes import CAPTURES, needs_captures

# From benchmarks/verdicts.py on an H100: each program's means, and the limit by Nsight Compute's counters.
PROGRAMS = {
    row.pop("program"): row
    for row in csv.DictReader(Path(__file__).with_name("h100-programs.csv").read_text().splitlines())
}
ORIN_RUNS = CAPTURES / "orin-nano-runs"


def on_the_h100(name):
    return judged(
        limit=700, **{key: float(cell) for key, cell in PROGRAMS[name].items() if key != "by_nsight"}
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_get_the_limit_that_nsight_finds(name):
    at_a_border = {"vit-x64-fp32": "gpu-bound"}  # arithmetic binds 66% of its time, and mixed ends at 70%
    assert str(on_the_h100(name).verdict) in (PROGRAMS[name]["by_nsight"], at_a_border.get(name))


@pytest.mark.parametrize(
    ("name", "cause", "advice"),
    [
        ("transpose", "scattered-access", "neighbouring addresses"),
        ("scatter", "scattered-access", "neighbouring addresses"),
        ("decode-3b-graph", "bandwidth", "fewer bytes"),
        ("decode-135m-graph", "small-kernels", "more parallel work"),
        ("decode-1b", "cpu-core", "CUDA graphs"),
        ("upload", "transfers", "Keep the data on the GPU"),
        ("download", "transfers", "pinned memory"),
        ("train-wide-mlp", "arithmetic", "tensor cores"),
    ],
)
def test_causes_of_programs(name, cause, advice):
    assessment = on_the_h100(name)
    assert str(assessment.cause) == str(assessment.phases[0].cause) == cause
    assert advice in assessment.advice


def test_lower_precision_is_advised_only_where_a_higher_one_is_seen():
    for assessment in (
        on_the_h100("prompt-8b"),
        on_the_h100("hashing"),
        judged(busy=99, emc=41, emc_mhz=3199),
    ):
        assert (str(assessment.verdict), "int8" in assessment.advice) == ("gpu-bound", False)


@pytest.mark.parametrize(("milliseconds", "hertz"), [(4.5, 5), (11.4, 5), (4.2, 25), (2, 15), (3, 30)])
@pytest.mark.parametrize("step", [0.107, 0.5087, 1.013])
def test_light_paced_work_is_not_idle_though_most_samples_miss_it(milliseconds, hertz, step):
    instants = np.arange(0, 200, step)[:, None] - np.linspace(0, 0.017, 100)  # the load figure's window
    busy = 100 * np.mean(instants % (1 / hertz) < milliseconds / 1000, axis=1)
    assessment = judged(step, busy=busy, core=4, emc=2, emc_mhz=3199)
    assert (str(assessment.verdict), str(assessment.cause)) == ("host-bound", "paced")
    assert "CUDA" not in assessment.advice


@pytest.mark.parametrize(
    "busy", [[0] * 20 + [60] + [0] * 20, [1] * 60, [4] * 6 + [0] * 45, [9, *[0] * 30] * 3]
)
def test_a_blip_or_noise_is_no_light_work(busy):
    assert str(judged(busy=busy).verdict) == "idle"


@pytest.mark.parametrize(
    ("figures", "verdict", "cause", "words"),
    [
        ({"busy": 30, "decoder": 99, "core": 95}, "host-bound", "engine", "video decoder 99%"),
        ({"busy": 30, "encoder": 95}, "host-bound", "engine", "video encoder 95%"),
        ({"busy": 0, "dla": 98}, "host-bound", "engine", "DLA 98%"),
        ({"busy": 0, "dla": 40}, "idle", "engine", "DLA 40%"),
        ({"busy": 30, "decoder": 40, "core": 100}, "host-bound", "cpu-core", "CPU core was 100%"),
        ({"busy": 0, "core": 100}, "idle", "None", "CPU core was 100%"),
        ({"busy": 99, "decoder": 99, "emc": 20, "emc_mhz": 3199}, "gpu-bound", "None", "only 20%"),
    ],
)
def test_what_the_gpu_waits_for_is_named(figures, verdict, cause, words):
    assessment = judged(**figures)
    assert (str(assessment.verdict), str(assessment.cause)) == (verdict, cause)
    assert words in assessment.reason


@pytest.mark.parametrize(
    ("figures", "advice", "not_advised"),
    [
        ({"busy": 99, "logged_by": "nvidia-smi"}, "utilization.memory", "Jetson"),
        ({"watts": 200, "logged_by": "nvidia-smi"}, "MIG", "Thor"),
        ({"busy": 99, "logged_by": "tegrastats", "family": "Orin"}, "sudo tegrastats", "nvidia-smi"),
        ({"busy": 99, "module": NANO}, "needs root", "nvidia-smi"),
        ({"busy": 99, "emc": 63, "emc_mhz": 2133, "family": "Orin"}, "jetson_clocks", "will not help"),
        ({"busy": 99, "emc": 87, "emc_mhz": 3199, "family": "Orin"}, "fewer bytes", "will not help"),
        ({"busy": 99, "memory": 100}, "fewer bytes", "clock"),
    ],
)
def test_advice_fits_the_machine_and_the_tool(figures, advice, not_advised):
    said = judged(**figures).advice
    assert (advice in said, not_advised in said) == (True, False)


@needs_captures
@pytest.mark.parametrize(
    ("name", "verdict", "limits"),
    [
        ("decode-emc3199", "gpu-bound", []),
        ("decode-emc2133", "mixed", ["clock-cap"]),
        ("decode-governed", "mixed", ["clock-cap"]),
        ("decode-emc665", "memory-bound", ["clock-cap"]),
        ("vit-5hz", "host-bound", []),
        ("gemv-5hz", "host-bound", []),
        ("mobilenet-25hz", "host-bound", []),
    ],
)
def test_an_orin_nanos_logs_agree_with_their_measured_times(name, verdict, limits):
    assessment = judge(*read_log(ORIN_RUNS / f"{name}.log"))
    assert (str(assessment.verdict), [limit.id for limit in assessment.limits]) == (verdict, limits)
    assert ("jetson_clocks" in assessment.advice) == bool(limits)


@pytest.mark.parametrize(
    ("figures", "verdict", "cause"),
    [
        ({"busy": [1, 3, 2] * 20, "memory": 5, "mhz": 210}, "idle", "None"),  # a card that draws a desktop
        ({"busy": [1, 3, 2] * 20, "memory": 5, "mhz": 1700}, "host-bound", "paced"),
        ({"busy": [0, 0, 8] * 20, "core": 100}, "idle", "None"),  # the model runs on the CPU
        ({"busy": [0] * 40 + [3] * 80}, "host-bound", "paced"),
        ({"busy": 30, "core": 30, "cpu": 17}, "host-bound", "None"),  # a thread that moves between six cores
        (
            {"busy": [99] * 60 + [10] * 220, "emc": [75] * 60 + [3] * 220, "emc_mhz": 3199},
            "memory-bound",
            "bandwidth",
        ),
        ({"busy": 98, "memory": 12, "watts": 85, "limit": 400}, "undetermined", "None"),
    ],
)
def test_background_is_told_from_work(figures, verdict, cause):
    assessment = judged(**figures)
    assert (str(assessment.verdict), str(assessment.cause)) == (verdict, cause)


@pytest.mark.parametrize(("busy", "ceiling"), [(93, 1020), (99, 510)])
def test_a_clock_that_heat_has_halved_is_neither_the_governors_choice_nor_a_cap(busy, ceiling):
    assessment = judged(
        busy=busy, mhz=510, max_mhz=ceiling, celsius=99.5, emc=20, emc_mhz=3199, family="Orin"
    )
    assert (str(assessment.verdict), [limit.id for limit in assessment.limits]) == ("gpu-bound", ["heat"])
