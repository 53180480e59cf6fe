"""The rows of a table of boards, from their exporters or from Prometheus."""

from __future__ import annotations

import math
import threading
import time
from contextlib import contextmanager
from itertools import cycle
from statistics import fmean
from typing import TYPE_CHECKING, Callable, Dict, Iterator, NamedTuple, Optional, Sequence

import msgspec

from jetgauge.model import quantities as q
from jetgauge.model.metrics import BY_SHORT_NAME, PREFIX
from jetgauge.sources.remote import RemoteSource
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.ticker import Ticker
from jetgauge.support.units import MEGAHERTZ, WATTS
from jetgauge.views.gauges import shown_share
from jetgauge.views.recent import Recent

if TYPE_CHECKING:
    from jetgauge.traces.prometheus.client import Prometheus

_TIMEOUT_SECONDS = 2.0
_SILENT_AFTER_SECONDS = 150  # as in the alerts: over two scrapes at Prometheus's default interval
_GROUP = 50  # of boards that are asked at once. The last answer of many more would come too late
_PARTING_SECONDS = 0.3
_JUDGING_SHARE = 0.04  # of a core
_CHANGED_BY = 0.2  # of the time busy, after which a verdict is out of date


class Row(msgspec.Struct, omit_defaults=True):
    """Also the form of `top --json` for several boards."""

    board: str
    platform: Optional[str] = None
    simulated: bool = False
    power_mode: Optional[str] = None
    figures: Dict[str, float] = {}  # by the name of the metric that each comes from
    verdict: Optional[str] = None
    age_seconds: Optional[float] = None  # of Prometheus's newest sample
    problem: Optional[str] = None  # why there are no figures
    throttled_by_heat: bool = False


BUSY = "gpu_utilization_ratio"
# How a board's several series of a metric become one figure, by PromQL's name for it.
_SHOWN = [each for each in q.QUANTITIES if each.live and each is not q.GPU_UTILIZATION]
_FIGURES = {
    **{
        metric: {WATTS: "sum", MEGAHERTZ: "min"}.get(each.unit) or each.combine or "max"
        for each in (*_SHOWN, q.GPU_FREQUENCY_MAX, q.MEMORY_TOTAL)
        for metric in (pick.metric for pick in each.picks)
    },
    "thermal_throttled": "max",
    "source_up": "min",
}
# As `Reading.is_hot` has it.
_HOT = (
    f'{PREFIX}thermal_throttled == 1 or {PREFIX}gpu_throttled{{reason="thermal"}} == 1 '
    f"or {PREFIX}temperature_celsius >= {PREFIX}temperature_throttle_celsius"
)


class Poller:
    """Calls `fetch` on a thread of its own whenever it is asked, so that a dead board delays no other."""

    def __init__(self, name: str, fetch: Callable[[], list[Row]], interval_seconds: float) -> None:
        self.name, self._fetch, self._interval = name, fetch, interval_seconds
        self._answer: tuple[float, list[Row]] | None = None
        self._is_stopped = False
        self.asked, self.answered = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._poll, name=f"jetgauge-top {name}", daemon=True)

    def rows(self) -> list[Row]:
        if self._answer is None:
            return [Row(self.name, problem=f"{self.name} has not answered yet.")]
        received, rows = self._answer
        if time.monotonic() - received > self._interval + 2 * _TIMEOUT_SECONDS:
            return [Row(self.name, problem=f"{self.name} has stopped answering.")]
        return rows

    def stop(self) -> None:
        self._is_stopped = True
        self.asked.set()

    def _poll(self) -> None:
        while not self._is_stopped:
            try:
                rows = self._fetch()
            except JetgaugeError as error:
                rows = [Row(self.name, problem=str(error))]
            self._answer = time.monotonic(), rows
            self.answered.set()
            self.asked.wait()
            self.asked.clear()


@contextmanager
def polling(pollers: Sequence[Poller], interval_seconds: float) -> Iterator[Sequence[Poller]]:
    """Ask each at once, and then at every interval, in groups that are spread over it."""
    groups = [pollers[first : first + _GROUP] for first in range(0, len(pollers), _GROUP)]
    turns = cycle([*groups[1:], groups[0]])
    due: Sequence[Poller] = ()

    def ask() -> float:
        nonlocal due
        for poller in due:
            poller.asked.set()
        due = next(turns)
        return interval_seconds / len(groups)

    for poller in pollers:
        poller.thread.start()
    ticker = Ticker("top", ask)
    ticker.start()
    try:
        yield pollers
    finally:
        ticker.stop()
        for poller in pollers:
            poller.stop()
        deadline = time.monotonic() + _PARTING_SECONDS  # one that waits for a dead board is left behind
        for thread in (ticker, *(poller.thread for poller in pollers)):
            thread.join(max(deadline - time.monotonic(), 0))


def wait_for_answers(pollers: Sequence[Poller], seconds: float = 2 * _TIMEOUT_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    for poller in pollers:
        poller.answered.wait(max(deadline - time.monotonic(), 0))


class _Verdict(NamedTuple):
    word: str
    at: float
    busy: float | None


class ExporterPoller(Poller):
    """It keeps the board's last readings, for a verdict."""

    def __init__(self, source: RemoteSource, interval_seconds: float) -> None:
        super().__init__(source.url.partition("://")[2], self._read, interval_seconds)
        self._source, self._recent, self._lock = source, Recent(interval_seconds), threading.Lock()
        self._gpu: str | None = None  # the one to judge, once there are two readings
        self._busy: float | None = None
        self._verdict: _Verdict | None = None

    @property
    def verdict(self) -> _Verdict | None:
        """The latest, unless the load has changed since."""
        verdict = self._verdict
        return verdict if verdict and abs((self._busy or 0) - (verdict.busy or 0)) < _CHANGED_BY else None

    def judge(self) -> None:
        with self._lock:
            if self._gpu:
                self._verdict = _Verdict(self._recent.judge(self._gpu).verdict, time.monotonic(), self._busy)

    def forget_verdict(self) -> None:
        self._verdict = None

    def _read(self) -> list[Row]:
        reading = self._source.read()
        row = Row(self.name, reading.platform, reading.board.simulated, reading.board.power_mode)
        for metric, reducer in _FIGURES.items():
            if values := [value for _, value in BY_SHORT_NAME[metric].get(reading) if value is not None]:
                row.figures[metric] = float(q.COMBINE[reducer](values))
        row.throttled_by_heat = reading.is_hot
        with self._lock:
            self._recent.add(reading)
            before = self._recent.earlier.gpus if self._recent.earlier else {}
            shares = [shown_share(gpu, before.get(index)) for index, gpu in reading.gpus.items()]
            if known := [share for share in shares if share is not None]:
                row.figures[BUSY] = fmean(known)
            self._busy, self._gpu = row.figures.get(BUSY), reading.find_gpu() if before else None
            if not self._gpu:
                self._verdict = None
        return [row]


def exporter_pollers(urls: Sequence[str], interval_seconds: float) -> list[Poller]:
    sources = {source.url: source for source in (RemoteSource(url, _TIMEOUT_SECONDS) for url in urls)}
    return [ExporterPoller(source, interval_seconds) for source in sources.values()]


class Judge:
    """Gives verdicts to the boards on the screen, in turn, within a fixed share of the CPU.

    It runs on the main thread: Python aborts if it ends while another thread is inside numpy.
    """

    def __init__(self, pollers: Sequence[Poller]) -> None:
        self._pollers = {each.name: each for each in pollers if isinstance(each, ExporterPoller)}
        self._shown: set[ExporterPoller] = set()
        self._judged_at = time.monotonic()

    def add_verdicts(self, rows: Sequence[Row]) -> list[Row]:
        pollers = {
            row.board: self._pollers[row.board]
            for row in rows
            if row.board in self._pollers and not row.problem
        }
        for poller in self._shown - set(pollers.values()):
            poller.forget_verdict()
        self._shown, now = set(pollers.values()), time.monotonic()
        until = time.thread_time() + _JUDGING_SHARE * min(now - self._judged_at, 1.0)
        self._judged_at = now
        for poller in sorted(
            pollers.values(), key=lambda each: verdict.at if (verdict := each.verdict) else 0
        ):
            if time.thread_time() >= until:
                break
            poller.judge()
        words = {name: verdict.word for name, each in pollers.items() if (verdict := each.verdict)}
        return [msgspec.structs.replace(row, verdict=words.get(row.board)) for row in rows]


def prometheus_rows(prometheus: Prometheus) -> list[Row]:
    """Every board of the last hour, and every target of the job `jetgauge`."""
    info = f"{PREFIX}board_info"
    rows: dict[tuple[str, str], Row] = {}

    def ask(expression: str) -> list[tuple[Row, dict[str, str], float]]:
        found = []
        for labels, value in prometheus.instant(expression):
            key = labels.get("job", ""), labels.get("instance", "")
            if key in rows and rows[key].problem is None and math.isfinite(value):
                found.append((rows[key], labels, value))
        return found

    known = f'last_over_time({info}[1h]) or on (job, instance) up{{job="jetgauge"}}'
    for labels, _ in prometheus.instant(known):
        job, board = labels.get("job", ""), labels.get("instance", "")
        rows[job, board] = Row(board, labels.get("platform"), labels.get("simulated") == "true")
    if not rows:
        raise JetgaugeError(
            f"{prometheus.url} knows no jetgauge board from the last hour. Check its scrape configuration."
        )
    for row, labels, age in ask(f"time() - timestamp({info}) < {_SILENT_AFTER_SECONDS}"):
        row.platform, row.age_seconds = labels.get("platform"), max(age, 0)
    for row in rows.values():
        if row.age_seconds is None:
            row.problem = f"Prometheus has no recent sample from {row.board}."

    busy, observed = (f"irate({PREFIX}gpu_{name}_seconds_total[3m])" for name in ("busy", "observed"))
    snapshot = PREFIX + BUSY
    expressions = {
        BUSY: f"avg by (job, instance) (({busy} / ({observed} > 0) and {snapshot}) or {snapshot})",
        **{
            metric: f"{reducer} by (job, instance) ({PREFIX}{metric})" for metric, reducer in _FIGURES.items()
        },
    }
    named = (f'label_replace({text}, "figure", "{metric}", "", "")' for metric, text in expressions.items())
    for row, labels, value in ask(" or ".join(named)):  # in one request
        row.figures[labels["figure"]] = value
    for row, _, _ in ask(_HOT):
        row.throttled_by_heat = True
    for row, labels, _ in ask(f"{PREFIX}power_mode_info"):
        row.power_mode = labels.get("mode")
    return list(rows.values())
