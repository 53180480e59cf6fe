"""Several GPUs at once, on stand-in cards, and the list of a burn-in's boards."""

import json
import multiprocessing
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import psutil
import pytest

from jetgauge.loadgen.gpu.cuda import Device
from jetgauge.loadgen.jobs.hosts import Host, read_hosts
from jetgauge.loadgen.profile import Order, load_profile, read_profile
from jetgauge.loadgen.result import Failure, LoadAbortedError, LoadResult, PhaseResult
from jetgauge.loadgen.runner import chosen_gpus
from jetgauge.loadgen.safety import Guard, without_other_cards
from jetgauge.model import quantities as q
from jetgauge.model.reading import ASLEEP, Gpu, Reading, Temperature
from jetgauge.runs.burn_in import Member, Stage
from jetgauge.runs.job import GO, Status
from jetgauge.runs.load import Loaded
from jetgauge.runs.run import Run
from jetgauge.runs.saved import open_beside
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import Writer
from jetgauge.views.burn_in import live_table, saving
from jetgauge.views.saving import Saver
from support.loads import by_name, reasons_by_name, require_gpu, stand_in_files
from support.processes import JETGAUGE, jetgauge, running, wait_for
from support.traces import trace_at

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return stand_in_files(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def cards(stand_in, tmp_path):
    """The environment of a machine with cards of these characters."""
    Path("light.toml").write_text('[[phase]]\nworkload = "fma"\nduration = 8\nbusy = 10\n')
    ours = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    ours["PYTHONPATH"] = os.pathsep.join(filter(None, [str(stand_in), ours.get("PYTHONPATH")]))
    return lambda characters: {**ours, "STAND_IN_CARDS": characters, "STAND_IN_MARKS": str(tmp_path)}


def test_each_card_is_verified_and_guarded_by_itself(cards):
    options = ["--gpu", "all", "-o", "runs", "--json", "--require", "power_watts<450"]
    done = jetgauge("load", "light.toml", *options, env=cards("slow,hot,wrong,throttling,sound"))
    expected = {"0": [], "1": ["too-hot"], "2": ["wrong-results"], "3": [], "4": ["requirement"]}
    assert (done.returncode, reasons_by_name(done.stdout)) == (1, expected)
    runs = by_name(done.stdout)
    assert min(run["started_at"] for run in runs.values()) > Path("slow-one-started").stat().st_mtime
    assert [list(runs[name]["throttled_after_seconds"]) for name in "03"] == [[], ["thermal"]]
    phases = [runs[name]["phases"][0] for name in "03"]
    assert [(each["watts"], each["peak_celsius"]) for each in phases] == [(100, 50), (400, 53)]
    assert [open_beside(Path(f"runs/GPUMetrics-gpu{name}.csv")).trace.subject.gpu for name in runs] == list(
        runs
    )


@pytest.mark.parametrize(("gpus", "hidden"), [("2,0", {}), ("all", {"CUDA_VISIBLE_DEVICES": "2,0"})])
def test_only_the_cards_that_are_asked_for_are_loaded(cards, gpus, hidden):
    environment = {**cards("sound,wrong,sound"), **hidden}
    done = jetgauge("load", "light.toml", "--gpu", gpus, "--duration", 0.5, env=environment)
    assert sorted(line.split()[:2] for line in done.stdout.splitlines()[1:3]) == [
        ["0", "passed"],
        ["2", "passed"],
    ]
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "2 of 2 GPUs passed.")


@pytest.mark.once
def test_a_card_that_hangs_or_crashes_costs_only_its_own_result(cards):
    options = ["--gpu", "all", "--timeout", 8, "--json"]
    done = jetgauge("load", "light.toml", *options, env=cards("stuck,crashing,sound"))
    assert reasons_by_name(done.stdout) == {"0": ["hung"], "1": ["killed"], "2": []}


def test_a_job_stops_when_its_director_falls_silent():
    script = "import sys, threading, jetgauge.runs.job as job; job._ORPHANED_SECONDS = 3;"
    script += "job.work(0, sys.stdout.buffer, threading.Event())"
    with running([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(msgspec.json.encode(Order(*read_profile("low"), 3600, demo=True)) + b"\n" + GO)
        process.stdin.flush()
        last = json.loads(process.stdout.read().splitlines()[-1])
    assert [failure["reason"] for failure in last["run"]["load"]["failures"]] == ["interrupted"]


def test_many_runs_are_saved_side_by_side_and_one_that_cannot_be_stops_no_other(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # for the rows that are rescued
    Path("3.json").mkdir()
    told = []
    with saving(Saver(Writer(print)), 10, told.append) as (save, unsaved):
        multiprocessing.active_children()[0].kill()  # which costs no run either
        for n in range(10):
            save(Run(trace_at([0, 1], {q.POWER: np.full(2, n + 1.0)})), Path(f"{n}.csv"))
    assert unsaved == [Path("3.csv")]
    assert [open_beside(Path(f"{n}.csv")).energy_joules for n in (0, 4, 9)] == [2, 10, 20]
    assert ("3.json is not a regular file" in told[0], "rows are kept in" in told[0]) == (True, True)


def test_a_gpu_that_is_not_there_loads_none(cards):
    done = jetgauge("load", "low", "--gpu", "0,7", env=cards("sound,sound"))
    assert (done.returncode, done.stdout, "There is no GPU 7" in done.stderr) == (1, "", True)


@pytest.mark.once
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_terminal_gets_one_table_and_no_load_outlives_the_command(cards, number):
    ours, theirs = pty.openpty()
    command = [*JETGAUGE, "load", "light.toml", "--gpu", "all", "--duration", "1h", "--json"]
    environment = {**cards("sound,sound"), "TERM": "xterm"}
    with running(command, env=environment, stdout=subprocess.PIPE, stderr=theirs) as load:
        os.close(theirs)
        shown = b""
        while b"200.0 W" not in shown or b"100.0 W" not in shown:
            shown += os.read(ours, 4096)
        children = psutil.Process(load.pid).children()
        load.send_signal(number)
        output = load.communicate(timeout=60)[0]
    os.close(ours)
    assert (b"2 loading" in shown, b"/3600 s" in shown, len(children)) == (True, True, 2)
    wait_for(lambda: not any(map(is_alive, children)), 20, "the loads' end")
    if number == signal.SIGINT:
        assert reasons_by_name(output) == {"0": ["interrupted"], "1": ["interrupted"]}


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_all_of_a_real_machines_gpus_pass():
    require_gpu()
    done = jetgauge("load", "accept", "--duration", 20, "--gpu", "all", "-o", "runs", "--json")
    assert done.returncode == 0, done.stdout
    assert {phase["errors"] for run in by_name(done.stdout).values() for phase in run["phases"]} == {0}


def test_cuda_is_told_the_card_by_its_address(monkeypatch):
    """CUDA puts the fastest card first, and NVML the lowest address."""
    chosen = []
    common = {
        "name": b"card",
        "major": 9,
        "minor": 0,
        "multiProcessorCount": 1,
        "l2CacheSize": 1,
        "integrated": 0,
    }
    runtime = SimpleNamespace(
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda n: {
            **common,
            "pciDomainID": 0,
            "pciBusID": (0xB1, 0x17)[n],
            "pciDeviceID": 0,
        },
        setDevice=chosen.append,
    )
    monkeypatch.setitem(
        sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime), RawModule=dict)
    )
    assert (Device("0000:17:00.0").address, chosen) == ("0000:17:00.0", [1])
    with pytest.raises(JetgaugeError, match="CUDA does not see the GPU at 0000:18:00"):
        Device("0000:18:00.0")


def test_a_table_too_long_for_the_terminal_shows_the_failed_and_the_hottest():
    members = [
        SimpleNamespace(
            name=f"orin-{n}", stage=Stage.LOADING, status=Status(celsius=50 + n % 40), failure=None
        )
        for n in range(60)
    ]
    members[7].failure = Failure("link-lost", "")
    lines = live_table(members, {}, load_profile("burn"), height=6).splitlines()
    assert [line.split()[0] for line in lines[1:-1]] == ["orin-7", "orin-39", "orin-38"]
    assert lines[-1] == "59 loading, 1 link-lost"


def hosts(text, encoding="utf-8"):
    Path("hosts").write_bytes(text.encode(encoding))
    return read_hosts(Path("hosts"))


def test_boards_are_listed_as_people_write_them():
    text = (
        "\ufeff# rack 1\r\n Orin-01 \r\n\r\nme@192.0.2.7:2222 # spare\r\nrover = ssh://me@[2001:db8::1]\r\n"
    )
    assert hosts(text + "unix:///run/b.sock") == [
        Host("Orin-01", ("--", "Orin-01")),
        Host("192.0.2.7-2222", ("-l", "me", "-p", "2222", "--", "192.0.2.7")),
        Host("rover", ("-l", "me", "--", "2001:db8::1")),
        Host("b", socket="/run/b.sock"),
    ]


@pytest.mark.parametrize(
    "line",
    [
        *("-oProxyCommand=x", "-v", "-l@orin", "a = -v", "$(id)", "orin;id", "`id`@orin", "orin:70000"),
        *("../up = orin", "/etc/x = orin", ".hidden = orin", "a = b = orin", "unix:///run/..", "x" * 300),
        *("orin-1 orin-2", "orin-1,orin-2", "tcp://orin:2375", "FIRST", "again = first", "first = other"),
    ],
)
def test_a_line_that_is_not_one_new_board_is_refused(line):
    with pytest.raises(JetgaugeError, match="hosts, line 2: "):
        hosts(f"first\n{line}\n")


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("# none\n", "utf-8", "lists no board"),
        ("orin\n", "utf-16", "not UTF-8"),
        ("".join(f"b{n}\n" for n in range(1001)), "utf-8", "more than 1000"),
        ("#" * 300_000, "utf-8", "256 KiB"),
    ],
    ids=range(4),
)
def test_a_file_that_is_no_list_says_why(text, encoding, cause):
    with pytest.raises(JetgaugeError, match=cause):
        hosts(text, encoding)


@pytest.mark.parametrize(
    "options",
    [
        *("--resume", "--hosts /dev/null --gpu all", "--gpu all,1", "--gpu 0,1 --listen 0", "--ambient nan"),
        *("--container --detach -o a.csv", "--gpu all --timeout 1"),
    ],
)
def test_wrong_usage(options):
    assert jetgauge("load", "low", "--demo", *options.split()).returncode == 2


def test_a_gpu_without_cuda_is_neither_loaded_nor_taken_for_the_loaded_one():
    reading = Reading(
        gpus={"0": Gpu(address="a"), "1": Gpu(address="b"), "2": Gpu(driver="i915", rest=ASLEEP)}
    )
    assert chosen_gpus(reading, ["all"]) == ["0", "1"]
    reading.temperatures["gpu0"] = Temperature(50)
    guard = Guard(None, holds_shared_memory=False)
    guard.check(without_other_cards(reading, "0"), 0)
    reading.temperatures.clear()
    for now in range(1, 30):
        guard.check(without_other_cards(reading, "2"), now)  # a sleeping card has no sensor to lose
    with pytest.raises(LoadAbortedError, match="No temperature"):
        [guard.check(without_other_cards(reading, "0"), now) for now in range(30, 60)]


def test_wrong_results_before_a_hang_count_and_an_earlier_restart_is_told():
    order = Order("burn", read_profile("burn")[1], None, None, False, "auto", "/", None)
    restarted = LoadResult("burn", "", False, False, 0, [], [Failure("restarted", "At 70 s.")], [])
    member = Member("a", None, order, is_board=True, earlier=Loaded(None, restarted))
    member._take(msgspec.json.encode(Status(finished=[PhaseResult("burn", "burn", 1, errors=12)])))
    member.failure = Failure("hung", "It made no progress.")
    result = member.conclude(order.profile()).result
    assert ([each.reason for each in result.failures], result.is_conclusive) == (
        ["wrong-results", "hung"],
        True,
    )
    assert result.notes == ["An earlier try ended restarted: At 70 s."]


def test_the_report_names_a_card_that_failed_a_requirement(cards):
    options = ["--gpu", "all", "--duration", 2, "--require", "seconds>1000", "--report", "cards.html"]
    jetgauge("load", "light.toml", *options, env=cards("sound,sound"))
    assert Path("cards.html").read_text("utf-8").count("FAILED (") == 2
