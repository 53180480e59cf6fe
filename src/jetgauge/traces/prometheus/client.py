"""The queries that jetgauge asks of a Prometheus API. Times are Unix seconds by the server's clock."""

from __future__ import annotations

import json
import math
import re
from contextlib import suppress
from typing import Callable, Dict, Iterable, Iterator, List, Mapping, Optional, Tuple, TypeVar

import msgspec
import numpy as np

from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.prometheus.connection import ANSWER_SECONDS, Access, Connection, TooMuchError
from jetgauge.traces.scrapes import Series, concatenated

Labels = Dict[str, str]
Matrix = List[Tuple[Labels, Series]]

WINDOW_SECONDS = 7200.0  # how much is asked for at once
LOOKBACK_SECONDS = 300.0  # reaches the scrape before a window at any interval that Prometheus advises
# Series are listed over no more than this: Mimir refuses a longer time, or silently answers for only its end.
LISTING_SECONDS = 30 * 86400.0
_ALL_TIME_SECONDS = 10 * 365 * 86400.0
_MOST_POINTS = 10_000  # of a range query; servers refuse 11,000
_WINDOWS_WORTH_SKIPPING = 4
_CLOCK_SECONDS = 15.0  # for a server to tell the time, which is every export's first question
_NUMBERS = msgspec.json.Decoder(List[Optional[float]])

_T = TypeVar("_T")


class _Element(msgspec.Struct):
    metric: Labels
    value: Optional[Tuple[float, str]] = None
    values: msgspec.Raw = msgspec.Raw(b"[]")


class _Result(msgspec.Struct):
    result: List[_Element]


class Prometheus:
    def __init__(self, access: Access) -> None:
        self._connection = Connection(access)
        self.url = self._connection.url
        self.warnings = self._connection.warnings

    def now(self) -> float:
        return self._clock()[0]

    def evaluation_delay(self) -> float:
        """How far back the server's expressions are real. VictoriaMetrics repeats older values until now."""
        answered_for, evaluated_at = self._clock()
        return max(0.0, answered_for - evaluated_at)

    def instant(self, expression: str) -> list[tuple[Labels, float]]:
        """The present value of each series that the expression gives, where that is a finite number."""
        found = self._ask(_Result, "query", {"query": expression}).result
        values = [(element.metric, self._number(element.value[1])) for element in found if element.value]
        return [(labels, value) for labels, value in values if math.isfinite(value)]

    def series(self, selector: str, start: float, end: float) -> list[Labels]:
        """The series that may have samples in this time. Servers answer by whole blocks or days."""
        if end - start <= LISTING_SECONDS:
            try:
                return self._listed(selector, start, end)
            except TooMuchError:
                if end - start <= WINDOW_SECONDS:
                    raise
        middle = (start + end) / 2
        found = [*self.series(selector, start, middle), *self.series(selector, middle, end)]
        return list({frozenset(labels.items()): labels for labels in found}.values())

    def latest_month(self, selector: str, now: float) -> tuple[float, float]:
        """The 30 days up to now or, if they have none of these series, up to the newest that is in reach."""
        since, earliest, end = now - LISTING_SECONDS, now - _ALL_TIME_SECONDS, now
        if not self.series(selector, since, now):
            with suppress(TooMuchError):
                if self._listed(selector, earliest, since):
                    _, end = next(self.windows(selector, earliest, since, backwards=True), (since, now))
        return end - LISTING_SECONDS, end

    def raw(self, selector: str, start: float, end: float) -> Matrix:
        """The stored samples after `start` and up to `end`, at their own times."""
        # A little more on both sides: servers differ in whether a range includes its edges.
        last = math.ceil(end) + 1
        query = {"query": f"{selector}[{last - math.floor(start) + 1}s]", "time": str(last)}
        try:
            matrix = self._matrix("query", query)
        except TooMuchError:
            if end - start < 2:
                raise
            middle = round((start + end) / 2, 3)
            return _merged([*self.raw(selector, start, middle), *self.raw(selector, middle, end)])
        trimmed = [(labels, series.between(start, end)) for labels, series in matrix]
        return [(labels, series) for labels, series in trimmed if len(series.times)]

    def resampled(self, expression: str, start: float, step: float, points: int) -> Matrix:
        """An expression's values at `points` times, `step` apart."""
        step_ms = max(1, round(step * 1000))
        if points <= _MOST_POINTS:
            end = start + (points - 1) * step_ms / 1000
            grid = {"start": _seconds(start), "end": _seconds(end), "step": f"{step_ms}ms"}
            try:  # nocache keeps VictoriaMetrics from moving the grid
                return self._matrix("query_range", {"query": expression, "nocache": "1", **grid})
            except TooMuchError:
                if points == 1:
                    raise
        half = points // 2
        earlier = self.resampled(expression, start, step, half)
        later = self.resampled(expression, start + half * step_ms / 1000, step, points - half)
        return _merged([*earlier, *later])

    def windows(
        self,
        selector: str,
        start: float,
        end: float,
        size: float = WINDOW_SECONDS,
        *,
        backwards: bool = False,
        is_listed: Callable[[float, float], bool] | None = None,
    ) -> Iterator[tuple[float, float]]:
        """Cut a time into windows, skipping long stretches in which the selector has nothing.

        `is_listed` tells that of a stretch, for a caller who knows it without asking the server.
        """
        has_series = is_listed or (lambda since, until: bool(self.series(selector, since, until)))
        count = max(1, math.ceil((end - start) / size))

        def edge(index: int) -> float:
            return min(round(start + index * size, 3), end)

        def occupied(first: int, stop: int) -> Iterator[tuple[float, float]]:
            listable = count > _WINDOWS_WORTH_SKIPPING and edge(stop) - edge(first) <= LISTING_SECONDS
            if listable and not has_series(edge(first), edge(stop)):
                return
            if stop - first == 1:
                yield edge(first), edge(stop)
                return
            # What is sought backwards is mostly in the newest window, so that one is tried by itself.
            middle = stop - 1 if backwards and stop - first == count else (first + stop) // 2
            halves = [(first, middle), (middle, stop)]
            for half in reversed(halves) if backwards else halves:
                yield from occupied(*half)

        return occupied(0, count)

    def _listed(self, selector: str, start: float, end: float) -> list[Labels]:
        times = {"start": _seconds(start), "end": _seconds(end + 1)}
        return self._ask(List[Labels], "series", {"match[]": selector, **times})

    def _clock(self) -> tuple[float, float]:
        found = self._ask(_Result, "query", {"query": "vector(time())"}, _CLOCK_SECONDS).result
        if not found or found[0].value is None:
            raise JetgaugeError(f"{self.url} did not tell its time. Check that it is a Prometheus server.")
        return found[0].value[0], self._number(found[0].value[1])

    def _matrix(self, endpoint: str, parameters: dict[str, str]) -> Matrix:
        found = self._ask(_Result, endpoint, parameters).result
        try:
            return [(element.metric, _series(element.values)) for element in found]
        except (ValueError, msgspec.DecodeError) as error:
            raise self._malformed(error) from error

    def _ask(
        self, shape: type[_T], endpoint: str, parameters: dict[str, str], seconds: float = ANSWER_SECONDS
    ) -> _T:
        data = self._connection.get(endpoint, parameters, seconds)
        try:
            return msgspec.json.decode(data, type=shape)
        except (ValueError, msgspec.DecodeError) as error:
            raise self._malformed(error) from error

    def _number(self, text: str) -> float:
        try:
            return float(text)
        except ValueError as error:
            raise self._malformed(error) from error

    def _malformed(self, error: Exception) -> JetgaugeError:
        return JetgaugeError(
            f"{self.url} sent an answer that is not Prometheus's ({error}). Check the address."
        )


def _series(pairs: msgspec.Raw) -> Series:
    """Read [[time,"value"],...] as one flat list of numbers, which is several times faster than as pairs."""
    flat = bytes(pairs).translate(None, b'[]"+')
    if b"N" in flat or b"I" in flat:
        flat = flat.replace(b"NaN", b"null").replace(b"-Inf", b"null").replace(b"Inf", b"null")
    times, values = np.array(_NUMBERS.decode(b"[" + flat + b"]"), dtype=float).reshape(-1, 2).T
    return concatenated([Series(times, values)])


def _merged(pieces: Matrix) -> Matrix:
    by_labels: dict[frozenset[tuple[str, str]], list[Series]] = {}
    for labels, series in pieces:
        by_labels.setdefault(frozenset(labels.items()), []).append(series)
    return [(dict(labels), concatenated(parts)) for labels, parts in by_labels.items()]


def _seconds(time: float) -> str:
    return f"{time:.3f}"


def selector(names: str | Iterable[str], labels: Mapping[str, str] | None = None, *matchers: str) -> str:
    """Selects the named metrics where they have exactly these label values."""
    pattern = names if isinstance(names, str) else "|".join(sorted(names))
    equal = [f"{_label_name(name)}={_quoted(value)}" for name, value in (labels or {}).items()]
    return "{" + ",".join([f"__name__=~{_quoted(pattern)}", *equal, *matchers]) + "}"


def this_or_absent(label: str, value: str) -> str:
    """A matcher for the series that have this value, or no such label."""
    return f"{_label_name(label)}=~{_quoted(re.escape(value) + '|')}"


def _label_name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) else _quoted(name)  # Prometheus 3 allows any


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # JSON's escapes are all valid in PromQL
