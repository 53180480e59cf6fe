"""The formats that are tables. Each is a map from the names in a header to their meanings and units."""

from __future__ import annotations

import contextlib
import csv
import math
import re
import shlex
import unicodedata
from typing import Iterable, Iterator, NamedTuple, Sequence, Union

import numpy as np

from jetgauge.model import quantities as q
from jetgauge.model.trace import Values
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable, say
from jetgauge.traces.logs.cells import (
    SWAP_MARKS,
    Block,
    CellError,
    converter,
    is_unknown,
    parse_number,
    shown,
    squeezed,
    unit_after,
)

SEPARATORS = ",;\t"
HEADER_WITHIN_LINES = 200
MOST_COLUMNS = 1000
COMMAND = re.compile("(?i)--(query|format)")  # an echoed one names columns, as a header does

# A column holds a quantity, a field of Subject, or one of these.
TIME, DATE, INDEX, NAME = "the time", "the date", "the GPU's index", "gpu_name"
LENGTH, SHARE, RAIL, CORE = "the row's length", "the clock's share", "a rail's power", "a core's load"
Meaning = Union[q.Quantity, str]


class Scale(NamedTuple):
    """The units of one kind of figure. The limits are in base units."""

    factors: dict[str, float]  # by each unit's name
    possible: tuple[float, float]
    usual: tuple[float, float]  # a column with no unit has that of `likely` which puts its peak in here
    likely: str


# fmt: off
_SCALES = {
    "%": Scale({"%": 0.01, "ratio": 1, "permille": 1e-3}, (0, 1.005), (0.0101, 1.005), "%"),
    "MHz": Scale({"MHz": 1e6, "kHz": 1e3, "Hz": 1, "GHz": 1e9}, (0, 2e10), (5e7, 2e10), "MHz kHz Hz GHz"),
    "MiB": Scale({"MiB": 2**20, "KiB": 2**10, "bytes": 1, "GiB": 2**30},
                 (0, 2**43), (2e8, 2e11), "MiB KiB bytes"),
    "W": Scale({"W": 1, "mW": 1e-3, "uW": 1e-6}, (0, 2500), (1.5, 500), "W mW"),
    "°C": Scale({"°C": 1, "m°C": 1e-3}, (-100, 200), (5, 125), "°C m°C"),
    "s": Scale({"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60},
               (-1e10, 1e10), (1e9, 1e10), "s ms us ns"),
    "count": Scale({"count": 1}, (0, 1e18), (0, 1e18), "count"),
}
_SYMBOL_OF_UNIT = {unit: symbol for symbol, scale in _SCALES.items() for unit in scale.factors}
_OTHER_SPELLINGS = {"%": "percent percentage pct", "ratio": "fraction", "W": "watt watts", "bytes": "b",
                    "KiB": "kb", "MiB": "mb", "GiB": "gb", "°C": "degc celsius", "s": "sec secs seconds"}
# fmt: on
UNITS = {squeezed(unit): unit for unit in _SYMBOL_OF_UNIT}  # by each spelling, squeezed
UNITS.update((each, unit) for unit, spellings in _OTHER_SPELLINGS.items() for each in spellings.split())
_SYMBOLS = {TIME: "s", LENGTH: "s", SHARE: "%", RAIL: "W", CORE: "%"}
FLAGS = {"active": 100.0, "notactive": 0.0}
_ENDS_IN_UNIT = re.compile(r"(.*?)(?:[\[(]([^\[\]()]*)[\])]|[\s_./-](°?[^\W_]+)|(%))\s*")


class Rule(NamedTuple):
    names: str  # a pattern for `split_name`'s key, alone or with the symbol of its unit's scale after it
    meaning: Meaning
    unit: str = ""  # where the file states none

    @property
    def symbol(self) -> str:
        """That of its scale. A column of text has none."""
        return _SYMBOLS.get(self.meaning, "") if isinstance(self.meaning, str) else self.meaning.unit.symbol

    def fits(self, key: str, unit: str) -> bool:
        symbol = _SYMBOL_OF_UNIT.get(unit, "")
        return symbol in ("", self.symbol) and any(re.fullmatch(self.names, k) for k in (key, key + symbol))


class Column:
    """Its values are in its own unit until `settle`. Those of a text are places in `texts`."""

    def __init__(self, place: int, name: str, rule: Rule, unit: str, told: str) -> None:
        self.place, self.name, self.rule, self.unit = place, name, rule, unit
        self.meaning, self.scale = rule.meaning, _SCALES.get(rule.symbol)
        # Power and temperature could be anything's, unless the name or the user says otherwise.
        self.is_gpus = bool(told or rule.meaning is q.GPU_UTILIZATION or re.search("(?i)gpu|gr3d", name))
        self._alias = "" if squeezed(told) in UNITS else told.partition("[")[0].strip()
        self.mark: str | None = None  # of decimals
        self.is_judged = False  # the unit is from the size of the values
        self.texts: dict[str, int] = {}
        self.parts: list[Values] = []
        self.values: Values = np.empty(0)
        self._converter = converter(self._parse)

    def option(self, value: str) -> str:
        return f"`--column {shlex.quote(f'{printable(self.name)}={value}')}`"

    def describe(self) -> str:
        meaning = str(getattr(self.meaning, "label", self.meaning)).replace("gpu_name", "the GPU's name")
        how = " (judged by size)" if self.is_judged else ""
        return f"{shown(self.name)} is {meaning}{say(' in ', self.unit, how)}"

    def convert(self, cells: Sequence[str]) -> Values:
        if self.scale and self.mark and len(set(cells[:100])) > 90:  # too varied to be worth remembering
            plain = cells if self.mark == "." else ";".join(cells).translate(SWAP_MARKS).split(";")
            with contextlib.suppress(ValueError):
                values = np.fromiter(map(float, plain), np.float64).reshape(len(cells))
                if not np.isinf(values).any():
                    return values
        return self._converter(cells)

    def _parse(self, cell: str) -> float:
        if not self.scale:
            words = "" if is_unknown(cell) else " ".join(printable(cell).split())
            return self.texts.setdefault(words, len(self.texts))
        if self.rule.symbol == "%" and squeezed(cell) in FLAGS:
            return FLAGS[squeezed(cell)]
        value, spelling = parse_number(cell, self.mark), unit_after(cell)
        if not spelling:
            return value
        if (unit := UNITS.get(spelling, "")) not in self.scale.factors:
            raise CellError(cell, f"is not a number in {self.rule.symbol}. Correct it, or empty the cell.")
        self.unit = self.unit or self.rule.unit or unit
        return value * (self.scale.factors[unit] / self.scale.factors[self.unit])

    def settle(self, peak: float, doubted: str, notes: list[str]) -> None:
        """Put the values in base units, less the impossible ones.

        The peak shows an unstated unit, but never the doubted one.
        """
        assert self.scale
        values, symbol = self.values, self.rule.symbol
        factors, (least, most), (low, high), likely = self.scale
        most = math.inf if self.meaning == SHARE else most
        half = (values > 0).sum() / 2
        possible = [unit for unit, factor in factors.items() if (values * factor > most).sum() <= half]
        fitting = [unit for unit in likely.split() if low <= peak * factors[unit] <= high and unit != doubted]
        is_elapsed = symbol == "s" and peak < low and not np.median(np.diff(values, prepend=values[0])) >= 100
        fitting += [symbol] if is_elapsed or not peak > 0 else []
        choices = [self.unit] if self.unit else [self.rule.unit, *fitting]
        if not (unit := next((each for each in choices if each in possible), "")):
            cause = f"The unit of the column {shown(self.name)}, which reaches {peak:g}, is unsure."
            options = (self.option(say("", self._alias, f" [{unit}]") or unit) for unit in possible)
            raise JetgaugeError(cause, say("Give ", " or ".join(options), "."))
        self.is_judged, self.unit = not self.unit and unit != self.rule.unit, unit
        values *= factors[unit]
        if (wrong := (values < least) | (values > most)).any():
            notes.append(f"Impossible figures in {shown(self.name)}, which were left out: {wrong.sum()}.")
            values[wrong] = np.nan


class Format(NamedTuple):
    logged_by: str | None
    sign: str  # a pattern that finds it in a header, in lower case
    rules: Sequence[Rule]  # the earlier of two with one meaning is preferred
    is_jetson: bool = False


def split_name(name: str) -> tuple[str, str]:
    """A column's key, which has no case or punctuation, and the unit that ends its name, if any does."""
    match = _ENDS_IN_UNIT.fullmatch(unicodedata.normalize("NFKC", name).strip())
    unit = UNITS.get(squeezed(match[match.lastindex or 0]), "") if match else ""
    return re.sub(r"[^a-z0-9]", "", (match[1] if match and unit else name).lower()), unit


def _usual(meaning: Meaning, names: str, bare: str = "") -> list[Rule]:
    """People's names for a figure. One that names the GPU is preferred to one that does not."""
    gpu = "(gpu0?|gr3d|nvml)"
    return [Rule(f"{gpu}({names})|({names}){gpu}", meaning), Rule(bare or names, meaning)]


def _ours(header: str | None) -> str:
    return re.sub("pct$", "(pct|%)", str(header).lower())


_MEMORY = "(mem|memory|v?ram)"
JETSONS = "jetson|tegra|gr3d|vdd|pom.5v|(?<![a-z])(emc|soc)(?![a-z])"  # words that only its headers have
# Beside a CPU's figures, these are as likely the host's as the GPU's.
_ALSO_HOSTS = re.compile(
    "(used|total)?(mem|memory|ram)(used|total|usage)?|temp(erature)?|util(i[sz]ation)?|clock|clk|freq(uency)?"
)
_LAB = [
    Rule(q.TIME_HEADER, TIME, "s"),
    Rule(_ours(q.FREQUENCY_SHARE_HEADER), SHARE, "%"),
    Rule(_ours(q.LENGTH_HEADER), LENGTH, "s"),
    *(Rule(_ours(each.header), each, each.unit.symbol) for each in q.COLUMNS),
    *(Rule(_ours(header), attribute) for header, attribute in q.TEXT_HEADERS.items()),
]
_SMI = [
    Rule("index|gpuindex|gpuid", INDEX),
    Rule("(gpu)?uuid|(pci|gpu)busid|serial", INDEX),
    Rule("(gpu)?name", NAME),
    Rule("utilizationgpu", q.GPU_UTILIZATION, "%"),
    Rule("utilizationmemory", q.MEMORY_BUSY, "%"),
    Rule("utilizationdecoder", q.DECODER, "%"),
    Rule("utilizationencoder", q.ENCODER, "%"),
    Rule("clocks(current)?sm", q.GPU_FREQUENCY, "MHz"),
    Rule("clocks(current)?gr(aphics)?", q.GPU_FREQUENCY, "MHz"),
    Rule("clocksmax(sm|gr|graphics)", q.GPU_FREQUENCY_MAX, "MHz"),
    Rule("clocks(current)?mem(ory)?", q.MEMORY_FREQUENCY, "MHz"),
    Rule("clocksmaxmem(ory)?", q.MEMORY_FREQUENCY_MAX, "MHz"),
    Rule("memoryused", q.MEMORY_USED, "MiB"),
    Rule("memorytotal", q.MEMORY_TOTAL, "MiB"),
    Rule("powerdraw(average)?", q.POWER, "W"),
    Rule("powerdrawinstant", q.POWER, "W"),
    Rule("enforcedpowerlimit", q.POWER_LIMIT, "W"),
    Rule("powerlimit", q.POWER_LIMIT, "W"),
    Rule("temperaturegpu", q.TEMPERATURE, "°C"),
    Rule("clocks(event|throttle)reasonsswpowercap", q.POWER_THROTTLED, "%"),
    Rule("clocks(event|throttle)reasons[sh]wthermalslowdown", q.THERMAL_THROTTLED, "%"),
]
_WHEN = [
    Rule("(unix|epoch|wall|system|log|sample|local)?(time(stamp)?|ts)(utc|iso|unix|epoch)?|datetime", TIME),
    Rule("elapsed(time)?|time(elapsed|rel)|t|trel|rel(ative)?time|sec(ond)?s?", TIME),
    Rule("date", DATE),
]
BARE_GPU = Rule("gpu|device", INDEX)  # or its name, or its utilization
_OWN = [
    *_WHEN,
    Rule("(gpu|device|card)(id|idx|index|no|num|number)", INDEX),
    *_usual(q.GPU_UTILIZATION, "(core)?(util|utili[sz]ation|usage|load|busy)(rate)?|(used|use|freq)?%",
            "(sm)?(util|utili[sz]ation)"),
    Rule("used(gpu|gr3d)%", q.GPU_UTILIZATION),
    *_usual(q.DECODER, "dec(oder)?util(i[sz]ation)?"),
    *_usual(q.ENCODER, "enc(oder)?util(i[sz]ation)?"),
    *_usual(q.GPU_FREQUENCY, "(sm|core|graphics)?(clock|clk|freq|frequency)(speed|sm)?|(sm)?MHz"),
    *_usual(q.MEMORY_USED, f"{_MEMORY}used|used{_MEMORY}|{_MEMORY}(usage)?MiB"),
    *_usual(q.MEMORY_TOTAL, f"{_MEMORY}total|total{_MEMORY}"),
    *_usual(q.POWER, "(inst)?(power|pwr)(draw|usage|used|consumption|inst)?|watts|W"),
    *_usual(q.POWER_LIMIT, "powerlimit"),
    *_usual(q.TEMPERATURE, "temp|temperature"),
    BARE_GPU,
]  # fmt: skip
# fmt: off
LAB = Format(None, r"gpu.?freq.?pct", _LAB)
OWN = Format(None, "", [*_OWN, *_SMI, *_LAB])
FORMATS = (
    LAB,
    # Not read: jtop's EMC, which is rounded down to 0 or wrongly scaled, and its RAM, which is a share.
    Format("jtop", r"\bpower.(tot|cur)\b|\bnvp.model\b", [
        *_WHEN, Rule("gpu1?", q.GPU_UTILIZATION, "%"), Rule("tempgpu", q.TEMPERATURE, "°C"),
        Rule(r"cpu\d\d?", CORE, "%"), Rule("power(tot|cur)", q.POWER, "mW"), Rule("power.+", RAIL, "mW"),
        Rule("nvpmodel", "power_mode"),
    ], is_jetson=True),
    Format("Jetson Power GUI", r"igpu0.curr", [
        *_WHEN, Rule("igpu0currload", q.GPU_UTILIZATION, "%"), Rule("igpu0currfreq", q.GPU_FREQUENCY, "MHz"),
        Rule("emccurrload", q.MEMORY_BANDWIDTH, "%"), Rule("emccurrfreq", q.MEMORY_FREQUENCY, "MHz"),
        Rule("gputherm(al)?currtemp", q.TEMPERATURE, "°C"), Rule(r"cpu\d\d?currload", CORE, "%"),
        Rule(".+inpower", RAIL, "mW"), Rule("nvpmodelpowermode", "power_mode"),
    ], is_jetson=True),
    Format("nvidia-smi dmon", r"\bgpu\b.*\b(gtemp|sm\W+mem|[mp]clk|bar1)\b", [
        *_WHEN, Rule("gpu", INDEX), Rule("sm", q.GPU_UTILIZATION, "%"), Rule("mem", q.MEMORY_BUSY, "%"),
        Rule("dec", q.DECODER, "%"), Rule("enc", q.ENCODER, "%"), Rule("pwr", q.POWER, "W"),
        Rule("g?temp", q.TEMPERATURE, "°C"), Rule("fb", q.MEMORY_USED, "MiB"),
        Rule("pclk", q.GPU_FREQUENCY, "MHz"), Rule("mclk", q.MEMORY_FREQUENCY, "MHz"),
    ]),
    Format("nvidia-smi", r"\b(utilization|power|clocks\w*|temperature|memory)\.[a-z]", [*_SMI, *_OWN]),
    OWN,
)
# fmt: on


class Hints(NamedTuple):
    """What the user knows and a log may not say."""

    interval_seconds: float | None = None
    max_clock_hertz: float | None = None
    header: str | None = None  # column names with commas between them
    columns: Sequence[tuple[str, str]] = ()  # a column's name, and its unit or the name to read it by
    gpu_count: int | None = None  # of GPUs whose rows take turns


class Header:
    """A line read as the names of columns. The rows below it may show their units."""

    def __init__(self, line: str, hints: Hints, below: Sequence[str] = ()) -> None:
        self.line, self.separator = line, max(SEPARATORS, key=line.count)
        self.names, *rows = (list(map(str.strip, next(self.rows([each])) or [""])) for each in [line, *below])
        self.width = max((place for place, name in enumerate(self.names, 1) if name), default=1)
        if self.width > MOST_COLUMNS:
            raise JetgaugeError(f"It is past the limit of {MOST_COLUMNS} columns.", "Pick some with `cut`.")
        names = ",".join(self.names).lower()
        self.format = next(each for each in FORMATS if re.search(each.sign, names))
        told = {name.strip().lower(): value for name, value in hints.columns}
        rows = [row for row in rows if len(row) >= self.width and row != self.names]
        found = (
            self._column(place, name, told.get(name.lower()), [row[place] for row in rows])
            for place, name in enumerate(self.names[: self.width])
        )
        self.columns = [column for column in found if column]
        self.columns.sort(key=lambda column: self.format.rules.index(column.rule))
        self.figures = [column for column in self.columns if column.scale and column.meaning != TIME]

    def _column(self, place: int, name: str, told: str | None, cells: Sequence[str]) -> Column | None:
        """The user may have told its unit, or another name to read it by."""
        told_unit = UNITS.get(squeezed(told or ""))
        key, named_unit = split_name(name if told is None or told_unit else told)
        if self.format is OWN and key == "index" and len(set(cells)) == len(cells):  # it counts the rows
            return None
        may_be_hosts = self.format is OWN and "cpu" in self.line.lower() and _ALSO_HOSTS.fullmatch(key)
        is_shared = "ram" in key and re.search(JETSONS, self.line.lower())  # a Jetson's GPU has no other
        if may_be_hosts and not is_shared and told is None:
            return None
        below = [squeezed(cell.strip("[]() ")) for cell in cells[:1]]  # a row of units
        below += [unit_after(cell) or "" for cell in cells[:5]]
        stated = told_unit or named_unit
        units = [stated] if stated else [*(UNITS[each] for each in below if each in UNITS), ""]
        fitting = ((rule, unit) for unit in units for rule in self.format.rules if rule.fits(key, unit))
        return next((Column(place, name, rule, unit, told or "") for rule, unit in fitting), None)

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True)

    def is_above(self, line: str) -> bool:
        row = next(self.rows([line]))
        return len(row) >= self.width and any(unit_after(row[c.place]) is not None for c in self.figures)


def find_header(lines: Sequence[str], hints: Hints) -> int | None:
    """The line above the first row that names the most columns: an echoed command names some too."""
    best, found, most = None, None, 1
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        if best and best.is_above(line):
            return found
        if re.search("(?i)gpu|gr3d|util|power|clocks|temp|memory", line) or hints.columns:
            header = Header(line, hints)
            is_of_gpu = header.format is not OWN or any(column.is_gpus for column in header.columns)
            named = len(header.columns) + len(header.figures)
            if is_of_gpu and named >= most and not COMMAND.search(line):
                best, found, most = header, index, named
    return found if best and best.width > 1 else None  # a lone word with no row below is no header


_NO_CELLS = str.maketrans(SEPARATORS + '"', "    ")  # so that a job's own output never passes for a row
_DMON_HEADER = re.compile(r"(?i)#(?!.*\bpid\b)\s*(date\s+)?(time\s+)?gpu +\w+ +\w")
_PANEL_HEADER = (
    "timestamp,index,name,temperature.gpu,power.draw,power.limit,memory.used,memory.total,utilization.gpu"
)
_PANEL_LINE = re.compile(
    r"(?i)\s*(?:\| +(\d+) +([^|]*?[^\s|]) +(?:on|off|wddm|tcc|mcdm|n/a) *\|"
    r"|\| *\S+ +(\S+) +\S+ +(n/a|[^\s/]+) */ *([^\s|]+) *\| *(?:(n/a|[^\s/]+) */ *([^\s|]+) *|[^|]*)\| *(\S+)"
    r"|(\w{3} \w{3} +\d+ \d\d:\d\d:\d\d \d{4})|[|+]|$)"
)


def as_csv(first_lines: Sequence[str], blocks: Iterable[Block]) -> Iterable[Block]:
    """nvidia-smi's two layouts for people become CSV. Anything else is left as it is."""
    if any(map(_DMON_HEADER.match, first_lines)):
        return (block._replace(lines=list(map(_dmon_row, block.lines))) for block in blocks)
    is_panel = any("pwr:usage/cap" in line.lower() for line in first_lines)
    has_csv = any("utilization.gpu [" in line.lower() for line in first_lines)
    return _panel_rows(blocks) if is_panel and not has_csv else blocks


def _dmon_row(line: str) -> str:
    line = line.lstrip()
    return ",".join(line.lstrip("#").split()) if line[:1] in "#0123456789" else line.translate(_NO_CELLS)


def _panel_rows(blocks: Iterable[Block]) -> Iterator[Block]:
    """The table of plain `nvidia-smi` has a date, and then for each GPU its name above its figures."""
    rows, date, gpu = [_PANEL_HEADER], "", ""
    for block in blocks:
        for line, match in zip(block.lines, map(_PANEL_LINE.match, block.lines)):
            if not match:
                rows.append(line.translate(_NO_CELLS))
            elif match.lastindex == 8 and gpu and line.count("|") > 3:
                rows.append(",".join([date, gpu, *match.groups("")[2:8]]))
            elif match.lastindex == 9:
                date = match[9]
            if line:
                gpu = f"{match[1]},{match[2].replace(',', ' ')}" if match and match[1] else ""
        yield Block(rows, False)
        rows = []
