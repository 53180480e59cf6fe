"""Several boards, odd labels, load runs and file names, against a real Prometheus."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.histories import ORIN, T0, between, board, columns, export, openmetrics, series
from support.processes import JETGAUGE, REPOSITORY, jetgauge, running
from support.prometheus import backfill, prometheus

ODD = '../we"ird\\ $x^$ .*|\x1b[31m 板'
FORMULA = '=HYPERLINK("x","$\\frac$"),\nnext'


def constant(share):
    return lambda second: share


def at(start):
    """Each case has a time of its own."""
    return range(start, start + 11)


def load(instance, start, end, workload, *, clock_error=0, ended=True):
    labels = {"job": "jetgauge-load", "instance": instance}
    served = range(start + 1, end + (4 if ended else 1))
    phase = {**labels, "profile": "some", "phase": "1", "workload": workload}
    return (
        series("load_start_time_seconds", labels, ((time, T0 + start + clock_error) for time in served))
        + series("load_phase_info", phase, ((time, 1) for time in served if time < end))
        + series("load_end_time_seconds", labels, ((t, T0 + end) for t in served if t >= end and ended))
    )


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    histories = [
        *(board(f"orin-{number}:9810", at(0), constant(number / 100)) for number in (1, 2, 10)),
        board("twice:9810", at(100), constant(0.1)),
        board("twice:9810", at(100), constant(0.2), labels={"job": "other"}),
        board("cards", at(200), constant(0.3)),
        board("cards", at(200), constant(0.4), gpu="1"),
        board("moved", at(300)),
        board("moved", at(311), labels={"rack": "b"}),
        board("localhost:9810", at(400), constant(0.1), labels={"owner": "ann"}),
        board("localhost:9810", at(400), constant(0.2), labels={"owner": "Ann"}),
        board("localhost:9810", at(400), constant(0.3)),
        board(ODD, at(500), constant(0.6), info={"platform": FORMULA}),
        board(ODD.replace(".*", "xx"), at(500), constant(0.7)),
        board("demo", at(600), info={"platform": f"{ORIN} (simulated)", "simulated": "true"}),
        board("clash", at(700), labels={"platform": "lab-3", "module": "cs101"}),
        board("loaded:9810", range(1000, 1200), lambda second: float(1100 <= second < 1120)),
        load("loaded:9811", 1020, 1040, "fma"),
        load("loaded:9811", 1100, 1120, "fma", clock_error=-86400 * 365),
        board("student", range(1000, 1200), lambda second: float(1130 <= second < 1150)),
        load("student", 1100, 1150, "idle"),
        board("offset", (t + 0.4 for t in range(1000, 1200)), lambda second: float(1130 <= second < 1150)),
        load("offset", 1100, 1150, "idle"),
        board("killed", range(1000, 1200)),
        load("killed", 1100, 1110, "idle", ended=False),
    ]
    backfill(folder, openmetrics(*histories))
    with prometheus(folder) as address:
        yield address


def offered(output):
    """The options in each line of a listing."""
    return [shlex.split(line.partition("   (")[0]) for line in output.splitlines() if line.startswith("  --")]


def utilizations(folder="logs"):
    return {path.name: columns(path)["gpuUtil"][0] for path in Path(folder).glob("*.csv")}


def test_several_boards_are_listed_and_none_is_picked(url):
    output = export(url, *between(0, 10), ok=False).output
    assert offered(output) == [["--instance", f"orin-{number}:9810"] for number in (1, 2, 10)]
    assert not Path("logs").exists()


@pytest.mark.parametrize(("start", "expected"), [(100, [10, 20]), (200, [30, 40]), (400, [10, 20, 30])])
def test_each_line_of_a_listing_chooses_one_job_gpu_or_board(url, start, expected):
    found = []
    for options in offered(export(url, *between(start, start + 10), ok=False).output):
        export(url, *between(start, start + 10), *options)
        found.append(columns()["gpuUtil"][0])
    assert sorted(found) == expected


def test_a_board_is_chosen_by_its_whole_host_name(url):
    export(url, *between(0, 10), "--instance", "Orin-1")
    assert utilizations() == {"GPUMetrics.csv": 1}


def test_an_unknown_board_gets_the_known_ones(url):
    output = export(url, *between(0, 10), "--instance", "orin-.*", ok=False).output
    assert "no such board" in output
    assert ["--instance", "orin-2:9810"] in offered(output)


def test_each_writes_a_pair_of_files_for_every_board_and_names_the_silent_ones(url):
    output = export(url, *between(0, 10), "--each", "--output", "class/").output
    assert utilizations("class") == {f"GPUMetrics-orin-{n}_9810.csv": n for n in (1, 2, 10)}
    assert len(list(Path("class").glob("*.png"))) == 3
    assert "no file, for " in output
    assert "twice:9810" in output


def test_for_several_files_a_name_without_an_extension_is_a_folder(url):
    export(url, *between(0, 10), "--each", "--output", "class")
    assert len(utilizations("class")) == 3


def test_a_closed_pipe_costs_no_board_its_files(url):
    command = [*JETGAUGE, "export", "--prometheus", url, *between(0, 10), "--each"]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert "closed the pipe" in process.stderr.read().splitlines()[-1]
    assert len(utilizations()) == 3


def test_an_unwritable_place_is_reported_once(url):
    Path("logs").touch()
    assert export(url, *between(0, 10), "--each", ok=False).output.count("Error") == 1


def test_several_instances_get_a_file_each(url):
    result = export(url, *between(0, 10), "--instance=orin-1", "--instance=orin-2", "--instance=x", "-oa.csv")
    assert utilizations(".") == {"a-orin-1_9810.csv": 1, "a-orin-2_9810.csv": 2}
    assert "no file, for x." in result.output


def test_each_gpu_gets_a_file(url):
    export(url, *between(200, 210), "--each")
    assert utilizations() == {"GPUMetrics-cards-gpu0.csv": 30, "GPUMetrics-cards-gpu1.csv": 40}


def test_file_names_differ_even_where_letter_case_does_not_count(url):
    export(url, *between(400, 410), "--each")
    assert len({name.lower() for name in utilizations()}) == 3


def test_one_boards_failure_leaves_the_others_their_files(url):
    Path("logs/GPUMetrics-orin-2_9810.csv").mkdir(parents=True)
    assert "1 of 3 exports failed" in export(url, *between(0, 10), "--each", ok=False).output
    assert Path("logs/GPUMetrics-orin-10_9810.png").exists()


def test_a_board_that_gained_a_label_is_joined(url):
    output = export(url, *between(300, 321)).output
    assert columns()["gpuUtil"] == [50] * 21
    assert "pieces are joined" in output


def test_label_values_stay_text_in_queries_cells_titles_and_the_terminal(url):
    result = export(url, *between(500, 510), "--instance", ODD, "--columns", "all", "--query", "-vector(1)")
    rows = columns()
    assert rows["gpuUtil"] == [60] * 10
    assert rows["platform"][0] == "'" + FORMULA.replace("\n", " ")
    assert rows["'-vector(1)"] == [-1] * 10
    assert "[31m" in result.output  # click would have removed a whole escape sequence


def test_label_values_stay_text_in_file_names(url, tmp_path):
    export(url, *between(500, 510), "--each")
    assert utilizations() == {"GPUMetrics-we_ird_x_._31m.csv": 60, "GPUMetrics-we_ird_x_xx_31m.csv": 70}
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


def test_target_labels_with_the_names_of_ours_do_not_pass_for_ours(url):
    export(url, *between(700, 710), "--columns", "all")
    assert (columns()["platform"][0], columns()["module"][0]) == (ORIN, ORIN)


def test_simulated_data_says_so_and_stays_apart(url):
    (file,) = json.loads(export(url, *between(600, 610), "--json").output)["files"]
    assert (file["csv"], file["simulated"]) == ("logs/demo/GPUMetrics.csv", True)
    assert (file["samples"], file["gpu_utilization_mean"], file["start"]) == (10, 50, T0 + 600)
    assert file["platform"].endswith("(simulated)")


def test_an_earlier_file_is_moved_aside_unless_it_is_to_be_overwritten(url):
    for instance in ("orin-1", "orin-2"):
        export(url, *between(0, 10), "--instance", instance)
        export(url, *between(0, 10), "--instance", instance, "--output", "named/a.csv")
        export(url, *between(0, 10), "--instance", instance, "--output", "again/a.csv", "--overwrite")
    assert sorted(utilizations("named").values()) == sorted(utilizations().values()) == [1, 2]
    assert utilizations()["GPUMetrics.csv"] == 2
    assert utilizations("again") == {"a.csv": 2}


def test_a_gpus_exported_file_is_known_as_that_gpus(url):
    export(url, *between(200, 210), "--gpu", "1")
    for beside in ("json", "png", None):
        result = jetgauge("analyze", "logs/GPUMetrics.csv", "--gpu", "1", "--json")
        assert json.loads(result.stdout)["gpu"] == "1"
        assert jetgauge("analyze", "logs/GPUMetrics.csv", "--gpu", "0").returncode == bool(beside)
        Path(f"logs/GPUMetrics.{beside}").unlink(missing_ok=True)


def test_one_report_holds_every_board(url):
    export(url, *between(0, 10), "--each", "--report", "class.html")
    page = Path("class.html").read_text()
    assert (page.count("<img"), "orin-10:9810" in page) == (3, True)


@pytest.mark.parametrize("profile", ["lab", "ramp"])
def test_the_labs_files_come_from_its_own_load_in_prometheus(tmp_path, profile):
    history = board(
        "orin", (t + 0.4 for t in range(1090, 1170)), lambda second: 0.9 * (1130 <= second < 1150)
    )
    labels = {"job": "jetgauge-load", "instance": "orin"}
    for workload, seconds in (("idle", range(1101, 1131)), ("fma", range(1131, 1151))):
        phase = {**labels, "profile": profile, "phase": workload, "workload": workload}
        history += series("load_phase_info", phase, ((time, 1) for time in seconds))
    history += series("load_start_time_seconds", labels, ((time, T0 + 1100) for time in range(1101, 1153)))
    history += series("load_end_time_seconds", labels, ((time, T0 + 1150) for time in range(1151, 1153)))
    backfill(tmp_path, openmetrics(history))
    Path("reflection.txt").write_text("Platform:\nIdle average GPU utilization:\n")
    with prometheus(tmp_path) as url:
        result = jetgauge("lab", "--prometheus", url)
    if profile != "lab":
        assert (result.returncode, "not a `lab` run" in result.stderr, Path("logs").exists()) == (
            1,
            True,
            False,
        )
        return
    assert (result.returncode, "logs/GPUReport.html" in result.stdout) == (0, True), result.stderr
    assert columns()["gpuUtil"] == [0] * 30
    assert columns("logs/GPUMetricsLoad.csv")["gpuUtil"] == [0] * 4 + [36, *[90] * 19, 54] + [0] * 5
    assert Path("reflection.txt").read_text() == f"Platform: {ORIN}\nIdle average GPU utilization: 0.0%\n"


def test_the_latest_load_comes_with_an_idle_lead_in_whatever_the_boards_clock_says(url):
    export(url, "--last-load", "--instance", "loaded")
    assert columns()["gpuUtil"] == [0] * 5 + [100] * 20


def test_a_load_that_begins_idle_is_exported_as_it_is_and_is_the_default(url):
    export(url, "--instance", "student")
    assert columns()["gpuUtil"] == [0] * 30 + [100] * 20


def test_the_row_in_which_a_load_ends_is_part_of_it(url):
    export(url, "--instance", "offset")
    assert columns()["gpuUtil"][-22:] == [0, 40, *[100] * 19, 60]


def test_a_load_that_was_killed_ends_with_its_last_scrape(url):
    export(url, "--last-load", "--instance", "killed")
    assert len(columns()["gpuUtil"]) == 11


def test_loads_on_several_boards_are_listed_or_written_each(url):
    assert len(offered(export(url, "--last-load", ok=False).output)) == 4
    export(url, "--last-load", "--each")
    assert len(utilizations()) == 4


def test_a_board_without_a_load_says_what_to_do(url):
    assert "--last 30s" in export(url, "--last-load", "--instance", "orin-1", ok=False).output


@pytest.mark.parametrize(
    "times",
    [
        ["--start", "2025-06-15 17:06:40", "--end", "17:06:50"],
        ["--start", "2025-06-15T16:06:40+01:00", "--end", "2025-06-15T15:06:50Z"],
        ["--start", f"{T0}000", "--end", f"{T0 + 10}000"],
        ["--last", "10", "--end", "15 June 2025 5:06:50 pm"],
    ],
)
def test_times_as_people_type_them(url, in_berlin, times):
    assert "17:06:40 to 17:06:50 CEST" in export(url, *times, "--instance", "orin-1").output


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (between(10, 0), 1, "not after the start"),
        (["--start", "2999-01-01"], 1, "in the future"),
        (["--start", "soon"], 1, "not a point in time"),
        (["--last", "30", "--start", "14:00"], 2, "only one of"),
        (["--end", "now"], 2, "--end needs"),
        (["--last", "30", "--step", "0"], 2, "longer than zero"),
        (["--last", "30", "--step", "0.0001"], 2, "from 0.001 s"),
        (["--last", "30", "--query", "gpuutil=up"], 2, "already named"),
        (["--last", "30", "--label", "job"], 2, "job=jetgauge"),
        ([*between(600, 610), "--output", "a.png"], 1, "ending in .csv"),
        ([*between(600, 610), "--output", "-"], 1, "Give a name"),
    ],
)
def test_bad_input_names_its_cause(url, options, status, message):
    result = export(url, *options, ok=False)
    assert (result.exit_code, message in result.output) == (status, True), result.output
    assert not list(Path().iterdir())


def test_the_script_exports_with_the_address_from_the_environment(url, monkeypatch):
    monkeypatch.setenv("JETGAUGE_PROMETHEUS", url)
    script = REPOSITORY / "scripts" / "scrape_to_csv.py"
    subprocess.run([sys.executable, script, *between(0, 10), "--instance", "orin-2"], check=True)
    assert utilizations() == {"GPUMetrics.csv": 2}
