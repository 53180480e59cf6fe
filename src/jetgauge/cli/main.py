"""The `jetgauge` entry point. It imports only the command that is asked for."""

from __future__ import annotations

import atexit
import errno
import gc
import importlib
import sys
from typing import Any

import click

from jetgauge.cli.console import prepare_streams, tell
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.python import spare_the_cores
from jetgauge.support.version import __version__

# Each is a function in the module of its name. The summaries stand here so that --help imports none.
COMMANDS = {
    "lab": "Run the whole exercise: idle, then load, then files and a summary.",
    "serve": "Serve this board's metrics to Prometheus, and a live page.",
    "load": "Run a load profile, here or as a Docker job.",
    "export": "Turn a Prometheus range into GPUMetrics.csv and its plot.",
    "record": "Record this board, or measure a command, with no Prometheus.",
    "compare": "Compare a command's time and energy over settings, clocks or power modes.",
    "analyze": "Judge a log, compare two, or find the odd ones among many.",
    "doctor": "Say why a figure is missing, and why the board is slow.",
    "top": "Watch this board, or a table of boards, in the terminal.",
    "bench": "Measure peak rates and draw the roofline.",
    "jobs": "List, follow and stop container load jobs.",
    "capture": "Save a scrubbed snapshot of this board for a bug report.",
}
_OUTPUT_FAULTS = {
    errno.EPIPE: "the program that was reading it has closed the pipe.",
    errno.EIO: "the terminal has gone.",
    errno.ENOSPC: "the disk is full. Free some space, or send the output elsewhere.",
    errno.EDQUOT: "your disk quota is used up. Free some space, or send the output elsewhere.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"jetgauge.cli.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        prepare_streams()
        spare_the_cores()
        atexit.register(gc.freeze)  # the exit need not take apart all that the libraries have made
        try:
            return super().invoke(ctx)
        except JetgaugeError as error:
            tell(f"Error: {error}")
            ctx.exit(error.status)
        except OSError as error:
            if error.errno not in _OUTPUT_FAULTS:
                raise
            sys.stdout = None  # or Python would try the rest of the buffer again at exit
            raise click.ClickException(f"Cannot write the output: {_OUTPUT_FAULTS[error.errno]}") from error


@click.group("jetgauge", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """See what a Jetson's GPU is doing, load it on purpose, and learn what limits it."""
