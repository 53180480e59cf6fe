"""The workloads that a profile can name. Their code is in `gpu/`, and is imported only for a real run."""

from __future__ import annotations

from typing import NamedTuple

FLOP, INTEGER_OP, LAUNCH = "FLOP", "OP", "launch"


class Kind(NamedTuple):
    name: str
    description: str
    code: str | None = None  # module:class under jetgauge.loadgen.gpu; None leaves the GPU alone
    unit: str | None = None  # what its operations are
    precision: str | None = None
    capability: int = 53  # the oldest GPU that can run it
    demo_memory_ratio: float = 0.0  # share of the simulated board's bandwidth that it takes when busy

    @property
    def keeps_gpu_busy(self) -> bool:
        """Whether its busy time can be set and measured. Tiny launches leave gaps that CUDA cannot time."""
        return self.code is not None and self.unit != LAUNCH


def _product(precision: str, description: str, capability: int, unit: str = FLOP) -> Kind:
    return Kind(f"matmul-{precision}", description, "products:Square", unit, precision, capability, 0.25)


# fmt: off
_KINDS = (
    Kind("idle", "Nothing."),
    Kind("fma", "fp32 multiply-adds in registers: the CUDA cores' peak.", "fma:Fma", FLOP, "fp32", 53, 0.02),
    _product("fp32", "fp32 matrix products on the CUDA cores.", 53),
    _product("tf32", "tf32 matrix products on the tensor cores.", 80),
    _product("fp16", "fp16 matrix products, summed in fp32; on tensor cores from Xavier on.", 53),
    _product("bf16", "bf16 matrix products on the tensor cores, summed in fp32.", 80),
    _product("int8", "int8 matrix products on the tensor cores, summed in int32.", 72, INTEGER_OP),
    Kind("read", "Streams an array in.", "streams:Read", demo_memory_ratio=0.9),
    Kind("copy", "Streams one array into another.", "streams:Copy", demo_memory_ratio=0.85),
    Kind("triad", "Streams a = b + s * c.", "streams:Triad", FLOP, "fp32", 53, 0.85),
    Kind("prefill", "Like an LLM reading a prompt: fp16 weights times many tokens.",
         "products:Prefill", FLOP, "fp16", 53, 0.25),
    Kind("decode", "Like an LLM writing: all the fp16 weights times one token.",
         "products:Decode", FLOP, "fp16", 53, 0.85),
    Kind("burn", "Tensor cores and memory together: streamed fp16 weights times a batch of tokens.",
         "products:Burn", FLOP, "fp16", 53, 0.8),
    Kind("tiny", "Tiny kernels, as fast as the host can launch them.", "streams:Tiny", LAUNCH),
    Kind("fill", "Fills the memory budget with changing patterns, and checks every bit.",
         "streams:Fill", demo_memory_ratio=0.85),
    Kind("cpu", "fp32 matrix products on every CPU core, with the GPU idle."),
)
# fmt: on

KINDS = {kind.name: kind for kind in _KINDS}
