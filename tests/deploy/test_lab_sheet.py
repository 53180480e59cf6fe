"""A student's first hour: the lab sheet's commands in a fresh clone, and the ways in which they go wrong."""

import csv
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from support.compose import fresh_copy
from support.processes import require

SCRIPTS = ["monitorGPU.py", "stressGPU.py", "scrape_to_csv.py"]
HANDED_IN = ["logs/GPUMetrics.csv", "logs/GPUMetrics.png", "reflection.txt"]
IDENTITY = {f"GIT_{role}_{part}": "student" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}

# The sheet's commands. Only --demo is added, for want of a board.
SHEET = """
python3 -m venv .venv
source .venv/bin/activate
pip install -r requirements.txt
python scripts/monitorGPU.py --duration 30 --interval 1.0 --output logs/GPUMetrics.csv --demo
python scripts/monitorGPU.py --duration 30 --interval 1.0 --output logs/GPUMetricsLoad.csv --demo &
python scripts/stressGPU.py --duration 20 --intensity medium --demo
wait $!
echo "The clock rose with the load." >>reflection.txt
git add scripts/monitorGPU.py reflection.txt logs/GPUMetrics.csv logs/GPUMetrics.png
git commit -m "Complete the GPU lab"
"""


def shell(script, folder, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "SUDO_USER"}
    environment.update(IDENTITY, PYTHONPATH="", GIT_CONFIG_GLOBAL=os.devnull, **settings)
    return subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )


def output_of(script, folder):
    done = shell(script, folder)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    require("git")
    output_of("git init && git add . && git commit -m Everything", fresh_copy(tmp_path / "origin"))
    output_of("git clone origin lab", tmp_path)
    return tmp_path / "lab"


def utilization(path):
    return [float(row["gpuUtil"]) for row in csv.DictReader(path.read_text().splitlines()) if row["gpuUtil"]]


@pytest.mark.once
@pytest.mark.timeout(900)
def test_the_sheet_up_to_the_commit(checkout):
    output_of(SHEET, checkout)
    assert output_of("git show --name-only --format=", checkout).split() == HANDED_IN
    idle, load = (utilization(checkout / f"logs/{name}.csv") for name in ("GPUMetrics", "GPUMetricsLoad"))
    assert len(idle) == pytest.approx(30, abs=1)
    assert max(idle) < 5
    assert sum(80 < share < 97 for share in load) == pytest.approx(20, abs=3)
    assert "cupy" not in output_of(".venv/bin/pip list", checkout)
    left_over = output_of("git ls-files --others --modified --exclude-standard", checkout).split()
    assert left_over == [
        "logs/GPUMetrics.json",
        *(f"logs/GPUMetricsLoad.{end}" for end in ("csv", "json", "png")),
    ]


def test_git_takes_the_results_and_nothing_else_from_logs(checkout):
    taken = ["GPUMetrics.csv", "GPUMetrics.json", "GPUReport.html", "run.v2.csv", "week-2/GPUMetrics.png"]
    ignored = [
        "demo/GPUMetrics.csv",
        "GPUMetrics.20270102-143000.csv",
        "GPUMetrics.20270102-143000-2.png",
        "week-2/GPUReport.20270102-143000.html",
        "GPUMetrics.unfinished-20270102-143000-4321.csv",
        ".4321.0.draft",
    ]
    for name in taken + ignored:
        (checkout / "logs" / name).parent.mkdir(exist_ok=True)
        (checkout / "logs" / name).touch()
    assert output_of("git ls-files --others --exclude-standard", checkout / "logs").split() == taken


def bare_python(folder):
    venv.create(folder, symlinks=True)
    return folder / "bin/python"


def pretending(statement, folder):
    """A Python with no packages that runs this statement first."""
    python = bare_python(folder)
    next(folder.glob("lib/*/site-packages")).joinpath("pretend.pth").write_text(f"import sys; {statement}\n")
    return python


def refusal(script, checkout, **settings):
    done = shell(script, checkout, **settings)
    assert (done.returncode != 0, "Traceback" in done.stderr) == (True, False), done.stderr
    return done.stderr


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_outside_its_environment_names_the_cause(checkout, script):
    outside = f"{Path(sys.executable).resolve()} -S scripts/{script}"
    said = refusal(outside, checkout)
    assert "jetgauge is not installed for " in said
    assert "python3 -m venv .venv" in said

    python = bare_python(checkout / "my-env")
    said = refusal(f"{python} scripts/{script}", checkout)
    assert said.startswith(f"jetgauge is not installed for {python}.")
    assert said.endswith("run: pip install -r requirements.txt\n")

    (checkout / "my-env/bin/jetgauge").touch()
    assert "Run `. my-env/bin/activate` first" in refusal(outside, checkout)
    assert "sudo" not in refusal(outside, checkout)
    assert "Leave out sudo" in refusal(outside, checkout, SUDO_USER="student")

    said = refusal(f"PYTHONPATH=src {python} scripts/{script}", checkout)
    assert "is incomplete: No module named 'click'" in said


def test_a_python_that_is_too_old_is_told_so(checkout, tmp_path):
    python = pretending("sys.version_info = (3, 6, 9)", tmp_path / "old")
    for command in f"{python} scripts/stressGPU.py", f"{require('make')} demo PYTHON={python}":
        said = refusal(command, checkout)
        assert f"needs Python 3.8 or later, and {python} is 3.6." in said
        assert "sudo apt install python3.8-venv" in said


def test_make_names_the_package_that_a_stock_ubuntu_lacks(checkout, tmp_path):
    python = pretending("sys.modules['ensurepip'] = None", tmp_path / "stock")
    said = refusal(f"{require('make')} demo PYTHON={python}", checkout)
    assert f"Run `sudo apt install python3.{sys.version_info.minor}-venv`" in said
    assert not (checkout / ".venv").exists()
