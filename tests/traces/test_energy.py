"""Stretches against the joules that a made-up program really drew, seen through a counter with steps."""

import numpy as np
import pytest

from jetgauge.runs.work import MOST_DOUBT
from jetgauge.sources.nvml.energy import EnergyCounter
from jetgauge.sources.source import Energy
from jetgauge.traces.energy import EnergyCurve, Stretches

IDLE = 120


def measured(program, seed=0, step=0.1, noise=0.01):
    """`program` is (name, seconds, watts) in turn. By name: the estimate, and the true joules."""
    chance = np.random.default_rng(seed)
    program = [(None, 1 + chance.random(), IDLE), *program, (None, 1, IDLE)]
    names, seconds, watts = (np.array(each) for each in zip(*program))
    edges, totals = np.r_[0, np.cumsum(seconds)], np.r_[0, np.cumsum(seconds * watts)]
    times = np.arange(0, edges[-1], step)
    gains = np.diff(np.interp(times, edges, totals)) * chance.normal(1, noise, len(times) - 1)
    curve = EnergyCurve(times, np.r_[0, np.cumsum(gains)])
    own = {name: names == name for name in set(names) - {None}}
    stretches = {name: Stretches(edges[:-1][rows], edges[1:][rows]).joined() for name, rows in own.items()}
    changes = curve.changes(stretches.values())
    return {
        name: (curve.estimate(stretches[name], changes), (seconds * watts)[own[name]].sum()) for name in own
    }


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "program",
    [
        [("a", 0.5, 680)],
        [("a", 0.15, 680)],
        [("a", 0.021, 680), (None, 0.00005, IDLE)] * 200,
        [("a", 0.6, 680), ("b", 0.6, 300), ("c", 3, 500)],
        [("a", 0.45, 680), ("b", 2, 300)] * 5,
    ],
    ids=["lone", "lone and brief", "back to back", "neighbours", "by turns"],
)
def test_what_a_counter_can_tell_is_within_two_percent(program, seed):
    for (joules, doubt), truth in measured(program, seed).values():
        assert joules == pytest.approx(truth, rel=0.02)
        assert doubt < 0.03 * joules


@pytest.mark.parametrize("seconds", [0.005, 0.021, 0.05, 0.085])
def test_quick_turns_at_different_power_are_in_doubt(seconds):
    for (joules, doubt), _ in measured([("a", seconds, 680), ("b", seconds, 130)] * 100).values():
        assert doubt > MOST_DOUBT * joules


def test_no_figure_that_would_be_given_is_far_off():
    given = []
    for seed in range(400):
        chance = np.random.default_rng(seed)
        parts = [
            (name, 10 ** chance.uniform(-2.3, 0.3), chance.uniform(IDLE, 700)) for name in ("a", "b", None)
        ]
        program = [(name, seconds * chance.uniform(0.9, 1.1), watts) for name, seconds, watts in parts * 12]
        found = measured(program, seed).values()
        given += [joules / truth - 1 for (joules, doubt), truth in found if doubt <= MOST_DOUBT * joules]
    assert len(given) > 300
    assert np.abs(given).max() < 1.2 * MOST_DOUBT
    assert np.median(np.abs(given)) < 0.01


def test_a_counter_that_stops_or_restarts_covers_nothing_there():
    curve = EnergyCurve(np.array([0, 1, 2, 9, 10, 11.0]), np.array([0, 5, 10, 45, 50, 3.0]))
    covered = [
        curve.covers(Stretches(*np.array([[a], [b]])))
        for a, b in ((0, 2), (1, 3), (9, 10), (10, 11), (-1, 1))
    ]
    assert covered == [True, False, True, False, False]


@pytest.mark.parametrize(("period", "most_reads"), [(0.1, 13), (0.1002, 14), (0.0998, 14), (0.02, 16)])
@pytest.mark.parametrize("offset", [0.003, 0.051, 0.097])
def test_a_cards_steps_are_timed_with_few_reads(period, offset, most_reads, monkeypatch):
    now, reads = [100.0], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def millijoules():
        reads.append(now[0])
        return int((now[0] - offset) // period)  # the number of the step

    counter, errors = EnergyCounter(millijoules, Energy.COUNTED), []
    while now[0] < 130:
        wait = counter.watch()
        joules, age = counter.latest()
        errors.append(now[0] - age - (offset + period * round(joules * 1000)))
        now[0] += wait + 0.0002
    assert np.abs(errors[20:]).max() < (0.009 if period > 0.05 else period + 0.001)
    assert len(reads) / 30 < most_reads


@pytest.mark.parametrize(("seconds", "is_given"), [(0.5, False), (5, True)])
def test_a_lagging_sensor_cannot_tell_a_brief_rest_after_heavy_work(seconds, is_given):
    times = np.arange(0, 10, 0.08)
    curve = EnergyCurve(times, np.interp(times, [0, 3, 10], [0, 3 * 20, 3 * 20 + 7 * 5]), lag_seconds=0.43)
    rest = Stretches(np.array([3.0]), np.array([3.0 + seconds]))
    joules, doubt = curve.estimate(rest, curve.changes([rest]))
    assert (joules, doubt < MOST_DOUBT * joules) == (pytest.approx(5 * seconds, rel=0.02), is_given)
