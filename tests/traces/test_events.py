"""A made-up night of a board, whose events are known because they were planted."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from jetgauge.exporter import totals_only
from jetgauge.model.metrics import METRICS
from jetgauge.model.reading import Board, Clock, Fan, Gpu, Process, Reading
from jetgauge.traces.recorder import ReadingLog
from support.histories import ORIN, T0, between, export, openmetrics, series
from support.logs import NVIDIA_SMI_HEADER, nvidia_smi_line, text_of
from support.processes import jetgauge
from support.prometheus import backfill, prometheus

SCRAPE, HOURS = 15, 6


def reading(second, *, began=-1000, hot=False, rpm=3000, pwm=0.6, alarms=5, mode="25W", names=(), busy=0.9):
    gpu = Gpu(
        busy_seconds=busy * (second - began),
        observed_seconds=second - began,
        clock=Clock(918e6, max_hertz=918e6),
        memory_used_bytes=2**30,
    )
    return Reading(
        time=T0 + second,
        board=Board(module=ORIN, power_mode=mode),
        gpus={"0": gpu},
        fans={"pwmfan": Fan(pwm, rpm)},
        thermal_throttled={"gpu": hot},
        overcurrent_events={"oc1": alarms},
        processes=[Process(100 + pid, name, "0", 2**20) for pid, name in enumerate(names)],
    )


def night():
    """The export reads it in three windows. The throttling and the trainer cross the edge of one."""
    for second in range(0, HOURS * 3600 + 1, SCRAPE):
        if not (9000 < second < 9300 or 18000 < second < 18600):
            yield second, reading(
                second,
                began=-1000 if second <= 9000 else 9290,
                rpm=0 if 3600 < second <= 9000 else 3000,
                hot=4200 < second <= 7800,
                alarms=5 + 3 * (second > 1800) if second <= 9000 else 0,
                mode="25W" if second <= 15000 else "15W",
                names=["X", *["trainer"] * (600 < second <= 9000), *["backup"] * (14400 < second <= 16200)],
            )  # fmt: skip


NIGHT = [
    ("process-came", 600, "trainer"),
    ("over-current", 1800, None),
    ("fan-stalled", 3600, "pwmfan"),
    ("throttling-began", 4200, "heat"),
    ("throttling-ended", 7800, "heat"),
    ("gap", 9000, None),
    ("restart", 9290, "board"),
    ("fan-recovered", 9290, "pwmfan"),
    ("process-went", 9290, "trainer"),
    ("process-came", 14400, "backup"),
    ("power-mode", 15000, "15W"),
    ("process-went", 16200, "backup"),
    ("gap", 18000, None),
]


def events_of(samples):
    log = ReadingLog()
    for second, each in samples:
        log.add(second, each)
    return log.trace("0").events


def brief(events):
    return [(event.kind, event.seconds, event.name) for event in events]


def each_second(seconds, **signals):
    """Each signal is a function of the time."""
    return events_of((at, reading(at, **{k: of(at) for k, of in signals.items()})) for at in range(seconds))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    def history(instance, view):
        return "".join(
            series(
                metric.short_name, {"instance": instance, **dict(zip(metric.labels, labels))}, [(at, value)]
            )
            for at, each in night()
            for metric in METRICS
            for labels, value in metric.samples(view(lambda each=each: each)())
        )

    folder = tmp_path_factory.mktemp("night")
    backfill(folder, openmetrics(history("open", lambda same: same), history("private", totals_only)))
    with prometheus(folder) as address:
        yield address


def exported(url, *options, instance="open", start=0):
    result = export(url, *between(start, HOURS * 3600), "--instance", instance, "--json", *options)
    return json.loads(result.stdout[result.stdout.index("{") :])["files"][0]["events"]  # after any remarks


def test_a_recording_has_the_planted_events():
    events = events_of(night())
    assert brief(events) == NIGHT
    assert [event.lasted_seconds for event in events if event.kind == "gap"] == [290, 600]
    assert (events[1].count, events[10].text) == (3, "The power mode changed from 25W to 15W.")


@pytest.mark.parametrize("options", [[], ["--step", "7m"]])
def test_an_export_has_the_same_at_any_step_and_its_files_keep_them(url, options):
    events = exported(url, *options)
    assert [(each["kind"], each["time"] - T0, each.get("name")) for each in events] == NIGHT
    assert [each["text"] for each in events] == [event.text for event in events_of(night())]
    assert json.loads(jetgauge("analyze", "logs/GPUMetrics.csv", "--json").stdout)["events"] == events


def test_a_board_that_stays_silent_has_a_last_gap(url):
    result = export(url, *between(0, HOURS * 3600 + 900), "--instance", "open", "--json")
    last = json.loads(result.stdout[result.stdout.index("{") :])["files"][0]["events"][-1]
    assert (last["kind"], last["time"] + last["lasted_seconds"] - T0) == ("gap", HOURS * 3600 + 900)
    assert 900 <= last["lasted_seconds"] <= 960


def test_they_are_printed_by_the_local_clock_and_listed_in_the_report(url, in_berlin):
    text = export(url, *between(0, HOURS * 3600), "--instance", "open", "--report", "r.html").stdout
    assert "Event: 18:06:40  The fan pwmfan stalled." in text
    assert "Event: 19:36:40  There are no samples for 4 min 50 s." in text
    assert "Event 3</th><td>18:06:40</td><td>The fan pwmfan stalled." in Path("r.html").read_text()


def test_what_was_under_way_at_the_start_did_not_begin_then(url):
    first, second = exported(url, start=6000)[:2]
    assert {first["text"], second["text"]} == {
        "The fan pwmfan was driven, but stood still.",
        "Heat was already lowering the clocks.",
    }


def test_processes_that_the_exporter_withholds_are_in_no_file(url):
    kinds = [each["kind"] for each in exported(url, "--report", "logs/r.html", instance="private")]
    assert kinds == [kind for kind, *_ in NIGHT if not kind.startswith("process")]
    assert not any(b"trainer" in path.read_bytes() for path in Path("logs").iterdir())


def test_the_columns_alone_give_what_they_show(url):
    exported(url, "--columns", "all")
    Path("logs/GPUMetrics.csv").rename("alone.csv")
    events = json.loads(jetgauge("analyze", "alone.csv", "--json").stdout)["events"]
    shown = [(kind, at) for kind, at, _ in NIGHT if re.match("throttling|over|gap", kind)]
    assert [(each["kind"], each["seconds"]) for each in events] == shown


def test_a_log_of_nvidia_smi_has_its_throttling_and_its_gap():
    header = f"{NVIDIA_SMI_HEADER}, clocks_event_reasons.sw_thermal_slowdown"
    rows = [
        f"{nvidia_smi_line(n)}, {'' if 10 <= n < 20 else 'Not '}Active" for n in [*range(30), *range(90, 99)]
    ]
    Path("hot.csv").write_text(text_of([header, *rows]))
    assert re.findall("Event: +(.*)", jetgauge("analyze", "hot.csv").stdout) == [
        "at 10.0 s  Heat began to lower the clocks.",
        "at 20.0 s  Heat stopped lowering the clocks.",
        "at 30.0 s  There are no samples for 1 min.",
    ]


@pytest.mark.parametrize(
    "signals",
    [
        {},
        {"rpm": lambda at: 0},  # no fan
        {"rpm": lambda at: 3000 * (at < 20), "pwm": lambda at: 0.6 * (at < 20)},  # switched off
        {"rpm": lambda at: 3000 * (at > 23), "pwm": lambda at: 0.6 * (at > 20)},  # starting
        {"rpm": lambda at: 3000 * (at < 20), "pwm": lambda at: 0.6 * (at < 20 or at > 56)},
        {"names": lambda at: ["Xorg"]},
        {"names": lambda at: ["a", "small"] if at < 20 else ["a", "other"]},  # no longer among the largest
        {"mode": lambda at: None if 20 < at < 30 else "25W"},
    ],
)
def test_a_healthy_board_has_none(signals):
    assert each_second(60, **signals) == []


def test_a_restart_is_the_boards_only_where_that_shows():
    (restart,) = each_second(40, began=lambda at: -1000 if at < 20 else 19.5)
    assert brief([restart]) == [("restart", 19.5, "exporter")]


def test_flapping_is_one_episode():
    events = each_second(900, hot=lambda at: 100 < at <= 700 and at % 4 == 0)
    assert [(event.kind, event.seconds, event.count) for event in events] == [
        ("throttling-began", 103, 150),
        ("throttling-ended", 700, 150),
    ]


def test_a_week_in_which_everything_flaps_has_few_events_and_loses_no_count():
    random = np.random.default_rng(1)
    hot, alarms = random.random(5000) < 0.3, np.cumsum(random.random(5000) < 0.2)
    hot[0] = False
    events = events_of(
        (
            120 * n,
            reading(
                120 * n,
                hot=bool(hot[n]),
                alarms=int(alarms[n]),
                rpm=3000 * (n % 7 > 2),
                mode=f"{n // 9 % 3}W",
                names=[f"job{n // 5 % 60}"],
            ),
        )
        for n in range(5000)
    )

    def count(kind):
        return sum(event.count for event in events if event.kind == kind)

    assert len(events) < 100
    assert count("throttling-began") == np.sum(hot[1:] & ~hot[:-1])
    assert (count("over-current"), count("power-mode")) == (alarms[-1] - alarms[0], 4999 // 9)
    assert any(event.text.endswith("not listed: 52.") for event in events)
