"""The jtop source, against the real service over synthetic trees."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from importlib.metadata import version as installed_version

import psutil
import pytest

from jetgauge.sources.jtop import JtopSource
from jetgauge.sources.source import SourceAbsentError, SourceError
from support.boards import build, gpu_folder, put, read
from support.exporter import serving
from support.jtop import VERSIONS, client_environment, jtop_service
from support.processes import running, wait_for

LOAD, UP = "gpu_utilization_ratio{gpu=0}", "source_up{source=jtop}"
OWN_VERSION = ".".join(installed_version("jetson-stats").split(".")[:2])
# What jtop gets wrong, does not read, or reads only on an arm64 host; and what depends on the moment.
NOT_COMPARED = (
    "board_energy_age",
    "gpu_frequency_mode_max",
    *("memory_bandwidth_", "memory_frequency_max", "memory_largest_", "engine_"),
    *("memory_available", "temperature_throttle", "temperature_critical", "thermal_", "overcurrent_"),
    *("board_info", "gpu_info", "clocks_pinned"),
    *("gpu_frequency_top", "gpu_frequency_rated", "memory_frequency_rated"),
    *("source_", "gpu_busy_", "gpu_observed_", "rail_energy_", "board_energy_"),
)


@pytest.fixture
def tree(tmp_path):
    return build("agx-orin", tmp_path)


@pytest.fixture
def service(tree):
    with jtop_service(tree, OWN_VERSION) as service:
        yield service


def give_gpu_memory_to_this_process(tree):
    """Beside one that has ended, for which jtop has no figures."""
    table = (
        f"CLIENT PROCESS PID SIZE\nuser  pytest {os.getpid()} 2048K\nuser  ended 4194305 0K\ntotal  2048K\n"
    )
    for name in ("clients", "maps"):
        put(tree, f"/sys/kernel/debug/nvmap/iovmm/{name}", table)


def metrics_once_up(exporter):
    return wait_for(lambda: (metrics := exporter.metrics()).get(UP) and metrics, what="jtop's figures")


@pytest.mark.parametrize("version", VERSIONS)
def test_right_values_are_served_and_wrong_ones_are_not(tree, tmp_path, version):
    give_gpu_memory_to_this_process(tree)
    client = {**client_environment(version, tmp_path / "client"), "LC_ALL": "fr_FR.UTF-8"}
    with jtop_service(tree, version, "MAXN"), serving(
        "--source", "jtop", "--root", tree, env=client
    ) as exporter:
        metrics = metrics_once_up(exporter)
        put(tree, f"{gpu_folder('agx-orin')}/load", 999)
        wait_for(lambda: exporter.metrics().get(LOAD) == 0.999)
        assert wait_for(lambda: exporter.metrics()["gpu_busy_seconds_total{gpu=0}"]) > 0
    expected = {
        LOAD: 0.5,
        "gpu_frequency_hertz{gpu=0}": 816e6,
        "gpu_frequency_max_hertz{gpu=0}": 1300.5e6,
        "gpu_memory_used_bytes{gpu=0}": 2048 * 1024,
        "process_gpu_memory_bytes{gpu=0,process=pytest}": 2048 * 1024,
        "cpu_frequency_hertz{cpu=11}": 1497.6e6,
        "memory_used_bytes": 1_500_000 * 1024,
        "memory_frequency_hertz": 3199e6,
        "temperature_celsius{sensor=gpu}": 52.25,
        "rail_power_watts{rail=VDD_GPU_SOC}": 16.0,
        "board_power_watts": 16.0 + 3.2 + 6.0,  # jtop says 26.2
        "fan_pwm_ratio{fan=pwmfan}": 0.4,
        "fan_speed_rpm{fan=pwmfan}": 1800,
        "power_mode_info{mode=MAXN}": 1,
        "temperature_celsius{sensor=cv0}": None,  # jtop says -256
        "memory_bandwidth_utilization_ratio": None,  # jtop says 0, at a true 0.3
        "cpu_utilization_ratio{cpu=0}": None,  # jtop gives the mean since boot, and then 0 of everything
        "engine_active{engine=nvdec}": None,  # 7.2 calls it on
        "engine_frequency_hertz{engine=nvenc}": 793.6e6 if version == "4.3" else None,
    }
    assert {name: metrics.get(name) for name in expected} == expected


@pytest.mark.once
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("board", ["nano", "xavier-nx", "orin-nano", "agx-orin"])
def test_kernel_and_jtop_agree(tmp_path, board, version):
    tree = build(board, tmp_path)
    give_gpu_memory_to_this_process(tree)
    with serving("--source", "kernel", "--root", tree) as exporter:
        kernel, mode = exporter.metrics(), exporter.reading()["board"]["power_mode"]
    client = client_environment(version, tmp_path / "client")
    with jtop_service(tree, version, mode), serving(
        "--source", "jtop", "--root", tree, env=client
    ) as exporter:
        jtop = metrics_once_up(exporter)

    def compared(metrics):
        return {name: value for name, value in metrics.items() if not name.startswith(NOT_COMPARED)}

    if (board, version) == (
        "orin-nano",
        "4.3",
    ):  # it shows the clock only beside an activity file that it knows
        del kernel["memory_frequency_hertz"]
    assert len(compared(kernel)) > 40
    assert compared(jtop).keys() == compared(kernel).keys()
    assert compared(jtop) == pytest.approx(compared(kernel), rel=1e-5)
    engines = {name: value for name, value in jtop.items() if name.startswith("engine_")}
    assert engines.items() <= kernel.items()


@pytest.mark.parametrize(("fault", "cure"), [("kill", "start"), ("stop", "start"), ("hang", "resume")])
def test_values_go_with_the_service_and_return_with_it(service, fault, cure):
    with serving("--source", "jtop", "--root", service.tree) as exporter:
        metrics_once_up(exporter)
        getattr(service, fault)()
        wait_for(lambda: exporter.health() == 503, 10)
        metrics = exporter.metrics()
        assert metrics[UP] == 0
        assert {name.partition("{")[0] for name in metrics} == {
            "board_info",
            "build_info",
            "source_up",
            "source_age_seconds",
        }
        assert "systemctl" in exporter.reading()["sources"]["jtop"]["fix"]
        put(service.tree, f"{gpu_folder('agx-orin')}/load", 250)
        getattr(service, cure)()
        wait_for(lambda: exporter.metrics().get(LOAD) == 0.25, 15)
        assert exporter.health() == 200
        assert "Traceback" not in exporter.log()


def test_a_hung_service_neither_piles_up_threads_nor_delays_the_exit(service):
    with serving("--source", "jtop", "--root", service.tree) as exporter:
        metrics_once_up(exporter)
        service.hang()
        wait_for(lambda: exporter.health() == 503, 10)
        time.sleep(2)  # the next attempt is now under way
        process = psutil.Process(exporter.process.pid)
        threads = process.num_threads()
        time.sleep(4)
        assert process.num_threads() <= threads
        exporter.process.send_signal(signal.SIGTERM)
        assert exporter.process.wait(10) == 0


@pytest.mark.parametrize(("as_root", "sources"), [(True, {"kernel"}), (False, {"kernel", "jtop"})])
def test_auto_wakes_the_service_only_if_it_can_add_something(tmp_path, as_root, sources):
    tree = build("agx-orin", tmp_path, as_root=as_root)
    with jtop_service(tree, OWN_VERSION):
        assert set(read(tree, "auto").sources) == sources


@pytest.mark.parametrize("member", ["_load_jetson_libraries", "_get_configuration", "gpu"])
def test_a_client_release_that_is_built_otherwise_is_named(service, monkeypatch, member):
    from jetgauge.sources.jtop.client import jtop

    monkeypatch.delattr(jtop.jtop, member)
    with closing(JtopSource(service.tree)) as source, pytest.raises(SourceError, match="upgrade jetgauge"):
        source.read()


def test_a_service_of_another_version_costs_only_that_source_and_the_fix_is_named(tmp_path):
    tree = build("agx-orin", tmp_path, as_root=False)
    other = next(version for version in VERSIONS if version != OWN_VERSION)
    with jtop_service(tree, other) as service, serving("--root", tree) as exporter:
        wait_for(lambda: f"pip install jetson-stats=={other}." in exporter.log(), what="the advice")
        metrics = exporter.metrics()
        assert (metrics[UP], metrics[LOAD], exporter.health()) == (0, 0.5, 200)
        service.restart(OWN_VERSION)
        metrics_once_up(exporter)


def test_it_shares_the_service_with_an_ordinary_client(service):
    script = (
        "import jtop\nwith jtop.jtop(0.5) as board:\n"
        "    while board.ok(): print(board.gpu['gpu']['status']['load'], flush=True)"
    )
    with running(service.inside(sys.executable, "-c", script), stdout=subprocess.PIPE, text=True) as other:
        assert other.stdout.readline() == "50.0\n"
        with serving("--source", "jtop", "--root", service.tree) as exporter:
            metrics_once_up(exporter)
            put(service.tree, f"{gpu_folder('agx-orin')}/load", 250)
            assert "25.0\n" in other.stdout
            wait_for(lambda: exporter.metrics().get(LOAD) == 0.25)


def test_no_service_is_absent_until_it_starts(service):
    service.stop()
    with closing(JtopSource(service.tree)) as source:
        with pytest.raises(SourceAbsentError, match="--source kernel"):
            source.read()
        service.socket.mkdir()
        with pytest.raises(SourceError, match="Docker makes a folder"):
            source.read()
    with serving("--source", "jtop", "--root", service.tree) as exporter:
        assert exporter.health() == 503
        service.start()
        assert metrics_once_up(exporter)[LOAD] == 0.5


def test_a_socket_that_this_user_cannot_open_or_trust_is_not_touched(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "run/jtop.sock"))
        monkeypatch.setattr(os, "access", lambda *_: False)  # root may open anything
        with pytest.raises(SourceError, match="usermod -aG jtop"):
            JtopSource(tmp_path).read()
        if os.geteuid() == 0:
            os.chown(tmp_path / "run/jtop.sock", 1234, 1234)
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        with pytest.raises(SourceError, match="does not belong to root"):
            JtopSource(tmp_path).read()
