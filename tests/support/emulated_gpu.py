"""A stand-in for `jetgauge.loadgen.gpu.cuda.Device` that runs the real kernels on the CPU.

It lets the workloads' sizing, pacing and verification be tested with no GPU. NumPy stands in for cuBLAS.
"""

import ctypes
import re
import subprocess
import time
from pathlib import Path

import numpy as np

from jetgauge.loadgen.gpu.cuda import Buffer, kernel_source
from jetgauge.loadgen.gpu.products import as_float64

_DTYPES = {0: np.float32, 2: np.float16, 3: np.int8, 10: np.int32, 14: np.uint16}
_FENCE = 256  # bytes after each allocation, which no kernel may touch


def kernel_names():
    return re.findall(r"__global__ void\s+(?:__launch_bounds__\(\w+\)\s+)?(\w+)\(", kernel_source())


def compile_kernels(folder):
    from support.processes import require  # a stand-in image has the rest of this file, but no pytest

    launchers = "".join(f"LAUNCHER({name})\n" for name in kernel_names())
    source, library = folder / "kernels.cpp", folder / "kernels.so"
    source.write_text(Path(__file__).with_suffix(".h").read_text() + kernel_source() + launchers)
    flags = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=off", "-fno-strict-aliasing"]
    subprocess.run([require("g++"), *flags, "-shared", "-fPIC", source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def _view(buffer, dtype=np.uint8):
    return np.frombuffer((ctypes.c_char * buffer.size).from_address(buffer.address), dtype)


class EmulatedDevice:
    name = "Emulated GPU"
    is_hung = False
    multiprocessors = 1
    cache_bytes = 256 * 1024

    def __init__(self, library, *, capability=87, integrated=False, free_bytes=320 << 20):
        self._library, self._free_bytes = library, free_bytes
        self.capability, self.integrated = capability, integrated
        self._arrays = {}
        self.address = "0000:17:00.0"
        self.peak_bytes = self.largest_allocation = 0

    def kernel(self, name):
        launcher = getattr(self._library, f"launch_{name}")
        launcher.restype = ctypes.c_bool

        def launch(grid, block, arguments):
            shape = (ctypes.c_uint * 3)(*(*grid, 1)[:2], *block)
            values = [ctypes.create_string_buffer(argument.tobytes()) for argument in arguments]
            sizes = (ctypes.c_uint * 16)(*(argument.nbytes for argument in arguments))
            pointers = (ctypes.c_void_p * 16)(*map(ctypes.addressof, values))
            assert launcher(shape, sizes, pointers), f"wrong arguments for {name}"

        return launch

    def load_blas(self):
        self.has_blas = True

    def memory(self):
        return self._free_bytes - self.allocated_bytes, 2 << 30

    def peak_bytes_per_second(self):
        return None if self.integrated else 3352e9

    def allocate(self, size):
        array = np.full(size + _FENCE, 0xFF, np.uint8)  # NaNs, in every float format
        buffer = Buffer(array.ctypes.data, size)
        self._arrays[buffer] = array
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)
        self.largest_allocation = max(self.largest_allocation, size)
        return buffer

    def free(self, buffer):
        assert (self._arrays.pop(buffer)[buffer.size :] == 0xFF).all(), "a kernel wrote past its array"

    @property
    def allocated_bytes(self):
        return sum(buffer.size for buffer in self._arrays)

    def close(self):
        for buffer in list(self._arrays):
            self.free(buffer)

    def upload(self, target, values):
        _view(target, values.dtype)[:] = values.ravel()

    def download(self, source, dtype):
        return _view(source, dtype).copy()

    def copy(self, target, source):
        _view(target)[:] = _view(source)

    def mirror(self, counter):
        return ctypes.c_uint64.from_address(counter.address)

    def gemm(self, types, rows, columns, depth, left, right, out):
        assert self.has_blas

        def matrix(buffer, count):
            return as_float64(_view(buffer, _DTYPES[types.inputs])[: count * depth]).reshape(count, depth)

        product = (matrix(right, columns) @ matrix(left, rows).T).ravel()
        if types.output == 14:
            product = product.astype(np.float32).view(np.uint32) >> 16
        _view(out, _DTYPES[types.output])[: rows * columns] = product

    def mark(self):
        return time.monotonic()

    def has_reached(self, mark):
        return True

    def seconds_between(self, start, end):
        return end - start
