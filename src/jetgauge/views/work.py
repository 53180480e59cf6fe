"""What a program got done, as lines, a table and keys of the JSON."""

from __future__ import annotations

from typing import Any

import msgspec

from jetgauge.runs.run import Run
from jetgauge.runs.work import NamedPhase
from jetgauge.support.text import joined, say
from jetgauge.support.units import WATTS, scaled, significant
from jetgauge.views.tables import without_empty_columns


def work_results(run: Run) -> dict[str, Any]:
    work = run.work
    return {
        "idle_watts": run.idle_watts,
        "energy_above_idle_joules": run.energy_above_idle_joules,
        "counts": work.counts,
        "per_second": work.per_second,
        "joules_per": work.joules_per,
        "reported_by": work.reported_by,
        "model_bytes_per_second": work.model_bytes_per_second,
        "model_bandwidth_percent": work.model_bandwidth_percent,
        "named_phases": msgspec.to_builtins(work.phases),
    }


def work_lines(run: Run) -> list[tuple[str, str]]:
    work, above = run.work, run.energy_above_idle_joules
    lines = (
        [] if above is None else [("Idle", f"{WATTS.text(run.idle_watts)}, and {above:,.1f} J above that")]
    )
    lines += [("Work", _done(run, name)) for name in work.per_second]
    if traffic := scaled(work.model_bytes_per_second, "B/s"):
        share = work.model_bandwidth_ratio and f"{work.model_bandwidth_ratio:.0%} of the memory's bandwidth"
        lines.append(("Model", f"that token rate reads {traffic} of weights{say(', ', share or None)}"))
    return lines


def named_phase_rows(run: Run) -> list[list[str]]:
    rows = [
        [
            name,
            f"{phase.times:,}",
            f"{significant(phase.seconds)} s",
            say("", significant(phase.energy_joules), " J") or "unknown",
            str(phase.verdict),
            "; ".join(_done(phase, each) for each in phase.per_second),
        ]
        for name, phase in run.phases.items()
    ]
    return without_empty_columns([["Named phase", "Times", "Time", "Energy", "Verdict", "Work"], *rows])


def _done(whole: Run | NamedPhase, name: str) -> str:
    count = whole.counts.get(name)
    return joined(
        name if count is None else f"{count:,.10g} {name}",
        f"{significant(whole.per_second[name], 4)} a second",
        say("", significant(whole.joules_per.get(name)), " J each"),
    )
