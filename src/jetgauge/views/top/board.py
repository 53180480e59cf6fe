"""The view of one board: gauges with their history, the verdict, and the GPU's processes."""

from __future__ import annotations

import pwd
import re
from collections import defaultdict, deque
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from rich.console import Console, Group, RenderableType
from rich.rule import Rule
from rich.table import Column, Table
from rich.text import Text

from jetgauge.model.gauges import Gauge, gauges_of, scale_above
from jetgauge.model.reading import Process, Reading
from jetgauge.sources.tree import open_tree
from jetgauge.support.text import joined, say
from jetgauge.support.units import CELSIUS, MEBIBYTES, MEGAHERTZ, PERCENT, RPM, WATTS
from jetgauge.views.top import drawing
from jetgauge.views.top.drawing import UNKNOWN, fitted, plain
from jetgauge.views.top.recent import Judgement, Recent

_NAME_LENGTH = 15  # the kernel cuts a process's name there

_MOST_COLUMNS = 500  # of history
_SPACIOUS_FROM_LINES = 38
_LABEL_WIDTH, _VALUE_WIDTH = 11, 9


class Owner(NamedTuple):
    user: str
    command: str


class Owners:
    def __init__(self, root: Path | None) -> None:
        """`root` is None for a board elsewhere, whose process ids mean nothing here."""
        self._tree = None if root is None else open_tree(root)
        self._is_this_machine = root == Path("/")

    def of(self, process: Process) -> Owner:
        if self._tree:
            self._tree.refresh()
        status = self._read(process, "status")
        uid = re.search(r"^Uid:\s+(\d+)", status, re.MULTILINE)
        # In a container, the host's id may belong to another process.
        if not uid or self._read(process, "comm").strip() != process.name[:_NAME_LENGTH].strip():
            return Owner("", process.name)
        command = self._read(process, "cmdline").replace("\0", " ").strip()
        return Owner(self._user(int(uid[1])), command or process.name)

    def _read(self, process: Process, name: str) -> str:
        return (self._tree and self._tree.text(f"/proc/{process.pid}/{name}")) or ""

    def _user(self, uid: int) -> str:
        try:
            return pwd.getpwuid(uid).pw_name if self._is_this_machine else str(uid)
        except KeyError:
            return str(uid)


class BoardView:
    def __init__(self, latest: Callable[[], Reading], owners: Owners, interval_seconds: float) -> None:
        self._latest, self._owners, self._interval = latest, owners, interval_seconds
        self._recent = Recent(interval_seconds)
        self._history: dict[str, deque[float | None]] = defaultdict(lambda: deque(maxlen=_MOST_COLUMNS))
        self._judgements: dict[str, Judgement] = {}
        self._ticks = 0

    def tick(self) -> None:
        self._reading = self._latest()
        missed = self._recent.add(self._reading)
        self._gauges = gauges_of(self._reading, self._recent.earlier)
        values = {gauge.label: gauge.value for gauge in self._gauges}
        for label in {*values, *self._history}:
            self._history[label].extend([*[None] * min(missed, _MOST_COLUMNS), values.get(label)])
        self._ticks += 1
        if not self._recent.earlier:
            self._judgements = {}
        elif self._ticks % max(round(1 / self._interval), 1) == 0:  # about once a second at most
            self._judgements = self._judge()

    def press(self, key: str) -> None:
        """Everything fits on one screen, so only q does anything."""

    def frame(self, console: Console) -> RenderableType:
        """What does not fit goes in this order: sensors, tall charts, then all but a few processes."""
        width, height = console.size
        gap: list[RenderableType] = [Text()] if height >= _SPACIOUS_FROM_LINES else []
        words = [line for text in self._verdict() for line in text.wrap(console, max(width - 2, 1))]
        verdict = [*gap, _heading("Verdict"), *(Text(" ") + line for line in _at_most(words, height // 5))]
        sensors = [*gap, _heading("Sensors"), *_sensors(self._reading, width)]
        processes = [*gap, _heading("GPU processes")]

        # With room set aside, the charts keep their size as processes and warnings come and go.
        room = height - 1 - max(len(verdict), len(gap) + 4) - len(processes) - max(height // 12, 2)
        if room - len(sensors) < 3 * len(self._gauges):
            sensors = []
        rows = min(max((room - len(sensors)) // len(self._gauges), 1), 6)
        gauges = [line for gauge in self._gauges for line in self._charted(gauge, rows, console)]
        keys = f"{self._interval:g} s a column  q quit " if width >= 100 else "q quit "
        title = drawing.title_bar(self._reading.platform, _about(self._reading), keys, width)
        lines = [title, *_at_most(gauges, height - 1 - len(verdict)), *verdict, *sensors, *processes]
        return Group(*lines, self._processes(height - len(lines) - 1))

    def page(self, console: Console) -> RenderableType:
        """This instant, for a pipe."""
        self.tick()
        self._judgements = self._judge()
        title = Text.assemble(plain(joined(self._reading.platform, _about(self._reading)), "bold"))
        gauges = [
            Text.assemble(self._bar_line(gauge, 42, console), "  ", plain(joined(*gauge.details)))
            for gauge in self._gauges
        ]
        sensors = _sensors(self._reading, console.width)
        return Group(title, "", *gauges, "", *sensors, "", *self._verdict(), "", self._processes(None))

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
        shares = [None if value is None else value / scale for value in self._history[gauge.label]]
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

    def _processes(self, most: int | None) -> RenderableType:
        processes = sorted(self._reading.processes, key=lambda process: -process.gpu_memory_bytes)
        if not self._reading.is_fresh:
            return Text()
        if not processes:
            measured = any(gpu.memory_used_bytes is not None for gpu in self._reading.gpus.values())
            hint = "" if measured else " Most Jetsons show them only to root."
            return Text(f" No GPU process is listed.{hint}", "dim")
        shown = processes if most is None or len(processes) <= most else processes[: max(most - 1, 0)]
        several = len(self._reading.gpus) > 1
        table = Table(
            Column("PID", justify="right", no_wrap=True),
            Column("USER", max_width=12, no_wrap=True),
            Column("GPU MEMORY", justify="right", style="bright_blue", no_wrap=True),
            Column("CONTAINER", max_width=12, no_wrap=True),
            Column("COMMAND", ratio=1, no_wrap=True),
            box=None,
            expand=True,
            header_style="dim",
        )
        for process in shown:
            owner = self._owners.of(process)
            memory = MEBIBYTES.brief(process.gpu_memory_bytes) + (f" on {process.gpu}" if several else "")
            cells = (
                str(process.pid),
                owner.user or UNKNOWN,
                memory,
                process.container or UNKNOWN,
                owner.command,
            )
            table.add_row(*map(plain, cells))
        hidden = len(processes) - len(shown)
        return Group(table, Text(f" and {hidden} more", "dim")) if hidden else table


def _colour(gauge: Gauge) -> str:
    return drawing.COLOURS.get(gauge.colour, gauge.colour)


def _at_most(lines: list[Text], most: int) -> list[Text]:
    kept = max(most - 1, 1)
    if len(lines) <= kept + 1:
        return lines
    return [*lines[:kept], plain(f" and {len(lines) - kept} more lines, in a taller terminal", "dim")]


def _heading(title: str) -> Rule:
    return Rule(Text(f" {title}", "bold"), align="left", style="bright_black")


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
                name: RPM.brief(fan.rpm) or PERCENT.brief(fan.pwm_ratio) for name, fan in reading.fans.items()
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
