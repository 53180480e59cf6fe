"""`jetgauge load` beside gpu-burn, BabelStream and bare cuBLAS loops, on GPU 0 of an otherwise idle machine.

    python benchmarks/load.py --gpu-burn PATH --babelstream PATH

Give the path of each built program; without one, its lines are left out. Needs CuPy and an NVIDIA card, and
takes about five minutes. The absolute targets are an H100's. Our figures come from the command line, with
verification on; busy time, memory activity and power are read from NVML by this script.
"""

import argparse
import csv
import json
import re
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pynvml

from jetgauge.loadgen.catalog import KINDS
from jetgauge.loadgen.gpu.cuda import Device
from jetgauge.loadgen.gpu.products import Shape, Square

SECONDS = 10
LAG_SECONDS = 1.5  # NVML's figures are means over up to a second
LOAD = [sys.executable, "-m", "jetgauge", "load", "-", "--json"]
missed = []


class Sample(NamedTuple):
    seconds: float
    busy: float
    memory: float
    watts: float


class Run(NamedTuple):
    phase: dict
    samples: list
    start_seconds: float
    core_percent: float

    def mean(self, field, after=LAG_SECONDS):
        return statistics.mean(getattr(sample, field) for sample in self.samples if sample.seconds > after)


def report(what, figure, unit, *, at_least=None, at_most=None, note=""):
    passed = figure >= at_least if at_most is None else figure <= at_most
    target = f">= {at_least:,.2f}" if at_most is None else f"<= {at_most:,.2f}"
    print(
        f"{what:<46} {figure:>9,.2f} {unit:<8} {target:<12} {'pass' if passed else 'MISS'}  {note}",
        flush=True,
    )
    if not passed:
        missed.append(what)


def watch(card, seconds):
    began, samples = time.monotonic(), []
    while (elapsed := time.monotonic() - began) < seconds:
        rates = pynvml.nvmlDeviceGetUtilizationRates(card)
        samples.append(Sample(elapsed, rates.gpu, rates.memory, pynvml.nvmlDeviceGetPowerUsage(card) / 1000))
        time.sleep(0.05)
    return samples


def start(workload, seconds, **fields):
    """Return the process once its load has begun."""
    fields = {"workload": workload, "duration": seconds, **fields}
    process = psutil.Popen(
        LOAD, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    process.stdin.write("[[phase]]\n" + "".join(f"{key} = {value!r}\n" for key, value in fields.items()))
    process.stdin.close()
    line = process.stderr.readline()
    if not line.startswith("Phase"):
        sys.exit(line + process.stderr.read())
    return process


def ours(card, workload, seconds=SECONDS, **fields):
    spawned = time.time()
    process = start(workload, seconds, **fields)
    before = sum(process.cpu_times()[:2])
    samples = watch(card, seconds - 0.2)
    core_percent = 100 * (sum(process.cpu_times()[:2]) - before) / samples[-1].seconds
    result = json.loads(process.stdout.read())
    if process.wait():
        print(f"{workload} {fields} failed: {result['failures']}")
        missed.append(workload)
    return Run(result["phases"][0], samples, result["started_at"] - spawned, core_percent)


def gpu_burn(card, path, *flags):
    """Its mean TFLOP/s, and NVML's view. Less memory makes it report often enough for a mean."""
    command = [path.resolve(), "-m", "8000", "-stts", "1", *flags, str(SECONDS + 2)]
    with subprocess.Popen(command, cwd=path.parent, stdout=subprocess.PIPE, text=True) as process:
        samples = watch(card, SECONDS + 1)
        reports = dict(re.findall(r"proc'd: (\d+) \((\d+) Gflop/s\)", process.stdout.read()))
    rates = [int(rate) / 1000 for rate in reports.values() if int(rate)][1:]  # the first includes its start
    return statistics.harmonic_mean(rates), Run({}, [each for each in samples if each.seconds > 4], 0, 0)


def babelstream(path):
    """The name and GB/s of its best kernel, each taken at its best repeat."""
    lines = subprocess.check_output([path, "-s", str(2**28), "-n", "300", "--csv"], text=True).splitlines()
    rows = csv.DictReader(lines[next(n for n, line in enumerate(lines) if line.startswith("function")) :])
    return max(
        ((row["function"], float(row["max_MB_per_sec"]) / 1000) for row in rows), key=lambda row: row[1]
    )


def bare_cublas(workload, shape):
    """Trillions of operations a second, on the same random data as ours, with no checks and no pacer."""

    class Fixed(Square):
        def choose_shape(self):
            return shape

    device = Device()
    device.load_blas()
    product = Fixed(device, KINDS[workload], device.memory()[0])
    product.prepare()

    def repeat(times):
        for _ in range(times):
            product.multiply()

    count = round(100 / product.seconds_for(lambda: repeat(100)))  # a second's worth
    seconds = sum(product.seconds_for(lambda: repeat(count)) for _ in range(SECONDS))
    device.close()
    return SECONDS * count * shape.operations / seconds / 1e12


def tera(run):
    return run.phase["operations_per_second"] / 1e12


def rates(card, runs, peers):
    runs["fma"] = ours(card, "fma")
    report("compute (fp32 FMA)", tera(runs["fma"]), "TFLOP/s", at_least=65)
    if peers.gpu_burn:
        theirs, _ = gpu_burn(card, peers.gpu_burn)
        note = f"its fp32 matrix product: {theirs:.1f}"
        report("  over gpu-burn", tera(runs["fma"]) / theirs, "x", at_least=1.25, note=note)
    runs["tf32"] = ours(card, "matmul-tf32")
    report("matmul-tf32", tera(runs["tf32"]), "TFLOP/s", at_least=352, note=runs["tf32"].phase["size"])
    if peers.gpu_burn:
        theirs, seen = gpu_burn(card, peers.gpu_burn, "-tc")
        note = f"{theirs:.1f}, at {seen.mean('watts'):.0f} W with memory {seen.mean('memory'):.0f}% busy"
        report("  over gpu-burn -tc", 100 * tera(runs["tf32"]) / theirs, "%", at_least=100, note=note)
    for name, unit, baseline in (("matmul-fp16", "TFLOP/s", 642), ("matmul-int8", "TOP/s", 1223)):
        run = runs[name] = ours(card, name)
        report(name, tera(run), unit, at_least=0.97 * baseline, note=run.phase["size"])
        rows, depth, _, tokens = map(int, re.findall(r"\d+", run.phase["size"]))
        for label, shape in (
            ("8192 square", Shape(8192, 8192, 8192)),
            ("same shape", Shape(rows, tokens, depth)),
        ):
            bare = bare_cublas(name, shape)
            report(
                f"  over bare cuBLAS, {label}", 100 * tera(run) / bare, "%", at_least=97, note=f"{bare:.1f}"
            )
    for name in ("read", "copy", "triad"):
        runs[name] = ours(card, name, SECONDS if name == "read" else 4)
    streams = {name: runs[name].phase["bytes_per_second"] / 1e9 for name in ("read", "copy", "triad")}
    note = f"over 4 s: copy {streams['copy']:,.0f}, triad {streams['triad']:,.0f}"
    report("memory (read)", streams["read"], "GB/s", at_least=3000, note=note)
    if peers.babelstream:
        name, theirs = babelstream(peers.babelstream)
        share = 100 * streams["read"] / theirs
        report("  over BabelStream's best", share, "%", at_least=99, note=f"{name}: {theirs:,.0f}")


def targets(card, runs):
    limit = pynvml.nvmlDeviceGetEnforcedPowerLimit(card) / 1000
    burn = runs["burn"] = ours(card, "burn")
    bandwidth = burn.phase["bytes_per_second"] / 1e9
    note = f"{burn.mean('watts'):.0f} W, {tera(burn):.0f} TFLOP/s, {bandwidth:,.0f} GB/s"
    report("burn, of the power limit", 100 * burn.mean("watts") / limit, "%", at_least=98, note=note)
    report("burn, memory busy", burn.mean("memory"), "%", at_least=80)
    for workload, level in (
        *(("fma", level) for level in (10, 57, 90)),
        ("matmul-fp16", 75),
    ):
        run = runs[f"{workload} {level}%"] = ours(card, workload, busy=level)
        error = abs(run.mean("busy") - level)
        report(f"{workload} at {level}%, error", error, "points", at_most=1, note=f"{run.mean('busy'):.2f}%")
    for workload, share in (("fma", 0.35), ("burn", 0.8)):
        watts = round(share * limit)
        run = runs[f"{workload} {watts} W"] = ours(card, workload, watts=watts)
        error = max(abs(sample.watts / watts - 1) for sample in run.samples if sample.seconds > 5)
        note = f"mean {run.mean('watts', after=5):.1f} W"
        report(f"{workload} at {watts} W, worst error after 5 s", 100 * error, "%", at_most=3, note=note)


def costs(card, runs):
    runs["decode"] = ours(card, "decode")  # the most launches a second
    for name in ("matmul-fp32", "matmul-bf16", "prefill", "fill"):
        runs[name] = ours(card, name, seconds=4)
    for what, field, unit, most in (
        ("host core", "core_percent", "%", 5),
        ("start", "start_seconds", "s", 2),
    ):
        figures = {name: getattr(run, field) for name, run in runs.items()}
        worst = max(figures, key=figures.get)
        note = f"{worst}; median {statistics.median(figures.values()):.2f}"
        report(f"{what}, worst of {len(runs)} runs", figures[worst], unit, at_most=most, note=note)
    for workload, number in (("fma", signal.SIGINT), ("burn", signal.SIGTERM)):
        process = start(workload, 60)
        time.sleep(1)
        sent = time.monotonic()
        process.send_signal(number)
        (failure,) = json.loads(process.stdout.readline())["failures"]
        stopped = time.monotonic() - sent
        process.stdout.read()
        status, exited = process.wait(), time.monotonic() - sent
        note = f"{failure['reason']}; exit status {status}"
        report(f"{workload}, {number.name} to GPU idle and result out", stopped, "s", at_most=0.3, note=note)
        report("  to the exit", exited, "s", at_most=0.3)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpu-burn", type=Path, metavar="PATH")
    parser.add_argument("--babelstream", type=Path, metavar="PATH")
    peers = parser.parse_args()
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    print(pynvml.nvmlDeviceGetName(card), "with driver", pynvml.nvmlSystemGetDriverVersion())
    ours(card, "matmul-fp16", seconds=2)  # warms the kernel cache, the page cache and the card
    runs = {}
    rates(card, runs, peers)
    targets(card, runs)
    costs(card, runs)
    sys.exit(f"Missed: {', '.join(name.strip() for name in missed)}" if missed else 0)


if __name__ == "__main__":
    main()
