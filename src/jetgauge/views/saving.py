"""Where a Run's files go, writing them, and keeping its rows when that cannot be done."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable

from jetgauge.model.trace import Trace
from jetgauge.runs import saved
from jetgauge.runs.run import Run
from jetgauge.runs.saved import Files
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import CannotWriteError, Writer, renamed
from jetgauge.views.data import csv_header, csv_rows, csv_text, results
from jetgauge.views.png import with_text
from jetgauge.views.text import GIVE_THE_INTERVAL

DEFAULT_NAME = "GPUMetrics.csv"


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
    except OSError as error:
        raise CannotWriteError(path, error) from error
    if path.name in ("", "-"):
        raise JetgaugeError(
            f"Cannot write a run's files to '{path}'.", f"Give a name such as {DEFAULT_NAME}."
        )
    if path.suffix.lower() in (".png", ".json", ".html"):
        raise JetgaugeError(
            f"{path} is a name for a file that goes beside the CSV.", "Give the CSV's name, ending in .csv."
        )
    return path


@dataclass
class Saver:
    writer: Writer
    all_columns: bool = False

    def save(self, run: Run, path: Path, drawn: Callable[[], bytes] | None = None) -> Files:
        """Write the CSV, the plot and the JSON, or none of them. `drawn` gives a plot made elsewhere."""
        if not run.trace.is_timed:
            raise JetgaugeError(
                "The CSV needs times, and the log does not tell its interval.", GIVE_THE_INTERVAL
            )
        files = Files.beside(path)
        with self.writer.writing(*files) as (csv, plot, json):
            _write_csv(run.trace, csv, all_columns=self.all_columns)
            checksum = saved.checksum(csv)
            with json.open("wb") as file:
                file.writelines(saved.document(run, results(run, files), checksum))
            picture = drawn() if drawn else _drawn_here(run.trace)
            plot.write_bytes(with_text(picture, saved.plot_metadata(run, checksum)))
        return files

    def save_or_rescue(self, run: Run, path: Path, drawn: Callable[[], bytes] | None = None) -> Files:
        """For a measurement that cannot be repeated. If saving fails, its rows go wherever there is room."""
        try:
            return self.save(run, path, drawn)
        except JetgaugeError as error:
            raise JetgaugeError(str(error), _rescue(run.trace, path.name)) from error


def _drawn_here(trace: Trace) -> bytes:
    from jetgauge.views.plots import trace_png

    return trace_png(trace)


def _rescue(trace: Trace, name: str) -> str:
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
        file.writelines(csv_text(trace, all_columns=all_columns))


class Journal:
    """The rows of a recording under way, in a CSV beside `final`, in case the board loses power."""

    def __init__(self, final: Path, tell: Callable[[str], None]) -> None:
        self.path = renamed(final, f".unfinished-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}", ".csv")
        self._tell = tell
        self.rows = 0
        self._started_at: float | None = None
        self._is_broken = False
        try:
            self._append(csv_header(all_columns=True))
        except OSError as error:
            self.discard()
            raise CannotWriteError(final, error) from error

    def add(self, trace: Trace) -> None:
        """Append the rows that follow. After a failure nothing more is added, since a line may be cut."""
        if trace.started_at is None or self._is_broken:
            return
        self._started_at = self._started_at or trace.started_at
        continued = replace(trace, times=trace.times + (trace.started_at - self._started_at))
        try:
            self._append("".join(csv_rows(continued, all_columns=True)))
        except OSError:
            self._is_broken = True
            self._tell(f"Cannot add to {self.path}. The recording goes on in memory: free some space.")
        else:
            self.rows += len(trace)

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _append(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
