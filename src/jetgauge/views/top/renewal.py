"""When a board's verdict is due. One costs as much as ten frames, so none is given on the same evidence."""

from __future__ import annotations

from collections import defaultdict
from typing import Mapping

from jetgauge.model.reading import Reading

_MOVED_BY, _DRIFTED_BY = 0.15, 0.04  # of a gauge's scale: in one reading, and in the mean of a stretch
_AFTER_A_MOVE_SECONDS = (0, 1, 2, 3, 4, 5, 7, 11)  # while it becomes a phase
_FORGOTTEN_SECONDS = 16  # by then, limits from before a move or a drift no longer count
_STRETCH_SECONDS, _LONGEST_SECONDS = 10, 60
_CORE_WEIGHT = 0.25  # the busiest core's share jumps as threads change cores


class Renewal:
    def __init__(self, interval_seconds: float) -> None:
        self._interval = interval_seconds
        self._seconds = self._moved_at = self._changed_at = self._judged_at = self._stretch_began = 0.0
        self._standing: Mapping[str, float] = {}
        self._judged: Mapping[str, float] = {}  # the means that the verdict rests on
        self._sums: dict[str, float] = defaultdict(float)
        self._count = 0

    def is_due(self, levels: Mapping[str, float], reading: Reading, *, shows_limits: bool) -> bool:
        """Take in each reading, with its gauges as shares of their scales."""
        self._seconds = now = round(self._seconds + self._interval, 6)
        levels = {**levels, "heat": reading.is_hot, "events": sum(reading.overcurrent_events.values())}
        if not _are_alike(levels, self._standing, _MOVED_BY):
            self._standing, self._moved_at, self._changed_at = levels, now, now
            self._begin_stretch()
        self._count += 1
        for name, level in {**levels, **_finer_evidence(reading)}.items():
            self._sums[name] += level

        age, waited = now - self._moved_at, now - self._judged_at
        is_due = waited >= _LONGEST_SECONDS or any(age - waited < at <= age for at in _AFTER_A_MOVE_SECONDS)
        is_due |= shows_limits and self._judged_at < self._changed_at + _FORGOTTEN_SECONDS <= now
        is_due &= round(waited, 6) >= 1
        is_settled = age >= _AFTER_A_MOVE_SECONDS[-1]
        if is_due or (is_settled and now - self._stretch_began >= _STRETCH_SECONDS):
            means = {name: total / self._count for name, total in self._sums.items()}
            if is_settled and not _are_alike(means, self._judged, _DRIFTED_BY):
                is_due, self._changed_at = True, now
            if is_due:
                self._judged, self._judged_at = means, now
                self._standing = {name: means[name] for name in levels}  # a move's first reading is midway
            if is_settled:
                self._begin_stretch()
        return is_due

    def _begin_stretch(self) -> None:
        self._sums, self._count, self._stretch_began = defaultdict(float), 0, self._seconds


def _finer_evidence(reading: Reading) -> dict[str, float]:
    """What a verdict rests on besides the gauges."""
    busiest = max([core.utilization_ratio or 0 for core in reading.cpus.values()], default=0)
    evidence = {"core": _CORE_WEIGHT * busiest}
    for name, engine in reading.engines.items():
        evidence[name] = engine.utilization_ratio or 0
    for index, gpu in reading.gpus.items():
        for name, level in (*gpu.activity_ratios.items(), *gpu.throttled.items()):
            evidence[f"{index} {name}"] = level
    return evidence


def _are_alike(levels: Mapping[str, float], others: Mapping[str, float], within: float) -> bool:
    return levels.keys() == others.keys() and all(
        abs(level - others[name]) < within for name, level in levels.items()
    )
