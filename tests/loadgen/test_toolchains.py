"""The kernels compile for every Jetson, and the CuPy calls exist in every pinned version."""

import ctypes
import os
import re
import zipfile
from pathlib import Path

import pytest

from jetgauge.loadgen.gpu import cuda
from jetgauge.loadgen.gpu.cuda import kernel_source
from support.emulated_gpu import kernel_names
from support.processes import REPOSITORY, missing

pytestmark = pytest.mark.once

PINS = "".join(path.read_text() for path in (REPOSITORY / "loadgen/pins").glob("*.txt"))


def found_under(variable, pattern):
    paths = sorted(Path(os.environ[variable]).glob(pattern)) if os.environ.get(variable) else []
    return paths[0] if paths else missing(f"${variable} names no folder with {pattern}; .ci/run makes one")


def compile_for(nvrtc_version, capability):
    """With no include path, as in a runtime image. Returns the log and the machine code."""
    library = found_under("JETGAUGE_TEST_NVRTC", f"**/libnvrtc.so.{nvrtc_version}")
    ctypes.CDLL(str(next(library.parent.glob("libnvrtc-builtins.so.*"))), ctypes.RTLD_GLOBAL)
    nvrtc, program = ctypes.CDLL(str(library)), ctypes.c_void_p()
    assert (
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), kernel_source().encode(), b"all.cu", 0, None, None)
        == 0
    )
    options = [f"-arch=sm_{capability}", "-ftz=true", "--std=c++11", "--ptxas-options=--warn-on-spills"]
    status = nvrtc.nvrtcCompileProgram(program, 4, (ctypes.c_char_p * 4)(*map(str.encode, options)))

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, content)
        return content.raw

    log = fetch("ProgramLog").rstrip(b"\0").decode()
    assert status == 0, log
    return log, fetch("CUBIN")


@pytest.mark.parametrize(
    ("nvrtc_version", "capability"), [(12, 53), (12, 62), (12, 72), (12, 87), (13, 87), (13, 90), (13, 110)]
)
def test_every_kernel_compiles(nvrtc_version, capability):
    log, code = compile_for(nvrtc_version, capability)
    assert "warning" not in log
    assert len(kernel_names()) == kernel_source().count("__global__")
    assert [name for name in kernel_names() if f".text.{name}\0".encode() not in code] == []


# Each call, and the module of the wheel that must define it. CuPy cannot be imported without a driver, and
# most of it is compiled, so this looks for the names, and for the signatures that Cython embeds.
RUNTIME = "cupy_backends/cuda/api/runtime."
CALLS = {
    "getDeviceProperties": (RUNTIME, "getDeviceProperties(int device)"),
    "getDeviceCount": (RUNTIME, "getDeviceCount()"),
    "setDevice": (RUNTIME, "setDevice(int device)"),
    "deviceGetAttribute": (RUNTIME, "deviceGetAttribute(int attrib, int device)"),
    "memGetInfo": (RUNTIME, "memGetInfo()"),
    "malloc": (RUNTIME, "malloc(size_t size)"),
    "free": (RUNTIME, "free(intptr_t ptr)"),
    "hostAlloc": (RUNTIME, "hostAlloc(size_t size, unsigned int flags)"),
    "freeHost": (RUNTIME, "freeHost(intptr_t ptr)"),
    "memcpy": (RUNTIME, "memcpy(intptr_t dst, intptr_t src, size_t size, int kind)"),
    "memcpyAsync": (
        RUNTIME,
        "memcpyAsync(intptr_t dst, intptr_t src, size_t size, int kind, intptr_t stream)",
    ),
    "eventQuery": (RUNTIME, "eventQuery(intptr_t event)"),
    "CUDARuntimeError": (RUNTIME, "CUDARuntimeError"),
    "gemmEx": (
        "cupy_backends/cuda/libs/cublas.",
        "gemmEx(intptr_t handle, int transa, int transb, int m, int n, int k, size_t alpha, size_t A, "
        "int Atype, int lda, size_t B, int Btype, int ldb, size_t beta, size_t C, int Ctype, int ldc, "
        "int computeType, int algo)",
    ),
    "getVersion": ("cupy_backends/cuda/libs/cublas.", "getVersion(intptr_t handle)"),
    "get_cublas_handle": ("cupy/cuda/device.", "get_cublas_handle()"),
    "RawModule": ("cupy/__init__.py", "import RawModule"),
    "get_function": ("cupy/_core/raw.", "RawModule.get_function(self, "),
    "CompileException": ("cupy/cuda/compiler.py", "class CompileException"),
    "Event": ("cupy/cuda/__init__.py", "import Event"),
    "record": ("cupy/cuda/stream.", "Event.record(self, stream=None)"),
    "get_elapsed_time": ("cupy/cuda/__init__.py", "import get_elapsed_time"),
    "runtime": ("cupy/cuda/__init__.py", "import runtime"),
}


def test_the_table_holds_every_cupy_call():
    users = [
        path for path in Path(cuda.__file__).parents[2].rglob("*.py") if "import cupy" in path.read_text()
    ]
    assert users == [Path(cuda.__file__)]
    chains = re.findall(r"\b_?(?:cupy|runtime|blas|module|event)((?:\.\w+)+)", users[0].read_text())
    assert {chain.rpartition(".")[2] for chain in chains} == set(CALLS)


@pytest.mark.parametrize("version", sorted(set(re.findall(r"^cupy-\w+==(\S+)", PINS, re.MULTILINE))))
def test_each_call_exists_in_each_pinned_cupy(version):
    with zipfile.ZipFile(found_under("JETGAUGE_TEST_CUPY_WHEELS", f"cupy*-{version}-*.whl")) as wheel:

        def content(prefix):
            return b"".join(wheel.read(name) for name in wheel.namelist() if name.startswith(prefix))

        contents = {prefix: content(prefix) for prefix, _ in CALLS.values()}
    assert [call for call, (prefix, text) in CALLS.items() if text.encode() not in contents[prefix]] == []
