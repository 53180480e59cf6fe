"""How soon `jetgauge top` shows its first frame, what it then costs, and whether it quits cleanly.

python benchmarks/top.py [--table-only]

The table is of 200 exporters, which serve one synthetic AGX Orin from this process.
"""

import argparse
import os
import pty
import random
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from jetgauge.sampling.sampler import open_sampler

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.boards import build
from support.cards import serving_many
from support.exporter import serving
from support.processes import JETGAUGE, jetgauge, running

TARGET_SECONDS = 0.5
RUNS, WATCHED_SECONDS = 7, 10
BOARDS, TARGET_PERCENT, QUITS = 200, 20, 50


@contextmanager
def first_frame(arguments, width, height):
    """Yield the seconds from the start to a frame with figures, the process, and its terminal."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm-256color", "COLUMNS": str(width), "LINES": str(height)}
    began = time.perf_counter()
    with os.fdopen(ours, "r+b", buffering=0) as screen, running(
        [*JETGAUGE, "top", *arguments], stdin=theirs, stdout=theirs, stderr=subprocess.PIPE, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        while "°C".encode() not in shown:
            shown += screen.read(1 << 16)
        yield time.perf_counter() - began, process, screen
        drain(screen, 0.1)


def drain(screen, seconds):
    deadline, shown = time.monotonic() + seconds, b""
    with suppress(OSError):  # the program has ended
        while (left := deadline - time.monotonic()) > 0 and select.select([screen], [], [], left)[0]:
            shown += screen.read(1 << 16)
    return shown.decode(errors="replace")


def measure(name, arguments, width, height):
    delays = []
    for _ in range(RUNS):
        with first_frame(arguments, width, height) as (seconds, _, _):
            delays.append(seconds)
    with first_frame(arguments, width, height) as (_, process, screen):
        drain(screen, 2)
        watched = psutil.Process(process.pid)
        watched.cpu_percent()
        drain(screen, WATCHED_SECONDS)
        cost = f"{watched.cpu_percent():.1f}% of a core, {watched.memory_info().rss / 2**20:.0f} MiB"
    median = statistics.median(delays)
    outcome = "pass" if median < TARGET_SECONDS else "MISS"
    print(
        f"{name}, {width}x{height}: {median:.2f} s to a frame, target {TARGET_SECONDS} s: {outcome}; {cost}"
    )
    return median < TARGET_SECONDS


def table_cost(urls, width, height):
    with first_frame(urls, width, height) as (_, process, screen):
        drain(screen, 17)  # until each board has the 15 s of readings that a verdict takes
        watched = psutil.Process(process.pid)
        watched.cpu_percent()
        drain(screen, 2 * WATCHED_SECONDS)
        percent, mib = watched.cpu_percent(), watched.memory_info().rss / 2**20
        screen.write(b".")  # any key draws the whole screen
        shown = drain(screen, 0.5)
    answering = re.search(r"\d+ of \d+ boards answer", shown)[0]
    verdicts = shown.partition(answering)[2].count("-bound")
    passed = percent <= TARGET_PERCENT and answering.startswith(f"{BOARDS} of")
    print(
        f"Table, {width}x{height}: {percent:.1f}% of a core, target {TARGET_PERCENT}%: "
        f"{'pass' if passed else 'MISS'}; {mib:.0f} MiB; {answering}; {verdicts} verdicts"
    )
    return passed


def table_quits(urls):
    """At any moment of the first seconds, in which it connects, loads numpy and gives its first verdicts."""
    clean, slowest, chance = 0, 0.0, random.Random(0)
    for _ in range(QUITS):
        with first_frame(urls, 120, 40) as (_, process, screen):
            drain(screen, chance.uniform(0, 3))
            screen.write(b"q")
            pressed = time.monotonic()
            drain(screen, 10)
            clean += process.wait(10) == 0 and not process.stderr.read()
            slowest = max(slowest, time.monotonic() - pressed)
    outcome = "pass" if clean == QUITS else "MISS"
    print(f"Table: quit cleanly {clean} times of {QUITS}: {outcome}; the slowest took {slowest:.2f} s")
    return clean == QUITS


def table():
    with tempfile.TemporaryDirectory() as folder, open_sampler(
        "kernel", build("agx-orin", Path(folder)), sparing=True
    ) as sampler, serving_many([sampler.latest] * BOARDS) as urls:
        return [table_cost(urls, 80, 24), table_cost(urls, 200, 50), table_quits(urls)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--table-only", action="store_true")
    if parser.parse_args().table_only:
        return 0 if all(table()) else 1
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JETGAUGE_DEMO_ROOT"] = f"{folder}/demo"
        board = ["--root", build("agx-orin", Path(folder))]
        passed = [
            measure("Synthetic AGX Orin", board, 80, 24),
            measure("Synthetic AGX Orin", board, 200, 50),
            measure("Simulated board", ["--demo"], 80, 24),
        ]
        with serving(*board) as exporter:
            passed.append(measure("Table of one exporter", [exporter.url], 80, 24))
        for options in ["--once"], ["--json"]:
            began = time.perf_counter()
            for _ in range(RUNS):
                jetgauge("top", *board, *options, check=True)
            print(f"{options[0]}: {(time.perf_counter() - began) / RUNS:.2f} s")
    return 0 if all(passed + table()) else 1


if __name__ == "__main__":
    sys.exit(main())
