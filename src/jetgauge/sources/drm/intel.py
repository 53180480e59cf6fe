"""Intel's GPUs, under i915 or xe.

Without privileges they tell no busy time, only the time for which they were powered down. The rest is the
time awake: at least the time busy, and under light work well above it.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from jetgauge.model.reading import Gpu
from jetgauge.sources.drm.card import MAX_WATTS, MICROWATTS, Card, CardIdentity, Rate
from jetgauge.sources.tree import Tree

_MEGAHERTZ = (0, 10**4, 1e-6)
_REASONS = {
    "power": ("pl1", "pl2", "pl4", "vr_tdc"),
    "thermal": ("thermal", "prochot", "ratl", "vr_thermalert"),
}
_POWER_SECONDS = 0.4  # the shortest time for a power figure, since the counter moves in steps


class _Files(NamedTuple):
    """Those of the part that renders and computes."""

    idle: str  # milliseconds
    clock: (
        str  # {} stands for act, min, max or `top`. Not for cur, the request, which takes a wake-up to read
    )
    top: str
    reason: str


class IntelCard(Card):
    def __init__(self, tree: Tree, identity: CardIdentity) -> None:
        super().__init__(tree, identity)
        self.integrated = identity.place.endswith(":00:02.0")
        self.clients_wake_it = identity.driver == "xe"
        self.sleeps_after_seconds = 1.0 if identity.driver == "xe" else 10.0
        self._files: _Files | None = None
        self._counts_idle = False
        self._idle = Rate()
        self._channel: int | None = None
        self._joules: float | None = None  # our own total, which a reset of the card's does not disturb
        self._counted: tuple[float, float] | None = None  # the card's count, and when
        self._watts: float | None = None

    def find_files(self) -> None:
        tree, folder = self.tree, self.identity.folder
        if self.identity.driver == "xe":
            parts = tree.numbered(f"{self.device}/tile0", "gt")
            gt = next((each for each in parts if not tree.label(f"{each}/gtidle/name").endswith("-mc")), None)
            gt = gt or f"{self.device}/tile0/gt0"
            idle, switch = f"{gt}/gtidle/idle_residency_ms", None
            files = _Files(idle, f"{gt}/freq0/{{}}_freq", "rp0", f"{gt}/freq0/throttle/reason_")
        elif "rps_act_freq_mhz" in tree.names(gt := f"{folder}/gt/gt0"):
            idle, switch = f"{gt}/rc6_residency_ms", f"{gt}/rc6_enable"
            files = _Files(idle, f"{gt}/rps_{{}}_freq_mhz", "RP0", f"{gt}/throttle_reason_")
        else:  # before Linux 5.19
            idle, switch = f"{folder}/power/rc6_residency_ms", f"{folder}/power/rc6_enable"
            files = _Files(idle, f"{folder}/gt_{{}}_freq_mhz", "RP0", f"{gt}/throttle_reason_")
        self._counts_idle = tree.is_live and not (switch and tree.text(switch) == "0")
        self._min_hertz, self.max_hertz, self._top_hertz = (
            tree.number(files.clock.format(each), *_MEGAHERTZ) or None for each in ("min", "max", files.top)
        )
        if self._channel is None:  # the whole card, or else its chip: some have a first counter that stays 0
            self._channel = next((each for each in (1, 2) if self._read_joules(each)), None)
        self._files = files

    def busy_ratio(self, tree: Tree) -> float | None:
        files = self._files
        if not (files and self._counts_idle):
            return None
        idle = self._idle.after(tree.number(files.idle, 0, 2**63, 1000), time.monotonic())
        if idle == 0 and tree.text(files.clock.format("act")) == "0":
            return None  # it is powered down, and yet its counter stands still
        return None if idle is None else round(max(1 - idle, 0.0), 4)

    def fill(self, gpu: Gpu) -> None:
        tree, files = self.tree, self._files
        if files:
            gpu.clock.hertz = tree.number(files.clock.format("act"), *_MEGAHERTZ)
            gpu.clock.min_hertz, gpu.clock.top_hertz = self._min_hertz, self._top_hertz
            for name, reasons in _REASONS.items():
                flags = [tree.number(files.reason + reason, 0, 1) for reason in reasons]
                if any(flag is not None for flag in flags):
                    gpu.throttled[name] = any(flags)
        channel = self._channel or 1
        limits = (f"power{number}_{kind}" for number in (channel, 1) for kind in ("max", "cap"))
        gpu.power_limit_watts = next(filter(None, (self.sensor(name, *MICROWATTS) for name in limits)), None)
        self._count_energy(self._read_joules(channel), time.monotonic())
        if counted := self._counted:
            gpu.power_watts, gpu.energy_joules = self._watts, self._joules
            gpu.energy_age_seconds = time.monotonic() - counted[1]

    def forget_counters(self) -> None:
        self._idle, self._counted, self._watts = Rate(), None, None

    def _read_joules(self, channel: int) -> float | None:
        return self.sensor(f"energy{channel}_input", 1, 2**63, 10**6)

    def _count_energy(self, joules: float | None, now: float) -> None:
        before = self._counted
        if joules is None or before is None:
            self._joules, self._watts = self._joules or joules, None
        elif now - before[1] < (_POWER_SECONDS if self._watts else 0.1):
            return
        else:
            watts = (joules - before[0]) / (now - before[1])
            self._watts = round(watts, 3) if 0 < watts <= MAX_WATTS else None  # a reset looks like a leap
            self._joules = round((self._joules or 0) + joules - before[0], 6) if self._watts else self._joules
        self._counted = None if joules is None else (joules, now)
