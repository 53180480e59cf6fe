"""tegrastats logs, from TX1 to Thor. Fields come and go between lines, so each is found by its name."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from typing import Iterable, Pattern, Sequence

import numpy as np

from jetgauge.model import quantities as q
from jetgauge.model.modules import total_rails
from jetgauge.model.trace import Subject, Trace, Values
from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.logs.cells import Block, CellError, Converter, Tally
from jetgauge.traces.logs.clock import DateColumn, timed_rows

# The patterns see lines in lower case. Each begins with plain text, which `re` finds fastest.
_RAM = re.compile(r"ram (\d+/\d+)mb")
_STAMP = re.compile(r"(\d\d-\d\d-\d{4} \d\d:\d\d:\d\d) ram ")
# Before JetPack 5 there is no stamp, so people add one: a time of day after any date, or Unix time.
_ADDED_STAMP = re.compile(r"(?<![\d:])(?:(\d\d):(\d\d):(\d\d(?:\.\d+)?)|(\d{10})\.?(\d{0,9}))(?![\d:])")
# A piece of a line has only names in capitals, words with a digit, and a few others. It has no time.
_PIECE = re.compile(
    r"(?!R(?:AM?)?\b)(?:(?:[A-Z_]+|(?=\S*\d)[^\s:=]+|off|[fb]g|limit|cpu|\(cached|\(lfb)(?:\s+|$))+"
)
_BETWEEN_WORDS = re.compile(r".*\n[a-z(]|(.*\()?[a-z]\w*\n")  # the word before a break, and what follows
_CPU = re.compile(r"cpu \[([^\] ]*)\]")
_EMC = re.compile(r"emc(?:_freq)? (\d+%@\d+)(?!\S)")  # without its clock, the percentage is a false zero
_GPU = re.compile(r"gr3d(?:_freq)? (\S+)")
_ENGINES = {
    quantity: re.compile(rf"{name}\d? (\d+)%")
    for quantity, name in ((q.DECODER, "nvdec"), (q.ENCODER, "enc"), (q.DLA, "dla"))
}
_GPU_TEMPERATURE = re.compile(r"gpu@(-?\d+(?:\.\d+)?)c")
_RAIL_NAMES = re.compile(r" (\w+) \d+(?:mw)?/\d+(?:mw|(?![\w.]))")
_LOAD_AND_CLOCKS = re.compile(r"(?:(\d{1,3})%)?(?:@(\d{1,5}|\[[\d,]{1,40}\]))?")
_OFFLINE_CELSIUS = -256
_ORIN_SENSOR = " soc2@"


def is_tegrastats(lines: Iterable[str]) -> bool:
    return any(_RAM.search(line.lower()) for line in lines)


class TegrastatsLog:
    def __init__(self, blocks: Iterable[Block]) -> None:
        self._parts: dict[q.Quantity, list[Values]] = defaultdict(list)
        self._dates = DateColumn(["%m %d %Y %H:%M"])
        self._load, self._clock = Converter(_load_ratio), Converter(_clock_hertz)
        self._used = Converter(lambda text: float(text.partition("/")[0]) * 2**20)
        self._total = Converter(lambda text: float(text.partition("/")[2]) * 2**20)
        self._number = Converter(lambda text: float(text or "nan"))
        self._held: list[str] = []  # the last lines so far, since the next block may go on with one
        self._added_stamps: list[Values] = []
        self._tally, self._torn = Tally(), 0
        self._family = "Jetson"
        self._is_open = False  # the next line may be a piece of the last
        for block in blocks:
            self._join(block)
        self._read(self._held)

    def _join(self, block: Block) -> None:
        lines = self._held
        for line in block.lines:
            lower = line.lower()
            if "ram " in lower and _RAM.search(lower):
                lines.append(lower)
                self._is_open = True
            elif self._is_open and _PIECE.fullmatch(line.strip()):
                if _BETWEEN_WORDS.match(f"{lines[-1].split()[-1]}\n{lower.strip()}"):
                    lines[-1] = f"{lines[-1].rstrip()} {lower.strip()}"
                elif re.search("[@/]", line):
                    self._torn, self._is_open, lines[-1:] = self._torn + 1, False, []
                else:
                    self._tally.leave_out(line, len(lines))
            elif line.strip():
                self._tally.leave_out(line, len(lines))
                self._is_open = False
        if block.unterminated and self._is_open and len(lines) > 1 and _is_cut(*lines[-2:]):
            self._tally.is_cut_short = True
            lines.pop()
        self._held = lines[-2:]
        self._read(lines[:-2])

    def _read(self, lines: Sequence[str]) -> None:
        if not lines:
            return
        self._tally.keep(len(lines))
        self._family = "Orin" if _ORIN_SENSOR in lines[0] else self._family
        heads = [line[: line.find("ram ") + 4] for line in lines]
        stamps = _field(_STAMP, heads)
        if not any(stamps):
            self._added_stamps.append(np.fromiter(map(_added_seconds, heads), np.float64, len(heads)))
        try:
            self._dates.add(stamps)
        except CellError as error:
            raise JetgaugeError(f"{error.cell!r} is not a time in tegrastats' form, MM-DD-YYYY.") from None
        for quantity, values in self._figures(lines).items():
            self._parts[quantity].append(values)

    def _figures(self, lines: Sequence[str]) -> dict[q.Quantity, Values]:
        gpu, emc, memory = (_field(pattern, lines) for pattern in (_GPU, _EMC, _RAM))
        celsius = self._number(_field(_GPU_TEMPERATURE, lines))
        cpu_mean, cpu_busiest = _cores(_field(_CPU, lines))
        return {
            q.GPU_UTILIZATION: self._load(gpu),
            q.GPU_FREQUENCY: self._clock(gpu),
            q.CPU_UTILIZATION: cpu_mean,
            q.CPU_BUSIEST_CORE: cpu_busiest,
            q.MEMORY_USED: self._used(memory),
            q.MEMORY_TOTAL: self._total(memory),
            q.MEMORY_BANDWIDTH: self._load(emc),
            q.MEMORY_FREQUENCY: self._clock(emc),
            q.TEMPERATURE: np.where(celsius == _OFFLINE_CELSIUS, np.nan, celsius),
            q.POWER: self._watts(lines),
            **{quantity: _busiest(pattern, lines) for quantity, pattern in _ENGINES.items()},
        }

    def _watts(self, lines: Sequence[str]) -> Values:
        """The module's total. Some rails feed others, so which ones to add depends on the module."""
        samples = (lines[0], lines[len(lines) // 2], lines[-1])
        rails = total_rails({name.upper() for line in samples for name in _RAIL_NAMES.findall(line)})
        patterns = [re.compile(rf"{rail.lower()}(?<= {rail.lower()}) (\d+)(?:mw)?/") for rail in rails]
        milliwatts = [self._number(_field(pattern, lines)) for pattern in patterns]
        total: Values = np.sum(milliwatts, axis=0) / 1000 if rails else np.full(len(lines), np.nan)
        return total

    def trace(self, interval_seconds: float | None) -> Trace:
        if self._torn > self._tally.rows / 2:
            raise JetgaugeError(
                "Its lines are broken within their figures, as a narrow terminal wraps them.",
                "Copy them from a wider one, or use `sudo tegrastats --logfile FILE`.",
            )
        series = {quantity: np.concatenate(self._parts.pop(quantity)) for quantity in list(self._parts)}
        smallest, largest = (size(series[q.MEMORY_TOTAL]) / 2**20 for size in (np.min, np.max))
        if largest > 1.1 * smallest:
            raise JetgaugeError(
                f"Its lines come from different boards, with {smallest:.0f} and {largest:.0f} MB of RAM.",
                f"Pick one board's, as with `grep /{largest:.0f}MB`.",
            )
        for quantity in _ENGINES:
            if not series[quantity].any():  # most releases print no share, even of a busy engine
                del series[quantity]
        stamps, notes = self._dates.stamps(), self._tally.notes()
        if self._torn:
            notes.append(f"Lines that are broken within a figure, and were left out: {self._torn}.")
        if np.isnan(series[q.MEMORY_BANDWIDTH]).mean() > 0.1:
            notes.append(
                "Memory bandwidth is unknown where EMC_FREQ is absent, or is a false `0%` with no clock, "
                "as it is without root. Run `sudo tegrastats`."
            )
        if np.isnan(stamps).all():
            stamps = np.concatenate(self._added_stamps)
            known = stamps < 86400
            stamps[known] = np.unwrap(stamps[known], period=86400)  # past midnight
        whole_seconds = not np.nansum(stamps % 1)
        dated = np.flatnonzero(np.isfinite(stamps))
        if len(stamps) / 2 < len(dated) < len(stamps):  # a damaged line has lost its stamp
            stamps = np.interp(np.arange(len(stamps)), dated, stamps[dated])
        stamps = np.floor(stamps) if whole_seconds else stamps
        times, lengths = timed_rows(stamps, interval_seconds, notes, whole_seconds)
        subject = Subject("Jetson (tegrastats log)", logged_by="tegrastats", family=self._family)
        return Trace(times, lengths, series, subject, notes=notes, events=list(self._tally.events.values()))


def _field(pattern: Pattern[str], lines: Sequence[str]) -> list[str]:
    return [match[1] if match else "" for match in map(pattern.search, lines)]


def _busiest(engines: Pattern[str], lines: Sequence[str]) -> Values:
    """An engine that is off has no share on its line."""
    if not engines.search("\n".join(lines)):
        return np.zeros(len(lines))
    return np.array([max(map(float, shares), default=0) / 100 for shares in map(engines.findall, lines)])


def _added_seconds(head: str) -> float:
    match = _ADDED_STAMP.search(head)
    if not match:
        return math.nan
    hours, minutes, seconds, unix, fraction = match.groups()
    return float(f"{unix}.{fraction}") if unix else 3600 * int(hours) + 60 * int(minutes) + float(seconds)


def _is_cut(previous: str, line: str) -> bool:
    """Whether a line ends otherwise than the line before it, numbers aside."""
    return len({tuple(re.sub(r"[\d.]+", "0", text).split()[-2:]) for text in (line, previous)}) > 1


def _load_ratio(field: str) -> float:
    match = _LOAD_AND_CLOCKS.fullmatch(field)
    return int(match[1]) / 100 if match and match[1] and int(match[1]) <= 100 else math.nan


def _clock_hertz(field: str) -> float:
    """The fastest cluster's clock: a cluster at 0 MHz is switched off, and no second GPU."""
    match = _LOAD_AND_CLOCKS.fullmatch(field)
    clocks = re.findall(r"\d+", match[2] or "") if match else []
    return max(map(float, clocks), default=math.nan) * 1e6


def _cores(fields: Sequence[str]) -> tuple[Values, Values]:
    """The mean and the highest percentage in each list such as `2%@729,off,100%@1728`.

    A day's log has millions of them, so their digits are read from the bytes, all at once.
    """
    text = np.frombuffer(("   " + "\n".join(fields) + "\n").encode("ascii", "replace"), np.uint8)
    signs = np.flatnonzero(text == ord("%"))
    percents, reading = np.zeros(len(signs)), np.ones(len(signs), bool)
    for place in range(3):
        digits = text[signs - 1 - place] - np.uint8(ord("0"))  # anything but a digit wraps to more than 9
        reading &= digits <= 9
        percents += digits * reading * 10.0**place
    bounds = np.r_[0, np.searchsorted(signs, np.flatnonzero(text == ord("\n")))]
    counts = np.diff(bounds)
    listed = counts > 0
    mean, busiest = np.full((2, len(fields)), np.nan)
    mean[listed] = np.add.reduceat(percents, bounds[:-1][listed]) / counts[listed]
    busiest[listed] = np.maximum.reduceat(percents, bounds[:-1][listed])
    return mean / 100, busiest / 100
