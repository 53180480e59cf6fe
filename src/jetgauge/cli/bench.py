"""`jetgauge bench`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from jetgauge.cli import options as shared
from jetgauge.cli.console import catching_signals, end_at_the_next, show, show_json, tell
from jetgauge.cli.options import (
    demo_option,
    duration_within,
    json_option,
    root_option,
    source_option,
)
from jetgauge.cli.work import bits_option, model_size


@click.command("bench")
@click.option(
    "--duration",
    "seconds",
    type=duration_within(0.1, 3600),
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
    if output and output.suffix.lower() != ".png":
        raise click.BadParameter("The picture's name must end in .png.", param_hint="--output")

    from jetgauge.loadgen.runner import open_device
    from jetgauge.model.reading import GLANCE_SECONDS
    from jetgauge.runs.bench import LanguageModel, measure_peaks
    from jetgauge.sampling.choice import require_this_machine
    from jetgauge.sampling.sampler import open_sampler
    from jetgauge.support.errors import JetgaugeError
    from jetgauge.views.bench import plot_roofline, render_peaks
    from jetgauge.views.plots import png
    from jetgauge.views.saving import default_folder

    require_this_machine(source, root)
    models = [LanguageModel(*named) for named in named_sizes]
    path, writer = output or default_folder(simulated=demo) / "roofline.png", shared.new_writer(overwrite)
    with catching_signals(end_at_the_next) as signals:
        with open_sampler(source, root, demo=demo) as sampler:
            device = None if demo else open_device(sampler.latest(), None)
            writer.prepare([path])
            sampler.wait_for_load(GLANCE_SECONDS)
            result = measure_peaks(
                sampler, device, seconds, models, signals.stop, lambda name: tell(f"Measuring {name}")
            )
        try:
            if not demo and not result.bytes_per_second:
                raise JetgaugeError(
                    "The run ended before the bandwidth was measured, so there is no roofline."
                )
            writer.write(path, png(plot_roofline(result)))
        finally:  # the figures survive a picture that cannot be written, and the picture a closed pipe
            if as_json:
                show_json(result, indent=0)
            else:
                show(render_peaks(result))
    tell(f"Wrote {path}")
    sys.exit(1 if result.failures else 0)
