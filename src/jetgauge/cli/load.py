"""`jetgauge load` and `jetgauge bench`."""

from __future__ import annotations

import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from jetgauge.cli import options as shared
from jetgauge.cli.console import catching_signals, end_at_the_next, show, show_json, tell
from jetgauge.cli.options import demo_option, duration, json_option, root_option, source_option
from jetgauge.cli.serve import listen_address
from jetgauge.http.address import Address

if TYPE_CHECKING:
    from jetgauge.loadgen.profile import Profile
    from jetgauge.support.files import Writer

_PARAMETERS = {"m": 1e6, "b": 1e9}
_BYTES = {"mb": 1e6, "gb": 1e9, "mib": 2**20, "gib": 2**30}


@click.command("load")
@click.argument("name", metavar="PROFILE", required=False)
@click.option(
    "--duration",
    "seconds",
    type=duration,
    metavar="DURATION",
    help="Stretch or shrink every phase, so that the whole run lasts this long.",
)
@click.option("--list", "list_all", is_flag=True, help="List the built-in profiles and the workloads.")
@click.option(
    "--print", "print_only", is_flag=True, help="Check the profile and print its TOML; run nothing."
)
@click.option("--container", is_flag=True, help="Run it as a Docker job.")
@click.option("--detach", is_flag=True, help="With --container: return at once, and print the job's name.")
@click.option(
    "--listen", type=listen_address, metavar="HOST:PORT", help="Serve this run's /metrics, usually on 9811."
)
@click.option(
    "--wait-for-scrape",
    type=duration,
    metavar="DURATION",
    help="With --listen: start after the first scrape, or after this long.",
)
@click.option("--output", "-o", metavar="PATH", help="Save the run as this CSV, with its plot and JSON.")
@shared.columns_option
@shared.report_option
@shared.overwrite_option
@json_option
@demo_option
@source_option
@root_option
def load(
    name: str | None,
    seconds: float | None,
    list_all: bool,
    print_only: bool,
    container: bool,
    detach: bool,
    listen: Address | None,
    wait_for_scrape: float | None,
    output: str | None,
    columns: str,
    report: Path | None,
    overwrite: bool,
    as_json: bool,
    demo: bool,
    source: str,
    root: Path,
) -> None:
    """Load the GPU as PROFILE says, verify every result, and report the rates.

    PROFILE is a built-in such as low, medium, high or burn, a workload's name, a TOML file, or - for
    standard input. The exit status is 1 after wrong results, a missed target or an early stop.
    """
    from jetgauge.loadgen.profile import is_built_in, parse_profile, read_profile
    from jetgauge.sampling.choice import require_this_machine

    if list_all:
        show(_listing())
        return
    if name is None:
        raise click.UsageError("Name a profile, such as `jetgauge load medium`. --list shows them all.")
    if detach and not container:
        raise click.UsageError("--detach needs --container.")
    if wait_for_scrape and not listen:
        raise click.UsageError("--wait-for-scrape needs --listen.")
    if container and (name == "-" or root != Path("/") or output or report):
        raise click.UsageError(
            "--container takes a built-in profile or a file, and no --root, --output or --report."
        )
    require_this_machine(source, root)

    origin, text = read_profile(name)
    profile = parse_profile(text, origin)
    if seconds:
        profile = profile.lasting(seconds)
    if print_only:
        click.echo(text, nl=False)
    elif container:
        from jetgauge.cli.jobs import run_in_container

        given = {"duration": seconds, "listen": listen, "wait-for-scrape": wait_for_scrape}
        options = [word for flag, value in given.items() if value for word in (f"--{flag}", str(value))]
        options += ["--json"] * as_json + ["--source", source] * (source != "auto")
        sys.exit(
            run_in_container(origin if is_built_in(name) else Path(name), options, demo=demo, detach=detach)
        )
    else:
        files = _Outputs(
            output, columns, report, shared.new_writer(overwrite, None if is_built_in(name) else Path(name))
        )
        sys.exit(_run_here(profile, listen, wait_for_scrape, files, as_json, demo, source, root))


class _Outputs(NamedTuple):
    output: str | None
    columns: str
    report: Path | None
    writer: Writer


def _run_here(
    profile: Profile,
    listen: Address | None,
    wait_for_scrape: float | None,
    outputs: _Outputs,
    as_json: bool,
    demo: bool,
    source: str,
    root: Path,
) -> int | None:
    """Return the exit status."""
    os.environ.setdefault(
        "OPENBLAS_NUM_THREADS", "1"
    )  # or importing NumPy sets a thread spinning on each core
    with catching_signals(end_at_the_next) as signals, ExitStack() as stack:
        import msgspec

        from jetgauge.loadgen.runner import Progress, open_load
        from jetgauge.runs.load import run_load
        from jetgauge.runs.saved import Files
        from jetgauge.sampling.sampler import open_sampler
        from jetgauge.views.load import showing, summarize
        from jetgauge.views.saving import Saver, chosen_path
        from jetgauge.views.text import wrote

        output, columns, report, writer = outputs
        path = chosen_path(output, simulated=demo) if output else None
        writer.prepare([*(Files.beside(path) if path else ()), *([report] if report else ())])
        stop, progress, metrics = signals.stop, Progress(), None
        if listen:
            from jetgauge.http.server import Server
            from jetgauge.loadgen.metrics import LoadMetrics

            server = stack.enter_context(Server(listen))
            metrics = LoadMetrics(server, profile.name, progress)
            tell(f"Serving {server.url}/metrics")
        sampler = stack.enter_context(open_sampler(source, root, demo=demo))
        with open_load(profile, sampler, demo=demo, stop=stop) as ready:
            if metrics and wait_for_scrape and not metrics.wait_for_scrape(wait_for_scrape, stop):
                tell("Nothing has scraped this run; no longer waiting.")
            with showing(profile, progress, tell) as announce:
                run, result = loaded = run_load(ready, sampler, stop, progress, announce)
            try:
                if as_json:
                    whole = {"energy_joules": run.energy_joules, "verdict": run.verdict}
                    show_json({**msgspec.to_builtins(result), **whole}, indent=0)
                    for failure in result.failures:
                        tell(str(failure))
                else:
                    show(summarize(loaded))
            finally:  # the files survive a terminal that has gone
                if path:
                    tell(wrote(Saver(writer, columns == "all").save_or_rescue(run, path)))
                shared.write_report(writer, report, [run], columns)
        if metrics:
            metrics.linger(stop)
    return run.exit_status


def _listing() -> str:
    from jetgauge.loadgen.catalog import KINDS
    from jetgauge.loadgen.profile import built_in_names, load_profile

    profiles = map(load_profile, built_in_names())
    return "\n".join(
        [
            "Profiles (--print shows one):",
            *(f"  {each.name:<12} {each.seconds:>3g} s  {each.description}" for each in profiles),
            "",
            "Workloads, for your own profiles. A name alone runs one for 30 s:",
            *(f"  {kind.name:<12} {kind.description}" for kind in KINDS.values()),
        ]
    )


def _model(text: str, bits: float) -> tuple[str, float]:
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


@click.command("bench")
@click.option(
    "--duration",
    "seconds",
    type=duration,
    default="3s",
    show_default=True,
    metavar="DURATION",
    help="For each workload, after its warm-up.",
)
@click.option(
    "--model",
    "sizes",
    multiple=True,
    default=["1B", "3B", "8B"],
    show_default=True,
    metavar="SIZE",
    help="Give the token ceiling for these parameters (8B) or weights (4.7GB). May be repeated.",
)
@click.option("--bits", type=click.FloatRange(1, 64), default=4, show_default=True, help="Of each parameter.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The picture.  [default: logs/roofline.png]",
)
@shared.overwrite_option
@json_option
@demo_option
@source_option
@root_option
def bench(
    seconds: float,
    sizes: tuple[str, ...],
    bits: float,
    output: Path | None,
    overwrite: bool,
    as_json: bool,
    demo: bool,
    source: str,
    root: Path,
) -> None:
    """Measure peak rates, with every result verified, and draw the roofline. It takes about a minute."""
    named_sizes = [_model(size, bits) for size in sizes]
    if not 0.1 <= seconds <= 3600:
        raise click.BadParameter("It must be from 0.1s to 1h.", param_hint="--duration")
    if output and output.suffix.lower() != ".png":
        raise click.BadParameter("The picture's name must end in .png.", param_hint="--output")

    from jetgauge.loadgen.gpu.cuda import Device
    from jetgauge.runs.load import Model, measure_peaks
    from jetgauge.sampling.choice import require_this_machine
    from jetgauge.sampling.sampler import open_sampler
    from jetgauge.support.errors import JetgaugeError
    from jetgauge.views.load import render_peaks
    from jetgauge.views.saving import default_folder

    require_this_machine(source, root)
    models = [Model(*named) for named in named_sizes]
    device = None if demo else Device()
    path, writer = output or default_folder(simulated=demo) / "roofline.png", shared.new_writer(overwrite)
    writer.prepare([path])
    with catching_signals(end_at_the_next) as signals:
        with open_sampler(source, root, demo=demo) as sampler:
            result = measure_peaks(
                sampler, device, seconds, models, signals.stop, lambda name: tell(f"Measuring {name}")
            )
        try:
            if not demo and not result.bytes_per_second:
                raise JetgaugeError(
                    "The run ended before the bandwidth was measured, so there is no roofline."
                )
            from jetgauge.views.plots import plot_roofline, png

            writer.write(path, png(plot_roofline(result)))
        finally:  # the figures survive a picture that cannot be written, and the picture a closed pipe
            if as_json:
                show_json(result, indent=0)
            else:
                show(render_peaks(result))
    tell(f"Wrote {path}")
    sys.exit(1 if result.failures else 0)
