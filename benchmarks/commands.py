"""Every command and the Python API, on a small input and on large ones of awkward shapes.

    python benchmarks/commands.py [WORD...]

With words, only the cases whose names hold one. Where a case is meant to last, that time is taken off.
`export` has export.py, `serve` has exporter.py, and `jobs` has containers.py.
"""

import gzip
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import logs
from support.boards import build, gpu_folder, put

JETGAUGE = str(Path(sys.executable).with_name("jetgauge"))
PHASES = """
import jetgauge
with jetgauge.measure(demo=True) as run:
    for number in range({phases}):
        with run.phase(f"step {{number % {names}}}") as phase:
            phase.count(items=1)
str(run)
"""


def write(name, lines):
    with (gzip.open if name.endswith(".gz") else open)(name, "wt") as file:
        file.writelines(f"{line}\n" for line in lines)


def make_inputs():
    chance = random.Random(1)

    def tegrastats(seconds):
        """The load changes every few seconds, and no two rows are alike."""
        for second in seconds:
            load = (0, 40, 99)[second // 7 % 3] and (0, 40, 90)[second // 7 % 3] + chance.randrange(10)
            yield logs.tegrastats_line(
                second=second, load=load, emc=chance.randrange(90), mw=chance.randrange(4000, 25000)
            )

    write("minute.log", tegrastats(range(60)))
    write("day.log", tegrastats(range(86_400)))
    write("day.log.gz", tegrastats(range(86_400)))
    write("runs.log", tegrastats(run * 7200 + second for run in range(500) for second in range(60)))
    write("gaps.log", tegrastats(run * 100 + second for run in range(5000) for second in range(17)))
    rows = (logs.nvidia_smi_line(n, gpu, chance.randrange(101)) for n in range(3600) for gpu in range(64))
    write("gpus.csv", [logs.NVIDIA_SMI_HEADER, *rows])
    others = "".join(f",sensor{number}" for number in range(990)), ",12.5" * 990
    write("wide.csv", [logs.OWN_HEADER + others[0], *(logs.own_line(n) + others[1] for n in range(20_000))])
    Path("class").mkdir()
    for number in range(2000):
        write(f"class/{number}.log", tegrastats(range(60)))
    write("phases.toml", ['[[phase]]\nworkload = "fma"\nduration = 0.1'] * 100)
    write("long.toml", ['[[phase]]\nworkload = "fma"\nduration = 1'] * 5000)
    write("chatter.txt", (f"frame {number}: 3 objects in 12.5 ms" for number in range(2_000_000)))
    subprocess.run([JETGAUGE, "analyze", "day.log", "-o", "saved.csv"], check=True, capture_output=True)
    shutil.move(build("agx-orin", Path("trees").absolute()), "board")
    put(Path("board"), f"{gpu_folder('agx-orin')}/load", "0")


def cases():
    """By name, each command and the seconds that it is meant to last."""
    values = ",".join(map(str, range(20)))
    commands = {
        "analyze, a minute": ("analyze minute.log", 0),
        "analyze, a minute, report": ("analyze minute.log --report r.html", 0),
        "analyze, a restless day": ("analyze day.log", 0),
        "analyze, the same gzipped": ("analyze day.log.gz", 0),
        "analyze, the same saved, report": ("analyze saved.csv --report r.html", 0),
        "analyze, two such days, report": ("analyze day.log saved.csv --report r.html", 0),
        "analyze, 5,000 gaps, output": ("analyze gaps.log -o out.csv", 0),
        "analyze, 500 runs in a log": ("analyze runs.log --json", 0),
        "analyze, 64 GPUs for an hour": ("analyze gpus.csv", 0),
        "analyze, 64 GPUs, output": ("analyze gpus.csv -o out.csv", 0),
        "analyze, 64 GPUs, report": ("analyze gpus.csv --report r.html", 0),
        "analyze, 995 columns": ("analyze wide.csv", 0),
        "analyze, 2,000 logs, report": ("analyze class --report r.html", 0),
        "record, an empty command": ("record --root board -- true", 0),
        "record, 2 million lines": ("record --root board -- cat chatter.txt", 0),
        "record, the same counted": (
            r"record --root board --count objects=(\d+).objects -- cat chatter.txt",
            0,
        ),
        "record, 10 s at 0.1 s, report": (
            "record --root board --duration 10 --interval 0.1 --report r.html",
            10,
        ),
        "compare, 2 runs": ("compare --root board --runs 2 --warmup 0 -- sleep 0.3", 0.6),
        "compare, 20 values": (f"compare --demo --runs 2 --warmup 0 --with n={values} -- sleep 0.3", 12),
        "load, 1 s": ("load compute --demo --duration 1", 1),
        "load, 100 phases, report": ("load phases.toml --demo -o out.csv --report r.html", 10),
        "load, printing 5,000 phases": ("load long.toml --print", 0),
        "lab, 2 s each": ("lab --demo --duration 2", 4),
        "bench, simulated": ("bench --demo", 0),
        "doctor": ("doctor --root board", 1),
        "top --json": ("top --json --root board", 1),
        "capture": ("capture --root board", 0.4),
    }
    programs = {
        "API, read": ("import jetgauge; jetgauge.read(root='board')", 1),
        "API, analyze a minute": ("import jetgauge; str(jetgauge.analyze('minute.log'))", 0),
        "API, analyze and save a day": ("import jetgauge; jetgauge.analyze('day.log').save('out.csv')", 0),
        "API, one phase": (PHASES.format(phases=1, names=1), 0),
        "API, a million phases": (PHASES.format(phases=10**6, names=2), 0),
        "API, the same of 5,000 names": (PHASES.format(phases=10**6, names=5000), 0),
    }
    return {
        **{name: ([JETGAUGE, *words.split()], lasts) for name, (words, lasts) in commands.items()},
        **{name: ([sys.executable, "-c", code], lasts) for name, (code, lasts) in programs.items()},
    }


def measure(command):
    began = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        assert not process.returncode, errors.read()[-1000:]
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(words):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["JETGAUGE_DEMO_ROOT"] = f"{folder}/demo"
        # In a process of its own, since a child's peak memory begins at its parent's.
        subprocess.run([sys.executable, SELF, "--make"], check=True)
        print(f"{'':34}{'Time':>8}{'CPU':>9}{'Memory':>9}")
        for name, (command, lasts) in cases().items():
            if not words or any(word in name for word in words):
                seconds, cpu, megabytes = measure(command)
                print(f"{name:34}{seconds - lasts:6.2f} s{cpu:7.2f} s{megabytes:6.0f} MB", flush=True)


SELF = Path(__file__).resolve()
if __name__ == "__main__":
    make_inputs() if sys.argv[1:] == ["--make"] else main(sys.argv[1:])
