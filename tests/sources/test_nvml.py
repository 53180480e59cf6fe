"""The nvml source, through the real pynvml over a stand-in for the library."""

import ctypes
import time

import pynvml
import pytest

from jetgauge.model.reading import Clock, Gpu, Process, Temperature
from jetgauge.sources.nvml import NvmlSource
from jetgauge.sources.processes import MAX_PROCESSES
from jetgauge.sources.simulated.layout import write_files
from jetgauge.sources.source import SourceAbsentError, SourceError
from support import nvml
from support.exporter import serving
from support.nvml import GIB, h100, orin, thor
from support.processes import wait_for


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return lambda *cards: (NvmlSource(tmp_path), nvml.install(list(cards), monkeypatch.setattr))


def test_two_cards_are_served_in_base_units():
    with serving("--source", "nvml", program=nvml.program("h100", "h100")) as exporter:
        wait_for(lambda: exporter.metrics().get("gpu_activity_ratio{gpu=1,unit=sm}"))
        metrics = exporter.metrics()
    for gpu in "01":
        expected = {
            f"gpu_utilization_ratio{{gpu={gpu}}}": 0.87,
            f"gpu_memory_busy_ratio{{gpu={gpu}}}": 0.31,
            f"gpu_frequency_hertz{{gpu={gpu}}}": 1350e6,
            f"gpu_frequency_max_hertz{{gpu={gpu}}}": 1980e6,
            f"gpu_memory_frequency_hertz{{gpu={gpu}}}": 2619e6,
            f"gpu_memory_used_bytes{{gpu={gpu}}}": 3 * GIB,
            f"gpu_memory_total_bytes{{gpu={gpu}}}": 80 * GIB,
            f"gpu_power_watts{{gpu={gpu}}}": 698.25,
            f"gpu_power_limit_watts{{gpu={gpu}}}": 700,
            f"gpu_energy_joules_total{{gpu={gpu}}}": 5000.25,
            f"gpu_throttled{{gpu={gpu},reason=power}}": 1,
            f"gpu_throttled{{gpu={gpu},reason=thermal}}": 0,
            f"gpu_activity_ratio{{gpu={gpu},unit=tensor}}": 0.91,
            f"gpu_activity_ratio{{gpu={gpu},unit=dram}}": 0.30,
            f"temperature_celsius{{sensor=gpu{gpu}}}": 55,
            f"temperature_throttle_celsius{{sensor=gpu{gpu}}}": 87,
            f"temperature_critical_celsius{{sensor=gpu{gpu}}}": 92,
        }
        assert {name: metrics.get(name) for name in expected} == expected
    busy, observed = (metrics[f"gpu_{name}_seconds_total{{gpu=0}}"] for name in ("busy", "observed"))
    assert busy / observed == pytest.approx(0.87)
    assert not [name for name in metrics if name.startswith("fan")]


def test_a_suspended_gpu_is_idle_and_nvml_is_not_asked(machine, tmp_path):
    status = "/sys/bus/pci/devices/0000:01:00.0/power/runtime_status"
    source, library = machine(thor(PciInfo_v3={"domain": 0, "bus": 1, "device": 0}))
    write_files(tmp_path, {status: "active"})
    assert source.read().gpus["0"].utilization_ratio == 0.4
    write_files(tmp_path, {status: "suspended"})
    library.calls.clear()
    assert (source.read().gpus["0"].utilization_ratio, source.read_load()) == (0, {"0": 0})
    assert not library.calls
    write_files(tmp_path, {status: "active"})
    assert source.read_load() == {"0": 0.4}


def test_thor_has_load_and_processes_but_no_memory_of_its_own(machine, tmp_path):
    (tmp_path / "proc/70").mkdir(parents=True)
    (tmp_path / "proc/70/comm").write_text("llama-server\n")
    (tmp_path / "proc/70/cgroup").write_text(f"0::/system.slice/docker-{'ab' * 32}.scope\n")
    source, _ = machine(thor(ComputeRunningProcesses_v3={70: GIB}, GraphicsRunningProcesses_v3={70: GIB}))
    reading = source.read()
    assert reading.gpus == {"0": Gpu("NVIDIA Thor", True, utilization_ratio=0.4, memory_used_bytes=GIB)}
    assert reading.processes == [Process(70, "llama-server", "0", GIB, "ab" * 6)]
    assert not reading.temperatures
    assert source.read_load() == {"0": 0.4}


def test_zeros_that_mean_unknown_are_left_out(machine):
    zeros = {"PowerUsage": 0, "Temperature": {0: 0}, "ClockInfo": {1: 0, 2: 0}, "MemoryInfo": {"total": 0}}
    source, _ = machine(thor(**zeros, ComputeRunningProcesses_v3={9: 2**64 - 1}))
    reading = source.read()
    assert reading.gpus["0"] == Gpu("NVIDIA Thor", True, utilization_ratio=0.4, clock=Clock())
    assert not reading.temperatures
    assert not reading.processes


@pytest.mark.parametrize("card", [orin(), orin(UtilizationRates={"gpu": 0}, Temperature={0: 0})])
def test_orin_counts_as_absent_and_is_then_left_alone(machine, card):
    source, library = machine(card)
    for _ in range(3):
        with pytest.raises(SourceAbsentError, match="--source kernel"):
            source.read()
    assert library.calls["nvmlInitWithFlags"] == library.calls["nvmlShutdown"] == 1


def test_no_library(monkeypatch, tmp_path):
    def not_found(name):
        raise OSError(name)

    monkeypatch.setattr(ctypes, "CDLL", not_found)
    with pytest.raises(SourceAbsentError, match="not installed"):
        NvmlSource(tmp_path).read()


def test_a_driver_that_comes_late_or_is_reloaded_is_picked_up(machine):
    source, library = machine(h100())
    library.init_result = pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    with pytest.raises(SourceAbsentError, match="Driver Not Loaded"):
        source.read()
    library.init_result = 0
    assert source.read().gpus
    library.cards[0]["error"] = pynvml.NVML_ERROR_GPU_IS_LOST
    assert source.read_load() == {"0": None}
    with pytest.raises(SourceError, match="No GPU answers"):
        source.read()
    del library.cards[0]["error"]
    assert source.read().gpus["0"].utilization_ratio == 0.87
    source.close()
    assert library.calls["nvmlGpmSampleAlloc"] == library.calls["nvmlGpmSampleFree"] == 4


def test_a_lost_card_costs_only_its_own_figures_and_returns_whole(machine):
    source, library = machine(h100(error=pynvml.NVML_ERROR_GPU_IS_LOST), h100())
    reading = source.read()
    assert list(reading.gpus) == ["1"]
    assert reading.temperatures == {"gpu1": Temperature(55, 87, 92)}
    del library.cards[0]["error"]
    gpu = source.read().gpus["0"]
    assert (gpu.name, gpu.clock.max_hertz) == ("NVIDIA H100 80GB HBM3", 1980e6)


def test_an_older_card_and_driver(machine):
    card = h100(CurrentClocksThrottleReasons=0x60, FanSpeed=35)
    for newer in ("gpm", "CurrentClocksEventReasons", "MemoryInfo_v2", "TotalEnergyConsumption"):
        del card[newer]
    source, _ = machine(card)
    reading = source.read()
    gpu = reading.gpus["0"]
    assert [reason for reason, active in gpu.throttled.items() if active] == ["thermal"]
    assert (gpu.memory_used_bytes, gpu.energy_joules, gpu.activity_ratios) == (4 * GIB, None, {})
    assert reading.fans["gpu0"].pwm_ratio == 0.35


def test_costly_calls_are_rationed_and_gpm_waits_for_a_valid_interval(machine, monkeypatch):
    source, library = machine(h100(gpm={2: 50.0, 5: float("nan")}))
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    for _ in range(5):
        assert source.read().gpus["0"].activity_ratios == {}
    assert library.calls["nvmlDeviceGetTotalEnergyConsumption"] == 1
    now += 1
    assert source.read().gpus["0"].activity_ratios == {"sm": 0.5}
    assert library.calls["nvmlDeviceGetTotalEnergyConsumption"] == 2


def test_the_link_is_a_share_of_its_rate_in_the_busier_direction(machine, monkeypatch):
    link = {"MaxPcieLinkGeneration": 4, "CurrPcieLinkWidth": 16}  # 31.5 GB/s each way
    source, _ = machine(h100(gpm={4: 12.0, 20: 100.0, 21: 15_020.0}, DecoderUtilization=35, **link))
    source.read()
    later = time.monotonic() + 1
    monkeypatch.setattr(time, "monotonic", lambda: later)
    expected = {"integer": 0.12, "pcie": 0.5, "decoder": 0.35}
    assert source.read().gpus["0"].activity_ratios == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("busy", "percents", "shares"),
    [
        (87, {1: 60, 2: 25, 99: 2}, [0.6, 0.25, 0]),
        (87, {1: 60, 2: 2**31}, [0.6, None, 0]),
        (0, {}, [0, 0, 0]),
        (87, {}, [None] * 3),
        (87, {99: 87}, [None] * 3),
        (0, None, [None] * 3),
    ],
    ids=["at work", "garbage", "at rest", "nobody is named", "under other ids", "unsupported"],
)
def test_a_process_has_a_share_of_zero_only_where_the_driver_tells_who_works(machine, busy, percents, shares):
    card = h100(UtilizationRates={"gpu": busy}, ComputeRunningProcesses_v3=dict.fromkeys((1, 2, 3), GIB))
    source, _ = machine(card if percents is None else {**card, "ProcessUtilization": percents})
    found = {process.pid: process.gpu_utilization_ratio for process in source.read().processes}
    assert found == dict(zip((1, 2, 3), shares))


def test_shares_are_asked_for_every_two_seconds_and_only_of_a_gpu_with_processes(machine, monkeypatch):
    source, library = machine(h100(), h100(ComputeRunningProcesses_v3={1: GIB}, ProcessUtilization={1: 80}))
    now, shares = time.monotonic(), []
    monkeypatch.setattr(time, "monotonic", lambda: now)
    for percent in (70, 60, 50):
        shares.append(source.read().processes[0].gpu_utilization_ratio)
        library.cards[1]["ProcessUtilization"], now = {1: percent}, now + 1
    assert shares == [0.8, 0.8, 0.6]
    assert library.calls["nvmlDeviceGetProcessUtilization"] == 4  # pynvml first asks for the size


def test_many_processes_are_bounded_but_add_up(machine):
    source, _ = machine(h100(ComputeRunningProcesses_v3=dict.fromkeys(range(1, 301), GIB)))
    processes = source.read().processes
    assert len(processes) == MAX_PROCESSES + 1
    assert sum(process.gpu_memory_bytes for process in processes) == 300 * GIB


def test_what_is_not_supported_is_asked_for_once_a_minute(machine, monkeypatch):
    source, library = machine(h100())
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    assert not source.read().fans
    library.cards[0]["FanSpeed"], now = 35, now + 30
    source.read()
    assert library.calls["nvmlDeviceGetFanSpeed"] == 1
    now += 31
    assert source.read().fans["gpu0"].pwm_ratio == 0.35


@pytest.mark.parametrize(
    "change",
    [{"UtilizationRates": {"gpu": 30, "memory": 31}}, {"ComputeRunningProcesses_v3": {1: GIB, 2: GIB}}],
    ids=["the load", "the processes"],
)
def test_sparing_asks_rarely_for_shares_until_something_changes(machine, monkeypatch, tmp_path, change):
    _, library = machine(h100(ComputeRunningProcesses_v3={1: GIB}, ProcessUtilization={1: 80}))
    source, now = NvmlSource(tmp_path, sparing=True), time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)

    def shares(seconds):
        nonlocal now
        found = []
        for _ in range(seconds):
            now += 1
            found.append(source.read().processes[0].gpu_utilization_ratio)
        return found

    shares(20)
    library.calls.clear()
    assert shares(32) == [0.8] * 32
    assert library.calls["nvmlDeviceGetProcessUtilization"] == 2 * 4  # pynvml first asks for the size
    assert library.calls["nvmlDeviceGetPowerUsage"] == 32
    library.cards[0].update(change, ProcessUtilization={1: 30})
    assert shares(2)[-1] == 0.3


def test_a_gpu_is_left_asleep_once_its_power_management_is_turned_on(machine, monkeypatch, tmp_path):
    power = "/sys/bus/pci/devices/0000:01:00.0/power"
    source, _ = machine(thor(PciInfo_v3={"domain": 0, "bus": 1, "device": 0}))
    write_files(tmp_path, {f"{power}/control": "on", f"{power}/runtime_status": "active"})
    source.read()
    assert source.read_load() == {"0": 0.4}
    write_files(tmp_path, {f"{power}/control": "auto", f"{power}/runtime_status": "suspended"})
    later = time.monotonic() + 7
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert source.read_load() == {"0": 0}


@pytest.mark.parametrize(("busy", "seconds"), [(87, 7.9), (0, 1)])
def test_a_first_look_at_a_busy_gpus_shares_goes_far_back(machine, monkeypatch, busy, seconds):
    source, _ = machine(
        h100(ComputeRunningProcesses_v3={1: GIB}, UtilizationRates={"gpu": busy, "memory": 0})
    )
    asked = []
    monkeypatch.setattr("pynvml.nvmlDeviceGetProcessUtilization", lambda _, since: asked.append(since) or [])
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    source.read()
    assert asked == [pytest.approx((1000 - seconds) * 1e6)]
