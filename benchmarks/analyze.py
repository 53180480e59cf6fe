"""How fast `jetgauge analyze` reads each kind of log, as a whole process, and in how much memory.

Times are processor time, so that a busy machine changes them little.

Usage: python benchmarks/analyze.py [--lines 864000] [--only NAME ...]
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import logs
from support.logs import NVIDIA_SMI_HEADER, nvidia_smi_line, tegrastats_line

MOST_TIMES_FINDALL = 2
MOST_MEGABYTES = 500
GENERATIONS = ("tx1-early", "nano", "agx-xavier", "agx-orin-5", "orin-nano-6", "agx-orin-7.2", "thor")


def loads(count):
    """Noisy stretches of rest, light work and full load, ten rows a second."""
    draw, level = random.Random(1), 0
    for row in range(count):
        if draw.random() < 0.002:
            level = draw.choice([0, 35, 97])
        yield row / 10, level and min(100, level + draw.randint(-6, 3)), draw.randint


def tegrastats(generation):
    def lines(count):
        for second, load, between in loads(count):
            cores = {"a": between(0, 100), "b": between(0, 100)}
            noise = {
                "ram": between(2000, 3500),
                "mw": between(4000, 25000),
                "celsius": between(1300, 2600) / 32,
            }
            yield tegrastats_line(
                generation, second, load=load, emc=load // 3, clock=between(905, 918), **cores, **noise
            )

    return lines


def lab_csv(count):
    yield "timestamp,gpuUtil,gpuFreq,gpuFreqPct"
    for second, load, between in loads(count):
        yield f"{second:.1f},{max(0, load - between(0, 9) / 10):.1f},{'1020,100.0' if load else '306,30.0'}"


def spreadsheet_csv(count):
    return (line.replace(",", ";").replace(".", ",") + "\r" for line in lab_csv(count))


def nvidia_smi(count):
    yield NVIDIA_SMI_HEADER
    for row, (_, load, between) in enumerate(loads(count)):
        yield nvidia_smi_line(
            row // 4 + row % 4 / 500, row % 4, load, load // 4, watts=between(6000, 30000) / 100
        )


def table(header, line, rows_a_second):
    def lines(count):
        yield header
        for row, (_, load, between) in enumerate(loads(count)):
            yield line(row / rows_a_second, load=load, watts=between(6000, 30000) / 1000)

    return lines


def smi_panels(count):
    for row, (_, load, between) in enumerate(loads(count // 4)):
        yield logs.smi_panel(row, [load] * 4, between(60, 300))


KINDS = {
    **{generation: tegrastats(generation) for generation in GENERATIONS},
    "GPUMetrics.csv": lab_csv,
    "spreadsheet": spreadsheet_csv,
    "nvidia-smi": nvidia_smi,
    "smi-table": smi_panels,
    "dmon": table(logs.DMON_HEADER, logs.dmon_line, 1),
    "jtop": table(logs.JTOP_HEADER, logs.jtop_line, 1),
    "power-gui": table(logs.POWER_GUI_HEADER, logs.power_gui_line, 1),
    "own-csv": table(logs.OWN_HEADER, logs.own_line, 10),
}


def analyze(path, rows):
    """Seconds and peak megabytes."""
    with subprocess.Popen(
        [sys.executable, "-m", "jetgauge", "analyze", "--json", path], stdout=subprocess.PIPE
    ) as process:
        result = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    assert sum(gpu["samples"] for gpu in result.get("gpus", [result])) == rows
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def findall_seconds(path):
    """Only the calls are timed, not the reading of the file."""
    seconds = 0
    with path.open() as file:
        while lines := file.readlines(2**22):
            began = time.process_time()
            for line in lines:
                re.findall(r"\d+", line)
            seconds += time.process_time() - began
    return seconds


def measure(name, count, path):
    timings = []
    for rows in (32, count // 10, count):
        with path.open("w") as file:
            file.writelines(f"{line}\n" for line in KINDS[name](rows))
        timings.append(min(analyze(path, rows) for _ in range(1 if rows == count else 3)))
    (small, _), (tenth, _), (whole, megabytes) = timings
    peer = findall_seconds(path)
    passed = megabytes < MOST_MEGABYTES and whole <= 10 * tenth and whole <= MOST_TIMES_FINDALL * peer
    print(
        f"{name:15} {small:7.2f} {tenth:7.2f} {whole:7.2f} {peer:9.2f} {whole / peer:6.2f} "
        f"{whole / tenth:7.1f} {megabytes:5.0f}  {'pass' if passed else 'MISS'}",
        flush=True,
    )
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=864_000)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    options = parser.parse_args()
    print(
        f"Seconds for 32, {options.lines // 10} and {options.lines} lines. Targets: ratio to findall at most"
    )
    print(f"{MOST_TIMES_FINDALL}, growth for ten times the lines at most 10, under {MOST_MEGABYTES} MB.")
    print(
        f"{'log':15} {'small':>7} {'tenth':>7} {'whole':>7} {'findall':>9} {'ratio':>6} {'growth':>7} "
        f"{'MB':>5}"
    )
    with tempfile.TemporaryDirectory() as folder:
        results = [measure(name, options.lines, Path(folder) / "log") for name in options.only]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
