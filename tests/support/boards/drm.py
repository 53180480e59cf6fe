"""Synthetic trees for DRM GPUs. None was taken from hardware: they follow the drivers' documented layouts.

root = machine(tmp_path, radeon_rx(), arc("xe", 1))
"""

import threading
import time
from contextlib import contextmanager

from jetgauge.sources.simulated.layout import under, write_files
from support.boards.parts import SYNTHETIC_NOTE

MIB, GIB = 1 << 20, 1 << 30
AMD_ADDRESS, APU_ADDRESS, ARC_ADDRESS, IRIS_ADDRESS = (
    "0000:0a:00.0",
    "0000:c4:00.0",
    "0000:05:00.0",
    "0000:00:02.0",
)
HWMON = "device/hwmon/hwmon4"
IDLE_FILES = {"i915": "gt/gt0/rc6_residency_ms", "xe": "device/tile0/gt0/gtidle/idle_residency_ms"}
_REASONS = ("pl1", "pl2", "pl4", "thermal", "prochot", "ratl", "vr_thermalert", "vr_tdc")
_HOST = {
    "/SYNTHETIC": SYNTHETIC_NOTE,
    "/proc/meminfo": "MemTotal: 16777216 kB\nMemFree: 8388608 kB\nMemAvailable: 12582912 kB\n"
    "Buffers: 0 kB\nCached: 2097152 kB",
    "/proc/stat": "cpu  2 0 2 20 0 0 0\ncpu0 1 0 1 10 0 0 0\ncpu1 1 0 1 10 0 0 0",
}


def card_path(name, number=0):
    return f"/sys/class/drm/card{number}/{name}"


def _card(number, uevent, files):
    own = {
        "device/uevent": uevent,
        "device/power/runtime_status": "active",
        "device/power/control": "on",
        f"device/drm/card{number}/dev": f"226:{number}",
        f"device/drm/renderD{128 + number}/dev": f"226:{128 + number}",
    }
    return under(card_path("", number).rstrip("/"), {**own, **files})


def _pci(driver, pci_id, address):
    return (
        f"DRIVER={driver}\nPCI_CLASS=30000\nPCI_ID={pci_id}\nPCI_SUBSYS_ID=ABCD:1234\nPCI_SLOT_NAME={address}"
    )


def _temperature(number, label, celsius, *limits):
    files = {"input": celsius * 1000, **dict(zip(("crit", "emergency"), (each * 1000 for each in limits)))}
    return {f"temp{number}_{name}": value for name, value in {**files, "label": label}.items()}


def radeon_rx(number=0):
    monitor = {
        "freq1_input": 2_310_000_000,
        "freq2_input": 1_000_000_000,
        "power1_average": 187_500_000,
        "power1_cap": 250_000_000,
        "fan1_input": 1400,
        "pwm1": 102,
        **_temperature(1, "edge", 61, 100, 105),
        **_temperature(2, "junction", 78, 110, 115),
        **_temperature(3, "mem", 0, 100, 105),
    }
    device = {
        "gpu_busy_percent": 96,
        "mem_busy_percent": 12,
        "mem_info_vram_used": 3 * GIB,
        "mem_info_vram_total": 12 * GIB,
        "mem_info_gtt_used": GIB,
        "mem_info_gtt_total": 8 * GIB,
        "pp_dpm_sclk": "S: 19Mhz\n0: 500Mhz\n1: 2500Mhz\n2: 2290Mhz *",
        "pp_dpm_mclk": "0: 96Mhz\n1: 1000Mhz *\n2: 1124Mhz",
        "unique_id": "5e7a1b0c9d8e7f60",
    }
    uevent = _pci("amdgpu", "1002:73DF", AMD_ADDRESS)
    return _card(number, uevent, {**under("device", device), **under(HWMON, monitor)})


def apu(number=0, pci_id="1002:1681"):
    monitor = {"freq1_input": 0, "power1_input": 14_250_000, **_temperature(1, "edge", 49)}
    device = {
        "gpu_busy_percent": 100,
        "mem_info_vram_used": 500 * MIB,
        "mem_info_vram_total": 512 * MIB,
        "mem_info_gtt_used": 2 * GIB,
        "mem_info_gtt_total": 8 * GIB,
        "pp_dpm_sclk": "0: 200Mhz *\n1: 2200Mhz",
        "pp_dpm_mclk": "0: 400Mhz\n1: 800Mhz *",
    }
    return _card(
        number, _pci("amdgpu", pci_id, APU_ADDRESS), {**under("device", device), **under(HWMON, monitor)}
    )


def old_radeon(number=0):
    monitor = {"freq1_input": 450_000_000, "pwm1": 51, "temp1_input": 40_000, "temp1_crit": 120_000}
    return _card(number, _pci("radeon", "1002:6819", AMD_ADDRESS), under(HWMON, monitor))


def _intel(driver):
    """The render part at 1500 MHz, held there by its power limit."""
    flags = {reason: int(reason == "pl1") for reason in _REASONS}
    if driver == "i915":
        clocks = {"act": 1500, "cur": 2000, "min": 300, "max": 2000, "RP0": 2000}
        files = {f"rps_{name}_freq_mhz": value for name, value in clocks.items()}
        files.update({f"throttle_reason_{name}": flag for name, flag in flags.items()})
        return under("gt/gt0", {**files, "rc6_enable": 1, "rc6_residency_ms": 5000})
    clocks = {"act": 1500, "cur": 2000, "min": 300, "max": 2000, "rp0": 2000, "rpa": 627_200}
    files = {f"freq0/{name}_freq": value for name, value in clocks.items()}
    files.update({f"freq0/throttle/reason_{name}": flag for name, flag in flags.items()})
    media = {"gtidle/name": "gt1-mc", "gtidle/idle_residency_ms": 9000, "freq0/act_freq": 0}
    render = {**files, "gtidle/name": "gt0-rc", "gtidle/idle_residency_ms": 5000}
    return {**under("device/tile0/gt0", render), **under("device/tile0/gt1", media)}


def arc(driver, number=0):
    if driver == "i915":
        monitor = {"energy1_input": 700_000_000, "power1_max": 95_000_000, "temp1_input": 66_000}
    else:
        monitor = {"energy1_input": 0, "energy2_input": 700_000_000, "power2_max": 95_000_000, "pwm1": 0}
        monitor.update({**_temperature(2, "pkg", 66), **_temperature(10, "vram_ch_4", 60)})
    files = {**_intel(driver), **under(HWMON, {**monitor, "fan1_input": 900})}
    return _card(number, _pci(driver, "8086:56A1", ARC_ADDRESS), files)


def iris(driver, number=0):
    return _card(number, _pci(driver, "8086:46A6", IRIS_ADDRESS), _intel(driver))


def edge(driver, number=0):
    clock = {"cur_freq": 600_000_000, "max_freq": 800_000_000, "available_frequencies": "200000000 800000000"}
    uevent = f"DRIVER={driver}\nOF_NAME=gpu\nOF_FULLNAME=/soc/gpu@fb000000"
    return _card(number, uevent, under("device/devfreq/fb000000.gpu", clock))


def bystander(driver, number):
    """One that the drm source has nothing to read of, such as a server's console or NVIDIA's."""
    return _card(number, _pci(driver, "1A03:2000", f"0000:7{number}:00.0"), {})


def machine(folder, *cards):
    root = folder / "machine"
    for files in (_HOST, *cards):
        write_files(root, files)
    return root


def stat(pid, name, cpu_ticks=0, start_ticks=1000):
    """The 14th and 15th fields are user and system time, and the 22nd is the start."""
    fields = dict.fromkeys(range(4, 53), 7)
    fields.update({14: cpu_ticks - cpu_ticks // 4, 15: cpu_ticks // 4, 22: start_ticks})
    return f"{pid} ({name}) S {' '.join(map(str, fields.values()))}"


def fdinfo(driver, client, address=None, **keys):
    """An underscore in a key stands for a dash."""
    keys = {"driver": driver, "client-id": client, **({"pdev": address} if address else {}), **keys}
    return "pos:\t0\nflags:\t02100002\n" + "\n".join(
        f"drm-{k.replace('_', '-')}:\t{v}" for k, v in keys.items()
    )


def open_gpu(root, pid, name, text, *, descriptor=5, node="/dev/dri/renderD128", start_ticks=1000):
    """Make the process hold the GPU open, or change what its fdinfo says."""
    files = {"comm": name, "stat": stat(pid, name, 0, start_ticks), f"fdinfo/{descriptor}": text}
    write_files(root, under(f"/proc/{pid}", files))
    link = root / f"proc/{pid}/fd/{descriptor}"
    link.parent.mkdir(exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(node)


@contextmanager
def counting(root, files_at):
    """Keep counters moving. `files_at` gives their content for the seconds since the start."""
    stop, began = threading.Event(), time.monotonic()

    def count():
        while not stop.wait(0.004):
            write_files(root, files_at(time.monotonic() - began))

    thread = threading.Thread(target=count)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
