"""Matrix products through cuBLAS. A step multiplies every layer of weights by the same tokens."""

from __future__ import annotations

import math
from abc import abstractmethod
from contextlib import contextmanager
from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np
from numpy.typing import NDArray

from jetgauge.loadgen.gpu.cuda import THREADS, VECTOR_BYTES, Buffer, GemmTypes
from jetgauge.loadgen.gpu.workload import (
    Workload,
    blocks_for,
    largest_at_full_bandwidth,
    largest_quick_enough,
    scrambled,
)

_SAMPLES = 24  # rows, and tokens, that the host computes again
_WARM_UP_SECONDS = 0.8
_TILE_ROWS, _TILE_TOKENS = 256, 128  # the largest piece of output that cuBLAS gives to one block
_MAX_TILES = 512


class Precision(NamedTuple):
    types: GemmTypes
    input_dtype: str
    output_dtype: str
    tolerance: float  # against a float64 reference, as a share of a typical result
    exponent_masks: tuple[int, int] | None  # of the numbers in a 32-bit word of the output

    @property
    def input_bytes(self) -> int:
        return np.dtype(self.input_dtype).itemsize

    @property
    def output_bytes(self) -> int:
        return np.dtype(self.output_dtype).itemsize


_BFLOAT16 = "uint16"  # NumPy has no such type, so it travels as its bits
_FLOAT32_EXPONENT = (0x7F800000, 0x7F800000)

PRECISIONS = {
    "fp32": Precision(GemmTypes(0, 0, 68), "float32", "float32", 1e-4, _FLOAT32_EXPONENT),
    "tf32": Precision(GemmTypes(0, 0, 77), "float32", "float32", 5e-3, _FLOAT32_EXPONENT),
    "fp16": Precision(GemmTypes(2, 2, 68), "float16", "float16", 5e-3, (0x7C000000, 0x7C00)),
    "bf16": Precision(GemmTypes(14, 14, 68), _BFLOAT16, _BFLOAT16, 3e-2, (0x7F800000, 0x7F80)),
    "int8": Precision(GemmTypes(3, 10, 72), "int8", "int32", 0, None),
}


def as_float64(values: NDArray[Any]) -> NDArray[np.float64]:
    if values.dtype == _BFLOAT16:
        values = (values.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return values.astype(np.float64)


class Shape(NamedTuple):
    rows: int  # of one layer's weights
    tokens: int
    depth: int
    layers: int = 1

    @property
    def operations(self) -> int:
        return 2 * self.layers * self.rows * self.tokens * self.depth

    def sizes(self, precision: Precision) -> tuple[int, int, int]:
        """The bytes of one layer's weights, of the tokens, and of all the layers' output."""
        row_bytes = self.depth * precision.input_bytes
        outputs = self.layers * self.rows * self.tokens
        return self.rows * row_bytes, self.tokens * row_bytes, outputs * precision.output_bytes

    def footprint(self, precision: Precision) -> int:
        weights, tokens, output = self.sizes(precision)
        return self.layers * weights + tokens + 2 * output


class Product(Workload):
    uses_blas = True

    @property
    def precision(self) -> Precision:
        return PRECISIONS[str(self.kind.precision)]

    @abstractmethod
    def choose_shape(self) -> Shape: ...

    def prepare(self) -> None:
        shape = self.choose_shape()
        self._allocate(shape)
        weights, tokens, output = shape.sizes(self.precision)
        self.operations = shape.operations
        self.bytes_moved = shape.layers * (weights + tokens) + output
        layers = f", {shape.layers} layers" if shape.layers > 1 else ""
        self.size = f"{shape.rows} x {shape.depth} times {shape.depth} x {shape.tokens}{layers}"
        self._first = self.device.allocate(output)
        self.seconds_for(self.multiply)
        self.check_first()
        self.device.copy(self._first, self.output)

    def launch(self, steps: int) -> None:
        for _ in range(steps):
            self.multiply()
            self.compare(self.output, self._first)

    def multiply(self) -> None:
        rows, tokens, depth, _ = self.shape
        for weights, output in self._layers:
            self.device.gemm(self.precision.types, rows, tokens, depth, weights, self._tokens, output)

    def check_first(self) -> None:
        """All of it must be finite, and a grid of samples in each layer must match the host's float64."""
        precision, shape = self.precision, self.shape
        if precision.exponent_masks:
            words = self.output.size // 4
            numbers = map(np.uint32, (words, *precision.exponent_masks))
            arguments = (self.output.pointer, *numbers, self.error_counter.pointer)
            self.device.kernel("count_not_finite")((blocks_for(words),), (THREADS,), arguments)
        rows, tokens = _spread(shape.rows, _SAMPLES // shape.layers), _spread(shape.tokens, _SAMPLES)
        right = self._rows(self._tokens, shape.tokens, tokens, precision.input_dtype)
        for weights, output in self._layers:
            # Unlike matmul, einsum wakes no BLAS threads, which would then spin on the host's cores.
            expected = np.einsum(
                "td,rd->tr", right, self._rows(weights, shape.rows, rows, precision.input_dtype)
            )
            found = self._rows(output, shape.tokens, tokens, precision.output_dtype, rows)
            allowed = precision.tolerance * (np.abs(expected) + np.sqrt(shape.depth) / 3)
            self.errors_on_host += int(np.count_nonzero(~(np.abs(found - expected) <= allowed)))

    def _rows(
        self, matrix: Buffer, count: int, chosen: list[int], dtype: str, columns: list[int] | None = None
    ) -> NDArray[np.float64]:
        size = matrix.size // count
        rows = [self.device.download(matrix.part(row * size, size), dtype) for row in chosen]
        return as_float64(np.array([row if columns is None else row[columns] for row in rows]))

    def _allocate(self, shape: Shape) -> None:
        self.require_budget(shape.footprint(self.precision))
        weights, tokens, output = shape.sizes(self.precision)
        self.shape = shape
        self._tokens = self._random(tokens, 0)
        self.output = self.device.allocate(output)
        part = output // shape.layers
        self._layers = [
            (self._random(weights, layer + 1), self.output.part(layer * part, part))
            for layer in range(shape.layers)
        ]

    def _random(self, size: int, number: int) -> Buffer:
        buffer, vectors = self.device.allocate(size), size // VECTOR_BYTES
        numbers = map(np.uint32, (vectors, scrambled(number), self.precision.types.inputs))
        self.device.kernel("write_random")((blocks_for(vectors),), (THREADS,), (buffer.pointer, *numbers))
        return buffer

    @contextmanager
    def _trying(self, shape: Shape) -> Iterator[None]:
        self._allocate(shape)
        yield
        for buffer in (self._tokens, self.output, *(weights for weights, _ in self._layers)):
            self.device.free(buffer)

    def _time_step(self) -> float:
        self.multiply()  # the first call loads cuBLAS's kernel
        return min(self.seconds_for(self.multiply) for _ in range(2))

    def _largest_quick_enough(self, ladder: Sequence[Shape]) -> Shape:
        shapes = [ladder[0], *filter(self._fits, ladder[1:])]

        def measure(index: int) -> float:
            with self._trying(shapes[index]):
                return self._time_step()

        warm_up = _WARM_UP_SECONDS if self.device.integrated else 0.0
        return shapes[largest_quick_enough([shape.operations for shape in shapes], measure, warm_up)]

    def _fits(self, shape: Shape) -> bool:
        return (
            shape.footprint(self.precision) <= self.budget_bytes
            and max(shape.sizes(self.precision)) <= self.chunk_bytes
        )


class Square(Product):
    """The peak of a precision. The product is deep, so its output, which has to be checked, is small."""

    def choose_shape(self) -> Shape:
        return self._largest_quick_enough(square_ladder(self.device.multiprocessors))


class Prefill(Product):
    """A feed-forward layer of an ever larger model, on an ever longer prompt."""

    def choose_shape(self) -> Shape:
        widths = (512, 1024, 2048, 4096, 8192, 16384)
        return self._largest_quick_enough(
            [Shape(width * 7 // 2, width // share, width) for width in widths for share in (16, 8, 4)]
        )


class Decode(Product):
    """Every weight is read once for each token, from far more weights than the cache holds."""

    DEPTH = 8192

    def choose_shape(self) -> Shape:
        return self._streamed(tokens=1, room=0.99)

    def _streamed(self, tokens: int, room: float) -> Shape:
        """`room` is the weights' share of the memory."""
        total = int(self.streamed_bytes() * room)
        layers = -(-total // self.chunk_bytes)
        rows = total // layers // (self.DEPTH * self.precision.input_bytes)
        return Shape(rows // 128 * 128, tokens, self.DEPTH, layers)


class Burn(Decode):
    """Decoding in the largest batch that memory still limits: the roofline's ridge, where both are busy."""

    _BATCHES = (8, 16, 32, 64, 128, 192, 256, 384, 512)

    def choose_shape(self) -> Shape:
        shape = self._streamed(tokens=1, room=0.8)
        trials = [shape._replace(tokens=tokens, layers=1) for tokens in self._BATCHES]
        trials = [
            trials[0],
            *(trial for trial in trials[1:] if self._fits(shape._replace(tokens=trial.tokens))),
        ]

        def measure(index: int) -> float:
            self.shape = trials[index]
            return self._time_step()

        with self._trying(trials[-1]):
            if self.device.integrated:
                largest_quick_enough([1], measure, _WARM_UP_SECONDS)
            best = trials[largest_at_full_bandwidth(len(trials), measure)]
        return shape._replace(tokens=best.tokens)


def square_ladder(multiprocessors: int) -> list[Shape]:
    """Shapes of doubling cost. Their tiles fill whole waves, so no multiprocessor waits for the others."""
    counts = [multiprocessors * waves for waves in (2, 8, 32, 128)]
    counts = [count for count in counts if count <= _MAX_TILES] or counts[:1]
    shapes = []
    for count in counts:
        outputs = [(_TILE_ROWS * n, _TILE_TOKENS * count // n) for n in range(1, count + 1) if count % n == 0]
        rows, tokens = min(outputs, key=sum)
        side = 2 ** int(math.log2(rows * tokens) / 2)
        depths = [*[2, 4] * (count == counts[0]), 8, 16, 32, *[64, 128] * (count == counts[-1])]
        shapes += [Shape(rows, tokens, side * depth) for depth in depths]
    return shapes


def _spread(count: int, samples: int) -> list[int]:
    """Indexes from the first to the last."""
    return sorted({int(index) for index in np.linspace(0, count - 1, max(samples, 2))})
