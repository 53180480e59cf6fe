"""Options and value types that several commands share."""

from __future__ import annotations

import functools
import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Collection, Mapping, Sequence

import click

from jetgauge.cli.console import tell
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.times import SHORTEST_INTERVAL_SECONDS, parse_duration, show_duration

if TYPE_CHECKING:
    from jetgauge.runs.requirements import Requirement
    from jetgauge.runs.run import Run
    from jetgauge.support.files import Writer

Command = Callable[..., Any]

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_INPUTS = "jetgauge.inputs"
_ENVIRONMENT = "JETGAUGE_PROMETHEUS"


def duration(value: object) -> float:
    """The option type for a positive length of time, in seconds."""
    try:
        seconds = parse_duration(str(value))
    except JetgaugeError as error:
        raise click.BadParameter(str(error)) from error
    if seconds <= 0:
        raise click.BadParameter("It must be longer than zero.")
    return seconds


def duration_within(least: float, most: float = math.inf) -> Callable[[object], float]:
    def within(value: object) -> float:
        if least <= (seconds := duration(value)) <= most:
            return seconds
        limits = f"from {least:g} s to {show_duration(most)}" if most < math.inf else f"{least:g} s or more"
        raise click.BadParameter(f"It must be {limits}.")

    return within


def _report_path(value: object) -> Path:
    path = Path(str(value)).expanduser()
    if path.suffix.lower() != ".html":
        raise click.BadParameter("The report's name must end in .html.")
    return path


source_option = click.option(
    "--source",
    default="auto",
    show_default=True,
    metavar="auto|kernel|jtop|nvml|drm|URL",
    help="Where the figures come from. A URL is a running exporter's.",
)
root_option = click.option(
    "--root",
    default="/",
    type=click.Path(exists=True, path_type=Path),
    help="Look up the board's files under this folder, or in this capture.",
)
demo_option = click.option(
    "--demo", is_flag=True, help="Use the simulated Orin Nano instead of this machine."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
columns_option = click.option(
    "--columns",
    type=click.Choice(["lab", "all"], case_sensitive=False),
    default="lab",
    show_default=True,
    help="The lab's four columns, or also memory, bandwidth, power and temperature.",
)
output_option = click.option(
    "--output",
    "-o",
    metavar="PATH",
    help="The CSV, or its folder. Its plot and JSON go beside it.  [default: logs/GPUMetrics.csv]",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace a file that is in the way, instead of moving it aside."
)
report_option = click.option(
    "--report",
    type=_report_path,
    metavar="FILE.html",
    help="Also write one page with all the figures and plots.",
)
require_option = click.option(
    "--require",
    "required",
    multiple=True,
    metavar="'KEY<VALUE'",
    help="Exit with status 1 unless this holds, such as 'energy_joules<500'. May be repeated.",
)
interval_option = click.option(
    "--interval",
    type=duration_within(SHORTEST_INTERVAL_SECONDS),
    default="1",
    show_default=True,
    metavar="DURATION",
    help="The time that a row covers, from 0.1 s.",
)


def _setting(name: str, text: str, **details: Any) -> Callable[[Command], Command]:
    variable = f"{_ENVIRONMENT}_{name.upper().replace('-', '_')}"
    return click.option(f"--{name}", envvar=variable, help=text, **details)


_ACCESS_OPTIONS = (
    _setting("ca-file", "Trust this authority for Prometheus's certificate.", type=_FILE),
    _setting("cert-file", "Show Prometheus this client certificate.", type=_FILE),
    _setting("key-file", "That certificate's key.", type=_FILE),
    _setting("user", "Log in to Prometheus as this user.", metavar="NAME"),
    _setting("password-file", f"The password is in this file, or in ${_ENVIRONMENT}_PASSWORD.", type=_FILE),
    _setting("token-file", f"The bearer token is in this file, or in ${_ENVIRONMENT}_TOKEN.", type=_FILE),
    click.option(
        "--header", multiple=True, metavar="'NAME: VALUE'", help="Send this too, such as a tenant's."
    ),
)


def new_writer(overwrite: bool, *inputs: Path | None) -> Writer:
    """For the running command. It leaves alone these inputs, and the files that let it into Prometheus."""
    from jetgauge.support.files import Writer

    secrets = click.get_current_context().meta.get(_INPUTS, ())
    return Writer(tell, overwrite=overwrite, inputs=[*inputs, *secrets])


def write_report(writer: Writer, path: Path | None, runs: Sequence[Run], columns: str = "all") -> None:
    if path and runs:
        from jetgauge.views.html import report

        writer.write(path, report(runs, all_columns=columns == "all"))
        tell(f"Wrote {path}")


def requirements(texts: Sequence[str], counted: Collection[str] | None = None) -> list[Requirement]:
    """From --require, before anything runs. `counted` are the names that a run can count, if known."""
    if not texts:
        return []
    from jetgauge.runs.requirements import parse_requirements

    try:
        return parse_requirements(texts, counted)
    except JetgaugeError as error:
        raise click.BadParameter(str(error), param_hint="--require") from error


def all_hold(requirements: Sequence[Requirement], run: Run, name: str = "") -> bool:
    """Tell of each that does not. `name` says which run, where there are several."""
    from jetgauge.runs.requirements import figures

    return not requirements or figures_hold(requirements, figures(run), name)


def figures_hold(
    requirements: Sequence[Requirement], figures: Mapping[str, float | str | None], name: str
) -> bool:
    faults = [fault for each in requirements if (fault := each.fault(figures))]
    for fault in faults:
        tell(f"{name}: {fault}" if name else fault)
    return not faults


def prometheus_options(command: Command) -> Command:
    """Give the command the argument `prometheus`: a client, or None without --prometheus."""
    url = click.option("--prometheus", metavar="URL", help="The address of Prometheus, with any sub-path.")
    return url(_with_access(command))


def required_prometheus_options(command: Command) -> Command:
    """The same for a command that always needs one."""
    url = click.option(
        "--prometheus",
        metavar="URL",
        envvar=_ENVIRONMENT,
        default="http://127.0.0.1:9090",
        show_default=True,
        show_envvar=True,
        help="The address of Prometheus, with any sub-path.",
    )
    return url(_with_access(command))


def _with_access(command: Command) -> Command:
    @functools.wraps(command)
    def connected(
        *arguments: Any,
        prometheus: str | None,
        ca_file: Path | None,
        cert_file: Path | None,
        key_file: Path | None,
        user: str | None,
        password_file: Path | None,
        token_file: Path | None,
        header: Sequence[str],
        **others: Any,
    ) -> Any:
        if prometheus is None:
            return command(*arguments, prometheus=None, **others)
        from jetgauge.traces.prometheus.client import Prometheus
        from jetgauge.traces.prometheus.connection import Access

        if key_file and not cert_file:
            raise click.UsageError("--key-file needs --cert-file.")
        password, token = _secret(password_file, "PASSWORD"), _secret(token_file, "TOKEN")
        access = Access(prometheus, ca_file, cert_file, key_file, user, password, token, _headers(header))
        click.get_current_context().meta[_INPUTS] = [ca_file, cert_file, key_file, password_file, token_file]
        return command(*arguments, prometheus=Prometheus(access), **others)

    decorated: Command = connected
    for option in reversed(_ACCESS_OPTIONS):
        decorated = option(decorated)
    return decorated


def _secret(path: Path | None, name: str) -> str | None:
    from jetgauge.http.security import read_secret

    variable = f"{_ENVIRONMENT}_{name}"
    secret = (read_secret(path) if path else os.environ.get(variable, "")).strip()
    if (path and not secret) or not secret.isprintable() or (name == "TOKEN" and not secret.isascii()):
        raise click.UsageError(f"{path or variable} must hold the {name.lower()} alone, on one line.")
    return secret or None


def _headers(lines: Sequence[str]) -> dict[str, str]:
    found = [re.fullmatch(r"\s*([\w-]+)\s*[:=]\s*([ -~]*?)\s*", line, re.ASCII) for line in lines]
    if not all(found):  # the message leaves the line out, as it may hold a secret
        raise click.BadParameter("Write it like 'X-Scope-OrgID: team-a', in ASCII.", param_hint="--header")
    return {match[1]: match[2] for match in found if match}
