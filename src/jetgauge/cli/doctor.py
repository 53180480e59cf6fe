"""`jetgauge doctor`."""

from __future__ import annotations

from pathlib import Path

import click

from jetgauge.cli import options
from jetgauge.cli.console import show, show_json, tell


@click.command("doctor")
@click.option(
    "--load", is_flag=True, help="Also load the GPU and memory for 18 s, to check the clocks and the figures."
)
@options.json_option
@options.source_option
@options.root_option
@options.demo_option
def doctor(load: bool, as_json: bool, source: str, root: Path, demo: bool) -> None:
    """Say why a figure is missing, and why the board is slow.

    It changes nothing, and prints the command for each fix. Findings do not change the exit status.
    """
    from jetgauge.runs.doctor import examine
    from jetgauge.sampling.choice import require_this_machine
    from jetgauge.views.text import render_examination

    if load:
        require_this_machine(source, root)
    examination = examine(source, root, demo=demo, load=load, tell=tell)
    if as_json:
        show_json(examination)
    else:
        show(render_examination(examination))
