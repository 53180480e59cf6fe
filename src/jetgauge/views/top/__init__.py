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
from typing import Callable, Iterator, Protocol

from rich.console import Console
from rich.control import Control
from rich.segment import Segment, Segments
from rich.text import Text

from jetgauge.views.top.drawing import fitted

_PIPE_WIDTH = 200
_KEYS = re.compile(r"\x1b[\[O][0-9;]*.|.", re.DOTALL)  # an escape sequence is one key
SIGNALS = (signal.SIGQUIT, signal.SIGWINCH, signal.SIGTSTP)  # that a view needs besides the usual ones
_PASSING = {signal.SIGWINCH, signal.SIGTSTP}


class View(Protocol):
    def tick(self) -> None:
        """Take in the latest data. This never waits for a board."""

    def press(self, key: str) -> None: ...

    def frame(self, console: Console) -> list[Text]:
        """The lines of a whole screen. What does not fit the console's size is cut off."""


def is_interactive() -> bool:
    """FORCE_COLOR makes rich take a pipe for a terminal, but a pipe must still end."""
    return sys.stdout.isatty() and Console().is_interactive


def print_once(page: Callable[[Console], list[Text]]) -> None:
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as capture:
        for line in page(console):
            console.print(line)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), flush=True)


def watch(view: View, interval_seconds: float, signals: int) -> None:
    """Redraw at each interval, key and resize, until q or a signal to end.

    `signals` is a descriptor that receives each signal's number, so that none interrupts a frame.
    """
    console = Console()
    while True:
        with _single_keys() as keyboard, console.screen():
            next_tick, caught = time.monotonic(), b""
            shown: list[Text] = []
            while signal.SIGTSTP not in caught:
                if (late := time.monotonic() - next_tick) >= 0:
                    view.tick()
                    next_tick += (late // interval_seconds + 1) * interval_seconds
                shown = _draw(console, view.frame(console), shown)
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


def _draw(console: Console, lines: list[Text], shown: list[Text]) -> list[Text]:
    """Write the lines that have changed, in one go. Laying them out through rich costs several times more."""
    width, height = console.size
    lines = [fitted(line, width) for line in [*lines, *(Text() for _ in range(height - len(lines)))][:height]]
    segments: list[Segment] = []
    for row, line in enumerate(lines):
        if row >= len(shown) or line != shown[row] or line.style != shown[row].style:
            segments += [Control.move_to(0, row).segment, *Text.assemble(line).render(console)]
    console.print(Segments(segments), end="", crop=False)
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
