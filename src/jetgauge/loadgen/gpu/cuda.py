"""The GPU, through CuPy. No other module imports CuPy, and this one uses none of its array operations."""

from __future__ import annotations

import ctypes
import os
import re
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence, Tuple, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jetgauge.model.reading import pci_address
from jetgauge.support.errors import JetgaugeError

_FOLDER = Path(__file__).with_name("kernels")

Kernel = Callable[[Tuple[int, ...], Tuple[int, ...], Sequence[Any]], None]  # grid, block, arguments

_NOT_READY = 600  # cudaErrorNotReady
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_MEMORY_KILOHERTZ, _BUS_BITS = 36, 37  # cudaDevAttrMemoryClockRate, cudaDevAttrGlobalMemoryBusWidth
_INFERRED = 4  # cudaMemcpyDefault
_TRANSPOSED, _PLAIN = 1, 0
_DEFAULT_ALGORITHM, _TENSOR_ALGORITHM = -1, 99
_FLOAT32, _INT32 = 0, 10
_FLOAT_SCALES, _INTEGER_SCALES = (ctypes.c_float * 2)(1, 0), (ctypes.c_int * 2)(1, 0)  # cuBLAS's alpha, beta


@lru_cache(maxsize=None)
def kernel_source() -> str:
    """All the .cu files as one program, with common.cu first."""
    paths = sorted(_FOLDER.glob("*.cu"), key=lambda path: (path.name != "common.cu", path.name))
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def defined(name: str) -> int:
    (value,) = re.findall(rf"^#define {name} (\d+)", kernel_source(), re.MULTILINE)
    return int(value)


THREADS = defined("THREADS")
VECTOR_BYTES = 16


class Buffer(NamedTuple):
    address: int
    size: int  # bytes

    @property
    def pointer(self) -> np.uint64:
        """The form in which a kernel takes it."""
        return np.uint64(self.address)

    def part(self, offset: int, size: int) -> Buffer:
        return Buffer(self.address + offset, size)


class GemmTypes(NamedTuple):
    """Values of cudaDataType and cublasComputeType_t. CuPy has names for only some."""

    inputs: int
    output: int
    compute: int


class Device:
    """The CUDA device at a PCI address, or the first. All work goes to its default stream, in order."""

    def __init__(self, address: str | None = None) -> None:
        self._cupy = cupy = _import_cupy()
        self._runtime = runtime = cupy.cuda.runtime
        addresses = self.addresses() if address else []
        if address and address not in addresses:
            raise JetgaugeError(
                f"CUDA does not see the GPU at {address}.", "Check CUDA_VISIBLE_DEVICES, and `nvidia-smi`."
            )
        self._number = addresses.index(address) if address else 0
        with _finding_a_gpu():
            properties = runtime.getDeviceProperties(self._number)
            if self._number:
                runtime.setDevice(self._number)  # for this thread, which does all the work
        self.name: str = properties["name"].decode()
        self.capability: int = properties["major"] * 10 + properties["minor"]
        self.multiprocessors: int = properties["multiProcessorCount"]  # depends on the power mode
        self.cache_bytes: int = properties["l2CacheSize"]
        self.integrated = bool(properties["integrated"])
        self.address = _address(properties)
        self._module = cupy.RawModule(code=kernel_source())
        self._allocations: set[Buffer] = set()
        self._mirror: int | None = None
        self._blas: Any = None
        self._blas_handle = self._blas_version = 0
        self.is_hung = False

    @staticmethod
    def addresses() -> list[str]:
        """Of every device, in CUDA's order."""
        runtime = _import_cupy().cuda.runtime
        with _finding_a_gpu():
            return [_address(runtime.getDeviceProperties(each)) for each in range(runtime.getDeviceCount())]

    def kernel(self, name: str) -> Kernel:
        try:
            return cast(Kernel, self._module.get_function(name))
        except (RuntimeError, OSError, ImportError, self._cupy.cuda.compiler.CompileException) as error:
            raise JetgaugeError(
                f"Cannot compile the kernels for {self.name}: {_first_line(error)}.",
                "CuPy needs NVRTC and the "
                "runtime headers of this machine's CUDA, and a writable CUPY_CACHE_DIR.",
            ) from error

    def load_blas(self) -> None:
        try:
            from cupy_backends.cuda.libs import cublas

            self._blas, self._blas_handle = cublas, self._cupy.cuda.device.get_cublas_handle()
            self._blas_version = self._blas.getVersion(self._blas_handle)
        except (RuntimeError, OSError, ImportError) as error:
            raise JetgaugeError(
                f"Cannot start cuBLAS: {_first_line(error)}.",
                "On a Jetson it must be JetPack's own, not pip's "
                "nvidia-cublas. The workloads fma, read, copy and triad need no cuBLAS.",
            ) from error

    def memory(self) -> tuple[int, int]:
        """Free and total bytes, as CUDA sees them."""
        free, total = self._runtime.memGetInfo()
        return free, total

    def peak_bytes_per_second(self) -> float | None:
        """A card's theoretical bandwidth: two transfers a cycle. CUDA's figures are wrong on a Jetson."""
        try:
            kilohertz, bits = (
                self._runtime.deviceGetAttribute(each, self._number)
                for each in (_MEMORY_KILOHERTZ, _BUS_BITS)
            )
        except RuntimeError:
            return None
        return None if self.integrated else float(kilohertz * 1000 * 2 * bits / 8) or None

    def allocate(self, size: int) -> Buffer:
        """Plain device memory. Managed memory can hang a Jetson, and pinned memory bypasses its caches."""
        try:
            buffer = Buffer(self._runtime.malloc(size), size)
        except self._runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise JetgaugeError(
                f"The GPU refused {size >> 20} MiB of memory.",
                "Close other programs, or lower `memory` in the "
                "profile. If a Jetson has plenty free, its memory is fragmented: reboot it.",
            ) from error
        self._allocations.add(buffer)
        return buffer

    def free(self, buffer: Buffer) -> None:
        self._allocations.remove(buffer)
        self._runtime.free(buffer.address)

    @property
    def allocated_bytes(self) -> int:
        return sum(buffer.size for buffer in self._allocations)

    def close(self) -> None:
        if self.is_hung:  # freeing waits for the GPU
            return
        with suppress(RuntimeError):  # after a fault, every call fails with it
            for buffer in list(self._allocations):
                self.free(buffer)
            if self._mirror:
                self._runtime.freeHost(self._mirror)
                self._mirror = None

    def upload(self, target: Buffer, values: NDArray[Any]) -> None:
        self._runtime.memcpy(target.address, values.ctypes.data, values.nbytes, _INFERRED)

    def download(self, source: Buffer, dtype: DTypeLike) -> NDArray[Any]:
        values = np.empty(source.size, np.uint8)
        self._runtime.memcpy(values.ctypes.data, source.address, source.size, _INFERRED)
        return values.view(dtype)

    def copy(self, target: Buffer, source: Buffer) -> None:
        self._runtime.memcpy(target.address, source.address, source.size, _INFERRED)

    def mirror(self, counter: Buffer) -> ctypes.c_uint64:
        """Queue a copy of a counter to the host, where it can be read without stalling the GPU."""
        if self._mirror is None:
            self._mirror = self._runtime.hostAlloc(counter.size, 0)
        self._runtime.memcpyAsync(self._mirror, counter.address, counter.size, _INFERRED, 0)
        return ctypes.c_uint64.from_address(self._mirror)

    def gemm(
        self, types: GemmTypes, rows: int, columns: int, depth: int, left: Buffer, right: Buffer, out: Buffer
    ) -> None:
        """out[column, row] = left[row, :] . right[column, :], the one layout that every precision takes."""
        alpha = ctypes.addressof(_INTEGER_SCALES if types.output == _INT32 else _FLOAT_SCALES)
        compute, algorithm = types.compute, _DEFAULT_ALGORITHM
        if self._blas_version < 11000:  # JetPack 4 sums in a data type, and uses tensor cores only if asked
            compute = _INT32 if types.output == _INT32 else _FLOAT32
            algorithm = _DEFAULT_ALGORITHM if types.inputs == _FLOAT32 else _TENSOR_ALGORITHM
        # fmt: off
        self._blas.gemmEx(
            self._blas_handle, _TRANSPOSED, _PLAIN, rows, columns, depth,
            alpha, left.address, types.inputs, depth, right.address, types.inputs, depth,
            alpha + 4, out.address, types.output, rows, compute, algorithm,
        )
        # fmt: on

    def mark(self) -> Any:
        """A point in the stream, after everything queued so far."""
        event = self._cupy.cuda.Event()
        event.record()
        return event

    def has_reached(self, mark: Any) -> bool:
        """Also true after a fault, which `seconds_between` then raises."""
        return bool(self._runtime.eventQuery(mark.ptr) != _NOT_READY)

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(self._cupy.cuda.get_elapsed_time(start, end)) / 1000


def _address(properties: Mapping[str, Any]) -> str:
    return pci_address(*(properties[f"pci{part}ID"] for part in ("Domain", "Bus", "Device")))


@contextmanager
def _finding_a_gpu() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise JetgaugeError(f"No usable GPU: {error}.", _advice(str(error))) from error


def _import_cupy() -> Any:
    try:
        import cupy
    except ModuleNotFoundError as error:
        raise JetgaugeError(
            f"No usable GPU: CuPy is not installed ({error}).",
            "A load needs CUDA, and so a GPU of NVIDIA's. "
            "On a Jetson, run `pip install -r requirements.txt`. Elsewhere, install jetgauge's extra for "
            "your CUDA (cuda11, cuda12 or cuda13). Or use --container, or try --demo.",
        ) from error
    except (ImportError, OSError, RuntimeError) as error:
        raise JetgaugeError(
            f"No usable GPU: CuPy does not load: {_first_line(error.__cause__ or error)}.",
            "It must match this machine's CUDA, and a container needs `runtime: nvidia`.",
        ) from error
    return cupy


def _advice(error: str) -> str:
    node = Path("/dev/nvmap")
    if node.exists() and not os.access(node, os.R_OK):
        return f"This user may not open {node}: join the groups video and render, and log in again."
    if "InsufficientDriver" in error:
        return (
            "A load needs CUDA, and NVIDIA's driver is absent or older than CuPy's CUDA. "
            "A container needs `runtime: nvidia`."
        )
    return "Check CUDA_VISIBLE_DEVICES, the groups video and render, and a container's `runtime: nvidia`."


def _first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
