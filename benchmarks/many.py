"""Time `jetgauge analyze` of a batch of saved runs, and count the marks on made-up fleets.

    python benchmarks/many.py [--fleets 1000]

Each fleet has 30 runs of a minute, and goes through the same comparison as a folder does. It is judged once
healthy, and once with four boards that are 10 °C or 10% from the typical one, each in another figure.
It takes about ten minutes; with --fleets 0, it only takes the times.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from jetgauge.runs.many import Entry, hold_against_peers
from support.batches import Board, burn_in, healthy, save
from support.processes import jetgauge

MOST_SECONDS, MOST_MARKED = 10, 0.05
FLEET = 30


def analyzed(folder, count):
    """The best of three: seconds, and those of the processor. Some boards are hot, for a longer report."""
    random = np.random.default_rng(1)
    for number in range(count):
        board = Board(degrees=15) if number % 40 == 0 else healthy(random)
        save(burn_in(board, random), folder / f"orin-{number}.csv")
    runs = []
    for _ in range(3):
        began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        jetgauge("analyze", folder, "--report", folder / "report.html", "--overwrite", check=True)
        runs.append(
            (time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used)
        )
    return min(runs)


def outliers(runs):
    entries = [Entry(Path(f"{number}.csv"), run) for number, run in enumerate(runs)]
    hold_against_peers(entries)
    return [{each.figure.key for each in entry.outliers} for entry in entries]


def tried(fleets, spread):
    """The share of healthy fleets with any mark, and the number of odd boards that were missed."""
    random, marked, missed = np.random.default_rng(2), 0, 0
    for _ in range(fleets):
        runs = [burn_in(healthy(random, spread), random, 60) for _ in range(FLEET)]
        marked += any(outliers(runs))
        off = random.choice([-0.1, 0.1], 4)
        odd = {
            "temperature_celsius": Board(degrees=100 * off[0]),
            "power_watts": Board(power=1 + off[1]),
            "gpu_clock_mhz": Board(clock=1 + off[2]),
            "operations_per_second": Board(rates=(1, 1, 1, 1 + off[3])),
        }
        runs[: len(odd)] = [burn_in(board, random, 60) for board in odd.values()]
        missed += sum(key not in keys for key, keys in zip(odd, outliers(runs)))
    return marked / fleets, missed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fleets", type=int, default=1000)
    fleets = parser.parse_args().fleets
    for count in (3, 30, 200):
        with tempfile.TemporaryDirectory() as folder:
            seconds, processor = analyzed(Path(folder), count)
        print(f"{count} runs of ten minutes, with the report: {seconds:.2f} s ({processor:.2f} s of CPU)")
    passed = seconds < MOST_SECONDS
    print(f"Target for 200, under {MOST_SECONDS} s: {'pass' if passed else 'MISS'}", flush=True)
    for spread in (1, 1.25, 1.5) if fleets else ():
        marked, missed = tried(fleets, spread)
        is_met = marked < MOST_MARKED and not missed
        passed &= is_met or spread > 1
        print(
            f"Spread of {2 * spread:g} °C and {2 * spread:g}% in power: {marked:.1%} of fleets marked, "
            f"{missed} of {4 * fleets:,} odd boards missed"
            + f"; target under {MOST_MARKED:.0%}, and none: {'pass' if is_met else 'MISS'}"
            * (spread == 1),
            flush=True,
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
