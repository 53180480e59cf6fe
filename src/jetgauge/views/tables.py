"""Tables and labelled paragraphs as plain text."""

from __future__ import annotations

import re
import textwrap
from typing import List, Sequence, Tuple

from jetgauge.support.text import printable

Rows = List[List[str]]  # a table, whose first row is its header
Lines = List[Tuple[str, str]]  # paragraphs, each with its label
_WIDTH = 100
_NO_BREAK = "\N{NO-BREAK SPACE}"


def without_empty_columns(rows: Sequence[Sequence[str]]) -> Rows:
    """Nothing is left of a header with no rows."""
    return list(map(list, zip(*(column for column in zip(*rows) if any(column[1:])))))


def filled_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """After an empty line, and without the columns that have nothing in them."""
    return ["", table(filled)] if (filled := without_empty_columns([heading, *rows])) else []


def paragraphs(lines: Lines) -> str:
    return "\n".join(paragraph(label, text) for label, text in lines)


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def paragraph(label: str, text: str) -> str:
    """Labelled text with a hanging indent. A `command` stays on one line, so that it can be copied."""
    lead = f"{label}:".ljust(8) + " "
    wrapped = textwrap.fill(
        re.sub("`[^`]*`", lambda command: command[0].replace(" ", _NO_BREAK), printable(text)),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapped.replace(_NO_BREAK, " ")
