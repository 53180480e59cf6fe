"""Drawing runs' plots in other processes, while this one fetches the next run and writes the files.

Loading matplotlib and drawing take most of a short export's time, and hold Python's lock throughout.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Callable

from jetgauge.model import quantities as q
from jetgauge.model.trace import Trace
from jetgauge.support.errors import JetgaugeError

_MOST_PROCESSES = 4  # each takes about 100 MB
_DRAWN = (q.GPU_UTILIZATION, q.GPU_FREQUENCY, q.GPU_FREQUENCY_MAX)


class Drawers:
    """The processes end when this one does, however it ends."""

    def __init__(self, *, several: bool) -> None:
        self.count = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES) if several else 1
        context = multiprocessing.get_context("fork")
        self._connections: list[Connection] = []
        self._started = 0
        self._plots: dict[int, bytes] = {}  # by their numbers, until they are asked for
        self._drawing: dict[Connection, int] = {}
        self._processes = []
        for _ in range(self.count):
            ours, theirs = context.Pipe()
            self._connections.append(ours)
            self._processes.append(context.Process(target=_draw_each, args=(theirs, self._connections)))
            self._processes[-1].start()
            theirs.close()

    def __enter__(self) -> Drawers:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes:
            process.kill()
            process.join()
        for connection in self._connections:
            connection.close()

    def start(self, trace: Trace) -> Callable[[], bytes]:
        """Return the function that waits for the plot."""
        number, self._started = self._started, self._started + 1
        connection = self._connections[number % self.count]
        self._collect(connection)
        bare = replace(trace, series={each: trace[each] for each in _DRAWN}, extra={})
        with suppress(OSError):
            connection.send(bare)
            self._drawing[connection] = number

        def plot() -> bytes:
            if number not in self._plots:
                self._collect(connection)
            if number not in self._plots:
                fix = "If memory ran out, export with a longer --step."
                raise JetgaugeError("The process that draws the plot has ended.", fix)
            return self._plots.pop(number)

        return plot

    def _collect(self, connection: Connection) -> None:
        if (number := self._drawing.pop(connection, None)) is not None:
            with suppress(EOFError, OSError):
                self._plots[number] = connection.recv_bytes()


def _draw_each(connection: Connection, parents: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers it
    for each in parents:
        each.close()
    from jetgauge.views.plots import trace_png

    with suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(trace_png(connection.recv()))
