"""The video, vision and deep-learning engines beside the GPU. Their files are in debugfs, for root."""

from __future__ import annotations

import re

from jetgauge.model.reading import Engine, Reading
from jetgauge.sources.kernel.subsystem import MAX_HERTZ, MIN_HERTZ, Subsystem

_CLOCKS = "/sys/kernel/debug/clk"
_MONITORS = ("/sys/kernel/debug/tegra-host1x/actmon", "/sys/kernel/debug/tegra-host1x.0/actmon")
_ENGINE = re.compile(r"ape|se|cvnas|(?:nvenc|msenc|nvdec|nvjpg|vic|ofa)\d*|(?:dla|pva)\d\w*")


class Engines(Subsystem):
    def discover(self) -> None:
        tree = self.tree
        self._clocks = {name: f"{_CLOCKS}/{name}" for name in filter(_ENGINE.fullmatch, tree.names(_CLOCKS))}
        self._usage_files = {
            name: f"{folder}/{name}/module0/usage" for folder in _MONITORS for name in tree.names(folder)
        }
        self._names = sorted({*self._clocks, *self._usage_files})

    def read(self, reading: Reading) -> None:
        reading.engines = self.slowly(self._read_engines)

    def _read_engines(self) -> dict[str, Engine]:
        number, engines = self.tree.number, {}
        for name in self._names:
            engine = Engine()
            if clock := self._clocks.get(name):
                users = number(f"{clock}/clk_enable_count", 0, 10_000)
                engine.active = None if users is None else users > 0
            if engine.active:  # the rate of a stopped clock is merely its last setting
                engine.hertz = number(f"{clock}/clk_rate", MIN_HERTZ, MAX_HERTZ)
            if name in self._usage_files:
                stopped = engine.active is False
                engine.utilization_ratio = 0.0 if stopped else number(self._usage_files[name], 0, 1000, 1000)
            if engine != Engine():
                engines[name] = engine
        return engines
