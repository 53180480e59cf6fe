"""The process that works out the live page's figures, and lives only while somebody looks.

Verdicts and GPUMetrics.csv need numpy, which would double the exporter's memory for good. And in another
process, no such work can hold up a scrape. Both ends of the conversation are here.
"""

from __future__ import annotations

import io
import logging
import socket
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, Callable, Iterable, Iterator, List, NamedTuple, Optional, Protocol, Union

import msgspec

from jetgauge.exporter.history import Excerpt, History
from jetgauge.http.server import Request, Response, wanted_format
from jetgauge.model.reading import Process, Reading
from jetgauge.support import python

IDLE_SECONDS = 15.0  # with no question, after which the process ends

_MOST_WAITING = 32  # requests, each of which holds a thread
_GZIPPED_FROM_BYTES = 1000
_GZIP, _IS_GZIPPED = 16 + zlib.MAX_WBITS, ("Content-Encoding", "gzip")
_HUNG_SECONDS = 60.0
_REST_SECONDS = 5.0  # after a failure, so that requests cannot start one process after another

_NOT_READY = Response(
    b"The figures are not ready yet.\n",
    status=HTTPStatus.SERVICE_UNAVAILABLE,
    headers=(("Retry-After", "1"),),
)
_FAILED = Response(
    b"The exporter cannot work out the figures. Its log says why.\n", status=HTTPStatus.INTERNAL_SERVER_ERROR
)

log = logging.getLogger(__name__)


class StateQuestion(msgspec.Struct, frozen=True, tag=True):
    seconds: int  # of history to go with it
    shows_processes: bool


class CsvQuestion(msgspec.Struct, frozen=True, tag=True):
    gpu: str
    all_columns: bool


Question = Union[StateQuestion, CsvQuestion]


class _Message(msgspec.Struct):
    question: Question
    news: Excerpt  # since the message before
    started_at: float
    processes: Optional[List[Process]]  # None where they are withheld


class Answers(Protocol):
    def add(self, readings: Iterable[tuple[int, Reading]]) -> None: ...

    def state(self, seconds: int, started_at: float, processes: list[Process] | None) -> Response: ...

    def csv(self, gpu: str, *, all_columns: bool) -> Response: ...


def answer_the_exporter(answers: Answers) -> None:
    """The analyst's end. Standard input is a socket, and closes when the exporter is done or dead."""
    with suppress(ConnectionError), socket.socket(fileno=0) as link, link.makefile("rb") as reader:
        while True:
            message = _receive(reader, _Message)
            answers.add(message.news.readings())
            if isinstance(question := message.question, StateQuestion):
                response = answers.state(question.seconds, message.started_at, message.processes)
            else:
                response = answers.csv(question.gpu, all_columns=question.all_columns)
            _send(link, _gzipped(response))


def _gzipped(response: Response) -> Response:
    """Large answers that passed through the exporter would leave it larger."""
    if len(response.body) < _GZIPPED_FROM_BYTES:
        return response
    packer = zlib.compressobj(wbits=_GZIP)
    body = packer.compress(response.body) + packer.flush()
    return response._replace(body=body, headers=(*response.headers, _IS_GZIPPED))


def as_accepted(response: Response, request: Request) -> Response:
    """An answer in a form that this client takes."""
    if _IS_GZIPPED not in response.headers or wanted_format(request).gzipped:
        return response
    headers = tuple(header for header in response.headers if header != _IS_GZIPPED)
    return response._replace(body=zlib.decompress(response.body, _GZIP), headers=headers)


class _Answer(NamedTuple):
    second: int
    response: Response


class Analyst:
    """The exporter's end. However many ask, one process answers each question at most once a second."""

    def __init__(self, module: str, history: History, latest: Callable[[], Reading]) -> None:
        """`module` has a `main` that calls `answer_the_exporter`."""
        self._module, self.history, self._latest = module, history, latest
        self._changed = threading.Condition()
        self._open: dict[Question, int] = {}  # each with the second that its answer must reach
        self._answers: dict[Question, _Answer] = {}
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._waiting = 0
        self._failed_at = float("-inf")

    def ask(self, question: Question, patience_seconds: float) -> Response:
        second = self.history.newest_second()

        def is_answered() -> bool:
            return question in self._answers and self._answers[question].second >= second

        with self._changed:
            if not is_answered() and not self._has_failed() and self._waiting < _MOST_WAITING:
                self._pose(question, second)
                self._waiting += 1
                self._changed.wait_for(lambda: is_answered() or self._has_failed(), patience_seconds)
                self._waiting -= 1
            if is_answered():
                return self._answers[question].response
            return _FAILED if self._has_failed() else _NOT_READY

    def close(self) -> None:
        """End the process now, and not only when it is idle."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        if self._thread:
            self._thread.join(2)

    def _has_failed(self) -> bool:
        return time.monotonic() - self._failed_at < _REST_SECONDS

    def _pose(self, question: Question, second: int) -> None:
        if not self._thread:
            thread = threading.Thread(target=self._run, name="jetgauge-analyst", daemon=True)
            thread.start()
            self._thread = thread
        self._open[question] = max(second, self._open.get(question, second))
        self._changed.notify_all()

    def _run(self) -> None:
        try:
            with _started(self._module) as link, link.makefile("rb") as reader:
                self._converse(link, reader)
        except Exception as error:  # whatever it is, the next request may try again
            log.error("The process that works out the live page failed: %s", error)
            with self._changed:
                self._failed_at = time.monotonic()
                self._forget()

    def _converse(self, link: socket.socket, reader: io.BufferedReader) -> None:
        sent_until = -1
        while question := self._next_question():
            second = self.history.newest_second()
            may_see = isinstance(question, StateQuestion) and question.shows_processes
            processes = self._latest().processes if may_see else None
            news = self.history.after(sent_until)
            _send(link, _Message(question, news, self.history.started_at, processes))
            body, content_type, status, headers = _receive(reader, Any)
            sent_until = second
            with self._changed:
                response = Response(body, content_type, HTTPStatus(status), tuple(map(tuple, headers)))
                self._answers[question] = _Answer(second, response)
                if (wanted := self._open.pop(question)) > second:  # asked anew meanwhile, so it queues again
                    self._open[question] = wanted
                self._changed.notify_all()

    def _next_question(self) -> Question | None:
        with self._changed:
            self._changed.wait_for(lambda: self._open or self._is_closed, IDLE_SECONDS)
            if self._open and not self._is_closed:
                return next(iter(self._open))
            self._forget()
            return None

    def _forget(self) -> None:
        self._open, self._answers, self._thread = {}, {}, None
        self._changed.notify_all()


@contextmanager
def _started(module: str) -> Iterator[socket.socket]:
    import subprocess  # an exporter that nobody looks at is spared it

    link, far_end = socket.socketpair()
    with link:
        with far_end:
            process = subprocess.Popen(
                python.command(module, "main"),
                stdin=far_end.fileno(),
                env=python.our_environment(),
                start_new_session=True,  # Ctrl-C is for the exporter
            )
        link.settimeout(_HUNG_SECONDS)
        try:
            yield link
        finally:
            link.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)  # it may be writing a traceback
            process.kill()
            process.wait()


def _send(link: socket.socket, message: object) -> None:
    data = msgspec.msgpack.encode(message)
    link.sendall(len(data).to_bytes(4, "big") + data)


def _receive(reader: io.BufferedReader, kind: Any) -> Any:
    size = int.from_bytes(reader.read(4), "big")
    data = reader.read(size)
    if not size or len(data) < size:
        raise ConnectionError("it has ended")
    return msgspec.msgpack.decode(data, type=kind)
