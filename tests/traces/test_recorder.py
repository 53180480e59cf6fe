"""The recorder's timing, and Readings as rows."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest

from jetgauge.model import quantities as q
from jetgauge.model.reading import Board, Clock, Gpu, Memory, Reading, Temperature
from jetgauge.traces.recorder import Recorder, trace_from_readings


def reading(seconds, share=0.5, **fields):
    gpu = Gpu(busy_seconds=share * seconds, observed_seconds=seconds, clock=Clock(hertz=5e8))
    return Reading(time=1000 + seconds, gpus={"0": gpu}, **fields)


def board_of(latest):
    return SimpleNamespace(now=latest, refresh=lambda: None)


def test_31_readings_give_30_rows_that_say_what_was_measured():
    board = Board(module="Jetson Orin Nano 8GB", power_mode="25W", simulated=True)
    trace = trace_from_readings([reading(second, board=board) for second in range(31)], 1.0)
    assert list(trace.times) == list(range(30))
    assert set(trace[q.GPU_UTILIZATION]) == {0.5}
    assert (trace.subject.simulated, trace.subject.module, trace.subject.power_mode) == (
        True,
        "Jetson Orin Nano 8GB",
        "25W",
    )
    assert trace.started_at == 1000


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_readings_give_no_rows(count):
    assert len(trace_from_readings([reading(0)] * count, 1.0)) == 0


def test_a_source_that_drops_out_leaves_a_gap():
    readings = [*map(reading, range(3)), Reading(), Reading(), *map(reading, range(3, 6))]
    trace = trace_from_readings(readings, 1.0)
    assert (list(trace.times), trace.subject.platform, trace.notes) == (
        [0, 1, 4, 5, 6],
        "unknown platform",
        [],
    )
    np.testing.assert_array_equal(trace[q.GPU_UTILIZATION], [0.5, 0.5, np.nan, 0.5, 0.5])


def test_a_card_gets_its_own_memory_power_and_heat():
    def card(watts):
        return Gpu(
            utilization_ratio=1.0,
            memory_used_bytes=watts * 2**20,
            memory_total_bytes=1000 * 2**20,
            power_watts=watts,
            throttled={"power": watts > 500, "thermal": False},
            activity_ratios={"dram": watts / 1000},
        )

    machine = Reading(
        gpus={"0": card(100), "1": card(700)},
        memory=Memory(used_bytes=5, total_bytes=9),
        temperatures={"gpu0": Temperature(85, 87), "gpu1": Temperature(60, 87), "cpu": Temperature(99, 100)},
    )
    trace = trace_from_readings([machine] * 2, 1.0, gpu="1")
    assert {quantity: values[0] for quantity, values in trace.series.items()} == {
        q.GPU_UTILIZATION: 1,
        q.MEMORY_USED: 700 * 2**20,
        q.MEMORY_TOTAL: 1000 * 2**20,
        q.DRAM_ACTIVITY: 0.7,
        q.POWER: 700,
        q.TEMPERATURE: 60,
        q.THERMAL_HEADROOM: 27,
        q.THERMAL_THROTTLED: 0,
        q.HOTTEST: 99,
        q.POWER_THROTTLED: 1,
    }


def test_slow_readings_cause_no_drift_and_a_stall_makes_one_long_row():
    began, calls = time.monotonic(), itertools.count()

    def latest():
        seconds = time.monotonic() - began
        time.sleep(0.55 if next(calls) == 3 else 0.04)
        return reading(seconds, board_power_watts=seconds)

    with Recorder(board_of(latest), "0", 0.1, 3.0) as recorder:
        recorder.wait()
    trace = recorder.trace()
    lateness = trace[q.POWER] - (trace.started_at - 1000 + trace.ends)
    assert np.median(np.abs(lateness[-10:])) < 0.15  # drift would have added up to a second
    assert (trace.lengths.max() >= 0.39, trace.seconds) == (True, pytest.approx(3))
    assert trace.times * 10 == pytest.approx(np.round(trace.times * 10))


def test_a_step_of_the_wall_clock_moves_no_row():
    readings = [reading(second) for second in range(4)]
    readings[2].time = readings[3].time = 5.0
    assert list(trace_from_readings(readings, 1.0).times) == [0, 1, 2]


def test_a_long_row_is_the_mean_of_several_readings():
    calls = itertools.count()

    def latest():
        call = next(calls)
        return reading(call, board_power_watts=10 * (call % 2))

    with Recorder(board_of(latest), "0", 2.0, 2.0) as recorder:
        recorder.wait()
    assert list(recorder.trace()[q.POWER]) == [5]
