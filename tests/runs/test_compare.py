"""`jetgauge compare`, and the statistics behind it."""

import csv
import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from jetgauge.model import quantities as q
from jetgauge.runs.comparison import DISTURBED, FAILED, THROTTLED, Comparison, Configuration, Flag, Trial
from jetgauge.runs.run import Command, Run
from jetgauge.support.spread import Spread, ratio, student_tails
from jetgauge.views import comparison as view
from support.boards import build, gpu_folder, put
from support.processes import JETGAUGE, jetgauge, running, wait_for
from support.terminal import terminal
from support.traces import trace_at


@pytest.mark.parametrize(
    ("t", "freedom", "chance"),
    [(4.303, 2, 0.05), (2.776, 4, 0.05), (3.355, 8, 0.01), (3.922, 18, 0.001), (0, 5, 1)],
)
def test_students_t_is_that_of_the_tables(t, freedom, chance):
    assert student_tails(t, freedom) == pytest.approx(chance, rel=0.002)


@pytest.mark.parametrize("runs", [2, 3, 5, 10])
@pytest.mark.parametrize("noise", ["normal", "skewed", "drifting"])
def test_a_command_is_equal_to_itself(runs, noise):
    chance, equal = np.random.default_rng(0), 0
    for _ in range(300):
        seconds = 10 + (
            chance.exponential(0.5, (runs, 2)) if noise == "skewed" else chance.normal(0, 0.5, (runs, 2))
        )
        seconds += (
            0.3 * np.arange(2 * runs).reshape(runs, 2) * (noise == "drifting")
        )  # by turns, as the board warms
        found = ratio(Spread.of(seconds[:, 0]), Spread.of(seconds[:, 1]))
        equal += found.within_noise and (runs < 5 or found.shows_equality)
    assert equal >= (0.98 if runs < 5 else 0.96) * 300


def test_a_real_difference_is_found_with_its_error():
    chance = np.random.default_rng(0)
    found = [
        ratio(Spread.of(chance.normal(11, 0.22, 5)), Spread.of(chance.normal(10, 0.2, 5))) for _ in range(300)
    ]
    assert sum(not each.within_noise for each in found) >= 0.98 * 300
    assert np.mean([each.error for each in found]) == pytest.approx(
        np.std([each.value for each in found]), rel=0.15
    )


def configuration(name, seconds, watts, *flags):
    def run(length):
        series = {q.GPU_UTILIZATION: np.ones(10), q.POWER: np.full(10, float(watts))}
        return Run(trace_at(np.linspace(0, length, 10, endpoint=False), series), Command([name], 0, length))

    kinds = [*flags, *[None] * 4][:4]
    trials = [Trial(run(seconds + n / 100), kind and Flag(kind, "so")) for n, kind in enumerate(kinds)]
    return Configuration({"x": name}, [name], trials=trials)


def test_flagged_runs_never_win():
    quick, frugal, once_disturbed = (
        configuration("quick", 5, 30),
        configuration("frugal", 8, 10),
        configuration("d", 9, 20, DISTURBED),
    )
    flagged = [
        configuration(kind, 1, 1, *[kind] * count)
        for kind, count in ((FAILED, 1), (THROTTLED, 1), (DISTURBED, 4))
    ]
    comparison = Comparison([*flagged, quick, frugal, once_disturbed])
    assert (comparison.fastest.winners, comparison.most_frugal.winners) == ([quick], [frugal])
    assert (once_disturbed.can_win, len(once_disturbed.runs)) == (True, 3)
    assert comparison.fastest.ratios[frugal].value == pytest.approx(8.015 / 5.015)
    assert view.render(comparison).count("So it cannot win") == 3
    assert [each.figures().get("seconds") for each in (flagged[1], quick)] == [None, pytest.approx(5.015)]


def test_a_tie_is_called_one():
    said = view.render(Comparison([configuration("a", 5, 10), configuration("b", 5.01, 20)]))
    assert "Fastest: all are equal in speed: the differences are within the noise" in said
    assert "Frugal:  x=a." in said
    few = [Configuration({"x": n}, [], trials=configuration("", n, 10).trials[::3]) for n in (0.2, 0.3)]
    assert "Fastest: none stands out" in view.render(Comparison(few))


@pytest.fixture
def root(tmp_path):
    root = build("orin-nano", tmp_path)
    put(root, f"{gpu_folder('orin-nano')}/load", 0)
    return root


@pytest.fixture
def compare(root):
    return ["compare", "--source", "kernel", "--root", str(root)]


def test_runs_take_turns_and_every_file_has_the_table(compare):
    options = [
        "--runs",
        "3",
        "--with",
        "s=0.3,0.9",
        "--prepare",
        "echo p{s} >>order",
        "--count",
        r"frames=(\d+) frames",
    ]
    script = "echo {s} >>order; sleep {s}; echo 6 frames"
    done = jetgauge(*compare, *options, "--json", "--require", "seconds<30", "--", "sh", "-c", script)
    found = json.loads(done.stdout)
    assert (done.returncode, "6 frames" in done.stderr) == (0, False)
    assert Path("order").read_text().split() == ["p0.3", "0.3", "p0.9", "0.9"] * 4  # with one warm-up
    quick, slow = found["configurations"]
    assert (quick["settings"], quick["failed"], len(quick["runs"])) == ({"s": "0.3"}, False, 3)
    times = [run["seconds"] for run in slow["runs"]]
    assert min(times) >= 0.9
    assert slow["seconds"] == pytest.approx({"mean": np.mean(times), "stddev": np.std(times, ddof=1)})
    assert slow["joules_per"]["frames"]["mean"] == pytest.approx(slow["energy_joules"]["mean"] / 6)
    assert found["fastest"][0] == found["most_frugal"][0] == "s=0.3"
    assert json.loads(Path("logs/Compare.json").read_text()) == found
    rows = list(csv.DictReader(Path("logs/Compare.csv").read_text().splitlines()))
    assert (rows[1]["s"], float(rows[1]["seconds_mean"])) == ("0.9", pytest.approx(np.mean(times), rel=1e-5))
    assert "| s=0.9 | 3 |" in Path("logs/Compare.md").read_text("utf-8")
    assert "speed against its energy" in Path("logs/Compare.html").read_text("utf-8")


def test_values_stay_text_and_a_failure_stops_only_its_configuration(compare):
    value = "=$(touch pwned); <b>|{v}"
    options = [
        "--runs",
        "2",
        "--warmup",
        "0",
        "--with",
        f"v={value},a\\,b",
        "--prepare",
        'echo {v} >>seen; : "{v}" ${v}',
        "-o",
        "out.csv",
    ]
    done = jetgauge(
        *compare, *options, "--", "sh", "-c", '[ "$0" != a,b ] || { echo no such model; exit 3; }', "{v}"
    )
    assert (done.returncode, Path("pwned").exists()) == (1, False)
    assert Path("seen").read_text().splitlines() == [value, "a,b", value]
    assert "exit status 3, after printing 'no such model'" in " ".join(done.stdout.split())
    assert Path("out.csv").read_text().splitlines()[1].startswith("'=$(touch")
    assert "\\<b\\>\\|" in Path("out.md").read_text("utf-8")
    assert "<b>" not in Path("out.html").read_text("utf-8")


def test_a_throttled_and_a_disturbed_run_are_flagged(compare, root):
    (cooler,) = (
        path.parent / "cur_state"
        for path in root.glob("sys/class/thermal/cooling*/type")
        if "devfreq" in path.read_text()
    )
    load = root / gpu_folder("orin-nano")[1:] / "load"
    prepare = f"echo 0 >{cooler}; echo 0 >{load}; "
    prepare += f"case {{x}} in hot) echo 1 >{cooler};; shared) echo 900 >{load};; esac; sleep 2"
    done = jetgauge(
        *compare,
        "--runs",
        "1",
        "--warmup",
        "0",
        "--with",
        "x=fine,hot,shared",
        "--prepare",
        prepare,
        "--json",
        "--require",
        "seconds<30",
        "--",
        "sleep",
        "0.6",
    )
    found = json.loads(done.stdout)
    assert [each["flags"] for each in found["configurations"]] == [[], ["throttled"], ["disturbed"]]
    assert (found["fastest"], done.returncode, done.stderr.count("seconds is unknown")) == (["x=fine"], 1, 2)


def test_ctrl_c_keeps_what_is_done(compare):
    script = "echo >>started; [ $(wc -l <started) -le 2 ] || exec sleep 60"
    with running(
        [*JETGAUGE, *compare, "--warmup", "0", "--", "sh", "-c", script],
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        wait_for(lambda: Path("started").read_text() == "\n" * 3)
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), b"stopped early" in process.stdout.read()) == (130, True)
    found = json.loads(Path("logs/Compare.json").read_text())
    assert (
        found["interrupted"],
        found["configurations"][0]["failed"],
        len(found["configurations"][0]["runs"]),
    ) == (True, False, 2)


@pytest.mark.once
def test_a_terminal_gets_a_progress_bar(compare):
    with terminal(140, 40) as shell:
        shell.run(
            " ".join(
                [
                    *JETGAUGE,
                    *compare,
                    "--runs 1 --warmup 0 --with 'x=[red]' -- sh -c 'until [ -e go ]; do sleep 0.1; done'",
                ]
            )
        )
        shell.wait_for("0/1", "x=[red], run 1 of 1")
        Path("go").touch()
        assert "0/1" not in shell.wait_for("Time (s)")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--with", "batch"], "NAME=A,B"),
        (["--with", "a=1", "--with", "a=2"], "given twice"),
        (["--vary", "fan"], "Choose from gpu-clock"),
        (["--vary", "gpu-clock", "--with", "a=1"], "one command"),
        (["--require", "joules_per.frames<1"], "There is no figure"),
        ([word for name in "abc" for word in ("--with", f"{name}=1,2,3,4,5,6")], "limit of 200"),
        (["-o", "/proc/x"], "Cannot write"),
    ],
)
def test_bad_options_run_nothing(compare, options, cause):
    done = jetgauge(*compare, *options, "--", "touch", "ran")
    assert (bool(done.returncode), cause in done.stderr, Path("ran").exists()) == (True, True, False), (
        done.stderr
    )


def test_a_process_that_is_there_in_only_some_runs_disturbs_them():
    both = Configuration({}, ["ollama"])
    for others in ({1: "server", 2: "game"}, {3: "server"}):
        both.add(Trial(Run(trace_at([0], {}), Command([], 0, 1, others=others)), None))
    assert [trial.flag for trial in both.trials] == [(DISTURBED, "game used the GPU meanwhile"), None]


def test_each_configuration_has_its_own_model(compare):
    options = ["--runs", "1", "--warmup", "0", "--with", "m=1B,4B", "--model", "{m}", "--json"]
    found = json.loads(
        jetgauge(*compare, *options, "--", "sh", "-c", "sleep 0.3; echo '| m | tg128 | 10.00 ± 1 |'").stdout
    )
    shares = [each["model_bandwidth_percent"]["mean"] for each in found["configurations"]]
    assert shares == pytest.approx([5 / 68.256 * 100, 20 / 68.256 * 100], abs=0.01)  # of the GB/s at 2133 MHz


def test_a_command_too_short_for_the_sensor_has_no_energy_and_nobody_is_most_frugal(compare):
    options = ["--runs", "1", "--warmup", "0", "--with", "s=0,0.4", "--json"]
    found = json.loads(jetgauge(*compare, *options, "--", "sleep", "{s}").stdout)
    brief, longer = found["configurations"]
    assert longer["energy_joules"]["mean"] > 0
    is_brief = brief["seconds"]["mean"] < 0.25  # on a crowded machine it may not be
    assert (brief["energy_joules"]["mean"] is None, found["most_frugal"] == []) == (is_brief, is_brief)
