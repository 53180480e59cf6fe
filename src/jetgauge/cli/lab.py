"""`jetgauge lab`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from jetgauge.cli import options
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import tell

_SHORTEST_SECONDS, _LONGEST_SECONDS = 1, 3600


@click.command("lab")
@click.option("--contrast", is_flag=True, help="Add a GPU-bound and a memory-bound load, side by side.")
@click.option(
    "--duration",
    type=options.duration,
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
@click.option(
    "--gpu", default="0", metavar="INDEX", help="The GPU that CUDA uses, on a machine with several."
)
@options.json_option
@options.source_option
@options.root_option
@options.demo_option
def lab(
    contrast: bool,
    duration: float,
    interval: float,
    output: Path | None,
    columns: str,
    gpu: str,
    as_json: bool,
    source: str,
    root: Path,
    demo: bool,
) -> None:
    """Run the whole exercise: idle, then load, then files and a summary.

    It writes GPUMetrics.csv (idle), GPUMetricsLoad.csv (with `medium` inside), their plots and
    GPUReport.html. It needs no Prometheus, root or Docker. Ctrl-C keeps what has been recorded.
    """
    if not _SHORTEST_SECONDS <= duration <= _LONGEST_SECONDS:
        raise click.BadParameter("It must be from 1 s to 1 h.", param_hint="--duration")
    if interval > duration:
        raise click.BadParameter("It cannot be longer than the duration.", param_hint="--interval")
    from jetgauge.runs.lab import Plan, run_lab
    from jetgauge.sampling.sampler import open_sampler
    from jetgauge.views.lab import summary_json, summary_text, write_report
    from jetgauge.views.saving import default_folder

    with open_sampler(source, root, interval_seconds=interval, demo=demo) as sampler:
        folder = output or default_folder(simulated=sampler.latest().board.simulated)
        plan = Plan(folder, duration, interval, gpu, contrast, columns == "all", demo)
        outcome = run_lab(sampler, plan, tell, write_report)
    if outcome.recordings:
        click.echo(json.dumps(summary_json(outcome), indent=2) if as_json else summary_text(outcome))
    if outcome.problems:
        raise JetgaugeError(" ".join(outcome.problems))
