"""Workloads that stream memory. A step is one pass over one chunk, and checks what the last pass wrote."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from jetgauge.loadgen.gpu.cuda import THREADS, VECTOR_BYTES, Buffer, defined
from jetgauge.loadgen.gpu.workload import Words, Workload, pattern, scrambled
from jetgauge.loadgen.safety import MIB

_BLOCK_BYTES = THREADS * defined("VECTORS") * VECTOR_BYTES
_SAMPLE_BYTES = 64 * 1024


@dataclass
class _Chunk:
    arrays: list[Buffer]
    seed: int
    passes: int = 0


class _Stream(Workload):
    kernel_name: str
    arrays: int  # held in memory
    transfers: int  # arrays read or written in a pass

    def prepare(self) -> None:
        array_bytes = self._total_bytes() // self.arrays
        count = -(-array_bytes // self.chunk_bytes)
        blocks = array_bytes // count // _BLOCK_BYTES
        size = blocks * _BLOCK_BYTES
        self._grid = (blocks,)
        self._kernel = self.device.kernel(self.kernel_name)
        self._chunks = [
            _Chunk([self.device.allocate(size) for _ in range(self.arrays)], scrambled(number))
            for number in range(count)
        ]
        self._next = 0
        self.bytes_moved = self.transfers * size
        self.size = f"{self.arrays * count * size / MIB:,.0f} MiB"
        for chunk in self._chunks:
            self._write_inputs(chunk)
        self.seconds_for(lambda: self.launch(1))
        self._check_ends(self._chunks[0])

    def launch(self, steps: int) -> None:
        for _ in range(steps):
            chunk = self._chunks[self._next]
            self.output = self._launch_pass(chunk)
            chunk.passes += 1
            self._next = (self._next + 1) % len(self._chunks)

    def launch_last_check(self) -> None:
        self.launch(len(self._chunks))

    def _total_bytes(self) -> int:
        return self.streamed_bytes()

    def _write_inputs(self, chunk: _Chunk) -> None:
        arguments = (chunk.arrays[0].pointer, np.uint32(chunk.seed))
        self.device.kernel("write_pattern")(self._grid, (THREADS,), arguments)

    @abstractmethod
    def _launch_pass(self, chunk: _Chunk) -> Buffer:
        """Queue it, and return the array that holds its result."""

    @abstractmethod
    def _first_result(self, words: Words) -> Words:
        """What the first pass makes of this stretch of the pattern."""

    def _check_ends(self, chunk: _Chunk) -> None:
        """The kernels check themselves against the pattern; this checks them against the host."""
        size = min(_SAMPLE_BYTES, self.output.size)
        for offset in {0, self.output.size - size}:
            found = self.device.download(self.output.part(offset, size), np.uint32)
            expected = self._first_result(pattern(offset // VECTOR_BYTES, size // VECTOR_BYTES, chunk.seed))
            self.errors_on_host += int(np.count_nonzero(found != expected))


class Read(_Stream):
    kernel_name, arrays, transfers = "stream_read", 1, 1

    def _launch_pass(self, chunk: _Chunk) -> Buffer:
        (source,) = chunk.arrays
        self._kernel(
            self._grid, (THREADS,), (source.pointer, np.uint32(chunk.seed), self.error_counter.pointer)
        )
        return source

    def _first_result(self, words: Words) -> Words:
        return words


class Copy(_Stream):
    kernel_name, arrays, transfers = "stream_copy", 2, 2

    def _launch_pass(self, chunk: _Chunk) -> Buffer:
        source, target = chunk.arrays[0], chunk.arrays[-1]
        chunk.arrays.reverse()
        words = map(np.uint32, (chunk.seed, _key(chunk.passes), _key(chunk.passes + 1)))
        self._kernel(
            self._grid, (THREADS,), (source.pointer, target.pointer, *words, self.error_counter.pointer)
        )
        return target

    def _first_result(self, words: Words) -> Words:
        return ~words


class Fill(Copy):
    """A copy in place, over the whole budget: each bit holds 0 and then 1, among changing neighbours."""

    arrays = 1

    def _total_bytes(self) -> int:
        return max(self.streamed_bytes(), self.budget_bytes)


class Tiny(Copy):
    """A copy in place, by a single block."""

    arrays = 1

    def prepare(self) -> None:
        super().prepare()
        self.size, self.operations, self.bytes_moved = f"one block of {THREADS} threads", 1, 0

    def _total_bytes(self) -> int:
        return _BLOCK_BYTES


class Triad(_Stream):
    """Two arrays take turns as a and b. The scales sum to zero, so the values cycle and stay exact."""

    kernel_name, arrays, transfers = "stream_triad", 3, 3
    _SCALES = (1, 1, -2)

    def prepare(self) -> None:
        super().prepare()
        self.operations = 2 * self.output.size // 4

    def _write_inputs(self, chunk: _Chunk) -> None:
        _, b, c = chunk.arrays
        arguments = (b.pointer, c.pointer, np.uint32(chunk.seed))
        self.device.kernel("write_triad_inputs")(self._grid, (THREADS,), arguments)

    def _launch_pass(self, chunk: _Chunk) -> Buffer:
        a, b, c = chunk.arrays
        chunk.arrays = [b, a, c]
        turn = chunk.passes % len(self._SCALES)
        scales = np.float32(sum(self._SCALES[:turn])), np.float32(self._SCALES[turn])
        arguments = (
            a.pointer,
            b.pointer,
            c.pointer,
            np.uint32(chunk.seed),
            *scales,
            self.error_counter.pointer,
        )
        self._kernel(self._grid, (THREADS,), arguments)
        return a

    def _first_result(self, words: Words) -> Words:
        b, c = (1 + (words >> np.uint32(shift) & np.uint32(0x7FFFF8)) / 2**23 for shift in (0, 9))
        result: Words = (b + c).astype(np.float32).view(np.uint32)
        return result


def _key(passes: int) -> int:
    """A new key, then its inverse."""
    return scrambled(passes // 2) ^ (0xFFFFFFFF if passes % 2 else 0)
