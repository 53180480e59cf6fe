"""A table of runs as text, JSON, CSV and a page."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Any, Callable, Iterable, Sequence

import msgspec

from jetgauge.diagnosis.assessment import Verdict
from jetgauge.diagnosis.outliers import FEWEST_PEERS
from jetgauge.model.reading import SIMULATED_SUFFIX
from jetgauge.model.trace import Subject
from jetgauge.runs import many
from jetgauge.runs.folder import TABLE_BEGINS
from jetgauge.runs.many import CLOCK, POWER, TEMPERATURE, Entry, Figure, Outlier, RunTable, Unreadable
from jetgauge.runs.requirements import OF_A_SOAK, soak_figures
from jetgauge.support.text import joined, printable, readable, say
from jetgauge.support.units import CELSIUS, MEGAHERTZ, PERCENT, SECONDS, WATTS, scaled
from jetgauge.views import tables
from jetgauge.views.data import results, text_cell
from jetgauge.views.tables import Lines, Rows

UNREADABLE, OUTLIER = "unreadable", "outlier"
_STAR = "*"
_MOST_RATES, _MOST_NAMED, _MOST_PLOTS, _MOST_SECTIONS = 5, 12, 4, 4
_OF_ANY_RUN = {
    CLOCK: ("Clock", "GPU clock", MEGAHERTZ),
    POWER: ("Power", "power", WATTS),
    TEMPERATURE: ("Peak temp", "peak temperature", CELSIUS),
    many.TIME: ("Time", "time", SECONDS),
}
_MEANINGS = {
    many.STOPPED: ("Stopped", "Stopped early"),
    many.UNFINISHED: ("Partial", "The recording is still under way, or was cut off"),
    many.SHORT: ("Short", "Much shorter than the others"),
    many.IDLE: ("Idle", "The GPU did no work"),
    many.SIMULATED: ("Demo", "Simulated, so no hardware was measured"),
    many.EDITED: ("Edited", "Not the CSV that was saved with the JSON beside it, so only its columns count"),
    many.ODD_MODE: ("Mode", "In another power mode than most like boards"),
}
_FIGURES_NOTE = (
    "Clock and power are means over the time in which the GPU worked. "
    f"{_STAR} marks a figure that stands apart from those of the same module doing the same work."
)


class TableView:
    def __init__(self, table: RunTable) -> None:
        self._table, self._entries = table, table.entries
        self._measured = [each for each in self._entries if len(each.run.trace)]  # not those never reached
        paths = [*(row.file for row in table.rows), *(each.path for each in table.left_out)]
        folders = [Path(os.path.abspath(path)).parent for path in paths]  # noqa: PTH100 - links keep their names
        self._shared = os.path.commonpath(folders) if folders else ""
        self._names = _names(table.rows, self._relative)
        counts = Counter(figure for entry in self._entries for figure in entry.figures if figure.unit)
        self._rates = [figure for figure, _ in counts.most_common()]

    def text(self) -> str:
        rows = self._rows()
        lines = tables.table([row[:-1] for row in rows]).split("\n")
        width = max(map(len, lines))
        body = "\n".join(f"{line:{width}}  {printable(row[-1])}".rstrip() for line, row in zip(lines, rows))
        blocks = [
            printable(self._heading()),
            body,
            *map(tables.paragraphs, (self._findings(), self._notes())),
        ]
        return "\n\n".join(filter(None, blocks))

    def json(self) -> dict[str, Any]:
        return {
            "runs": list(map(_results, self._table.rows)),
            "left_out": [
                {"file": readable(each.path), "why": each.left_out} for each in self._table.left_out
            ],
        }

    def csv(self) -> bytes:
        facts = ("host", "serial", "platform", "power_mode", "verdict")
        numbers = ("seconds", "energy_joules", "gpu_utilization_mean", *OF_A_SOAK)
        figures = {CLOCK: "working_clock_mhz", POWER: "working_watts", TEMPERATURE: "peak_celsius"}
        figures.update({each: each.key + say(" (", each.phase, ")") for each in self._rates})
        header = [*facts, *numbers, *figures.values(), "flags", "outliers", "problem"]
        lines = [TABLE_BEGINS + ",".join(map(text_cell, header))]
        for row in self._table.rows:
            found, known = _results(row), row.figures if isinstance(row, Entry) else {}
            values = [*map(found.get, numbers), *map(known.get, figures)]
            cells = [text_cell(str(found.get(key) or "")) for key in ("file", "gpu", "run_number", *facts)]
            cells += ["" if value is None else f"{value:.10g}" for value in values]
            cells += map(text_cell, (" ".join(found["flags"]), " ".join(found["outliers"]), _problem(row)))
            lines.append(",".join(cells))
        return ("\n".join(lines) + "\n").encode()

    def plot(self, entries: Sequence[Entry] | None = None, title: str | None = None) -> bytes:
        """The runs drawn over each other."""
        from jetgauge.views.overlay import Drawn, plot_overlay
        from jetgauge.views.plots import png

        ranked = sorted(entries or self._entries, key=_urgency)
        lines = [Drawn(each.run.trace, self._names[each], _urgency(each) < 3) for each in ranked]
        return png(plot_overlay(lines, title or self._heading()))

    def page(self) -> bytes:
        from jetgauge.views import html

        titles, units, *body = self._rows()
        rows = [[title + say(" (", unit, ")") for title, unit in zip(titles, units)], *body]
        parts = [html.labelled(*line) for line in self._findings()]
        for title, entries in self._plotted():
            drawn = html.picture(self.plot(entries, title), f"The runs drawn over each other: {title}")
            parts.append(html.together(html.heading(title), drawn))
        parts += [html.heading("Every run"), html.figures(rows, stands_out=_STAR, last_is_text=True)]
        parts += [html.labelled(*line) for line in self._notes()]
        marked = sorted((each for each in self._measured if _urgency(each) < 2), key=_urgency)
        for entry in marked[:_MOST_SECTIONS]:
            parts += html.section(entry.run, self._names[entry], f"{readable(entry.file.stem)}.csv", True)
        if len(marked) > _MOST_SECTIONS:
            parts.append(
                html.labelled("Note", "`jetgauge analyze FILE --report` shows any other run in full.")
            )
        return html.page(
            f"{len(self._entries):,} GPU runs", [each.run for each in self._measured or self._entries], parts
        )

    def name(self, row: Entry | Unreadable) -> str:
        return self._names[row]

    def outlier_lines(self) -> Lines:
        return [
            ("Outlier", f"{self._names[each]}: {'; '.join(map(_outlier_text, each.outliers))}.")
            for each in self._entries
            if each.outliers
        ]

    def _relative(self, path: Path) -> str:
        """Without the folder that all share."""
        return readable(os.path.relpath(path, self._shared))

    def _heading(self) -> str:
        runs, unreadable = len(self._entries), len(self._table.rows) - len(self._entries)
        return (
            f"{runs:,} run{'s' * (runs != 1)}"
            + say(" of ", _what(self._measured))
            + f", and {unreadable:,} file{'s' * (unreadable != 1)} that cannot be read" * bool(unreadable)
        )

    def _rows(self) -> Rows:
        """With two rows of header. What all runs share is in the heading, and what none has is left out."""

        def of(figure: Figure) -> Callable[[Entry], str]:
            def cell(entry: Entry) -> str:
                is_marked = any(each.figure == figure for each in entry.outliers)
                return say(_STAR * is_marked, _value(figure, entry.figures.get(figure)))

            return cell

        def host(entry: Entry) -> str:
            name = entry.run.trace.subject.host or ""
            return "" if name in self._names[entry] else name

        facts = {"Host": host, **_FACTS}
        columns: list[tuple[str, Callable[[Entry], str]]] = [
            *((title, fact) for title, fact in facts.items() if len(set(map(fact, self._measured))) > 1),
            ("Time", lambda entry: of(many.TIME)(entry) or SECONDS.text(entry.run.times["seconds"])),
            ("Busy", lambda entry: PERCENT.label(entry.run.assessment.gpu_utilization_mean)),
            *((_OF_ANY_RUN[each][0], of(each)) for each in (CLOCK, POWER, TEMPERATURE)),
            *((each.phase or "Rate", of(each)) for each in self._rates[:_MOST_RATES]),
            ("Verdict", lambda entry: str(entry.run.verdict) if len(entry.run.trace) else ""),
        ]
        columns = [(title, cell) for title, cell in columns if any(map(cell, self._entries))]
        rows = [["Run", *(title for title, _ in columns), "Marks"]] + [
            [self._names[row], *(cell(row) or "-" for _, cell in columns), joined(*_marks(row))]
            if isinstance(row, Entry)
            else [self._names[row], *[""] * len(columns), f"{UNREADABLE}: {row.cause}"]
            for row in self._table.rows
        ]
        return list(map(list, zip(*map(_unit_on_top, zip(*rows)))))

    def _findings(self) -> Lines:
        names, entries = self._names, self._entries
        lines = [
            ("Failed", f"{names[each]}: {_problem(each)}") for each in entries if many.FAILED in each.flags
        ]
        lines += self.outlier_lines()
        lines += [
            ("Flaw", f"{names[each]} {each.run.flaw}.") for each in entries if many.FLAWED in each.flags
        ]
        lines += [
            ("Copies", f"The same rows: {self._listed(each.twins)}.")
            for each in entries
            if each.twins[:1] == [each]
        ]
        for flag, (label, meaning) in _MEANINGS.items():
            if flagged := [each for each in entries if flag in each.flags]:
                lines.append((label, f"{meaning}: {self._listed(flagged)}."))
        if unreadable := [row for row in self._table.rows if isinstance(row, Unreadable)]:
            lines.append(("Unread", f"The table says why: {self._listed(unreadable)}."))
        if compared := sum(bool(each.peers) for each in entries):
            calm = ("Peers", f"None of the {compared:,} runs that were compared stands apart.")
            lines += [] if any(each.outliers for each in entries) else [calm]
        return lines

    def _notes(self) -> Lines:
        notes = [_FIGURES_NOTE] * bool(self._entries)
        if alone := [each for each in self._measured if not each.peers]:
            notes.append(
                f"Not compared, for want of {FEWEST_PEERS} whole runs of the same module and work: "
                f"{self._listed(alone)}."
            )
        subjects = ((each, each.run.trace.subject) for each in self._entries if each.peers)
        if unnamed := [each for each, subject in subjects if not (subject.module or subject.gpu_name)]:
            notes.append(f"These name no module, and are taken to be of one kind: {self._listed(unnamed)}.")
        if len(self._rates) > _MOST_RATES:
            notes.append(
                f"The table has {_MOST_RATES} of {len(self._rates)} rates. --output FILE.csv has all."
            )
        for why in dict.fromkeys(each.left_out for each in self._table.left_out):
            files = [self._relative(each.path) for each in self._table.left_out if each.left_out == why]
            notes.append(f"Left out as {why}: {_some(files, _MOST_NAMED)}.")
        return [("Note", note) for note in notes]

    def _listed(self, rows: Sequence[Entry | Unreadable]) -> str:
        if len(rows) == len(self._entries) > FEWEST_PEERS and isinstance(rows[0], Entry):
            return f"all {len(rows):,} runs"
        return _some([self._names[row] for row in rows], _MOST_NAMED)

    def _plotted(self) -> list[tuple[str, list[Entry]]]:
        """The largest sets of peers, and then all the other runs."""
        groups = sorted((each.peers for each in self._entries if each.peers[:1] == [each]), key=len)[::-1]
        plotted = [(f"{len(each):,} runs of {_what(each)}", each) for each in groups[:_MOST_PLOTS]]
        shown = {entry for _, group in plotted for entry in group}
        rest = [entry for entry in self._measured if entry not in shown]
        return plotted + [("The other runs" if plotted else "All runs", rest)] * bool(rest)


def _work(entry: Entry) -> str:
    run = entry.run
    return run.load.profile if run.load else Path(run.command.words[0]).name if run.command else ""


_FACTS: dict[str, Callable[[Entry], str]] = {
    "Platform": lambda entry: entry.run.trace.subject.name,
    "Mode": lambda entry: entry.run.trace.subject.power_mode or "",
    "Work": _work,
}


def _what(entries: Sequence[Entry]) -> str:
    """All that these have in common."""
    platform, mode, work = (
        values.pop() if len(values := set(map(fact, entries))) == 1 else "" for fact in _FACTS.values()
    )
    simulated = {entry.run.trace.subject.simulated for entry in entries} == {True}
    idle = "idle" * all(entry.run.verdict is Verdict.IDLE for entry in entries)
    platform = (platform or "several platforms") + SIMULATED_SUFFIX * simulated
    return joined(platform, say("power mode ", mode), say("running ", work) or idle) if entries else ""


def _names(
    rows: Sequence[Entry | Unreadable], name_of: Callable[[Path], str]
) -> dict[Entry | Unreadable, str]:
    subjects: dict[Path, list[Subject]] = {}
    for row in rows:
        subjects.setdefault(row.file, []).extend([row.run.trace.subject] if isinstance(row, Entry) else [])
    names = {}
    for row in rows:
        gpu = number = None
        if isinstance(row, Entry) and len(subjects[row.file]) > 1:
            subject = row.run.trace.subject
            gpu = say("GPU ", subject.gpu) if len({each.gpu for each in subjects[row.file]}) > 1 else None
            number = f"run {subject.run_number}" if subject.run_number else None
        names[row] = name_of(row.file) + say(" (", joined(gpu, number), ")")
    return names


def _unit_on_top(column: Sequence[str]) -> tuple[str, ...]:
    """With a second line of header. A unit that every cell has goes there, which keeps a table narrow."""
    title, *cells = column
    units = {cell.partition(" ")[2] for cell in cells if cell not in ("", "-")}
    if len(units) > 1 or title in ("Run", "Host", *_FACTS, "Marks"):
        return (title, "", *cells)
    return (title, *(units or [""]), *(cell.partition(" ")[0] for cell in cells))


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def _urgency(entry: Entry) -> int:
    """From 0, for a failure. 3 is for a run with nothing to look at in its plot."""
    is_odd = not {many.SIMULATED, many.IDENTICAL, many.EDITED}.issuperset(entry.flags)
    return [many.FAILED in entry.flags, bool(entry.outliers), is_odd, True].index(True)


def _marks(entry: Entry) -> Iterable[str]:
    reasons = joined(*dict.fromkeys(each.reason for each in entry.failures))
    yield from (f"FAILED{say(' (', reasons, ')')}" for flag in entry.flags if flag == many.FAILED)
    yield OUTLIER * bool(entry.outliers)
    yield from (flag for flag in entry.flags if flag != many.FAILED)
    yield from (limit.id for limit in entry.run.assessment.limits)


def _problem(row: Entry | Unreadable) -> str:
    if isinstance(row, Unreadable):
        return row.cause
    if many.FAILED not in row.flags:
        return ""
    return " ".join(each.message for each in [*row.run.failures, *row.unmet]) or f"It {row.run.flaw}."


def _value(figure: Figure, value: float | None) -> str:
    if figure in _OF_ANY_RUN:
        return _OF_ANY_RUN[figure][2].label(value)
    if figure.phase or value is None:
        return scaled(value, str(figure.unit))
    return f"{value:,.{0 if value >= 100 else 2}f} {figure.unit}"


def _outlier_text(outlier: Outlier) -> str:
    figure, value, median, peers = outlier
    label = _OF_ANY_RUN[figure][1] if figure in _OF_ANY_RUN else f"rate{say(' in ', figure.phase)}"
    distance = (
        CELSIUS.text(abs(value - median)) if figure == TEMPERATURE else f"{abs(value / median - 1):.0%}"
    )
    side, usual = "above" if value > median else "below", _value(figure, median)
    return f"{label} {_value(figure, value)}, {distance} {side} the median of {peers:,} runs ({usual})"


def _results(row: Entry | Unreadable) -> dict[str, Any]:
    if isinstance(row, Unreadable):
        return {
            "file": readable(row.file),
            "error": readable(row.cause),
            "flags": [UNREADABLE],
            "outliers": [],
        }
    return {
        **results(row.run),
        **(soak_figures(row.run.load) if row.run.load else {}),
        "flags": row.flags,
        "failures": msgspec.to_builtins(row.failures),
        "identical_to": [readable(each.file) for each in row.twins if each is not row],
        "outliers": list(dict.fromkeys(each.figure.key for each in row.outliers)),
        "compared": [
            {"key": figure.key, "phase": figure.phase, "value": value, **_standing(row, figure)}
            for figure, value in row.figures.items()
        ],
    }


def _standing(entry: Entry, figure: Figure) -> dict[str, float]:
    """Of a figure that stands apart."""
    found = (each for each in entry.outliers if each.figure == figure)
    return next(({"median": each.median, "peers": each.peers} for each in found), {})
