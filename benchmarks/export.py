"""Time `jetgauge export`, plot included, from a real Prometheus that holds days of 1 s samples.

    python benchmarks/export.py [--keep FOLDER]

Filling Prometheus takes about a minute; with --keep, the data stays in FOLDER for the next run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.histories import ORIN
from support.processes import JETGAUGE
from support.prometheus import backfill, prometheus

DAY, BLOCK = 86_400, 7200
START = 1_749_945_600  # a midnight, so that each piece fills one of Prometheus's blocks
END = START + 10 * DAY
MOST_SECONDS_FOR_A_DAY = 5
MOST_SECONDS_FOR_A_CLASS = 2
MOST_GROWTH = 10
ZONES = ("cpu", "gpu", "soc0", "soc1", "soc2", "tj")
CLASS_SIZE = 30


def orin_series(seconds, busy, random, everything):
    """(name, labels, values) as an Orin Nano gives them, with as many digits."""

    def noisy(level, spread, digits):
        return np.round(level + spread * random.random(len(seconds)), digits)

    share = np.diff(busy, prepend=busy[0])
    yield "gpu_busy_seconds_total", 'gpu="0"', busy
    yield "gpu_observed_seconds_total", 'gpu="0"', seconds - START + 100 + noisy(0, 1e-4, 12)
    yield "gpu_utilization_ratio", 'gpu="0"', np.round(share, 3)
    yield "gpu_frequency_hertz", 'gpu="0"', np.where(share > 0.3, 1020e6, 306e6)
    yield "gpu_frequency_max_hertz", 'gpu="0"', 1020e6
    yield "board_info", f'platform="{ORIN}",module="{ORIN}",simulated="true"', 1
    yield "gpu_info", 'gpu="0",name="Orin"', 1
    yield "power_mode_info", 'mode="MAXN_SUPER"', 1
    if not everything:
        return
    yield "memory_used_bytes", "", noisy(2e9, 1e8, -3)
    yield "gpu_memory_used_bytes", 'gpu="0"', noisy(1e9, 1e8, -3)
    yield "memory_total_bytes", "", 8e9
    yield "memory_frequency_hertz", "", np.where(share > 0.3, 3199e6, 2133e6)
    yield "memory_frequency_max_hertz", "", 3199e6
    yield "memory_bandwidth_utilization_ratio", "", noisy(0.4 * share, 0.02, 12)
    yield "board_power_watts", "", noisy(5 + 12 * share, 0.3, 6)
    yield "board_energy_joules_total", "", 5.0 * (seconds - START) + 12 * busy
    yield "board_energy_age_seconds", "", noisy(0.3, 0.01, 4)
    for core in range(6):
        yield "cpu_utilization_ratio", f'cpu="{core}"', noisy(0, 0.3, 12)
    for zone in ZONES:
        yield "temperature_celsius", f'sensor="{zone}"', noisy(50, 3, 3)
        yield "temperature_throttle_celsius", f'sensor="{zone}"', 99
    for device in ("cpufreq-cpu0", "cpufreq-cpu4", "devfreq-gpu"):
        yield "thermal_throttled", f'device="{device}"', 0
    for alarm in ("oc1", "oc2", "oc3"):
        yield "overcurrent_events_total", f'alarm="{alarm}"', 0


def lines(instance, seconds, all_series):
    for name, labels, values in all_series:
        prefix = f'jetgauge_{name}{{job="jetgauge",instance="{instance}"{"," * bool(labels)}{labels}}}'
        pairs = zip(np.broadcast_to(values, seconds.shape).tolist(), seconds.tolist())
        yield "".join([f"{prefix} {value} {second}.152\n" for value, second in pairs])


def fill(folder):
    """Ten days of one board, the last with every metric, and then a minute of a class of boards."""
    random = np.random.default_rng(1)
    jobs = np.repeat(random.choice([0, 0, 0.35, 0.9], 10 * DAY // 1800), 1800)
    shares = np.clip(jobs + (jobs > 0) * random.normal(0, 0.03, len(jobs)), 0, 1)
    shares[random.integers(0, len(shares), 100)] = 1
    busy = np.cumsum(shares)
    for first in range(START, END, BLOCK):
        seconds = np.arange(first, first + BLOCK)
        found = orin_series(seconds, busy[seconds - START], random, everything=first >= END - DAY)
        backfill(folder, "".join(lines("orin", seconds, found)) + "# EOF\n")
    seconds = np.arange(END, END + 60)
    boards = [
        "".join(lines(f"seat-{seat}", seconds, orin_series(seconds, 0.9 * np.arange(60), random, False)))
        for seat in range(CLASS_SIZE)
    ]
    backfill(folder, "".join(boards) + "# EOF\n")


def export(url, output, seconds, *options, end=END):
    """The best of three runs: seconds, peak MB of the largest process, and the rows written."""
    times = ["--start", str(end - seconds), "--end", str(end)]
    command = [*JETGAUGE, "export", "--prometheus", url, *times, "--json", "--output", output, *options]
    runs = []
    for _ in range(3):
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            files = json.load(process.stdout)["files"]
            usage = os.wait4(process.pid, 0)[2]
        runs.append((time.perf_counter() - began, usage.ru_maxrss / 1000, sum(f["samples"] for f in files)))
    return min(runs)


def by_hand(url):
    """The peer: a day of three gauges by query_range and json, with no join, file or plot."""
    began = time.perf_counter()
    for name in ("gpu_utilization_ratio", "gpu_frequency_hertz", "gpu_frequency_max_hertz"):
        for first in range(END - DAY, END, 10_800):
            form = {"query": f"jetgauge_{name}", "start": first, "end": first + 10_799, "step": 1}
            with urllib.request.urlopen(f"{url}/api/v1/query_range?{urllib.parse.urlencode(form)}") as answer:
                assert [float(value) for _, value in json.load(answer)["data"]["result"][0]["values"]]
    return time.perf_counter() - began


def measure(url, folder):
    cases = {
        "30 s": (30, [], END),
        "2.4 hours": (DAY // 10, [], END),
        "a day": (DAY, [], END),
        "ten days": (10 * DAY, [], END),
        "ten days, --step 1m": (10 * DAY, ["--step", "1m"], END),
        "2.4 hours, all columns": (DAY // 10, ["--columns", "all"], END),
        "a day, all columns": (DAY, ["--columns", "all"], END),
        f"30 s of {CLASS_SIZE} boards": (30, ["--each"], END + 50),
    }
    took = {}
    for name, (seconds, options, end) in cases.items():
        output = folder / "out" / f"{name.replace(' ', '-')}.csv"
        took[name], megabytes, rows = export(url, output, seconds, *options, end=end)
        print(f"{name:26} {rows:9,} rows {took[name]:6.2f} s {megabytes:5.0f} MB", flush=True)
    print(f"{'a day by hand, fetch only':41} {min(by_hand(url) for _ in range(3)):6.2f} s\n")
    checks = [
        (f"{name}, seconds", took[name], MOST_SECONDS_FOR_A_DAY) for name in ("a day", "a day, all columns")
    ]
    name = f"30 s of {CLASS_SIZE} boards"
    checks.append((f"{name}, seconds", took[name], MOST_SECONDS_FOR_A_CLASS))
    for small, large in (
        ("2.4 hours", "a day"),
        ("a day", "ten days"),
        ("2.4 hours, all columns", "a day, all columns"),
    ):
        checks.append((f"{large} over {small}", took[large] / took[small], MOST_GROWTH))
    for name, figure, most in checks:
        print(f"{name}: {figure:.2f}; target at most {most}: {'pass' if figure <= most else 'MISS'}")
    return all(figure <= most for _, figure, most in checks)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "data").exists():
            with ProcessPoolExecutor(
                1
            ) as pool:  # or this process's memory would count in its children's peak
                pool.submit(fill, folder).result()
        with prometheus(
            folder, flags=["--storage.tsdb.max-block-duration=2h"]
        ) as url:  # no compaction meanwhile
            return 0 if measure(url, folder) else 1


if __name__ == "__main__":
    sys.exit(main())
