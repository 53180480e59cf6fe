"""What each synthetic tree must read as. The figures are worked out from the files and their units."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013

from jetgauge.model.modules import identify
from jetgauge.model.reading import Engine, Fan, Process, Rail, Temperature
from jetgauge.sources.simulated.layout import write_files
from support.boards import BOARDS, build, parts, read

MHZ, KIB = 1e6, 1024
every_board = pytest.mark.parametrize("board", BOARDS)

# fmt: off
IDENTITY = {  # module, L4T, power mode, cores on, cores in all, clocks pinned
    "nano": ("Jetson Nano", "32.7.6", "MAXN", 4, 4, False),
    "tx2": ("Jetson TX2", "32.7.6", "MAXP_CORE_ARM", 4, 6, False),
    "xavier-nx": ("Jetson Xavier NX", "35.6.0", "MODE_10W_4CORE", 4, 6, False),
    "agx-xavier": ("Jetson AGX Xavier", "32.7.6", "MAXN", 8, 8, False),
    "orin-nano": ("Jetson Orin Nano 8GB", "36.4.3", "25W", 6, 6, False),
    "orin-nx": ("Jetson Orin NX 16GB", "39.2.1", "MAXN", 8, 8, True),
    "agx-orin": ("Jetson AGX Orin 64GB", "36.4.3", "MAXN", 12, 12, False),
    "agx-orin-jetpack5": ("Jetson AGX Orin Developer Kit", "35.4.1", "MAXN", 12, 12, False),
    "thor": ("Jetson AGX Thor T5000", "38.2.0", "120W", 14, 14, False),
}
GPU = {  # load; MHz now, ceiling, top of the table, rated
    "nano": (0.62, 768, 921.6, 921.6, 921.6),
    "tx2": (0.45, 1122, 1122, 1300.5, 1300),
    "xavier-nx": (0.999, 803.25, 803.25, 1109.25, 1109),
    "agx-xavier": (0.3, 675.75, 1377, 1377, 1377),
    "orin-nano": (0.75, 612, 918, 1020, 1020),
    "orin-nx": (0.904, 918, 918, 918, 1173),  # flashed without the Super configuration
    "agx-orin": (0.5, 816, 1300.5, 1300.5, 1300),
    "agx-orin-jetpack5": (0.0, 306, 1300.5, 1300.5, 1300),
    "thor": (None, 945, 1386, 1575, 1575),  # no load file
}
EMC = {  # MHz now, ceiling, rated; share in use; GB/s = share x MHz x 2 transfers x bus bytes
    "nano": (1600, 1600, 1600, 400 / 1600, 0.25 * 25.6),
    "tx2": (1600, 1600, 1866, 160 / 1600, 0.1 * 51.2),
    "xavier-nx": (1600, 1600, 1866, 800 / 1600, 0.5 * 51.2),
    "agx-xavier": (2133, 2133, 2133, 426.6 / 2133, 0.2 * 136.512),
    "orin-nano": (2133, 3199, 3199, 17_064_000 / (2133e6 * 0.020), 0.4 * 68.256),
    "orin-nx": (3199, 3199, 3199, 31_990_000 / (3199e6 * 0.020), 0.5 * 102.368),
    "agx-orin": (3199, 3199, 3199, 959.7 / 3199, 0.3 * 204.736),
    "agx-orin-jetpack5": (3199, 3199, 3199, 31.99 / 3199, 0.01 * 204.736),
    "thor": (2750, 4266, 4266, 0.6, 0.6 * 176),
}
_AGX_ORIN_RAILS = {"VDD_GPU_SOC": 16, "VDD_CPU_CV": 3.2, "VIN_SYS_5V0": 6, "VDDQ_VDD2_1V8AO": 1}
WATTS = {  # total, and by rail
    "nano": (6, {"POM_5V_IN": 6, "POM_5V_GPU": 2.5, "POM_5V_CPU": 1}),
    "tx2": (7.6, {"VDD_IN": 7.6, "VDD_SYS_GPU": 1.9, "VDD_SYS_SOC": 0.95, "VDD_4V0_WIFI": 0,
                  "VDD_SYS_CPU": 1.14, "VDD_SYS_DDR": 1.2}),
    "xavier-nx": (10, {"VDD_IN": 10, "VDD_CPU_GPU_CV": 5, "VDD_SOC": 2}),
    "agx-xavier": (12.5, {"GPU": 3.8, "CPU": 1.9, "SOC": 2.85, "CV": 0, "VDDRQ": 0.95, "SYS5V": 3}),
    "orin-nano": (12, {"VDD_IN": 12, "VDD_CPU_GPU_CV": 5, "VDD_SOC": 3}),
    "orin-nx": (20, {"VDD_IN": 20, "VDD_CPU_GPU_CV": 9, "VDD_SOC": 5}),
    "agx-orin": (16 + 3.2 + 6, _AGX_ORIN_RAILS),
    "agx-orin-jetpack5": (16 + 3.2 + 6, _AGX_ORIN_RAILS),
    "thor": (87.4, {"VIN": 87.4, "VDD_GPU": 40, "VDD_CPU_SOC_MSS": 20, "VIN_SYS_5V0": 10}),
}
_ORIN_CELSIUS = {"cpu": 51.5, "gpu": 52.25, "soc0": 49, "soc1": 49, "soc2": 49, "tj": 52.25}
CELSIUS = {  # no PMIC, and no zone that is powered down
    "nano": {"ao": 45, "cpu": 38.5, "gpu": 37, "thermal": 37.75},
    "tx2": {"bcpu": 41, "gpu": 39.5, "tboard": 36},
    "xavier-nx": {"cpu": 60, "gpu": 61.5, "aux": 58},
    "agx-xavier": {"cpu": 44, "gpu": 43, "tdiode": 45.25},
    "orin-nano": _ORIN_CELSIUS,
    "orin-nx": _ORIN_CELSIUS,
    "agx-orin": {**_ORIN_CELSIUS, "tboard": 40, "tdiode": 42},
    "agx-orin-jetpack5": {"cpu": 46, "tj": 46},
    "thor": {"tj": 63, "gpu": 62.906, "cpu": 58, "soc012": 57},
}
FAN = {
    "nano": (0.4, 2100), "tx2": (0, 0), "xavier-nx": (0.6, 3300), "agx-xavier": (0.2, 1200),
    "orin-nano": (0.4, 2400), "orin-nx": (0.8, 4800), "agx-orin": (0.4, 1800),
    "agx-orin-jetpack5": (0.4, 1800), "thor": (127 / 255, 2500),
}
# fmt: on


@pytest.fixture(scope="module")
def readings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boards")
    return {board: read(build(board, folder)) for board in BOARDS}


def scaled(values, factor):
    return [value and value * factor for value in values]


@every_board
def test_identity(readings, board):
    about, cpus = readings[board].board, readings[board].cpus.values()
    online = sum(cpu.online for cpu in cpus)
    assert (about.module, about.l4t, about.power_mode, online, len(cpus), about.clocks_pinned) == IDENTITY[
        board
    ]
    assert not about.simulated


@every_board
def test_one_gpu_with_its_load_and_clocks(readings, board):
    (gpu,) = readings[board].gpus.values()
    load, *megahertz = GPU[board]
    clock = gpu.clock
    assert gpu.utilization_ratio == load
    assert (gpu.busy_seconds is None) == (load is None)
    assert [clock.hertz, clock.max_hertz, clock.top_hertz, clock.rated_hertz] == approx(
        scaled(megahertz, MHZ)
    )


@every_board
def test_memory_controller(readings, board):
    memory = readings[board].memory
    *megahertz, ratio, gigabytes = EMC[board]
    assert [memory.clock.hertz, memory.clock.max_hertz, memory.clock.rated_hertz] == scaled(megahertz, MHZ)
    assert memory.bandwidth_ratio == approx(ratio)
    assert memory.bandwidth_bytes_per_second == approx(gigabytes and gigabytes * 1e9)


@every_board
def test_rails_and_the_total_that_counts_each_watt_once(readings, board):
    total, by_rail = WATTS[board]
    assert readings[board].board_power_watts == approx(total)
    assert {name: rail.watts for name, rail in readings[board].rails.items()} == approx(by_rail)


@every_board
def test_temperatures(readings, board):
    assert {name: sensor.celsius for name, sensor in readings[board].temperatures.items()} == CELSIUS[board]


@every_board
def test_fan(readings, board):
    assert readings[board].fans == {"pwmfan": Fan(*FAN[board])}


@every_board
def test_ram(readings, board):
    memory = readings[board].memory
    assert (memory.used_bytes, memory.cached_bytes) == (1_500_000 * KIB, 500_000 * KIB)
    assert memory.total_bytes - memory.available_bytes == 1_600_000 * KIB
    assert (memory.swap_total_bytes, memory.swap_used_bytes) == (2_000_000 * KIB, 100_000 * KIB)
    assert memory.largest_free_blocks_bytes == 33 * 1024 * os.sysconf("SC_PAGE_SIZE")


def test_a_rail_in_full_under_either_driver(readings):
    assert readings["orin-nano"].rails["VDD_IN"] == Rail(12, 5, 2.4, critical_amperes=5, energy_joules=0)
    assert readings["nano"].rails["POM_5V_IN"] == Rail(6, 5, 1.2, critical_amperes=5, energy_joules=0)


def test_the_throttle_point_is_not_the_hot_surface_alert(readings):
    assert readings["orin-nano"].temperatures["gpu"] == Temperature(52.25, 99, 104.5)
    assert readings["nano"].temperatures["cpu"] == Temperature(38.5, 97, 102)
    assert readings["orin-nano"].temperatures["soc0"] == Temperature(49)


def test_a_running_fan_or_an_alert_is_not_throttling(readings):
    assert readings["orin-nano"].thermal_throttled == {"cpufreq-cpu0": False, "devfreq-17000000.gpu": False}
    assert readings["nano"].thermal_throttled == {"cpu-balanced": False, "gpu-balanced": False}


def test_overcurrent_events(readings):
    assert readings["orin-nx"].overcurrent_events == {"oc1": 0, "oc2": 0, "oc3": 17}
    assert readings["nano"].overcurrent_events == {}


def test_power_modes_are_looked_up_by_name(readings):
    assert readings["orin-nano"].board.power_modes == {"15W": 0, "25W": 1, "MAXN_SUPER": 2}
    assert readings["orin-nx"].board.power_modes["MAXN"] == 0


def test_cpu_clocks(readings):
    clock = readings["orin-nano"].cpus["5"].clock
    assert [clock.hertz, clock.min_hertz, clock.max_hertz, clock.top_hertz] == approx(
        [960e6, 729.6e6, 1344e6, 1728e6]
    )
    assert readings["tx2"].cpus["1"].clock.hertz is None


def test_a_stopped_engine_has_no_clock(readings):
    engines = readings["agx-orin"].engines
    assert engines["nvenc"] == Engine(True, 793.6e6, 0.79)
    assert engines["nvdec"] == engines["dla1_core"] == Engine(False)
    assert "pll_p" not in engines
    assert readings["thor"].engines == {"vic": Engine(utilization_ratio=0.12)}


def test_gpu_memory_by_process_and_container(readings):
    assert readings["orin-nano"].gpus["0"].memory_used_bytes == 420_000 * KIB
    assert readings["orin-nano"].processes == [
        Process(4321, "my model.py", "0", 400_000 * KIB, "c0ffee123456"),
        Process(901, "Xorg", "0", 20_000 * KIB),
    ]


def test_thors_nvmap_is_not_taken_for_its_gpu_memory(readings):
    assert readings["thor"].gpus["0"].memory_used_bytes is None
    assert readings["thor"].processes == []


@every_board
def test_an_ordinary_user_gets_the_core_figures_and_no_false_zeros(tmp_path, board):
    reading = read(build(board, tmp_path, as_root=False))
    assert reading.gpus["0"].utilization_ratio == GPU[board][0]
    assert reading.gpus["0"].clock.hertz == approx(GPU[board][1] * MHZ)
    assert reading.board.power_mode == IDENTITY[board][2]
    assert reading.temperatures.keys() == CELSIUS[board].keys()
    jetpack_4 = IDENTITY[board][1].startswith("32")
    assert reading.board_power_watts == (None if jetpack_4 else approx(WATTS[board][0]))
    assert reading.memory.clock.hertz == (2750 * MHZ if board == "thor" else None)
    assert reading.memory.bandwidth_ratio is reading.gpus["0"].memory_used_bytes is None
    before_jetpack_6 = IDENTITY[board][1] < "36"
    assert reading.memory.bandwidth_bytes_per_second == (
        approx(EMC[board][4] * 1e9, abs=1e6) if before_jetpack_6 else None
    )
    assert not reading.engines
    assert not reading.processes


@pytest.mark.parametrize(("as_root", "mhz"), [(False, 2133), (True, 3199)])
def test_orins_bwmgr_gives_anyone_the_memory_clock_and_root_still_hears_the_firmware(tmp_path, as_root, mhz):
    root = build("orin-nx", tmp_path, as_root=as_root)
    steps = [204_000_000, 2_133_000_000, 3_199_000_000]
    write_files(root, parts.devfreq("/sys/devices/platform/bwmgr", "bwmgr", steps[1], steps[2], steps))
    memory = read(root).memory
    assert (memory.clock.hertz, memory.clock.max_hertz) == (mhz * MHZ, 3199 * MHZ)
    assert memory.bandwidth_ratio == (0.5 if as_root else None)


@pytest.mark.parametrize("name", ["nvidia,p2371-2180", "nvidia,jetson-cv"])
def test_a_tx1_is_known_by_either_name(name):
    assert identify([name, "nvidia,tegra210"]).name == "Jetson TX1"


_AS_NOBODY = """
import os, sys, pathlib, msgspec
import jetgauge.sources.tree
from jetgauge.sampling.sampler import open_sampler
if os.geteuid() == 0:
    os.setuid(65534)
with open_sampler("kernel", pathlib.Path(sys.argv[1])) as sampler:
    sys.stdout.buffer.write(msgspec.json.encode(sampler.latest()))
"""


def test_real_permissions_cost_only_what_lies_behind_them():
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    debug = build("orin-nano", folder) / "sys/kernel/debug"
    debug.chmod(0)
    try:
        reading = json.loads(
            subprocess.check_output([sys.executable, "-c", _AS_NOBODY, folder / "orin-nano"])
        )
    finally:
        debug.chmod(0o700)
        shutil.rmtree(folder)
    assert reading["gpus"]["0"]["utilization_ratio"] == 0.75
    assert reading["memory"]["clock"] == {"max_hertz": 3199e6, "rated_hertz": 3199e6}
    assert "bandwidth_ratio" not in reading["memory"]


@every_board
def test_each_tree_says_that_it_is_synthetic(tmp_path, board):
    assert "synthetic" in (build(board, tmp_path) / "SYNTHETIC").read_text()
