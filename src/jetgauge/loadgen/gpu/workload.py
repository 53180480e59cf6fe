"""What every GPU workload has in common, and running one in timed, verified batches."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from contextlib import contextmanager
from typing import Any, Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from jetgauge.loadgen.catalog import Kind
from jetgauge.loadgen.driver import Tally
from jetgauge.loadgen.gpu.cuda import THREADS, VECTOR_BYTES, Buffer, Device
from jetgauge.loadgen.result import GPU_ERROR, LoadAbortedError
from jetgauge.loadgen.safety import MIB
from jetgauge.support.errors import JetgaugeError

HANG_SECONDS = 10.0  # twice the Jetson driver's watchdog
_QUICK_POLL_SECONDS = 0.0005

STEP_SECONDS = 0.01  # long enough to be efficient, short enough to pace and to stop
_MAX_GROWTH = 64  # from one trial to the next, in case a small size flattered the GPU
_KEPT_BANDWIDTH = 0.9

Words = NDArray[np.uint32]
_MULTIPLIERS = np.array([0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F, 0x165667B1], np.uint32)


class Workload(ABC):
    """A workload runs in steps of a few milliseconds at most, and each one's result is checked on the GPU."""

    uses_blas = False
    size: str  # for the summary
    operations = 0.0  # of one step
    bytes_moved = 0.0
    output: Buffer  # the latest result

    def __init__(self, device: Device, kind: Kind, budget_bytes: int) -> None:
        self.device, self.kind, self.budget_bytes = device, kind, budget_bytes
        self.error_counter = device.allocate(8)
        device.upload(self.error_counter, np.zeros(1, np.uint64))
        self._compare = device.kernel("compare")
        self._errors_reported = 0
        self.errors_on_host = 0

    @abstractmethod
    def prepare(self) -> None:
        """Choose sizes, make the data, and count the first result's differences from a reference."""

    @abstractmethod
    def launch(self, steps: int) -> None:
        """Queue steps, with their checks."""

    def launch_last_check(self) -> None:  # noqa: B027
        """Queue a check of anything that the last step left unchecked."""

    def submit(self, steps: int) -> Batch:
        with _faults_abort():
            return Batch(self, steps, lambda: self.launch(steps))

    def verify(self) -> int:
        with _faults_abort():
            return Batch(self, 0, self.launch_last_check).wait(_QUICK_POLL_SECONDS).errors

    def new_errors(self, counted_on_gpu: int) -> int:
        before, self._errors_reported = self._errors_reported, counted_on_gpu + self.errors_on_host
        return self._errors_reported - before

    def seconds_for(self, launch: Callable[[], None]) -> float:
        start = self.device.mark()
        launch()
        end = self.device.mark()
        _wait(self.device, end, _QUICK_POLL_SECONDS)
        return self.device.seconds_between(start, end)

    def compare(self, results: Buffer, expected: Buffer) -> None:
        """Queue a bit-for-bit check that `results` is `expected`, once or several times over."""
        vectors = expected.size // VECTOR_BYTES
        arguments = (results.pointer, expected.pointer, np.uint32(vectors), self.error_counter.pointer)
        self._compare((blocks_for(vectors), results.size // expected.size), (THREADS,), arguments)

    def require_budget(self, size: int) -> None:
        if size > self.budget_bytes:
            raise JetgaugeError(
                f"{self.kind.name} needs {-(-size // MIB)} MiB, but its share of the spare memory is "
                f"{self.budget_bytes // MIB} MiB.",
                "Close other programs, or raise `memory` in the profile.",
            )

    def streamed_bytes(self) -> int:
        """How much data to cycle through: so much more than the cache that under 1% can come from it."""
        self.require_budget(max(8 * self.device.cache_bytes, 8 * MIB))
        return min(max(128 * self.device.cache_bytes, 64 * MIB), self.budget_bytes)

    @property
    def chunk_bytes(self) -> int:
        """The largest allocation. A Jetson's allocator fails on big ones once its memory is fragmented."""
        return (256 if self.device.integrated else 8192) * MIB


class Batch:
    def __init__(self, workload: Workload, steps: int, launch: Callable[[], None]) -> None:
        self._workload, self._steps = workload, steps
        device = workload.device
        self._start = device.mark()
        launch()
        self._end = device.mark()
        self._errors = device.mirror(workload.error_counter)
        self._counted = device.mark()

    def is_done(self) -> bool:
        return self._workload.device.has_reached(self._counted)

    def wait(self, poll_seconds: float) -> Tally:
        workload, steps = self._workload, self._steps
        _wait(workload.device, self._counted, poll_seconds)
        with _faults_abort():
            seconds = workload.device.seconds_between(self._start, self._end)
        errors = workload.new_errors(self._errors.value)
        return Tally(steps, seconds, steps * workload.operations, steps * workload.bytes_moved, errors)


def blocks_for(items: int) -> int:
    return -(-items // THREADS)


def _wait(device: Device, mark: Any, poll_seconds: float) -> None:
    """CUDA's own waits spin on a core, or else keep signals from being handled, and never time out."""
    for _ in range(int(HANG_SECONDS / poll_seconds)):
        if device.has_reached(mark):
            return
        if device.is_hung:
            break
        time.sleep(poll_seconds)
    device.is_hung = True
    raise LoadAbortedError(
        GPU_ERROR, f"The GPU finished nothing for {HANG_SECONDS:g} s.", "See `sudo dmesg`."
    )


@contextmanager
def _faults_abort() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # the base of CuPy's runtime, driver and cuBLAS errors
        raise LoadAbortedError(GPU_ERROR, f"CUDA reported {error}.", "See `sudo dmesg`.") from error


def largest_quick_enough(
    costs: Sequence[float],
    measure: Callable[[int], float],
    warm_up_seconds: float,
    clock: Callable[[], float] = time.monotonic,
) -> int:
    """The index of the largest of the ascending `costs` that runs within a step, or else 0.

    `measure` gives the seconds that one takes. A Jetson's clock needs about a second of load to rise.
    """
    warm_at = clock() + warm_up_seconds
    index = 0
    while True:
        seconds = measure(index)
        affordable = costs[index] * min(STEP_SECONDS / seconds, _MAX_GROWTH)
        best = max((each for each, cost in enumerate(costs) if cost <= affordable), default=0)
        if best <= index and clock() >= warm_at:
            return best
        index = best


def largest_at_full_bandwidth(count: int, measure: Callable[[int], float]) -> int:
    """Of `count` ever larger batches, the last that streams its weights nearly as fast as any before it."""
    quickest = measure(0)
    for index in range(1, count):
        seconds = measure(index)
        if seconds * _KEPT_BANDWIDTH > quickest:
            return index - 1
        quickest = min(quickest, seconds)
    return count - 1


def pattern(first_vector: int, vectors: int, seed: int) -> Words:
    """Four words for each vector."""
    hashes = (np.arange(first_vector, first_vector + vectors, dtype=np.uint32) + np.uint32(seed)) * np.uint32(
        0x9E3779B1
    )
    hashes ^= hashes >> np.uint32(15)
    words: Words = (hashes[:, None] * _MULTIPLIERS).ravel()
    return words


def scrambled(number: int) -> int:
    """A 32-bit seed or key that is far from its neighbours'."""
    return number * 0x9E3779B9 % 2**32
