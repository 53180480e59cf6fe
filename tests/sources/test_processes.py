"""What /proc adds to a GPU's processes, and the metrics that they become."""

import os
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from jetgauge.model.metrics import METRICS
from jetgauge.model.reading import Process, Reading
from jetgauge.sources.processes import MAX_PROCESSES, ProcessTable, bounded
from jetgauge.sources.simulated.layout import write_files
from jetgauge.sources.tree import open_tree
from support.boards.drm import stat
from support.processes import running, wait_for

TICKS = os.sysconf("SC_CLK_TCK")


def test_a_real_process_has_the_cpu_time_and_age_that_psutil_gives():
    with running([sys.executable, "-c", "while True: pass"]) as child, closing(open_tree(Path("/"))) as tree:
        table, theirs = ProcessTable(tree), psutil.Process(child.pid)

        def look():
            """Our figures, between two of psutil's."""
            before = time.monotonic(), sum(theirs.cpu_times()[:2])
            (process,) = table.describe([Process(child.pid, "", "0", 1)])
            return before, process, (time.monotonic(), sum(theirs.cpu_times()[:2]))

        early, first, start = look()
        wait_for(lambda: sum(theirs.cpu_times()[:2]) > start[1] + 0.7)
        end, second, late = look()
        age = time.time() - theirs.create_time()
        assert (first.cpu_utilization_ratio, second.name) == (None, theirs.name())
    least, most = (end[1] - start[1]) / (late[0] - early[0]), (late[1] - early[1]) / (end[0] - start[0])
    assert least - 0.001 <= second.cpu_utilization_ratio <= most + 0.001
    assert 0.6 < second.run_seconds < age + 1.1  # psutil knows the boot to a second


@pytest.fixture
def look(tmp_path, monkeypatch):
    table, clock = ProcessTable(open_tree(tmp_path)), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def look(seconds, text, name=""):
        clock[0] = seconds
        write_files(tmp_path, {"/proc/9/stat": text, "/proc/uptime": f"{100 + seconds:.2f} 1.00"})
        (process,) = table.describe([Process(9, name, "0", 1)])
        return process.name, process.cpu_utilization_ratio, process.run_seconds

    return look


@pytest.mark.parametrize("name", ["python3", "a) S 1 2 (b", "two\nlines"])
def test_any_name_leaves_the_figures_right(look, name):
    look(0, stat(9, name, 1000, 40 * TICKS))
    assert look(2, stat(9, name, 1000 + 3 * TICKS, 40 * TICKS)) == (name.replace("\n", "?"), 1.5, 62)


def test_an_id_that_is_used_again_or_is_anothers_gives_no_share(look):
    look(0, stat(9, "old", 0, 40 * TICKS))
    assert look(2, stat(9, "new", 500, 101 * TICKS)) == ("new", None, 1)
    assert look(4, stat(9, "new", 600, 101 * TICKS), name="on the host") == ("on the host", None, None)
    assert look(6, "garbage") == ("unknown", None, None)


def test_metrics_are_bounded_add_up_and_keep_a_small_process_that_works():
    idle = [Process(pid, f"job{pid}", "0", 2**30, None, 0.001, 0.01, 5) for pid in range(1, 301)]
    small = [Process(900 + n, "small", "0", 0, "abc", 0.3, 0.75, 10 * n) for n in (1, 2)]
    reading = Reading(processes=bounded(idle + small))
    series = {metric.short_name: dict(metric.samples(reading)) for metric in METRICS}
    assert max(map(len, series.values())) <= MAX_PROCESSES + 1
    assert sum(series["process_gpu_utilization_ratio"].values()) == pytest.approx(0.9)
    assert sum(series["process_cpu_utilization_ratio"].values()) == pytest.approx(4.5)
    assert series["container_gpu_utilization_ratio"] == {("0", "abc"): 0.6}
    assert series["process_run_seconds"]["0", "small"] == 20
    assert ("0", "small") not in series["process_gpu_memory_bytes"]  # unknown, and not 0
