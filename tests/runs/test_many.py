"""`analyze` of a batch of boards, and of a class's submissions."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from jetgauge.cli.main import main
from jetgauge.diagnosis.outliers import stand_apart
from jetgauge.loadgen.result import Failure
from jetgauge.runs.run import Command
from support.batches import Board, burn_in, healthy, save
from support.histories import columns
from support.logs import NVIDIA_SMI_HEADER, nvidia_smi_line, tegrastats_line, text_of

WRONG = Failure("wrong-results", "Phase bandwidth gave 12 wrong values.")


def analyze(*arguments, status=0):
    result = CliRunner().invoke(main, ["analyze", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def rows(*arguments):
    found = json.loads(analyze(*arguments, "--json").stdout)["runs"]
    return {row["file"].partition("/")[2]: row for row in found}


def having(key, *arguments):
    return {name: row[key] for name, row in rows(*arguments).items() if row[key]}


@pytest.fixture
def add():
    """Saves a board's run in b/, which begins with eight healthy ones."""
    random = np.random.default_rng(3)

    def add(name, board=None, seconds=100, **details):
        return save(burn_in(board or healthy(random), random, seconds, **details), Path(f"b/{name}.csv"))

    for number in range(8):
        add(f"ok-{number}")
    return add


def test_each_odd_board_is_marked_in_its_own_figure(add):
    add("hot", Board(degrees=10))
    add("slow-clock", Board(clock=0.9))
    add("hungry", Board(power=1.1))
    add("slow-memory", Board(rates=(1, 1, 0.9, 1)))
    add("slow-burn", Board(rates=(1, 1, 1, 0.9)))
    assert having("outliers", "b") == {
        "hot.csv": ["temperature_celsius"],
        "slow-clock.csv": ["gpu_clock_mhz"],
        "hungry.csv": ["power_watts"],
        "slow-memory.csv": ["bytes_per_second"],
        "slow-burn.csv": ["operations_per_second"],
    }
    (odd,) = [each for each in rows("b")["slow-burn.csv"]["compared"] if "median" in each]
    assert (odd["phase"], odd["value"], odd["peers"]) == ("burn", pytest.approx(8.55e12), 13)
    text = analyze("b").stdout
    assert [line.split()[0] for line in text.splitlines() if line.endswith("outlier")] == sorted(
        having("outliers", "b")
    )
    assert "slow-clock.csv: GPU clock 918 MHz, 10% below the median of 13 runs" in text


@pytest.mark.parametrize("unlike", [{"module": "AGX Orin 64GB"}, {"profile": "burn"}, {"simulated": True}])
def test_only_like_is_compared_with_like(add, unlike):
    for number in range(3):
        add(f"other-{number}", Board(20 + 12 * (number == 2), 2, 1.3, (2, 2, 2, 2)), **unlike)
    assert having("outliers", "b") == {"other-2.csv": ["temperature_celsius"]}


def test_one_board_in_another_mode_is_odd_and_many_are_each_others_peers(add):
    slower = Board(power=0.7, clock=0.6)
    add("15w-0", slower, power_mode="15W")
    assert having("outliers", "b") == {"15w-0.csv": ["gpu_clock_mhz", "power_watts"]}
    assert having("flags", "b") == {"15w-0.csv": ["power-mode"]}
    for number in range(1, 5):
        add(f"15w-{number}", slower, power_mode="15W")
    assert having("outliers", "b") == {}


def test_a_failed_load_says_so_and_is_odd_only_in_what_its_end_does_not_explain(add):
    add("wrong", until=35, failures=[WRONG])
    add("overheated", Board(degrees=30), until=35, failures=[Failure("too-hot", "It reached 97 °C.")])
    add("slow", Board(rates=(1, 0.8, 0.1, 1)), until=31, failures=[WRONG])
    add(
        "unreachable",
        until=0,
        failures=[Failure("unreachable", "No route to it.")],
        module="unknown platform",
    )
    assert set(map(tuple, having("flags", "b").values())) == {("failed",)}
    assert having("outliers", "b") == {
        "overheated.csv": ["temperature_celsius"],
        "slow.csv": ["operations_per_second"],
    }
    text = analyze("b", "--report", "r.html").stdout
    assert next(line for line in text.splitlines() if line.startswith("wrong")).endswith(
        "FAILED (wrong-results)"
    )
    assert text.startswith("12 runs of Jetson Orin Nano 8GB, power mode MAXN_SUPER, running accept\n")
    for shown in (text, Path("r.html").read_text()):
        assert "unreachable.csv: No route to it." in shown
    assert "Failed:  No route to it." in analyze("b/unreachable.csv").stdout


def test_a_commands_time_is_its_rate_and_its_failure_shows():
    random = np.random.default_rng(1)
    for name, seconds, status in [
        ("a", 100, 0),
        ("b", 100, 0),
        ("c", 100, 0),
        ("fast", 70, 0),
        ("bad", 20, 3),
    ]:
        run = burn_in(Board(), random, seconds)
        run.load, run.command = None, Command(["./infer"], status, seconds)
        save(run, Path(f"b/{name}.csv"))
    assert (having("outliers", "b"), having("flags", "b")) == (
        {"fast.csv": ["seconds"]},
        {"bad.csv": ["failed"]},
    )


def test_a_run_counts_once_and_strays_are_left_out(add):
    for ending in ("csv", "json", "png"):
        shutil.copy(f"b/ok-0.{ending}", f"b/ok-0.20270102-143000.{ending}")
    add("only-json").csv.unlink()
    add("deep/er")
    add(".hidden/run")
    add("cut.unfinished-20270102-143000-77").json.unlink()
    for name in ("hosts.txt", "settings.json", "notes.md", "._ok-0.csv"):
        Path("b", name).write_text("orin-1\n")
    os.mkfifo("b/pipe.log")
    Path("b/loop").symlink_to(Path("b").resolve())
    analyze("b", "--report", "b/report.html", "--output", "b/table.csv")
    others = ["cut.unfinished-20270102-143000-77.csv", "deep/er.csv"]
    assert list(rows("b", "b/ok-1.csv")) == [*others, *(f"ok-{n}.csv" for n in range(8)), "only-json.json"]
    assert having("flags", "b") == {others[0]: ["unfinished"]}
    assert "Left out as moved aside: ok-0.20270102-143000.csv" in analyze("b").stdout
    assert list(rows(*sorted(Path("b").glob("ok-[12].*")))) == ["ok-1.csv", "ok-2.csv"]


def test_a_file_that_cannot_be_read_is_a_row_and_stops_nothing(add):
    Path("b/empty.csv").touch()
    Path("b/sheet.xlsx").write_bytes(b"PK\x03\x04")
    Path("b/gone.csv").symlink_to("nowhere")
    Path("b/ok-0.json").write_text(Path("b/ok-0.json").read_text()[:500])
    causes = {name: row["error"] for name, row in rows("b").items() if "error" in row}
    expected = {"empty.csv": "empty", "sheet.xlsx": "workbook", "gone.csv": "No such", "ok-0.csv": "damaged"}
    assert {name: expected[name] in cause for name, cause in causes.items()} == dict.fromkeys(expected, True)
    assert "7 runs of Jetson Orin Nano 8GB" in analyze("b", "--report", "r.html").stdout
    assert "It is empty." in Path("r.html").read_text()


def test_a_folder_gives_the_table_however_few_it_holds():
    Path("b").mkdir()
    assert "There is no run or log in b" in analyze("b", status=1).output
    lines = [nvidia_smi_line(n, gpu, load=gpu * 100) for n in range(5) for gpu in range(2)]
    Path("b/two.csv").write_text(text_of([NVIDIA_SMI_HEADER, *lines]))
    assert [row["gpu"] for row in json.loads(analyze("b", "--json").stdout)["runs"]] == ["0", "1"]
    assert "two.csv (GPU 1)" in analyze("b").stdout


def test_logs_that_name_no_module_are_compared_and_that_is_said():
    Path("b").mkdir()
    for number, milliwatts in enumerate([15_000, 15_100, 14_900, 18_000]):
        lines = [tegrastats_line(second=second, mw=milliwatts) for second in range(20)]
        Path(f"b/{number}.txt").write_text(text_of(lines))
    assert (having("outliers", "b"), having("flags", "b")) == ({"3.txt": ["power_watts"]}, {})
    assert "name no module" in analyze("b").stdout


def test_too_many_files_are_refused():
    Path("b").mkdir()
    for number in range(2001):
        Path(f"b/{number}.csv").touch()
    assert "2,001 files" in analyze("b", status=1).output


def lab_file(path, busy, separator=",", start=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    cells = [(start + n, each, 1020 if each else 306, 100 if each else 30) for n, each in enumerate(busy)]
    lines = [("timestamp", "gpuUtil", "gpuFreq", "gpuFreqPct"), *cells]
    Path(path).write_text("".join(separator.join(map(str, line)) + "\n" for line in lines))


def test_an_instructor_sees_what_is_amiss_and_no_honest_student_is_named():
    random = np.random.default_rng(5)

    def load(seconds=20):
        return [0] * 5 + random.normal(90, 1, seconds).round(1).tolist() + [0] * 5

    copied = load()
    loads = {"ana": load(), "ben": load(), "cy": load(4), "di": [0] * 30, "ed": copied}
    for name, busy in loads.items():
        lab_file(f"class/{name}/logs/GPUMetrics.csv", [0] * 30)
        lab_file(f"class/{name}/logs/GPUMetricsLoad.csv", busy)
    lab_file("class/flo.csv", copied, ";", start=100)
    save(burn_in(Board(), random, 30, simulated=True), Path("class/gus.csv"))
    edited = save(burn_in(Board(), random, 30, simulated=True), Path("class/hal.csv")).csv
    edited.write_text(edited.read_text().replace("99.9", "99.8"))
    assert having("flags", "class") == {
        "cy/logs/GPUMetricsLoad.csv": ["short"],
        "di/logs/GPUMetricsLoad.csv": ["idle"],
        "ed/logs/GPUMetricsLoad.csv": ["identical"],
        "flo.csv": ["identical"],
        "gus.csv": ["simulated"],
        "hal.csv": ["edited"],
    }
    assert "The same rows: ed/logs/GPUMetricsLoad.csv, flo.csv." in analyze("class").stdout


def test_steady_runs_are_copies_only_if_they_began_together():
    for name, start in (("a", 1e9), ("b", 1e9 + 5), ("c", 1e9)):
        run = burn_in(Board(), np.random.default_rng(0), 30)
        run.trace.series = {each: values * 0 + values[0] for each, values in run.trace.series.items()}
        run.trace.started_at = start
        save(run, Path(f"b/{name}.csv"))
    assert having("identical_to", "b") == {"a.csv": ["b/c.csv"], "c.csv": ["b/a.csv"]}


def test_names_stay_text_and_a_serial_number_stays_off_the_page(add):
    add("<i>$\\x$\x1b[2J" + os.fsdecode(b"\xff"), Board(degrees=20), host="=cmd()", serial="1421323012345")
    assert "\x1b" not in analyze("b", "--report", "r.html", "--output", "t.csv").stdout
    page, table = Path("r.html").read_text(), columns("t.csv")
    assert ("<i>" in page, "&lt;i&gt;" in page, "1421323012345" in page) == (False, True, False)
    assert (table["host"][0], table["serial"][0]) == ("'=cmd()", 1421323012345)
    assert (table["outliers"][0], table["peak_celsius"][0]) == (
        "temperature_celsius",
        pytest.approx(88, abs=0.6),
    )
    assert len(rows("b")) == 9


def test_a_gross_fault_in_a_small_batch_of_one_load_stands_apart():
    celsius = np.array([50.0, 55, 80])
    assert stand_apart(celsius, celsius, in_degrees=True, same_work=True)[0].tolist() == [False, False, True]


def test_a_missed_requirement_is_in_the_table_the_spreadsheet_and_the_report(add):
    options = ["--require", "peaks.temperature_celsius<20", "--output", "t.csv", "--report", "r.html"]
    assert analyze("b", *options, status=1).stdout.count("FAILED (requirement)") == 8
    for name in "t.csv", "r.html":
        assert Path(name).read_text("utf-8").count("20 does not hold") == 8
