"""The list of a board's GPU processes, with their users and commands where this machine knows them."""

from __future__ import annotations

import pwd
import re
import time
from pathlib import Path
from typing import NamedTuple

from jetgauge.model.reading import Process, Reading
from jetgauge.sources.processes import NAME_LENGTH
from jetgauge.sources.tree import open_tree
from jetgauge.views.processes import Figure, known_figures, missing_share, ranked, why_none
from jetgauge.views.top import drawing
from jetgauge.views.top.drawing import UNKNOWN, Line, plain

_LONGEST_COMMAND = 500
_OWNER_SECONDS = 10.0  # a process may change its user, or its title


class Owner(NamedTuple):
    user: str
    command: str


class Owners:
    def __init__(self, root: Path | None) -> None:
        """`root` is None for a board elsewhere, whose process ids mean nothing here."""
        self._tree = None if root is None else open_tree(root)
        self._is_this_machine = root == Path("/")
        self._users: dict[int, str] = {}  # a name may come over the network
        self._known: dict[tuple[int, str], Owner] = {}
        self._known_since = time.monotonic()

    def of(self, process: Process) -> Owner:
        if (now := time.monotonic()) - self._known_since >= _OWNER_SECONDS:
            self._known, self._known_since = {}, now
        key = process.pid, process.name
        # A young one may have the id of one that has ended.
        if key not in self._known or (process.run_seconds or 0) < _OWNER_SECONDS:
            self._known[key] = self._look_up(process)
        return self._known[key]

    def _look_up(self, process: Process) -> Owner:
        if self._tree:
            self._tree.refresh()
        status = self._read(process, "status")
        uid = re.search(r"^Uid:\s+(\d+)", status, re.MULTILINE)
        # In a container, the host's id may belong to another process.
        if not uid or self._read(process, "comm").strip() != process.name[:NAME_LENGTH].strip():
            return Owner("", process.name)
        command = self._read(process, "cmdline").replace("\0", " ").strip()
        return Owner(self._user(int(uid[1])), command or process.name)

    def _read(self, process: Process, name: str) -> str:
        return (self._tree and self._tree.text(f"/proc/{process.pid}/{name}")) or ""

    def _user(self, uid: int) -> str:
        if uid not in self._users:
            try:
                self._users[uid] = pwd.getpwuid(uid).pw_name if self._is_this_machine else str(uid)
            except KeyError:
                self._users[uid] = str(uid)
        return self._users[uid]


class ProcessList:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._chosen: Figure | None = None

    def next_order(self, reading: Reading) -> None:
        if figures := self._in_order(reading):
            self._chosen = figures[1 % len(figures)]

    def about(self, reading: Reading) -> str:
        order = [f"by {figure.order} (s)." for figure in self._in_order(reading)[:1]]
        return " ".join(filter(None, [*order, missing_share(reading)]))

    def lines(self, reading: Reading, width: int, most: int | None) -> list[Line]:
        if not reading.is_fresh:
            return []
        if not reading.processes:
            return [plain(f" {why_none(reading)}", "dim")]
        processes = ranked(reading, self._in_order(reading))
        shown = processes if most is None or len(processes) <= most else processes[: max(most - 1, 0)]
        figures, several = known_figures(reading), len(reading.gpus) > 1
        rows = [self._cells(process, figures, several) for process in shown]
        words = ("USER", "CONTAINER", "COMMAND")
        gap = 2 if width >= 100 else 1
        lines = drawing.columns(rows, width, words=words, elastic="COMMAND", gap=gap) if rows else []
        hidden = len(processes) - len(shown)
        return [*lines, plain(f" and {hidden} more", "dim")] if hidden else lines

    def _in_order(self, reading: Reading) -> list[Figure]:
        """The one to sort by, and then the others."""
        figures = known_figures(reading)
        first = figures.index(self._chosen) if self._chosen in figures else 0
        return figures[first:] + figures[:first]

    def _cells(self, process: Process, figures: list[Figure], several: bool) -> dict[str, Line]:
        owner = self._owners.of(process)
        return {
            "PID": plain(str(process.pid)),
            "USER": plain(owner.user[:12] or UNKNOWN),
            **({"ON": plain(f"GPU{process.gpu}"[:6])} if several else {}),
            **{each.heading: plain(each.text(process) or UNKNOWN, each.colour) for each in figures},
            "CONTAINER": plain((process.container or UNKNOWN)[:12]),
            "COMMAND": plain(owner.command[:_LONGEST_COMMAND]),
        }
