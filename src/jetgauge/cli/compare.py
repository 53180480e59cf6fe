"""`jetgauge compare`."""

from __future__ import annotations

import os
import re
import shlex
import sys
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Iterator, Sequence

import click

from jetgauge.cli import options
from jetgauge.cli.console import catching_signals, json_bytes, show, show_json, tell
from jetgauge.cli.work import WorkOptions, work_options
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable

if TYPE_CHECKING:
    from jetgauge.model.reading import Reading
    from jetgauge.runs.child import User
    from jetgauge.runs.compare import Turn
    from jetgauge.runs.comparison import Comparison, Configuration
    from jetgauge.sampling.sampler import Sampler
    from jetgauge.support.files import Writer
    from jetgauge.tuning.settings import Experiment, Variation
    from jetgauge.views.comparison import ComparisonFiles

_CLOCKS, _MODE = ("gpu-clock", "memory-clock", "cpu-clock"), "power-mode"
_ROW_SECONDS = 0.5
_ENDINGS = (".json", ".csv", ".md", ".html")


def _list(value: str) -> tuple[str, list[str]]:
    name, equals, values = value.partition("=")
    if not (equals and re.fullmatch(r"[\w-]+", name)):
        raise click.BadParameter("Give it as NAME=A,B, such as batch=1,8,32.")
    return name, [each.strip().replace("\\,", ",") for each in re.split(r"(?<!\\),", values)]


def _varied(values: Sequence[str]) -> dict[str, list[str]]:
    """Each thing to vary, with the modes that are named."""
    varied: dict[str, list[str]] = {}
    for value in values:
        names, _, modes = value.partition("=")
        for name in (each.strip().lower() for each in names.split(",")):
            if name not in (*_CLOCKS, _MODE) or (modes and name != _MODE):
                choices = f"Choose from {', '.join(_CLOCKS)}, {_MODE} and {_MODE}=NAME,NAME."
                raise click.BadParameter(choices, param_hint="--vary")
            varied[name] = [each.strip() for each in modes.split(",") if each.strip()]
    return varied


@click.command("compare", context_settings={"allow_interspersed_args": False})
@click.option(
    "--with",
    "lists",
    type=_list,
    multiple=True,
    metavar="NAME=A,B",
    help="Try each value in place of {NAME}. May be repeated.",
)
@click.option(
    "--vary",
    multiple=True,
    metavar="WHAT",
    help="On a Jetson, with sudo: try a lower gpu-clock, memory-clock or cpu-clock, or each power-mode.",
)
@click.option(
    "--runs", type=click.IntRange(1, 1000), default=5, show_default=True, help="Of each configuration."
)
@click.option(
    "--warmup",
    type=click.IntRange(0, 100),
    default=1,
    show_default=True,
    help="Runs of each command that do not count.",
)
@click.option(
    "--prepare", metavar="'SHELL LINE'", help="Run this before each run, unmeasured. {NAME} is replaced."
)
@work_options
@options.require_option
@click.option("--show-output", is_flag=True, help="Show what the command prints, on standard error.")
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    help="The name or folder of the JSON, CSV, Markdown and report.  [default: logs/Compare]",
)
@options.report_option
@options.overwrite_option
@click.option(
    "--restore", is_flag=True, help="Only put back what a --vary left when it lost its power or its guard."
)
@click.option("--gpu", metavar="INDEX", help="This GPU, on a machine with several.")
@options.json_option
@options.source_option
@options.root_option
@options.demo_option
@click.argument("words", metavar="-- COMMAND", nargs=-1, type=click.UNPROCESSED)
def compare(
    lists: Sequence[tuple[str, list[str]]],
    vary: Sequence[str],
    runs: int,
    warmup: int,
    prepare: str | None,
    work: WorkOptions,
    required: Sequence[str],
    show_output: bool,
    output: str | None,
    report: Path | None,
    overwrite: bool,
    restore: bool,
    gpu: str | None,
    as_json: bool,
    source: str,
    root: Path,
    demo: bool,
    words: Sequence[str],
) -> None:
    """Run COMMAND several times in each configuration, by turns, and compare time and energy.

    The exit status is 1 if a run failed or a requirement does not hold.

    \b
    jetgauge compare --with batch=1,8,32 --count 'frames=(\\d+) frames' -- python detect.py {batch}
    sudo jetgauge compare --vary gpu-clock --vary memory-clock -- llama-bench -m model.gguf
    """
    from jetgauge.runs.child import Launch, User
    from jetgauge.runs.compare import Comparer
    from jetgauge.runs.comparison import Comparison
    from jetgauge.runs.measure import Plan
    from jetgauge.sampling.choice import is_this_machine
    from jetgauge.sampling.sampler import BRIEF_PERIOD_SECONDS, open_sampler
    from jetgauge.sources.source import Energy
    from jetgauge.tuning.tuner import Tuner

    varied = _varied(vary)
    _check(lists, varied, words, prepare, restore)
    requirements = options.requirements(required, work.names)
    user = User.behind_sudo() if varied else None
    comparison, error = Comparison(_configurations(words, lists, prepare, work)), None
    writer = options.new_writer(overwrite, root)
    with catching_signals() as signals:
        try:
            with ExitStack() as stack:
                period = BRIEF_PERIOD_SECONDS
                sampler = stack.enter_context(
                    open_sampler(source, root, interval_seconds=period, demo=demo, energy=Energy.TIMED)
                )
                reading, tuner = sampler.latest(), None
                index = reading.choose_gpu(gpu)
                files = _files(output, report, simulated=reading.board.simulated)
                if varied or restore:
                    board = _root_to_tune(reading, index, source, root, demo, varied, words)
                    tuner = stack.enter_context(Tuner(board, tell))
                    if restore:
                        tell("Nothing is left to put back.")
                        return
                    experiment = _experiment(sampler, board, varied)
                    comparison = Comparison(
                        _configurations(words, lists, prepare, work, experiment.variations), experiment.notes
                    )
                    tuner.guard(experiment.original)
                with user.acting() if user else nullcontext():
                    writer.prepare(files)
                launch = Launch(keep_stdout=True, is_unattended=True, is_silent=not show_output, user=user)
                plan = Plan(_ROW_SECONDS, None, period, (), launch, is_this_machine(source, root))
                work.add_to(plan, sampler, index, signals.caught)
                on_start = stack.enter_context(_showing_progress(runs, is_plain=show_output))
                Comparer(sampler, index, plan, signals.caught, tell, tuner).run(
                    comparison, runs, warmup, on_start
                )
        except JetgaugeError as caught:  # what is done is kept
            error, comparison.interrupted = caught, True
        if any(each.trials for each in comparison.configurations):
            _deliver(comparison, files, writer, user, as_json)
    if error:
        raise error
    every = comparison.configurations
    holds = [options.figures_hold(requirements, each.figures(), each.label) for each in every if requirements]
    sys.exit(
        128 + signals.caught[0]
        if comparison.interrupted
        else int(any(each.failed for each in every) or not all(holds))
    )


def _deliver(
    comparison: Comparison, files: ComparisonFiles, writer: Writer, user: User | None, as_json: bool
) -> None:
    from jetgauge.views import comparison as view

    if user:  # with `sudo -E`, matplotlib's cache would be root's files in the user's home
        os.environ.setdefault("MPLCONFIGDIR", str(Path("~root/.cache/matplotlib").expanduser()))
    results = view.results(comparison, files)
    try:
        texts = (view.csv_text(comparison), view.markdown(comparison))
        contents = [json_bytes(results), *map(str.encode, texts), view.report(comparison)]
        with user.acting() if user else nullcontext():
            for path, content in zip(files, contents):
                writer.write(path, content)
        tell(f"Wrote {', '.join(map(str, files))}")
    finally:  # the figures survive a full disk
        if as_json:
            show_json(results)
        else:
            show(view.render(comparison))


def _check(
    lists: Sequence[tuple[str, list[str]]],
    varied: dict[str, list[str]],
    words: Sequence[str],
    prepare: str | None,
    restore: bool,
) -> None:
    names = [name for name, _ in lists] + list(varied)
    if restore and (words or names):
        raise click.UsageError("--restore takes no command, --with or --vary.")
    if not words and not restore:
        raise click.UsageError("Give the command after --, such as `jetgauge compare -- python detect.py`.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise click.UsageError(f"{twice[0]} is given twice. Put all its values in one list.")
    if varied.keys() & _CLOCKS and (lists or _MODE in varied):
        raise click.UsageError(
            "Clocks are varied for one command in one power mode. Leave out --with and power-mode."
        )
    for name in (
        name for name, _ in lists if not any(f"{{{name}}}" in text for text in (*words, prepare or ""))
    ):
        tell(f"Neither the command nor --prepare has {{{name}}}, so its values all run the same.")


def _configurations(
    words: Sequence[str],
    lists: Sequence[tuple[str, list[str]]],
    prepare: str | None,
    work: WorkOptions,
    variations: Sequence[Variation] = (),
) -> list[Configuration]:
    from jetgauge.runs.compare import configurations, filled

    found = configurations(words, dict(lists), prepare, variations)
    for each in found:
        each.weight_bytes = work.weight_bytes(partial(filled, values=each.settings))
    return found


def _files(output: str | None, report: Path | None, *, simulated: bool) -> ComparisonFiles:
    from jetgauge.views.comparison import ComparisonFiles
    from jetgauge.views.saving import default_folder

    path = Path(output).expanduser() if output else default_folder(simulated=simulated)
    if not output or output.endswith("/") or os.path.isdir(path):  # noqa: PTH112 - it never raises
        path /= "Compare"
    stem = path.stem if path.suffix.lower() in _ENDINGS else path.name
    files = ComparisonFiles(*(path.with_name(stem + ending) for ending in _ENDINGS))
    return files._replace(report=report) if report else files


def _root_to_tune(
    reading: Reading,
    gpu: str,
    source: str,
    root: Path,
    demo: bool,
    varied: dict[str, list[str]],
    words: Sequence[str],
) -> Path:
    from jetgauge.sampling.choice import is_this_machine, is_url
    from jetgauge.sources.simulated import demo_root
    from jetgauge.tuning.settings import advice_for_a_card

    if reading.gpus[gpu].is_card or not reading.is_jetson:
        raise JetgaugeError(
            "--vary changes only a Jetson, and has changed nothing here.",
            advice_for_a_card(reading, gpu, varied, shlex.join(words)),
        )
    if (
        not demo
        and not is_this_machine(source, root)
        and not (reading.board.simulated and not is_url(source) and root.is_dir())
    ):
        raise JetgaugeError(
            "--vary changes this machine, but --source or --root shows another.",
            "Leave them out, and run it on the board.",
        )
    return demo_root() if demo else root


def _experiment(sampler: Sampler, root: Path, varied: dict[str, list[str]]) -> Experiment:
    from jetgauge.runs.compare import settled
    from jetgauge.sources.tree import open_tree
    from jetgauge.tuning.settings import vary_clocks, vary_modes

    with closing(open_tree(root)) as tree:
        if _MODE in varied:
            return vary_modes(tree, settled(sampler), varied[_MODE])
        return vary_clocks(tree, settled(sampler), list(varied))


@contextmanager
def _showing_progress(runs: int, *, is_plain: bool) -> Iterator[Callable[[Turn], None]]:
    """A bar on a terminal, and elsewhere a line for each run."""

    def name(progress: Turn) -> str:
        turn = f"run {progress.round_number} of {runs}" if progress.round_number else "warm-up"
        return printable(f"{progress.configuration.label}, {turn}")

    if is_plain or not sys.stderr.isatty():
        yield lambda progress: tell(f"[{progress.done + 1}/{progress.total}] {name(progress)}")
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    with bars.Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=1,
        speed_estimate_period=1e9,
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda progress: bar.update(
            task, completed=progress.done, total=progress.total, description=name(progress), refresh=True
        )
