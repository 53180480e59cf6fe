"""Load profiles: what they hold, and reading them from TOML."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple, Union

import msgspec

from jetgauge.loadgen.catalog import KINDS, Kind
from jetgauge.loadgen.pacer import SETTLE_SECONDS
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import read_text
from jetgauge.support.times import parse_duration

MAX_PROFILE_BYTES = 256 * 1024
MAX_PHASES = 10_000  # with repeats counted
MAX_SECONDS = 7 * 86400
MIN_SECONDS = 0.1  # of a phase, or either half of a pulse
_BUILT_IN = Path(__file__).with_name("profiles")

Level = Union[float, Tuple[float, float]]  # steady, or a ramp from the first to the second


class Pulse(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    on: float
    off: float

    def __post_init__(self) -> None:
        _require_between("on", self.on, MIN_SECONDS, MAX_SECONDS, "seconds")
        _require_between("off", self.off, MIN_SECONDS, MAX_SECONDS, "seconds")


class Phase(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    workload: str
    duration: float
    name: Optional[str] = None
    busy: Optional[Level] = None  # percent; 100 if neither this nor watts is given
    watts: Optional[Level] = None
    pulse: Optional[Pulse] = None
    cpu: Optional[float] = None  # percent of every core

    def __post_init__(self) -> None:
        if self.workload not in KINDS:
            raise ValueError(f"`workload` is {self.workload!r}, but must be one of {', '.join(KINDS)}")
        _require_between("duration", self.duration, MIN_SECONDS, MAX_SECONDS, "seconds")
        _require_label("name", self.name)
        _require_percent("busy", self.busy)
        _require_percent("cpu", self.cpu)
        for watts in _ends(self.watts):
            _require_between("watts", watts, 1, 2000, "W")
        if self.watts is not None and (self.busy is not None or self.pulse is not None):
            raise ValueError("`watts` cannot be combined with `busy` or `pulse`; keep one")
        if not self.kind.keeps_gpu_busy and (self.busy is not None or self.watts is not None):
            raise ValueError(f"{self.workload} takes no `busy` or `watts`; `cpu` sets the CPU's level")
        if self.watts is not None and self.duration < 2 * SETTLE_SECONDS:
            raise ValueError(
                f"`watts` needs a `duration` of {2 * SETTLE_SECONDS:g} s or more, to settle and be checked"
            )
        if self.busy is not None and not any(_ends(self.busy)):
            raise ValueError('`busy` is 0; for a pause, write workload = "idle"')
        if self.workload == "cpu" and self.cpu == 0:
            raise ValueError('`cpu` is 0; for a pause, write workload = "idle"')

    @property
    def kind(self) -> Kind:
        return KINDS[self.workload]

    @property
    def label(self) -> str:
        return self.name or self.workload

    @property
    def is_steady(self) -> bool:
        return self.pulse is None and len({*_ends(self.busy), *_ends(self.watts)}) <= 1

    def busy_ratio_at(self, seconds: float) -> Optional[float]:
        """The GPU's target, this far into the phase. None where the target is in watts."""
        if self.watts is not None:
            return None
        if self.kind.code is None or self._is_off(seconds):
            return 0.0
        return 1.0 if self.busy is None else self._level(self.busy, seconds) / 100

    def watts_at(self, seconds: float) -> Optional[float]:
        return None if self.watts is None else self._level(self.watts, seconds)

    def cpu_ratio_at(self, seconds: float) -> float:
        if self._is_off(seconds):
            return 0.0
        if self.cpu is None:
            return 1.0 if self.workload == "cpu" else 0.0
        return self.cpu / 100

    def seconds_to_edge(self, seconds: float) -> float:
        """Until a pulse next switches, or the phase ends."""
        left = self.duration - seconds
        if self.pulse is None:
            return left
        cycle = self.pulse.on + self.pulse.off
        return min(left, (cycle if self._is_off(seconds) else self.pulse.on) - seconds % cycle)

    def _is_off(self, seconds: float) -> bool:
        return self.pulse is not None and seconds % (self.pulse.on + self.pulse.off) >= self.pulse.on

    def _level(self, level: Level, seconds: float) -> float:
        ends = _ends(level)
        return ends[0] + (ends[-1] - ends[0]) * min(seconds / self.duration, 1.0)


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    phases: List[Phase] = msgspec.field(name="phase")
    description: str = ""
    repeat: int = 1
    memory: float = 50  # percent of the spare memory that the workloads may take
    max_celsius: Optional[float] = None  # stop here, if that is before the board's own limit

    def __post_init__(self) -> None:
        _require_label("name", self.name)
        if not self.phases:
            raise ValueError("there is no [[phase]]; add one with a `workload` and a `duration`")
        _require_between("repeat", self.repeat, 1, MAX_PHASES, "times")
        if self.repeat * len(self.phases) > MAX_PHASES:
            raise ValueError(f"`repeat` makes more than {MAX_PHASES} phases; use a `pulse` instead")
        if self.seconds > MAX_SECONDS:
            raise ValueError("each `duration`, times `repeat`, adds up to more than the limit of 7 days")
        _require_between("memory", self.memory, 1, 100, "percent")
        for celsius in _ends(self.max_celsius):
            _require_between("max_celsius", celsius, 20, 125, "degrees")

    @property
    def seconds(self) -> float:
        return self.repeat * sum(phase.duration for phase in self.phases)

    @property
    def schedule(self) -> List[Phase]:
        return self.phases * self.repeat

    @property
    def sha256(self) -> str:
        return hashlib.sha256(msgspec.json.encode([self.schedule, self.memory, self.max_celsius])).hexdigest()

    def lasting(self, seconds: float) -> "Profile":
        """The same profile with every phase stretched or shrunk alike."""
        scale = seconds / self.seconds
        try:
            phases = [_replace(phase, duration=round(phase.duration * scale, 9)) for phase in self.phases]
            profile: Profile = _replace(self, phases=phases)
        except ValueError as error:
            raise JetgaugeError(f"The profile {self.name} cannot last {seconds:g} s: {error}.") from error
        return profile


class Order(msgspec.Struct):
    """A load as it was asked for, in a form that another process can be sent."""

    origin: str  # of the profile
    text: str  # its TOML
    seconds: Optional[float] = None
    ambient_celsius: Optional[float] = None
    demo: bool = False
    source: str = "auto"
    root: str = "/"
    gpu: Optional[str] = None

    def profile(self) -> Profile:
        profile = parse_profile(self.text, self.origin)
        return profile.lasting(self.seconds) if self.seconds else profile


def built_in_names() -> List[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_profile(source: str) -> Profile:
    """The profile that a built-in's name, a workload's name, a path or `-` for standard input gives."""
    name, text = read_profile(source)
    return parse_profile(text, name)


def is_built_in(source: str) -> bool:
    return source.lower() in (*built_in_names(), *KINDS)


def read_profile(source: str) -> Tuple[str, str]:
    """What to call the profile in messages, and its TOML."""
    name = source.lower()
    if name in built_in_names():
        return name, (_BUILT_IN / f"{name}.toml").read_text(encoding="utf-8")
    if name in KINDS:
        description = KINDS[name].description
        return name, f'description = "{description}"\n\n[[phase]]\nworkload = "{name}"\nduration = "30s"\n'
    if source == "-":
        return "stdin", read_text(None, MAX_PROFILE_BYTES, "a profile")
    if not os.path.exists(source):  # noqa: PTH110 - it never raises
        raise JetgaugeError(
            f"{source} is neither a built-in profile nor a file.",
            "`jetgauge load --list` shows the built-ins.",
        )
    return source, read_text(Path(source), MAX_PROFILE_BYTES, "a profile")


def parse_profile(text: str, name: str) -> Profile:
    try:
        table = _tidy(_decode(text), "$")
        phases = table.get("phase", [])
        table["phase"] = [phases] if isinstance(phases, dict) else phases  # a lone [phase]
        table.setdefault("name", "".join(filter(str.isprintable, Path(name).stem))[:64] or "profile")
        return msgspec.convert(table, Profile)
    except (msgspec.MsgspecError, ValueError) as error:
        raise JetgaugeError(f"{name}: {_in_plain_words(str(error))}.") from error
    except RecursionError as error:
        raise JetgaugeError(f"{name} is nested too deeply to be a profile.") from error


def _decode(text: str) -> Any:
    try:
        return msgspec.toml.decode(text)
    except msgspec.DecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1].strip()[:80]
        if line.startswith("["):
            advice = "Begin each phase with [[phase]], alone on its line"
        else:
            advice = 'Give each field once, with any text or unit in straight quotes, as in duration = "30s"'
        raise ValueError(f"{error} in {line!r}. {advice}") from error


_UNIT_OF = {"busy": "%", "cpu": "%", "memory": "%", "watts": "w|watts?", "max_celsius": "°?c", "repeat": "x"}


def _tidy(value: Any, path: str, key: str = "") -> Any:
    """Fold letter case, and turn text such as "30s", "90%" and "12 W" into numbers."""
    if isinstance(value, dict):
        table: Dict[str, Any] = {}
        for typed, item in value.items():
            field = typed.lower().replace("-", "_")
            if field in table:
                raise ValueError(f"`{field}` is given twice - at `{path}`")
            table[field] = _tidy(item, f"{path}.{field}", field)
        return table
    if isinstance(value, list):
        return [_tidy(item, f"{path}[{index}]", key) for index, item in enumerate(value)]
    return _from_text(value, path, key) if isinstance(value, str) else value


def _from_text(text: str, path: str, key: str) -> Union[str, float]:
    if key in ("duration", "on", "off"):
        try:
            return parse_duration(text)
        except JetgaugeError as error:
            raise ValueError(f"{str(error).rstrip('.')} - at `{path}`") from error
    if key in _UNIT_OF:
        match = re.fullmatch(rf"(\d{{1,9}}(\.\d+)?)\s*(?:{_UNIT_OF[key]})?", text.strip().lower())
        if match:
            return float(match[1]) if match[2] else int(match[1])
    return re.sub("[_ ]", "-", text.strip().lower()) if key == "workload" else text


_FORMS = {
    "duration": '90 or "1m30s"',
    "busy": "50, or [10, 90] for a ramp",
    "watts": "7.5, or [7, 15] for a ramp",
    "pulse": '{ on = "2s", off = "3s" }',
}


def _in_plain_words(message: str) -> str:
    """Turn "Expected ... - at `$.phase[0].busy`" into "phase 1, busy: Expected ..."."""
    problem, found, path = message.rpartition(" - at `$")
    if not found:
        problem, path = message, ""
    place = re.sub(r"\[(\d+)\]", lambda index: f" {int(index[1]) + 1}", path.strip(".`")).replace(".", ", ")
    problem = problem.replace("Object contains unknown", "unknown").replace("Object missing", "missing")
    if unknown := re.fullmatch("unknown field `(.*)`", problem):
        table = Pulse if place.endswith("pulse") else Phase if place else Profile
        if table is Phase and unknown[1] in Profile.__struct_encode_fields__:
            problem = f"`{unknown[1]}` is for the whole profile; move it above the first [[phase]]"
        elif table is Profile and unknown[1] in Phase.__struct_encode_fields__:
            problem = f"`{unknown[1]}` is for one phase; put it below a line [[phase]]"
        else:
            problem += f"; the fields are {', '.join(table.__struct_encode_fields__)}"
    elif problem.startswith("Expected `") and (form := _FORMS.get(place.rpartition(", ")[2])):
        problem = f"write it like {form}"
    return f"{place}: {problem}" if place else problem


def _replace(record: Any, **changes: Any) -> Any:
    """Unlike msgspec's `replace` in older releases, this checks the new values."""
    return type(record)(**{**msgspec.structs.asdict(record), **changes})


def _ends(level: Optional[Level]) -> Tuple[float, ...]:
    if level is None:
        return ()
    return level if isinstance(level, tuple) else (level,)


def _require_between(field: str, value: float, low: float, high: float, unit: str) -> None:
    if not low <= value <= high:
        raise ValueError(f"`{field}` is {value}, but must be from {low:g} to {high:g} {unit}")


def _require_percent(field: str, level: Optional[Level]) -> None:
    for percent in _ends(level):
        _require_between(field, percent, 0, 100, "percent")
        if 0 < percent < 1:
            raise ValueError(f"`{field}` is {percent:g}, but is a percentage; write {percent * 100:g}")


def _require_label(field: str, text: Optional[str]) -> None:
    if text is not None and not (0 < len(text) <= 64 and text.isprintable()):
        raise ValueError(f"`{field}` must be 1 to 64 printable characters")
