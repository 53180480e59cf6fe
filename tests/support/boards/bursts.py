"""A GPU that works in bursts or frames, and the sampler's load path run against it on a made-up clock."""

import math
import os
import random
import threading
import time
from bisect import bisect_right
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

from jetgauge.model.reading import GAUGE_SECONDS
from jetgauge.sampling.counters import LoadCounter
from jetgauge.sampling.feed import LoadPace
from jetgauge.sources.kernel.gpu import LOAD_WINDOW_SECONDS, LoadProbe
from jetgauge.sources.tree import Tree
from support.boards import gpu_folder

WINDOW_SECONDS = 0.017  # logs of paced work on an Orin Nano imply 16 to 22 ms
_IDLE_TIMER_SECONDS = 0.5


class Work:
    """The times at which a GPU is busy."""

    def __init__(self, bursts):
        self.bursts = bursts
        self._starts = [start for start, _ in bursts]
        self._sums = [0, *accumulate(end - start for start, end in bursts)]

    def last_busy(self, now):
        begun = bisect_right(self._starts, now)
        return min(self.bursts[begun - 1][1], now) if begun else 0

    def share(self, start, end):
        return (self._busy_until(end) - self._busy_until(start)) / (end - start)

    def load(self, now, window_seconds=WINDOW_SECONDS, stepped=False):
        """The driver's figure. Whether its window slides, or steps as a whole, is not known."""
        end = now - now % window_seconds if stepped else now
        return round(1000 * self.share(end - window_seconds, end))

    def _busy_until(self, now):
        begun = bisect_right(self._starts, now)
        return self._sums[begun] - max(self.bursts[begun - 1][1] - now, 0) if begun else 0


def periodic(busy_seconds, pause_seconds, seconds, start=0.0):
    period = busy_seconds + pause_seconds
    starts = [start + n * period for n in range(int(seconds / period) + 1)]
    return Work([(each, each + busy_seconds) for each in starts])


def paced(hertz, busy_ratio, seconds, start=0.0):
    return periodic(busy_ratio / hertz, (1 - busy_ratio) / hertz, seconds, start)


def irregular(seed, seconds, longest_pause_seconds):
    chance, bursts, now = random.Random(seed), [], 0.0
    while now < seconds:
        start = now + chance.uniform(0.3, longest_pause_seconds)
        now = start + chance.uniform(0.3, 1.0)
        bursts.append((start, now))
    return Work(bursts)


@contextmanager
def driving(board, works):
    """Keep the `load` file of each tree following its work. It gives the time at which the work began."""
    files = {os.open(f"{root}{gpu_folder(board)}/load", os.O_WRONLY): work for root, work in works.items()}
    began, stop = time.monotonic(), threading.Event()

    def drive():
        while not stop.wait(0.001):
            for file, work in files.items():
                os.pwrite(file, b"%4d\n" % work.load(time.monotonic() - began), 0)  # in place, and whole

    thread = threading.Thread(target=drive)
    thread.start()
    try:
        yield began
    finally:
        stop.set()
        thread.join()
        for file in files:
            os.close(file)


class BurstyGpu(Tree):
    """As in nvgpu, work and reads of `load` both restart the idle timer, but a read wakes nothing."""

    def __init__(self, work, window_seconds=WINDOW_SECONDS, *, stepped=False, gating=False):
        super().__init__()
        self.work, self.window_seconds, self.stepped, self.gating = work, window_seconds, stepped, gating
        self.now = self._touched_at = 0.0
        self.reads = 0

    @property
    def gated(self):
        used_at = max(self.work.last_busy(self.now), self._touched_at)
        return self.gating and self.now - used_at > _IDLE_TIMER_SECONDS

    def text(self, path):
        if path.endswith("is_railgated"):
            return "yes" if self.gated else "no"
        if self.gated:
            return "0"
        self._touched_at, self.reads = self.now, self.reads + 1
        return str(self.work.load(self.now, self.window_seconds, self.stepped))

    def names(self, folder):
        return []


class Watched(NamedTuple):
    """Errors are in points of utilization. Scatter is the root mean square of the errors."""

    counter: LoadCounter
    mean_error: float
    gauge_scatter: float
    row_scatter: float


def scatter(errors):
    return 100 * math.sqrt(sum(error * error for error in errors) / len(errors))


def watch(gpu, seconds=60, *, sparing=True, lets_sleep=True):
    """Each wake-up is up to a millisecond late, and someone looks once a second."""
    probe, counter, chance = LoadProbe(gpu, lets_sleep=lets_sleep), LoadCounter(), random.Random(1)
    pace = LoadPace.of(LOAD_WINDOW_SECONDS, 1.0, sparing=sparing)
    due, gauges, rows, before, share = 0.0, [], [], (0.0, 0.0), gpu.work.share
    for second in range(1, round(seconds) + 1):
        while due < second:
            gpu.now = due + chance.uniform(0, 0.001)
            ratios = probe.read("", gpu.gating, gpu.now)
            for ratio in ratios.values():
                counter.offer(0, ratio, gpu.now)
            due += pace.after(ratios)
        if second > GAUGE_SECONDS:
            gauges.append(counter.recent_ratio(gpu.now) - share(second - GAUGE_SECONDS, second))
        busy, observed = counter.total - before[0], counter.observed_seconds - before[1]
        rows += [busy / observed - share(second - 1, second)] if observed else []
        before = counter.total, counter.observed_seconds
    error = counter.total / counter.observed_seconds - share(0, seconds)
    return Watched(counter, 100 * error, scatter(gauges), scatter(rows))
