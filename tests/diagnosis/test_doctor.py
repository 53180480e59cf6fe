"""Doctor over synthetic trees: each cause gets its own finding, and no other."""

import json
import os

import pytest

from jetgauge.diagnosis.doctor import UnderLoad
from jetgauge.diagnosis.doctor.speed import speed_findings
from jetgauge.runs.doctor import examine
from jetgauge.sampling.sampler import Sampler
from jetgauge.sources.simulated.layout import write_files
from support.boards import BOARDS, build, parts, put, read, remove
from support.processes import jetgauge

MHZ = 1_000_000
GPU = "/sys/devices/platform/bus@0/17000000.gpu"
DEVFREQ = f"{GPU}/devfreq/17000000.gpu"
EMC_CAP = "/sys/kernel/nvpmodel_clk_cap/emc"
SUPER_MODES = ["15W", "25W", "MAXN_SUPER"]


@pytest.fixture(autouse=True)
def _loads_that_stand_still_need_no_watching(monkeypatch):
    monkeypatch.setattr(Sampler, "wait_for_load", lambda *_: None)


def gpu_at(mhz, top=1020):
    hertz = round(mhz * MHZ)
    return {**parts.gpu(GPU, 0, hertz, hertz, [306 * MHZ, round(top * MHZ)]), f"{DEVFREQ}/min_freq": hertz}


def cpus_at(mhz, offline=()):
    return parts.cpus(6, mhz * 1000, mhz * 1000, mhz * 1000, 1_728_000, offline)


def device_tree(*compatible, l4t="36.4.3"):
    return parts.identity("NVIDIA Jetson", [*compatible, "tegra234"], l4t)


HEALTHY = {
    **parts.power_modes(SUPER_MODES, 2),
    **gpu_at(1020),
    **cpus_at(1728),
    **parts.bpmp_emc(3199 * MHZ, 3199 * MHZ),
}
AT_15W = {**gpu_at(612), **cpus_at(1497), EMC_CAP: 2133 * MHZ}
BEFORE_SUPER = {**parts.power_modes(["15W", "7W"], 0), **gpu_at(624.75, 624.75), EMC_CAP: 2133 * MHZ}
WITH_CAPS = {
    "/etc/nvpmodel.conf": "< POWER_MODEL ID=0 NAME=15W >\nGPU MAX_FREQ 624750000\nEMC MAX_FREQ 2133000000\n"
    "< POWER_MODEL ID=1 NAME=25W >\nGPU MAX_FREQ 918000000\n# EMC MAX_FREQ 2133000000\nEMC MAX_FREQ -1\n"
    "< POWER_MODEL ID=2 NAME=MAXN_SUPER >\nGPU MAX_FREQ -1\nEMC MAX_FREQ -1\n"
}
UNPINNED = {f"{DEVFREQ}/min_freq": 306 * MHZ}
SATURATED = {f"{GPU}/load": 999}
ORIN_NX = device_tree("p3768-0000+p3767-0000-super")


def heat(celsius, state=0):
    trips = [("passive", 99_000, 0), ("critical", 104_500, None)]
    files = parts.thermal({"cpu-thermal": celsius * 1000}, {"cpufreq-cpu0": state}, trips)
    return {path: value for path, value in files.items() if path.endswith(("/temp", "/cur_state"))}


def orin_nano(folder, changes=(), **options):
    root = build("orin-nano", folder, **options)
    files = {**HEALTHY, **dict(changes)}
    write_files(
        root,
        {path: value for path, value in files.items() if options.get("as_root", True) or "debug" not in path},
    )
    return root


def findings_of(root):
    return examine("kernel", root, demo=False, load=False, tell=print).findings


CASES = {
    "healthy": ({}, {}),
    "warm, but below its trip point": (heat(92), {}),
    "Super under the name MAXN": (parts.power_modes(["15W", "7W", "MAXN"], 2), {}),
    "another carrier with Super clocks": (device_tree("acme+p3767-0003"), {}),
    "not flashed for Super": (
        {**device_tree("p3768-0000+p3767-0005"), **BEFORE_SUPER},
        {"not-flashed-for-super": "jetson-orin-nano-devkit-super"},
    ),
    "JetPack 5 has no Super to flash": (
        {**device_tree("p3768-0000+p3767-0005", l4t="35.4.1"), **BEFORE_SUPER},
        {"not-flashed-for-super": "Flashing this release again is no fix"},
    ),
    "an Orin NX's carrier may not supply Super": (
        {**device_tree("p3768-0000+p3767-0000"), **BEFORE_SUPER},
        {"not-flashed-for-super": "Ask the carrier's maker"},
    ),
    "wrong nvpmodel file": (
        {**parts.power_modes(["15W", "7W"], 0), **AT_15W},
        {"wrong-power-mode-file": "/etc/nvpmodel/nvpmodel_p3767_0003_super.conf"},
    ),
    "Super mode without the clock table": (
        {**gpu_at(624.75, 624.75), EMC_CAP: 2133 * MHZ},
        {"gpu-clock-capped": "624.75 of 1020 MHz"},
    ),
    "15W": ({**parts.power_modes(SUPER_MODES, 0), **AT_15W}, {"slow-power-mode": "`sudo nvpmodel -m 2`"}),
    "25W": ({**parts.power_modes(SUPER_MODES, 1), **gpu_at(918)}, {"slow-power-mode": "GPU 918 of 1020 MHz"}),
    "Orin NX, where the fastest mode is 0": (
        {**ORIN_NX, **parts.power_modes(["MAXN_SUPER", "10W", "15W", "25W", "40W"], 3), **gpu_at(408, 1173)},
        {"slow-power-mode": "`sudo nvpmodel -m 0`"},
    ),
    "Orin NX against its own rated clock": ({**ORIN_NX}, {"gpu-clock-capped": "1020 of 1173 MHz"}),
    "caps that the mode states": (
        {**WITH_CAPS, "/var/lib/nvpmodel/status": "pmode:0000", **AT_15W},
        {"slow-power-mode": "15W"},
    ),
    "a cap that the mode does not explain": (
        {**WITH_CAPS, "/var/lib/nvpmodel/status": "pmode:0001", **gpu_at(918), EMC_CAP: 2133 * MHZ},
        {"slow-power-mode": "25W", "memory-clock-capped": "2133 of 3199 MHz"},
    ),
    "mode change never applied": (AT_15W, {"power-mode-not-applied": "`sudo nvpmodel -m 2`"}),
    "cores still offline": (cpus_at(1728, offline=(4, 5)), {"power-mode-not-applied": "offline: 4, 5"}),
    "GPU ceiling lowered": (gpu_at(612), {"gpu-clock-capped": "612 of 1020 MHz"}),
    "CPU ceiling lowered": (cpus_at(1344), {"cpu-clock-capped": "1344 of 1728 MHz"}),
    "memory clock capped": ({EMC_CAP: 2133 * MHZ}, {"memory-clock-capped": "2133 of 3199 MHz"}),
    "memory clock stuck with no cap": (
        {
            **SATURATED,
            **parts.bpmp_emc(2133 * MHZ, 3199 * MHZ),
            f"{parts.BPMP}/actmon/mc_all_avg_activity": 35_000_000,
        },
        {"memory-clock-capped": "stayed at 2133"},
    ),
    "not pinned": (
        {**UNPINNED, f"{DEVFREQ}/cur_freq": 306 * MHZ},
        {"clocks-not-pinned": "`sudo jetson_clocks`"},
    ),
    "not ramped": (
        {**UNPINNED, **SATURATED, f"{DEVFREQ}/cur_freq": 510 * MHZ},
        {"clocks-not-pinned": "ran at 510 of 1020 MHz"},
    ),
    "over-current": (parts.overcurrent(0, 3, 41), {"over-current": "oc2 3, oc3 41"}),
    "past the trip point": (heat(100), {"thermal-throttling": "100.0 C"}),
    "heat explains the low ceilings": (
        {**heat(97, state=3), **gpu_at(612), **cpus_at(1344)},
        {"thermal-throttling": "cpufreq-cpu0"},
    ),
    "low memory": (
        {
            "/proc/meminfo": "MemTotal: 7802816 kB\nMemFree: 90000 kB\nMemAvailable: 204800 kB\nBuffers: "
            "0 kB\nCached: 0 kB"
        },
        {"low-memory": "200 of 7619 MiB"},
    ),
    "three causes": (
        {**parts.power_modes(SUPER_MODES, 0), **AT_15W, **UNPINNED, **parts.overcurrent(2, 0, 0)},
        {"slow-power-mode": "memory 2133 of 3199", "clocks-not-pinned": "", "over-current": "oc1 2"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_causes_of_a_slow_board(tmp_path, case):
    changes, expected = CASES[case]
    findings = findings_of(orin_nano(tmp_path, changes))
    assert [finding.id for finding in findings] == list(expected)
    for finding in findings:
        assert expected[finding.id] in f"{finding.evidence} {finding.fix}"


@pytest.mark.parametrize(
    ("path", "found", "fix"),
    [
        (f"{GPU}/load", "gpu-utilization-missing", "dmesg"),
        (f"{DEVFREQ}/cur_freq", "gpu-clock-missing", "jetgauge load low"),
        (
            f"{parts.BPMP}/actmon/mc_all_avg_activity",
            "memory-bandwidth-missing",
            "modprobe tegra_cactmon_mc_all",
        ),
        ("/var/lib/nvpmodel/status", "power-mode-missing", "restart nvpmodel"),
        ("/sys/firmware/devicetree/base/compatible", "module-unknown", "--root"),
    ],
)
def test_causes_of_a_missing_figure(tmp_path, path, found, fix):
    root = orin_nano(tmp_path)
    remove(root, path)
    (finding,) = findings_of(root)
    assert (finding.id, fix in finding.fix) == (found, True)


def test_an_ordinary_user_is_told_what_root_adds(tmp_path):
    (finding,) = findings_of(orin_nano(tmp_path, as_root=False))
    assert (finding.id, "only root" in finding.evidence) == ("memory-bandwidth-missing", True)
    assert "docker compose up -d exporter" in finding.fix


def test_power_that_needs_root_too_is_no_second_finding(tmp_path):
    root = orin_nano(tmp_path, as_root=False)
    for label in root.rglob("in?_label"):
        label.unlink()
    (finding,) = findings_of(root)
    assert (finding.id, "No power rail" in finding.evidence) == ("memory-bandwidth-missing", True)


EXPECTED = {
    "nano": {"clocks-not-pinned"},
    "tx2": {"slow-power-mode", "clocks-not-pinned"},
    "xavier-nx": {"slow-power-mode", "clocks-not-pinned"},
    "agx-xavier": {"clocks-not-pinned"},
    "orin-nano": {"slow-power-mode", "clocks-not-pinned"},
    "orin-nx": {"not-flashed-for-super"},
    "agx-orin": {"clocks-not-pinned", "over-current"},
    "agx-orin-jetpack5": {"clocks-not-pinned"},
    "thor": {"slow-power-mode", "clocks-not-pinned", "gpu-utilization-missing"},
}


@pytest.mark.parametrize(("board", "words"), [("orin-nano", "brief spikes"), ("thor", "GPU's own limit")])
def test_the_third_alarm_does_not_blame_the_supply(tmp_path, board, words):
    root = build(board, tmp_path)
    write_files(root, parts.overcurrent(0, 0, 41))
    at_rest = examine("kernel", root, demo=False, load=False, tell=print)
    assert "over-current" not in [finding.id for finding in at_rest.findings]
    assert words in at_rest.notes[0]
    loaded = speed_findings(read(root), UnderLoad(overcurrent_events=5))[-1]
    assert (loaded.id, words in loaded.fix, "recommended" in loaded.fix) == ("over-current", True, False)


def test_thors_gpu_has_no_clock_while_it_is_off(tmp_path):
    root = build("thor", tmp_path)
    put(root, "/sys/class/devfreq/gpu-gpc-0/cur_freq", 0)
    assert {finding.id for finding in findings_of(root)} == EXPECTED["thor"]


@pytest.mark.parametrize("board", EXPECTED)
def test_other_modules_against_their_own_figures(tmp_path, board):
    assert board in BOARDS
    assert {finding.id for finding in findings_of(build(board, tmp_path))} == EXPECTED[board]


def test_a_capture_is_judged_like_its_board_and_this_machine_is_left_alone(tmp_path):
    root = orin_nano(tmp_path, CASES["15W"][0])
    assert jetgauge("capture", "--root", root, "--output", tmp_path / "capture.json").returncode == 0
    broken = {**os.environ, "DOCKER_HOST": f"unix://{tmp_path}/absent.sock", "CUDA_VISIBLE_DEVICES": ""}
    for place in (root, tmp_path / "capture.json"):
        result = jetgauge("doctor", "--json", "--root", place, env=broken)
        (finding,) = json.loads(result.stdout)["findings"]
        assert (result.returncode, sorted(finding), finding["id"]) == (
            0,
            ["evidence", "fix", "id"],
            "slow-power-mode",
        )


def test_the_text_keeps_a_command_on_one_line(tmp_path):
    changes = CASES["not flashed for Super"][0]
    text = jetgauge("doctor", "--root", orin_nano(tmp_path, changes)).stdout
    assert any(
        "l4t_initrd_flash.sh" in line and "devkit-super internal" in line for line in text.splitlines()
    )


def test_a_capture_cannot_be_loaded(tmp_path):
    jetgauge("capture", "--root", orin_nano(tmp_path), check=True)
    result = jetgauge("doctor", "--load", "--root", "jetgauge-capture.json")
    assert (result.returncode, "does not show this machine" in result.stderr) == (1, True)
