"""What all DRM GPUs have in common: who they are, their sleep, and their hardware monitor."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jetgauge.model.modules import MAKERS
from jetgauge.model.reading import ASLEEP, LEFT_ALONE, Clock, Fan, Gpu, Reading, Temperature
from jetgauge.sources.tree import Tree, parse_label

DRM = "/sys/class/drm"
UEVENT_LINE = re.compile(r"^(DRIVER|PCI_ID|PCI_SLOT_NAME|OF_FULLNAME)=([!-~]{1,100})$", re.MULTILINE)
PCI_NAMES = (Path("/usr/share/misc/pci.ids"), Path("/usr/share/hwdata/pci.ids"))  # as lspci finds them
MAX_WATTS = 2000
MICROWATTS = (1, MAX_WATTS * 10**6, 10**6)

PATIENCE_SECONDS = 4.0  # for which a card must be idle before it is left alone
MARGIN_SECONDS = 1.0  # on top of the driver's delay
_MOST_PATIENCE_SECONDS = 600.0
_IDLE_UP_TO = 0.02  # the reads themselves keep an Intel GPU awake for a moment
_MILLIDEGREES = (1000, 150_000, 1000)  # a sensor that a card lacks reads 0
_SENSOR = re.compile(r"temp(\d{1,2})_input")
_SHORTEST_SECONDS = 0.05  # of a rate


class CardIdentity(NamedTuple):
    folder: str
    driver: str
    place: str  # on the PCI bus or in the device tree. Unlike the folder's number, it survives a reboot
    pci_id: str | None  # vendor:device


def find_cards(tree: Tree) -> list[CardIdentity]:
    """`uevent` comes from the kernel's own records, and does not reach the card."""
    found = []
    for folder in tree.numbered(DRM, "card"):
        facts = dict(UEVENT_LINE.findall(tree.text(f"{folder}/device/uevent") or ""))
        if facts.get("DRIVER") in MAKERS:
            place = facts.get("PCI_SLOT_NAME") or facts.get("OF_FULLNAME") or folder
            found.append(
                CardIdentity(folder, facts["DRIVER"], place, facts.get("PCI_ID", "").lower() or None)
            )
    return found


def _model(pci_id: str) -> str | None:
    """From a line such as `73bf  Navi 21 [Radeon RX 6800]`, the name under which it is sold."""
    vendor, _, device = pci_id.partition(":")
    for path in PCI_NAMES:
        with suppress(OSError), path.open(encoding="utf-8", errors="replace") as lines:
            is_vendor = False
            for line in lines:
                if line[0].isalnum():
                    is_vendor = line.startswith(f"{vendor} ")
                elif is_vendor and line.startswith(f"\t{device} "):
                    return parse_label(line[6:].rpartition("[")[2].strip("] \n"))
    return None


class Rate:
    """How fast a counter grows. One that goes back was reset."""

    def __init__(self) -> None:
        self._count: float | None = None
        self._at = 0.0
        self._rate: float | None = None

    def after(self, count: float | None, now: float) -> float | None:
        if count is None or self._count is None or count < self._count:
            self._count, self._at, self._rate = count, now, None
        elif now - self._at >= _SHORTEST_SECONDS:
            self._count, self._at, self._rate = count, now, (count - self._count) / (now - self._at)
        return self._rate


class Card:
    """Each read of a sensor wakes a sleeping card, and restarts an awake one's timer for falling asleep.

    So nothing is read unless the power state says that it is awake. If it has been idle for a while and may
    sleep, it is left alone for longer than that timer runs. If it is still awake then, something else keeps
    it so, and the next wait is four times as long.

    `load` is called from one thread, and all else from another.
    """

    integrated: bool | None = None
    sleeps_after_seconds: float | None = None  # the driver's usual timer; None where no read wakes the GPU
    unsure_seconds = 0.0  # after waking, for which its load figure may show work that is none
    clients_wake_it = False  # whether a read of a process's fdinfo does

    def __init__(self, tree: Tree, identity: CardIdentity) -> None:
        self.tree, self.identity = tree, identity
        self.device = f"{identity.folder}/device"
        maker, pci_id = MAKERS[identity.driver], identity.pci_id
        self.name = f"{maker} {(pci_id and _model(pci_id)) or f'GPU ({pci_id or identity.driver})'}"
        self.nodes: list[str] = []  # its names in /dev/dri
        self.hwmon = ""
        self.hwmon_files: frozenset[str] = frozenset()
        self.memory_total_bytes: int | None = None
        self.max_hertz: float | None = None
        self.clients_ratio: float | None = None  # of the time, by the processes that we may see
        self._sensors: dict[str, tuple[str, float | None, float | None]] = {}
        self._is_discovered = False
        self._patience = PATIENCE_SECONDS
        self._worked_at = time.monotonic()
        self._alone_until: float | None = None
        self._unsure_until = 0.0

    def find_files(self) -> None:
        """Find the driver's files, and read the slow facts. The card is awake."""

    def busy_ratio(self, tree: Tree) -> float | None:
        raise NotImplementedError

    def fill(self, gpu: Gpu) -> None:
        """Add the driver's figures. The card is awake."""

    def forget_counters(self) -> None:
        """They may start again when the card wakes."""

    def discover(self) -> None:
        self.nodes = self.tree.names(f"{self.device}/drm") or [self.identity.folder.rpartition("/")[2]]
        self._is_discovered = False
        if not self.rest(self.tree):
            self._discover_sensors()

    def rest(self, tree: Tree) -> str | None:
        """Why the sensors must not be read now, if so."""
        if self.sleeps_after_seconds is None:
            return None
        status = tree.text(f"{self.device}/power/runtime_status")
        if status in ("suspended", "suspending"):
            return ASLEEP
        is_awake = status in ("active", "unsupported", None)  # the last two: it has no power management
        return None if is_awake and self._alone_until is None else LEFT_ALONE

    def load(self, tree: Tree) -> float | None:
        if rest := self.rest(tree):
            self.forget_counters()
            if rest == ASLEEP:
                self._unsure_until = time.monotonic() + self.unsure_seconds
            return 0.0 if rest == ASLEEP else None
        ratio = self.busy_ratio(tree)
        if (ratio or 0) > _IDLE_UP_TO and time.monotonic() < self._unsure_until:
            return None
        if (ratio or 0) > _IDLE_UP_TO:
            self._worked_at = time.monotonic()
        return ratio

    def note_work(self) -> None:
        """A process is seen to use the card, so its load is real, and there is no sleep to wait for."""
        self._unsure_until = 0.0
        self.stay_awake()

    def stay_awake(self) -> None:
        self._worked_at, self._alone_until = time.monotonic(), None

    def add_to(self, reading: Reading, index: str) -> None:
        rest = self._rest_from_now()
        if not rest and not self._is_discovered:
            self._discover_sensors()
        gpu = reading.gpus[index] = Gpu(
            name=self.name,
            integrated=self.integrated,
            clock=Clock(max_hertz=self.max_hertz),
            address=self.identity.place if self.identity.pci_id else None,
            memory_total_bytes=self.memory_total_bytes,
            driver=self.identity.driver,
            rest=rest,
        )
        if rest:
            self.forget_counters()
            return
        self.fill(gpu)
        for suffix, (path, throttle, critical) in self._sensors.items():
            if (celsius := self.tree.number(path, *_MILLIDEGREES)) is not None:
                reading.temperatures[f"gpu{index}{suffix}"] = Temperature(celsius, throttle, critical)
        # Intel's `pwm1` reads 0 while the firmware turns the fan.
        rpm, pwm = self.sensor("fan1_input", 0, 50_000), self.sensor("pwm1", 0, 255, 255)
        if (fan := Fan(None if rpm and not pwm else pwm, rpm)) != Fan():
            reading.fans[f"gpu{index}"] = fan

    def sensor(self, name: str, low: int, high: int, per_unit: float = 1) -> float | None:
        path = f"{self.hwmon}/{name}"
        return self.tree.number(path, low, high, per_unit) if name in self.hwmon_files else None

    def _rest_from_now(self) -> str | None:
        rest, now = self.rest(self.tree), time.monotonic()
        if rest == ASLEEP:
            self._patience, self._worked_at, self._alone_until = PATIENCE_SECONDS, now, None
        elif self._alone_until is not None and now >= self._alone_until:
            self._patience = min(4 * self._patience, _MOST_PATIENCE_SECONDS)
            self.stay_awake()
            return self.rest(self.tree)
        elif not rest and now - self._worked_at >= self._patience:
            if (delay := self._delay_seconds()) is None:
                self._worked_at = now
            else:
                self._alone_until = now + delay + MARGIN_SECONDS
                return LEFT_ALONE
        return rest

    def _delay_seconds(self) -> float | None:
        """How long the card takes to fall asleep, or None if it cannot."""
        tree, folder = self.tree, self.identity.folder
        if self.sleeps_after_seconds is None or not tree.is_live:
            return None
        power = [tree.text(f"{self.device}/power/{name}") for name in ("control", "runtime_status")]
        connectors = [name for name in tree.names(folder) if name.startswith("card")]
        if power != ["auto", "active"] or any(
            tree.text(f"{folder}/{name}/enabled") == "enabled" and tree.text(f"{folder}/{name}/dpms") != "Off"
            for name in connectors
        ):
            return None
        delay = tree.number(f"{self.device}/power/autosuspend_delay_ms", -(2**31), 2**31, 1000)
        return self.sleeps_after_seconds if delay is None else delay if delay >= 0 else None

    def _discover_sensors(self) -> None:
        tree = self.tree
        hwmon = next(iter(tree.numbered(f"{self.device}/hwmon", "hwmon")), "")
        self.hwmon, self.hwmon_files = hwmon, frozenset(tree.names(hwmon) if hwmon else ())
        sensors: dict[str, tuple[str, float | None, float | None]] = {}
        for number in sorted(map(int, _SENSOR.findall(" ".join(self.hwmon_files)))):
            label = tree.label(f"{hwmon}/temp{number}_label") or f"temp{number}"
            if label.startswith("vram_ch"):  # up to a dozen, of which `vram` is the highest
                continue
            lower, upper = (
                self.sensor(f"temp{number}_{each}", *_MILLIDEGREES) for each in ("crit", "emergency")
            )
            throttle = lower if upper else None  # older cards tell only where they shut down
            suffix = f"_{label.lower()}" if sensors else ""  # the first is the GPU's own
            sensors[suffix] = (f"{hwmon}/temp{number}_input", throttle, upper or lower)
        self._sensors = sensors
        self.find_files()
        self._is_discovered = True
