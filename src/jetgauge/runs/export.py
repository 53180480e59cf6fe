"""Runs from Prometheus: which boards, and which time."""

from __future__ import annotations

import hashlib
import re
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Callable, Mapping, NamedTuple, Sequence

import numpy as np

from jetgauge.model.trace import Event, Trace, is_outage, row_spacing
from jetgauge.runs.run import Run
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable
from jetgauge.support.times import parse_moment, show_moment, show_span
from jetgauge.traces.prometheus import targets
from jetgauge.traces.prometheus.client import LOOKBACK_SECONDS, Prometheus
from jetgauge.traces.prometheus.history import (
    add_query_columns,
    fetch_trace,
    is_coarser,
    newest_scrapes,
)
from jetgauge.traces.prometheus.targets import Choice, Target

LONGEST_WAIT_SECONDS = 120.0  # for a load that is still running
_WEEK_SECONDS = 7 * 86400  # a board that was scraped this near to a range is expected in it
_SILENT_FROM_SECONDS = 60.0
_FEW_ROWS = 10
_MOST_DATED = 5  # boards in a message whose first and last samples are looked up


@dataclass
class Selection:
    """With no `last` or `start`, the time is that of the latest load run."""

    last: float | None = None
    start: str | None = None
    end: str | None = None
    step: float | None = None
    choice: Choice = field(default_factory=Choice)
    each: bool = False
    queries: Mapping[str, str] = field(default_factory=dict)


class Part(NamedTuple):
    """What makes one run."""

    target: Target
    start: float
    end: float
    ends_now: bool = False
    load: targets.LoadRun | None = None


class Export:
    def __init__(self, prometheus: Prometheus, request: Selection, tell: Callable[[str], None]) -> None:
        """Find what the request means. `tell` takes progress, and notes that concern no one file."""
        self._prometheus, self._request, self._tell = prometheus, request, tell
        self._now = prometheus.now()
        by_load = request.last is None and request.start is None
        self.parts = self._latest_loads() if by_load else self._one_range()
        chosen = [part.target for part in self.parts]
        if len(chosen) > 1 and not request.each:
            raise JetgaugeError(
                f"{len(chosen)} boards or GPUs have data. Choose one, or write a file for each with --each:\n"
                + targets.listing(chosen)
            )
        if request.each:
            self._name_the_absent()
        self._distinctions = targets.distinctions(chosen)
        self.file_tags = _file_tags(self._distinctions) if request.each else [""]

    def run(self, index: int, span: tuple[float, float] | None = None) -> Run:
        """The run of one of the parts, or of another `span` of its board's time."""
        part, request = self.parts[index], self._request
        start, end = span or self._settled(part)
        trace = fetch_trace(self._prometheus, part.target, start, end, request.step)
        if not len(trace):
            raise self._no_rows(part.target, start, end)
        labels = self._distinctions[index]
        trace.subject.origin = ", ".join(
            value if name == "instance" else f"{name} {value}"
            for name, value in labels.items()
            if name != "gpu"
        )
        trace.notes += _range_notes(trace, start, end, request.step)
        trace.events += _last_gap(trace, end)
        if part.load and part.load.running:
            name = f"the {part.load.profile} load" if part.load.profile else "the load"
            trace.notes.append(f"This is only the beginning of {name}, which is still running.")
        if len(part.target.label_sets) > 1:
            trace.notes.append(
                "Prometheus's labels for this board changed in this time. The pieces are joined."
            )
        if request.queries:
            add_query_columns(self._prometheus, trace, request.queries, part.target, self._known)
        return Run(trace)

    @cached_property
    def _known(self) -> list[Target]:
        """Every board of the exported time, and of a week on either side."""
        start, end = min(part.start for part in self.parts), max(part.end for part in self.parts)
        return targets.candidates(self._prometheus, start - _WEEK_SECONDS, end + _WEEK_SECONDS)

    def _one_range(self) -> list[Part]:
        start, end = self._range()
        known = targets.candidates(self._prometheus, start, end)
        admitted = list(filter(self._request.choice.admits, known))
        present = (
            admitted if len(admitted) == 1 else targets.with_samples(self._prometheus, admitted, start, end)
        )
        if not present:
            raise self._nothing(start, end)
        ends_now = self._request.last is not None and end == self._now
        return [Part(target, start, end, ends_now) for target in present]

    def _range(self) -> tuple[float, float]:
        request, now = self._request, self._now
        start = None if request.start is None else parse_moment(request.start, now)
        end = now if request.end is None else parse_moment(request.end, now, day_of=start)
        if start is None:
            start = end - (request.last or 0)
        if start >= now:
            raise JetgaugeError(
                f"The start, {show_moment(start)}, is in the future: by Prometheus's clock it is "
                f"{show_moment(now)}. Check the date and the time zone."
            )
        if end <= start:
            raise JetgaugeError(
                f"The end, {show_moment(end)}, is not after the start, {show_moment(start)}. "
                "Check their dates."
            )
        if end > now + 1:
            self._tell(f"Note: the end is in the future, so the export stops now, at {show_moment(now)}.")
        return round(max(start, 0.0), 3), min(round(end, 3), now)

    def _settled(self, part: Part) -> tuple[float, float]:
        """End "the last 30 s" just after the newest scrape, so that one still under way costs no row."""
        if part.ends_now:
            scrapes = newest_scrapes(self._prometheus, part.target, part.end)
            spacing = row_spacing(scrapes)
            if spacing and part.end - scrapes[-1] <= 1.5 * spacing + 1:
                averaged = is_coarser(self._request.step, spacing)
                margin = 0 if averaged else min(spacing, part.end - part.start) / 4  # for late scrapes
                shift = float(scrapes[-1]) + margin - part.end
                return round(part.start + shift, 3), round(part.end + shift, 3)
        return part.start, part.end

    def _latest_loads(self) -> list[Part]:
        month = targets.latest_month(self._prometheus, self._now)
        generators = targets.load_generators(self._prometheus, *month)
        known = targets.candidates(self._prometheus, *month) if generators else []
        latest: dict[tuple[tuple[str, str], ...], list[Part]] = {}
        for generator in generators:
            boards = targets.boards_of(generator, known)
            admitted = list(filter(self._request.choice.admits, boards))
            run = self._finished_run(generator, *month) if admitted else None
            if run is None:
                continue
            for target in targets.with_samples(self._prometheus, admitted, run.start, run.end):
                key = (*target.labels.items(), ("gpu", target.gpu))
                latest.setdefault(key, []).append(Part(target, run.start, run.end, load=run))
        if not latest:
            board = "a board" if self._request.choice == Choice() else "that board"
            raise JetgaugeError(
                f"{self._prometheus.url} holds no load run with samples of {board} since "
                f"{show_moment(month[0])}. Give a time instead, such as --last 30s, "
                "or let Prometheus scrape `jetgauge load --listen` first."
            )
        return [max(runs, key=lambda part: part.start) for runs in latest.values()]

    def _finished_run(self, generator: dict[str, str], since: float, until: float) -> targets.LoadRun | None:
        run = targets.latest_run(self._prometheus, generator, since, until, self._now)
        if run and run.running and not self._request.each:
            self._tell(f"The load is still running. Waiting up to {LONGEST_WAIT_SECONDS:.0f} s for its end.")
            deadline = time.monotonic() + LONGEST_WAIT_SECONDS
            while run and run.running and time.monotonic() < deadline:
                time.sleep(1)
                now = self._prometheus.now()
                run = targets.latest_run(self._prometheus, generator, since, now, now)
        if run and run.end > self._now:  # its last row is yet to be scraped
            time.sleep(min(max(run.end + 0.5 - self._prometheus.now(), 0), LONGEST_WAIT_SECONDS))
        return run

    def _name_the_absent(self) -> None:
        """Of a set of boards, say which get no file."""
        choice = self._request.choice
        absent = {target.instance for target in self._known if choice.admits(target)}
        absent |= {name for name in choice.instances if not any(map(Choice([name]).admits, self._known))}
        if absent := absent - {part.target.instance for part in self.parts}:
            self._tell(printable(f"Note: no data, and so no file, for {', '.join(sorted(absent))}."))

    def _no_rows(self, target: Target, start: float, end: float) -> JetgaugeError:
        spacing = row_spacing(newest_scrapes(self._prometheus, target, end + LOOKBACK_SECONDS / 2))
        if spacing and spacing > end - start:
            return JetgaugeError(
                f"No scrape fell in {show_span(start, end)}, because Prometheus scrapes this board every "
                f"{spacing:.3g} s. Give a longer time, or set scrape_interval: 1s for this job."
            )
        return self._nothing(start, end, board_exists=True)

    def _nothing(self, start: float, end: float, *, board_exists: bool = False) -> JetgaugeError:
        """Say which boards and times do exist."""
        prometheus, url = self._prometheus, self._prometheus.url
        month = prometheus.latest_month(targets.ANY_GPU, self._now)
        known = targets.candidates(prometheus, *month)
        admitted = list(filter(self._request.choice.admits, known))
        listed = admitted or known
        if not listed:
            return JetgaugeError(
                f"{url} has no GPU samples from jetgauge in the last 30 days. Check on its /targets page "
                "that it scrapes `jetgauge serve`. The first scrape comes about 5 s after Prometheus starts."
            )
        dated = targets.with_samples(prometheus, listed[:_MOST_DATED], *month) or listed[:_MOST_DATED]
        exists = board_exists or admitted
        problem = f"has no samples from {show_span(start, end)}" if exists else "has no such board or GPU"
        return JetgaugeError(
            f"{url} {problem}. Since {show_moment(month[0])} it has these:\n"
            + targets.listing([*dated, *listed[_MOST_DATED:]])
        )


def _file_tags(distinctions: Sequence[Mapping[str, str]]) -> list[str]:
    """A distinct tag for each file's name, in characters that are safe on any system."""
    tags: list[str] = []
    for labels in distinctions:
        words = "-".join(f"gpu{value}" if name == "gpu" else value for name, value in labels.items())
        plain = tag = "-" + (re.sub(r"\.{2,}|[^A-Za-z0-9.-]+", "_", words)[:100].strip("._") or "board")
        while tag.lower() in map(str.lower, tags):
            tag = f"{plain}-{hashlib.sha256((tag + words).encode()).hexdigest()[:6]}"
        tags.append(tag)
    return tags


def _last_gap(trace: Trace, end: float) -> list[Event]:
    """For a board that fell silent, and stayed so."""
    last = float(trace.ends[-1])
    missing = end - (trace.started_at or end) - last
    if missing < max(_SILENT_FROM_SECONDS, 3 * (trace.step_seconds or 0)):
        return []
    return [
        Event(
            "gap",
            "The samples stop, for the rest of the time.",
            round(last, 1),
            lasted_seconds=round(missing, 1),
        )
    ]


def _range_notes(trace: Trace, start: float, end: float, step: float | None) -> list[str]:
    """Where the rows are fewer, or cover less, than was asked for."""
    notes, usual, first = [], trace.step_seconds or 0.0, trace.started_at or start
    advice = "For a row a second, set scrape_interval: 1s for this job."
    if is_coarser(usual, step or usual):
        notes.append(
            f"Prometheus scrapes this board every {usual:g} s, so the rows are that far apart "
            f"and not {step:g} s. {advice if usual > 1 else ''}".strip()
        )
    elif step is None and usual > 1 and len(trace) < _FEW_ROWS:
        notes.append(
            f"There are so few rows because Prometheus scrapes this board every {usual:g} s. {advice}"
        )
    shortest, longest = trace.lengths.min(), trace.lengths.max()
    if longest > 1.5 * shortest:
        notes.append(
            f"Rows cover from {shortest:g} to {longest:g} s. Each counts in the means by its length."
        )
    if np.any(outages := is_outage(trace.lengths)):
        notes.append(
            f"For {trace.lengths[outages].sum():,.0f} s there are no scrapes. The exporter's counters "
            "give the mean utilization and power of that time, and nothing else is known of it."
        )
    for side, missing in (("first", first - start), ("last", end - first - trace.ends[-1])):
        if missing > 1.5 * usual:
            notes.append(f"The {side} {missing:,.0f} s of the time asked for have no samples.")
    return notes
