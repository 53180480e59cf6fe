"""The process behind the live page: when it lives, and that the exporter does not depend on it."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from jetgauge.exporter import analyst
from jetgauge.exporter.analyst import Analyst, CsvQuestion
from jetgauge.exporter.history import History
from jetgauge.model.reading import Reading
from support.boards import build
from support.exporter import get, serving
from support.processes import JETGAUGE, REPOSITORY, missing, require, wait_for

COUNTING = """
import itertools, os
from jetgauge.exporter.analyst import answer_the_exporter
from jetgauge.http.server import Response

class Counting:
    count = itertools.count(1)
    def add(self, readings):
        pass
    def csv(self, gpu, all_columns):
        return Response(f"{os.getpid()} {next(self.count)}".encode())

def main():
    answer_the_exporter(Counting())
"""
QUESTION = CsvQuestion("0", False)


@pytest.fixture
def tree(tmp_path):
    return build("orin-nano", tmp_path)


def children(exporter):
    return psutil.Process(exporter.process.pid).children()


def is_gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.fixture
def counting(tmp_path, monkeypatch):
    """An analyst that answers with its process id and a count, and the clock of its history."""
    (tmp_path / "counting.py").write_text(COUNTING)
    monkeypatch.syspath_prepend(tmp_path)
    now = [0]
    with closing(Analyst("counting", History(Reading, lambda: now[0]), Reading)) as asked:
        yield asked, now


def test_a_crowd_gets_one_answer_a_second_from_one_process_which_ends_when_they_leave(counting, monkeypatch):
    asked, now = counting
    with ThreadPoolExecutor(20) as crowd:
        (answer,) = set(crowd.map(lambda _: asked.ask(QUESTION, 60).body, range(200)))
    pid, count = map(int, answer.split())
    assert count == 1
    monkeypatch.setattr(analyst, "IDLE_SECONDS", 0.1)
    now[0] = 2
    assert asked.ask(QUESTION, 60).body == b"%d 2" % pid
    wait_for(lambda: not psutil.pid_exists(pid), what="the process to end")
    assert asked.ask(QUESTION, 60).body.endswith(b" 1")


def test_a_request_is_not_left_with_the_answer_that_was_under_way_a_second_before(counting):
    asked, now = counting
    child = psutil.Process(int(asked.ask(QUESTION, 60).body.split()[0]))
    child.suspend()
    now[0] = 2
    assert asked.ask(QUESTION, 0.5).status == 503
    now[0] = 4
    threading.Timer(0.2, child.resume).start()
    assert asked.ask(QUESTION, 20).status == 200


def test_one_that_cannot_start_is_logged_and_not_started_for_each_request(
    tmp_path, monkeypatch, capfd, caplog
):
    (tmp_path / "broken.py").write_text("raise ImportError('no numpy here')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(analyst, "_REST_SECONDS", 600)
    asked = Analyst("broken", History(Reading), Reading)
    assert {asked.ask(QUESTION, 60).status for _ in range(50)} == {500}
    assert capfd.readouterr().err.count("ImportError: no numpy here") == 1
    assert "live page failed" in caplog.text


@pytest.mark.once
def test_scrapes_go_on_while_it_hangs_and_the_page_returns_after_it_dies(tree):
    with serving("--root", tree) as exporter:
        assert get(exporter.url).status == exporter.health() == 200
        assert exporter.metrics()
        assert children(exporter) == []
        exporter.state()
        (child,) = children(exporter)
        assert "numpy" in Path(f"/proc/{child.pid}/maps").read_text()
        assert "numpy" not in Path(f"/proc/{exporter.process.pid}/maps").read_text()
        assert child.num_threads() == 1
        child.suspend()
        with ThreadPoolExecutor(50) as crowd:
            polls = [crowd.submit(get, exporter.url + "/history") for _ in range(50)]
            while not all(poll.done() for poll in polls):
                assert exporter.metrics()["gpu_utilization_ratio{gpu=0}"] == 0.75
                time.sleep(0.1)
        assert {poll.result().status for poll in polls} == {503}
        assert children(exporter) == [child]
        child.kill()
        state = exporter.state("/history")
        assert (state["first_second"], state["second"] >= 2) == (0, True)


@pytest.mark.once
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_ends_quietly_with_the_exporter(tree, number):
    with serving("--root", tree, start_new_session=True) as exporter:
        exporter.state()
        (child,) = children(exporter)
        os.killpg(exporter.process.pid, number)  # as a terminal does
        exporter.process.wait(10)
        wait_for(lambda: is_gone(child), 10, "the process to end")
        assert exporter.log().splitlines()[1:] == ["Stopped."] * (number == signal.SIGINT)


def test_it_runs_nothing_from_the_current_folder(tree, tmp_path):
    for name in ("numpy", "msgspec", "random"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a file of the same name')")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/start").write_text("from jetgauge.cli.main import main; main()")  # as pip's script
    with serving("--root", tree, program=[sys.executable, "bin/start"], cwd=tmp_path) as exporter:
        assert exporter.state()["live"]


@pytest.mark.once
def test_it_works_as_the_units_user_with_nowhere_to_write(tree):
    if os.geteuid() != 0:
        missing("only root can grant a capability")
    assert "AF_UNIX" in (REPOSITORY / "exporter/jetgauge.service").read_text()
    read_only = (
        "for place in / /tmp /dev/shm; do mount --rbind $place $place; mount -o remount,bind,ro $place; done"
    )
    confined = [require("unshare"), "--mount", "sh", "-ec", f'{read_only}; test ! -w /tmp; exec "$@"', "sh"]
    confined += [require("setpriv"), "--reuid=61234", "--regid=61234", "--clear-groups", "--no-new-privs"]
    confined += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    confined += [require("prlimit"), "--nproc=24"]
    with serving("--root", ".", program=[*confined, *JETGAUGE], cwd=tree) as exporter:
        wait_for(lambda: exporter.state()["verdicts"][0]["verdict"], what="a verdict")
        assert get(f"{exporter.url}/GPUMetrics.csv").body.startswith(b"timestamp,gpuUtil,")
        assert len(exporter.log().splitlines()) == 1
