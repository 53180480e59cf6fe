"""The one result of anything measured. Every figure that a view shows of it is worked out here or below."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Dict, List, Optional

import msgspec
from msgspec.structs import replace

from jetgauge.diagnosis.assessment import Assessment, Ruling, Verdict
from jetgauge.diagnosis.verdict import KNOWN_THROUGHOUT, PeakShares, judge, shares_of_peaks
from jetgauge.loadgen.result import INTERRUPTED, Failure, LoadResult, PhaseResult
from jetgauge.model import quantities as q
from jetgauge.model.modules import module_named
from jetgauge.model.reading import IDLE_BELOW
from jetgauge.model.trace import Trace
from jetgauge.runs.work import NamedPhase, Work, above_idle, resting_watts
from jetgauge.support.text import say

TIME_KEYS = ("seconds", "duration_seconds", "working_seconds")
_OF_THE_LAB = {q.GPU_UTILIZATION, q.GPU_FREQUENCY, q.GPU_FREQUENCY_MAX}  # all that its four columns hold


class Command(msgspec.Struct):
    """A user's command that was measured, and the signs that the GPU had other users meanwhile."""

    words: List[str]
    exit_status: int
    seconds: float  # for which it was recorded
    busy_before: Optional[float] = None  # the GPU's busy share just before it began
    busy_after: Optional[float] = None
    others: Dict[int, str] = {}  # the processes on the GPU that it had not started, by id
    is_cut: bool = False  # it ran on after the recording had ended


@dataclass
class Run:
    trace: Trace
    command: Command | None = None
    load: LoadResult | None = None  # if it was one of our own loads
    interrupted: bool = False
    ruling: Ruling | None = None  # from the run that wrote a file, which saw more than the file's columns
    file: Path | None = None  # from which it was read
    work: Work = field(default_factory=Work)

    @cached_property
    def assessment(self) -> Assessment:
        assessment = judge(self.trace)
        ruling = self.ruling or (self.shares.ruling if self.shares else None)
        saw_more = self.ruling and self.trace.series.keys() <= _OF_THE_LAB
        if ruling and (saw_more or assessment.verdict is Verdict.UNDETERMINED):
            assessment = _overruled(assessment, ruling)
        if not self._is_covered(assessment):
            assessment.energy_joules = None
            assessment.notes.append(
                f"The figures cover {assessment.duration_seconds:.0f} s of the "
                f"{'command' if self.command else 'block'}'s {self.seconds:.0f} s. "
                "So its energy is unknown, and the verdict is of that part alone."
            )
        return _of_command(assessment, self.command) if self.command else assessment

    def _is_covered(self, assessment: Assessment) -> bool:
        seconds = self.command.seconds if self.command else self.work.seconds
        return assessment.duration_seconds >= KNOWN_THROUGHOUT * (seconds or 0)

    @property
    def seconds(self) -> float:
        """NaN for a log that tells no times."""
        if not self.trace.is_timed:
            return math.nan
        return self.command.seconds if self.command else self.work.seconds or self.assessment.duration_seconds

    @property
    def times(self) -> dict[str, float | None]:
        """By their keys. Such a log has none."""
        assessment = self.assessment
        totals = self.seconds, assessment.duration_seconds, assessment.working_seconds
        return {key: each if self.trace.is_timed else None for key, each in zip(TIME_KEYS, totals)}

    @property
    def energy_joules(self) -> float | None:
        return self.assessment.energy_joules

    @property
    def verdict(self) -> Verdict:
        return self.assessment.verdict

    @cached_property
    def idle_watts(self) -> float | None:
        """As measured before the run, or else in its own stretches of rest."""
        return self.work.idle_watts or resting_watts(self.trace)

    @property
    def energy_above_idle_joules(self) -> float | None:
        return above_idle(self.energy_joules, self.assessment.duration_seconds, self.idle_watts)

    @property
    def counts(self) -> dict[str, float]:
        return self.work.counts

    @property
    def per_second(self) -> dict[str, float]:
        return self.work.per_second

    @property
    def joules_per(self) -> dict[str, float | None]:
        return self.work.joules_per

    @property
    def phases(self) -> dict[str, NamedPhase]:
        """Those that the program named. The assessment has those that were found in the rows."""
        return self.work.phases

    @property
    def exit_status(self) -> int | None:
        if self.load:
            return 0 if self.load.ok else 1
        return self.command.exit_status if self.command else None

    @property
    def flaw(self) -> str | None:
        """Why its time and energy are not those of its whole job, done alone. Such a run wins nothing."""
        if self.exit_status:
            return f"failed with exit status {self.exit_status}"
        if self.interrupted:
            return "was stopped early"
        if (self.command and self.command.is_cut) or not self._is_covered(self.assessment):
            return "was recorded only in part"
        if self.command and _other_work(self.assessment, self.command):
            return "shared the GPU with another program"
        return None

    @property
    def failures(self) -> list[Failure]:
        """Why a load failed. Being stopped is not among them."""
        return [each for each in self.load.failures if each.reason != INTERRUPTED] if self.load else []

    @property
    def load_phase(self) -> PhaseResult | None:
        """What a load counted in its one working phase."""
        phases = [phase for phase in self.load.phases if phase.workload != "idle"] if self.load else []
        return phases[0] if len(phases) == 1 else None

    @cached_property
    def shares(self) -> PeakShares | None:
        """Of the module's peaks, which are known for fp32 alone."""
        trace, work = self.trace, self.load_phase
        module = module_named(trace.subject.module)
        if not (module and work) or not (work.precision == "fp32" or work.operation_unit is None):
            return None
        rates = work.operations_per_second or 0.0, work.bytes_per_second or 0.0
        ceilings = (trace.mean(trace[each]) for each in (q.GPU_FREQUENCY_MAX, q.MEMORY_FREQUENCY_MAX))
        return shares_of_peaks(module, *rates, *ceilings) if any(rates) else None


def _overruled(assessment: Assessment, ruling: Ruling) -> Assessment:
    phases = [
        replace(phase, verdict=ruling.verdict, cause=ruling.cause, reason=ruling.reason)
        if phase.verdict is assessment.verdict and q.GPU_UTILIZATION.key in phase.evidence
        else phase
        for phase in assessment.phases
    ]
    return replace(assessment, phases=phases, **msgspec.structs.asdict(ruling))


def _busy_without(command: Command) -> dict[str, float]:
    return {
        "before the command began": command.busy_before or 0,
        "after it had ended": command.busy_after or 0,
    }


def _other_work(assessment: Assessment, command: Command) -> str | None:
    """How busy the GPU was without the command, if that is half of what it was with it."""
    least = max(IDLE_BELOW, assessment.evidence.get(q.GPU_UTILIZATION.key, 0) / 100 / 2)
    return next(
        (f"{busy:.0%} busy {when}" for when, busy in _busy_without(command).items() if busy >= least), None
    )


def others_note(processes: dict[int, str], signs: list[str]) -> list[str]:
    """One note, if there are other processes on the GPU, or other signs of them."""
    names = ", ".join(f"{name} (pid {pid})" for pid, name in processes.items())
    signs = [*signs, say("Processes outside the command held the GPU: ", names, ".")]
    ending = "The figures include any other program's work and energy."
    return [" ".join([*filter(None, signs), ending])] if any(signs) else []


def _of_command(assessment: Assessment, command: Command) -> Assessment:
    """The board's figures are the command's only if nothing else used the GPU."""
    signs = [
        f"The GPU was {share:.0%} busy {when}."
        for when, share in _busy_without(command).items()
        if share >= IDLE_BELOW
    ]
    assessment.notes += others_note(command.others, signs)
    if other_work := _other_work(assessment, command):
        assessment.reason = (
            f"Another program kept the GPU {other_work}, so the figures are not "
            f"the command's own. The GPU as a whole was {assessment.verdict}."
        )
        assessment.advice = (
            "Stop the other program, and measure again. `jetgauge top` shows who uses the GPU."
        )
        assessment.verdict, assessment.cause = Verdict.UNDETERMINED, None
    return assessment
