"""`jetgauge record`: GPUMetrics.csv and its plot with no Prometheus, for a time or during a command."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import click

from jetgauge.cli import options
from jetgauge.cli.console import catching_signals, show, show_json, tell
from jetgauge.cli.work import WorkOptions, work_options
from jetgauge.support.errors import JetgaugeError

_USUAL_SECONDS = 30.0


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "--duration",
    type=options.duration,
    metavar="DURATION",
    help="How long to record.  [default: 30 s, or until COMMAND ends]",
)
@options.interval_option
@work_options
@click.option("--no-count", is_flag=True, help="Leave the command's output alone, as a pager needs.")
@options.require_option
@options.output_option
@options.columns_option
@options.report_option
@options.overwrite_option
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
    work: WorkOptions,
    no_count: bool,
    required: Sequence[str],
    output: str | None,
    columns: str,
    report: Path | None,
    overwrite: bool,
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
    jetgauge record --report run.html -- llama-bench -m model.gguf
    """
    from jetgauge.sampling.choice import is_this_machine
    from jetgauge.sampling.sampler import BRIEF_PERIOD_SECONDS, open_sampler
    from jetgauge.sources.source import Energy

    if (work.counts or work.model) and (no_count or not words):
        raise click.UsageError("--count and --model need a command's output, and so no --no-count.")
    requirements = options.requirements(required, work.names if words else ()) if required else []
    weight_bytes = work.weight_bytes()
    if duration is None and not words:
        duration = _USUAL_SECONDS
    period = min(interval, BRIEF_PERIOD_SECONDS if words else 1.0)
    with open_sampler(source, root, interval_seconds=period, demo=demo, energy=Energy.TIMED) as sampler:
        # Meanwhile the sampler sees whether the GPU is busy already.
        from jetgauge.runs.child import Launch
        from jetgauge.runs.measure import Plan, measure
        from jetgauge.runs.saved import Files
        from jetgauge.views import data, text
        from jetgauge.views.saving import Journal, Saver, chosen_path

        plan = Plan(
            interval,
            duration,
            period,
            words,
            Launch(keep_stdout=as_json),
            is_local=is_this_machine(source, root),
        )
        if duration is not None and not interval <= duration <= plan.longest_seconds:
            raise click.BadParameter(
                f"At this --interval it must be from {interval:g} s "
                f"to {plan.longest_seconds / 3600:.1f} hours.",
                param_hint="--duration",
            )
        reading, writer = sampler.latest(), options.new_writer(overwrite, root)
        index = reading.choose_gpu(gpu)
        path = chosen_path(output, simulated=reading.board.simulated)
        writer.prepare([*Files.beside(path), *([report] if report else [])])
        signals = context.with_resource(catching_signals())  # until the files are safe
        work.add_to(plan, sampler, index, signals.caught)
        plan.counts, plan.weight_bytes = None if no_count else plan.counts, weight_bytes
        journal = Journal(path, tell)
        until = "until the command ends" if duration is None else f"for {duration:g} s"
        tell(f"Recording {reading.platform} {until}. Ctrl-C stops early and keeps the rows.")
        try:
            run = measure(sampler, index, plan, signals.caught, tell, journal.add)
        except JetgaugeError:
            journal.discard()
            raise
    try:
        files = Saver(writer, columns == "all").save_or_rescue(run, path)
    except JetgaugeError as error:
        if not journal.rows:
            journal.discard()
            raise
        raise JetgaugeError(str(error), f"The first {journal.rows:,} rows are in {journal.path}.") from error
    journal.discard()
    options.write_report(writer, report, [run], columns)
    if as_json:
        show_json(data.results(run, files))
    else:
        (tell if words else show)(text.render(run, files))
    holds = options.all_hold(requirements, run)
    context.exit(run.exit_status or int(not holds))
