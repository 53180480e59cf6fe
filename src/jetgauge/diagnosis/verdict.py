"""What limits a run: the verdict of each phase, and of the run's working time as a whole."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jetgauge.diagnosis.assessment import Assessment, Cause, FoundPhase, Ruling, Verdict
from jetgauge.diagnosis.doctor.missing import AWAKE_FOR_BUSY
from jetgauge.diagnosis.evidence import Evidence
from jetgauge.diagnosis.limits import find_limits
from jetgauge.diagnosis.phases import IDLE, SHORTEST_SECONDS, VERDICTS, Phases, find_phases
from jetgauge.diagnosis.rules import ADVICE, RULES
from jetgauge.model import quantities as q
from jetgauge.model.modules import Module, tells_time_awake
from jetgauge.model.quantities import displayed
from jetgauge.model.trace import Mask, Trace, weighted_mean

MOST_PHASES = 50
KNOWN_THROUGHOUT = 0.95  # of the time for which the power must be known, for there to be an energy
_MAJORITY = 0.6  # of the working time, for one verdict to stand for the run
_BACKGROUND_BELOW = 0.25  # GPU utilization while a program loads its data, or a desktop is drawn
# Low power modes switch off up to half of the GPU, so a load at its limit can be far from the rated one.
_NEAR_A_PEAK = 0.35
_CLEAR_LEAD = 3.0
_UNLIKE_FROM = 0.05  # of the time busy
_UNDETERMINED = VERDICTS.index(Verdict.UNDETERMINED)


def judge(trace: Trace) -> Assessment:
    """Idle time, and light work beside the real job, do not count towards the verdict."""
    means = displayed({quantity: trace.mean(trace[quantity]) for quantity in q.SUMMARIZED})
    busy, has_power = trace[q.GPU_UTILIZATION], np.isfinite(trace[q.POWER])
    if has_power.any() and abs((trace.mean(busy, has_power) or 0) - (trace.mean(busy) or 0)) > _UNLIKE_FROM:
        means.pop(q.POWER.key, None)  # it is of the busier rows alone, as where a card slept
    assessment = Assessment(
        platform=trace.subject.platform,
        gpu_name=trace.subject.gpu_name,
        power_mode=trace.subject.power_mode,
        samples=len(trace),
        duration_seconds=round(trace.seconds, 3),
        working_seconds=0.0,
        energy_joules=_energy(trace),
        gpu_utilization_mean=means.get(q.GPU_UTILIZATION.key),
        verdict=Verdict.UNDETERMINED,
        reason="There are no samples.",
        advice="Record for longer.",
        evidence={},
        means=means,
        peaks=displayed({quantity: trace.peak(quantity) for quantity in trace.series}),
        phases=[],
        phases_omitted=0,
        limits=[],
        notes=[*trace.notes, *_coverage_notes(trace)],
    )
    if len(trace):
        phases = find_phases(trace)
        _decide_run(assessment, trace, phases)
        assessment.phases = _listed(trace, phases)
        assessment.phases_omitted = len(phases.starts) - len(assessment.phases)
        assessment.working_seconds = round(float(phases.seconds[phases.working].sum()), 3)
        working = np.repeat(phases.working, phases.rows)
        assessment.limits = find_limits(trace, working)
        row_seconds = trace.mean(trace.lengths, working) or 0
        if assessment.verdict is Verdict.HOST_BOUND and row_seconds > SHORTEST_SECONDS:
            assessment.notes.append(
                f"Rows of {row_seconds:.0f} s cannot tell waiting from pauses between jobs. "
                "To judge the jobs themselves, measure once a second."
            )
    return assessment


def _energy(trace: Trace) -> float | None:
    watts = trace[q.POWER]
    if not trace.is_timed or (trace.mean(np.isfinite(watts)) or 0) < KNOWN_THROUGHOUT:
        return None
    return round((trace.mean(watts) or 0) * trace.seconds, 3)


def _coverage_notes(trace: Trace) -> list[str]:
    notes = [AWAKE_FOR_BUSY] if tells_time_awake(trace.subject.gpu_name) else []
    if gaps := trace.gaps:
        start, length = max(gaps, key=lambda gap: gap[1])
        several = f"{len(gaps):,} gaps, {sum(gap[1] for gap in gaps):.0f} s in all, have no rows. The longest"
        opening = several if len(gaps) > 1 else "1 gap has no rows. It"
        notes.append(f"{opening} starts at {start:.10g} s and lasts {length:.10g} s.")
    for quantity in (q.GPU_UTILIZATION, q.GPU_FREQUENCY):
        is_expected = quantity in trace.series or trace.started_at is not None  # many logs have no clock
        if is_expected and (unknown := int(np.isnan(trace[quantity]).sum())):
            notes.append(
                f"{quantity.header} is unknown in {unknown:,} of {len(trace):,} rows, "
                "so those cells are empty."
            )
    return notes


def _voters(phases: Phases) -> Mask:
    """The phases that speak for the run: those with work, less the light ones if others did more."""
    working = phases.working
    if not working.any():
        # A run is not idle if the GPU was busy in a time of which nothing else is known.
        unexplained = (phases.kinds != IDLE) & np.isfinite(phases.evidence.busy)
        return next(marks for marks in (unexplained, phases.kinds == IDLE, ~working) if marks.any())
    busy = np.where(working, phases.evidence.busy, 0)
    light = busy < _BACKGROUND_BELOW
    busy_seconds = busy * phases.seconds
    return working & ~light if busy_seconds[light].sum() < busy_seconds[~light].sum() else working


def _decide_run(assessment: Assessment, trace: Trace, phases: Phases) -> None:
    voters, kinds, seconds = _voters(phases), phases.kinds, phases.seconds
    shares = np.bincount(kinds[voters], seconds[voters]) / seconds[voters].sum()
    if shares.max() < _MAJORITY:
        parts = ", ".join(f"{share:.0%} {verdict}" for verdict, share in zip(VERDICTS, shares) if share)
        if seconds[voters & (kinds != _UNDETERMINED)].sum() >= _MAJORITY * seconds[voters].sum():
            assessment.verdict = Verdict.MIXED
        assessment.reason = f"No one limit holds for most of the working time: {parts}."
        assessment.advice = "Read the phases one by one, or measure each part of the work by itself."
        assessment.evidence = _evidence(phases, voters)
        return
    winners = voters & (kinds == shares.argmax())
    rule_index = np.bincount(phases.rules[winners], seconds[winners]).argmax()
    winners &= phases.rules == rule_index
    pooled = Evidence(
        *(np.array([weighted_mean(each, seconds * winners)], float) for each in phases.evidence)
    )
    rule = RULES[rule_index]
    assessment.verdict, assessment.cause, assessment.advice = rule.verdict, rule.cause, rule.advise(trace)
    assessment.reason, assessment.evidence = rule.explain(pooled, 0, trace), _evidence(phases, winners)
    if phases.working.any() and not winners.all():
        part, whole = seconds[winners].sum(), seconds.sum()
        covered = (
            f"{part:.0f} s of the {whole:.0f} s" if trace.is_timed else f"{part:.0f} of the {whole:.0f} rows"
        )
        assessment.reason += f" That covers about {covered}."


def _evidence(phases: Phases, chosen: Mask) -> dict[str, float]:
    weights = phases.seconds * chosen
    return displayed({quantity: weighted_mean(means, weights) for quantity, means in phases.means.items()})


def _listed(trace: Trace, phases: Phases) -> list[FoundPhase]:
    listed, ends = [], trace.ends
    for index in np.sort(np.argsort(-phases.seconds, kind="stable")[:MOST_PHASES]):
        start, rule = phases.starts[index], RULES[phases.rules[index]]
        listed.append(
            FoundPhase(
                start_seconds=round(float(trace.times[start]), 3),
                end_seconds=round(float(ends[start + phases.rows[index] - 1]), 3),
                verdict=rule.verdict,
                cause=rule.cause,
                reason=rule.explain(phases.evidence, index, trace),
                evidence=displayed({each: float(means[index]) for each, means in phases.means.items()}),
            )
        )
    return listed


class PeakShares(NamedTuple):
    """What one of our own loads achieved, of a module's peaks at the clocks in force."""

    arithmetic: float
    bandwidth: float

    @property
    def ruling(self) -> Ruling | None:
        """It needs no memory figure, and so no root."""
        if max(self) < _NEAR_A_PEAK or max(self) < _CLEAR_LEAD * min(self):
            return None
        reason = (
            f"By its own count, the load reached {self.arithmetic:.0%} of the module's fp32 peak "
            f"and {self.bandwidth:.0%} of its memory bandwidth."
        )
        if self.arithmetic > self.bandwidth:
            return Ruling(Verdict.GPU_BOUND, reason, ADVICE[Verdict.GPU_BOUND], Cause.ARITHMETIC)
        return Ruling(Verdict.MEMORY_BOUND, reason, ADVICE[Verdict.MEMORY_BOUND], Cause.BANDWIDTH)


def shares_of_peaks(
    module: Module, flops: float, bytes_per_second: float, gpu_hertz: float | None, memory_hertz: float | None
) -> PeakShares:
    """`flops` are fp32. Where a clock's ceiling is unknown, the rated clock stands in."""
    clock_share = gpu_hertz / (module.gpu_mhz * 1e6) if gpu_hertz else 1.0
    return PeakShares(
        flops / (module.fp32_flops * clock_share),
        bytes_per_second / module.bandwidth_bytes_per_second(memory_hertz),
    )
