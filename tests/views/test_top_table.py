"""`jetgauge top` for several boards, from exporters and from a real Prometheus."""

import json
import re
import shlex
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from jetgauge.model.reading import Reading, SourceHealth, Temperature
from support.boards import build
from support.cards import CARD, serving_many
from support.exporter import serving
from support.processes import JETGAUGE, free_port, jetgauge, wait_for
from support.prometheus import prometheus, query, scraping
from support.terminal import terminal

LONG_NAME = "orin-nano-in-the-robot-lab-7.cs.example.edu:9810"


@contextmanager
def mute_server():
    """An address that takes connections and never answers."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen(64)
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def address(exporter):
    return exporter.url.partition("://")[2]


def rows(*arguments):
    return {row["board"]: row for row in json.loads(jetgauge("top", "--json", *arguments).stdout)}


def test_a_dead_board_delays_no_other_and_shows_no_old_figures(board):
    board.set_load(250)
    with ExitStack() as stack, terminal(80, 24) as shell:
        mute = [stack.enter_context(mute_server()) for _ in range(18)]  # in turn, they would take 36 s
        with serving("--root", board.root) as exporter:
            shell.top(*mute, exporter.url)
            shell.wait_for("1 of 19 boards answer")
            shell.press("s")
            shell.wait_until(
                lambda screen: re.search(rf"STATE\n {address(exporter)} +25% .* host-bound", screen)
            )
            board.set_load(700)
            shell.wait_for(" 70% ")
        assert "%" not in shell.wait_for("0 of 19 boards answer")


def test_a_pipe_gets_the_table_once_and_problems_go_to_stderr(board):
    board.set_load(250)
    closed = f"127.0.0.1:{free_port()}"
    with serving("--root", board.root) as exporter, serving("--demo") as demo, mute_server() as mute:
        result = jetgauge("top", exporter.url + "/metrics", demo.url, closed, mute)
    assert result.returncode == 0
    lines = {line.split()[0]: line for line in result.stdout.splitlines()}
    assert re.search(r"Orin Nano 8GB .* 25% ", lines[address(exporter)])
    assert "(simulated)" in lines[address(demo)]
    for dead in closed, mute:
        assert lines[dead].endswith("no data")
        assert f"Cannot reach the exporter at http://{dead}" in result.stderr


def test_no_answer_at_all_is_a_failure():
    closed = f"127.0.0.1:{free_port()}"
    for arguments in [closed], ["--prometheus", f"http://{closed}"]:
        result = jetgauge("top", *arguments)
        assert result.returncode == 1
        assert closed in result.stderr
        assert "Traceback" not in result.stderr


def test_prometheus_gives_the_same_rows_as_the_exporters(board, tmp_path):
    board.set_load(250)
    closed = f"127.0.0.1:{free_port()}"
    thor = build("thor", tmp_path, as_root=False)
    with serving("--root", board.root) as first, serving("--root", thor, "--source", "kernel") as second:
        targets = [address(first), address(second), closed]
        with prometheus(tmp_path, scraping(*targets)) as url:
            wait_for(lambda: len(query(url, "count_over_time(up[1m]) > 2")) == 3, what="some scrapes")
            stored, direct = rows("--prometheus", url), rows(*targets)
    assert set(stored) == set(targets)
    assert set(stored[closed]) == {"board", "problem"}
    assert direct[address(first)]["figures"]["gpu_utilization_ratio"] == 0.25
    assert "gpu_utilization_ratio" not in stored[address(second)]["figures"]
    for target in targets[:2]:
        assert stored[target]["figures"] == pytest.approx(direct[target]["figures"], rel=1e-3)
        for field in "platform", "power_mode":
            assert stored[target][field] == direct[target][field]


def card(throttled=None, celsius=60):
    gpu = replace(CARD, throttled=throttled or {})
    temperatures = {"gpu0_junction": Temperature(celsius, 110)}
    return Reading(gpus={"0": gpu}, temperatures=temperatures, sources={"drm": SourceHealth(True)})


def test_a_card_that_heat_slows_is_shown_as_throttled(tmp_path):
    readings = [card({"thermal": True}), card(celsius=110), card({"thermal": False, "power": True})]
    with serving_many([lambda each=each: each for each in readings]) as targets, prometheus(
        tmp_path, scraping(*targets)
    ) as url:
        wait_for(lambda: len(query(url, "jetgauge_board_info")) == 3, what="a scrape of each")
        for arguments in targets, ["--prometheus", url]:
            lines = jetgauge("top", *arguments).stdout.splitlines()
            states = {line.split()[0]: line.split()[-1] for line in lines}
            assert [states[target] for target in targets] == ["throttled", "throttled", "up"]


def test_the_boards_on_the_screen_get_verdicts_and_a_large_table_quits_cleanly():
    reading = card()
    with serving_many([lambda: reading] * 120) as targets, terminal(80, 12) as shell:
        Path("boards.txt").write_text("\n".join(targets))
        shell.run(f"cd {Path.cwd()}; {shlex.join(JETGAUGE)} top $(cat boards.txt); echo status $?")
        for page in "1 to 9", "10 to 18":
            shell.wait_until(lambda screen, page=page: page in screen and screen.count("gpu-bound") == 9)
            shell.press("NPage")
        shell.wait_for("120 of 120 boards answer")
        shell.press("q")
        shell.wait_for("status 0")


def test_a_prometheus_with_no_boards_is_an_error(tmp_path):
    with prometheus(tmp_path) as url:
        result = jetgauge("top", "--prometheus", url)
    assert result.returncode == 1
    assert "knows no jetgauge board" in result.stderr


def test_a_classroom_scrolls_and_its_names_stay_text(tmp_path):
    names = [*(f"jetson-{number}" for number in range(1, 30)), LONG_NAME, "z[red]\x1b]2;x\x07"]
    with serving("--demo") as exporter, terminal(80, 24) as shell:
        config = scraping()
        config["scrape_configs"][0]["static_configs"] = [
            {"targets": [address(exporter)], "labels": {"instance": name}} for name in names
        ]
        with prometheus(tmp_path, config) as url:
            shell.top("--prometheus", url, "--interval", "0.5")
            screen = shell.wait_for("31 of 31 boards answer", "1 to 21", "* simulated")
            assert re.findall(r"jetson-\d+", screen) == names[:21]
            shell.press("Down", "j")
            shell.wait_for("3 to 23")
            shell.press("NPage")
            shell.wait_for("11 to 31", "z[red] ]2;x")
            assert "\n …-in-the-robot-lab-7* " in shell.screen()
            shell.resize(200, 50)
            shell.wait_for("jetson-1 ", "jetson-29 ", LONG_NAME, "(simulated)", "MAXN_SUPER")
        assert "%" not in shell.wait_for("no data")
