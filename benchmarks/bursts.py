"""How far the GPU's utilization is from the truth, under paced jobs of 5 to 60 Hz and under bursts.

    python benchmarks/bursts.py [--seconds 60] [--model-only]

First the sampling code meets hundreds of patterns on a made-up clock, against a model of a driver whose
`load` file covers 17 ms. Only the model can show rail-gating, since a plain file does not notice that it is
read. Then real exporters, and real recordings, read synthetic trees whose `load` file follows the work.
"""

import argparse
import csv
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from jetgauge.model.reading import GAUGE_SECONDS
from support.boards import build
from support.boards.bursts import BurstyGpu, driving, irregular, paced, periodic, scatter, watch
from support.exporter import serving
from support.processes import running

MEAN_POINTS, GAUGE_POINTS, ROW_POINTS, SHARE_WITHIN = 2, 10, 3, 0.95
USUAL_HERTZ = (5, 6, 8, 10, 12, 15, 20, 24, 25, 29.97, 30, 40, 50, 60)


def report(what, figure, target, note="", *, at_least=False):
    passed = figure >= target if at_least else abs(figure) <= target
    print(f"{what:<62}{figure:7.2f}  target {target:<5}{'pass' if passed else 'MISS'}  {note}", flush=True)
    return passed


def families(seconds):
    chance = random.Random(0)
    jobs = [(hertz, busy) for hertz in USUAL_HERTZ for busy in (0.025, 0.1, 0.3, 0.5, 0.6, 0.8, 0.95)]
    jobs += [(5 * 12 ** chance.random(), chance.uniform(0.02, 0.98)) for _ in range(202)]
    bursts = [periodic(busy, n / 10, seconds, 0.01) for busy in (0.3, 0.5, 1) for n in range(2, 50)]
    return {
        "paced jobs": [paced(hertz, busy, seconds + 1, -chance.random()) for hertz, busy in jobs],
        "bursts": bursts + [irregular(seed, seconds, longest) for seed in range(20) for longest in (1, 3, 6)],
    }


def with_the_model(seconds):
    for family, works in families(seconds).items():
        for gating in (False, True):
            name = f"Model, {len(works)} {family}{', rail-gating' * gating}"
            served, recorded = (
                [
                    watch(
                        BurstyGpu(work, stepped=bool(n % 2), gating=gating),
                        seconds,
                        sparing=each,
                        lets_sleep=each,
                    )
                    for n, work in enumerate(works)
                ]
                for each in (True, False)
            )
            errors = [abs(each.mean_error) for each in served]
            within = statistics.mean(error <= MEAN_POINTS for error in errors)
            note = f"worst {max(errors):.1f} points"
            yield report(f"{name}: means within {MEAN_POINTS}", within, SHARE_WITHIN, note, at_least=True)
            for what, scatters, target in (
                ("gauge", [each.gauge_scatter for each in served], GAUGE_POINTS),
                ("rows", [each.row_scatter for each in recorded], ROW_POINTS),
            ):
                under = statistics.mean(each <= target for each in scatters)
                note = f"median {statistics.median(scatters):.1f}; {under:.0%} within {target}"
                yield report(f"{name}: worst scatter of the {what}", max(scatters), target, note)


def boards(stack, works):
    """A tree for each work, and the time at which all began."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    roots = {name: build("orin-nano", folder / str(n)) for n, name in enumerate(works)}
    driven = {roots[name]: work for name, work in works.items()}
    return roots, stack.enter_context(driving("orin-nano", driven))


def with_real_exporters(works, seconds):
    with ExitStack() as stack:
        roots, began = boards(stack, works)
        exporters = {
            name: stack.enter_context(serving("--source", "kernel", "--root", root))
            for name, root in roots.items()
        }
        time.sleep(2)
        scrapes = {name: [] for name in works}
        for _ in range(seconds + 1):
            for name, exporter in exporters.items():
                scrapes[name].append((time.monotonic() - began, exporter.metrics()))
            time.sleep(1)
    for name, work in works.items():
        (start, first), (end, last) = scrapes[name][0], scrapes[name][-1]
        busy, observed = (
            last[key] - first[key]
            for key in ("gpu_busy_seconds_total{gpu=0}", "gpu_observed_seconds_total{gpu=0}")
        )
        error = 100 * (busy / observed - work.share(start, end))
        yield report(f"Exporter, {name}: error of the mean", error, MEAN_POINTS)
        errors = [
            metrics["gpu_utilization_ratio{gpu=0}"] - work.share(at - GAUGE_SECONDS, at)
            for at, metrics in scrapes[name]
        ]
        peak = statistics.median(metrics["gpu_utilization_peak_ratio{gpu=0}"] for _, metrics in scrapes[name])
        yield report(
            f"Exporter, {name}: scatter of the gauge", scatter(errors), GAUGE_POINTS, f"peak {peak:.0%}"
        )


def with_real_recordings(works, seconds):
    """Each second of these jobs is as busy as any other, so the rows need not be aligned with the work."""
    with ExitStack() as stack:
        roots, _ = boards(stack, works)
        record = [
            sys.executable,
            "-m",
            "jetgauge",
            "record",
            "--source",
            "kernel",
            "--duration",
            str(seconds),
        ]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        for process in [
            stack.enter_context(
                running([*record, "--root", root, "--output", root.parent / "r.csv"], **quiet)
            )
            for root in roots.values()
        ]:
            process.wait()
        for name, root in roots.items():
            rows = csv.DictReader((root.parent / "r.csv").read_text().splitlines())
            errors = [float(row["gpuUtil"]) / 100 - works[name].share(0, 1) for row in rows]
            yield report(f"record, {name}: scatter of the rows", scatter(errors), ROW_POINTS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--model-only", action="store_true")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}. Figures are in points of utilization.")
    results, long = [*with_the_model(options.seconds)], 2 * options.seconds + 60
    if not options.model_only:
        jobs = {
            f"{hertz} Hz, {busy:.0%} busy": paced(hertz, busy, long)
            for hertz, busy in ((30, 0.6), (5, 0.5), (10, 0.3), (60, 0.8))
        }
        bursts = {"0.3 s in every 3 s": periodic(0.3, 2.7, long), "bursts at random": irregular(1, long, 2)}
        results += with_real_exporters({**jobs, **bursts}, options.seconds)
        results += with_real_recordings(jobs, options.seconds // 2)
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
