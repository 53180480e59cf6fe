"""`jetgauge capture`."""

from __future__ import annotations

import os
from pathlib import Path

import click

from jetgauge.cli import options
from jetgauge.cli.console import show, tell
from jetgauge.cli.options import demo_option, root_option

_DEFAULT_OUTPUT = Path("jetgauge-capture.json")


@click.command("capture")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help=f"The file to write, or - for standard output.  [default: {_DEFAULT_OUTPUT}]",
)
@options.overwrite_option
@root_option
@demo_option
def capture(output: Path | None, overwrite: bool, root: Path, demo: bool) -> None:
    """Save a snapshot of the kernel files that jetgauge reads, to attach to a bug report.

    It holds no serial number, host name, user name or process name. Any command reads it back with
    --root FILE. Run it as root to include the memory controller and the engines.
    """
    from contextlib import nullcontext

    from jetgauge.sources.capture import take_capture
    from jetgauge.sources.simulated import simulated_board

    with simulated_board() if demo else nullcontext(root) as board_root:
        content = take_capture(board_root)
    if output == Path("-"):
        click.echo(content, nl=False)
        return
    path = output or _DEFAULT_OUTPUT
    options.new_writer(overwrite, root).write(path, content)
    show(f"Wrote {path} ({len(content) / 1024:.0f} KiB).")
    if os.geteuid() != 0 and not demo and root == Path("/"):
        tell("What needs root is left out: a Jetson's memory controller and engines, and most GPU processes.")
