import copy
import os
import socket
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from jetgauge.model.reading import Clock, Fan, Gpu, Memory, Process, Rail, Reading
from jetgauge.sampling import choice
from jetgauge.sampling.feed import Feed
from jetgauge.sampling.sampler import Sampler, merge, open_sampler
from jetgauge.sources.source import Source, SourceAbsentError, SourceError
from jetgauge.support.errors import JetgaugeError
from support.boards import build, gpu_folder, put, read
from support.exporter import serving
from support.processes import free_port, wait_for


class Scripted(Source):
    """Gives its `outcome`: a reading, an error to raise, or an event to hang on."""

    def __init__(self, outcome):
        self.outcome = outcome

    def read(self):
        while isinstance(self.outcome, threading.Event):
            self.outcome.wait(0.05)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return copy.deepcopy(self.outcome)


def sampling(log=None, **sources):
    feeds = [Feed(name, source, optional=index > 0) for index, (name, source) in enumerate(sources.items())]
    sampler = Sampler(feeds, 0.05, log=log)
    sampler.wait_for_first_reading()
    return closing(sampler)


def busy(ratio, **more):
    return Reading(gpus={"0": Gpu(utilization_ratio=ratio)}, **more)


def test_each_quantity_comes_from_the_best_source_that_has_it():
    best = Reading(gpus={"0": Gpu(clock=Clock(hertz=1e9))}, fans={"pwmfan": Fan(0.5)})
    other = Reading(
        gpus={"0": Gpu(utilization_ratio=0.4, clock=Clock(hertz=2e9, max_hertz=3e9))},
        fans={"tegra_pwmfan": Fan(0.5)},
        memory=Memory(bandwidth_ratio=0.0),
    )
    with sampling(best=Scripted(best), other=Scripted(other)) as sampler:
        reading = sampler.latest()
    assert reading.gpus["0"].clock == Clock(hertz=1e9, max_hertz=3e9)
    assert (reading.gpus["0"].utilization_ratio, reading.memory.bandwidth_ratio) == (0.4, 0.0)
    assert list(reading.fans) == ["pwmfan"]


def test_the_cards_of_two_sources_keep_their_own_processes_and_fans_and_never_become_one():
    def card(index, address, pid):
        gpus, fans = {index: Gpu(address=address)}, {f"gpu{index}": Fan(0.5)}
        return Reading(gpus=gpus, fans=fans, processes=[Process(pid, "job", index, 1)])

    merged = merge([card("0", "a", 10), card("1", "b", 11), card("1", "b", 12)])
    assert ([each.pid for each in merged.processes], set(merged.fans)) == ([10, 11], {"gpu0", "gpu1"})
    other = card("0", "b", 11)
    other.gpus["0"].power_watts = 5
    assert merge([card("0", "a", 10), other]) == card("0", "a", 10)


def test_counters_carry_on_when_another_source_takes_over():
    best = Scripted(busy(1.0, board_power_watts=10, rails={"VDD_IN": Rail(10)}))
    other = Scripted(busy(0.5, board_power_watts=5, board_energy_joules=1e6, rails={"VDD_IN": Rail(5)}))
    with sampling(best=best, other=other) as sampler:
        wait_for(lambda: sampler.latest().gpus["0"].busy_seconds > 0.3)
        before = sampler.latest()
        best.outcome = SourceError("gone")
        wait_for(lambda: sampler.latest().gpus["0"].utilization_ratio == 0.5)
        after = sampler.latest()
    assert after.gpus["0"].busy_seconds >= before.gpus["0"].busy_seconds
    assert 1e6 > after.board_energy_joules >= before.board_energy_joules > 0
    assert after.rails["VDD_IN"].energy_joules == after.board_energy_joules


def test_a_source_that_hangs_expires_and_one_that_fails_is_dropped_and_logged_once():
    source, lines = Scripted(busy(0.5)), []
    with sampling(lines.append, only=source) as sampler:
        source.outcome = threading.Event()
        wait_for(lambda: not sampler.latest().sources["only"].up)
        assert sampler.latest().gpus == {}
        assert sampler.latest().sources["only"].age_seconds >= 3
        source.outcome = ZeroDivisionError()
        wait_for(lambda: "ZeroDivisionError" in sampler.latest().sources["only"].problem)
        source.outcome = busy(0.25)
        wait_for(lambda: len(lines) == 2)
        assert sampler.latest().gpus["0"].utilization_ratio == 0.25
    assert lines[1] == "only: working again."


def test_an_absent_source_is_quiet_and_a_broken_one_is_not():
    sources = {"absent": Scripted(SourceAbsentError("none")), "broken": Scripted(SourceError("Restart it."))}
    with sampling(best=Scripted(busy(0)), **sources) as sampler:
        health = sampler.latest().sources
    assert {name: state.problem for name, state in health.items()} == {"best": None, "broken": "Restart it."}


def test_counters_follow_the_files_and_a_reading_never_changes(tmp_path):
    root, started = build("orin-nano", tmp_path), time.monotonic()
    with open_sampler("kernel", root, interval_seconds=0.1) as sampler:
        first = sampler.latest()
        snapshot = copy.deepcopy(first)
        later = wait_for(lambda: (now := sampler.latest()).board_energy_joules > 24 and now)
        put(root, f"{gpu_folder('orin-nano')}/load", 100)
        lowered = wait_for(lambda: (gpu := sampler.latest().gpus["0"]).utilization_ratio == 0.1 and gpu)
    gpu = later.gpus["0"]
    assert gpu.busy_seconds == pytest.approx(0.75 * gpu.observed_seconds)
    assert later.board_energy_joules < 12 * (time.monotonic() - started)
    assert lowered.utilization_peak_ratio == 0.75
    assert first == snapshot


def test_the_interval_is_honoured():
    class Counting(Source):
        reads = 0

        def read(self):
            self.reads += 1
            return Reading()

    quick, slow = Counting(), Counting()
    with closing(Sampler([Feed("quick", quick)], 0.1)), closing(Sampler([Feed("slow", slow)], 1.0)):
        wait_for(lambda: slow.reads == 3)
    assert 8 <= quick.reads <= 15 * slow.reads


def test_closing_leaves_no_thread_or_file_open(tmp_path):
    root = build("agx-orin", tmp_path)
    threads, files = threading.active_count(), len(list(Path("/proc/self/fd").iterdir()))
    for _ in range(3):
        read(root, "auto")
    wait_for(lambda: threading.active_count() <= threads)
    assert len(list(Path("/proc/self/fd").iterdir())) <= files


def test_a_named_source_that_cannot_work_is_an_error_unless_told_to_keep_trying(tmp_path):
    root = build("orin-nano", tmp_path)
    with pytest.raises(JetgaugeError, match="jtop"):
        read(root, "jtop")
    with open_sampler("jtop", root, keep_trying=True) as sampler:
        assert not sampler.latest().sources["jtop"].up
        assert sampler.latest().gpus == {}


def test_an_unknown_source_is_told_the_choices():
    with pytest.raises(JetgaugeError, match="auto, kernel, jtop, nvml"):
        read(Path("/"), "sysfs")


@pytest.mark.parametrize(
    ("board", "integrated", "load"), [("thor", True, 0.6), ("thor", False, None), ("orin-nano", True, None)]
)
def test_nvml_is_believed_on_thor_only_and_only_of_its_own_gpu(
    tmp_path, monkeypatch, board, integrated, load
):
    nvml = Scripted(Reading(gpus={"0": Gpu(integrated=integrated, utilization_ratio=0.6)}))
    monkeypatch.setattr(choice, "_nvml", lambda *_: nvml)
    root = build(board, tmp_path)
    if board != "thor":
        put(root, f"{gpu_folder(board)}/load", "")
    gpu = read(root, "auto").gpus["0"]
    assert gpu.utilization_ratio == load
    assert gpu.clock.hertz


@pytest.fixture(scope="module")
def exporter(tmp_path_factory):
    with serving(
        "--root", build("orin-nano", tmp_path_factory.mktemp("served")), "--source", "kernel"
    ) as running:
        yield running


def test_a_url_keeps_the_exporters_own_counters(exporter):
    observed = wait_for(
        lambda: (seconds := exporter.reading()["gpus"]["0"]["observed_seconds"]) > 1 and seconds
    )
    reading = read(Path("/"), exporter.url)
    assert reading.gpus["0"].observed_seconds >= observed
    assert reading.sources.keys() == {"kernel", "exporter"}


@pytest.mark.skipif(Path("/etc/nv_tegra_release").exists(), reason="a Jetson rightly ignores another board")
def test_auto_borrows_from_the_local_exporter_but_never_for_serve_or_a_tree(exporter, tmp_path, monkeypatch):
    monkeypatch.setenv("JETGAUGE_EXPORTER", exporter.url)
    reading = read(Path("/"), "auto")
    assert reading.memory.bandwidth_ratio == 0.4
    assert reading.memory.total_bytes == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with open_sampler(use_exporter=False) as sampler:
        assert "exporter" not in sampler.latest().sources
    assert read(build("orin-nano", tmp_path, as_root=False), "auto").memory.bandwidth_ratio is None


def test_auto_borrows_nothing_from_a_demo_and_does_not_miss_an_exporter(monkeypatch):
    with serving("--demo") as demo:
        for address in (demo.url, f"127.0.0.1:{free_port()}"):
            monkeypatch.setenv("JETGAUGE_EXPORTER", address)
            assert "exporter" not in read(Path("/"), "auto").sources


def test_the_exporters_variable_with_no_port_means_the_exporters_own(monkeypatch):
    asked = []

    def refuse(address, *_):
        asked.append(address)
        raise ConnectionRefusedError

    monkeypatch.setattr(socket, "create_connection", refuse)
    monkeypatch.setenv("JETGAUGE_EXPORTER", "localhost")
    with open_sampler():
        assert wait_for(lambda: asked)[0] == ("localhost", 9810)
