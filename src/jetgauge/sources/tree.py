"""A machine's files, looked up under a root folder as if that were `/`, or in a capture:

    {"format": "jetgauge-capture", "version": 1,
     "files": {"/sys/.../load": "999"}, "folders": {"/sys/class/devfreq": ["17000000.gpu"]}}

A capture is read in memory and never unpacked, so its paths cannot reach this machine's files.
"""

from __future__ import annotations

import errno
import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, TypeVar

import msgspec

from jetgauge.support.errors import JetgaugeError

T = TypeVar("T")

_MAX_LABEL_LENGTH = 128
_MAX_DIGITS = 21

_ATTRIBUTE_BYTES = 4096  # the most that a sysfs attribute holds, and the size that each one claims
_MAX_FILE_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 14
_MAX_LINKS = 40
_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY

FORMAT, VERSION = "jetgauge-capture", 1
MAX_CAPTURE_BYTES = 1 << 20
_BOARD_PATH = re.compile(r"(?:/(?!\.\.?(?:/|\Z))[^/\0\n]{1,255}){1,32}")
_REMEDY = "Give --root a folder, or a file that `jetgauge capture` wrote."


class Tree(ABC):
    """Paths are the board's own, such as /sys/class/thermal. What cannot be read is None, or empty."""

    is_live = True  # a capture's counters stand still, so they give no rates

    def __init__(self) -> None:
        self._constants: dict[str, Any] = {}

    @abstractmethod
    def text(self, path: str) -> str | None:
        """The file's content now, without the blanks and NULs around it."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What the folder holds, in no particular order."""

    def link(self, path: str) -> str | None:
        """Where a symbolic link points. A capture keeps that as the file's text."""
        return self.text(path)

    def constant(self, path: str, parse: Callable[[str], T]) -> T | None:
        """A file that hardly ever changes. Once it makes sense, it is remembered until `forget_constants`."""
        if not self._constants.get(path):
            text = self.text(path)
            self._constants[path] = parse(text) if text else None
        value: T | None = self._constants[path]
        return value

    def constant_number(self, path: str, low: int, high: int, per_unit: float = 1) -> float | None:
        return self.constant(path, lambda text: parse_integer(text, low, high, per_unit))

    def forget_constants(self) -> None:
        self._constants.clear()

    def number(self, path: str, low: int, high: int, per_unit: float = 1) -> float | None:
        """The file's integer divided by `per_unit`. One outside `low` to `high` is a marker or garbage."""
        return parse_integer(self.text(path), low, high, per_unit)

    def label(self, path: str) -> str:
        """A name that the kernel gives, or "" in place of garbage."""
        return parse_label(self.text(path) or "")

    def numbered(self, folder: str, prefix: str) -> list[str]:
        """The folder's entries that are `prefix` and a number, as paths, by rising number."""
        names = [name for name in self.names(folder) if name.startswith(prefix)]
        names = [name for name in names if name[len(prefix) :].isdecimal()]
        return [f"{folder}/{name}" for name in sorted(names, key=lambda name: (len(name), name))]

    def refresh(self) -> None:  # noqa: B027 - a capture holds nothing
        """Follow links afresh, and let go of files that nobody has read since the last call."""

    def close(self) -> None:  # noqa: B027
        """Let go of every file."""


def parse_label(text: str) -> str:
    return text if len(text) <= _MAX_LABEL_LENGTH and text.isascii() and text.isprintable() else ""


def parse_integer(text: str | None, low: int, high: int, per_unit: float = 1) -> float | None:
    if not text or len(text) > _MAX_DIGITS:
        return None
    try:
        value = int(text)
    except ValueError:
        return None
    return value / per_unit if low <= value <= high else None


class _Open(NamedTuple):
    descriptor: int
    replaceable: bool  # an ordinary file, as in a synthetic tree. The kernel's own fail once they are gone.


class FolderTree(Tree):
    """Attributes under /sys stay open between reads."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = str(root.resolve()).rstrip("/")
        self._places: dict[str, str] = {}
        self._recent: dict[str, _Open] = {}
        self._older: dict[str, _Open] = {}  # not read since the last refresh

    def text(self, path: str) -> str | None:
        # An open file is in neither table while it is read, so nobody closes it under a read that blocks.
        file = self._recent.pop(path, None) or self._older.pop(path, None)
        try:
            if file and file.replaceable and not os.fstat(file.descriptor).st_nlink:
                os.close(file.descriptor)  # replaced: it would give its last value for ever
                file = None
            file = file or self._open_attribute(path)
            content = os.pread(file.descriptor, _ATTRIBUTE_BYTES, 0) if file else self._read_whole(path)
        except OSError:  # also EAGAIN, from a sensor that is powered down
            if file:
                os.close(file.descriptor)
            return None
        if file and self._recent.setdefault(path, file) is not file:
            os.close(file.descriptor)
        return content.decode("utf-8", "replace").strip("\0 \t\r\n")

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._locate(folder))  # noqa: PTH208 - a Path costs more than the call
        except OSError:
            return []

    def link(self, path: str) -> str | None:
        folder, _, name = path.rpartition("/")
        try:
            return os.readlink(f"{self._locate(folder)}/{name}")
        except OSError:
            return None

    def refresh(self) -> None:
        self._places = {}
        unused, self._older, self._recent = self._older, self._recent, {}
        with suppress(KeyError):
            while True:
                os.close(unused.popitem()[1].descriptor)

    def close(self) -> None:
        self.refresh()
        self.refresh()

    def _open_attribute(self, path: str) -> _Open | None:
        # Many debugfs files refuse pread, and holding one open pins its kernel module.
        if not path.startswith("/sys/") or path.startswith("/sys/kernel/debug/"):
            return None
        descriptor = os.open(self._locate(path), _FLAGS)
        status = os.fstat(descriptor)
        return _Open(descriptor, replaceable=status.st_size < _ATTRIBUTE_BYTES or bool(status.st_blocks))

    def _read_whole(self, path: str) -> bytes:
        descriptor = os.open(self._locate(path), _FLAGS)
        try:
            content = b""
            while chunk := os.read(descriptor, _CHUNK_BYTES):
                content += chunk
                if len(content) > _MAX_FILE_BYTES:
                    raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
            return content
        finally:
            os.close(descriptor)

    def _locate(self, path: str, links_left: int = _MAX_LINKS) -> str:
        """Where `path` is on this machine. An absolute link, as in /etc, must not lead out of the root."""
        if not self._root or not path or path.startswith("/sys/"):  # the links in /sys are all relative
            return self._root + path
        if path not in self._places:
            parent, _, name = path.rpartition("/")
            self._places[path] = self._follow(self._locate(parent, links_left), name, links_left)
        return self._places[path]

    def _follow(self, folder: str, name: str, links_left: int) -> str:
        if name in ("", ".", ".."):
            return folder.rpartition("/")[0] if name == ".." and folder != self._root else folder
        try:
            target = os.readlink(f"{folder}/{name}")
        except OSError:
            return f"{folder}/{name}"
        if not links_left:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        if not target.startswith("/"):
            target = f"{folder}/{target}"
        if target.startswith(f"{self._root}/"):
            target = target[len(self._root) :]
        return self._locate(target, links_left - 1)


class _Header(msgspec.Struct):
    format: str
    version: int


class Capture(_Header):
    files: Dict[str, str]
    folders: Dict[str, List[str]] = {}
    written_by: str = ""


class CapturedTree(Tree):
    is_live = False

    def __init__(self, capture: Capture) -> None:
        super().__init__()
        self._capture = capture

    def text(self, path: str) -> str | None:
        return self._capture.files.get(path)

    def names(self, folder: str) -> list[str]:
        return self._capture.folders.get(folder, [])


def read_capture(path: Path) -> CapturedTree:
    try:
        if not path.is_file():
            raise JetgaugeError(f"{path} is neither a folder nor a regular file. {_REMEDY}")
        with path.open("rb") as file:
            content = file.read(MAX_CAPTURE_BYTES + 1)
    except OSError as error:
        raise JetgaugeError(f"Cannot read {path}: {error.strerror or error}. {_REMEDY}") from error
    if len(content) > MAX_CAPTURE_BYTES:
        raise JetgaugeError(f"{path} is larger than the 1 MiB that a capture may be. {_REMEDY}")
    try:
        text = content.decode("utf-8-sig")
        header = msgspec.json.decode(text, type=_Header)
        if header.format == FORMAT and header.version > VERSION:
            raise JetgaugeError(
                f"{path} is a capture of version {header.version}. Upgrade jetgauge to read it."
            )
        capture = msgspec.json.decode(text, type=Capture)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise JetgaugeError(f"{path} is not a capture ({error}). {_REMEDY}") from error
    if capture.format != FORMAT:
        raise JetgaugeError(f"{path} is not a capture (its format is not {FORMAT}). {_REMEDY}")
    for name in (*capture.files, *capture.folders):
        if not _BOARD_PATH.fullmatch(name):
            raise JetgaugeError(f"{path} holds {name[:80]!r}, which is not a plain absolute path. {_REMEDY}")
    return CapturedTree(capture)


def open_tree(root: Path) -> Tree:
    """The files under a folder, or those in a file that `jetgauge capture` wrote."""
    return FolderTree(root) if root.is_dir() else read_capture(root)
