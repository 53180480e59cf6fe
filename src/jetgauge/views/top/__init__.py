"""Showing a view: live on a terminal, or once into a pipe."""

from __future__ import annotations

import os
import re
import select
import signal
import sys
import termios
import time
import tty
from contextlib import contextmanager
from typing import Callable, Dict, Iterator, Protocol

from rich.console import Console

from jetgauge.views.top.drawing import Line, fitted

_PIPE_WIDTH = 200
_KEYS = re.compile(r"\x1b[\[O][0-9;]*.|.", re.DOTALL)  # an escape sequence is one key
SIGNALS = (signal.SIGQUIT, signal.SIGWINCH, signal.SIGTSTP)  # that a view needs besides the usual ones
_PASSING = {signal.SIGWINCH, signal.SIGTSTP}


class View(Protocol):
    def tick(self) -> None:
        """Take in the latest data. This never waits for a board."""

    def press(self, key: str) -> None: ...

    def frame(self, console: Console) -> list[Line]:
        """The lines of a whole screen. What does not fit the console's size is cut off."""


def is_interactive() -> bool:
    """FORCE_COLOR makes rich take a pipe for a terminal, but a pipe must still end."""
    return sys.stdout.isatty() and Console().is_interactive


class _Painter(Dict[str, str]):
    """By style, a template with the codes that rich would send to this terminal for it."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def __missing__(self, style: str) -> str:
        with self._console.capture() as capture:
            self._console.print("%s", style=style or None, end="", soft_wrap=True, highlight=False)
        self[style] = capture.get()
        return self[style]

    def paint(self, line: Line) -> str:
        return "".join([self[style] % text for text, style in line.spans if text])


def print_once(page: Callable[[Console], list[Line]]) -> None:
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    painter, width = _Painter(console), console.width
    lines = (fitted(line, min(line.cells, width)) for line in page(console))
    print("\n".join(painter.paint(line).rstrip() for line in lines), flush=True)


def watch(view: View, interval_seconds: float, signals: int) -> None:
    """Redraw at each interval, key and resize, until q or a signal to end.

    `signals` is a descriptor that receives each signal's number, so that none interrupts a frame.
    """
    console = Console()
    painter = _Painter(console)
    while True:
        with _single_keys() as keyboard, console.screen():
            next_tick, caught = time.monotonic(), b""
            shown: list[Line] = []
            while signal.SIGTSTP not in caught:
                if (late := time.monotonic() - next_tick) >= 0:
                    view.tick()
                    next_tick += (late // interval_seconds + 1) * interval_seconds
                if not shown:
                    console.size = Console().size  # rich would ask the terminal at each use
                shown = _draw(console, painter, view.frame(console), shown)
                wait = max(next_tick - time.monotonic(), 0)
                ready = select.select([signals, *keyboard], [], [], wait)[0]
                caught = os.read(signals, 64) if signals in ready else b""
                keys = _read_keys() if set(keyboard) & set(ready) else []
                if set(caught) - _PASSING or {"q", "Q"}.intersection(keys):
                    return
                if ready:  # the screen may have a new size, or another program's words on it
                    shown = []
                for key in keys:
                    view.press(key)
        os.kill(os.getpid(), signal.SIGSTOP)  # Ctrl-Z, now that the shell has its screen back


def _draw(console: Console, painter: _Painter, lines: list[Line], shown: list[Line]) -> list[Line]:
    """Write the lines that have changed, in one go."""
    width, height = console.size
    lines = [*lines[:height], *[Line()] * (height - len(lines))]
    changes = [
        f"\x1b[{row + 1};1H{painter.paint(line if line.cells == width else fitted(line, width))}"
        for row, line in enumerate(lines)
        if not shown or line != shown[row]
    ]
    sys.stdout.write("".join(changes))
    sys.stdout.flush()
    return lines


def _read_keys() -> list[str]:
    typed = os.read(sys.stdin.fileno(), 1024).decode(errors="ignore")
    return _KEYS.findall(typed or "q")  # nothing at all: the terminal is gone


@contextmanager
def _single_keys() -> Iterator[list[int]]:
    """Yield the keyboard's descriptor, if there is one, set to pass keys at once and unechoed."""
    if not sys.stdin.isatty():
        yield []
        return
    settings = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        yield [sys.stdin.fileno()]
    finally:
        if sys.stdin.isatty():  # not after a hang-up
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, settings)
