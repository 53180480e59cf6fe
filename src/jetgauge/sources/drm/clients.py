"""Each process's time and memory on a DRM GPU, from /proc/PID/fdinfo.

The format is that of https://docs.kernel.org/gpu/drm-usage-stats.html. A client is one opening of the GPU's
device. Its descriptor may be duplicated and inherited, so each is counted once, by its id.
"""

from __future__ import annotations

import re
import time
from collections import defaultdict
from typing import Iterable, Iterator, Mapping, NamedTuple, Tuple

from jetgauge.model.modules import MAKERS
from jetgauge.model.reading import ASLEEP, Process
from jetgauge.sources.drm.card import Card
from jetgauge.sources.processes import read_stat
from jetgauge.sources.tree import Tree

DEVICES = "/dev/dri/"
ROCM = "/sys/class/kfd/kfd/proc"  # lists the processes whose work goes around the clients' counters
# Not the client's name, which a program chooses.
LINE = re.compile(
    r"^drm-(driver|pdev|client-id|(?:engine|cycles|total|resident|memory)-[\w-]{1,40}):"
    r"[ \t]*([\w:.-]{1,40})(?: (ns|KiB|MiB))?[ \t]*$",
    re.MULTILINE | re.ASCII,
)
_SIZES = {"KiB": 2**10, "MiB": 2**20}
_CARD_MEMORY = ("vram", "local")
_NO_GPU_MEMORY = ("cpu", "gds", "gws", "oa", "doorbell", "mmioremap")  # swapped out, or not memory at all
_KEEPERS = ("systemd", "systemd-logind", "elogind", "seatd")  # they hold the desktop's descriptor for it
_SEARCH_SECONDS = 10.0  # between searches of an older process's descriptors


class EngineTime(NamedTuple):
    busy: int
    elapsed: float  # a clock in the same unit
    capacity: int


class Client(NamedTuple):
    driver: str
    address: str | None
    id: int
    engines: dict[str, EngineTime]
    memory: dict[str, int]  # resident bytes, by region


def parse_client(text: str, now: float) -> Client | None:
    lines = LINE.findall(text)
    words = {key: value for key, value, _ in lines}
    numbers = {key: int(value) * _SIZES.get(unit, 1) for key, value, unit in lines if value.isdecimal()}

    def named(prefix: str) -> dict[str, int]:
        return {key[len(prefix) :]: value for key, value in numbers.items() if key.startswith(prefix)}

    if "driver" not in words or "client-id" not in numbers:
        return None
    capacities, totals = named("engine-capacity-"), named("total-cycles-")
    counts = {
        **{
            name: (cycles, float(totals[name])) for name, cycles in named("cycles-").items() if name in totals
        },
        **{
            name: (ns, now * 1e9) for name, ns in named("engine-").items() if not name.startswith("capacity-")
        },
    }
    engines = {
        name: EngineTime(*pair, capacities.get(name) or 1) for name, pair in counts.items() if name != "cpu"
    }
    memory = named("resident-") or named("memory-")  # the second is amdgpu's older name
    return Client(words["driver"], words.get("pdev"), numbers["client-id"], engines, memory)


class _Seen(NamedTuple):
    at: float
    engines: dict[str, EngineTime]


class _Holder(NamedTuple):
    """A process, whether or not it uses a GPU."""

    since: float
    search_at: float
    descriptors: list[str]


_Key = Tuple[Card, int]  # and a client's id


class Clients:
    """Those of this user's processes; for root, of all."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._holders: dict[int, _Holder] = {}
        self._seen: dict[_Key, _Seen] = {}
        self.has_newcomers = False  # that were seen only once, which gives no share

    def read(self, cards: Mapping[str, Card]) -> list[Process]:
        """Each card also learns whether they keep it busy."""
        tree, indices = self._tree, {card: index for index, card in cards.items()}
        rests = {card: card.rest(tree) for card in indices}
        closed = {card for card, rest in rests.items() if rest == ASLEEP or (rest and card.clients_wake_it)}
        rocm = tree.names(ROCM) if any(card.identity.driver == "amdgpu" for card in indices) else []
        seen: dict[_Key, _Seen] = {}
        users: dict[tuple[Card, int], Process] = {}
        shares: defaultdict[tuple[Card, int], list[dict[str, float]]] = defaultdict(list)
        found = self._find(indices, closed) if len(closed) < len(cards) else {}
        for (card, number), (client, at, pids) in found.items():
            pid = self._owner(pids)
            seen[card, number], ratios = _compare(self._seen.get((card, number)), client, at)
            user = users.setdefault((card, pid), Process(pid, "", indices[card]))
            user.gpu_memory_bytes += _memory_bytes(client, card)
            if ratios is not None:
                shares[card, pid].append(ratios)
        for (card, pid), each in shares.items():
            share = _busiest(each)
            is_unseen = not share and card.identity.driver == "amdgpu" and str(pid) in rocm
            users[card, pid].gpu_utilization_ratio = None if is_unseen else share
        for card in indices.keys() - closed:
            self._tell(card, users, shares, rocm)
        self.has_newcomers, self._seen = bool(seen.keys() - self._seen.keys()), seen
        return list(users.values())

    def _tell(
        self,
        card: Card,
        users: Mapping[tuple[Card, int], Process],
        shares: Mapping[tuple[Card, int], list[dict[str, float]]],
        rocm: list[str],
    ) -> None:
        own = [key for key in users if key[0] is card]
        ratio = _busiest(each for key in own for each in shares.get(key, ()))
        if ratio or (card.identity.driver == "amdgpu" and any(str(pid) in rocm for _, pid in own)):
            card.note_work()
        is_known = not own or any(key in shares for key in own)
        is_whole = is_known and card.sleeps_after_seconds is None and self._sees_every_process()
        card.clients_ratio = ratio if is_whole else None

    def _sees_every_process(self) -> bool:
        """Only the host has the kernel's threads, and only root may look into init."""
        tree = self._tree
        is_host = tree.is_live and tree.text("/proc/2/comm") == "kthreadd"
        return is_host and any(tree.link(f"/proc/1/fd/{name}") for name in tree.names("/proc/1/fd")[:3])

    def _find(self, cards: Iterable[Card], closed: set[Card]) -> dict[_Key, tuple[Client, float, set[int]]]:
        """Each client, when it was read, and the processes that hold it."""
        nodes = {DEVICES + node: card for card in cards for node in card.nodes}
        found: dict[_Key, tuple[Client, float, set[int]]] = {}
        for pid, descriptor in self._descriptors():
            node = (
                self._tree.link(f"/proc/{pid}/fd/{descriptor}") or ""
            )  # the number may be in other use by now
            likely = nodes.get(node)
            if not node.startswith(DEVICES) or likely in closed or (closed and not likely):
                continue
            text, now = self._tree.text(f"/proc/{pid}/fdinfo/{descriptor}") or "", time.monotonic()
            client = parse_client(text, now)
            card = client and next(
                (each for each in (likely, *cards) if each and _serves(each, client)), None
            )
            if client and card:
                found.setdefault((card, client.id), (client, now, set()))[2].add(pid)
        return found

    def _descriptors(self) -> Iterator[tuple[int, str]]:
        """Searching them all is costly, and most programs open the GPU soon after they start, or never."""
        tree, now, holders = self._tree, time.monotonic(), {}
        for pid in map(int, filter(str.isdecimal, tree.names("/proc"))):
            holder = self._holders.get(pid) or _Holder(now if self._holders else now - 100, now, [])
            if now >= holder.search_at:
                folder = f"/proc/{pid}/fd"
                names = [
                    n for n in tree.names(folder) if (tree.link(f"{folder}/{n}") or "").startswith(DEVICES)
                ]
                holder = _Holder(holder.since, now + min((now - holder.since) / 4, _SEARCH_SECONDS), names)
            holders[pid] = holder
        self._holders = holders
        return ((pid, name) for pid, holder in holders.items() for name in holder.descriptors)

    def _owner(self, pids: set[int]) -> int:
        """The oldest holder, from which the others have inherited it."""

        def rank(pid: int) -> tuple[bool, int, int]:
            status = read_stat(self._tree, pid)
            return (status.name in _KEEPERS, status.start_ticks, pid) if status else (pid == 1, 0, pid)

        return min(pids, key=rank) if len(pids) > 1 else min(pids)


def _serves(card: Card, client: Client) -> bool:
    if client.address:
        return client.address == card.identity.place
    return MAKERS.get(client.driver) == MAKERS[card.identity.driver]


def _memory_bytes(client: Client, card: Card) -> int:
    """On a card, what lies in its own memory. A GPU that has none counts the RAM that it uses."""
    return sum(
        size
        for region, size in client.memory.items()
        if (region not in _NO_GPU_MEMORY if card.integrated else region.startswith(_CARD_MEMORY))
    )


def _compare(before: _Seen | None, client: Client, now: float) -> tuple[_Seen, dict[str, float] | None]:
    """What to remember, and each engine's share since `before`, if that is known."""
    if before is None:
        return _Seen(now, client.engines), None
    engines, ratios = dict(before.engines), {}
    for name, engine in client.engines.items():
        # amdgpu leaves out an engine until its first use.
        earlier = before.engines.get(
            name, EngineTime(0, before.at * 1e9, 1) if client.driver == "amdgpu" else engine
        )
        busy = max(engine.busy, earlier.busy)  # a counter may step back, and then catches up
        engines[name] = engine._replace(busy=busy)
        if (elapsed := engine.elapsed - earlier.elapsed) > 0:
            ratios[name] = (busy - earlier.busy) / elapsed / engine.capacity
    return _Seen(now, engines), ratios if ratios or client.driver == "amdgpu" else None


def _busiest(clients: Iterable[Mapping[str, float]]) -> float:
    """Engines work side by side, so their shares do not add up."""
    totals: defaultdict[str, float] = defaultdict(float)
    for ratios in clients:
        for name, ratio in ratios.items():
            totals[name] += ratio
    return round(min(max(totals.values(), default=0.0), 1.0), 4)
