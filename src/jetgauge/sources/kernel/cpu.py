"""Each CPU core: whether it is on, how busy it is, and its clock."""

from __future__ import annotations

import re

from jetgauge.model.reading import Clock, Cpu, Reading
from jetgauge.sources.kernel.subsystem import Subsystem
from jetgauge.sources.tree import Tree

STAT = "/proc/stat"
_CPUS = "/sys/devices/system/cpu"
# user, nice, system, idle, iowait, irq, softirq; the later columns concern virtual machines
_CORE_ROW = re.compile(r"^cpu(\d{1,4})((?: \d{1,20}){7})", re.MULTILINE)
_KILOHERTZ = (10**3, 10**7, 1e-3)


class Cpus(Subsystem):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self._ticks: dict[str, tuple[int, int]] = {}

    def discover(self) -> None:
        tree = self.tree
        folders = {folder[len(f"{_CPUS}/cpu") :]: folder for folder in tree.numbered(_CPUS, "cpu")}
        policies: dict[str, tuple[str, float | None]] = {}  # cores of one cluster share their clock files
        for core, folder in folders.items():
            if core not in policies:
                top = tree.constant_number(f"{folder}/cpufreq/cpuinfo_max_freq", *_KILOHERTZ)
                for sibling in (core, *(tree.constant(f"{folder}/cpufreq/related_cpus", str.split) or ())):
                    policies.setdefault(sibling, (f"{folder}/cpufreq", top))
        # A virtual machine has no clock files, and looking for each core's would cost more than the rest.
        has_clocks = any(top or tree.text(f"{each}/scaling_cur_freq") for each, top in policies.values())
        self._policies = {core: policies[core] if has_clocks else ("", None) for core in folders}

    def read(self, reading: Reading) -> None:
        ticks = self._read_ticks()
        clocks: dict[str, Clock] = {}
        for core in {**self._policies, **ticks}:
            # /proc/stat lists the cores that are on, which saves a read for each of them.
            online = 1 if core in ticks else self.tree.number(f"{_CPUS}/cpu{core}/online", 0, 1)
            if online == 0:
                reading.cpus[core] = Cpu(online=False)
                continue
            cpufreq, top = self._policies.get(core, ("", None))
            if cpufreq not in clocks:
                clocks[cpufreq] = self._read_clock(cpufreq, top) if cpufreq else Clock()
            busy_ratio = _busy_ratio(self._ticks.get(core), ticks.get(core))
            if online or clocks[cpufreq].hertz:
                reading.cpus[core] = Cpu(True if online else None, busy_ratio, clocks[cpufreq])
        self._ticks = ticks

    def _read_ticks(self) -> dict[str, tuple[int, int]]:
        """Busy and idle clock ticks since boot, by core. A core that waits for a disk is idle."""
        ticks = {}
        for core, columns in _CORE_ROW.findall(self.tree.text(STAT) or ""):
            user, nice, system, idle, iowait, irq, softirq = map(int, columns.split())
            ticks[core] = (user + nice + system + irq + softirq, idle + iowait)
        return ticks

    def _read_clock(self, cpufreq: str, top: float | None) -> Clock:
        # Not cpuinfo_cur_freq, which interrupts the core to measure it.
        hertz = self.tree.number(f"{cpufreq}/scaling_cur_freq", *_KILOHERTZ)
        floor, ceiling = self.slowly(self._read_limits).get(cpufreq, (None, None))
        return Clock(hertz, floor, ceiling, top)

    def _read_limits(self) -> dict[str, tuple[float | None, float | None]]:
        return {
            cpufreq: (
                self.tree.number(f"{cpufreq}/scaling_min_freq", *_KILOHERTZ),
                self.tree.number(f"{cpufreq}/scaling_max_freq", *_KILOHERTZ),
            )
            for cpufreq, _ in set(self._policies.values())
            if cpufreq
        }


def _busy_ratio(before: tuple[int, int] | None, now: tuple[int, int] | None) -> float | None:
    if not before or not now:
        return None
    busy, idle = now[0] - before[0], now[1] - before[1]
    return round(busy / (busy + idle), 4) if busy >= 0 and idle >= 0 and busy + idle else None
