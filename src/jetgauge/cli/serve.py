"""`jetgauge serve`: the exporter."""

from __future__ import annotations

import signal
from pathlib import Path
from typing import Any, Callable

import click

from jetgauge.cli.console import catching_signals, tell
from jetgauge.cli.options import demo_option, duration_within, root_option, source_option
from jetgauge.http.address import Address, parse_address
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.times import SHORTEST_INTERVAL_SECONDS


def listen_address(value: object) -> Address:
    """The option type for HOST:PORT."""
    try:
        return parse_address(str(value))
    except JetgaugeError as error:
        raise click.BadParameter(str(error)) from error


def _file_option(name: str, text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        f"--{name}",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        envvar=f"JETGAUGE_{name.upper().replace('-', '_')}",
        show_envvar=True,
        help=text,
    )


@click.command("serve")
@click.option(
    "--listen",
    type=listen_address,
    default="127.0.0.1:9810",
    show_default=True,
    metavar="HOST:PORT",
    help="Give 0.0.0.0:9810 to let other machines scrape.",
)
@source_option
@root_option
@demo_option
@click.option(
    "--interval",
    type=duration_within(SHORTEST_INTERVAL_SECONDS, 1),
    default="1s",
    show_default=True,
    metavar="DURATION",
    help="How often the sensors are read: 0.1s to 1s. GPU load is always sampled faster.",
)
@_file_option("tls-cert", "Serve HTTPS with this PEM certificate chain.")
@_file_option("tls-key", "The certificate's PEM key.")
@_file_option("basic-auth-file", "Require one of the USER:PASSWORD lines of this file.")
@_file_option("bearer-token-file", "Require one of the tokens in this file, one a line.")
@click.option(
    "--share-processes",
    is_flag=True,
    envvar="JETGAUGE_SHARE_PROCESSES",
    show_envvar=True,
    help="Show the GPU's processes to every client, not only to local and authenticated ones.",
)
def serve(
    listen: Address,
    source: str,
    root: Path,
    demo: bool,
    interval: float,
    tls_cert: Path | None,
    tls_key: Path | None,
    basic_auth_file: Path | None,
    bearer_token_file: Path | None,
    share_processes: bool,
) -> None:
    """Serve this board's metrics to Prometheus, and a live page.

    \b
    /metrics         for Prometheus
    /healthz         200 while the data is fresh, else 503
    /reading         the latest reading, as JSON
    /GPUMetrics.csv  the last ten minutes
    /                the live page
    """
    if bool(tls_cert) != bool(tls_key):
        raise click.UsageError("Give both --tls-cert and --tls-key.")
    click.get_current_context().with_resource(
        catching_signals(lambda number: signal.default_int_handler(number, None))
    )
    try:
        from jetgauge.exporter import PUBLIC_PATHS, routes, totals_only
        from jetgauge.exporter.analyst import Analyst
        from jetgauge.exporter.history import History
        from jetgauge.exporter.page import page_routes
        from jetgauge.http.security import Credentials, tls_context
        from jetgauge.http.server import Server
        from jetgauge.sampling.sampler import open_sampler

        tls = tls_context(tls_cert, tls_key) if tls_cert and tls_key else None
        credentials = None
        if basic_auth_file or bearer_token_file:
            credentials = Credentials(basic_auth_file, bearer_token_file)
            if not tls:
                tell("Without --tls-cert, credentials cross the network unencrypted.")
        with Server(listen, tls=tls, credentials=credentials) as server, open_sampler(
            source,
            root,
            interval_seconds=interval,
            demo=demo,
            use_exporter=False,
            keep_trying=True,
            sparing=True,
            log=tell,
        ) as sampler, History(sampler.now) as history:
            analyst = Analyst("jetgauge.views.page", history, sampler.latest)
            click.get_current_context().call_on_close(analyst.close)
            whole = {**page_routes(analyst, shows_processes=True), **routes(sampler.latest)}
            totals = {**page_routes(analyst, shows_processes=False), **routes(totals_only(sampler.latest))}
            server.start(whole, for_strangers=None if share_processes else totals, public=PUBLIC_PATHS)
            tell(f"Serving {sampler.latest().platform} at {server.url}/metrics")
            while True:
                signal.pause()
    except KeyboardInterrupt:
        tell("Stopped.")
