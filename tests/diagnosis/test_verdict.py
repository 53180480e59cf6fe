import json

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jetgauge.diagnosis.assessment import Assessment
from jetgauge.diagnosis.verdict import MOST_PHASES
from jetgauge.model.trace import Trace
from jetgauge.runs.run import Run
from jetgauge.views.text import render
from support.judging import NAMES, NANO, judged


def rendered(assessment):
    run = Run(Trace(np.empty(0), np.empty(0), {}))
    run.assessment = assessment
    return render(run)


def phases(assessment):
    return [(phase.start_seconds, phase.end_seconds, str(phase.verdict)) for phase in assessment.phases]


def lagging(demand, step=1.0):
    """The EMC figure follows the traffic with a time constant of 1.3 s."""
    level, levels = 0.0, []
    for target in demand:
        level += (target - level) * (1 - np.exp(-step / 1.3))
        levels.append(level)
    return levels


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ({"busy": 1}, "idle"),
        ({"busy": 30}, "host-bound"),
        ({"busy": 99}, "undetermined"),
        ({"busy": 99, "used": 7500, "total": 7620}, "undetermined"),
        ({"mhz": 1020, "emc": 80, "emc_mhz": 3199}, "undetermined"),
        # A Jetson
        ({"busy": 99, "emc": 70, "emc_mhz": 3199, "emc_max_mhz": 3199}, "memory-bound"),
        ({"busy": 99, "emc": 70, "emc_mhz": 2133, "emc_max_mhz": 2133}, "memory-bound"),
        ({"busy": 99, "emc": 70, "emc_mhz": 3199}, "memory-bound"),
        ({"busy": 99, "emc": 42, "emc_mhz": 3199}, "gpu-bound"),
        ({"busy": 99, "emc": 55, "emc_mhz": 3199}, "mixed"),
        ({"busy": 99, "emc": 85, "emc_mhz": 204}, "memory-bound"),
        ({"busy": 99, "emc": 55, "emc_mhz": 204}, "undetermined"),
        ({"busy": 99, "emc": 63, "emc_mhz": 2133, "emc_max_mhz": 3199}, "mixed"),  # 42% of the top
        ({"busy": 99, "emc": 85, "emc_mhz": 2133, "emc_max_mhz": 3199}, "memory-bound"),
        ({"busy": 99, "emc": 85, "emc_mhz": 665, "emc_max_mhz": 3199}, "memory-bound"),
        ({"busy": 78, "emc": 48, "emc_mhz": 3199}, "memory-bound"),  # 62% while it was busy
        ({"busy": 78, "emc": 42, "emc_mhz": 3199}, "mixed"),
        ({"busy": 78, "emc": 33, "emc_mhz": 3199}, "gpu-bound"),
        ({"busy": 82, "mhz": 306, "emc": 10, "emc_mhz": 2133}, "undetermined"),
        ({"busy": 82, "mhz": 408, "max_mhz": 408, "emc": 10, "emc_mhz": 2133}, "gpu-bound"),
        ({"busy": 99, "emc": 85}, "undetermined"),
        ({"busy": 0, "emc": 85, "emc_mhz": 204}, "idle"),
        ({"busy": 82, "mhz": 408, "max_mhz": 1020, "emc": 10, "emc_mhz": 2133}, "host-bound"),
        ({"busy": 99, "memory": 0, "module": "Jetson AGX Thor T5000"}, "undetermined"),
        # A card with only NVML's two figures
        ({"busy": 100, "memory": 32}, "gpu-bound"),
        ({"busy": 100, "memory": 0, "watts": 314, "limit": 700}, "gpu-bound"),
        ({"busy": 100, "memory": 0, "watts": 131, "limit": 700}, "undetermined"),
        ({"busy": 100, "memory": 45, "watts": 314, "limit": 700}, "undetermined"),  # a scatter reads so
        ({"busy": 0, "memory": 0, "watts": 99, "limit": 100}, "undetermined"),
        ({"busy": 0, "memory": 0, "watts": 40, "limit": 100}, "idle"),
        ({"busy": 100, "memory": 70}, "undetermined"),
        ({"busy": 100, "memory": 84}, "undetermined"),
        ({"busy": 100, "memory": 100}, "memory-bound"),
        ({"busy": 85, "memory": 84}, "memory-bound"),
        ({"busy": 36, "memory": 0}, "host-bound"),
        # A card with GPM counters
        ({"busy": 100, "memory": 84, "sm": 99, "tensor": 91, "fp32": 1, "dram": 70}, "gpu-bound"),
        ({"busy": 100, "memory": 0, "sm": 3, "tensor": 0, "fp32": 0, "dram": 0}, "host-bound"),
        ({"busy": 100, "memory": 100, "sm": 99, "tensor": 0, "fp32": 3, "dram": 91}, "memory-bound"),
        ({"busy": 100, "memory": 5, "sm": 99, "tensor": 0, "fp32": 4, "dram": 4}, "undetermined"),
        ({"busy": 100, "memory": 55, "sm": 80, "tensor": 30, "fp32": 5, "dram": 48}, "mixed"),
    ],
)
def test_steady_runs(figures, verdict):
    assessment = judged(**figures)
    assert phases(assessment) == [(0, 20, verdict)]
    assert str(assessment.verdict) == verdict


def test_idle_time_and_a_light_start_up_do_not_drown_the_work():
    assessment = judged(busy=[0] * 60 + [8] * 20 + [45] + [100] * 10 + [30] + [0] * 30, memory=20)
    assert str(assessment.verdict) == "gpu-bound"
    assert assessment.evidence["gpu_utilization_percent"] == 100
    assert assessment.gpu_utilization_mean == pytest.approx(1235 / 122, abs=1e-3)


def test_a_long_light_run_is_not_a_start_up():
    assert str(judged(busy=[20] * 100 + [100] * 5, memory=5).verdict) == "host-bound"


def test_a_short_command_is_judged_by_its_middle():
    assert str(judged(busy=[0] * 5 + [20, 100, 30] + [0], memory=10).verdict) == "gpu-bound"


def test_a_blip_leaves_an_idle_run_idle():
    assert phases(judged(busy=[0] * 100 + [60] + [0] * 100)) == [(0, 201, "idle")]


@pytest.mark.parametrize("rhythm", [[100, 0], [100, 100, 0, 0], [100] + [0] * 9])
def test_bursts_with_waits_between_are_host_bound(rhythm):
    assert str(judged(busy=rhythm * 60, memory=5).verdict) == "host-bound"


@pytest.mark.parametrize("step", [0.1, 1.0])
def test_each_phase_has_its_own_verdict_though_the_memory_figure_lags(step):
    busy = np.repeat([0, 99, 99, 0], round(20 / step))
    emc = lagging(np.repeat([0, 72, 30, 0], round(20 / step)), step)
    assessment = judged(step, busy=busy, emc=emc, emc_mhz=3199)
    starts, _, verdicts = zip(*phases(assessment))
    assert verdicts == ("idle", "memory-bound", "gpu-bound", "idle")
    assert starts == pytest.approx((0, 20, 40, 60), abs=1)
    assert str(assessment.verdict) == "mixed"
    assert "% memory-bound" in assessment.reason


def test_a_brief_copy_is_not_called_gpu_bound_before_the_memory_figure_has_risen():
    busy = np.array([0] * 50 + [99] * 15 + [0] * 20)
    assessment = judged(0.1, busy=busy, emc=lagging(busy * 0.7, 0.1), emc_mhz=3199)
    assert str(assessment.verdict) == "undetermined"
    assert "settle" in assessment.reason


@pytest.mark.parametrize(("seconds", "verdict"), [(1.5, "undetermined"), (6, "memory-bound")])
def test_work_that_begins_with_the_recording_is_given_time_to_settle_too(seconds, verdict):
    emc = lagging([70] * round(seconds * 10), 0.1)
    assert str(judged(0.1, busy=99, emc=emc, emc_mhz=3199).verdict) == verdict


def scraped(step, *stretches):
    """Rows as an exporter gives them: the mean load, and the memory figure at the row's end."""
    seconds, busy, traffic = zip(*stretches)
    ticks, a_row = np.round(np.array(seconds) * 20).astype(int), round(step * 20)
    busy, emc = np.repeat(busy, ticks), lagging(np.repeat(traffic, ticks), 0.05)
    rows = len(busy) // a_row
    means = busy[: rows * a_row].reshape(rows, a_row).mean(axis=1)
    return judged(step, busy=means, emc=emc[a_row - 1 :: a_row], emc_mhz=3199)


@pytest.mark.parametrize("step", [0.1, 0.5, 1, 5, 15])
@pytest.mark.parametrize(("traffic", "truth"), [(64, "memory-bound"), (42, "gpu-bound")])
def test_no_length_or_timing_of_a_load_gets_a_wrong_verdict(step, traffic, truth):
    for seconds in (step * 0.9, step * 1.4, step * 2.2, step + 1.1, step + 2.3, step + 3.4, 3 * step + 9):
        for offset in (0, 0.3, 0.8):
            for rest in (0, 60):  # still going, as `top` sees it, or over
                before, load = ((4 + offset) * step, 0, 1), (seconds, 99, traffic)
                assessment = scraped(step, before, load, (rest, 0, 1))
                allowed = {truth} if seconds > 3 * step + 8 else {truth, "idle", "undetermined"}
                assert str(assessment.verdict) in allowed, (seconds, offset, rest, assessment.reason)


@pytest.mark.parametrize("rows", [1, 2, 3, 10])
@pytest.mark.parametrize("late", [3, 10])
def test_a_glimpse_of_a_rising_memory_figure_is_not_gpu_bound(rows, late):
    emc = lagging([70] * 20, 0.1)[late : late + rows]
    assert str(judged(0.1, busy=99, emc=emc, emc_mhz=3199).verdict) == "undetermined"


def test_limits_that_take_turns_do_not_average_to_gpu_bound():
    assessment = scraped(1, *[(2, 99, 20), (2, 99, 75)] * 20)
    assert (str(assessment.verdict), "from moment to moment" in assessment.reason) == ("mixed", True)


def test_pulses_are_judged_by_the_work_in_them_or_the_rows_are_said_to_be_too_coarse():
    answers = [(8, 99, 70), (20, 0, 1)] * 8
    fine, coarse = scraped(1, *answers), scraped(15, *answers)
    assert (str(fine.verdict), "pauses" in str(fine.notes)) == ("memory-bound", False)
    assert "pauses between jobs" in coarse.notes[-1]


def test_a_gap_is_neither_idle_nor_work():
    assessment = judged(busy=[100] * 10 + [np.nan] * 40 + [100] * 10, memory=100)
    assert phases(assessment) == [(0, 10, "memory-bound"), (10, 50, "undetermined"), (50, 60, "memory-bound")]
    assert (str(assessment.verdict), assessment.gpu_utilization_mean) == ("memory-bound", 100)


def test_a_long_run_lists_only_its_longest_phases():
    assessment = judged(busy=([100] * 10 + [0] * 10) * 500, memory=10)
    assert (len(assessment.phases), assessment.phases_omitted) == (MOST_PHASES, 1000 - MOST_PHASES)
    assert str(assessment.verdict) == "gpu-bound"
    assert "not shown: 988" in rendered(assessment)


@pytest.mark.parametrize(
    ("figures", "limits"),
    [
        ({"mhz": 1020, "max_mhz": 1020, "emc_max_mhz": 3199, "headroom": 7, "module": NANO}, []),
        ({"emc": 90, "emc_mhz": 204, "emc_max_mhz": 3199, "module": NANO}, ["clock-cap"]),
        ({"emc": 65, "emc_mhz": 2133, "emc_max_mhz": 3199, "module": NANO}, ["clock-cap"]),
        ({"emc": 20, "emc_mhz": 2133, "emc_max_mhz": 3199, "module": NANO}, []),
        ({"hot": [0] * 19 + [1]}, ["heat"]),
        ({"headroom": -1, "mhz": 500, "max_mhz": 1020}, ["heat"]),
        ({"power_throttled": 1, "mhz": 1300, "max_mhz": 1980}, ["power"]),
        ({"watts": 698, "limit": 700}, ["power"]),
        ({"watts": 520, "limit": 700}, []),
        ({"watts": 699, "memory": 30, "mhz": [1230, 1350] * 10, "max_mhz": 1980}, ["power"]),
        ({"watts": 400, "memory": 30, "mhz": 1200, "max_mhz": 1980}, ["clock-cap"]),
        ({"watts": 297, "mhz": [900, 915] * 10, "max_mhz": 1800, "logged_by": "nvidia-smi"}, ["power"]),
        ({"watts": 15, "mhz": [900, 915] * 10, "max_mhz": 1300, "family": "Orin"}, ["clock-cap"]),
        ({"celsius": 100, "mhz": [1020] * 12 + [510] * 8, "max_mhz": 1020, "family": "Orin"}, ["heat"]),
        ({"celsius": 85, "mhz": 510, "max_mhz": 1020, "family": "Orin"}, ["clock-cap"]),
        ({"celsius": 87, "mhz": 510, "max_mhz": 1800, "logged_by": "nvidia-smi"}, ["heat"]),
        ({"celsius": 95, "mhz": 1020, "max_mhz": 1020, "family": "Orin"}, []),
        ({"mhz": 624, "max_mhz": 624, "family": "Orin"}, ["clock-cap"]),
        ({"mhz": 624, "max_mhz": 624, "family": "Jetson"}, []),
        ({"emc": 63, "emc_mhz": 2133, "family": "Orin"}, ["clock-cap"]),
        ({"emc": 63, "emc_mhz": 2133, "family": "Jetson"}, []),
        ({"watts": 300, "limit": 450, "memory": 30, "mhz": 2730, "max_mhz": 3105}, []),
        ({"events": [0] * 19 + [3]}, ["over-current"]),
        ({"mhz": 624.75, "max_mhz": 624.75, "module": NANO}, ["clock-cap"]),
        ({"emc_max_mhz": 2133, "module": NANO}, ["clock-cap"]),
        ({"busy": 0, "mhz": 306, "max_mhz": 612, "module": NANO}, []),
        ({"mhz": [306] + [1020] * 19, "max_mhz": 1020}, []),
        ({"used": 7400, "total": 7620}, ["low-memory"]),
    ],
)
def test_limits(figures, limits):
    assert [limit.id for limit in judged(**{"busy": 99, **figures}).limits] == limits


VALUE = st.sampled_from([0, 3, 30, 55, 80, 100, np.nan])
STRETCH = st.tuples(st.integers(1, 8), st.lists(VALUE, min_size=len(NAMES), max_size=len(NAMES)))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(STRETCH, max_size=6), st.sets(st.sampled_from(sorted(NAMES))), st.sampled_from([0.1, 1, 15]))
def test_any_trace_gets_phases_that_cover_it_and_text_without_unknowns(stretches, absent, step):
    table = np.array([row for count, row in stretches for _ in range(count)]).reshape(-1, len(NAMES))
    with np.errstate(all="raise"):
        assessment = judged(step, **{n: column for n, column in zip(NAMES, table.T) if n not in absent})
    edges = [0, *(phase.end_seconds for phase in assessment.phases)]
    assert [phase.start_seconds for phase in assessment.phases] == pytest.approx(edges[:-1])
    assert edges[-1] == pytest.approx(assessment.duration_seconds)
    encoded = msgspec.json.encode(assessment)
    assert msgspec.json.decode(encoded, type=Assessment) == assessment
    assert json.loads(encoded)["verdict"] == str(assessment.verdict)
    assert "nan" not in rendered(assessment) + encoded.decode()


@pytest.mark.parametrize("busy", [[0, 60, 90, 90, 90, 28], [20, 90, 90, 90, 35], [15, 90, 90, 90, 70, 0]])
def test_work_that_fills_only_part_of_the_first_or_last_row_is_not_taken_for_waiting(busy):
    assessment = judged(busy=busy, memory=0)
    assert str(assessment.verdict) == "gpu-bound"
    assert assessment.evidence["gpu_utilization_percent"] == pytest.approx(90)


def test_power_that_is_known_only_at_work_has_no_mean_and_a_clock_of_0_is_no_cap():
    found = judged(busy=[0] * 20 + [100] * 5, watts=[float("nan")] * 20 + [200] * 5, mhz=0, max_mhz=2200)
    assert ("power_watts" in found.means, found.peaks["power_watts"], found.limits) == (False, 200, [])
    assert judged(busy=100, watts=[float("nan"), 200] * 10).means["power_watts"] == 200
