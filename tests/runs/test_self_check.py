"""`doctor --load` against a card that keeps its own books, and counters with the wrong scale."""

import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from jetgauge.diagnosis.doctor import Check, check_findings
from jetgauge.loadgen.driver import Tally
from jetgauge.loadgen.gpu import Session
from jetgauge.runs import doctor
from jetgauge.runs.self_check import check_under_load
from jetgauge.sampling.sampler import open_sampler
from jetgauge.sources import simulated
from jetgauge.support.units import PERCENT
from jetgauge.views.text import render_examination
from support import nvml
from support.boards.bursts import Work

STEP_SECONDS, STREAMED, PEAK = 0.0005, 3200e9, 3352.32e9
# It has the power wrong, and the rest as the simulated board has it under the memory load.
TEGRASTATS = """#!{python}
import pathlib, sys, time
assert sys.argv[1] == "--interval"
while True:
    celsius = int(pathlib.Path("{root}/sys/class/thermal/thermal_zone1/temp").read_text()) / 1000
    print(
        time.strftime("%m-%d-%Y %H:%M:%S"),
        "RAM 1821/7620MB (lfb 28x4MB) CPU [14%@1728,2%@1728,2%@1728,2%@1728,2%@1728,2%@1728]",
        f"EMC_FREQ 89%@2133 GR3D_FREQ 99%@[1016] NVDEC off soc2@47.5C gpu@{{celsius}}C",
        "VDD_IN 30000mW/30000mW VDD_CPU_GPU_CV 1870mW/1870mW VDD_SOC 1475mW/1475mW",
        flush=True,
    )
    time.sleep(int(sys.argv[2]) / 1000)
"""


class Queue:
    """Work that takes its time on a GPU, one batch after the other."""

    size = "any"

    def __init__(self, busy, streaming):
        self._busy, self._streaming = busy, streaming

    def submit(self, steps):
        start, seconds = max([time.monotonic(), *(end for _, end in self._busy[-1:])]), steps * STEP_SECONDS
        end, moved = start + seconds, 0
        self._busy.append((start, end))
        if self._streaming is not None:
            self._streaming.append((start, end))
            moved = seconds * STREAMED

        def wait(_):
            time.sleep(max(end - time.monotonic(), 0))
            return Tally(steps, seconds, steps * 1e9, moved)

        return SimpleNamespace(is_done=lambda: time.monotonic() >= end, wait=wait)

    def verify(self):
        return 0


def lately(bursts, seconds):
    return Work(bursts[-100:]).share(time.monotonic() - seconds, time.monotonic())


@pytest.fixture
def h100(monkeypatch):
    """CuPy as far as the device asks it, and NVML's figures from the work that was done."""
    busy, streaming = [], []
    properties = {
        "name": b"H100",
        "major": 9,
        "minor": 0,
        "multiProcessorCount": 132,
        "l2CacheSize": 50 << 20,
    }
    properties.update(integrated=0, pciDomainID=0, pciBusID=23, pciDeviceID=0)
    runtime = SimpleNamespace(
        getDeviceProperties=lambda _: properties,
        deviceGetAttribute=lambda attribute, _: {36: 2_619_000, 37: 5120}[attribute],
    )
    module = SimpleNamespace(get_function=lambda name: None)
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime), RawModule=lambda code: module)
    monkeypatch.setitem(sys.modules, "cupy", cupy)

    def prepare(session, kinds, *_):
        session.workloads = {kind: Queue(busy, streaming if kind.name == "read" else None) for kind in kinds}

    class Gpm(dict):
        def get(self, *_):
            return 100 * lately(streaming, 0.25) * STREAMED / PEAK

    monkeypatch.setattr(Session, "prepare", prepare)
    monkeypatch.setattr(doctor, "has_docker", lambda: False)
    rates = lambda: {"gpu": round(100 * lately(busy, 1 / 6)), "memory": 0}  # noqa: E731
    nvml.install([nvml.h100(UtilizationRates=rates, gpm=Gpm({10: 0}))], monkeypatch.setattr)


@pytest.mark.once
def test_a_card_agrees_with_its_loads(h100):
    examination = doctor.examine("nvml", Path("/"), demo=False, load=True, tell=print)
    assert [(check.against, check.agrees) for check in examination.checks] == [("load", True)] * 3
    assert [check.ours for check in examination.checks] == pytest.approx([40, 100, 3200], rel=0.1)
    assert not [finding for finding in examination.findings if "disagrees" in finding.id]
    assert render_examination(examination).count("agrees") == 3


@pytest.mark.once
@pytest.mark.parametrize(
    ("file", "scale", "agreement"),
    [
        ("/mc_all_avg_activity", 0.5, [True, True, False]),
        ("/mc_all_avg_activity", 20, [True, True, False]),  # out of range under load, and so unknown
        ("/load", 2, [False, True, True]),  # which a saturated GPU hides
    ],
)
def test_a_counter_with_the_wrong_scale_is_a_finding(monkeypatch, file, scale, agreement):
    true_files, most = simulated.changing_files, 999 if file == "/load" else 2**63

    def wrong_files(board):
        files = true_files(board)
        return {
            **files,
            **{path: min(round(files[path] * scale), most) for path in files if path.endswith(file)},
        }

    monkeypatch.setattr(simulated, "changing_files", wrong_files)
    examination = doctor.examine("auto", Path("/"), demo=True, load=True, tell=print)
    assert [check.agrees for check in examination.checks] == agreement
    assert examination.findings[-1].id == "disagrees-with-load"
    assert examination.checks[agreement.index(False)].figure in examination.findings[-1].evidence


@pytest.mark.once
def test_each_shared_figure_is_set_against_a_tegrastats_of_our_own(tmp_path):
    program = tmp_path / "tegrastats"
    program.write_text(TEGRASTATS.format(python=sys.executable, root=simulated.demo_root()))
    program.chmod(0o755)
    with open_sampler(demo=True, interval_seconds=0.25) as sampler:
        checks = check_under_load(sampler, demo=True, tegrastats=str(program)).checks
    agreement = {check.key: check.agrees for check in checks if check.against == "tegrastats"}
    assert (len(agreement), [key for key in agreement if not agreement[key]]) == (10, ["power_watts"])
    (finding,) = check_findings(checks)
    assert (finding.id, "30 W by tegrastats" in finding.evidence) == ("disagrees-with-tegrastats", True)
    assert not [child for child in psutil.Process().children() if child.name() == "tegrastats"]


def test_a_figure_that_the_board_never_gives_is_not_checked():
    check = Check.of("GPU busy", "gpu_utilization_percent", "load", (None, 0.4), 0.05, PERCENT)
    assert (check.agrees, check.reference, check_findings([check])) == (None, 40, [])
