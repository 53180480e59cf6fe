"""A GPU that works in bursts, and the sampler's load path run against it on a made-up clock."""

import random

from jetgauge.sampling.counters import LoadCounter
from jetgauge.sampling.feed import LoadPace
from jetgauge.sources.kernel.gpu import LoadProbe
from jetgauge.sources.tree import Tree

DRIVER_WINDOW_SECONDS = 0.284  # 17 samples, 16.7 ms apart
_IDLE_TIMER_SECONDS = 0.5


def periodic(busy_seconds, pause_seconds, seconds, start=0.0):
    period = busy_seconds + pause_seconds
    return [(start + n * period, start + n * period + busy_seconds) for n in range(int(seconds / period) + 1)]


def irregular(seed, seconds, longest_pause_seconds):
    chance, bursts, now = random.Random(seed), [], 0.0
    while now < seconds:
        start = now + chance.uniform(0.3, longest_pause_seconds)
        now = start + chance.uniform(0.3, 1.0)
        bursts.append((start, now))
    return bursts


def busy_share(bursts, start, end):
    return sum(max(min(end, last) - max(start, first), 0) for first, last in bursts) / (end - start)


def load_at(bursts, now, window_seconds):
    return round(1000 * busy_share(bursts, now - max(window_seconds, 1e-6), now))


class BurstyGpu(Tree):
    """As in nvgpu, work and reads of `load` both restart the idle timer, but a read wakes nothing."""

    def __init__(self, bursts, window_seconds=DRIVER_WINDOW_SECONDS, gating=False):
        super().__init__()
        self.bursts, self.window_seconds, self.gating = bursts, window_seconds, gating
        self.now = self._touched_at = 0.0

    @property
    def gated(self):
        worked_at = max((min(last, self.now) for first, last in self.bursts if first <= self.now), default=0)
        return self.gating and self.now - max(worked_at, self._touched_at) > _IDLE_TIMER_SECONDS

    def text(self, path):
        if path.endswith("is_railgated"):
            return "yes" if self.gated else "no"
        if self.gated:
            return "0"
        self._touched_at = self.now
        return str(load_at(self.bursts, self.now, self.window_seconds))

    def names(self, folder):
        return []


def watch(gpu, seconds):
    probe, pace, counter = LoadProbe(gpu), LoadPace(1.0), LoadCounter()
    while gpu.now < seconds:
        ratios = probe.read("", gpu.gating, gpu.now)
        for ratio in ratios.values():
            counter.offer(0, ratio, gpu.now)
        gpu.now += pace.after(ratios)
    return counter


def error_points(gpu, seconds=30):
    """How far the counters' busy share is from the truth."""
    counter = watch(gpu, seconds)
    observed = counter.observed_seconds
    return 100 * (counter.total / observed - busy_share(gpu.bursts, 0, observed))
