"""Files that misbehave under a running exporter. benchmarks/faults.py times the same."""

import shutil
import threading
import time
from contextlib import ExitStack, closing

import pytest

from jetgauge.sampling.sampler import open_sampler
from jetgauge.sources.kernel import KernelSource
from jetgauge.sources.source import SourceError
from support.boards import build, faults, gpu_folder, put
from support.boards.faults import FAULTS, FAULTY_JETGAUGE, VICTIMS, inflict
from support.exporter import serving
from support.processes import wait_for

MONITOR = "/sys/class/hwmon/hwmon1"


@pytest.mark.parametrize("fault", FAULTS)
def test_only_the_affected_series_go_and_they_return(tmp_path, fault):
    root = build("orin-nano", tmp_path)
    with serving("--root", root, "--source", "kernel", program=FAULTY_JETGAUGE) as exporter:
        before = exporter.metrics()
        spared = before.keys() - set().union(*VICTIMS.values())
        assert len(spared) == len(before) - sum(map(len, VICTIMS.values()))
        cures = [inflict(root, path, fault) for path in VICTIMS]
        wait_for(lambda: exporter.metrics().keys() == spared, what="just the affected series to go")
        assert exporter.health() == 200
        for cure in cures:
            cure()
        after = wait_for(
            lambda: (now := exporter.metrics()).keys() == before.keys() and now, what="their return"
        )
    assert after["temperature_celsius{sensor=soc0}"] == 49
    assert all(after[name] >= value for name, value in before.items() if "_total" in name)


def test_drivers_that_appear_late_are_found(tmp_path):
    root = build("orin-nano", tmp_path)
    for folder in ("sys/class", "sys/devices/platform", "sys/kernel/debug"):
        shutil.rmtree(root / folder)
    with open_sampler("auto", root) as sampler:
        assert (sampler.latest().gpus, sampler.latest().rails) == ({}, {})
        build("orin-nano", tmp_path)
        wait_for(lambda: sampler.latest().gpus and sampler.latest().gpus["0"].utilization_ratio == 0.75)
        wait_for(lambda: sampler.latest().board_power_watts == 12 and sampler.latest().memory.bandwidth_ratio)


def readers():
    return sum(thread.name == "jetgauge-reader" for thread in threading.enumerate())


def test_a_hung_bus_costs_one_thread_a_file_and_no_other_sensor(tmp_path, monkeypatch):
    root = build("orin-nano", tmp_path)
    files = [f"{MONITOR}/{kind}{n}_input" for kind in ("in", "curr") for n in (1, 2, 3)]
    faults.install(monkeypatch.setattr)
    wait_for(lambda: readers() == 0)
    with ExitStack() as cures:
        for path in files:
            cures.callback(inflict(root, path, "block"))
        with open_sampler("kernel", root, interval_seconds=0.1) as sampler:
            assert sampler.latest().rails == {}
            for degrees in range(60, 70):
                put(root, "/sys/class/thermal/thermal_zone1/temp", degrees * 1000)
                wait_for(lambda d=degrees: sampler.latest().temperatures["gpu"].celsius == d)
            wait_for(lambda: readers() == len(files) + 1)
    wait_for(lambda: readers() == 0, what="the threads to end with their reads")


def test_a_blocked_load_file_does_not_stop_the_start(tmp_path, monkeypatch):
    root = build("orin-nano", tmp_path)
    faults.install(monkeypatch.setattr)
    cure = inflict(root, f"{gpu_folder('orin-nano')}/load", "block")
    with open_sampler("kernel", root) as sampler:
        gpu = sampler.latest().gpus["0"]
        cure()
        assert (gpu.utilization_ratio, gpu.clock.hertz) == (None, 612e6)
        wait_for(lambda: sampler.latest().gpus["0"].utilization_ratio == 0.75)


@pytest.mark.parametrize("step_seconds", [-86_400, 86_400])
def test_a_stepped_clock_changes_only_the_time_shown(tmp_path, monkeypatch, step_seconds):
    started = time.monotonic()
    with open_sampler("kernel", build("orin-nano", tmp_path), interval_seconds=0.1) as sampler:
        before, real_time = sampler.latest(), time.time
        monkeypatch.setattr(time, "time", lambda: real_time() + step_seconds)
        wait_for(
            lambda: sampler.latest().gpus["0"].observed_seconds > before.gpus["0"].observed_seconds + 0.5
        )
        after = sampler.latest()
    elapsed = time.monotonic() - started
    assert after.time - before.time == pytest.approx(step_seconds, abs=60)
    assert after.gpus["0"].observed_seconds < elapsed
    assert after.board_energy_joules < 12 * elapsed
    assert after.sources["kernel"].up


def test_the_source_is_down_as_soon_as_every_file_is_gone(tmp_path):
    root = build("orin-nano", tmp_path)
    with closing(KernelSource(root)) as source:
        source.read()
        shutil.rmtree(root)
        with pytest.raises(SourceError, match="no kernel files"):
            source.read()
