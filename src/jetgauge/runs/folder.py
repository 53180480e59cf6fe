"""Which files to read, of all that a user names or that lie in a folder."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from jetgauge.runs.saved import Files, is_saved_run
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import natural_order

MOST_FILES, _MOST_LOOKED_AT = 2_000, 50_000
TABLE_BEGINS = "file,gpu,run_number,"  # the table of runs, where it was written as a CSV
# A workbook or an archive is no log, but whoever handed it in should get a row that says so.
_LOGS = (".csv", ".tsv", ".log", ".gz", ".xlsx", ".xls", ".numbers", ".ods", ".zip")
_MOVED_ASIDE = re.compile(r"(.+)\.\d{8}-\d{6}(?:-\d+)?(\.\w+)")

EARLIER, NO_LOG = "moved aside", "not a run or a log"


class Found(NamedTuple):
    path: Path
    left_out: str | None = None  # why
    may_be_prose: bool = False  # so that it is left out if it cannot be read
    problem: str | None = None


def find_files(paths: Sequence[Path]) -> list[Found]:
    """Each file once. A run's plot and JSON count as its CSV. A folder is searched to any depth."""
    found: dict[str, Found] = {}
    for path in paths:
        for each in _in_folder(path) if os.path.isdir(path) else [Found(path)]:  # noqa: PTH112 - never raises
            found.setdefault(os.path.abspath(each.path), each)  # noqa: PTH100 - a link is a file of its own
    completing = {
        str(other)
        for name in found
        if name.lower().endswith(".csv")
        for other in Files.beside(Path(name))[1:]
    }
    files = [each for name, each in found.items() if name not in completing]
    if (count := sum(not each.left_out for each in files)) > MOST_FILES:
        raise JetgaugeError(f"These are {count:,} files, and a table takes {MOST_FILES:,}.", "Give fewer.")
    return files


def _in_folder(folder: Path) -> list[Found]:
    """Without hidden files, and without following links to folders."""
    paths: list[Path] = []
    errors: list[OSError] = []
    for looked_in, (parent, folders, names) in enumerate(os.walk(folder, onerror=errors.append)):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [Path(parent, name) for name in names if not name.startswith(".")]
        if len(paths) + looked_in > _MOST_LOOKED_AT:
            raise JetgaugeError(
                f"{folder} holds over {_MOST_LOOKED_AT:,} files and folders.", "Give the folder of the runs."
            )
    closed = [Found(Path(each.filename), problem=f"Cannot look into it: {each.strerror}.") for each in errors]
    return sorted([*_sorted_out(paths), *closed], key=lambda each: natural_order(str(each.path).lower()))


def _sorted_out(paths: Sequence[Path]) -> Iterator[Found]:
    present = set(paths)
    for path in paths:
        ending, earlier = path.suffix.lower(), _MOVED_ASIDE.fullmatch(path.name)
        if earlier and path.with_name(earlier[1] + earlier[2]) in present:
            yield Found(path, EARLIER)
        elif os.path.exists(path) and not path.is_file():  # noqa: PTH110 - a pipe would be waited on for ever
            yield Found(path, NO_LOG)
        elif ending == ".json":
            yield Found(path, None if is_saved_run(path) else NO_LOG)
        elif ending in _LOGS and not _is_our_table(path):
            yield Found(path)
        else:
            yield Found(path, None if ending == ".txt" else NO_LOG, may_be_prose=True)


def _is_our_table(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(len(TABLE_BEGINS)).replace(";", ",") == TABLE_BEGINS
    except OSError:
        return False  # the reader says what is wrong with it
