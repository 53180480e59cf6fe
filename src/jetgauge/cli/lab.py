"""`jetgauge lab`."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jetgauge.cli import options
from jetgauge.cli.console import catching_signals, show, show_json, tell
from jetgauge.support.errors import JetgaugeError

if TYPE_CHECKING:
    from jetgauge.traces.prometheus.client import Prometheus


@click.command("lab")
@click.option("--contrast", is_flag=True, help="Add a GPU-bound and a memory-bound load, side by side.")
@click.option(
    "--duration",
    type=options.duration_within(1, 3600),
    default="30",
    show_default=True,
    metavar="DURATION",
    help="How long each recording is. A load takes the middle two thirds.",
)
@options.interval_option
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Where the files go.  [default: logs, or logs/demo with --demo]",
)
@options.columns_option
@options.report_option
@options.overwrite_option
@click.option("--gpu", metavar="INDEX", help="The GPU to record.  [default: the one that CUDA uses]")
@options.json_option
@options.source_option
@options.root_option
@options.demo_option
@options.prometheus_options
def lab(
    contrast: bool,
    duration: float,
    interval: float,
    output: Path | None,
    columns: str,
    report: Path | None,
    overwrite: bool,
    gpu: str | None,
    as_json: bool,
    source: str,
    root: Path,
    demo: bool,
    prometheus: Prometheus | None,
) -> None:
    """Run the whole exercise: idle, then load, then files and a summary.

    It writes GPUMetrics.csv (idle), GPUMetricsLoad.csv (with `medium` inside), their plots and
    GPUReport.html. It needs no Prometheus, root or Docker. Ctrl-C keeps what has been recorded.
    With --prometheus it runs nothing, and takes the same files from the latest `jetgauge load lab`.
    """
    if interval > duration:
        raise click.BadParameter("It cannot be longer than the duration.", param_hint="--interval")
    if prometheus and (contrast or demo or source != "auto" or root != Path("/")):
        raise click.UsageError(
            "--prometheus takes a run that is over. Leave out --contrast and the board's options."
        )
    from jetgauge.runs.lab import Exercise, LabPlan, fetch_lab, run_lab
    from jetgauge.sampling.choice import require_this_machine
    from jetgauge.sampling.sampler import open_sampler
    from jetgauge.views import lab as view
    from jetgauge.views.saving import Saver

    require_this_machine(source, root)
    folder = view.Folder(output, report, Saver(options.new_writer(overwrite), columns == "all"), tell)
    exercise = Exercise(folder.save)
    with ExitStack() as stack:
        try:
            if prometheus:
                fetch_lab(prometheus, gpu, exercise, tell)
            else:
                sampler = stack.enter_context(
                    open_sampler(source, root, interval_seconds=interval, demo=demo)
                )
                folder.prepare(simulated=demo)
                stop = stack.enter_context(catching_signals()).stop  # until the files are safe
                run_lab(sampler, LabPlan(duration, interval, gpu, contrast, demo), exercise, stop, tell)
        except JetgaugeError as error:
            exercise.problems.append(str(error))
        written = folder.finish(exercise) if exercise.runs else None
    if exercise.runs and as_json:
        show_json(view.summary_json(exercise, folder.files, written))
    elif exercise.runs:
        show(view.summary_text(exercise, folder.files, written))
    if exercise.problems:
        raise JetgaugeError(" ".join(exercise.problems))
