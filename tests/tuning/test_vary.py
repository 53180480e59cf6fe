"""`compare --vary`, on the simulated board and on synthetic trees with a stand-in for nvpmodel."""

import csv
import json
import os
import pwd
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from jetgauge.diagnosis.sensitivity import CPU_CLOCK, GPU_CLOCK, MEMORY_CLOCK, Timing, ruling_of, sensitivity
from jetgauge.sources.simulated import simulated_board
from jetgauge.sources.tree import open_tree
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.spread import Spread
from jetgauge.tuning.settings import vary_clocks
from jetgauge.tuning.tuner import Tuner
from support import nvml
from support.boards import BOARDS, build, gpu_folder, put, read
from support.processes import CAPTURES, JETGAUGE, jetgauge, needs_captures, running, wait_for

TIMES = CAPTURES / "clocks" / "latency-orin-nano.tsv"
GPU_CAP, MEMORY_CAP = "sys/class/devfreq/17000000.gpu/max_freq", "sys/kernel/nvpmodel_clk_cap/emc"
CPU_CAP, STATUS = "sys/devices/system/cpu/cpu0/cpufreq/scaling_max_freq", "var/lib/nvpmodel/status"
ONCE = ["--runs", "1", "--warmup", "0"]


def settings(root):
    """All that may be changed, with the journals."""
    paths = [
        GPU_CAP,
        MEMORY_CAP,
        CPU_CAP,
        STATUS,
        GPU_CAP.replace("max", "min"),
        CPU_CAP.replace("max", "min"),
    ]
    found = {path: (root / path).read_text().strip() for path in paths}
    return {**found, "journals": [*root.glob("run/jetgauge*"), *root.glob("var/lib/jetgauge*")]}


def ruled(seconds, tops, busy=None, used=None):
    """`seconds` takes the megahertz by clock."""

    def step(clock, megahertz):
        return Timing(megahertz, Spread(1 / seconds({**tops, clock: megahertz}), None, 1))

    lower = {GPU_CLOCK: (816, 612, 408), MEMORY_CLOCK: (2133, 665.6), CPU_CLOCK: (1344, 1036)}
    found = {
        clock: sensitivity(
            step(clock, top),
            [step(clock, each) for each in lower[clock] if each < top],
            (used or {}).get(clock),
        )
        for clock, top in tops.items()
    }
    return ruling_of(found, busy).verdict, {clock: each.value for clock, each in found.items()}


@pytest.mark.parametrize(
    ("shares", "clocks", "busy", "verdict"),
    [
        ((0.9, 0.1, 0), "gm", 1, "gpu-bound"),
        ((0.1, 0.9, 0), "gm", 1, "memory-bound"),
        ((0.5, 0.5, 0), "gm", 1, "mixed"),
        ((0.1, 0, 0.9), "gmc", 0.1, "host-bound"),
        ((0, 0, 0), "gmc", 0, "host-bound"),
        ((0, 0, 0), "gm", 1, "undetermined"),
        ((0.05, 0.95, 0), "g", 1, "memory-bound"),
        ((0.1, 0, 0.9), "g", 0.1, "host-bound"),
        ((0.05, 0.95, 0), "g", None, "undetermined"),
        ((0.9, 0.1, 0), "m", 1, "undetermined"),
    ],
)
def test_the_share_of_time_that_follows_a_clock_is_found(shares, clocks, busy, verdict):
    tops = {GPU_CLOCK: 1020, MEMORY_CLOCK: 3199, CPU_CLOCK: 1728}

    def seconds(now):
        return 1 + sum(
            share * (top / now.get(clock, top) - 1) for share, (clock, top) in zip(shares, tops.items())
        )

    found, values = ruled(seconds, {clock: top for clock, top in tops.items() if clock[0] in clocks}, busy)
    assert found == verdict
    assert values == pytest.approx(
        {clock: share for clock, share in zip(tops, shares) if clock in values}, abs=0.06
    )


def test_a_ceiling_above_what_the_governor_uses_is_passed_over():
    found = ruled(
        lambda now: 1 / min(now[MEMORY_CLOCK], 2133),
        {GPU_CLOCK: 1020, MEMORY_CLOCK: 3199},
        1,
        {MEMORY_CLOCK: 2133},
    )
    assert found == ("memory-bound", pytest.approx({GPU_CLOCK: 0, MEMORY_CLOCK: 1}))


@needs_captures
@pytest.mark.parametrize(
    ("workload", "memory", "verdict"),
    [
        ("gemv", 2133, "memory-bound"),
        ("gemv", 3199, "mixed"),
        ("vit", 3199, "gpu-bound"),
        ("mobilenet", 3199, "gpu-bound"),
    ],
)
def test_a_real_boards_times(workload, memory, verdict):
    rows = csv.reader(TIMES.read_text().splitlines()[1:], delimiter="\t")
    times = {(float(emc), float(gpu)): float(ms) for name, emc, gpu, ms in rows if name == workload}
    assert (
        ruled(
            lambda now: times[now[MEMORY_CLOCK], now[GPU_CLOCK]], {GPU_CLOCK: 1020, MEMORY_CLOCK: memory}, 1
        )[0]
        == verdict
    )


@needs_captures
@pytest.mark.once
@pytest.mark.parametrize(
    ("workload", "memory", "scale", "verdict"),
    [("gemv", 2133, 0.08, "memory-bound"), ("vit", 3199, 0.1, "gpu-bound")],
)
def test_a_command_that_follows_a_real_boards_times(workload, memory, scale, verdict):
    with simulated_board() as root:
        put(root, f"/{MEMORY_CAP}", memory * 10**6)
        before = settings(root)
        pick = f'$1 == "{workload}" && $2 * 1e6 == e && $3 * 1e6 == g {{ print $4 * {scale} }}'
        script = f"sleep $(awk -v g=$(cat {root / GPU_CAP}) -v e=$(cat {root / MEMORY_CAP}) '{pick}' {TIMES})"
        options = [
            "--demo",
            "--json",
            "--runs",
            "2",
            "--warmup",
            "0",
            "--vary",
            "gpu-clock",
            "--vary",
            "memory-clock",
        ]
        found = json.loads(jetgauge("compare", *options, "--", "sh", "-c", script).stdout)
        assert (found["verdict"], found["simulated"], settings(root)) == (verdict, True, before), found[
            "reason"
        ]


def test_the_simulated_board_is_varied_downwards_and_obeys():
    with simulated_board() as root:
        put(root, f"/{GPU_CAP}", 918_000_000)
        before = settings(root)
        script = f"cat {root / GPU_CAP} >>seen; exec {' '.join(JETGAUGE)} load --demo compute --duration 1.5"
        found = json.loads(
            jetgauge(
                "compare", "--demo", "--json", *ONCE, "--vary", "gpu-clock", "--", "sh", "-c", script
            ).stdout
        )
        assert settings(root) == before
    assert Path("seen").read_text().split() == ["918000000", "714000000", "510000000", "408000000"]
    assert [(each["settings"], each["flags"]) for each in found["configurations"]] == [
        ({"gpu-clock": mhz}, []) for mhz in (918, 714, 510, 408)
    ]
    # It runs for a fixed time, so a lower clock only saves energy.
    frugal = found["most_frugal"][0].partition("=")[2]
    assert frugal != "918"
    assert found["most_frugal_commands"] == [f"echo {frugal}000000 | sudo tee /{GPU_CAP}"]


# The clocks, by their first letters. Xavier NX and Orin NX are pinned, and some trees list few steps.
VARIED = {"orin-nano": "gmc", "tx2": "c", "thor": "c", "xavier-nx": "", "orin-nx": ""}


@pytest.mark.parametrize("name", BOARDS)
def test_every_board_gets_only_lower_ceilings(name, tmp_path):
    root = build(name, tmp_path)
    reading, varied = read(root), []
    for clock in (GPU_CLOCK, MEMORY_CLOCK, CPU_CLOCK):
        try:
            original, (top, *lower), _ = vary_clocks(open_tree(root), reading, [clock])
        except JetgaugeError:  # it is hot or pinned, or its tree lists no step between floor and ceiling
            continue
        varied.append(clock)
        assert all(each.values[clock] < top.values[clock] for each in lower)
        assert all(path.endswith(("max_freq", "emc", "emc_iso_cap")) for path in original.files)
        with Tuner(root, print) as tuner:
            tuner.guard(original)
            tuner.apply(lower[-1].setting)
            now = read(root)
            clocks = {
                GPU_CLOCK: [now.gpus["0"].clock],
                MEMORY_CLOCK: [now.memory.clock],
                CPU_CLOCK: [cpu.clock for cpu in now.cpus.values() if cpu.online],
            }
            assert max(each.max_hertz for each in clocks[clock]) / 1e6 == pytest.approx(
                lower[-1].values[clock], abs=0.1
            )
            assert all(
                each.max_hertz > (each.min_hertz or 0) for each in clocks[clock]
            )  # or it would be a lock
        assert {path: (root / path[1:]).read_text().strip() for path in original.files} == original.files
    assert "".join(clock[0] for clock in varied) == VARIED.get(name, "gc")


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An idle Orin Nano. Its nvpmodel answers as a real one, and takes a moment."""
    root = build("orin-nano", tmp_path)
    put(root, f"{gpu_folder('orin-nano')}/load", 0)
    modes = zip(("15W", "25W", "MAXN_SUPER", "7W", "SLY"), (240, 240, 240, 252, 240))
    sections = (
        f"< POWER_MODEL ID={n} NAME={name} >\nTPC_POWER_GATING TPC_PG_MASK {mask}\n"
        for n, (name, mask) in enumerate(modes)
    )
    put(root, "/etc/nvpmodel.conf", "".join(sections))
    put(root, f"/{STATUS}", "pmode:0001")
    program = tmp_path / "bin" / "nvpmodel"
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\n'
        'if [ $2 -ge 3 ]; then echo "DO YOU WANT TO REBOOT NOW?"; '
        'read answer; [ "$answer" = yes ] || exit 234; fi\n'
        f"sleep 0.3; echo pmode:000$2 >{root / STATUS}; echo $((612 + 204 * $2))000000 >{root / GPU_CAP}\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    return root


def vary(root, what):
    return ["compare", "--source", "kernel", "--root", str(root), *ONCE, "--vary", what]


def test_power_modes_go_by_name_and_never_reboot(root):
    before = settings(root)
    done = jetgauge(
        *vary(root, "power-mode"), "--json", "--", "sh", "-c", f"cat {root / STATUS} >>seen", input="yes\n"
    )
    found = json.loads(done.stdout)
    assert [each["settings"]["power-mode"] for each in found["configurations"]] == [
        "15W",
        "25W",
        "MAXN_SUPER",
    ]
    assert Path("seen").read_text().split() == ["pmode:0000", "pmode:0001", "pmode:0002"]
    assert Path("calls").read_text().splitlines() == ["-m 0", "-m 1", "-m 2", "-m 4", "-m 1"]
    assert ["7W" in found["notes"][0], "SLY" in found["notes"][1]] == [True, True]
    assert (done.returncode, settings(root)) == (0, before)


def test_the_simulated_boards_modes_never_reach_nvpmodel(root):
    with simulated_board() as demo:
        before = settings(demo)
        jetgauge(
            "compare",
            "--demo",
            *ONCE,
            "--vary",
            "power-mode=15w,25W",
            "--",
            "sh",
            "-c",
            f"cat {demo / GPU_CAP} >>seen",
            check=True,
        )
        assert (Path("seen").read_text().split(), settings(demo), Path("calls").exists()) == (
            ["612000000", "918000000"],
            before,
            False,
        )


HOLD = "echo >>turns; [ $(wc -l <turns) -lt {} ] || {{ echo $$ >held; exec sleep 60; }}"


def held(process):
    command = psutil.Process(int(wait_for(lambda: Path("held").read_text().strip(), 60)))
    (guard,) = set(psutil.Process(process.pid).children()) - {command}
    return command, guard


@pytest.mark.once
@pytest.mark.parametrize(
    ("what", "turn", "number"),
    [
        *(("gpu-clock,memory-clock,cpu-clock", turn, signal.SIGKILL) for turn in range(1, 9)),
        *(("power-mode=15W,25W,MAXN_SUPER", turn, signal.SIGKILL) for turn in (1, 2, 3)),
        *(("gpu-clock", 2, number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)),
    ],
)
def test_any_ending_in_any_run_restores_the_board(root, what, turn, number):
    before = settings(root)
    with running(
        [*JETGAUGE, *vary(root, what), "--", "sh", "-c", HOLD.format(turn)], start_new_session=True
    ) as process:
        held(process)
        during = settings(root)
        assert during["journals"]
        assert ({**during, "journals": []} == before) == (turn == 1 and "clock" in what)
        os.killpg(process.pid, number)
        process.wait(30)
    wait_for(lambda: settings(root) == before)


@pytest.mark.parametrize("calls", [1, 2])
def test_a_kill_while_nvpmodel_changes_or_restores_the_mode(root, calls):
    before = settings(root)
    with running([*JETGAUGE, *vary(root, "power-mode=15W"), "--", "true"], start_new_session=True) as process:
        wait_for(lambda: len(Path("calls").read_text().splitlines()) >= calls)
        os.killpg(process.pid, signal.SIGKILL)
    wait_for(lambda: settings(root) == before and Path("calls").read_text().splitlines() == ["-m 0", "-m 1"])


@pytest.mark.parametrize("what", ["gpu-clock", "power-mode=25W,15W"])
@pytest.mark.parametrize("also_us", [False, True])
def test_losing_the_guard_loses_no_setting(root, what, also_us):
    before = settings(root)
    with running(
        [*JETGAUGE, *vary(root, what), "--", "sh", "-c", HOLD.format(2)], start_new_session=True
    ) as process:
        _, guard = held(process)
        assert not {"python", "jetgauge"} & set(" ".join(guard.cmdline()).replace("/", " ").split())
        guard.kill()
        os.killpg(process.pid, signal.SIGKILL if also_us else signal.SIGTERM)
        process.wait(30)
    assert (settings(root) == before) != also_us
    said = jetgauge("compare", "--source", "kernel", "--root", root, "--restore", check=True).stderr
    assert (settings(root), "was cut off" in said) == (before, also_us)


def test_one_experiment_at_a_time_and_a_new_mode_keeps_its_ceilings(root):
    with running(
        [*JETGAUGE, *vary(root, "gpu-clock"), "--", "sh", "-c", HOLD.format(2)], start_new_session=True
    ) as process:
        held(process)
        assert "Another `jetgauge compare --vary`" in jetgauge(*vary(root, "cpu-clock"), "--", "true").stderr
        subprocess.run(["nvpmodel", "-m", "0"], check=True)
        os.killpg(process.pid, signal.SIGKILL)
    wait_for(lambda: not settings(root)["journals"])
    assert settings(root)[GPU_CAP] == "612000000"


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("/sys/class/thermal/thermal_zone1/temp", 101_000, "is throttling"),
        ("/sys/kernel/debug/bpmp/debug/clk/emc/mrq_rate_locked", 1, "are pinned"),
        (f"/{GPU_CAP.replace('max', 'min')}", 1_020_000_000, "no lower step"),
    ],
)
def test_a_board_that_is_hot_or_pinned_is_left_alone(root, path, content, cause):
    put(root, path, content)
    before = settings(root)
    done = jetgauge(*vary(root, "gpu-clock"), "--", "touch", "ran")
    assert (done.returncode, cause in done.stderr, Path("ran").exists(), settings(root)) == (
        1,
        True,
        False,
        before,
    )


def test_a_ceiling_that_the_clock_ignores_is_flagged(root):
    put(root, f"/{GPU_CAP.replace('max', 'cur')}", (root / GPU_CAP).read_text().strip())
    load = root / gpu_folder("orin-nano")[1:] / "load"
    done = jetgauge(
        *vary(root, "gpu-clock"), "--json", "--", "sh", "-c", f"echo 1000 >{load}; sleep 1.2; echo 0 >{load}"
    )
    found = json.loads(done.stdout)
    assert all("did not hold" in each["runs"][0]["flag"]["detail"] for each in found["configurations"][1:])
    assert (found["verdict"], found["sensitivity"]) == ("undetermined", {})


@pytest.mark.skipif(os.geteuid(), reason="only root can become another user")
def test_under_sudo_the_command_and_the_files_are_the_users(root):
    user = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, user.pw_uid, user.pw_gid)
        options = [
            *vary(root, "memory-clock"),
            "--prepare",
            "id -u >prepared",
            "--",
            "sh",
            "-c",
            "id -u >ran; id -G >>ran; echo >/dev/stderr",
        ]
        done = jetgauge(*options, cwd=name, env={**os.environ, "SUDO_UID": str(user.pw_uid)})
        assert done.returncode == 0, done.stderr
        assert [Path(name, each).read_text().split() for each in ("prepared", "ran")] == [
            [str(user.pw_uid)],
            [str(user.pw_uid), str(user.pw_gid)],
        ]
        assert {path.stat().st_uid for path in Path(name).rglob("*")} == {user.pw_uid}
        assert Path(name, "logs/Compare.html").exists()


def test_a_card_gets_the_commands_and_no_change():
    command = [
        *nvml.program("h100"),
        "compare",
        "--source",
        "nvml",
        "--vary",
        "gpu-clock",
        "--",
        "touch",
        "ran",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (
        "--with mhz=1980,1584,1188,792 --prepare 'sudo nvidia-smi -i 0 -lgc 0,{mhz}' -- touch ran"
        in done.stderr
    )
    assert (done.returncode, "-rgc" in done.stderr, Path("ran").exists()) == (1, True, False)


def test_a_mode_chosen_since_a_lost_experiment_stays(root):
    with running(
        [*JETGAUGE, *vary(root, "power-mode=MAXN_SUPER"), "--", "sh", "-c", HOLD.format(1)],
        start_new_session=True,
    ) as process:
        held(process)[1].kill()
        os.killpg(process.pid, signal.SIGKILL)
    subprocess.run(["nvpmodel", "-m", "0"], check=True)
    done = jetgauge(*vary(root, "power-mode=SLY"), "--", "true")
    assert (done.returncode, "Nothing was measured" in done.stderr) == (1, True)
    assert (settings(root)[STATUS], settings(root)["journals"]) == ("pmode:0000", [])
