"""What the kernel source asks of a subsystem, and the drivers' files that several of them read."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from typing import Any, Callable, TypeVar

from jetgauge.model.reading import Clock, Reading
from jetgauge.sources.source import SLOW_SECONDS
from jetgauge.sources.tree import Tree, parse_integer

MIN_HERTZ, MAX_HERTZ = 10**6, 10**10  # outside these, a clock file holds a marker such as 0 or 2^64-1

T = TypeVar("T")

DEVFREQ = "/sys/class/devfreq"


class Subsystem(ABC):
    """Either method may be cut off in a read and called again, so each changes its state last."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._slow: dict[object, tuple[float, Any]] = {}

    def discover(self) -> None:  # noqa: B027 - fixed paths need no search
        """Find the files, and read the slow facts. Called every few seconds, as drivers come and go."""

    @abstractmethod
    def read(self, reading: Reading) -> None:
        """Fill in this subsystem's part of the reading."""

    def slowly(self, read: Callable[[], T], seconds: float = SLOW_SECONDS) -> T:
        """The result of a method that is costly, or whose answer moves slowly, from the last `seconds`."""
        now = time.monotonic()
        if read not in self._slow or now - self._slow[read][0] >= seconds:
            self._slow[read] = now, read()
        result: T = self._slow[read][1]
        return result


def hwmon_devices(tree: Tree) -> list[tuple[str, str | None]]:
    """Folder and driver name of each hardware monitor. Their numbers change from boot to boot."""
    return [(folder, tree.text(f"{folder}/name")) for folder in tree.numbered("/sys/class/hwmon", "hwmon")]


def clock_steps(tree: Tree, folder: str) -> list[float]:
    return tree.constant(f"{folder}/available_frequencies", _steps) or []


def _steps(text: str) -> list[float]:
    return list(filter(None, (parse_integer(word, MIN_HERTZ, MAX_HERTZ) for word in text.split())))


def read_clock(tree: Tree, folder: str, top: float | None) -> Clock:
    return Clock(
        hertz=tree.number(f"{folder}/cur_freq", MIN_HERTZ, MAX_HERTZ),
        min_hertz=tree.number(f"{folder}/min_freq", MIN_HERTZ, MAX_HERTZ),
        max_hertz=tree.number(f"{folder}/max_freq", MIN_HERTZ, MAX_HERTZ),
        top_hertz=top,
    )
