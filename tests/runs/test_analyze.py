import itertools
import json
import math
import re
import subprocess

import pytest

from jetgauge import JetgaugeError, analyze
from support.logs import NVIDIA_SMI_HEADER, nvidia_smi_line, tegrastats_line, text_of
from support.processes import JETGAUGE, jetgauge


@pytest.fixture
def folder(tmp_path):
    for name, emc, clock in (("slow.log", 72, 612), ("fast.log", 35, 1020)):
        idle = [tegrastats_line(second=n, load=0, emc=1, clock=306) for n in range(5)]
        work = [tegrastats_line(second=n, emc=emc, clock=clock) for n in range(5, 20)]
        (tmp_path / name).write_text(text_of(idle + work))
    rows = [nvidia_smi_line(n, gpu, load=gpu * 100) for n in range(5) for gpu in range(2)]
    (tmp_path / "two.csv").write_text(text_of([NVIDIA_SMI_HEADER, *rows]))
    return tmp_path


def analyzed(folder, *arguments, **options):
    result = jetgauge("analyze", *arguments, "--json", cwd=folder, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_summary_has_the_verdict_and_its_numbers(folder):
    text = jetgauge("analyze", "slow.log", cwd=folder).stdout
    assert "Verdict: memory-bound" in text
    assert "72% of the memory bandwidth" in text
    assert "assumed to be 612 MHz" in text


def test_standard_input(folder):
    result = analyzed(folder, "-", input=(folder / "fast.log").read_text())
    assert (result["samples"], result["gpu_utilization_mean"], result["verdict"]) == (20, 74.25, "gpu-bound")


def test_a_converted_log_is_the_labs_file_and_is_judged_alike(folder):
    options = ["--max-clock", "1020 MHz", "--platform", "Orin Nano", "--columns", "all"]
    first = analyzed(folder, "slow.log", "--output", "out/GPUMetrics.csv", *options)
    lines = (folder / "out/GPUMetrics.csv").read_text().splitlines()
    assert [line.split(",")[:4] for line in (lines[0], lines[1], lines[-1])] == [
        ["timestamp", "gpuUtil", "gpuFreq", "gpuFreqPct"],
        ["0.0", "0.0", "306", "30.0"],
        ["19.0", "99.0", "612", "60.0"],
    ]
    assert (folder / "out/GPUMetrics.png").read_bytes().startswith(b"\x89PNG")
    assert analyzed(folder, "out/GPUMetrics.csv") == {**first, "file": "out/GPUMetrics.csv"}
    (folder / "out/GPUMetrics.json").unlink()
    assert analyzed(folder, "out/GPUMetrics.csv") == {**first, "file": "out/GPUMetrics.csv", "notes": []}


def test_the_log_is_never_replaced_by_its_conversion(folder):
    log = (folder / "slow.log").read_text()
    result = jetgauge("analyze", "slow.log", "--output", folder / "slow.log", cwd=folder)
    assert (result.returncode, (folder / "slow.log").read_text()) == (1, log)
    assert "is an input" in result.stderr


def test_two_logs_give_a_table_and_a_plot(folder):
    text = jetgauge("analyze", "slow.log", "fast.log", cwd=folder).stdout
    rows = [line.split() for line in text.splitlines()]
    assert ["Verdict", "memory-bound", "gpu-bound"] in rows
    assert ["GPU", "clock,", "mean", "(MHz)", "536", "842", "+306"] in rows
    result = analyzed(folder, "slow.log", "fast.log")
    assert (result["before"]["verdict"], result["verdict"]) == ("memory-bound", "gpu-bound")
    assert result["changes"]["gpu_clock_mhz"] == 306
    assert len(list((folder / "logs").glob("Comparison*.png"))) == 2


def test_several_gpus_are_all_reported_and_written(folder):
    result = analyzed(folder, "two.csv", "--output", "out.csv")
    assert [(gpu["gpu"], gpu["verdict"]) for gpu in result["gpus"]] == [("0", "idle"), ("1", "gpu-bound")]
    assert result["gpu"] == "1"
    assert sorted(path.name for path in folder.glob("out*.csv")) == ["out-gpu0.csv", "out-gpu1.csv"]
    assert analyzed(folder, "two.csv", "--gpu", "0")["verdict"] == "idle"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent.csv"], 1, "Cannot read absent.csv: No such file"),
        (["a.log", "b.log", "c.log"], 1, "None of these files can be read"),
        ([".", "--output", "table.xlsx"], 2, "the table as a .csv"),
        ([".", "--run", "1", "--run", "2"], 2, "Give --run once"),
        ([".", "--output", "two.csv"], 1, "is an input"),
        (["absent.csv", "--require", "secnds<5"], 2, "Did you mean one of: seconds"),
        (["two.csv", "--gpu", "7"], 1, "It has: 0, 1"),
        (["two.csv", "fast.log"], 1, "Choose one to compare with --gpu"),
        (["fast.log", "--output", "slow.log/out.csv"], 1, "Cannot write"),
        (["slow.log", "fast.log", "--output", "both.csv"], 2, "must end in .png"),
        (["fast.log", "--max-clock", "1020000000"], 2, "in MHz"),
    ],
)
def test_failures_name_their_cause(folder, arguments, status, message):
    result = jetgauge("analyze", *arguments, cwd=folder)
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (
        status,
        True,
        False,
    )


def test_a_logs_text_cannot_drive_the_terminal(folder):
    (folder / "odd.csv").write_text((folder / "two.csv").read_text().replace("A40", "\x1b]0;title\x07"))
    printed = subprocess.run([*JETGAUGE, "analyze", "odd.csv"], cwd=folder, capture_output=True).stdout
    assert b"title" in printed
    assert b"\x1b" not in printed


def test_a_log_on_standard_input_is_not_replaced(folder):
    log = (folder / "slow.log").read_text()
    with (folder / "slow.log").open() as file:
        result = jetgauge("analyze", "-", "-o", "slow.log", "--overwrite", stdin=file)
    assert (result.returncode, (folder / "slow.log").read_text()) == (1, log)


def test_a_log_with_two_rates_is_judged_by_time(folder):
    slow = [tegrastats_line(second=n, emc=80, mw=20_000) for n in range(120)]
    fast = [tegrastats_line(second=120 + n // 10, emc=20, mw=10_000) for n in range(200)]
    (folder / "two.log").write_text(text_of(slow + fast))
    result = analyzed(folder, "two.log")
    assert (result["verdict"], result["gaps"]) == ("memory-bound", [])
    assert (result["seconds"], result["energy_joules"]) == pytest.approx((140, 2600), rel=0.005)
    assert [phase["end_seconds"] for phase in result["phases"]] == pytest.approx([120, 140], abs=1)


@pytest.mark.parametrize(("steps", "seconds"), [([0.005] * 7 + [0.03], 0.52), ([0.001] * 8, 0.064)])
def test_jitter_and_very_fast_logging_make_no_gaps(folder, steps, seconds):
    times = itertools.accumulate([0, *steps * 8])
    rows = [nvidia_smi_line(round(time, 3), watts=200) for time in times][:-1]
    (folder / "fast.csv").write_text(text_of([NVIDIA_SMI_HEADER, *rows]))
    result = analyzed(folder, "fast.csv")
    assert (result["gaps"], result["energy_joules"]) == ([], pytest.approx(200 * seconds, rel=0.05))


def test_a_report_is_written_for_any_log(folder):
    jetgauge("analyze", "two.csv", "--report", "r.html", check=True)
    page = (folder / "r.html").read_text()
    assert (page.count("<img"), "gpu-bound" in page, "<script" in page) == (2, True, False)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "Upgrade jetgauge"),
        (lambda text: text[:-200], "is damaged"),
        (lambda text: text.replace('"times":[0.0,', '"times":['), "differ in length"),
    ],
)
def test_a_saved_run_that_cannot_be_opened_says_why(folder, edit, message):
    jetgauge("analyze", "slow.log", "-o", "run.csv", check=True)
    (folder / "run.json").write_text(edit((folder / "run.json").read_text()))
    for name in ("run.csv", "run.json"):
        result = jetgauge("analyze", name)
        assert (result.returncode, message in result.stderr) == (1, True)


def test_runs_that_are_hours_apart_are_judged_apart(folder):
    yesterday = [tegrastats_line(second=n, emc=85) for n in range(30)]
    today = [tegrastats_line(second=86400 + n, load=0, emc=1) for n in range(10)]
    (folder / "both.log").write_text(text_of(yesterday + today))
    result = analyzed(folder, "both.log", "--output", "out.csv")
    found = [(run["run_number"], run["seconds"], run["verdict"]) for run in result["runs"]]
    assert (found, result["verdict"]) == ([(1, 30, "memory-bound"), (2, 10, "idle")], "idle")
    assert (
        analyzed(folder, "out-run1.csv")["samples"]
        == analyzed(folder, "both.log", "--run", 1)["samples"]
        == 30
    )
    assert "run 2: 10 samples" in jetgauge("analyze", "both.log").stdout
    compared = analyzed(folder, "both.log", "both.log", "--run", 1, "--run", 2)
    assert compared["changes"]["gpu_utilization_percent"] == -99
    assert "with --run" in jetgauge("analyze", "both.log", "fast.log").stderr
    assert "Its last is 2" in jetgauge("analyze", "both.log", "--run", 3).stderr


def test_the_options_that_a_message_shows_settle_it(folder):
    (folder / "own.csv").write_text("time,GPU load\n" + text_of(f"{n},0.97\n{n}.001,0.5" for n in range(9)))
    assert "--column 'GPU load=ratio'" in jetgauge("analyze", "own.csv").stderr
    assert "--gpu-count 2" in jetgauge("analyze", "own.csv", "--column", "GPU load=ratio").stderr
    result = analyzed(folder, "own.csv", "--column", "GPU load=ratio", "--gpu-count", 2)
    assert [gpu["gpu_utilization_mean"] for gpu in result["gpus"]] == [97, 50]


def test_a_drivers_error_is_shown_and_saved(folder):
    error = "Unable to determine the device handle for GPU0000:01:00.0: Unknown Error"
    (folder / "lost.csv").write_text(
        text_of([NVIDIA_SMI_HEADER, *map(nvidia_smi_line, range(5)), error, error])
    )
    assert "Event:   After 5 rows" in jetgauge("analyze", "lost.csv", "-o", "run.csv").stdout
    (event,) = analyzed(folder, "run.csv")["events"]
    assert error in event["text"]


@pytest.mark.parametrize(
    ("files", "bound", "at_fault"),
    [
        (["slow.log"], 500, []),
        (["slow.log"], 600, ["gpu_clock_mhz>600 does not hold"]),
        (["slow.log", "fast.log"], 500, []),
        (["slow.log", "fast.log"], 600, ["slow.log"]),
        (["slow.log", "fast.log"], 900, ["slow.log", "fast.log"]),
        (["."], 500, []),
        (["."], 600, ["slow.log"]),
        (["slow.log", "fast.log", "absent.log"], 500, ["absent.log"]),
    ],
)
def test_a_requirement_must_hold_for_every_run(folder, files, bound, at_fault):
    (folder / "two.csv").unlink()
    result = jetgauge("analyze", *files, "--require", f"gpu_clock_mhz>{bound}", "--json", cwd=folder)
    told = [line.partition(":")[0] for line in result.stderr.splitlines() if not line.startswith("Wrote")]
    assert (result.returncode, told) == (int(bool(at_fault)), at_fault)
    assert json.loads(result.stdout)


def test_a_requirement_must_hold_for_every_gpu_of_a_log(folder):
    result = jetgauge("analyze", "two.csv", "--require", "verdict!=idle", cwd=folder)
    assert (result.returncode, result.stderr.partition(":")[0]) == (1, "two.csv, GPU 0")


def test_a_log_can_be_converted_again(tmp_path):
    log = tmp_path / "run.log"
    log.write_text(text_of(tegrastats_line(second=second) for second in range(5)))
    for _ in range(2):
        jetgauge("analyze", log, "-o", tmp_path / "run.csv", check=True)
    assert len(list(tmp_path.glob("run*.csv"))) == 2


def test_a_log_with_no_times_gets_no_time_or_energy_until_it_is_told(folder):
    lines = [tegrastats_line("nano", load=load) for load in [0] * 10 + [99] * 20]
    (folder / "nano.log").write_text(text_of(lines))
    totals = ("seconds", "duration_seconds", "working_seconds", "step_seconds", "energy_joules")
    untold, told = analyzed(folder, "nano.log"), analyzed(folder, "nano.log", "--interval", "0.5")
    assert [untold[key] for key in totals] == [None] * 5
    assert [told[key] for key in totals] == pytest.approx(
        [15, 15, 10, 0.5, 15 * told["means"]["power_watts"]]
    )
    assert untold["verdict"] == told["verdict"]
    last = untold["phases"][-1]
    assert (last["start_seconds"], last["first_row"], last["last_row"]) == (None, 11, 30)
    run = analyze("nano.log")
    assert math.isnan(run.seconds)
    with pytest.raises(JetgaugeError, match="--interval"):
        run.save("out.csv")
    done = jetgauge("analyze", "nano.log", "--require", "seconds<99", "--report", "r.html")
    assert (done.returncode, "seconds is unknown" in done.stderr) == (1, True)
    for text in done.stdout, (folder / "r.html").read_text("utf-8"):
        assert "rows 11 to 30" in text
        assert "text/csv" not in text
        assert not re.search(r"\d\.\d s\b", text)
    refused = jetgauge("analyze", "nano.log", "--output", "out.csv")
    assert (refused.returncode, "--interval" in refused.stderr) == (1, True)
    assert not (folder / "out.csv").exists()
