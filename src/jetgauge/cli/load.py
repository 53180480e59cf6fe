"""`jetgauge load` and `jetgauge bench`."""

from __future__ import annotations

import gc
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jetgauge.cli import options as shared
from jetgauge.cli.console import catching_signals, end_at_the_next, show, show_json, tell
from jetgauge.cli.options import demo_option, duration, json_option, root_option, source_option
from jetgauge.cli.serve import listen_address
from jetgauge.cli.wanted import Wanted
from jetgauge.cli.work import bits_option, model_size
from jetgauge.http.address import Address
from jetgauge.support.text import readable

if TYPE_CHECKING:
    from jetgauge.loadgen.profile import Order


_LEAST_TIMEOUT_SECONDS = 5  # a job reports every two


def _spare_the_cores() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or importing NumPy sets a thread spinning on each


def _work(context: click.Context, _option: click.Parameter, is_job: bool) -> None:
    """Be the job of another jetgauge, which says on standard input what to do."""
    if is_job:
        _spare_the_cores()
        with catching_signals(end_at_the_next) as signals:
            from jetgauge.runs.job import work

            work(sys.stdin.fileno(), sys.stdout.buffer, signals.stop)
        context.exit()


def _gpus(value: object) -> list[str]:
    wanted = str(value).lower().replace(",", " ").split()
    if not wanted or ("all" in wanted and len(wanted) > 1):
        raise click.BadParameter("Give an index, a list such as 0,2, or all.")
    return wanted


def _ambient(value: object) -> float:
    found = re.fullmatch(r"\s*([+-]?\d{1,3}(?:\.\d+)?)\s*°?\s*c?\s*", str(value).lower())
    if not found or not -60 <= float(found[1]) <= 100:
        raise click.BadParameter("Give degrees Celsius, from -60 to 100, such as 23.5.")
    return float(found[1])


_NEEDS = {"--detach": "--container", "--wait-for-scrape": "--listen", "--resume": "--hosts"}
_EXCLUDES = {
    "--hosts": ("--root", "--listen", "--detach", "several GPUs"),
    "--container": ("--root",),
    "--detach": ("--output", "--report"),
    "--listen": ("several GPUs",),
}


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
@click.option("--gpu", "gpus", type=_gpus, metavar="all|0,2", help="Load this GPU, or all of these at once.")
@click.option(
    "--ambient", type=_ambient, metavar="CELSIUS", help="The room's temperature, to rate the cooling."
)
@click.option(
    "--hosts",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run it as a Docker job on every board in this file at once, over ssh.",
)
@click.option(
    "--resume", is_flag=True, help="With --hosts: skip the boards that have a result in the folder."
)
@click.option(
    "--timeout",
    type=duration,
    default="30s",
    show_default=True,
    metavar="DURATION",
    help="Give up on one of several boards or GPUs that makes no progress for this long.",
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
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    help="Save the run as this CSV, with its plot and JSON; or several runs in this folder.",
)
@click.option("--as-job", is_flag=True, hidden=True, is_eager=True, expose_value=False, callback=_work)
@shared.columns_option
@shared.report_option
@shared.require_option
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
    gpus: list[str] | None,
    ambient: float | None,
    hosts: Path | None,
    resume: bool,
    timeout: float,
    container: bool,
    detach: bool,
    listen: Address | None,
    wait_for_scrape: float | None,
    output: str | None,
    columns: str,
    report: Path | None,
    required: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    demo: bool,
    source: str,
    root: Path,
) -> None:
    """Load the GPU as PROFILE says, verify every result, and report the rates.

    PROFILE is a built-in such as low, medium, high, burn or accept, a workload's name, a TOML file, or - for
    standard input. The exit status is 1 after wrong results, a missed target or an early stop.
    """
    _spare_the_cores()
    from jetgauge.loadgen.profile import Order, is_built_in, read_profile
    from jetgauge.sampling.choice import require_this_machine

    if list_all:
        show(_listing())
        return
    if name is None:
        raise click.UsageError("Name a profile, such as `jetgauge load medium`. --list shows them all.")
    are_several = bool(gpus and (len(gpus) > 1 or gpus == ["all"]))
    _check_usage({
        "--hosts": hosts, "--resume": resume, "--container": container, "--detach": detach,
        "--listen": listen, "--wait-for-scrape": wait_for_scrape, "--output": output, "--report": report,
        "--root": root != Path("/"), "several GPUs": are_several,
    })  # fmt: skip
    is_plain_job = container and not (hosts or output or report)
    if is_plain_job and name == "-":
        raise click.UsageError("--container takes a built-in profile or a file.")
    if container and not is_plain_job and (listen or are_several):
        raise click.UsageError("With --output or --report, --container takes one GPU, and no --listen.")
    if timeout < _LEAST_TIMEOUT_SECONDS:
        raise click.BadParameter(f"It must be {_LEAST_TIMEOUT_SECONDS}s or more.", param_hint="--timeout")
    requirements = shared.requirements(required, counted=())
    require_this_machine(source, root)

    gpu = gpus[0] if gpus and not are_several else None
    origin, text = read_profile(name)
    order = Order(readable(origin), text, seconds, ambient, demo, source, str(root.absolute()), gpu)
    order.profile()  # a fault in it shows before anything starts
    file = None if is_built_in(name) else Path(name)
    if print_only:
        click.echo(order.text, nl=False)
    elif is_plain_job:
        from jetgauge.cli.jobs import run_in_container

        given: dict[str, object] = {"duration": seconds, "listen": listen, "wait-for-scrape": wait_for_scrape}
        given.update(ambient=ambient, gpu=gpus and ",".join(gpus))
        options = [f"--{flag}={value}" for flag, value in given.items() if value is not None]
        options += [f"--require={each}" for each in required]
        options += ["--json"] * as_json + ["--source", source] * (source != "auto")
        sys.exit(run_in_container(file or order.origin, options, demo=demo, detach=detach))
    else:
        wanted = Wanted(
            output, columns, report, shared.new_writer(overwrite, file, hosts), as_json, requirements
        )
        if not (hosts or container or are_several):
            sys.exit(_run_here(order, listen, wait_for_scrape, wanted))
        sys.exit(_run_elsewhere(order, hosts, gpus if are_several else None, wanted, timeout, resume=resume))


def _check_usage(given: dict[str, object]) -> None:
    for option, needed in _NEEDS.items():
        if given[option] and not given[needed]:
            raise click.UsageError(f"{option} needs {needed}.")
    for option, others in _EXCLUDES.items():
        if given[option] and (other := next(filter(given.get, others), None)):
            raise click.UsageError(f"{option} cannot go with {other}.")


def _run_elsewhere(
    order: Order, hosts: Path | None, gpus: list[str] | None, wanted: Wanted, timeout: float, *, resume: bool
) -> int:
    from jetgauge.cli import burn_in

    if hosts:
        return burn_in.on_boards(order, hosts, wanted, timeout, resume=resume)
    if gpus:
        return burn_in.on_gpus(order, gpus, wanted, timeout)
    return burn_in.in_a_container(order, wanted, timeout)


def _run_here(order: Order, listen: Address | None, wait_for_scrape: float | None, wanted: Wanted) -> int:
    """Return the exit status."""
    with catching_signals(end_at_the_next) as signals, ExitStack() as stack:
        import numpy.ma  # noqa: F401 - or NumPy imports it when the load has been told to stop

        from jetgauge.loadgen.runner import Progress, open_load
        from jetgauge.runs.load import held_to, name_the_board, run_load
        from jetgauge.sampling.sampler import open_sampler
        from jetgauge.views.load import showing
        from jetgauge.views.saving import chosen_path
        from jetgauge.views.text import wrote

        profile, root = order.profile(), Path(order.root)
        path = chosen_path(wanted.output, simulated=order.demo) if wanted.output else None
        wanted.prepare([path] if path else [])
        stop, progress, metrics = signals.stop, Progress(), None
        if listen:
            from jetgauge.http.server import Server
            from jetgauge.loadgen.metrics import LoadMetrics

            server = stack.enter_context(Server(listen))
            metrics = LoadMetrics(server, profile.name, progress)
            tell(f"Serving {server.url}/metrics")
        sampler = stack.enter_context(open_sampler(order.source, root, demo=order.demo))
        with open_load(profile, sampler, demo=order.demo, stop=stop, gpu=order.gpu) as ready:
            if metrics and wait_for_scrape and not metrics.wait_for_scrape(wait_for_scrape, stop):
                tell("Nothing has scraped this run; no longer waiting.")
            with showing(profile, progress, tell) as announce:
                loaded = run_load(
                    ready, sampler, stop, progress, announce, ambient_celsius=order.ambient_celsius
                )
            name_the_board(loaded.run, root)
            loaded = held_to(wanted.requirements, loaded)
            try:
                wanted.show(loaded)
            finally:  # the files survive a terminal that has gone
                if path:
                    tell(wrote(wanted.saver.save_or_rescue(loaded.run, path)))
                shared.write_report(wanted.writer, wanted.report, [loaded.run], wanted.columns)
        if metrics:
            metrics.linger(stop)
    gc.freeze()  # the exit need not take apart all that NumPy and CuPy have made
    return 0 if loaded.result.ok else 1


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
@bits_option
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
    named_sizes = [model_size(size, bits) for size in sizes]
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
