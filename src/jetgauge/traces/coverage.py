"""What a reader must be told about how well rows cover the time that was asked for."""

from __future__ import annotations

import numpy as np

from jetgauge.model.trace import Quantity, Trace, follows_gap

_FEW_ROWS = 10


def gaps(trace: Trace) -> list[tuple[float, float]]:
    """The start and length of each stretch without rows."""
    step = trace.step_seconds or 0.0
    places = np.flatnonzero(follows_gap(trace.times, trace.step_seconds))
    starts = trace.times[places - 1] + step
    return list(zip(np.round(starts, 3).tolist(), np.round(trace.times[places] - starts, 3).tolist()))


def gap_notes(trace: Trace) -> list[str]:
    notes = []
    if found := gaps(trace):
        start, length = max(found, key=lambda gap: gap[1])
        count = (
            "1 gap has"
            if len(found) == 1
            else f"{len(found):,} gaps, {sum(g[1] for g in found):.0f} s in all, have"
        )
        which = "It" if len(found) == 1 else "The longest"
        notes.append(f"{count} no rows. {which} starts at {start:.10g} s and lasts {length:.10g} s.")
    for header, quantity in (("gpuUtil", Quantity.GPU_UTILIZATION), ("gpuFreq", Quantity.GPU_FREQUENCY)):
        if unknown := int(np.isnan(trace[quantity]).sum()):
            notes.append(
                f"{header} is unknown in {unknown:,} of {len(trace):,} rows, so those cells are empty."
            )
    return notes


def range_notes(trace: Trace, start: float, end: float, step: float | None) -> list[str]:
    """Where the rows are fewer, or cover less, than an export asked for."""
    notes, spacing, first = [], trace.step_seconds or 0.0, trace.started_at or start
    advice = "For a row a second, set scrape_interval: 1s for this job."
    if step is not None and spacing > 1.05 * step:
        notes.append(
            f"Prometheus scrapes this board every {spacing:g} s, so the rows are that far apart "
            f"and not {step:g} s. {advice if spacing > 1 else ''}".strip()
        )
    elif step is None and spacing > 1 and len(trace) < _FEW_ROWS:
        notes.append(
            f"There are so few rows because Prometheus scrapes this board every {spacing:g} s. {advice}"
        )
    last = first + trace.times[-1]  # where the last row begins
    lengths = np.diff(trace.times)[~follows_gap(trace.times, spacing)[1:]]
    if np.sum((lengths > 1.5 * spacing) | (lengths < spacing / 1.5)) >= _FEW_ROWS / 2:
        notes.append("The scrape interval changed in this time. Long and short rows count alike in the mean.")
    elif end - last < 0.9 * spacing:
        notes.append(f"The last row covers only {end - last:.3g} s, but counts in the mean like any other.")
    for side, missing in (("first", first - start), ("last", end - last - spacing)):
        if spacing and missing > 1.5 * spacing:
            notes.append(f"The {side} {missing:,.0f} s of the time asked for have no samples.")
    return notes
