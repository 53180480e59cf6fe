"""Each Jetson module: its rated figures, which are published and not measured, its rails and its modes.

And the makers of the other GPUs, with the drivers that jetgauge reads.
"""

from __future__ import annotations

import math
import re
from typing import Collection, Iterable, Mapping, NamedTuple

from jetgauge.model.reading import Board


class Module(NamedTuple):
    name: str
    part_numbers: tuple[str, ...]  # as they appear in the device tree's `compatible`
    compute_capability: int
    cuda_cores: int
    bus_bits: int
    gpu_mhz: float  # with the Super configuration, where the module has one
    memory_mhz: float
    has_super: bool = False

    def bandwidth_bytes_per_second(self, memory_hertz: float | None = None) -> float:
        """The peak at a memory clock, by default the rated one: two transfers a cycle."""
        hertz = self.memory_mhz * 1e6 if memory_hertz is None else memory_hertz
        return hertz * 2 * self.bus_bits / 8

    @property
    def fp32_flops(self) -> float:
        """One fused multiply-add a core and cycle, at the rated clock."""
        return self.cuda_cores * 2 * self.gpu_mhz * 1e6


# Not p2888-0006 (8GB) or p2888-0008 (Industrial), which are rated lower.
_AGX_XAVIER_PARTS = ("p2888-0001", "p2888-0003", "p2888-0004", "p2888-0005")
MODULES = (
    Module("Jetson Nano", ("p3448", "p3450", "jetson-nano"), 53, 128, 64, 921.6, 1600),
    Module("Jetson TX1", ("p2180", "p2371-2180", "jetson-tx1", "jetson-cv"), 53, 256, 64, 998, 1600),
    Module("Jetson TX2", ("p3310",), 62, 256, 128, 1300, 1866),
    Module("Jetson TX2 NX", ("p3636",), 62, 256, 128, 1300, 1600),
    Module("Jetson TX2 4GB", ("p3489-0888",), 62, 256, 128, 1300, 1600),
    Module("Jetson Xavier NX", ("p3668",), 72, 384, 128, 1109, 1866),
    Module("Jetson AGX Xavier", _AGX_XAVIER_PARTS, 72, 512, 256, 1377, 2133),
    Module("Jetson Orin Nano 4GB", ("p3767-0004",), 87, 512, 64, 1020, 3199, has_super=True),
    Module("Jetson Orin Nano 8GB", ("p3767-0003", "p3767-0005"), 87, 1024, 128, 1020, 3199, has_super=True),
    Module("Jetson Orin NX 8GB", ("p3767-0001",), 87, 1024, 128, 1173, 3199, has_super=True),
    Module("Jetson Orin NX 16GB", ("p3767-0000",), 87, 1024, 128, 1173, 3199, has_super=True),
    Module("Jetson AGX Orin 32GB", ("p3701-0004",), 87, 1792, 256, 930, 3199),
    Module("Jetson AGX Orin 64GB", ("p3701-0005",), 87, 2048, 256, 1300, 3199),
    Module("Jetson AGX Orin Developer Kit", ("p3701-0000",), 87, 2048, 256, 1300, 3199),
    Module("Jetson AGX Thor T5000", ("p3834-0008",), 110, 2560, 256, 1575, 4266),
)


AMD, INTEL = "AMD", "Intel"
MAKERS = {
    **dict.fromkeys(("amdgpu", "radeon"), AMD),
    **dict.fromkeys(("i915", "xe"), INTEL),
    **dict.fromkeys(("panfrost", "panthor"), "Arm"),
    **dict.fromkeys(("msm", "msm_dpu", "msm_mdp", "adreno"), "Qualcomm"),
    "v3d": "Broadcom",
}


def maker_of(gpu_name: str | None) -> str | None:
    """None for NVIDIA's. A DRM GPU's name begins with its maker, since a CSV keeps nothing else of it."""
    word = (gpu_name or "").partition(" ")[0]
    return word if word in MAKERS.values() else None


def tells_time_awake(gpu_name: str | None) -> bool:
    """In place of the time busy, which under light work is far less."""
    return maker_of(gpu_name) == INTEL


def identify(compatible: Iterable[str]) -> Module | None:
    """The module that a device tree's `compatible` strings, or a part number, name."""
    text = " ".join(compatible).lower()
    return next((module for module in MODULES if any(part in text for part in module.part_numbers)), None)


def module_named(name: str | None) -> Module | None:
    return next((module for module in MODULES if module.name == name), None)


def is_thor(board: Board) -> bool:
    module = module_named(board.module)
    return "nvidia,tegra264" in board.compatible or bool(module and module.compute_capability >= 110)


# The rails that add up to a module's whole draw. Any other rail is fed by one of these.
_TOTALS = (
    ("VDD_IN",),  # TX1, TX2, Xavier NX, Orin Nano, Orin NX
    ("POM_5V_IN",),  # Nano
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin, where VIN_SYS_5V0 feeds VDDQ_VDD2_1V8AO
)


def sensor_name(zone_type: str) -> str:
    """`GPU-therm`, `gpu-thermal` and `GPU` are all `gpu`."""
    return re.split("[-_]", zone_type, maxsplit=1)[0].lower()


def total_rails(names: Collection[str], compatible: Collection[str] = ()) -> tuple[str, ...]:
    """Those of these rails whose sum is the total, or none if one is missing. Thor's total is VIN alone."""
    thor = "VDD_CPU_SOC_MSS" in names or "nvidia,tegra264" in compatible
    rules = [("VIN",)] if thor else _TOTALS
    return next((rails for rails in rules if all(rail in names for rail in rails)), ())


def board_watts(watts_by_rail: Mapping[str, float | None], compatible: Collection[str] = ()) -> float | None:
    known = {name: watts for name, watts in watts_by_rail.items() if watts is not None}
    rails = total_rails(known, compatible)
    return round(sum(known[rail] for rail in rails), 6) if rails else None


SUPER_MODE = "MAXN_SUPER"
MODE_HEADER = re.compile(
    r"^[ \t]*<[ \t]*POWER_MODEL[ \t]+ID=(\d{1,4})[ \t]+NAME=([!-=?-~]{1,64})[ \t]*>", re.MULTILINE
)
_CAP = re.compile(r"^[ \t]*(GPU|EMC)[ \t]+MAX_FREQ[ \t]+(-?\d{1,20})\b", re.MULTILINE)


def is_uncapped(name: str) -> bool:
    return "MAXN" in name.upper()


def fastest_mode(board: Board) -> str | None:
    """The mode with no caps, or else the one with the most watts and then the most cores."""
    best = max(board.power_modes, key=_rank, default=None)
    return best if best and any(_rank(best)) else None


def is_slower(name: str, other: str) -> bool:
    """Modes of equal watts trade cores against their clock, so neither is the slower."""
    return _rank(name)[:3] < _rank(other)[:3]


def select_command(board: Board, name: str) -> str:
    return f"sudo nvpmodel -m {board.power_modes[name]}"


def mode_sections(configuration: str) -> dict[str, str]:
    """The lines of nvpmodel.conf for each mode, by its name."""
    _, *parts = MODE_HEADER.split(configuration)  # then an id, a name and a section, in turn
    return dict(zip(parts[1::3], parts[2::3]))


def stated_caps(configuration: str, mode: str | None) -> dict[str, float]:
    """The hertz that nvpmodel.conf allows the clocks `GPU` and `memory` in a mode. 0 and -1 mean no cap."""
    section = mode_sections(configuration).get(mode or "", "")
    return {
        "GPU" if clock == "GPU" else "memory": float(hertz) if int(hertz) > 0 else math.inf
        for clock, hertz in _CAP.findall(section)
    }


def _rank(name: str) -> tuple[bool, bool, int, int]:
    watts, cores = (re.search(rf"(\d{{1,3}}){unit}", name.upper()) for unit in ("W", "CORE"))
    return (
        name.upper() == SUPER_MODE,
        is_uncapped(name),
        int(watts[1]) if watts else 0,
        int(cores[1]) if cores else 0,
    )
