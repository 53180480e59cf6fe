"""`promtool test rules`, on boards that are healthy but for one fault, at several scrape intervals."""

import json
import math
import subprocess

import pytest

from support.fleet import DCGM_RULES, RULES, rules_in
from support.processes import require

pytestmark = pytest.mark.once

MINUTES = 20
FAULT_AT = 2  # minutes


def steady(value):
    return lambda seconds: value


def counter(per_second):
    return lambda seconds: per_second * seconds


def changes(before, after, minute=FAULT_AT):
    return lambda seconds: before if seconds < minute * 60 else after


def blip(usual, unusual):
    """One minute of it, so that even the rarest scrape sees it."""
    return lambda seconds: unusual if 120 <= seconds < 180 else usual


def board(mode="MAXN_SUPER", module="Orin Nano 8GB"):
    """A healthy Jetson, working hard. Each series is a function of time; None is no sample."""
    identity = f'platform="{module}",model="Kit",module="{module}",l4t="36.4.3",simulated="false"'
    return {
        "up": steady(1),
        f"board_info{{{identity}}}": steady(1),
        f'power_mode_info{{mode="{mode}"}}': steady(1),
        'source_up{source="kernel"}': steady(1),
        'gpu_utilization_ratio{gpu="0"}': steady(1),
        'gpu_busy_seconds_total{gpu="0"}': counter(0.9375),
        'gpu_observed_seconds_total{gpu="0"}': counter(1),
        'gpu_frequency_hertz{gpu="0"}': steady(1020e6),
        'gpu_frequency_max_hertz{gpu="0"}': steady(1020e6),
        "memory_total_bytes": steady(8e9),
        "memory_available_bytes": steady(1e9),
        'temperature_celsius{sensor="gpu"}': steady(80),
        'temperature_throttle_celsius{sensor="gpu"}': steady(99),
        'temperature_throttle_celsius{sensor="cv0"}': steady(99),  # powered down, so it has no temperature
        'thermal_throttled{device="gpu"}': steady(0),
        'overcurrent_events_total{alarm="oc1"}': steady(7),  # from before the first scrape
        'fan_pwm_ratio{fan="fan"}': steady(0.6),
        'fan_speed_rpm{fan="fan"}': steady(3500),
        "load_errors_total": steady(0),
    }


def ends(series, marker):
    """After a failed scrape or an omitted series there is a stale marker; after a last push, none."""
    return {
        name: lambda seconds, value=value: value(seconds) if seconds < FAULT_AT * 60 else marker
        for name, value in series.items()
    }


def with_peers(subject):
    return {"a": subject, "b": board(), "c": board()}


def heated(*boards, module="Orin Nano 8GB", names="abcdefgh"):
    """Each is its watts and its degrees: numbers, or functions of time."""
    return {
        name: {
            **board(module=module),
            "board_power_watts": watts if callable(watts) else steady(watts),
            'temperature_celsius{sensor="gpu"}': degrees if callable(degrees) else steady(degrees),
        }
        for name, (watts, degrees) in zip(names, boards)
    }


def cooling(seconds):
    """From 88 °C once its work has ended, as slowly as a large heat sink does."""
    return 45 + 43 * math.exp(-max(seconds - 60 * FAULT_AT, 0) / 420)


def changed(series):
    return {"a": {**board(), **series}}


CLOCK, RPM = 'gpu_frequency_hertz{gpu="0"}', 'fan_speed_rpm{fan="fan"}'
THROTTLED = 'thermal_throttled{device="gpu"}'
HOT, IDLING, MODULE = changes(52, 88), [(5, 45)] * 4, {"module": "Orin Nano 8GB"}

# The fleet, the minute by which it must alert, the alert, and the labels that the alert adds to the board's.
FAULTS = {
    "scrapes fail": ({"a": {**ends(board(), "stale"), "up": changes(1, 0)}}, 6, "BoardDown", {}),
    "never answered": ({"a": {"up": steady(0)}}, 4, "BoardDown", {}),
    "pushes end": ({"a": ends(board(), None)}, 8, "BoardDown", {}),
    "stale source": (
        changed({'source_up{source="jtop"}': changes(1, 0)}), 6, "SourceStale", {"source": "jtop"}),
    "hot": (changed({'temperature_celsius{sensor="gpu"}': changes(80, 96)}), 5, "NearTripPoint", {}),
    "hotter than its peers": (heated((20, HOT), (19, 52), (21, 53)), 16, "HotterThanPeers", MODULE),
    "hotter than the few that work, at the edge of a band": (
        heated((16.6, HOT), (16.3, 52), (16.2, 53), *IDLING), 16, "HotterThanPeers", MODULE),
    "hotter at much less power": (heated((8, HOT), (20, 52), (21, 53)), 16, "HotterThanPeers", MODULE),
    "throttled, which explains its low clock": (
        changed({THROTTLED: changes(0, 1), CLOCK: changes(1020e6, 510e6)}), 6, "Throttling", {}),
    "throttled on and off": (changed({THROTTLED: lambda seconds: seconds // 60 % 2}), 6, "Throttling", {}),
    "card throttled by heat": (
        changed({'gpu_throttled{gpu="0",reason="thermal"}': changes(0, 1)}), 6, "Throttling", {"gpu": "0"}),
    "over-current": (
        changed({'overcurrent_events_total{alarm="oc1"}': changes(7, 8, 12)}), 13, "OverCurrent", {}),
    "memory runs out": (changed({"memory_available_bytes": changes(1e9, 2e8)}), 5, "MemoryExhausted", {}),
    "fan stops": (changed({RPM: changes(3500, 0)}), 5, "FanStalled", {"fan": "fan"}),
    "slow clock": (changed({CLOCK: changes(1020e6, 612e6)}), 11, "ClockUnderCeiling", {"gpu": "0"}),
    "odd mode": (with_peers(board("15W")), 16, "PowerModeUnlikePeers",
                 {"mode": "15W", "usual_mode": "MAXN_SUPER", "module": "Orin Nano 8GB"}),
    "a short load, seen once, was wrong": (
        changed({"load_errors_total": lambda seconds: 3 if seconds == 600 else None}),
        11, "LoadWrongResults", {}),
}  # fmt: skip

HEALTHY = {
    "working hard": with_peers(board()),
    "idle at its lowest clock, fan off": changed({
        'gpu_busy_seconds_total{gpu="0"}': steady(0), CLOCK: steady(306e6),
        'fan_pwm_ratio{fan="fan"}': changes(0.6, 0), RPM: changes(3500, 0)}),
    "hotter because it works harder": heated((22, 75), *IDLING),
    "hotter at a third more power": heated((20, 72), (15, 55), (15, 56)),
    "a little hotter": heated((20, 64), (20, 52), (20, 53)),
    "still hot from work that has ended": heated((changes(22, 5), cooling), *IDLING),
    "hotter than boards of another module": {
        **heated((20, 52), (20, 52), (20, 52), module="AGX Orin 64GB", names="bcd"), **heated((20, 88))},
    "two boards have no median": heated((20, 88), (20, 52)),
    "fanless": changed({RPM: steady(0)}),
    "one failed scrape and one throttled moment": changed({"up": blip(1, 0), THROTTLED: blip(0, 1)}),
    "rebooted": changed({'overcurrent_events_total{alarm="oc1"}': changes(7, 0)}),
    "the module's own spikes": changed({'overcurrent_events_total{alarm="oc3"}': changes(7, 8, 12)}),
    "GPU load unknown": changed({
        'gpu_busy_seconds_total{gpu="0"}': steady(5), 'gpu_observed_seconds_total{gpu="0"}': steady(5),
        CLOCK: steady(306e6)}),
    "card at its power limit": changed({
        'gpu_throttled{gpu="0",reason="power"}': steady(1), CLOCK: steady(700e6)}),
    "another module has other modes": with_peers(board("MAXN", "AGX Orin 64GB")),
    "two boards make no majority": {"a": board("15W"), "b": board()},
}  # fmt: skip


def input_series(fleet, interval, minutes=MINUTES):
    for instance, series in fleet.items():
        for selector, value in series.items():
            name, _, labels = selector.rstrip("}").partition("{")
            values = (value(seconds) for seconds in range(0, minutes * 60 + 1, interval))
            yield {
                "series": f"{name if name == 'up' else 'jetgauge_' + name}"
                f'{{job="jetgauge",instance="{instance}",room="lab",{labels}}}',
                "values": " ".join("_" if value is None else str(value) for value in values),
            }


def expect(expression, minute, *samples):
    """Each sample is board a's further labels, and its value."""
    return {
        "expr": expression,
        "eval_time": f"{minute}m",
        "exp_samples": [
            {
                "labels": '{job="jetgauge",instance="a",room="lab",'
                + ",".join(f'{name}="{text}"' for name, text in labels.items())
                + "}",
                "value": value,
            }
            for labels, value in samples
        ],
    }


def promtool_test(folder, rules, fleet, interval, expectations, minutes=MINUTES):
    case = {
        "interval": f"{interval}s",
        "input_series": list(input_series(fleet, interval, minutes)),
        "promql_expr_test": expectations,
    }
    path = folder / "test.yml"
    path.write_text(json.dumps({"rule_files": [str(rules)], "evaluation_interval": "30s", "tests": [case]}))
    result = subprocess.run([require("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


FIRING = 'group without (alertstate, severity) (ALERTS{alertstate="firing"})'
EVER_FIRED = (
    f'group without (alertstate, severity) (max_over_time(ALERTS{{alertstate="firing"}}[{MINUTES}m]))'
)
at_each_interval = pytest.mark.parametrize("interval", [1, 15, 60], ids="{}s".format)


@at_each_interval
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_raises_its_alert_and_no_other(tmp_path, fault, interval):
    fleet, minute, name, labels = FAULTS[fault]
    alert = ({"alertname": f"Jetgauge{name}", **labels}, 1)
    expectations = [
        expect(FIRING, FAULT_AT),
        expect(FIRING, minute, alert),
        expect(FIRING, MINUTES, alert),
        expect(EVER_FIRED, MINUTES, alert),
    ]
    promtool_test(tmp_path, RULES, fleet, interval, expectations)


@at_each_interval
@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_board_raises_nothing(tmp_path, case, interval):
    promtool_test(tmp_path, RULES, HEALTHY[case], interval, [expect(EVER_FIRED, MINUTES)])


def test_a_silent_board_is_remembered_for_a_day(tmp_path):
    down = ({"alertname": "JetgaugeBoardDown"}, 1)
    expectations = [expect(FIRING, 23 * 60, down), expect(FIRING, 24 * 60 + 10)]
    promtool_test(tmp_path, RULES, {"a": ends(board(), None)}, 60, expectations)


def test_a_stalled_fan_is_not_forgotten(tmp_path):
    stalled = ({"alertname": "JetgaugeFanStalled", "fan": "fan"}, 1)
    promtool_test(tmp_path, RULES, FAULTS["fan stops"][0], 60, [expect(FIRING, 180, stalled)], minutes=180)


def test_every_alert_is_tried_and_says_what_to_do():
    alerts = [rule for rule in rules_in(RULES) if "alert" in rule]
    assert {rule["alert"] for rule in alerts} == {f"Jetgauge{name}" for _, _, name, _ in FAULTS.values()}
    for rule in alerts:
        assert "$labels.instance" in rule["annotations"]["summary"]
        assert rule["annotations"]["description"].endswith(".")


def dcgm(field, minute, *samples):
    return expect(f"max without () (DCGM_FI_DEV_{field})", minute, *samples)


@at_each_interval
def test_dcgm_names_have_dcgm_units_on_a_jetson(tmp_path, interval):
    fleet = changed({"board_power_watts": steady(18.5), 'gpu_memory_used_bytes{gpu="0"}': steady(3 * 2**30)})
    gpu = {"gpu": "0"}
    expectations = [
        dcgm("GPU_UTIL", 5, (gpu, 93.75)),
        dcgm("SM_CLOCK", 5, (gpu, 1020)),
        dcgm("GPU_TEMP", 5, (gpu, 80)),
        dcgm("POWER_USAGE", 5, ({**gpu, "scope": "module"}, 18.5)),
        dcgm("FB_USED", 5, (gpu, 3072)),
    ]
    promtool_test(tmp_path, DCGM_RULES, fleet, interval, expectations)


def test_dcgm_names_follow_each_card_and_omit_what_is_unknown(tmp_path):
    cards = {
        'temperature_celsius{sensor="gpu0"}': steady(40),
        'temperature_celsius{sensor="gpu1"}': steady(70),
        'temperature_celsius{sensor="cpu"}': steady(55),
        'gpu_power_watts{gpu="1"}': steady(650),
        **ends({name: value for name, value in board().items() if name.startswith("gpu_")}, "stale"),
    }
    expectations = [
        dcgm("GPU_TEMP", 3, ({"gpu": "0"}, 40), ({"gpu": "1"}, 70)),
        dcgm("POWER_USAGE", 3, ({"gpu": "1"}, 650)),
        dcgm("FB_USED", 3),
        dcgm("GPU_UTIL", 3),
    ]
    promtool_test(tmp_path, DCGM_RULES, {"a": cards}, 15, expectations)
