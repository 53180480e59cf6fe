"""What the board is, and its power mode."""

from __future__ import annotations

import re
from typing import Callable, TypeVar

from jetgauge.model.modules import MODE_HEADER
from jetgauge.model.reading import Board, Reading
from jetgauge.sources.kernel.subsystem import Subsystem
from jetgauge.sources.tree import Tree, parse_label

NVPMODEL_CONF = "/etc/nvpmodel.conf"
MODE_STATUS = "/var/lib/nvpmodel/status"
SIMULATED_MARK = "/jetgauge-simulated"
MODE_IN_FORCE = re.compile(r"pmode:(\d{1,4})\b")
_RELEASE = re.compile(r"R(\d{1,3})\b.{0,40}?REVISION: *(\d{1,3}(?:\.\d{1,3}){0,3})")
_DEVICE_TREES = ("/sys/firmware/devicetree/base", "/proc/device-tree")

T = TypeVar("T")


def _device_tree(tree: Tree, name: str, parse: Callable[[str], T]) -> T | None:
    return next(filter(None, (tree.constant(f"{folder}/{name}", parse) for folder in _DEVICE_TREES)), None)


def read_compatible(tree: Tree) -> list[str]:
    return _device_tree(tree, "compatible", lambda text: list(filter(parse_label, text.split("\0")))) or []


def read_soc(tree: Tree) -> int | None:
    """210 for Nano, 186 for TX2, 194 for Xavier, 234 for Orin, 264 for Thor."""
    match = re.search(r"nvidia,tegra(\d{3})", " ".join(read_compatible(tree)))
    return int(match[1]) if match else None


def read_l4t(tree: Tree) -> str | None:
    release = tree.constant("/etc/nv_tegra_release", _RELEASE.search)
    return f"{release[1]}.{release[2]}" if release else None


class Identity(Subsystem):
    def discover(self) -> None:
        tree = self.tree
        self._l4t = read_l4t(tree)
        self._model = _device_tree(tree, "model", parse_label)
        self._compatible = read_compatible(tree)
        configuration = tree.constant(NVPMODEL_CONF, str) or ""
        self._modes = {name: int(id_) for id_, name in MODE_HEADER.findall(configuration)}
        self._simulated = bool(tree.constant(SIMULATED_MARK, bool))

    def read(self, reading: Reading) -> None:
        status = MODE_IN_FORCE.search(self.tree.text(MODE_STATUS) or "")
        mode = int(status[1]) if status else None
        reading.board = Board(
            model=self._model,
            compatible=self._compatible,
            l4t=self._l4t,
            power_mode=next((name for name, id_ in self._modes.items() if id_ == mode), None),
            power_modes=self._modes,
            simulated=self._simulated,
            tegra=True,
        )
