"""The Python API, over a synthetic Orin Nano whose power the tests set, and the simulated one."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
import types
from pathlib import Path

import psutil
import pytest

import jetgauge
from jetgauge import api
from jetgauge.sources.simulated import demand
from support import processes
from support.boards import build, gpu_folder, put
from support.logs import tegrastats_line, text_of


@pytest.fixture
def root(tmp_path):
    root = build("orin-nano", tmp_path)
    put(root, f"{gpu_folder('orin-nano')}/load", 0)
    return root


def watts_of(root):
    return jetgauge.read(root=root).board_power_watts


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, **options
    )


def test_importing_it_imports_nothing_else():
    code = "import sys; before = set(sys.modules); import jetgauge; print(*sorted(set(sys.modules) - before))"
    assert python(code).stdout.split() == ["jetgauge", "jetgauge.support", "jetgauge.support.version"]


def test_every_public_name_is_there_and_has_a_type():
    from jetgauge import api

    stub = Path(jetgauge.__file__).with_suffix(".pyi").read_text()
    assert jetgauge.__all__ == api.__all__ == re.findall(r'"(\w+)"', stub)
    assert all(getattr(jetgauge, name) for name in jetgauge.__all__)
    assert not hasattr(jetgauge, "measrue")


@pytest.mark.once
def test_a_type_checker_knows_the_api(tmp_path):
    (tmp_path / "use.py").write_text(
        "import jetgauge\n"
        "with jetgauge.measure(gpu=0) as run:\n"
        "    with run.phase('a') as phase:\n"
        "        phase.count(tokens=3)\n"
        "rate: float = run.phases['a'].per_second['tokens']\n"
        "joules: float = run.energy_joules\n"
    )
    said = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "use.py"], capture_output=True, text=True
    ).stdout
    assert re.findall(r"^(\S+) error", said, re.MULTILINE) == ["use.py:6:"], said  # it may be None


def test_short_phases_add_up_in_any_thread_and_survive_saving(root):
    def decode():
        for _ in range(50):
            with run.phase("decode") as phase:
                time.sleep(0.02)
                phase.count(tokens=2)

    watts, began = watts_of(root), time.monotonic()
    with jetgauge.measure(root=root) as run:
        began = time.monotonic()
        with run.phase("all"):
            threads = [threading.Thread(target=decode) for _ in range(2)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        seconds = time.monotonic() - began
        with run.phase("nothing") as phase:
            phase.count(calls=1)
        run.count(tokens=5)
    decoded, nothing = run.phases["decode"], run.phases["nothing"]
    assert (decoded.times, decoded.counts, run.counts) == (100, {"tokens": 200}, {"tokens": 205, "calls": 1})
    assert 1 <= decoded.seconds <= run.phases["all"].seconds <= seconds <= run.seconds  # overlaps count once
    assert decoded.energy_joules == pytest.approx(watts * decoded.seconds, rel=0.02)
    assert decoded.joules_per["tokens"] == pytest.approx(watts / decoded.per_second["tokens"], rel=0.02)
    assert run.energy_joules == pytest.approx(watts * run.seconds, rel=0.02)
    assert (nothing.energy_joules, nothing.joules_per, nothing.verdict) == (
        None,
        {"calls": None},
        "undetermined",
    )
    assert "too short for the power sensor" in nothing.notes[0]
    assert "too short for the power sensor" in str(run)

    files = run.save("out/run.csv", report="out/run.html")
    again = jetgauge.analyze(files.csv)
    assert (again.phases, again.counts, again.seconds) == (run.phases, run.counts, run.seconds)
    printed = json.loads(processes.jetgauge("analyze", "out/run.json", "--json").stdout)
    assert printed["named_phases"]["decode"]["counts"] == {"tokens": 200}
    assert "decode" in Path("out/run.html").read_text()
    run.save("out/run.csv")
    assert len(list(Path("out").glob("*.csv"))) == 2


@pytest.mark.once
def test_each_phase_has_its_own_verdict_and_energy_above_idle():
    with demand() as load, jetgauge.measure(demo=True, idle=1) as run:
        for name, memory in (("copy", 0.85), ("product", 0.1)):
            with run.phase(name):
                load.set(1, memory)
                time.sleep(7)
        load.set(0)
        with run.phase("<b>rest"):
            time.sleep(2)
    copy, product, rest = run.phases.values()
    assert [each.verdict for each in (copy, product, rest)] == ["memory-bound", "gpu-bound", "idle"]
    # The model's own watts: at rest, and for these two loads.
    assert run.idle_watts == pytest.approx(4.6, abs=0.1)
    assert [each.energy_joules / each.seconds for each in (copy, product)] == pytest.approx(
        [16.8, 17.8], rel=0.04
    )
    assert product.energy_above_idle_joules / product.seconds == pytest.approx(13.2, rel=0.05)
    assert sum(each.energy_joules for each in run.phases.values()) == pytest.approx(
        run.energy_joules, rel=0.02
    )
    page = run._repr_html_()
    assert all(text in page for text in ("<table", "<img", "&lt;b&gt;rest", "(simulated)"))


def test_it_prints_nothing_writes_nothing_and_survives_an_exception(root, tmp_path):
    done = python(
        f"""
        import os, signal, time, jetgauge, psutil
        handlers = lambda: [signal.getsignal(number) for number in signal.valid_signals()]
        before = handlers()
        try:
            with jetgauge.measure(root={str(root)!r}) as run, run.phase("work") as phase:
                assert handlers() == before
                phase.count(items=3)
                time.sleep(0.6)
                os.killpg(0, signal.SIGINT)  # as a terminal's Ctrl-C, or a notebook's stop button
                time.sleep(60)
        except KeyboardInterrupt:
            assert run.interrupted and run.phases["work"].joules_per["items"] > 0
            assert not psutil.Process().children()
            raise SystemExit(7)
        """,
        start_new_session=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, "", "")
    assert [path.name for path in tmp_path.iterdir()] == [root.name]


def test_its_process_ends_with_a_program_that_is_killed(root):
    code = (
        f"import jetgauge, time\nwith jetgauge.measure(root={str(root)!r}): print(flush=True); time.sleep(60)"
    )
    with processes.running([sys.executable, "-c", code], stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        (reader,) = psutil.Process(program.pid).children()
        program.kill()
    processes.wait_for(lambda: not reader.is_running() or reader.status() == psutil.STATUS_ZOMBIE)


def test_losing_its_process_is_an_error_and_no_figure(root):
    before = psutil.Process().children()
    with pytest.raises(jetgauge.JetgaugeError, match="ended with status -9"), jetgauge.measure(root=root):  # noqa: PT012
        (reader,) = set(psutil.Process().children()) - set(before)
        os.kill(reader.pid, signal.SIGKILL)


def test_a_source_that_fails_leaves_the_energy_unknown(root):
    with jetgauge.measure(root=root) as run:
        with run.phase("seen"):
            time.sleep(1)
        time.sleep(0.5)
        for path in root.glob("sys/**/curr*_input"):
            path.unlink()
        with run.phase("unseen"):
            time.sleep(1.5)
    assert [each.energy_joules is None for each in (*run.phases.values(), run)] == [False, True, True]


def test_a_phase_waits_for_queued_work_unless_told_not_to(root, monkeypatch):
    queued = []

    def synchronize():
        while queued:
            time.sleep(queued.pop())

    device = types.SimpleNamespace(synchronize=synchronize)
    libraries = {
        "torch": types.SimpleNamespace(
            is_initialized=lambda: True, device_count=lambda: 1, synchronize=synchronize
        ),
        "cupy": types.SimpleNamespace(is_available=lambda: True, Device=lambda: device),
    }
    with jetgauge.measure(root=root) as run:
        for name, cuda in libraries.items():
            with monkeypatch.context() as patch:
                patch.setitem(sys.modules, name, types.SimpleNamespace(cuda=cuda))
                with run.phase("unwaited", sync=False):
                    queued.append(0.01)
                assert queued
                with run.phase(name):
                    assert not queued  # earlier work is not this phase's
                    queued.append(0.2)
    assert min(run.phases[name].seconds for name in libraries) >= 0.2


def test_a_phase_waits_for_each_gpu_that_pytorch_uses_and_starts_no_other(monkeypatch):
    waited = []
    cuda = types.SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 3,
        memory_reserved=[0, 2**20, 2**30].__getitem__,
        synchronize=waited.append,
    )
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))
    api._wait_for_gpu()
    assert waited == [1, 2]


def test_misuse_is_named(root):
    with pytest.raises(jetgauge.JetgaugeError, match="There is no GPU 3"), jetgauge.measure(root=root, gpu=3):
        pass
    for arguments in ({"interval": 0}, {"idle": 0.1}, {"root": "nowhere"}):
        with pytest.raises(jetgauge.JetgaugeError, match=next(iter(arguments))):
            jetgauge.measure(**arguments)
    with jetgauge.measure(root=root) as run:
        with pytest.raises(jetgauge.JetgaugeError, match="once the block"):
            _ = run.energy_joules
        assert "not finished" in repr(run)
        for amount in ("3", -1, float("nan"), [1, 2], None):
            with pytest.raises(jetgauge.JetgaugeError, match="Cannot count"):
                run.count(tokens=amount)
    for late in (lambda: run.phase("late"), lambda: run.count(tokens=1), run.__enter__):
        with pytest.raises(jetgauge.JetgaugeError):
            late()
    assert run.counts == {}


def test_analyze_and_read(root):
    Path("run.log").write_text(text_of(tegrastats_line(second=second) for second in range(10)))
    run = jetgauge.analyze("run.log")
    assert (
        run.to_dict()["means"]
        == json.loads(processes.jetgauge("analyze", "run.log", "--json").stdout)["means"]
    )
    assert (type(run), run.seconds, run.phases, run.counts) == (jetgauge.Run, 10, {}, {})
    with pytest.raises(jetgauge.JetgaugeError, match="is an input"):
        run.save("run.log")
    put(root, f"{gpu_folder('orin-nano')}/load", 600)
    assert jetgauge.read(root=root).gpus["0"].utilization_ratio == 0.6


def test_a_phase_may_be_shared_or_left_open_and_a_run_pickled(root):
    try:
        raise MemoryError
    except MemoryError:  # as when a program tries again with a smaller batch
        with jetgauge.measure(root=root) as run:
            shared, left_open = run.phase("shared"), run.phase("open").__enter__()
            with shared:
                time.sleep(0.5)
                with shared:
                    left_open.count(tokens=1)
        left_open.count(tokens=1)
        left_open.__exit__(None)
    assert (run.interrupted, run.counts, run.phases["shared"].times) == (False, {"tokens": 1}, 2)
    assert 0.5 <= run.phases["shared"].seconds <= run.phases["open"].seconds <= run.seconds
    assert pickle.loads(pickle.dumps(run)).to_dict() == run.to_dict()


def test_a_fork_neither_counts_unseen_nor_takes_the_recording(root):
    done = python(
        f"""
        import os, jetgauge
        with jetgauge.measure(root={str(root)!r}) as run:
            if not os.fork():
                run.count(frames=1)
            os.wait()
            run.count(frames=2)
        print(run.counts)
        """
    )
    assert (done.stdout, "in another process would be lost" in done.stderr) == ("{'frames': 2.0}\n", True)
