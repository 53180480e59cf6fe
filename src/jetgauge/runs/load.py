"""Our own loads as runs."""

import math
import os
import socket
import threading
from contextlib import closing
from pathlib import Path
from typing import Callable, ContextManager, NamedTuple, Optional, Sequence

from msgspec.structs import replace

from jetgauge.loadgen.phase import LAG_SECONDS
from jetgauge.loadgen.profile import Order, Phase, Profile
from jetgauge.loadgen.result import LoadResult
from jetgauge.loadgen.runner import Load, Progress
from jetgauge.model import quantities as q
from jetgauge.model.modules import identify
from jetgauge.model.trace import Trace, weighted_mean
from jetgauge.runs.requirements import Requirement, unmet_by
from jetgauge.runs.run import Run
from jetgauge.runs.soak import soak_of
from jetgauge.sampling.sampler import BRIEF_PERIOD_SECONDS, Sampler, open_sampler
from jetgauge.sources.kernel.identity import read_compatible, read_l4t
from jetgauge.sources.source import Energy
from jetgauge.sources.tree import open_tree
from jetgauge.support.text import readable
from jetgauge.traces.recorder import Readable, Recorder

BANDWIDTH = ("read", "copy", "triad")
_BRIEF_BELOW_SECONDS = 10.0
_MOST_ROWS = 86_400  # of a load, so that one of a week fits a small board's memory
_BLUR_SECONDS = 1.0  # between two readings, by which the next phase may show early
_HOST_ROOT_VARIABLE = "JETGAUGE_HOST_ROOT"  # where a container has the host's files, which its own hide


class Loaded(NamedTuple):
    run: Run
    result: LoadResult  # its `load`


def sampler_for(order: Order) -> ContextManager[Sampler]:
    """At one reading a second, a load's energy is short by about that of a tenth of a second."""
    is_brief = order.profile().seconds < _BRIEF_BELOW_SECONDS
    period, energy = (BRIEF_PERIOD_SECONDS, Energy.TIMED) if is_brief else (1.0, Energy.COUNTED)
    return open_sampler(
        order.source, Path(order.root), interval_seconds=period, demo=order.demo, energy=energy
    )


def run_load(
    load: Load,
    board: Readable,
    stop: Optional[threading.Event] = None,
    progress: Optional[Progress] = None,
    on_phase: Callable[[Phase], None] = lambda phase: None,
    *,
    interval_seconds: Optional[float] = None,
    duration_seconds: float = math.inf,
    ambient_celsius: Optional[float] = None,
    on_start: Callable[[Recorder], None] = lambda recorder: None,
) -> Loaded:
    """Run a load, and record the board meanwhile. Its trace is empty if the GPU gives no figures."""
    tick = math.ceil(load.profile.seconds / _MOST_ROWS)
    recorder = Recorder(
        board, load.gpu or "", interval_seconds or tick, duration_seconds, longest_tick_seconds=tick
    )
    with recorder:
        on_start(recorder)
        result = load.run(stop, progress, on_phase)
    if not result.interrupted:  # whoever stops a load should not have to wait
        recorder.settle()
    trace = recorder.part(0, recorder.seconds)
    _add_board_figures(result, load.profile, trace, recorder.offset(trace))
    result.soak = soak_of(result, load.profile, trace, recorder.offset(trace), ambient_celsius)
    return Loaded(Run(trace, load=result, interrupted=result.interrupted), result)


def held_to(requirements: Sequence[Requirement], loaded: Loaded) -> Loaded:
    """With a failure in the result for each that does not hold. The run stays as it was measured."""
    run, result = loaded
    if not (requirements and result.is_conclusive):
        return loaded
    unmet = unmet_by(run, requirements)
    return Loaded(run, replace(result, ok=result.ok and not unmet, failures=result.failures + unmet))


def name_the_board(run: Run, root: Path) -> None:
    """Add which board this is. No source reads the serial number, since Readings are served over HTTP."""
    subject = run.trace.subject
    subject.host = readable(socket.gethostname())
    if subject.simulated:
        return
    for place in filter(Path.is_dir, (root, Path(os.environ.get(_HOST_ROOT_VARIABLE) or root))):
        with closing(open_tree(place)) as tree:
            subject.serial = (
                subject.serial or tree.label("/sys/firmware/devicetree/base/serial-number") or None
            )
            subject.l4t = subject.l4t or read_l4t(tree)
            if not subject.module and (module := identify(read_compatible(tree))):
                subject.name = subject.module = module.name
                if run.load:
                    run.load.platform = subject.platform


def _add_board_figures(result: LoadResult, profile: Profile, trace: Trace, offset_seconds: float) -> None:
    for phase, planned in zip(result.phases, profile.schedule):
        start, end = phase.start_seconds - offset_seconds, phase.end_seconds - offset_seconds
        blur = 0 if phase is result.phases[-1] else _BLUR_SECONDS
        is_own = trace.overlaps(start, end) >= 0.9 * trace.lengths
        weights = trace.overlaps(start + LAG_SECONDS, end - blur) * is_own
        phase.gpu_utilization_ratio = weighted_mean(trace[q.GPU_UTILIZATION], weights)
        phase.watts = weighted_mean(trace[q.POWER], weights)
        # Watts leave out the phase's first seconds, so they match the mean rate only under a steady load.
        if phase.watts and planned.is_steady:
            rates = phase.operations_per_second, phase.bytes_per_second
            phase.operations_per_joule, phase.bytes_per_joule = (
                rate and rate / phase.watts for rate in rates
            )
