"""Power rails, from the INA3221 and INA238 monitors, and over-current alarms."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from jetgauge.model.modules import board_watts
from jetgauge.model.reading import Rail, Reading
from jetgauge.sources.kernel.subsystem import Subsystem, hwmon_devices
from jetgauge.sources.tree import parse_integer

_IIO_DRIVER = "/sys/bus/i2c/drivers/ina3221x"  # JetPack 4
_MILLIVOLTS = (0, 100_000, 1000)
_MILLIAMPERES = (-100, 100_000, 1000)  # an unloaded shunt may read a step or two below zero
_MAX_WATTS = 1000


class _Channel(NamedTuple):
    name: str
    volts_file: str
    amperes_file: str
    limit_file: str | None
    watts_file: str | None = None
    per_watt: int = 1
    lag_seconds: float | None = None


def _parse_limit(text: str) -> float | None:
    return parse_integer(text.partition(" ")[0], 1, 100_000, 1000)  # JetPack 4 writes "8190 ma"


class Power(Subsystem):
    def discover(self) -> None:
        monitors = hwmon_devices(self.tree)
        channels: dict[str, tuple[_Channel, float | None]] = {}
        for channel in (*self._hwmon_channels(monitors), *self._iio_channels()):
            if channel.name and channel.name != "NC":  # not connected
                amperes = self.tree.constant(channel.limit_file, _parse_limit) if channel.limit_file else None
                channels.setdefault(channel.name, (channel, amperes))
        self._channels = list(channels.values())
        self._alarms = {
            alarm: f"{folder}/{alarm}_event_cnt"
            for folder, driver in monitors
            if driver == "soctherm_oc"
            for alarm in ("oc1", "oc2", "oc3")
        }

    def read(self, reading: Reading) -> None:
        for channel, critical_amperes in self._channels:
            rail = self._read_rail(channel)
            if rail != Rail():
                rail.critical_amperes, rail.lag_seconds = critical_amperes, channel.lag_seconds
                reading.rails[channel.name] = rail
        watts_by_rail = {name: rail.watts for name, rail in reading.rails.items()}
        reading.board_power_watts = board_watts(watts_by_rail, reading.board.compatible)
        reading.overcurrent_events = self.slowly(self._read_alarms)  # each read is a call to the firmware

    def _read_alarms(self) -> dict[str, int]:
        counts = {alarm: self.tree.number(path, 0, 2**53) for alarm, path in self._alarms.items()}
        return {alarm: int(count) for alarm, count in counts.items() if count is not None}

    def _read_rail(self, channel: _Channel) -> Rail:
        number = self.tree.number
        volts, amperes = (
            number(channel.volts_file, *_MILLIVOLTS),
            number(channel.amperes_file, *_MILLIAMPERES),
        )
        if amperes is not None:
            amperes = max(amperes, 0.0)
        watts = None
        if channel.watts_file:
            watts = number(channel.watts_file, 0, _MAX_WATTS * channel.per_watt, channel.per_watt)
        if watts is None and volts is not None and amperes is not None:
            watts = round(volts * amperes, 6)
        return Rail(watts, volts, amperes)

    def _hwmon_channels(self, monitors: list[tuple[str, str | None]]) -> Iterator[_Channel]:
        for folder, driver in monitors:
            if driver == "ina3221":
                # Its average is a recursive filter, so what the driver calls an interval is a time constant.
                lag_seconds = self.tree.constant_number(f"{folder}/update_interval", 1, 60_000, 1000)
                for n in (1, 2, 3):  # the higher numbers are shunt voltages and their sum
                    yield _Channel(
                        self.tree.label(f"{folder}/in{n}_label"),
                        f"{folder}/in{n}_input",
                        f"{folder}/curr{n}_input",
                        f"{folder}/curr{n}_crit",
                        lag_seconds=lag_seconds,
                    )
            elif driver == "ina238":  # the input of Thor's carrier board
                yield _Channel(
                    "VIN",
                    f"{folder}/in1_input",
                    f"{folder}/curr1_input",
                    None,
                    f"{folder}/power1_input",
                    10**6,
                )

    def _iio_channels(self) -> Iterator[_Channel]:
        for address in sorted(self.tree.names(_IIO_DRIVER)):
            for folder in self.tree.numbered(f"{_IIO_DRIVER}/{address}", "iio:device"):
                for n in (0, 1, 2):
                    yield _Channel(
                        self.tree.label(f"{folder}/rail_name_{n}"),
                        f"{folder}/in_voltage{n}_input",
                        f"{folder}/in_current{n}_input",
                        f"{folder}/crit_current_limit_{n}",
                        f"{folder}/in_power{n}_input",
                        1000,
                    )
