"""The pacer, the power loop and calibration, against models that run on a simulated clock."""

import math
import random
from collections import deque

import pytest

from jetgauge.loadgen.driver import Tally
from jetgauge.loadgen.gpu.workload import STEP_SECONDS, largest_at_full_bandwidth, largest_quick_enough
from jetgauge.loadgen.pacer import SETTLE_SECONDS, Pacer, PowerLoop, WorkPacer
from jetgauge.loadgen.profile import Phase, Pulse

H100_STEP_SECONDS = 0.00027  # of fma


class ModelGpu:
    """Its clock rises from a third to full speed over a second of work, and drops after a rest.

    The host takes time to submit, and oversleeps.
    """

    size = "model"

    def __init__(self, step_seconds):
        self.now = self.free_at = self.warmth = 0.0
        self.step_seconds = step_seconds
        self.bursts = []
        self.wakes = 0
        self.random = random.Random(1)

    def sleep(self, seconds):
        self.now += seconds + self.random.uniform(0.00005, 0.001)
        self.wakes += 1

    def submit(self, steps):
        self.now += 0.0002
        start = max(self.now, self.free_at)
        self.warmth = 0.0 if start - self.free_at > 1.0 else self.warmth
        seconds = 0.00002
        for _ in range(steps):
            step = self.step_seconds / min(1.0, 0.3 + 0.7 * self.warmth)
            seconds, self.warmth = seconds + step, self.warmth + step
        self.free_at = start + seconds
        self.bursts.append((start, self.free_at))
        return ModelBatch(self, self.free_at, Tally(steps, seconds, operations=steps))

    def busy_ratio(self, start, end):
        return sum(max(0, min(to, end) - max(since, start)) for since, to in self.bursts) / (end - start)


class ModelBatch:
    def __init__(self, gpu, done_at, tally):
        self.gpu, self.done_at, self.tally = gpu, done_at, tally

    def is_done(self):
        return self.gpu.now >= self.done_at

    def wait(self, poll_seconds):
        while not self.is_done():
            self.gpu.sleep(poll_seconds)
        return self.tally


def pace(step_seconds, phase, until=None):
    gpu = ModelGpu(step_seconds)
    pacer = Pacer(gpu, lambda: gpu.now, gpu.sleep)
    while gpu.now < (until or phase.duration):
        pacer.advance(phase.busy_ratio_at(gpu.now), phase.seconds_to_edge(gpu.now))
    return gpu, pacer


@pytest.mark.parametrize("slowdown", [1, 30, 200])
@pytest.mark.parametrize("percent", [10, 30, 50, 75, 90, 97, 100])
def test_a_level_is_held_within_one_point(slowdown, percent):
    gpu, pacer = pace(H100_STEP_SECONDS * slowdown, Phase("fma", 20, busy=percent))
    pacer.drain()
    assert gpu.busy_ratio(0, 20) == pytest.approx(percent / 100, abs=0.01)
    assert pacer.tally.busy_seconds == pytest.approx(gpu.busy_ratio(0, gpu.now) * gpu.now)
    assert gpu.now < 20.3


@pytest.mark.parametrize("percent", [10, 30, 90])
def test_a_jetsons_load_figure_stays_steady(percent):
    """It averages 0.28 s. An fma step is one wave of blocks, so it takes about as long on any GPU."""
    gpu, _ = pace(0.0006, Phase("fma", 6, busy=percent))
    windows = [gpu.busy_ratio(start / 10, start / 10 + 0.284) for start in range(15, 55)]
    assert windows == pytest.approx([percent / 100] * 40, abs=0.025)


@pytest.mark.parametrize("slowdown", [1, 30])
def test_ramps_and_pulses_are_followed(slowdown):
    gpu, _ = pace(H100_STEP_SECONDS * slowdown, Phase("fma", 20, busy=(0, 100)))
    assert [gpu.busy_ratio(t, t + 2) for t in (2, 9, 17)] == pytest.approx([0.15, 0.5, 0.9], abs=0.015)
    gpu, _ = pace(H100_STEP_SECONDS * slowdown, Phase("fma", 20, pulse=Pulse(on=2, off=3)))
    for start in (0, 5, 10, 15):
        assert gpu.busy_ratio(start, start + 2) > 0.98
        assert gpu.busy_ratio(start + 2.05, start + 5) == 0


@pytest.mark.parametrize("slowdown", [1, 30, 200])
def test_little_work_is_ever_queued_and_only_completed_work_counts(slowdown):
    gpu, pacer = pace(H100_STEP_SECONDS * slowdown, Phase("fma", 60), until=3)
    assert gpu.now < gpu.free_at < gpu.now + 0.15
    assert pacer.tally.busy_seconds <= gpu.busy_ratio(0, gpu.now) * gpu.now
    assert gpu.wakes < 3 * 150


def test_a_cards_ten_power_samples_a_second_fall_evenly_across_the_bursts():
    gpu, _ = pace(H100_STEP_SECONDS, Phase("fma", 12, busy=30))
    glimpses = [gpu.busy_ratio(tick / 10, tick / 10 + 0.005) for tick in range(30, 110)]
    means = [sum(glimpses[first : first + 10]) / 10 for first in range(70)]
    assert means == pytest.approx([0.3] * 70, abs=0.04)


def test_a_stalled_host_does_not_catch_up_in_one_long_burst():
    gpu, pacer = pace(H100_STEP_SECONDS, Phase("fma", 2, busy=50))
    gpu.sleep(30)
    resumed = gpu.now
    while gpu.now < resumed + 5:
        pacer.advance(0.5, 60)
    assert gpu.busy_ratio(resumed, resumed + 5) < 0.53


def card_watts(duty):
    return 120 + 580 * min(1.0, 1.25 * duty) ** 0.9


def jetson_watts(duty):
    return 4.6 + 6 * duty + 10 * duty**3  # the governor raises clock and voltage with the load


def hold(watts_at, target, *, average_seconds=0.02, lag_seconds=0.02, offset=0.0, before=None):
    """The true power, each 20 ms for 15 s, when the loop reads a slow sensor once a second."""
    tick, before = 0.02, before or watts_at(0)
    window = deque([before] * round(average_seconds / tick), maxlen=round(average_seconds / tick))
    loop, duty, smoothed, seen, history = PowerLoop(0.8 * watts_at(0)), 0.0, before, before, []
    for count in range(750):
        if count % 50 == round(offset / tick):
            seen = sum(window) / len(window)
        if count % 5 == 0:
            duty = loop.duty(target, seen, 5 * tick if count else 0.0)
        history.append(watts_at(duty))
        smoothed += (history[-1] - smoothed) * (1 - math.exp(-tick / lag_seconds))
        window.append(smoothed)
    return history[round(SETTLE_SECONDS / tick) :]


@pytest.mark.parametrize("offset", [0.0, 0.3, 0.56, 0.8])
@pytest.mark.parametrize(
    ("watts_at", "target", "sensor"),
    [
        *((card_watts, target, {"average_seconds": 1.0}) for target in (150, 250, 400, 650)),
        *((card_watts, target, {}) for target in (200, 500)),
        *((jetson_watts, target, {"lag_seconds": 0.5}) for target in (5.5, 7, 12, 19)),
        (card_watts, 300, {"average_seconds": 1.0, "before": 700}),  # straight after a heavy phase
    ],
)
def test_a_power_target_is_held_within_three_percent_once_settled(watts_at, target, sensor, offset):
    settled = hold(watts_at, target, offset=offset, **sensor)
    assert (min(settled), max(settled)) == pytest.approx((target, target), rel=0.03)


def test_the_power_loop_calms_down_where_a_governor_makes_power_steep():
    def steep(duty):
        return 4.6 + 4 * duty + 12 * min(max(duty - 0.6, 0) / 0.25, 1)

    last = hold(steep, 12, lag_seconds=0.5)[-150:]
    assert (min(last), max(last)) == pytest.approx((12, 12), rel=0.03)


class GovernedGpu(ModelGpu):
    """An Orin Nano whose governor moves the clock until it is 70% busy, and whose power sensor lags."""

    CLOCKS = range(306, 1021, 102)

    def __init__(self, top_step_seconds):
        super().__init__(top_step_seconds * 1020 / 306)
        self.megahertz, self.polled_at, self.cycles, self.sensed_watts = 306, 0.0, 0.0, 4.6

    def submit(self, steps):
        self.warmth, self.free_at, self.bursts = 1.0, max(self.free_at, self.now), self.bursts[-8:]
        return super().submit(steps)

    def sleep(self, seconds):
        super().sleep(seconds)
        while self.polled_at + 0.025 <= self.now:
            load, speed = self.busy_ratio(self.polled_at, self.polled_at + 0.025), self.megahertz / 1020
            self.polled_at += 0.025
            self.sensed_watts += (4.6 + 15 * load * speed * (0.6 + 0.4 * speed) ** 2 - self.sensed_watts) / 20
            self.cycles += (load * self.megahertz - self.cycles) / 10
            wanted = self.megahertz + 340 if load > 0.9 else self.cycles / 0.7
            megahertz = min(self.CLOCKS, key=lambda clock: abs(clock - wanted))
            self.step_seconds, self.megahertz = self.step_seconds * self.megahertz / megahertz, megahertz


@pytest.mark.parametrize("sensor_step_watts", [0.04, 0.4])
@pytest.mark.parametrize("step_seconds", [0.0006, 0.0035], ids=["fma", "burn"])
@pytest.mark.parametrize("target", [6, 7, 8, 10, 12, 14, 18])
def test_a_jetson_holds_the_powers_between_its_governors_floor_and_ceiling(
    target, step_seconds, sensor_step_watts
):
    gpu, loop, readings, looked = GovernedGpu(step_seconds), PowerLoop(4.6), [], 0.0
    pacer, duty = WorkPacer(gpu, lambda: gpu.now, gpu.sleep), 0.0
    while gpu.now < 30:
        pacer.advance(duty, 60)
        if gpu.now > len(readings):
            readings.append(round(gpu.sensed_watts / sensor_step_watts) * sensor_step_watts)
        if gpu.now - looked >= 0.1:
            duty, looked = loop.duty(target, readings[-1], gpu.now - looked), gpu.now
    assert sum(readings[5:30]) / 25 == pytest.approx(target, rel=0.03)
    assert readings[10:30] == pytest.approx([target] * 20, rel=0.12)


@pytest.mark.parametrize("step_seconds", [0.0006, 0.0035], ids=["fma", "burn"])
@pytest.mark.parametrize("percent", [30, 70, 90, 100])
def test_a_level_is_held_whatever_the_governor_does(percent, step_seconds):
    gpu = GovernedGpu(step_seconds)
    pacer = Pacer(gpu, lambda: gpu.now, gpu.sleep)
    while gpu.now < 20:
        pacer.advance(percent / 100, 20 - gpu.now)
    pacer.drain()
    assert pacer.tally.busy_seconds / gpu.now == pytest.approx(percent / 100, abs=0.01)


def test_a_power_target_out_of_reach_pins_the_duty():
    assert set(hold(jetson_watts, 40, lag_seconds=0.5)) == {jetson_watts(1)}
    assert max(hold(jetson_watts, 3, lag_seconds=0.5)) == pytest.approx(jetson_watts(0), rel=0.01)


@pytest.mark.parametrize("flops", [0.23e12, 10e12, 650e12])
def test_calibration_waits_for_the_clock_and_picks_the_largest_short_step(flops):
    costs, now, longest = [2.0**power for power in range(27, 45)], [0.0], [0.0]

    def measure(index):
        seconds = 0.00002 + costs[index] / flops / min(1.0, 0.1 + now[0] * 1.5)
        now[0] += 3 * seconds
        longest[0] = max(longest[0], seconds)
        return seconds

    chosen = largest_quick_enough(costs, measure, 0.8, lambda: now[0])
    assert STEP_SECONDS / 2.1 < costs[chosen] / flops <= STEP_SECONDS
    assert longest[0] < 2 * STEP_SECONDS
    assert now[0] < 1.0


@pytest.mark.parametrize(("ridge", "expected"), [(5, 8), (11, 8), (120, 128), (216, 128), (9000, 512)])
def test_burn_takes_the_batch_at_the_ridge(ridge, expected):
    batches = [8, 16, 32, 64, 128, 256, 512]
    assert batches[largest_at_full_bandwidth(7, lambda index: max(1, batches[index] / ridge))] == expected
