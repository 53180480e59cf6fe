"""Taking a capture: the kernel files that the sources read, with nothing that tells of the owner's work."""

from __future__ import annotations

import hashlib
import re
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean

import msgspec

from jetgauge.model.modules import MODE_HEADER
from jetgauge.model.reading import GLANCE_SECONDS
from jetgauge.sources.drm import DrmReader
from jetgauge.sources.drm.card import UEVENT_LINE
from jetgauge.sources.drm.clients import DEVICES, LINE
from jetgauge.sources.kernel import KernelReader
from jetgauge.sources.kernel.cpu import STAT
from jetgauge.sources.kernel.gpu import CLIENT_ROW, CLIENTS, INDEX, LOAD_WINDOW_SECONDS, TOTAL_ROW, LoadProbe
from jetgauge.sources.kernel.identity import NVPMODEL_CONF
from jetgauge.sources.processes import CONTAINER_ID, UPTIME
from jetgauge.sources.source import OVERLAPPING
from jetgauge.sources.tree import FORMAT, MAX_CAPTURE_BYTES, VERSION, Capture, Tree, open_tree
from jetgauge.sources.watchdog import WatchedTree
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.version import __version__

_OF_A_PROCESS = re.compile(r"/proc/(\d+)/(\w+)")
_TIMES = re.compile(rf"{UPTIME}|/proc/\d+/stat")  # when the board and its programs were started
_DEVICE = re.compile(rf"{DEVICES}(card|renderD)\d+")
_MODE_OR_CAP = re.compile(rf"{MODE_HEADER.pattern}|^[ \t]*\w+[ \t]+MAX_FREQ[ \t]+-?\d+", re.MULTILINE)


class _RecordingTree(Tree):
    """Notes what is read through it. So a capture holds no file that the source would leave alone."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self._tree, self.is_live = tree, tree.is_live
        self.files: dict[str, str] = {}
        self.folders: dict[str, list[str]] = {}

    def text(self, path: str) -> str | None:
        text = None if _TIMES.fullmatch(path) else self._tree.text(path)
        if text is not None:
            self.files[path] = text
        return text

    def names(self, folder: str) -> list[str]:
        names = self._tree.names(folder)
        if names and not folder.startswith("/proc"):
            self.folders[folder] = sorted(names)
        return names

    def link(self, path: str) -> str | None:
        """Of all the files that processes have open, only a GPU's device is noted."""
        target = self._tree.link(path)
        if target and _DEVICE.fullmatch(target):
            self.files[path] = target
            _, _, pid, _, descriptor = path.split("/")
            for folder, name in (("/proc", pid), (f"/proc/{pid}/fd", descriptor)):
                self.folders[folder] = sorted({*self.folders.get(folder, ()), name})
        return target


def _note_load(tree: _RecordingTree, device: str, railgate_allowed: bool) -> None:
    """As a mean: by one sample, a paced job would pass for an idle or a saturated GPU."""
    probe, ratios, until = LoadProbe(tree), [], time.monotonic() + GLANCE_SECONDS
    while (now := time.monotonic()) < until:
        ratios += [each for each in probe.read(device, railgate_allowed, now).values() if each is not None]
        time.sleep(OVERLAPPING * LOAD_WINDOW_SECONDS)
    if ratios and f"{device}/load" in tree.files:
        tree.files[f"{device}/load"] = str(round(1000 * fmean(ratios)))


def take_capture(root: Path) -> bytes:
    with closing(WatchedTree(open_tree(root))) as watched:
        tree = _RecordingTree(watched)

        def read_everything() -> None:
            tree.names("/sys/kernel/debug")  # tells `doctor` whether the capture was taken as root
            reader = KernelReader(tree)
            reading = reader.read()
            gpu, files = reading.gpus.get(INDEX), reader.gpu.files
            if gpu and files and files.device:
                _note_load(tree, files.device, bool(gpu.railgate_allowed))
            if not reading.is_jetson:
                (drm := DrmReader(tree)).read()
                for card in drm.cards.values():
                    card.load(tree)

        watched.run(read_everything)
    if not tree.files:
        raise JetgaugeError(
            f"Found no kernel files to capture under {root}. Run this on the board, with no --root."
        )
    capture = Capture(FORMAT, VERSION, scrub(tree.files), tree.folders, f"jetgauge {__version__}")
    content = msgspec.json.format(msgspec.json.encode(capture, order="deterministic"), indent=1) + b"\n"
    if len(content) > MAX_CAPTURE_BYTES:
        raise JetgaugeError(
            f"The files under {root} come to more than a capture's 1 MiB. Is that a board's root?"
        )
    return content


def scrub(files: dict[str, str]) -> dict[str, str]:
    """Serial numbers, host names and command lines need no scrubbing: no source reads them."""
    return {path: _scrubbed(path, text) for path, text in files.items()}


def _scrubbed(path: str, text: str) -> str:
    if path == CLIENTS:
        rows = [f"user process-{pid} {pid} {size}K" for _, _, pid, size in CLIENT_ROW.findall(text)]
        return "\n".join([*rows, *(f"total {size}K" for size in TOTAL_ROW.findall(text))])
    pid, kind = match.groups() if (match := _OF_A_PROCESS.match(path)) else ("", "")
    if kind == "comm":
        return f"process-{pid}"
    if kind == "fdinfo":
        return "\n".join(line[0] for line in LINE.finditer(text))
    if path.endswith("/uevent"):
        return "\n".join(line[0] for line in UEVENT_LINE.finditer(text))
    if kind == "cgroup":  # names users and services; only "same container or not" is kept
        return "\n".join(hashlib.sha256(id_.encode()).hexdigest() for id_ in CONTAINER_ID.findall(text)[-1:])
    if path == NVPMODEL_CONF:  # owners leave comments here
        return "\n".join(line[0].strip() for line in _MODE_OR_CAP.finditer(text))
    if path == STAT:  # the other lines give the boot time
        return "\n".join(line for line in text.splitlines() if line.startswith("cpu"))
    return text
