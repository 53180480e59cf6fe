"""The rules that name a bottleneck, each with its advice. The first that holds decides.

They work on arrays, so the same table judges every row of a trace and the means of its phases.
A comparison with an unknown (NaN) figure is false, so a rule never fires without its evidence.
"""

from __future__ import annotations

import re
from typing import Callable, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jetgauge.diagnosis.assessment import Cause, Verdict
from jetgauge.diagnosis.evidence import (
    BANDWIDTH_BOUND_FROM,
    BANDWIDTH_FREE_BELOW,
    FED_FROM,
    LOWEST_MEMORY_CEILING_HERTZ,
    SATURATED_FROM,
    TOP_MEMORY_CLOCK_FROM,
    Evidence,
)
from jetgauge.model.modules import AMD, INTEL, MODULES, maker_of, tells_time_awake
from jetgauge.model.reading import IDLE_BELOW
from jetgauge.model.trace import Mask, Trace

# Below the top memory clock only a higher share shows the limit: at 54% of 2133 MHz, both clocks matter.
_BANDWIDTH_FULL_FROM = 0.75
_GOVERNED_BELOW = 0.55  # of the GPU clock's ceiling
_SLOWEST_RATED_MHZ = min(module.gpu_mhz for module in MODULES)
_FULL_FROM = 0.9  # for a CPU core or an engine
_AT_WORK_FROM = 0.2  # for a card's arithmetic or its DRAM


class Rule(NamedTuple):
    verdict: Verdict
    cause: Cause | None
    holds: Callable[[Evidence], Mask]
    reason: str  # follows "The GPU was busy 50% of the time"; a format string over the fields of Evidence
    advice: str | Callable[[Trace], str]
    has_evidence: bool = True  # otherwise its time counts neither as work nor as rest

    def explain(self, found: Evidence, index: int, trace: Trace) -> str:
        figures = {name: float(values[index]) for name, values in found._asdict().items()}
        busy = min(figures["busy"], 1.0)
        was = "awake" if tells_time_awake(trace.subject.gpu_name) else "busy"
        opening = "" if np.isnan(busy) else f"The GPU was {was} {busy:.{int(busy < IDLE_BELOW)}%} of the time"
        return opening + self.reason.format(
            **{name: value if name.endswith("mhz") else min(value, 1.0) for name, value in figures.items()}
        )

    def advise(self, trace: Trace) -> str:
        advice = self.advice if isinstance(self.advice, str) else self.advice(trace)
        maker = maker_of(trace.subject.gpu_name)
        return _NVIDIAS.sub(lambda name: _tool(name[0], maker), advice) if maker else advice


# Advice names NVIDIA's tools. These take their place: on any other GPU, and on one maker's.
_TOOLS = {
    "CUDA graphs": ("work submitted in one piece", {AMD: "HIP graphs"}),
    "CUDA": ("Vulkan or OpenCL", {AMD: "ROCm or Vulkan", INTEL: "oneAPI or Vulkan"}),
    "TensorRT": ("an inference engine", {AMD: "MIGraphX", INTEL: "OpenVINO"}),
    "Nsight Compute": ("its maker's profiler", {AMD: "rocprof", INTEL: "VTune"}),
}
_NVIDIAS = re.compile("|".join(_TOOLS))


def _tool(nvidias: str, maker: str) -> str:
    usual, own = _TOOLS[nvidias]
    return own.get(maker, usual)


PIN_THE_CLOCKS = "Raise the memory clock: `sudo jetson_clocks` pins it at the power mode's ceiling."
ADVICE = {
    Verdict.IDLE: "If a program was meant to use the GPU, check that it was built with CUDA and can see it.",
    Verdict.HOST_BOUND: (
        "Unless the work is paced on purpose, feed the GPU faster: larger batches, CUDA graphs, "
        "fewer synchronizations, and input prepared ahead of time."
    ),
    Verdict.GPU_BOUND: (
        "Give the GPU less to do (a smaller model or input, kernels tuned as by TensorRT), or a faster clock."
    ),
    Verdict.MEMORY_BOUND: "Move fewer bytes: quantized weights, larger batches, or fused kernels.",
    Verdict.MIXED: "Both less arithmetic and fewer bytes will help, each in part. Fused kernels are a start.",
}
_FOR_SMALL_KERNELS = "Give each kernel more parallel work: larger batches, fused kernels, or several streams."
_PROFILE = "Profile it with Nsight Compute, or lower one clock at a time and see which slows the work."
_LONGER = "Run the work for 10 s or more, and for at least three rows."
_EMC = ", and {emc:.0%} of the memory bandwidth was in use at a memory clock of {emc_mhz:.0f} MHz"
_PIPES = "; meanwhile its arithmetic pipes were {arithmetic:.0%} active and its DRAM {dram:.0%}"


def _for_no_utilization(trace: Trace) -> str:
    if trace.subject.logged_by == "tegrastats":
        return "On Thor, tegrastats prints none: use `jetgauge record`."
    if trace.is_card and not maker_of(trace.subject.gpu_name):
        return "Log `utilization.gpu`. If that reads N/A, the driver has no such figure, as while MIG is on."
    return "`jetgauge doctor` on that machine says why."


def _for_no_traffic(trace: Trace) -> str:
    if maker_of(trace.subject.gpu_name):
        return f"This GPU's driver has no such figure. {_PROFILE}"
    if trace.is_card:
        return "Add `utilization.memory` to nvidia-smi's --query-gpu, or use `jetgauge record`."
    if trace.subject.logged_by == "tegrastats":
        return "That figure needs root: run `sudo tegrastats`."
    root = " On a Jetson, memory traffic needs root: run the exporter, or use sudo."
    return "Measure with `jetgauge record`, whose JSON has the memory traffic." + root * (
        trace.is_jetson or not trace.subject.gpu_name
    )


def _fills_the_memory(s: Evidence) -> Mask:
    is_fed = (s.busy >= FED_FROM) & (s.emc_while_busy >= BANDWIDTH_BOUND_FROM) & s.settled
    return is_fed | ((s.busy >= 0.5) & (s.emc >= BANDWIDTH_BOUND_FROM))


def _bound_by_arithmetic(s: Evidence) -> Mask:
    """A matrix product at its limit keeps the DRAM up to 70% active."""
    leads = (s.arithmetic >= 1.5 * s.dram) | ((s.arithmetic >= 0.8) & (s.arithmetic > s.dram))
    return leads & (s.arithmetic >= _AT_WORK_FROM)


def _engine_rules(field: str, name: str, relief: str) -> tuple[Rule, Rule]:
    reason = f", and the {name} {{{field}:.0%}}."
    return (
        Rule(Verdict.HOST_BOUND, Cause.ENGINE,
             lambda s: (getattr(s, field) >= _FULL_FROM) & (s.busy < FED_FROM),
             reason, f"The {name} sets the pace. {relief}"),
        Rule(Verdict.IDLE, Cause.ENGINE, lambda s: (getattr(s, field) >= IDLE_BELOW) & s.is_idle,
             reason, f"The work ran on the {name}, which had time to spare."),
    )  # fmt: skip


_FEWER_PIXELS = "Give it fewer streams, or a lower resolution, frame rate or bit rate."
_FULL_ENGINES, _USED_ENGINES = zip(
    _engine_rules("decoder", "video decoder", _FEWER_PIXELS),
    _engine_rules("encoder", "video encoder", _FEWER_PIXELS),
    _engine_rules("dla", "DLA", "Move some of its layers to the GPU, or use a smaller model."),
)

# fmt: off
_OF_ANY_GPU = (
    Rule(Verdict.UNDETERMINED, None, lambda s: np.isnan(s.busy),
         "There is no GPU utilization figure.", _for_no_utilization, has_evidence=False),
    *_FULL_ENGINES,
    Rule(Verdict.UNDETERMINED, None, lambda s: s.is_idle & (s.power >= 0.75) & s.whole,
         " by its own figure, but drew {power:.0%} of its power limit. One of the two is wrong.",
         "Some drivers report 0% for work that they cannot see. Compare with the program's own timing.",
         has_evidence=False),
    *_USED_ENGINES,
    Rule(Verdict.IDLE, None, lambda s: (s.busy < IDLE_BELOW) & (s.core >= _FULL_FROM),
         ", while a CPU core was {core:.0%} busy.", ADVICE[Verdict.IDLE]),
    Rule(Verdict.IDLE, None, lambda s: s.is_idle, ".", ADVICE[Verdict.IDLE]),
    Rule(Verdict.UNDETERMINED, None, lambda s: s.outage,
         " on average, by its counters. With no sample in between, that does not show what it did.",
         "Find out why the scrapes failed, and measure again.", has_evidence=False),
    # A Jetson's memory can be full while its GPU still waits now and then.
    Rule(Verdict.MEMORY_BOUND, Cause.BANDWIDTH,
         lambda s: _fills_the_memory(s) & (s.emc_clock >= TOP_MEMORY_CLOCK_FROM),
         _EMC + ".", ADVICE[Verdict.MEMORY_BOUND]),
    Rule(Verdict.MEMORY_BOUND, Cause.BANDWIDTH,
         lambda s: (s.busy >= 0.5) & (s.emc >= _BANDWIDTH_FULL_FROM) & np.isfinite(s.emc_mhz) & s.settled,
         _EMC + ", which is below the top one.", f"{PIN_THE_CLOCKS} {ADVICE[Verdict.MEMORY_BOUND]}"),
    Rule(Verdict.UNDETERMINED, None, lambda s: (s.busy < SATURATED_FROM) & ~s.whole,
         ", but the work began or ended within each row, so it may never have waited.", _LONGER),
    # A copy over the link counts as busy time.
    Rule(Verdict.HOST_BOUND, Cause.TRANSFERS,
         lambda s: (s.pcie >= 0.1) & (s.multiprocessors < 0.5) & (s.dram < _AT_WORK_FROM),
         ", largely with copies: meanwhile {pcie:.0%} of the PCIe link was in use, "
         "and {multiprocessors:.0%} of the multiprocessors.",
         "Keep the data on the GPU, send less of it, or copy from pinned memory while kernels run."),
    Rule(Verdict.HOST_BOUND, Cause.CPU_CORE, lambda s: (s.busy < FED_FROM) & (s.core >= _FULL_FROM),
         ", and waited for the rest while a CPU core was {core:.0%} busy.",
         "Take work off the thread that feeds the GPU: larger batches, CUDA graphs, "
         "and input prepared by other processes."),
    Rule(Verdict.HOST_BOUND, Cause.PACED, lambda s: s.busy < IDLE_BELOW,
         ", with light work that kept coming.",
         "If that is your program, the GPU has room for far more. A desktop or a browser can give the same."),
    # One busy thread that moves from core to core shows only in their mean.
    Rule(Verdict.HOST_BOUND, Cause.PACED, lambda s: (s.busy < FED_FROM) & (s.core < 0.35) & ~(s.cpu >= 0.1),
         ", and the busiest CPU core {core:.0%}. The work comes at a pace that both keep up with.",
         "If a camera or a timer sets that pace, there is room for more work, or for a lower power setting. "
         "Otherwise see what the program waits for: storage, the network or a lock."),
    Rule(Verdict.HOST_BOUND, None, lambda s: s.busy < FED_FROM,
         ", and waited for work for the rest.", ADVICE[Verdict.HOST_BOUND]),
    Rule(Verdict.HOST_BOUND, None, lambda s: (s.busy < SATURATED_FROM) & (s.governed_clock < _GOVERNED_BELOW),
         ", but kept up with its work at {governed_clock:.0%} of its top clock.", ADVICE[Verdict.HOST_BOUND]),
    Rule(Verdict.UNDETERMINED, None,
         lambda s: (s.busy < SATURATED_FROM) & np.isnan(s.governed_clock)
         & (s.governed_mhz < _GOVERNED_BELOW * _SLOWEST_RATED_MHZ),
         " at only {governed_mhz:.0f} MHz. Unless that is its ceiling, it kept up with its work.",
         "Give the ceiling with --max-clock. `jetgauge doctor` on the board shows it."),
)

# NVML's GPM counters measure work done, so they come before its memory figure.
_BY_PIPES = (
    Rule(Verdict.GPU_BOUND, Cause.ARITHMETIC, lambda s: _bound_by_arithmetic(s) & (s.wide > s.arithmetic / 2),
         _PIPES + ". Most of the arithmetic was in fp32 or fp64.",
         "Where the precision allows it, use the tensor cores: tf32, fp16 or int8. "
         + ADVICE[Verdict.GPU_BOUND]),
    Rule(Verdict.GPU_BOUND, Cause.ARITHMETIC, _bound_by_arithmetic, _PIPES + ".", ADVICE[Verdict.GPU_BOUND]),
    Rule(Verdict.MEMORY_BOUND, Cause.SCATTERED_ACCESS,
         lambda s: (s.warps >= 0.6) & (s.dram >= 0.1) & (s.dram < 0.45) & (s.arithmetic < s.dram / 2),
         _PIPES + ", though it was {warps:.0%} full of threads. They waited for one access after another.",
         "Make neighbouring threads touch neighbouring addresses: sort the indices, transpose in tiles, "
         "or keep the data in the layout in which it is used."),
    Rule(Verdict.MEMORY_BOUND, Cause.BANDWIDTH,
         lambda s: (s.dram >= _AT_WORK_FROM) & (s.dram >= 2 * s.arithmetic),
         _PIPES + ".", ADVICE[Verdict.MEMORY_BOUND]),
    Rule(Verdict.MIXED, None, lambda s: (np.maximum(s.dram, s.arithmetic) >= _AT_WORK_FROM),
         _PIPES + ". Each is the limit for a part of the work.", ADVICE[Verdict.MIXED]),
    Rule(Verdict.HOST_BOUND, Cause.SMALL_KERNELS,
         lambda s: ((s.multiprocessors < 0.3) | (s.warps < 0.25)) & np.isfinite(s.multiprocessors + s.dram),
         ", with {multiprocessors:.0%} of its multiprocessors active. "
         "The kernels that it is given are too small to reach the limit of either arithmetic or memory.",
         _FOR_SMALL_KERNELS),
    Rule(Verdict.UNDETERMINED, None, lambda s: np.isfinite(s.dram + s.arithmetic),
         _PIPES + ". The limit is in a part that has no counter here, such as a cache.", _PROFILE),
)

# NVML's memory figure counts time with any transfer. A matrix product can read 84%.
_MEMORY_TIME = ", and its memory was being read or written for {memory_time:.0%} of that."
_BY_MEMORY_TIME = (
    Rule(Verdict.MEMORY_BOUND, Cause.BANDWIDTH, lambda s: s.memory_time >= 0.9,
         _MEMORY_TIME, ADVICE[Verdict.MEMORY_BOUND]),
    Rule(Verdict.UNDETERMINED, None, lambda s: np.isfinite(s.memory_time) & (s.power < 0.3),
         ", but drew only {power:.0%} of its power limit. Its kernels may be too small to fill it.",
         _FOR_SMALL_KERNELS),
    Rule(Verdict.UNDETERMINED, None, lambda s: (s.memory_time >= 0.3) & (s.power < 0.6),
         _MEMORY_TIME + " At {power:.0%} of its power limit, nothing shows that it did much arithmetic.",
         _PROFILE),
    Rule(Verdict.GPU_BOUND, None, lambda s: s.memory_time <= 0.6, _MEMORY_TIME, ADVICE[Verdict.GPU_BOUND]),
    Rule(Verdict.UNDETERMINED, None, lambda s: np.isfinite(s.memory_time),
         _MEMORY_TIME + " Either limit can give these figures.", _PROFILE),
)

# AMD does not say how its memory figure is counted, so only its extremes are taken for evidence.
_MEMORY_ACTIVITY = ", and its memory controller for {memory_activity:.0%} of that."
_BY_MEMORY_ACTIVITY = (
    Rule(Verdict.MEMORY_BOUND, Cause.BANDWIDTH, lambda s: s.memory_activity >= 0.9,
         _MEMORY_ACTIVITY, ADVICE[Verdict.MEMORY_BOUND]),
    Rule(Verdict.GPU_BOUND, None, lambda s: (s.memory_activity <= 0.3) & (s.power >= 0.6),
         _MEMORY_ACTIVITY + " It drew {power:.0%} of its power limit.", ADVICE[Verdict.GPU_BOUND]),
    Rule(Verdict.UNDETERMINED, None, lambda s: np.isfinite(s.memory_activity),
         _MEMORY_ACTIVITY + " That shows neither limit.", _PROFILE),
)

# A Jetson's EMC figure is a share of the bandwidth at whatever clock the memory has just then.
_BY_BANDWIDTH = (
    Rule(Verdict.UNDETERMINED, None,
         lambda s: (np.isfinite(s.emc) & ~s.settled) | ((s.emc >= BANDWIDTH_FREE_BELOW) & (s.seconds < 8)),
         ", but was seen too briefly for the memory figure, which takes several seconds to settle.", _LONGER),
    Rule(Verdict.MIXED, None, lambda s: (s.emc_while_busy < BANDWIDTH_FREE_BELOW) & (s.emc_high >= 0.25),
         ". The memory bandwidth in use averaged {emc:.0%}, but was high for {emc_high:.0%} of the time, "
         "so the limit changes from moment to moment.",
         "Measure each part of the work by itself, such as a model's prompt and its answer."),
    Rule(Verdict.GPU_BOUND, None, lambda s: s.emc_while_busy < BANDWIDTH_FREE_BELOW,
         ", and only {emc:.0%} of the memory bandwidth was in use.", ADVICE[Verdict.GPU_BOUND]),
    Rule(Verdict.MIXED, None, lambda s: np.isfinite(s.emc) & (s.emc_clock >= TOP_MEMORY_CLOCK_FROM),
         _EMC + ". At that share both clocks matter.", ADVICE[Verdict.MIXED]),
    Rule(Verdict.MIXED, None, lambda s: np.isfinite(s.emc) & (s.emc_mhz * 1e6 >= LOWEST_MEMORY_CEILING_HERTZ),
         _EMC + ", which is below the top one. At that share both clocks matter.",
         f"{PIN_THE_CLOCKS} {ADVICE[Verdict.MIXED]}"),
    Rule(Verdict.UNDETERMINED, None, lambda s: np.isfinite(s.emc),
         ". The memory figure of {emc:.0%} was not taken at a working memory clock, so it shows no limit.",
         "Pin the clocks with `sudo jetson_clocks`, and measure again."),
)

RULES: tuple[Rule, ...] = (
    *_OF_ANY_GPU, *_BY_PIPES, *_BY_MEMORY_TIME, *_BY_MEMORY_ACTIVITY, *_BY_BANDWIDTH,
    Rule(Verdict.UNDETERMINED, None, lambda s: np.isfinite(s.busy),
         ", but there is no figure for memory traffic, and waiting for memory also counts as busy.",
         _for_no_traffic),
)
# fmt: on


def decide(found: Evidence) -> NDArray[np.int8]:
    """For each row or phase, the index of the first rule that holds."""
    chosen = np.zeros(len(found.busy), np.int8)
    for index in reversed(range(len(RULES))):
        chosen[RULES[index].holds(found)] = index
    return chosen
