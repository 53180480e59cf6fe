"""The fp32 peak. A step is one wave of blocks, well under a millisecond, so any busy level can be met."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from jetgauge.loadgen.gpu.cuda import THREADS, defined
from jetgauge.loadgen.gpu.workload import Workload, pattern

_CHAINS, _ITERATIONS = defined("CHAINS"), defined("ITERATIONS")
_BLOCKS_PER_MULTIPROCESSOR = 8
_STEPS_PER_LAUNCH = 32


class Fma(Workload):
    def prepare(self) -> None:
        device = self.device
        self._blocks = device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        threads = self._blocks * THREADS
        self.size = f"{threads:,} threads of {_CHAINS} chains"
        self.operations = 2 * threads * _CHAINS * _ITERATIONS
        self._kernel = device.kernel("multiply_add")

        inputs = _inputs()
        expected = np.tile(_reference(inputs), self._blocks)
        self._inputs, self._expected = device.allocate(inputs.nbytes), device.allocate(expected.nbytes)
        self._sums = device.allocate(expected.nbytes * _STEPS_PER_LAUNCH)
        device.upload(self._inputs, inputs)
        device.upload(self._expected, expected)
        self.seconds_for(lambda: self.launch(1))

    def launch(self, steps: int) -> None:
        for done in range(0, steps, _STEPS_PER_LAUNCH):
            now = min(steps - done, _STEPS_PER_LAUNCH)
            self.output = self._sums.part(0, now * self._expected.size)
            self._kernel((self._blocks, now), (THREADS,), (self._inputs.pointer, self.output.pointer))
            self.compare(self.output, self._expected)


def _inputs() -> NDArray[np.float32]:
    """A row of starting values for each chain, then a row of constants."""
    uniform = pattern(0, (_CHAINS + 1) * THREADS // 4, seed=1).reshape(-1, THREADS) / 2**32
    return np.vstack([2 * uniform[:-1] - 1, -1.999 + 0.04 * uniform[-1]]).astype(np.float32)


def _reference(inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """One block's sums. A float's square is exact in float64, so rounding back gives the fused result."""
    x, c = inputs[:-1].copy(), inputs[-1].astype(np.float64)
    for _ in range(_ITERATIONS):
        wide = x.astype(np.float64)
        wide *= wide
        wide += c
        x[:] = wide
    sums = np.zeros(THREADS, np.float32)
    for chain in x:
        sums += chain
    return sums
