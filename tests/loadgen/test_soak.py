"""A soak's answers, against first-order heating whose end is known."""

import json
import os
import socket

import numpy as np
import pytest

from jetgauge.loadgen.driver import Tally
from jetgauge.loadgen.phase import Slowing
from jetgauge.loadgen.profile import Phase, Profile, load_profile
from jetgauge.loadgen.result import LoadResult, PhaseResult
from jetgauge.model import quantities as q
from jetgauge.model.reading import Gpu, Reading
from jetgauge.runs.load import Loaded
from jetgauge.runs.run import Run
from jetgauge.runs.soak import soak_of
from jetgauge.views.load import summarize
from support import boards
from support.loads import Readings, one_phase, run_profile
from support.processes import jetgauge
from support.traces import trace_at

ROOM, WATTS, THROTTLE_POINT = 25.0, 20.0, 99.0


def soaked(celsius_per_watt=2.0, lag_seconds=50, seconds=420, ambient=ROOM, sensor=lambda celsius: celsius):
    """A minute's rest, and then the soak."""
    times = np.arange(60.0 + seconds)
    rise = celsius_per_watt * WATTS * (1 - np.exp(-np.clip(times - 60, 0, None) / lag_seconds))
    celsius = sensor(np.minimum(ROOM + rise, THROTTLE_POINT - 0.5))
    series = {
        q.TEMPERATURE: celsius,
        q.THERMAL_HEADROOM: THROTTLE_POINT - celsius,
        q.THERMAL_THROTTLED: 1.0 * (ROOM + rise > THROTTLE_POINT),
        q.POWER: np.where(times < 60, 4, WATTS),
    }
    phases = [PhaseResult("rest", "idle", 60, 0, 60), PhaseResult("burn", "burn", seconds, 60, 60 + seconds)]
    result, trace = LoadResult("p", "", False, True, 0, phases, [], []), trace_at(times, series)
    profile = Profile("p", [Phase("idle", 60), Phase("burn", seconds)])
    result.soak = soak_of(result, profile, trace, 0, ambient)
    return result.soak, summarize(Loaded(Run(trace), result))


def noisy(celsius):
    return celsius + np.random.default_rng(1).normal(0, 0.3, len(celsius))


@pytest.mark.parametrize("sensor", [lambda celsius: celsius, np.round, noisy])
def test_a_settled_board_gives_its_cooling_and_its_highest_ambient(sensor):
    soak, text = soaked(sensor=sensor)
    assert (soak.steady_celsius, soak.celsius_per_watt) == pytest.approx((65, 2), rel=0.005)
    assert (soak.margin_celsius, soak.highest_ambient_celsius) == pytest.approx((34, 59), abs=1)
    assert "if each degree of the room adds one" in text


@pytest.mark.parametrize("lag_seconds", [20, 60, 120, 300, 600])
@pytest.mark.parametrize("seconds", [30, 100, 420, 1200, 3600])
def test_a_temperature_is_called_steady_only_near_its_end(lag_seconds, seconds):
    soak, text = soaked(lag_seconds=lag_seconds, seconds=seconds)
    if soak.steady_celsius is None:
        assert seconds < max(7 * lag_seconds, 90)
        assert (soak.celsius_per_watt, soak.highest_ambient_celsius) == (None, None)
        assert "not settled" in text or "too short to tell" in text
    else:
        assert soak.steady_celsius == pytest.approx(65, abs=2.5)


def test_a_temperature_that_throttling_holds_gives_no_highest_ambient():
    soak, text = soaked(celsius_per_watt=5)
    assert (soak.steady_celsius, soak.highest_ambient_celsius) == (98.5, None)
    assert "below 25 °C, at which it reached the throttle point" in text


def test_an_ambient_in_fahrenheit_gives_no_figures():
    soak, text = soaked(ambient=77)
    assert (soak.celsius_per_watt, soak.highest_ambient_celsius, "in Celsius" in text) == (None, None, True)


@pytest.mark.parametrize("busy", [1, 0.3])
def test_the_rate_lost_is_that_of_the_gpus_own_speed(busy):
    slowing, tally = Slowing(10), Tally()
    for tenth in range(1000):
        tally += Tally(round(busy * (1000 if tenth < 500 else 800)), busy / 10)
        slowing.add(tenth / 10, tally)
        if tenth == 150:
            assert slowing.lost_ratio is None  # the two stretches overlap
    assert slowing.lost_ratio == pytest.approx(0.2)


def test_a_gpu_that_slows_down_says_when_and_by_how_much(emulated, monkeypatch):
    """Its timers say that a step takes 1 ms, and from the first throttling on 2 ms."""
    monkeypatch.setattr("jetgauge.loadgen.phase.LAG_SECONDS", 0)
    monkeypatch.setattr("jetgauge.loadgen.phase.BUSY_TOLERANCE", 1)
    board, began = Readings(Reading(gpus={"0": Gpu(throttled={"thermal": False})})), []

    def wait(batch, poll_seconds):
        began.append(emulated.mark())
        if is_late := began[-1] - began[0] > 2:
            board.reading = Reading(gpus={"0": Gpu(throttled={"thermal": True})})
        return Tally(batch._steps, batch._steps * (0.002 if is_late else 0.001), batch._steps)

    monkeypatch.setattr("jetgauge.loadgen.gpu.workload.Batch.wait", wait)
    result = run_profile(one_phase("fma", 4, busy=5), board, device=emulated)
    assert result.soak.rate_lost_percent == 50
    assert 2 <= result.first_throttling_seconds < 3.5
    last_line = summarize(Loaded(Run(trace_at([], {})), result)).splitlines()[-1]
    assert last_line[:-4] == "Passed, but throttled: thermal after "


def test_accept_ends_with_its_soak():
    assert [phase.workload for phase in load_profile("accept").phases] == [
        "fill",
        "fma",
        "matmul-fp16",
        "triad",
        "burn",
    ]
    soak = json.loads(
        jetgauge("load", "accept", "--demo", "--duration", 5, "--ambient", "23 °C", "--json").stdout
    )["soak"]
    assert (soak["phase"], soak["ambient_celsius"], soak["steady_celsius"]) == ("burn", 23, None)
    assert soak["margin_celsius"] == pytest.approx(99 - soak["end_celsius"], abs=0.15)


def test_a_saved_load_says_which_board_it_was(tmp_path):
    root = boards.build("orin-nano", tmp_path)
    done = jetgauge(
        "load", "cpu", "--duration", 1, "--root", root, "-o", "run.csv", "--json", "--report", "r.html"
    )
    record = json.loads(jetgauge("analyze", "run.csv", "--json").stdout)
    assert (record["host"], record["serial"]) == (socket.gethostname(), "1421999999999")
    assert all(record[key] for key in ("module", "l4t", "power_mode"))
    assert "1421999999999" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("bound", "status", "last"), [(1, 0, "Done."), (100, 1, "FAILED (requirement): power_watts>100")]
)
def test_a_requirement_decides_the_last_line_and_the_status(bound, status, last):
    done = jetgauge("load", "low", "--demo", "--duration", 1, "--require", f"power_watts>{bound}")
    assert (done.returncode, done.stdout.splitlines()[-1][: len(last)]) == (status, last)


@pytest.mark.parametrize("form", ["", "--gpu all", "--container", "--hosts /dev/null"])
def test_an_unknown_figure_is_refused_before_anything_runs(form):
    environment = {**os.environ, "DOCKER_HOST": "unix:///none"}
    done = jetgauge("load", "low", "--demo", "--require", "watts<5", *form.split(), env=environment)
    assert (done.returncode, "There is no figure 'watts'" in done.stderr, done.stdout) == (2, True, "")


@pytest.mark.parametrize("lag_seconds", [600, 1200, 1800])
def test_a_heat_sink_that_still_warms_slowly_has_not_settled(lag_seconds):
    def with_a_heat_sink(celsius):
        return celsius + 12 * (1 - np.exp(-np.clip(np.arange(len(celsius)) - 60, 0, None) / lag_seconds))

    soak, _ = soaked(celsius_per_watt=1, lag_seconds=10, sensor=with_a_heat_sink)
    assert (soak.steady_celsius, soak.highest_ambient_celsius) == (None, None)


def test_a_board_that_never_throttles_does_so_later_than_any_time():
    options = ["--require", "first_throttling_seconds>300", "--require", "end_celsius<90"]
    done = jetgauge("load", "burn", "--demo", "--duration", 6, *options)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Done.")
