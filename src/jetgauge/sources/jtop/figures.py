"""jtop's samples as readings, without the figures that jtop gets wrong. Any key may be missing."""

from __future__ import annotations

from collections import Counter
from itertools import zip_longest
from typing import Any, Mapping

from jetgauge.model.modules import board_watts, identify, sensor_name
from jetgauge.model.reading import (
    Board,
    Clock,
    Cpu,
    Engine,
    Fan,
    Gpu,
    Memory,
    Process,
    Rail,
    Reading,
    Temperature,
)
from jetgauge.sources.processes import ProcessTable
from jetgauge.sources.tree import Tree

Table = Mapping[str, Any]
_GPU = "0"


class Translator:
    """Serves one connection, since some figures can be judged only by the samples before them."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._table = tree, ProcessTable(tree)
        self._cores_online: list[bool] | None = None
        self._cores_changed_at = 0.0
        self._nvml_has_answered = False

    def reading(self, sample: Table) -> Reading:
        board = _board(sample)
        rails = _rails(sample.get("power", {}))
        reading = Reading(
            board=board,
            cpus=self._cpus(sample),
            memory=_memory(sample.get("memory", {}), board.l4t),
            temperatures=_temperatures(sample.get("temperature", {})),
            rails=rails,
            # Not jtop's total, which on AGX Orin counts one rail twice.
            board_power_watts=board_watts({name: rail.watts for name, rail in rails.items()}),
            fans=_fans(sample.get("fan", {})),
            engines=_engines(sample.get("engine", {}), sample.get("version", "")),
            processes=self._processes(sample.get("processes", [])),
        )
        for gpu in list(sample.get("gpu", {}).values())[:1]:
            self._add_gpu(reading, gpu, sample)
        return reading

    def _add_gpu(self, reading: Reading, gpu: Table, sample: Table) -> None:
        status, freq = gpu.get("status", {}), gpu.get("freq", {})
        load = _within(status.get("load"), 0, 100, 100)
        memory_bytes = _bytes(sample.get("memory", {}).get("RAM", {}).get("shared")) or None  # 0 if unread
        if gpu.get("power_control") == "nvml":  # Thor
            self._nvml_has_answered |= bool(load)
            load = load if self._nvml_has_answered else None  # jtop reports a failed call as 0
            memory_bytes = sum(process.gpu_memory_bytes for process in reading.processes) or None
            # kHz from devfreq, or MHz from NVML, which also upsets jtop's test for pinned clocks.
            freq = {key: value * 1000 if _within(value, 1, 10_000) else value for key, value in freq.items()}
        else:
            reading.board.clocks_pinned = sample.get("jetson_clocks")
        reading.gpus[_GPU] = Gpu(
            integrated=True,
            utilization_ratio=load,
            clock=_clock(freq),
            railgate_allowed=status.get("railgate"),
            memory_used_bytes=memory_bytes,
        )

    def _cpus(self, sample: Table) -> dict[str, Cpu]:
        cores = sample.get("cpu", {}).get("cpu", [])
        online = [core.get("online") for core in cores]
        if online != self._cores_online:
            self._cores_online, self._cores_changed_at = online, sample["uptime"]
        # In its first sample, and when a core goes on or off, jtop gives the means since boot.
        recent = sample["uptime"] > self._cores_changed_at
        cpus = {}
        for number, core in enumerate(cores):
            cpu = cpus[str(number)] = Cpu(online=core.get("online"))
            if cpu.online:
                cpu.clock = _clock(core.get("freq", {}))
                cpu.clock.top_hertz = _hertz(core.get("info_freq", {}).get("max"))
                # Not 100 less `idle`, which would count waiting for a disk as work.
                busy = sum(core.get(state, 0) for state in ("user", "nice", "system"))
                if recent and (busy or core.get("idle")):  # all are 0 if no time has passed
                    cpu.utilization_ratio = _within(round(busy, 2), 0, 100, 100)
        return cpus

    def _processes(self, rows: list[list[Any]]) -> list[Process]:
        kibibytes: Counter[int] = Counter()
        names = {}
        for pid, *_, size, name in filter(None, rows):  # 4.3 gives an empty row for a process that has ended
            kibibytes[pid] += size
            names[pid] = name.rpartition("/")[2]
        self._tree.refresh()
        return self._table.describe(
            Process(pid, names[pid], _GPU, size * 1024) for pid, size in kibibytes.items() if size
        )


def _within(value: Any, low: float, high: float, per_unit: float = 1) -> float | None:
    """The number in base units. One out of range is a marker, such as -256 C or a clock of 1 kHz."""
    return round(value / per_unit, 6) if isinstance(value, (int, float)) and low <= value <= high else None


def _hertz(kilohertz: Any) -> float | None:
    return _within(kilohertz, 10**3, 10**7, 1e-3)


def _bytes(kibibytes: int | None) -> int | None:
    return None if kibibytes is None else kibibytes * 1024


def _clock(freq: Table) -> Clock:
    return Clock(_hertz(freq.get("cur")), _hertz(freq.get("min")), _hertz(freq.get("max")))


def _board(sample: Table) -> Board:
    hardware = sample.get("board", {}).get("hardware", {})  # it also holds the serial number
    module = identify([hardware.get("P-Number", "")])
    return Board(
        model=hardware.get("Model") or None,
        module=module.name if module else None,
        l4t=hardware.get("L4T") or None,
        power_mode=sample.get("nvpmodel"),
        tegra=True,
    )


def _memory(tables: Table, l4t: str | None) -> Memory:
    """The memory controller's load is left out: jtop rounds it down to 0, or scales it wrongly."""
    ram, swap, emc = (tables.get(name, {}) for name in ("RAM", "SWAP", "EMC"))
    memory = Memory(clock=_clock(emc))
    # From L4T 36 on, jtop misses the power mode's cap, unless devfreq governs the clock.
    if "governor" not in emc and not (l4t and l4t < "36"):
        memory.clock.max_hertz = None
    if ram.get("tot"):
        memory.total_bytes, memory.used_bytes = _bytes(ram["tot"]), _bytes(ram.get("used"))
        if {"free", "buffers", "used"} <= ram.keys():  # jtop's `cached` includes kernel caches
            memory.cached_bytes = _bytes(ram["tot"] - ram["free"] - ram["buffers"] - ram["used"])
    memory.swap_total_bytes, memory.swap_used_bytes = _bytes(swap.get("tot")), _bytes(swap.get("used"))
    return memory


def _temperatures(sensors: Table) -> dict[str, Temperature]:
    return {
        sensor_name(name).replace(" ", "_"): Temperature(celsius, None, _within(sensor.get("crit"), 1, 150))
        for name, sensor in sensors.items()
        if (celsius := _within(sensor.get("temp"), -60, 150)) is not None
    }


def _rails(power: Table) -> dict[str, Rail]:
    rails, total = dict(power.get("rail", {})), power.get("tot", {})
    if "name" in total:  # jtop moves the input rail here
        rails[total["name"]] = total
    return {
        name: Rail(
            watts=_within(rail.get("power"), 0, 10**6, 1000),
            volts=_within(rail.get("volt"), 0, 10**5, 1000),
            amperes=_within(rail.get("curr"), 0, 10**5, 1000),
            critical_amperes=_within(rail.get("crit"), 1, 10**5, 1000),
        )
        for name, rail in rails.items()
        if rail.get("online", True)
    }


def _fans(controllers: Table) -> dict[str, Fan]:
    fans: dict[str, Fan] = {}
    for driver, controller in controllers.items():
        for percent, rpm in zip_longest(controller.get("speed", ()), controller.get("rpm", ())):
            lowest_rpm = 0 if driver == "pwmfan" else 1  # JetPack 4 reads 0 with the tachometer off
            fans[f"pwmfan{len(fans) or ''}"] = Fan(
                _within(percent, 0, 100, 100), _within(rpm, lowest_rpm, 50_000)
            )
    return fans


def _engines(groups: Table, version: str) -> dict[str, Engine]:
    # Each version can be believed one way only. 4.3 calls a clock with two users off, and
    # 7.2 calls every clock with a rate on, though a stopped clock keeps its rate.
    credible = version.startswith("4.")
    engines = {}
    for group in groups.values():
        for name, status in group.items():
            engine = Engine(utilization_ratio=_within(status.get("load"), 0, 100, 100))
            if status.get("online") is credible:
                engine.active, engine.hertz = credible, _hertz(status.get("cur")) if credible else None
            if engine != Engine():
                engines[name.lower()] = engine
    return engines
