"""A real Prometheus on loopback: the first on the PATH."""

import json
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager

from support.processes import free_port, require, running, wait_for


def scraping(*targets, interval="1s", job="jetgauge"):
    """The configuration that scrapes these HOST:PORT targets."""
    return {
        "global": {"scrape_interval": interval},
        "scrape_configs": [{"job_name": job, "static_configs": [{"targets": list(targets)}]}],
    }


def backfill(folder, openmetrics):
    """Store timestamped OpenMetrics text where `prometheus(folder)` will find it."""
    source = folder / "backfill.txt"
    source.write_text(openmetrics)
    command = [require("promtool"), "tsdb", "create-blocks-from", "openmetrics", source, folder / "data"]
    subprocess.run(command, check=True, capture_output=True)


@contextmanager
def prometheus(folder, config=None, flags=()):
    """Yield the server's URL. Its data stays in `folder` from one start to the next."""
    (folder / "prometheus.yml").write_text(json.dumps(config or {}))
    address = f"127.0.0.1:{free_port()}"
    command = [
        require("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--storage.tsdb.retention.time=100y",
        f"--web.listen-address={address}",
        *flags,
    ]
    log = folder / "prometheus.log"
    with log.open("w") as output, running(command, stderr=output):
        wait_for(lambda: "ready to receive web requests" in log.read_text(), 60, "Prometheus to start")
        yield f"http://{address}"


@contextmanager
def victoria_metrics(folder, config=None):
    """Yield the URL of a VictoriaMetrics that scrapes as `config` says."""
    (folder / "scrape.yml").write_text(json.dumps(config or {}))
    address = f"127.0.0.1:{free_port()}"
    command = [
        require("victoria-metrics"),
        f"-promscrape.config={folder / 'scrape.yml'}",
        f"-storageDataPath={folder / 'victoria'}",
        "-retentionPeriod=50y",
        f"-httpListenAddr={address}",
    ]
    with (folder / "victoria.log").open("w") as output, running(command, stderr=output):
        wait_for(lambda: query(f"http://{address}", "vector(1)"), 60, "VictoriaMetrics to start")
        yield f"http://{address}"


def query(url, expression):
    """The `result` list of an instant query."""
    form = urllib.parse.urlencode({"query": expression}).encode()
    with urllib.request.urlopen(f"{url}/api/v1/query", form, timeout=30) as response:
        return json.load(response)["data"]["result"]
