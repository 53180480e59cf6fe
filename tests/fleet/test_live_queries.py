"""Every panel and every rule, on a real Prometheus that scrapes a small fleet and a load."""

import json
import os
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from jetgauge.model.metrics import METRICS
from support.boards import build, put
from support.cards import serving_cards
from support.exporter import get, serving
from support.fleet import DCGM_RULES, RULES, ask, panels, rules_in
from support.processes import JETGAUGE, free_port, running, wait_for
from support.prometheus import prometheus, query

pytestmark = pytest.mark.once


def troubled_board(folder):
    """An Orin Nano that is hot, throttled, and in another power mode than the simulated one."""
    root = build("orin-nano", folder)
    put(root, "/var/lib/nvpmodel/status", "pmode:0000")
    put(root, "/sys/class/thermal/thermal_zone0/temp", 98000)
    for device in (root / "sys/class/thermal").glob("cooling_device*"):
        put(root, f"/sys/class/thermal/{device.name}/cur_state", 1)
    return root


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    environment = {**os.environ, "JETGAUGE_DEMO_ROOT": str(folder / "demo")}
    with ExitStack() as stack:
        simulated = stack.enter_context(serving("--demo", env=environment)).url
        troubled = troubled_board(folder)
        urls = {
            "loaded:9810": simulated,
            "twin:9810": simulated,
            "troubled:9810": stack.enter_context(serving("--root", troubled)).url,
            "card:9810": stack.enter_context(serving_cards(1)).url,
            "dead:9810": f"http://127.0.0.1:{free_port()}",
        }
        load = f"127.0.0.1:{free_port()}"
        command = [*JETGAUGE, "load", "memory", "--demo", "--duration", "10m", "--listen", load]
        stack.enter_context(running(command, env=environment, stdout=subprocess.DEVNULL))

        # The committed rules, but evaluated every second.
        groups = [{"name": "all", "rules": rules_in(RULES) + rules_in(DCGM_RULES)}]
        (folder / "rules.yml").write_text(json.dumps({"groups": groups}))
        jobs = {"jetgauge": urls, "jetgauge-load": {"loaded:9811": load}}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [
                {
                    "job_name": job,
                    "static_configs": [
                        {"targets": [url.rpartition("/")[2]], "labels": {"instance": name}}
                        for name, url in targets.items()
                    ],
                }
                for job, targets in jobs.items()
            ],
        }
        url = stack.enter_context(prometheus(folder, config))
        wait_for(lambda: len(query(url, "sum_over_time(up[1m]) > 2")) == 5, 60, "some scrapes")
        alarm = next(troubled.glob("sys/class/hwmon/*/oc1_event_cnt"))
        put(troubled, "/" + str(alarm.relative_to(troubled)), 999)
        wait_for(lambda: query(url, 'ALERTS{alertname="JetgaugeOverCurrent"}'), 60, "an alert")
        busy = 'min_over_time(jetgauge_gpu_utilization_ratio{instance="loaded:9810"}[6s]) > 0.95'
        wait_for(lambda: query(url, busy), 60, "the load")
        yield SimpleNamespace(
            url=url, ask=lambda q, instance="": ask(url, q, seconds=60, scrape_seconds=1, instance=instance)
        )


def panel(name, title, position=0):
    return [queries for queries in panels(name) if queries[0].title == title][position]


def values(series):
    return {
        one["metric"].get("instance"): float((one.get("value") or one["values"][-1])[1]) for one in series
    }


def test_every_board_query_has_data_exactly_where_the_board_has_the_quantity(fleet):
    boards = ["loaded:9810", "troubled:9810", "card:9810"]
    served = {
        board: {one["metric"]["__name__"] for one in query(fleet.url, f'{{instance="{board}"}}')}
        for board in boards
    }
    for queries in panels("board")[:-1]:
        for asked in queries:
            needs = {metric.name for metric in METRICS if metric.name + "{" in asked.expression}
            answered = {board for board in boards if fleet.ask(asked, board)}
            assert answered, asked
            assert {board for board in boards if needs <= served[board]} <= answered, asked
            assert all(needs & served[board] for board in answered), asked
            assert not fleet.ask(asked, "dead:9810"), asked


def test_the_board_dashboard_shows_the_load(fleet):
    busy = panel("board", "GPU busy")[0]
    assert values(fleet.ask(busy, "loaded:9810"))[None] == pytest.approx(1, abs=0.05)
    rarely_scraped = busy._replace(expression=busy.expression.replace("$__rate_interval", "1ms"))
    assert values(fleet.ask(rarely_scraped, "loaded:9810"))[None] == pytest.approx(1, abs=0.05)
    assert values(fleet.ask(panel("board", "Power")[0], "card:9810")) == {None: 650}
    [phases] = panel("board", "Load phases")
    assert [one["metric"]["profile"] for one in fleet.ask(phases, "loaded:9810")] == ["memory"]
    assert not fleet.ask(phases, "twin:9810")


def test_every_fleet_query_has_data(fleet):
    for queries in panels("fleet"):
        for asked in queries:
            assert fleet.ask(asked), asked


def test_the_fleet_dashboard_names_the_boards_in_trouble(fleet):
    def answer(title, position=0):
        return fleet.ask(panel("fleet", title, position)[0])

    counts = {"Reporting": 4, "Silent": 1, "Throttled": 1, "Over-current": 1, "In an odd power mode": 1}
    assert {title: values(answer(title))[None] for title in counts} == counts
    assert set(values(answer("Silent", 1))) == {"dead:9810"}
    assert set(values(answer("Throttled in the last 5 minutes"))) == {"troubled:9810"}
    assert values(answer("Hottest"))["troubled:9810"] == 98
    hotter = values(answer("Hotter than its peers"))
    assert 98 - 70 < hotter["troubled:9810"] <= 98 - 46  # the simulated board stays between those
    [odd] = answer("In an odd power mode", 1)
    assert odd["metric"] == {"instance": "troubled:9810", "mode": "15W", "usual": "MAXN_SUPER"}
    for column in panel("fleet", "Boards"):
        series = fleet.ask(column)
        assert len(series) == len(values(series)) >= 3, column  # one row a board


def test_every_rule_evaluates_and_only_the_troubled_boards_alert(fleet):
    [group] = json.loads(get(f"{fleet.url}/api/v1/rules").body)["data"]["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    for rule in group["rules"]:
        if rule["type"] == "recording":
            assert query(fleet.url, rule["name"]), rule["name"]
    alerts = {rule["name"]: alert for rule in group["rules"] for alert in rule.get("alerts", [])}
    troubles = ["NearTripPoint", "Throttling", "OverCurrent", "PowerModeUnlikePeers", "HotterThanPeers"]
    assert {
        (one["metric"]["alertname"], one["metric"]["instance"]) for one in query(fleet.url, "ALERTS")
    } == {
        ("JetgaugeBoardDown", "dead:9810"),
        *((f"Jetgauge{name}", "troubled:9810") for name in troubles),
    }
    summary = alerts["JetgaugePowerModeUnlikePeers"]["annotations"]["summary"]
    assert summary == "troubled:9810 is in mode 15W, and most of its peers are in MAXN_SUPER."
