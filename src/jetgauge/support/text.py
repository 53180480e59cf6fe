"""Other people's words made safe to show, and sentences from parts that may be unknown."""

from __future__ import annotations

import os
import re


def printable(text: str) -> str:
    """The text on one line, with a space for each control character, so that no terminal acts on it."""
    return "".join(character if character.isprintable() else " " for character in text)


def readable(name: str | os.PathLike[str]) -> str:
    """A path or an argument as Unicode. To Linux they are bytes, which need not be UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def say(before: str, figure: str | None, after: str = "") -> str:
    return before + figure + after if figure else ""


def joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def natural_order(name: str) -> str:
    """A sort key by which orin-2 comes before orin-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def without_terminal_codes(text: str) -> str:
    """Such as the colours that `script` and `grep --color` leave."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)


def last_line(output: bytes) -> str:
    return printable("".join(output.decode(errors="replace").strip().splitlines()[-1:])).strip()[:300]
