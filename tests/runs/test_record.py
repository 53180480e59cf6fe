"""`jetgauge record` as a process, over a synthetic Orin Nano and the simulated one."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jetgauge.model.reading import Gpu, Reading
from jetgauge.runs.measure import Plan, measure
from jetgauge.support.errors import JetgaugeError
from support.boards import build, gpu_folder, put
from support.exporter import serving
from support.histories import columns
from support.processes import JETGAUGE, REPOSITORY, jetgauge, running, wait_for

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def board(tmp_path):
    """The options that read a board at 60%."""
    root = build("orin-nano", tmp_path)
    put(root, f"{gpu_folder('orin-nano')}/load", "600")
    return ["--source", "kernel", "--root", str(root)]


def unfinished_rows():
    return sum(len(path.read_text().splitlines()[1:]) for path in Path("logs").glob("*.unfinished-*.csv"))


def written():
    return sorted(path.name for path in Path("logs").iterdir())


def test_the_labs_script_writes_the_labs_file(board):
    script = REPOSITORY / "scripts" / "monitorGPU.py"
    options = ["--duration", "3", "--interval", "1.0", "--output", "logs/GPUMetrics.csv"]
    result = subprocess.run([sys.executable, script, *options, *board], check=True, **PIPES)
    rows = columns()
    assert list(rows) == ["timestamp", "gpuUtil", "gpuFreq", "gpuFreqPct"]
    assert (rows["timestamp"], rows["gpuUtil"]) == ([0, 1, 2], [60] * 3)
    assert written() == ["GPUMetrics.csv", "GPUMetrics.png"]
    assert "Verdict:" in result.stdout


def test_a_running_exporter_can_be_the_source(board):
    with serving(*board) as exporter:
        jetgauge("record", "--source", exporter.url, "--duration", "2", check=True)
    assert columns()["gpuUtil"] == [60, 60]


def test_ten_rows_a_second(board):
    jetgauge("record", *board, "--duration", "2", "--interval", "100ms", check=True)
    rows = columns()
    assert set(rows["timestamp"]) <= {tenth / 10 for tenth in range(20)}
    assert rows["gpuUtil"].count(60) >= 12  # a busy machine may sleep through a few


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_the_rows(board, number):
    command = [*JETGAUGE, "record", *board, "--duration", "1h", "--json"]
    with running(
        command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL), **PIPES
    ) as process:
        wait_for(unfinished_rows)
        process.send_signal(number)
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, json.loads(output)["interrupted"]) == (0, True), errors
    assert columns()["gpuUtil"][:2] == [60, 60]
    assert written() == ["GPUMetrics.csv", "GPUMetrics.png"]


def test_a_kill_leaves_a_file_that_analyze_reads(board):
    with running([*JETGAUGE, "record", *board, "--duration", "1h", "--interval", "0.5"], **PIPES) as process:
        wait_for(lambda: unfinished_rows() >= 7)
        process.kill()
    (path,) = Path("logs").iterdir()
    times = columns(path)["timestamp"]
    assert times == sorted(set(times))
    assert times[-1] >= 3
    assert json.loads(jetgauge("analyze", path, "--json").stdout)["gpu_utilization_mean"] == 60


def test_a_command_keeps_its_streams_arguments_and_exit_status(board):
    script = 'cat; echo "$1"; echo oops >&2; exit 3'
    result = jetgauge("record", *board, "--", "sh", "-c", script, "sh", "--json $HOME", input="in\n")
    assert (result.returncode, result.stdout) == (3, "in\n--json $HOME\n")
    for expected in ("oops", "Verdict:", "Energy:", "power mode", "exit status 3"):
        assert expected in result.stderr
    assert written() == ["GPUMetrics.csv", "GPUMetrics.png"]


def test_json_stands_alone_and_energy_is_power_times_time(board):
    result = jetgauge("record", *board, "--json", "--columns", "all", "--", "sh", "-c", "echo hi; sleep 1.6")
    report = json.loads(result.stdout)
    assert "hi\n" in result.stderr
    assert 1.6 <= report["seconds"] < 10
    assert report["energy_joules"] == pytest.approx(columns()["power"][0] * report["seconds"], rel=0.01)
    assert (report["exit_status"], report["gpu_utilization_mean"]) == (0, 60)
    assert report["power_mode"] == columns()["powerMode"][0]


@pytest.mark.once
def test_the_verdict_is_of_the_work_and_analyze_gives_the_same_later():
    load = " ".join([*JETGAUGE, "load", "--demo", "memory", "--duration", "7"])
    result = jetgauge("record", "--demo", "--json", "--columns", "all", "--", "sh", "-c", f"sleep 8; {load}")
    live = json.loads(result.stdout)
    later = json.loads(jetgauge("analyze", "logs/demo/GPUMetrics.csv", "--json").stdout)
    assert (live["verdict"], live["simulated"]) == ("memory-bound", True)
    assert live["gpu_utilization_mean"] < 55
    for key in ("verdict", "reason", "evidence", "phases", "limits", "platform", "power_mode"):
        assert later[key] == live[key]


def test_termination_is_passed_on_to_the_command(board):
    with running(
        [*JETGAUGE, "record", *board, "--", "sh", "-c", "echo up; exec sleep 100"], **PIPES
    ) as process:
        assert process.stdout.readline() == "up\n"
        process.terminate()
        process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGTERM
    assert columns()["gpuUtil"][0] == 60


COUNT_INTERRUPTS = """
import pathlib, signal, sys, time
got = []
signal.signal(signal.SIGINT, lambda *_: got.append(1))
pathlib.Path("ready").touch()
while not got:
    time.sleep(0.01)
time.sleep(1)
sys.exit(40 + len(got))
"""


@pytest.mark.parametrize("typed", [True, False])
def test_the_command_gets_one_interrupt_whether_typed_or_sent(board, typed):
    keyboard, terminal = pty.openpty()
    command = [*JETGAUGE, "record", *board, "--", sys.executable, "-c", COUNT_INTERRUPTS]
    session = ["setsid", "--ctty"] if typed else ["setsid"]
    with os.fdopen(keyboard, "wb", 0) as keys, running(
        [*session, *command], stdin=terminal, **PIPES
    ) as process:
        os.close(terminal)
        wait_for(Path("ready").exists)
        if typed:
            keys.write(b"\x03")
        else:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 41


def test_a_command_that_does_not_exist_leaves_nothing(board):
    result = jetgauge("record", *board, "--", "no-such-program --flag")
    assert (result.returncode, written()) == (127, [])
    assert "separate words" in result.stderr


def test_a_place_that_cannot_be_written_is_reported_before_the_command_runs(board):
    Path("file").touch()
    result = jetgauge("record", *board, "--output", "file/a.csv", "--", "touch", "ran")
    assert (result.returncode, Path("ran").exists()) == (1, False)
    assert result.stderr.startswith("Error: Cannot write file/a.csv")


def test_a_disk_that_fills_does_not_stop_the_recording_and_keeps_what_was_written(board):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))

    result = jetgauge("record", *board, "--duration", "5", "--interval", "0.4", preexec_fn=small_disk)
    (path,) = Path("logs").iterdir()
    assert result.returncode == 1
    assert "goes on in memory" in result.stderr
    assert str(path) in result.stderr.splitlines()[-1]
    jetgauge("analyze", path, "--output", "rescued.csv", check=True)
    assert columns("rescued.csv")["gpuUtil"].count(60) >= 3


def test_a_closed_error_pipe_costs_neither_the_files_nor_the_exit_status(board):
    with running([*JETGAUGE, "record", *board, "--", "sh", "-c", "exit 3"], **PIPES) as process:
        process.stderr.close()
        assert process.wait(60) == 3
    assert written() == ["GPUMetrics.csv", "GPUMetrics.png"]


def test_rows_that_their_folder_no_longer_takes_are_kept_elsewhere(board, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = jetgauge("record", *board, "--", "sh", "-c", "rm -r logs; touch logs")
    (path,) = tmp_path.glob("jetgauge-*/*.csv")
    assert (result.returncode, str(path) in result.stderr) == (1, True)
    assert columns(path)["gpuUtil"][0] == 60


@pytest.mark.parametrize("script", ["monitorGPU.py", "scrape_to_csv.py", "stressGPU.py"])
def test_a_script_outside_the_environment_says_what_to_do(script):
    result = subprocess.run([sys.executable, "-I", "-S", REPOSITORY / "scripts" / script], **PIPES)
    (line,) = result.stderr.splitlines()
    assert "activate" in line


def test_a_failure_to_save_says_where_the_rows_are(board):
    result = jetgauge("record", *board, "--", "mkdir", "logs/GPUMetrics.png")
    (path,) = Path("logs").glob("*.csv")
    assert (result.returncode, str(path) in result.stderr) == (1, True)
    assert columns(path)["gpuUtil"][0] == 60


@pytest.mark.parametrize(
    "options", ["--interval 0.01", "--duration 1 --interval 5", "--duration 100d", "--duration soon"]
)
def test_wrong_usage(board, options):
    result = jetgauge("record", *board, *options.split())
    assert (result.returncode, Path("logs").exists()) == (2, False)


def test_of_several_gpus_none_is_picked_and_unknown_power_gives_no_energy():
    two = Reading(gpus={"0": Gpu(name="A", utilization_ratio=0.1), "1": Gpu(name="B", utilization_ratio=0.9)})
    with pytest.raises(JetgaugeError, match=r"--gpu 0 \(A\), --gpu 1 \(B\)"):
        measure(lambda: two, Plan(1.0, 1.0), print)
    measurement = measure(lambda: two, Plan(1.0, 1.0, gpu="1"), print)
    assert (measurement.assessment.gpu_utilization_mean, measurement.energy_joules) == (90, None)
