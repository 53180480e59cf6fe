"""Who learns which programs use the GPU."""

import json
import os
import socket
import subprocess
import sys

import pytest

from jetgauge.exporter import routes, totals_only
from jetgauge.model.reading import Process, Reading
from support import boards
from support.exporter import get, parse_metrics, serving
from support.processes import JETGAUGE, missing, require

PATHS = [*routes(Reading), "/", "/GPUMetrics.csv?columns=all", "/gauges", "/history"]
NAMING = {"/metrics", "/reading", "/gauges", "/history"}
PRIVATE = ["my model.py", "Xorg", "c0ffee123456"]
ELSEWHERE = "192.0.2.7"
CLIENT = """
import http.client, json, sys, time
address, source, headers, *paths = sys.argv[1:]
def body(path):
    connection = http.client.HTTPConnection(address, timeout=10, source_address=(source, 0))
    connection.request("GET", path, headers=json.loads(headers))
    response = connection.getresponse()
    if response.status == 503:  # the page's figures are not ready
        time.sleep(0.1)
        return body(path)
    assert response.status == 200
    return response.read().decode()
print(json.dumps({path: body(path) for path in paths}))
"""


@pytest.fixture
def tree(tmp_path):
    return boards.build("orin-nano", tmp_path)


def in_its_own_network():
    """There the exporter listens on loopback as ever, and a client can have an address that is not."""
    if os.geteuid() != 0:
        missing("a network namespace needs root")
    ip = require("ip")
    setup = f'{ip} link set lo up && {ip} address add {ELSEWHERE}/32 dev lo && exec "$@"'
    return [require("unshare"), "--net", "sh", "-c", setup, "sh", *JETGAUGE]


def answers(exporter, source, headers=None):
    client = [sys.executable, "-c", CLIENT, exporter.url.partition("://")[2], source]
    inside = [require("nsenter"), "--net", f"--target={exporter.process.pid}"]
    return json.loads(subprocess.check_output([*inside, *client, json.dumps(headers or {}), *PATHS]))


def naming_programs(bodies):
    return {path for path, body in bodies.items() if any(word in body for word in PRIVATE)}


def test_a_client_on_the_network_gets_totals_only(tree):
    with serving("--root", tree, program=in_its_own_network()) as exporter:
        for _ in range(2):  # neither gets the page that was rendered for the other
            local, stranger = answers(exporter, "127.0.0.1"), answers(exporter, ELSEWHERE)
            assert naming_programs(local) == NAMING
            assert not naming_programs(stranger)
    ours, theirs = parse_metrics(local["/metrics"]), parse_metrics(stranger["/metrics"])
    withheld = {name.partition("{")[0] for name in ours.keys() - theirs.keys()}
    assert withheld == {"process_gpu_memory_bytes", "container_gpu_memory_bytes"}
    assert theirs["gpu_memory_used_bytes{gpu=0}"] == ours["gpu_memory_used_bytes{gpu=0}"] > 0
    assert json.loads(local["/reading"]).keys() - json.loads(stranger["/reading"]).keys() == {"processes"}
    assert "The list is private" in json.loads(stranger["/gauges"])["processes"]["note"]


@pytest.mark.parametrize("options", [["--share-processes"], ["--bearer-token-file", "token"]])
def test_the_owner_can_show_them_to_all_or_to_the_holders_of_a_token(tree, tmp_path, options):
    (tmp_path / "token").write_text("s3cret")
    with serving("--root", tree, *options, program=in_its_own_network()) as exporter:
        bodies = answers(exporter, ELSEWHERE, {"Authorization": "Bearer s3cret"})
    assert naming_programs(bodies) == NAMING


@pytest.mark.parametrize(("setting", "shown"), [("", False), ("false", False), ("true", True)])
def test_a_proxy_on_the_board_does_not_make_its_clients_local(tree, setting, shown):
    with serving("--root", tree, env={**os.environ, "JETGAUGE_SHARE_PROCESSES": setting}) as exporter:
        exporter.state()
        for header in (
            {"X-Forwarded-For": ELSEWHERE},
            {"forwarded": f"for={ELSEWHERE}"},
            {"Host": "orin.example"},
        ):
            bodies = {path: get(exporter.url + path, header).body.decode() for path in PATHS}
            assert bool(naming_programs(bodies)) == shown


def test_nginx_as_it_comes_is_no_local_client(tree):
    with serving("--root", tree) as exporter:
        place = exporter.url.partition("://")[2]
        for version, shown in ("1.1", True), ("1.0", False):
            with socket.create_connection(("127.0.0.1", int(place.partition(":")[2]))) as line:
                line.sendall(
                    f"GET /reading HTTP/{version}\r\nHost: {place}\r\nConnection: close\r\n\r\n".encode()
                )
                assert bool(naming_programs({"/reading": line.makefile().read()})) == shown


def test_a_reading_is_reduced_once_and_left_whole_for_the_others():
    readings = [Reading(time=1, processes=[Process(7, "python3", "0", 1024)])]
    reduced = totals_only(lambda: readings[-1])
    assert reduced() is reduced()
    assert (reduced(), len(readings[0].processes)) == (Reading(time=1, processes_withheld=True), 1)
    readings.append(Reading(time=2))
    assert reduced().time == 2
