"""The options that say what a measured command gets done, which `record` and `compare` share."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, Sequence

import click

from jetgauge.cli.console import tell
from jetgauge.cli.options import Command, duration_within
from jetgauge.support.errors import JetgaugeError

if TYPE_CHECKING:
    from jetgauge.runs.counting import Count
    from jetgauge.runs.measure import Plan
    from jetgauge.sampling.sampler import Sampler

_PARAMETERS = {"m": 1e6, "b": 1e9}
_BYTES = {"mb": 1e6, "gb": 1e9, "mib": 2**20, "gib": 2**30}

bits_option = click.option(
    "--bits", type=click.FloatRange(1, 64), default=4, show_default=True, help="Of each parameter of --model."
)
_OPTIONS = (
    click.option(
        "--count",
        multiple=True,
        metavar="NAME=REGEX",
        help="Add up the numbers that the group finds in the command's output, or count the matches. "
        "Without it, llama.cpp, ollama, trtexec and MLC are recognised.",
    ),
    click.option(
        "--model",
        metavar="SIZE",
        help="Give the bandwidth that the token rate needs, for 8B parameters or 4.7GB of weights.",
    ),
    bits_option,
    click.option(
        "--idle",
        type=duration_within(1, 3600),
        metavar="DURATION",
        help="First measure the idle power for so long, for the energy above it.",
    ),
)


def model_size(text: str, bits: float) -> tuple[str, float]:
    """Its name, and the bytes of its weights."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([a-z]+)", text.strip().lower())
    if match and float(match[1]) > 0:
        number, unit = float(match[1]), match[2]
        if unit in _PARAMETERS:
            return f"{number:g}{unit.upper()} at {bits:g} bits", number * _PARAMETERS[unit] * bits / 8
        if unit in _BYTES:
            return text.strip(), number * _BYTES[unit]
    raise click.BadParameter(
        f"{text!r} is not a model size. Give its parameters, like 8B or 500M, or its weights, like 4.7GB.",
        param_hint="--model",
    )


class WorkOptions(NamedTuple):
    counts: Sequence[Count]
    model: str | None
    bits: float
    idle_seconds: float | None

    @property
    def names(self) -> Sequence[str]:
        """Of all that can be counted."""
        from jetgauge.runs.counting import KNOWN_NAMES

        return [count.name for count in self.counts] or KNOWN_NAMES

    def weight_bytes(self, fill: Callable[[str], str] = str) -> float | None:
        """Of the model. `fill` puts a configuration's values into its size."""
        return model_size(fill(self.model), self.bits)[1] if self.model else None

    def add_to(self, plan: Plan, sampler: Sampler, gpu: str, signals: Sequence[int]) -> None:
        """This is when the idle power is measured."""
        from jetgauge.runs.measure import measure_idle

        if self.idle_seconds:
            tell(f"Measuring the idle power for {self.idle_seconds:g} s.")
            plan.idle_watts = measure_idle(sampler, gpu, self.idle_seconds, signals)
        plan.counts = self.counts


def work_options(command: Command) -> Command:
    """Give the command the argument `work`."""

    @functools.wraps(command)
    def parsed(
        *arguments: Any,
        count: Sequence[str],
        model: str | None,
        bits: float,
        idle: float | None,
        **others: Any,
    ) -> Any:
        work = WorkOptions(list(map(_count, count)), model, bits, idle)
        return command(*arguments, work=work, **others)

    decorated: Command = parsed
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _count(text: str) -> Count:
    from jetgauge.runs.counting import Count

    try:
        return Count.parse(text)
    except JetgaugeError as error:
        raise click.BadParameter(str(error), param_hint="--count") from error
