"""Runs as one self-contained HTML page: tables, words, plots and the CSVs, with no script and no link out."""

from __future__ import annotations

from base64 import b64encode
from html import escape as _escape
from typing import Callable, Iterable, Sequence

from jetgauge.diagnosis.phases import EMC_SETTLING_SECONDS
from jetgauge.runs.run import Run
from jetgauge.support.text import printable
from jetgauge.support.times import show_moment
from jetgauge.support.version import __version__
from jetgauge.views import text as words
from jetgauge.views.data import csv_text
from jetgauge.views.drawers import WORTH_IT_FROM, Drawers
from jetgauge.views.plots import details_png, plot_pair, png
from jetgauge.views.text import SIMULATED
from jetgauge.views.work import named_phase_rows

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.7rem; line-height: 1.2 }
h2 { font-size: 1.25rem; margin-top: 2.2rem; border-bottom: 1px solid #ccd2da; break-after: avoid }
.scroll { overflow-x: auto; margin: 1rem 0 }
.together, .scroll:not(.long), tr { break-inside: avoid }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .9rem; text-align: left; border-bottom: 1px solid #e4e8ed }
th:first-child { padding-left: 0 }
tbody th { font-weight: 400; color: #4a5565 }
thead th { border-bottom-color: #8a94a3; vertical-align: bottom }
.figures td, .figures thead th + th { text-align: right }
.figures td { white-space: nowrap }
.notice { background: #fff4d6; border-left: 4px solid #d99a00; padding: .6rem .9rem }
p { margin: .4rem 0 }
h1, h2, p, .widest tbody th, td.text, .facts td:last-child { overflow-wrap: anywhere }
img { width: 100% }
mark { background: #ffe08a; font-weight: 600; print-color-adjust: exact }
.figures td.text, .figures thead th.text { text-align: left; white-space: normal }
.remark { color: #4a5565; font-size: .9em }
.wide tbody th { min-width: 9em }
.widest { font-size: .78em }
.figures.widest td { white-space: normal }
.widest th, .widest td { padding: .2rem .4rem }
.widest tbody th, .widest td.text { min-width: 7em }
@media screen and (max-width: 44rem) { th, td { padding: .25rem .4rem } WIDE }
@media screen and (max-width: 64rem) { WIDEST }
@media print {
  a[download] { display: none }
  body { margin: 0; padding: 0; max-width: none; font-size: 10pt }
  img { display: block; width: auto; max-width: 100%; max-height: 17cm; margin: auto }
  .scroll { overflow: visible }
  th, td { padding: .1rem .6rem }
  .widest { font-size: 6.5pt }
  .widest th, .widest td { padding: .1rem .2rem }
}
"""
# Where a table is too wide for the screen, each row becomes a block of named figures, all in sight.
_AS_BLOCKS = """
.TABLE, .TABLE tbody { display: block; font-size: 1em }
.TABLE thead tr > :not(:first-child), .TABLE td:empty { display: none }
.TABLE tr { display: flex; flex-wrap: wrap; gap: 0 1rem; padding: .4rem 0;
            border-bottom: 1px solid #e4e8ed }
.TABLE tr > * { padding: 0; border: 0 }
.figures.TABLE td { text-align: left; white-space: normal }
.TABLE tbody th { width: 100%; font-weight: 600; color: inherit }
.TABLE td::before { content: attr(data-label); display: block; font-size: .75em; color: #4a5565 }
"""
_STYLE = _STYLE.replace("WIDEST", _AS_BLOCKS.replace("TABLE", "widest"))
_STYLE = _STYLE.replace("WIDE", _AS_BLOCKS.replace("TABLE", "wide"))
_WIDE_FROM, _WIDEST_FROM, _LONG_FROM = 4, 8, 25  # columns, columns, and rows
_PHASE_FIGURES = (
    "A phase's figures can differ from the mean of the rows in its time. They leave out a row in which the "
    "phase begins or ends, since that row holds some of its neighbour too. A Jetson's memory bandwidth and "
    f"memory clock also leave out up to {EMC_SETTLING_SECONDS:g} s at the start, while they are rising."
)
_MOST_ATTACHED_ROWS = 20_000
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def report(runs: Sequence[Run], *, all_columns: bool = False) -> bytes:
    """Of one run, or of several that are not compared."""
    numbers = list(map(str, range(1, len(runs) + 1))) if len(runs) > 1 else [""]
    titled = [(run, words.heading(run), f"run{number}.csv") for number, run in zip(numbers, runs)]
    return page("GPU report", runs, sections(titled, all_columns))


def pair_report(before: Run, after: Run) -> bytes:
    names = words.pair_names(before, after)
    parts = [*map(notice, words.flaws(before, after)), figures(words.pair_rows(before, after))]
    parts.append(
        picture(png(plot_pair(before.trace, after.trace, names)), "Both runs' utilization and clock")
    )
    for name, run in zip(names, (before, after)):
        parts += section(run, name, f"{'before' if run is before else 'after'}.csv", all_columns=True)
    return page("GPU comparison", (before, after), parts)


def sections(titled: Sequence[tuple[Run, str, str]], all_columns: bool) -> list[str]:
    """Of runs with their titles and file names. Many are drawn on all the cores."""
    if len(titled) < WORTH_IT_FROM:
        return [part for each in titled for part in section(*each, all_columns)]
    with Drawers(several=True) as drawers:
        plots = [
            drawers.start_details(run, _plot_title(run, title)) if len(run.trace) else None
            for run, title, _ in titled
        ]
        return [part for each, plot in zip(titled, plots) for part in section(*each, all_columns, plot)]


def _plot_title(run: Run, title: str) -> str:
    own = words.title(run)
    return own if title.startswith(own) else f"{title} - {own}"


def section(
    run: Run, title: str, file_name: str, all_columns: bool, drawn: Callable[[], bytes] | None = None
) -> list[str]:
    """All of one run. Its CSV is attached, unless that would make the page too heavy to open."""
    trace, assessment = run.trace, run.assessment
    lines = words.verdict_lines(run) + words.cost_lines(run) + [("Note", note) for note in assessment.notes]
    lines += [] if trace.started_at is None else [("Began", show_moment(trace.started_at))]
    paragraphs = [labelled(*line) for line in lines]
    opening = [heading(title), *(notice(f"{label}: {text}") for label, text in words.failure_lines(run))]
    if not len(trace):
        return [*opening, *paragraphs]
    content = drawn() if drawn else details_png(run, _plot_title(run, title))
    plot = picture(content, f"The figures over time, with the phases marked: {title}")
    parts = [together(*opening, *paragraphs[:2], plot)]  # with the verdict, and why
    if events := words.timed_events(run):
        parts.append(facts((f"Event {number}", *event) for number, event in enumerate(events, 1)))
    parts += [*paragraphs[2:], *map(figures, filter(None, [named_phase_rows(run)]))]
    if len(assessment.phases) > 1:
        parts += [figures(words.phase_rows(run)), remark(_PHASE_FIGURES)]
    parts += map(figures, filter(None, [words.figure_rows(assessment)]))
    if trace.is_timed and len(trace) <= _MOST_ATTACHED_ROWS:
        parts.append(attachment(file_name, "".join(csv_text(trace, all_columns=all_columns)).encode()))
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


def remark(text: str) -> str:
    return f'<p class="remark">{escape(text)}</p>'


def together(*parts: str) -> str:
    """On one sheet, when printed."""
    return '<div class="together">' + "\n".join(parts) + "</div>"


def labelled(label: str, text: str) -> str:
    return f"<p><strong>{escape(label)}:</strong> {escape(text)}</p>"


def facts(rows: Iterable[Sequence[str]]) -> str:
    """A table of names and texts."""
    body = [_row(first, (f"<td>{escape(cell)}</td>" for cell in cells)) for first, *cells in rows]
    return _scrolling(f'<table class="facts"><tbody>{"".join(body)}</tbody></table>', len(body))


def figures(rows: Sequence[Sequence[str]], *, stands_out: str = "\0", last_is_text: bool = False) -> str:
    """A table of numbers, whose first row is its header. A cell that begins with `stands_out` is marked."""
    titles = list(map(escape, rows[0]))
    kinds = [""] * (len(titles) - 1) + [' class="text"' * last_is_text]

    def cell(title: str, kind: str, text: str) -> str:
        content = f"<mark>{escape(text)}</mark>" if text.startswith(stands_out) else escape(text)
        return f'<td{kind} data-label="{title}">{content}</td>'

    header = "".join(f'<th scope="col"{kind}>{title}</th>' for title, kind in zip(titles, kinds))
    body = "".join(_row(row[0], map(cell, titles[1:], kinds[1:], row[1:])) for row in rows[1:])
    width = " widest" if len(titles) >= _WIDEST_FROM else " wide" * (len(titles) >= _WIDE_FROM)
    table = f'<table class="figures{width}"><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>'
    return _scrolling(table, len(rows))


def picture(content: bytes, description: str) -> str:
    return f'<img alt="{escape(description)}" src="{_data_url("image/png", content)}">'


def attachment(name: str, csv: bytes) -> str:
    return f'<p><a download="{escape(name)}" href="{_data_url("text/csv", csv)}">Save {escape(name)}</a></p>'


def _row(name: str, cells: Iterable[str]) -> str:
    return f'<tr><th scope="row">{escape(name)}</th>{"".join(cells)}</tr>'


def _scrolling(table: str, rows: int) -> str:
    return f'<div class="scroll{" long" * (rows >= _LONG_FROM)}">{table}</div>'


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
