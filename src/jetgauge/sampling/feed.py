"""One source at work: its threads, their pace, its latest reading and its health."""

from __future__ import annotations

import math
import random
import threading
import time
from itertools import cycle
from typing import Callable, Mapping, NamedTuple

from jetgauge.model.reading import Reading, SourceHealth
from jetgauge.sampling.counters import MAX_AGE_SECONDS
from jetgauge.sources.source import Source, SourceAbsentError
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.ticker import Ticker

FASTEST_SECONDS = 0.05
SLOWEST_MOVING_SECONDS = 0.12
STEADY_SECONDS = 0.22  # while the load stands still. The driver averages over about this long.
_SECONDS_AT_A_JUMP_A_SECOND = 0.09  # the busy share over 30 s then has a standard error of half a point
_MEMORY_SECONDS = 4.0

_RETRY_SECONDS = 1.0
_ABSENT_RETRY_SECONDS = 4.0


class LoadPace:
    """When to take the next sample of the GPU's load.

    A change between two samples may have come at any time between them, so it adds an error of its size
    times their distance. Samples therefore come just close enough to hold the sum of those errors level.
    """

    def __init__(self, reading_period_seconds: float) -> None:
        self._longest = reading_period_seconds * 0.4  # each reading gets two samples or more
        # An even beat would lock on to a periodic workload, and see the same part of its cycle every time.
        chance = random.Random(0)
        self._jitter = cycle([chance.uniform(0.75, 1.2) for _ in range(509)])
        self._ratios: Mapping[str, float | None] = {}
        self._unrest = 0.0  # squared changes a second, lately: 1 for a full jump each second
        self._since_change = 0.0
        self._seconds = min(SLOWEST_MOVING_SECONDS, self._longest)

    def after(self, ratios: Mapping[str, float | None]) -> float:
        """The seconds to wait after this sample."""
        if ratios and ratios != self._ratios:
            self._adapt(ratios)
        elif self._since_change >= _MEMORY_SECONDS:
            self._seconds = min(STEADY_SECONDS, self._longest)
        seconds = self._seconds * next(self._jitter)
        self._since_change += seconds
        return seconds

    def _adapt(self, ratios: Mapping[str, float | None]) -> None:
        unrest = self._unrest * math.exp(-self._since_change / _MEMORY_SECONDS)
        for index, ratio in ratios.items():
            before = self._ratios.get(index)
            if ratio is not None and before is not None:
                unrest += (ratio - before) * (ratio - before) / _MEMORY_SECONDS
        enough = _SECONDS_AT_A_JUMP_A_SECOND / math.sqrt(unrest) if unrest else math.inf
        self._seconds = min(max(enough, FASTEST_SECONDS), SLOWEST_MOVING_SECONDS, self._longest)
        self._ratios, self._unrest, self._since_change = ratios, unrest, 0.0


class _State(NamedTuple):
    reading: Reading | None = None
    good_at: float | None = None
    problem: JetgaugeError | None = None
    absent: bool = False

    def is_fresh(self, now: float) -> bool:
        return self.reading is not None and now - (self.good_at or now) <= MAX_AGE_SECONDS


class Feed:
    def __init__(self, name: str, source: Source, *, optional: bool = False) -> None:
        """An optional source stays out of the health report for as long as it has never been there."""
        self.name = name
        self.tried = threading.Event()  # set after the first attempt, whatever came of it
        self._source = source
        self._optional = optional
        self._state = _State(absent=optional)
        self._load_tried = threading.Event()

    def start(
        self,
        period_seconds: float,
        on_reading: Callable[[Feed], None],
        on_load: Callable[[Feed, Mapping[str, float | None]], None],
    ) -> None:
        self._period_seconds, self._on_reading, self._on_load = period_seconds, on_reading, on_load
        self._pace = LoadPace(period_seconds)
        self._load_ticker: Ticker | None = None
        self._ticker = Ticker(self.name, self._read, self._finish)
        self._ticker.start()

    def hurry(self) -> None:
        self._ticker.hurry()

    def stop(self) -> None:
        self._ticker.stop()

    def join(self, deadline: float) -> None:
        self._ticker.join(max(deadline - time.monotonic(), 0))

    def is_fresh(self, now: float) -> bool:
        return self._state.is_fresh(now)

    def reading(self, now: float) -> Reading | None:
        """The latest reading, unless it has expired."""
        state = self._state
        return (
            state.reading.aged(now - (state.good_at or now))
            if state.reading and state.is_fresh(now)
            else None
        )

    def health(self, now: float) -> SourceHealth | None:
        state = self._state
        if self._optional and state.absent and state.good_at is None:
            return None
        age = None if state.good_at is None else round(max(now - state.good_at, 0.0), 3)
        if state.is_fresh(now):
            return SourceHealth(True, age)
        problem = state.problem or JetgaugeError(f"The {self.name} source does not answer.")
        return SourceHealth(False, age, problem.cause, problem.fix or None)

    def _read(self) -> float:
        delay = self._period_seconds
        try:
            reading = self._source.read()
        except Exception as error:  # whatever goes wrong in a source costs only that source
            absent = isinstance(error, SourceAbsentError)
            problem = JetgaugeError(f"The {self.name} source failed with {error!r}.", "Please report it.")
            problem = JetgaugeError(error.cause, error.fix) if isinstance(error, JetgaugeError) else problem
            if self._state.reading:  # so that the next best source takes over at once
                self._on_load(self, dict.fromkeys(self._state.reading.gpus))
            self._state = _State(None, self._state.good_at, problem, absent)
            delay = _ABSENT_RETRY_SECONDS if absent else _RETRY_SECONDS
        else:
            self._state = _State(reading, time.monotonic())
            self._follow_load(reading)
        self._on_reading(self)
        self.tried.set()
        return delay

    def _follow_load(self, reading: Reading) -> None:
        if not self._source.samples_load:
            self._on_load(self, {index: gpu.utilization_ratio for index, gpu in reading.gpus.items()})
        elif not self._load_ticker:
            self._load_ticker = Ticker(f"{self.name}-load", self._read_load)
            self._load_ticker.start()
            self._load_tried.wait(1.0)

    def _read_load(self) -> float:
        reading = self._state.reading
        try:
            ratios = self._source.read_load() if reading else {}
        except Exception:  # `read` will meet the same fault, and report it
            ratios = dict.fromkeys(reading.gpus if reading else ())
        self._on_load(self, ratios)
        if not self._load_tried.is_set():
            self._load_tried.set()
        return self._pace.after(ratios)

    def _finish(self) -> None:
        if self._load_ticker:
            self._load_ticker.stop()
            self._load_ticker.join(0.5)
        self._source.close()
