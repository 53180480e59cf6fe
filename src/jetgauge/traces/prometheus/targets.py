"""Which boards, GPUs and load runs a Prometheus has data of, and which of them the user means."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Callable, Iterable, Mapping, NamedTuple, Sequence

import numpy as np

from jetgauge.model.metrics import END_TIME, PHASE, PREFIX, START_TIME
from jetgauge.model.trace import row_spacing
from jetgauge.support.text import natural_order, printable
from jetgauge.support.times import show_span
from jetgauge.traces.prometheus.client import (
    LOOKBACK_SECONDS,
    WINDOW_SECONDS,
    Labels,
    Prometheus,
    selector,
    this_or_absent,
)
from jetgauge.traces.scrapes import GPU_METRICS, Series, concatenated

ANY_GPU = selector(PREFIX + name for name in GPU_METRICS)
_RELABELLING_SECONDS = 120.0  # pieces further apart than this may be two boards at one address
_MOST_LISTED = 50

_LEAD_IN_SECONDS = 5.0


@dataclass
class Target:
    """One GPU of one board."""

    label_sets: list[Labels]  # what Prometheus adds to the board's series; several if that changed
    gpu: str
    first: float = 0.0  # its samples' times, where they were looked up
    last: float = 0.0

    @property
    def labels(self) -> Labels:
        """Those that held throughout."""
        first, *others = self.label_sets
        return {name: value for name, value in first.items() if all(o.get(name) == value for o in others)}

    @property
    def instance(self) -> str:
        return self.labels.get("instance", "")

    def selector(self, short_names: Iterable[str]) -> str:
        return selector([PREFIX + name for name in short_names], self.labels, this_or_absent("gpu", self.gpu))


@dataclass
class Choice:
    instances: Sequence[str] = ()  # whole, or without the port
    labels: Mapping[str, str] = field(default_factory=dict)
    gpu: str | None = None

    def admits(self, target: Target) -> bool:
        names = {target.instance.lower(), host_of(target.instance)}
        return (
            (not self.instances or any(instance.lower() in names for instance in self.instances))
            and all(target.labels.get(name, "") == value for name, value in self.labels.items())
            and self.gpu in (None, target.gpu)
        )


def host_of(instance: str) -> str:
    return re.sub(r":\d+$", "", instance).lower()


def candidates(prometheus: Prometheus, start: float, end: float) -> list[Target]:
    """Every GPU that may have samples in this time."""
    found = {}
    for labels in prometheus.series(ANY_GPU, start, end):
        own = {name: value for name, value in sorted(labels.items()) if name not in ("__name__", "gpu")}
        gpu = labels.get("gpu", "0")
        found[(own.get("instance", ""), *(f"{k}={v}" for k, v in own.items()), gpu)] = Target([own], gpu)
    return [found[key] for key in sorted(found, key=lambda key: list(map(natural_order, key)))]


def with_samples(prometheus: Prometheus, targets: Sequence[Target], start: float, end: float) -> list[Target]:
    """Those that do have samples in this time, with the pieces of a relabelled board joined."""

    @lru_cache(maxsize=None)
    def listed(since: float, until: float) -> set[object]:
        """One listing of a stretch serves every board."""
        return set(map(_identity, candidates(prometheus, since, until)))

    present: list[Target] = []
    for target in targets:
        first = _edge_sample(prometheus, target, start, end, listed, backwards=False)
        last = first and _edge_sample(prometheus, target, start, end, listed, backwards=True)
        if first and last:
            present.append(Target(list(target.label_sets), target.gpu, first, last))
    for later in sorted(present, key=lambda target: target.first):
        earlier = [target for target in present if _continues(target, later)]
        if len(earlier) == 1 and sum(_continues(earlier[0], target) for target in present) == 1:
            earlier[0].label_sets += later.label_sets
            earlier[0].last = later.last
            present.remove(later)
    return present


def _identity(target: Target) -> object:
    return frozenset(target.labels.items()), target.gpu


def _continues(earlier: Target, later: Target) -> bool:
    same_address = all(earlier.labels.get(name) == later.labels.get(name) for name in ("job", "instance"))
    return (
        same_address and earlier.gpu == later.gpu and 0 < later.first - earlier.last <= _RELABELLING_SECONDS
    )


def _edge_sample(
    prometheus: Prometheus,
    target: Target,
    start: float,
    end: float,
    listed: Callable[[float, float], set[object]],
    *,
    backwards: bool,
) -> float | None:
    def is_listed(since: float, until: float) -> bool:
        return _identity(target) in listed(since, until)

    wanted = target.selector(GPU_METRICS)
    for window in prometheus.windows(wanted, start, end, backwards=backwards, is_listed=is_listed):
        times = [
            float(series.times[-1 if backwards else 0])
            for labels, series in prometheus.raw(wanted, *window)
            if labels.keys() - {"__name__", "gpu"} == target.labels.keys()
        ]
        if times:
            return max(times) if backwards else min(times)
    return None


def distinctions(targets: Sequence[Target]) -> list[Labels]:
    """For each target its instance, and whatever else tells it from others at that address."""
    result = []
    for target in targets:
        twins = [{**twin.labels, "gpu": twin.gpu} for twin in targets if twin.instance == target.instance]
        names = sorted({name for twin in twins for name in twin if len({t.get(name) for t in twins}) > 1})
        own = {**target.labels, "gpu": target.gpu}
        result.append({"instance": target.instance, **{name: own.get(name, "") for name in names}})
    return result


def listing(targets: Sequence[Target]) -> str:
    """A line for each target, with the options that choose it."""
    lines = []
    for target, labels in list(zip(targets, distinctions(targets)))[:_MOST_LISTED]:
        options = [
            f"--{name} {shlex.quote(value)}"
            if name in ("instance", "gpu")
            else f"--label {shlex.quote(f'{name}={value}')}"
            for name, value in labels.items()
        ]
        times = f"   ({show_span(target.first, target.last)})" if target.first else ""
        lines.append(printable(f"  {' '.join(options)}{times}"))
    more = [f"  and {len(targets) - len(lines)} more"] if len(targets) > len(lines) else []
    return "\n".join(lines + more)


class LoadRun(NamedTuple):
    """By the times of the scrapes alone, because a board's own clock may be wrong."""

    start: float  # with its idle lead-in
    end: float
    profile: str
    running: bool
    work_start: float | None  # no work was done before this; None if none was seen
    spacing: float  # of its scrapes


def latest_month(prometheus: Prometheus, now: float) -> tuple[float, float]:
    return prometheus.latest_month(selector(START_TIME.name), now)


def load_generators(prometheus: Prometheus, start: float, end: float) -> list[Labels]:
    """The labels of each load generator that was scraped in this time."""
    found = prometheus.series(selector(START_TIME.name), start, end)
    return [{name: value for name, value in labels.items() if name != "__name__"} for labels in found]


def boards_of(generator: Labels, targets: Sequence[Target]) -> list[Target]:
    """The targets with the generator's instance or, failing that, on its host."""
    instance = generator.get("instance", "")
    own = {name: value for name, value in generator.items() if name not in ("job", "instance")}
    near = [
        target
        for target in targets
        if host_of(target.instance) == host_of(instance)
        and all(target.labels.get(name, value) == value for name, value in own.items())
    ]
    return [target for target in near if target.instance == instance] or near


def latest_run(
    prometheus: Prometheus, generator: Labels, since: float, until: float, now: float
) -> LoadRun | None:
    starts = _latest_starts(prometheus, generator, since, until)
    if starts is None:
        return None
    times = starts.times[starts.values == starts.values[-1]]
    first, last = float(times[0]), float(times[-1])
    spacing = row_spacing(times) or 1.0
    endings = [
        series.times[0]
        for _, series in prometheus.raw(selector(END_TIME.name, generator), first - 0.001, last)
    ]
    phases = prometheus.raw(selector(PHASE.name, generator), first - 0.001, min(last, first + WINDOW_SECONDS))
    opening = next((labels for labels, series in phases if series.times[0] == first), {})
    working = [float(series.times[0]) for labels, series in phases if labels.get("workload") != "idle"]
    lead_in = 0.0 if opening.get("workload") == "idle" else _LEAD_IN_SECONDS
    running = not endings and now - last < 2 * spacing + 3
    end = float(min(endings)) if endings else last + spacing
    end += (
        spacing - 0.001
    )  # the board is scraped at other moments, and the row that holds the end belongs too
    start, work_start = first - spacing - lead_in, min(working) - spacing if working else None
    return LoadRun(
        start, min(end, now) if running else end, opening.get("profile", ""), running, work_start, spacing
    )


def _latest_starts(prometheus: Prometheus, generator: Labels, since: float, until: float) -> Series | None:
    """The newest samples of the start time, back to the first of the latest run."""
    wanted = selector(START_TIME.name, generator)
    pieces: list[Series] = []
    for start, end in prometheus.windows(wanted, since, until, backwards=True):
        pieces += [series for _, series in prometheus.raw(wanted, start, end)]
        if pieces:
            found = concatenated(pieces)
            if np.any(found.values != found.values[-1]) or found.times[0] > start + LOOKBACK_SECONDS:
                break
    return concatenated(pieces) if pieces else None
