"""The committed rules and dashboards, as the queries that Prometheus would get."""

import json
import time
import urllib.parse
import urllib.request
from typing import NamedTuple

import yaml

from jetgauge.support.times import parse_duration
from support.processes import REPOSITORY

RULES = REPOSITORY / "exporter/rules/jetgauge.yml"
DCGM_RULES = REPOSITORY / "exporter/rules/optional/dcgm.yml"


def rules_in(path):
    return [rule for group in yaml.safe_load(path.read_text("utf-8"))["groups"] for rule in group["rules"]]


class Query(NamedTuple):
    title: str  # the panel's
    legend: str  # or, where it has none, the query's letter
    expression: str
    is_instant: bool
    min_step_seconds: float


def dashboard(name):
    return json.loads((REPOSITORY / f"dashboards/{name}.json").read_text("utf-8"))


def panels(name):
    """Each panel's queries. An annotation counts as a panel."""
    found = [
        [
            Query(
                panel["title"],
                target.get("legendFormat", target["refId"]),
                target["expr"],
                target["instant"],
                parse_duration(target.get("interval") or "0"),
            )
            for target in panel["targets"]
        ]
        for panel in dashboard(name)["panels"]
        if panel["type"] != "row"
    ]
    for note in dashboard(name)["annotations"].get("list", []):
        found.append([Query(note["name"], "", note["expr"], False, parse_duration(note["step"]))])
    return found


def ask(url, query, *, seconds, scrape_seconds, instance=""):
    """The series that Grafana would get for the last `seconds`, with its variables filled in."""
    scrape_seconds = query.min_step_seconds or scrape_seconds
    step = max(scrape_seconds, seconds / 1000)
    expression = query.expression
    for name, value in {
        "$__rate_interval": f"{max(step + scrape_seconds, 4 * scrape_seconds):.0f}s",
        "$__range": f"{seconds}s",
        "$instance": instance,
        "$job": ".*",
    }.items():
        expression = expression.replace(name, value)
    now = time.time()
    when = {} if query.is_instant else {"start": now - seconds, "end": now, "step": step}
    form = urllib.parse.urlencode({"query": expression, **when}).encode()
    endpoint = "query" if query.is_instant else "query_range"
    with urllib.request.urlopen(f"{url}/api/v1/{endpoint}", form, timeout=60) as response:
        return json.load(response)["data"]["result"]
