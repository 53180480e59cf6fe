"""AMD's cards and APUs, under amdgpu or the older radeon, which tells no load."""

from __future__ import annotations

import re

from jetgauge.model.reading import Clock, Gpu
from jetgauge.sources.drm.card import MICROWATTS, Card
from jetgauge.sources.kernel.subsystem import MAX_HERTZ
from jetgauge.sources.tree import Tree

_STEP = re.compile(r"^\w+: *(\d{1,5})Mhz *(\*?)", re.MULTILINE | re.IGNORECASE)  # the star marks the current
_MAY_STICK = ("1002:15dd", "1002:15d8")  # some Raven and Picasso APUs always read 100% busy


class AmdCard(Card):
    integrated = False  # until it is awake to tell, since an APU never sleeps
    sleeps_after_seconds = 5.0
    unsure_seconds = 15.0  # as reported of Navi cards: https://github.com/ROCm/rocm-systems/issues/8024
    _max_memory_hertz: float | None = None
    _has_moved = False

    def find_files(self) -> None:
        if self.hwmon_files:  # an APU has neither a memory clock nor a fan
            self.integrated = not self.hwmon_files & {"freq2_input", "pwm1"}
        self._pools = (
            ("vram", "gtt") if self.integrated else ("vram",)
        )  # an APU's VRAM is a small reservation
        self.memory_total_bytes = self._bytes("total") or None
        self.max_hertz, self._max_memory_hertz = (
            max((hertz for hertz, _ in self._steps(clock)), default=None) or None
            for clock in ("sclk", "mclk")
        )

    def busy_ratio(self, tree: Tree) -> float | None:
        ratio = tree.number(f"{self.device}/gpu_busy_percent", 0, 100, 100)
        self._has_moved |= ratio not in (None, 1)
        return ratio if self._has_moved or self.identity.pci_id not in _MAY_STICK else None

    def fill(self, gpu: Gpu) -> None:
        gpu.clock.hertz = self._hertz("freq1_input", "sclk")
        gpu.memory_clock = Clock(self._hertz("freq2_input", "mclk"), max_hertz=self._max_memory_hertz)
        gpu.memory_used_bytes = self._bytes("used")
        gpu.memory_busy_ratio = self.tree.number(f"{self.device}/mem_busy_percent", 0, 100, 100)
        gpu.power_watts = self.sensor("power1_average", *MICROWATTS) or self.sensor(
            "power1_input", *MICROWATTS
        )
        gpu.power_limit_watts = self.sensor("power1_cap", *MICROWATTS)

    def _hertz(self, sensor: str, clock: str) -> float | None:
        if sensor in self.hwmon_files:
            return self.sensor(sensor, 0, MAX_HERTZ)
        return next((hertz for hertz, is_current in self._steps(clock) if is_current), None)

    def _steps(self, clock: str) -> list[tuple[float, bool]]:
        table = self.tree.text(f"{self.device}/pp_dpm_{clock}") or ""
        return [(int(megahertz) * 1e6, bool(star)) for megahertz, star in _STEP.findall(table)]

    def _bytes(self, kind: str) -> int | None:
        sizes = [self.tree.number(f"{self.device}/mem_info_{pool}_{kind}", 0, 2**50) for pool in self._pools]
        return None if None in sizes else int(sum(filter(None, sizes)))
