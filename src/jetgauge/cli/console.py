"""The terminal's side of every command: what it prints, and the signals that it gets."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import click

from jetgauge.support.text import printable


class _Lossy(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def prepare_streams() -> None:
    """Standard error is for progress. A terminal or pipe that has gone must not cost a measurement."""
    if sys.stderr is sys.__stderr__:
        raw = _Lossy(2, "w", closefd=False) if sys.stderr else _Lossy(os.devnull, "w")
        encoding = sys.stderr.encoding if sys.stderr else None
        sys.stderr = io.TextIOWrapper(raw, encoding, "replace", write_through=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def show(text: str) -> None:
    """A result, on standard output. Whatever went into it, no terminal acts on it."""
    click.echo(_harmless(text))


def tell(text: str) -> None:
    """Progress or a remark, on standard error."""
    click.echo(_harmless(text), err=True)


def show_json(value: object, *, indent: int = 2) -> None:
    click.echo(json_bytes(value, indent), nl=False)


def json_bytes(value: object, indent: int = 2) -> bytes:
    import msgspec

    return msgspec.json.format(msgspec.json.encode(value), indent=indent or -1) + b"\n"


def _harmless(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


class Signals(NamedTuple):
    caught: list[int]  # grows as they come
    stop: threading.Event  # set by the first. Poll it: its `wait` holds a lock that the handler needs
    descriptor: int  # receives each one's number, for `select`


@contextmanager
def catching_signals(
    react: Callable[[int], None] = lambda number: None, *, also: Iterable[int] = ()
) -> Iterator[Signals]:
    """An interruption, a termination or a hang-up is noted, and `react` is called, instead of ending us."""
    numbers = [signal.SIGINT, signal.SIGTERM, *also]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    reader, writer = os.pipe()
    signals = Signals([], threading.Event(), reader)

    def handle(number: int, _frame: object) -> None:
        signals.caught.append(number)
        if len(signals.caught) == 1:
            signals.stop.set()
        react(number)

    with ExitStack() as undo:
        undo.callback(os.close, reader)
        undo.callback(os.close, writer)
        os.set_blocking(writer, False)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False))
        for number in numbers:
            undo.callback(signal.signal, number, signal.signal(number, handle))
        yield signals


def end_at_the_next(number: int) -> None:
    """For a load, which must be stoppable even if it hangs. But a closing terminal may hang up twice."""
    if number != signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)
