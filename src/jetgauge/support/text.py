"""Showing text safely: other people's words, and progress that nobody may be reading."""

import os
import sys
from pathlib import Path

import click


def printable(text: str) -> str:
    """The text on one line, with a space for each control character, so that no terminal acts on it."""
    return "".join(character if character.isprintable() else " " for character in text)


def tell(line: str) -> None:
    """Progress, on standard error. A terminal or pipe that has gone must not cost a measurement."""
    try:
        click.echo(line, err=True)
    except OSError:
        # Otherwise Python tries the line again at exit, and changes the exit status.
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115 - it lasts as long as the process
