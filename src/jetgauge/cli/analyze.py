"""`jetgauge analyze`."""

from __future__ import annotations

import os
import re
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Callable, NoReturn, Sequence

import click

from jetgauge.cli import options
from jetgauge.cli.console import show, show_json, tell
from jetgauge.cli.options import columns_option, duration, json_option
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import joined, readable, say


def _hertz(value: object) -> float:
    match = re.fullmatch(r"(\d{2,4}(?:\.\d+)?) ?(?:mhz)?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise click.BadParameter("Give it in MHz, such as 1020.")
    return float(match[1]) * 1e6


def _column(value: str) -> tuple[str, str]:
    name, equals, reading = value.rpartition("=")
    if not equals:
        raise click.BadParameter(
            "Give it as NAME=UNIT or NAME=OTHER_NAME, such as power=mW or load=gpu_util."
        )
    return name, reading


if TYPE_CHECKING:
    from jetgauge.runs.requirements import Requirement
    from jetgauge.runs.run import Run
    from jetgauge.views.saving import Saver

_LOG = click.Path(path_type=Path, readable=False)  # the reader says what is wrong with it


@click.command("analyze")
@click.argument("files", type=_LOG, nargs=-1, required=True, metavar="FILE... | FOLDER")
@json_option
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    help="One log: write it as this CSV, with its plot and JSON. Two: the PNG of the comparison "
    "[default: logs/Comparison.png]. More, or a folder: the table as a CSV, or the runs as a PNG.",
)
@columns_option
@options.report_option
@options.overwrite_option
@options.require_option
@click.option("--gpu", metavar="INDEX", help="Only this GPU of a log with several.")
@click.option(
    "--run",
    "numbers",
    type=click.IntRange(1),
    multiple=True,
    metavar="N",
    help="Only this run of a log with several. To compare, give it once for both logs or once for each.",
)
@click.option(
    "--gpu-count",
    type=click.IntRange(1, 64),
    metavar="N",
    help="How many GPUs' rows take turns, in a log with no index.",
)
@click.option(
    "--column",
    "readings",
    type=_column,
    multiple=True,
    metavar="NAME=HOW",
    help="A column's unit (power=mW), a name to read it by (load=gpu_util), or nothing to leave it out.",
)
@click.option("--interval", type=duration, metavar="TIME", help="Time between rows, for a log with no times.")
@click.option("--max-clock", type=_hertz, metavar="MHZ", help="The GPU's top clock, for a log without it.")
@click.option("--header", metavar="NAME,NAME", help="The columns' names, for a CSV with no header.")
@click.option("--platform", metavar="TEXT", help="What to call the machine in titles.")
def analyze(
    files: tuple[Path, ...],
    as_json: bool,
    output: str | None,
    columns: str,
    report: Path | None,
    overwrite: bool,
    required: tuple[str, ...],
    gpu: str | None,
    numbers: tuple[int, ...],
    gpu_count: int | None,
    readings: tuple[tuple[str, str], ...],
    interval: float | None,
    max_clock: float | None,
    header: str | None,
    platform: str | None,
) -> None:
    """Give the summary and verdict of a log, compare two (before and after), or make a table of more.

    A log is a saved run, the output of tegrastats, nvidia-smi, jtop's logger or Jetson Power GUI, or a CSV
    of your own. `-` is standard input. A folder always gives the table, with the odd runs marked.
    """
    from jetgauge.runs.analyze import files_read, indices, is_journal, only_run, read_runs
    from jetgauge.traces.logs import Hints
    from jetgauge.views import data, text
    from jetgauge.views.saving import Saver

    def read(path: Path, place: int = 0) -> list[Run]:
        hints = Hints(interval, max_clock, header, readings, gpu_count)
        return read_runs(path, hints, gpu, platform, numbers[place % len(numbers)] if numbers else None)

    requirements = options.requirements(required)
    is_plot = _is_png(output)
    are_journals = len(files) > 1 and bool(output) and not is_plot and all(map(is_journal, files))
    is_table = not are_journals and (len(files) > 2 or any(map(os.path.isdir, files)))
    if len(numbers) > (1 if is_table else len(files)):
        raise click.UsageError("Give --run once, or once for each of two logs.")
    if is_table:
        _exit(_tabulate(files, read, requirements, output, report, overwrite, as_json))
    writer = options.new_writer(overwrite, *(each for path in files for each in files_read(path)))
    saver = Saver(writer, columns == "all")
    if output and are_journals:
        logs = _finish_each(files, read, output, Saver(options.new_writer(False, *files), saver.all_columns))
        runs, checked = logs[-1], [run for log in logs for run in log]
        if as_json:
            show_json(data.results_of_log(runs))
        options.write_report(writer, report, runs)
    elif len(files) == 2:
        if output and not is_plot:
            raise click.UsageError("With two logs, --output names the plot, so it must end in .png.")
        before, after = checked = [only_run(read(path, place)) for place, path in enumerate(files)]
        _compare(before, after, output, report, saver, as_json)
    else:
        runs = checked = read(files[0])
        if as_json:
            show_json(data.results_of_log(runs))
        else:
            first = ["GPU 0, " * (len(indices(runs)) > 1 and run.trace.subject.gpu == "0") for run in runs]
            show("\n\n\n".join(prefix + text.render(run) for prefix, run in zip(first, runs)))
        if output:
            _convert(runs, output, saver)
        options.write_report(writer, report, runs)
    named = [(run, _name(run) if len(checked) > 1 else "") for run in checked]
    _exit(all([options.all_hold(requirements, *each) for each in named]))  # noqa: C419 - tell of each


def _exit(all_held: bool) -> NoReturn:
    click.get_current_context().exit(0 if all_held else 1)


def _name(run: Run) -> str:
    subject = run.trace.subject
    number = f"run {subject.run_number}" if subject.run_number else None
    return joined(readable(run.file or ""), say("GPU ", subject.gpu), number)


def _tabulate(
    paths: Sequence[Path],
    read: Callable[[Path], list[Run]],
    requirements: Sequence[Requirement],
    output: str | None,
    report: Path | None,
    overwrite: bool,
    as_json: bool,
) -> bool:
    """Whether the requirements hold. They do not for a file that cannot be read."""
    from jetgauge.runs.analyze import files_read
    from jetgauge.runs.folder import find_files
    from jetgauge.runs.many import Unreadable, read_table
    from jetgauge.views.many import TableView

    target = Path(output).expanduser() if output else None
    if target and target.suffix.lower() not in (".csv", ".png"):
        raise click.UsageError("With many runs, --output is the table as a .csv, or the runs as a .png.")
    found = find_files(paths)
    inputs = [path for each in found if not each.left_out for path in files_read(each.path)]
    writer = options.new_writer(overwrite, *inputs)
    writer.check([path for path in (target, report) if path])
    table = read_table(found, read)
    if not table.rows:
        raise JetgaugeError(
            f"There is no run or log in {', '.join(map(readable, paths))}.",
            "In a folder, a log's name must end in .csv, .tsv, .log, .txt or .gz. Give any other by name.",
        )
    for entry in table.entries:
        entry.hold_to(requirements)
    view = TableView(table)
    if as_json:
        show_json(view.json())
    else:
        show(view.text())
    if not table.entries:
        raise JetgaugeError("None of these files can be read.")
    for path, content in ((target, view.plot if _is_png(output) else view.csv), (report, view.page)):
        if path:
            writer.write(path, content())
            tell(f"Wrote {path}")
    all_held = True
    for row in table.rows if requirements else ():
        if isinstance(row, Unreadable):
            tell(f"{view.name(row)}: it cannot be read, so no requirement holds for it.")
        all_held &= not isinstance(row, Unreadable) and options.all_hold(
            requirements, row.run, view.name(row)
        )
    return all_held


def _is_png(output: str | None) -> bool:
    return bool(output and output.lower().endswith(".png"))


def _convert(runs: Sequence[Run], output: str, saver: Saver) -> None:
    """A set of files for each GPU and run."""
    from jetgauge.runs.analyze import indices
    from jetgauge.runs.saved import Files
    from jetgauge.support.files import renamed
    from jetgauge.views.drawers import WORTH_IT_FROM, Drawers
    from jetgauge.views.saving import chosen_path
    from jetgauge.views.text import wrote

    named = chosen_path(output, simulated=runs[0].trace.subject.simulated)
    subjects = [run.trace.subject for run in runs]
    by_gpu, by_number = len(indices(runs)) > 1, len({each.run_number for each in subjects}) > 1
    paths = [
        renamed(named, f"-gpu{each.gpu}" * by_gpu + f"-run{each.run_number or 1}" * by_number)
        for each in subjects
    ]
    saver.writer.check([each for path in paths for each in Files.beside(path)])
    with Drawers(several=True) if len(runs) >= WORTH_IT_FROM else nullcontext() as drawers:
        plots = [drawers.start(run.trace) if drawers else None for run in runs]
        for run, path, plot in zip(runs, paths, plots):
            tell(wrote(saver.save(run, path, plot)))


def _finish_each(
    journals: Sequence[Path], read: Callable[[Path], list[Run]], output: str, saver: Saver
) -> list[list[Run]]:
    """Oldest first, so that the newest keeps the name and the others are moved aside."""
    logs = []
    for path in sorted(journals, key=lambda path: path.name.rpartition(".unfinished-")[2]):
        try:
            runs = read(path)
        except JetgaugeError as error:  # as when it was killed before its first rows
            tell(f"Left out: {error}")
            continue
        tell(f"Finishing {path}")
        _convert(runs, output, saver)
        logs.append(runs)
    if not logs:
        raise JetgaugeError("None of these files has any rows.")
    return logs


def _compare(
    before: Run, after: Run, output: str | None, report: Path | None, saver: Saver, as_json: bool
) -> None:
    from jetgauge.views.data import pair_results
    from jetgauge.views.html import pair_report
    from jetgauge.views.plots import plot_pair, png
    from jetgauge.views.saving import default_folder
    from jetgauge.views.text import pair_names, render_pair

    if as_json:
        show_json(pair_results(before, after))
    else:
        show(render_pair(before, after))
    simulated = before.trace.subject.simulated or after.trace.subject.simulated
    path = Path(output).expanduser() if output else default_folder(simulated=simulated) / "Comparison.png"
    saver.writer.write(path, png(plot_pair(before.trace, after.trace, pair_names(before, after))))
    tell(f"Wrote {path}")
    if report:
        saver.writer.write(report, pair_report(before, after))
        tell(f"Wrote {report}")
