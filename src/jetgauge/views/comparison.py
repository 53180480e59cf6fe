"""A comparison of configurations: one table, for the terminal, JSON, CSV, Markdown and the report."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from jetgauge.model import quantities as q
from jetgauge.runs.comparison import Comparison, Configuration, Contest
from jetgauge.runs.run import Run
from jetgauge.support.spread import Ratio, Spread
from jetgauge.support.text import printable, readable
from jetgauge.support.units import significant
from jetgauge.views import tables
from jetgauge.views import text as words
from jetgauge.views.data import text_cell
from jetgauge.views.tables import Lines, Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS, _MOST_NAMED = "osD^v", 20  # in the plot
_MOST_SECTIONS = 12  # in the report, each of which has a plot


class ComparisonFiles(NamedTuple):
    json: Path
    csv: Path
    markdown: Path
    report: Path


class _Column(NamedTuple):
    key: str
    title: str
    figure: Callable[[Run], float | None]


def _celsius(run: Run) -> float | None:
    peaks = run.assessment.peaks
    return peaks.get(q.TEMPERATURE.key, peaks.get(q.HOTTEST.key))


def _columns(comparison: Comparison) -> list[_Column]:
    item = comparison.item or ""
    of_items = [
        _Column(f"{item}_per_second", f"{item}/s", lambda run: run.per_second.get(item)),
        _Column(f"joules_per_{item}", "J each", lambda run: run.joules_per.get(item)),
    ]
    return [
        _Column("seconds", "Time (s)", lambda run: run.seconds),
        _Column("energy_joules", "Energy (J)", lambda run: run.energy_joules),
        _Column("energy_above_idle_joules", "Above idle (J)", lambda run: run.energy_above_idle_joules),
        *(of_items if item else ()),
        _Column("model_bandwidth_percent", "Bandwidth %", lambda run: run.work.model_bandwidth_percent),
        _Column("temperature_celsius", "Peak °C", _celsius),
    ]


def results(comparison: Comparison, files: ComparisonFiles) -> dict[str, Any]:
    runs, ruling, found = comparison.runs, comparison.ruling, comparison.sensitivities or {}
    frugal = comparison.most_frugal.winners
    experiment = ruling and {
        "verdict": ruling.verdict,
        "cause": ruling.cause,
        "reason": ruling.reason,
        "advice": ruling.advice,
        "sensitivity": {clock: round(each.value, 3) for clock, each in found.items()},
        "sensitivity_error": {clock: each.error and round(each.error, 3) for clock, each in found.items()},
    }
    return {
        "format": "jetgauge-comparison",
        "version": 1,
        "platform": runs[0].trace.subject.platform if runs else None,
        "simulated": any(run.trace.subject.simulated for run in runs),
        "item": comparison.item,
        "configurations": [_results_of(each, comparison) for each in comparison.configurations],
        "fastest": [each.label for each in comparison.fastest.winners],
        "most_frugal": [each.label for each in frugal],
        "most_frugal_commands": frugal[0].variation.commands if frugal and frugal[0].variation else [],
        **(experiment or {}),
        "notes": _notes(comparison),
        "interrupted": comparison.interrupted,
        "files": {name: readable(path) for name, path in files._asdict().items()},
    }


def _results_of(configuration: Configuration, comparison: Comparison) -> dict[str, Any]:
    def spread(figure: Callable[[Run], float | None]) -> dict[str, float | None]:
        found = configuration.spread(figure)
        return {"mean": found.mean, "stddev": found.stddev} if found else {"mean": None, "stddev": None}

    def by_name(group: str) -> dict[str, object]:
        names = dict.fromkeys(name for run in configuration.runs for name in getattr(run, group))
        return {name: spread(lambda run: getattr(run, group).get(name)) for name in names}  # noqa: B023

    contests = {"time_ratio": comparison.fastest, "energy_ratio": comparison.most_frugal}
    return {
        "label": configuration.label,
        "settings": {
            name: readable(each) if isinstance(each, str) else each
            for name, each in configuration.settings.items()
        },
        "command": list(map(readable, configuration.words)),
        "failed": configuration.failed,
        "flags": list(dict.fromkeys(flag.kind for flag in configuration.flags)),
        **{key: spread(figure) for key, _, figure in _columns(Comparison([]))},
        **{group: by_name(group) for group in ("counts", "per_second", "joules_per")},
        "verdict": configuration.verdict,
        **{
            key: each.ratios[configuration]._asdict() if configuration in each.ratios else None
            for key, each in contests.items()
        },
        "runs": [
            {
                **{key: getattr(run, key) for key in _OF_EACH_RUN if run},
                "flag": flag._asdict() if flag else None,
            }
            for run, flag in configuration.trials
        ],
    }


_OF_EACH_RUN = ("seconds", "energy_joules", "counts", "per_second", "joules_per", "verdict", "exit_status")


def rows(comparison: Comparison) -> Rows:
    every = comparison.configurations
    columns = [
        column
        for column in _columns(comparison)
        if column.key != "energy_above_idle_joules" or all(run.work.idle_watts for run in comparison.runs)
    ]
    table = [
        ["", "Runs", *(column.title for column in columns), "Time ratio", "Energy ratio", "Verdict", "Flags"]
    ]
    for each in every:
        cells = [
            _spread_text(each.spread(figure), bare=key.endswith("celsius")) for key, _, figure in columns
        ]
        ratios = [_ratio_text(contest, each) for contest in (comparison.fastest, comparison.most_frugal)]
        flags = ", ".join(dict.fromkeys(flag.kind for flag in each.flags))
        table.append([each.label, str(len(each.runs)), *cells, *ratios, str(each.verdict or ""), flags])
    return tables.without_empty_columns(table)


def _spread_text(spread: Spread | None, *, bare: bool = False) -> str:
    if not spread:
        return ""
    if bare or spread.stddev is None:
        return significant(spread.mean)
    return f"{significant(spread.mean)} ± {significant(spread.stddev, like=spread.mean)}"


def _ratio_text(contest: Contest, configuration: Configuration) -> str:
    found: Ratio | None = contest.ratios.get(configuration)
    if not found or len(contest.ratios) < 2:
        return ""
    if configuration is contest.winners[0]:
        return "1"
    return f"{found.value:.2f}" + ("" if found.error is None else f" ± {found.error:.2f}")


def lines(comparison: Comparison) -> Lines:
    found = []
    if len(comparison.configurations) > 1:
        found += [
            ("Fastest", _outcome(comparison.fastest, "speed")),
            ("Frugal", _outcome(comparison.most_frugal, "energy")),
        ]
    frugal = comparison.most_frugal
    if 0 < len(frugal.winners) < frugal.entrants and (variation := frugal.winners[0].variation):
        commands = " and ".join(f"`{command}`" for command in variation.commands)
        found.append(
            (
                "Set it",
                f"{commands} sets {frugal.winners[0].label}." if commands else "The board is set so already.",
            )
        )
    found += words.ruling_lines(comparison.ruling) if comparison.ruling else []
    for each in comparison.configurations:
        counts = Counter(flag.kind for flag in each.flags)
        for kind, detail in {flag.kind: flag.detail for flag in each.flags}.items():
            fate = "It is left out of the figures." if each.can_win else "So it cannot win."
            found.append(
                (
                    kind.capitalize(),
                    f"{each.label}, in {counts[kind]} of {len(each.trials)} runs: {detail}. {fate}",
                )
            )
    return found + [("Note", note) for note in _notes(comparison)]


def _outcome(contest: Contest, what: str) -> str:
    if not contest.winners:
        return f"none, since a configuration's {what} is unknown, or every one is flagged."
    best, *equals = contest.winners
    if contest.entrants == 1:
        return f"{best.label}, the only one that is not flagged."
    if any(contest.ratios[each].error is None for each in equals):
        return f"{best.label} leads, but one run has no spread to tell a difference from noise."
    if len(contest.winners) == contest.entrants:
        if not all(contest.ratios[each].shows_equality for each in equals):
            return "none stands out: the differences are within the noise of so few runs. Give more --runs."
        return f"all are equal in {what}: the differences are within the noise."
    if equals:
        return f"{best.label}, but it is within the noise of {', '.join(each.label for each in equals)}."
    return f"{best.label}."


def _notes(comparison: Comparison) -> list[str]:
    notes = [
        *comparison.notes,
        *["It was stopped early. These are the runs that had ended."] * comparison.interrupted,
    ]
    runs = [run for each in comparison.configurations for run in each.runs]
    if not comparison.item and any(run.per_second for run in runs):
        notes.append("Not every run counted its work, so whole runs are compared.")
    # The runs' own notes, where all of a configuration's runs have them.
    for each in comparison.configurations:
        counts = Counter(note for run in each.runs for note in set(run.assessment.notes))
        notes += sorted(note for note, count in counts.items() if count == len(each.runs))
    return list(dict.fromkeys(notes))


def heading(comparison: Comparison) -> str:
    where = f"{words.title(comparison.runs[0])}\n" if comparison.runs else ""
    each = f" for each of the {comparison.item}" * bool(comparison.item)
    return (
        f"{where}Figures are mean ± standard deviation. A ratio is to the best{each}, ± its standard error."
    )


def render(comparison: Comparison) -> str:
    blocks = [
        heading(comparison),
        tables.table(rows(comparison)),
        tables.paragraphs(lines(comparison)),
    ]
    return "\n\n".join(filter(None, blocks))


def csv_text(comparison: Comparison) -> str:
    """A row for each configuration."""
    columns, every = _columns(comparison), comparison.configurations
    names = list(every[0].settings) if every else []
    figures = [f"{column.key}_{part}" for column in columns for part in ("mean", "stddev")]
    ratios = [f"{cost}_ratio{part}" for cost in ("time", "energy") for part in ("", "_error")]
    table = [
        list(map(text_cell, [*names, "runs", *figures, *ratios, "verdict", "flags", "platform", "command"]))
    ]
    for each in every:
        spreads = [each.spread(column.figure) for column in columns]
        found = [contest.ratios.get(each) for contest in (comparison.fastest, comparison.most_frugal)]
        numbers = [len(each.runs), *(pair and pair[place] for pair in (*spreads, *found) for place in (0, 1))]
        flags = " ".join(dict.fromkeys(flag.kind for flag in each.flags))
        platform = comparison.runs[0].trace.subject.platform if comparison.runs else ""
        texts = [str(each.verdict or ""), flags, platform, readable(shlex.join(each.words))]
        cells = ["" if number is None else f"{number:.6g}" for number in numbers]
        table.append(
            [
                *(text_cell(readable(str(value))) for value in each.settings.values()),
                *cells,
                *map(text_cell, texts),
            ]
        )
    return "".join(",".join(row) + "\n" for row in table)


def markdown(comparison: Comparison) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))

    header, *body = ([plain(cell) for cell in row] for row in rows(comparison))
    table = [f"| {' | '.join(row)} |" for row in (header, [":--", *["--:"] * (len(header) - 1)], *body)]
    items = [f"- **{label}:** {plain(text)}" for label, text in lines(comparison)]
    return "\n".join(
        [*(plain(line) + "\n" for line in heading(comparison).split("\n")), *table, "", *items, ""]
    )


def report(comparison: Comparison) -> bytes:
    from jetgauge.views import html
    from jetgauge.views.plots import png

    parts = [html.labelled("Key", heading(comparison).split("\n")[-1]), html.figures(rows(comparison))]
    parts += [html.labelled(*line) for line in lines(comparison)]
    if figure := _plot(comparison):
        parts.append(html.picture(png(figure), "Each configuration's speed against its energy"))
    medians = [
        (runs[len(runs) // 2], f"{each.label}: its median run", f"run{number}.csv")
        for number, each in enumerate(comparison.configurations[:_MOST_SECTIONS], 1)
        if (runs := sorted(each.runs, key=comparison.seconds_each))
    ]
    parts += html.sections(medians, all_columns=True)
    return html.page("GPU comparison", comparison.runs, parts)


def _plot(comparison: Comparison) -> Figure | None:
    from matplotlib.figure import Figure

    from jetgauge.views.plots import legend, open_frame

    points = [
        (each, speed, joules)
        for each in comparison.configurations
        if (speed := each.spread(lambda run: 1 / comparison.seconds_each(run)))
        and (joules := each.spread(comparison.joules_each))
    ]
    if not points:
        return None
    figure = Figure(figsize=(10, 6), layout="constrained")
    axes, item = figure.add_subplot(), comparison.item
    handles = [
        axes.errorbar(
            speed.mean, joules.mean, joules.stddev, speed.stddev, _MARKERS[place // 4 % len(_MARKERS)],
            color=f"C{place}", markersize=8, capsize=3, markerfacecolor=None if each.can_win else "white",
        )
        for place, (each, speed, joules) in enumerate(points)
    ]  # fmt: skip
    names = [printable(each.label)[:50] + " (flagged)" * (not each.can_win) for each, _, _ in points]
    legend(axes, handles[:_MOST_NAMED], names, loc="upper left", bbox_to_anchor=(1, 1))
    axes.margins(0.1)
    axes.set_xlabel(f"Speed ({item or 'runs'} a second)", parse_math=False)
    axes.set_ylabel(f"Energy (J for each of the {item})" if item else "Energy (J a run)", parse_math=False)
    axes.set_title("Speed against energy: lower and further right is better", loc="left", fontweight="bold")
    open_frame(axes)
    return figure
