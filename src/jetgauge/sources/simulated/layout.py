"""The model's state as the files that JetPack 6 shows on an Orin Nano. None is ever seen half written."""

from __future__ import annotations

import os
from pathlib import Path, PurePosixPath
from typing import Dict, NamedTuple, Union

from jetgauge.sources.kernel.identity import MODE_STATUS
from jetgauge.sources.simulated.model import (
    CORES,
    CPU_KILOHERTZ,
    GPU_STEPS_HERTZ,
    MEMORY_STEPS_HERTZ,
    POWER_LAG_SECONDS,
    WORKING_MEMORY_HERTZ,
    Ceilings,
    OrinNano,
)

_GPU = "/sys/devices/platform/bus@0/17000000.gpu"
_DEVFREQ = f"{_GPU}/devfreq/17000000.gpu"
_BPMP = "/sys/kernel/debug/bpmp/debug"
_CPUS = "/sys/devices/system/cpu"
_THERMAL = "/sys/devices/virtual/thermal"
_I2C = "/sys/bus/i2c/devices/1-0040"
_FAN, _TACHOMETER, _ALARMS = (f"/sys/class/hwmon/hwmon{number}" for number in (0, 2, 3))
_MONITOR = f"{_I2C}/hwmon/hwmon1"
_ZONE_OFFSETS = {"cpu": -1.5, "gpu": 0.0, "soc0": -3.0, "soc1": -2.6, "soc2": -2.2, "tj": 0.0}
_RAIL_VOLTS = 5.0
_MODES = {
    "15W": Ceilings(612_000_000, 2_133_000_000, 1_497_600),
    "25W": Ceilings(918_000_000, 3_199_000_000, 1_344_000),
    "MAXN_SUPER": Ceilings(),
}
_CEILING_FILES = (
    f"{_DEVFREQ}/max_freq",
    "/sys/kernel/nvpmodel_clk_cap/emc",
    f"{_CPUS}/cpufreq/policy0/scaling_max_freq",
)
_RAM_KIB, _KIB_A_LOAD = 7_802_816, 262_144


class Link(NamedTuple):
    """A symbolic link to another of the board's paths. It is written as a relative one, as in sysfs."""

    target: str


Files = Dict[str, Union[str, int, Link]]  # by the board's own path


def under(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": content for name, content in files.items()}


def write_files(root: Path, files: Files) -> None:
    for name, content in files.items():
        path = root / name.lstrip("/")
        draft = path.with_name(".draft")
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
        draft.unlink(missing_ok=True)
        if isinstance(content, Link):
            draft.symlink_to(os.path.relpath(content.target, PurePosixPath(name).parent))
        else:
            text = str(content)
            draft.write_bytes(text.encode() + (b"" if text.endswith("\0") else b"\n"))
        draft.replace(path)


def mode_files(number: int = len(_MODES) - 1) -> dict[str, str]:
    """What nvpmodel would write. These are the files that others may change, and the model obeys."""
    ceilings = list(_MODES.values())[number]
    return {**dict(zip(_CEILING_FILES, map(str, ceilings))), MODE_STATUS: f"pmode:{number:04}"}


def read_ceilings(root: Path, last: Ceilings) -> Ceilings:
    try:
        return Ceilings(*(int((root / path.lstrip("/")).read_bytes()) for path in _CEILING_FILES))
    except (OSError, ValueError):  # one is being written
        return last


def fixed_files() -> Files:
    files: Files = {
        "/sys/firmware/devicetree/base/model": "NVIDIA Jetson Orin Nano Developer Kit Super\0",
        "/sys/firmware/devicetree/base/compatible": (
            "nvidia,p3768-0000+p3767-0005-super\0nvidia,p3767-0005\0nvidia,tegra234\0"
        ),
        "/etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, BOARD: generic, EABI: aarch64",
        "/etc/nvpmodel.conf": "\n".join(
            f"< POWER_MODEL ID={number} NAME={name} >" for number, name in enumerate(_MODES)
        ),
        "/proc/buddyinfo": "Node 0, zone Normal 412 377 290 201 133 80 41 22 9 4 640",
        "/sys/class/devfreq/17000000.gpu": Link(_DEVFREQ),
        **under(_GPU, {"railgate_enable": 0, "is_railgated": "no", "of_node/name": "gpu\0"}),
        **under(_DEVFREQ, {"device": Link(_GPU), "governor": "nvhost_podgov"}),
        **under(_DEVFREQ, {"min_freq": GPU_STEPS_HERTZ[0]}),
        f"{_DEVFREQ}/available_frequencies": " ".join(map(str, GPU_STEPS_HERTZ)),
        **under(f"{_BPMP}/clk/emc", {"min_rate": MEMORY_STEPS_HERTZ[0], "max_rate": MEMORY_STEPS_HERTZ[-1]}),
        f"{_BPMP}/clk/emc/mrq_rate_locked": 0,
        f"{_BPMP}/emc/possible_rates": " ".join(str(each // 1000) for each in MEMORY_STEPS_HERTZ) + " (kHz)",
        "/sys/class/hwmon/hwmon1": Link(_MONITOR),
        f"{_I2C}/name": "ina3221",
        **under(_MONITOR, {"name": "ina3221", "update_interval": round(POWER_LAG_SECONDS * 1000)}),
        f"{_FAN}/name": "pwmfan",
        f"{_TACHOMETER}/name": "pwm_tach",
        **under(_ALARMS, {"name": "soctherm_oc", "oc1_event_cnt": 0, "oc2_event_cnt": 0, "oc3_event_cnt": 0}),
    }
    for n, rail in enumerate(("VDD_IN", "VDD_CPU_GPU_CV", "VDD_SOC"), start=1):
        files.update(under(_MONITOR, {f"in{n}_label": rail, f"in{n}_input": round(_RAIL_VOLTS * 1000)}))
    for number, name in enumerate(_ZONE_OFFSETS):
        zone = f"{_THERMAL}/thermal_zone{number}"
        files[f"/sys/class/thermal/thermal_zone{number}"] = Link(zone)
        files.update(under(zone, {"type": f"{name}-thermal"}))
        files.update(under(zone, {"trip_point_0_type": "passive", "trip_point_0_temp": 99_000}))
        files.update(under(zone, {"trip_point_1_type": "critical", "trip_point_1_temp": 104_500}))
    for number, kind in enumerate(("cpufreq-cpu0", "devfreq-17000000.gpu")):
        files.update(under(f"/sys/class/thermal/cooling_device{number}", {"type": kind, "cur_state": 0}))
    for engine in ("nvdec", "nvjpg", "vic", "ofa"):
        files.update(
            under(f"/sys/kernel/debug/clk/{engine}", {"clk_enable_count": 0, "clk_rate": 115_200_000})
        )
    return {**files, **_fixed_cpu_files()}


def _fixed_cpu_files() -> Files:
    policy = f"{_CPUS}/cpufreq/policy0"
    files = under(policy, {"related_cpus": " ".join(map(str, range(CORES))), "scaling_governor": "schedutil"})
    low, high = CPU_KILOHERTZ
    files.update(under(policy, {"scaling_min_freq": low, "cpuinfo_min_freq": low, "cpuinfo_max_freq": high}))
    files[f"{policy}/scaling_available_frequencies"] = " ".join(map(str, range(low, high + 1, 76_800)))
    for core in range(CORES):
        files.update(under(f"{_CPUS}/cpu{core}", {"online": 1, "cpufreq": Link(policy)}))
    return files


def changing_files(board: OrinNano) -> Files:
    gpu_kib = _KIB_A_LOAD * len(board.users[:8])
    free_kib = 4_300_000 - gpu_kib
    rail_watts = (board.input_watts, board.gpu_rail_watts, board.soc_rail_watts)
    files: Files = {
        f"{_GPU}/load": min(round(board.load_ratio * 1000), 999),
        f"{_DEVFREQ}/cur_freq": board.gpu_hertz,
        f"{_BPMP}/clk/emc/rate": board.memory_hertz,
        f"{_BPMP}/actmon/mc_all_avg_activity": round(
            round(board.traffic_ratio, 4) * WORKING_MEMORY_HERTZ * 0.020
        ),
        f"{_CPUS}/cpufreq/policy0/scaling_cur_freq": min(
            CPU_KILOHERTZ[board.working], board.ceilings.cpu_kilohertz
        ),
        f"{_FAN}/pwm1": round(board.fan_ratio * 255),
        f"{_TACHOMETER}/rpm": round(board.fan_ratio * 600) * 10,
        "/proc/stat": "\n".join(
            f"cpu{core} {int(busy * 100)} 0 0 {int(board.seconds * 100) - int(busy * 100)} 0 0 0 0 0 0"
            for core, busy in enumerate(board.cpu_busy_seconds)
        ),
        "/proc/meminfo": (
            f"MemTotal: {_RAM_KIB} kB\nMemFree: {free_kib} kB\nMemAvailable: {free_kib + 1_700_000} kB\n"
            "Buffers: 60000 kB\nCached: 1840000 kB\nSwapTotal: 3901392 kB\nSwapFree: 3901392 kB"
        ),
        "/sys/kernel/debug/nvmap/iovmm/clients": (
            "CLIENT PROCESS PID SIZE\n"
            + "".join(f"user jetgauge {pid} {_KIB_A_LOAD}K\n" for pid in board.users[:8])
            + f"total {gpu_kib}K"
        ),
    }
    for n, watts in enumerate(rail_watts, start=1):
        files[f"{_MONITOR}/curr{n}_input"] = round(watts / _RAIL_VOLTS * 1000 / 8) * 8  # steps of 8 mA
    for number, offset in enumerate(_ZONE_OFFSETS.values()):
        files[f"{_THERMAL}/thermal_zone{number}/temp"] = round((board.celsius + offset) * 32) * 1000 // 32
    return files
