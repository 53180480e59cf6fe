"""What `top` and the live page say of a GPU's processes."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

from jetgauge.model.reading import Process, Reading
from jetgauge.support.times import show_run_time
from jetgauge.support.units import MEBIBYTES, PERCENT
from jetgauge.views.gauges import may_lack_root


class Figure(NamedTuple):
    title: str
    heading: str  # where there is little room
    order: str
    of: Callable[[Process], float | None]
    form: Callable[[float], str]
    colour: str

    def text(self, process: Process) -> str:
        return "" if (value := self.of(process)) is None else self.form(value)


# fmt: off
_FIGURES = (
    Figure("GPU busy", "GPU", "GPU share", lambda each: each.gpu_utilization_ratio, PERCENT.brief, "green"),
    Figure("GPU memory", "GPU MEMORY", "memory", lambda each: each.gpu_memory_bytes or None, MEBIBYTES.brief,
           "bright_blue"),
    Figure("CPU", "CPU", "CPU share", lambda each: each.cpu_utilization_ratio, PERCENT.brief, "cyan"),
    Figure("Run time", "TIME", "run time", lambda each: each.run_seconds, show_run_time, ""),
)
# fmt: on


def known_figures(reading: Reading) -> list[Figure]:
    """A figure that no process has gets no column."""
    return [figure for figure in _FIGURES if any(figure.of(each) is not None for each in reading.processes)]


def ranked(reading: Reading, order: Sequence[Figure]) -> list[Process]:
    return sorted(reading.processes, key=lambda each: [-(figure.of(each) or 0) for figure in order])


def missing_share(reading: Reading) -> str:
    is_untold = reading.processes and reading.is_jetson and _FIGURES[0] not in known_figures(reading)
    return "This Jetson tells no GPU share by process." if is_untold else ""


def why_none(reading: Reading) -> str:
    if reading.processes_withheld:
        return (
            "The list is private. It is shown at localhost on that machine, to those who sign in, "
            "or to all if the exporter has --share-processes."
        )
    return f"No GPU process is listed. {_what_hides_them(reading)}".rstrip()


def _what_hides_them(reading: Reading) -> str:
    """What keeps an empty list from meaning that the GPU has no user, if anything does."""
    gpus = reading.gpus.values()
    if not reading.sources or not all(source.up for source in reading.sources.values()):
        return "They are unknown while a source gives no data."
    if gpus and all(gpu.rest for gpu in gpus):
        return "They are not read while the GPU rests."
    if any(gpu.driver for gpu in gpus):
        return "Those of other users show only to root."
    return "Most Jetsons show them only to root." if may_lack_root(reading) else ""
