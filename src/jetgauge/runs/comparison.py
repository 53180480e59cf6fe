"""What repeated runs of several configurations show: their means and spread, the winners, and the verdict."""

from __future__ import annotations

import shlex
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Callable, Mapping, NamedTuple, Sequence

from jetgauge.diagnosis.assessment import Ruling, Verdict
from jetgauge.diagnosis.evidence import FED_FROM
from jetgauge.diagnosis.sensitivity import (
    GPU_CLOCK,
    MEMORY_CLOCK,
    Sensitivity,
    Timing,
    ruling_of,
    sensitivity,
)
from jetgauge.model import quantities as q
from jetgauge.runs.counting import PROMPT_TOKENS
from jetgauge.runs.requirements import figures
from jetgauge.runs.run import Run
from jetgauge.support.spread import Ratio, Spread, ratio
from jetgauge.support.text import readable
from jetgauge.tuning.settings import Variation

FAILED, THROTTLED, DISTURBED = "failed", "throttled", "disturbed"
_SHOWN_BY = {GPU_CLOCK: q.GPU_FREQUENCY, MEMORY_CLOCK: q.MEMORY_FREQUENCY}


class Flag(NamedTuple):
    kind: str
    detail: str


class Trial(NamedTuple):
    run: Run | None  # none if it could not start
    flag: Flag | None


def working_megahertz(run: Run, clock: str) -> float | None:
    """A clock's mean while the GPU had work, where the board shows it."""
    trace = run.trace
    hertz = clock in _SHOWN_BY and trace.mean(trace[_SHOWN_BY[clock]], trace[q.GPU_UTILIZATION] >= FED_FROM)
    return hertz / 1e6 if hertz else None


@dataclass(eq=False)
class Configuration:
    settings: Mapping[str, object]
    words: list[str]
    prepare: Sequence[str] = ()  # a command too
    variation: Variation | None = None
    twins_before: int = 0  # with the same settings
    trials: list[Trial] = field(default_factory=list)
    weight_bytes: float | None = None

    def add(self, trial: Trial) -> None:
        """A process that is on the GPU in every run is the command's server. In some, it is a stranger."""
        self.trials.append(trial)
        names = [set(run.command.others.values() if run and run.command else ()) for run, _ in self.trials]
        usual = set.intersection(*names)
        for place, ((run, flag), present) in enumerate(zip(self.trials, names)):
            if not flag and (strangers := sorted(present - usual)):
                self.trials[place] = Trial(
                    run, Flag(DISTURBED, f"{', '.join(strangers)} used the GPU meanwhile")
                )

    @property
    def label(self) -> str:
        lowered = self.variation and self.variation.lowered
        parts = [f"{name}={value}" for name, value in self.settings.items() if lowered in (None, name)]
        return readable(" ".join(parts) or shlex.join(self.words)) + f" ({self.twins_before + 1})" * bool(
            self.twins_before
        )

    @property
    def flags(self) -> list[Flag]:
        return [trial.flag for trial in self.trials if trial.flag]

    @property
    def failed(self) -> bool:
        return any(flag.kind == FAILED for flag in self.flags)

    @property
    def runs(self) -> list[Run]:
        """Those that give its figures: a disturbed one only if there is no other, and never a failed one."""
        for kinds in ((None, THROTTLED), (DISTURBED,)):
            if runs := [run for run, flag in self.trials if run and (flag and flag.kind) in kinds]:
                return runs
        return []

    @property
    def can_win(self) -> bool:
        """Leaving out only its throttled runs would flatter a configuration that makes the board hot."""
        is_sound = any(not trial.flag for trial in self.trials)
        return is_sound and all(flag.kind == DISTURBED for flag in self.flags)

    @property
    def verdict(self) -> Verdict | None:
        """The commonest."""
        return next(
            (verdict for verdict, _ in Counter(run.verdict for run in self.runs).most_common(1)), None
        )

    def spread(self, figure: Callable[[Run], float | None]) -> Spread | None:
        return Spread.of(map(figure, self.runs))

    def figures(self) -> dict[str, float | str | None]:
        """The means that a requirement is held against. All are unknown unless it can win."""
        each = [figures(run) for run in self.runs] if self.can_win else []
        means: dict[str, float | str | None] = {}
        for key, first in each[0].items() if each else ():
            values = [of_run.get(key) for of_run in each]
            spread = Spread.of(value for value in values if not isinstance(value, str))
            means[key] = first if values.count(first) == len(values) else spread and spread.mean
        return means


class Contest(NamedTuple):
    """Each ratio is of a configuration's cost to that of the best, which is the first of the `winners`."""

    winners: list[Configuration]  # with all that the noise does not tell from it
    ratios: dict[Configuration, Ratio]
    entrants: int


@dataclass
class Comparison:
    configurations: list[Configuration]
    notes: list[str] = field(default_factory=list)
    interrupted: bool = False

    @property
    def runs(self) -> list[Run]:
        return [trial.run for each in self.configurations for trial in each.trials if trial.run]

    @cached_property
    def item(self) -> str | None:
        """The work that every run has counted. Speed and energy are then of one item, not of a run."""
        runs = [run for each in self.configurations for run in each.runs]
        names = sorted(runs[0].per_second if runs else (), key=lambda name: name.startswith(PROMPT_TOKENS))
        return next((name for name in names if all(run.per_second.get(name) for run in runs)), None)

    def seconds_each(self, run: Run) -> float:
        return 1 / run.per_second[self.item] if self.item else run.seconds

    def joules_each(self, run: Run) -> float | None:
        return run.joules_per.get(self.item) if self.item else run.energy_joules

    @cached_property
    def fastest(self) -> Contest:
        return self._contest(self.seconds_each)

    @cached_property
    def most_frugal(self) -> Contest:
        return self._contest(self.joules_each)

    @cached_property
    def sensitivities(self) -> dict[str, Sensitivity] | None:
        """By clock. None unless clocks were varied."""
        if not any(each.variation and each.variation.lowered for each in self.configurations):
            return None
        top, *others = self.configurations
        found = {}
        for clock in (clock for clock in top.settings if top.can_win):
            lowered = [
                each for each in others if each.variation and each.variation.lowered == clock and each.can_win
            ]
            used = top.spread(lambda run: working_megahertz(run, clock))  # noqa: B023 - it is called at once
            steps = [self._step(each, clock) for each in lowered]
            if result := sensitivity(self._step(top, clock), steps, used.mean if used else None):
                found[clock] = result
        return found

    @cached_property
    def ruling(self) -> Ruling | None:
        if self.sensitivities is None:
            return None
        busy = self.configurations[0].spread(self._busy)
        return ruling_of(self.sensitivities, busy.mean if busy else None)

    def _busy(self, run: Run) -> float | None:
        """The GPU's share of the time that the speed is of."""
        return run.work.busy_ratios.get(self.item or "", run.trace.mean(run.trace[q.GPU_UTILIZATION]))

    def _step(self, configuration: Configuration, clock: str) -> Timing:
        speed = configuration.spread(lambda run: 1 / self.seconds_each(run))
        assert speed
        return Timing(float(str(configuration.settings[clock])), speed)

    def _contest(self, cost: Callable[[Run], float | None]) -> Contest:
        """There is none if a sound configuration's cost is unknown, since that might be the least."""
        costs = {
            each: spread for each in self.configurations if (spread := each.spread(cost)) and spread.mean > 0
        }
        entrants = sorted((each for each in costs if each.can_win), key=lambda each: costs[each].mean)
        if not entrants or len(entrants) < sum(each.can_win for each in self.configurations):
            return Contest([], {}, 0)
        among = max(len(entrants), 2)
        ratios = {each: ratio(spread, costs[entrants[0]], among) for each, spread in costs.items()}
        return Contest([each for each in entrants if ratios[each].within_noise], ratios, len(entrants))
