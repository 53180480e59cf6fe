"""Faults that only a driver can cause, for files in a synthetic tree.

A jetgauge started as FAULTY_JETGAUGE looks beside each file that it reads for a note, such as `temp.fault`.
The read then fails with the errno named there, or blocks for as long as the note says "block".
"""

import errno
import os
import sys
import time
from pathlib import Path

from support.boards import gpu_folder, put, remove

_START = (
    f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); "
    "from support.boards import faults; faults.install(setattr); "
    "from jetgauge.cli.main import main; main()"
)
FAULTY_JETGAUGE = [sys.executable, "-c", _START]
FAULTS = ("block", "EAGAIN", "EACCES", "garbage", "vanish")
# Files of the orin-nano tree, and the series that depend on each.
VICTIMS = {
    f"{gpu_folder('orin-nano')}/load": {
        "gpu_utilization_ratio{gpu=0}",
        "gpu_utilization_peak_ratio{gpu=0}",
        "gpu_busy_seconds_total{gpu=0}",
        "gpu_observed_seconds_total{gpu=0}",
    },
    "/sys/class/thermal/thermal_zone5/temp": {"temperature_celsius{sensor=soc0}"},
    "/sys/class/hwmon/hwmon1/curr1_input": {
        "rail_current_amperes{rail=VDD_IN}",
        "rail_power_watts{rail=VDD_IN}",
        "rail_energy_joules_total{rail=VDD_IN}",
        "board_power_watts",
        "board_energy_joules_total",
        "board_energy_age_seconds",
    },
    "/sys/kernel/debug/bpmp/debug/actmon/mc_all_avg_activity": {
        "memory_bandwidth_utilization_ratio",
        "memory_bandwidth_bytes_per_second",
    },
    "/sys/class/hwmon/hwmon5/rpm": {"fan_speed_rpm{fan=pwmfan}"},
}


def inflict(root, path, fault):
    """Returns the cure."""
    if fault in ("garbage", "vanish"):
        content = (root / path.lstrip("/")).read_text().rstrip("\n")
        if fault == "garbage":
            put(root, path, "\x1b\xff garbage \x01")
        else:
            remove(root, path)
        return lambda: put(root, path, content)
    put(root, f"{path}.fault", fault)
    return lambda: remove(root, f"{path}.fault")


def install(patch):
    for name in ("pread", "read"):
        patch(os, name, _obeying_notes(getattr(os, name)))


def _obeying_notes(read):
    def faulty_read(descriptor, *arguments):
        note = Path(os.readlink(f"/proc/self/fd/{descriptor}") + ".fault")
        while (fault := _fault_in(note)) == "block":
            time.sleep(0.05)
        if fault:
            raise OSError(getattr(errno, fault), fault)
        return read(descriptor, *arguments)

    return faulty_read


def _fault_in(note):
    try:
        return note.read_text().strip()
    except OSError:
        return None
