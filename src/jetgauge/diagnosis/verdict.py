"""What limits a run: the verdict of each phase, and of the run's working time as a whole."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from jetgauge.diagnosis.assessment import Assessment, Phase, Verdict
from jetgauge.diagnosis.bottleneck import FOR_GPU, FOR_MEMORY, RULES, Mask, Signals
from jetgauge.diagnosis.figures import displayed
from jetgauge.diagnosis.limits import find_limits
from jetgauge.diagnosis.phases import IDLE, SHORTEST_SECONDS, VERDICTS, Stretches, find_phases, row_seconds
from jetgauge.model.modules import Module
from jetgauge.model.trace import Quantity, Trace, Values, follows_gap, known_mean
from jetgauge.support.text import printable

MOST_PHASES = 50
_MAJORITY = 0.6  # of the working time, for one verdict to stand for the run
_START_UP_BELOW = 0.25  # GPU utilization while a program loads its data

# Low power modes switch off up to half of the GPU, so a load at its limit can be far from the rated one.
_NEAR_A_PEAK = 0.35
_CLEAR_LEAD = 3.0


def judge(trace: Trace) -> Assessment:
    """Judge a trace of any length. Idle time and a light start-up do not count towards its verdict."""
    means = displayed({quantity: known_mean(values) for quantity, values in trace.series.items()})
    seconds = _measured_seconds(trace)
    assessment = Assessment(
        platform=trace.platform,
        gpu_name=trace.gpu_name,
        power_mode=trace.power_mode,
        samples=len(trace),
        duration_seconds=round(float(seconds.sum()), 3),
        working_seconds=0.0,
        energy_joules=_energy(trace[Quantity.POWER], seconds),
        gpu_utilization_mean=means.get("gpu_utilization_percent"),
        verdict=Verdict.UNDETERMINED,
        reason="There are no samples.",
        advice="Record for longer.",
        evidence={},
        means=means,
        peaks=displayed({quantity: _peak(values) for quantity, values in trace.series.items()}),
        phases=[],
        phases_omitted=0,
        limits=[],
        notes=list(trace.notes),
    )
    if len(trace):
        stretches = find_phases(trace)
        _decide_run(assessment, stretches)
        assessment.phases = _listed(trace, stretches)
        assessment.phases_omitted = len(stretches.starts) - len(assessment.phases)
        working = np.repeat(stretches.working, stretches.rows)
        assessment.working_seconds = round(float(seconds[working].sum()), 3)
        assessment.limits = find_limits(trace, working)
        if assessment.verdict is Verdict.UNDETERMINED and trace.recorded_verdict:
            assessment.advice = (
                "Use the verdict of the run that wrote this file, which saw more than these columns: "
                + printable(trace.recorded_verdict)
            )
        if assessment.verdict is Verdict.HOST_BOUND and row_seconds(trace) > SHORTEST_SECONDS:
            assessment.notes.append(
                f"Rows of {row_seconds(trace):.0f} s cannot tell waiting from pauses between jobs. "
                "To judge the jobs themselves, measure once a second."
            )
    return assessment


def _measured_seconds(trace: Trace) -> Values:
    """The time that each row stands for. A gap belongs to no row."""
    step = row_seconds(trace)
    return np.where(follows_gap(trace.times), step, np.diff(trace.times, prepend=trace.times[:1] - step))


def _energy(watts: Values, seconds: Values) -> float | None:
    """Unknown unless power was known nearly throughout."""
    known = np.isfinite(watts)
    if not known.any() or known.mean() < 0.95:
        return None
    return round(float(np.average(watts[known], weights=seconds[known]) * seconds.sum()), 3)


def _peak(values: Values) -> float:
    return float(np.fmax.reduce(values, initial=-np.inf))


def _voters(stretches: Stretches) -> Mask:
    """The phases that speak for the run: those with work, less a light start-up before the real work."""
    working = stretches.working
    if not working.any():
        idle: Mask = stretches.kinds == IDLE
        return idle if idle.any() else ~idle
    busy = np.where(working, stretches.signals.busy, 0)
    start_up = ~np.logical_or.accumulate(busy >= _START_UP_BELOW)
    busy_rows = busy * stretches.rows
    return working & ~start_up if busy_rows[start_up].sum() < busy_rows[~start_up].sum() else working


def _decide_run(assessment: Assessment, stretches: Stretches) -> None:
    voters, kinds = _voters(stretches), stretches.kinds
    shares = np.bincount(kinds[voters], stretches.rows[voters]) / stretches.rows[voters].sum()
    if shares.max() < _MAJORITY:
        parts = ", ".join(f"{share:.0%} {verdict}" for verdict, share in zip(VERDICTS, shares) if share)
        assessment.reason = f"No one limit holds for most of the working time: {parts}."
        assessment.advice = "Read the phases one by one, or measure each part of the work by itself."
        assessment.evidence = _evidence(stretches, voters)
        return
    winners = voters & (kinds == shares.argmax())
    rule_index = np.bincount(stretches.rules[winners], stretches.rows[winners]).argmax()
    winners &= stretches.rules == rule_index
    pooled = Signals(*(np.array([_pooled(values, stretches, winners)]) for values in stretches.signals))
    rule = RULES[rule_index]
    assessment.verdict, assessment.reason, assessment.advice = (
        rule.verdict,
        rule.explain(pooled, 0),
        rule.advice,
    )
    assessment.evidence = _evidence(stretches, winners)
    if stretches.working.any() and not winners.all():
        share = stretches.rows[winners].sum() / stretches.rows.sum()
        seconds = share * assessment.duration_seconds
        assessment.reason += f" That covers about {seconds:.0f} s of the {assessment.duration_seconds:.0f} s."


def _pooled(values: Values | Mask, stretches: Stretches, chosen: Mask) -> float:
    known = chosen & np.isfinite(values)
    return float(np.average(values[known], weights=stretches.rows[known])) if known.any() else np.nan


def _evidence(stretches: Stretches, chosen: Mask) -> dict[str, float]:
    return displayed(
        {quantity: _pooled(means, stretches, chosen) for quantity, means in stretches.means.items()}
    )


def _listed(trace: Trace, stretches: Stretches) -> list[Phase]:
    step = row_seconds(trace)
    phases = []
    for index in np.sort(np.argsort(-stretches.rows, kind="stable")[:MOST_PHASES]):
        start, rule = stretches.starts[index], RULES[stretches.rules[index]]
        stop = start + stretches.rows[index]
        end = min(trace.times[stop - 1] + step, trace.times[stop] if stop < len(trace) else np.inf)
        means: dict[Quantity, float] = {q: float(values[index]) for q, values in stretches.means.items()}
        phases.append(
            Phase(
                start_seconds=round(float(trace.times[start]), 3),
                end_seconds=round(float(end), 3),
                verdict=rule.verdict,
                reason=rule.explain(stretches.signals, index),
                evidence=displayed(means),
            )
        )
    return phases


class Shares(NamedTuple):
    """Of a module's peaks at the clocks in force."""

    arithmetic: float
    bandwidth: float


def shares_of_peaks(
    module: Module, flops: float, bytes_per_second: float, gpu_hertz: float | None, memory_hertz: float | None
) -> Shares:
    """`flops` are fp32. Where a clock's ceiling is unknown, the rated clock stands in."""
    clock_share = gpu_hertz / (module.gpu_mhz * 1e6) if gpu_hertz else 1.0
    return Shares(
        flops / (module.fp32_flops * clock_share),
        bytes_per_second / module.bandwidth_bytes_per_second(memory_hertz),
    )


def settled_by_rates(assessment: Assessment, shares: Shares) -> Assessment:
    """The assessment, with a verdict from the rates if the board's own figures gave none."""
    if assessment.verdict is not Verdict.UNDETERMINED:
        return assessment
    if max(shares) < _NEAR_A_PEAK or max(shares) < _CLEAR_LEAD * min(shares):
        return assessment
    on_gpu = shares.arithmetic > shares.bandwidth
    verdict, advice = (Verdict.GPU_BOUND, FOR_GPU) if on_gpu else (Verdict.MEMORY_BOUND, FOR_MEMORY)
    reason = (
        f"By its own count, the load reached {shares.arithmetic:.0%} of the module's fp32 peak "
        f"and {shares.bandwidth:.0%} of its memory bandwidth."
    )
    phases = [
        replace(phase, verdict=verdict, reason=reason)
        if phase.verdict is Verdict.UNDETERMINED and "gpu_utilization_percent" in phase.evidence
        else phase
        for phase in assessment.phases
    ]
    return replace(assessment, verdict=verdict, reason=reason, advice=advice, phases=phases)
