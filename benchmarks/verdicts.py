"""Does `jetgauge record -- PROGRAM` name the limit that Nsight Compute finds in the program's kernels?

    python benchmarks/verdicts.py FOLDER [--half tuned|checked]

It needs an otherwise idle card with 40 GB, PyTorch, torchvision and `ncu`, and takes a quarter of an hour.
The recordings and profiles stay in the folder, and none that is there is made again. So a change of the rules
can be judged on any machine, in seconds.

Nsight gives each kernel's time, and the share of its peak at which each unit ran. A brief kernel that uses no
unit much is small. Any other is bound by arithmetic or by memory, caches included, whichever ran nearer to
its peak, or half by each if they are close. A program is then

- host-bound if kernels fill under 75% of its time, or if small ones take over half of theirs;
- gpu-bound if arithmetic binds over 70% of the other kernels' time, and memory-bound if under 30%;
- and otherwise mixed.

Within 10 points of one of these borders, the verdicts on both sides of it count as right.
"""

import argparse
import csv
import itertools
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from jetgauge.runs.analyze import read_runs
from jetgauge.traces.logs import Hints

PROGRAM = [sys.executable, str(Path(__file__).with_name("programs.py"))]
SECONDS = "4.6"
TIME = "gpu__time_duration.sum"
ARITHMETIC, MEMORY = (
    [f"{name}.avg.pct_of_peak_sustained_elapsed" for name in names]
    for names in (
        ("sm__inst_executed", "sm__pipe_tensor_cycles_active", "sm__pipe_alu_cycles_active"),
        ("dram__bytes", "lts__t_sectors", "l1tex__data_pipe_lsu_wavefronts"),
    )
)
SMALL_SECONDS, SMALL_PERCENT, CLEAR_LEAD, MARGIN = 10e-6, 25, 1.25, 0.1
NSIGHT = (
    "ncu --profile-from-start off --nvtx --cache-control none --clock-control none --csv --print-units base"
)


def record(name, folder):
    options = ["--columns", "all", "--interval", "0.5", "--output", folder / f"{name}.csv"]
    with (folder / f"{name}.log").open("w") as log:
        command = [
            sys.executable,
            "-m",
            "jetgauge",
            "record",
            "--json",
            *options,
            "--",
            *PROGRAM,
            name,
            SECONDS,
        ]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=log, check=True)


def profile(names, folder):
    """These metrics take one pass, so no kernel is replayed."""
    options = [
        "--metrics",
        ",".join([TIME, *ARITHMETIC, *MEMORY]),
        "--log-file",
        folder / f"{names[0]}.nsight",
    ]
    subprocess.run([*NSIGHT.split(), *options, *PROGRAM, *names], check=True)
    (folder / f"{names[0]}.profiled").write_text("\n".join(names))


def kernels_by_program(folder):
    found = defaultdict(lambda: defaultdict(dict))
    for path in folder.glob("*.nsight"):
        with path.open() as file:
            for row in csv.DictReader(line for line in file if line.startswith('"')):
                mark = next(value for key, value in row.items() if "Push/Pop" in key)
                kernel = found[mark.split(":")[1]][path, row["ID"]]
                kernel[row["Metric Name"]] = float(row["Metric Value"].replace(",", ""))
    return {name: list(kernels.values()) for name, kernels in found.items()}


def shares(kernels, step_seconds):
    """Of the step in kernels; of that in small ones; and of the rest bound by arithmetic."""
    small = by_arithmetic = total = 0
    for kernel in kernels:
        seconds = kernel[TIME] / 1e9
        arithmetic, memory = (max(kernel[name] for name in names) for names in (ARITHMETIC, MEMORY))
        total += seconds
        if seconds < SMALL_SECONDS and max(arithmetic, memory) < SMALL_PERCENT:
            small += seconds
        else:
            by_arithmetic += (
                seconds * ((arithmetic > CLEAR_LEAD * memory) + (CLEAR_LEAD * arithmetic > memory)) / 2
            )
    return min(total / step_seconds, 1), small / (total or 1), by_arithmetic / (total - small or 1)


def limit(fed, small, arithmetic):
    if fed < 0.75 or small > 0.5:
        return "host-bound"
    return "gpu-bound" if arithmetic > 0.7 else "memory-bound" if arithmetic < 0.3 else "mixed"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=["tuned", "checked"])
    options = parser.parse_args()
    folder, listed = options.folder, options.folder / "programs.txt"
    folder.mkdir(parents=True, exist_ok=True)
    if not listed.exists():
        listed.write_bytes(subprocess.check_output(PROGRAM))
    names = listed.read_text().split()
    # A graph replays the kernels of the plain program.
    plain = {
        name: base if (base := name.replace("-graph", "")) in names and "decode" in name else name
        for name in names
    }
    for name in names:
        if not (folder / f"{name}.json").exists():
            record(name, folder)
    profiled = {name for path in folder.glob("*.profiled") for name in path.read_text().split()}
    if missing := [name for name in names if plain[name] == name and name not in profiled]:
        profile(missing, folder)

    kernels, missed = kernels_by_program(folder), False
    for half, chosen in (("tuned", names[::2]), ("checked", names[1::2])):
        if options.half in (half, None):
            print(f"\n{half:22}{'fed':>5}{'small':>6}{'arith':>6}  {'by Nsight':14}{'by jetgauge':32}")
            counts = Counter(judge(name, kernels.get(plain[name], []), folder) for name in chosen)
            print(f"{dict(counts)}; target: none wrong, and at most one with no answer")
            missed |= counts["WRONG"] > 0 or counts["no answer"] > 1
    return missed


def judge(name, kernels, folder):
    lines = (folder / f"{name}.log").read_text().splitlines()
    found = shares(kernels, float(next(line for line in lines if line[:1].isdigit())))
    nearby = {limit(*each) for each in itertools.product(*((x - MARGIN, x, x + MARGIN) for x in found))}
    (run,) = read_runs(folder / f"{name}.csv", Hints())
    verdict = str(run.verdict)
    outcome = (
        "right" if verdict == limit(*found)
        else "right, at a border" if verdict in nearby
        else "no answer" if verdict == "undetermined"
        else "WRONG"
    )  # fmt: skip
    ours = f"{verdict} {run.assessment.cause or ''}"
    print(f"{name:22}{found[0]:5.0%}{found[1]:6.0%}{found[2]:6.0%}  {limit(*found):14}{ours:32}{outcome}")
    return outcome


if __name__ == "__main__":
    sys.exit(main())
