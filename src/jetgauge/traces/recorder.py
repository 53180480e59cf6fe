"""Recording a board at a steady rate, with no Prometheus."""

from __future__ import annotations

import math
import threading
import time
from array import array
from bisect import bisect_left
from typing import Iterable, Protocol

import numpy as np

from jetgauge.model.metrics import BY_SHORT_NAME
from jetgauge.model.reading import Reading
from jetgauge.model.trace import Trace
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.ticker import Ticker
from jetgauge.traces.resampler import METRICS, assemble, build_rows
from jetgauge.traces.scrapes import Key, Scrapes, Series

_METRICS = [BY_SHORT_NAME[name] for name in METRICS]
_CONTEXT_READINGS = 40  # before a stretch, for its counters and to tell a gap
_SETTLING_SECONDS, _SETTLING_POLL_SECONDS = 1.2, 0.02
_SHORTEST_SECONDS = 0.002


class Readable(Protocol):
    """What a recorder needs of a sampler."""

    def now(self) -> Reading: ...

    def refresh(self) -> None: ...


class ReadingLog:
    """Keeps of each Reading what Prometheus would, as far as a Trace needs it."""

    def __init__(self) -> None:
        self._times = array("d")
        self._values: dict[Key, array[float]] = {}
        self._started_at: float | None = None

    def add(self, seconds: float, reading: Reading) -> None:
        """`seconds` is from the first Reading, by a monotonic clock."""
        if self._started_at is None:
            self._started_at = reading.time
        for values in self._values.values():
            values.append(math.nan)
        self._times.append(seconds)
        for metric in _METRICS:
            for labels, value in metric.samples(reading):
                key = (metric.short_name, labels)
                if key not in self._values:
                    self._values[key] = array("d", [math.nan]) * len(self._times)
                self._values[key][-1] = value

    def trace(self, gpu: str, step: float | None = None, end: float = math.inf, after: float = 0.0) -> Trace:
        """A row for each Reading, or for each `step`, that ends `after` a time and up to `end`."""
        first = max(bisect_left(self._times, after) - _CONTEXT_READINGS, 0)
        times = np.array(self._times[first:])
        samples = {key: Series(times, np.array(values[first:])) for key, values in self._values.items()}
        trace = assemble([build_rows(Scrapes(samples, gpu), 0.0, end, step, (after, end))], gpu)
        if self._started_at is not None and trace.started_at is not None:
            trace.started_at += self._started_at
        return trace


def trace_from_readings(readings: Iterable[Reading], interval_seconds: float, gpu: str = "0") -> Trace:
    """A row for each interval between evenly spaced Readings: 31 Readings give 30 rows."""
    log = ReadingLog()
    for index, reading in enumerate(readings):
        log.add(index * interval_seconds, reading)
    return log.trace(gpu)


def energy_counter(reading: Reading, gpu: str) -> tuple[float | None, float | None]:
    """The joules of a card, or else of the whole module, and their age in seconds."""
    card = reading.gpus.get(gpu)
    if card and (card.is_card or reading.board_energy_joules is None):
        return card.energy_joules, card.energy_age_seconds
    return reading.board_energy_joules, reading.board_energy_age_seconds


def tick_seconds(interval_seconds: float, longest: float = 1.0) -> float:
    """The time between Readings: a row's, or an even part of it."""
    return interval_seconds / math.ceil(interval_seconds / longest - 1e-6)


class Recorder:
    """Takes a row every interval, on a thread of its own, from entry until `duration_seconds` or exit.

    A row longer than `longest_tick_seconds` is made of several Readings. Ticks are counted from the start
    on the monotonic clock, so a late one delays no other.
    """

    def __init__(
        self,
        board: Readable,
        gpu: str,
        interval_seconds: float = 1.0,
        duration_seconds: float = math.inf,
        *,
        longest_tick_seconds: float = 1.0,
    ) -> None:
        self._board, self._gpu, self._interval, self._duration = (
            board,
            gpu,
            interval_seconds,
            duration_seconds,
        )
        self._tick_seconds = tick_seconds(interval_seconds, longest_tick_seconds)
        self._log, self._lock = ReadingLog(), threading.Lock()
        self._ended = threading.Event()
        self._taken_until = -math.inf
        self.seconds = 0.0  # recorded so far

    def __enter__(self) -> Recorder:
        self.began = time.monotonic()
        self.started_at = self._take(0.0).time
        self._ticker = Ticker("recorder", self._tick)
        self._ticker.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._ticker.stop()
        self._ticker.join()

    def stop(self) -> None:
        """End the recording at this instant. Any thread may."""
        with self._lock:
            if not self._ended.is_set():
                self._end(min(max(self._elapsed(), _SHORTEST_SECONDS), self._duration))

    def settle(self) -> None:
        """The energy up to the end lies between two values of its counter, so wait for the later one."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        while time.monotonic() < deadline:
            _, age = energy_counter(self._board.now(), self._gpu)
            if age is None or age <= self._elapsed() - self.seconds:
                break
            self._board.refresh()
            time.sleep(_SETTLING_POLL_SECONDS)
        self._take(max(self._elapsed(), self._taken_until + _SHORTEST_SECONDS))

    def wait(self, seconds: float | None = None) -> bool:
        """Wait until the recording has ended, or for `seconds`. True if it has."""
        return self._ended.wait(seconds)

    @property
    def complete_seconds(self) -> float:
        """The time up to which no row will change."""
        return round(max(math.floor((self.seconds - 1) / self._interval + 1e-6), 0) * self._interval, 6)

    def part(self, after: float, end: float) -> Trace:
        with self._lock:
            return self._log.trace(self._gpu, self._interval, min(end, self.seconds), after)

    def trace(self) -> Trace:
        """All the rows of a recording that has ended."""
        trace = self.part(0.0, self.seconds)
        if not len(trace):
            raise JetgaugeError("The board gave no figures in that time.", "`jetgauge doctor` says why.")
        missing = self.seconds - self.offset(trace) - trace.ends[-1]
        if missing > 1.5 * self._tick_seconds:
            trace.notes.append(
                f"The GPU's figures stop {missing:.0f} s before the end. `jetgauge doctor` says why."
            )
        return trace

    def shortest_rows(self) -> Trace:
        """A row for each Reading of a recording that has ended, with their times from its start."""
        with self._lock:
            trace = self._log.trace(self._gpu, self._tick_seconds, self.seconds)
        trace.times += self.offset(trace)
        return trace

    def offset(self, trace: Trace) -> float:
        """The seconds from the start of the recording to the first of these rows."""
        return (trace.started_at or self.started_at) - self.started_at

    def _elapsed(self) -> float:
        return time.monotonic() - self.began

    def _tick(self) -> float:
        with self._lock:
            elapsed = self._elapsed()
            due = round(
                round(elapsed / self._tick_seconds) * self._tick_seconds, 6
            )  # missed ticks stay missed
            if self._ended.is_set():
                return self._tick_seconds
            if elapsed >= self._duration - _SHORTEST_SECONDS:
                self._end(self._duration)
            elif self._taken_until < due < self._duration:
                self._take(due)
                self.seconds = due
            return max(min(due + self._tick_seconds, self._duration) - elapsed, _SHORTEST_SECONDS)

    def _end(self, seconds: float) -> None:
        self._board.refresh()
        # A Reading that comes far too late, as after a suspension, says nothing of the end.
        self._take(seconds if self._elapsed() - seconds < 1 else self._elapsed())
        self.seconds = seconds
        self._ended.set()

    def _take(self, seconds: float) -> Reading:
        reading = self._board.now()
        if seconds > self._taken_until:
            self._log.add(seconds, reading.aged(seconds - self._elapsed()))
            self._taken_until = seconds
        return reading
