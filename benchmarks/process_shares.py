"""Two programs' shares of GPU 0 beside `nvidia-smi pmon`, and the CPU of `jetgauge top` beside nvitop's.

    python benchmarks/process_shares.py VENV/bin/nvitop

The arguments are nvitop's command. Needs an NVIDIA card, nvidia-smi, CuPy and PyTorch, and takes about 55 s.
If top misses its target, a second one is started, and its CPU time is broken down by thread and by call.
"""

import fcntl
import json
import os
import pty
import re
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
import urllib.request
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

JETGAUGE = [sys.executable, "-m", "jetgauge"]
PMON_SAMPLES, WATCHED_SECONDS = 12, 18
ALLOWED_POINTS, TARGET_RATIO = 5, 0.5
WIDTH, HEIGHT = 140, 45
# Each works in its own part of every period, so that neither waits for the other.
PERIOD_SECONDS, PARTS = 0.13, {"cupy": (0.0, 0.2), "torch": (0.35, 0.85)}


def work(library):
    if library == "cupy":
        import cupy

        matrix = cupy.ones((3072, 3072), dtype=cupy.float32)
        wait = cupy.cuda.Device().synchronize
    else:
        import torch

        matrix = torch.ones((3072, 3072), device="cuda")
        wait = torch.cuda.synchronize
    (start, end), parent = PARTS[library], os.getppid()
    matrix @ matrix
    wait()
    print("ready", flush=True)
    while os.getppid() == parent:
        part = time.monotonic() / PERIOD_SECONDS % 1
        if start <= part < end:
            matrix @ matrix
            wait()
        else:
            time.sleep((start - part) % 1 * PERIOD_SECONDS)


@contextmanager
def running(command, **options):
    with psutil.Popen(command, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def on_a_terminal(command):
    """Yield the process, and all that it has drawn so far."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", HEIGHT, WIDTH, 0, 0))
    environment = {**os.environ, "TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
    environment.update(COLUMNS=str(WIDTH), LINES=str(HEIGHT))
    drawn = bytearray()

    def follow():
        with suppress(OSError):
            while chunk := os.read(ours, 1 << 16):
                drawn.extend(chunk)

    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with running(command, **streams, env=environment, start_new_session=True) as process:
        os.close(theirs)
        threading.Thread(target=follow, daemon=True).start()
        yield process, drawn


def cpu_seconds(process):
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def pmon_percents(output):
    """By pid, the mean of the column `sm`, in which a dash means no work."""
    lines = [line.lstrip("# ").split() for line in output.splitlines()]
    header = next((line for line in lines if "pid" in line and "sm" in line), ())
    percents = defaultdict(list)
    for row in (dict(zip(header, line)) for line in lines):
        if row.get("pid", "").isdecimal():
            percents[int(row["pid"])].append(float(row["sm"]) if row["sm"].isdecimal() else 0.0)
    return {pid: statistics.mean(values) for pid, values in percents.items()}


def compare_shares(url, programs):
    opener, seen = urllib.request.build_opener(urllib.request.ProxyHandler({})), defaultdict(list)
    before, began = {pid: cpu_seconds(each) for pid, (_, each) in programs.items()}, time.monotonic()
    command = ["nvidia-smi", "pmon", "-i", "0", "-s", "u", "-c", str(PMON_SAMPLES)]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as pmon:
        while pmon.poll() is None and time.monotonic() - began < PMON_SAMPLES + 6:
            time.sleep(0.5)
            with opener.open(f"{url}/reading", timeout=5) as response:
                for process in json.load(response).get("processes", ()):
                    seen[process["pid"]].append(process)
        output = pmon.stdout.read() if pmon.poll() is not None else "It did not end."
    seconds, theirs = time.monotonic() - began, pmon_percents(output)

    def ours(pid, key):
        values = [each[key] for each in seen[pid] if key in each]
        return 100 * statistics.mean(values) if values else float("nan")

    results = [sum(percent > ALLOWED_POINTS for percent in theirs.values()) == len(PARTS)]
    for pid in sorted({*theirs, *seen}):
        share, reference = ours(pid, "gpu_utilization_ratio"), theirs.get(pid, float("nan"))
        results.append(abs(share - reference) <= ALLOWED_POINTS)
        outcome = "pass" if results[-1] else "MISS"
        print(
            f"pid {pid}: GPU {share:.1f}%, and {reference:.1f}% by pmon; within {ALLOWED_POINTS}: {outcome}"
        )
        if pid in programs:  # in a container, the driver knows them by other ids
            library, process = programs[pid]
            cores, (start, end) = (cpu_seconds(process) - before[pid]) / seconds, PARTS[library]
            print(f"  {library} means to work {end - start:.0%} of the time.", end=" ")
            print(f"CPU {ours(pid, 'cpu_utilization_ratio'):.1f}%, and {100 * cores:.1f}% by psutil.")
    if not all(results):
        print(f"MISS. The programs are {list(programs)}. pmon printed:\n{output[:1500]}")
        print("NVML's own samples of the last 2 s:", nvml_samples())
    return all(results)


def nvml_samples():
    import pynvml

    pynvml.nvmlInit()
    now, handle = time.time(), pynvml.nvmlDeviceGetHandleByIndex(0)
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, int((now - 2) * 1e6))
    except pynvml.NVMLError as error:
        return error
    return [f"pid {s.pid} at {s.timeStamp / 1e6 - now:+.2f} s: {s.smUtil}%" for s in samples[:20]]


def compare_cost(views):
    if not all_alive(views):
        return False
    before = {name: cpu_seconds(process) for name, (process, _) in views.items()}
    time.sleep(WATCHED_SECONDS)
    if not all_alive(views):
        return False
    shares = {}
    for name, (process, drawn) in views.items():
        shares[name] = (cpu_seconds(process) - before[name]) / WATCHED_SECONDS
        mib = process.memory_info().rss / 2**20
        print(f"{name}: {shares[name]:.2%} of a core, {mib:.0f} MiB, {len(drawn) >> 10} KiB drawn")
    ratio = shares["top"] / shares["nvitop"]
    outcome = "pass" if ratio <= TARGET_RATIO else "MISS"
    print(f"top takes {ratio:.2f} of nvitop's CPU, target {TARGET_RATIO}: {outcome}")
    return ratio <= TARGET_RATIO


def profiled_top(report):
    """Run top, and write what it spent its CPU time on, once it has settled."""
    import pynvml

    from jetgauge.cli.main import main as jetgauge
    from jetgauge.sampling.sampler import Sampler
    from jetgauge.sources.kernel import KernelReader
    from jetgauge.views import top
    from jetgauge.views.top import board

    calls = defaultdict(list)

    def clock(owner, name):
        call = getattr(owner, name)

        def clocked(*arguments, **options):
            began = time.thread_time()
            try:
                return call(*arguments, **options)
            finally:
                calls[threading.current_thread(), name].append(time.thread_time() - began)

        setattr(owner, name, clocked)

    def by_thread():
        threads = threading.enumerate()
        return {each: time.clock_gettime(time.pthread_getcpuclockid(each.ident)) for each in threads}

    def watch():
        time.sleep(PMON_SAMPLES + 8)
        before, total, scale = by_thread(), time.process_time(), 1000 / WATCHED_SECONDS
        calls.clear()
        time.sleep(WATCHED_SECONDS)
        lines = [f"{(time.process_time() - total) * scale:5.2f} ms a second in all, with these clocks"]
        for thread, seconds in by_thread().items():
            lines.append(f"{(seconds - before.get(thread, 0)) * scale:5.2f} {thread.name}")
            own = [(sum(each), name, len(each)) for (by, name), each in calls.copy().items() if by is thread]
            lines += [f"  {cost * scale:5.2f} {name}, {n} calls" for cost, name, n in sorted(own)[::-1]]
        Path(report).write_text("\n".join(lines))
        os.kill(os.getpid(), signal.SIGTERM)

    for owner, names in {
        pynvml: [name for name in dir(pynvml) if name.startswith(("nvmlDeviceGet", "nvmlGpm"))],
        board.BoardView: ["tick", "_judge", "frame"],
        board: ["gauges_of"],
        top: ["_draw"],
        Sampler: ["latest"],
        KernelReader: ["read", "_discover"],
    }.items():
        for name in names:
            clock(owner, name)
    threading.Thread(target=watch, name="the profiler", daemon=True).start()
    jetgauge(["top"])


def break_down():
    with tempfile.NamedTemporaryFile("r") as report, on_a_terminal(
        [sys.executable, __file__, "--profile", report.name]
    ) as (process, drawn):
        process.wait(120)
        print(report.read() or drawn[-1500:].decode(errors="replace"))


def all_alive(views):
    ended = {name: drawn for name, (process, drawn) in views.items() if process.poll() is not None}
    for name, drawn in ended.items():
        words = re.sub(r"\x1b\[[\d;?]*\w", "", drawn[-1500:].decode(errors="replace"))
        print(f"MISS. {name} has ended, after:\n{words}")
    return not ended


def main(nvitop):
    with ExitStack() as stack:
        programs = {}
        for library in PARTS:
            command = [sys.executable, __file__, "--work", library]
            process = stack.enter_context(running(command, stdout=subprocess.PIPE, text=True))
            programs[process.pid] = library, process
        commands = {"top": [*JETGAUGE, "top"], "nvitop": nvitop}
        views = {name: stack.enter_context(on_a_terminal(command)) for name, command in commands.items()}
        serve = [*JETGAUGE, "serve", "--listen", "127.0.0.1:0"]
        with running(serve, stderr=subprocess.PIPE, text=True) as exporter:
            url = next(line for line in exporter.stderr if line.startswith("Serving")).split()[-1]
            for library, process in programs.values():
                if not process.stdout.readline():
                    sys.exit(f"The {library} program did not start.")
            time.sleep(8)  # until a whole window of the shares lies within the work
            agrees = compare_shares(url.rpartition("/")[0], programs)
        is_cheap = compare_cost(views)
        subprocess.run([*JETGAUGE, "top", "--once"], timeout=20)
        if not is_cheap:
            break_down()
    return 0 if agrees and is_cheap else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--work"]:
        work(sys.argv[2])
    elif sys.argv[1:2] == ["--profile"]:
        profiled_top(sys.argv[2])
    else:
        sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
