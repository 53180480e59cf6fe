"""What the runner asks of anything that makes load: the GPU, the simulated board, or nothing at all."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Callable, Protocol

from jetgauge.loadgen.catalog import Kind

# Short, so that the load is even over any second. A card samples its power every 0.1 s and reports the mean
# of ten. With this period those ten fall evenly across a burst; with a round one they all hit the same part
# of it, and an H100's readings swing by 6%.
PERIOD_SECONDS = 0.1 / 4.7

_LAUNCH_BOUND_RATIO = 0.35  # how busy tiny launches leave the simulated GPU


@dataclass
class Tally:
    """Completed work."""

    steps: int = 0
    busy_seconds: float = 0.0
    operations: float = 0.0
    bytes_moved: float = 0.0
    errors: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.steps + other.steps,
            self.busy_seconds + other.busy_seconds,
            self.operations + other.operations,
            self.bytes_moved + other.bytes_moved,
            self.errors + other.errors,
        )


class Driver(Protocol):
    """Makes one phase's load."""

    @property
    def tally(self) -> Tally | None:
        """None where no real work is done."""

    @property
    def size(self) -> str | None: ...

    def advance(self, duty: float, seconds_left: float) -> None:
        """Keep the GPU busy for this share of about one period."""

    def drain(self) -> None:
        """Wait for the work that is under way."""

    def verify(self) -> None:
        """Count the errors in whatever is still unchecked."""


class Resting:
    tally: Tally | None = None
    size: str | None = None

    def advance(self, duty: float, seconds_left: float) -> None:
        time.sleep(min(seconds_left, 2 * PERIOD_SECONDS))

    def drain(self) -> None:
        """Nothing is ever under way."""

    def verify(self) -> None:
        """Nothing was computed."""


class Simulating(Resting):
    def __init__(self, kind: Kind, set_demand: Callable[..., None]) -> None:
        self._kind = kind
        self._set_demand = set_demand
        self._duty: float | None = None

    def advance(self, duty: float, seconds_left: float) -> None:
        self._demand(round(duty if self._kind.keeps_gpu_busy else duty * _LAUNCH_BOUND_RATIO, 3))
        super().advance(duty, seconds_left)

    def drain(self) -> None:
        self._demand(0.0)

    def _demand(self, duty: float) -> None:
        if duty != self._duty:
            self._set_demand(gpu_ratio=duty, memory_ratio=duty * self._kind.demo_memory_ratio)
            self._duty = duty
