"""The view of one board: gauges with their history, the verdict, and the GPU's processes."""

from __future__ import annotations

import importlib
import sys
import threading
from collections import defaultdict
from functools import lru_cache
from typing import Callable, Iterator

from rich.console import Console

from jetgauge.diagnosis.doctor.missing import gpu_remarks
from jetgauge.model.quantities import CPU_UTILIZATION, HOTTEST
from jetgauge.model.reading import Reading
from jetgauge.support.text import joined, say
from jetgauge.support.units import CELSIUS, MEGAHERTZ, PERCENT, RPM, WATTS
from jetgauge.views.gauges import Gauge, gauges_of, scale_above
from jetgauge.views.processes import missing_share
from jetgauge.views.recent import Judgement, Recent
from jetgauge.views.top import drawing
from jetgauge.views.top.drawing import UNKNOWN, Chart, Line, fitted, line_of, plain, wrapped
from jetgauge.views.top.processes import Owners, ProcessList
from jetgauge.views.top.renewal import Renewal

_NO_EVIDENCE = {HOTTEST.key, CPU_UTILIZATION.key}  # a verdict goes by heat's limit, and by the busiest core
_SPACIOUS_FROM_LINES = 38
_LABEL_WIDTH, _VALUE_WIDTH = 11, 9


class BoardView:
    def __init__(self, latest: Callable[[], Reading], owners: Owners, interval_seconds: float) -> None:
        self._latest, self._interval = latest, interval_seconds
        self._processes = ProcessList(owners)
        self._recent = Recent(interval_seconds)
        self._charts: dict[str, Chart] = defaultdict(Chart)
        self._judgements: dict[str, Judgement] = {}
        self._renewal = Renewal(interval_seconds)
        # On a small board, loading numpy takes longer than a frame, and would leave a gap in the charts.
        self._loader = threading.Thread(target=importlib.import_module, args=("numpy",))

    def tick(self) -> None:
        self._reading = self._latest()
        missed = self._recent.add(self._reading)
        self._gauges = gauges_of(self._reading, self._recent.earlier)
        values = {gauge.label: gauge.value for gauge in self._gauges}
        for label in {*values, *self._charts}:
            self._charts[label].add(values.get(label), missed)
        self._scales = {
            each.label: each.full_scale or scale_above(self._charts[each.label].highest)
            for each in self._gauges
        }
        levels = {
            each.label: each.value / self._scales[each.label]
            for each in self._gauges
            if each.value is not None and each.key not in _NO_EVIDENCE
        }
        shows_limits = any(each.limits for each in self._judgements.values())
        if not self._recent.earlier:
            self._judgements, self._renewal = {}, Renewal(self._interval)
        elif not self._loader.ident and "numpy" not in sys.modules:
            self._loader.start()
        elif not self._loader.is_alive() and self._renewal.is_due(
            levels, self._reading, shows_limits=shows_limits
        ):
            self._judgements = self._judge()

    def press(self, key: str) -> None:
        if key == "s":
            self._processes.next_order(self._reading)

    def frame(self, console: Console) -> list[Line]:
        """What does not fit goes in this order: sensors, tall charts, then all but a few processes."""
        width, height = console.size
        ascii_only = drawing.is_ascii(console)
        gap = [Line()] if height >= _SPACIOUS_FROM_LINES else []
        words = [line for text in self._verdict() for line in wrapped(text, width - 2, console)]
        verdict = [
            *gap,
            _heading("Verdict", "", width, ascii_only),
            *(line_of(plain(" "), line) for line in _at_most(words, height // 5)),
        ]
        sensors = [*gap, _heading("Sensors", "", width, ascii_only), *_sensors(self._reading, width)]
        processes = [*gap, _heading("GPU processes", self._processes.about(self._reading), width, ascii_only)]

        # With room set aside, the charts keep their size as processes and warnings come and go.
        room = height - 1 - max(len(verdict), len(gap) + 4) - len(processes) - max(height // 12, 2)
        if room - len(sensors) < 3 * len(self._gauges):
            sensors = []
        rows = min(max((room - len(sensors)) // len(self._gauges), 1), 6)
        gauges = [line for gauge in self._gauges for line in self._charted(gauge, rows, width, ascii_only)]
        keys = f"{self._interval:g} s a column  s sort  q quit " if width >= 100 else "q quit "
        title = drawing.title_bar(self._reading.platform, _about(self._reading), keys, width)
        lines = [title, *_at_most(gauges, height - 1 - len(verdict)), *verdict, *sensors, *processes]
        return [*lines, *self._processes.lines(self._reading, width, height - len(lines) - 1)]

    def page(self, console: Console) -> list[Line]:
        """This instant, for a pipe."""
        self.tick()
        self._judgements = self._judge()
        title = plain(joined(self._reading.platform, _about(self._reading)), "bold")
        gauges = [
            line_of(
                self._bar_line(gauge, 42, drawing.is_ascii(console), gauge.full_scale),
                plain(f"  {joined(*gauge.details)}"),
            )
            for gauge in self._gauges
        ]
        verdict = [line for text in self._verdict() for line in wrapped(text, console.width, console)]
        sensors = _sensors(self._reading, console.width)
        lacking = [plain(f" {note}", "dim")] if (note := missing_share(self._reading)) else []
        processes = [*lacking, *self._processes.lines(self._reading, console.width, None)]
        return [
            title,
            *(line for part in (gauges, sensors, verdict, processes) for line in (Line(), *part)),
        ]

    def _judge(self) -> dict[str, Judgement]:
        return {index: self._recent.judge(index) for index in self._reading.gpus or ["0"]}

    def _bar_line(self, gauge: Gauge, width: int, ascii_only: bool, scale: float | None) -> Line:
        share = gauge.value / scale if scale and gauge.value is not None else None
        colour, bar_width = _colour(gauge), max(width - _LABEL_WIDTH - _VALUE_WIDTH - 2, 0)
        return line_of(
            _label(gauge.label),
            plain(f"{gauge.text or UNKNOWN:>{_VALUE_WIDTH}} ", f"bold {colour}"),
            drawing.bar(share, bar_width, colour, ascii_only=ascii_only),
        )

    def _charted(self, gauge: Gauge, rows: int, width: int, ascii_only: bool) -> list[Line]:
        left = min(max(width // 3, 40), 56, width * 2 // 3)
        scale, colour, right = self._scales[gauge.label], _colour(gauge), max(width - left - 3, 1)
        detail = joined(*gauge.details)
        if gauge.value is not None and not gauge.full_scale:
            detail = joined(detail, f"scale {gauge.label_of(scale)}")
        words = [self._bar_line(gauge, left, ascii_only, scale), plain(f" {detail}", "dim")][:rows]
        beside = [((" " * left, ""),)] * (rows - len(words))
        chart = self._charts[gauge.label].rows(scale, right, rows, ascii_only=ascii_only)
        return [
            Line((*spans, (f"  {row} ", colour)), left + right + 3)
            for spans, row in zip([*beside, *[fitted(each, left).spans for each in words]], chart)
        ]

    def _verdict(self) -> Iterator[Line]:
        for name, health in self._reading.sources.items():
            if not health.up:
                yield plain(f"No fresh data from {name}. {health.message}", "red")
        if not self._judgements:
            yield plain("Watching.", "dim")
        for index, judgement in self._judgements.items():
            colour = drawing.VERDICT_COLOURS.get(judgement.verdict, "default")
            when = f"last {judgement.seconds:.3g} s" if judgement.seconds else "this instant"
            yield line_of(
                plain(f"GPU{index} " if len(self._judgements) > 1 else "", "bold"),
                plain(f" {judgement.verdict} ", f"bold reverse {colour}"),
                plain(f" {when}: ", "dim"),
                plain(judgement.reason),
            )
            yield from (plain(limit, "yellow") for limit in judgement.limits)
            remarks = gpu_remarks(self._reading.gpus[index]) if index in self._reading.gpus else ()
            yield from (plain(remark, "dim") for remark in remarks)


def _colour(gauge: Gauge) -> str:
    return drawing.COLOURS.get(gauge.colour, gauge.colour)


def _at_most(lines: list[Line], most: int) -> list[Line]:
    kept = max(most - 1, 1)
    if len(lines) <= kept + 1:
        return lines
    return [*lines[:kept], plain(f" and {len(lines) - kept} more lines, in a taller terminal", "dim")]


@lru_cache(maxsize=128)
def _label(text: str) -> Line:
    return fitted(plain(f" {text}", "bold"), 1 + _LABEL_WIDTH)


@lru_cache(maxsize=8)
def _heading(title: str, about: str, width: int, ascii_only: bool) -> Line:
    words = line_of(plain(f" {title} ", "bold"), plain(say(" ", about, " "), "dim"))
    return line_of(words, plain(("-" if ascii_only else "─") * (width - words.cells), "bright_black"))


def _about(reading: Reading) -> str:
    board = reading.board
    return joined(board.power_mode, "clocks pinned" if board.clocks_pinned else "", say("L4T ", board.l4t))


def _sensors(reading: Reading, width: int) -> list[Line]:
    """A line or more for each kind of sensor that the board has."""
    engines = reading.engines
    kinds = {
        "Cores": {
            f"#{number}": "off" if cpu.online is False else PERCENT.brief(cpu.utilization_ratio).rjust(4)
            for number, cpu in reading.cpus.items()
        },
        "Heat": {
            **{name: CELSIUS.brief(sensor.celsius) for name, sensor in reading.temperatures.items()},
            **{
                name if "fan" in name else f"{name} fan": RPM.brief(fan.rpm) or PERCENT.brief(fan.pwm_ratio)
                for name, fan in reading.fans.items()
            },
        },
        "Rails": {name: WATTS.brief(rail.watts) for name, rail in reading.rails.items()},
        "Engines": {
            name: "off"
            if engine.active is False
            else PERCENT.brief(engine.utilization_ratio) or MEGAHERTZ.brief(engine.hertz)
            for name, engine in engines.items()
        },
    }
    lines: list[Line] = []
    for kind, figures in kinds.items():
        entries = [_entry(name, figure) for name, figure in figures.items() if figure.strip()]
        parts = [_label(kind)]
        cells = parts[0].cells
        for entry in entries:
            if len(parts) > 1 and cells + entry.cells > width:
                lines.append(line_of(*parts))
                parts, cells = [_label("")], parts[0].cells
            parts.append(entry)
            cells += entry.cells
        if entries:
            lines.append(line_of(*parts))
    return lines


def _entry(name: str, figure: str) -> Line:
    spans, cells = plain(name, "dim")
    return Line((*spans, (f" {figure}   ", "")), cells + len(figure) + 4)
