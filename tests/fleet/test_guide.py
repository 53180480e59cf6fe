"""The files of docs/fleet.md, run as they are but for their addresses."""

import base64
import json
import os
import shutil
import ssl
import subprocess
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager

import kubernetes_validate
import pytest
import yaml

from support import boards
from support.boards import build
from support.certificates import self_signed
from support.compose import configuration, host_mounts
from support.exporter import serving
from support.processes import JETGAUGE, REPOSITORY, free_port, require, running, wait_for
from support.prometheus import query

pytestmark = pytest.mark.once

PASSWORD = "only for this test"
PASSWORD_HASH = "$2b$04$4.IExso87eiKuOLyIIYpGO/fwUSfVh2qmi9t5FPgiSRGsCzwyOoRa"
EVERY_SECOND = {"scrape_interval: 15s": "scrape_interval: 1s"}


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """A copy of exporter/fleet, with its secrets filled in."""
    monkeypatch.setenv("JETGAUGE_DEMO_ROOT", str(tmp_path / "demo"))
    shutil.copytree(REPOSITORY / "exporter", tmp_path / "exporter", ignore=shutil.ignore_patterns("secrets"))
    secrets = tmp_path / "exporter/fleet/secrets"
    secrets.mkdir()
    certificate, key = self_signed(secrets)
    for name, source in {"ca.pem": certificate, "prometheus.pem": certificate, "prometheus.key": key}.items():
        shutil.copy(source, secrets / name)
    (secrets / "token").write_text("a-token-for-this-test\n")
    (secrets / "password").write_text(PASSWORD + "\n")
    return secrets.parent


def edit(path, replacements):
    text = path.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)


def address(exporter):
    return exporter.url.partition("://")[2]


@contextmanager
def started(config, *flags, port=None, **options):
    """Prometheus on a configuration file, whose relative paths must work from any folder."""
    listen = f"127.0.0.1:{port or free_port()}"
    storage = "agent" if any("agent" in flag for flag in flags) else "tsdb"
    command = [
        require("prometheus"),
        f"--config.file={config}",
        f"--storage.{storage}.path={config}.data",
        f"--web.listen-address={listen}",
    ]
    with running([*command, *flags], **options):
        yield f"http://{listen}"


@pytest.mark.parametrize("name", ["prometheus.yml", "prometheus-tls.yml", "--agent agent.yml"])
def test_promtool_accepts_the_configuration(fleet, name):
    subprocess.run([require("promtool"), "check", "config", *name.split()], cwd=fleet, check=True)


def test_boards_are_found_by_file_and_their_loads_share_their_names(fleet):
    port = free_port()
    load = [*JETGAUGE, "load", "low", "--demo", "--duration", "5m", "--listen", f"127.0.0.1:{port}"]
    edit(fleet / "prometheus.yml", {**EVERY_SECOND, "$1:9811": f"$1:{port}"})
    with serving("--demo") as exporter, running(load):
        here = address(exporter)
        edit(fleet / "boards.yml", {"jetson-01:9810, jetson-02:9810": here, "192.0.2.30:9810": here})
        with started(fleet / "prometheus.yml") as url:
            both = "jetgauge_board_info and on (instance) jetgauge_load_phase_info"
            wait_for(lambda: len(query(url, both)) == 2, 60, "the boards and their loads")
            found = {one["metric"]["instance"]: one["metric"].get("room") for one in query(url, both)}
            assert found == {here: "lab", "rover": None}


def test_a_board_is_scraped_over_tls_with_a_token(fleet):
    secrets = fleet / "secrets"
    security = ["--tls-cert", secrets / "certificate.pem", "--tls-key", secrets / "key.pem"]
    with serving("--demo", *security, "--bearer-token-file", secrets / "token") as exporter:
        (fleet / "boards.yml").write_text(json.dumps([{"targets": [address(exporter)]}]))
        edit(fleet / "prometheus-tls.yml", EVERY_SECOND)
        with started(fleet / "prometheus-tls.yml") as url:
            wait_for(lambda: query(url, "jetgauge_board_info"), 60, "a scrape")
        (secrets / "token").write_text("another")  # Prometheus 3 reads it only as it starts
        with started(fleet / "prometheus-tls.yml") as url:
            wait_for(lambda: query(url, "up == 0"), 60, "a refusal")


def test_a_board_behind_nat_pushes_under_its_own_name_and_catches_up_after_an_outage(fleet):
    port, agent_port = free_port(), free_port()
    (fleet / "boards.yml").write_text("[]")
    edit(fleet / "receiver.yml", {"BCRYPT-HASH": PASSWORD_HASH})

    def received(expression):
        request = urllib.request.Request(
            f"https://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': expression})}",
            headers={"Authorization": "Basic " + base64.b64encode(f"boards:{PASSWORD}".encode()).decode()},
        )
        trust = ssl.create_default_context(cafile=fleet / "secrets/ca.pem")
        with urllib.request.urlopen(request, context=trust, timeout=30) as response:
            return json.load(response)["data"]["result"]

    def scraped_several_times():
        with urllib.request.urlopen(f"http://127.0.0.1:{agent_port}/metrics", timeout=30) as response:
            counts = [
                line for line in response if line.startswith(b"prometheus_agent_samples_appended_total")
            ]
        return counts and float(counts[0].split()[1]) > 400

    is_version_2 = b"version 2." in subprocess.check_output([require("prometheus"), "--version"])
    agent = ["--enable-feature=agent,expand-external-labels" if is_version_2 else "--agent"]
    receiver = ["--web.enable-remote-write-receiver", f"--web.config.file={fleet / 'receiver.yml'}"]
    with serving("--root", boards.build("orin-nano", fleet / "board")) as exporter:
        assert any(name.startswith("process_") for name in exporter.metrics())
        addresses = {
            "[127.0.0.1:9810]": f"[{address(exporter)}]",
            "127.0.0.1:9811": f"127.0.0.1:{free_port()}",
            "prometheus.example.org:9090": f"127.0.0.1:{port}",
        }
        edit(fleet / "agent.yml", {**EVERY_SECOND, **addresses})
        environment = {**os.environ, "BOARD": "rover"}
        with started(
            fleet / "agent.yml",
            *agent,
            "--storage.remote.flush-deadline=1s",
            port=agent_port,
            env=environment,
        ):
            wait_for(scraped_several_times, 60, "the agent to scrape")
            outage_ends = time.time()
            with started(fleet / "prometheus.yml", *receiver, port=port):
                [series] = wait_for(lambda: received("jetgauge_gpu_utilization_ratio[10m]"), 60, "a push")
                assert not received('{__name__=~"jetgauge_(process|container)_.*"}[10m]')
    assert series["metric"] == {
        "__name__": "jetgauge_gpu_utilization_ratio",
        "job": "jetgauge",
        "instance": "rover",
        "gpu": "0",
    }
    assert series["values"][0][0] < outage_ends


def test_the_receiver_has_no_default_password(fleet):
    check = [require("promtool"), "check", "web-config", fleet / "receiver.yml"]
    assert subprocess.run(check, capture_output=True).returncode != 0
    edit(fleet / "receiver.yml", {"BCRYPT-HASH": PASSWORD_HASH})
    subprocess.run(check, check=True)


def manifests():
    return list(yaml.safe_load_all((REPOSITORY / "exporter/fleet/daemonset.yaml").read_text()))


def test_the_daemonset_fits_kubernetes_schema():
    for manifest in manifests():
        assert kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_the_daemonset_has_no_more_than_the_compose_service():
    composed = host_mounts(configuration(), "exporter")
    pod = manifests()[1]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    paths = {volume["name"]: volume["hostPath"] for volume in pod["volumes"]}
    mounts = {(paths[mount["name"]]["path"], mount["mountPath"]) for mount in container["volumeMounts"]}
    assert mounts == {(path, mount["target"]) for path, mount in composed.items()}
    assert all(mount["readOnly"] for mount in container["volumeMounts"])
    assert {path["type"] for path in paths.values()} == {"Directory", "File"}
    security = container["securityContext"]
    assert security["capabilities"] == {"drop": ["ALL"]}
    assert security["readOnlyRootFilesystem"]
    assert not any([security["privileged"], security["allowPrivilegeEscalation"], pod.get("hostPID")])
    assert pod["automountServiceAccountToken"] is False


def test_the_pods_command_runs_and_is_scraped_under_its_nodes_name(fleet, tmp_path):
    """With no cluster, a static target carries the labels that Kubernetes' discovery gives."""
    template = manifests()[1]["spec"]["template"]
    [container] = template["spec"]["containers"]
    here = {"/host": build("orin-nano", tmp_path), "0.0.0.0:9810": "127.0.0.1:0"}
    with serving(*(here.get(word, word) for word in container["args"][1:])) as exporter:
        labels = {
            "__meta_kubernetes_pod_label_app_kubernetes_io_name": template["metadata"]["labels"][
                "app.kubernetes.io/name"
            ],
            "__meta_kubernetes_pod_container_port_name": container["ports"][0]["name"],
            "__meta_kubernetes_pod_node_name": "node-7",
        }
        path = fleet / "prometheus-kubernetes.yml"
        edit(path, EVERY_SECOND)
        config = yaml.safe_load(path.read_text())
        [job] = config["scrape_configs"]
        assert job.pop("kubernetes_sd_configs")[0]["namespaces"]["names"] == [
            manifests()[0]["metadata"]["name"]
        ]
        job["static_configs"] = [{"targets": [address(exporter)], "labels": labels}]
        path.write_text(json.dumps(config))
        with started(path) as url:
            wait_for(lambda: query(url, 'jetgauge_board_info{instance="node-7"}'), 60, "a scrape")
