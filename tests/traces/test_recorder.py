"""The recorder's timing, and Readings as rows."""

import itertools
import time

import numpy as np
import pytest

from jetgauge.model.reading import Board, Clock, Gpu, Memory, Reading, Temperature
from jetgauge.model.trace import Quantity
from jetgauge.traces.recorder import Recorder, trace_from_readings


def reading(seconds, share=0.5, **fields):
    gpu = Gpu(busy_seconds=share * seconds, observed_seconds=seconds, clock=Clock(hertz=5e8))
    return Reading(time=1000 + seconds, gpus={"0": gpu}, **fields)


def test_31_readings_give_30_rows_that_say_what_was_measured():
    board = Board(module="Jetson Orin Nano 8GB", power_mode="25W", simulated=True)
    trace = trace_from_readings([reading(second, board=board) for second in range(31)], 1.0)
    assert list(trace.times) == list(range(30))
    assert set(trace[Quantity.GPU_UTILIZATION]) == {0.5}
    assert (trace.simulated, trace.module, trace.power_mode) == (True, "Jetson Orin Nano 8GB", "25W")
    assert trace.started_at == 1000


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_readings_give_no_rows(count):
    assert len(trace_from_readings([reading(0)] * count, 1.0)) == 0


def test_a_source_that_drops_out_leaves_a_gap():
    readings = [Reading() if second in (3, 4) else reading(second) for second in range(8)]
    trace = trace_from_readings(readings, 1.0)
    assert list(trace.times) == [0, 1, 4, 5, 6]
    np.testing.assert_array_equal(trace[Quantity.GPU_UTILIZATION], [0.5, 0.5, np.nan, 0.5, 0.5])


def test_a_card_gets_its_own_memory_power_and_heat():
    def card(watts):
        return Gpu(
            utilization_ratio=1.0,
            memory_used_bytes=watts,
            memory_total_bytes=1000,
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
    assert {quantity.name: values[0] for quantity, values in trace.series.items()} == {
        "GPU_UTILIZATION": 1,
        "MEMORY_USED": 700,
        "MEMORY_TOTAL": 1000,
        "DRAM_ACTIVITY": 0.7,
        "POWER": 700,
        "TEMPERATURE": 60,
        "THERMAL_HEADROOM": 27,
        "THERMAL_THROTTLED": 0,
        "POWER_THROTTLED": 1,
    }


def test_slow_readings_cause_no_drift_and_a_stall_leaves_a_gap():
    began, calls = time.monotonic(), itertools.count()

    def latest():
        seconds = time.monotonic() - began
        time.sleep(0.55 if next(calls) == 3 else 0.04)
        return reading(seconds, board_power_watts=seconds)

    with Recorder(latest, 0.1, 3.0) as recorder:
        recorder.wait()
    trace = recorder.trace()
    lateness = trace[Quantity.POWER] - (trace.started_at - 1000 + trace.times + 0.1)
    assert np.median(np.abs(lateness[-10:])) < 0.15  # drift would have added up to a second
    assert np.diff(trace.times).max() >= 0.39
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

    with Recorder(latest, 2.0, 2.0) as recorder:
        recorder.wait()
    assert list(recorder.trace()[Quantity.POWER]) == [5]
