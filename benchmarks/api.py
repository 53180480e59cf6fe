"""What the Python API costs and how exact it is, beside Zeus and the card's own counter.

    python benchmarks/api.py

It needs PyTorch, Zeus (`pip install zeus`) and an otherwise idle card, and takes about two minutes.
The truth is the counter's gain over 300 of the same matrix product, read directly.
"""

import statistics
import subprocess
import sys
import time

import psutil
import pynvml
import torch
from zeus.monitor import ZeusMonitor

import jetgauge

PRODUCTS, IN_A_LONE_PHASE, LONE_PHASES = 300, 24, 8
LAUNCHES, ROUNDS = 10_000, 100
misses = []


def report(what, figure, target, unit="%"):
    misses.append(figure is None or figure > target)
    shown = "unknown" if figure is None else f"{figure:.3g}{unit}"
    print(f"{what}: {shown}; target {target:g}{unit}: {'MISS' if misses[-1] else 'pass'}", flush=True)


def each_seconds(count, action):
    began = time.perf_counter()
    for _ in range(count):
        action()
    return (time.perf_counter() - began) / count


def importing():
    code = "import time; began = time.perf_counter(); import jetgauge; print(time.perf_counter() - began)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    report("import jetgauge", 1000 * statistics.median(times), 20, " ms")


def empty_phases(zeus):
    def window():
        zeus.begin_window("empty", sync_execution=False)
        zeus.end_window("empty", sync_execution=False)

    def phase(sync=False):
        with run.phase("empty", sync=sync):
            pass

    theirs, began = each_seconds(100, window), time.perf_counter()
    with jetgauge.measure() as run:
        entered = time.perf_counter()
        ours, waiting = each_seconds(100_000, phase), each_seconds(10_000, lambda: phase(sync=True))
        left = time.perf_counter()
    print(
        f"Entering the block takes {entered - began:.2f} s, and leaving it {time.perf_counter() - left:.2f} s"
    )
    print(
        f"An empty phase: {ours * 1e6:.1f} us, or {waiting * 1e6:.1f} us with the wait; "
        f"Zeus {theirs * 1e3:.2f} ms"
    )
    report("  as a share of Zeus's window", 100 * ours / theirs, 1)


def true_joules(product):
    """Between two steps of the counter, so that no part of a step is lost."""
    card = pynvml.nvmlDeviceGetHandleByIndex(0)

    def next_step():
        old = pynvml.nvmlDeviceGetTotalEnergyConsumption(card)
        while (new := pynvml.nvmlDeviceGetTotalEnergyConsumption(card)) == old:
            pass
        return time.perf_counter(), new / 1000

    began = time.perf_counter()
    for _ in range(PRODUCTS):
        product()
    first = next_step()
    time.sleep(0.015 * PRODUCTS)  # the queue is still full after this
    last = next_step()
    torch.cuda.synchronize()
    return (last[1] - first[1]) / (last[0] - first[0]) * (time.perf_counter() - began) / PRODUCTS


def short_phases(zeus):
    matrix = torch.randn(8192, 8192, device="cuda")

    def product():
        return matrix @ matrix

    true_joules(product)  # warms the card
    truth = true_joules(product)
    with jetgauge.measure() as run:
        for _ in range(PRODUCTS):
            with run.phase("back to back") as phase:
                product()
                phase.count(products=1)
        for number in range(LONE_PHASES):
            time.sleep(0.73)
            with run.phase(f"lone {number}") as phase:
                for _ in range(IN_A_LONE_PHASE):
                    product()
                phase.count(products=IN_A_LONE_PHASE)
    together, *lone = run.phases.values()
    print(f"One product takes {1000 * together.seconds / PRODUCTS:.1f} ms and {truth:.2f} J by the counter")
    ours = [phase.joules_per["products"] for phase in (together, *lone)]
    errors = [joules and 100 * abs(joules / truth - 1) for joules in ours]
    report(f"  back to back, {together.verdict}", errors[0], 2)
    report(
        f"  the worst of {LONE_PHASES} lone phases of {lone[0].seconds:.2f} s",
        None if None in errors else max(errors[1:]),
        3,
    )
    theirs = []
    for _ in range(100):
        zeus.begin_window("product")
        product()
        theirs.append(zeus.end_window("product").total_energy)
    print(f"  Zeus: {statistics.fmean(theirs):.2f} J, with {theirs.count(0)} of 100 at 0 J")


def slowdown():
    """The machine drifts by several percent, so the reading process is paused and resumed in quick turns."""
    vector, others = torch.ones(64, device="cuda"), psutil.Process().children()

    def launches():
        seconds = each_seconds(LAUNCHES, lambda: vector.add_(1))
        torch.cuda.synchronize()
        return seconds

    ratios = []
    with jetgauge.measure():
        (reader,) = set(psutil.Process().children()) - set(others)
        cpu, began = sum(reader.cpu_times()[:2]), time.perf_counter()
        each_seconds(25, launches)
        share = (sum(reader.cpu_times()[:2]) - cpu) / (time.perf_counter() - began)
        print(f"The reader: {share:.0%} of a core, {reader.memory_full_info().pss / 2**20:.0f} MiB")
        for _ in range(ROUNDS):
            before = launches()
            reader.suspend()
            alone = launches() + launches()
            reader.resume()
            ratios.append(100 * ((before + launches()) / alone - 1))
    error = statistics.stdev(ratios) / ROUNDS**0.5
    report(f"Slowdown of launches of {before * 1e6:.1f} us (± {error:.2f})", statistics.fmean(ratios), 1)


def main():
    pynvml.nvmlInit()
    torch.ones(1, device="cuda")
    zeus = ZeusMonitor(gpu_indices=[0], cpu_indices=[])
    importing()
    empty_phases(zeus)
    short_phases(zeus)
    slowdown()
    return any(misses)


if __name__ == "__main__":
    import warnings

    warnings.simplefilter("ignore")  # Zeus warns of each window at 0 J
    sys.exit(main())
