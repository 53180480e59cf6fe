"""A load on many boards or cards: its live table, its results, and saving their runs side by side."""

from __future__ import annotations

import sys
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

from jetgauge.loadgen.profile import Profile
from jetgauge.loadgen.result import LoadResult, Soak
from jetgauge.runs.burn_in import Member, Stage
from jetgauge.runs.load import Loaded
from jetgauge.runs.run import Run
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable, readable
from jetgauge.support.units import CELSIUS, WATTS, scaled
from jetgauge.views.drawers import WORTH_IT_FROM, Drawers
from jetgauge.views.load import ASSUMPTION, load_results, throttling_text
from jetgauge.views.saving import Saver
from jetgauge.views.tables import filled_table, table
from jetgauge.views.text import SIMULATED


class Outcome(NamedTuple):
    loaded: Loaded
    file: Path | None
    is_earlier: bool = False  # it was found in the folder, and not run again


def result_word(result: LoadResult) -> str:
    if not result.ok:
        return result.failures[-1].reason if not result.is_conclusive else result.failures[0].reason
    word = "passed" if result.is_verified else "done"
    return f"{word}, throttled" if result.throttled_after_seconds else word


def render(outcomes: Mapping[str, Outcome], kind: str, outliers: Sequence[tuple[str, str]]) -> str:
    """`kind` is what they are: board or GPU."""
    results = {name: outcome.loaded.result for name, outcome in outcomes.items()}
    heading = [kind[0].upper() + kind[1:], "Result", "Time", "Rate", "Rate lost", "Power", "Peak", "Steady"]
    heading += ["Margin", "°C/W", "Highest ambient"]
    lines = filled_table(heading, [_row(name, outcome.loaded) for name, outcome in outcomes.items()])[1:]
    remarks = [
        f"{name}: {remark}"
        for name, result in results.items()
        for remark in [*map(str, result.failures), *_throttled(result)]
    ]
    remarks += [f"{label}: {text}" for label, text in outliers]
    # What every one says is said once.
    notes = Counter(note for result in results.values() for note in result.notes)
    loaded = sum(bool(result.notes) or result.is_conclusive for result in results.values())
    remarks += [
        f"{name}: {note}" for name, result in results.items() for note in result.notes if notes[note] < loaded
    ]
    remarks += [note for note, count in notes.items() if count >= loaded]
    if any(result.soak and result.soak.highest_ambient_celsius is not None for result in results.values()):
        remarks.append(f"The highest ambient holds {ASSUMPTION}.")
    if any(result.simulated for result in results.values()):
        remarks.append(SIMULATED)
    return "\n".join([*lines, "", *map(printable, remarks), _last_line(list(results.values()), kind)])


def _throttled(result: LoadResult) -> list[str]:
    return [f"Throttled: {throttling_text(result)}."] if result.throttled_after_seconds else []


def _row(name: str, loaded: Loaded) -> list[str]:
    run, result = loaded
    soak, phase = result.soak or Soak("", 0), result.soak_phase
    rate = phase and (
        scaled(phase.operations_per_second, f"{phase.operation_unit}/s")
        or scaled(phase.bytes_per_second, "B/s")
    )
    seconds = max(sum(each.seconds for each in result.phases), run.trace.seconds * run.interrupted)
    peaks = [each.peak_celsius for each in result.phases if each.peak_celsius is not None]
    return [
        name,
        result_word(result),
        f"{seconds:.0f} s" if seconds else "",
        rate or "",
        "" if soak.rate_lost_percent is None else f"{soak.rate_lost_percent:.1f}%",
        WATTS.text(phase.watts if phase else None),
        CELSIUS.text(max(peaks) if peaks and result.soak else None),
        CELSIUS.text(soak.steady_celsius) or ("not settled" if soak.celsius_per_minute is not None else ""),
        CELSIUS.text(soak.margin_celsius),
        f"{soak.celsius_per_watt:g}" if soak.celsius_per_watt else "",
        CELSIUS.text(soak.highest_ambient_celsius),
    ]


def _last_line(results: Sequence[LoadResult], kind: str) -> str:
    passed = [result for result in results if result.ok]
    throttled = sum(bool(result.throttled_after_seconds) for result in passed)
    verb = "passed" if all(result.is_verified for result in passed) else "done"
    line = f"{len(passed)} of {len(results)} {kind}{'s' * (len(results) != 1)} {verb}"
    line += f", of which {throttled} throttled" * bool(throttled)
    undecided = sum(not result.is_conclusive for result in results)
    failed = len(results) - len(passed) - undecided
    return (
        line + f"; {failed} FAILED" * bool(failed) + f"; {undecided} gave NO RESULT" * bool(undecided) + "."
    )


def results(outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    """The serial numbers are in the files alone."""
    return {
        "ok": all(outcome.loaded.result.ok for outcome in outcomes.values()),
        "runs": [
            {
                "name": name,
                "gpu": loaded.run.trace.subject.gpu,
                "file": file and readable(file),
                "earlier": is_earlier,
                **load_results(loaded),
            }
            for name, (loaded, file, is_earlier) in outcomes.items()
        ],
    }


def live_table(members: Sequence[Member], ended: Mapping[str, Outcome], profile: Profile, height: int) -> str:
    """Where not all fit, those in trouble and the hottest are shown."""
    rows = []
    for member in members:
        status, outcome, failure = member.status, ended.get(member.name), member.failure
        figures = ["", "", "", ""]
        if outcome:
            state, rank = result_word(outcome.loaded.result), 3 * outcome.loaded.result.ok
        elif failure:
            state, rank = failure.reason, 0
        elif member.stage is Stage.LOADING:
            state, rank = ("throttled", 1) if status.is_throttled else ("loading", 2)
            progress = f"{status.seconds:.0f}/{profile.seconds:g} s"
            figures = [status.phase or "", progress, WATTS.brief(status.watts), CELSIUS.brief(status.celsius)]
        else:
            state, rank = member.stage.value, 1 if member.stage is Stage.CHECKING else 3
        rows.append(((rank, -(status.celsius or 0)), [member.name, state, *figures]))
    counts = ", ".join(f"{count} {state}" for state, count in Counter(row[1] for _, row in rows).items())
    if len(rows) > (room := max(height - 3, 1)):
        rows = sorted(rows, key=lambda each: each[0])[:room]
    return (
        table([["", "State", "Phase", "Time", "Power", "Hottest"], *(row for _, row in rows)]) + f"\n{counts}"
    )


@contextmanager
def showing(members: Sequence[Member], ended: Mapping[str, Outcome], profile: Profile) -> Iterator[None]:
    """For a terminal on standard error."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(file=sys.stderr)

    def view() -> Text:
        return Text(live_table(members, ended, profile, console.height), no_wrap=True)

    with Live(console=console, get_renderable=view, refresh_per_second=1, transient=True):
        yield


@contextmanager
def saving(
    saver: Saver, count: int, tell: Callable[[str], None]
) -> Iterator[tuple[Callable[[Run, Path], None], list[Path]]]:
    """Yield a function that has a run saved by the block's end, and a list of those that could not be."""
    unsaved: list[Path] = []
    queued: list[Future[None]] = []

    def write(run: Run, path: Path, plot: Callable[[], bytes] | None) -> None:
        try:
            saver.save_or_rescue(run, path, plot)
        except JetgaugeError as error:
            unsaved.append(path)
            tell(str(error))

    def save(run: Run, path: Path) -> None:
        queued.append(writer.submit(write, run, path, drawers.start(run.trace) if drawers else None))

    pool = Drawers(several=True) if count >= WORTH_IT_FROM else nullcontext()
    with pool as drawers, ThreadPoolExecutor(1) as writer:
        yield save, unsaved
    for each in queued:
        each.result()
