"""Doing something at a steady pace until told to stop, and waiting for something to happen."""

from __future__ import annotations

import os
import select
import threading
import time
from typing import Callable


class Ticker(threading.Thread):
    """Calls `tick` on its own thread. `tick` returns the seconds from its start to the next call."""

    def __init__(
        self, name: str, tick: Callable[[], float], finish: Callable[[], None] | None = None
    ) -> None:
        super().__init__(name=f"jetgauge-{name}", daemon=True)
        self._tick, self._finish = tick, finish
        # Not an Event: before Python 3.11 its timeout follows the wall clock, which NTP steps after boot.
        self._wake, waker = os.pipe()
        self._waker = os.fdopen(waker, "wb", buffering=0)

    def run(self) -> None:
        alarm = select.poll()
        alarm.register(self._wake)
        due = time.monotonic()
        try:
            while True:
                due += self._tick()
                now = time.monotonic()
                due = max(due, now)  # after a delay, do not hurry to catch up
                if alarm.poll((due - now) * 1000):
                    if not os.read(self._wake, 64):
                        return
                    due = time.monotonic()
        finally:
            os.close(self._wake)
            if self._finish:
                self._finish()

    def hurry(self) -> None:
        """Have the next call now."""
        self._waker.write(b".")

    def stop(self) -> None:
        self._waker.close()


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Whether it came to hold within that time."""
    deadline = time.monotonic() + seconds
    while not (holds := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds
