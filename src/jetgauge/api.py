"""The Python API, which the package itself gives out."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from array import array
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, SupportsFloat, Union

import numpy as np

from jetgauge.diagnosis.assessment import Verdict
from jetgauge.model.reading import Reading
from jetgauge.runs import run as plain
from jetgauge.runs.background import Background, Settings, finished
from jetgauge.runs.saved import Files
from jetgauge.runs.work import Marks, NamedPhase
from jetgauge.sampling.sampler import open_sampler
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import Writer
from jetgauge.support.times import SHORTEST_INTERVAL_SECONDS
from jetgauge.traces.energy import Stretches

__all__ = [
    "JetgaugeError",
    "Measurement",
    "NamedPhase",
    "Phase",
    "Reading",
    "Run",
    "Verdict",
    "analyze",
    "measure",
    "read",
]

AnyPath = Union[str, "os.PathLike[str]"]


class Run(plain.Run):
    """Anything measured. It prints as the commands' summary, and a notebook also shows its plot."""

    def save(
        self,
        path: AnyPath | None = None,
        *,
        all_columns: bool = False,
        report: AnyPath | None = None,
        overwrite: bool = False,
    ) -> Files:
        """Write the CSV, with its plot and JSON beside it. A file in the way is moved aside."""
        from jetgauge.runs.analyze import files_read
        from jetgauge.views import html
        from jetgauge.views.saving import Saver, chosen_path

        csv = chosen_path(None if path is None else os.fspath(path), simulated=self.trace.subject.simulated)
        writer = Writer(
            lambda text: None, overwrite=overwrite, inputs=files_read(self.file) if self.file else ()
        )
        files = Saver(writer, all_columns).save(self, csv)
        if report:
            writer.write(Path(report).expanduser(), html.report([self], all_columns=all_columns))
        return files

    def to_dict(self) -> dict[str, Any]:
        """What a command's --json prints."""
        from jetgauge.views.data import results

        return results(self)

    def __repr__(self) -> str:
        from jetgauge.views.text import render

        return render(self)

    def _repr_html_(self) -> str | None:
        from jetgauge.views import html, text

        return "\n".join(html.section(self, text.heading(self), "run.csv", all_columns=True))


class Measurement(Run):
    """The `with` block of `measure`. Once that has ended, it is the Run."""

    def __init__(self, request: Settings, sync: bool) -> None:
        self._request, self._sync = request, sync
        self._background: Background | None = None
        self._is_open = False
        self._lock = threading.Lock()
        self._pid = os.getpid()
        # A phase's starts, and its ends. However they pair up, they cover the same time.
        self._marks: defaultdict[str, tuple[array[float], array[float]]] = defaultdict(
            lambda: (array("d"), array("d"))
        )
        self._counts: defaultdict[str | None, defaultdict[str, float]] = defaultdict(
            lambda: defaultdict(float)
        )

    def __enter__(self) -> Measurement:
        if self._background:
            raise JetgaugeError("A measurement is made once.", "Call jetgauge.measure() again for another.")
        if self._sync:
            _wait_for_gpu()
        self._background, self._is_open, self._pid = Background(self._request), True, os.getpid()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if os.getpid() != self._pid:  # a fork that leaves the block has no say in it
            return
        was_raised = True
        try:
            if self._sync and not kind:
                _wait_for_gpu()
            was_raised = bool(kind)
        finally:
            self._finish(was_raised=was_raised)

    def phase(self, name: str, *, sync: bool | None = None) -> Phase:
        """A `with` block, in any thread. Phases of one name add up, and phases may be nested."""
        self._require_open()
        return Phase(self, str(name), self._sync if sync is None else sync)

    def count(self, **amounts: SupportsFloat) -> None:
        """Add work that belongs to no phase, such as `frames=1`."""
        self._require_open()
        self._add(None, amounts)

    def __reduce__(self) -> tuple[object, ...]:
        return Run, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def __repr__(self) -> str:
        return super().__repr__() if "trace" in vars(self) else "<jetgauge.Measurement, not finished>"

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if "trace" in vars(self) else None

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in ("trace", "work"):
                raise JetgaugeError("The figures are known once the block of jetgauge.measure() has ended.")
            return object.__getattribute__(self, name)

    def _require_open(self) -> None:
        if not self._is_open:
            raise JetgaugeError(
                "Phases and counts belong inside the block of `with jetgauge.measure() as run:`."
            )
        self._require_own_process()

    def _require_own_process(self) -> None:
        if os.getpid() != self._pid:
            raise JetgaugeError(
                "A phase or a count in another process would be lost.",
                "Put the phase around the call that waits for the workers, and count what they return.",
            )

    def _add(self, phase: str | None, amounts: Mapping[str, SupportsFloat]) -> None:
        self._require_own_process()
        numbers = {name: _amount(name, amount) for name, amount in amounts.items()}
        with self._lock:
            for name, number in numbers.items() if self._is_open else ():
                self._counts[phase][name] += number

    def _mark(self, phase: str, *, is_end: bool) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                if self._is_open:
                    self._marks[phase][is_end].append(time.monotonic())

    def _finish(self, *, was_raised: bool) -> None:
        with self._lock:
            self._is_open, now = False, time.monotonic()
        assert self._background
        try:
            recording = self._background.finish()
        except JetgaugeError:
            if was_raised:  # the program's own exception matters more
                return
            raise
        marks = {}
        for name, (starts, ends) in self._marks.items():
            ends.extend([now] * (len(starts) - len(ends)))  # another thread is still in them
            marks[name] = Marks(Stretches(np.array(starts), np.array(ends)), self._counts[name])
        totals: Counter[str] = Counter()
        for counts in self._counts.values():
            totals.update(counts)
        run = finished(recording, marks, totals)
        super().__init__(run.trace, interrupted=was_raised, work=run.work)


class Phase:
    """A named phase. It only notes the time: `run.phases` has the figures afterwards."""

    __slots__ = ("_name", "_run", "_sync")

    def __init__(self, run: Measurement, name: str, sync: bool) -> None:
        self._run, self._name, self._sync = run, name, sync

    def __enter__(self) -> Phase:
        if self._sync:
            _wait_for_gpu()
        self._run._mark(self._name, is_end=False)
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if self._sync and not kind:
                _wait_for_gpu()
        finally:
            self._run._mark(self._name, is_end=True)

    def count(self, **amounts: SupportsFloat) -> None:
        """Add work to this phase and to the run, such as `tokens=128`."""
        self._run._add(self._name, amounts)


def measure(
    *,
    source: str = "auto",
    root: AnyPath = "/",
    demo: bool = False,
    gpu: int | str | None = None,
    interval: float = 1.0,
    idle: float | None = None,
    sync: bool = True,
) -> Measurement:
    """Measure a `with` block. The first five arguments are the options of `jetgauge record`.

    `idle` measures the idle power first, for so many seconds. With `sync`, the block and each phase wait at
    both ends for the work that PyTorch or CuPy has queued.
    """
    for name, seconds, least in (("interval", interval, SHORTEST_INTERVAL_SECONDS), ("idle", idle or 1, 1)):
        if not least <= seconds <= 3600:
            raise JetgaugeError(f"{name} is {seconds!r}.", f"Give it in seconds, from {least:g} to 3600.")
    return Measurement(Settings(source, _root(root), demo, _index(gpu), interval, idle), sync)


def analyze(
    path: AnyPath,
    *,
    gpu: int | str | None = None,
    run: int | None = None,
    interval: float | None = None,
    max_clock: float | None = None,
    header: str | None = None,
    column: Mapping[str, str] | None = None,
    gpu_count: int | None = None,
    platform: str | None = None,
) -> Run:
    """A log or a saved run. The arguments are the options of `jetgauge analyze`, in seconds and MHz."""
    from jetgauge.runs.analyze import only_run, read_runs
    from jetgauge.traces.logs import Hints

    hints = Hints(interval, max_clock and max_clock * 1e6, header, tuple((column or {}).items()), gpu_count)
    found = only_run(read_runs(Path(path).expanduser(), hints, _index(gpu), platform, run))
    return Run(**{name: getattr(found, name) for name in found.__dataclass_fields__})


def read(*, source: str = "auto", root: AnyPath = "/", demo: bool = False) -> Reading:
    """The machine's state now, after watching its GPU's load for a second."""
    with open_sampler(source, _root(root), interval_seconds=0.5, demo=demo) as sampler:
        sampler.wait_for_load()
        return sampler.now()


def _root(root: AnyPath) -> Path:
    path = Path(root).expanduser().absolute()
    if not path.exists():
        raise JetgaugeError(f"The root {path} does not exist.", "Give a folder, or a capture.")
    return path


def _index(gpu: int | str | None) -> str | None:
    return None if gpu is None else str(gpu)


def _amount(name: str, amount: SupportsFloat) -> float:
    number = float(amount) if hasattr(amount, "__float__") else math.nan
    if not 0 <= number < math.inf:
        raise JetgaugeError(f"Cannot count {amount!r:.60} {name}.", "Give how many: a number, 0 or more.")
    return number


def _wait_for_gpu() -> None:
    """For each GPU that PyTorch has memory on, and CuPy's current one. We import neither."""
    torch, cupy = (getattr(sys.modules.get(name), "cuda", None) for name in ("torch", "cupy"))
    if torch and torch.is_initialized():
        if (count := torch.device_count()) == 1:
            torch.synchronize()
        else:
            for device in filter(torch.memory_reserved, range(count)):
                torch.synchronize(device)
    if cupy and cupy.is_available():
        cupy.Device().synchronize()
