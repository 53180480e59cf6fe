"""The CSV formats: GPUMetrics.csv, whoever wrote it, and `nvidia-smi --query-gpu=... --format=csv`."""

from __future__ import annotations

import math
import re
from typing import Iterable

import numpy as np
from numpy.typing import NDArray

from jetgauge.model import quantities as q
from jetgauge.model.quantities import Quantity
from jetgauge.model.trace import Subject, Trace, Values
from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.logs.cells import Block, CellError, is_unknown
from jetgauge.traces.logs.clock import timed_rows
from jetgauge.traces.logs.table import TIME, Field, Header, Table, key_of, read_table

LAB_KEYS = {key_of(header) for header in q.LAB_HEADERS} - {TIME}


def _field(unit: str) -> Field:
    return Field(unit, least=-math.inf if unit == "°C" else 0, most=100.5 if unit == "%" else math.inf)


def _active(cell: str) -> float:
    flags = {"active": 1.0, "notactive": 0.0}
    if key_of(cell) not in flags and not is_unknown(cell):
        raise CellError(cell, "is neither Active nor Not Active.")
    return flags.get(key_of(cell), math.nan)


def _reasons(*reasons: str) -> str:
    return " ".join(f"clocks_{kind}_reasons.{reason}" for kind in ("event", "throttle") for reason in reasons)


_SHARE = key_of(q.FREQUENCY_SHARE_HEADER)
_FASTEST_MHZ = 20_000
_YEAR_2001 = 1e9  # in Unix seconds

MOST_GPUS = 64
_ONE_QUERY_SECONDS = 0.25  # the rows of one query are closer together than this
_INTEGRATED = re.compile(r"\b(Thor|Orin|GB10)\b")  # their memory figure is a constant 0

_IDENTITIES = [key_of(name) for name in ("index", "uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id", "serial")]
_NAMES = [key_of(name) for name in ("name", "gpu_name")]
_PERCENT, _MHZ, _MIB, _WATTS = (
    (Field("%", most=100), 0.01),
    (Field("MHz"), 1e6),
    (Field("MiB"), 2**20),
    (Field("W"), 1),
)


_LENGTH = key_of(q.LENGTH_HEADER)
_COLUMNS = {key_of(str(quantity.header)): quantity for quantity in q.COLUMNS}
_FIELDS = {
    _SHARE: Field("%"),
    _LENGTH: Field("s"),
    **{key: _field(quantity.unit.symbol) for key, quantity in _COLUMNS.items()},
}


def read_gpu_metrics(blocks: Iterable[Block], header: Header, interval_seconds: float | None) -> Trace:
    table = read_table(blocks, header, _FIELDS, map(key_of, q.TEXT_HEADERS))
    series = {
        quantity: table.numbers.pop(key) / quantity.unit.scale
        for key, quantity in _COLUMNS.items()
        if key in table.numbers
    }
    stamps = table.numbers[TIME]
    if stamps[0] > 1000 * _YEAR_2001:
        stamps = stamps / 1000  # Unix milliseconds
    times, lengths = timed_rows(stamps, interval_seconds, table.notes, whole_seconds=table.whole_seconds)
    if _LENGTH in table.numbers:
        stated = np.minimum(table.numbers[_LENGTH], np.diff(times, append=np.inf))
        lengths = np.where(stated > 0, stated.round(6), lengths)
    trace = Trace(times, lengths, series, notes=table.notes)
    for name, attribute in q.TEXT_HEADERS.items():
        if text := table.first_text(key_of(name)):
            setattr(trace.subject, attribute, text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text)
    if q.GPU_FREQUENCY in series:
        _mend_clock(trace)
        ceilings = trace[q.GPU_FREQUENCY_MAX]
        if _SHARE in table.numbers and np.isnan(ceilings).all():
            ceilings = _ceiling(trace[q.GPU_FREQUENCY], table.numbers[_SHARE])
        # Release 0.1, whose files have no lengths, wrote the ceiling as heat had lowered it.
        is_hot = (trace[q.THERMAL_THROTTLED] > 0) & (_LENGTH not in table.numbers)
        series[q.GPU_FREQUENCY_MAX] = np.where(is_hot, np.fmax.accumulate(ceilings), ceilings)
    return trace


def _mend_clock(trace: Trace) -> None:
    """Scripts that copy the clock from jtop or the kernel get kHz or Hz, and some write 0 for unknown."""
    hertz = trace[q.GPU_FREQUENCY]
    fastest_mhz = np.fmax.reduce(hertz) / 1e6
    if fastest_mhz > _FASTEST_MHZ:
        unit, factor = ("kHz", 1e3) if fastest_mhz < 1000 * _FASTEST_MHZ else ("Hz", 1e6)
        trace.notes.append(f"The clock is too large to be in MHz, and was read as {unit}.")
        hertz /= factor
    hertz[(hertz == 0) & (trace[q.GPU_UTILIZATION] > 0)] = np.nan


def _ceiling(hertz: Values, percent: Values) -> Values:
    """The ceiling that the two clock columns imply: one value, unless it changed during the run."""
    ceilings: Values = 100 * hertz / np.where((percent > 0) & (hertz > 0), percent, np.nan)
    if np.isnan(ceilings).all():
        return ceilings
    surest = ceilings[np.nanargmax(np.where(np.isnan(ceilings), np.nan, percent))]
    rounding = 0.06 + 100 * 1e6 / surest  # of the percentage, and of two whole MHz
    same = np.abs(100 * hertz / surest - percent) <= rounding
    return np.where(same, surest, ceilings)


# Each quantity comes from the first of its columns that has a value in the row.
_SOURCES = {
    q.GPU_UTILIZATION: ("utilization.gpu", *_PERCENT),
    q.MEMORY_BUSY: ("utilization.memory", *_PERCENT),
    q.GPU_FREQUENCY: ("clocks.current.sm clocks.sm clocks.current.graphics clocks.gr", *_MHZ),
    q.GPU_FREQUENCY_MAX: ("clocks.max.sm clocks.max.graphics clocks.max.gr", *_MHZ),
    q.MEMORY_FREQUENCY: ("clocks.current.memory clocks.mem", *_MHZ),
    q.MEMORY_FREQUENCY_MAX: ("clocks.max.memory clocks.max.mem", *_MHZ),
    q.MEMORY_USED: ("memory.used", *_MIB),
    q.MEMORY_TOTAL: ("memory.total", *_MIB),
    q.POWER: ("power.draw power.draw.average power.draw.instant", *_WATTS),
    q.POWER_LIMIT: ("enforced.power.limit power.limit", *_WATTS),
    q.TEMPERATURE: ("temperature.gpu", Field("°C", least=-100), 1),
    q.POWER_THROTTLED: (_reasons("sw_power_cap"), Field(parse=_active), 1),
    q.THERMAL_THROTTLED: (
        _reasons("sw_thermal_slowdown", "hw_thermal_slowdown"),
        Field(parse=_active),
        1,
    ),
}
_SMI_FIELDS = {key_of(name): kind for names, kind, _ in _SOURCES.values() for name in names.split()}
SMI_KEYS = {
    key for key in _SMI_FIELDS if key.startswith(("utilization", "clocks", "powerdraw", "temperature"))
}


def read_nvidia_smi(blocks: Iterable[Block], header: Header, interval_seconds: float | None) -> list[Trace]:
    table = read_table(blocks, header, _SMI_FIELDS, [*_IDENTITIES, *_NAMES])
    gpus = _gpus(table)
    if len(gpus) > MOST_GPUS:
        raise JetgaugeError(f"It names {len(gpus)} GPUs, and the limit is {MOST_GPUS}. Check its header.")
    return [_trace(table, rows, label, interval_seconds) for label, rows in gpus.items()]


def _gpus(table: Table) -> dict[str, NDArray[np.intp]]:
    """Each GPU's rows, by its index."""
    key = next((key for key in _IDENTITIES if any(table.texts.get(key, []))), None)
    if key is None:
        return _gpus_by_position(table)
    labels = [(place, text) for place, text in enumerate(table.texts[key]) if text]
    if key != "index" or not all(text.isdecimal() for _, text in labels):
        labels = [(place, str(position)) for position, (place, _) in enumerate(labels)]
    if len(labels) == 1:
        return {labels[0][1]: np.arange(len(table))}
    gpus = {label: np.flatnonzero(table.numbers[key] == place) for place, label in labels}
    return {label: rows for label, rows in gpus.items() if len(rows)}


def _gpus_by_position(table: Table) -> dict[str, NDArray[np.intp]]:
    """With no column that tells the GPUs apart: each query prints them all at once, in the same order."""
    steps = np.diff(table.numbers[TIME], prepend=-np.inf)
    period = np.quantile(np.nan_to_num(steps[1:]), 0.95, method="higher") if len(table) > 1 else 0
    in_one_query = np.abs(steps) < min(_ONE_QUERY_SECONDS, period / 4)
    sizes = np.diff(np.flatnonzero(~in_one_query), append=len(table))
    several_names = any(
        np.count_nonzero(np.diff(table.numbers[key])) > len(table) / 4 for key in _NAMES if key in table.texts
    )
    one_stream = (
        np.median(sizes) == 1 or np.median(sizes) > 16 or len(sizes) == 1 or not (steps[1:] % 60).any()
    )
    if one_stream and not several_names:
        if not np.isfinite(steps[1:]).any():
            table.notes.append(
                "No column names the GPU or the time, so all rows are taken for one GPU's. "
                "If the machine has several, these figures mix them: add `index` to --query-gpu."
            )
        return {"0": np.arange(len(table))}
    count = int(sizes[0])
    if one_stream or table.whole_seconds or (sizes[:-1] != count).any():
        raise JetgaugeError(
            "Its rows seem to be from several GPUs, and no column says which. "
            "Add `index` to nvidia-smi's --query-gpu, or log one GPU with `-i 0`. "
            "If they are from one GPU, add a column `index` of zeros."
        )
    table.notes.append(
        f"No column names the GPU. The rows come in groups of {count}, and were read as {count} GPUs."
    )
    return {str(position): np.arange(position, len(table), count) for position in range(count)}


def _trace(table: Table, rows: NDArray[np.intp], label: str, interval_seconds: float | None) -> Trace:
    series: dict[Quantity, Values] = {}
    for quantity, (names, kind, scale) in _SOURCES.items():
        for key in filter(table.numbers.__contains__, map(key_of, names.split())):
            values = table.numbers[key][rows] * scale
            earlier = series.get(quantity, values)
            series[quantity] = (
                np.fmax(earlier, values) if kind.parse else np.where(np.isnan(earlier), values, earlier)
            )
    name = next(filter(None, (table.first_text(key, rows[0]) for key in _NAMES)), None)
    if name and _INTEGRATED.search(name):
        series.pop(q.MEMORY_BUSY, None)
    notes = list(table.notes)
    times, lengths = timed_rows(
        table.numbers[TIME][rows], interval_seconds, notes, whole_seconds=table.whole_seconds
    )
    subject = Subject(name or "NVIDIA GPU (nvidia-smi log)", gpu=label, gpu_name=name, logged_by="nvidia-smi")
    return Trace(times, lengths, series, subject, notes=notes)
