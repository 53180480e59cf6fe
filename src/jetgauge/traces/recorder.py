"""Recording a board at a steady rate, with no Prometheus."""

from __future__ import annotations

import math
import threading
import time
from array import array
from bisect import bisect_left
from typing import Callable, Iterable

import numpy as np

from jetgauge.diagnosis.assessment import Assessment, Verdict
from jetgauge.model.metrics import BY_SHORT_NAME
from jetgauge.model.reading import Reading
from jetgauge.model.trace import Trace
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable
from jetgauge.traces.coverage import gap_notes
from jetgauge.traces.quantities import ALL_METRICS, INFO_METRICS
from jetgauge.traces.resampler import assemble, build_rows
from jetgauge.traces.scrapes import Key, Scrapes, Series

_METRICS = [BY_SHORT_NAME[name] for name in ALL_METRICS]
_CONTEXT_READINGS = 8  # before a stretch, for its counters and to tell a gap


class ReadingLog:
    """Keeps the few numbers of each Reading that a Trace needs. The first only opens the first row."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval = interval_seconds
        self._times = array("d")
        self._values: dict[Key, array[float]] = {}
        self._info: dict[Key, None] = {}
        self._started_at: float | None = None

    def __len__(self) -> int:
        return len(self._times)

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
                    self._values[key] = array("d", [math.nan]) * len(self)
                self._values[key][-1] = value
        for name in INFO_METRICS:
            self._info.update(((name, labels), None) for labels, _ in BY_SHORT_NAME[name].samples(reading))

    @property
    def seconds(self) -> float:
        """The time of the latest Reading."""
        return self._times[-1] if self._times else 0.0

    def trace(self, gpu: str, step: float | None = None, start: float = 0.0, end: float = math.inf) -> Trace:
        """A row for each Reading after `start` and up to `end`, or their averages over a coarser `step`."""
        first = max(bisect_left(self._times, start) - _CONTEXT_READINGS, 0)
        times = np.array(self._times[first:])
        samples = {key: Series(times, np.array(values[first:])) for key, values in self._values.items()}
        rows = build_rows(Scrapes(samples, self._interval), gpu, start, end, step)
        trace = assemble([rows], self._info, gpu)
        if self._started_at is not None and trace.started_at is not None:
            trace.started_at += self._started_at
        return trace


def trace_from_readings(readings: Iterable[Reading], interval_seconds: float, gpu: str = "0") -> Trace:
    """A row for each interval between evenly spaced Readings: 31 Readings give 30 rows."""
    log = ReadingLog(interval_seconds)
    for index, reading in enumerate(readings):
        log.add(index * interval_seconds, reading)
    return log.trace(gpu)


def chosen_gpu(reading: Reading, wanted: str | None) -> str:
    if wanted in reading.gpus or (wanted is None and len(reading.gpus) == 1):
        return wanted or next(iter(reading.gpus))
    if not reading.gpus:
        raise JetgaugeError("No GPU was found. `jetgauge doctor` says why, and --demo simulates one.")
    options = ", ".join(f"--gpu {index} ({gpu.name or 'unnamed'})" for index, gpu in reading.gpus.items())
    problem = "This machine has several GPUs" if wanted is None else f"There is no GPU {wanted}"
    raise JetgaugeError(printable(f"{problem}. Choose from: {options}."))


def verdict_to_keep(assessment: Assessment) -> str | None:
    """For `analyze` to quote, since the lab's four columns cannot give it again."""
    return (
        None if assessment.verdict is Verdict.UNDETERMINED else f"{assessment.verdict}. {assessment.reason}"
    )


def tick_seconds(interval_seconds: float, longest: float = 1.0) -> float:
    """The time between Readings: a row's, or an even part of it."""
    return interval_seconds / math.ceil(interval_seconds / longest - 1e-6)


class Recorder:
    """Takes a row every interval, on a thread of its own, from entry until `duration_seconds` or exit.

    A row longer than `longest_tick_seconds` is the average of several Readings. Ticks are counted from
    the start on the monotonic clock, so a late one delays no other.
    """

    def __init__(
        self,
        latest: Callable[[], Reading],
        interval_seconds: float = 1.0,
        duration_seconds: float | None = None,
        *,
        longest_tick_seconds: float = 1.0,
    ) -> None:
        self._latest = latest
        self._interval = interval_seconds
        self._tick = tick_seconds(interval_seconds, longest_tick_seconds)
        self._last_tick = math.inf if duration_seconds is None else duration_seconds / self._tick + 1e-6
        self._log = ReadingLog(self._tick)
        self._log_lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)

    def __enter__(self) -> Recorder:
        self._began = time.monotonic()
        self._take(0)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._thread.join()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait until the duration is over, or for `seconds`. True if it is over."""
        self._thread.join(seconds)
        return not self._thread.is_alive()

    @property
    def seconds(self) -> float:
        """The time recorded so far."""
        with self._log_lock:
            return self._log.seconds

    @property
    def complete_seconds(self) -> float:
        """The time up to which no row will change."""
        return round(math.floor(self.seconds / self._interval + 1e-6) * self._interval, 6)

    def trace(self, gpu: str = "0", start: float = 0.0, end: float = math.inf) -> Trace:
        """The rows so far, or those of a part of the recording."""
        with self._log_lock:
            return self._log.trace(gpu, self._interval, start, end)

    def whole_trace(self, gpu: str) -> Trace:
        """All the rows of a recording that has ended, with notes on what they lack."""
        trace = self.trace(gpu)
        if not len(trace):
            raise JetgaugeError("The board gave no figures in that time. `jetgauge doctor` says why.")
        trace.notes += gap_notes(trace)
        return trace

    def _run(self) -> None:
        taken = 0
        while taken + 1 <= self._last_tick:
            remaining = (taken + 1 - self._ticks()) * self._tick
            if not taken:
                time.sleep(max(remaining, 0))  # even the briefest recording has a row
            elif self._stopping.wait(remaining) and self._ticks() - taken < 0.5:
                return
            taken = max(taken + 1, int(self._ticks()))  # ticks that were slept through stay gaps
            if taken <= self._last_tick:
                self._take(taken)
            if self._stopping.is_set():
                return

    def _ticks(self) -> float:
        return (time.monotonic() - self._began) / self._tick

    def _take(self, tick: int) -> None:
        reading = self._latest()
        with self._log_lock:
            self._log.add(round(tick * self._tick, 6), reading)
