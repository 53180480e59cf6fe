"""Conditions on a run's figures, such as `seconds<10`, for a script to pass or fail by."""

from __future__ import annotations

import difflib
import math
import operator
import re
from typing import Any, Callable, Collection, Iterable, Mapping, NamedTuple, Sequence

from jetgauge.diagnosis.assessment import Verdict
from jetgauge.loadgen.result import REQUIREMENT, Failure, LoadResult
from jetgauge.model import quantities as q
from jetgauge.runs.run import TIME_KEYS, Run
from jetgauge.support.errors import JetgaugeError

_SIGNS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_FORM = re.compile(rf"\s*([^<>!=]+?)\s*({'|'.join(_SIGNS)})\s*(\S+)\s*")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)
_OF_COUNTS = ("counts", "per_second", "joules_per")
_OF_A_LOAD = ("operations_per_second", "bytes_per_second", "operations_per_joule", "bytes_per_joule")
OF_A_SOAK = (
    "first_throttling_seconds", "rate_lost_percent", "steady_celsius", "end_celsius", "margin_celsius",
    "celsius_per_watt", "highest_ambient_celsius",
)  # fmt: skip
_OF_ANY_RUN: dict[str, Callable[[Run], float | str | None]] = {
    "energy_joules": lambda run: run.energy_joules,
    "energy_above_idle_joules": lambda run: run.energy_above_idle_joules,
    "model_bandwidth_percent": lambda run: run.work.model_bandwidth_percent,
    "gpu_utilization_mean": lambda run: run.assessment.gpu_utilization_mean,
    "gpu_frequency_percent_mean": lambda run: run.trace.mean(run.trace.frequency_percent()),
    "exit_status": lambda run: run.exit_status,
    "limits": lambda run: len(run.assessment.limits) if len(run.trace) else None,
    "verdict": lambda run: None if run.verdict is Verdict.UNDETERMINED else str(run.verdict),
}
_KEYS = [
    *TIME_KEYS,
    *_OF_ANY_RUN,
    *_OF_A_LOAD,
    *OF_A_SOAK,
    *(f"{group}{each.key}" for group in ("", "means.", "peaks.") for each in q.SUMMARIZED),
]


class Requirement(NamedTuple):
    key: str
    sign: str
    bound: float | str

    def __str__(self) -> str:
        return f"{self.key}{self.sign}{_text(self.bound)}"

    def fault(self, figures: Mapping[str, float | str | None]) -> str | None:
        """Why it does not hold."""
        value = figures.get(self.key)
        if value is not None and _SIGNS[self.sign](value, self.bound):
            return None
        return f"{self} does not hold: {self.key} is {'unknown' if value is None else _text(value)}."


def parse_requirements(texts: Iterable[str], counted: Collection[str] | None = None) -> list[Requirement]:
    """`counted` are the names of all that a run can count, where that is known in advance."""
    keys = _KEYS + [f"{group}.{name}" for group in _OF_COUNTS for name in counted or ()]
    return [_parse(text, keys, any_count=counted is None) for text in texts]


def figures(run: Run) -> dict[str, float | str | None]:
    """By the keys that a requirement may name. A quantity's own key stands for its mean."""
    assessment, work, load = run.assessment, run.work, run.load
    groups: dict[str, Mapping[str, float | None]] = {
        "means": assessment.means,
        "peaks": assessment.peaks,
        **{group: getattr(work, group) for group in _OF_COUNTS},
    }
    return {
        **run.times,
        **{key: figure(run) for key, figure in _OF_ANY_RUN.items()},
        **{key: getattr(run.load_phase or (load and load.soak_phase), key, None) for key in _OF_A_LOAD},
        **(soak_figures(load) if load else {}),
        **({"first_throttling_seconds": math.inf} if load and _never_throttled(load) else {}),
        **assessment.means,
        **{f"{group}.{key}": value for group, values in groups.items() for key, value in values.items()},
    }


def unmet_by(run: Run, requirements: Sequence[Requirement]) -> list[Failure]:
    known = figures(run) if requirements else {}
    return [Failure(REQUIREMENT, fault) for each in requirements if (fault := each.fault(known))]


def soak_figures(load: LoadResult) -> dict[str, float | None]:
    return {key: getattr(load if hasattr(load, key) else load.soak, key, None) for key in OF_A_SOAK}


def _never_throttled(load: LoadResult) -> bool:
    """Through a whole load, on a board that would have told."""
    return (
        load.ok
        and not load.throttled_after_seconds
        and any(each.throttling is not None for each in load.phases)
    )


def _parse(text: str, keys: list[str], *, any_count: bool) -> Requirement:
    found = _FORM.fullmatch(text)
    if not found:
        raise JetgaugeError(
            f"{text!r} is not a requirement.", "Write it like 'seconds<10', in quotes for the shell's sake."
        )
    key, sign, bound = found.groups()
    group, _, name = key.partition(".")
    key = f"{group.lower()}.{name}" if group.lower() in _OF_COUNTS else key.lower()
    if key not in keys and not (any_count and name and group.lower() in _OF_COUNTS):
        near = difflib.get_close_matches(key, keys, 3, 0.5) or [*TIME_KEYS, *_OF_ANY_RUN]
        raise JetgaugeError(f"There is no figure {key!r}.", f"Did you mean one of: {', '.join(near)}?")
    if key != "verdict":
        if not _NUMBER.fullmatch(bound):
            raise JetgaugeError(f"{bound!r} is not a number.", f"Give {key} a plain one, such as 12.5.")
        return Requirement(key, sign, float(bound))
    verdicts = [str(each) for each in Verdict if each is not Verdict.UNDETERMINED]
    if sign[0] in "<>" or bound.lower() not in verdicts:
        raise JetgaugeError(f"{text!r} cannot hold.", f"A verdict is = or != one of: {', '.join(verdicts)}.")
    return Requirement(key, sign, bound.lower())


def _text(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.10g}"
