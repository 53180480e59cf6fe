"""tegrastats logs, from TX1 to Thor. Fields come and go between lines, so each is found by its name."""

from __future__ import annotations

import functools
import itertools
import math
import re
from datetime import datetime
from typing import Iterable, Iterator, Pattern, Sequence

import numpy as np

from jetgauge.model import quantities as q
from jetgauge.model.modules import total_rails
from jetgauge.model.trace import Subject, Trace, Values
from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.logs.cells import Block, LineCount, converter
from jetgauge.traces.logs.clock import empty_trace
from jetgauge.traces.logs.table import core_figures

# The patterns see lines in lower case. Each begins with plain text, which `re` finds fastest.
_RAM_USED, _RAM_SIZE = re.compile(r"ram (\d+)/\d+mb"), re.compile(r"ram \d+/(\d+)mb")
# Before JetPack 5 there is no stamp, so people add one: a time of day after any date, or Unix time.
_TIME = r"(?:(\d\d-\d\d-\d{4}) (?=.{8} ram ))?(\d\d):(\d\d):(\d\d(?:\.\d+)?)"
_STAMP = re.compile(rf"(?<![\d:])(?:{_TIME}|(\d{{10}})\.?(\d{{0,9}}))(?![\d:])")
# A piece of a line has only names in capitals, words with a digit, and a few others. It has no time.
_PIECE = re.compile(
    r"(?!R(?:AM?)?\b)(?:(?:[A-Z_]+|(?=\S*\d)[^\s:=]+|off|[fb]g|limit|cpu|\(cached|\(lfb)(?:\s+|$))+"
)
_BETWEEN_WORDS = re.compile(r".*\n[a-z(]|(.*\()?[a-z]\w*\n")  # the word before a break, and what follows
_CPU = re.compile(r"cpu \[([^\] ]{0,400})\]")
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
_DAY_SECONDS = 86400
_ORIN_SENSOR = " soc2@"
_numbers = converter(lambda text: float(text or "nan"))


def is_tegrastats(lines: Iterable[str]) -> bool:
    return any(_RAM_USED.search(line.lower()) for line in lines)


def read_tegrastats(blocks: Iterable[Block], interval_seconds: float | None) -> Trace:
    tally, parts, stamps, family = LineCount(), [], [], "Jetson"
    for lines in filter(None, _whole_lines(blocks, tally)):
        tally.keep(len(lines))
        family = "Orin" if _ORIN_SENSOR in lines[0] else family
        parts.append(_figures(lines))
        stamps.append(np.fromiter(map(_seconds, lines), np.float64))
    series = {each: np.concatenate([part.pop(each) for part in parts]) for each in list(parts[0])}
    smallest, largest = (size(series[q.MEMORY_TOTAL]) / 2**20 for size in (np.min, np.max))
    if largest > 1.1 * smallest:
        raise JetgaugeError(
            f"Its lines come from different boards, with {smallest:.0f} and {largest:.0f} MB of RAM.",
            f"Pick one board's, as with `grep /{largest:.0f}MB`.",
        )
    # Most releases print no share, even of a busy engine.
    series = {each: values for each, values in series.items() if each not in _ENGINES or values.any()}
    notes = tally.notes()
    if np.isnan(series[q.MEMORY_BANDWIDTH]).mean() > 0.1:
        notes.append(
            "Memory bandwidth is unknown where EMC_FREQ is absent, or is a false `0%` with no clock, "
            "as it is without root. Run `sudo tegrastats`."
        )
    trace = _timed(np.concatenate(stamps), interval_seconds, notes)
    trace.series, trace.events = series, list(tally.events.values())
    trace.subject = Subject("Jetson (tegrastats log)", logged_by="tegrastats", family=family)
    return trace


def _whole_lines(blocks: Iterable[Block], tally: LineCount) -> Iterator[list[str]]:
    """In lower case, each with its pieces. A block's last lines wait, since the next may go on with one."""
    lines: list[str] = []
    torn, is_open = 0, False  # it is open while the next line may be a piece of the last
    for block in blocks:
        for line, lower in zip(block.lines, map(str.lower, block.lines)):
            if _RAM_USED.search(lower):
                lines.append(lower)
                is_open = True
            elif not (is_open and _PIECE.fullmatch(line.strip())):
                tally.leave_out(line, len(lines))
                is_open = is_open and not line.strip()
            elif _BETWEEN_WORDS.match(f"{lines[-1].split()[-1]}\n{lower.strip()}"):
                lines[-1] = f"{lines[-1].rstrip()} {lower.strip()}"
            elif re.search("[@/]", line):
                torn, is_open, lines = torn + 1, False, lines[:-1]
            else:
                tally.leave_out(line, len(lines))
        if block.unterminated and is_open and len(lines) > 1 and _is_cut(*lines[-2:]):
            tally.cut(lines)
        yield lines[:-2]
        lines = lines[-2:]
    yield lines
    if torn > tally.rows / 2:
        raise JetgaugeError(
            "Its lines are broken within their figures, as a narrow terminal wraps them.",
            "Copy them from a wider one, or use `sudo tegrastats --logfile FILE`.",
        )
    tally.remarks += [f"Lines that are broken within a figure, and were left out: {torn}."] if torn else []


def _figures(lines: Sequence[str]) -> dict[q.Quantity, Values]:
    gpu, emc = _field(_GPU, lines), _field(_EMC, lines)
    celsius = _numbers(_field(_GPU_TEMPERATURE, lines))
    cores = itertools.zip_longest(*(field.split(",") for field in _field(_CPU, lines)), fillvalue="")
    return {
        q.GPU_UTILIZATION: _loads(gpu),
        q.GPU_FREQUENCY: _clocks(gpu),
        **core_figures(list(map(_loads, cores))),
        q.MEMORY_USED: _numbers(_field(_RAM_USED, lines)) * 2**20,
        q.MEMORY_TOTAL: _numbers(_field(_RAM_SIZE, lines)) * 2**20,
        q.MEMORY_BANDWIDTH: _loads(emc),
        q.MEMORY_FREQUENCY: _clocks(emc),
        q.TEMPERATURE: np.where(celsius == _OFFLINE_CELSIUS, np.nan, celsius),
        q.POWER: _watts(lines),
        **{quantity: _busiest(pattern, lines) for quantity, pattern in _ENGINES.items()},
    }


def _watts(lines: Sequence[str]) -> Values:
    """The module's total. Some rails feed others, so which ones to add depends on the module."""
    samples = (lines[0], lines[len(lines) // 2], lines[-1])
    rails = total_rails({name.upper() for line in samples for name in _RAIL_NAMES.findall(line)})
    patterns = [re.compile(rf"{rail.lower()}(?<= {rail.lower()}) (\d+)(?:mw)?/") for rail in rails]
    milliwatts = [_numbers(_field(pattern, lines)) for pattern in patterns]
    return np.sum(milliwatts, axis=0) / 1000 if rails else np.full(len(lines), np.nan)


def _field(pattern: Pattern[str], lines: Sequence[str]) -> list[str]:
    return [match[1] if match else "" for match in map(pattern.search, lines)]


def _busiest(engines: Pattern[str], lines: Sequence[str]) -> Values:
    """An engine that is off has no share on its line."""
    if not engines.search("\n".join(lines)):
        return np.zeros(len(lines))
    return np.array([max(map(float, shares), default=0) / 100 for shares in map(engines.findall, lines)])


def _seconds(line: str) -> float:
    """By the last stamp before the figures, which is tegrastats' own if it wrote one."""
    if not (stamps := _STAMP.findall(line, 0, line.find("ram ") + 4)):
        return math.nan
    day, hours, minutes, seconds, unix, fraction = stamps[-1]
    if unix:
        return float(f"{unix}.{fraction}")
    return _midnight(day) + 3600 * int(hours) + 60 * int(minutes) + float(seconds)


@functools.lru_cache
def _midnight(day: str) -> float:
    try:
        return _DAY_SECONDS * datetime.strptime(day, "%m-%d-%Y").toordinal() if day else 0
    except ValueError:
        raise JetgaugeError(f"{day!r} is not a date in tegrastats' form, MM-DD-YYYY.") from None


def _timed(stamps: Values, interval_seconds: float | None, notes: list[str]) -> Trace:
    of_a_day = stamps < _DAY_SECONDS
    stamps[of_a_day] = np.unwrap(stamps[of_a_day], period=_DAY_SECONDS)  # past midnight
    whole_seconds, dated = not np.nansum(stamps % 1), np.flatnonzero(np.isfinite(stamps))
    if len(dated) > len(stamps) / 2:  # a damaged line has lost its stamp
        stamps = np.interp(np.arange(len(stamps)), dated, stamps[dated])
    return empty_trace(np.floor(stamps) if whole_seconds else stamps, interval_seconds, notes, whole_seconds)


def _is_cut(previous: str, line: str) -> bool:
    """Whether a line ends otherwise than the line before it, numbers aside."""
    return len({tuple(re.sub(r"[\d.]+", "0", text).split()[-2:]) for text in (line, previous)}) > 1


@converter
def _loads(field: str) -> float:
    match = _LOAD_AND_CLOCKS.fullmatch(field)
    return int(match[1]) / 100 if match and match[1] and int(match[1]) <= 100 else math.nan


@converter
def _clocks(field: str) -> float:
    """The fastest cluster's clock: a cluster at 0 MHz is switched off, and no second GPU."""
    match = _LOAD_AND_CLOCKS.fullmatch(field)
    clocks = re.findall(r"\d+", match[2] or "") if match else []
    return max(map(float, clocks), default=math.nan) * 1e6
