"""Why a figure is missing, or means less than its name says."""

from __future__ import annotations

from jetgauge.diagnosis.doctor import REPORT_IT, Finding, Privileges
from jetgauge.model.modules import AMD, INTEL, MAKERS, is_thor
from jetgauge.model.reading import ASLEEP, Gpu, Reading

_AS_ROOT = (
    "Run the exporter, which is root and shares these with every user: `docker compose up -d exporter`. "
    'For one command, use sudo, as in `sudo "$(command -v jetgauge)" top`.'
)
_MOUNT_IT = "In a container, mount the host's files and give --root, as compose.yaml does."
NEEDS_CUDA = "A load needs CUDA, and no NVIDIA GPU with its driver was found. All else works without."
AWAKE_FOR_BUSY = "An Intel GPU tells its time awake, and not its time busy, which may be far less."
_BY_PROCESSES = (
    "This GPU's load is the sum of its processes' times, so it takes the right to look into all of them.",
    "Run it as root, outside a container.",
)
_PROFILING = (
    " The driver also counts only after `echo {} | sudo tee /sys/bus/platform/drivers/{}/*/profiling`."
)
# By driver, why there may be no load figure, and the fix.
_NO_LOAD = {
    "radeon": (
        "The radeon driver tells no load.",
        "Cards from 2012 on also run under amdgpu, with the kernel options `radeon.si_support=0 "
        "amdgpu.si_support=1 radeon.cik_support=0 amdgpu.cik_support=1`. Not all of them tell it there.",
    ),
    "amdgpu": (
        "`gpu_busy_percent` is absent, or has only ever read 100 on an APU that is known to stick there.",
        "Try a newer kernel and firmware.",
    ),
    **dict.fromkeys(
        ("i915", "xe"),
        (
            "The load comes from the GPU's time powered down (RC6), which is not being counted.",
            "Switch on RC6, or Render Standby, in the firmware's setup. A virtual machine may not have it.",
        ),
    ),
    "panfrost": (_BY_PROCESSES[0], _BY_PROCESSES[1] + _PROFILING.format(1, "panfrost")),
    "panthor": (_BY_PROCESSES[0], _BY_PROCESSES[1] + _PROFILING.format(3, "panthor")),
}


def gpu_remarks(gpu: Gpu) -> list[str]:
    """What to know of a DRM GPU's figures just now."""
    if gpu.rest == ASLEEP:
        return ["The GPU is asleep. Its sensors are not read, since that would wake it."]
    if gpu.rest:
        return ["The GPU is idle, and is not read for a few seconds, so that it can fall asleep."]
    maker = MAKERS.get(gpu.driver or "")
    if maker == AMD and gpu.integrated and gpu.power_watts:
        return ["An APU's power includes its CPU."]
    return [AWAKE_FOR_BUSY] if maker == INTEL and gpu.utilization_ratio is not None else []


def missing_findings(reading: Reading, access: Privileges) -> list[Finding]:
    findings = [
        Finding.of(f"{name}-unavailable", health.problem, health.fix)
        for name, health in reading.sources.items()
        if not health.up
    ]
    if not reading.gpus:
        return findings or [_no_gpu(reading)]
    if reading.is_jetson:
        gpu = next(iter(reading.gpus.values()))
        nvml_is_named = any(finding.id == "nvml-unavailable" for finding in findings)
        bandwidth, power = _root_only(reading, access), _power(reading, access)
        if bandwidth and power and bandwidth.fix == power.fix:
            bandwidth.evidence += f" {power.evidence}"
            power = None
        found = [
            None if nvml_is_named else _utilization(reading, gpu),
            _clock(reading, gpu),
            bandwidth,
            power,
            _temperatures(reading),
            _identity(reading),
        ]
        findings += filter(None, found)
    for index, gpu in reading.gpus.items():
        needs_two_samples = MAKERS.get(gpu.driver or "") != AMD
        if gpu.driver and not gpu.rest and gpu.utilization_ratio is None:
            cause, fix = _NO_LOAD.get(gpu.driver, _BY_PROCESSES)
            if not (access.is_capture and needs_two_samples):
                findings.append(Finding("gpu-utilization-missing", f"GPU {index}: {cause}", fix))
    return findings


def _no_gpu(reading: Reading) -> Finding:
    if reading.is_jetson:
        driver = "nvidia" if is_thor(reading.board) else "nvgpu"
        fix = (
            f"Load the driver with `sudo modprobe {driver}`, and see `sudo dmesg` if that fails. {_MOUNT_IT}"
        )
        return Finding("no-gpu", "This is a Jetson, but its GPU has no files under /sys.", fix)
    return Finding(
        "no-gpu",
        "There is no GPU of a Jetson, AMD or Intel under /sys, and no card that NVML knows.",
        "For NVIDIA's cards, check that `nvidia-smi` works; a container needs NVIDIA's runtime. "
        "With no GPU, --demo simulates one.",
    )


def _utilization(reading: Reading, gpu: Gpu) -> Finding | None:
    if gpu.utilization_ratio is not None:
        return None
    if is_thor(reading.board):
        return Finding(
            "gpu-utilization-missing",
            "Thor tells its GPU's load only through NVML, which gave none.",
            "Check that `nvidia-smi` works, and use `--source auto`. Under compose, set JETPACK=7 in .env.",
        )
    return Finding(
        "gpu-utilization-missing",
        "The GPU's `load` file is absent or cannot be read.",
        "See what the driver says with `sudo dmesg | grep -i gpu`, and reboot.",
    )


def _clock(reading: Reading, gpu: Gpu) -> Finding | None:
    is_off = is_thor(reading.board) and not gpu.utilization_ratio  # its clock then reads 0
    if (gpu.clock.hertz is not None or is_off) and gpu.clock.max_hertz is not None:
        return None
    return Finding(
        "gpu-clock-missing",
        "The GPU's clock is not under /sys/class/devfreq. On JetPack 7 it appears with the GPU's first use.",
        "Use the GPU once: `jetgauge load low --duration 2`.",
    )


def _root_only(reading: Reading, access: Privileges) -> Finding | None:
    if reading.memory.bandwidth_ratio is not None:
        return None
    has_traffic = reading.memory.bandwidth_bytes_per_second is not None
    lacking = "The share of the memory bandwidth in use" if has_traffic else "Memory bandwidth"
    lacking += " is unknown" if reading.memory.clock.hertz else ", like the memory clock, is unknown"
    if "exporter" in reading.sources and not access.debugfs_readable:
        evidence = f"{lacking}, and the exporter does not have it either."
        fix = (
            "Run the exporter as root, with /sys/kernel/debug, as `docker compose up -d exporter` does. "
            'If it is, ask why on the board: `sudo "$(command -v jetgauge)" doctor`.'
        )
    elif access.debugfs_readable:
        evidence = f"{lacking}: debugfs can be read, but has no usable activity counter."
        fix = "On an Orin, load its driver: `sudo modprobe tegra_cactmon_mc_all`."
        fix = REPORT_IT if is_thor(reading.board) else fix
    elif access.is_root:
        evidence = f"{lacking}: debugfs is not mounted."
        fix = f"Run `sudo mount -t debugfs none /sys/kernel/debug`. {_MOUNT_IT}"
    else:
        evidence = f"{lacking}: it comes from debugfs, which only root can read."
        fix = _AS_ROOT
    return Finding("memory-bandwidth-missing", evidence, fix)


def _power(reading: Reading, access: Privileges) -> Finding | None:
    if reading.board_power_watts is not None:
        return None
    if reading.rails:
        evidence = f"The module's total power cannot be told from the rails {', '.join(reading.rails)}."
        return Finding("power-missing", evidence, REPORT_IT)
    if access.is_root or access.debugfs_readable:
        evidence = "No power monitor answers. The Nano 2GB has none."
        return Finding(
            "power-missing", evidence, "On other modules, load its driver: `sudo modprobe ina3221`."
        )
    return Finding(
        "power-missing", "No power rail can be read. Some releases let only root read them.", _AS_ROOT
    )


def _temperatures(reading: Reading) -> Finding | None:
    if reading.temperatures:
        return None
    evidence = "No zone under /sys/class/thermal gives a temperature."
    return Finding("temperature-missing", evidence, f"See `sudo dmesg | grep -i thermal`. {_MOUNT_IT}")


def _identity(reading: Reading) -> Finding | None:
    board = reading.board
    if not board.compatible:
        also = "" if board.power_mode else ", and so is the power mode"
        evidence = f"The device tree cannot be read, so the module and its rated clocks are unknown{also}."
        return Finding("module-unknown", evidence, _MOUNT_IT)
    if board.module is None:
        evidence = f"jetgauge has no rated figures for {board.compatible[0]}."
        return Finding("module-unknown", evidence, REPORT_IT)
    if board.power_mode is None:
        evidence = (
            "/var/lib/nvpmodel/status names no mode of /etc/nvpmodel.conf, or one of them cannot be read."
        )
        return Finding("power-mode-missing", evidence, f"Run `sudo systemctl restart nvpmodel`. {_MOUNT_IT}")
    return None
