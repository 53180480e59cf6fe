"""A stand-in for libnvidia-ml, under the real pynvml: its C calls, answered from dictionaries.

The H100's figures are of the size that one gives. A key that a card lacks is NOT_SUPPORTED.
"""

import ctypes
import sys
import time
from collections import Counter

import pynvml

GIB = 1 << 30
COUNTED_WATTS = 300


def h100(**changes):
    return {
        "Name": b"NVIDIA H100 80GB HBM3",
        "UtilizationRates": {"gpu": 87, "memory": 31},
        "MemoryInfo": {"total": 80 * GIB, "used": 4 * GIB},
        "MemoryInfo_v2": {"total": 80 * GIB, "used": 3 * GIB, "reserved": GIB},
        "ClockInfo": {pynvml.NVML_CLOCK_SM: 1350, pynvml.NVML_CLOCK_MEM: 2619},
        "MaxClockInfo": {pynvml.NVML_CLOCK_SM: 1980, pynvml.NVML_CLOCK_MEM: 2619},
        "Temperature": {pynvml.NVML_TEMPERATURE_GPU: 55},
        "TemperatureThreshold": {0: 92, 1: 89, 3: 87},
        "PowerUsage": 698_250,
        "EnforcedPowerLimit": 700_000,
        "TotalEnergyConsumption": 5_000_250,
        "CurrentClocksEventReasons": 0x4,
        "ComputeRunningProcesses_v3": {},
        "GraphicsRunningProcesses_v3": {},
        "gpm": {2: 95.0, 5: 91.0, 12: 2.5, 10: 30.0},
        **changes,
    }


def counting():
    """Its energy counter steps ten times a second, and its power figure still shows idle."""
    return h100(
        PowerUsage=70_000, TotalEnergyConsumption=lambda: int(time.monotonic() * 10) * COUNTED_WATTS * 100
    )


def thor(**changes):
    return {"Name": b"NVIDIA Thor", "UtilizationRates": {"gpu": 40, "memory": 0}, **changes}


def orin(**changes):
    return {"Name": b"Orin (nvgpu)", **changes}


class Library:
    def __init__(self, cards):
        self.cards, self.init_result, self.calls = cards, 0, Counter()

    def __getattr__(self, name):
        def call(*arguments):
            self.calls[name] += 1
            values = [getattr(argument, "_obj", argument) for argument in arguments]  # undo byref
            own = getattr(type(self), f"_{name}", None)
            return (own(self, *values) if own else self._query(name, *values)) or 0

        return call

    def _card(self, handle):
        return self.cards[ctypes.cast(handle, ctypes.c_void_p).value - 1]

    def _nvmlInitWithFlags(self, _):  # noqa: N802 - the C names
        return self.init_result

    def _nvmlDeviceGetCount_v2(self, count):  # noqa: N802
        count.value = len(self.cards)

    def _nvmlDeviceGetHandleByIndex_v2(self, index, handle):  # noqa: N802
        ctypes.c_void_p.from_buffer(handle).value = index.value + 1

    def _nvmlGpmQueryDeviceSupport(self, handle, support):  # noqa: N802
        support.isSupportedDevice = "gpm" in self._card(handle)

    def _nvmlGpmSampleGet(self, handle, _):  # noqa: N802
        self.sampled = self._card(handle)

    def _nvmlGpmMetricsGet(self, query):  # noqa: N802
        for slot in query.metrics[: query.numMetrics]:
            slot.value = self.sampled["gpm"].get(slot.metricId, 0)
            slot.nvmlReturn = 0 if slot.metricId in self.sampled["gpm"] else pynvml.NVML_ERROR_NOT_SUPPORTED

    def _query(self, name, *arguments):
        if not name.startswith("nvmlDeviceGet"):  # shutdown, and GPM's alloc and free
            return 0
        handle, *rest = arguments
        card, key = self._card(handle), name[len("nvmlDeviceGet") :]
        if "error" in card or key not in card:
            return card.get("error", pynvml.NVML_ERROR_NOT_SUPPORTED)
        answer = card[key]() if callable(card[key]) else card[key]
        if key == "ProcessUtilization":
            return _list_samples(answer, *rest)
        if "Processes" in key:
            return _list_processes(answer, *rest)
        if isinstance(rest[0], ctypes.Structure):
            for field, value in answer.items():
                setattr(rest[0], field, value)
        elif isinstance(answer, dict):
            rest[1].value = answer[rest[0].value]
        else:
            rest[0].value = answer
        return 0


def _list_processes(sizes, count, entries):
    count.value = len(sizes)
    if sizes and entries is None:
        return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
    for entry, (pid, size) in zip(entries or (), sizes.items()):
        entry.pid, entry.usedGpuMemory = pid, size
    return 0


def _list_samples(percents, samples, count, since):
    """One for each process that has worked. As some drivers do, it adds empty ones."""
    if not percents or since.value > time.time() * 1e6:
        return pynvml.NVML_ERROR_NOT_FOUND
    count.value = len(percents) + 2
    if samples is None:
        return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
    for sample, (pid, percent) in zip(samples, percents.items()):
        sample.pid, sample.smUtil, sample.timeStamp = pid, percent, since.value + 1
    return 0


def install(cards, set_attribute=setattr):
    """Make this process find the stand-in. In a test, pass monkeypatch.setattr."""
    library, load = Library(cards), ctypes.CDLL
    set_attribute(pynvml, "nvmlLib", library)
    set_attribute(pynvml, "_nvmlGetFunctionPointer_cache", {})
    set_attribute(
        ctypes, "CDLL", lambda name, *a, **k: library if "nvidia-ml" in str(name) else load(name, *a, **k)
    )
    return library


def program(*kinds):
    """The command line of a jetgauge whose machine has these cards, such as "h100", "h100"."""
    return [sys.executable, __file__, ",".join(kinds)]


if __name__ == "__main__":
    sys.path.pop(0)  # this folder's module names would hide installed packages
    from jetgauge.cli.main import main

    install(
        [
            {"h100": h100, "thor": thor, "orin": orin, "counting": counting}[kind]()
            for kind in sys.argv.pop(1).split(",")
        ]
    )
    main()
