"""The lab exercise: record the board idle and under load, saving each recording as soon as it ends."""

from __future__ import annotations

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, NamedTuple

from jetgauge.diagnosis.assessment import Assessment, Verdict
from jetgauge.diagnosis.verdict import Shares, judge, settled_by_rates, shares_of_peaks
from jetgauge.loadgen.profile import Phase, Profile, load_profile
from jetgauge.loadgen.result import INTERRUPTED, PhaseResult
from jetgauge.loadgen.runner import Load, open_load
from jetgauge.model.columns import as_written
from jetgauge.model.modules import module_named
from jetgauge.model.reading import Reading
from jetgauge.model.trace import Trace
from jetgauge.runs.measure import caught_signals
from jetgauge.runs.saved import plot_path
from jetgauge.sampling.sampler import Sampler
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import CannotWriteError, cannot_write, move_aside
from jetgauge.traces.recorder import Recorder, chosen_gpu, verdict_to_keep
from jetgauge.views.saving import rescue, save

REPORT_NAME = "GPUReport.html"
_REST_SHARE = 1 / 6  # of a recording, before its load and again after: 5 s, 20 s of load, 5 s
_POLL_SECONDS = 0.1
_LEAST_ROOM_BYTES = 400_000  # two plots, and the report that holds them again, take more


class Step(NamedTuple):
    key: str
    title: str
    file_name: str
    profile_name: str | None = None


IDLE = Step("idle", "Idle", "GPUMetrics.csv")
LOAD = Step("load", "Load", "GPUMetricsLoad.csv", "medium")
CONTRAST = (
    Step("compute", "Compute load", "GPUMetricsCompute.csv", "compute"),
    Step("memory", "Memory load", "GPUMetricsMemory.csv", "memory"),
)


@dataclass
class Plan:
    folder: Path
    seconds: float  # of each recording
    interval_seconds: float
    gpu: str
    contrast: bool
    all_columns: bool
    demo: bool

    def profile(self, name: str) -> Profile:
        """A built-in's load, with a rest on either side."""
        rest = Phase(workload="idle", duration=self.seconds * _REST_SHARE)
        work = load_profile(name).lasting(self.seconds - 2 * rest.duration)
        return Profile(name=name, phases=[rest, *work.phases, rest])


class Recording(NamedTuple):
    step: Step
    trace: Trace
    assessment: Assessment
    csv: Path
    work: PhaseResult | None  # what the load itself counted
    shares: Shares | None


@dataclass
class Outcome:
    """Whatever was measured, even if the exercise did not reach its end."""

    board: Reading  # as it was at the start
    gpu: str
    recordings: list[Recording] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    report: Path | None = None


def run_lab(
    sampler: Sampler, plan: Plan, tell: Callable[[str], None], write_report: Callable[[Outcome, Path], None]
) -> Outcome:
    """What can be checked is checked first. After that, a failure or a signal keeps what was measured."""
    outcome = Outcome(sampler.latest(), plan.gpu)
    _require_gpu(outcome.board, plan.gpu)
    _require_writable(plan.folder)
    tell("Preparing the load.")
    with open_load(
        plan.profile(str(LOAD.profile_name)), sampler, demo=plan.demo
    ) as load, caught_signals() as caught:
        exercise = _Exercise(sampler, plan, outcome, caught, tell)
        try:
            exercise.run(load)
        except JetgaugeError as error:
            outcome.problems.append(str(error))
            if isinstance(error, CannotWriteError):  # the report would fail too
                return outcome
        if exercise.interrupted:
            outcome.problems.append("Stopped early. What was recorded until then is saved.")
        try:
            if outcome.recordings:
                write_report(outcome, plan.folder / REPORT_NAME)
                outcome.report = plan.folder / REPORT_NAME
        except JetgaugeError as error:
            outcome.problems.append(str(error))
    return outcome


def _require_gpu(reading: Reading, gpu: str) -> None:
    if reading.gpus[chosen_gpu(reading, gpu)].utilization_ratio is None:
        raise JetgaugeError("The GPU's utilization cannot be read. `jetgauge doctor` says why.")


def _require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(_LEAST_ROOM_BYTES))
    except OSError as error:
        raise cannot_write(folder / IDLE.file_name, error) from error


class _Exercise:
    def __init__(
        self, sampler: Sampler, plan: Plan, outcome: Outcome, caught: list[int], tell: Callable[[str], None]
    ) -> None:
        self._sampler, self._plan, self._outcome = sampler, plan, outcome
        self._caught, self._tell = caught, tell
        self.interrupted = False

    def run(self, load: Load) -> None:
        self._record(IDLE, None)
        if self._goes_on():
            self._record(LOAD, load)
        for step in CONTRAST if self._plan.contrast else ():
            if self._goes_on():
                profile = self._plan.profile(str(step.profile_name))
                with open_load(profile, self._sampler, demo=self._plan.demo) as contrast:
                    self._record(step, contrast)

    def _goes_on(self) -> bool:
        self.interrupted = bool(self._caught)
        return not self.interrupted and not self._outcome.problems

    def _record(self, step: Step, load: Load | None) -> None:
        plan = self._plan
        inside = (
            f", with {load.profile.phases[1].duration:.3g} s of `{step.profile_name}` inside" if load else ""
        )
        self._tell(f"{step.title}: recording for {plan.seconds:g} s{inside}.")
        with Recorder(self._sampler.latest, plan.interval_seconds, plan.seconds) as recorder:
            work = self._run_load(load) if load else None
            while not recorder.wait(_POLL_SECONDS):
                if not self._goes_on():
                    break
        trace = recorder.whole_trace(plan.gpu)
        assessment, shares = judge(as_written(trace)), self._shares(work)
        if shares:
            assessment = settled_by_rates(assessment, shares)
        trace.recorded_verdict = verdict_to_keep(assessment)
        csv = self._save(trace, plan.folder / step.file_name)
        self._outcome.recordings.append(Recording(step, trace, assessment, csv, work, shares))
        if load and not self._caught and not self._outcome.problems and assessment.verdict is Verdict.IDLE:
            raise JetgaugeError(
                "The load ran, but the GPU that was recorded stayed idle. Check --gpu, --source and --root."
            )

    def _save(self, trace: Trace, path: Path) -> Path:
        try:
            if not self._outcome.recordings:
                self._move_earlier_files_aside()
            return save(trace, path, all_columns=self._plan.all_columns, keep_earlier=True)[0]
        except JetgaugeError as error:
            raise CannotWriteError(f"{error} {rescue(trace, path.name)}".strip()) from error

    def _run_load(self, load: Load) -> PhaseResult | None:
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(load.run, stop)
            while wait([running], _POLL_SECONDS).not_done:
                if self._caught:
                    stop.set()
        result = running.result()
        self._outcome.problems += [
            failure.detail for failure in result.failures if failure.reason != INTERRUPTED
        ]
        return next((phase for phase in result.phases if phase.workload != "idle"), None)

    def _shares(self, work: PhaseResult | None) -> Shares | None:
        reading = self._sampler.latest()
        module, gpu = module_named(reading.board.module), reading.gpus.get(self._plan.gpu)
        if not (module and gpu and work and (work.operations_per_second or work.bytes_per_second)):
            return None
        rates = work.operations_per_second or 0.0, work.bytes_per_second or 0.0
        return shares_of_peaks(module, *rates, gpu.clock.max_hertz, reading.memory.clock.max_hertz)

    def _move_earlier_files_aside(self) -> None:
        """All at once, so that no file of an earlier exercise is taken for part of this one."""
        folder = self._plan.folder
        tables = [folder / step.file_name for step in (IDLE, LOAD, *CONTRAST)]
        earlier = [
            path for path in (*tables, *map(plot_path, tables), folder / REPORT_NAME) if path.is_file()
        ]
        try:
            move_aside(earlier)
        except OSError as error:
            raise cannot_write(earlier[0], error) from error
        if earlier:
            self._tell(f"The earlier files in {folder} now have their time in their names.")
