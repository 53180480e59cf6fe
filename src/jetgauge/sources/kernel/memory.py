"""RAM and swap, and the memory controller (EMC): its clock, and the share of its bandwidth in use."""

from __future__ import annotations

import os
import re

from jetgauge.model.modules import identify
from jetgauge.model.reading import Clock, Reading
from jetgauge.sources.kernel.gpu import INDEX, ORIN, find_soc
from jetgauge.sources.kernel.identity import read_compatible
from jetgauge.sources.kernel.subsystem import (
    DEVFREQ,
    MAX_HERTZ,
    MIN_HERTZ,
    Subsystem,
    clock_steps,
    read_clock,
)

_FIELD = re.compile(r"\n(Mem\w+|Buffers|Cached|Swap\w+|NvMapMemUsed): +(\d{1,15}) kB")
_FREE_BLOCKS = re.compile(r"zone +\S+((?: +\d{1,12}){1,20}) *$", re.MULTILINE)
_PAGE_BYTES: int = os.sysconf("SC_PAGE_SIZE")

_DEBUG = "/sys/kernel/debug"
BPMP = f"{_DEBUG}/bpmp/debug"
BWMGR = f"{DEVFREQ}/bwmgr"  # Thor, and Orin from JetPack 7.2
# The clock, its floor and its top: from TX2 on, and on Nano.
_CLOCK_FILES = (
    (f"{BPMP}/clk/emc/rate", f"{BPMP}/clk/emc/min_rate", f"{BPMP}/clk/emc/max_rate"),
    (
        f"{_DEBUG}/clk/override.emc/clk_rate",
        f"{_DEBUG}/tegra_bwmgr/emc_min_rate",
        f"{_DEBUG}/tegra_bwmgr/emc_max_rate",
    ),
)
CAP_FILES = ("/sys/kernel/nvpmodel_clk_cap/emc", "/sys/kernel/nvpmodel_emc_cap/emc_iso_cap")
# Each file counts busy cycles over so many seconds. The first two are in kHz.
_ACTIVITY_FILES = {"/sys/kernel/actmon_avg_activity/mc_all": 0.001, f"{_DEBUG}/cactmon/mc_all": 0.001}
# From Orin on. The period is inferred from owners' measurements of known traffic, on both Orin and Thor.
_LATER_ACTIVITY_FILES = {**_ACTIVITY_FILES, f"{BPMP}/actmon/mc_all_avg_activity": 0.020}
_MAX_CREDIBLE_RATIO = 1.05  # the average lags, and so overshoots while the clock steps down


class Ram(Subsystem):
    def read(self, reading: Reading) -> None:
        meminfo = self.tree.text("/proc/meminfo") or ""
        sizes = {name: int(kibibytes) * 1024 for name, kibibytes in _FIELD.findall(f"\n{meminfo}")}
        memory = reading.memory
        memory.total_bytes = sizes.get("MemTotal")
        memory.used_bytes = _remainder(sizes, "MemTotal", "MemFree", "Buffers", "Cached")
        memory.available_bytes = sizes.get("MemAvailable")
        memory.cached_bytes = sizes.get("Cached")
        memory.swap_total_bytes = sizes.get("SwapTotal")
        memory.swap_used_bytes = _remainder(sizes, "SwapTotal", "SwapFree")
        memory.largest_free_blocks_bytes = self.slowly(self._largest_free_blocks_bytes)
        if INDEX in reading.gpus:
            reading.gpus[INDEX].memory_used_bytes = sizes.get("NvMapMemUsed")

    def _largest_free_blocks_bytes(self) -> int | None:
        """Each column of buddyinfo counts free blocks twice the size of those before, from one page up."""
        zones = [row.split() for row in _FREE_BLOCKS.findall(self.tree.text("/proc/buddyinfo") or "")]
        sizes = [sum(map(int, counts)) * (_PAGE_BYTES << order) for order, counts in enumerate(zip(*zones))]
        return next(filter(None, reversed(sizes)), None)


def _remainder(sizes: dict[str, int], whole: str, *parts: str) -> int | None:
    try:
        remainder = sizes[whole] - sum(sizes[part] for part in parts)
    except KeyError:
        return None
    return remainder if remainder >= 0 else None


class MemoryController(Subsystem):
    def discover(self) -> None:
        tree = self.tree
        self._module = identify(read_compatible(tree))
        self._has_devfreq = "bwmgr" in tree.names(DEVFREQ)
        files = next((each for each in _CLOCK_FILES if self._hertz(each[0])), None)
        self._rate_file = files[0] if files else None
        self._min_hertz = self._hertz(files[1]) if files else None
        self._top_hertz = self._hertz(files[2]) if files else None
        if self._has_devfreq:
            self._top_hertz = max(clock_steps(tree, BWMGR), default=self._top_hertz)
        self._cap_file = next((path for path in CAP_FILES if tree.text(path)), None)
        candidates = _LATER_ACTIVITY_FILES if (find_soc(tree) or 0) >= ORIN else _ACTIVITY_FILES
        self._activity = next((item for item in candidates.items() if tree.text(item[0])), None)

    def read(self, reading: Reading) -> None:
        memory, module = reading.memory, self._module
        memory.clock = clock = self._read_clock()
        if clock.hertz:
            memory.bandwidth_ratio = self._busy_ratio(clock.hertz)
        elif module and (of_rated := self._busy_ratio(module.memory_mhz * 1e6)) is not None:
            # Up to JetPack 5 anyone may count the busy cycles, though only root sees the clock.
            memory.bandwidth_bytes_per_second = round(of_rated * module.bandwidth_bytes_per_second(), -6)

    def _read_clock(self) -> Clock:
        if self._has_devfreq:
            clock = read_clock(self.tree, BWMGR, self._top_hertz)
        else:
            clock = Clock(None, self._min_hertz, self._top_hertz, self._top_hertz)
        if self._rate_file:  # the firmware's word comes first, since jetson_clocks goes around devfreq
            clock.hertz = self._hertz(self._rate_file) or clock.hertz
        cap = self._hertz(self._cap_file) if self._cap_file else None
        if cap and clock.max_hertz:
            clock.max_hertz = min(cap, clock.max_hertz)
        elif cap and self._module and cap <= self._module.memory_mhz * 1.01e6:  # a higher one means no cap
            clock.max_hertz = cap
        return clock

    def _hertz(self, path: str) -> float | None:
        return self.tree.number(path, MIN_HERTZ, MAX_HERTZ)

    def _busy_ratio(self, hertz: float) -> float | None:
        if not self._activity:
            return None
        path, period_seconds = self._activity
        cycles = hertz * period_seconds
        ratio = self.tree.number(path, 0, int(cycles * _MAX_CREDIBLE_RATIO), per_unit=cycles)
        return None if ratio is None else round(min(ratio, 1.0), 6)
