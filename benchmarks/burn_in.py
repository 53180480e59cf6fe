"""What 200 boards add to a burn-in of one, through the command line, on stand-in engines.

Usage: python benchmarks/burn_in.py [--boards N] [--ssh]

Each engine answers the Docker API on a socket of its own, and plays back what a real job on the simulated
board wrote, at the same pace. Its result is stretched to ten minutes of rows, as many as `accept` gives.
With --ssh, as root, they are behind a real sshd on loopback, and this machine also does every board's half of
the logins.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import resource
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import msgspec
import numpy as np

from jetgauge.loadgen.profile import Order, read_profile
from jetgauge.runs import job, saved
from support.processes import JETGAUGE, jetgauge, wait_for
from support.ssh import Keys

MOST_ADDED_SECONDS = 30
SECONDS, ROWS = 10, 600
ANSWERS = {"version": {"ApiVersion": "1.41"}, "containers/json": []}


def recorded_job():
    """The lines of its load, each with the time since the one before."""
    order = msgspec.json.encode(Order(*read_profile("accept"), SECONDS, demo=True))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*JETGAUGE, "load", "--as-job"], **pipes) as process:
        process.stdin.write(order + b"\n" + job.GO)
        process.stdin.flush()
        times, lines = zip(
            *((time.monotonic(), line) for line in process.stdout if b'"ready"' in line or b"Result" in line)
        )
    run = saved.unpacked(bytes(msgspec.json.decode(lines[-1], type=job.Result).run))
    trace = run.trace
    trace.series = {each: np.resize(values, ROWS) for each, values in trace.series.items()}
    trace.times, trace.lengths = np.arange(float(ROWS)), np.ones(ROWS)
    result = msgspec.json.encode(job.Result(msgspec.Raw(saved.packed(run)))) + b"\n"
    return list(zip(np.diff(times), [*lines[1:-1], result]))


async def play(lines, reader, writer):
    def say(line):
        writer.write(struct.pack(">BxxxL", 1, len(line)) + line)

    writer.write(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
    await reader.readline()
    go = asyncio.ensure_future(reader.readuntil(job.GO))
    while not go.done():
        say(msgspec.json.encode(job.Status(ready=True)) + b"\n")
        await asyncio.wait([go], timeout=job.STATUS_SECONDS)
    for seconds, line in lines:
        await asyncio.sleep(seconds)
        say(line)
    await reader.read()


def serve(sockets, lines):
    async def answer(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                await reader.readexactly(int((head.partition("content-length:")[2].split() or [0])[0]))
                if "/attach" in head:
                    await play(lines, reader, writer)
                    break
                path = head.split()[1].partition("?")[0]
                body = json.dumps(
                    next((ANSWERS[end] for end in ANSWERS if path.endswith(end)), {"Id": "job"})
                )
                writer.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        writer.close()

    async def listen():
        for path in sockets:
            await asyncio.start_unix_server(answer, path, backlog=1000)
        await asyncio.Event().wait()

    asyncio.run(listen())


def burn_in(addresses, folder, environment):
    """Its seconds, and those of CPU."""
    hosts, runs = folder / "hosts", folder / f"runs-{len(addresses)}"
    hosts.write_text("\n".join(addresses))
    options = ["--demo", "--duration", SECONDS, "--hosts", hosts, "--output", runs]
    started, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = jetgauge("load", "accept", *options, env=environment, timeout=600)
    seconds = time.perf_counter() - started
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    assert len(list(runs.iterdir())) == 3 * len(addresses)
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--boards", type=int, default=200)
    parser.add_argument("--ssh", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["JETGAUGE_DEMO_ROOT"] = f"{folder}/board"
        sockets = [f"{folder}/board-{number}.sock" for number in range(options.boards)]
        engines = multiprocessing.Process(target=serve, args=(sockets, recorded_job()), daemon=True)
        engines.start()
        wait_for(Path(sockets[-1]).exists)
        addresses, environment = [f"unix://{path}" for path in sockets], dict(os.environ)
        if options.ssh:
            keys = Keys(folder)
            port = stack.enter_context(keys.sshd(addresses[0], "MaxStartups 1000"))
            keys.config.write_text(f"HostName 127.0.0.1\nPort {port}\n")
            addresses = [f"board-{number}" for number in range(options.boards)]
            environment.update(keys.environment)
        one, many = (burn_in(each, folder, environment) for each in (addresses[:1], addresses))
    added = many[0] - one[0]
    print(f"1 board: {one[0]:.1f} s, with {one[1]:.1f} s of CPU")
    print(f"{options.boards} boards: {many[0]:.1f} s, with {many[1]:.1f} s of CPU on {os.cpu_count()} cores")
    verdict = "pass" if added <= MOST_ADDED_SECONDS else "MISS"
    print(f"{added:.1f} s more; target: at most {MOST_ADDED_SECONDS} s: {verdict}")
    sys.exit(added > MOST_ADDED_SECONDS)


if __name__ == "__main__":
    main()
