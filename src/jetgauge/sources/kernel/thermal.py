"""Temperatures, the points at which the board slows down or stops, whether it is slowed now, and its fans."""

from __future__ import annotations

import re
from itertools import zip_longest

from jetgauge.model.modules import sensor_name
from jetgauge.model.reading import Fan, Reading, Temperature
from jetgauge.sources.kernel.subsystem import Subsystem, hwmon_devices
from jetgauge.sources.tree import parse_label

_THERMAL = "/sys/class/thermal"
_MILLIDEGREES = (-60_000, 150_000, 1000)  # a powered-down zone reads -256 C up to JetPack 5
_LOWERS_A_CLOCK = re.compile("cpufreq|devfreq|balanced|heavy")  # fans and alerts are cooling devices too
_HOT_SURFACE_CELSIUS = 70
_TRIP_FILE = re.compile(r"trip_point_(\d+)_type")
_BINDING_FILE = re.compile(r"(cdev\d+)_trip_point")

_JETPACK_4_FAN = "/sys/devices/pwm-fan"


class Thermal(Subsystem):
    def discover(self) -> None:
        tree = self.tree
        zones: dict[str, tuple[str, float | None, float | None]] = {}
        for folder in tree.numbered(_THERMAL, "thermal_zone"):
            name = sensor_name(tree.label(f"{folder}/type"))
            if name and name != "pmic":  # the PMIC zone is a constant, not a measurement
                zones.setdefault(name, (f"{folder}/temp", *self._trip_points(folder)))
        throttles = {throttle for _, throttle, _ in zones.values() if throttle}
        if (
            "tj" in zones and len(throttles) == 1
        ):  # the highest of the others, but only the fan is bound to it
            path, _, critical = zones["tj"]
            zones["tj"] = (path, throttles.pop(), critical)
        coolers = {}
        for folder in tree.numbered(_THERMAL, "cooling_device"):
            kind = tree.label(f"{folder}/type")
            if _LOWERS_A_CLOCK.search(kind):
                coolers[kind] = f"{folder}/cur_state"
        self._zones, self._coolers = zones, coolers

    def read(self, reading: Reading) -> None:
        for name, (path, throttle, critical) in self._zones.items():
            celsius = self.tree.number(path, *_MILLIDEGREES)
            if celsius is not None:
                reading.temperatures[name] = Temperature(celsius, throttle, critical)
        for kind, path in self._coolers.items():
            state = self.tree.number(path, 0, 10_000)
            if state is not None:
                reading.thermal_throttled[kind] = state > 0

    def _trip_points(self, zone: str) -> tuple[float | None, float | None]:
        """Where throttling starts, and where the board shuts down. Lower trips only run the fan or warn."""
        tree = self.tree
        names = " ".join(tree.names(zone))
        trips = {}
        for number in _TRIP_FILE.findall(names):
            celsius = tree.constant_number(f"{zone}/trip_point_{number}_temp", *_MILLIDEGREES)
            if celsius is not None:
                trips[number] = (tree.constant(f"{zone}/trip_point_{number}_type", parse_label), celsius)
        bindings = _BINDING_FILE.findall(names)
        if bindings:
            slowing = [
                tree.constant(f"{zone}/{device}_trip_point", parse_label)
                for device in bindings
                if _LOWERS_A_CLOCK.search(tree.constant(f"{zone}/{device}/type", parse_label) or "")
            ]
            throttles = [celsius for number, (_, celsius) in trips.items() if number in slowing]
        else:
            passive = [celsius for kind, celsius in trips.values() if kind == "passive"]
            throttles = [celsius for celsius in passive if celsius > _HOT_SURFACE_CELSIUS]
        criticals = [celsius for kind, celsius in trips.values() if kind == "critical"]
        return min(throttles, default=None), min(criticals, default=None)


class Fans(Subsystem):
    def discover(self) -> None:
        tree = self.tree
        monitors = hwmon_devices(tree)
        fans = [folder for folder, driver in monitors if driver == "pwmfan"]
        tachometers = [f"{folder}/rpm" for folder, driver in monitors if driver == "pwm_tach"]
        files: list[tuple[str | None, str | None]] = [
            (fan and f"{fan}/pwm1", tachometer or f"{fan}/fan1_input")
            for fan, tachometer in zip_longest(fans, tachometers)
        ]
        if not fans and "target_pwm" in tree.names(_JETPACK_4_FAN):
            measuring = tree.text(f"{_JETPACK_4_FAN}/tach_enable") != "0"  # otherwise the speed reads 0
            speed = next(iter(tachometers), f"{_JETPACK_4_FAN}/rpm_measured" if measuring else None)
            files = [(f"{_JETPACK_4_FAN}/target_pwm", speed)]
        self._files = {f"pwmfan{index or ''}": pair for index, pair in enumerate(files)}

    def read(self, reading: Reading) -> None:
        reading.fans = self.slowly(self._read_fans)

    def _read_fans(self) -> dict[str, Fan]:
        fans = {}
        for name, (pwm_file, rpm_file) in self._files.items():
            fan = Fan(
                pwm_ratio=self.tree.number(pwm_file, 0, 255, per_unit=255) if pwm_file else None,
                rpm=self.tree.number(rpm_file, 0, 50_000) if rpm_file else None,
            )
            if fan != Fan():
                fans[name] = fan
        return fans
