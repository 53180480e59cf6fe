"""The kernel source on trees that are odd, partial or changing."""

import os
import shutil
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jetgauge.model.modules import board_watts, identify, module_named
from jetgauge.model.reading import Process
from jetgauge.sources.kernel import KernelReader
from jetgauge.sources.processes import MAX_OTHER_CONTAINERS, MAX_PROCESSES, bounded
from jetgauge.sources.simulated.layout import Link, under, write_files
from jetgauge.sources.tree import open_tree
from jetgauge.support.errors import JetgaugeError
from support.boards import build, gpu_folder, parts, put, read, remove

GPU = gpu_folder("orin-nano")
DEVFREQ = f"{GPU}/devfreq/17000000.gpu"
CLIENTS = f"{parts.DEBUG}/nvmap/iovmm/clients"
ACTIVITY = f"{parts.BPMP}/actmon/mc_all_avg_activity"


@pytest.fixture
def root(tmp_path):
    return build("orin-nano", tmp_path)


def test_this_machine_agrees_with_psutil():
    reading = read(Path("/"))
    assert reading.memory.total_bytes == psutil.virtual_memory().total
    assert reading.memory.swap_total_bytes == psutil.swap_memory().total
    online = [cpu for cpu in reading.cpus.values() if cpu.online]
    assert len(online) == psutil.cpu_count()
    assert all(0 <= cpu.utilization_ratio <= 1 for cpu in online)


def test_another_kind_of_machine_gives_cpu_and_ram_only(tmp_path):
    files = {
        **parts.cpus(2, 3_000_000, 800_000, 4_000_000, 4_000_000),
        **parts.ram(16_000_000),
        **parts.thermal({"x86_pkg_temp": 50_000, "acpitz": 27_800}, {"Processor": 0}, []),
        **parts.gpu("/sys/devices/platform/fb000000.gpu", "0@300000000Hz", 300_000_000, 10**9, [300_000_000]),
        "/sys/firmware/devicetree/base/compatible": "rockchip,rk3588\0",
    }
    write_files(tmp_path, files)
    reading = read(tmp_path)
    assert (len(reading.cpus), reading.memory.total_bytes) == (2, 16_000_000 * 1024)
    assert (reading.gpus, reading.temperatures, reading.board.clocks_pinned) == ({}, {}, None)


def test_a_folder_that_is_no_machine_is_refused(tmp_path):
    with pytest.raises(JetgaugeError, match="Found no kernel files"):
        read(tmp_path, "auto")


def test_cpu_load_is_that_of_the_last_interval_and_waiting_for_a_disk_is_idle(root):
    reader = KernelReader(open_tree(root))
    assert reader.read().cpus["0"].utilization_ratio is None
    put(root, "/proc/stat", "cpu0 1020 5 503 8050 120 11 11 0 0 0\ncpu1 5 0 5 5 5 5 5 0 0 0")
    cpus = reader.read().cpus
    assert cpus["0"].utilization_ratio == 0.3
    assert cpus["1"].utilization_ratio is None  # its counters went back


def test_a_plain_container_sees_the_gpu_though_the_device_tree_is_masked(root):
    for folder in ("sys/firmware", "etc", "var"):
        shutil.rmtree(root / folder)
    reading = read(root)
    assert (reading.gpus["0"].utilization_ratio, reading.board_power_watts) == (0.75, 12)
    assert reading.memory.bandwidth_ratio == 0.4
    assert reading.board.module is reading.memory.bandwidth_bytes_per_second is None


def test_absolute_links_stay_under_the_root(root):
    (root / "etc/nvpmodel").mkdir()
    (root / "etc/nvpmodel.conf").rename(root / "etc/nvpmodel/p3767.conf")
    (root / "etc/nvpmodel.conf").symlink_to("/etc/nvpmodel/p3767.conf")
    (root / "proc/device-tree").symlink_to("/sys/firmware/devicetree/base")
    (root / "etc/up").symlink_to("../" * 20 + "proc/version")
    (root / "etc/loop").symlink_to("/etc/loop")
    tree = open_tree(root)
    assert read(root).board.power_mode == "25W"
    assert "Orin Nano" in tree.text("/proc/device-tree/model")
    assert tree.text("/etc/up") is tree.text("/etc/loop") is None


def test_the_load_is_read_before_the_devfreq_entry_exists(root):
    remove(root, "/sys/class/devfreq/17000000.gpu")
    shutil.rmtree(root / f"{GPU}/devfreq".lstrip("/"))
    gpu = read(root).gpus["0"]
    assert (gpu.utilization_ratio, gpu.clock.hertz) == (0.75, None)


def test_a_table_without_the_super_steps_shows_beside_the_rated_clock(root):
    put(root, f"{DEVFREQ}/available_frequencies", "306000000 624750000")
    put(root, f"{DEVFREQ}/max_freq", 624_750_000)
    clock = read(root).gpus["0"].clock
    assert (clock.max_hertz, clock.top_hertz, clock.rated_hertz) == (624.75e6, 624.75e6, 1020e6)


@pytest.mark.parametrize("content", ["", "-1", "1001", "12.5", "0@300000000Hz", "9" * 5000])
def test_an_impossible_load_is_unknown(root, content):
    put(root, f"{GPU}/load", content)
    assert read(root).gpus["0"].utilization_ratio is None


@pytest.mark.parametrize(
    ("cap", "ceiling"), [(2_133_000_000, 2133e6), (0, None), (2**63 - 1, None), (9 * 10**9, None)]
)
def test_a_memory_cap_that_means_none_is_no_ceiling(tmp_path, cap, ceiling):
    root = build("orin-nano", tmp_path, as_root=False)
    put(root, "/sys/kernel/nvpmodel_clk_cap/emc", cap)
    assert read(root).memory.clock.max_hertz == ceiling


def test_more_memory_activity_than_the_clock_allows_is_unknown(root):
    put(root, ACTIVITY, 60_000_000)
    assert read(root).memory.bandwidth_ratio is None


def test_without_bindings_the_throttle_point_is_the_first_passive_trip_above_the_alert(root):
    for binding in (root / "sys/devices/virtual/thermal/thermal_zone0").glob("cdev*"):
        binding.unlink()
    assert read(root).temperatures["cpu"].throttle_celsius == 99


def test_the_junction_zone_throttles_where_the_others_do_and_not_where_its_fan_starts(root):
    zone, fan = "/sys/devices/virtual/thermal/thermal_zone8", "/sys/devices/virtual/thermal/cooling_device3"
    trip = {"trip_point_0_type": "active", "trip_point_0_temp": 35_000, "cdev0_trip_point": 0}
    write_files(root, under(zone, {**trip, "cdev0": Link(fan)}))
    assert read(root).temperatures["tj"].throttle_celsius == 99
    put(root, "/sys/class/thermal/thermal_zone0/trip_point_1_temp", 90_000)
    assert read(root).temperatures["tj"].throttle_celsius is None


def test_a_cooling_device_that_lowers_a_clock_is_throttling(root):
    put(root, "/sys/class/thermal/cooling_device1/cur_state", 3)
    assert read(root).thermal_throttled["devfreq-17000000.gpu"] is True


def test_ceilings_that_heat_has_pressed_to_the_floors_are_not_pinned_clocks(tmp_path):
    root = build("orin-nx", tmp_path)
    assert read(root).board.clocks_pinned is True
    put(root, "/sys/class/thermal/cooling_device1/cur_state", 6)
    assert read(root).board.clocks_pinned is None


@pytest.mark.parametrize(
    ("compatible", "name"),
    [
        ("galen jetson-xavier p2822-0000+p2888-0001", "Jetson AGX Xavier"),
        ("galen-industrial jetson-xavier-industrial p2822-0000+p2888-0008", None),
        ("p3737-0000+p3701-0008 p3701-0008", None),
        ("p3737-0000+p3701-0000-as-p3701-0004", "Jetson AGX Orin 32GB"),
        ("p3737-0000+p3701-0000-as-p3767-0004", "Jetson Orin Nano 4GB"),
        ("p3509-0000+p3636-0001", "Jetson TX2 NX"),
        ("p3449-0000+p3668-0001 p3509-0000+p3668-0001", "Jetson Xavier NX"),
    ],
)
def test_a_variant_is_not_given_the_ratings_of_another_module(compatible, name):
    assert identify(f"nvidia,{entry}" for entry in compatible.split()) == module_named(name)


def test_a_tachometer_that_is_switched_off_gives_no_speed(tmp_path):
    root = build("tx2", tmp_path)
    put(root, "/sys/devices/pwm-fan/tach_enable", 0)
    assert read(root).fans["pwmfan"].rpm is None


@pytest.mark.parametrize(
    "watts",
    [
        {"VDD_GPU_SOC": 16, "VDD_CPU_CV": None, "VIN_SYS_5V0": 6},
        {"VDD_GPU": 40, "VDD_CPU_SOC_MSS": 20, "VIN_SYS_5V0": 10},
        {"POM_5V_GPU": 2, "POM_5V_CPU": 1},
        {"SOME_NEW_RAIL": 5},
    ],
)
def test_there_is_no_total_unless_all_its_rails_are_known(watts):
    assert board_watts(watts) is None


def test_meminfo_gives_gpu_memory_without_root(tmp_path):
    root = build("nano", tmp_path, as_root=False)
    put(root, "/proc/meminfo", "MemTotal: 4000000 kB\nNvMapMemFree: 0 kB\nNvMapMemUsed: 1234 kB")
    assert read(root).gpus["0"].memory_used_bytes == 1234 * 1024


def test_a_process_with_several_clients_is_one_and_its_name_is_tamed(root):
    put(root, CLIENTS, "user a\x1b[2J 7 77 10K\nuser a\x1b[2J 7 77 20K\ntotal 30K")
    assert read(root).processes == [Process(77, "a?[2J 7", "0", 30 * 1024)]


@given(st.lists(st.tuples(st.integers(1, 10**9), st.none() | st.integers(0, 60).map(str)), max_size=200))
@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
def test_processes_are_bounded_and_no_memory_is_lost(users):
    processes = [Process(pid, f"p{pid}", "0", size, box) for pid, (size, box) in enumerate(users, start=1)]
    kept = bounded(processes)
    assert len(kept) <= 2 * MAX_PROCESSES + MAX_OTHER_CONTAINERS + 1
    assert sum(process.gpu_memory_bytes for process in kept) == sum(size for size, _ in users)
    for box in {process.container for process in kept} - {None}:
        in_box = sum(process.gpu_memory_bytes for process in kept if process.container == box)
        assert in_box == sum(size for size, container in users if container == box)


def test_hundreds_of_processes_come_to_a_few(root):
    rows = "".join(f"user worker{pid} {pid} {pid}K\n" for pid in range(1, 2001))
    put(root, CLIENTS, f"{rows}total 2001000K")
    processes = read(root).processes
    assert [process.pid for process in processes] == [*range(2000, 2000 - MAX_PROCESSES, -1), 0]


def test_a_pipe_in_place_of_a_file_holds_nothing_up(root):
    for path in ("/sys/class/thermal/thermal_zone0/temp", ACTIVITY, "/proc/meminfo"):
        remove(root, path)
        os.mkfifo(root / path.lstrip("/"))
    reading = read(root)
    assert "cpu" not in reading.temperatures
    assert reading.temperatures["gpu"].celsius == 52.25
    assert reading.memory.bandwidth_ratio is reading.memory.total_bytes is None


@pytest.mark.skipif(not Path("/sys/devices/system/cpu/online").exists(), reason="no sysfs")
def test_a_real_attribute_is_opened_once_and_closed_when_no_longer_read():
    def times_open():
        return sum(Path(link).resolve().name == "online" for link in Path("/proc/self/fd").iterdir())

    path, tree = "/sys/devices/system/cpu/online", open_tree(Path("/"))
    before = times_open()
    assert [tree.text(path) for _ in range(3)] == [Path(path).read_text().strip()] * 3
    tree.refresh()
    assert times_open() == before + 1
    tree.refresh()
    assert times_open() == before
