"""The load counters against a modelled GPU, on a made-up clock. benchmarks/bursts.py uses the real one."""

import pytest

from jetgauge.sampling.counters import PEAK_WINDOW_SECONDS, Integral, LoadCounter
from jetgauge.sampling.feed import LoadPace
from support.boards.bursts import BurstyGpu, Work, irregular, paced, periodic, watch


@pytest.mark.parametrize("stepped", [False, True])
@pytest.mark.parametrize("busy_ratio", [0.025, 0.3, 0.6])
@pytest.mark.parametrize("hertz", [5, 10, 12, 25, 30, 60])
def test_paced_jobs(hertz, busy_ratio, stepped):
    served, recorded = (
        watch(BurstyGpu(paced(hertz, busy_ratio, 61), stepped=stepped), sparing=sparing)
        for sparing in (True, False)
    )
    assert abs(served.mean_error) < 2
    assert served.gauge_scatter < 10
    assert recorded.row_scatter < 3
    assert recorded.counter.peak_ratio == pytest.approx(busy_ratio, abs=0.06)


def test_no_rate_of_work_stays_in_step_with_the_samples():
    """Whatever the beat, one of these is in step with it. Staying so would err by up to 50 points."""
    errors = [watch(BurstyGpu(paced(hertz / 20, 0.5, 31)), 30).mean_error for hertz in range(190, 330)]
    assert max(map(abs, errors)) < 10


@pytest.mark.parametrize("window_seconds", [0.017, 0.28])
@pytest.mark.parametrize("pause_seconds", [0.2, 0.3, 0.45, 0.7, 1.2, 1.7, 4.7])
def test_short_regular_bursts_are_counted_to_within_two_points(window_seconds, pause_seconds):
    assert abs(watch(BurstyGpu(periodic(0.3, pause_seconds, 61, start=0.01), window_seconds)).mean_error) < 2


@pytest.mark.parametrize("seed", range(10))
def test_irregular_bursts_are_counted_to_within_two_points(seed):
    assert abs(watch(BurstyGpu(irregular(seed, 61, longest_pause_seconds=2))).mean_error) < 2


@pytest.mark.parametrize("pause_seconds", [0.3, 0.7, 4.0, 10.0])
def test_rail_gating_costs_nothing_when_pauses_are_short_or_long(pause_seconds):
    assert abs(watch(BurstyGpu(periodic(0.3, pause_seconds, 61, start=0.01), gating=True)).mean_error) < 2


@pytest.mark.parametrize("hertz", [3, 5, 8])
def test_a_run_of_zeros_under_light_work_is_not_taken_for_idling(hertz):
    always, gating = (BurstyGpu(paced(hertz, 0.0045 * hertz, 301), gating=each) for each in (False, True))
    watch(always, 300)
    assert abs(watch(gating, 300).mean_error) < 0.3
    assert gating.reads > 0.85 * always.reads


@pytest.mark.parametrize("sparing", [True, False])
@pytest.mark.parametrize("bursts", range(7))
def test_an_idle_gpu_powers_down_and_is_still_observed(bursts, sparing):
    gpu, seconds = BurstyGpu(Work([(n * 2, n * 2 + 1.5) for n in range(bursts)]), gating=True), bursts * 2 + 4
    counter = watch(gpu, seconds, sparing=sparing).counter
    assert gpu.gated
    assert counter.observed_seconds > seconds - 0.5


@pytest.mark.parametrize("pause_seconds", [0.9, 1.2, 1.6, 2.2, 2.6])
def test_a_recording_misses_no_burst_under_rail_gating(pause_seconds):
    gpu = BurstyGpu(periodic(0.3, pause_seconds, 31, start=0.01), gating=True)
    assert watch(gpu, 30, sparing=False, lets_sleep=False).row_scatter < 3


def test_the_model_would_catch_a_sampler_that_keeps_the_gpu_awake():
    gpu = BurstyGpu(Work([]), gating=True)
    for tick in range(100):
        gpu.now = tick * 0.1
        gpu.text("load")
    assert not gpu.gated


@pytest.mark.parametrize(("busy_ratio", "most_a_second"), [(0.6, 13), (0.99, 5.5), (0, 5.5)])
def test_a_load_that_stands_still_is_sampled_less(busy_ratio, most_a_second):
    gpu = BurstyGpu(paced(30, busy_ratio, 101))
    watch(gpu, 100)
    assert gpu.reads / 100 < most_a_second


def test_nothing_is_counted_while_a_value_is_unknown():
    energy = Integral()
    for now, watts in [(0, 10), (1, 20), (2, None), (3, 20), (4, 20), (60, 20)]:
        energy.add(watts, now)
    assert (energy.total, energy.observed_seconds) == (15 + 20, 2)
    assert (energy.current(61), energy.current(64)) == (20, None)


def test_a_peak_is_a_mean_too_and_is_kept_for_its_window():
    load, peaks = LoadCounter(), {}
    for tick in range(200):
        load.offer(0, tick % 2 if tick < 30 else 0.1, tick / 10)
        peaks[tick / 10] = load.peak_ratio
    assert (peaks[PEAK_WINDOW_SECONDS], peaks[19.9]) == pytest.approx((0.5, 0.1), abs=0.01)


def test_the_gauge_starts_afresh_after_a_break():
    load = LoadCounter()
    for now, ratio in [(0, 1), (1, 1), (1.1, None), (1.2, 0.2)]:
        load.offer(0, ratio, now)
    assert (load.recent_ratio(1.2), load.recent_ratio(5)) == (0.2, None)


def test_a_lesser_source_counts_only_while_the_better_one_is_silent():
    load = LoadCounter()
    samples = [(0, 1, 0), (1, 0, 0.5), (0, 1, 1), (0, None, 2), (1, 0.5, 3), (0, None, 3.5), (1, 0.5, 4)]
    for rank, ratio, now in [*samples, (0, 0.5, 5), (1, 0, 5.5)]:
        load.offer(rank, ratio, now)
    assert (load.total, load.observed_seconds, load.current(5.5)) == (1 + 0.5 + 0.5, 3, 0.5)


def sample_a_card(work, window_seconds, stepped):
    """The error of two minutes' mean in points, and the samples a second."""
    pace, counter, now, samples = LoadPace.of(1 / 6, 1.0, sparing=True), LoadCounter(), 1.0, 0
    while now < 121:
        ratio = work.load(now, window_seconds, stepped) / 1000
        counter.offer(0, ratio, now)
        now, samples = now + pace.after({"0": ratio}), samples + 1
    return 100 * (counter.total / counter.observed_seconds - work.share(1, 121)), samples / 120


@pytest.mark.parametrize(("window_seconds", "stepped"), [(1 / 6, False), (0.2, True)])
def test_a_cards_even_load_takes_few_samples_and_every_load_averages_right(window_seconds, stepped):
    assert sample_a_card(paced(7.7, 0.7, 122), window_seconds, stepped)[1] < 3
    assert sample_a_card(periodic(0.3, 0.4, 122), window_seconds, stepped)[1] > 6
    works = [
        *(paced(hertz, 0.6, 122) for hertz in (1, 2, 4, 8, 10, 15, 30)),
        *(periodic(busy, pause, 122) for busy in (0.3, 13, 20) for pause in (0.2, 0.4, 3, 12)),
    ]
    assert max(abs(sample_a_card(work, window_seconds, stepped)[0]) for work in works) < 2
