"""One load on many boards or cards at once. Each has a thread of its own here, and fails by itself."""

from __future__ import annotations

import enum
import math
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterator, Sequence

import msgspec
import numpy as np

from jetgauge.loadgen.channel import Channel
from jetgauge.loadgen.phase import judge_phase
from jetgauge.loadgen.profile import Order, Profile
from jetgauge.loadgen.result import (
    HUNG,
    INTERRUPTED,
    KILLED,
    NOT_READY,
    RESTARTED,
    Failure,
    LoadAbortedError,
    LoadResult,
    PhaseResult,
)
from jetgauge.loadgen.runner import first_throttling
from jetgauge.model import quantities as q
from jetgauge.model.trace import Subject, Trace
from jetgauge.runs import job, saved
from jetgauge.runs.job import Refusal, Result, Status
from jetgauge.runs.load import Loaded
from jetgauge.runs.run import Run
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.ticker import wait_until
from jetgauge.traces.events import events_of_columns

PREPARING_TIMEOUTS = 6  # a board's first load compiles its kernels
_POLL_SECONDS = 0.2
_ASK_AGAIN_SECONDS, _ASK_FOR_SECONDS = 3.0, 300.0  # a lost board, which may be rebooting
_LAST_SECONDS = {True: 10.0, False: 2.0}  # for a job to answer a stop, by whether its load had begun
_MESSAGES = msgspec.json.Decoder(job.Message)


class Stage(enum.Enum):
    CHECKING = "checking"
    READY = "ready"
    LOADING = "loading"
    LOST = "lost"  # it has failed, and may yet say why
    ENDED = "ended"


class Member:
    """A board or a card. Other threads may read its public attributes."""

    def __init__(
        self, name: str, channel: Channel, order: Order, *, is_board: bool, earlier: Loaded | None = None
    ) -> None:
        """A board that restarted or hung in an `earlier` try is not cleared of that by another."""
        failures = earlier.result.failures if earlier else []
        self._faults = [
            f"An earlier try ended {each.reason}: {each.detail}"
            for each in failures
            if each.reason in (RESTARTED, HUNG)
        ]
        self.name, self.channel, self._order, self._is_board = name, channel, order, is_board
        self.stage, self.status, self.has_begun = Stage.CHECKING, Status(), False
        self.failure: Failure | None = None
        self._result: Run | None = None
        self._was_stopped = False
        self._phases: list[PhaseResult] = []
        self._rows = tempfile.SpooledTemporaryFile(1 << 18)  # noqa: SIM115 - until its run is made
        self._lock = threading.Lock()

    def attend(self, go: threading.Event, stop: threading.Event, timeout_seconds: float) -> None:
        try:
            self.channel.open()
            self.channel.send(msgspec.json.encode(self._order) + b"\n")
            is_silent = self._follow(go, stop, timeout_seconds)
            if not (self._result or self.failure):
                self._find_cause(is_silent)
        except LoadAbortedError as error:
            self.failure = error.failure
        except Exception as error:  # whatever one board does to us, the others go on
            self.failure = Failure(KILLED, f"Its job could not be followed: {error}.")
        finally:
            try:
                self.channel.close()
            finally:
                self.stage = Stage.ENDED

    def _follow(self, go: threading.Event, stop: threading.Event, timeout_seconds: float) -> bool:
        """Until its last message, or the end of the line. True if it stopped making progress instead."""
        unread, stalled_seconds, looked = bytearray(), 0.0, time.monotonic()
        while (data := self.channel.receive(_POLL_SECONDS)) is not None:
            # Only the time in which we looked counts, since this process may be suspended.
            stalled_seconds += min(time.monotonic() - looked, 1.0)
            looked, before = time.monotonic(), self.status
            unread += data
            if b"\n" in data:
                *lines, unread = unread.split(b"\n")
                for line in lines:
                    self._take(bytes(line))
                if self._result or self.failure:
                    self._was_stopped = stop.is_set()
                    return False
                self.channel.send(job.STILL_HERE)
            is_waiting = self.stage is Stage.READY and self.status is not before
            if is_waiting or self.status.seconds > before.seconds or (data and unread):
                stalled_seconds = 0.0
            if stop.is_set():
                self.channel.send(job.STOP)
            elif self.stage is Stage.READY and go.is_set():
                self.channel.send(job.GO)
                self.stage, self.has_begun, stalled_seconds = Stage.LOADING, True, 0.0
            if stalled_seconds > timeout_seconds * (
                PREPARING_TIMEOUTS if self.stage is Stage.CHECKING else 1
            ):
                return True
        return False

    def _take(self, line: bytes) -> None:
        if not line.startswith(b'{"type"'):  # a library's own output
            return
        message = _MESSAGES.decode(line)
        if isinstance(message, Result):
            self._result = saved.unpacked(bytes(message.run))
        elif isinstance(message, Refusal):
            self.failure = Failure(NOT_READY, message.cause, message.fix)
        else:
            with self._lock:
                self.status = message
                self._phases += message.finished
                if (rows := bytes(message.rows)) != b"null":
                    self._rows.write(rows + b"\n")
            if message.ready and self.stage is Stage.CHECKING:
                self.stage = Stage.READY

    def _find_cause(self, is_silent: bool) -> None:
        deadline = time.monotonic() + _ASK_FOR_SECONDS
        while time.monotonic() < deadline:
            try:
                self.failure = self.channel.find_cause(is_silent=is_silent)
            except LoadAbortedError as error:
                self.failure, self.stage = self.failure or error.failure, Stage.LOST
                is_silent = False  # if it answers again and its job still runs, the link was at fault
                time.sleep(_ASK_AGAIN_SECONDS)
            else:
                return

    def conclude(self, profile: Profile) -> Loaded:
        """Its own result, or else the rows and phases that it had sent."""
        with self._lock, self._rows:
            run = self._result or Run(_joined(self._pieces(), simulated=self._order.demo), interrupted=True)
        subject, self._result = run.trace.subject, None
        if self._is_board:
            subject.host = subject.origin = self.name  # new boards all have the same host name
        subject.gpu = subject.gpu or self._order.gpu
        if run.load is None:
            failure = self.failure or Failure(INTERRUPTED, "Stopped, with no answer from it.")
            if self.has_begun:
                when = f"It was last heard of at {self.status.seconds:.0f} of {profile.seconds:g} s."
                failure = Failure(failure.reason, f"{failure.detail} {when}", failure.fix)
            ended = zip(profile.schedule, self._phases)
            wrong = [each for phases in ended for each in judge_phase(*phases, completed=False)]
            run.load = LoadResult(
                profile.name, subject.platform, subject.simulated, False, run.trace.started_at, self._phases,
                [*wrong, failure], [], profile.sha256, first_throttling(self._phases),
            )  # fmt: skip
        elif run.load.interrupted and not self._was_stopped:
            run.load.failures[-1].fix = "That did not come from here: suspect a shutdown, or `docker stop`."
        run.load.notes += self._faults
        run.trace.notes += self._faults
        return Loaded(run, run.load)

    def _pieces(self) -> Iterator[Trace]:
        self._rows.seek(0)
        for line in self._rows:
            with suppress(ValueError, msgspec.DecodeError):  # it becomes a gap
                yield saved.unpacked(line).trace


def _joined(pieces: Iterator[Trace], *, simulated: bool) -> Trace:
    traces = [piece for piece in pieces if len(piece)]
    if not traces:
        return Trace(np.empty(0), np.empty(0), {}, Subject(simulated=simulated))
    start = traces[0].started_at or 0
    trace = Trace(
        np.concatenate([piece.times + ((piece.started_at or 0) - start) for piece in traces]).round(3),
        np.concatenate([piece.lengths for piece in traces]),
        {
            each: np.concatenate([piece[each] for piece in traces])
            for each in q.COLUMNS
            if any(each in piece.series for piece in traces)
        },
        traces[-1].subject,
        start,
    )
    trace.events = events_of_columns(trace)
    return trace


class BurnIn:
    """`check` all the members, and then `run` those that are ready."""

    def __init__(
        self, members: Sequence[Member], profile: Profile, stop: threading.Event, timeout_seconds: float
    ) -> None:
        self.members, self._profile, self._stop = members, profile, stop
        self._go = threading.Event()
        for member in members:
            arguments = (self._go, stop, timeout_seconds)
            threading.Thread(target=member.attend, args=arguments, name=member.name, daemon=True).start()

    def check(self) -> list[Member]:
        """Wait until each is ready or has failed, and return the ready ones."""
        wait_until(
            lambda: self._stop.is_set() or all(each.stage is not Stage.CHECKING for each in self.members),
            math.inf,
        )
        return [member for member in self.members if member.stage is Stage.READY]

    def run(self) -> Iterator[tuple[Member, Loaded]]:
        """Each member, as it ends. One that is lost waits for the others, in case it comes back."""
        self._go.set()
        waiting, stopped_seconds = list(self.members), 0.0
        while waiting:
            are_lost = all(member.stage is Stage.LOST for member in waiting)
            for member in list(waiting):
                if (
                    member.stage is Stage.ENDED
                    or are_lost
                    or stopped_seconds > _LAST_SECONDS[member.has_begun]
                ):
                    waiting.remove(member)
                    member.channel.cut()
                    yield member, member.conclude(self._profile)
            time.sleep(_POLL_SECONDS / 4)
            stopped_seconds += _POLL_SECONDS / 4 * self._stop.is_set()


def earlier_try(csv: Path, order: Order) -> Loaded | None:
    """The run that is saved there, if it is of this very load. The room may have been warmer or cooler."""
    with suppress(JetgaugeError):
        run = saved.open_beside(csv) if csv.is_file() else None
        if run and (load := run.load):
            is_rated = order.ambient_celsius is None or not load.soak or load.soak.ambient_celsius is not None
            if is_rated and (load.profile_sha256, load.simulated) == (order.profile().sha256, order.demo):
                return Loaded(run, load)
    return None
