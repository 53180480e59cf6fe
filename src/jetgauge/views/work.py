"""What a program got done, as lines, a table and keys of the JSON."""

from __future__ import annotations

from typing import Any

import msgspec

from jetgauge.runs.run import Run
from jetgauge.support.units import JOULES, SECONDS


def work_results(run: Run) -> dict[str, Any]:
    work = run.work
    return {
        "counts": work.counts,
        "per_second": work.per_second,
        "joules_per": work.joules_per,
        "named_phases": msgspec.to_builtins(work.phases),
    }


def work_lines(run: Run) -> list[tuple[str, str]]:
    return [("Work", f"{count:,g} {name}") for name, count in run.work.counts.items()]


def named_phase_rows(run: Run) -> list[list[str]]:
    rows = [
        [name, SECONDS.text(phase.seconds), JOULES.text(phase.energy_joules)]
        for name, phase in run.work.phases.items()
    ]
    return [["Phase", "Time", "Energy"], *rows] if rows else []
