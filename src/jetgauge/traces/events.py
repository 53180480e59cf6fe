"""What happened during a trace, from its scrapes or from a log's columns.

Each thing that is watched is a signal: the times at which its state changed. A long range is read a window
at a time, and the windows' signals are simply joined. A spell is a time for which a signal was on. Spells
that follow each other closely make one episode, and so one event for its start and one for its end:

    throttled    ____##_#_###________________##____
    events           began   ended           began, ended
"""

from __future__ import annotations

from collections import defaultdict
from typing import Callable, Dict, Iterator, Mapping, NamedTuple, Sequence, Tuple

import numpy as np

from jetgauge.model import quantities as q
from jetgauge.model.quantities import Quantity
from jetgauge.model.trace import Event, Mask, Trace, Values, is_outage
from jetgauge.sources.processes import OTHER
from jetgauge.support.times import show_duration
from jetgauge.traces.scrapes import OBSERVED, Scrapes, Series

_PROCESSES, _GPU_MEMORY = "process_gpu_memory_bytes", "gpu_memory_used_bytes"
METRICS = ("fan_pwm_ratio", "fan_speed_rpm", _PROCESSES, _GPU_MEMORY)
COLUMNS = (q.THERMAL_THROTTLED, q.POWER_THROTTLED, q.OVERCURRENT_EVENTS)

MOST_EPISODES, MOST_OF_A_PROCESS, MOST_NAMES = 6, 3, 8
_QUIET_SECONDS = 60.0  # a shorter pause ends no episode
_SHORTEST_GAP_SECONDS = 1.0
_DRIVEN_ABOVE = 0.3  # as in the alert: below it, a fan may stand still
_SPIN_UP_SECONDS = 5.0
_AT_REST = -1.0  # the state of a fan that stands, and is not driven
_ANY_OTHER = "\0"  # stands for each process or mode that a window has no series of

StateChanges = Dict[Tuple[str, str], Series]  # by what is watched, and its name


class _Episode(NamedTuple):
    begin: float
    end: float | None  # None if it was not seen to end
    spells: int
    was_on: bool  # when it was first seen


def row_signals(
    begins: Values, lengths: Values, series: Mapping[Quantity, Values], outages: Mask
) -> StateChanges:
    """Of what rows show. A state holds from the start of the first row that has it."""
    signals = {
        ("throttling", cause): _changes(begins, np.sign(series[quantity]))
        for cause, quantity in (("heat", q.THERMAL_THROTTLED), ("power", q.POWER_THROTTLED))
        if quantity in series
    }
    if (counts := series.get(q.OVERCURRENT_EVENTS)) is not None:
        signals["over-current", ""] = Series(begins[counts > 0], counts[counts > 0])
    ends = begins + lengths
    last = np.flatnonzero(np.append(begins[1:], np.inf) - ends >= _SHORTEST_GAP_SECONDS)  # before each gap
    signals["gap", ""] = _between(begins[np.r_[0, last + 1][:-1]], ends[last], 0)
    signals["outage", ""] = _between(begins[outages], ends[outages], 1)
    return signals


def _between(begins: Values, ends: Values, state: int) -> Series:
    """A signal that has this state from each begin to its end, and else the other."""
    return Series(np.column_stack([begins, ends]).ravel(), np.tile([state, 1.0 - state], len(begins)))


def scrape_signals(scrapes: Scrapes, begins: Values, kept: Mask, restarted: Mask) -> StateChanges:
    """Of what no column holds. `begins` is the start of the time that each scrape speaks for."""
    states: dict[tuple[str, str], Values] = {}
    for (fan,), rpm in scrapes.each("fan_speed_rpm").items():
        is_driven = scrapes.get("fan_pwm_ratio", fan) > _DRIVEN_ABOVE
        stalled = np.concatenate([[False], is_driven & (rpm == 0), [False]])
        # One scrape alone may have caught it starting.
        standing = np.where(stalled[1:-1] & (stalled[:-2] | stalled[2:]), 1.0, _AT_REST)
        states["fan", fan] = np.where(rpm > 0, 0.0, np.where(rpm == 0, standing, np.nan))
    modes = {mode: values > 0 for (mode,), values in scrapes.each("power_mode_info").items()}
    states.update(_presence("power-mode", modes, np.any([*modes.values()], axis=0)))
    # An exporter that withholds its processes has no such series, so nothing is told of them.
    each = scrapes.each(_PROCESSES).items()
    users = {name: np.isfinite(values) for (gpu, name), values in each if gpu == scrapes.gpu}
    is_listed = np.isfinite(scrapes.get(_GPU_MEMORY, scrapes.gpu)) | np.any([*users.values()], axis=0)
    if OTHER in users:  # the list is cut short there
        is_listed &= ~users.pop(OTHER)
    states.update(_presence("process", users, is_listed))
    closing = Series(scrapes.times[kept][-1:], np.nan * begins[kept][-1:])  # how long the last state was seen
    signals = {
        key: Series(*map(np.append, _changes(begins[kept], values[kept]), closing))
        for key, values in states.items()
    }
    # The exporter's counters say when it began. The over-current counters go back only with the board.
    began = (scrapes.times - scrapes.get(OBSERVED, scrapes.gpu))[kept & restarted]
    rebooted = np.diff(scrapes.quantity(q.OVERCURRENT_EVENTS), prepend=np.nan) < 0
    signals["restart", ""] = Series(began, rebooted[kept & restarted].astype(float))
    return signals


def _presence(
    kind: str, present: Mapping[str, Mask], is_whole: Mask | np.bool_
) -> dict[tuple[str, str], Values]:
    """One that a scrape lacks is absent only where the scrape's list `is_whole`."""
    absent = np.where(is_whole, 0.0, np.nan)
    states = {(kind, name): np.where(marks, 1.0, absent) for name, marks in present.items()}
    return {**states, (kind, _ANY_OTHER): absent} if absent.ndim else {}


def _changes(times: Values, states: Values) -> Series:
    """An unknown state changes nothing."""
    known = np.flatnonzero(np.isfinite(states))
    is_new = np.ones(len(known), bool)
    is_new[1:] = states[known[1:]] != states[known[:-1]]
    return Series(times[known[is_new]], states[known[is_new]])


def events_of_columns(trace: Trace) -> list[Event]:
    return events_of([row_signals(trace.times, trace.lengths, trace.series, is_outage(trace.lengths))], 0.0)


def events_of(windows: Sequence[StateChanges], first_row: float) -> list[Event]:
    """In the order of time, from the signals of consecutive windows."""
    by_kind: dict[str, dict[str, Series]] = defaultdict(dict)
    for kind, name in sorted({key for window in windows for key in window if key[1] != _ANY_OTHER}):
        pieces = [window.get((kind, name), window.get((kind, _ANY_OTHER))) for window in windows]
        times, values = (np.concatenate(each) for each in zip(*filter(None, pieces)))
        by_kind[kind][name] = Series(times - first_row, values)
    events = [event for kind, signals in by_kind.items() for event in _TELLERS[kind](signals)]
    for event in events:
        event.seconds = max(round(event.seconds or 0, 1), 0) + 0.0
        event.lasted_seconds = event.lasted_seconds and round(event.lasted_seconds, 1)
    return sorted(events, key=lambda event: (event.seconds, event.kind != "restart"))


def _groups(begins: Values, ends: Values, most: int) -> list[slice]:
    """Spells with short pauses between them go together. Past the `most`, only the longest pauses count."""
    if not len(begins):
        return []
    pauses = begins[1:] - ends[:-1]
    longest = np.argsort(-pauses.round(), kind="stable")[: most - 1]
    firsts = (np.sort(longest[pauses[longest] >= _QUIET_SECONDS]) + 1).tolist()
    return list(map(slice, [0, *firsts], [*firsts, len(begins)]))


def _spells(signal: Series) -> tuple[Values, Values]:
    """The starts and the ends. A last one that was not seen to end has infinity."""
    times, states = _changes(*signal)
    on = np.flatnonzero(states == 1)
    return times[on], np.append(times, np.inf)[on + 1]


def _episodes(signal: Series, most: int = MOST_EPISODES) -> Iterator[_Episode]:
    begins, ends = _spells(signal)
    for group in _groups(begins, ends, most):
        end, was_on = float(ends[group][-1]), bool(group.start == 0 and _changes(*signal).values[0] == 1)
        count = group.stop - group.start
        yield _Episode(float(begins[group.start]), end if end < np.inf else None, count, was_on)


class _Wording(NamedTuple):
    kinds: tuple[str, str]
    began: str
    was_on: str | None  # None where that is no news
    ended: str


def _starts_and_ends(
    signal: Series, name: str, wording: _Wording, most: int = MOST_EPISODES
) -> Iterator[Event]:
    for each in _episodes(signal, most):
        if opening := wording.was_on if each.was_on else wording.began:
            times = f", the first of {each.spells:,} times" * (each.spells > 1)
            yield Event(wording.kinds[0], f"{opening}{times}.", each.begin, name, each.spells)
        elif each.spells > 1:
            text = f"{wording.began} again {_times(each.spells - 1)} from here on."
            yield Event(wording.kinds[0], text, float(_spells(signal)[0][1]), name, each.spells - 1)
        if each.end is not None:
            times = f", the last of {each.spells:,} times" * (each.spells > 1)
            yield Event(wording.kinds[1], f"{wording.ended}{times}.", each.end, name, each.spells)


def _throttling(signals: Mapping[str, Series]) -> Iterator[Event]:
    for cause, signal in signals.items():
        what = {"heat": "Heat", "power": "The power limit"}[cause]
        wording = _Wording(
            ("throttling-began", "throttling-ended"),
            f"{what} began to lower the clocks",
            f"{what} was already lowering the clocks",
            f"{what} stopped lowering the clocks",
        )
        yield from _starts_and_ends(signal, cause, wording)


def _fans(signals: Mapping[str, Series]) -> Iterator[Event]:
    for name, signal in list(signals.items())[:MOST_NAMES]:
        times, states = _changes(*signal)
        if not (states == 0).any():  # with no fan, or no tachometer wire, a board reads 0 rpm for ever
            continue
        lasts = np.diff(times, append=signal.times[-1]) >= _SPIN_UP_SECONDS
        counts = (states == 0) | ((states == 1) & lasts)
        wording = _Wording(
            ("fan-stalled", "fan-recovered"),
            f"The fan {name} stalled",
            f"The fan {name} was driven, but stood still",
            f"The fan {name} turned again",
        )
        yield from _starts_and_ends(Series(times[counts], states[counts]), name, wording)


def _processes(signals: Mapping[str, Series]) -> Iterator[Event]:
    """Where there are many, those that stayed longest."""
    moved = {name: signal for name, signal in signals.items() if len(_changes(*signal).times) > 1}
    last = max((signal.times[-1] for signal in moved.values()), default=0.0)

    def stay(name: str) -> float:
        begins, ends = _spells(moved[name])
        return float(np.sum(np.minimum(ends, last) - begins))

    names = sorted(moved, key=stay, reverse=True)
    for name in names[:MOST_NAMES]:
        kinds = "process-came", "process-went"
        wording = _Wording(
            kinds, f"The process {name} took the GPU", None, f"The process {name} left the GPU"
        )
        yield from _starts_and_ends(moved[name], name, wording, MOST_OF_A_PROCESS)
    if rest := names[MOST_NAMES:]:
        first = min(float(_changes(*moved[name]).times[1]) for name in rest)
        text = f"Briefer processes that came or went from here on, and are not listed: {len(rest):,}."
        yield Event("process-came", text, first, count=len(rest))


def _gaps(signals: Mapping[str, Series], *, counted: bool = False) -> Iterator[Event]:
    begins, ends = _spells(signals[""])
    is_gap = (ends < np.inf) & (ends - begins >= _SHORTEST_GAP_SECONDS)  # not the edge of a window
    begins, ends = begins[is_gap], ends[is_gap]
    for group in _groups(begins, ends, MOST_EPISODES):
        count, seconds = group.stop - group.start, float(np.sum(ends[group] - begins[group]))
        within = f" in all, in {count:,} gaps within {show_duration(ends[group][-1] - begins[group][0])}"
        text = f"There are no samples for {show_duration(seconds)}{within * (count > 1)}."
        text += " The exporter ran on, and its counters cover that time." * counted
        yield Event("gap", text, float(begins[group.start]), None, count, seconds)


def _bursts(times: Values) -> Iterator[tuple[slice, str]]:
    """Moments that go together, and the words for the time that they take."""
    for group in _groups(times, times, MOST_EPISODES):
        seconds = times[group][-1] - times[group][0]
        yield group, f" within {show_duration(seconds)}" if seconds else ""


def _overcurrent(signals: Mapping[str, Series]) -> Iterator[Event]:
    times, counts = signals[""]
    for group, within in _bursts(times):
        count = round(float(counts[group].sum()))
        text = f"Over-current or under-voltage cut the clocks {_times(count)}{within}."
        yield Event("over-current", text, float(times[group.start]), count=count)


def _restarts(signals: Mapping[str, Series]) -> Iterator[Event]:
    times, rebooted = signals[""]
    for group, within in _bursts(times):
        count, is_board = group.stop - group.start, rebooted[group].all()
        how_often = f" {_times(count)}{within}" * (count > 1)
        text = f"The exporter restarted{how_often}, alone or with the board."
        text = f"The board restarted{how_often}." if is_board else text
        yield Event("restart", text, float(times[group.start]), "board" if is_board else "exporter", count)


def _power_modes(signals: Mapping[str, Series]) -> Iterator[Event]:
    starts = sorted((time, mode) for mode, signal in signals.items() for time in _spells(signal)[0].tolist())
    times, modes = np.array([time for time, _ in starts[1:]]), [mode for _, mode in starts]
    for group, within in _bursts(times):
        count, before, after = group.stop - group.start, modes[group.start], modes[group.stop]
        text = f"The power mode changed from {before} to {after}."
        if count > 1:
            text = f"The power mode changed {_times(count)}{within}, from {before} and at last to {after}."
        yield Event("power-mode", text, float(times[group.start]), after, count)


_TELLERS: dict[str, Callable[[Mapping[str, Series]], Iterator[Event]]] = {
    "fan": _fans,
    "gap": _gaps,
    "outage": lambda signals: _gaps(signals, counted=True),
    "over-current": _overcurrent,
    "power-mode": _power_modes,
    "process": _processes,
    "restart": _restarts,
    "throttling": _throttling,
}


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
