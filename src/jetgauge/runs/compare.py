"""Running a command again and again in several configurations, by turns, so that heat favours none."""

from __future__ import annotations

import itertools
import math
import re
import shlex
import time
from dataclasses import replace
from typing import Callable, Mapping, NamedTuple, Sequence

from jetgauge.model.reading import Reading, is_capped
from jetgauge.runs.child import CannotRunError, Child
from jetgauge.runs.comparison import (
    DISTURBED,
    FAILED,
    THROTTLED,
    Comparison,
    Configuration,
    Flag,
    Trial,
    working_megahertz,
)
from jetgauge.runs.measure import Plan, measure
from jetgauge.runs.run import Run
from jetgauge.sampling.sampler import Sampler
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import last_line
from jetgauge.tuning.settings import Variation, require_cool
from jetgauge.tuning.tuner import NeedsRebootError, Tuner

MOST_CONFIGURATIONS = 200
_PLACE = re.compile(r"(?<!\$)\{([\w-]+)\}")
_TAIL_BYTES = 300
_SETTLING_SECONDS = 0.3  # for the clocks, and for a reading that shows them
_THROTTLING = ("heat", "over-current")  # a card's power limit is part of the configuration


def configurations(
    words: Sequence[str],
    lists: Mapping[str, Sequence[str]],
    prepare: str | None,
    variations: Sequence[Variation] = (),
) -> list[Configuration]:
    """Every combination. A value stays one piece of text, in the command and in the shell's line."""
    if math.prod(map(len, lists.values())) * (len(variations) or 1) > MOST_CONFIGURATIONS:
        raise JetgaugeError(
            f"That is more than the limit of {MOST_CONFIGURATIONS} configurations.", "Give fewer values."
        )

    found: list[Configuration] = []
    choices: Sequence[Variation | None] = variations or (None,)
    for variation in choices:
        for values in (dict(zip(lists, each)) for each in itertools.product(*lists.values())):
            settings = {**values, **(variation.values if variation else {})}
            command = [filled(word, values) for word in words]
            twins = sum(each.settings == settings for each in found)
            found.append(
                Configuration(
                    settings, command, _in_a_shell(prepare, values) if prepare else (), variation, twins
                )
            )
    return found


def filled(text: str, values: Mapping[str, object]) -> str:
    return _PLACE.sub(lambda place: str(values.get(place[1], place[0])), text)


def _in_a_shell(line: str, values: Mapping[str, str]) -> list[str]:
    """A value that needs quotes is passed apart, since the line may have quotes of its own around it."""
    words = {
        name: text if shlex.quote(text) == text else f'"${{{n}}}"'
        for n, (name, text) in enumerate(values.items(), 1)
    }
    return ["sh", "-c", filled(line, words), "sh", *values.values()]


def settled(board: Sampler) -> Reading:
    """The board after a change of its settings."""
    time.sleep(_SETTLING_SECONDS)
    return board.now()


class Turn(NamedTuple):
    done: int
    total: int
    configuration: Configuration
    round_number: int  # from 1; a warm-up's is 0


class Comparer:
    def __init__(
        self,
        board: Sampler,
        gpu: str,
        plan: Plan,
        signals: Sequence[int],
        tell: Callable[[str], None],
        tuner: Tuner | None = None,
    ) -> None:
        """`signals` grows as they come. The first drops the run that is under way, and ends them all."""
        self._board, self._gpu, self._plan = board, gpu, plan
        self._signals, self._tell, self._tuner = signals, tell, tuner
        self._tail = b""
        self._busy: float | None = None  # of the GPU by itself, after the last run

    def run(self, comparison: Comparison, runs: int, warm_ups: int, on_start: Callable[[Turn], None]) -> None:
        """It fills in the comparison as it goes, so that whatever ends it, what is done is kept."""
        every = comparison.configurations
        # Clocks do not change what a program has to load or compile.
        cold = {(*each.words, *each.prepare): each for each in reversed(every)}
        turns = [(0, each) for _ in range(warm_ups) for each in reversed(cold.values())]
        turns += [(number, each) for number in range(1, runs + 1) for each in every]
        for done, (number, configuration) in enumerate(turns):
            if self._signals:
                break
            if configuration.failed or configuration not in comparison.configurations:
                continue
            on_start(Turn(done, len(turns), configuration, number))
            try:
                trial = self._try(configuration)
            except NeedsRebootError as error:
                comparison.configurations = [
                    each for each in comparison.configurations if each is not configuration
                ]
                comparison.notes.append(f"{configuration.label} is left out. {error}")
                continue
            if not self._signals and (number or (trial.flag and trial.flag.kind == FAILED)):
                configuration.add(trial)
        comparison.interrupted = bool(self._signals)
        if not comparison.configurations:
            raise JetgaugeError(f"Nothing was measured. {' '.join(comparison.notes)}")

    def _try(self, configuration: Configuration) -> Trial:
        if self._tuner and configuration.variation:
            require_cool(self._board.now())
            self._tuner.apply(configuration.variation.setting)
            settled(self._board)
        if configuration.prepare:
            self._busy, self._tail = None, b""
            child = Child(configuration.prepare, self._plan.launch, self._overhear)
            while not child.wait(0.1):
                child.pass_on(self._signals)
            if child.status or self._signals:
                return Trial(
                    None,
                    Flag(FAILED, f"--prepare failed with exit status {child.status}{self._last_words()}"),
                )
        self._tail = b""
        plan = replace(
            self._plan,
            command=configuration.words,
            weight_bytes=configuration.weight_bytes,
            busy_before=self._busy,
        )
        try:
            run = measure(self._board, self._gpu, plan, self._signals, self._tell, overhear=self._overhear)
        except CannotRunError as error:
            return Trial(None, Flag(FAILED, error.cause.rstrip(".")))
        self._busy = run.command.busy_after if run.command else None
        return Trial(run, self._flag(run, configuration.variation))

    def _flag(self, run: Run, variation: Variation | None) -> Flag | None:
        if run.exit_status:
            return Flag(FAILED, f"{run.flaw}{self._last_words()}")
        if limit := next((limit for limit in run.assessment.limits if limit.id in _THROTTLING), None):
            return Flag(THROTTLED, limit.evidence.rstrip("."))
        if run.flaw:
            return Flag(DISTURBED, run.flaw)
        if variation and variation.lowered:
            ceiling, seen = variation.values[variation.lowered], working_megahertz(run, variation.lowered)
            if isinstance(ceiling, (int, float)) and is_capped(ceiling, seen):
                return Flag(DISTURBED, f"the clock ran at {seen:.0f} MHz, so its ceiling did not hold")
        return None

    def _overhear(self, _stream: int, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def _last_words(self) -> str:
        return f", after printing {line!r}" if (line := last_line(self._tail)) else ""
