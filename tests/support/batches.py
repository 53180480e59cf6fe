"""Made-up boards under a burn-in, with the spread of a healthy batch, and their saved runs."""

from typing import NamedTuple

import numpy as np

from jetgauge.loadgen.result import LoadResult, PhaseResult
from jetgauge.model import quantities as q
from jetgauge.model.trace import Subject, Trace
from jetgauge.runs import saved
from jetgauge.runs.run import Run
from jetgauge.views.data import csv_header, csv_rows
from support.histories import ORIN, T0

# Name, workload, share of the time, FLOP/s, B/s, watts and share of the bandwidth.
PHASES = (
    ("pattern", "fill", 0.1, None, 52e9, 14.0, 0.8),
    ("arithmetic", "fma", 0.2, 1.9e12, None, 17.0, 0.02),
    ("bandwidth", "triad", 0.2, 10e9, 60e9, 15.5, 0.85),
    ("burn", "burn", 0.5, 9.5e12, 48e9, 22.0, 0.75),
)


class Board(NamedTuple):
    """How it differs from the typical one: in degrees, and else as a factor."""

    degrees: float = 0.0
    power: float = 1.0
    clock: float = 1.0
    rates: tuple = (1.0,) * len(PHASES)


def healthy(random, spread=1.0):
    """Standard deviations of 2 °C, of 2% in power, and of 1% in the clock and each rate, times `spread`."""
    degrees, power, clock, *rates = spread * random.normal(0, [2, 0.02, 0.01, *[0.01] * len(PHASES)])
    return Board(degrees, 1 + power, 1 + clock, tuple(1 + rate for rate in rates))


def burn_in(board, random, seconds=600, *, until=None, failures=(), profile="accept", **subject):
    """Its run, with a row a second. `until` cuts it short."""
    rows = [round(seconds * phase[2]) for phase in PHASES]
    watts, bandwidth = np.repeat([phase[5:] for phase in PHASES], rows, axis=0)[:until].T
    count, times = len(watts), np.arange(len(watts), dtype=float)
    series = {
        q.GPU_UTILIZATION: 1 - np.abs(random.normal(0, 0.004, count)),
        q.GPU_FREQUENCY: np.full(count, 1020e6 * board.clock),
        q.GPU_FREQUENCY_MAX: np.full(count, 1020e6 * max(board.clock, 1)),
        q.MEMORY_BANDWIDTH: bandwidth + random.normal(0, 0.004, count),
        q.MEMORY_FREQUENCY: np.full(count, 3199e6),
        q.POWER: watts * board.power + random.normal(0, 0.15, count),
        q.TEMPERATURE: 44
        + (24 + board.degrees) * -np.expm1(-6 * times / seconds)
        + random.normal(0, 0.15, count),
    }
    subject = Subject(
        **{"name": subject.get("module", ORIN), "module": ORIN, "power_mode": "MAXN_SUPER", **subject}
    )
    trace = Trace(times, np.ones(count), series, subject, T0 + random.uniform(0, 5)).round_as_written()
    phases = [
        PhaseResult(
            name, workload, float(min(length, count - start)), float(start),
            float(min(start + length, count)),
            operation_unit=flops and "FLOP", operations_per_second=flops and float(flops * rate),
            bytes_per_second=moved and float(moved * rate),
        )
        for (name, workload, _, flops, moved, *_), rate, length, start
        in zip(PHASES, board.rates, rows, np.cumsum([0, *rows]))
        if start < count
    ]  # fmt: skip
    load = LoadResult(profile, subject.platform, subject.simulated, not failures, T0, phases, [*failures], [])
    return Run(trace, load=load)


def save(run, path):
    """Its CSV and JSON. The plot, which takes long and is not read where the JSON is, is an empty file."""
    files = saved.Files.beside(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(csv_header(all_columns=False) + "".join(csv_rows(run.trace, all_columns=False)))
    files.json.write_bytes(b"".join(saved.document(run, {}, saved.checksum(path))))
    files.plot.touch()
    return files
