"""One source at work: its threads, their pace, its latest reading and its health."""

from __future__ import annotations

import random
import threading
import time
from typing import Callable, Mapping, NamedTuple

from jetgauge.model.reading import IDLE_BELOW, Reading, SourceHealth
from jetgauge.sampling.counters import MAX_AGE_SECONDS
from jetgauge.sources.source import OVERLAPPING, Source, SourceAbsentError
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.ticker import Ticker

SPARING_SECONDS = 0.083  # between samples of the load, for what runs all day
STEADY_SECONDS = 0.22  # the same, while the load stands still
_STILL_WITHIN, _STILL_AFTER_SECONDS = 0.04, 4.0
# Where each sample is a mean over this long, paced work only ripples, and a few samples tell its level.
_AVERAGING_FROM_SECONDS = 0.1
_EVEN_WITHIN, _EVEN_AFTER_SECONDS, _EVEN_SAMPLES = 0.18, 10.0, 10
_UNEVEN_COSTS_SECONDS = 2.0  # of that time, for each sample that strays
_BEAT_RANGE = 0.25  # to either side of the usual time between samples
_MEMORY_SAMPLES, _ROUND_SAMPLES = 100, 20
_MOST_EXCESS = 1.4  # in samples of a fully busy GPU

_RETRY_SECONDS = 1.0
_ABSENT_RETRY_SECONDS = 4.0
_NEVER_SEEN_RETRY_SECONDS = 8.0


class LoadPace:
    """When to take the next sample of the GPU's load.

    Most work is periodic, and one sample may cover less than a period. An even beat then walks through the
    work's cycle, and finds its mean far sooner than random times do, unless it is in step with the work and
    sees the same part again and again. So a beat is kept for as long as its samples cancel out around their
    mean, and is otherwise replaced. After each round it slips, which exposes one that is exactly in step.
    """

    def __init__(self, usual_seconds: float, steady_seconds: float, even_seconds: float | None) -> None:
        self._usual, self._steady, self._even = usual_seconds, steady_seconds, even_seconds
        self._means: dict[str, float] = {}
        self._even_for = self._waited = 0.0
        self._chance = random.Random(0)
        self._beat = self._near(usual_seconds)
        self._samples = self._in_round = 0
        self._level = self._mean = self._excess = self._still_seconds = 0.0

    @classmethod
    def of(cls, window_seconds: float, reading_period_seconds: float, *, sparing: bool) -> LoadPace:
        """Samples overlap, and so miss nothing, unless `sparing`. A reading gets about two or more."""
        longest, overlapping = 0.4 * reading_period_seconds, OVERLAPPING * window_seconds
        least = (SPARING_SECONDS, STEADY_SECONDS) if sparing else (0, 0)
        usual, steady = (min(max(seconds, overlapping), longest) for seconds in least)
        may_thin = sparing and window_seconds >= _AVERAGING_FROM_SECONDS
        return cls(usual, steady, reading_period_seconds / 2 if may_thin else None)

    def after(self, ratios: Mapping[str, float | None]) -> float:
        """The seconds to wait after this sample."""
        seconds = self._by_the_beat(ratios)
        if self._even:
            gain = self._waited if self._is_even(ratios) else -_UNEVEN_COSTS_SECONDS
            self._even_for = min(max(self._even_for + gain, 0.0), _EVEN_AFTER_SECONDS)
            if self._even_for >= _EVEN_AFTER_SECONDS:
                seconds = self._near(self._even)
        self._waited = seconds
        return seconds

    def _is_even(self, ratios: Mapping[str, float | None]) -> bool:
        """Whether there is work, and each GPU is near its recent mean. At rest, a brief burst is news."""
        is_near = True
        for index, ratio in ratios.items():
            mean = self._means.get(index, 0.0)
            step = (ratio or 0) - mean
            is_near &= abs(step) <= _EVEN_WITHIN
            self._means[index] = mean + step / _EVEN_SAMPLES
        return is_near and max(self._means.values(), default=0) >= IDLE_BELOW

    def _by_the_beat(self, ratios: Mapping[str, float | None]) -> float:
        ratio = sum(filter(None, ratios.values()))
        if abs(ratio - self._level) > _STILL_WITHIN:
            self._level, self._still_seconds = ratio, 0.0
        if self._still_seconds >= _STILL_AFTER_SECONDS:
            return self._near(self._steady)
        if self._samples < _MEMORY_SAMPLES:
            self._samples += 1
        self._mean += (ratio - self._mean) / self._samples
        self._excess += ratio - self._mean
        self._in_round += 1
        seconds = self._beat
        if abs(self._excess) > _MOST_EXCESS:
            seconds = self._beat = self._near(self._usual)
            self._excess, self._in_round = 0.0, 0
        elif self._in_round == _ROUND_SAMPLES:
            seconds *= 0.5 + self._chance.random()
            self._excess, self._in_round = 0.0, 0
        self._still_seconds += seconds
        return seconds

    def _near(self, seconds: float) -> float:
        return seconds * self._chance.uniform(1 - _BEAT_RANGE, 1 + _BEAT_RANGE)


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
        *,
        sparing: bool,
    ) -> None:
        self._period_seconds, self._on_reading, self._on_load = period_seconds, on_reading, on_load
        self._sparing = sparing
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
            if not self.health(time.monotonic()):
                delay = _NEVER_SEEN_RETRY_SECONDS
        else:
            self._state = _State(reading, time.monotonic())
            self._follow_load(reading)
        self._on_reading(self)
        self.tried.set()
        return delay

    def _follow_load(self, reading: Reading) -> None:
        window_seconds = self._source.load_window_seconds
        if window_seconds is None:
            self._on_load(self, {index: gpu.utilization_ratio for index, gpu in reading.gpus.items()})
        elif not self._load_ticker:
            self._pace = LoadPace.of(window_seconds, self._period_seconds, sparing=self._sparing)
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
