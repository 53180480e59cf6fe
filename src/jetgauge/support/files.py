"""Writing results so that no measurement is lost."""

from __future__ import annotations

import itertools
import os
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, Sequence

from jetgauge.support.errors import JetgaugeError


class CannotWriteError(JetgaugeError):
    """The disk or the folder is at fault, so other files will fare no better."""


@contextmanager
def replacing(paths: Sequence[Path], *, keep_earlier: bool = False) -> Iterator[list[Path]]:
    """Yield a draft path for each of `paths`; the drafts take their places only if the block succeeds.

    The drafts exist on entry, so an unwritable folder is reported before any work is done.
    With `keep_earlier`, files already at `paths` are renamed after the time they were written.
    """
    drafts = [path.with_name(f".{path.stem}.{os.getpid()}.draft{path.suffix}") for path in paths]
    created = []
    try:
        for path, draft in zip(paths, drafts):
            if path.exists() and not path.is_file():
                raise JetgaugeError(f"{path} is not a regular file. Give the name of a file to write.")
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.touch()
            created.append(draft)
        yield drafts
        for draft in drafts:
            with draft.open("rb") as written:
                os.fsync(written.fileno())  # boards lose power more often than they shut down
        if keep_earlier:
            move_aside([path for path in paths if path.exists()])
        for path, draft in zip(paths, drafts):
            draft.replace(path)
    except OSError as error:
        raise cannot_write(paths[0], error) from error
    finally:
        for draft in created:
            draft.unlink(missing_ok=True)


def cannot_write(path: Path, error: OSError) -> CannotWriteError:
    return CannotWriteError(
        f"Cannot write {path}: {error.strerror or error}. Choose a writable place with free space."
    )


def move_aside(paths: Sequence[Path]) -> None:
    """Give all the files one suffix, so that a CSV and its plot still belong together."""
    if not paths:
        return
    written = time.strftime("%Y%m%d-%H%M%S", time.localtime(paths[0].stat().st_mtime))
    for attempt in itertools.count(1):
        stamp = written if attempt == 1 else f"{written}-{attempt}"
        targets = [path.with_name(f"{path.stem}.{stamp}{path.suffix}") for path in paths]
        if not any(target.exists() for target in targets):
            break
    for path, target in zip(paths, targets):
        path.rename(target)
