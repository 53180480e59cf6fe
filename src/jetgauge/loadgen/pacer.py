"""Keeping a GPU busy for a chosen share of the time whatever its speed, and finding the share for a power.

Each period, the target earns credit in seconds of GPU time and one batch of steps spends it. The GPU's own
timers then say what the batch really cost, which corrects both the credit and the next batch's size.
"""

from __future__ import annotations

import math
import time
from collections import deque
from typing import Callable, NamedTuple, Protocol

from jetgauge.loadgen.driver import PERIOD_SECONDS, Tally

_IN_FLIGHT = 2  # one runs while the host prepares the next
_FULL_BATCH_SECONDS = 0.05  # at 100% there are no gaps to spread, so the host can wake less often
_MAX_CREDIT_SECONDS = 0.1  # after a stall, catch up by no more than this
_MIN_POLL_SECONDS = 0.0005
_MAX_GROWTH = 8  # from one batch to the next, so that a wrong estimate cannot queue much

SETTLE_SECONDS = 5.0
_SENSOR_LAG_SECONDS = 0.3  # a time constant: NVML averages over 1 s, and a Jetson settles in 1.5 s
_FIRST_DUTY, _FIRST_SECONDS = 0.3, 0.5  # a first probe, for the sensor to respond to
_READING_SECONDS = 1.2  # by then a reading is new, even if its value is not
_LEAST_RISE = 0.1  # over idle, as a share of the target, so that noise is not taken for a response
_GAIN, _LEAST_GAIN = 0.95, 0.15
_HOLD_SECONDS = 0.75  # between adjustments, however often the board is read


class Batch(Protocol):
    def is_done(self) -> bool: ...

    def wait(self, poll_seconds: float) -> Tally:
        """Return once the batch has run, looking this often."""


class Queue(Protocol):
    size: str

    def submit(self, steps: int) -> Batch:
        """Start this many steps of the workload, after those already submitted."""

    def verify(self) -> int:
        """The errors in whatever the last batch left unchecked."""


class _Submitted(NamedTuple):
    batch: Batch
    expected_seconds: float


class Pacer:
    def __init__(
        self,
        queue: Queue,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.tally = Tally()
        self.size = queue.size
        self._queue, self._clock, self._sleep = queue, clock, sleep
        self._submitted: deque[_Submitted] = deque()
        self._step_seconds = 0.0  # until the first has been timed
        self._most_steps = 1
        self._credit_seconds = 0.0
        self._credited_until = clock()

    def advance(self, duty: float, seconds_left: float) -> None:
        deadline = self._clock() + seconds_left
        while self._submitted and (len(self._submitted) >= _IN_FLIGHT or self._submitted[0].batch.is_done()):
            self._collect()
        if duty >= 1:
            self._keep_queue_full(deadline)
        else:
            self._run_one_period(duty, deadline)

    def drain(self) -> None:
        while self._submitted:
            self._collect()

    def verify(self) -> None:
        self.tally.errors += self._queue.verify()

    def _keep_queue_full(self, deadline: float) -> None:
        room = deadline - self._clock() - self._queued_seconds()
        if room > 0:
            self._submit(room, at_least=1)
        elif self._submitted:
            self._collect()
        self._credit_seconds, self._credited_until = 0.0, self._clock()

    def _run_one_period(self, duty: float, deadline: float) -> None:
        now, on_schedule = self._clock(), self._credited_until + PERIOD_SECONDS
        period_end = min(on_schedule if on_schedule > now else now + PERIOD_SECONDS, deadline)
        if duty > 0:
            earned = duty * (period_end - self._credited_until)
            most = _MAX_CREDIT_SECONDS + _IN_FLIGHT * self._step_seconds
            self._credit_seconds = min(self._credit_seconds + earned, most)
            self._submit(self._credit_seconds, at_least=0)
        else:
            self._credit_seconds, self._most_steps = 0.0, 1  # a resting GPU lowers its clock
        self._credited_until = period_end
        self._sleep(max(0.0, period_end - self._clock()))

    def _submit(self, seconds: float, at_least: int) -> None:
        steps = 1
        if self._step_seconds:
            full_batch = max(1, round(_FULL_BATCH_SECONDS / self._step_seconds))
            steps = max(at_least, min(round(seconds / self._step_seconds), full_batch, self._most_steps))
        if steps:
            expected = steps * self._step_seconds
            self._submitted.append(_Submitted(self._queue.submit(steps), expected))
            self._credit_seconds -= expected

    def _queued_seconds(self) -> float:
        return sum(submitted.expected_seconds for submitted in self._submitted)

    def _collect(self) -> None:
        batch, expected_seconds = self._submitted.popleft()
        done = batch.wait(max(min(self._queued_seconds(), _FULL_BATCH_SECONDS) / 2, _MIN_POLL_SECONDS))
        self._credit_seconds += expected_seconds - done.busy_seconds
        self._step_seconds = done.busy_seconds / done.steps
        self._most_steps = done.steps * _MAX_GROWTH
        self.tally += done


class WorkPacer(Pacer):
    """Takes the duty as a share of the most work, not of the time, so a slower clock is busy for longer.

    A Jetson's governor moves the clock until the GPU is about 70% busy. A fixed busy time thus drives it to
    its floor or its ceiling, and gives none of the powers between; a fixed rate of work lets it settle.
    """

    _quickest_step_seconds = math.inf

    def advance(self, duty: float, seconds_left: float) -> None:
        if self._step_seconds:
            self._quickest_step_seconds = min(self._quickest_step_seconds, self._step_seconds)
            duty *= self._step_seconds / self._quickest_step_seconds
        super().advance(duty, seconds_left)


class PowerLoop:
    """Compares each reading with the duty as the sensor has seen it so far, so as not to overshoot."""

    def __init__(self, idle_watts: float) -> None:
        self._idle_watts = idle_watts
        self._duty = _FIRST_DUTY
        self._sensed_duty = 0.0
        self._seconds = self._read_at = 0.0
        self._held_until = _FIRST_SECONDS
        self._gain, self._last_error = _GAIN, 0.0
        self._last_watts: float | None = None

    def duty(self, target_watts: float, watts: float, elapsed_seconds: float) -> float:
        """The duty to use next, given the time for which the last one was used."""
        self._seconds += elapsed_seconds
        caught_up = 1 - math.exp(-elapsed_seconds / _SENSOR_LAG_SECONDS)
        self._sensed_duty += (self._duty - self._sensed_duty) * caught_up
        # Acting on one reading again and again would overshoot.
        if watts != self._last_watts or self._seconds - self._read_at > _READING_SECONDS:
            self._last_watts, self._read_at = watts, self._seconds
            if self._seconds >= self._held_until:
                self._held_until = self._seconds + _HOLD_SECONDS
                self._adjust(target_watts, watts)
        return self._duty

    def _adjust(self, target_watts: float, watts: float) -> None:
        # The idle figure may have been read while the board was still busy.
        self._idle_watts = min(self._idle_watts, 0.9 * watts, 0.9 * target_watts)
        watts_per_duty = max(watts - self._idle_watts, _LEAST_RISE * target_watts) / max(
            self._sensed_duty, 0.05
        )
        error = target_watts - watts
        # Where a governor raises the clock, power climbs far more steeply than on average: swing less.
        if error * self._last_error < 0 and abs(error) > max(
            0.7 * abs(self._last_error), 0.05 * target_watts
        ):
            self._gain = max(0.6 * self._gain, _LEAST_GAIN)
        self._last_error = error
        self._duty = min(max(self._sensed_duty + self._gain * error / watts_per_duty, 0.0), 1.0)
