"""The energy that `jetgauge record -- COMMAND` gives, beside the card's own counter.

    python benchmarks/energy.py

It needs CuPy and an otherwise idle card, and takes about a minute. This script reads the counter without a
pause, and takes its value between two steps at the times that the command's shell notes before and after it.
"""

import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pynvml

MOST_PERCENT_APART = 2
# It works until its time is up and then leaves at once, which is the worst for a figure that lags.
WORK = """
import os, sys, time
end = time.monotonic() + float(sys.argv[1])
import cupy
matrix = cupy.random.random((8192, 8192), dtype="float32")
while time.monotonic() < end:
    (matrix @ matrix).device.synchronize()
os._exit(0)
"""
STAMPED = 'date +%s.%N > times; "$@"; date +%s.%N >> times'


def watch(steps, stop):
    card, before = pynvml.nvmlDeviceGetHandleByIndex(0), time.time()
    while not stop.wait(0.002):
        now = time.time()
        joules = pynvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1000
        if not steps or joules != steps[-1][1]:
            steps.append(((before + now) / 2, joules))
        before = now


def record(folder, *command):
    words = [sys.executable, "-m", "jetgauge", "record", "--json", "--overwrite", "-o", "run.csv", "--"]
    done = subprocess.run(
        [*words, "sh", "-c", STAMPED, "sh", *command], cwd=folder, capture_output=True, check=True
    )
    return json.loads(done.stdout), np.loadtxt(folder / "times")


def own_cpu_seconds(folder, seconds):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    record(folder, "sleep", str(seconds))
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def main():
    pynvml.nvmlInit()
    steps, stop, errors = [], threading.Event(), []
    subprocess.run([sys.executable, "-c", WORK, "0"], check=True)  # fills CuPy's cache
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        short, long = own_cpu_seconds(folder, 1), own_cpu_seconds(folder, 6)
        print(f"record's own CPU: {100 * (long - short) / 5:.1f}% of a core")
        threading.Thread(target=watch, args=(steps, stop), daemon=True).start()
        for seconds in (2, 2, 2, 4, 4, 10):
            result, times = record(folder, sys.executable, "-c", WORK, str(seconds))
            (theirs,) = np.diff(np.interp(times, *np.array(steps).T))
            errors.append(100 * (result["energy_joules"] / theirs - 1))
            print(
                f"{times[1] - times[0]:5.2f} s: record {result['energy_joules']:7.1f} J, "
                f"counter {theirs:7.1f} J, {errors[-1]:+.2f}%",
                flush=True,
            )
        stop.set()
    worst = max(map(abs, errors))
    missed = bool(worst > MOST_PERCENT_APART)
    print(f"Worst: {worst:.2f}%; target {MOST_PERCENT_APART}%: {'MISS' if missed else 'pass'}")
    return missed


if __name__ == "__main__":
    sys.exit(main())
