"""The exporter's cost, beside the jtop service plus jetson-stats-node-exporter, on one synthetic AGX Orin.

    python benchmarks/exporter.py --peer VENV

VENV is a virtual environment with jetson-stats-node-exporter 0.1.3; without it, only our side is measured.
The jtop services are the tests' (see tests/support/jtop.py). The run takes about a quarter of an hour,
since memory is measured once the live page's ten minutes of history are full; --no-wait leaves that out.
"""

import argparse
import http.client
import itertools
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from jetgauge.exporter.history import KEPT_SECONDS

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.boards import build, gpu_folder, put
from support.boards.bursts import driving, irregular, paced
from support.exporter import get, page_state, serving
from support.jtop import jtop_service
from support.processes import free_port, running, wait_for

BOARD = "agx-orin"
MIB = 2**20
PROMETHEUS_HEADERS = {
    "Accept": "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5,*/*;q=0.1",
    "Accept-Encoding": "gzip",
    "User-Agent": "Prometheus/2.42.0",
    "X-Prometheus-Scrape-Timeout-Seconds": "1",
}
# The peer has no setting for its address, and would listen on every interface.
PEER = """
import functools, sys, jetson_stats_node_exporter.__main__ as peer
peer.start_http_server = functools.partial(peer.start_http_server, addr="127.0.0.1")
peer.start_exporter(int(sys.argv[1]))
"""


class Side:
    """An exporter, with every process that it needs."""

    def __init__(self, url, *pids):
        self.url = url
        roots = [psutil.Process(pid) for pid in pids]
        family = [member for root in roots for member in (root, *root.children(recursive=True))]
        self.processes = [process for process in family if "swapon" not in process.name()]
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=10)

    def close(self):
        self._connection.close()

    def scrape(self):
        self._connection.request("GET", "/metrics", headers=PROMETHEUS_HEADERS)
        response = self._connection.getresponse()
        assert response.status == 200
        response.read()

    def series(self):
        return sum(not line.startswith(b"#") for line in get(f"{self.url}/metrics").body.splitlines())

    def cpu_seconds(self):
        """From each process's CPU clock, which is exact, and its ended children's ticks."""
        return sum(
            time.clock_gettime(~process.pid << 3 | 2) + sum(process.cpu_times()[2:4])
            for process in self.processes
        )

    def pss_mib(self):
        return sum(process.memory_full_info().pss for process in self.processes) / MIB


@contextmanager
def repeating(seconds, action):
    """Call `action` with 1, 2, 3 and so on, in the background."""
    stop = threading.Event()

    def repeat():
        for step in itertools.count(1):
            if stop.wait(seconds):
                return
            action(step)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def overwrite(path, text):
    with path.open("r+") as file:  # in place, since jtop sees it through a mount
        file.write(text)


def in_motion(tree, *, churn=False):
    """Keep the cores' counters moving and, with `churn`, replace the GPU's users all the time."""

    def move(step):
        ticks = [f"cpu{n} {10**6 + step * (n + 3)} 0 500 {10**7 + step * (22 - n)} 9 9 9" for n in range(12)]
        overwrite(tree / "proc/stat", "\n".join(["cpu  9000 0 4500 72000 900 90 90", *ticks, "intr 1\n"]))
        if churn:
            pids = range(step * 30, step * 30 + 30)
            rows = "".join(f"user  job{pid} {pid} {pid % 977 + 1}K\n" for pid in pids)
            put(tree, "/sys/kernel/debug/nvmap/iovmm/clients", f"{rows}total  50000K\n")
            for pid in pids:
                put(tree, f"/proc/{pid}/cgroup", f"0::/docker/{f'{pid:016x}'[::-1] * 4}")

    return repeating(0.25, move)


@contextmanager
def ours(tree, source, *other_pids):
    with serving("--source", source, "--root", tree) as exporter:
        wait_for(lambda: "cpu_utilization_ratio{cpu=0}" in exporter.metrics(), what="our figures")
        with closing(Side(exporter.url, exporter.process.pid, *other_pids)) as side:
            yield side


@contextmanager
def theirs(tree, environment):
    with jtop_service(tree, "4.3") as service:
        port = free_port()
        command = service.inside(environment / "bin/python", "-c", PEER, port)
        with running(command, cwd=tree, stdout=subprocess.DEVNULL) as peer:
            url = f"http://127.0.0.1:{port}"
            wait_for(lambda: b"temperature" in get(f"{url}/metrics").body, what="the peer's figures")
            with closing(Side(url, peer.pid, service.process.pid)) as side:
                yield side


def percent_of_a_core(sides, seconds):
    """Each side's CPU use over the same time, while it is scraped once a second."""
    for side in sides:
        side.scrape()
    before, started = [side.cpu_seconds() for side in sides], time.monotonic()
    for _ in range(seconds):
        for side in sides:
            time.sleep(1 / len(sides))
            side.scrape()
    elapsed = time.monotonic() - started
    return [100 * (side.cpu_seconds() - spent) / elapsed for side, spent in zip(sides, before)]


def milliseconds_per_scrape(side, scrapes=2000):
    before = side.cpu_seconds()
    for _ in range(scrapes):
        side.scrape()
    return 1000 * (side.cpu_seconds() - before) / scrapes


def judge(name, figure, target, detail=""):
    print(f"{name:44}{figure:8.3f}  target {target:<6.3g}{'pass' if figure <= target else 'MISS'}  {detail}")
    return figure <= target


def look_at_the_page(side, seconds):
    """Print what viewers cost, and return when the process that served them has ended."""
    started = time.monotonic()
    page_state(f"{side.url}/history")
    print(f"The page's first figures: {time.monotonic() - started:.2f} s")
    with closing(Side(side.url, side.processes[0].pid)) as watched:
        for viewers in (1, 30):
            before, started = watched.cpu_seconds(), time.monotonic()
            for _ in range(viewers * seconds):
                time.sleep(1 / viewers)
                page_state(f"{side.url}/gauges")
            percent = 100 * (watched.cpu_seconds() - before) / (time.monotonic() - started)
            print(f"With {viewers} looking: {percent:.2f} % of a core, {watched.pss_mib():.1f} MiB")
    started = time.monotonic()
    rows = get(f"{side.url}/GPUMetrics.csv?columns=all").body.count(b"\n") - 1
    print(f"A download of {rows} rows: {time.monotonic() - started:.3f} s")
    wait_for(lambda: not side.processes[0].children(), 60, "the page's process to end")


def compare(tree, peer, seconds, history_seconds):
    with ExitStack() as stack:
        sides = [stack.enter_context(ours(tree, "kernel"))]
        full_at = time.monotonic() + history_seconds
        if peer:
            sides.append(stack.enter_context(theirs(tree, peer.resolve())))
        print("Series, ours first:", *(side.series() for side in sides))
        steady = percent_of_a_core(sides, seconds // 2)
        with driving(BOARD, {tree: paced(30, 0.6, seconds + 30)}):
            framed = percent_of_a_core(sides, seconds)
        with driving(BOARD, {tree: irregular(0, seconds + 30, longest_pause_seconds=1)}):
            bursty = percent_of_a_core(sides, seconds // 2)
        put(tree, f"{gpu_folder(BOARD)}/load", 500)
        percent_of_a_core(sides, max(round(full_at - time.monotonic()), 1))
        unwatched = [side.pss_mib() for side in sides]
        look_at_the_page(sides[0], seconds // 4)
        rows = [
            ("CPU, 30 fps and 60% busy", "% of a core", 1 / 3, framed),
            ("CPU, bursts", "% of a core", 1 / 3, bursty),
            ("CPU, a steady load", "% of a core", 1 / 3, steady),
            ("Memory (PSS)", "MiB", 1 / 2, unwatched),
            ("Memory after viewers left", "MiB", 1 / 2, [side.pss_mib() for side in sides]),
            ("CPU a scrape, back to back", "ms", 1 / 10, [milliseconds_per_scrape(side) for side in sides]),
        ]
    results = []
    for name, unit, target, (our, *their) in rows:
        if their:
            detail = f"{our:.3g} against {their[0]:.3g} {unit}"
            results.append(judge(f"{name}, ours / theirs", our / their[0], target, detail))
        else:
            print(f"{name}: {our:.3g} {unit}")
    return results


def report_other_sources(tree, seconds):
    with ours(tree, "auto") as side:
        (percent,) = percent_of_a_core([side], seconds)
        print(f"--source auto, with no jtop: {percent:.2f} %, {side.pss_mib():.1f} MiB")
    with jtop_service(tree) as service, ours(tree, "jtop", service.process.pid) as side:
        alone = side.processes[0].cpu_times()
        (percent,) = percent_of_a_core([side], seconds)
        own = 100 * (sum(side.processes[0].cpu_times()[:2]) - sum(alone[:2])) / seconds
        print(
            f"--source jtop, with its service: {percent:.2f} % (ours {own:.2f} %), {side.pss_mib():.1f} MiB"
        )


def jtop_faults(tree):
    def seconds_until(status):
        started = time.monotonic()
        wait_for(lambda: exporter.health() == status)
        return time.monotonic() - started

    results = []
    with jtop_service(tree) as service, serving("--source", "jtop", "--root", tree) as exporter:
        seconds_until(200)
        for fault, cure in ((service.kill, service.start), (service.hang, service.resume)):
            fault()
            results.append(
                judge(f"Seconds to drop jtop's values after a {fault.__name__}", seconds_until(503), 5)
            )
            time.sleep(3)
            cure()
            results.append(judge("Seconds to regain them after the cure", seconds_until(200), 10))
    return results


def first_data(tree):
    def seconds():
        started = time.monotonic()
        with serving("--root", tree) as exporter:
            assert exporter.metrics()["gpu_utilization_ratio{gpu=0}"]
            return time.monotonic() - started

    return [
        judge("Seconds to the first data, median of 7", statistics.median(seconds() for _ in range(7)), 0.5)
    ]


def scrape_in_a_crowd(side):
    address = urlsplit(side.url)
    with ExitStack() as stack:
        for number in range(500):  # all arrive just before the scrape, and 100 of them stall in a request
            client = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            client.sendall(b"" if number % 5 else b"GET /metr")
        side.close()
        started = time.monotonic()
        side.scrape()
        return time.monotonic() - started


def endurance(tree, scrapes):
    def state():
        files = min(open_files() for _ in range(12))  # a rediscovery holds some for up to 10 s
        return side.processes[0].memory_info().rss / MIB, files

    def open_files():
        percent_of_a_core([side], 1)
        return side.processes[0].num_fds()

    with in_motion(tree, churn=True), ours(tree, "kernel") as side:
        rss, files = state()
        waits = []
        for number in range(scrapes):
            if number % 50 == 0:
                side.close()
            started = time.monotonic()
            side.scrape()
            waits.append(time.monotonic() - started)
        rss_after, files_after = state()
        crowded = scrape_in_a_crowd(side)
    return [
        judge(f"MiB gained over {scrapes:,} scrapes, with churn", rss_after - rss, 1, f"from {rss:.1f} RSS"),
        judge("Open files gained", files_after - files, 0, f"from {files}"),
        judge("Seconds for the slowest scrape", max(waits), 0.1, f"median {statistics.median(waits):.5f}"),
        judge("Seconds for a scrape among 500 idle clients", crowded, 0.1),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peer", type=Path, metavar="VENV")
    parser.add_argument("--seconds", type=int, default=40, help="how long the CPU use is measured")
    parser.add_argument("--scrapes", type=int, default=100_000)
    parser.add_argument("--cost-only", action="store_true", help="stop after the comparison")
    parser.add_argument("--no-wait", action="store_true", help="do not wait for the history to be full")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}")
    with tempfile.TemporaryDirectory() as folder:
        tree = build(BOARD, Path(folder))
        with in_motion(tree):
            results = compare(tree, options.peer, options.seconds, 0 if options.no_wait else KEPT_SECONDS)
            if options.cost_only:
                return 0 if all(results) else 1
            report_other_sources(tree, options.seconds // 2)
        results += jtop_faults(tree) + first_data(tree) + endurance(tree, options.scrapes)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
