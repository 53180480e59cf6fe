"""From the value of --source to the sources that are read, best first."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path
from typing import Callable, Mapping

from jetgauge.model.reading import Reading
from jetgauge.sampling.feed import Feed
from jetgauge.sources.kernel import KernelSource
from jetgauge.sources.kernel.gpu import CLIENTS, THOR, find_soc
from jetgauge.sources.kernel.identity import read_compatible
from jetgauge.sources.source import Source, SourceAbsentError
from jetgauge.sources.tree import open_tree
from jetgauge.support.errors import JetgaugeError

EXPORTER_VARIABLE = "JETGAUGE_EXPORTER"
_LOCAL_EXPORTER = "http://127.0.0.1:9810"
_NAMES = ("auto", "kernel", "jtop", "nvml")


def is_url(source: str) -> bool:
    return ":" in source


def choose_feeds(source: str, root: Path, interval_seconds: float, *, use_exporter: bool) -> list[Feed]:
    if is_url(source):
        return [Feed("exporter", _remote(source))]
    name = source.strip().lower()
    if name not in _NAMES:
        raise JetgaugeError(
            f"{source!r} is not a source. Use {', '.join(_NAMES)}, or an exporter's URL such as http://jetson:9810."
        )
    if name == "kernel" or (name == "auto" and not root.is_dir()):
        return [Feed("kernel", KernelSource(root))]
    if not root.is_dir():
        raise JetgaugeError(f"A capture such as {root} holds kernel files only. Leave out --source {name}.")
    if name == "auto":
        return _every_source(root, use_exporter=use_exporter)
    return [Feed(name, _jtop(root, interval_seconds) if name == "jtop" else _nvml(root))]


def _every_source(root: Path, *, use_exporter: bool) -> list[Feed]:
    with closing(open_tree(root)) as tree:
        soc, compatible = find_soc(tree), read_compatible(tree)
        reads_all_that_jtop_does = soc and soc < THOR and tree.text(CLIENTS)  # which takes root

    def is_this_gpu(reading: Reading) -> bool:
        return not soc or all(gpu.integrated is not False for gpu in reading.gpus.values())

    def is_this_board(reading: Reading) -> bool:  # the port may hold a demo, or a tunnel to another board
        theirs = reading.board.compatible
        return not reading.board.simulated and (not compatible or not theirs or theirs == compatible)

    optional: dict[str, Source] = {}
    if not soc or soc >= THOR:  # on earlier Jetsons NVML reports success, with zeros
        optional["nvml"] = _Only(_nvml(root), is_this_gpu)
    # A client wakes the service, which then starts programs and takes a lock of CUDA's every second.
    # A container has its socket only if that was asked for.
    if not reads_all_that_jtop_does or os.environ.get("JETGAUGE_IN_CONTAINER"):
        optional["jtop"] = _jtop(root, 1.0)  # any faster, and the service's reads would keep the GPU awake
    address = os.environ.get(EXPORTER_VARIABLE) or (_LOCAL_EXPORTER if soc else None)
    if use_exporter and address and root.resolve() == Path("/"):
        optional["exporter"] = _Only(_remote(address), is_this_board, quiet=True)
    return [
        Feed("kernel", KernelSource(root)),
        *(Feed(name, source, optional=True) for name, source in optional.items()),
    ]


class _Only(Source):
    """A source that counts as absent unless it describes this machine, and if `quiet`, when it fails."""

    def __init__(self, source: Source, fits: Callable[[Reading], bool], *, quiet: bool = False) -> None:
        self._source, self._fits, self._quiet = source, fits, quiet

    def read(self) -> Reading:
        try:
            reading = self._source.read()
        except JetgaugeError as error:
            if self._quiet:
                raise SourceAbsentError(str(error)) from error
            raise
        if not self._fits(reading):
            raise SourceAbsentError("It describes another machine.")
        self.samples_load = self._source.samples_load
        return reading

    def read_load(self) -> Mapping[str, float | None]:
        return self._source.read_load()

    def close(self) -> None:
        self._source.close()


def _jtop(root: Path, interval_seconds: float) -> Source:
    from jetgauge.sources.jtop import JtopSource

    return JtopSource(root, interval_seconds)


def _nvml(root: Path) -> Source:
    from jetgauge.sources.nvml import NvmlSource

    return NvmlSource(root)


def _remote(address: str) -> Source:
    from jetgauge.sources.remote import RemoteSource

    return RemoteSource(address if "://" in address else f"http://{address}")
