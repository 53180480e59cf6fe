"""Lengths of time and points in time, as people type and read them. With no zone, a time is local."""

from __future__ import annotations

import re
import time
from datetime import datetime, timedelta

from jetgauge.support.errors import JetgaugeError

SHORTEST_INTERVAL_SECONDS = 0.1  # between a board's readings: its figures change no faster

_UNITS = {
    0.001: "ms msec millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "m min mins minute minutes",
    3600.0: "h hr hrs hour hours",
    86400.0: "d day days",
    604800.0: "w week weeks",
}
_SECONDS_PER_UNIT = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
_NUMBER = r"(\d{1,12}(?:\.\d*)?|\.\d+)"
_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")

_EXAMPLES = "Write it like 14:30, '2027-01-02 14:30', 2027-01-02T14:30:00+01:00, '10m ago' or Unix seconds."
_AGO = re.compile(r"(?:now\s*)?-\s*(.+)|(.+?)\s*ago|(\d[\d.]*\s*(?:s|m|min|h|d|w))")
_NAMED_DAYS = {"today": 0, "yesterday": 1}


def parse_duration(text: str) -> float:
    """Seconds in `30`, `0.5s`, `500ms`, `2 min` or `1h30m`. A bare number is seconds."""
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        return float(typed)
    parts = _PART.findall(typed)
    if not parts or _PART.sub("", typed) or any(unit not in _SECONDS_PER_UNIT for _, unit in parts):
        raise JetgaugeError(f"{text!r} is not a length of time. Write it like 30, 0.5s, 500ms, 2m or 1h30m.")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)


def parse_moment(text: str, now: float, day_of: float | None = None) -> float:
    """Unix seconds. A time of day with no date falls on the same day as `day_of`, or else today."""
    typed = " ".join(text.split())
    if typed.lower() == "now":
        return now
    if ago := _AGO.fullmatch(typed.lower()):
        return now - parse_duration(ago[ago.lastindex or 0])
    if re.fullmatch(r"\d{9,10}(\.\d*)?", typed):
        return float(typed)
    if re.fullmatch(r"\d{13}", typed):
        return int(typed) / 1000  # as in Grafana's addresses
    if re.fullmatch(r"\d{0,7}([.,]\d*)?", typed):
        raise JetgaugeError(f"{text!r} is not a point in time. {_EXAMPLES}")
    word, _, rest = typed.partition(" ")
    if word.lower() in _NAMED_DAYS:
        day = datetime.fromtimestamp(now) - timedelta(days=_NAMED_DAYS[word.lower()])
        return _on_the_calendar(rest or "0:00", day, text)
    return _on_the_calendar(typed, datetime.fromtimestamp(now if day_of is None else day_of), text)


def _on_the_calendar(typed: str, day: datetime, text: str) -> float:
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> int | None:
        if offset is None and name and name not in time.tzname:  # abbreviations mean several zones each
            raise JetgaugeError(f"The zone of {text!r} is unknown here. Give an offset such as +01:00.")
        return offset

    typed = re.sub(r"(?i)(UTC|GMT)(?=[+-]\d)", "", typed)  # dateutil would turn the sign of UTC+1 around
    midnight = day.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    orders = (False,) if re.match(r"\d{4}", typed) else (False, True)
    try:
        readings = {parser.parse(typed, default=midnight, dayfirst=first, tzinfos=zone) for first in orders}
        moment = min(readings)
        seconds = moment.timestamp()
    except (ValueError, OverflowError) as error:
        raise JetgaugeError(f"{text!r} is not a point in time. {_EXAMPLES}") from error
    if len(readings) > 1:
        days = " or ".join(sorted(f"{reading:%Y-%m-%d}" for reading in readings))
        raise JetgaugeError(f"{text!r} could mean {days}. Write the date in that form.")
    if moment.tzinfo is None and moment.replace(fold=1).timestamp() != seconds:
        raise JetgaugeError(f"The clocks changed around {text!r}. Add its offset, such as +01:00.")
    return seconds


def show_run_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if hours >= 24:
        return f"{hours // 24}d {hours % 24}h"
    return f"{hours}:{minutes % 60:02}:{int(seconds % 60):02}"


def show_moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def show_span(start: float, end: float) -> str:
    (first_day, first, first_zone), (last_day, last, zone) = (
        show_moment(t).split(" ", 2) for t in (start, end)
    )
    opening = f"{first_day} {first}" + ("" if first_zone == zone else f" {first_zone}")
    return f"{opening} to {'' if first_day == last_day else f'{last_day} '}{last} {zone}"


def show_duration(seconds: float) -> str:
    """In its two largest units."""
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    parts = zip((hours, minutes), ("h", "min")) if hours else zip(divmod(round(seconds), 60), ("min", "s"))
    return " ".join(f"{number:,} {unit}" for number, unit in parts if number)
