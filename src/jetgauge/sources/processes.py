"""The list of GPU processes that several sources give: who each one is, and a bound on their number."""

from __future__ import annotations

import os
import re
import time
from typing import Iterable, NamedTuple

from msgspec.structs import replace

from jetgauge.model.reading import IDLE_BELOW, Process
from jetgauge.sources.tree import Tree

MAX_PROCESSES = 20
MAX_OTHER_CONTAINERS = 10
OTHER = "other"
CONTAINER_ID = re.compile(r"[0-9a-f]{64}")
NAME_LENGTH = 15  # the kernel cuts a process's name there
UPTIME = "/proc/uptime"

_TICKS_A_SECOND: int = os.sysconf("SC_CLK_TCK")
_SHORTEST_SECONDS = 0.5  # of a CPU share, since CPU time comes in hundredths of a second
# The name may hold anything, brackets too. Then come user and system time, and the start.
_STAT = re.compile(r"\d+ \((.*)\)(?: \S+){11} (\d{1,20}) (\d{1,20})(?: \S+){6} (\d{1,20})\b", re.DOTALL)
_SECONDS = re.compile(r"\d{1,12}(\.\d+)?")


class ProcessStat(NamedTuple):
    name: str
    cpu_ticks: int  # of all its threads
    start_ticks: int  # since boot


def read_stat(tree: Tree, pid: int) -> ProcessStat | None:
    stat = _STAT.match(tree.text(f"/proc/{pid}/stat") or "")
    return ProcessStat(stat[1], int(stat[2]) + int(stat[3]), int(stat[4])) if stat else None


def read_uptime(tree: Tree) -> float | None:
    seconds = _SECONDS.match(tree.text(UPTIME) or "")
    return float(seconds[0]) if seconds else None


class _Known(NamedTuple):
    status: ProcessStat | None
    at: float
    container: str | None
    cpu_ratio: float | None


class ProcessTable:
    """Adds what the host's /proc knows of each process. A command line is never read."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._known: dict[int, _Known] = {}

    @property
    def has_newcomers(self) -> bool:
        """Whether some process was seen only once, which gives no CPU share."""
        return any(each.status and each.cpu_ratio is None for each in self._known.values())

    def describe(self, users: Iterable[Process]) -> list[Process]:
        """The bounded list, from what a driver tells. A name that the driver does not tell is empty."""
        users, known, described = list(users), {}, []
        uptime = read_uptime(self._tree) if users else None
        for user in users:
            if user.pid not in known:
                known[user.pid] = self._look_up(user)
            status, _, container, cpu_ratio = known[user.pid]
            name = user.name or (status.name if status else self._tree.text(f"/proc/{user.pid}/comm"))
            seconds = uptime - status.start_ticks / _TICKS_A_SECOND if status and uptime else None
            described.append(
                replace(
                    user,
                    name="".join(each if each.isprintable() else "?" for each in name or "unknown"),
                    container=container,
                    cpu_utilization_ratio=cpu_ratio,
                    run_seconds=None if seconds is None else round(max(seconds, 0.0), 2),
                )
            )
        self._known = known
        return bounded(described)

    def _look_up(self, user: Process) -> _Known:
        status, now, before = read_stat(self._tree, user.pid), time.monotonic(), self._known.get(user.pid)
        if status and user.name and status.name[:NAME_LENGTH].strip() != user.name[:NAME_LENGTH].strip():
            status = None  # in a container, the host's id may belong to another process
        if not (status and before and before.status and before.status.start_ticks == status.start_ticks):
            ids = CONTAINER_ID.findall(self._tree.text(f"/proc/{user.pid}/cgroup") or "")
            return _Known(status, now, ids[-1][:12] if ids else None, None)
        if now - before.at < _SHORTEST_SECONDS:
            return before
        ticks = max(status.cpu_ticks - before.status.cpu_ticks, 0)
        return _Known(status, now, before.container, round(ticks / _TICKS_A_SECOND / (now - before.at), 3))


def bounded(processes: Iterable[Process]) -> list[Process]:
    """Those at work, and the largest. The rest are added up under pid 0, by container while there is room."""
    ranked = sorted(
        processes,
        key=lambda each: ((each.gpu_utilization_ratio or 0) < IDLE_BELOW, -each.gpu_memory_bytes, each.pid),
    )
    kept = ranked[:MAX_PROCESSES]
    containers = {process.container for process in kept}
    room = len(containers) + MAX_OTHER_CONTAINERS
    others: dict[tuple[str, str | None], Process] = {}
    for process in ranked[MAX_PROCESSES:]:
        if len(containers) < room:
            containers.add(process.container)
        container = process.container if process.container in containers else None
        other = others.setdefault((process.gpu, container), Process(0, OTHER, process.gpu, 0, container))
        other.gpu_memory_bytes += process.gpu_memory_bytes
        other.gpu_utilization_ratio = _sum(other.gpu_utilization_ratio, process.gpu_utilization_ratio)
        other.cpu_utilization_ratio = _sum(other.cpu_utilization_ratio, process.cpu_utilization_ratio)
    return [*kept, *others.values()]


def _sum(total: float | None, share: float | None) -> float | None:
    return total if share is None else round((total or 0) + share, 4)
