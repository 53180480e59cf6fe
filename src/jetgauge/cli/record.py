"""`jetgauge record`: GPUMetrics.csv and its plot with no Prometheus, for a time or during a command."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import click

from jetgauge.cli import options
from jetgauge.support.text import tell

_USUAL_SECONDS = 30.0


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "--duration",
    type=options.duration,
    metavar="DURATION",
    help="How long to record.  [default: 30 s, or until COMMAND ends]",
)
@options.interval_option
@options.output_option
@options.columns_option
@click.option("--gpu", metavar="INDEX", help="This GPU, on a machine with several.")
@options.json_option
@options.source_option
@options.root_option
@options.demo_option
@click.argument("words", metavar="[-- COMMAND]", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def record(
    context: click.Context,
    duration: float | None,
    interval: float,
    output: str | None,
    columns: str,
    gpu: str | None,
    as_json: bool,
    source: str,
    root: Path,
    demo: bool,
    words: Sequence[str],
) -> None:
    """Record this board, or measure a command, with no Prometheus.

    COMMAND keeps standard output and gives its exit status, and the summary goes to standard error.
    With --json, standard output has only the JSON.

    \b
    jetgauge record --duration 30 --interval 0.5
    jetgauge record --columns all -- llama-bench -m model.gguf
    """
    import msgspec

    from jetgauge.runs.measure import CannotRunError, Plan, describe, measure
    from jetgauge.sampling.sampler import open_sampler

    if duration is None and not words:
        duration = _USUAL_SECONDS
    plan = Plan(interval, duration, words, gpu, output, columns == "all", keep_stdout=as_json)
    if duration is not None and not interval <= duration <= plan.longest_seconds:
        raise click.BadParameter(
            f"At this --interval it must be from {interval:g} s to {plan.longest_seconds / 3600:.1f} hours.",
            param_hint="--duration",
        )
    try:
        with open_sampler(source, root, interval_seconds=plan.tick_seconds, demo=demo) as sampler:
            measurement = measure(sampler.latest, plan, tell)
    except CannotRunError as error:
        click.ClickException(str(error)).show()
        context.exit(error.status)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(measurement.as_json())))
    elif words:
        tell(describe(measurement))
    else:
        click.echo(describe(measurement))
    context.exit(measurement.exit_status or 0)
