"""The rules that name a bottleneck. The first that holds decides.

They work on arrays, so the same table judges every row of a trace and the means of its phases.
A comparison with an unknown (NaN) figure is false, so a rule never fires without its evidence.
"""

from __future__ import annotations

from typing import Callable, Mapping, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jetgauge.diagnosis.assessment import Verdict
from jetgauge.model import quantities as q
from jetgauge.model.modules import MODULES
from jetgauge.model.quantities import Quantity
from jetgauge.model.reading import IDLE_BELOW
from jetgauge.model.trace import Mask, Trace, Values

FED_FROM = 0.75  # a GPU that is busy for less of the time is waiting for work
SATURATED_FROM = 0.95
# A copy reaches 70 to 90% of the rated bandwidth. A matrix product on an Orin Nano takes 42%.
BANDWIDTH_BOUND_FROM = 0.6
BANDWIDTH_FREE_BELOW = 0.5
# At 2133 MHz the same product takes 63%, so below the top clock only a higher share shows the limit.
_BANDWIDTH_FULL_FROM = 0.75
TOP_MEMORY_CLOCK_FROM = 0.9  # of its ceiling
# No power mode caps the memory clock below this, so a slower clock is not the full one.
LOWEST_MEMORY_CEILING_HERTZ = 1.3e9
_GOVERNED_BELOW = 0.55  # of the GPU clock's ceiling
_SLOWEST_RATED_HERTZ = min(module.gpu_mhz for module in MODULES) * 1e6


class Signals(NamedTuple):
    """One value for each row or phase. They are ratios, unless the name has a unit."""

    busy: Values
    governed_clock: Values  # a Jetson's GPU clock, as a share of its ceiling
    governed_mhz: Values
    power: Values  # share of a card's limit
    emc: Values  # a Jetson's share of bandwidth at the current memory clock
    emc_while_busy: Values  # the same, if all the traffic came while the GPU was busy
    emc_high: Values  # the share of the rows in which the figure was too high to rule memory out
    emc_clock: Values  # that clock, as a share of its ceiling
    emc_mhz: Values
    # The rest comes from NVML, and is a share of the time for which the GPU was busy.
    memory_time: Values
    multiprocessors: Values
    arithmetic: Values  # the busier of the tensor and fp32 pipes
    dram: Values
    settled: Mask  # whether the EMC figure, a slow average, has had time to rise
    whole: Mask  # whether any row lies wholly within the work
    outage: Mask  # whether only counters saw this time


def signals(
    trace: Trace,
    values: Mapping[Quantity, Values],
    *,
    settled: Mask,
    whole: Mask,
    outage: Mask,
    emc_high: Values,
) -> Signals:
    """`values` are the rows of `trace`, or means over stretches of it."""
    unknown = np.broadcast_to(np.nan, settled.shape)

    def of(quantity: Quantity) -> Values:
        return values.get(quantity, unknown)

    def ratio(part: Values, total: Values) -> Values:
        if part is unknown or total is unknown:
            return unknown
        return part / np.where(total > 0, total, np.nan)

    busy = of(q.GPU_UTILIZATION)
    is_jetson = trace.is_jetson
    fastest = np.fmax.reduce(trace[q.MEMORY_FREQUENCY], initial=LOWEST_MEMORY_CEILING_HERTZ)
    memory_ceiling = np.nan_to_num(of(q.MEMORY_FREQUENCY_MAX), nan=fastest)
    # A clock that heat holds down is not one that the governor found fast enough.
    clock = np.where(of(q.THERMAL_THROTTLED) > 0, 1, ratio(of(q.GPU_FREQUENCY), of(q.GPU_FREQUENCY_MAX)))
    return Signals(
        busy=busy,
        governed_clock=clock if is_jetson else unknown,
        governed_mhz=of(q.GPU_FREQUENCY) / 1e6 if is_jetson else unknown,
        power=ratio(of(q.POWER), of(q.POWER_LIMIT)),
        emc=of(q.MEMORY_BANDWIDTH),
        emc_while_busy=ratio(of(q.MEMORY_BANDWIDTH), busy),
        emc_high=emc_high,
        emc_clock=ratio(of(q.MEMORY_FREQUENCY), memory_ceiling),
        emc_mhz=of(q.MEMORY_FREQUENCY) / 1e6,
        memory_time=unknown if is_jetson else ratio(of(q.MEMORY_BUSY), busy),
        multiprocessors=ratio(of(q.SM_ACTIVITY), busy),
        arithmetic=np.fmax(ratio(of(q.TENSOR_ACTIVITY), busy), ratio(of(q.FP32_ACTIVITY), busy)),
        dram=ratio(of(q.DRAM_ACTIVITY), busy),
        settled=settled,
        whole=whole,
        outage=outage,
    )


class Rule(NamedTuple):
    verdict: Verdict
    holds: Callable[[Signals], Mask]
    reason: str  # a format string over the fields of Signals
    advice: str
    has_evidence: bool = True  # otherwise its time counts neither as work nor as rest

    def explain(self, found: Signals, index: int) -> str:
        figures = {name: float(values[index]) for name, values in found._asdict().items()}
        return self.reason.format(
            **{name: value if name.endswith("mhz") else min(value, 1.0) for name, value in figures.items()}
        )


FOR_GPU = "Do less arithmetic (fp16 or int8, TensorRT, a smaller model or input), or raise the GPU clock."
FOR_MEMORY = (
    "Move fewer bytes (quantized weights, larger batches, fused kernels), or raise the memory clock. "
    "A faster GPU clock will not help."
)
_FOR_HOST = (
    "Unless the work is paced on purpose, feed the GPU faster: larger batches, CUDA graphs, "
    "fewer synchronizations, and input prepared ahead of time."
)
_FOR_BOTH = "Lower one clock at a time and see which slows the work, or profile it with Nsight Compute."
_FOR_SMALL_KERNELS = "Give each kernel more parallel work: larger batches, more blocks, or several streams."
_BUSY = "The GPU was busy {busy:.0%} of the time"
_EMC = ", and {emc:.0%} of the memory bandwidth was in use at a memory clock of {emc_mhz:.0f} MHz"
_LONGER = "Run the work for 10 s or more, and for at least three rows."


def _fills_the_memory(s: Signals) -> Mask:
    is_fed = (s.busy >= FED_FROM) & (s.emc_while_busy >= BANDWIDTH_BOUND_FROM) & s.settled
    return is_fed | ((s.busy >= 0.5) & (s.emc >= BANDWIDTH_BOUND_FROM))


RULES = (
    Rule(
        Verdict.UNDETERMINED,
        lambda s: np.isnan(s.busy),
        "There is no GPU utilization figure.",
        "`jetgauge doctor` says why. On Thor, tegrastats prints none: use `jetgauge record`.",
        has_evidence=False,
    ),
    Rule(
        Verdict.IDLE,
        lambda s: s.busy < IDLE_BELOW,
        "The GPU was busy {busy:.1%} of the time.",
        "If a program was meant to use the GPU, check that it was built with CUDA and can see the device.",
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: s.outage,
        _BUSY + " on average, by its counters. With no sample in between, that does not show what it did.",
        "Find out why the scrapes failed, and measure again.",
        has_evidence=False,
    ),
    Rule(
        Verdict.MEMORY_BOUND,
        lambda s: _fills_the_memory(s) & (s.emc_clock >= TOP_MEMORY_CLOCK_FROM),
        _BUSY + _EMC + ".",
        FOR_MEMORY,
    ),
    Rule(
        Verdict.MEMORY_BOUND,
        lambda s: (
            (s.busy >= 0.5)
            & (s.emc >= _BANDWIDTH_FULL_FROM)
            & (s.emc_mhz * 1e6 >= LOWEST_MEMORY_CEILING_HERTZ)
            & s.settled
        ),
        _BUSY + _EMC + ", which is below the top one.",
        "First raise the memory clock: `sudo jetson_clocks`. " + FOR_MEMORY,
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: (s.busy < SATURATED_FROM) & ~s.whole,
        _BUSY + ", but the work began or ended within each row, so it may never have waited.",
        _LONGER,
    ),
    Rule(
        Verdict.HOST_BOUND,
        lambda s: s.busy < FED_FROM,
        _BUSY + ", and waited for work for the rest.",
        _FOR_HOST,
    ),
    Rule(
        Verdict.HOST_BOUND,
        lambda s: (s.busy < SATURATED_FROM) & (s.governed_clock < _GOVERNED_BELOW),
        _BUSY + ", but kept up with its work at {governed_clock:.0%} of its top clock.",
        _FOR_HOST,
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: (
            (s.busy < SATURATED_FROM)
            & np.isnan(s.governed_clock)
            & (s.governed_mhz * 1e6 < _GOVERNED_BELOW * _SLOWEST_RATED_HERTZ)
        ),
        _BUSY + " at only {governed_mhz:.0f} MHz. Unless that is its ceiling, it kept up with its work.",
        "Give the ceiling with --max-clock. `jetgauge doctor` on the board shows it.",
    ),
    # NVML's GPM counters measure work done, so they come before its memory figure.
    Rule(
        Verdict.MEMORY_BOUND,
        lambda s: (s.dram >= BANDWIDTH_BOUND_FROM) & (s.dram > s.arithmetic),
        _BUSY + "; meanwhile its DRAM was {dram:.0%} active and its arithmetic pipes {arithmetic:.0%}.",
        FOR_MEMORY,
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: s.multiprocessors < 0.3,
        _BUSY + ", but with only {multiprocessors:.0%} of its multiprocessors active. "
        "Its kernels are too small to reach the limit of either arithmetic or memory.",
        _FOR_SMALL_KERNELS,
    ),
    Rule(
        Verdict.GPU_BOUND,
        lambda s: (s.arithmetic >= 0.5) & (s.arithmetic >= s.dram),
        _BUSY + "; meanwhile its arithmetic pipes were {arithmetic:.0%} active and its DRAM {dram:.0%}.",
        FOR_GPU,
    ),
    Rule(
        Verdict.GPU_BOUND,
        lambda s: (s.multiprocessors >= 0.5) & (s.dram < 0.4),
        _BUSY + "; meanwhile its multiprocessors were {multiprocessors:.0%} active and its DRAM {dram:.0%}.",
        FOR_GPU,
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: np.isfinite(s.dram + s.arithmetic),
        _BUSY + ", but neither its arithmetic pipes ({arithmetic:.0%} active) nor its DRAM ({dram:.0%}) "
        "were near their limit.",
        _FOR_BOTH,
    ),
    # NVML's memory figure counts time with any transfer. A matrix product can read 84%.
    Rule(
        Verdict.MEMORY_BOUND,
        lambda s: s.memory_time >= 0.9,
        _BUSY + ", and its memory was being read or written for {memory_time:.0%} of that.",
        FOR_MEMORY,
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: (s.memory_time < 0.05) & (s.power < 0.25),
        _BUSY + ", but hardly touched its memory and drew {power:.0%} of its power limit. "
        "Its kernels may be too small to fill it.",
        _FOR_SMALL_KERNELS,
    ),
    Rule(
        Verdict.GPU_BOUND,
        lambda s: s.memory_time <= 0.6,
        _BUSY + ", and its memory was being read or written for only {memory_time:.0%} of that.",
        FOR_GPU,
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: np.isfinite(s.memory_time),
        _BUSY + ", and its memory for {memory_time:.0%} of that. Either limit can give these figures.",
        _FOR_BOTH,
    ),
    # A Jetson's EMC figure is a share of the bandwidth at whatever clock the memory has just then.
    Rule(
        Verdict.UNDETERMINED,
        lambda s: np.isfinite(s.emc) & ~s.settled,
        _BUSY + ", but was seen too briefly for the memory figure, which takes about 4 s to settle.",
        _LONGER,
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: (s.emc_while_busy < BANDWIDTH_FREE_BELOW) & (s.emc_high >= 0.25),
        _BUSY + ". The memory bandwidth in use averaged {emc:.0%}, but was high for {emc_high:.0%} of the "
        "time, so the limit may change from moment to moment.",
        "Measure each part of the work by itself, such as a model's prompt and its answer.",
    ),
    Rule(
        Verdict.GPU_BOUND,
        lambda s: s.emc_while_busy < BANDWIDTH_FREE_BELOW,
        _BUSY + ", and only {emc:.0%} of the memory bandwidth was in use.",
        FOR_GPU,
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: np.isfinite(s.emc) & (s.emc_clock >= TOP_MEMORY_CLOCK_FROM),
        _BUSY + ", and {emc:.0%} of the memory bandwidth was in use. Either limit can give these figures.",
        _FOR_BOTH,
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: np.isfinite(s.emc),
        _BUSY + ". The memory figure of {emc:.0%} was not taken at the top memory clock, "
        "so it does not show that memory is the limit.",
        "Pin the clocks with `sudo jetson_clocks`, and measure again.",
    ),
    Rule(
        Verdict.UNDETERMINED,
        lambda s: np.isfinite(s.busy),
        _BUSY + ", but there is no figure for memory traffic, and waiting for memory also counts as busy.",
        "On a Jetson that figure needs root: run the exporter, or use sudo. "
        "A CSV holds it only with `--columns all`.",
    ),
)


def decide(found: Signals) -> NDArray[np.int8]:
    """For each row or phase, the index of the first rule that holds."""
    chosen = np.zeros(len(found.busy), np.int8)
    for index in reversed(range(len(RULES))):
        chosen[RULES[index].holds(found)] = index
    return chosen
