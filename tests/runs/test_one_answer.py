"""A run, its saved files and an export of the same samples agree with each other, and with the truth.

The truth is a board's made-up life, a tenth of a second at a time. It is sampled at rates that change, with
samples lost, the source out for a while, and the exporter restarted. The briefer of its two kinds of work is
sampled the faster, so that counting rows would give the opposite verdict.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from jetgauge.model.metrics import METRICS
from jetgauge.model.reading import Board, Clock, Gpu, Memory, Reading
from jetgauge.runs.analyze import read_runs
from jetgauge.runs.run import Run
from jetgauge.support.files import Writer
from jetgauge.traces.logs import Hints
from jetgauge.traces.recorder import ReadingLog
from jetgauge.views.data import results
from jetgauge.views.saving import Saver
from support.histories import ORIN, T0, between, export, openmetrics, series
from support.prometheus import backfill, prometheus

TICK = 0.1
KINDS = {  # busy, bandwidth, watts
    "idle": (0.0, 0.01, 5.0),
    "gpu-bound": (0.99, 0.2, 21.0),
    "memory-bound": (0.98, 0.8, 16.0),
    "host-bound": (0.4, 0.1, 9.0),
}
SEEDS_WITH_FILES = range(24)
COMPARED = ("seconds", "working_seconds", "energy_joules", "means", "verdict", "reason", "phases", "gaps")


class Life(NamedTuple):
    samples: list  # seconds and Reading
    seconds: float
    busy_percent: float
    joules: float
    bandwidth_percent: float
    verdict: str


def life(seed):
    random = np.random.default_rng(seed)
    major, minor = random.choice(list(KINDS)[1:], 2, replace=False)
    stretches = [  # kind, seconds, and ticks between samples
        ("idle", random.integers(10, 80), random.choice([5, 10, 20])),
        (major, random.integers(300, 500), random.choice([10, 20, 30])),
        (minor, random.integers(30, 70), random.choice([1, 2, 5])),
        ("idle", random.integers(10, 80), random.choice([2, 10])),
    ]
    stretches = [stretches[index] for index in random.permutation(4)]
    kinds, seconds, paces = zip(*stretches)
    ticks = np.array(seconds) * 10
    busy, bandwidth, watts = np.repeat([KINDS[kind] for kind in kinds], ticks, axis=0).T
    edges = np.r_[0, np.cumsum(ticks)]
    taken = np.concatenate([np.arange(*edges[index : index + 2], pace) for index, pace in enumerate(paces)])
    taken = taken[random.random(len(taken)) >= random.choice([0, 0.1, 0.3])]
    # Bursts that every sample of the power misses. Only the counter has them.
    true_watts = watts + 3 * ~np.isin(np.arange(len(watts)) + 1, taken)

    counting, seen, began = np.ones(len(busy), bool), np.zeros(len(busy), bool), np.zeros(len(busy) + 1, int)
    for number, fault in enumerate(random.choice(["none", "lost", "out", "restart"], 3)):
        near = taken[taken > (0.15 + 0.25 * number) * len(busy)]
        last, following = near[0], near[near > near[0] + random.integers(50, 200)][0]
        if fault != "none":
            taken = taken[(taken <= last) | (taken >= following)]
        if fault in ("out", "restart"):
            back = following - 10
            counting[last:back] = False
            began[back:] = back if fault == "restart" else began[back:]
    seen[taken[0] : taken[-1]] = True
    seen &= counting

    totals = [np.r_[0, np.cumsum(each * counting)] * TICK for each in (busy, 1, true_watts)]
    samples = []
    for tick in taken:
        age = 1000.0 * (began[tick] == 0)  # the first exporter has been up for long
        busy_seconds, observed, joules = (float(each[tick] - each[began[tick]]) + age for each in totals)
        before = max(tick - 1, 0)
        gpu = Gpu(busy_seconds=busy_seconds, observed_seconds=observed, clock=Clock(1020e6, max_hertz=1020e6))
        reading = Reading(
            time=float(T0 + tick * TICK),
            board=Board(module=ORIN),
            gpus={"0": gpu},
            memory=Memory(clock=Clock(3199e6, max_hertz=3199e6), bandwidth_ratio=float(bandwidth[before])),
            board_power_watts=float(watts[before]),
            board_energy_joules=joules,
        )
        samples.append((round(float(tick) * TICK, 3), reading))
    truth = (
        seen.sum() * TICK,
        100 * busy[seen].mean(),
        true_watts[seen].sum() * TICK,
        100 * bandwidth[seen].mean(),
    )
    return Life(samples, *truth, str(major))


def recorded(truth):
    log = ReadingLog()
    for seconds, reading in truth.samples:
        log.add(seconds, reading)
    return Run(log.trace("0"))


def history(seed):
    lines = []
    for seconds, reading in life(seed).samples:
        for metric in METRICS:
            for values, value in metric.samples(reading):
                labels = {"job": "jetgauge", "instance": f"board-{seed}", **dict(zip(metric.labels, values))}
                lines.append(series(metric.short_name, labels, [(seconds, value)]))
    return "".join(lines)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    backfill(folder, openmetrics(*map(history, SEEDS_WITH_FILES)))
    with prometheus(folder) as address:
        yield address


@pytest.mark.parametrize("seed", range(200))
def test_a_run_matches_the_truth(seed):
    truth = life(seed)
    run = recorded(truth)
    assert run.seconds == pytest.approx(truth.seconds, abs=0.05)
    assert run.assessment.gpu_utilization_mean == pytest.approx(truth.busy_percent, abs=0.05)
    # The one second after each outage has only a sample of the power, which misses the 3 W bursts.
    assert run.energy_joules == pytest.approx(truth.joules, abs=3 * 3)
    # No counter holds this one, so a change between two samples is placed only roughly.
    assert run.assessment.means["memory_bandwidth_percent"] == pytest.approx(truth.bandwidth_percent, abs=3)
    assert str(run.verdict) == truth.verdict


@pytest.mark.parametrize("seed", SEEDS_WITH_FILES)
def test_the_run_its_files_and_an_export_give_one_answer(url, seed):
    def answer(found):
        return json.loads(json.dumps({key: found[key] for key in COMPARED}))

    def analyzed(path):
        (run,) = read_runs(Path(path), Hints())
        return answer(results(run))

    run = recorded(life(seed))
    expected = answer(results(run))
    files = Saver(Writer(print)).save(run, Path("run.csv"))
    assert (
        analyzed(files.csv) == analyzed(files.json) == answer(json.loads(files.json.read_text())) == expected
    )

    files.json.unlink()
    handed_in = analyzed(files.csv)  # four columns and the plot
    assert all(handed_in[key] == expected[key] for key in ("seconds", "verdict", "reason", "gaps"))
    assert handed_in["means"]["gpu_utilization_percent"] == expected["means"]["gpu_utilization_percent"]

    options = [*f"--instance board-{seed} --columns all --json -o out.csv".split(), *between(-1, 1000)]
    exported = answer(json.loads(export(url, *options).stdout)["files"][0])
    # Prometheus keeps times in milliseconds, which can tip the last digit of a row's watts.
    assert exported == json.loads(
        json.dumps(expected), parse_float=lambda text: pytest.approx(float(text), rel=1e-4)
    )
    assert analyzed("out.csv") == exported
    Path("out.csv").rename("alone.csv")
    assert analyzed("alone.csv") == exported
