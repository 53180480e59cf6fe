"""What the sampler asks of a source of figures, and the list of GPU processes that several sources give."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import Iterable, Mapping

from jetgauge.model.reading import Process, Reading
from jetgauge.sources.tree import Tree
from jetgauge.support.errors import JetgaugeError

MAX_PROCESSES = 20
MAX_OTHER_CONTAINERS = 10
OVERLAPPING = 0.75  # of the time that a sample of the load covers: samples this far apart miss nothing
OTHER = "other"
CONTAINER_ID = re.compile(r"[0-9a-f]{64}")


class SourceError(JetgaugeError):
    """The source cannot deliver now. The message gives the cause and the fix."""


class SourceAbsentError(SourceError):
    """This machine has no such source. `auto` keeps quiet about it, and looks again later."""


class Source(ABC):
    """One way of reading a machine.

    The constructor does no work: connecting, and connecting again, belong in `read`. The sampler calls
    `read` from one thread and `read_load` from another. Either may block; the values then expire.
    """

    load_window_seconds: float | None = None  # the time that `read_load` covers, if the source has it

    @abstractmethod
    def read(self) -> Reading:
        """A new Reading of what is known now. Raise SourceError rather than repeat old values.

        The sampler adds the time, source health, peak load, busy and observed seconds, the energy of
        rails and board, and whatever follows from the module's specification.
        """

    def read_load(self) -> Mapping[str, float | None]:
        """Busy share by GPU: None where the read failed, and no entry where none was tried."""
        return {}

    def close(self) -> None:  # noqa: B027 - most sources hold something, but not all
        """Let go of files and connections. It is called from the thread that calls `read`."""


def describe(tree: Tree, pid: int, gpu: str, memory_bytes: int, name: str | None = None) -> Process:
    """The process with this pid on the host. Its command line is never read."""
    ids = CONTAINER_ID.findall(tree.text(f"/proc/{pid}/cgroup") or "")
    name = name or tree.text(f"/proc/{pid}/comm") or "unknown"
    return Process(
        pid=pid,
        name="".join(letter if letter.isprintable() else "?" for letter in name),  # any user can choose it
        gpu=gpu,
        gpu_memory_bytes=memory_bytes,
        container=ids[-1][:12] if ids else None,
    )


def bounded(processes: Iterable[Process]) -> list[Process]:
    """The largest users. The rest are added up under pid 0, by container while there is room."""
    ranked = sorted(processes, key=lambda process: (-process.gpu_memory_bytes, process.pid))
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
    return [*kept, *others.values()]
