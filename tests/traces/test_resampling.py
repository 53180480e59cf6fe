"""Properties that hold for any pattern of scrapes, losses and restarts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jetgauge.model import quantities as q
from jetgauge.traces.resampler import assemble, build_rows
from jetgauge.traces.scrapes import BUSY, OBSERVED, Scrapes, Series

seeded = settings(derandomize=True, deadline=None, max_examples=200)
shares = st.lists(st.integers(0, 100).map(lambda percent: percent / 100), min_size=12, max_size=80)
intervals = st.sampled_from([0.1, 0.25, 1.0, 15.0])
START = 1_750_000_000.0


def scrapes_of(busy_shares, interval, lost=(), restarts=()):
    """Scrape n comes at the end of the nth share. An exporter restarts just after a scrape in `restarts`."""
    busy, observed = [500.0], [1000.0]
    for index, share in enumerate(busy_shares):
        kept = index not in restarts
        busy.append(busy[-1] * kept + share * interval)
        observed.append(observed[-1] * kept + interval)
    stored = [index for index in range(len(busy)) if index not in lost]
    times = np.round(START + np.array(stored) * interval, 3)
    values = {BUSY: busy, OBSERVED: observed, "gpu_frequency_hertz": range(len(busy))}
    return Scrapes(
        {(name, ("0",)): Series(times, np.array(all_, float)[stored]) for name, all_ in values.items()}, "0"
    )


@seeded
@given(shares, intervals, st.sets(st.integers(1, 80), max_size=3), st.sampled_from([(), (5,), (3, 9)]))
def test_every_row_is_a_stored_scrape_with_the_share_of_its_own_time(busy_shares, interval, lost, restarts):
    rows = build_rows(scrapes_of(busy_shares, interval, lost, restarts), START, np.inf)
    numbers = rows.series[q.GPU_FREQUENCY].astype(int)
    assert list(numbers) == [number for number in range(1, len(busy_shares) + 1) if number not in lost]
    for number, length, share in zip(numbers, rows.lengths, rows.series[q.GPU_UTILIZATION]):
        spanned = busy_shares[number - round(length / interval) : number]
        assert share == pytest.approx(np.mean(spanned), abs=1e-6)


@seeded
@given(shares, intervals, st.sampled_from([2, 3, 4, 5, 7, 9, 11, 12]))
def test_a_coarser_step_gives_the_mean_of_its_time(busy_shares, interval, factor):
    trace = assemble([build_rows(scrapes_of(busy_shares, interval), START, np.inf, factor * interval)], "0")
    groups = [busy_shares[first : first + factor] for first in range(0, len(busy_shares), factor)]
    if len(groups) > 1 and len(groups[-1]) < factor / 10:  # a sliver joins the row before it
        groups[-2:] = [groups[-2] + groups[-1]]
    assert trace[q.GPU_UTILIZATION] == pytest.approx([np.mean(group) for group in groups], abs=5.1e-4)
    assert trace.times == pytest.approx(np.arange(len(groups)) * factor * interval, abs=1e-6)


@seeded
@given(shares, intervals, st.floats(1.1, 9), st.floats(0, 1))
def test_any_step_and_phase_gives_the_busy_share_of_the_rows_own_time(busy_shares, interval, factor, phase):
    start, step = START + round(phase * interval, 3), round(factor * interval, 3)
    rows = build_rows(scrapes_of(busy_shares, interval), start, np.inf, step)
    times, busy = np.arange(len(busy_shares) + 1) * interval, np.r_[0, np.cumsum(busy_shares)] * interval
    for end, share in list(zip(rows.begins + rows.lengths - START, rows.series[q.GPU_UTILIZATION]))[:-1]:
        assert share == pytest.approx(np.diff(np.interp([end - step, end], times, busy))[0] / step, abs=1e-4)


@seeded
@given(shares, intervals, st.sets(st.integers(1, 80), max_size=3), st.floats(0, 1))
def test_where_a_range_is_cut_makes_no_difference(busy_shares, interval, lost, place):
    scrapes, cut = scrapes_of(busy_shares, interval, lost), START + place * len(busy_shares) * interval
    whole = assemble([build_rows(scrapes, START, np.inf)], "0")
    pieces = assemble([build_rows(scrapes, START, cut), build_rows(scrapes, cut, np.inf)], "0")
    np.testing.assert_array_equal(pieces.times, whole.times)
    np.testing.assert_array_equal(pieces[q.GPU_UTILIZATION], whole[q.GPU_UTILIZATION])


def test_scrapes_that_fail_by_turns_lose_no_time():
    rows = build_rows(scrapes_of([0.5] * 60, 1.0, lost={20, 22, 24}), START, np.inf)
    assert (sorted(rows.lengths), set(rows.series[q.GPU_UTILIZATION])) == ([1] * 54 + [2] * 3, {0.5})
