"""The last ten minutes of a machine: a Reading for each second, packed, and without its processes."""

from __future__ import annotations

import threading
import time
import zlib
from collections import deque
from typing import Callable, Iterator, List, NamedTuple, Tuple

import msgspec

from jetgauge.model.reading import Reading
from jetgauge.support.ticker import Ticker

KEPT_SECONDS = 600

_BLOCK_READINGS = 20  # packed together, since each is much like the one before it


def _seconds_since_boot() -> float:
    """Unlike the monotonic clock, it runs on while the machine is suspended. NTP does not step it."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class _Packed(NamedTuple):
    last_second: int
    data: bytes


class Excerpt(NamedTuple):
    """A part of the history, as it is kept."""

    blocks: List[bytes]
    loose: List[bytes]

    def readings(self) -> Iterator[tuple[int, Reading]]:
        """Each with its second."""
        for block in self.blocks:
            yield from msgspec.msgpack.decode(zlib.decompress(block), type=List[Tuple[int, Reading]])
        for data in self.loose:
            yield msgspec.msgpack.decode(data, type=Tuple[int, Reading])


class History:
    """Takes Readings from entry until exit. Seconds count from its start, and a missed one stays missed."""

    def __init__(self, now: Callable[[], Reading], clock: Callable[[], float] = _seconds_since_boot) -> None:
        self._now, self._clock, self._began = now, clock, clock()
        self._lock = threading.Lock()
        self._blocks: deque[_Packed] = deque()
        self._loose: list[_Packed] = []  # single Readings, newer than every block
        self._newest = -1
        self.started_at = time.time()  # tells these seconds from those of an earlier exporter
        self.gpus: set[str] = set()  # every index that was seen
        self.take()

    def __enter__(self) -> History:
        self._ticker = Ticker("history", self.take)
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ticker.stop()

    def take(self) -> float:
        """Keep a Reading for the nearest second, unless it has one. Return the time until the next."""
        with self._lock:
            elapsed = self._elapsed()
            second = round(elapsed)
            if second > self._newest:
                reading = msgspec.structs.replace(self._now().aged(second - elapsed), processes=[])
                self._keep(second, reading)
            return second + 1 - elapsed

    def newest_second(self) -> int:
        if self._elapsed() > self._newest + 1.5:  # just after a suspension, which the ticker sleeps through
            self.take()
        return self._newest

    def after(self, second: int) -> Excerpt:
        """All that is newer than this second, and perhaps a little more."""
        with self._lock:
            parts = self._blocks, self._loose
            return Excerpt(*([each.data for each in part if each.last_second > second] for part in parts))

    def _elapsed(self) -> float:
        return self._clock() - self._began

    def _keep(self, second: int, reading: Reading) -> None:
        self._loose.append(_Packed(second, msgspec.msgpack.encode((second, reading))))
        self._newest = second
        self.gpus.update(reading.gpus)
        if len(self._loose) == _BLOCK_READINGS:
            block = msgspec.msgpack.encode([msgspec.Raw(each.data) for each in self._loose])
            packer = zlib.compressobj(level=1, memLevel=5)  # malloc would keep the usual, larger tables
            self._blocks.append(_Packed(second, packer.compress(block) + packer.flush()))
            self._loose = []
            while self._blocks[0].last_second < second - KEPT_SECONDS:
                self._blocks.popleft()
