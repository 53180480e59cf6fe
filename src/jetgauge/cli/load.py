"""`jetgauge load`."""

from __future__ import annotations

import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jetgauge.cli import options as shared
from jetgauge.cli.console import catching_signals, end_at_the_next, show, tell
from jetgauge.cli.delivery import Delivery
from jetgauge.cli.options import (
    demo_option,
    duration,
    duration_within,
    json_option,
    root_option,
    source_option,
)
from jetgauge.cli.serve import listen_address
from jetgauge.http.address import Address
from jetgauge.support.text import readable

if TYPE_CHECKING:
    from jetgauge.loadgen.profile import Order


_LEAST_TIMEOUT_SECONDS = 5  # a job reports every two


def _work(context: click.Context, _option: click.Parameter, is_job: bool) -> None:
    """Be the job of another jetgauge, which says on standard input what to do."""
    if is_job:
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
    type=duration_within(_LEAST_TIMEOUT_SECONDS),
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
        delivery = Delivery(
            output, columns, report, shared.new_writer(overwrite, file, hosts), as_json, requirements
        )
        if not (hosts or container or are_several):
            sys.exit(_run_here(order, listen, wait_for_scrape, delivery))
        sys.exit(
            _run_elsewhere(order, hosts, gpus if are_several else None, delivery, timeout, resume=resume)
        )


def _check_usage(given: dict[str, object]) -> None:
    for option, needed in _NEEDS.items():
        if given[option] and not given[needed]:
            raise click.UsageError(f"{option} needs {needed}.")
    for option, others in _EXCLUDES.items():
        if given[option] and (other := next(filter(given.get, others), None)):
            raise click.UsageError(f"{option} cannot go with {other}.")


def _run_elsewhere(
    order: Order,
    hosts: Path | None,
    gpus: list[str] | None,
    delivery: Delivery,
    timeout: float,
    *,
    resume: bool,
) -> int:
    from jetgauge.cli import burn_in

    if hosts:
        return burn_in.on_boards(order, hosts, delivery, timeout, resume=resume)
    if gpus:
        return burn_in.on_gpus(order, gpus, delivery, timeout)
    return burn_in.in_a_container(order, delivery, timeout)


def _run_here(order: Order, listen: Address | None, wait_for_scrape: float | None, delivery: Delivery) -> int:
    """Return the exit status."""
    with catching_signals(end_at_the_next) as signals, ExitStack() as stack:
        import numpy.ma  # noqa: F401 - or NumPy imports it when the load has been told to stop

        from jetgauge.loadgen.runner import Progress, open_load
        from jetgauge.runs.load import held_to, name_the_board, run_load, sampler_for
        from jetgauge.views.load import showing
        from jetgauge.views.saving import chosen_path
        from jetgauge.views.text import wrote

        profile, root = order.profile(), Path(order.root)
        path = chosen_path(delivery.output, simulated=order.demo) if delivery.output else None
        delivery.prepare([path] if path else [])
        stop, progress, metrics = signals.stop, Progress(), None
        if listen:
            from jetgauge.http.server import Server
            from jetgauge.loadgen.metrics import LoadMetrics

            server = stack.enter_context(Server(listen))
            metrics = LoadMetrics(server, profile.name, progress)
            tell(f"Serving {server.url}/metrics")
        sampler = stack.enter_context(sampler_for(order))
        with open_load(profile, sampler, demo=order.demo, stop=stop, gpu=order.gpu) as ready:
            if metrics and wait_for_scrape and not metrics.wait_for_scrape(wait_for_scrape, stop):
                tell("Nothing has scraped this run; no longer waiting.")
            with showing(profile, progress, tell) as announce:
                loaded = run_load(
                    ready, sampler, stop, progress, announce, ambient_celsius=order.ambient_celsius
                )
            name_the_board(loaded.run, root)
            loaded = held_to(delivery.requirements, loaded)
            try:
                delivery.show(loaded)
            finally:  # the files survive a terminal that has gone
                if path:
                    tell(wrote(delivery.saver.save_or_rescue(loaded.run, path)))
                shared.write_report(delivery.writer, delivery.report, [loaded.run], delivery.columns)
        if metrics:
            metrics.linger(stop)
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
