"""The GPUs of other edge boards: Arm's Mali, Broadcom's VideoCore and Qualcomm's Adreno.

They power down between two frames, and none of the reads here wakes them.
"""

from __future__ import annotations

import re
from collections import defaultdict

from jetgauge.model.reading import Gpu
from jetgauge.sources.drm.card import Card, CardIdentity, Rate
from jetgauge.sources.kernel.subsystem import clock_steps, read_clock
from jetgauge.sources.tree import Tree

_QUEUE = re.compile(
    r"^(\w+)\s+(\d{1,20})\s+\d{1,20}\s+(\d{1,20})$", re.MULTILINE
)  # v3d's: now and busy, in ns


class EdgeCard(Card):
    integrated = True

    def __init__(self, tree: Tree, identity: CardIdentity) -> None:
        super().__init__(tree, identity)
        self._queues: defaultdict[str, Rate] = defaultdict(Rate)
        self._devfreq: str | None = None

    def find_files(self) -> None:
        names = self.tree.names(f"{self.device}/devfreq")
        self._devfreq = f"{self.device}/devfreq/{min(names)}" if names else None

    def busy_ratio(self, tree: Tree) -> float | None:
        """Only v3d counts for the whole GPU. Elsewhere the processes' times add up to it."""
        rows = (
            _QUEUE.findall(tree.text(f"{self.device}/gpu_stats") or "")
            if self.identity.driver == "v3d"
            else []
        )
        if not rows:
            return self.clients_ratio
        rates = [
            self._queues[name].after(int(busy) / 1e9, int(now) / 1e9)
            for name, now, busy in rows
            if name != "cpu"
        ]
        return max((round(min(rate, 1.0), 4) for rate in rates if rate is not None), default=None)

    def fill(self, gpu: Gpu) -> None:
        if self._devfreq:
            top = max(clock_steps(self.tree, self._devfreq), default=None)
            gpu.clock = read_clock(self.tree, self._devfreq, top)
