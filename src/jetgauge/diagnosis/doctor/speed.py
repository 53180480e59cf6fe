"""Why a board is slower than its module can be. Each cause is reported once, and not again by its effects."""

from __future__ import annotations

from jetgauge.diagnosis.doctor import Finding, UnderLoad
from jetgauge.diagnosis.evidence import BANDWIDTH_BOUND_FROM, SATURATED_FROM
from jetgauge.diagnosis.limits import (
    COOL_IT,
    HELD_DOWN_BELOW,
    LOW_MEMORY_FROM,
)
from jetgauge.model.modules import (
    SUPER_MODE,
    Module,
    fastest_mode,
    is_slower,
    is_thor,
    is_uncapped,
    module_named,
    select_command,
    stated_caps,
)
from jetgauge.model.reading import Gpu, Reading, is_capped

_BOOT_MEMORY_HERTZ = 2133e6  # where an Orin's memory clock starts, and stays without Super or if it is stuck
_FLASH = (
    "Flash the Super configuration from a PC, with the board in recovery mode. That erases it, so back up "
    "first. For the developer kit with an NVMe drive, in JetPack 6.2's Linux_for_Tegra: "
    "`sudo ./tools/kernel_flash/l4t_initrd_flash.sh --external-device nvme0n1p1 "
    '-c tools/kernel_flash/flash_l4t_t234_nvme.xml -p "-c bootloader/generic/cfg/flash_t234_qspi.xml" '
    "--network usb0 jetson-orin-nano-devkit-super internal`. For another carrier, ask its maker first."
)
_FOR_ORIN_NX = (
    "Ask the carrier's maker whether it can supply an Orin NX's Super modes. Some cannot, and flashing is no "
    "fix there. If it can, back up your data, and flash the maker's Super configuration."
)
_FOR_JETPACK_5 = (
    "Flashing this release again is no fix: the Super modes come with JetPack 6.2. If your software runs on "
    "that, and the carrier's maker offers it with Super, back up your data and move to it."
)
_SPARE_THE_SUPPLY = "Use the recommended power supply, unplug USB loads, or choose a lower power mode."
_SPIKES = "oc3"  # unlike the other alarms, it climbs in normal use
_FLASH_AGAIN = "Back up your data, and flash the board with NVIDIA's current release, or the carrier maker's."
_INTEL_CEILINGS = {
    "i915": "/sys/bus/pci/devices/{}/drm/card*/gt_max_freq_mhz",
    "xe": "/sys/bus/pci/devices/{}/tile0/gt0/freq0/max_freq",
}


def speed_findings(reading: Reading, load: UnderLoad | None = None, nvpmodel_conf: str = "") -> list[Finding]:
    board = _Board(reading, load or UnderLoad(), stated_caps(nvpmodel_conf, reading.board.power_mode))
    found = [*board.ceiling_findings(), board.unpinned(), board.overcurrent, board.heat, _low_memory(reading)]
    return [finding for finding in found if finding] + _intel_caps(reading)


def speed_notes(reading: Reading, load: UnderLoad | None = None) -> list[str]:
    """What looks like a fault and is none."""
    count = reading.overcurrent_events.get(_SPIKES)
    if not count or _overcurrent(reading, load or UnderLoad()):
        return []
    return [f"Over-current events since boot: {_SPIKES} {count}. {_about_spikes(reading)}"]


def _about_spikes(reading: Reading) -> str:
    counts = "the GPU's own limit, near 100 W" if is_thor(reading.board) else "brief spikes of current"
    return f"That alarm counts {counts}. It climbs under heavy work, and is no sign of a weak supply."


def _of(hertz: float | None, reference: float | None) -> str:
    return f"{round((hertz or 0) / 1e6, 2):g} of {round((reference or 0) / 1e6, 2):g} MHz"


class _Board:
    def __init__(self, reading: Reading, load: UnderLoad, mode_caps: dict[str, float]) -> None:
        self.mode_caps = mode_caps
        self.reading, self.board, self.load = reading, reading.board, load
        self.module: Module | None = module_named(reading.board.module)
        self.gpu = next(iter(reading.gpus.values()), Gpu())
        self.heat, self.overcurrent = _heat(reading, load), _overcurrent(reading, load)
        self.fastest = fastest_mode(reading.board)
        self.offline = [number for number, cpu in reading.cpus.items() if cpu.online is False]

        clock, memory = self.gpu.clock, reading.memory.clock
        self.gpu_full = clock.rated_hertz or clock.top_hertz
        self.memory_full = memory.rated_hertz or memory.top_hertz
        self.short_table = is_capped(clock.top_hertz, clock.rated_hertz)
        # By clock, its ceiling against what it could be. A short table is a cause of its own.
        self.caps = {
            name: _of(ceiling, full)
            for name, ceiling, full in (
                ("GPU", clock.max_hertz, clock.top_hertz or self.gpu_full),
                ("memory", memory.max_hertz, self.memory_full),
                *(("CPU", cpu.clock.max_hertz, cpu.clock.top_hertz) for cpu in reading.cpus.values()),
            )
            if is_capped(ceiling, full)
        }
        is_saturated = (self.gpu.utilization_ratio or 0) >= SATURATED_FROM
        self.busy_hertz = load.gpu_hertz or (clock.hertz if is_saturated else None)
        is_wanted = (reading.memory.bandwidth_ratio or 0) >= BANDWIDTH_BOUND_FROM and self.busy_hertz
        self.busy_memory_hertz = load.memory_hertz or (memory.hertz if is_wanted else None)
        self.lags = is_capped(self.busy_hertz, clock.max_hertz, HELD_DOWN_BELOW) and not self.heat

    def ceiling_findings(self) -> list[Finding | None]:
        """The configuration explains the modes on offer, the mode explains the caps, and so on down."""
        if self.gpu.is_card or not (self.reading.gpus and self.reading.is_jetson):
            return []
        if unflashed := self._not_flashed():
            return [unflashed, self._slow_mode()]
        mode = self._wrong_mode_file() or self._slow_mode() or self._mode_not_applied()
        table = self._short_table()
        if mode or not (self.board.power_mode is None or is_uncapped(self.board.power_mode)):
            is_mode_in_force = mode is None or mode.id == "slow-power-mode"
            return [mode, table, *(self._caps_below_the_modes() if is_mode_in_force and not table else ())]
        # The firmware that lacks the GPU's top steps lacks the memory's too.
        return [table] if table else [self._gpu_cap(), self._memory_cap(), self._cpu_cap()]

    def _caps_below_the_modes(self) -> list[Finding | None]:
        """A ceiling is the mode's cap rounded down to a clock step. One far below it has another cause."""
        clocks = (
            ("GPU", self.gpu.clock.max_hertz, self._gpu_cap),
            ("memory", self.reading.memory.clock.max_hertz, self._memory_cap),
        )
        return [
            finding()
            for name, ceiling, finding in clocks
            if name in self.caps and is_capped(ceiling, self.mode_caps.get(name), HELD_DOWN_BELOW)
        ]

    def _ceilings_text(self) -> str:
        caps = ", ".join(f"{name} {text}" for name, text in self.caps.items())
        offline = f" CPU cores offline: {', '.join(self.offline)}." if self.offline else ""
        return (f" Clock ceilings: {caps}." if caps else "") + offline

    def _select_again(self) -> str:
        if self.fastest is None:
            return (
                "See the mode with `sudo nvpmodel -q`, and choose the fastest of /etc/nvpmodel.conf by name."
            )
        return f"Run `{select_command(self.board, self.fastest)}` in a terminal, and reboot if it asks."

    def _flash(self) -> str:
        if not (self.module and self.module.has_super):
            return _FLASH_AGAIN
        if (self.board.l4t or "").startswith(("34.", "35.")):
            return _FOR_JETPACK_5
        return _FOR_ORIN_NX if "Orin NX" in self.module.name else _FLASH

    def _not_flashed(self) -> Finding | None:
        compatible, clock = self.board.compatible, self.gpu.clock
        from_device_tree = any("tegra" in entry for entry in compatible)  # jtop gives only a part number
        top = clock.top_hertz or clock.max_hertz
        if not (self.module and self.module.has_super and from_device_tree) or "-super" in " ".join(
            compatible
        ):
            return None
        if top and not is_capped(top, clock.rated_hertz):
            return None  # another carrier's device tree, with the Super clocks
        ends = f" The GPU clock ends at {_of(top, clock.rated_hertz)}." if top else ""
        evidence = f"The device tree, {compatible[0]}, is not the Super one.{ends}"
        return Finding("not-flashed-for-super", evidence, self._flash())

    def _wrong_mode_file(self) -> Finding | None:
        modes, mode = self.board.power_modes, self.board.power_mode
        if not (self.module and self.module.has_super and modes) or SUPER_MODE in modes:
            return None
        # JetPack 6.1 calls the Super mode MAXN, so a MAXN is at fault only if it is seen to cap the GPU.
        if is_uncapped(self.fastest or "") and not (mode == self.fastest and "GPU" in self.caps):
            return None
        part = self.module.part_numbers[0].replace("-", "_")  # module 0005 uses the file of 0003
        path = f"/etc/nvpmodel/nvpmodel_{part}_super.conf"
        return Finding(
            "wrong-power-mode-file",
            f"/etc/nvpmodel.conf has no {SUPER_MODE}, only {', '.join(modes)}.{self._ceilings_text()}",
            f"Run `ls {path} && sudo ln -sfb {path} /etc/nvpmodel.conf && sudo reboot`, and then "
            "`jetgauge doctor` again for the new mode's number. If that file is missing, or the old modes "
            "come back, the board must be flashed with the Super configuration.",
        )

    def _slow_mode(self) -> Finding | None:
        mode, fastest = self.board.power_mode, self.fastest
        if not (mode and fastest and is_slower(mode, fastest)):
            return None
        return Finding(
            "slow-power-mode",
            f"The power mode is {mode}, and the fastest is {fastest}.{self._ceilings_text()}",
            f"Run `{select_command(self.board, fastest)}`, which is {fastest} on this board, "
            "and reboot if it asks. It draws more power, so the supply and the cooling must allow it.",
        )

    def _mode_not_applied(self) -> Finding | None:
        mode = self.board.power_mode
        all_capped = {"GPU", "CPU"} <= self.caps.keys() and not self.heat
        if not (mode and is_uncapped(mode) and (self.offline or all_capped)):
            return None
        return Finding(
            "power-mode-not-applied",
            f"The power mode reads {mode}, but a lower one's settings are in force.{self._ceilings_text()}",
            f"{self._select_again()} Without a terminal, a change that needs a reboot fails quietly.",
        )

    def _short_table(self) -> Finding | None:
        if not self.short_table:
            return None
        clock = self.gpu.clock
        return Finding(
            "gpu-clock-capped",
            f"The GPU's clock table ends at {_of(clock.top_hertz, clock.rated_hertz)}, so no power mode can "
            "reach the rated clock.",
            f"The table comes from the firmware. {self._flash()}",
        )

    def _gpu_cap(self) -> Finding | None:
        if "GPU" in self.caps and not self.heat:  # the thermal governor lowers the same ceiling
            return Finding(
                "gpu-clock-capped", f"The GPU clock is capped at {self.caps['GPU']}.", self._select_again()
            )
        if self.lags and self.board.clocks_pinned and not self.overcurrent:
            evidence = (
                f"Though pinned and busy, the GPU ran at {_of(self.busy_hertz, self.gpu.clock.max_hertz)}."
            )
            return Finding("gpu-clock-capped", evidence, self._select_again())
        return None

    def _cpu_cap(self) -> Finding | None:
        if "CPU" not in self.caps or self.heat or self.board.power_mode is None:
            return None
        return Finding(
            "cpu-clock-capped", f"The CPU clock is capped at {self.caps['CPU']}.", self._select_again()
        )

    def _memory_cap(self) -> Finding | None:
        fix = f"{self._select_again()} If the cap stays, the firmware holds it. {self._flash()}"
        if "memory" in self.caps:
            return Finding(
                "memory-clock-capped", f"The memory clock is capped at {self.caps['memory']}.", fix
            )
        evidence = self._slow_memory()
        if not evidence or self.board.clocks_pinned is False:  # then the governor is the first suspect
            return None
        if self.busy_memory_hertz:
            return Finding("memory-clock-capped", evidence, fix)
        fix = "Close other programs. Only root sees the clock: `sudo jetson_clocks --show` has it as EMC."
        return Finding("memory-bandwidth-low", evidence, fix)

    def _slow_memory(self) -> str | None:
        """What shows that the memory ran below its ceiling under load."""
        ceiling = self.reading.memory.clock.max_hertz or self.memory_full
        if self.busy_memory_hertz:
            stayed = f"Under load the memory clock stayed at {_of(self.busy_memory_hertz, ceiling)}."
            return stayed if is_capped(self.busy_memory_hertz, ceiling) else None
        rate = self.load.bytes_per_second
        if not (self.module and rate and is_capped(_BOOT_MEMORY_HERTZ, ceiling)) or self.heat:
            return None
        full, at_boot_clock = map(self.module.bandwidth_bytes_per_second, (ceiling, _BOOT_MEMORY_HERTZ))
        if rate > at_boot_clock:
            return None
        return (
            f"The load read {rate / 1e9:.0f} of {full / 1e9:.0f} GB/s. "
            f"A memory clock held at 2133 MHz would allow {at_boot_clock / 1e9:.0f}."
        )

    def unpinned(self) -> Finding | None:
        if self.board.clocks_pinned is not False:
            return None
        evidence = "The clocks follow the load, and take about a second to rise, which slows bursts of work."
        if self.lags:
            evidence += f" Though busy, the GPU ran at {_of(self.busy_hertz, self.gpu.clock.max_hertz)}."
        if slow_memory := self._slow_memory():
            evidence += f" {slow_memory}"
        fix = "Run `sudo jetson_clocks`, after any change of mode. It raises idle power, until a reboot."
        return Finding("clocks-not-pinned", evidence, fix)


def _intel_caps(reading: Reading) -> list[Finding]:
    return [
        Finding(
            "gpu-clock-capped",
            f"The clock of GPU {index} is capped at {_of(gpu.clock.max_hertz, gpu.clock.top_hertz)}.",
            "A tool that saves power, such as TLP, may have set it. Undo that, or as root write the higher "
            f"number to {_INTEL_CEILINGS[gpu.driver].format(gpu.address)}.",
        )
        for index, gpu in reading.gpus.items()
        if gpu.driver in _INTEL_CEILINGS and is_capped(gpu.clock.max_hertz, gpu.clock.top_hertz)
    ]


def _overcurrent(reading: Reading, load: UnderLoad) -> Finding | None:
    counts = [f"{alarm} {count}" for alarm, count in sorted(reading.overcurrent_events.items()) if count]
    is_spikes = not any(count for alarm, count in reading.overcurrent_events.items() if alarm != _SPIKES)
    if not counts or (is_spikes and not load.overcurrent_events):
        return None
    during = f" {load.overcurrent_events} of them came during the load." if load.overcurrent_events else ""
    evidence = f"Over-current or under-voltage events since boot: {', '.join(counts)}.{during}"
    fix = f"{_about_spikes(reading)} For steadier clocks, choose a lower power mode."
    return Finding(
        "over-current",
        f"{evidence} Each slows the clocks, unseen in their files.",
        fix if is_spikes else _SPARE_THE_SUPPLY,
    )


def _heat(reading: Reading, load: UnderLoad) -> Finding | None:
    """By the board's own trip points and cooling devices. One board runs at 92 C with no throttling."""
    signs = [
        f"{name} is at {sensor.celsius:.1f} C, and slows the board from {sensor.throttle_celsius:g} C"
        for name, sensor in reading.temperatures.items()
        if sensor.is_past_throttling
    ]
    signs += [
        f"{device} is lowering a clock" for device, active in reading.thermal_throttled.items() if active
    ]
    signs += [
        f"GPU {index} is throttled" for index, gpu in reading.gpus.items() if gpu.throttled.get("thermal")
    ]
    if load.throttled_by_heat and not signs:
        signs.append("a clock was lowered during the load")
    return Finding("thermal-throttling", f"It is too hot: {'; '.join(signs)}.", COOL_IT) if signs else None


def _low_memory(reading: Reading) -> Finding | None:
    available, total = reading.memory.available_bytes, reading.memory.total_bytes
    if available is None or not total or available > (1 - LOW_MEMORY_FROM) * total:
        return None
    return Finding(
        "low-memory",
        f"Only {available >> 20} of {total >> 20} MiB of memory are available.",
        "Close what you can: `jetgauge top` shows who holds GPU memory. "
        "`sudo systemctl isolate multi-user.target` stops the desktop, and all its programs, until a reboot.",
    )
