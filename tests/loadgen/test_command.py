"""`jetgauge load`, `jetgauge bench` and stressGPU.py, as processes."""

import json
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import pytest
from click.testing import CliRunner

from jetgauge.cli.load import load as load_command
from jetgauge.loadgen.profile import load_profile
from jetgauge.loadgen.safety import BLIND_SECONDS
from jetgauge.model.reading import Board, Reading
from jetgauge.runs import bench
from jetgauge.sampling.sampler import open_sampler
from jetgauge.sources.simulated import model
from jetgauge.views.bench import plot_roofline, render_peaks
from support import boards
from support.exporter import parse_metrics
from support.loads import Readings, reasons, require_gpu
from support.processes import JETGAUGE, REPOSITORY, free_port, jetgauge, require, running, wait_for
from support.prometheus import prometheus, query, scraping

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
STRESS = [sys.executable, REPOSITORY / "scripts/stressGPU.py"]


@pytest.fixture(params=["demo", "gpu"])
def place(request):
    """The options that put a run on the simulated board, or on a real GPU."""
    if request.param == "gpu":
        require_gpu()
    return ["--demo"] if request.param == "demo" else []


def test_a_demo_says_so_and_invents_no_rate():
    done = jetgauge("load", "lab", "--demo", "--duration", "0.5", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["ok"], result["simulated"]) == (0, True, True)
    assert result["platform"].endswith("(simulated)")
    assert done.stderr.splitlines() == ["Phase 1 of 2: idle, 0.3 s", "Phase 2 of 2: medium, 0.2 s"]
    measured = ("operations_per_second", "bytes_per_second", "operations_per_joule", "busy_ratio", "errors")
    assert {phase[field] for phase in result["phases"] for field in measured} == {None}


def test_a_demo_loads_the_simulated_board_until_it_is_killed():
    with open_sampler(demo=True) as sampler, running([*JETGAUGE, "load", "low", "--demo"], **PIPES) as load:
        wait_for(lambda: abs(sampler.latest().gpus["0"].utilization_ratio - 0.3) < 0.05, what="the load")
        load.kill()
        wait_for(lambda: sampler.latest().gpus["0"].utilization_ratio == 0, what="the board to rest")


@pytest.mark.parametrize("command", [["load", "lab"], ["bench"]])
def test_with_no_gpu_it_fails_at_once_and_never_uses_the_cpu(command, tmp_path):
    done = jetgauge(*command, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}, cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert done.stderr.startswith("Error: No usable GPU: ")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_a_partial_result(place, number):
    with running([*JETGAUGE, "load", "high", "--duration", "10m", "--json", *place], **PIPES) as load:
        assert load.stderr.readline().startswith("Phase 1 of 1")
        load.send_signal(number)
        output, errors = load.communicate(timeout=60)
    result = json.loads(output)
    assert (load.returncode, result["ok"], result["phases"][0]["name"]) == (1, False, "high")
    assert [line[:20] for line in errors.splitlines()] == ["FAILED (interrupted)"]


def test_a_terminal_gets_live_progress_in_which_a_name_stays_text(place):
    ours, theirs = pty.openpty()
    profile = '[[phase]]\nname = "[bold]mine"\nworkload = "fma"\nduration = 600\n'
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": theirs, "text": True}
    with running([*JETGAUGE, "load", "-", *place], env={**os.environ, "TERM": "xterm"}, **options) as load:
        os.close(theirs)
        load.stdin.write(profile)
        load.stdin.close()
        shown = b""
        while b"Phase 1 of 1: [bold]mine  1" not in shown and b" W " not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"[bold]mine" in shown
    assert b"/600 s" in shown


@pytest.mark.once
def test_prometheus_sees_the_whole_run(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    command = [
        *JETGAUGE,
        "load",
        "lab",
        "--demo",
        "--duration",
        4,
        "--listen",
        address,
        "--wait-for-scrape",
        90,
    ]
    with running(command, **PIPES) as load, prometheus(tmp_path, scraping(address, interval="200ms")) as url:
        assert load.wait(120) == 0
        wait_for(lambda: query(url, "last_over_time(jetgauge_load_end_time_seconds[5m])"), what="the end")
        phases = query(url, "last_over_time(jetgauge_load_phase_info[5m])")
        assert {(each["metric"]["profile"], each["metric"]["phase"]) for each in phases} == {
            ("lab", "idle"),
            ("lab", "medium"),
        }
        assert query(url, "max_over_time(jetgauge_load_target_ratio[5m])")[0]["value"][1] == "0.9"
        assert query(url, "last_over_time(jetgauge_load_operations_total[5m])") == []


def test_metrics_count_real_work_and_pass_promtool():
    with running([*JETGAUGE, "load", "cpu", "--listen", "0", "--wait-for-scrape", "60"], **PIPES) as load:
        url = load.stderr.readline().split()[-1]

        def scrape():
            with urllib.request.urlopen(url, timeout=30) as response:
                return response.read().decode()

        assert "start_time" not in scrape()
        text = wait_for(lambda: next((text for text in [scrape()] if "operations_total" in text), None))
    assert 'jetgauge_load_errors_total{workload="cpu"} 0.0' in text
    assert len(parse_metrics(text)) == 5
    subprocess.run([require("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_a_port_in_use_is_reported_before_any_load():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = jetgauge("load", "low", "--demo", "--listen", taken.getsockname()[1])
    assert (done.returncode, "port is in use" in done.stderr, "Phase" in done.stderr) == (1, True, False)


def test_a_printed_built_in_runs_as_a_file(tmp_path):
    (tmp_path / "pulse.toml").write_text(jetgauge("load", "pulse", "--print").stdout)
    assert load_profile(str(tmp_path / "pulse.toml")) == load_profile("pulse")
    assert "matmul-int8" in jetgauge("load", "--list").stdout


@pytest.mark.parametrize(
    "arguments",
    ["load", "load low --detach", "load low --wait-for-scrape 5", "bench --model 8", "bench -o a.svg"],
)
def test_wrong_usage(arguments):
    assert jetgauge(*arguments.split(), "--demo").returncode == 2


def test_the_script_takes_a_duration_and_an_intensity(place):
    done = subprocess.run([*STRESS, "--duration", "0.5", "--intensity", "Low", *place], **PIPES)
    assert (done.returncode, "target 30.0%" in done.stdout) == (0, True), done.stderr


def test_a_demo_bench_has_rated_figures_only(tmp_path):
    done = jetgauge("bench", "--demo", "--json", "--model", "8B", "--model", "20 GB", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (done.returncode, result["simulated"], result["peaks"]) == (0, True, [])
    small, large = result["models"]
    assert (small["rated_tokens_per_second"], small["tokens_per_second"]) == (pytest.approx(25.592), None)
    assert (small["fits_in_memory"], large["fits_in_memory"]) == (True, False)
    assert (tmp_path / "logs/demo/roofline.png").read_bytes().startswith(b"\x89PNG")


def test_bench_measures_what_the_chip_allows(device, monkeypatch):
    monkeypatch.setitem(bench._WARM_UP_SECONDS, False, 0.1)
    monkeypatch.setattr("jetgauge.loadgen.phase.BUSY_TOLERANCE", 1)  # for a crowded machine
    device.capability = 72
    board = Readings(Reading(board=Board(module="Jetson Xavier NX"), board_power_watts=10))
    result = bench.measure_peaks(
        board, device, 0.2, [bench.LanguageModel("small", 1e9)], threading.Event(), lambda name: None
    )
    assert (reasons(result), len(result.peaks), len(result.notes)) == ([], 10, 2)
    best = max(result.peak(name).bytes_per_second for name in ("read", "copy", "triad"))
    assert result.models[0].tokens_per_second == best / 1e9
    assert "Of rated" in render_peaks(result)
    legend = [text.get_text() for text in plot_roofline(result).axes[0].get_legend().get_texts()]
    assert (len(legend), legend[-1]) == (6, "rated, fastest mode: 852 GFLOP/s fp32, 59.7 GB/s")


def test_a_wrong_result_reaches_the_exit_status(emulated, monkeypatch, tmp_path):
    monkeypatch.setattr("jetgauge.loadgen.gpu.Device", lambda: emulated)
    monkeypatch.setattr("jetgauge.loadgen.gpu.fma._ITERATIONS", 7)  # so the reference and the kernel differ
    root = boards.build("orin-nano", tmp_path)
    done = CliRunner().invoke(load_command, ["high", "--source=kernel", f"--root={root}"])
    assert (done.exit_code, "FAILED (wrong-results)" in done.output) == (1, True)


def test_a_closed_error_pipe_costs_neither_the_result_nor_the_exit_status(tmp_path):
    command = [*JETGAUGE, "load", "low", "--demo", "--duration", "1", "--json"]
    environment = {**os.environ, "JETGAUGE_DEMO_ROOT": str(tmp_path / "board")}
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        process.stderr.close()
        assert json.load(process.stdout)["phases"]
        assert process.wait(60) == 0


@pytest.mark.parametrize("command", ["load cpu --duration 1", "lab", "bench", "doctor --load"])
@pytest.mark.parametrize("source", ["url", "capture", "copy"])
def test_a_load_is_refused_while_the_figures_would_be_another_machines(tmp_path, command, source):
    root = boards.build("orin-nano", tmp_path)
    jetgauge("capture", "--root", root, "-o", "c.json", check=True)
    boards.put(root, "/proc/uptime", "12.50 40.00")
    options = {
        "url": ["--source", "http://127.0.0.1:1"],
        "capture": ["--root", "c.json"],
        "copy": ["--root", root],
    }
    result = jetgauge(*command.split(), *options[source])
    assert (result.returncode, result.stdout, "does not show this machine" in result.stderr) == (1, "", True)


def test_a_hang_up_keeps_the_result_and_the_files():
    command = [*JETGAUGE, "load", "low", "--demo", "--json", "-o", "run.csv", "--report", "run.html"]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        time.sleep(1.5)
        for _ in range(2):  # from the shell, and from the kernel
            process.send_signal(signal.SIGHUP)
            time.sleep(0.02)
        result = json.loads(process.communicate(timeout=60)[0])
    saved = json.loads(jetgauge("analyze", "run.csv", "--json").stdout)
    assert (process.returncode, result["failures"][0]["reason"]) == (1, "interrupted")
    assert [saved[key] for key in ("exit_status", "energy_joules")] == [1, result["energy_joules"]]
    assert "jetgauge load low" in Path("run.html").read_text()


@pytest.mark.once
def test_a_suspended_load_goes_on_where_it_was():
    command = [*JETGAUGE, "load", "low", "--demo", "--duration", "3", "--json"]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        time.sleep(1)
        process.send_signal(signal.SIGSTOP)
        time.sleep(BLIND_SECONDS + 1)
        process.send_signal(signal.SIGCONT)
        result = json.loads(process.communicate(timeout=60)[0])
    assert (result["failures"], result["phases"][0]["seconds"]) == ([], pytest.approx(3, abs=0.5))
    assert "suspended for 11 s" in str(result["notes"])


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
@pytest.mark.parametrize(
    "command",
    ["load low --duration 0.3 --listen 127.0.0.1:0", pytest.param("doctor --load", marks=pytest.mark.once)],
)
def test_an_unwritable_standard_error_stops_nothing(command, redirection):
    script = f"{shlex.join(JETGAUGE)} {command} --demo --json {redirection}"
    assert json.loads(subprocess.check_output(["sh", "-c", script]))["simulated"]


def test_a_brief_loads_energy_is_what_the_simulated_board_drew(monkeypatch):
    monkeypatch.setattr(model, "POWER_LAG_SECONDS", 1e-6)  # here only, so this is the power without its lag
    board, joules = model.OrinNano(), 0.0
    for _ in range(25):
        board.advance(0.04, 1, 0.02)
        joules += 0.04 * board.input_watts
    # A crowded machine may hold up the simulation. One reading a second would be 8% short in every try.
    tries = (jetgauge("load", "compute", "--demo", "--duration", 1, "--json") for _ in range(5))
    assert any(json.loads(done.stdout)["energy_joules"] == pytest.approx(joules, rel=0.04) for done in tries)
