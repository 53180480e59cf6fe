"""Drawing runs' plots in other processes, while this one fetches the next run and writes the files.

Loading matplotlib and drawing take most of the time of saving a run, and hold Python's lock throughout.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Callable

from jetgauge.model import quantities as q
from jetgauge.model.trace import Trace
from jetgauge.runs.run import Run

WORTH_IT_FROM = 5  # plots. For fewer, the processes do not repay their start and their memory
_MOST_PROCESSES = 4  # each takes about 100 MB
_DRAWN = (q.GPU_UTILIZATION, q.GPU_FREQUENCY, q.GPU_FREQUENCY_MAX)


class Drawers:
    """The processes are forks, so make them before any thread. They end when this one does, and no sooner."""

    def __init__(self, *, several: bool) -> None:
        self.count = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES) if several else 1
        context = multiprocessing.get_context("fork")
        self._connections: list[Connection] = []
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        self._processes = []
        for _ in range(self.count):
            ours, theirs = context.Pipe()
            self._connections.append(ours)
            self._idle.put(ours)
            self._processes.append(context.Process(target=_draw_each, args=(theirs, self._connections)))
            self._processes[-1].start()
            theirs.close()
        self._drawing_here = threading.Lock()
        self._has_ended = False
        self._threads = ThreadPoolExecutor(self.count)

    def __enter__(self) -> Drawers:
        return self

    def __exit__(self, *exception: object) -> None:
        self._has_ended = True
        for process in self._processes:
            process.kill()
            process.join()
        self._threads.shutdown()
        for connection in self._connections:
            connection.close()

    def start(self, trace: Trace) -> Callable[[], bytes]:
        """Return the function that waits for the plot that goes beside a CSV."""
        bare = replace(trace, series={each: trace[each] for each in _DRAWN}, extra={})
        return self._threads.submit(self._draw, "trace_png", bare).result

    def start_details(self, run: Run, title: str) -> Callable[[], bytes]:
        """The same for a report's."""
        return self._threads.submit(self._draw, "details_png", run, title).result

    def _draw(self, function: str, *arguments: object) -> bytes:
        """By its name, so that this process need not load matplotlib."""
        connection = self._idle.get()
        try:
            connection.send((function, arguments))
            return connection.recv_bytes()
        except (EOFError, OSError):  # it was killed, as when memory runs out
            if self._has_ended:
                raise
            from jetgauge.views import plots

            with self._drawing_here:
                picture: bytes = getattr(plots, function)(*arguments)
            return picture
        finally:
            self._idle.put(connection)


def _draw_each(connection: Connection, parents: list[Connection]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the parent answers them
        signal.signal(number, signal.SIG_IGN)
    for each in parents:
        each.close()
    from jetgauge.views import plots

    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            connection.send_bytes(getattr(plots, function)(*arguments))
