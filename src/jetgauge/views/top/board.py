"""The view of one board: gauges with their history, the verdict, and the GPU's processes."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Callable, Iterator

from rich.console import Console
from rich.text import Text

from jetgauge.diagnosis.doctor.missing import gpu_remarks
from jetgauge.model.gauges import Gauge, gauges_of, scale_above
from jetgauge.model.reading import Reading
from jetgauge.support.text import joined, say
from jetgauge.support.units import CELSIUS, MEGAHERTZ, PERCENT, RPM, WATTS
from jetgauge.views.top import drawing
from jetgauge.views.top.drawing import UNKNOWN, fitted, plain
from jetgauge.views.top.processes import Owners, ProcessList, lacks
from jetgauge.views.top.recent import Judgement, Recent

_MOST_COLUMNS = 500  # of history
# A verdict costs more than all the rest. It comes each second, until the gauges have stood still this long.
_STEADY_SECONDS = 10.0
_MOVED_BY = 0.15  # of a gauge's scale
_SPACIOUS_FROM_LINES = 38
_LABEL_WIDTH, _VALUE_WIDTH = 11, 9


class BoardView:
    def __init__(self, latest: Callable[[], Reading], owners: Owners, interval_seconds: float) -> None:
        self._latest, self._interval = latest, interval_seconds
        self._processes = ProcessList(owners)
        self._recent = Recent(interval_seconds)
        self._history: dict[str, deque[float | None]] = defaultdict(lambda: deque(maxlen=_MOST_COLUMNS))
        self._judgements: dict[str, Judgement] = {}
        self._ticks = self._moved_at = 0
        self._levels: dict[str, float] = {}

    def tick(self) -> None:
        self._reading = self._latest()
        missed = self._recent.add(self._reading)
        self._gauges = gauges_of(self._reading, self._recent.earlier)
        values = {gauge.label: gauge.value for gauge in self._gauges}
        for label in {*values, *self._history}:
            self._history[label].extend([*[None] * min(missed, _MOST_COLUMNS), values.get(label)])
        self._ticks += 1
        if self._has_moved() or not self._recent.earlier:
            self._moved_at = self._ticks
        is_steady = (self._ticks - self._moved_at) * self._interval > _STEADY_SECONDS
        if not self._recent.earlier:
            self._judgements = {}
        elif self._ticks % max(round((_STEADY_SECONDS if is_steady else 1) / self._interval), 1) == 0:
            self._judgements = self._judge()

    def press(self, key: str) -> None:
        if key == "s":
            self._processes.next_order(self._reading)

    def frame(self, console: Console) -> list[Text]:
        """What does not fit goes in this order: sensors, tall charts, then all but a few processes."""
        width, height = console.size
        gap = [Text()] if height >= _SPACIOUS_FROM_LINES else []
        words = [line for text in self._verdict() for line in text.wrap(console, max(width - 2, 1))]
        verdict = [
            *gap,
            _heading("Verdict", console),
            *(Text(" ") + line for line in _at_most(words, height // 5)),
        ]
        sensors = [*gap, _heading("Sensors", console), *_sensors(self._reading, width)]
        processes = [*gap, _heading("GPU processes", console, self._processes.about(self._reading))]

        # With room set aside, the charts keep their size as processes and warnings come and go.
        room = height - 1 - max(len(verdict), len(gap) + 4) - len(processes) - max(height // 12, 2)
        if room - len(sensors) < 3 * len(self._gauges):
            sensors = []
        rows = min(max((room - len(sensors)) // len(self._gauges), 1), 6)
        gauges = [line for gauge in self._gauges for line in self._charted(gauge, rows, console)]
        keys = f"{self._interval:g} s a column  s sort  q quit " if width >= 100 else "q quit "
        title = drawing.title_bar(self._reading.platform, _about(self._reading), keys, width)
        lines = [title, *_at_most(gauges, height - 1 - len(verdict)), *verdict, *sensors, *processes]
        return [*lines, *self._processes.lines(self._reading, width, height - len(lines) - 1)]

    def page(self, console: Console) -> list[Text]:
        """This instant, for a pipe."""
        self.tick()
        self._judgements = self._judge()
        title = Text.assemble(plain(joined(self._reading.platform, _about(self._reading)), "bold"))
        gauges = [
            Text.assemble(self._bar_line(gauge, 42, console), "  ", plain(joined(*gauge.details)))
            for gauge in self._gauges
        ]
        sensors = _sensors(self._reading, console.width)
        lacking = [plain(f" {note[0].upper()}{note[1:]}.", "dim") for note in lacks(self._reading)]
        processes = [*lacking, *self._processes.lines(self._reading, console.width, None)]
        return [
            title,
            *(line for part in (gauges, sensors, self._verdict(), processes) for line in (Text(), *part)),
        ]

    def _has_moved(self) -> bool:
        """Whether some gauge has left the level at which it last came to stand."""
        levels = {
            each.label: each.value / self._full_scale(each) for each in self._gauges if each.value is not None
        }
        levels["heat"] = self._reading.is_hot
        levels["events"] = sum(self._reading.overcurrent_events.values())
        if levels.keys() == self._levels.keys() and all(
            abs(level - self._levels[label]) < _MOVED_BY for label, level in levels.items()
        ):
            return False
        self._levels = levels
        return True

    def _judge(self) -> dict[str, Judgement]:
        return {index: self._recent.judge(index) for index in self._reading.gpus or ["0"]}

    def _full_scale(self, gauge: Gauge) -> float:
        return gauge.full_scale or scale_above(max(filter(None, self._history[gauge.label]), default=0))

    def _bar_line(self, gauge: Gauge, width: int, console: Console) -> Text:
        share = None if gauge.value is None else gauge.value / self._full_scale(gauge)
        bar_width = max(width - _LABEL_WIDTH - _VALUE_WIDTH - 2, 0)
        return Text.assemble(
            " ",
            fitted(plain(gauge.label, "bold"), _LABEL_WIDTH),
            ((gauge.text or UNKNOWN).rjust(_VALUE_WIDTH), f"bold {_colour(gauge)}"),
            " ",
            drawing.bar(share, bar_width, _colour(gauge), ascii_only=console.options.ascii_only),
        )

    def _charted(self, gauge: Gauge, rows: int, console: Console) -> Iterator[Text]:
        left = min(max(console.width // 3, 40), 56, console.width * 2 // 3)
        scale = self._full_scale(gauge)
        detail = joined(*gauge.details)
        if gauge.value is not None and not gauge.full_scale:
            detail = joined(detail, f"scale {gauge.label_of(scale)}")
        words = [self._bar_line(gauge, left, console), plain(f" {detail}", "dim")][:rows]
        latest = list(self._history[gauge.label])[-console.width :]
        shares = [None if value is None else value / scale for value in latest]
        chart = drawing.chart(
            shares, max(console.width - left - 3, 1), rows, ascii_only=console.options.ascii_only
        )
        for text, line in zip([*(Text() for _ in range(rows - len(words))), *words], chart):
            yield Text.assemble(fitted(text, left), "  ", (line, _colour(gauge)), no_wrap=True)

    def _verdict(self) -> Iterator[Text]:
        for name, health in self._reading.sources.items():
            if not health.up:
                yield Text.assemble(plain(f"No fresh data from {name}. {health.message}", "red"))
        if not self._judgements:
            yield Text("Watching.", "dim")
        for index, judgement in self._judgements.items():
            colour = drawing.VERDICT_COLOURS.get(judgement.verdict, "default")
            when = f"last {judgement.seconds:.3g} s" if judgement.seconds else "this instant"
            yield Text.assemble(
                plain(f"GPU{index} " if len(self._judgements) > 1 else "", "bold"),
                (f" {judgement.verdict} ", f"bold reverse {colour}"),
                (f" {when}: ", "dim"),
                judgement.reason,
            )
            yield from (Text(limit, "yellow") for limit in judgement.limits)
            remarks = gpu_remarks(self._reading.gpus[index]) if index in self._reading.gpus else ()
            yield from (Text(remark, "dim") for remark in remarks)


def _colour(gauge: Gauge) -> str:
    return drawing.COLOURS.get(gauge.colour, gauge.colour)


def _at_most(lines: list[Text], most: int) -> list[Text]:
    kept = max(most - 1, 1)
    if len(lines) <= kept + 1:
        return lines
    return [*lines[:kept], plain(f" and {len(lines) - kept} more lines, in a taller terminal", "dim")]


def _heading(title: str, console: Console, about: str = "") -> Text:
    words = Text.assemble((f" {title} ", "bold"), (say(" ", about, " "), "dim"))
    rule = "-" if console.options.ascii_only else "─"
    return words.append(rule * (console.width - words.cell_len), "bright_black")


def _about(reading: Reading) -> str:
    board = reading.board
    return joined(board.power_mode, "clocks pinned" if board.clocks_pinned else "", say("L4T ", board.l4t))


def _sensors(reading: Reading, width: int) -> list[Text]:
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
    lines: list[Text] = []
    for kind, figures in kinds.items():
        entries = [
            Text.assemble(plain(name, "dim"), " ", figure, "   ")
            for name, figure in figures.items()
            if figure.strip()
        ]
        label = kind
        for entry in entries:
            if label or lines[-1].cell_len + entry.cell_len > width:
                lines.append(Text.assemble((f" {label:<{_LABEL_WIDTH}}", "bold"), no_wrap=True))
                label = ""
            lines[-1].append(entry)
    return lines
