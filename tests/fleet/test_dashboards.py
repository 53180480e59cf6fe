"""The dashboards' files, and the names that they and the rules use."""

import re
import subprocess
import sys

import pytest
import yaml

from jetgauge.model.metrics import LOAD_METRICS, METRICS
from support.fleet import DCGM_RULES, RULES, dashboard, panels, rules_in
from support.processes import REPOSITORY

NAMES = ["board", "fleet"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Grafana's SDK needs Python 3.11")
def test_the_json_is_what_the_source_builds(tmp_path):
    subprocess.run([sys.executable, REPOSITORY / "dashboards/source/build.py", tmp_path], check=True)
    for name in NAMES:
        committed = (REPOSITORY / f"dashboards/{name}.json").read_text()
        assert (tmp_path / f"{name}.json").read_text() == committed, "run python dashboards/source/build.py"


def test_only_declared_metrics_and_labels_are_queried():
    declared = {metric.name: {"job", "instance", *metric.labels} for metric in (*METRICS, *LOAD_METRICS)}
    expressions = [query.expression for name in NAMES for panel in panels(name) for query in panel]
    expressions += [rule["expr"] for rule in rules_in(RULES) + rules_in(DCGM_RULES)]
    selectors = re.findall(r"(jetgauge_\w+)(\{.*?\})?", " ".join(expressions))
    assert selectors
    for name, matchers in selectors:
        assert set(re.findall(r"(\w+)[=!]", matchers)) <= declared[name]


@pytest.mark.parametrize("name", NAMES)
def test_they_import_into_any_grafana(name):
    text = (REPOSITORY / f"dashboards/{name}.json").read_text()
    assert set(re.findall(r'"uid": "(.*)"', text)) == {"${datasource}", f"jetgauge-{name}"}
    assert "jetgauge:" not in " ".join(query.expression for panel in panels(name) for query in panel)
    variables = {variable["name"] for variable in dashboard(name)["templating"]["list"]}
    assert set(re.findall(r"\$\{?([a-z]\w*)", text)) == variables


@pytest.mark.parametrize("name", NAMES)
def test_panels_fit_the_grid_without_overlap(name):
    places = [panel["gridPos"] for panel in dashboard(name)["panels"]]
    cells = [(at["x"] + x, at["y"] + y) for at in places for x in range(at["w"]) for y in range(at["h"])]
    assert len(cells) == len(set(cells)) == 24 * (max(y for _, y in cells) + 1)


def test_provisioning_matches_compose():
    def read(path):
        return yaml.safe_load((REPOSITORY / path).read_text("utf-8"))

    grafana = read("compose.yaml")["services"]["grafana"]
    mounts = {volume["target"]: volume["source"] for volume in grafana["volumes"] if "target" in volume}
    provider = read("dashboards/provisioning/dashboards/jetgauge.yml")["providers"][0]
    assert mounts[provider["options"]["path"]] == "./dashboards"
    source = read("dashboards/provisioning/datasources/prometheus.yml")["datasources"][0]
    assert source["url"].lstrip("$") in grafana["environment"]
    assert source["jsonData"]["timeInterval"] == read("exporter/prometheus.yml")["global"]["scrape_interval"]


def test_the_guide_lists_every_alert_and_dcgm_name():
    listed = re.findall(r"^\| `(\w+)` \|", (REPOSITORY / "docs/fleet.md").read_text("utf-8"), re.MULTILINE)
    alerts = [rule["alert"] for rule in rules_in(RULES) if "alert" in rule]
    assert listed == alerts + [rule["record"] for rule in rules_in(DCGM_RULES)]
