"""The `nvml` source: Thor and NVIDIA's cards, through their management library."""

from __future__ import annotations

import ctypes
import math
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from jetgauge.model.reading import Process, Reading
from jetgauge.sources.processes import ProcessTable
from jetgauge.sources.source import SLOW_SECONDS, Energy, Source, SourceAbsentError, SourceError
from jetgauge.sources.tree import open_tree

if TYPE_CHECKING:
    from jetgauge.sources.nvml.device import NvmlGpu

_NO_LIBRARY = (
    "NVML (libnvidia-ml.so.1) is not installed.",
    "It comes with NVIDIA's driver; a container needs NVIDIA's runtime. "
    "Before Thor, Jetsons use `--source kernel`.",
)
_ORIN = "NVML lists this Jetson's GPU but has no figures for it.", "Use `--source kernel` or `auto`."


class NvmlSource(Source):
    load_window_seconds = 1 / 6  # the shortest: it is up to 1 s on some cards

    def __init__(self, root: Path, *, energy: Energy = Energy.COUNTED, sparing: bool = False) -> None:
        """If `sparing`, what is costly or moves slowly is asked for less often."""
        self._energy, self._sparing = energy, sparing
        self._tree = open_tree(root)
        self._table = ProcessTable(self._tree)
        self._devices: list[NvmlGpu] = []
        self._lock = threading.Lock()  # so that read_load uses no handle after the shutdown
        self._started = False
        self._is_orin = False
        self._has_answered = False
        self._processes: list[Process] = []
        self._listed_at = -math.inf

    def read(self) -> Reading:
        if not self._devices:
            self._connect()
        reading, now = Reading(), time.monotonic()
        in_full = not self._sparing or now - self._listed_at >= SLOW_SECONDS
        for device in self._devices:
            device.add_to(reading, in_full=in_full)
        if not reading.gpus:
            self.close()  # handles do not outlive a reloaded driver
            raise SourceError(
                "No GPU answers through NVML.", "Check it with `nvidia-smi`; it may need a reboot."
            )
        self._has_answered = True
        if in_full:
            self._tree.refresh()  # forget the processes that have ended
            self._processes, self._listed_at = self._table.describe(reading.processes), now
        reading.processes = [each for each in self._processes if each.gpu in reading.gpus]
        return reading

    def read_load(self) -> dict[str, float | None]:
        with self._lock:
            return {device.index: device.load() for device in self._devices}

    def close(self) -> None:
        with self._lock:
            devices, self._devices = self._devices, []
        self._listed_at = -math.inf
        for device in devices:
            device.close()
        if self._started:
            import pynvml

            from jetgauge.sources.nvml.device import ask

            self._started = False
            ask(pynvml.nvmlShutdown)

    def _connect(self) -> None:
        if self._is_orin:  # starting NVML again and again would keep its GPU awake
            raise SourceAbsentError(*_ORIN)
        try:
            ctypes.CDLL("libnvidia-ml.so.1")  # most Jetsons are spared the bindings' 2.5 MiB
        except OSError as error:
            raise SourceAbsentError(*_NO_LIBRARY) from error
        import pynvml

        from jetgauge.sources.nvml.device import NvmlGpu, ask

        try:
            pynvml.nvmlInit()
            self._started = True
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self.close()
            absent = error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED and not self._has_answered
            raise (SourceAbsentError if absent else SourceError)(
                f"NVML does not start: {str(error).rstrip('.')}.",
                "Check the driver with `nvidia-smi`; after a driver update, reboot.",
            ) from error
        handles = {str(index): ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)}
        handles = {index: handle for index, handle in handles.items() if handle is not None}
        # Under the nvgpu driver, a call that does not fail may still give zeros and made-up process ids.
        self._devices = [
            NvmlGpu(index, handle, self._tree, energy=self._energy, sparing=self._sparing)
            for index, handle in handles.items()
            if "nvgpu" not in (ask(pynvml.nvmlDeviceGetName, handle) or "")
        ]
        if handles and not self._devices:
            self._is_orin = True
            self.close()
            raise SourceAbsentError(*_ORIN)
