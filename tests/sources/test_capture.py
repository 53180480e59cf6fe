import json
import math

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jetgauge.model.metrics import METRICS
from jetgauge.sources.capture import take_capture
from jetgauge.sources.kernel import KernelReader
from jetgauge.sources.tree import MAX_CAPTURE_BYTES, Capture, CapturedTree, read_capture
from jetgauge.support.errors import JetgaugeError
from support.boards import BOARDS, build, parts, put, read
from support.boards.bursts import driving, paced
from support.processes import jetgauge

seeded = settings(derandomize=True, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boards")
    return {board: take_capture(build(board, folder)) for board in BOARDS}


def comparable(reading):
    """Without what depends on the time, and what a capture scrubs."""
    plain = msgspec.to_builtins(reading)
    del plain["time"], plain["sources"]
    plain.pop("board_energy_age_seconds", None)
    for key in ("busy_seconds", "observed_seconds"):
        plain["gpus"]["0"].pop(key, None)
    plain["processes"] = [(p.pid, p.gpu_memory_bytes, bool(p.container)) for p in reading.processes]
    return plain


@pytest.mark.parametrize("board", BOARDS)
def test_a_capture_is_small_and_reads_as_its_board_did(tmp_path, captures, board):
    (tmp_path / "capture.json").write_bytes(captures[board])
    assert comparable(read(tmp_path / "capture.json", "auto")) == comparable(read(build(board, tmp_path)))
    assert len(captures[board]) < 32_000


@pytest.mark.parametrize("board", BOARDS)
def test_no_file_with_side_effects_is_ever_read(captures, board):
    names = {path.rpartition("/")[2] for path in json.loads(captures[board])["files"]}
    assert "cur_freq" in names
    assert not names & {"counters_reset", "maps", "cpuinfo_cur_freq", "serial-number", "cmdline"}


def test_the_load_of_a_paced_job_is_kept_as_a_mean(tmp_path):
    root = build("orin-nano", tmp_path)
    with driving("orin-nano", {root: paced(10, 0.5, 60)}):
        files = json.loads(take_capture(root))["files"]
    (load,) = (int(text) for path, text in files.items() if path.endswith("/load"))
    assert 100 < load < 900


def test_nothing_of_the_owners_is_left(tmp_path):
    root = build("orin-nano", tmp_path)
    put(root, "/etc/nvpmodel.conf", "# tuned by alice\n< POWER_MODEL ID=1 NAME=25W >")
    text = take_capture(root).decode()
    for secret in ("1421999999999", "my model", "Xorg", "user-1000", parts.CONTAINER[:12], "alice", "btime"):
        assert secret not in text
    assert str(tmp_path) not in text


def test_the_command_keeps_an_earlier_capture(tmp_path):
    root = build("orin-nano", tmp_path)
    for is_second in (False, True):
        result = jetgauge("capture", "--root", root, cwd=tmp_path)
        assert (result.returncode, "is kept as" in result.stderr) == (0, is_second)
    assert len(list(tmp_path.glob("jetgauge-capture*.json"))) == 2
    assert read(tmp_path / "jetgauge-capture.json").board_power_watts == 12


def test_a_capture_of_the_demo_stays_marked(tmp_path):
    assert jetgauge("capture", "--demo", "-o", tmp_path / "demo.json").returncode == 0
    assert read(tmp_path / "demo.json").board.simulated


def test_nothing_to_capture_is_one_clear_line(tmp_path):
    result = jetgauge("capture", "--root", tmp_path, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert not list(tmp_path.iterdir())


def document(**fields):
    return json.dumps({"format": "jetgauge-capture", "version": 1, "files": {}, **fields}).encode()


def test_the_first_format_still_opens_as_windows_saves_it(tmp_path):
    content = document(files={"/proc/meminfo": "MemTotal: 4 kB"}, added_later=1)
    (tmp_path / "old.json").write_bytes(b"\xef\xbb\xbf" + content + b"\r\n")
    assert read(tmp_path / "old.json").memory.total_bytes == 4096


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a capture"),
        (b"timestamp,gpuUtil\n", "not a capture"),
        (b"\x1f\x8b\x08\xff", "not a capture"),
        (b'{"x":' + b"[" * 100_000, "not a capture"),
        (document(format="other"), "not a capture"),
        (document(files={"/sys/load": 5}), "not a capture"),
        (document(version=2, files=[]), "Upgrade jetgauge"),
        (b" " * MAX_CAPTURE_BYTES + document(), "larger than"),
        *(
            (document(files={path: ""}), "not a plain absolute path")
            for path in ("../x", "/a/../b", "x", "/a\0", "/..")
        ),
        (document(folders={"/a//b": []}), "not a plain absolute path"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_bad_capture_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(JetgaugeError, match=message):
        read(tmp_path / "bad.json")


def test_a_capture_serves_no_other_source(tmp_path, captures):
    (tmp_path / "capture.json").write_bytes(captures["thor"])
    with pytest.raises(JetgaugeError, match="kernel files only"):
        read(tmp_path / "capture.json", "nvml")


@seeded
@given(st.data())
def test_a_damaged_capture_is_read_or_refused(tmp_path, captures, data):
    content = captures["orin-nano"]
    at = data.draw(st.integers(0, len(content)))
    damaged = content[:at] + data.draw(st.binary(max_size=4)) + content[at + data.draw(st.integers(0, 40)) :]
    (tmp_path / "damaged.json").write_bytes(damaged)
    try:
        tree = read_capture(tmp_path / "damaged.json")
    except JetgaugeError:
        return
    assert_sane(KernelReader(tree).read())


@seeded
@given(st.data())
def test_whatever_the_files_hold_the_figures_are_possible_ones(captures, data):
    capture = msgspec.json.decode(captures[data.draw(st.sampled_from(list(BOARDS)))], type=Capture)
    contents = st.text(max_size=20) | st.integers().map(str) | st.sampled_from(sorted(capture.files.values()))
    capture.files.update(
        data.draw(st.dictionaries(st.sampled_from(list(capture.files)), contents, min_size=20))
    )
    assert_sane(KernelReader(CapturedTree(capture)).read())


def assert_sane(reading):
    for metric in METRICS:
        for _, value in metric.samples(reading):
            low = -60 if "celsius" in metric.name else 0
            high = 1 if metric.name.endswith("_ratio") else 150 if "celsius" in metric.name else math.inf
            assert low <= value <= high, metric.name


@pytest.mark.parametrize("locale", ["fr_FR.UTF-8", "C"])
def test_reading_a_board_needs_no_locale_and_no_other_program(tmp_path, captures, locale):
    environment = {"LC_ALL": locale, "PATH": ""}
    result = jetgauge("capture", "--root", build("nano", tmp_path), "-o", "-", env=environment)
    assert result.stdout.encode() == captures["nano"]


def test_a_capture_keeps_what_doctor_reads(tmp_path):
    root = build("orin-nano", tmp_path)
    mode = "< POWER_MODEL ID=1 NAME=25W >\nGPU MAX_FREQ 918000000\nEMC MAX_FREQ -1"
    put(root, "/etc/nvpmodel.conf", f"# GPU MAX_FREQ 1\n{mode} # by alice")
    tree = CapturedTree(msgspec.json.decode(take_capture(root), type=Capture))
    assert tree.text("/etc/nvpmodel.conf") == mode
    assert "bpmp" in tree.names("/sys/kernel/debug")
