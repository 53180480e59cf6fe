"""`jetgauge top` for one board: in a real terminal, and into a pipe."""

import math
import os
import pwd
import re
import subprocess
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import msgspec
import psutil
import pytest
from rich.console import Console

from jetgauge.model.reading import Clock, Gpu, Memory, Process, Reading, SourceHealth, busy_share
from jetgauge.sources.simulated import demand
from jetgauge.views.recent import Recent
from jetgauge.views.top.board import BoardView
from jetgauge.views.top.processes import Owner, Owners
from support.boards import BOARDS, build, put
from support.boards.drm import stat
from support.cards import CARD, serving_cards, serving_many
from support.exporter import serving
from support.processes import JETGAUGE, jetgauge, running
from support.terminal import terminal

GAUGES = ["GPU busy", "GPU clock", "Bandwidth", "RAM", "CPU", "Power", "Hottest"]
TRAINING = (4321, "python3", "python3 train.py --token hunter2", 1536)


def busy(share):
    return lambda screen: re.search(rf"GPU busy +{share}\s", screen)


def fills(width, height):
    """The title is at the top, its end at the right edge, and nothing has wrapped or been cut off."""

    def check(screen):
        lines = screen.splitlines()
        at_the_edge = (
            lines[0].startswith(" jetgauge") and lines[0].endswith("q quit") and len(lines[0]) == width - 1
        )
        return at_the_edge and len(lines) == height and all(f"\n {label} " in screen for label in GAUGES)

    return check


@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 50)])
def test_it_follows_the_board(board, width, height):
    board.set_load(0)
    board.set_processes(TRAINING)
    with terminal(width, height) as shell:
        shell.top("--root", board.root, "--interval", "0.2")
        shell.wait_for(" idle ", "▁▁▁")
        board.set_load(1000)
        screen = shell.wait_until(
            lambda screen: busy("100%")(screen) and "███" in screen and fills(width, height)(screen)
        )
        assert re.search(r"▁[▁-█]*█\n GPU clock" if height == 24 else r"peak 100% +▁+[▁-█]*█\n", screen)
        assert re.search(r"4321 +1234 +1.5 GiB +[0-9a-f]{12} +python3 train.py --token hunter2", screen)
        assert ("VDD_IN" in screen) == (height == 50)


def test_the_verdict_follows_the_load():
    with terminal(80, 24) as shell, demand() as simulated:
        shell.top("--demo", "--interval", "0.5")
        shell.wait_for("(simulated)", " idle ")
        simulated.set(gpu_ratio=1, memory_ratio=0.85)
        shell.wait_for(" memory-bound ")
        simulated.set(gpu_ratio=0)
        shell.wait_for(" idle ")


@pytest.mark.parametrize("interval", [0.1, 1, 5])
def test_a_low_memory_figure_is_believed_only_after_it_has_had_time_to_rise(monkeypatch, interval):
    monkeypatch.setattr("jetgauge.views.recent.time", Mock(monotonic=count(0, interval).__next__))
    memory = Memory(clock=Clock(3199e6), bandwidth_ratio=0.3)
    recent, verdicts = Recent(interval), []
    for _ in range(round(5 / interval) + 1):
        recent.add(Reading(gpus={"0": Gpu(utilization_ratio=0.99)}, memory=memory))
        verdicts.append(recent.judge().verdict)
    assert (set(verdicts[: math.ceil(4 / interval)]), verdicts[-1]) == ({"undetermined"}, "gpu-bound")


def test_it_redraws_at_once_for_any_size(board):
    with terminal(80, 24) as shell:
        shell.top("--root", board.root, "--interval", "1h")
        shell.wait_until(fills(80, 24))
        shell.resize(200, 50)
        shell.wait_until(fills(200, 50))
        shell.resize(12, 3)
        shell.wait_for("… q quit")
        shell.resize(60, 16)
        shell.wait_until(fills(60, 16))


def assert_restored(shell):
    shell.wait_until(lambda screen: "GPU busy" not in screen)
    shell.run('[ "$(stty -g)" = "$before" ] && echo "same" "settings"')
    shell.wait_for("same settings")
    assert (shell.state("alternate_on"), shell.state("cursor_flag")) == ("0", "1")


@pytest.mark.parametrize("ending", ["q", "C-c", "SIGTERM"])
def test_it_ends_cleanly_and_restores_the_terminal(board, ending):
    with terminal(80, 24) as shell:
        shell.run("before=$(stty -g); PS1='status $? > '")
        shell.top("--root", board.root)
        shell.wait_for("GPU busy")
        assert (shell.state("alternate_on"), shell.state("cursor_flag")) == ("1", "0")
        if ending == "SIGTERM":
            psutil.Process(int(shell.state("pane_pid"))).children()[0].terminate()
        else:
            shell.press(ending)
        screen = shell.wait_until(lambda screen: screen.count("status 0 >") == 2)
        assert "Traceback" not in screen
        assert_restored(shell)


def test_a_suspension_frees_the_terminal_and_leaves_a_gap_in_the_history(board):
    board.set_load(0)
    with terminal(80, 24) as shell:
        shell.run("before=$(stty -g)")
        shell.top("--root", board.root, "--interval", "0.2")
        shell.wait_for("▁▁▁")
        shell.press("C-z")
        shell.wait_for("Stopped")
        assert_restored(shell)
        shell.run("sleep 1; fg")
        shell.wait_until(lambda screen: re.search(r"peak.* ▁+ {3,}▁+\n", screen))


def test_markup_and_escape_codes_in_names_stay_text(board):
    board.add_awkward_processes()
    with terminal(100, 30) as shell, serving("--root", board.root) as exporter:
        title = shell.state("pane_title")
        shell.top("--root", board.root)
        shell.wait_for("run [/bold] :fire:  ]2;owned  [2J", "GPU busy")
        shell.press("q")
        shell.wait_for("prompt>")
        shell.top("--source", exporter.url)
        shell.wait_for("<b>[red]&lt;", "]2;owned", "GPU busy")
        assert shell.state("pane_title") == title
    assert "\x1b" not in jetgauge("top", "--root", board.root).stdout


def test_a_lost_exporter_blanks_the_figures(board):
    board.set_load(500)
    with terminal(80, 24) as shell:
        with serving("--root", board.root) as exporter:
            shell.top("--source", exporter.url)
            shell.wait_until(busy("50%"))
        screen = shell.wait_until(busy("-"))
        assert "No fresh data from exporter" in screen
        assert re.search(r"Power +- ", screen)


def test_each_discrete_card_has_its_own_rows_and_verdict():
    with serving_cards(4) as exporter, terminal(80, 24) as shell:
        shell.top("--source", exporter.url)
        shell.wait_for("GPU0 VRAM", "GPU0  gpu-bound ", "more lines, in a taller terminal")
        shell.resize(200, 50)
        screen = shell.wait_for("GPU3  gpu-bound ")
        assert re.search(r"GPU3 power +650.0 W", screen)
        assert "Bandwidth" not in screen


def test_many_processes_are_counted_not_dropped(board):
    board.set_processes(*((100 + n, f"job{n}", f"job{n}", 100 - n) for n in range(12)))
    with terminal(80, 24) as shell:
        shell.top("--root", board.root)
        screen = shell.wait_for("job0", " more")
        assert screen.count("job") + int(re.search(r"and (\d+) more", screen)[1]) == 12


def test_processes_sort_by_each_figure():
    processes = [
        Process(1, "worker", "0", 2**20, None, 0.9, 0.5, 59),
        Process(2, "hoarder", "0", 2**33, None, 0.0, 0.0, 3725),
        Process(3, "feeder", "0", 2**21, None, 0.1, 3.25, 5),
        Process(4, "elder", "0", 0, None, None, None, 200_000),
    ]
    reading = Reading(gpus={"0": CARD}, processes=processes, sources={"nvml": SourceHealth(True)})
    with serving_many([lambda: reading]) as (address,), terminal(80, 40) as shell:
        shell.top("--source", address)
        for order, first in (
            ("GPU share", 1),
            ("memory", 2),
            ("CPU share", 3),
            ("run time", 4),
            ("GPU share", 1),
        ):
            screen = shell.wait_until(
                lambda screen, order=order, first=first: re.search(
                    rf"by {order} .*\n.*\n +{first} (.*\n){{4}}", screen
                )
            )
            shell.press("s")
    assert re.search(r" 2 - +0% +8.0 GiB +0% 1:02:05 - +hoarder", screen)
    assert re.search(r" 3 - +10% +2 MiB 325% 0:00:05 - +feeder", screen)
    assert re.search(r" 4 - +- +- +- +2d 7h - +elder", screen)


def test_a_jetson_says_once_that_it_has_no_share_by_process(board):
    board.set_processes(TRAINING, (77, "other", "other", 5))
    for pid, name in ((4321, "python3"), (77, "other")):
        put(board.root, f"/proc/{pid}/stat", stat(pid, name, start_ticks=100 * os.sysconf("SC_CLK_TCK")))
    put(board.root, "/proc/uptime", "190.00 500.00")
    page = jetgauge("top", "--root", board.root).stdout
    assert page.count("no GPU share") == 1
    assert re.search(r"PID +USER +GPU MEMORY +CPU +TIME .*\n +4321 +1234 +1.5 GiB +0% +0:01:30 ", page)


def test_a_list_that_is_withheld_is_not_called_empty():
    reading = Reading(gpus={"0": CARD}, sources={"nvml": SourceHealth(True)}, processes_withheld=True)
    with serving_many([lambda: reading]) as (address,):
        page = jetgauge("top", "--source", address).stdout
    assert "--share-processes" in page
    assert "No GPU process" not in page


def test_the_verdict_follows_at_once_after_a_long_steady_time(monkeypatch):
    monkeypatch.setattr("jetgauge.views.recent.time", Mock(monotonic=count().__next__))
    readings = [Reading(gpus={"0": Gpu(utilization_ratio=0.0)})]
    view = BoardView(lambda: readings[-1], Owners(None), 1.0)
    for _ in range(31):
        view.tick()
    readings.append(Reading(gpus={"0": Gpu(utilization_ratio=0.5)}))
    for _ in range(5):
        view.tick()
    assert any(" host-bound " in line.plain for line in view.frame(Console(width=80, height=24)))


@pytest.mark.parametrize("as_root", [True, False], ids=["root", "user"])
@pytest.mark.parametrize("name", BOARDS)
def test_a_pipe_gets_one_plain_page_from_any_board(tmp_path, name, as_root):
    result = jetgauge("top", "--root", build(name, tmp_path, as_root=as_root), "--source", "kernel")
    assert (result.returncode, result.stderr) == (0, "")
    assert all(result.stdout.count(f"\n {label} ") == 1 for label in GAUGES)
    assert "this instant" in result.stdout
    assert not re.search(r"\x1b|None|nan|-256", result.stdout)
    if name == "thor":  # its load comes only from NVML
        assert re.search(r"GPU busy +-\s", result.stdout)


def test_a_low_ceiling_is_shown_in_megahertz_beside_the_rated_clock(board):
    for path in (board.root / "sys/class/devfreq").glob("*.gpu/*_freq"):
        path.write_text("624750000\n")
    assert re.search(
        r"625 MHz ━+─+ +ceiling 625 MHz, rated 1020 MHz", jetgauge("top", "--root", board.root).stdout
    )


def test_a_pipe_ends_even_with_forced_colour_or_no_unicode(board):
    coloured = jetgauge("top", "--root", board.root, env={**os.environ, "FORCE_COLOR": "1", "TERM": "xterm"})
    assert "\x1b[" in coloured.stdout
    plain = jetgauge("top", "--root", board.root, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert re.search(r"RAM .* #+\.+", plain.stdout)


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_gives_no_traceback(board, options):
    command = [*JETGAUGE, "top", "--root", board.root, *options]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()


def test_json_is_one_reading_with_no_command_line(board):
    board.set_load(420)
    board.set_processes(TRAINING)
    output = jetgauge("top", "--json", "--root", board.root).stdout
    reading = msgspec.json.decode(output, type=Reading)
    assert reading.gpus["0"].utilization_ratio == 0.42
    assert reading.processes[0].name == "python3"
    assert "hunter2" not in output


def test_user_and_command_come_from_this_machine_only_for_its_own_processes(board):
    name = Path("/proc/self/comm").read_text().strip()
    owner = Owners(Path("/")).of(Process(os.getpid(), name, "0", 1))
    assert owner.user == pwd.getpwuid(os.getuid()).pw_name
    assert owner.command == " ".join(psutil.Process().cmdline())
    assert Owners(Path("/")).of(Process(os.getpid(), "other", "0", 1)) == Owner("", "other")

    board.set_processes((os.getpid(), name, "", 100))
    with serving("--root", board.root) as exporter:  # a board elsewhere, with a process of the same id
        last_line = jetgauge("top", "--source", exporter.url).stdout.splitlines()[-1]
    assert last_line.split() == [str(os.getpid()), "-", "100", "MiB", "-", name]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--demo", "127.0.0.1:1"], 2, "Choose one"),
        (["--demo", "--interval", "1ms"], 2, "0.1 s or more"),
        (["ftp://127.0.0.1"], 1, "not an exporter's URL"),
    ],
)
def test_wrong_usage_is_explained(arguments, status, words):
    result = jetgauge("top", *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr


def test_bursts_between_updates_count_and_a_restart_is_no_spike():
    earlier = Gpu(utilization_ratio=0.0, busy_seconds=10.0, observed_seconds=100.0)
    assert busy_share(Gpu(utilization_ratio=0.0, busy_seconds=10.5, observed_seconds=102.0), earlier) == 0.25
    assert busy_share(Gpu(utilization_ratio=0.1, busy_seconds=0.5, observed_seconds=1.0), earlier) == 0.1
    assert busy_share(Gpu(), earlier) is None


def test_steady_work_is_judged_rarely_but_a_drift_or_a_new_limit_is_not_missed(monkeypatch):
    monkeypatch.setattr("jetgauge.views.recent.time", Mock(monotonic=count().__next__))
    judge = Mock(wraps=Recent.judge)
    monkeypatch.setattr(Recent, "judge", lambda *arguments: judge(*arguments))
    gpu = None
    view = BoardView(lambda: Reading(gpus={"0": gpu}), Owners(None), 1.0)

    def after(seconds, ratio, **throttled):
        nonlocal gpu
        gpu = msgspec.structs.replace(CARD, utilization_ratio=ratio, throttled={"power": False, **throttled})
        for _ in range(seconds):
            view.tick()
        return " ".join(line.plain for line in view.frame(Console(width=200, height=40)))

    after(15, 0.5)
    judge.reset_mock()
    assert "busy 50%" in after(120, 0.5).partition("Verdict")[2]
    assert judge.call_count == 2
    assert re.search(r"busy 5[4-8]%", after(20, 0.58).partition("Verdict")[2])
    assert "power limit" in after(12, 0.58, power=True)
    assert "power limit" not in after(40, 0.58)


def test_wide_characters_keep_their_columns_and_are_cut_whole():
    processes = [Process(1, "訓練" * 40, "0", 2**20, "模型"), Process(2, "100%s", "0", 2**21, "abcdef")]
    reading = Reading(gpus={"0": CARD}, processes=processes, sources={"nvml": SourceHealth(True)})
    view = BoardView(lambda: reading, Owners(None), 1.0)
    view.tick()
    for width in 80, 81:
        narrow, wide = (line.plain for line in view.frame(Console(width=width, height=40))[-2:])
        doubled = re.sub("[訓練模型]", "WW", wide)
        assert (len(doubled), doubled[-1]) == (width, "…")
        assert doubled.index("WW" * 3) == narrow.index("100%s")


@pytest.mark.parametrize(
    ("settings", "has_colour"),
    [({"TERM": "xterm-256color"}, True), ({"TERM": "xterm-256color", "NO_COLOR": "1"}, False)],
)
def test_colours_follow_no_color(board, settings, has_colour):
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    page = jetgauge("top", "--root", board.root, env={**environment, "FORCE_COLOR": "1", **settings}).stdout
    assert "\x1b[1m GPU busy" in page
    assert bool(re.search(r"\x1b\[(\d+;)*[39]\dm", page)) == has_colour
