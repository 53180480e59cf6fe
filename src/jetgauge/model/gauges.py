"""The figures of a Reading that get a bar and a chart."""

from __future__ import annotations

from statistics import fmean
from typing import NamedTuple

from jetgauge.model.reading import Gpu, Reading, Temperature
from jetgauge.views.top.drawing import (
    Format,
    celsius,
    joined,
    megahertz,
    percent,
    say,
    size,
    traffic,
    watts,
)


class Gauge(NamedTuple):
    label: str
    colour: str
    format: Format
    value: float | None
    full_scale: float | None  # None where the board tells no limit
    detail: str = ""


def busy_share(gpu: Gpu, earlier: Gpu | None) -> float | None:
    """The mean since `earlier`, which sees bursts. After a break or a restart, the latest sample."""
    if earlier is None or gpu.utilization_ratio is None:
        return gpu.utilization_ratio
    if earlier.busy_seconds is None or earlier.observed_seconds is None:
        return gpu.utilization_ratio
    busy = (gpu.busy_seconds or 0) - earlier.busy_seconds
    observed = (gpu.observed_seconds or 0) - earlier.observed_seconds
    return min(busy / observed, 1) if observed > 0 and busy >= 0 else gpu.utilization_ratio


def gauges_of(reading: Reading, earlier: Reading | None) -> list[Gauge]:
    gauges = []
    for index, gpu in (reading.gpus or {"0": Gpu()}).items():
        name = f"GPU{index}" if len(reading.gpus) > 1 else "GPU"
        gauges += _gpu(name, gpu, earlier.gpus.get(index) if earlier else None)
        if gpu.integrated is False:
            gauges += _card(name, gpu)
    if any(gpu.integrated is False for gpu in reading.gpus.values()):
        return [*gauges, _ram(reading, None), _cpu(reading), _heat(reading)]
    gpu_bytes = reading.gpus.get("0", Gpu()).memory_used_bytes
    detail = "not reported" if reading.board_power_watts is None else "the whole module"
    power = Gauge("Power", "yellow", watts, reading.board_power_watts, None, detail)
    return [*gauges, _bandwidth(reading), _ram(reading, gpu_bytes), _cpu(reading), power, _heat(reading)]


def _gpu(name: str, gpu: Gpu, earlier: Gpu | None) -> list[Gauge]:
    clock = gpu.clock
    capped = clock.max_hertz and clock.rated_hertz and clock.rated_hertz > 1.02 * clock.max_hertz
    limits = joined(
        say("ceiling ", megahertz(clock.max_hertz)),
        say("rated ", megahertz(clock.rated_hertz)) if capped else "",
    )
    peak = say("peak ", percent(gpu.utilization_peak_ratio))
    return [
        Gauge(f"{name} busy", "green", percent, busy_share(gpu, earlier), 1, peak),
        # Against the rated clock, so that a low ceiling does not pass for full speed.
        Gauge(f"{name} clock", "blue", megahertz, clock.hertz, clock.rated_hertz or clock.max_hertz, limits),
    ]


def _card(name: str, gpu: Gpu) -> list[Gauge]:
    total, limit = gpu.memory_total_bytes, gpu.power_limit_watts
    return [
        Gauge(
            f"{name} DRAM", "magenta", percent, gpu.memory_busy_ratio, 1, "share of time with any transfer"
        ),
        Gauge(f"{name} VRAM", "bright_blue", size, gpu.memory_used_bytes, total, say("of ", size(total))),
        Gauge(f"{name} power", "yellow", watts, gpu.power_watts, limit, say("limit ", watts(limit))),
    ]


def _bandwidth(reading: Reading) -> Gauge:
    memory = reading.memory
    detail = joined(
        say("about ", traffic(memory.bandwidth_bytes_per_second)), say("EMC ", megahertz(memory.clock.hertz))
    )
    if memory.bandwidth_ratio is None:
        detail = "not reported; most Jetsons need root"
    return Gauge("Bandwidth", "magenta", percent, memory.bandwidth_ratio, 1, detail)


def _ram(reading: Reading, gpu_bytes: int | None) -> Gauge:
    memory = reading.memory
    detail = joined(
        say("of ", size(memory.total_bytes)),
        say("GPU ", size(gpu_bytes)),
        say("swap ", size(memory.swap_used_bytes or None)),
    )
    return Gauge("RAM", "bright_blue", size, memory.used_bytes, memory.total_bytes, detail)


def _cpu(reading: Reading) -> Gauge:
    cores = reading.cpus.values()
    loads = [core.utilization_ratio for core in cores if core.utilization_ratio is not None]
    fastest = max((core.clock.hertz for core in cores if core.clock.hertz), default=None)
    detail = joined(say("busiest core ", percent(max(loads, default=None))), megahertz(fastest))
    return Gauge("CPU", "cyan", percent, fmean(loads) if loads else None, 1, detail)


def _heat(reading: Reading) -> Gauge:
    known = [(name, sensor) for name, sensor in reading.temperatures.items() if sensor.celsius is not None]
    name, hottest = max(known, key=lambda entry: entry[1].celsius or 0, default=("", Temperature()))
    detail = joined(name, say("throttles at ", celsius(hottest.throttle_celsius)))
    return Gauge("Hottest", "red", celsius, hottest.celsius, hottest.throttle_celsius or 100, detail)
