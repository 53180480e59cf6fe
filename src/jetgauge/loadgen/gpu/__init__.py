"""Getting a profile's workloads ready on the GPU, within a memory budget."""

from __future__ import annotations

import importlib
import threading
from contextlib import contextmanager
from typing import Iterator, Sequence

import psutil

from jetgauge.loadgen.catalog import Kind
from jetgauge.loadgen.gpu.cuda import Device
from jetgauge.loadgen.gpu.workload import Workload
from jetgauge.loadgen.pacer import Pacer, WorkPacer
from jetgauge.loadgen.profile import Phase
from jetgauge.loadgen.result import LoadAbortedError
from jetgauge.loadgen.safety import MIB, memory_budget, reserve_bytes
from jetgauge.support.errors import JetgaugeError

__all__ = ["Device", "Session", "open_session"]


class Session:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.workloads: dict[Kind, Workload] = {}

    def drive(self, phase: Phase) -> Pacer:
        pacer = WorkPacer if phase.watts and self.device.integrated else Pacer
        return pacer(self.workloads[phase.kind])

    def prepare(self, kinds: Sequence[Kind], memory_percent: float, stop: threading.Event) -> None:
        device = self.device
        for kind in kinds:
            if device.capability < kind.capability:
                raise JetgaugeError(
                    f"{kind.name} needs a GPU of compute capability {kind.capability / 10}, and "
                    f"{device.name} has {device.capability / 10}.",
                    "Choose another, such as matmul-fp16.",
                )
        classes = {kind: _class_of(kind) for kind in sorted(kinds, key=lambda kind: kind.name == "fill")}
        self._budget(memory_percent)  # CUDA and cuBLAS take hundreds of MiB themselves
        if any(each.uses_blas for each in classes.values()):
            device.load_blas()
        device.kernel("compare")
        budget = self._budget(memory_percent)
        for done, (kind, workload_class) in enumerate(classes.items()):  # fill is last, and takes the rest
            if stop.is_set():
                return
            share = max(0, budget - device.allocated_bytes) // (len(classes) - done)
            self.workloads[kind] = workload_class(device, kind, share)
            self.workloads[kind].prepare()

    def _budget(self, percent: float) -> int:
        if self.device.integrated:  # where CUDA's figure counts the page cache as taken
            system = psutil.virtual_memory()
            available, total = system.available, system.total
        else:
            available, total = self.device.memory()
        if available <= reserve_bytes(total):
            raise JetgaugeError(
                f"Only {available // MIB} MiB of memory is available, and {reserve_bytes(total) // MIB} MiB "
                "must stay free.",
                "Close other programs.",
            )
        return memory_budget(available, total, percent)


@contextmanager
def open_session(
    kinds: Sequence[Kind], memory_percent: float, stop: threading.Event | None, device: Device | None = None
) -> Iterator[Session]:
    session = Session(device or Device())
    try:
        try:
            session.prepare(kinds, memory_percent, stop or threading.Event())
        except (RuntimeError, LoadAbortedError) as error:
            raise JetgaugeError(f"{session.device.name} failed before the load began: {error}") from error
        yield session
    finally:
        session.device.close()


def _class_of(kind: Kind) -> type[Workload]:
    module, _, name = str(kind.code).partition(":")
    found: type[Workload] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return found
