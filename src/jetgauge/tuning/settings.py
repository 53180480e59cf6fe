"""The settings that a Jetson can be tried in: lower ceilings for its clocks, and its other power modes."""

import re
from typing import Collection, Dict, List, NamedTuple, Optional, Sequence, Tuple

import msgspec

from jetgauge.diagnosis.sensitivity import CPU_CLOCK, GPU_CLOCK, MEMORY_CLOCK
from jetgauge.model.modules import mode_sections, module_named, stated_caps
from jetgauge.model.reading import Reading, is_capped
from jetgauge.sources.kernel.gpu import find_gpu
from jetgauge.sources.kernel.identity import MODE_STATUS, NVPMODEL_CONF
from jetgauge.sources.kernel.memory import BPMP, BWMGR, CAP_FILES
from jetgauge.sources.kernel.subsystem import clock_steps
from jetgauge.sources.simulated.layout import mode_files
from jetgauge.sources.tree import Tree
from jetgauge.support.errors import JetgaugeError

POWER_MODE = "power-mode"
_SHARES = (0.8, 0.6, 0.4)  # of the ceiling in force
_LOWEST_MEMORY_HERTZ = 600e6  # a slower memory can stall a board that is under load
_MASK = re.compile(r"^[ \t]*\w+[ \t]+(\w+_PG_MASK)[ \t]+(\S+)", re.MULTILINE)
_UNPIN = "Release them with `sudo jetson_clocks --restore`, or reboot."


class Setting(msgspec.Struct):
    """The mode is set first, since nvpmodel writes all the ceilings anew."""

    files: Dict[str, str] = {}  # by the board's own path
    mode: Optional[int] = None


class Variation(NamedTuple):
    values: Dict[str, object]  # of each thing that is varied: megahertz, or a mode's name
    setting: Setting
    lowered: Optional[str] = None  # the clock
    commands: Sequence[str] = ()  # that set it by hand


class Experiment(NamedTuple):
    original: Setting
    variations: List[Variation]  # of clocks, the first is the board as it is
    notes: List[str]


class _Ceiling(NamedTuple):
    path: str
    text: str  # as it stands
    unit_hertz: int
    hertz: float
    steps: List[float]  # that it can be lowered to

    def near(self, share: float) -> float:
        return min(self.steps, key=lambda step: abs(step - share * self.hertz), default=self.hertz)


def require_cool(reading: Reading) -> None:
    if reading.is_hot:
        raise JetgaugeError(
            "The board is throttling, so heat and not the settings would decide its speed.",
            "Let it cool. `jetgauge doctor` says what is hot.",
        )


def vary_clocks(tree: Tree, reading: Reading, clocks: Sequence[str]) -> Experiment:
    """One clock at a time is lowered, and the others stay as they are."""
    found = _ceilings(tree, reading)
    for clock in clocks:
        if not any(each.steps for each in found[clock]):
            what = "has no lower step that is safe" if found[clock] else "has no ceiling that can be read"
            raise JetgaugeError(f"This board's {clock} {what}.", "Run it with sudo, or vary another clock.")
    original = {each.path: each.text for clock in clocks for each in found[clock]}
    tops: Dict[str, object] = {
        clock: _megahertz(max(each.hertz for each in found[clock])) for clock in clocks
    }
    variations = [Variation(tops, Setting(original))]
    for clock in clocks:
        ceilings = found[clock]
        for steps in dict.fromkeys(tuple(each.near(share) for each in ceilings) for share in _SHARES):
            files = {each.path: str(round(step / each.unit_hertz)) for each, step in zip(ceilings, steps)}
            commands = [f"echo {text} | sudo tee {path}" for path, text in files.items()]
            values = {**tops, clock: _megahertz(max(steps))}
            variations.append(Variation(values, Setting({**original, **files}), clock, commands))
    return Experiment(Setting(original), variations, [])


def vary_modes(tree: Tree, reading: Reading, wanted: Sequence[str]) -> Experiment:
    """With none `wanted`, all the modes. Those that need a reboot are left out."""
    board = reading.board
    if not board.power_mode:
        raise JetgaugeError("This board's power mode is not known.", "`jetgauge doctor` says why.")
    by_capitals = {name.upper(): name for name in board.power_modes}
    if unknown := [name for name in wanted if name.upper() not in by_capitals]:
        raise JetgaugeError(
            f"There is no power mode {unknown[0]!r}.", f"Choose from: {', '.join(board.power_modes)}."
        )
    sections = mode_sections(tree.text(NVPMODEL_CONF) or "")
    masks = {name: dict(_MASK.findall(section)) for name, section in sections.items()}
    names = list(dict.fromkeys(by_capitals[name.upper()] for name in wanted or board.power_modes))
    left_out = [name for name in names if masks[name] != masks[board.power_mode]]
    notes = [f"Left out, since a change to them needs a reboot: {', '.join(left_out)}."] * bool(left_out)
    if left_out == names or (len(names) - len(left_out) < 2 and not wanted):
        raise JetgaugeError(
            "No other power mode can be reached without a reboot.",
            "Measure each by itself, with `jetgauge record`.",
        )
    original = Setting(
        {each.path: each.text for found in _ceilings(tree, reading).values() for each in found}
    )
    if board.simulated:  # it has no nvpmodel, and the machine's own must not be called
        original.files[MODE_STATUS] = tree.text(MODE_STATUS) or ""
    else:
        original.mode = board.power_modes[board.power_mode]
    variations = [
        Variation(
            {POWER_MODE: name},
            Setting(mode_files(number)) if board.simulated else Setting(mode=number),
            commands=[f"sudo nvpmodel -m {number}"],
        )
        for name, number in ((name, board.power_modes[name]) for name in names if name not in left_out)
    ]
    return Experiment(original, variations, notes)


def advice_for_a_card(reading: Reading, gpu: str, varied: Collection[str], command: str) -> str:
    """The commands with which its owner can make the same experiment."""
    card, smi = reading.gpus[gpu], f"sudo nvidia-smi -i {reading.gpus[gpu].address or gpu}"
    tops = {
        GPU_CLOCK: ("mhz", (card.clock.max_hertz or 0) / 1e6, "-lgc 0,{mhz}", "-rgc"),
        MEMORY_CLOCK: ("mhz", (card.memory_clock.max_hertz or 0) / 1e6, "-lmc 0,{mhz}", "-rmc"),
        POWER_MODE: (
            "watts",
            card.power_limit_watts or 0,
            "-pl {watts}",
            f"-pl {card.power_limit_watts or 0:.0f}",
        ),
    }
    lines = [
        f"\n  jetgauge compare --gpu {gpu} "
        f"--with {name}={','.join(f'{share * top:.0f}' for share in (1, *_SHARES))} "
        f"--prepare '{smi} {change}' -- {command}\n  {smi} {reset}"
        for name, top, change, reset in (tops[each] for each in varied if each in tops)
        if top and "nvml" in reading.sources
    ]
    if not lines:
        return "Give the values with --with, and the command that sets one with --prepare."
    return "Set the card yourself with --prepare, and put it back afterwards:" + "".join(lines)


def _megahertz(hertz: float) -> float:
    return round(hertz / 1e6, 1) if hertz % 1e6 else round(hertz / 1e6)


def _ceilings(tree: Tree, reading: Reading) -> Dict[str, List[_Ceiling]]:
    """A throttled or pinned board shows other values in these files than were written to them."""
    require_cool(reading)
    if reading.board.clocks_pinned or tree.text(f"{BPMP}/clk/emc/mrq_rate_locked") == "1":
        raise JetgaugeError("The clocks are pinned, and jetgauge changes only their ceilings.", _UNPIN)
    gpu = find_gpu(tree)
    return {
        GPU_CLOCK: _of_devfreq(tree, gpu.devfreq) if gpu else [],
        MEMORY_CLOCK: _of_memory(tree, reading),
        CPU_CLOCK: _of_cpus(tree, reading),
    }


def _ceiling(tree: Tree, path: str, unit_hertz: int, steps: Sequence[float], floor: float) -> List[_Ceiling]:
    text = tree.text(path) or ""
    if not text.isdecimal() or not steps:
        return []
    hertz = min(int(text) * unit_hertz or max(steps), max(steps))  # 0, or more than the top, is no cap
    return [
        _Ceiling(
            path,
            text,
            unit_hertz,
            hertz,
            [each for each in steps if floor < each and is_capped(each, hertz)],
        )
    ]


def _of_devfreq(tree: Tree, folder: str, lowest: float = 0) -> List[_Ceiling]:
    floor = max(tree.number(f"{folder}/min_freq", 0, 10**10) or 0, lowest)
    return _ceiling(tree, f"{folder}/max_freq", 1, clock_steps(tree, folder), floor)


def _of_memory(tree: Tree, reading: Reading) -> List[_Ceiling]:
    """A cap between two steps is rounded up without a word, so only known steps will do."""
    path = next((path for path in CAP_FILES if tree.text(path)), None)
    if not path:
        return _of_devfreq(tree, BWMGR, _LOWEST_MEMORY_HERTZ)
    steps = _kilohertz(tree, f"{BPMP}/emc/possible_rates") or clock_steps(tree, BWMGR)
    if not steps and (module := module_named(reading.board.module)):
        configuration = tree.text(NVPMODEL_CONF) or ""
        caps = (stated_caps(configuration, mode).get("memory", 0) for mode in reading.board.power_modes)
        steps = [module.memory_mhz * 1e6, *(cap for cap in caps if cap < module.memory_mhz * 1e6)]
        steps += [665.6e6, 2133e6] * module.has_super  # those of the Orin Nano and NX
    return _ceiling(tree, path, 1, steps, _LOWEST_MEMORY_HERTZ)


def _of_cpus(tree: Tree, reading: Reading) -> List[_Ceiling]:
    clusters: Dict[Tuple[str, ...], str] = {}
    for core in (core for core, cpu in reading.cpus.items() if cpu.online):
        folder = f"/sys/devices/system/cpu/cpu{core}/cpufreq"
        clusters.setdefault(tuple((tree.text(f"{folder}/related_cpus") or core).split()), folder)
    ceilings = []
    for folder in clusters.values():
        now, floor = (_kilohertz(tree, f"{folder}/scaling_{end}_freq") for end in ("max", "min"))
        # A driver that lists no steps takes any value.
        steps = _kilohertz(tree, f"{folder}/scaling_available_frequencies")
        steps = steps or [share * top for top in now for share in (1, *_SHARES)]
        ceilings += _ceiling(tree, f"{folder}/scaling_max_freq", 1000, steps, max(floor, default=0))
    return ceilings


def _kilohertz(tree: Tree, path: str) -> List[float]:
    return [1000.0 * int(word) for word in re.findall(r"\b\d{5,8}\b", tree.text(path) or "")]
