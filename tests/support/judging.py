"""Traces made of figures in everyday units, and their verdicts."""

import numpy as np

from jetgauge.diagnosis.verdict import judge
from jetgauge.model import quantities as q
from jetgauge.model.trace import Subject, Trace

NANO = "Jetson Orin Nano 8GB"


NAMES = {
    "busy": (q.GPU_UTILIZATION, 0.01),
    "mhz": (q.GPU_FREQUENCY, 1e6),
    "max_mhz": (q.GPU_FREQUENCY_MAX, 1e6),
    "emc": (q.MEMORY_BANDWIDTH, 0.01),
    "emc_mhz": (q.MEMORY_FREQUENCY, 1e6),
    "emc_max_mhz": (q.MEMORY_FREQUENCY_MAX, 1e6),
    "memory": (q.MEMORY_BUSY, 0.01),
    "sm": (q.SM_ACTIVITY, 0.01),
    "tensor": (q.TENSOR_ACTIVITY, 0.01),
    "fp32": (q.FP32_ACTIVITY, 0.01),
    "fp16": (q.FP16_ACTIVITY, 0.01),
    "fp64": (q.FP64_ACTIVITY, 0.01),
    "integer": (q.INTEGER_ACTIVITY, 0.01),
    "warps": (q.OCCUPANCY, 0.01),
    "pcie": (q.PCIE_ACTIVITY, 0.01),
    "cpu": (q.CPU_UTILIZATION, 0.01),
    "core": (q.CPU_BUSIEST_CORE, 0.01),
    "decoder": (q.DECODER, 0.01),
    "encoder": (q.ENCODER, 0.01),
    "dla": (q.DLA, 0.01),
    "celsius": (q.TEMPERATURE, 1),
    "dram": (q.DRAM_ACTIVITY, 0.01),
    "watts": (q.POWER, 1),
    "limit": (q.POWER_LIMIT, 1),
    "used": (q.MEMORY_USED, 2**20),
    "total": (q.MEMORY_TOTAL, 2**20),
    "hot": (q.THERMAL_THROTTLED, 1),
    "headroom": (q.THERMAL_HEADROOM, 1),
    "power_throttled": (q.POWER_THROTTLED, 1),
    "events": (q.OVERCURRENT_EVENTS, 1),
}


def judged(step=1.0, module=None, family=None, logged_by=None, **figures):
    """Each figure is a list of rows, or one number for all rows."""
    rows = max((len(values) for values in figures.values() if np.ndim(values)), default=20)
    series = {NAMES[name][0]: np.ones(rows) * values * NAMES[name][1] for name, values in figures.items()}
    subject = Subject(module=module, family=family, logged_by=logged_by)
    return judge(Trace(np.arange(rows) * step, np.full(rows, step, float), series, subject))
