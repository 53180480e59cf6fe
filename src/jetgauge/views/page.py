"""All that the live page shows, in the words and figures that it shows, and its download.

This runs in a process of its own: see `exporter/analyst.py`.
"""

from __future__ import annotations

import math
from collections import deque
from http import HTTPStatus
from typing import Any, Iterable, NamedTuple, Sequence

import msgspec

from jetgauge.diagnosis.assessment import Cause, Verdict
from jetgauge.diagnosis.doctor.missing import gpu_remarks
from jetgauge.diagnosis.verdict import judge
from jetgauge.exporter.analyst import answer_the_exporter
from jetgauge.exporter.history import KEPT_SECONDS
from jetgauge.http.server import Response
from jetgauge.model import quantities as q
from jetgauge.model.reading import Process, Reading
from jetgauge.model.trace import Trace
from jetgauge.traces.recorder import ReadingLog
from jetgauge.views.data import csv_text
from jetgauge.views.gauges import Gauge, PageState, page_state
from jetgauge.views.processes import known_figures, missing_share, ranked, why_none
from jetgauge.views.recent import Judgement, Recent
from jetgauge.views.saving import DEFAULT_NAME

_OVERCURRENT_SECONDS = 30  # for which an event is announced
_ROUND_NUMBERS = (1, 2, 3, 4, 6, 8, 10)  # whose halves are round too
_ROOM_ABOVE_REST = 3  # a scale with no limit to go by is this many times the lowest value, or more

_MEANINGS = {
    Verdict.IDLE: "The GPU has next to nothing to do.",
    Verdict.GPU_BOUND: "The GPU's own speed sets the pace.",
    Verdict.MEMORY_BOUND: "The GPU waits for data from memory.",
    Verdict.MIXED: "Both the GPU's speed and the memory's set the pace.",
    Verdict.HOST_BOUND: "The GPU could do more than it is given.",
    Verdict.UNDETERMINED: "The figures do not show what sets the pace.",
}
# The gauges that show what a verdict, or else its cause, blames.
_OF_MEMORY = [q.MEMORY_BANDWIDTH.key, q.MEMORY_BUSY.key]
_BLAMED = {
    str(Verdict.GPU_BOUND): [q.GPU_UTILIZATION.key],
    str(Verdict.MEMORY_BOUND): _OF_MEMORY,
    str(Verdict.MIXED): [q.GPU_UTILIZATION.key, *_OF_MEMORY],
    str(Cause.CPU_CORE): [q.CPU_UTILIZATION.key],
}


class _Moment(NamedTuple):
    second: int
    reading: Reading
    state: PageState
    gauges: dict[str, Gauge]  # by title


class _Rows:
    """What a recording would hold that began at a moment."""

    def __init__(self, moments: Sequence[_Moment]) -> None:
        self.first, self._log = moments[0], ReadingLog()
        for moment in moments:
            self.add(moment)

    def add(self, moment: _Moment) -> None:
        self._log.add(moment.second - self.first.second, moment.reading)

    def trace(self, gpu: str, after: int, end: int) -> Trace:
        return self._log.trace(gpu, 1.0, end - self.first.second, after - self.first.second)

    def first_second(self, trace: Trace) -> float:
        return round(self.first.second + (trace.started_at or 0) - self.first.reading.time, 3)


class Page:
    """It answers once it has a Reading."""

    _rows: _Rows

    def __init__(self) -> None:
        self._moments: deque[_Moment] = deque()
        self._recent = Recent(1.0)
        self._verdicts: list[dict[str, Any]] | None = None

    def add(self, readings: Iterable[tuple[int, Reading]]) -> None:
        moments = self._moments
        for second, reading in readings:
            if moments and second <= moments[-1].second:
                continue
            self._recent.add(reading, second)
            state = page_state(reading, self._recent.earlier)
            moments.append(_Moment(second, reading, state, {gauge.title: gauge for gauge in state.gauges}))
            while moments[0].second < second - KEPT_SECONDS:
                moments.popleft()
            if len(moments) == 1 or second - self._rows.first.second > 2 * KEPT_SECONDS:  # a log only grows
                self._rows = _Rows(moments)
            else:
                self._rows.add(moments[-1])
            self._verdicts = None

    def state(self, seconds: int, started_at: float, processes: list[Process] | None) -> Response:
        now = self._moments[-1]
        # A machine stays what it is while its sources are down.
        known = next((each for each in reversed(self._moments) if each.reading.gpus), now)
        if self._verdicts is None:
            self._verdicts = [self._verdict(index, known.reading) for index in known.reading.gpus]
        first = max(now.second - seconds, self._moments[0].second)
        state = {
            "platform": known.state.platform,
            "about": known.state.about,
            "live": now.reading.is_fresh,
            "warnings": [*now.state.warnings, *self._overcurrent()],
            "started_at": started_at,
            "first_second": first,
            "second": now.second,
            "verdicts": self._verdicts,
            "gauges": [self._chart(gauge, first) for gauge in known.state.gauges],
            "processes": _processes(now.reading, processes),
        }
        return Response(msgspec.json.encode(state), "application/json")

    def csv(self, gpu: str, *, all_columns: bool) -> Response:
        trace = self._trace(gpu)
        if not len(trace):
            text = "There are no rows yet. If that lasts, `jetgauge doctor` on that machine says why.\n"
            return Response(text.encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
        lines = csv_text(trace, all_columns=all_columns)
        # The lab's columns have no place to say so.
        name = DEFAULT_NAME.replace(".", "-simulated.") if trace.subject.simulated else DEFAULT_NAME
        disposition = ("Content-Disposition", f'attachment; filename="{name}"')
        return Response("".join(lines).encode(), "text/csv; charset=utf-8", headers=(disposition,))

    def _trace(self, gpu: str) -> Trace:
        return self._rows.trace(gpu, self._moments[0].second, self._moments[-1].second)

    def _verdict(self, index: str, known: Reading) -> dict[str, Any]:
        """That on the last seconds, as in `top`, and that on each phase, as `analyze` finds them."""
        watching = Judgement("", "It takes two readings to tell.", 0, [])
        now = self._recent.judge(index) if self._recent.earlier else watching
        return {
            "gpu": index,
            "name": known.gpus[index].name,
            **now._asdict(),
            "meaning": _MEANINGS[Verdict(now.verdict)] if now.verdict else "",
            "blamed": _BLAMED.get(now.verdict) or _BLAMED.get(now.cause or "", []),
            "remarks": gpu_remarks(known.gpus[index]),
            "phases": self._phases(index),
        }

    def _phases(self, gpu: str) -> list[dict[str, Any]]:
        trace = self._trace(gpu)
        origin = self._rows.first_second(trace)
        return [
            {
                "start": origin + phase.start_seconds,
                "end": origin + phase.end_seconds,
                "verdict": phase.verdict,
                "reason": phase.reason,
            }
            for phase in judge(trace).phases
            if q.GPU_UTILIZATION.key in phase.evidence
        ]

    def _chart(self, known: Gauge, first: int) -> dict[str, Any]:
        """A line has a value and a text for each second from `first` on. The scale fits all ten minutes."""
        count = self._moments[-1].second - first + 1
        lines: dict[str, dict[str, Any]] = {}
        values, lowest, full = [0.0], math.inf, 0.0
        for second, _, _, gauges in self._moments:
            if not (gauge := gauges.get(known.title)):
                continue
            full = max(full, gauge.full_scale or 0)
            lowest = min(lowest, gauge.value or math.inf)
            for kind, name, value in (("value", gauge.name, gauge.value), *gauge.marks):
                if value is None or kind == "peak":  # the page finds the peak of what it shows
                    continue
                values.append(value)
                if kind not in lines:
                    lines[kind] = {"name": name, "values": [None] * count, "texts": [""] * count}
                if second >= first:
                    lines[kind]["values"][second - first] = round(value, 4)
                    lines[kind]["texts"][second - first] = gauge.label_of(value)
        rest = lowest if math.isfinite(lowest) else 0
        top = max(full, *values) if full else _round_up(max(_ROOM_ABOVE_REST * rest, 1.1 * max(values), 1))
        now = self._moments[-1].gauges.get(known.title)
        return {
            **{name: getattr(known, name) for name in ("key", "title", "colour", "gpu")},
            "text": now.text if now else "",
            "remarks": now.remarks if now else [],
            "top": top,
            "scale": [known.label_of(top), known.label_of(top / 2), "0"],
            "lines": lines,
        }

    def _overcurrent(self) -> list[str]:
        since = self._moments[-1].second - _OVERCURRENT_SECONDS
        counts = [
            q.OVERCURRENT_EVENTS.of(each.reading, None) for each in self._moments if each.second >= since
        ]
        known = [count for count in counts if count is not None]
        text = f"Too much current, or too low a voltage, cut the clocks in the last {_OVERCURRENT_SECONDS} s."
        return [text] if known and known[-1] > known[0] else []


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(number * power for number in _ROUND_NUMBERS if number * power >= value)


def _processes(reading: Reading, processes: list[Process] | None) -> dict[str, Any]:
    """A table with the columns that are known for any process, and a note."""
    is_withheld = processes is None or reading.processes_withheld
    reading = msgspec.structs.replace(reading, processes=processes or [], processes_withheld=is_withheld)
    figures, several = known_figures(reading), len(reading.gpus) > 1
    rows = [
        {
            "name": each.name,
            "pid": each.pid,
            "container": each.container,
            "cells": [each.gpu] * several + [figure.text(each) for figure in figures],
        }
        for each in ranked(reading, figures)
    ]
    headers = ["GPU"] * several + [figure.title for figure in figures]
    notes = [missing_share(reading), "For the CPU, 100% is one core." * ("CPU" in headers)]
    return {"headers": headers, "rows": rows, "note": " ".join(notes).strip() if rows else why_none(reading)}


def main() -> None:
    answer_the_exporter(Page())
