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

from jetgauge.exporter import routes
from jetgauge.http.address import parse_address
from jetgauge.http.server import Server
from jetgauge.model.reading import Gpu, Reading, SourceHealth
from jetgauge.runs.measure import Plan, measure
from jetgauge.support.errors import JetgaugeError
from support import nvml
from support.boards import build, gpu_folder, put
from support.exporter import serving
from support.histories import columns
from support.loads import Readings
from support.processes import JETGAUGE, REPOSITORY, jetgauge, running, wait_for

FILES = ["GPUMetrics.csv", "GPUMetrics.json", "GPUMetrics.png"]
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
    assert written() == FILES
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
    assert written() == FILES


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
    assert written() == FILES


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

    result = jetgauge("record", *board, "--duration", "6", "--interval", "0.4", preexec_fn=small_disk)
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
    assert written() == FILES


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


def test_a_failure_to_save_says_where_the_rows_are(board, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = jetgauge("record", *board, "--", "sh", "-c", "sleep 3.5; mkdir logs/GPUMetrics.png")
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
        two.choose_gpu(None)
    measurement = measure(Readings(two), two.choose_gpu("1"), Plan(1.0, 1.0), [], print)
    assert (measurement.assessment.gpu_utilization_mean, measurement.energy_joules) == (90, None)


def analyzed(*arguments):
    return json.loads(jetgauge("analyze", *arguments, "--json", check=True).stdout)


def test_analyze_gives_a_runs_time_energy_verdict_and_exit_status_from_four_columns():
    live = json.loads(jetgauge("record", "--demo", "--json", "--", "sh", "-c", "sleep 1.3; exit 3").stdout)
    assert live["energy_joules"] == pytest.approx(4.6 * live["seconds"], rel=0.01)
    for path in (live.pop("csv"), live.pop("json")):
        assert {**analyzed(path), "plot": live["plot"]} == {**live, "file": path}
    assert (live["exit_status"], live["verdict"]) == (3, "idle")


STEP_THE_POWER = """
import math, pathlib, sys, time
def show(watts):
    draft = pathlib.Path(sys.argv[1] + ".new")
    draft.write_text(str(round(watts / 5 * 1000)))
    draft.replace(sys.argv[1])
began = time.monotonic()
while time.monotonic() - began < 2:
    show(20 - 15 * math.exp(-(time.monotonic() - began) / 0.43))
    time.sleep(0.005)
print(time.monotonic() - began)
"""


def test_a_lagging_power_sensor_costs_a_short_command_no_energy(board):
    """An Orin Nano's sensor follows a step as in STEP_THE_POWER, and shows 6.4 J too little of this one."""
    monitor = "/sys/class/hwmon/hwmon1"
    for name, value in {"update_interval": 430, "in1_input": 5000, "curr1_input": 1000}.items():
        put(Path(board[-1]), f"{monitor}/{name}", value)
    command = [sys.executable, "-S", "-c", STEP_THE_POWER, f"{board[-1]}{monitor}/curr1_input"]
    result = jetgauge("record", *board, "--json", "--", *command)
    run, loaded = json.loads(result.stdout), float(result.stderr.splitlines()[-1])
    exiting = 0.1 * 15  # Python takes a moment to end, in which the sensor stays high
    assert -1 < run["energy_joules"] - (5 * run["seconds"] + 15 * loaded) < 1 + exiting


@pytest.mark.parametrize("words", ["record -o run.csv -- sleep 1.5", "load cpu --duration 2.5 -o run.csv"])
def test_a_cards_energy_is_its_counters_and_not_its_lagging_powers(words):
    command, *rest = words.split()
    subprocess.run([*nvml.program("counting"), command, "--source", "nvml", *rest], **PIPES)
    run = analyzed("run.csv")
    assert run["energy_joules"] == pytest.approx(nvml.COUNTED_WATTS * run["seconds"], rel=0.07)


def test_a_clock_that_heat_lowers_is_a_share_of_the_modes_ceiling_from_the_start(board):
    root, devfreq = Path(board[-1]), f"{gpu_folder('orin-nano')}/devfreq/17000000.gpu"
    put(root, "/etc/nvpmodel.conf", "< POWER_MODEL ID=1 NAME=25W >\nGPU MAX_FREQ 920000000\n")
    for name in ("cur_freq", "max_freq"):
        put(root, f"{devfreq}/{name}", 612_000_000)
    put(root, "/sys/class/thermal/thermal_zone1/temp", 100_000)
    run = json.loads(jetgauge("record", *board, "--duration", "2", "--json").stdout)
    assert (columns()["gpuFreqPct"], run["limits"][0]["id"]) == ([66.7, 66.7], "heat")
    assert "612 of its rated" not in str(run["limits"])


def test_a_second_recording_keeps_the_first_and_the_users_own_files(board):
    Path("cat.png").write_text("a cat")
    for _ in range(2):
        result = jetgauge("record", *board, "-o", "cat.csv", "--", "sh", "-c", "echo mine > cat.json")
        assert "is kept as cat." in result.stderr
    texts = [path.read_bytes()[:9] for path in Path().glob("cat*")]
    assert [texts.count(text) for text in (b"a cat", b"timestamp", b"mine\n")] == [1, 2, 2]


def test_what_the_command_wrote_to_our_path_is_kept(board):
    jetgauge("record", *board, "-o", "out.csv", "--", "sh", "-c", "echo theirs > out.csv", check=True)
    assert [path.read_text() for path in Path().glob("out.*.csv")] == ["theirs\n"]


@pytest.mark.parametrize("output", ["c.json", "c.csv"])
def test_the_capture_that_is_read_is_not_written(board, output):
    jetgauge("capture", *board[2:], "-o", "c.json", check=True)
    capture = Path("c.json").read_bytes()
    result = jetgauge("record", "--root", "c.json", "-o", output, "--overwrite", "--duration", "1")
    assert (result.returncode, Path("c.json").read_bytes()) == (1, capture)


def test_several_unfinished_files_are_finished_by_the_manuals_command(board):
    for load in (600, 300):
        put(Path(board[-1]), f"{gpu_folder('orin-nano')}/load", load)
        before = unfinished_rows() if Path("logs").exists() else 0
        with running([*JETGAUGE, "record", *board, "--duration", "1h"], **PIPES) as process:
            wait_for(lambda known=before: unfinished_rows() > known)
            process.kill()
    Path("logs/GPUMetrics.unfinished-20200101-000000-1.csv").write_text("timestamp,gpuUtil\n")
    jetgauge(
        "analyze", *Path("logs").glob("*.unfinished-*.csv"), "--output", "logs/GPUMetrics.csv", check=True
    )
    (earlier,) = Path("logs").glob("GPUMetrics.2*.csv")
    assert (columns(earlier)["gpuUtil"][0], columns()["gpuUtil"][0]) == (60, 30)


def test_a_source_that_dies_is_said_to_and_leaves_the_commands_energy_unknown(board):
    put(Path(board[-1]), f"{gpu_folder('orin-nano')}/load", 0)
    with serving(*board) as exporter:
        script = f"sleep 2; kill {exporter.process.pid}; sleep 5"
        result = jetgauge("record", "--source", exporter.url, "--json", "--", "sh", "-c", script)
    run = json.loads(result.stdout)
    assert (run["energy_joules"], run["platform"], run["seconds"] > 7) == (None, "Jetson Orin Nano 8GB", True)
    assert "Cannot reach the exporter" in result.stderr
    assert ("of the command's 7 s" in str(run["notes"]), "changed" in str(run["notes"])) == (True, False)


def test_another_programs_load_is_not_credited_to_the_command():
    with running([*JETGAUGE, "load", "--demo", "memory", "--duration", "1m"], **PIPES) as load:
        load.stderr.readline()
        run = json.loads(jetgauge("record", "--demo", "--json", "--", "sleep", "2").stdout)
    assert (run["verdict"], "Another program" in run["reason"]) == ("undetermined", True)
    assert f"(pid {load.pid})" in str(run["notes"])
    assert analyzed(run["csv"])["verdict"] == "undetermined"


def test_a_program_that_starts_meanwhile_is_named_and_the_commands_own_is_not():
    load = [*JETGAUGE, "load", "--demo", "low", "--duration"]
    with running([*JETGAUGE, "record", "--demo", "--json", "--", *load, "6"], **PIPES) as record:
        wait_for(lambda: "Phase 1" in record.stderr.readline())
        with running([*load, "1m"], **PIPES) as other:
            notes = str(json.loads(record.communicate(timeout=60)[0])["notes"])
    assert (notes.count("(pid "), f"(pid {other.pid})" in notes, "after it had ended" in notes) == (
        1,
        True,
        True,
    )


def test_a_run_that_was_recorded_in_part_wins_no_comparison():
    for name, seconds in (("whole", "0.5"), ("cut", "2")):
        jetgauge("record", "--demo", "--duration", "1", "-o", f"{name}.csv", "--", "sleep", seconds)
    assert analyzed("whole.csv", "cut.csv")["flaws"] == {"after": "was recorded only in part"}


def test_a_program_that_starts_later_and_outlasts_the_command_is_not_credited_to_it(board):
    load = Path(board[-1] + gpu_folder("orin-nano")) / "load"
    load.write_text("0\n")
    jetgauge("record", *board, "-o", "run.csv", "--", "sh", "-c", f"printf 990 1<>{load}; sleep 2")
    run = analyzed("run.csv")
    assert (run["verdict"], "after it had ended" in run["reason"]) == ("undetermined", True)


def test_a_crashed_run_wins_no_comparison():
    for name, script in (("good", "sleep 1"), ("crashed", "exit 139")):
        jetgauge("record", "--demo", "-o", f"{name}.csv", "--", "sh", "-c", script)
    result = analyzed("good.csv", "crashed.csv")
    assert (result["changes"], result["flaws"]) == ({}, {"after": "failed with exit status 139"})
    text = jetgauge("analyze", "good.csv", "crashed.csv", "--report", "both.html").stdout
    assert text.startswith("Warning: crashed.csv failed")
    assert "crashed.csv failed" in Path("both.html").read_text()


@pytest.mark.parametrize("options", [[], ["--json"], ["--report", os.fsdecode(b"r\xe9.html")]])
def test_a_command_and_a_path_that_are_not_utf_8(board, options):
    path, strict = os.fsdecode(b"caf\xe9.csv"), {**os.environ, "PYTHONIOENCODING": "utf-8:strict"}
    jetgauge(
        "record", *board, *options, "-o", path, "--", "true", os.fsdecode(b"\xff"), check=True, env=strict
    )
    assert analyzed(path)["command"] == ["true", "\ufffd"]
    jetgauge("analyze", path, path, *options, check=True, env=strict)


@pytest.mark.parametrize("command", ["record --duration 1", "doctor", "top"])
def test_escape_codes_in_a_platforms_name_reach_no_terminal(command):
    reading = Reading(
        gpus={"0": Gpu(name="A\x1b]0;x\x07", utilization_ratio=0.5)}, sources={"nvml": SourceHealth(True)}
    )
    with Server(parse_address("127.0.0.1:0")) as server:
        server.start(routes(lambda: reading))
        result = jetgauge(*command.split(), "--source", server.url, check=True)
    later = jetgauge("analyze", "logs/GPUMetrics.csv").stdout
    assert ("]0;x" in result.stdout, "\x1b" in result.stdout + result.stderr + later) == (True, False)


@pytest.mark.parametrize("threads", [None, "1", "3"])
def test_the_command_gets_the_users_own_number_of_threads(board, monkeypatch, threads):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", threads or "")
    if not threads:
        monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    done = jetgauge("record", *board, "--", "sh", "-c", "echo ${OPENBLAS_NUM_THREADS-None}")
    assert done.stdout == f"{threads}\n"
