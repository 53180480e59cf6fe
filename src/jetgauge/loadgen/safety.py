"""The limits that keep a load from harming a board: memory and temperature."""

from __future__ import annotations

import math

from msgspec.structs import replace

from jetgauge.loadgen.result import LOW_MEMORY, NO_TEMPERATURE, TOO_HOT, LoadAbortedError
from jetgauge.model.reading import Reading

MIB = 1 << 20
MARGIN_CELSIUS = 3.0  # under critical, yet above the throttle point, so that throttling can be studied
UNKNOWN_LIMIT_CELSIUS = 95.0
BLIND_SECONDS = 10.0
_LONGEST_LOOK_SECONDS = 2.0


def reserve_bytes(total_bytes: int) -> int:
    """What is left for everything else. Running out of shared memory can hang a board with no OOM kill."""
    return max(256 * MIB, total_bytes // 10)


def memory_budget(available_bytes: int, total_bytes: int, percent: float) -> int:
    return max(0, int((available_bytes - reserve_bytes(total_bytes)) * percent / 100))


def without_other_cards(reading: Reading, gpu: str | None) -> Reading:
    """A hot card must not stop its neighbour's load, nor a working sensor speak for its neighbour's."""
    others = {f"gpu{index}" for index in reading.gpus if gpu not in (None, index)}
    if not others:
        return reading
    own = {name: each for name, each in reading.temperatures.items() if name.partition("_")[0] not in others}
    gpus = {index: each for index, each in reading.gpus.items() if index == gpu}
    return replace(reading, temperatures=own, gpus=gpus)


class Guard:
    """Raises LoadAbortedError when a reading says that the load must stop."""

    def __init__(self, max_celsius: float | None, holds_shared_memory: bool) -> None:
        self._max_celsius = max_celsius
        self._holds_shared_memory = holds_shared_memory
        self.has_seen_a_temperature = False
        self._blind_seconds, self._looked_at = 0.0, -math.inf

    def check(self, reading: Reading, now: float) -> None:
        self._check_temperatures(reading, now)
        available, total = reading.memory.available_bytes, reading.memory.total_bytes
        if (
            self._holds_shared_memory
            and available is not None
            and total
            and available < reserve_bytes(total) / 2
        ):
            raise LoadAbortedError(
                LOW_MEMORY,
                f"Only {available // MIB} MiB of memory was left.",
                "Close other programs, or lower `memory` in the profile.",
            )

    def _check_temperatures(self, reading: Reading, now: float) -> None:
        # Only the time in which we looked counts: a suspended process reads nothing, and loads nothing.
        self._blind_seconds += min(now - self._looked_at, _LONGEST_LOOK_SECONDS)
        self._looked_at = now
        if reading.gpus and all(gpu.rest for gpu in reading.gpus.values()):  # it has no sensors, and no heat
            self._blind_seconds = 0.0
        any_critical = any(sensor.critical_celsius for sensor in reading.temperatures.values())
        for name, sensor in reading.temperatures.items():
            if sensor.celsius is None:
                continue
            self.has_seen_a_temperature, self._blind_seconds = True, 0.0
            limits = [] if self._max_celsius is None else [self._max_celsius]
            if sensor.critical_celsius:
                limits.append(sensor.critical_celsius - MARGIN_CELSIUS)
            elif not any_critical:
                limits.append(UNKNOWN_LIMIT_CELSIUS)
            if limits and sensor.celsius >= min(limits):
                raise LoadAbortedError(
                    TOO_HOT,
                    f"The sensor {name} reached {sensor.celsius:.1f} °C, "
                    f"and the limit is {min(limits):g} °C.",
                    "Check the fan and the heat sink.",
                )
        if self.has_seen_a_temperature and self._blind_seconds > BLIND_SECONDS:
            raise LoadAbortedError(
                NO_TEMPERATURE,
                f"No temperature could be read for {BLIND_SECONDS:g} s.",
                "`jetgauge doctor` says why.",
            )
