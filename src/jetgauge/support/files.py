"""Reading a user's small files, and writing results so that nothing in their way is lost."""

from __future__ import annotations

import fcntl
import itertools
import os
import stat
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, Iterable, Iterator, Sequence

from jetgauge.support.errors import JetgaugeError

_STANDARD_INPUT = 0


class CannotWriteError(JetgaugeError):
    """The disk or the folder is at fault, so other files will fare no better."""

    def __init__(self, path: Path, error: OSError) -> None:
        super().__init__(
            f"Cannot write {path}: {error.strerror or error}.", "Choose a writable place with free space."
        )


def read_text(path: Path | None, most_bytes: int, kind: str) -> str:
    """Of a file, or with None of standard input. `kind` is what it should hold, such as "a profile"."""
    name = path or "standard input"
    try:
        with path.open("rb") if path else sys.stdin.buffer as file:
            content = file.read(most_bytes + 1)
        if len(content) > most_bytes:
            raise JetgaugeError(f"{name} is over the limit of {most_bytes >> 10} KiB for {kind}.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise JetgaugeError(f"Cannot read {name}: {error.strerror}.", "Check its name and owner.") from error
    except UnicodeError as error:
        raise JetgaugeError(f"{name} is not UTF-8 text.", "Save it as UTF-8.") from error


def renamed(path: Path, tag: str = "", ending: str | None = None) -> Path:
    """The path with a tag after its stem, or with another ending. The 1 of `run.1` is no ending."""
    own = path.suffix if path.suffix[1:].isalpha() else ""
    stem = path.name[: len(path.name) - len(own)]
    return path.with_name(stem + tag + (own if ending is None else ending))


class Writer:
    """Every file that a command leaves goes through one of these.

    A file in the way is moved aside, with a line to `tell`, unless `overwrite` is set. A link or a read-only
    file is moved aside even then. The `inputs`, and a file that is standard input, are never touched.
    """

    def __init__(
        self, tell: Callable[[str], None], *, overwrite: bool = False, inputs: Iterable[Path | None] = ()
    ) -> None:
        self._tell, self._overwrite = tell, overwrite
        self._inputs: list[os.stat_result] = []
        self.protect(_STANDARD_INPUT, *inputs)

    def protect(self, *inputs: Path | int | None) -> None:
        for each in inputs:
            with suppress(OSError):
                self._inputs += [] if each is None else [os.stat(each)]  # noqa: PTH116 - also a descriptor

    def check(self, paths: Sequence[Path]) -> None:
        for path in paths:
            try:
                status = path.stat()
            except OSError:
                continue
            if not stat.S_ISREG(status.st_mode):
                raise JetgaugeError(f"{path} is not a regular file.", "Give the name of a file to write.")
            if any(os.path.samestat(status, each) for each in self._inputs):
                raise JetgaugeError(
                    f"{path} is an input of this command, and would be lost.", "Give the output another name."
                )

    def prepare(self, paths: Sequence[Path], room_bytes: int = 1) -> None:
        """Find out before a long measurement whether its files can be written."""
        self.check(paths)
        for path in paths:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=path.parent) as probe:
                    probe.write(bytes(room_bytes))
            except OSError as error:
                raise CannotWriteError(path, error) from error

    @contextmanager
    def writing(self, *paths: Path) -> Iterator[list[Path]]:
        """Yield a draft for each of the paths, which share a folder. All take their places, or none."""
        self.check(paths)
        drafts = [path.with_name(f".{os.getpid()}.{number}.draft") for number, path in enumerate(paths)]
        try:
            paths[0].parent.mkdir(parents=True, exist_ok=True)
            for draft in drafts:
                draft.touch()
            yield drafts
            for draft in drafts:
                with draft.open("rb") as written:
                    os.fsync(written.fileno())  # boards lose power more often than they shut down
            with _locked(paths[0].parent):
                self.make_room(paths)
                for path, draft in zip(paths, drafts):
                    draft.replace(path)
        except OSError as error:
            raise CannotWriteError(paths[0], error) from error
        finally:
            for draft in drafts:
                with suppress(OSError):
                    draft.unlink()

    def write(self, path: Path, content: bytes) -> None:
        with self.writing(path) as (draft,):
            draft.write_bytes(content)

    def make_room(self, paths: Sequence[Path]) -> None:
        """Files that are moved aside together get one tag, so that a CSV still finds its plot."""
        present = [path for path in paths if path.is_symlink() or path.is_file()]
        earlier = [path for path in present if not (self._overwrite and _is_plainly_writable(path))]
        if not earlier:
            return
        written = time.strftime(".%Y%m%d-%H%M%S", time.localtime(earlier[0].lstat().st_mtime))
        tags = (written if attempt == 1 else f"{written}-{attempt}" for attempt in itertools.count(1))
        tag = next(tag for tag in tags if not any(os.path.lexists(renamed(path, tag)) for path in paths))
        for path in earlier:
            try:
                path.rename(renamed(path, tag))
            except OSError as error:
                raise CannotWriteError(path, error) from error
        moved = ", ".join(renamed(path, tag).name for path in earlier)
        self._tell(f"What was in the way in {earlier[0].parent}/ is kept as {moved}.")


def _is_plainly_writable(path: Path) -> bool:
    return not path.is_symlink() and bool(path.stat().st_mode & stat.S_IWUSR) and os.access(path, os.W_OK)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """So that two commands that end together do not both find a name free."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Take a lock that ends with its process. Unlike a pid, it means the same in every container."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
