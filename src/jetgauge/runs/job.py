"""A load that another jetgauge directs, over standard input and output: the messages, and the job's side.

    director                 job
    Order            →
                     ←       Status, every two seconds from here on; `ready` once it could start
    GO               →
                     ←       Status, with the new rows
    STOP, if at all  →
                     ←       Result, or at any time Refusal

The job stops when its input ends or falls silent, so it does not outlast its director.
"""

import math
import os
import select
import threading
import time
from pathlib import Path
from typing import BinaryIO, List, Optional, Union

import msgspec

from jetgauge.loadgen.profile import Order
from jetgauge.loadgen.result import PhaseResult
from jetgauge.loadgen.runner import Progress, open_load
from jetgauge.model import quantities as q
from jetgauge.runs.load import name_the_board, run_load, sampler_for
from jetgauge.runs.run import Run
from jetgauge.runs.saved import packed
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.ticker import Ticker, wait_until
from jetgauge.traces.recorder import Recorder

GO, STOP, STILL_HERE = b"g", b"s", b"."
STATUS_SECONDS = 2.0
_ORPHANED_SECONDS = 60.0
_LAST_SECONDS = 30.0


class Status(msgspec.Struct, tag=True, omit_defaults=True):
    ready: bool = False
    seconds: float = 0.0  # of the load so far
    phase: Optional[str] = None
    watts: Optional[float] = None
    celsius: Optional[float] = None
    is_throttled: bool = False
    finished: List[PhaseResult] = []  # since the last status
    rows: msgspec.Raw = msgspec.Raw(b"null")  # likewise, as a packed run


class Result(msgspec.Struct, tag=True):
    run: msgspec.Raw  # packed


class Refusal(msgspec.Struct, tag=True):
    cause: str
    fix: str


Message = Union[Status, Result, Refusal]


def work(orders: int, output: BinaryIO, stop: threading.Event) -> None:
    """Do as the descriptor `orders` says, and write each message as a line."""
    text = b""
    while b"\n" not in text:
        if not (more := _next_from(orders)):
            return
        text += more
    line, _, commands = text.partition(b"\n")
    order, go = msgspec.json.decode(line, type=Order), threading.Event()
    threading.Thread(target=_obey, args=(orders, commands, go, stop), daemon=True).start()
    reporter = _Reporter(Path(order.root), output)
    ticker = Ticker("status", reporter.report)
    ticker.start()
    try:
        last: Message = Result(msgspec.Raw(packed(_load(order, reporter, ticker, go, stop))))
    except JetgaugeError as error:
        last = Refusal(error.cause, error.fix)
    ticker.stop()
    ticker.join()
    reporter.send(last)


def _next_from(orders: int) -> bytes:
    try:
        return os.read(orders, 1 << 16) if select.select([orders], [], [], _ORPHANED_SECONDS)[0] else b""
    except OSError:
        return b""


def _obey(orders: int, commands: bytes, go: threading.Event, stop: threading.Event) -> None:
    while STOP not in commands:
        if GO in commands:
            go.set()
        commands = _next_from(orders) or STOP
    stop.set()
    time.sleep(_LAST_SECONDS)
    os._exit(1)  # the load is stuck in a driver, and nobody may be left to end it


class _Reporter:
    def __init__(self, root: Path, output: BinaryIO) -> None:
        self._root, self._output = root, output
        self.is_ready, self.progress = False, Progress()
        self._recorder: Optional[Recorder] = None
        self._phases_sent, self._sent_until = 0, 0.0

    def follow(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def send(self, message: Message) -> None:
        self._output.write(msgspec.json.encode(message) + b"\n")
        self._output.flush()

    def report(self) -> float:
        progress = self.progress
        with progress.lock:
            status = Status(self.is_ready, progress.seconds, finished=progress.finished[self._phases_sent :])
            if run := progress.current:
                status.phase, status.watts, status.is_throttled = run.phase.label, run.watts, run.is_throttled
                status.celsius = q.HOTTEST.of(run.reading, None)
        self._phases_sent += len(status.finished)
        if self._recorder and (until := self._recorder.complete_seconds) > self._sent_until:
            rows, self._sent_until = Run(self._recorder.part(self._sent_until, until)), until
            name_the_board(rows, self._root)
            status.rows = msgspec.Raw(packed(rows))
        self.send(status)
        return STATUS_SECONDS


def _load(
    order: Order, reporter: _Reporter, ticker: Ticker, go: threading.Event, stop: threading.Event
) -> Run:
    root = Path(order.root)
    with sampler_for(order) as sampler:  # noqa: SIM117
        with open_load(order.profile(), sampler, demo=order.demo, stop=stop, gpu=order.gpu) as load:
            reporter.is_ready = True
            ticker.hurry()
            wait_until(lambda: go.is_set() or stop.is_set(), math.inf)
            run, _ = run_load(
                load,
                sampler,
                stop,
                reporter.progress,
                ambient_celsius=order.ambient_celsius,
                on_start=reporter.follow,
            )
    name_the_board(run, root)
    return run
