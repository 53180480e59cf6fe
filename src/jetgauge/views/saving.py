"""Saving a Trace as a CSV with its plot beside it."""

from __future__ import annotations

import csv
import io
import os
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Iterable, Iterator

import numpy as np

from jetgauge.model import columns
from jetgauge.model.trace import Trace, Values
from jetgauge.runs.saved import plot_path, png_metadata
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import cannot_write, replacing
from jetgauge.support.text import printable

DEFAULT_NAME = "GPUMetrics.csv"

_ROWS_AT_ONCE = 20_000


def is_usual_name(output: str | None, path: Path) -> bool:
    """True if the name is jetgauge's own, even if typed, so that an earlier file is not to be replaced."""
    return output is None or path.name == DEFAULT_NAME or Path(output).expanduser() != path


def default_folder(*, simulated: bool) -> Path:
    return Path("logs/demo" if simulated else "logs")


def chosen_path(output: str | None, *, simulated: bool, several: bool = False) -> Path:
    """Where an --output option puts the CSV. A folder gets the usual name inside it.

    For `several` files, a name without an extension is a folder too.
    """
    if output is None:
        return default_folder(simulated=simulated) / DEFAULT_NAME
    path = Path(output).expanduser()
    try:
        if output.endswith("/") or (output and (path.is_dir() or (several and not path.suffix))):
            return path / DEFAULT_NAME
        if output and path.exists() and not path.is_file():
            raise JetgaugeError(f"{path} is not a regular file. Give a name such as {DEFAULT_NAME}.")
    except OSError as error:
        raise cannot_write(path, error) from error
    check_csv_path(path)
    return path


def check_csv_path(path: Path) -> None:
    if path.name in ("", "-"):
        raise JetgaugeError(
            f"Cannot write a CSV and its plot to '{path}'. Give a name such as {DEFAULT_NAME}."
        )
    if path.suffix.lower() == ".png":
        raise JetgaugeError(f"{path} is the name that the plot gets. Give the CSV's name, ending in .csv.")


def save(trace: Trace, path: Path, *, all_columns: bool = False, keep_earlier: bool = False) -> list[Path]:
    """Write both files or neither, and return their paths. `keep_earlier` moves an earlier pair aside."""
    from jetgauge.views.plots import plot_trace, write_png

    check_csv_path(path)
    paths = [path, plot_path(path)]
    with replacing(paths, keep_earlier=keep_earlier) as (csv_draft, png_draft):
        _write_csv(trace, csv_draft, all_columns=all_columns)
        write_png(plot_trace(trace), png_draft, png_metadata(trace, csv_draft))
    return paths


def rescue(trace: Trace, name: str) -> str:
    """Put rows that could not be saved wherever there is room, and say so. Empty if there is none."""
    for place in (
        None,
        "/dev/shm",
    ):  # on a Jetson, the temporary folder shares the full disk, but RAM does not
        with suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix="jetgauge-", dir=place))
            try:
                _write_csv(trace, folder / name, all_columns=True)
            except OSError:
                shutil.rmtree(folder)
                continue
            return (
                f"Until the next reboot, all {len(trace):,} rows are kept in {folder / name}: "
                "finish it with `jetgauge analyze FILE --output NEW.csv`."
            )
    return ""


def _write_csv(trace: Trace, path: Path, *, all_columns: bool) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(csv_header(trace.extra, all_columns=all_columns))
        file.writelines(csv_rows(trace, all_columns=all_columns))


def csv_header(extra: Iterable[str] = (), *, all_columns: bool) -> str:
    ours = columns.ALL_HEADERS if all_columns else columns.LAB_HEADERS
    return ",".join([*ours, *map(_text_cell, extra)]) + "\n"


def csv_rows(trace: Trace, *, all_columns: bool) -> Iterator[str]:
    """The lines under the header, in blocks."""
    numbers = [
        (np.round(trace.times, 3), "{!r}"),
        _fixed(columns.UTILIZATION, trace),
        _fixed(columns.FREQUENCY, trace),
        (columns.frequency_percent(trace), "{:.1f}"),
    ]
    texts = []
    if all_columns:
        numbers += [_fixed(column, trace) for column in columns.FURTHER_COLUMNS]
        texts = [_text_cell(getattr(trace, column.attribute) or "") for column in columns.TEXT_COLUMNS]
    for first in range(0, len(trace), _ROWS_AT_ONCE):
        block = slice(first, first + _ROWS_AT_ONCE)
        cells = [_number_cells(values[block], form) for values, form in numbers]
        cells += [[text] * len(cells[0]) for text in texts]
        cells += [_number_cells(values[block], "{!r}") for values in trace.extra.values()]
        yield "\n".join(map(",".join, zip(*cells))) + "\n"


def _fixed(column: columns.Column, trace: Trace) -> tuple[Values, str]:
    return column.cells(trace), f"{{:.{column.decimals}f}}"


def _number_cells(values: Values, form: str) -> list[str]:
    """Most columns repeat a few values, so each is formatted once."""
    known = np.isfinite(values)
    distinct, places = np.unique(values[known] + 0.0, return_inverse=True)  # + 0.0 turns -0 into 0
    cells = np.full(len(values), "", dtype=object)
    cells[known] = np.array(list(map(form.format, distinct.tolist())), dtype=object)[places]
    texts: list[str] = cells.tolist()
    return texts


def _text_cell(text: str) -> str:
    """Text that neither breaks the row nor runs as a spreadsheet formula."""
    text = printable(text).strip()
    if not text:
        return ""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow([f"'{text}" if text[0] in "=+-@" else text])
    return line.getvalue()


class Journal:
    """A CSV with all columns beside `final`. Creating it shows early whether the folder can be written."""

    def __init__(self, final: Path) -> None:
        self.path = final.with_name(
            f"{final.stem}.unfinished-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.csv"
        )
        self.rows = 0
        self._started_at: float | None = None
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._append(csv_header(all_columns=True))
        except OSError as error:
            self.discard()
            raise cannot_write(final, error) from error

    def add(self, trace: Trace) -> None:
        """Append the rows that follow those already written."""
        if trace.started_at is None:
            return
        self._started_at = self._started_at or trace.started_at
        continued = replace(trace, times=trace.times + (trace.started_at - self._started_at))
        self._append("".join(csv_rows(continued, all_columns=True)))
        self.rows += len(trace)

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _append(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
