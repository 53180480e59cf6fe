"""One self-contained HTML page: tables, text, plots and attached files, with no script and no link out."""

from __future__ import annotations

from base64 import b64encode
from html import escape
from typing import Iterable, Sequence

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
img { width: 100%; break-inside: avoid }
@media print { a[download] { display: none } body { margin: 0; font-size: 11pt } }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(title: str, parts: Iterable[str]) -> str:
    """`parts` come from the functions below, which escape all text."""
    body = "\n".join(parts)
    return (
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{escape(title)}</h1>\n{body}\n</html>\n"
    )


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


def picture(png: bytes, description: str) -> str:
    return f'<img alt="{escape(description)}" src="{_data_url("image/png", png)}">'


def attachment(name: str, csv: bytes) -> str:
    return f'<p><a download="{escape(name)}" href="{_data_url("text/csv", csv)}">Save {escape(name)}</a></p>'


def _row(cells: Sequence[str]) -> str:
    values = "".join(f"<td>{escape(cell)}</td>" for cell in cells[1:])
    return f'<tr><th scope="row">{escape(cells[0])}</th>{values}</tr>'


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
