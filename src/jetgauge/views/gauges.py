"""A Reading as gauges. `top` draws them, and the live page gets them as JSON."""

from __future__ import annotations

import re
from typing import Callable, List, NamedTuple, Optional

import msgspec

from jetgauge.model import quantities as q
from jetgauge.model.modules import is_thor, tells_time_awake
from jetgauge.model.quantities import Live, Quantity
from jetgauge.model.reading import ASLEEP, GAUGE_SECONDS, Gpu, Reading, Temperature, busy_share, is_capped
from jetgauge.support.text import say
from jetgauge.support.units import MEBIBYTES, MEGAHERTZ, PERCENT, RPM, scaled

_LIVE = sorted(((each.live, each) for each in q.QUANTITIES if each.live), key=lambda pair: pair[0].place)
_UNITS = {each.key: each.unit for each in q.QUANTITIES}
_SCALE_STEP = 5  # with no limit to go by, a scale ends at a multiple of this

# By the kernel's name for each, without its number.
_SENSORS = {
    "cpu": "CPU", "bcpu": "CPU", "mcpu": "CPU", "gpu": "GPU", "cv": "vision engines", "soc": "chip",
    "tj": "chip", "ao": "chip", "aux": "chip", "pll": "chip", "tdiode": "chip", "tboard": "circuit board",
}  # fmt: skip
_CARD_SENSORS = {"mem": "memory", "vram": "memory", "junction": "hot spot"}
_COOLED = {"CPU": re.compile("cpu"), "GPU": re.compile(r"gpu|\.g[a-z]\d+b")}  # devfreq-17000000.ga10b
_THROTTLERS = {
    "power": "its power limit",
    "thermal": "heat",
    "hardware": "a safeguard in its hardware",
    "power_brake": "a signal from the power supply",
    "clock_setting": "a clock setting",
}
_SOURCES = {"kernel": "the board's sensors", "nvml": "NVIDIA's driver", "drm": "the graphics driver"}


class Mark(NamedTuple):
    """A figure beside a gauge's value, in the same unit."""

    kind: str  # second, for another line; limit; or peak
    name: str
    value: Optional[float]


class Gauge(msgspec.Struct, omit_defaults=True):
    key: str  # of its quantity
    label: str
    title: str
    colour: str
    value: Optional[float]
    text: str  # empty where the value is unknown
    full_scale: Optional[float] = None  # None where the board tells no limit
    details: List[str] = []  # the marks and the remarks, as text
    marks: List[Mark] = []
    remarks: List[str] = []
    name: str = ""  # that tells the value from a second line
    gpu: Optional[str] = None  # None for a figure of the whole machine

    def label_of(self, value: float | None) -> str:
        return _UNITS[self.key].brief(value)


class _Context(NamedTuple):
    """What is known of a gauge besides its value."""

    details: list[str | Mark]
    full_scale: float | None = None
    name: str = ""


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


def may_lack_root(reading: Reading) -> bool:
    """Whether want of root is the likely cause of a missing figure, and not a Thor's ways or a failure."""
    has_debugfs = reading.memory.bandwidth_ratio is not None or (
        reading.engines and "jtop" not in reading.sources
    )
    is_whole = all(source.up for source in reading.sources.values())
    return reading.is_jetson and is_whole and not is_thor(reading.board) and not has_debugfs


class PageState(msgspec.Struct):
    """What the live page shows of one instant."""

    platform: str
    about: List[str]
    warnings: List[str]
    gauges: List[Gauge]


def page_state(reading: Reading, earlier: Reading | None) -> PageState:
    board = reading.board
    about = [
        say("power mode ", board.power_mode),
        "clocks pinned" * bool(board.clocks_pinned),
        say("Jetson Linux ", board.l4t),
    ]
    gauges = gauges_of(reading, earlier)
    return PageState(reading.platform, list(filter(None, about)), _warnings(reading), gauges)


def _warnings(reading: Reading) -> list[str]:
    warnings = [
        f"No fresh data from {_SOURCES.get(name, name)}. {each.message}"
        for name, each in reading.sources.items()
        if not each.up
    ]
    if reading.is_fresh and not reading.gpus:
        warnings.append("No GPU was found. `jetgauge doctor` on that machine says why.")
    if coolers := " ".join(name for name, is_on in reading.thermal_throttled.items() if is_on):
        parts = " and the ".join(part for part, pattern in _COOLED.items() if pattern.search(coolers))
        warnings.append(f"Heat is slowing the {parts or 'board'} down.")
    for index, gpu in reading.gpus.items():
        causes = [
            _THROTTLERS.get(key, key.replace("_", " ")) for key, is_on in gpu.throttled.items() if is_on
        ]
        which = f"GPU {index}" if len(reading.gpus) > 1 else "The GPU"
        warnings.append(say(f"{which} is slowed down by ", " and by ".join(causes), "."))
    return list(filter(None, warnings))


def _gauge(quantity: Quantity, live: Live, reading: Reading, earlier: Reading | None, index: str) -> Gauge:
    gpu, value = reading.gpus.get(index, Gpu()), quantity.of(reading, index)
    if quantity is q.GPU_UTILIZATION:
        value = shown_share(gpu, earlier.gpus.get(index) if earlier else None)
        if tells_time_awake(gpu.name):
            live = live._replace(label="{} awake", title="{} awake")
    context = _CONTEXTS[quantity](reading, gpu) if quantity in _CONTEXTS else _Context([])
    which = index if len(reading.gpus) > 1 else ""
    # With no fresh source, the cause of a missing figure is the source's, whatever a gauge would suggest.
    details = context.details if reading.is_fresh else []
    if gpu.rest and "{}" in live.label:
        details = ["asleep" if gpu.rest == ASLEEP else "not read, so that it can fall asleep"]
    texts = [
        each if isinstance(each, str) else say(f"{each.name} ", quantity.unit.brief(each.value))
        for each in details
    ]
    return Gauge(
        quantity.key,
        live.label.format(f"GPU{which}"),
        live.title.format(f"GPU {which}".strip()),
        live.colour,
        value,
        quantity.unit.brief(value),
        1 if quantity.unit is PERCENT else context.full_scale,
        details=list(filter(None, texts)),
        marks=[each for each in details if isinstance(each, Mark) and each.value is not None],
        remarks=[each for each in details if isinstance(each, str) and each],
        name=context.name,
        gpu=index if "{}" in live.label else None,
    )


def _busy(reading: Reading, gpu: Gpu) -> _Context:
    name = gpu.name if len(reading.gpus) > 1 else None
    return _Context([Mark("peak", "peak", gpu.utilization_peak_ratio), name or ""])


def _clock(_: Reading, gpu: Gpu) -> _Context:
    """Against the rated clock, so that a low ceiling does not pass for full speed. Only that is a limit."""
    ceiling, rated = gpu.clock.max_hertz, gpu.clock.rated_hertz
    if is_capped(ceiling, rated):
        return _Context([Mark("limit", "ceiling", ceiling), say("rated ", MEGAHERTZ.brief(rated))], rated)
    return _Context([say("ceiling ", MEGAHERTZ.brief(ceiling))], max(rated or 0, ceiling or 0) or None)


def _bandwidth(reading: Reading, _: Gpu) -> _Context:
    memory = reading.memory
    traffic = say("about ", scaled(memory.bandwidth_bytes_per_second, "B/s"))
    if memory.bandwidth_ratio is not None:
        return _Context([traffic, say("clock ", MEGAHERTZ.brief(memory.clock.hertz))])
    if may_lack_root(reading):
        return _Context(
            [traffic, "the share needs root" if traffic else "not reported; most Jetsons need root"]
        )
    return _Context([traffic or "not reported"])


def _ram(reading: Reading, gpu: Gpu) -> _Context:
    memory = reading.memory
    details: list[str | Mark] = [
        say("of ", MEBIBYTES.brief(memory.total_bytes)),
        Mark("second", "GPU", None if gpu.is_card else gpu.memory_used_bytes),
        say("swap ", MEBIBYTES.brief(memory.swap_used_bytes or None)),
    ]
    return _Context(details, memory.total_bytes, "CPU and GPU")


def _cpu(reading: Reading, _: Gpu) -> _Context:
    busiest = Mark("second", "busiest core", q.CPU_BUSIEST_CORE.of(reading, None))
    fastest = max((core.clock.hertz for core in reading.cpus.values() if core.clock.hertz), default=None)
    return _Context([busiest, MEGAHERTZ.brief(fastest)], name="all cores")


def _power(reading: Reading, gpu: Gpu) -> _Context:
    if reading.board_power_watts is not None and not gpu.is_card:
        return _Context(["the whole module"])
    limit = gpu.power_limit_watts
    return _Context([Mark("limit", "limit", limit) if gpu.power_watts else "not reported"], limit)


def _place_of(sensor: str, reading: Reading) -> str:
    if card := re.fullmatch(r"gpu(\d+)(?:_(.*))?", sensor):
        which = card[1] if len(reading.gpus) > 1 else ""
        return " ".join(filter(None, ["GPU", which, _CARD_SENSORS.get(card[2], card[2])]))
    return _SENSORS.get(sensor.rstrip("0123456789"), sensor)


def _heat(reading: Reading, _: Gpu) -> _Context:
    known = [(name, sensor) for name, sensor in reading.temperatures.items() if sensor.celsius is not None]
    name, hottest = max(known, key=lambda entry: entry[1].celsius or 0, default=("", Temperature()))
    limit = hottest.throttle_celsius
    fans = [say("fan ", RPM.brief(fan.rpm) or PERCENT.brief(fan.pwm_ratio)) for fan in reading.fans.values()]
    return _Context([_place_of(name, reading), Mark("limit", "throttles at", limit), *fans], limit or 100)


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
