"""Many runs side by side: what is amiss with each, and which stand apart from their peers."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Callable, Hashable, Iterable, NamedTuple, Sequence

import numpy as np

from jetgauge.diagnosis.assessment import Verdict
from jetgauge.diagnosis.outliers import FEWEST_PEERS, stand_apart
from jetgauge.loadgen.result import Failure, PhaseResult
from jetgauge.model import quantities as q
from jetgauge.model.reading import IDLE_BELOW
from jetgauge.model.trace import weighted_mean
from jetgauge.runs.analyze import is_edited, is_journal
from jetgauge.runs.folder import NO_LOG, Found
from jetgauge.runs.lab import IDLE as LAB_IDLE
from jetgauge.runs.lab import LOAD as LAB_LOAD
from jetgauge.runs.load import BANDWIDTH
from jetgauge.runs.requirements import Requirement, unmet_by
from jetgauge.runs.run import Run
from jetgauge.support.errors import JetgaugeError

OPERATIONS, BYTES = "operations_per_second", "bytes_per_second"
FAILED, STOPPED, UNFINISHED, FLAWED = "failed", "stopped", "unfinished", "flawed"
SHORT, IDLE, SIMULATED, IDENTICAL, EDITED, ODD_MODE = (
    "short", "idle", "simulated", "identical", "edited", "power-mode"
)  # fmt: skip

MOST_ROWS = 10_000_000  # of all the runs together
SHORT_BELOW = 0.8  # of the median time of like runs
_COMMAND_SHORT_BELOW = 0.5  # a faster board ends it sooner
_FEWEST_IN_A_MODE = 5  # to be compared among themselves
_VARIED_FROM = 5  # values of utilization, which two recordings do not share row for row by chance


class Figure(NamedTuple):
    key: str
    phase: str | None = None  # of a load, for its rate
    unit: str | None = None  # of a rate, such as FLOP/s


CLOCK, POWER, TEMPERATURE = (Figure(each.key) for each in (q.GPU_FREQUENCY, q.POWER, q.TEMPERATURE))
TIME = Figure("seconds")  # of a command, for which it is the rate


class Outlier(NamedTuple):
    figure: Figure
    value: float
    median: float
    peers: int


@dataclass(eq=False)
class Entry:
    """A run, and how it compares."""

    file: Path
    run: Run
    flags: list[str] = field(default_factory=list)
    outliers: list[Outlier] = field(default_factory=list)
    twins: list[Entry] = field(default_factory=list)  # all that have its rows, itself too
    peers: list[Entry] = field(default_factory=list)  # likewise. None of them if it was not compared
    unmet: list[Failure] = field(default_factory=list)  # requirements

    def hold_to(self, requirements: Sequence[Requirement]) -> None:
        """After the peers were compared, since a run that misses one is whole all the same."""
        self.unmet = unmet_by(self.run, requirements)
        self.flags[:0] = [FAILED] * bool(self.unmet and FAILED not in self.flags)

    @property
    def failures(self) -> list[Failure]:
        return [*(self.run.load.failures if self.run.load else ()), *self.unmet]

    @cached_property
    def figures(self) -> dict[Figure, float]:
        """Clock and power while the GPU worked, the highest temperature, and the rates."""
        trace = self.run.trace
        working = trace[q.GPU_UTILIZATION] >= IDLE_BELOW
        rows = None if self.run.verdict is Verdict.IDLE or not working.any() else working
        values = {each: trace.mean(trace[each], rows) for each in (q.GPU_FREQUENCY, q.POWER)}
        values[q.TEMPERATURE] = trace.peak(q.TEMPERATURE)
        figures = {Figure(key): value for key, value in q.displayed(values).items()}
        figures.update({TIME: self.run.seconds} if self.run.command else {})
        for figure, phases in self.phases.items():
            rates, seconds = np.array([(getattr(each, figure.key), each.seconds) for each in phases]).T
            figures[figure] = weighted_mean(rates, seconds) or 0.0
        for name, rate in self.run.work.per_second.items():
            figures.update({} if rate is None else {Figure(f"per_second.{name}", None, f"{name}/s"): rate})
        return figures

    @cached_property
    def phases(self) -> dict[Figure, list[PhaseResult]]:
        """A load's working phases, by the rate that each is there for. Those of one name add up."""
        phases = defaultdict(list)
        for each in self.run.load.phases if self.run.load else ():
            operations, moved = each.operations_per_second, each.bytes_per_second
            if operations is not None and each.workload not in BANDWIDTH:
                phases[Figure(OPERATIONS, each.name, f"{each.operation_unit}/s")].append(each)
            elif moved is not None:
                phases[Figure(BYTES, each.name, "B/s")].append(each)
        return dict(phases)

    @property
    def is_whole(self) -> bool:
        return not {FAILED, STOPPED, UNFINISHED, FLAWED, SHORT} & set(self.flags)


class Unreadable(NamedTuple):
    file: Path
    cause: str


class RunTable(NamedTuple):
    rows: list[Entry | Unreadable]
    left_out: list[Found]

    @property
    def entries(self) -> list[Entry]:
        return [row for row in self.rows if isinstance(row, Entry)]


def read_table(files: Iterable[Found], read: Callable[[Path], list[Run]]) -> RunTable:
    """A file that cannot be read stops nothing."""
    table, rows = RunTable([], []), 0
    for each in files:
        if each.left_out:
            table.left_out.append(each)
            continue
        try:
            if each.problem:
                raise JetgaugeError(each.problem)
            runs = read(each.path)
        except (JetgaugeError, OSError) as error:
            if each.may_be_prose:
                table.left_out.append(each._replace(left_out=NO_LOG))
            else:
                table.rows.append(Unreadable(each.path, str(error)))
            continue
        edited = is_edited(each.path)
        table.rows.extend(Entry(each.path, run, [EDITED] * edited) for run in runs)
        if (rows := rows + sum(len(run.trace) for run in runs)) > MOST_ROWS:
            raise JetgaugeError(
                f"Up to {each.path}, the runs have over {MOST_ROWS:,} rows, which is all that a table takes.",
                "Give fewer files, or export them with a longer --step.",
            )
    hold_against_peers(table.entries)
    return table


def hold_against_peers(entries: Sequence[Entry]) -> None:
    """Give each its flags, its peers and its outliers."""
    files = {entry.file for entry in entries}
    for entry in entries:
        is_baseline = (
            entry.file.name == LAB_IDLE.file_name and entry.file.parent / LAB_LOAD.file_name in files
        )
        entry.flags += _own_flags(entry, meant_to_idle=is_baseline)
    for like in _grouped(entries, _work):
        _find_short(like, entries)
        for same_module in _grouped(like, _hardware):
            for peers in _by_power_mode(same_module):
                _find_outliers(peers)
    _find_twins(entries)


def _own_flags(entry: Entry, *, meant_to_idle: bool) -> list[str]:
    run = entry.run
    failed = bool(run.failures) or (bool(run.exit_status) and not run.interrupted)
    flags = {
        FAILED: failed,
        STOPPED: run.interrupted and not failed,
        UNFINISHED: is_journal(entry.file),
        FLAWED: bool(run.flaw) and not (failed or run.interrupted),
        IDLE: run.verdict is Verdict.IDLE and not meant_to_idle,
        SIMULATED: run.trace.subject.simulated,
    }
    return [flag for flag, holds in flags.items() if holds]


def _find_short(like: Sequence[Entry], everyone: Sequence[Entry]) -> None:
    """Runs that have too few like them are held against all."""
    standard = like if len(like) >= FEWEST_PEERS else everyone
    usual = median(
        [entry.run.seconds for entry in standard if not entry.run.flaw and entry.run.trace.is_timed] or [0]
    )
    for entry in like:
        share = _COMMAND_SHORT_BELOW if entry.run.command else SHORT_BELOW
        entry.flags += [SHORT] * (entry.is_whole and entry.run.seconds < share * usual)


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return list(groups.values())


def _work(entry: Entry) -> Hashable:
    run = entry.run
    if run.load:
        return "load", run.load.profile, run.load.profile_sha256
    if run.command:
        return "command", *run.command.words
    return run.verdict is Verdict.IDLE


def _hardware(entry: Entry) -> Hashable:
    subject = entry.run.trace.subject
    return subject.module or (subject.name, subject.family, subject.gpu_name), subject.simulated


def _by_power_mode(entries: Sequence[Entry]) -> list[list[Entry]]:
    """A few boards in another mode are compared with the rest, since that is most likely a mistake."""
    counts = Counter(filter(None, (entry.run.trace.subject.power_mode for entry in entries)))
    usual, most = counts.most_common(1)[0] if counts else (None, 0)
    for entry in entries:
        mode = entry.run.trace.subject.power_mode
        entry.flags += [ODD_MODE] * (mode not in (None, usual) and 2 * most > sum(counts.values()))

    def peers_mode(entry: Entry) -> str | None:
        mode = entry.run.trace.subject.power_mode
        return mode if mode and counts[mode] >= min(_FEWEST_IN_A_MODE, most) else usual

    return _grouped(entries, peers_mode)


def _find_outliers(entries: list[Entry]) -> None:
    """Only whole runs set the standard. The others are judged in what being cut short cannot explain."""
    whole = [entry for entry in entries if entry.is_whole]
    if len(whole) < FEWEST_PEERS:
        return
    for entry in entries:
        entry.peers = entries
    for figure in dict.fromkeys(figure for entry in whole for figure in entry.figures):
        peers = [entry for entry in whole if figure in entry.figures]
        least = SHORT_BELOW * median(_phase_seconds(entry, figure) for entry in peers)
        judged = [
            entry
            for entry in entries
            if figure in entry.figures
            and (entry.is_whole or figure == TEMPERATURE or _phase_seconds(entry, figure) >= least > 0)
        ]
        values, standard = (np.array([entry.figures[figure] for entry in each]) for each in (judged, peers))
        marks, middle = stand_apart(
            values, standard, in_degrees=figure == TEMPERATURE, same_work=bool(whole[0].run.load)
        )
        for entry, value, is_marked in zip(judged, values.tolist(), marks):
            if is_marked and (entry.is_whole or figure != TEMPERATURE or value > middle):
                entry.outliers.append(Outlier(figure, value, middle, len(peers)))


def _phase_seconds(entry: Entry, figure: Figure) -> float:
    return sum(phase.seconds for phase in entry.phases.get(figure, ()))


def _find_twins(entries: Sequence[Entry]) -> None:
    """By the figures and not by the bytes, so that a copy is found after a spreadsheet has saved it."""

    def lab_columns(entry: Entry) -> Hashable:
        cells = (entry.run.trace.cells(each) for each in (q.GPU_UTILIZATION, q.GPU_FREQUENCY))
        return hash(b"".join((np.nan_to_num(each, nan=-1) + 0.0).tobytes() for each in cells))

    for alike in _grouped((entry for entry in entries if len(entry.run.trace)), lab_columns):
        sets: list[list[Entry]] = []
        for entry in alike:
            twins = next((each for each in sets if _is_copy(entry.run, each[0].run)), [])
            sets += [] if twins else [twins]
            twins.append(entry)
        for twins in sets:
            for entry in twins if len(twins) > 1 else ():
                entry.twins = twins
                entry.flags.append(IDENTICAL)


def _is_copy(one: Run, other: Run) -> bool:
    """Of runs with the same utilization and clock. Honest boards have that too, if nothing much happens."""
    first, second = one.trace, other.trace
    busy = first.cells(q.GPU_UTILIZATION)
    if len(np.unique(busy[np.isfinite(busy)])) < _VARIED_FROM:
        if first.started_at is None or second.started_at is None:
            if one.verdict is Verdict.IDLE:
                return False
        elif (first.started_at, first.subject) != (second.started_at, second.subject):
            return False
    shared = (first.series.keys() & second.series.keys()) - {q.GPU_FREQUENCY_MAX}  # which a reader may assume
    return all(np.array_equal(first.cells(each), second.cells(each), equal_nan=True) for each in shared)
