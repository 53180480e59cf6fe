import json
import os
import re
import socketserver
import sys
import threading
from http.server import BaseHTTPRequestHandler

import pytest
from msgspec.structs import replace

from jetgauge.diagnosis.doctor import Privileges, UnderLoad, fitting_settings
from jetgauge.diagnosis.doctor.missing import missing_findings
from jetgauge.diagnosis.doctor.speed import speed_findings
from jetgauge.model.reading import Gpu, Reading, SourceHealth
from jetgauge.runs import doctor
from jetgauge.sampling.sampler import open_sampler
from support.boards import build
from support.exporter import serving
from support.jtop import client_environment, jtop_service
from support.processes import REPOSITORY, free_port, jetgauge


@pytest.fixture
def runtimes(tmp_path, monkeypatch):
    """The runtimes of a stand-in Docker engine, on a socket of its own."""
    offered = {"runc": {}}

    class Engine(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps({"ApiVersion": "1.41", "Runtimes": offered}).encode()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    with socketserver.UnixStreamServer(str(tmp_path / "d.sock"), Engine) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/d.sock")
        yield offered
        server.shutdown()


def test_dockers_runtime(runtimes):
    assert "nvidia-ctk runtime configure" in doctor.probe_docker().fix
    runtimes["nvidia"] = {}
    assert doctor.probe_docker() is None


def test_an_engine_that_does_not_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    finding = doctor.probe_docker()
    assert (finding.id, finding.fix) == ("docker-unavailable", "Check DOCKER_HOST.")


@pytest.mark.parametrize(
    ("l4t", "written", "wanted"),
    [
        ("36.4.3", None, None),
        ("36.5", "# JETPACK=5\nJETPACK=6.2\n", None),
        ("35.6.0", 'export JETPACK="5" # Xavier\r\n', None),
        ("35.6.0", None, "5"),
        ("36.3.0", "JETPACK=6\n", "6.0"),
        ("39.2.1", "JETPACK=7\n", "7.2"),
        ("36.4.4", "JETPACK=6.2.1\n", "6"),
    ],
)
def test_the_jetpack_setting(tmp_path, monkeypatch, l4t, written, wanted):
    monkeypatch.delenv("JETPACK", raising=False)
    assert doctor.probe_jetpack_setting(l4t, tmp_path) is None  # no checkout, so no setting
    (tmp_path / "compose.jetpack.yaml").touch()
    if written:
        (tmp_path / ".env").write_text(written)
    finding = doctor.probe_jetpack_setting(l4t, tmp_path)
    assert (finding and re.search(r"JETPACK=([\d.]+)", finding.fix)[1]) == wanted


def test_doctor_knows_the_settings_that_compose_knows():
    offered = set(re.findall(r"(?m)^  loadgen-([\d.]+):", (REPOSITORY / "compose.jetpack.yaml").read_text()))
    releases = ("32.7.6", "35.6.0", "36.3.0", "36.4.3", "38.2.0", "39.2.1")
    assert {name for l4t in releases for name in fitting_settings(l4t)} == offered


def test_on_the_board_itself_cuda_and_docker_are_checked_too(tmp_path, monkeypatch, runtimes):
    monkeypatch.setattr(doctor, "_is_plainly_here", lambda source, root: True)
    monkeypatch.setitem(sys.modules, "cupy", None)
    examination = doctor.examine("kernel", build("orin-nano", tmp_path), demo=False, load=True, tell=print)
    findings = {finding.id: finding for finding in examination.findings}
    assert "docker-runtime-missing" in findings
    assert "CuPy is not installed" in findings["cuda-unusable"].evidence
    assert "cuda12" in findings["cuda-unusable"].fix
    assert "No load could run" in examination.notes[-1]


def test_a_source_that_is_down_is_reported_in_its_own_words():
    problem = "The jtop service is 4.3.2, and this client is 7.2.2.", "Run `pip install jetson-stats==4.3.2`."
    reading = Reading(sources={"jtop": SourceHealth(False, None, *problem)})
    (finding,) = missing_findings(reading, Privileges(False))
    assert (finding.id, finding.fix) == ("jtop-unavailable", "Run `pip install jetson-stats==4.3.2`.")


@pytest.mark.once
def test_a_jtop_service_of_another_version(tmp_path):
    root = build("orin-nano", tmp_path, as_root=False)  # root needs nothing of jtop's, and does not ask it
    environment = client_environment("7.2", tmp_path / "client")
    with jtop_service(root, "4.3"):
        result = json.loads(jetgauge("doctor", "--json", "--root", root, env=environment).stdout)
    fixes = {finding["id"]: finding["fix"] for finding in result["findings"]}
    assert "pip install jetson-stats==4.3.2" in fixes["jtop-unavailable"]
    assert "slow-power-mode" in fixes  # the kernel's files still answer


def test_an_exporter_that_does_not_answer_is_an_error():
    result = jetgauge("doctor", "--source", f"http://127.0.0.1:{free_port()}")
    assert (result.returncode, result.stdout, "127.0.0.1" in result.stderr) == (1, "", True)


@pytest.mark.parametrize(
    ("seen", "found"),
    [
        (UnderLoad(gpu_hertz=1300.5e6, memory_hertz=3199e6, bytes_per_second=120e9), set()),
        (UnderLoad(gpu_hertz=1300.5e6, memory_hertz=2133e6), {"memory-clock-capped"}),
        (UnderLoad(gpu_hertz=1300.5e6, bytes_per_second=150e9), set()),
        (UnderLoad(gpu_hertz=1300.5e6, bytes_per_second=120e9), {"memory-bandwidth-low"}),
        (UnderLoad(gpu_hertz=816e6, throttled_by_heat=True), {"thermal-throttling"}),
    ],
)
def test_what_a_load_shows(tmp_path, seen, found):
    with open_sampler("kernel", build("agx-orin", tmp_path)) as sampler:
        pinned = replace(sampler.latest(), board=replace(sampler.latest().board, clocks_pinned=True))
    at_rest, loaded = (speed_findings(pinned, load) for load in (None, seen))
    assert {finding.id for finding in loaded} - {finding.id for finding in at_rest} == found


@pytest.mark.parametrize("seen", [UnderLoad(memory_hertz=2133e6), UnderLoad(bytes_per_second=120e9)])
def test_slow_memory_under_a_governor_is_one_finding_and_blames_no_firmware(tmp_path, seen):
    with open_sampler("kernel", build("agx-orin", tmp_path)) as sampler:
        findings = {finding.id: finding for finding in speed_findings(sampler.latest(), seen)}
    assert findings.keys() == {"clocks-not-pinned", "over-current"}
    assert "2133" in findings["clocks-not-pinned"].evidence


def test_an_exporter_without_the_memory_figure_is_not_told_to_start(tmp_path):
    with serving("--root", build("orin-nano", tmp_path, as_root=False)) as exporter:
        findings = json.loads(jetgauge("doctor", "--json", "--source", exporter.url).stdout)["findings"]
    assert "the exporter does not have it either" in findings[-1]["evidence"]


@pytest.mark.once
def test_the_clocks_of_the_simulated_board_under_load(tmp_path):
    environment = {**os.environ, "JETGAUGE_DEMO_ROOT": str(tmp_path / "board")}
    result = json.loads(jetgauge("doctor", "--demo", "--load", "--json", env=environment).stdout)
    assert (result["under_load"]["gpu_hertz"], result["under_load"]["memory_hertz"]) == (1020e6, 2133e6)
    pairs = [(check["reference"], check["agrees"]) for check in result["checks"]]
    assert pairs == [(40, True), (100, True), (61.4, True)]  # 90% of 128 bits at 2133 MHz
    assert ([finding["id"] for finding in result["findings"]], result["simulated"]) == (
        ["clocks-not-pinned"],
        True,
    )


def test_an_integrated_gpu_in_another_kind_of_machine_gets_no_advice_for_jetsons():
    reading = Reading(gpus={"0": Gpu("NVIDIA GB10", integrated=True, utilization_ratio=0.5)})
    assert missing_findings(reading, Privileges(False)) == []
