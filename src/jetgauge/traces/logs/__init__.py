"""Opening a log of any kind, and filling in what it does not say."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

import numpy as np

from jetgauge.diagnosis.bottleneck import SATURATED_FROM
from jetgauge.model import quantities as q
from jetgauge.model.trace import Trace
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable
from jetgauge.traces.logs.cells import LARGEST_BYTES, SPLIT_IT, Block, read_blocks
from jetgauge.traces.logs.formats import LAB_KEYS, SMI_KEYS, read_gpu_metrics, read_nvidia_smi
from jetgauge.traces.logs.table import SEPARATORS, find_header
from jetgauge.traces.logs.tegrastats import is_tegrastats, read_tegrastats

STANDARD_INPUT = Path("-")
_KINDS = "GPUMetrics.csv, a tegrastats log, or the output of `nvidia-smi --query-gpu=... --format=csv`"


class Hints(NamedTuple):
    """What the user knows and a log may not say."""

    interval_seconds: float | None = None
    max_clock_hertz: float | None = None
    header: str | None = None  # column names with commas between them


def read_log(path: Path, hints: Hints = Hints()) -> list[Trace]:  # noqa: B008 (a tuple is immutable)
    """A trace for each GPU in the file."""
    piped = path == STANDARD_INPUT
    try:
        if not piped and path.stat().st_size > LARGEST_BYTES:
            raise JetgaugeError(f"It is past the limit of 4 GiB. {SPLIT_IT}")
        source = 0 if piped else path
        with open(source, encoding="utf-8-sig", errors="replace", closefd=not piped) as file:
            traces = _read(read_blocks(file), hints)
    except (OSError, JetgaugeError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        raise JetgaugeError(f"Cannot read {printable(str(path))}: {cause}") from error
    return [_completed(trace, hints) for trace in traces]


def _read(blocks: Iterator[Block], hints: Hints) -> list[Trace]:
    first = next(blocks, Block([], False))
    if is_tegrastats(first.lines):
        return [read_tegrastats(itertools.chain([first], blocks), hints.interval_seconds)]
    keys = LAB_KEYS | SMI_KEYS
    header = find_header(first.lines, keys)
    if header is None and hints.header:
        separator = max(SEPARATORS, key="".join(first.lines[:20]).count)
        first = first._replace(lines=[hints.header.replace(",", separator), *first.lines])
        header = find_header(first.lines, keys)
    if header is None:
        raise JetgaugeError(_why_unknown(first.lines, hints))
    blocks = itertools.chain([first], blocks)
    if LAB_KEYS.intersection(header.keys):
        return [read_gpu_metrics(blocks, header, hints.interval_seconds)]
    return read_nvidia_smi(blocks, header, hints.interval_seconds)


def _why_unknown(lines: Sequence[str], hints: Hints) -> str:
    written = [line for line in lines if line.strip()]
    if not written:
        return "It is empty."
    if hints.header:
        return "--header names no GPU column. Give the names as nvidia-smi does, such as utilization.gpu."
    if written[0].startswith("PK\x03\x04"):
        return "It is a workbook or a ZIP archive. Save the sheet as CSV."
    if "\ufffd" in written[0]:
        return f"It is not UTF-8 text. Unpack it if it is compressed; it must be {_KINDS}."
    cells = re.split(f"[{SEPARATORS}]", written[0])
    if len(cells) > 1 and sum(bool(re.match(r'[\s"]*\d', cell)) for cell in cells) >= len(cells) / 2:
        return (
            "The header is missing, so its columns could be anything. Name them, as in "
            "--header timestamp,utilization.gpu,power.draw, or log again without `noheader`."
        )
    return (
        f"It has neither tegrastats lines nor a header with gpuUtil or utilization.gpu. It must be {_KINDS}."
    )


def _completed(trace: Trace, hints: Hints) -> Trace:
    trace.series = {
        quantity: values for quantity, values in trace.series.items() if np.isfinite(values).any()
    }
    if not trace.series:
        raise JetgaugeError("The log has rows, but no figure in any of them.")
    complete_ceiling(trace, hints.max_clock_hertz)
    return trace


def complete_ceiling(trace: Trace, given_hertz: float | None) -> None:
    clock = trace[q.GPU_FREQUENCY]
    fastest = float(np.fmax.reduce(clock))
    if q.GPU_FREQUENCY_MAX in trace.series:
        if given_hertz:
            trace.notes.append("The log has its own maximum clock, so --max-clock was not used.")
    elif given_hertz:
        if fastest > 1.02 * given_hertz:
            raise JetgaugeError(f"The log reaches {fastest / 1e6:.0f} MHz. --max-clock cannot be below that.")
        trace.series[q.GPU_FREQUENCY_MAX] = np.full(len(trace), given_hertz)
    elif ((clock >= 0.97 * fastest) & (trace[q.GPU_UTILIZATION] >= SATURATED_FROM)).sum() >= 3:
        # A saturated GPU is raised to its ceiling. The fastest clock of a lighter load says nothing.
        trace.series[q.GPU_FREQUENCY_MAX] = np.full(len(trace), fastest)
        trace.notes.append(
            f"The log has no maximum clock. It is assumed to be {fastest / 1e6:.0f} MHz, "
            "which the GPU reached under full load. If it is not, give --max-clock."
        )
    elif fastest > 0:
        trace.notes.append(
            "The log has no maximum clock, and the GPU was never loaded enough to show it, "
            "so none is assumed. For the clock as a percentage, give --max-clock."
        )
