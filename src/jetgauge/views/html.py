"""Runs as one self-contained HTML page: tables, words, plots and the CSVs, with no script and no link out."""

from __future__ import annotations

from base64 import b64encode
from html import escape as _escape
from typing import Iterable, Sequence

from jetgauge.runs.run import Run
from jetgauge.support.text import printable
from jetgauge.support.times import show_moment
from jetgauge.support.version import __version__
from jetgauge.views import text as words
from jetgauge.views.data import csv_header, csv_rows
from jetgauge.views.plots import plot_comparison, plot_details, png
from jetgauge.views.text import SIMULATED
from jetgauge.views.work import named_phase_rows

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.7rem; line-height: 1.2 }
h2 { font-size: 1.25rem; margin-top: 2.2rem; border-bottom: 1px solid #ccd2da; break-after: avoid }
.scroll { overflow-x: auto; margin: 1rem 0; break-inside: avoid }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .9rem; text-align: left; border-bottom: 1px solid #e4e8ed }
th:first-child { padding-left: 0 }
tbody th { font-weight: 400; color: #4a5565 }
thead th { border-bottom-color: #8a94a3; vertical-align: bottom }
.figures td, .figures thead th + th { text-align: right }
.figures td { white-space: nowrap }
.notice { background: #fff4d6; border-left: 4px solid #d99a00; padding: .6rem .9rem }
p { margin: .4rem 0 }
img { width: 100%; break-inside: avoid }
@media print { a[download] { display: none } body { margin: 0; font-size: 11pt } }
"""
_MOST_ATTACHED_ROWS = 20_000
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def report(runs: Sequence[Run], *, all_columns: bool = False) -> bytes:
    """Of one run, or of several that are not compared."""
    parts = [
        part
        for number, run in enumerate(runs, 1)
        for part in section(run, words.heading(run), f"run{number if len(runs) > 1 else ''}.csv", all_columns)
    ]
    return page("GPU report", runs, parts)


def comparison_report(before: Run, after: Run) -> bytes:
    names = words.compared_names(before, after)
    parts = [*map(notice, words.flaws(before, after)), figures(words.comparison_rows(before, after))]
    parts.append(
        picture(png(plot_comparison(before.trace, after.trace, names)), "Both runs' utilization and clock")
    )
    for name, run in zip(names, (before, after)):
        parts += section(run, name, f"{'before' if run is before else 'after'}.csv", all_columns=True)
    return page("GPU comparison", (before, after), parts)


def section(run: Run, title: str, file_name: str, all_columns: bool) -> list[str]:
    """All of one run. Its CSV is attached, unless that would make the page too heavy to open."""
    trace, assessment = run.trace, run.assessment
    lines = words.verdict_lines(run) + words.cost_lines(run) + words.note_lines(run)
    lines += [] if trace.started_at is None else [("Began", show_moment(trace.started_at))]
    parts = [heading(title), *(labelled(*line) for line in lines)]
    parts.append(picture(png(plot_details(run)), f"The figures over time, with the phases marked: {title}"))
    tables = [
        named_phase_rows(run),
        words.phase_rows(assessment) if len(assessment.phases) > 1 else [],
        words.figure_rows(assessment),
    ]
    parts += map(figures, filter(None, tables))
    if len(trace) <= _MOST_ATTACHED_ROWS:
        rows = csv_header(trace.extra, all_columns=all_columns) + "".join(
            csv_rows(trace, all_columns=all_columns)
        )
        parts.append(attachment(file_name, rows.encode()))
    return parts


def escape(text: str) -> str:
    return _escape(printable(text))


def page(kind: str, runs: Sequence[Run], parts: Iterable[str]) -> bytes:
    """`parts` come from the functions below, which escape all text."""
    platforms = list(dict.fromkeys(run.trace.subject.platform for run in runs))
    title = f"{kind}: {' and '.join(platforms) if len(platforms) < 3 else f'{len(platforms)} platforms'}"
    simulated = [notice(SIMULATED)] * any(run.trace.subject.simulated for run in runs)
    body = "\n".join([*simulated, *parts, labelled("Made with", f"jetgauge {__version__}")])
    return (
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{escape(title)}</h1>\n{body}\n</html>\n"
    ).encode()


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def notice(text: str) -> str:
    return f'<p class="notice">{escape(text)}</p>'


def labelled(label: str, text: str) -> str:
    return f"<p><strong>{escape(label)}:</strong> {escape(text)}</p>"


def facts(rows: Iterable[Sequence[str]]) -> str:
    """A table of names and texts."""
    return f'<div class="scroll"><table><tbody>{"".join(map(_row, rows))}</tbody></table></div>'


def figures(rows: Sequence[Sequence[str]]) -> str:
    """A table of numbers, whose first row is its header."""
    header = "".join(f'<th scope="col">{escape(cell)}</th>' for cell in rows[0])
    body = "".join(map(_row, rows[1:]))
    table = f'<table class="figures"><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="scroll">{table}</div>'


def picture(content: bytes, description: str) -> str:
    return f'<img alt="{escape(description)}" src="{_data_url("image/png", content)}">'


def attachment(name: str, csv: bytes) -> str:
    return f'<p><a download="{escape(name)}" href="{_data_url("text/csv", csv)}">Save {escape(name)}</a></p>'


def _row(cells: Sequence[str]) -> str:
    values = "".join(f"<td>{escape(cell)}</td>" for cell in cells[1:])
    return f'<tr><th scope="row">{escape(cells[0])}</th>{values}</tr>'


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
