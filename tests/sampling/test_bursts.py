"""The load counters against a modelled GPU, on a made-up clock. benchmarks/bursts.py uses the real one."""

import random

import pytest

from jetgauge.sampling.counters import PEAK_WINDOW_SECONDS, Integral, LoadCounter
from jetgauge.sampling.feed import LoadPace
from support.boards.bursts import DRIVER_WINDOW_SECONDS, BurstyGpu, error_points, irregular, periodic, watch


@pytest.mark.parametrize("window_seconds", [DRIVER_WINDOW_SECONDS, 0.1, 0])
@pytest.mark.parametrize("pause_seconds", [0.2, 0.3, 0.45, 0.7, 1.2, 1.7, 4.7])
def test_short_regular_bursts_are_counted_to_within_two_points(window_seconds, pause_seconds):
    assert abs(error_points(BurstyGpu(periodic(0.3, pause_seconds, 31, start=0.01), window_seconds))) < 2


@pytest.mark.parametrize("seed", range(10))
def test_irregular_bursts_are_counted_to_within_two_points(seed):
    assert abs(error_points(BurstyGpu(irregular(seed, 31, longest_pause_seconds=2)))) < 2


@pytest.mark.parametrize("pause_seconds", [0.3, 0.7, 4.0, 10.0])
def test_rail_gating_costs_nothing_when_pauses_are_short_or_long(pause_seconds):
    assert abs(error_points(BurstyGpu(periodic(0.3, pause_seconds, 31, start=0.01), gating=True))) < 2


@pytest.mark.parametrize("bursts", range(7))
def test_an_idle_gpu_powers_down_and_is_still_observed(bursts):
    work = [(n * 1.5, n * 1.5 + 1) for n in range(bursts)]
    gpu = BurstyGpu(work, gating=True)
    counter = watch(gpu, bursts * 1.5 + 3.5)
    assert gpu.gated
    assert counter.observed_seconds > bursts * 1.5 + 3


def test_the_model_would_catch_a_sampler_that_keeps_the_gpu_awake():
    gpu = BurstyGpu([], gating=True)
    for tick in range(100):
        gpu.now = tick * 0.1
        gpu.text("load")
    assert not gpu.gated


@pytest.mark.parametrize(("lowest", "highest", "most_a_second"), [(0, 1, 11), (0.8, 1, 9), (1, 1, 5)])
def test_a_load_that_moves_less_is_sampled_less(lowest, highest, most_a_second):
    chance, pace, now, samples = random.Random(0), LoadPace(1.0), 0.0, 0
    loads = [chance.uniform(lowest, highest) for _ in range(500)]
    while now < 100:
        now += pace.after({"0": loads[int(now / 0.2)]})
        samples += 1
    assert samples / 100 < most_a_second


def test_nothing_is_counted_while_a_value_is_unknown():
    energy = Integral()
    for now, watts in [(0, 10), (1, 20), (2, None), (3, 20), (4, 20), (60, 20)]:
        energy.add(watts, now)
    assert (energy.total, energy.observed_seconds) == (15 + 20, 2)
    assert (energy.current(61), energy.current(64)) == (20, None)


def test_a_peak_is_kept_for_its_window():
    load = LoadCounter()
    for now, ratio in [(0, 0.2), (1, 0.9), (2, 0.4), (PEAK_WINDOW_SECONDS, 0.1)]:
        load.offer(0, ratio, now)
    assert load.peak_ratio == 0.9
    load.offer(0, 0.1, PEAK_WINDOW_SECONDS + 1.5)
    assert load.peak_ratio == 0.4


def test_a_lesser_source_counts_only_while_the_better_one_is_silent():
    load = LoadCounter()
    samples = [(0, 1, 0), (1, 0, 0.5), (0, 1, 1), (0, None, 2), (1, 0.5, 3), (0, None, 3.5), (1, 0.5, 4)]
    for rank, ratio, now in [*samples, (0, 0.5, 5), (1, 0, 5.5)]:
        load.offer(rank, ratio, now)
    assert (load.total, load.observed_seconds, load.current(5.5)) == (1 + 0.5 + 0.5, 3, 0.5)
