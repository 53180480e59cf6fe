"""Which of the exporter's metrics make each quantity of a Trace."""

from __future__ import annotations

from functools import reduce
from typing import Iterable

import numpy as np

from jetgauge.model.metrics import BY_SHORT_NAME
from jetgauge.model.trace import Quantity, Values
from jetgauge.traces.scrapes import Scrapes

BUSY, OBSERVED, SNAPSHOT = "gpu_busy_seconds_total", "gpu_observed_seconds_total", "gpu_utilization_ratio"
OVERCURRENT = "overcurrent_events_total"
BOARD_INFO, GPU_INFO, POWER_MODE_INFO = INFO_METRICS = ("board_info", "gpu_info", "power_mode_info")

# The first of a quantity's metrics that exists gives it: a Jetson's, or else a card's.
_GAUGES = {
    Quantity.GPU_FREQUENCY: ["gpu_frequency_hertz"],
    Quantity.GPU_FREQUENCY_MAX: ["gpu_frequency_max_hertz"],
    Quantity.MEMORY_FREQUENCY: ["memory_frequency_hertz", "gpu_memory_frequency_hertz"],
    Quantity.MEMORY_FREQUENCY_MAX: ["memory_frequency_max_hertz", "gpu_memory_frequency_max_hertz"],
    Quantity.MEMORY_BANDWIDTH: ["memory_bandwidth_utilization_ratio"],
    Quantity.MEMORY_BUSY: ["gpu_memory_busy_ratio"],
    Quantity.POWER: ["board_power_watts", "gpu_power_watts"],
    Quantity.POWER_LIMIT: ["gpu_power_limit_watts"],
}
_RAM = {Quantity.MEMORY_USED: ["memory_used_bytes"], Quantity.MEMORY_TOTAL: ["memory_total_bytes"]}
_CARD_MEMORY = {
    Quantity.MEMORY_USED: ["gpu_memory_used_bytes"],
    Quantity.MEMORY_TOTAL: ["gpu_memory_total_bytes"],
}
_ACTIVITIES = {
    Quantity.SM_ACTIVITY: "sm",
    Quantity.TENSOR_ACTIVITY: "tensor",
    Quantity.FP32_ACTIVITY: "fp32",
    Quantity.DRAM_ACTIVITY: "dram",
}
_GAUGE_METRICS = [
    name for table in (_GAUGES, _RAM, _CARD_MEMORY) for names in table.values() for name in names
]

LAB_METRICS = (BUSY, OBSERVED, SNAPSHOT, "gpu_frequency_hertz", "gpu_frequency_max_hertz")
ALL_METRICS = tuple(
    {
        *LAB_METRICS, *_GAUGE_METRICS, OVERCURRENT, "gpu_activity_ratio", "cpu_utilization_ratio",
        "temperature_celsius", "temperature_throttle_celsius", "thermal_throttled", "gpu_throttled",
    }
)  # fmt: skip


def gauges(scrapes: Scrapes, gpu: str) -> dict[Quantity, Values]:
    """The quantities that one scrape gives by itself, without the scrape before it."""
    is_card = scrapes.has("gpu_memory_total_bytes", gpu)
    found = {}
    for quantity, names in {**_GAUGES, **(_CARD_MEMORY if is_card else _RAM)}.items():
        keys = [(name, *(gpu for _ in BY_SHORT_NAME[name].labels)) for name in names]
        found[quantity] = scrapes.get(*next((key for key in keys if scrapes.has(*key)), keys[0]))
    for quantity, unit in _ACTIVITIES.items():
        found[quantity] = scrapes.get("gpu_activity_ratio", gpu, unit)

    cores = np.array([scrapes.unknown(), *scrapes.each("cpu_utilization_ratio").values()])
    online = np.isfinite(cores).sum(axis=0)
    found[Quantity.CPU_UTILIZATION] = np.nansum(cores, axis=0) / np.where(online, online, np.nan)
    found[Quantity.CPU_BUSIEST_CORE] = _highest(cores)

    sensor = f"gpu{gpu}" if scrapes.has("temperature_celsius", f"gpu{gpu}") else "gpu"
    found[Quantity.TEMPERATURE] = scrapes.get("temperature_celsius", sensor)
    excesses = [
        scrapes.get("temperature_celsius", name) - limit
        for (name,), limit in scrapes.each("temperature_throttle_celsius").items()
        if name == sensor or not is_card  # on a Jetson, any hot zone slows the whole chip
    ]
    found[Quantity.THERMAL_HEADROOM] = -_highest([scrapes.unknown(), *excesses])
    cooling = [] if is_card else scrapes.each("thermal_throttled").values()
    found[Quantity.THERMAL_THROTTLED] = _highest([scrapes.get("gpu_throttled", gpu, "thermal"), *cooling])
    found[Quantity.POWER_THROTTLED] = _highest(
        scrapes.get("gpu_throttled", gpu, reason) for reason in ("power", "power_brake")
    )
    return found


def _highest(series: Iterable[Values]) -> Values:
    return reduce(np.fmax, series)
