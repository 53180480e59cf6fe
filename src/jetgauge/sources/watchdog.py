"""Keeping a file that blocks from holding up the others.

A read that hangs in a driver cannot be interrupted. So a job runs on a worker thread; when one of its
reads stalls, that thread is left to it, and the job starts again on a new one. From then on the file is
read aside, by one thread at most, until it answers promptly again.
"""

from __future__ import annotations

import threading
import time
from queue import Empty, SimpleQueue
from typing import Any, Callable, TypeVar

from jetgauge.sources.tree import Tree

T = TypeVar("T")

MAX_STALLED_FILES = 64
_PATIENCE_SECONDS = 0.25
_HURRIED_SECONDS = 0.03  # after one stall, since a hung bus takes all its sensors with it
_LATE_VALUE_SECONDS = 2.0


class _AbandonedError(BaseException):
    """Unwinds a job whose read came back after another thread had taken over."""


class _Aside:
    """A file that stalled, and the thread that waits for it."""

    def __init__(self, thread: threading.Thread) -> None:
        self.thread = thread
        self.value: Any = None
        self.answered_at = float("-inf")

    def answer(self, value: object) -> None:
        self.value, self.answered_at = value, time.monotonic()


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="jetgauge-reader", daemon=True)
        self.jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.outcomes: SimpleQueue[Any] = SimpleQueue()
        self.reading: list[tuple[str]] = []  # the read in progress; whoever takes it out decides its fate
        self.aside = _Aside(self)
        self.start()

    def run(self) -> None:
        for job in iter(self.jobs.get, None):
            try:
                self.outcomes.put(job())
            except _AbandonedError:
                return
            except Exception as error:
                self.outcomes.put(error)


class WatchedTree(Tree):
    """A tree for the jobs given to `run`, in which a stalled file reads as unknown."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self._tree, self.is_live = tree, tree.is_live
        self._worker = _Worker()
        self._stalled: dict[str, _Aside] = {}

    def run(self, job: Callable[[], T]) -> T:
        """The job's result. The job may be cut off in any read, and started again."""
        patience, seen = _PATIENCE_SECONDS, None
        self._worker.jobs.put(job)
        while True:
            try:
                outcome: T = self._worker.outcomes.get(timeout=patience)
            except Empty:
                current = next(iter(self._worker.reading), None)
                if current and current is seen and self._abandon(current):
                    patience = _HURRIED_SECONDS
                    self._worker.jobs.put(job)
                seen = current
                continue
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

    def text(self, path: str) -> str | None:
        return self._watched(self._tree.text, path)

    def names(self, folder: str) -> list[str]:
        return self._watched(self._tree.names, folder) or []

    def link(self, path: str) -> str | None:
        return self._watched(self._tree.link, path)

    def refresh(self) -> None:
        self._tree.refresh()

    def close(self) -> None:
        self._worker.jobs.put(None)
        self._tree.close()

    def _abandon(self, read: tuple[str]) -> bool:
        if len(self._stalled) >= MAX_STALLED_FILES:
            self._stalled = {path: aside for path, aside in self._stalled.items() if aside.thread.is_alive()}
            return False
        try:
            self._worker.reading.remove(read)
        except ValueError:  # it came back just now
            return False
        self._stalled[read[0]] = self._worker.aside
        self._worker = _Worker()
        return True

    def _watched(self, read: Callable[[str], T], path: str) -> T | None:
        if path in self._stalled:
            return self._read_aside(read, path)
        worker = self._worker
        worker.reading.append((path,))
        try:
            value = read(path)
        except Exception:
            worker.reading.clear()
            raise
        try:
            worker.reading.pop()
        except IndexError:
            worker.aside.answer(value)
            raise _AbandonedError from None
        return value

    def _read_aside(self, read: Callable[[str], T], path: str) -> T | None:
        aside = self._stalled[path]
        if not aside.thread.is_alive():
            aside.thread = threading.Thread(
                target=lambda: aside.answer(read(path)), name="jetgauge-reader", daemon=True
            )
            aside.thread.start()
            aside.thread.join(_HURRIED_SECONDS)
            if not aside.thread.is_alive():
                del self._stalled[path]
        value: T = aside.value
        return value if time.monotonic() - aside.answered_at < _LATE_VALUE_SECONDS else None
