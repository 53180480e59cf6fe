"""The evidence for a verdict, as arrays: a value for each row of a trace, or for each of its phases."""

from __future__ import annotations

from typing import Mapping, NamedTuple

import numpy as np

from jetgauge.model import quantities as q
from jetgauge.model.modules import MODULES, maker_of, module_named
from jetgauge.model.quantities import Quantity
from jetgauge.model.trace import Mask, Trace, Values

FED_FROM = 0.75  # a GPU that is busy for less of the time is waiting for work
SATURATED_FROM = 0.95
# A copy reaches 70 to 90% of the rated bandwidth. A matrix product on an Orin Nano takes 42%.
BANDWIDTH_BOUND_FROM = 0.6
BANDWIDTH_FREE_BELOW = 0.5
TOP_MEMORY_CLOCK_FROM = 0.9  # of the rated one
# No power mode caps the memory clock below this, so a slower clock is not the full one.
LOWEST_MEMORY_CEILING_HERTZ = 1e9
LIGHT_FROM = 0.015  # of the time busy: work that keeps coming is no idleness from here on
JETSON_HOT_FROM = 90  # degrees, below which no Jetson lowers its clocks
_INTEGER_WORK_FROM = 0.5  # below this, the integer pipe may only be working out addresses


class Evidence(NamedTuple):
    """One value for each row or phase. They are ratios, unless the name has a unit."""

    busy: Values
    is_idle: Mask
    cpu: Values
    core: Values  # the CPU's busiest
    decoder: Values
    encoder: Values
    dla: Values
    governed_clock: Values  # a Jetson's GPU clock, as a share of its ceiling
    governed_mhz: Values
    power: Values  # share of a card's limit
    emc: Values  # a Jetson's share of bandwidth at the current memory clock
    emc_while_busy: Values  # the same, if all the traffic came while the GPU was busy
    emc_high: Values  # the share of the rows in which the figure was too high to rule memory out
    emc_clock: Values  # that clock, as a share of the top one
    emc_mhz: Values
    # The rest comes from a card's driver, and is a share of the time for which the GPU was busy.
    memory_activity: Values  # AMD's
    memory_time: Values  # this and the rest are NVML's
    multiprocessors: Values
    arithmetic: Values  # all the floating-point pipes together, or the integer pipe
    wide: Values  # the fp32 and fp64 pipes
    warps: Values  # occupancy
    pcie: Values
    dram: Values
    seconds: Values
    settled: Mask  # whether the EMC figure, a slow average, has had time to rise
    whole: Mask  # whether any row lies wholly within the work
    outage: Mask  # whether only counters saw this time


def evidence_of(
    trace: Trace,
    values: Mapping[Quantity, Values],
    *,
    seconds: Values,
    settled: Mask,
    whole: Mask,
    outage: Mask,
    emc_high: Values,
    idle_below: float,
) -> Evidence:
    """`values` are the rows of `trace`, or means over stretches of it."""
    unknown = np.broadcast_to(np.nan, settled.shape)

    def of(quantity: Quantity) -> Values:
        return values.get(quantity, unknown)

    def ratio(part: Values, total: Values) -> Values:
        if part is unknown or total is unknown:
            return unknown
        return part / np.where(total > 0, total, np.nan)

    def share(*quantities: Quantity) -> Values:
        known = np.array([values[each] for each in quantities if each in values])
        if not len(known):
            return unknown
        return ratio(np.where(np.isnan(known).all(axis=0), np.nan, np.nansum(known, axis=0)), busy)

    busy = of(q.GPU_UTILIZATION)
    wide, integer = (q.FP32_ACTIVITY, q.FP64_ACTIVITY), share(q.INTEGER_ACTIVITY)
    arithmetic = share(q.TENSOR_ACTIVITY, q.FP16_ACTIVITY, *wide)
    if integer is not unknown:
        arithmetic = np.fmax(arithmetic, integer * (integer >= _INTEGER_WORK_FROM))
    is_jetson, maker = trace.is_jetson, maker_of(trace.subject.gpu_name)
    is_hot = (of(q.THERMAL_THROTTLED) > 0) | (of(q.TEMPERATURE) >= JETSON_HOT_FROM)
    # A clock that heat holds down is not one that the governor found fast enough.
    clock = np.where(is_hot, 1, ratio(of(q.GPU_FREQUENCY), of(q.GPU_FREQUENCY_MAX)))
    return Evidence(
        busy=busy,
        is_idle=busy < idle_below,
        cpu=of(q.CPU_UTILIZATION),
        core=of(q.CPU_BUSIEST_CORE),
        decoder=of(q.DECODER),
        encoder=of(q.ENCODER),
        dla=of(q.DLA),
        governed_clock=clock if is_jetson else unknown,
        governed_mhz=of(q.GPU_FREQUENCY) / 1e6 if is_jetson else unknown,
        power=ratio(of(q.POWER), of(q.POWER_LIMIT)),
        emc=of(q.MEMORY_BANDWIDTH),
        emc_while_busy=share(q.MEMORY_BANDWIDTH),
        emc_high=emc_high,
        emc_clock=of(q.MEMORY_FREQUENCY) / top_memory_hertz(trace),
        emc_mhz=of(q.MEMORY_FREQUENCY) / 1e6,
        memory_activity=share(q.MEMORY_BUSY) if maker else unknown,
        memory_time=unknown if is_jetson or maker else share(q.MEMORY_BUSY),
        multiprocessors=share(q.SM_ACTIVITY),
        arithmetic=arithmetic,
        wide=share(*wide),
        warps=share(q.OCCUPANCY),
        pcie=share(q.PCIE_ACTIVITY),
        dram=share(q.DRAM_ACTIVITY),
        seconds=seconds,
        settled=settled,
        whole=whole,
        outage=outage,
    )


def rated_mhz(trace: Trace) -> tuple[float, float] | None:
    """The module's GPU and memory clocks. For a log that shows only a family, the lowest of any member."""
    module = module_named(trace.subject.module)
    family = (
        [module] if module else [each for each in MODULES if trace.subject.family in each.name.split()[1:]]
    )
    return (min(each.gpu_mhz for each in family), min(each.memory_mhz for each in family)) if family else None


def top_memory_hertz(trace: Trace) -> float:
    rated = rated_mhz(trace)
    least = rated[1] * 1e6 if rated else LOWEST_MEMORY_CEILING_HERTZ
    return max(least, trace.peak(q.MEMORY_FREQUENCY) or 0, trace.peak(q.MEMORY_FREQUENCY_MAX) or 0)
