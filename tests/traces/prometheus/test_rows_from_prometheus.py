"""What the rows hold, from backfilled histories in a real Prometheus and a real VictoriaMetrics."""

import json
import random
import urllib.request
from pathlib import Path

import pytest

from support.histories import T0, between, board, columns, export, openmetrics, series
from support.processes import wait_for
from support.prometheus import backfill, prometheus, victoria_metrics


def lab_load(second):
    return 0.99 if 5 <= second < 25 else 0.0


def labels(instance, **others):
    return {"job": "jetgauge", "instance": instance, **others}


def counters(instance, pairs):
    of_gpu = labels(instance, gpu="0")
    return (
        series("gpu_busy_seconds_total", of_gpu, ((time, busy) for time, (busy, _) in enumerate(pairs)))
        + series("gpu_observed_seconds_total", of_gpu, ((time, seen) for time, (_, seen) in enumerate(pairs)))
        + series("gpu_frequency_hertz", of_gpu, ((time, 510e6) for time in range(len(pairs))))
    )


SAME_COUNTERS = [(10, 20), (10.5, 21), (10.5, 21), (12.3, 23), (12.3, 24)]


def half_busy(second):
    return 0.9 * (second >= 300)


def joules(instance, times, watts):
    """A counter of the true energy, beside a gauge that each scrape finds at 5 W."""
    totals = [(time, sum(watts(second) for second in range(time)) + 1) for time in times]
    gauge = series("board_power_watts", labels(instance), ((time, 5) for time in times))
    return series("board_energy_joules_total", labels(instance), totals) + gauge


LOSSY = [*range(301), *(time for time in range(301, 600) if random.Random(time).random() < 0.5), 600]
HISTORIES = [
    board("lossy", LOSSY, half_busy, megahertz=lambda time: 1020 if time > 300 else 306),
    joules("lossy", LOSSY, lambda second: 20 if second >= 300 else 5),
    board("two-rates", [*range(60), *range(60, 601, 15)], lambda second: float(second >= 60)),
    board("in-step", range(0, 3601, 15)),
    joules("in-step", range(0, 3601, 15), lambda second: 5 if second % 15 in (0, 14) else 20),
    board("twins", range(0, 60, 2), began=-1000),
    board("twins", range(1, 60, 2), began=-300),
    board(
        "heated",
        range(61),
        lambda second: 0.99,
        megahertz=lambda time: 1020 if time <= 40 else 612,
        most=None,
    ),
    series(
        "gpu_frequency_max_hertz",
        labels("heated", gpu="0"),
        ((t, 1020e6 if t <= 40 else 612e6) for t in range(61)),
    ),
    series("thermal_throttled", labels("heated", device="devfreq"), ((t, int(t > 40)) for t in range(61))),
    board("remoded", range(41), megahertz=lambda time: 1020 if time <= 21 else 612, most=None),
    series(
        "gpu_frequency_max_hertz",
        labels("remoded", gpu="0"),
        ((t, 1020e6 if t <= 21 else 612e6) for t in range(41)),
    ),
    series("power_mode_info", labels("remoded", mode="MAXN_SUPER"), ((time, 1) for time in range(21))),
    series("power_mode_info", labels("remoded", mode="15W"), ((time, 1) for time in range(21, 41))),
    board("lab", range(-5, 41), lab_load, megahertz=lambda time: 1020 if 5 < time <= 25 else 306),
    board("phase", (time + 0.152 + 0.004 * (time % 3) for time in range(-5, 41))),
    board("slow", range(-30, 61, 15), lab_load, began=-40),
    board("slowest", range(-100, 100, 60), lab_load, began=-110),
    board("fast", (time / 4 for time in range(40))),
    board("hole", [*range(11), *range(611, 621)], lambda second: 0.2 if second < 100 else 0.8),
    board("slowed", [*range(21), *range(35, 200, 15)]),
    board("sped", [*range(-300, 0, 15), *range(11)], began=-310),
    board("relaxed", [*range(-200, 1), *range(15, 100, 15)], began=-210),
    board("ramp", range(-8, 320, 15), lambda second: float(second >= 52), megahertz=lambda time: 624.75e6),
    board("late-restart", range(0, 121, 60), lambda second: 0.9, began=-1000),
    board("late-restart", range(180, 241, 60), lambda second: 0.1, began=178),
    board("pulse", range(-5, 101), lambda second: float(second % 10 < 5)),
    board("no-clock", range(11), megahertz=lambda time: None if time in (4, 5) else 100 + time),
    board("odd", range(6), megahertz=lambda time: [510, "NaN", "+Inf", "-Inf", "5.1e+08", 1020][time]),
    board("zero", range(6), most=0),
    board("long", range(-1, 14_402), lambda second: second % 100 / 100),
    board("quick-restart", range(6), lambda second: 0.9, began=-1000),
    counters("quick-restart", [(None, None)] * 6 + [(0.1, 0.5), (0.3, 1.5)]),
    board("restart", range(6), lambda second: 0.9, began=-1000),
    board("restart", range(12, 16), lambda second: 0.3, began=9),
    counters("same", SAME_COUNTERS),
    series("gpu_utilization_ratio", labels("same", gpu="0"), enumerate([0.5, 0.5, 0.6, 0.9, 0])),
    counters("same-alone", SAME_COUNTERS),
    series("gpu_utilization_ratio", labels("gauge", gpu="0"), enumerate([0.1, 0.2, 0.3])),
    board("offset", range(6), megahertz=lambda time: None),
    series("gpu_frequency_hertz", labels("offset", gpu="0"), ((t + 0.2, t * 1e8) for t in (1, 2, 4))),
    board("modes", range(11)),
    series("power_mode_info", labels("modes", mode="MAXN_SUPER"), ((time, 1) for time in range(5, 11))),
    series("power_mode_info", labels("modes", mode="25W"), ((time, 1) for time in range(5))),
    board("full", range(5)),
    series("board_power_watts", labels("full"), enumerate([5, 6, 8, 10, 20])),
    series("gpu_memory_used_bytes", labels("full", gpu="0"), enumerate([2**20] * 5)),
    series("memory_used_bytes", labels("full"), enumerate([2**31] * 5)),
    series("memory_bandwidth_utilization_ratio", labels("full"), enumerate([0.7] * 5)),
    series("cpu_utilization_ratio", labels("full", cpu="0"), enumerate([1.0] * 5)),
    series("cpu_utilization_ratio", labels("full", cpu="1"), enumerate([0.2, 0.2, 0.2, None, None])),
    series("temperature_celsius", labels("full", sensor="gpu"), enumerate([60] * 5)),
    series("temperature_celsius", labels("full", sensor="cpu"), enumerate([90] * 5)),
    series("temperature_throttle_celsius", labels("full", sensor="gpu"), enumerate([99] * 5)),
    series("temperature_throttle_celsius", labels("full", sensor="cpu"), enumerate([99] * 5)),
    series("overcurrent_events_total", labels("full", alarm="oc3"), enumerate([7, 7, 9, 10, 10])),
]


@pytest.fixture(scope="module", params=["prometheus", "victoria-metrics"])
def url(request, tmp_path_factory):
    folder, text = tmp_path_factory.mktemp("server"), openmetrics(*HISTORIES)
    if request.param == "prometheus":
        backfill(folder, text)
        with prometheus(folder) as address:
            yield address
        return
    with victoria_metrics(folder) as address:
        pairs = (line.rsplit(" ", 1) for line in text.splitlines()[:-1])
        body = "".join(f"{sample} {round(float(time) * 1000)}\n" for sample, time in pairs).encode()
        urllib.request.urlopen(f"{address}/api/v1/import/prometheus", body).close()

        def imported():
            urllib.request.urlopen(f"{address}/internal/force_flush").close()
            newest = f"query=jetgauge_gpu_frequency_hertz[1s]&time={T0 + 14_401}"
            with urllib.request.urlopen(f"{address}/api/v1/query?{newest}") as response:
                return json.load(response)["data"]["result"]

        wait_for(imported)
        yield address


def rows_of(url, instance, start, end, *options):
    result = export(url, "--instance", instance, *between(start, end), *options)
    return columns(), result.output


def test_thirty_seconds_give_the_labs_thirty_rows_exactly(url):
    _, output = rows_of(url, "lab", 0, 30)
    expected = [f"{t}.0,99.0,1020,100.0" if 5 <= t < 25 else f"{t}.0,0.0,306,30.0" for t in range(30)]
    assert Path("logs/GPUMetrics.csv").read_text() == "\n".join(
        ["timestamp,gpuUtil,gpuFreq,gpuFreqPct", *expected, ""]
    )
    assert Path("logs/GPUMetrics.png").read_bytes().startswith(b"\x89PNG")
    assert "30 rows, 1 s apart" in output
    assert "utilization 66.0%" in output
    assert "Note" not in output


def test_scrapes_off_the_second_and_not_punctual_give_whole_timestamps(url):
    rows, _ = rows_of(url, "phase", 0, 30)
    assert rows["timestamp"] == list(range(30))
    assert set(rows["gpuUtil"]) == {50}


def test_a_step_finer_than_the_scrapes_makes_no_copies(url):
    rows, output = rows_of(url, "slow", 0, 30, "--step", "1")
    assert (rows["timestamp"], rows["gpuUtil"]) == ([0, 15], [66, 66])
    assert "every 15 s" in output


def test_a_load_between_two_scrapes_is_not_missed(url):
    rows, output = rows_of(url, "slowest", 0, 90)
    assert rows["gpuUtil"] == pytest.approx([99 * 15 / 60, 99 * 5 / 60], abs=0.06)
    assert "scrape_interval" in output


@pytest.mark.parametrize(("step", "times"), [([], [0, 0.25, 0.5, 0.75]), (["--step", "0.5s"], [0, 0.5])])
def test_steps_under_a_second(url, step, times):
    assert rows_of(url, "fast", 1, 2, *step)[0]["timestamp"] == times


def test_a_hole_in_the_scrapes_is_one_row_that_only_the_counters_fill(url):
    rows, output = rows_of(url, "hole", 0, 620)
    assert rows["timestamp"] == [*range(11), *range(611, 620)]
    assert rows["gpuUtil"] == [20] * 10 + [round((90 * 20 + 511 * 80) / 601, 1)] + [80] * 9
    assert rows["gpuFreq"] == [510] * 10 + [None] + [510] * 9
    assert "For 601 s there are no scrapes" in output


def test_a_hole_stays_one_row_at_a_coarser_step(url):
    rows, _ = rows_of(url, "hole", 0, 620, "--step", "5")
    assert (rows["timestamp"], rows["gpuUtil"]) == ([0, 5, 10, 611, 615], [20, 20, 71, 80, 80])


def test_a_hole_that_reaches_out_of_the_range_says_nothing_of_the_range(url):
    rows, output = rows_of(url, "hole", 400, 620)
    assert (rows["gpuUtil"], "The first 211 s" in output) == ([80] * 9, True)


def test_the_time_after_the_last_sample_has_no_rows(url):
    rows, output = rows_of(url, "lab", 30, 300)
    assert len(rows["timestamp"]) == 10
    assert "The last 260 s" in output


def test_a_scrape_interval_that_changes_is_no_gap(url):
    rows, output = rows_of(url, "slowed", 0, 200)
    assert rows["gpuUtil"] == [50] * 31
    assert "gap" not in output
    assert "from 1 to 15 s" in output


@pytest.mark.parametrize(
    ("instance", "end", "said"), [("sped", 10, "10 rows, 1 s"), ("relaxed", 45, "3 rows, 15 s")]
)
def test_an_interval_that_changed_just_before_the_range_does_not_count(url, instance, end, said):
    rows, output = rows_of(url, instance, 0, end)
    assert (set(rows["gpuUtil"]), said in output, "gap" in output) == ({50}, True, False)


def test_a_step_that_is_no_multiple_of_the_scrapes_gives_each_row_its_own_time(url):
    assert rows_of(url, "ramp", 0, 100, "--step", "20")[0]["gpuUtil"] == [0, 0, 40, 100, 100]


def test_a_short_last_row_is_said_to_be_one(url):
    _, output = rows_of(url, "pulse", 0, 70, "--step", "60")
    assert "from 10 to 60 s" in output


def test_a_range_between_two_scrapes_names_the_interval(url):
    assert "every 60 s" in export(url, "--instance", "slowest", *between(30, 60), ok=False).output


def test_the_mean_clock_is_that_of_the_cells(url):
    rows, output = rows_of(url, "ramp", 0, 100, "--json")
    assert json.loads(output)["files"][0]["gpu_frequency_percent_mean"] == pytest.approx(
        rows["gpuFreqPct"][0]
    )


def test_the_moment_since_a_restart_does_not_speak_for_a_long_scrape(url):
    rows, _ = rows_of(url, "late-restart", 0, 240, "--columns", "all")
    assert (rows["gpuUtil"], rows["rowSeconds"]) == ([90, 90, 10, 10], [60, 60, 2, 60])


@pytest.mark.parametrize("start", [0, 5])
def test_a_coarse_step_averages_instead_of_aliasing(url, start):
    rows, _ = rows_of(url, "pulse", start, start + 60, "--step", "10")
    assert (rows["timestamp"], rows["gpuUtil"]) == ([0, 10, 20, 30, 40, 50], [50] * 6)


def test_columns_with_different_gaps_are_joined_on_time(url):
    rows, _ = rows_of(url, "no-clock", 0, 10)
    assert rows["gpuFreq"] == [101, 102, 103, None, None, 106, 107, 108, 109, 110]
    assert rows["gpuUtil"] == [50] * 10


def test_series_stamped_a_little_apart_share_their_rows(url):
    assert rows_of(url, "offset", 0, 5)[0]["gpuFreq"] == [100, 200, None, 400, None]


def test_values_that_are_not_finite_are_missing_also_from_the_mean(url):
    rows, output = rows_of(url, "odd", 0, 5)
    assert rows["gpuFreq"] == [None, None, None, 510, 1020]
    assert "mean clock 75.0%" in output
    assert rows_of(url, "odd", 0, 5, "--step", "5")[0]["gpuFreq"] == [765]


def test_a_maximum_clock_of_zero_gives_no_percentage(url):
    assert rows_of(url, "zero", 0, 5)[0]["gpuFreqPct"] == [None] * 5


def test_more_than_11000_rows_with_none_lost_or_doubled_where_requests_meet(url):
    rows, _ = rows_of(url, "long", 0, 14_401, "--query", "copy=jetgauge_gpu_observed_seconds_total")
    assert rows["timestamp"] == list(range(14_401))
    assert rows["gpuUtil"] == [second % 100 for second in range(14_401)]
    assert rows["copy"] == list(range(11, 14_412))


def test_a_step_that_does_not_divide_a_request_loses_nothing(url):
    rows, _ = rows_of(url, "long", 0, 14_000, "--step", "700")
    assert rows["gpuUtil"] == [49.5] * 20


def test_a_range_of_years_finds_its_few_rows(url):
    export(url, "--instance", "lab", "--start", "2020-01-01")
    assert len(columns()["timestamp"]) == 45


def test_a_restart_between_two_scrapes_costs_no_row(url):
    assert rows_of(url, "quick-restart", 0, 7)[0]["gpuUtil"] == [90] * 5 + [20, 20]


def test_a_restart_after_an_outage_gives_no_wrong_row(url):
    rows, _ = rows_of(url, "restart", 0, 15)
    assert rows["timestamp"] == [0, 1, 2, 3, 4, 9, 12, 13, 14]
    assert rows["gpuUtil"] == [90] * 5 + [30] * 4


@pytest.mark.parametrize(("instance", "second"), [("same", 60), ("same-alone", None)])
def test_two_scrapes_that_see_the_same_counters_are_not_idle(url, instance, second):
    assert rows_of(url, instance, 0, 4)[0]["gpuUtil"] == [50, second, 90, 0]


def test_without_counters_the_gauge_is_used_and_the_output_says_so(url):
    rows, output = rows_of(url, "gauge", -1, 2)
    assert rows["gpuUtil"] == [10, 20, 30]
    assert "one snapshot a scrape" in output


def test_a_change_of_power_mode_splits_nothing_and_is_reported(url):
    rows, output = rows_of(url, "modes", 0, 10)
    assert rows["gpuUtil"] == [50] * 10
    assert "25W, then MAXN_SUPER" in output
    assert rows_of(url, "modes", 6, 10, "--columns", "all")[0]["powerMode"] == ["MAXN_SUPER"] * 4


def test_all_columns_average_gauges_and_add_up_events(url):
    rows, _ = rows_of(url, "full", 0, 4, "--columns", "all", "--step", "2")
    assert list(rows)[:4] == ["timestamp", "gpuUtil", "gpuFreq", "gpuFreqPct"]
    assert rows["power"] == [7, 15]
    assert rows["memUsed"] == [2048, 2048]
    assert rows["memBandwidthPct"] == [70, 70]
    assert (rows["cpuUtil"], rows["cpuBusiestCore"]) == ([60, 100], [100, 100])
    assert (rows["gpuTemp"], rows["thermalHeadroom"]) == ([60, 60], [9, 9])
    assert rows["overcurrentEvents"] == [2, 1]
    assert rows["memBusyPct"] == [None, None]


def test_a_query_adds_its_value_at_each_rows_end_and_fills_no_gap(url):
    seen = "jetgauge_gpu_observed_seconds_total"
    rows, output = rows_of(
        url, "hole", 8, 612, "--query", f"seen = {seen} - 10", "--query", f'{seen}{{gpu="0"}}'
    )
    assert rows["seen"] == [9, 10, 611, 612]
    assert rows[f'{seen}{{gpu="0"}}'] == [19, 20, 621, 622]
    assert "resamples" in output


def test_a_query_with_several_series_gives_a_column_each(url):
    rows, _ = rows_of(url, "full", 0, 2, "--query", "t=jetgauge_temperature_celsius")
    assert (rows["t{sensor=cpu}"], rows["t{sensor=gpu}"]) == ([90, 90], [60, 60])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("jetgauge_misspelt", "gives no data"),
        ("jetgauge_board_power_watts", "gives no data"),
        ("sum(", "refused"),
    ],
)
def test_a_query_without_data_of_this_board_fails_and_keeps_the_earlier_file(url, query, message):
    Path("kept.csv").write_text("earlier")
    result = export(url, "--instance", "lab", *between(0, 30), "--query", query, "-o", "kept.csv", ok=False)
    assert message in result.output
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]


def test_an_empty_range_fails_and_says_which_times_exist(url, in_berlin):
    output = export(url, "--instance", "lab", "--last", "30s", ok=False).output
    assert "--instance lab   (2025-06-15 17:06:35 to 17:07:20 CEST)" in output
    assert not Path("logs").exists()


def test_too_many_rows_are_refused_with_a_step_that_fits(url, monkeypatch):
    monkeypatch.setattr("jetgauge.traces.prometheus.history.MOST_ROWS", 10_000)
    assert "--step 1m" in export(url, "--instance", "long", *between(0, 14_400), ok=False).output
    assert len(rows_of(url, "long", 0, 14_400, "--step", "1m")[0]["timestamp"]) == 240


def exported(url, instance, start, end, *options):
    return json.loads(rows_of(url, instance, start, end, "--json", *options)[1])["files"][0]


@pytest.mark.parametrize("step", [[], ["--step", "7"], ["--step", "60"]])
def test_scrapes_that_are_lost_under_load_bias_nothing(url, step):
    run = exported(url, "lossy", 0, 600, *step)
    assert (run["seconds"], run["gaps"], run["energy_joules"]) == (600, [], pytest.approx(7500, rel=1e-3))
    assert run["gpu_utilization_mean"] == pytest.approx(45, abs=0.02)
    assert run["means"]["gpu_clock_mhz"] == pytest.approx(663, abs=0.5)
    assert "interval" not in str(run["notes"])


def test_a_changed_scrape_interval_biases_nothing(url):
    assert exported(url, "two-rates", 0, 600)["gpu_utilization_mean"] == 90


def test_a_load_in_step_with_the_scrapes_has_its_counters_energy(url):
    assert exported(url, "in-step", 0, 3600)["energy_joules"] == 64_800


def test_two_boards_under_one_name_stop_the_export(url):
    assert "Two or more boards" in export(url, "--instance", "twins", *between(0, 60), ok=False).output
    assert not Path("logs").exists()


@pytest.mark.parametrize(("start", "expected"), [(0, [100] * 40 + [60] * 20), (45, [60] * 15)])
def test_a_clock_that_heat_lowers_is_a_share_of_the_modes_ceiling(url, start, expected):
    run = exported(url, "heated", start, 60)
    assert (columns()["gpuFreqPct"], [limit["id"] for limit in run["limits"]]) == (expected, ["heat"])


def test_each_power_mode_has_its_own_ceiling(url):
    assert set(rows_of(url, "remoded", 0, 40)[0]["gpuFreqPct"]) == {100}
