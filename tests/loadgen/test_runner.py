"""Whole runs: results, failures and the safety limits."""

import shutil
import threading
from types import SimpleNamespace

import psutil
import pytest

from jetgauge.loadgen.catalog import KINDS
from jetgauge.loadgen.gpu import open_session, workload
from jetgauge.loadgen.gpu.products import square_ladder
from jetgauge.loadgen.pacer import WorkPacer
from jetgauge.loadgen.phase import judge_phase
from jetgauge.loadgen.profile import Phase, Profile
from jetgauge.loadgen.result import LoadAbortedError, PhaseResult
from jetgauge.loadgen.runner import Progress, open_load
from jetgauge.loadgen.safety import MIB, Guard, reserve_bytes
from jetgauge.model import quantities as q
from jetgauge.model.reading import Gpu, Memory, Reading, Temperature
from jetgauge.runs.load import Loaded
from jetgauge.runs.run import Run
from jetgauge.sampling.sampler import open_sampler
from jetgauge.support.errors import JetgaugeError
from jetgauge.views import load as view
from support import boards
from support.emulated_gpu import EmulatedDevice
from support.loads import GPU_WORKLOADS, Readings, one_phase, reasons, run_profile
from support.traces import trace_at

GIB = 1024 * MIB


def run(profile, device, sampler=None, **options):
    with open_load(profile, sampler or Readings(), device=device) as load:
        return load.run(**options)


def summarize(result):
    return view.summarize(Loaded(Run(trace_at([], {})), result))


def system_memory(monkeypatch, available, total):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available, total=total))


def warm(celsius, critical=104.5):
    return Reading(temperatures={"tj": Temperature(celsius, critical_celsius=critical)})


def test_a_run_reports_each_phase_and_frees_its_memory(device):
    phases = [Phase("triad", 0.3, cpu=50), Phase("idle", 0.1), Phase("tiny", 0.2)]
    progress = Progress()
    result = run(Profile("mix", phases, repeat=2), device, progress=progress)
    assert set(reasons(result)) <= {"missed-target"}  # which a crowded machine may cause
    assert [phase.workload for phase in result.phases] == ["triad", "idle", "tiny"] * 2
    triad, idle, tiny = result.phases[:3]
    assert triad.bytes_per_second == pytest.approx(6 * triad.operations_per_second)
    assert (triad.errors, triad.cpu_flops > 0) == (0, True)
    assert (idle.errors, idle.operations_per_second, idle.watts) == (None, None, None)
    assert (tiny.busy_ratio, tiny.operation_unit) == (None, "launch")
    moved = sum(phase.bytes_per_second * phase.seconds for phase in result.phases[::3])
    assert progress.totals()["triad"].bytes_moved == pytest.approx(moved)
    assert "No temperature could be read" in summarize(result)
    assert device.allocated_bytes == 0


def test_work_per_joule_uses_the_boards_power(emulated, monkeypatch):
    monkeypatch.setattr("jetgauge.runs.load.LAG_SECONDS", 0)
    board = Readings(Reading(gpus={"0": Gpu(utilization_ratio=0.01)}, board_power_watts=8))
    (phase,) = run_profile(one_phase("fma", 2.2), board, device=emulated).phases
    assert (phase.watts, phase.operations_per_joule) == pytest.approx((8, phase.operations_per_second / 8))


def test_the_phase_before_does_not_show_in_power_or_throttling():
    def card(watts, events):
        gpu = Gpu(utilization_ratio=0.5, power_watts=watts, throttled={"power": watts > 500})
        return Reading(gpus={"0": gpu}, overcurrent_events={"oc3": events})

    board = Readings(card(700, 4))
    threading.Timer(1.4, setattr, (board, "reading", card(300, 5))).start()
    phases = [Phase("idle", 0.5), Phase("idle", 3.6)]
    brief, long = run_profile(Profile("p", phases), board).phases
    assert (brief.watts, brief.throttling) == (None, None)
    assert (long.watts, long.throttling) == (300, ["over-current (oc3)"])


@pytest.mark.parametrize(("address", "watts"), [("0000:17:00.0", 700), ("0000:99:00.0", None)])
def test_of_several_cards_the_loaded_one_is_known_by_its_address(emulated, monkeypatch, address, watts):
    monkeypatch.setattr("jetgauge.runs.load.LAG_SECONDS", 0)
    cards = {"0": Gpu(address="0000:03:00.0", power_watts=70), "1": Gpu(address=address, power_watts=700)}
    for card in cards.values():
        card.utilization_ratio = 0.0
    (phase,) = run_profile(one_phase("fma", 2.2), Readings(Reading(gpus=cards)), device=emulated).phases
    assert phase.watts == watts


@pytest.mark.parametrize(("before", "notes"), [(0.4, 1), (0.01, 0), (None, 0)])
def test_a_gpu_that_was_already_busy_is_named(emulated, before, notes):
    result = run(
        one_phase("fma", 0.1), emulated, Readings(Reading(gpus={"0": Gpu(utilization_ratio=before)}))
    )
    assert summarize(result).count("The GPU was already") == notes


@pytest.mark.parametrize("integrated", [False, True])
def test_only_a_jetsons_power_target_is_paced_by_work(emulated_kernels, integrated):
    device = EmulatedDevice(emulated_kernels, integrated=integrated)
    with open_session([KINDS["fma"]], 50, None, device) as session:
        drivers = [session.drive(Phase("fma", 10, watts=10)), session.drive(Phase("fma", 9, busy=50))]
    assert [isinstance(driver, WorkPacer) for driver in drivers] == [integrated, False]


def test_a_power_target_is_held_on_the_simulated_board():
    with open_sampler(demo=True) as sampler:
        (phase,) = run_profile(one_phase("fma", 10, watts=11), sampler, demo=True).phases
    assert phase.settled_watts == pytest.approx(11, rel=0.1)


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"busy_ratio": 0.895, "target_busy_ratio": 0.9}, []),
        ({"busy_ratio": 0.85, "target_busy_ratio": 0.9}, ["missed-target"]),
        ({"busy_ratio": 0.0, "target_busy_ratio": 0.01}, ["no-work"]),
        ({"operations_per_second": 0.0}, ["no-work"]),
        ({"settled_watts": 10.2, "target_watts": 10}, []),
        ({"settled_watts": 9.6, "target_watts": 10}, ["missed-target"]),
        ({"target_watts": 10}, ["missed-target"]),
        ({"errors": 1}, ["wrong-results"]),
    ],
)
def test_the_verdict(figures, expected):
    failures = judge_phase(Phase("fma", 10), PhaseResult("x", "fma", 10, **figures), completed=True)
    assert [failure.reason for failure in failures] == expected


def test_a_gpu_that_hangs_ends_the_run_with_no_work_counted(emulated, monkeypatch):
    monkeypatch.setattr(workload, "HANG_SECONDS", 0.05)
    with open_load(one_phase("fma", 600), Readings(), device=emulated) as load:
        emulated.has_reached = lambda mark: False
        result = load.run()
    assert (reasons(result), result.phases[0].operations_per_second) == (["gpu-error"], 0)


def test_a_cuda_fault_is_a_failure_before_and_during_the_run(emulated):
    def fault(*_):
        raise RuntimeError("cudaErrorLaunchFailure")

    with open_load(one_phase("fma", 600), Readings(), device=emulated) as load:
        emulated.seconds_between = fault
        assert "(gpu-error): CUDA reported cudaErrorLaunchFailure" in summarize(load.run())
    with pytest.raises(JetgaugeError, match="failed before the load began: cudaErrorLaunchFailure"):
        run(one_phase("fma"), emulated)


def test_a_stop_before_the_start_runs_nothing(emulated):
    stop = threading.Event()
    stop.set()
    with open_load(one_phase("fma"), Readings(), device=emulated, stop=stop) as load:
        result = load.run(stop)
    assert (result.interrupted, result.phases, emulated.peak_bytes) == (True, [], 0)


@pytest.mark.parametrize(
    ("profile", "reading", "expected"),
    [
        (Profile("p", [Phase("fma", 1), Phase("matmul-bf16", 1)]), Reading(), "compute capability 8.0"),
        (one_phase("fma", 10, watts=10), Reading(), "no power can be read"),
        (Profile("p", [Phase("fma", 1)], max_celsius=80), Reading(), "no temperature can be read"),
        (Profile("p", [Phase("fma", 1)], max_celsius=80), warm(81), "Too hot to start"),
    ],
)
def test_what_cannot_run_is_refused_before_any_load(emulated, profile, reading, expected):
    emulated.capability = 72
    with pytest.raises(JetgaugeError, match=expected):
        run(profile, emulated, Readings(reading))
    assert emulated.peak_bytes == 0


def test_the_load_stops_before_the_critical_temperature(emulated):
    sampler = Readings(warm(100))  # throttling, which is allowed
    with open_load(Profile("p", [Phase("fma", 600)], repeat=2), sampler, device=emulated) as load:
        threading.Timer(0.3, setattr, (sampler, "reading", warm(101.5))).start()
        result = load.run()
    assert (reasons(result), len(result.phases), result.phases[0].peak_celsius) == (["too-hot"], 1, 101.5)


@pytest.mark.parametrize("board", boards.BOARDS)
def test_no_healthy_board_trips_the_guard(tmp_path, board):
    with open_sampler("kernel", boards.build(board, tmp_path / "tree")) as sampler:
        guard = Guard(None, holds_shared_memory=True)
        guard.check(sampler.latest(), 0)
    assert guard.has_seen_a_temperature


@pytest.mark.parametrize("board", boards.BOARDS)
def test_a_container_sees_all_that_the_guard_needs_with_no_exporter(tmp_path, board):
    root = boards.build(board, tmp_path)
    on_host = boards.read(root)
    for hidden in ("etc", "var", "sys/firmware", "sys/kernel/debug", "proc/device-tree"):
        shutil.rmtree((root / hidden).resolve(), ignore_errors=True)
    inside = boards.read(root)
    assert inside.board.model is None
    assert inside.temperatures == on_host.temperatures != {}
    assert inside.memory.available_bytes == on_host.memory.available_bytes > 0
    assert q.POWER.of(inside, "0") == q.POWER.of(on_host, "0") > 0


@pytest.mark.parametrize(
    ("reading", "reason"),
    [
        (warm(95, critical=None), "too-hot"),
        (Reading(), "no-temperature"),
        (
            Reading(temperatures=warm(50).temperatures, memory=Memory(2 * GIB, available_bytes=99 * MIB)),
            "low-memory",
        ),
    ],
)
def test_the_guards_other_reasons(reading, reason):
    guard = Guard(None, holds_shared_memory=True)
    guard.check(warm(50), 0)
    for second in range(1, 11):
        guard.check(Reading(), second)
    with pytest.raises(LoadAbortedError) as raised:
        guard.check(reading, 11)
    assert raised.value.failure.reason == reason


def test_every_workload_fits_a_2_gb_nano_at_once_with_a_full_page_cache(emulated_kernels, monkeypatch):
    """CUDA's own figure, which is MemFree, says that there is nothing to spare."""
    system_memory(monkeypatch, 800 * MIB, 2 * GIB)
    monkeypatch.setattr("jetgauge.loadgen.gpu.products._WARM_UP_SECONDS", 0.02)
    nano = EmulatedDevice(emulated_kernels, capability=53, integrated=True, free_bytes=20 * MIB)
    kinds = [KINDS[name] for name in GPU_WORKLOADS if KINDS[name].capability == 53]
    with open_session(kinds, 50, None, nano) as session:
        assert [each.submit(2).wait(0.001).errors for each in session.workloads.values()] == [0] * len(kinds)
    assert 200 * MIB < nano.peak_bytes <= (800 * MIB - reserve_bytes(2 * GIB)) / 2 + 1024


def test_shared_memory_is_taken_in_chunks_and_never_from_the_reserve(emulated_kernels, monkeypatch):
    orin = EmulatedDevice(emulated_kernels, integrated=True)
    system_memory(monkeypatch, reserve_bytes(8 * GIB) + 600 * MIB, 8 * GIB)
    with open_session([KINDS["fill"]], 100, None, orin) as session:
        assert session.workloads[KINDS["fill"]].verify() == 0
    assert orin.largest_allocation <= 256 * MIB < 599 * MIB < orin.peak_bytes <= 600 * MIB + 1024
    for spare, expected in ((0, "must stay free"), (4 * MIB, "read needs 8 MiB")):
        system_memory(monkeypatch, reserve_bytes(8 * GIB) + spare, 8 * GIB)
        with pytest.raises(JetgaugeError, match=expected):
            run(one_phase("read"), orin)


@pytest.mark.parametrize("multiprocessors", [1, 2, 4, 6, 8, 14, 16, 20, 47, 132, 300])
def test_products_fill_whole_waves_and_double_in_cost(multiprocessors):
    ladder = square_ladder(multiprocessors)
    assert all(shape.rows * shape.tokens % (256 * 128 * multiprocessors) == 0 for shape in ladder)
    assert {larger.operations / shape.operations for shape, larger in zip(ladder, ladder[1:])} == {2}
