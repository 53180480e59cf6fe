"""The `drm` source: AMD, Intel and the GPUs of other edge boards, from files that any user may read.

It never opens /dev/dri, which would wake a card.
"""

from __future__ import annotations

import time
from pathlib import Path
from typing import Callable, Mapping

from jetgauge.model.modules import AMD, INTEL, MAKERS
from jetgauge.model.reading import Process, Reading
from jetgauge.sources.drm.amd import AmdCard
from jetgauge.sources.drm.card import Card, CardIdentity, find_cards
from jetgauge.sources.drm.clients import Clients
from jetgauge.sources.drm.edge import EdgeCard
from jetgauge.sources.drm.intel import IntelCard
from jetgauge.sources.processes import ProcessTable
from jetgauge.sources.source import REDISCOVER_SECONDS, SLOW_SECONDS, Every, Source, SourceAbsentError
from jetgauge.sources.tree import Tree, open_tree
from jetgauge.sources.watchdog import WatchedTree

_KINDS: dict[str, type[Card]] = {AMD: AmdCard, INTEL: IntelCard}
_NVIDIA = "/sys/bus/pci/drivers/nvidia"
_FIRST_RATES_SECONDS = 0.12


class DrmReader:
    """One pass over the cards. They are numbered after NVIDIA's, which keep the numbers of nvidia-smi."""

    def __init__(self, tree: Tree, *, lets_sleep: bool = True) -> None:
        self._tree, self._lets_sleep = tree, lets_sleep
        self._cards: dict[CardIdentity, Card] = {}
        self._places: dict[str, int] = {}  # a card that goes does not renumber the others
        self._nvidia_cards = 0
        self._clients, self._table = Clients(tree), ProcessTable(tree)
        self._discovered_at = self._clients_at = float("-inf")
        self._processes: list[Process] = []
        self.cards: dict[str, Card] = {}  # by index

    def read(self, first_index: int = 0) -> Reading:
        now = time.monotonic()
        if now - self._discovered_at >= REDISCOVER_SECONDS - 0.1 or not self._cards:
            self._discover(now)
        first_index = max(first_index, self._nvidia_cards)
        cards = {str(first_index + self._places[each.place]): card for each, card in self._cards.items()}
        is_early = self._table.has_newcomers or self._clients.has_newcomers
        if cards != self.cards or now - self._clients_at >= SLOW_SECONDS / (3 if is_early else 1):
            self._processes = self._table.describe(self._clients.read(cards))
            self._clients_at = now
        reading = Reading(processes=self._processes)
        for index, card in cards.items():
            if not self._lets_sleep:
                card.stay_awake()
            card.add_to(reading, index)
        self.cards = cards
        return reading

    def _discover(self, now: float) -> None:
        tree = self._tree
        tree.refresh()
        cards = [
            self._cards.get(each) or _KINDS.get(MAKERS[each.driver], EdgeCard)(tree, each)
            for each in find_cards(tree)
        ]
        for card in cards:
            card.discover()
            if not self._lets_sleep:  # what wakes a card during a measurement is its program
                card.unsure_seconds = 0
        for card in sorted(cards, key=lambda card: (bool(card.integrated), card.identity.place)):
            self._places.setdefault(card.identity.place, len(self._places))
        cards.sort(key=lambda card: self._places[card.identity.place])
        if cards:
            self._nvidia_cards = max(self._nvidia_cards, sum(":" in name for name in tree.names(_NVIDIA)))
        self._cards, self._discovered_at = {card.identity: card for card in cards}, now


class DrmSource(Source):
    load_window_seconds = 1 / 6  # AMD's is not published, and the others have counters

    def __init__(
        self, root: Path, first_index: Callable[[], int] = lambda: 0, *, lets_sleep: bool = True
    ) -> None:
        """`first_index` gives the lowest index that no other source uses."""
        self._root, self._first_index = root, first_index
        self._tree = WatchedTree(open_tree(root))
        self._reader = DrmReader(self._tree, lets_sleep=lets_sleep)
        self._load_tree = open_tree(root)  # for the other thread
        self._refresh = Every()

    def read(self) -> Reading:
        if not self._reader.cards:  # a rate is the difference between two samples
            self._require(self._tree.run(self._reader.read))
            self.read_load()
            time.sleep(_FIRST_RATES_SECONDS)
        first_index = self._first_index()
        return self._require(self._tree.run(lambda: self._reader.read(first_index)))

    def read_load(self) -> Mapping[str, float | None]:
        if self._refresh.is_due(time.monotonic()):
            self._load_tree.refresh()
        return {index: card.load(self._load_tree) for index, card in self._reader.cards.items()}

    def close(self) -> None:
        self._tree.close()
        self._load_tree.close()

    def _require(self, reading: Reading) -> Reading:
        if not reading.gpus:
            raise SourceAbsentError(
                f"Found no GPU of AMD, Intel, Arm, Broadcom or Qualcomm in {self._root / 'sys/class/drm'}.",
                "For a Jetson or NVIDIA's cards, use `--source auto`. A container needs the host's /sys.",
            )
        return reading
