import os
import subprocess
import sys
from pathlib import Path

import pytest

from jetgauge.sampling.sampler import open_sampler
from jetgauge.sources.simulated import demand, demo_root, simulated_board, total_demand
from jetgauge.sources.simulated.layout import changing_files
from jetgauge.sources.simulated.model import OrinNano
from jetgauge.support.errors import JetgaugeError
from support.exporter import serving
from support.processes import running, wait_for

_LOAD = """
import time
from jetgauge.sources.simulated import demand
with demand() as board:
    board.set(0.9, 0.5)
    time.sleep(600)
"""


def load_of(sampler):
    return sampler.latest().gpus["0"].utilization_ratio


def near(ratio):
    """The load comes in frames, which the figure's window cuts."""
    return pytest.approx(ratio, abs=0.02)


def run(board, seconds, gpu_ratio, memory_ratio):
    for _ in range(round(seconds / 0.04)):
        board.advance(0.04, gpu_ratio, memory_ratio)


def test_the_model_answers_a_matrix_product_as_a_real_board_did():
    board = OrinNano()
    run(board, 5, 0, 0)
    assert (board.load_ratio, board.gpu_hertz, board.memory_hertz) == (0, 306e6, 665.6e6)
    idle_fan, idle_celsius = board.fan_ratio, board.celsius
    run(board, 0.24, 1, 0.42)
    assert board.load_ratio == pytest.approx(1)
    assert board.gpu_hertz < 1020e6
    assert board.traffic_ratio < 0.1
    run(board, 17, 1, 0.42)
    assert (board.gpu_hertz, board.memory_hertz) == (1020e6, 2133e6)
    # It drew 21 W with its memory pinned at 3199 MHz, which costs about 1 W.
    assert (board.input_watts, board.traffic_ratio) == pytest.approx((20, 0.42), rel=0.06)
    assert board.fan_ratio > idle_fan
    assert board.celsius > idle_celsius + 5
    run(board, 1.3, 0, 0)
    assert board.load_ratio == 0
    assert board.traffic_ratio == pytest.approx(0.42 / 2.72, rel=0.1)


def test_the_sensors_and_the_governor_follow_a_real_log_of_writing_tokens():
    """An Orin Nano Super showed 7, 35, 47 and 52% at 2133 MHz, 1.2 s apart, and settled at 54%."""
    board = OrinNano()
    board.traffic_ratio, shares = 0.07, []
    for _ in range(3):
        run(board, 1.2, 0.97, 0.54)
        shares.append(board.traffic_ratio)
    assert shares == pytest.approx([0.35, 0.47, 0.52], abs=0.02)
    assert board.memory_hertz == 2133e6


def test_one_sample_of_the_load_says_little_and_their_mean_is_right():
    board, samples = OrinNano(), []
    for _ in range(500):
        board.advance(0.04, 0.1, 0)
        samples.append(board.load_ratio)
    assert (min(samples), max(samples)) == pytest.approx((0, 2.13 / 16.7))
    assert sum(samples) / len(samples) == pytest.approx(0.1, abs=0.003)


def test_the_demo_is_marked_and_follows_the_demand():
    with open_sampler(demo=True, interval_seconds=0.1) as sampler:
        assert sampler.latest().platform == "Jetson Orin Nano 8GB (simulated)"
        assert load_of(sampler) == 0
        with demand() as board:
            board.set(0.9, 0.3)
            wait_for(lambda: (sampler.latest().memory.bandwidth_bytes_per_second or 0) > 15e9)
            wait_for(lambda: load_of(sampler) == near(0.9))
        wait_for(lambda: load_of(sampler) == 0)


def test_a_demand_lapses_when_its_process_is_killed():
    with open_sampler(demo=True) as sampler, running([sys.executable, "-c", _LOAD]) as load:
        wait_for(lambda: load_of(sampler) == near(0.9))
        load.kill()
        wait_for(lambda: load_of(sampler) == 0)
    assert not list((demo_root() / "demands").iterdir())


def test_demands_add_up_to_no_more_than_the_board_has():
    with demand() as one, demand() as other, demand() as nonsense:
        one.set(0.25, 0.75)
        other.set(0.5, 0.75)
        nonsense.set(float("nan"), -3)
        assert total_demand(demo_root()) == (0.75, 1.0, [os.getpid()] * 2)


def test_a_second_process_joins_the_board_and_takes_over_from_the_first():
    with serving("--demo") as exporter, open_sampler(demo=True) as sampler, demand() as board:
        board.set(0.5)
        wait_for(lambda: load_of(sampler) == near(0.5) == exporter.metrics()["gpu_utilization_ratio{gpu=0}"])
        exporter.process.kill()
        board.set(0.25)
        wait_for(lambda: load_of(sampler) == near(0.25))


def test_a_new_run_does_not_show_the_last_state_of_the_one_before():
    with open_sampler(demo=True) as sampler, demand() as board:
        board.set(0.5)
        wait_for(lambda: load_of(sampler) == near(0.5))
    with open_sampler(demo=True) as sampler:
        assert load_of(sampler) == 0


def test_a_reader_never_sees_an_empty_or_torn_file():
    seen = set()
    with simulated_board() as root, demand() as board:
        board.set(1, 1)
        paths = [root / name.lstrip("/") for name in changing_files(OrinNano())]

        def read_all():
            for path in paths * 50:
                content = path.read_bytes()
                assert content.endswith(b"\n")
                seen.add(content)
            return len(seen) > 150

        wait_for(read_all)


def test_a_folder_with_other_files_is_left_alone(tmp_path, monkeypatch):
    (tmp_path / "thesis.tex").touch()
    monkeypatch.setenv("JETGAUGE_DEMO_ROOT", str(tmp_path))
    with pytest.raises(JetgaugeError, match="holds other files"):
        demo_root()
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize("squatter", [None, "link", "open to all"])
def test_the_default_folder_must_be_private(tmp_path, squatter):
    folder = tmp_path / f"jetgauge-demo-{os.geteuid()}"
    if squatter == "link":
        (tmp_path / "elsewhere").mkdir()
        folder.symlink_to(tmp_path / "elsewhere")
    elif squatter:
        folder.mkdir()
        folder.chmod(0o777)
    result = subprocess.run(
        [sys.executable, "-m", "jetgauge", "capture", "--demo", "--output", "-"],
        env={**os.environ, "JETGAUGE_DEMO_ROOT": "", "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    if squatter:
        assert "not a private folder" in result.stderr
        assert not list(folder.iterdir())
    else:
        assert result.returncode == 0
        assert folder.stat().st_mode & 0o777 == 0o700


def test_the_demo_does_not_pass_for_a_named_source_or_root(tmp_path):
    for source, root in (("nvml", Path("/")), ("auto", tmp_path)):
        with pytest.raises(JetgaugeError, match="--demo"), open_sampler(source, root, demo=True):
            pass
