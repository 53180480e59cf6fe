#!/usr/bin/env python3
"""Load the GPU at one of three levels. `jetgauge load` has many more."""

import os
import sys

try:
    import click

    from jetgauge.cli.main import main
    from jetgauge.cli.options import demo_option, duration
except ImportError as error:
    sys.path.append(os.path.dirname(os.path.realpath(__file__)))
    from _environment import why_not_imported

    sys.exit(why_not_imported(error))


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--duration", "seconds", type=duration, default="30s", show_default=True, metavar="DURATION")
@click.option(
    "--intensity",
    type=click.Choice(["low", "medium", "high"], case_sensitive=False),
    default="medium",
    show_default=True,
    help="30, 90 or 100% busy.",
)
@demo_option
def stress(seconds, intensity, demo):
    # type: (float, str, bool) -> None
    """Keep the GPU busy for a while, and verify what it computes."""
    main(["load", intensity, "--duration", format(seconds, "f")] + ["--demo"] * demo)


if __name__ == "__main__":
    stress()
