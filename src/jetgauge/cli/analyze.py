"""`jetgauge analyze`."""

from __future__ import annotations

import json
import re
from pathlib import Path

import click

from jetgauge.cli.options import columns_option, duration, json_option


def _hertz(value: object) -> float:
    match = re.fullmatch(r"(\d{2,4}(?:\.\d+)?) ?(?:mhz)?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise click.BadParameter("Give it in MHz, such as 1020.")
    return float(match[1]) * 1e6


_LOG = click.Path(path_type=Path, readable=False)  # the reader says what is wrong with it


@click.command("analyze")
@click.argument("file", type=_LOG)
@click.argument("file2", type=_LOG, required=False)
@json_option
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    help="One log: write it as this CSV, with its plot beside it. Two: the PNG of the comparison "
    "[default: logs/Comparison.png].",
)
@columns_option
@click.option("--gpu", metavar="INDEX", help="Only this GPU of a log with several.")
@click.option("--interval", type=duration, metavar="TIME", help="Time between rows, for a log with no times.")
@click.option("--max-clock", type=_hertz, metavar="MHZ", help="The GPU's top clock, for a log without it.")
@click.option("--header", metavar="NAME,NAME", help="The columns' names, for a CSV with no header.")
@click.option("--platform", metavar="TEXT", help="What to call the machine in titles.")
def analyze(
    file: Path,
    file2: Path | None,
    as_json: bool,
    output: str | None,
    columns: str,
    gpu: str | None,
    interval: float | None,
    max_clock: float | None,
    header: str | None,
    platform: str | None,
) -> None:
    """Give the summary and verdict of a log, or compare FILE (before) with FILE2 (after).

    A log is GPUMetrics.csv, tegrastats' output or nvidia-smi's CSV. `-` is standard input.
    """
    if file2 and output and not output.lower().endswith(".png"):
        raise click.UsageError("With two logs, --output names the plot, so it must end in .png.")
    from jetgauge.runs import analyze
    from jetgauge.traces.logs import Hints

    hints = Hints(interval, max_clock, header, platform)
    runs = analyze.read_runs(file, hints, gpu)
    if file2:
        pair = analyze.only_run(runs), analyze.only_run(analyze.read_runs(file2, hints, gpu))
        click.echo(
            json.dumps(analyze.comparison_json(*pair), indent=2)
            if as_json
            else analyze.comparison_text(*pair)
        )
        written = analyze.save_comparison(*pair, output)
    else:
        click.echo(
            json.dumps(analyze.summary_json(runs), indent=2) if as_json else analyze.summary_text(runs)
        )
        written = analyze.convert(runs, output, all_columns=columns == "all") if output else []
    for path in written:
        click.echo(f"Wrote {path}", err=True)
