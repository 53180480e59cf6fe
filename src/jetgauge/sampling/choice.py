"""From the value of --source to the sources that are read, best first."""

from __future__ import annotations

import os
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Mapping

from jetgauge.model.reading import Reading
from jetgauge.sampling.feed import Feed
from jetgauge.sources.kernel import KernelSource
from jetgauge.sources.kernel.gpu import CLIENTS, THOR, find_soc
from jetgauge.sources.kernel.identity import SIMULATED_MARK, read_compatible
from jetgauge.sources.processes import UPTIME, read_uptime
from jetgauge.sources.source import Energy, Source, SourceAbsentError
from jetgauge.sources.tree import Tree, open_tree
from jetgauge.support.errors import JetgaugeError

if TYPE_CHECKING:
    from jetgauge.sources.remote import RemoteSource

EXPORTER_VARIABLE = "JETGAUGE_EXPORTER"
_LOCAL_EXPORTER = "http://127.0.0.1:9810"
_NVML_START_SECONDS = 2.5
_NAMES = ("auto", "kernel", "jtop", "nvml", "drm")


def is_url(source: str) -> bool:
    return ":" in source


def is_this_machine(source: str, root: Path) -> bool:
    """Whether the figures would be this machine's as it is now. A container has its files in a folder."""
    if is_url(source) or not root.is_dir():
        return False
    with closing(open_tree(root)) as tree:
        uptime = read_uptime(tree)
        if tree.text(SIMULATED_MARK):
            return False
    # A copy, or another machine's files over the network, gives itself away by the time since its boot.
    return uptime is None or abs(uptime - float(Path(UPTIME).read_text().split()[0])) < 2


def require_this_machine(source: str, root: Path) -> None:
    if not is_this_machine(source, root):
        option = f"--source {source}" if is_url(source) else f"--root {root}"
        raise JetgaugeError(
            f"A load runs on this machine, but {option} does not show this machine as it is now. "
            "Nothing would guard it against heat, and the figures would be another's.",
            "Leave that option out, or run the command on the board itself.",
        )


def choose_feeds(
    source: str, root: Path, interval_seconds: float, *, use_exporter: bool, energy: Energy, sparing: bool
) -> list[Feed]:
    if is_url(source):
        return [Feed("exporter", _remote(source))]
    name = source.strip().lower()
    if name not in _NAMES:
        raise JetgaugeError(
            f"{source!r} is not a source. Use {', '.join(_NAMES)}, or an exporter's URL such as http://jetson:9810."
        )
    if name == "auto":
        return _every_source(root, use_exporter=use_exporter, energy=energy, sparing=sparing)
    if name in ("kernel", "drm"):
        return [Feed(name, _kernel(root, energy) if name == "kernel" else _drm(root, None, energy))]
    if not root.is_dir():
        raise JetgaugeError(f"A capture such as {root} holds kernel files only. Leave out --source {name}.")
    return [Feed(name, _jtop(root, interval_seconds) if name == "jtop" else _nvml(root, energy, sparing))]


def _every_source(root: Path, *, use_exporter: bool, energy: Energy, sparing: bool) -> list[Feed]:
    with closing(open_tree(root)) as tree:
        soc, compatible = find_soc(tree), read_compatible(tree)
        reads_all_that_jtop_does = soc and soc < THOR and tree.text(CLIENTS)  # which takes root
        has_cards = not soc and _has_cards(tree)

    def is_this_gpu(reading: Reading) -> bool:
        return not soc or not any(gpu.is_card for gpu in reading.gpus.values())

    def is_this_board(reading: Reading) -> bool:  # the port may hold a demo, or a tunnel to another board
        theirs = reading.board.compatible
        is_alike = not compatible or not theirs or theirs == compatible
        return exporter.is_local and is_alike and not reading.board.simulated

    # A tree may hold a card's files and nothing else.
    kernel = _Only(_kernel(root, energy), quiet=True) if has_cards else _kernel(root, energy)
    feeds, nvml = [Feed("kernel", kernel, optional=has_cards)], None
    if root.is_dir() and (not soc or soc >= THOR):  # on earlier Jetsons NVML reports success, with zeros
        feeds.append(nvml := Feed("nvml", _Only(_nvml(root, energy, sparing), is_this_gpu), optional=True))
    if not soc:
        feeds.append(Feed("drm", _drm(root, nvml, energy), optional=True))
    # A client wakes the service, which then starts programs and takes a lock of CUDA's every second.
    # A container has its socket only if that was asked for.
    if root.is_dir() and (not reads_all_that_jtop_does or os.environ.get("JETGAUGE_IN_CONTAINER")):
        # Any faster, and the service's reads would keep the GPU awake.
        feeds.append(Feed("jtop", _jtop(root, 1.0), optional=True))
    address = os.environ.get(EXPORTER_VARIABLE) or (_LOCAL_EXPORTER if soc else None)
    if use_exporter and address and root.resolve() == Path("/"):
        exporter = _remote(address)
        feeds.append(Feed("exporter", _Only(exporter, is_this_board, quiet=True), optional=True))
    return feeds


class _Only(Source):
    """A source that counts as absent unless it describes this machine, and if `quiet`, when it fails."""

    def __init__(
        self, source: Source, fits: Callable[[Reading], bool] = lambda _: True, *, quiet: bool = False
    ) -> None:
        self._source, self._fits, self._quiet = source, fits, quiet

    def read(self) -> Reading:
        try:
            reading = self._source.read()
        except JetgaugeError as error:
            if self._quiet:
                raise SourceAbsentError(error.cause, error.fix) from error
            raise
        if not self._fits(reading):
            raise SourceAbsentError("It describes another machine.")
        self.load_window_seconds = self._source.load_window_seconds
        return reading

    def read_load(self) -> Mapping[str, float | None]:
        return self._source.read_load()

    def close(self) -> None:
        self._source.close()


def _lets_sleep(energy: Energy) -> bool:
    """Whatever times the energy is measuring a program, and must miss none of its work."""
    return energy is not Energy.TIMED


def _kernel(root: Path, energy: Energy) -> Source:
    return KernelSource(root, lets_sleep=_lets_sleep(energy))


def _jtop(root: Path, interval_seconds: float) -> Source:
    from jetgauge.sources.jtop import JtopSource

    return JtopSource(root, interval_seconds)


def _nvml(root: Path, energy: Energy, sparing: bool) -> Source:
    from jetgauge.sources.nvml import NvmlSource

    return NvmlSource(root, energy=energy, sparing=sparing)


def _has_cards(tree: Tree) -> bool:
    from jetgauge.sources.drm.card import find_cards

    return bool(find_cards(tree))


def _drm(root: Path, nvml: Feed | None, energy: Energy) -> Source:
    """Its GPUs are numbered after the highest index that NVML has ever given."""
    from jetgauge.sources.drm import DrmSource

    first, deadline = 0, time.monotonic() + _NVML_START_SECONDS

    def first_index() -> int:
        nonlocal first
        if nvml and nvml.tried.wait(max(deadline - time.monotonic(), 0)):
            reading = nvml.reading(time.monotonic())
            first = max([first, *(int(index) + 1 for index in (reading.gpus if reading else ()))])
        return first

    return DrmSource(root, first_index, lets_sleep=_lets_sleep(energy))


def _remote(address: str) -> RemoteSource:
    from jetgauge.sources.remote import RemoteSource

    return RemoteSource(address)
