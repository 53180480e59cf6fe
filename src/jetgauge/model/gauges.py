"""A Reading as gauges. `top` draws them, and the live page gets them as JSON."""

from __future__ import annotations

from typing import Callable, List, NamedTuple, Optional

import msgspec

from jetgauge.model import quantities as q
from jetgauge.model.quantities import Live, Quantity
from jetgauge.model.reading import GAUGE_SECONDS, Gpu, Reading, Temperature, is_capped
from jetgauge.support.text import say
from jetgauge.support.units import CELSIUS, MEBIBYTES, MEGAHERTZ, PERCENT, RPM, WATTS, scaled

_LIVE = sorted(((each.live, each) for each in q.QUANTITIES if each.live), key=lambda pair: pair[0].place)
_UNITS = {each.key: each.unit for each in q.QUANTITIES}
_SCALE_STEP = 5  # with no limit to go by, a scale ends at a multiple of this


class Gauge(msgspec.Struct, omit_defaults=True):
    key: str  # of its quantity
    label: str
    title: str
    colour: str
    value: Optional[float]
    text: str  # empty where the value is unknown
    full_scale: Optional[float] = None  # None where the board tells no limit
    limit: Optional[float] = None
    second: Optional[float] = None  # a figure that is drawn beside the value
    details: List[str] = []

    def label_of(self, value: float) -> str:
        return _UNITS[self.key].brief(value)


class _Context(NamedTuple):
    """What is known of a gauge besides its value."""

    details: list[str]
    full_scale: float | None = None
    limit: float | None = None
    second: float | None = None


def busy_share(gpu: Gpu, earlier: Gpu | None) -> float | None:
    """The mean since `earlier`. After a break or a restart, that of about the last second."""
    if earlier is None or gpu.utilization_ratio is None:
        return gpu.utilization_ratio
    if earlier.busy_seconds is None or earlier.observed_seconds is None:
        return gpu.utilization_ratio
    busy = (gpu.busy_seconds or 0) - earlier.busy_seconds
    observed = (gpu.observed_seconds or 0) - earlier.observed_seconds
    return min(busy / observed, 1) if observed > 0 and busy >= 0 else gpu.utilization_ratio


def shown_share(gpu: Gpu, earlier: Gpu | None) -> float | None:
    """The same for a view, which misses no burst between its frames. A shorter mean would only flicker."""
    is_longer = earlier and (gpu.observed_seconds or 0) - (earlier.observed_seconds or 0) > GAUGE_SECONDS
    return busy_share(gpu, earlier if is_longer else None)


def scale_above(value: float) -> float:
    return (value // _SCALE_STEP + 1) * _SCALE_STEP


def gauges_of(reading: Reading, earlier: Reading | None) -> list[Gauge]:
    """Those of each GPU, and then those of the machine."""
    gpus = reading.gpus or {"0": Gpu()}
    has_card = any(gpu.is_card for gpu in gpus.values())
    own, shared = [], []
    for live, quantity in _LIVE:
        if quantity is q.POWER and has_card:
            live = live._replace(label="{} power", title="{} power")
        if "{}" in live.label:
            own.append((live, quantity))
        elif live.on_card in (None, has_card):
            shared.append(_gauge(quantity, live, reading, earlier, next(iter(gpus))))
    return [
        _gauge(quantity, live, reading, earlier, index)
        for index, gpu in gpus.items()
        for live, quantity in own
        if live.on_card in (None, gpu.is_card)
    ] + shared


def page_state(reading: Reading, earlier: Reading | None) -> dict[str, object]:
    """All that the live page shows, in the words and figures that it shows."""
    board = reading.board
    about = [
        say("power mode ", board.power_mode),
        "clocks pinned" * bool(board.clocks_pinned),
        say("L4T ", board.l4t),
    ]
    cards = []
    for gauge in gauges_of(reading, earlier):
        highest = max(gauge.value or 0, gauge.second or 0)
        top = max(gauge.full_scale or 0, gauge.limit or 0)
        top = top if top >= highest else scale_above(highest)
        cards.append(
            {**msgspec.to_builtins(gauge), "top": top, "top_text": gauge.label_of(top) if top else ""}
        )
    processes = [
        {
            "name": each.name,
            "pid": each.pid,
            "container": each.container,
            "memory": MEBIBYTES.brief(each.gpu_memory_bytes),
        }
        for each in sorted(reading.processes, key=lambda process: -process.gpu_memory_bytes)
    ]
    return {
        "platform": reading.platform,
        "about": list(filter(None, about)),
        "live": reading.is_fresh,
        "warnings": _warnings(reading),
        "overcurrent_events": q.OVERCURRENT_EVENTS.of(reading, None),
        "gauges": cards,
        "processes": processes,
        "has_gpu_memory": any(gpu.memory_used_bytes is not None for gpu in reading.gpus.values()),
    }


def _warnings(reading: Reading) -> list[str]:
    def active(flags: dict[str, bool]) -> str:
        return ", ".join(name for name, is_set in flags.items() if is_set)

    warnings = [
        f"No fresh data from {name}. {each.message}" for name, each in reading.sources.items() if not each.up
    ]
    warnings.append(say("Heat is lowering the clocks: ", active(reading.thermal_throttled), "."))
    warnings += [
        say(f"GPU {index} is throttled: ", active(gpu.throttled), ".") for index, gpu in reading.gpus.items()
    ]
    return list(filter(None, warnings))


def _gauge(quantity: Quantity, live: Live, reading: Reading, earlier: Reading | None, index: str) -> Gauge:
    gpu, value = reading.gpus.get(index, Gpu()), quantity.of(reading, index)
    if quantity is q.GPU_UTILIZATION:
        value = shown_share(gpu, earlier.gpus.get(index) if earlier else None)
    context = _CONTEXTS[quantity](reading, gpu) if quantity in _CONTEXTS else _Context([])
    which = index if len(reading.gpus) > 1 else ""
    return Gauge(
        quantity.key,
        live.label.format(f"GPU{which}"),
        live.title.format(f"GPU {which}".strip()),
        live.colour,
        value,
        quantity.unit.brief(value),
        1 if quantity.unit is PERCENT else context.full_scale,
        context.limit,
        context.second,
        # With no fresh source, the cause of a missing figure is the source's, whatever a gauge would suggest.
        list(filter(None, context.details)) if reading.is_fresh else [],
    )


def _busy(reading: Reading, gpu: Gpu) -> _Context:
    name = gpu.name if len(reading.gpus) > 1 else None
    return _Context([say("peak ", PERCENT.brief(gpu.utilization_peak_ratio)), name or ""])


def _clock(_: Reading, gpu: Gpu) -> _Context:
    """Against the rated clock, so that a low ceiling does not pass for full speed."""
    ceiling, rated = gpu.clock.max_hertz, gpu.clock.rated_hertz
    details = [
        say("ceiling ", MEGAHERTZ.brief(ceiling)),
        say("rated ", MEGAHERTZ.brief(rated if is_capped(ceiling, rated) else None)),
    ]
    return _Context(details, rated or ceiling, ceiling)


def _bandwidth(reading: Reading, _: Gpu) -> _Context:
    memory = reading.memory
    traffic = scaled(memory.bandwidth_bytes_per_second, "B/s")
    if memory.bandwidth_ratio is None and traffic:
        return _Context([f"about {traffic}", "the share needs root"])
    if memory.bandwidth_ratio is None:
        return _Context(["not reported; most Jetsons need root" if reading.is_jetson else "not reported"])
    return _Context([say("about ", traffic), say("EMC ", MEGAHERTZ.brief(memory.clock.hertz))])


def _ram(reading: Reading, gpu: Gpu) -> _Context:
    memory, gpu_bytes = reading.memory, None if gpu.is_card else gpu.memory_used_bytes
    sizes = {"of ": memory.total_bytes, "GPU ": gpu_bytes, "swap ": memory.swap_used_bytes or None}
    details = [say(word, MEBIBYTES.brief(size)) for word, size in sizes.items()]
    return _Context(details, memory.total_bytes, second=gpu_bytes)


def _cpu(reading: Reading, _: Gpu) -> _Context:
    busiest = q.CPU_BUSIEST_CORE.of(reading, None)
    fastest = max((core.clock.hertz for core in reading.cpus.values() if core.clock.hertz), default=None)
    return _Context([say("busiest core ", PERCENT.brief(busiest)), MEGAHERTZ.brief(fastest)], second=busiest)


def _power(reading: Reading, gpu: Gpu) -> _Context:
    if reading.board_power_watts is not None and not gpu.is_card:
        return _Context(["the whole module"])
    limit = gpu.power_limit_watts
    return _Context([say("limit ", WATTS.brief(limit)) if gpu.power_watts else "not reported"], limit, limit)


def _heat(reading: Reading, _: Gpu) -> _Context:
    known = [(name, sensor) for name, sensor in reading.temperatures.items() if sensor.celsius is not None]
    name, hottest = max(known, key=lambda entry: entry[1].celsius or 0, default=("", Temperature()))
    limit = hottest.throttle_celsius
    fans = [say("fan ", RPM.brief(fan.rpm) or PERCENT.brief(fan.pwm_ratio)) for fan in reading.fans.values()]
    return _Context([name, say("throttles at ", CELSIUS.brief(limit)), *fans], limit or 100, limit)


_CONTEXTS: dict[Quantity, Callable[[Reading, Gpu], _Context]] = {
    q.GPU_UTILIZATION: _busy,
    q.GPU_FREQUENCY: _clock,
    q.MEMORY_BANDWIDTH: _bandwidth,
    q.MEMORY_BUSY: lambda *_: _Context(["share of time with any transfer"]),
    q.MEMORY_USED: lambda _, gpu: _Context(
        [say("of ", MEBIBYTES.brief(gpu.memory_total_bytes))], gpu.memory_total_bytes
    ),
    q.RAM_USED: _ram,
    q.CPU_UTILIZATION: _cpu,
    q.POWER: _power,
    q.HOTTEST: _heat,
}
