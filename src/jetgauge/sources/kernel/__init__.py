"""The source that reads the kernel's own files, with one module for each subsystem."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Mapping

from jetgauge.model.reading import Reading
from jetgauge.sources.kernel.cpu import Cpus
from jetgauge.sources.kernel.engines import Engines
from jetgauge.sources.kernel.gpu import (
    LOAD_WINDOW_SECONDS,
    GpuMemory,
    IntegratedGpu,
    LoadProbe,
    find_gpu,
    find_soc,
)
from jetgauge.sources.kernel.identity import Identity, read_l4t
from jetgauge.sources.kernel.memory import MemoryController, Ram
from jetgauge.sources.kernel.power import Power
from jetgauge.sources.kernel.subsystem import Subsystem
from jetgauge.sources.kernel.thermal import Fans, Thermal
from jetgauge.sources.source import REDISCOVER_SECONDS, Every, Source, SourceError
from jetgauge.sources.tree import Tree, open_tree
from jetgauge.sources.watchdog import WatchedTree

# In reading order: a subsystem may look at what those before it filled in.
JETSON_SUBSYSTEMS = (
    Identity,
    IntegratedGpu,
    Cpus,
    Ram,
    GpuMemory,
    MemoryController,
    Thermal,
    Power,
    Fans,
    Engines,
)
OTHER_SUBSYSTEMS = (Cpus, Ram)

_CONSTANTS_SECONDS = 60.0
_FIRST_CPU_SAMPLE_SECONDS = 0.1


class KernelReader:
    """One pass over the subsystems that this machine has."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._subsystems: dict[type[Subsystem], Subsystem] = {kind: kind(tree) for kind in JETSON_SUBSYSTEMS}
        self._present: list[Subsystem] = []
        self._discovered_at, self._constants = float("-inf"), Every(_CONSTANTS_SECONDS)
        self.gpu = self._subsystems[IntegratedGpu] = IntegratedGpu(tree)

    def read(self) -> Reading:
        now = time.monotonic()
        if now - self._discovered_at >= REDISCOVER_SECONDS - 0.1:
            self._discover(now)
        reading = Reading()
        for subsystem in self._present:
            subsystem.read(reading)
        reading.board.clocks_pinned = _clocks_pinned(reading)
        for gpu in reading.gpus.values():
            gpu.clock.mode_max_hertz = self.gpu.mode_ceiling(reading)
        return reading

    def _discover(self, now: float) -> None:
        self._tree.refresh()
        if self._constants.is_due(now):
            self._tree.forget_constants()
        kinds = JETSON_SUBSYSTEMS if self._is_jetson() else OTHER_SUBSYSTEMS
        self._present = [self._subsystems[kind] for kind in kinds]
        for subsystem in self._present:
            subsystem.discover()
        self._discovered_at = now

    def _is_jetson(self) -> bool:
        known = len(self._present) > len(OTHER_SUBSYSTEMS)  # it stays one while its GPU driver is reloaded
        return known or bool(find_soc(self._tree) or read_l4t(self._tree))


def _clocks_pinned(reading: Reading) -> bool | None:
    """jetson_clocks leaves no flag. It raises the floor of the GPU and CPU clocks to their ceiling."""
    if not reading.gpus:
        return None
    cpu_clocks = [cpu.clock for cpu in reading.cpus.values() if cpu.online is not False]
    clocks = [*(gpu.clock for gpu in reading.gpus.values()), *cpu_clocks]
    known = [clock.min_hertz >= clock.max_hertz for clock in clocks if clock.min_hertz and clock.max_hertz]
    if not all(known):
        return False
    if any(reading.thermal_throttled.values()):  # heat can press the ceilings down to the floors
        return None
    return True if cpu_clocks and len(known) == len(clocks) else None


class KernelSource(Source):
    def __init__(self, root: Path, *, lets_sleep: bool = True) -> None:
        self._root = root
        self._tree = WatchedTree(open_tree(root))
        self._reader = KernelReader(self._tree)
        self._load_tree = open_tree(root)  # for the other thread
        self._refresh = Every()
        self._probe = LoadProbe(self._load_tree, lets_sleep=lets_sleep)
        self._started = False

    def read(self) -> Reading:
        if not self._started:  # CPU load is the difference between two samples
            self._tree.run(self._reader.read)
            self._started = True
            time.sleep(_FIRST_CPU_SAMPLE_SECONDS)
        reading = self._tree.run(self._reader.read)
        files = self._reader.gpu.files
        self.load_window_seconds = LOAD_WINDOW_SECONDS if files and files.device else None
        if not (reading.cpus or reading.memory.total_bytes or reading.temperatures or self._gpu_answers()):
            raise SourceError(
                f"Found no kernel files to read under {self._root}.",
                "Give --root a folder that holds a Linux machine's sys and proc, or a capture.",
            )
        return reading

    def _gpu_answers(self) -> bool:
        """Whether the GPU is still there, for a tree that has little else."""
        return self._tree.run(lambda: find_gpu(self._tree)) is not None

    def read_load(self) -> Mapping[str, float | None]:
        gpu, now = self._reader.gpu, time.monotonic()
        if self._refresh.is_due(now):
            self._load_tree.refresh()
        files = gpu.files
        if not files or not files.device:
            return {}
        return self._probe.read(files.device, bool(gpu.railgate_allowed), now)

    def close(self) -> None:
        self._tree.close()
        self._load_tree.close()
