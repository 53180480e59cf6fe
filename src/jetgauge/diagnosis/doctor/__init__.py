"""Doctor's rules: what they are given, what they find, and whether figures and settings agree."""

from __future__ import annotations

from typing import Collection, NamedTuple, Sequence

import msgspec

from jetgauge.support.units import Unit

REPORT_IT = "Run `jetgauge capture`, and report it with that file."
_SEND_THE_CHECK = (
    "Stop other programs on the GPU, and check again. If they still differ, do not trust that figure, and "
    "report it with the files from `jetgauge doctor --load --json > doctor.json` and `jetgauge capture`."
)

DEFAULT_JETPACK = "6"
# By the first L4T release that each fits: the values of JETPACK that choose the same images.
_SETTINGS = {
    (32, 0): ("4", "4.6"),
    (34, 0): ("5", "5.1"),
    (36, 0): ("6.0",),
    (36, 4): ("6", "6.1", "6.2"),
    (38, 0): ("7", "7.0", "7.1"),
    (39, 0): ("7.2",),
}


class Finding(msgspec.Struct):
    id: str
    evidence: str
    fix: str

    @classmethod
    def of(cls, id_: str, cause: str | None, fix: str | None) -> Finding:
        """From one of our own failures."""
        return cls(id_, cause or "", fix or REPORT_IT)


class UnderLoad(msgspec.Struct):
    """What was seen while `doctor --load` kept the GPU, and then the memory, busy."""

    gpu: str | None = None  # its index
    gpu_hertz: float | None = None
    memory_hertz: float | None = None
    flops: float | None = None
    bytes_per_second: float | None = None
    overcurrent_events: int = 0
    throttled_by_heat: bool = False


class Check(msgspec.Struct):
    """One of the board's figures, beside the same figure from elsewhere. The numbers are in `unit`."""

    figure: str
    key: str
    against: str  # load: by the GPU's timers and the bytes moved. Or tegrastats
    ours: float | None
    reference: float | None
    tolerance: float
    unit: str
    agrees: bool | None  # None where the board has no such figure

    @classmethod
    def of(
        cls,
        figure: str,
        key: str,
        against: str,
        pair: tuple[float | None, float | None],
        tolerance: float,
        unit: Unit,
        *,
        was_reported: bool = False,
    ) -> Check:
        """From base units. A figure that `was_reported`, and is lost under load, has left its range."""
        ours, reference = pair
        if reference is None or (ours is None and not was_reported):
            agrees = None
        else:
            agrees = ours is not None and abs(ours - reference) <= tolerance
        ours, reference = (None if each is None else round(each * unit.scale, 1) for each in pair)
        return cls(
            figure, key, against, ours, reference, round(tolerance * unit.scale, 1), unit.symbol, agrees
        )

    def text(self, number: float | None) -> str:
        return Unit(self.unit, 1, 1).label(number).replace(".0 ", " ") or "unknown"


def check_findings(checks: Sequence[Check]) -> list[Finding]:
    """One finding for each reference that disagrees."""
    differences: dict[str, list[str]] = {}
    for check in checks:
        if check.agrees is False:
            ours, theirs = check.text(check.ours), check.text(check.reference)
            by = "the load itself" if check.against == "load" else check.against
            differences.setdefault(check.against, []).append(
                f"{check.figure}: {ours} by jetgauge, and {theirs} by {by}."
            )
    return [
        Finding(f"disagrees-with-{against}", " ".join(sentences), _SEND_THE_CHECK)
        for against, sentences in differences.items()
    ]


class Privileges(NamedTuple):
    """How much of the board this user can see."""

    debugfs_readable: bool
    is_root: bool | None = None  # unknown for a tree, a capture or another machine
    is_capture: bool = False  # which is of one instant


def fitting_settings(l4t: str) -> tuple[str, ...]:
    """The values of JETPACK for an L4T release such as 36.4.3."""
    release = (*(int(part) for part in l4t.split(".") if part.isdecimal()), 0)
    return next((names for first, names in reversed(_SETTINGS.items()) if release >= first), ())


def jetpack_finding(l4t: str, setting: str | None) -> Finding | None:
    fitting = fitting_settings(l4t)
    if not fitting or (setting or DEFAULT_JETPACK) in fitting:
        return None
    state = f"is {setting}" if setting else f"is not set, which means {DEFAULT_JETPACK}"
    return Finding(
        "wrong-jetpack-setting",
        f"This board runs L4T {l4t}, but compose's JETPACK {state}.",
        f"Put `JETPACK={fitting[0]}` in .env, and run `docker compose build`.",
    )


def runtime_finding(runtimes: Collection[str]) -> Finding | None:
    if "nvidia" in runtimes:
        return None
    return Finding(
        "docker-runtime-missing",
        "Docker has no `nvidia` runtime, so no container can use the GPU.",
        "On the board, run `sudo apt install nvidia-container-toolkit && sudo nvidia-ctk runtime configure "
        "--runtime=docker && sudo systemctl restart docker`.",
    )
