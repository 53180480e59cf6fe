"""The compose commands that the README gives, on a real engine with stand-in base images."""

import csv
import json
import os
import re
import ssl
import statistics
import time
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from support import boards
from support.certificates import self_signed
from support.compose import Project, configuration, fresh_copy, host_mounts, services
from support.docker import STAND_IN
from support.exporter import get, page_state, parse_metrics
from support.jtop import jtop_service
from support.processes import REPOSITORY, wait_for
from support.prometheus import query

pytestmark = [pytest.mark.once, pytest.mark.timeout(1200)]  # the first test builds the images

STUDENT = 4242
SERVERS = ["exporter", "prometheus"]
MAY_WRITE = "import os, sys; print(os.access(sys.argv[1], os.W_OK))"
JTOP_UP = "source_up{source=jtop}"


@pytest.fixture
def checkout(tmp_path):
    folder = fresh_copy(tmp_path / "checkout")
    for name in "logs", "reflection.txt":
        os.chown(folder / name, STUDENT, STUDENT)
    return folder


@pytest.fixture
def tree(tmp_path):
    return boards.build("orin-nano", tmp_path)


def moved_under(root, overlays, chosen):
    """An overlay that keeps the mounts as they are, but for taking the chosen system paths from `root`."""
    config, moved = configuration(*overlays), {"services": {}, "volumes": {}}
    for name in config["services"]:
        binds = []
        for path, mount in host_mounts(config, name).items():
            if chosen(path) and mount["type"] == "bind":
                binds.append({**mount, "source": f"{root}{path}", "bind": {"create_host_path": False}})
            elif chosen(path):
                moved["volumes"][mount["source"]] = {"driver_opts": {"device": f"{root}{path}"}}
        moved["services"][name] = {"volumes": binds}
    (root / "overlay.json").write_text(json.dumps(moved))
    return root / "overlay.json"


def on_board(engine, checkout, tree, *overlays, real=(), **settings):
    def is_the_boards(path):
        return not path.startswith(str(REPOSITORY)) and path not in ("/etc/localtime", *real)

    return Project(engine, checkout, *overlays, moved_under(tree, overlays, is_the_boards), **settings)


def forget(engine, *tags):
    """As in a fresh clone, `up` then has to build these images. Their layers stay, so that it is quick."""
    for tag in tags:
        engine.api.images.remove(tag, noprune=True)


def metrics(project):
    return parse_metrics(get(f"{project.exporter_url}/metrics").body.decode())


def wait_for_metric(project, name, value):
    wait_for(lambda: metrics(project).get(name) == value, 60, f"{name} to be {value}")


def column(path, name):
    return [float(row[name]) for row in csv.DictReader(path.read_text().splitlines())]


def assert_the_students(*paths):
    assert {(path.stat().st_uid, path.stat().st_gid) for path in paths} == {(STUDENT, STUDENT)}


def assert_the_labs_files(folder):
    idle, load = folder / "GPUMetrics.csv", folder / "GPUMetricsLoad.csv"
    for path in idle, load:
        assert path.read_text().startswith("timestamp,gpuUtil,gpuFreq,gpuFreqPct\n")
        assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
        assert json.loads(path.with_suffix(".json").read_text())
    assert 26 <= len(column(idle, "gpuUtil")) <= 31
    assert max(column(idle, "gpuUtil")) < 2
    busy = [share for share in column(load, "gpuUtil") if share > 50]
    assert 18 <= len(busy) <= 22
    assert statistics.median(busy) == pytest.approx(90, abs=3)
    assert "simulated" in (folder / "GPUReport.html").read_text()
    assert_the_students(folder, *folder.iterdir())


def test_the_demo_from_up_to_report(engine, checkout, tmp_path, version):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/localtime").symlink_to("/usr/share/zoneinfo/Asia/Tokyo")
    in_tokyo = moved_under(tmp_path, [], lambda path: path == "/etc/localtime")
    compose = Project(engine, checkout, "compose.demo.yaml", in_tokyo, version=version)
    report = checkout / "logs/demo/GPUMetrics.csv"

    forget(engine, "jetgauge-demo", "jetgauge-demo-loadgen")
    with compose.attached("up") as printed:
        wait_for(lambda: re.search(r"results-1.* exited with code", printed()), 600, "the lab's end")
        assert compose.container("results").attrs["State"]["ExitCode"] == 0
        assert sorted(compose("ps", "--services", "--status=running").stdout.split()) == SERVERS
        assert query(compose.prometheus_url, "jetgauge:last_seen:timestamp_seconds")  # the rules are loaded
        assert query(compose.prometheus_url, "jetgauge_board_info")
        output = printed()
    assert "Nothing has scraped" not in output
    assert re.search(r"results-1 .*Verdict", output)
    assert re.search(r"results-1 .*logs/demo", output)
    assert_the_labs_files(report.parent)
    assert (checkout / "reflection.txt").read_text() == (REPOSITORY / "reflection.txt").read_text()
    loadgen = compose.container("loadgen")

    compose("run", "--rm", "report")
    seconds, busy = column(report, "timestamp"), column(report, "gpuUtil")
    assert report.read_text().startswith("timestamp,gpuUtil,gpuFreq,gpuFreqPct\n")
    assert 48 <= seconds[-1] <= 56
    assert max(share for at, share in zip(seconds, busy) if at < 27) < 2
    assert statistics.mean(share for at, share in zip(seconds, busy) if 35 < at < 47) == pytest.approx(
        90, abs=3
    )
    assert_the_students(report, report.with_suffix(".png"))

    started = time.time()
    compose("run", "--rm", "loadgen", "low", "--duration", "12")
    assert query(compose.prometheus_url, 'last_over_time(jetgauge_load_phase_info{profile="low"}[2m])')
    compose("run", "--rm", "report")
    assert statistics.median(column(report, "gpuUtil")) == pytest.approx(30, abs=4)
    assert len(list(report.parent.glob("GPUMetrics.*csv"))) == 3  # the earlier two were moved aside
    loadgen.reload()
    assert (loadgen.status, loadgen.attrs["RestartCount"]) == ("exited", 0)

    compose("down")  # the report starts Prometheus again, and its data is still there
    clock = [datetime.fromtimestamp(started + offset, timezone(timedelta(hours=9))) for offset in (-15, -7)]
    start, end = (f"{moment:%Y-%m-%d %H:%M:%S}" for moment in clock)
    compose("run", "--rm", "report", "--start", start, "--end", end, "--output", "logs/range.csv")
    assert 6 <= column(checkout / "logs/range.csv", "timestamp")[-1] <= 8


def test_each_up_on_a_board_leaves_its_own_run_and_fills_only_the_blanks(engine, checkout, tree, version):
    """The load is short, and simulated for want of a GPU. The exporter reads the tree as a board."""
    short = {"services": {"loadgen": {"command": ["lab", "--demo", "--duration=10"]}}}
    (checkout / "short.json").write_text(json.dumps(short))
    compose = on_board(engine, checkout, tree, version=version)
    compose.environment["COMPOSE_FILE"] += ":short.json"
    reflection = checkout / "reflection.txt"
    reflection.write_text(reflection.read_text() + "My own words.\n")
    for percent in 20, 40:
        boards.put(tree, boards.gpu_folder("orin-nano") + "/load", percent * 10)
        compose("up", "--detach")
        assert compose.container("results").wait()["StatusCode"] == 0
        for name in "GPUMetrics.csv", "GPUMetricsLoad.csv":
            assert statistics.median(column(checkout / "logs" / name, "gpuUtil")) == pytest.approx(percent)
    assert "Platform: Jetson Orin Nano 8GB" in reflection.read_text()
    assert "Idle average GPU utilization: 20" in reflection.read_text()
    assert reflection.read_text().endswith("My own words.\n")
    assert_the_students(reflection, checkout / "logs/GPUReport.html")


def test_every_command_runs_with_only_docker(engine, checkout, version):
    compose = Project(engine, checkout, "compose.demo.yaml", version=version)
    forget(engine, "jetgauge-demo-commands")

    def jetgauge(*arguments):
        return compose("run", "--rm", "jetgauge", *arguments).stdout

    assert "capture" in jetgauge()
    jetgauge("lab", "--contrast", "--duration", "3")
    assert json.loads(jetgauge("doctor", "--load", "--json"))["under_load"]["gpu_hertz"] > 0
    jetgauge("bench", "--duration", "0.2")
    assert "(simulated)" in jetgauge("top", "--once")
    assert "Verdict" in jetgauge("analyze", "logs/demo/GPUMetricsCompute.csv")
    jetgauge("capture")
    names = ["demo/GPUMetricsMemory.csv", "demo/GPUReport.html", "demo/roofline.png", "jetgauge-capture.json"]
    assert_the_students(*(checkout / "logs" / name for name in names))


def test_the_commands_read_the_board_and_write_only_results(engine, checkout, tree, version):
    (tree / "sys/kernel/debug").chmod(0o700)
    os.chown(checkout, STUDENT, STUDENT)
    compose = on_board(engine, checkout, tree, version=version)

    def jetgauge(*arguments, **options):
        return compose("run", "--rm", f"--volume={tree}/sys:/sys:ro", "jetgauge", *arguments, **options)

    def board_of(*options):
        return json.loads(jetgauge("top", "--json", *options).stdout)

    here = board_of()
    assert here["board"]["module"] == "Jetson Orin Nano 8GB"
    assert here["board"]["power_mode"] == "25W"
    assert here["memory"]["bandwidth_ratio"] == pytest.approx(0.4)  # lent by the exporter
    findings = {
        finding["id"] for finding in json.loads(jetgauge("doctor", "--load", "--json").stdout)["findings"]
    }
    assert findings & {"cuda-unusable", "wrong-jetpack-setting"} == {"cuda-unusable"}  # it tried the GPU
    assert "No usable GPU" in jetgauge("lab", check=False).stderr
    assert board_of("--demo")["board"]["simulated"]
    assert len(board_of(compose.exporter_url)) == 1

    jetgauge("capture")
    captured = board_of("--root", "logs/jetgauge-capture.json")
    assert captured["memory"]["bandwidth_ratio"] == pytest.approx(0.4)  # which only root could read

    refused = jetgauge("record", "--duration=1", "--output=beside-the-source.csv", check=False)
    assert (refused.returncode, "Read-only file system" in refused.stderr) == (1, True)
    assert "No such command" in jetgauge("tpo", check=False).stderr


@pytest.mark.parametrize(("jetpack", "version"), [("6", "oldest"), ("6", "newest"), ("7.2", "newest")])
def test_the_fleet_form_reads_the_board_through_its_mounts(engine, checkout, tree, jetpack, version):
    compose = on_board(engine, checkout, tree, version=version, JETPACK=jetpack)
    compose("up", "--build", "--detach", "exporter")  # the engine may hold an image of older source
    assert compose("ps", "--all", "--services").stdout.split() == ["exporter"]

    wait_for_metric(compose, "gpu_utilization_ratio{gpu=0}", 0.75)
    served = metrics(compose)
    assert served["memory_bandwidth_utilization_ratio"] == pytest.approx(0.4)  # debugfs
    assert served["container_gpu_memory_bytes{container_id=c0ffee123456,gpu=0}"] == 400_000 * 1024  # /proc
    assert served["power_mode_info{mode=25W}"] == 1
    identity = next(name for name in served if name.startswith("board_info"))
    assert "l4t=36.4.3" in identity
    assert "module=Jetson Orin Nano 8GB" in identity  # the firmware's device tree
    wait_for(lambda: page_state(f"{compose.exporter_url}/gauges")["verdicts"][0]["verdict"], what="a verdict")
    assert get(f"{compose.exporter_url}/GPUMetrics.csv").body.startswith(b"timestamp,gpuUtil,")

    boards.put(tree, "/var/lib/nvpmodel/status", "pmode:0000")  # a new file, which a file mount would miss
    wait_for_metric(compose, "power_mode_info{mode=15W}", 1)

    compose("stop")
    assert compose.container("exporter").attrs["State"]["ExitCode"] == 0
    before = sorted(tree.rglob("*"))
    compose("down", "--volumes")
    assert (engine.api.volumes.list(), sorted(tree.rglob("*"))) == ([], before)


@pytest.mark.parametrize(("setting", "shown"), [("", False), ("JETGAUGE_SHARE_PROCESSES=true", True)])
def test_the_processes_are_private_unless_a_setting_shares_them(engine, checkout, tree, setting, shown):
    (checkout / ".env").write_text(setting)
    compose = on_board(engine, checkout, tree)
    compose("up", "--detach", "exporter")
    from_elsewhere = {"X-Forwarded-For": "192.0.2.7"}
    answer = wait_for(lambda: get(f"{compose.exporter_url}/metrics", from_elsewhere), 60, "the exporter")
    assert b"jetgauge_gpu_memory_used_bytes" in answer.body
    assert (b"Xorg" in answer.body) == shown


def assert_a_load_reads_the_sensors_itself(compose, tree):
    """Docker masks the device tree in this /sys, as in a board's."""
    options = ["--rm", "--no-deps", f"--volume={tree}/sys:/sys:ro", "--entrypoint=jetgauge"]
    done = compose("run", *options, "loadgen", "load", "idle", "--duration=3s", "--json")
    (phase,), reading = json.loads(done.stdout)["phases"], boards.read(tree)
    assert phase["peak_celsius"] == max(sensor.celsius for sensor in reading.temperatures.values())
    assert phase["watts"] == pytest.approx(reading.board_power_watts)


def test_a_load_needs_no_exporter_to_guard_the_board(engine, checkout, tree):
    assert_a_load_reads_the_sensors_itself(on_board(engine, checkout, tree), tree)


def test_the_documented_override_turns_on_tls_and_a_token(engine, checkout, tree, tmp_path):
    secrets = tmp_path / "secrets"
    secrets.mkdir()
    for made, name in zip(self_signed(tmp_path), ["cert.pem", "key.pem"]):
        made.rename(secrets / name)
    (secrets / "token").write_text("a-long-random-token")
    example = (REPOSITORY / "docs/containers.md").read_text().split("```yaml")[1].split("```")[0]
    (tmp_path / "override.yaml").write_text(example.replace("/etc/jetgauge", str(secrets)))
    compose = on_board(engine, checkout, tree)
    compose.environment["COMPOSE_FILE"] += f":{tmp_path}/override.yaml"
    compose("up", "--detach", "exporter")

    url, tls = f"{compose.exporter_url}/metrics", ssl.create_default_context(cafile=secrets / "cert.pem")
    assert wait_for(lambda: get(url, tls=tls), 60, "the exporter").status == 401
    assert get(url, {"Authorization": "Bearer a-long-random-token"}, tls).status == 200
    assert_a_load_reads_the_sensors_itself(compose, tree)


def is_writable(container, path):
    """As the kernel would answer an attempt, without making one."""
    return container.exec_run(["python", "-c", MAY_WRITE, path]).output == b"True\n"


def test_nothing_of_the_hosts_is_writable_even_below_sys_and_proc(engine, checkout, tree, version):
    compose = on_board(engine, checkout, tree, real=["/sys", "/sys/kernel/debug", "/proc"], version=version)
    compose("up", "--detach", "exporter")
    exporter = compose.container("exporter")
    mounts = [line.split() for line in exporter.exec_run("cat /proc/mounts").output.decode().splitlines()]
    modes = {point: options[:2] for _, point, _, options, *_ in mounts if point.startswith("/host")}
    assert modes == {mount["target"]: "ro" for mount in services()["exporter"]["volumes"]}
    assert b"CapBnd:\t0000000000000000" in exporter.exec_run("cat /proc/1/status").output

    points = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    below = [point for point in points if point.startswith(("/sys/", "/proc/"))]
    assert "/sys/fs/cgroup" in below
    assert is_writable(exporter, "/tmp")
    assert exporter.exec_run("cat /host/proc/1/comm").output == Path("/proc/1/comm").read_bytes()
    assert exporter.exec_run("ls /host/sys/bus/cpu/uevent /host/proc/sys/kernel/domainname").exit_code == 0
    for path in (
        "/sys/bus/cpu/uevent",
        "/proc/sys/kernel/domainname",
        "/sys/kernel/debug/tracing/trace",
        *below,
    ):
        assert not is_writable(exporter, f"/host{path}"), path


def test_what_is_mounted_below_a_boards_sys_and_proc_stays_out_of_reach(engine, checkout, tree, version):
    points = [tree / "sys/fs/cgroup", tree / "sys/kernel/debug/tracing", tree / "proc/sys/fs/binfmt_misc"]
    with ExitStack() as mounted:
        for point in points:
            point.mkdir(parents=True)
            engine.among_its_mounts("mount", "--types=tmpfs", "below", point)
            mounted.callback(engine.among_its_mounts, "umount", point)
            engine.among_its_mounts("touch", point / "setting")
        compose = on_board(engine, checkout, tree, version=version)
        compose("up", "--detach", "exporter")
        exporter = compose.container("exporter")
        for point in points:
            inside = Path("/host", point.relative_to(tree))
            assert exporter.exec_run(["ls", str(inside)]) == (0, b"")
            for path in inside / "setting", inside.parent / "new":
                assert b"Read-only file system" in exporter.exec_run(["touch", str(path)]).output
        compose("down")


def test_a_missing_system_path_is_named_and_not_created(engine, checkout, tree, version):
    boards.remove(tree, "/etc/nvpmodel.conf")
    failed = on_board(engine, checkout, tree, version=version)("up", "--detach", "exporter", check=False)
    assert failed.returncode != 0
    assert "/etc/nvpmodel.conf" in failed.stderr
    assert not (tree / "etc/nvpmodel.conf").exists()


def test_a_load_with_no_gpu_fails_and_the_rest_runs_on(engine, checkout, tree, version):
    compose = on_board(engine, checkout, tree, version=version)
    forget(engine, "jetgauge-exporter:jetpack6", "jetgauge-loadgen:jetpack6")
    failed = compose("up", "--detach", check=False)
    assert (failed.returncode, "didn't complete successfully" in failed.stderr) == (1, True)
    assert b"driver" in compose.container("loadgen").logs()
    assert [path.name for path in (checkout / "logs").iterdir()] == [".gitkeep"]
    scraped = wait_for(
        lambda: query(compose.prometheus_url, "jetgauge_gpu_utilization_ratio"), 60, "a scrape"
    )
    assert (scraped[0]["metric"]["instance"], scraped[0]["value"][1]) == (os.uname().nodename, "0.75")
    assert "[[phase]]" in compose("run", "--rm", "loadgen", "loadgen/example.toml", "--print").stdout


def test_the_loads_image_has_what_cupy_12_needs_and_asks_for_no_host_cuda(engine):
    script = 'python -c "import ctypes; ctypes.CDLL(\'libgomp.so.1\')" && echo "[$NVIDIA_REQUIRE_JETPACK]"'
    options = {"entrypoint": ["sh", "-c", script], "network_mode": "none"}
    assert engine.api.containers.run("jetgauge-loadgen:jetpack6", **options) == b"[]\n"


def test_a_base_without_cuda_fails_the_build(engine, checkout):
    failed = Project(engine, checkout, JETGAUGE_LOADGEN_BASE=STAND_IN)("build", "loadgen", check=False)
    assert failed.returncode != 0
    assert "The base image lacks libnvrtc.so. " in failed.stdout + failed.stderr


def test_the_exporter_outlives_restarts_of_jtop_and_attaches_again(engine, checkout, tree):
    """No other jtop service may start meanwhile: the relay would take its socket for this one's successor."""
    compose = on_board(engine, checkout, tree, "compose.jtop.yaml", JETGAUGE_SOURCE="jtop")
    load = boards.gpu_folder("orin-nano") + "/load"
    forget(engine, "jetgauge-exporter:jetpack6")
    with jtop_service(tree) as jtop:
        compose("up", "--detach", "exporter")
        wait_for_metric(compose, "gpu_utilization_ratio{gpu=0}", 0.75)

        boards.put(tree, load, 200)
        jtop.restart()
        wait_for_metric(compose, "gpu_utilization_ratio{gpu=0}", 0.2)

        jtop.socket.unlink()  # a service that is shutting down still listens for a while
        time.sleep(3)
        jtop.stop()
        wait_for_metric(compose, JTOP_UP, 0)
        assert "gpu_utilization_ratio{gpu=0}" not in metrics(compose)
        boards.put(tree, load, 400)
        jtop.start()
        wait_for_metric(compose, "gpu_utilization_ratio{gpu=0}", 0.4)
    assert compose.container("exporter").attrs["RestartCount"] == 0


def test_the_setting_that_a_version_mismatch_names_cures_it(engine, checkout, tree):
    compose = on_board(engine, checkout, tree, "compose.jtop.yaml", version="oldest")
    with jtop_service(tree, "4.3"):
        compose("up", "--detach", "exporter")
        wait_for(lambda: b"JETSON_STATS_VERSION=4.3.2" in compose.container("exporter").logs(), 60, "the fix")
        assert metrics(compose)["gpu_utilization_ratio{gpu=0}"] == 0.75

        (checkout / ".env").write_text("JETSON_STATS_VERSION=4.3.2\n")
        image = compose.container("exporter").image
        try:
            compose("up", "--detach", "--build", "exporter")
            wait_for_metric(compose, JTOP_UP, 1)
        finally:
            image.tag(services()["exporter"]["image"])
