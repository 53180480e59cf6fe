"""The last ten minutes: what is kept, what the page is told of them, and their download."""

import csv
import io
import json
import random

import pytest
from msgspec.structs import replace

from jetgauge.exporter.history import History
from jetgauge.model.reading import Board, Engine, Gpu, Process, Reading, SourceHealth, Temperature
from jetgauge.views.page import Page
from support import boards
from support.cards import CARD
from support.exporter import get, page_state, serving, serving_past
from support.pasts import loaded_between
from support.processes import jetgauge, wait_for

AT_REST = loaded_between(0, 0)


def history_of(reading_at, seconds):
    now = [0]
    history = History(lambda: reading_at(now[0]), lambda: now[0])
    for now[0] in seconds:
        history.take()
    return history


def page_of(reading_at, seconds):
    page = Page()
    page.add((second, reading_at(second)) for second in seconds)
    return page


def state_of(page, processes=()):
    state = json.loads(page.state(600, 0, list(processes)).body)
    return {**state, "gauges": {gauge["title"]: gauge for gauge in state["gauges"]}}


def rows_of(body):
    return list(csv.DictReader(io.StringIO(body.decode())))


def test_it_keeps_ten_minutes_exactly_and_compactly_and_no_process(tmp_path):
    board, chance, made = boards.read(boards.build("agx-orin", tmp_path)), random.Random(0), {}

    def noisy(second):
        cpus = {name: replace(cpu, utilization_ratio=chance.random()) for name, cpu in board.cpus.items()}
        rails = {name: replace(rail, watts=chance.random()) for name, rail in board.rails.items()}
        made[second] = replace(board, time=1.8e9 + second, cpus=cpus, rails=rails)
        return made[second]

    excerpt = history_of(noisy, range(2019)).after(-1)
    kept = dict(excerpt.readings())
    assert list(kept)[-601:] == list(range(1418, 2019))
    assert len(kept) <= 640
    assert board.processes
    assert all(reading == replace(made[second], processes=[]) for second, reading in kept.items())
    assert sum(map(len, excerpt.blocks + excerpt.loose)) < 300_000


def test_only_what_is_new_is_sent_again():
    history = history_of(AT_REST, range(50))
    assert [second for second, _ in history.after(47).readings()] == [48, 49]
    assert [second for second, _ in history.after(38).readings()][-11:] == list(range(39, 50))


def test_a_suspension_is_a_gap_and_a_long_one_leaves_nothing_old():
    def suspended(second):
        return AT_REST(second if second < 10 else second - 20)

    page = page_of(suspended, [*range(10), *range(30, 40)])
    watts = state_of(page)["gauges"]["Power"]["lines"]["value"]["values"]
    assert watts == [4.6] * 10 + [None] * 20 + [4.6] * 10
    times = [float(row["timestamp"]) for row in rows_of(page.csv("0", all_columns=False).body)]
    assert (times[:9], times[-9:]) == (list(range(9)), list(range(30, 39)))
    assert not [time for time in times if 10 <= time < 29]
    page.add([(5000, AT_REST(21))])
    assert state_of(page)["gauges"]["Power"]["lines"]["value"]["values"] == [4.6]


@pytest.mark.parametrize("now", [700, 1201, 2500])
def test_the_rows_and_phases_stay_in_place_however_long_the_page_is_open(now):
    page = page_of(loaded_between(now - 100, now - 60), range(now + 1))
    rows = [list(map(float, row.values())) for row in rows_of(page.csv("0", all_columns=False).body)]
    assert rows == [[n, 100, 1020, 100] if 500 <= n < 540 else [n, 0, 306, 30] for n in range(600)]
    (verdict,) = state_of(page)["verdicts"]
    phases = [(phase["verdict"], phase["start"] - now, phase["end"] - now) for phase in verdict["phases"]]
    assert phases == [("idle", -600, -100), ("memory-bound", -100, -60), ("idle", -60, 0)]
    assert (verdict["verdict"], verdict["seconds"]) == ("idle", 15)


def test_analyze_reads_the_download(tmp_path):
    with serving_past(loaded_between(800, 840), 900) as exporter:
        for name, query in ("lab.csv", ""), ("all.csv", "?columns=all"):
            response = get(f"{exporter.url}/GPUMetrics.csv{query}")
            assert response.headers["Content-Disposition"] == 'attachment; filename="GPUMetrics.csv"'
            (tmp_path / name).write_bytes(response.body)
    lab, whole = (json.loads(jetgauge("analyze", name, "--json").stdout) for name in ("lab.csv", "all.csv"))
    assert lab["gpu_utilization_mean"] == pytest.approx(100 * 40 / 600, abs=0.01)
    assert (whole["verdict"], whole["samples"], whole["working_seconds"]) == ("memory-bound", 600, 40)
    assert whole["energy_joules"] == pytest.approx(40 * 17 + 560 * 4.6)


@pytest.mark.once
@pytest.mark.parametrize("columns", ["lab", "all"])
def test_the_download_is_what_record_writes(tmp_path, columns):
    tree = boards.build("orin-nano", tmp_path)
    with serving("--root", tree) as exporter:
        jetgauge("record", "--root", tree, "--duration", 3, "--columns", columns, "-o", "a.csv", check=True)
        downloaded = get(f"{exporter.url}/GPUMetrics.csv?columns={columns}").body
    recorded = (tmp_path / "a.csv").read_bytes()
    assert downloaded.splitlines()[0] == recorded.splitlines()[0]
    ours, theirs = rows_of(downloaded)[0], rows_of(recorded)[0]
    if columns == "all":  # a late tick on a busy machine moves some energy to the next row
        assert [float(row.pop("power")) for row in (ours, theirs)] == pytest.approx([12, 12], rel=0.2)
    assert ours == theirs


def test_a_download_that_cannot_be_made_says_why():
    two = Reading(gpus={"0": CARD, "1": replace(CARD, utilization_ratio=0.25)})
    with serving_past(lambda _: two, 5) as exporter:
        for query, words in [
            ("", "several GPUs. Choose from: ?gpu=0, ?gpu=1"),
            ("?gpu=<b>", "no such GPU. Choose from: ?gpu=0, ?gpu=1"),
            ("?gpu=0&columns=some", "columns=lab or columns=all"),
            ("?gpu=0&colums=all", "columns=lab or columns=all"),
        ]:
            response = get(f"{exporter.url}/GPUMetrics.csv{query}")
            assert (response.status, words in response.body.decode()) == (400, True)
        assert {row["gpuUtil"] for row in rows_of(get(f"{exporter.url}/GPUMetrics.csv?gpu=1").body)} == {
            "25.0"
        }
    with serving_past(lambda _: Reading(), 5) as exporter:
        assert get(f"{exporter.url}/GPUMetrics.csv").status == 404
        assert page_state(f"{exporter.url}/history")["verdicts"] == []
    assert page_of(AT_REST, [0]).csv("0", all_columns=False).status == 503


def test_a_simulated_download_says_so_in_its_name():
    with serving("--demo") as exporter:
        name = wait_for(lambda: get(f"{exporter.url}/GPUMetrics.csv").headers["Content-Disposition"])
    assert name == 'attachment; filename="GPUMetrics-simulated.csv"'


@pytest.mark.parametrize("name", boards.BOARDS)
@pytest.mark.parametrize("as_root", [True, False])
def test_every_board_has_a_page_in_plain_words_with_room_above_rest(tmp_path, name, as_root):
    reading = boards.read(boards.build(name, tmp_path, as_root=as_root))
    reading.thermal_throttled = dict.fromkeys(reading.thermal_throttled, True)
    state = state_of(page_of(lambda _: reading, range(3)))
    assert state["warnings"] == ["Heat is slowing the CPU and the GPU down."]
    assert state["gauges"]["Hottest sensor"]["remarks"][0] in ("CPU", "GPU", "chip")
    assert ("root" in json.dumps(state)) == (not as_root and name != "thor")
    if reading.board_power_watts:
        assert state["gauges"]["Power"]["top"] >= 3 * reading.board_power_watts


@pytest.mark.parametrize(
    ("changes", "is_blamed"),
    [
        ({}, True),
        ({"sources": {"kernel": SourceHealth(False, problem="It is gone.")}}, False),
        ({"sources": {"kernel": SourceHealth(True), "jtop": SourceHealth(False)}}, False),
        ({"engines": {"nvdec": Engine(False)}}, False),  # which only root sees
        ({"board": Board(model="A laptop")}, False),
    ],
)
def test_root_is_blamed_only_where_it_may_be_the_cause(changes, is_blamed):
    reading = replace(AT_REST(0), **changes)
    reading.memory.bandwidth_ratio = None
    state = state_of(page_of(lambda _: reading, [0]))
    assert ("root" in state["processes"]["note"]) == is_blamed
    assert ("root" in str(state["gauges"]["Memory bandwidth"]["remarks"])) == is_blamed


def test_a_machine_keeps_its_name_and_charts_while_its_source_is_down():
    up = Reading(gpus={"0": replace(CARD, name="H100")}, sources={"nvml": SourceHealth(True)})
    down = Reading(sources={"nvml": SourceHealth(False, problem="It hangs.")})
    before = state_of(page_of(lambda _: up, range(5)))
    after = state_of(page_of(lambda second: up if second < 5 else down, range(10)))
    assert (after["platform"], list(after["gauges"])) == ("H100", list(before["gauges"]))
    assert {gauge["text"] for gauge in after["gauges"].values()} == {""}
    assert after["warnings"] == ["No fresh data from NVIDIA's driver. It hangs."]
    assert [each["verdict"] for each in after["verdicts"]] == ["undetermined"]


def test_a_gpu_that_tells_nothing_has_no_line_and_no_verdict():
    reading = Reading(gpus={"0": Gpu(integrated=True), "1": CARD}, sources={"drm": SourceHealth(True)})
    state = state_of(page_of(lambda _: reading, range(5)))
    assert (state["gauges"]["GPU 0 busy"]["lines"], state["gauges"]["GPU 1 busy"]["text"]) == ({}, "100%")
    assert (state["verdicts"][0]["verdict"], state["verdicts"][0]["phases"]) == ("undetermined", [])


def test_over_current_is_announced_for_half_a_minute():
    def tripped(second):
        return replace(AT_REST(second), overcurrent_events={"oc1": 7 + (second >= 10)})

    assert [bool(state_of(page_of(tripped, range(n + 1)))["warnings"]) for n in (9, 10, 39, 40)] == [
        0,
        1,
        1,
        0,
    ]


def test_a_process_shows_what_is_known_of_it():
    page = page_of(AT_REST, range(2))
    on_a_jetson = state_of(page, [Process(7, "a", "0", 2**20, None, None, 1.5, 3725)])["processes"]
    assert dict(zip(on_a_jetson["headers"], on_a_jetson["rows"][0]["cells"])) == {
        "GPU memory": "1 MiB",
        "CPU": "150%",
        "Run time": "1:02:05",
    }
    assert "tells no GPU share by process" in on_a_jetson["note"]
    shared = state_of(page, [Process(7, "a", "0", 2**30), Process(8, "b", "0", 2**20, None, 0.4)])[
        "processes"
    ]
    assert [(row["name"], *row["cells"]) for row in shared["rows"]] == [
        ("b", "40%", "1 MiB"),
        ("a", "", "1.0 GiB"),
    ]
    assert shared["note"] == ""
    assert [row["name"] for row in state_of(page, [Process(9, "c", "0", 0)])["processes"]["rows"]] == ["c"]


def test_a_machine_with_no_gpu_says_so():
    state = state_of(page_of(lambda second: replace(AT_REST(second), gpus={}), range(2)))
    assert state["warnings"] == ["No GPU was found. `jetgauge doctor` on that machine says why."]


@pytest.mark.parametrize(("sensor", "place"), [("gpu1", "GPU 1"), ("gpu0_mem", "GPU 0 memory"), ("x9", "x9")])
def test_a_cards_sensor_is_named_for_its_card(sensor, place):
    reading = replace(AT_REST(0), gpus={"0": CARD, "1": CARD}, temperatures={sensor: Temperature(70)})
    assert state_of(page_of(lambda _: reading, [0]))["gauges"]["Hottest sensor"]["remarks"] == [place]
