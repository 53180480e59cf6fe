"""The lab exercise: the board idle and under load, recorded here or taken from Prometheus."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Callable, NamedTuple

from jetgauge.diagnosis.assessment import Verdict
from jetgauge.loadgen.profile import Phase, Profile, load_profile
from jetgauge.loadgen.runner import Load, open_load
from jetgauge.model import quantities as q
from jetgauge.model.reading import IDLE_BELOW
from jetgauge.runs.load import run_load
from jetgauge.runs.run import Run
from jetgauge.sampling.sampler import Sampler
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.ticker import wait_until
from jetgauge.traces.recorder import Recorder

if TYPE_CHECKING:
    from jetgauge.traces.prometheus.client import Prometheus

_REST_SHARE = 1 / 6  # of a recording, before its load and again after: 5 s, 20 s of load, 5 s


class Step(NamedTuple):
    key: str
    title: str
    file_name: str
    profile_name: str = ""


IDLE = Step("idle", "Idle", "GPUMetrics.csv")
LOAD = Step("load", "Load", "GPUMetricsLoad.csv", "medium")
CONTRAST = (
    Step("compute", "Compute load", "GPUMetricsCompute.csv", "compute"),
    Step("memory", "Memory load", "GPUMetricsMemory.csv", "memory"),
)


@dataclass
class LabPlan:
    seconds: float  # of each recording
    interval_seconds: float
    gpu: str | None  # None: the one that the load is on
    contrast: bool
    demo: bool

    def profile(self, step: Step) -> Profile:
        """A built-in's load, with a rest on either side."""
        rest = Phase(workload="idle", duration=self.seconds * _REST_SHARE)
        work = load_profile(step.profile_name).lasting(self.seconds - 2 * rest.duration)
        return Profile(name=step.profile_name, phases=[rest, *work.phases, rest])


@dataclass
class Exercise:
    """Whatever was measured, even if the exercise did not reach its end."""

    keep: Callable[[Step, Run], None]  # gets each run as soon as it has ended
    runs: dict[Step, Run] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def add(self, step: Step, run: Run) -> None:
        if step is IDLE and run.assessment.evidence.get(q.GPU_UTILIZATION.key, 0) >= 100 * IDLE_BELOW:
            run.trace.notes.append("Another program was using the GPU. Close it for a true idle baseline.")
            run = Run(run.trace, interrupted=run.interrupted)
        self.keep(step, run)
        self.runs[step] = run
        self.problems += [failure.message for failure in run.failures]
        if step is not IDLE and run.verdict is Verdict.IDLE and not (run.interrupted or run.failures):
            self.problems.append("The load ran, but the GPU that was recorded stayed idle. Check --gpu.")


def run_lab(
    sampler: Sampler, plan: LabPlan, exercise: Exercise, stop: threading.Event, tell: Callable[[str], None]
) -> None:
    """What can be checked is checked first. After that, a failure or `stop` keeps what was measured."""
    reading = sampler.latest()
    if plan.gpu or not reading.gpus:
        reading.choose_gpu(plan.gpu)

    def record(step: Step, load: Load) -> None:
        load.gpu = gpu
        inside = f", with {load.profile.phases[1].duration:.3g} s of `{step.profile_name}` inside"
        tell(f"{step.title}: recording for {plan.seconds:g} s{inside}.")
        run, _ = run_load(
            load, sampler, stop, interval_seconds=plan.interval_seconds, duration_seconds=plan.seconds
        )
        exercise.add(step, run)

    tell("Preparing the load.")
    with open_load(plan.profile(LOAD), sampler, demo=plan.demo, stop=stop) as load:
        gpu = reading.choose_gpu(plan.gpu or load.gpu)
        if reading.gpus[gpu].utilization_ratio is None:
            raise JetgaugeError("The GPU's utilization cannot be read.", "`jetgauge doctor` says why.")
        if not stop.is_set():
            tell(f"{IDLE.title}: recording for {plan.seconds:g} s.")
            with Recorder(sampler, gpu, plan.interval_seconds, plan.seconds) as recorder:
                wait_until(lambda: recorder.wait(0) or stop.is_set(), math.inf)
            recorder.settle()
            exercise.add(IDLE, Run(recorder.trace(), interrupted=stop.is_set()))
        if not stop.is_set():
            record(LOAD, load)
    for step in CONTRAST if plan.contrast else ():
        if not (stop.is_set() or exercise.problems):
            with open_load(plan.profile(step), sampler, demo=plan.demo, stop=stop) as load:
                record(step, load)
    if stop.is_set():
        exercise.problems.append("Stopped early. What was recorded until then is saved.")


def fetch_lab(
    prometheus: Prometheus, gpu: str | None, exercise: Exercise, tell: Callable[[str], None]
) -> None:
    """The same two runs, from the latest `jetgauge load lab` that Prometheus scraped."""
    from jetgauge.runs.export import Export, Selection
    from jetgauge.traces.prometheus.targets import Choice

    export = Export(prometheus, Selection(choice=Choice(gpu=gpu)), tell)
    load = export.parts[0].load
    if not (load and load.profile == "lab" and load.work_start):
        raise JetgaugeError(
            f"The latest load that {prometheus.url} scraped is not a `lab` run that reached its work.",
            "Run `jetgauge load lab --listen HOST:PORT` first, or export any load with `jetgauge export`.",
        )
    # The profile rests for as long as a recording lasts, and then works for two thirds of that.
    seconds = load.work_start - load.start
    start = load.work_start + load.spacing / 2 - _REST_SHARE * seconds
    exercise.add(IDLE, export.run(0, (load.start, load.work_start)))
    time.sleep(
        min(max(start + seconds + load.spacing - prometheus.now(), 0), seconds)
    )  # for the rest after it
    exercise.add(LOAD, export.run(0, (start, start + seconds)))
