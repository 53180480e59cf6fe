"""`jetgauge serve`, run as users run it."""

import base64
import hashlib
import os
import re
import shutil
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest

from jetgauge.model.metrics import METRICS
from support import nvml
from support.boards import BOARDS, build, drm
from support.exporter import get, serving
from support.processes import jetgauge, require, wait_for


@pytest.fixture
def tree(tmp_path):
    return build("orin-nano", tmp_path)


def linted_names(exporter):
    page = get(f"{exporter.url}/metrics").body
    result = subprocess.run([require("promtool"), "check", "metrics"], input=page, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")
    return set(re.findall(r"^# TYPE (\S+)", page.decode(), re.MULTILINE))


@pytest.mark.once
def test_promtool_finds_nothing_on_any_board_and_every_metric_is_served_somewhere(tmp_path):
    served = set()
    for board in BOARDS:
        with serving("--source", "kernel", "--root", build(board, tmp_path)) as exporter:
            served |= linted_names(exporter)
    with serving(program=nvml.program("h100", "h100")) as exporter:
        wait_for(lambda: "gpu_activity_ratio{gpu=0,unit=sm}" in exporter.metrics())
        served |= linted_names(exporter)
    root = drm.machine(tmp_path, drm.radeon_rx(), {"/proc/uptime": "70.00 1.00", "/proc/50/cgroup": "a" * 64})
    drm.open_gpu(root, 50, "game", drm.fdinfo("amdgpu", 1, drm.AMD_ADDRESS))
    with serving("--root", root) as exporter:
        wait_for(lambda: "process_cpu_utilization_ratio{gpu=0,process=game}" in exporter.metrics())
        served |= linted_names(exporter)
    assert served == {metric.name for metric in METRICS}


def test_thor_takes_its_clock_from_the_kernel_and_its_load_from_nvml(tmp_path):
    with serving("--root", build("thor", tmp_path), program=nvml.program("thor")) as exporter:
        assert wait_for(lambda: exporter.metrics().get("gpu_utilization_ratio{gpu=0}")) == 0.4
        metrics = exporter.metrics()
    assert metrics["gpu_frequency_hertz{gpu=0}"] == 945e6
    assert metrics["board_power_watts"] == 87.4


@pytest.mark.once
def test_health_fails_and_series_go_while_the_data_is_stale(tree, tmp_path):
    with serving("--source", "kernel", "--root", tree) as exporter:
        assert (exporter.health(), exporter.metrics()["board_power_watts"]) == (200, 12)
        shutil.move(str(tree), tmp_path / "away")
        wait_for(lambda: exporter.health() == 503, 15)
        assert exporter.metrics()["source_up{source=kernel}"] == 0
        assert "board_power_watts" not in exporter.metrics()
        assert [name for name in exporter.metrics() if "module=Jetson Orin Nano 8GB" in name]
        shutil.move(str(tmp_path / "away"), tree)
        assert wait_for(lambda: exporter.metrics().get("board_power_watts"), 15) == 12
        assert exporter.health() == 200


def test_the_page_may_be_framed_and_runs_only_its_own_script(tree):
    with serving("--root", tree) as exporter:
        page = get(exporter.url)
        everything = b"".join(get(exporter.url + path).body for path in ("/reading", "/metrics", "/healthz"))
    policy = page.headers["Content-Security-Policy"]
    script = page.body.partition(b"<script>")[2].partition(b"</script>")[0]
    assert f"script-src 'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}';" in policy
    assert "frame-ancestors" not in policy
    assert page.headers["X-Frame-Options"] is None
    assert b"Orin Nano" in everything
    assert b"1421999999999" not in everything  # the serial number


def test_credentials_guard_every_path_but_health(tree, tmp_path):
    (tmp_path / "token").write_text("s3cret\n")
    settings = {"JETGAUGE_BEARER_TOKEN_FILE": str(tmp_path / "token"), "JETGAUGE_TLS_CERT": ""}
    with serving("--root", tree, env={**os.environ, **settings}) as exporter:
        statuses = [get(exporter.url + path).status for path in ("/", "/metrics", "/reading", "/healthz")]
        assert statuses == [401, 401, 401, 200]
        assert {get(exporter.url + path).status for path in ("/gauges", "/history", "/GPUMetrics.csv")} == {
            401
        }
        assert psutil.Process(exporter.process.pid).children() == []  # a refused request starts no work
        assert get(f"{exporter.url}/metrics", {"Authorization": "Bearer s3cret"}).status == 200
        assert "unencrypted" in exporter.log()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_cleanly_with_a_client_still_connected(tree, number):
    with serving("--root", tree) as exporter:
        address = urlsplit(exporter.url)
        with socket.create_connection((address.hostname, address.port)):
            exporter.process.send_signal(number)
            assert exporter.process.wait(10) == 0
        assert exporter.log().splitlines()[1:] == ["Stopped."]


def test_a_port_in_use_gives_one_line():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        result = jetgauge("serve", "--listen", f"127.0.0.1:{holder.getsockname()[1]}")
    assert result.returncode == 1
    assert re.fullmatch(r"Error: Cannot listen on .* in use.*--listen.*\n", result.stderr)


@pytest.mark.parametrize(
    "arguments",
    [("--listen", "nowhere"), ("--tls-cert", __file__), ("--interval", "1ms"), ("--interval", "15s")],
)
def test_wrong_usage(arguments):
    result = jetgauge("serve", "--listen", "127.0.0.1:0", *arguments)
    assert result.returncode == 2
    assert arguments[0] in result.stderr


def test_the_demo_says_that_it_is_simulated(tmp_path):
    with serving("--demo", env={**os.environ, "JETGAUGE_DEMO_ROOT": str(tmp_path / "demo")}) as exporter:
        (info,) = (name for name in exporter.metrics() if name.startswith("board_info"))
    assert "simulated=true" in info
