"""Reading a machine in the background, so that asking for its state never touches hardware."""

from __future__ import annotations

import re
import threading
import time
from collections import defaultdict, deque
from contextlib import ExitStack, contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import astuple, replace

from jetgauge.model.modules import identify, module_named, total_rails
from jetgauge.model.reading import Gpu, Process, Rail, Reading, SourceHealth
from jetgauge.sampling.choice import choose_feeds, is_url
from jetgauge.sampling.counters import Integral, LoadCounter
from jetgauge.sampling.feed import Feed
from jetgauge.sources.source import Energy
from jetgauge.support.errors import JetgaugeError

BRIEF_PERIOD_SECONDS = 0.25  # between readings of what may be brief, since its edges weigh in its energy
_MAX_PERIOD_SECONDS = 1.0  # energy and expiry need this pace, however rarely anyone looks
_MAX_UNCOUNTED = 10_000  # reached only if a source's `read` hangs and nobody asks for a reading
_NO_RAIL = Rail()
_OF_A_CARD = re.compile(r"gpu\d+")
_REUSE_SECONDS = 0.25  # with no new sample, ages and expiry are still worked out this often


@contextmanager
def open_sampler(
    source: str = "auto",
    root: Path = Path("/"),
    *,
    interval_seconds: float = 1.0,
    demo: bool = False,
    use_exporter: bool = True,
    keep_trying: bool = False,
    energy: Energy = Energy.COUNTED,
    sparing: bool = False,
    log: Callable[[str], None] | None = None,
) -> Iterator[Sampler]:
    """A running sampler with its first reading made.

    If no source works, that is an error, unless `keep_trying` is set. With `use_exporter`, `auto` borrows
    what needs root from the exporter on this board. `log` is told when a source fails or recovers.
    `sparing` is for what runs all day: it takes fewer samples of the load, so a single second is less exact,
    and asks NVML less often for what is costly.
    """
    period_seconds = min(interval_seconds, _MAX_PERIOD_SECONDS)
    with ExitStack() as stack:
        if demo:
            if source.lower() not in ("auto", "kernel") or root != Path("/"):
                raise JetgaugeError(
                    "--demo reads the simulated board. Leave out --source and --root, or --demo."
                )
            from jetgauge.sources.simulated import simulated_board

            source, root = "kernel", stack.enter_context(simulated_board())
        feeds = choose_feeds(
            source, root, period_seconds, use_exporter=use_exporter, energy=energy, sparing=sparing
        )
        sampler = Sampler(feeds, period_seconds, counts=not is_url(source), sparing=sparing, log=log)
        stack.callback(sampler.close)
        sampler.wait_for_first_reading(hurry=keep_trying)
        if not keep_trying and not any(feed.is_fresh(time.monotonic()) for feed in feeds):
            health = list(sampler.latest().sources.values())[:1]
            raise JetgaugeError(" ".join(each.message for each in health) or f"Nothing under {root} answers.")
        yield sampler


class Sampler:
    def __init__(
        self,
        feeds: Sequence[Feed],
        period_seconds: float,
        *,
        counts: bool = True,
        sparing: bool = False,
        log: Callable[[str], None] | None = None,
    ) -> None:
        """Start the feeds, best first. Without `counts`, the readings bring their own counters."""
        self._feeds, self._counts, self._log = list(feeds), counts, log
        self._lock = threading.Lock()
        self._loads: defaultdict[str, LoadCounter] = defaultdict(LoadCounter)
        self._uncounted: deque[tuple[Feed, Mapping[str, float | None], float]] = deque(maxlen=_MAX_UNCOUNTED)
        self._rail_energies: defaultdict[str, Integral] = defaultdict(Integral)
        self._board_energy = Integral()
        self._problems: dict[str, str | None] = {}
        self._merged, self._merged_at = Reading(), 0.0
        self._merged_count: int | None = 0  # of the readings in it; None once there is a newer one
        self._latest, self._latest_until = Reading(), float("-inf")
        for feed in feeds:
            feed.start(period_seconds, self._take_reading, self._take_load, sparing=sparing)

    def latest(self) -> Reading:
        """The state now. It is the same object until there is news, and must not be changed."""
        with self._lock:
            now = time.monotonic()
            if self._uncounted or now >= self._latest_until:
                self._count_loads()
                self._latest, self._latest_until = self._compose(now), now + _REUSE_SECONDS
            return self._latest

    def now(self) -> Reading:
        """The same, with ages that are exact."""
        self._latest_until = float("-inf")
        return self.latest()

    def refresh(self) -> None:
        """Have the sources read again, without waiting for them."""
        for feed in self._feeds:
            feed.hurry()

    def wait_for_first_reading(self, *, hurry: bool = False) -> None:
        """Once a GPU is known, the remaining sources only add to it, and get less time."""
        started = time.monotonic()
        for_a_gpu, for_more = (3.0, 0.3) if hurry else (10.0, 3.0)
        for feed in self._feeds:
            seconds = for_more if self.latest().gpus else for_a_gpu
            feed.tried.wait(max(started + seconds - time.monotonic(), 0))

    def wait_for_load(self, seconds: float = 1.0) -> None:
        """Until each GPU has been watched for so long. The first samples may all fall between two frames."""
        watched = [gpu.observed_seconds for gpu in self.latest().gpus.values()]
        time.sleep(max([0.0, *(seconds - each for each in watched if each is not None)]))

    def close(self) -> None:
        for feed in self._feeds:
            feed.stop()
        deadline = time.monotonic() + 1.0  # a thread that is stuck in a driver is left behind
        for feed in self._feeds:
            feed.join(deadline)

    def _take_load(self, feed: Feed, ratios: Mapping[str, float | None]) -> None:
        self._uncounted.append((feed, ratios, time.monotonic()))  # counting them in batches is cheaper

    def _count_loads(self) -> None:
        while self._uncounted:
            feed, ratios, sampled_at = self._uncounted.popleft()
            for index, ratio in ratios.items():
                self._loads[index].offer(self._feeds.index(feed), ratio, sampled_at)

    def _take_reading(self, feed: Feed) -> None:
        with self._lock:
            now = self._latest_until = time.monotonic()
            self._count_loads()
            if reading := feed.reading(now):
                if self._rail_energies or reading.rails or self._has_power(reading, now):
                    self._merge(now)
                else:  # with no energy to count, that can wait until somebody looks
                    self._merged_count = None
            health = feed.health(now)
        if self._log and health and health.problem != self._problems.get(feed.name):
            self._problems[feed.name] = health.problem
            self._log(f"{feed.name}: {health.message or 'working again.'}")

    def _has_power(self, reading: Reading, now: float) -> bool:
        return reading.board_power_watts is not None or self._board_energy.current(now) is not None

    def _merge(self, now: float) -> None:
        readings = [reading for feed in self._feeds if (reading := feed.reading(now))]
        merged = merge(readings)
        if self._counts:
            merged = with_specification(merged)
            for name in {*merged.rails, *self._rail_energies}:
                rail = merged.rails.get(name, _NO_RAIL)
                self._rail_energies[name].add(rail.watts, now, rail.lag_seconds or 0)
            merged.rails = {
                name: replace(rail, energy_joules=_joules(self._rail_energies[name], now))
                for name, rail in merged.rails.items()
            }
            total = total_rails(merged.rails, merged.board.compatible)
            lag_seconds = total and merged.rails[total[0]].lag_seconds
            self._board_energy.add(merged.board_power_watts, now, lag_seconds or 0)
            merged.board_energy_joules = _joules(self._board_energy, now)
            merged.board_energy_age_seconds = None if merged.board_energy_joules is None else 0.0
        self._merged, self._merged_count, self._merged_at = merged, len(readings), now

    def _compose(self, now: float) -> Reading:
        if sum(feed.is_fresh(now) for feed in self._feeds) != self._merged_count:
            self._merge(now)
        merged = self._merged.aged(now - self._merged_at)
        health: dict[str, SourceHealth] = {
            feed.name: state for feed in self._feeds if (state := feed.health(now))
        }
        if not self._counts:
            return replace(merged, time=merged.time or time.time(), sources={**merged.sources, **health})
        gpus = {index: _with_load(gpu, self._loads[index], now) for index, gpu in merged.gpus.items()}
        return replace(merged, time=time.time(), gpus=gpus, sources=health)


def _joules(energy: Integral, now: float) -> float | None:
    return None if energy.current(now) is None else round(energy.total, 6)


def _with_load(gpu: Gpu, load: LoadCounter, now: float) -> Gpu:
    ratio = load.recent_ratio(now)
    known = ratio is not None
    return replace(
        gpu,
        utilization_ratio=ratio,
        utilization_peak_ratio=load.peak_ratio if known else None,
        busy_seconds=load.total if known else None,
        observed_seconds=load.observed_seconds if known else None,
    )


def merge(readings: Sequence[Reading]) -> Reading:
    """Each quantity from the first reading that has it. The readings are left as they are."""
    if len(readings) < 2:
        return replace(readings[0]) if readings else Reading()
    addresses: dict[str, str] = {}
    readings = [reading for reading in readings if _numbers_alike(reading, addresses)]
    merged: Reading = replace(reduce(_fill, readings))
    # Sources may name these differently, and one fan must not become two.
    merged.fans = {
        **{name: fan for name, fan in merged.fans.items() if _OF_A_CARD.fullmatch(name)},
        **next((reading.fans for reading in readings if reading.fans), {}),
    }
    merged.engines = next((reading.engines for reading in readings if reading.engines), {})
    processes: list[Process] = []
    for reading in readings:
        listed = {process.gpu for process in processes}
        processes += [process for process in reading.processes if process.gpu not in listed]
    merged.processes = processes
    return merged


def _numbers_alike(reading: Reading, addresses: dict[str, str]) -> bool:
    """When NVIDIA's driver loads late, its GPU takes an index that another source has yet to give up."""
    return all(
        addresses.setdefault(index, gpu.address) == gpu.address
        for index, gpu in reading.gpus.items()
        if gpu.address
    )


def _fill(best: Any, other: Any) -> Any:
    if best is None:
        return other
    if other is None or best == other:
        return best
    if isinstance(best, Struct):
        fields = zip(astuple(best), astuple(other))
        return type(best)(*[ours if theirs is None else _fill(ours, theirs) for ours, theirs in fields])
    if isinstance(best, dict) and best and other:
        return {**best, **{key: _fill(best.get(key), value) for key, value in other.items()}}
    return (best or other) if isinstance(best, (list, dict)) else best


def with_specification(reading: Reading) -> Reading:
    """Add the module's name, its rated clocks and the estimate of memory traffic."""
    module = module_named(reading.board.module) or identify(reading.board.compatible)
    if not module:
        return reading
    memory = replace(reading.memory, clock=replace(reading.memory.clock, rated_hertz=module.memory_mhz * 1e6))
    if (
        memory.bandwidth_bytes_per_second is None
        and memory.bandwidth_ratio is not None
        and memory.clock.hertz
    ):
        peak = module.bandwidth_bytes_per_second(memory.clock.hertz)
        memory.bandwidth_bytes_per_second = float(round(memory.bandwidth_ratio * peak))
    gpus = dict(reading.gpus)
    for index, gpu in gpus.items():
        if not gpu.is_card:
            gpus[index] = replace(gpu, clock=replace(gpu.clock, rated_hertz=module.gpu_mhz * 1e6))
    return replace(reading, board=replace(reading.board, module=module.name), memory=memory, gpus=gpus)
