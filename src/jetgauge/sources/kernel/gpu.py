"""The integrated GPU: where its files are, its clock, its load and its share of RAM.

Files are read by name only. Reading `counters_reset`, which lies among them, resets the driver's counters.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from itertools import cycle
from typing import Mapping, NamedTuple

from jetgauge.model.modules import is_uncapped, stated_caps
from jetgauge.model.reading import Gpu, Process, Reading
from jetgauge.sources.kernel.identity import NVPMODEL_CONF, read_soc
from jetgauge.sources.kernel.subsystem import DEVFREQ, Subsystem, clock_steps, read_clock
from jetgauge.sources.processes import ProcessTable
from jetgauge.sources.source import SLOW_SECONDS
from jetgauge.sources.tree import Tree

INDEX = "0"  # one GPU, however many clusters it has
ORIN, THOR = 234, 264
_SOC_BY_NODE = {
    "57000000.gpu": 210,
    "17000000.gp10b": 186,
    "17000000.gv11b": 194,
    "17000000.ga10b": ORIN,
    "17000000.gpu": ORIN,
    "gpu-gpc-0": THOR,
}
_ARCHITECTURES = {210: "Maxwell", 186: "Pascal", 194: "Volta", ORIN: "Ampere", THOR: "Blackwell"}
_DEVICE_PARENTS = ("/sys/devices/platform/bus@0", "/sys/devices/platform", "/sys/devices")

# What one read of `load` covers on Orin: a period of the firmware's. On earlier chips it is not known.
LOAD_WINDOW_SECONDS = 0.0167

# How long the load must be zero first. It varies, or the gap could hide the same part of every work cycle.
IDLE_AFTER_SECONDS = (1.0, 2.0, 1.4, 2.4, 0.7, 1.7)
HANDS_OFF_SECONDS = 0.7
_MOST_DOUBT = 8  # times that patience

# Not `maps` beside it, which lists every allocation while it holds a lock that CUDA needs.
CLIENTS = "/sys/kernel/debug/nvmap/iovmm/clients"
CLIENT_ROW = re.compile(r"^(\S+) +(\S.{0,15}?) +(\d{1,9}) +(\d{1,12})K *$", re.MULTILINE)
TOTAL_ROW = re.compile(r"^total +(\d{1,12})K\Z", re.MULTILINE)


class GpuFiles(NamedTuple):
    soc: int
    devfreq: str
    device: str | None  # the folder of `load`, which Thor's driver does not have


def find_gpu(tree: Tree) -> GpuFiles | None:
    """The devfreq entry may appear only after the GPU's first use, so the device is sought without it too."""
    node = min(_SOC_BY_NODE.keys() & tree.names(DEVFREQ), default=None)
    if node and _SOC_BY_NODE[node] == THOR:
        return GpuFiles(THOR, f"{DEVFREQ}/{node}", None)
    if node and "device" in tree.names(f"{DEVFREQ}/{node}"):
        return GpuFiles(_SOC_BY_NODE[node], f"{DEVFREQ}/{node}", f"{DEVFREQ}/{node}/device")
    for parent in _DEVICE_PARENTS:
        for name in _SOC_BY_NODE.keys() & tree.names(parent):
            devfreq = f"{DEVFREQ}/{node}" if node else f"{parent}/{name}/devfreq/{name}"
            return GpuFiles(_SOC_BY_NODE[name], devfreq, f"{parent}/{name}")
    return GpuFiles(_SOC_BY_NODE[node], f"{DEVFREQ}/{node}", None) if node else None


def find_soc(tree: Tree) -> int | None:
    """The Tegra chip, or None on another machine. Containers hide the device tree, but not the GPU."""
    if soc := read_soc(tree):
        return soc
    gpu = find_gpu(tree)
    return gpu.soc if gpu else None


class IntegratedGpu(Subsystem):
    files: GpuFiles | None = None
    railgate_allowed: bool | None = None

    def discover(self) -> None:
        files = find_gpu(self.tree)
        self._steps = clock_steps(self.tree, files.devfreq) if files else []
        self.files = files

    def read(self, reading: Reading) -> None:
        if not self.files:
            return
        soc, devfreq, device = self.files
        gating = self.tree.number(f"{device}/railgate_enable", 0, 1) if device else None
        self.railgate_allowed = None if gating is None else bool(gating)
        reading.gpus[INDEX] = Gpu(
            name=f"Jetson {_ARCHITECTURES[soc]} GPU",
            integrated=True,
            clock=read_clock(self.tree, devfreq, max(self._steps, default=None)),
            railgate_allowed=self.railgate_allowed,
        )

    def mode_ceiling(self, reading: Reading) -> float | None:
        """Heat lowers the file that holds the power mode's ceiling. Then only nvpmodel.conf tells it."""
        ceiling, mode = reading.gpus[INDEX].clock.max_hertz, reading.board.power_mode or ""
        if not reading.is_hot or not self._steps or ceiling == max(self._steps):
            return ceiling
        cap = stated_caps(self.tree.constant(NVPMODEL_CONF, str) or "", mode).get("GPU")
        cap = cap or (math.inf if is_uncapped(mode) else 0)
        return max((step for step in self._steps if step <= cap), default=None)


class LoadProbe:
    """Samples the GPU's `load` file without keeping an idle GPU awake.

    Each read of `load` restarts the driver's 500 ms idle timer, after which it would switch the GPU off.
    Where that rail-gating is allowed, an idle GPU is therefore left alone for longer than the timer runs.
    Once it is off, `is_railgated` says so at no cost, and shows when work wakes it.

    Light, paced work also reads 0 many times in a row. If the GPU stays on while it is left alone, that is
    what it was, and the next run of zeros must be longer.
    """

    def __init__(self, tree: Tree, *, lets_sleep: bool = True) -> None:
        """A burst can fall into such a pause. Unless it `lets_sleep`, there is none."""
        self._tree, self._lets_sleep = tree, lets_sleep
        self._patience = cycle(IDLE_AFTER_SECONDS)
        self._doubt = 1
        self._was_busy = False
        self._idle_at: float | None = None
        self._hands_off_until: float | None = None

    def read(self, device: str, railgate_allowed: bool, now: float) -> Mapping[str, float | None]:
        if railgate_allowed and not self._was_busy:
            if self._tree.text(f"{device}/is_railgated") == "yes":
                self._idle_at, self._hands_off_until, self._doubt = None, None, 1
                return {INDEX: 0.0}
            if self._hands_off_until is not None:
                if now < self._hands_off_until:
                    return {}
                self._idle_at, self._hands_off_until = None, None
                self._doubt = min(2 * self._doubt, _MOST_DOUBT)
        ratio = self._tree.number(f"{device}/load", 0, 1000, per_unit=1000)
        self._was_busy = bool(ratio)
        if ratio:
            self._idle_at = None
        elif self._idle_at is None:
            self._idle_at = now + self._doubt * next(self._patience)
        elif railgate_allowed and self._lets_sleep and now >= self._idle_at:
            self._hands_off_until = now + HANDS_OFF_SECONDS
        return {INDEX: ratio}


class GpuMemory(Subsystem):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self._table = ProcessTable(tree)

    def discover(self) -> None:
        self._knows_cuda = find_soc(self.tree) != THOR  # there, CUDA allocates elsewhere and nvmap shows 0

    def read(self, reading: Reading) -> None:
        gpu = reading.gpus.get(INDEX)
        if not gpu:
            return
        if not self._knows_cuda:
            gpu.memory_used_bytes = None
            return
        seconds = SLOW_SECONDS / 3 if self._table.has_newcomers else SLOW_SECONDS
        total_bytes, reading.processes = self.slowly(self._read_clients, seconds)
        if gpu.memory_used_bytes is None:
            gpu.memory_used_bytes = total_bytes

    def _read_clients(self) -> tuple[int | None, list[Process]]:
        table = self.tree.text(CLIENTS) or ""
        total = TOTAL_ROW.search(table)
        if not total:
            return None, []
        kibibytes: Counter[int] = Counter()
        names: dict[int, str] = {}
        for _, name, pid, size in CLIENT_ROW.findall(table):  # a process may be several clients
            kibibytes[int(pid)] += int(size)
            names.setdefault(int(pid), name)
        users = [Process(pid, names[pid], INDEX, kib * 1024) for pid, kib in kibibytes.items() if kib]
        return int(total[1]) * 1024, self._table.describe(users)
