"""What every command has in common."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from jetgauge.cli.main import COMMANDS
from support.boards import build
from support.processes import JETGAUGE, jetgauge

PRINTING = [
    "top --root {tree}",
    "top --root {tree} --json",
    "doctor --root {tree}",
    "analyze {table}",
    "analyze {table} --json",
    "load --list",
]


def run_into(output, arguments, folder):
    table = folder / "GPUMetrics.csv"
    table.write_text("timestamp,gpuUtil,gpuFreq,gpuFreqPct\n0.0,0.0,306,30.0\n1.0,97.4,1020,100.0\n")
    tree = build("orin-nano", folder / "tree")
    words = [word.format(tree=tree, table=table) for word in arguments.split()]
    return subprocess.run([*JETGAUGE, *words], stdout=output, stderr=subprocess.PIPE, text=True, timeout=60)


@pytest.mark.parametrize("arguments", PRINTING)
def test_a_full_disk_gives_one_line(arguments, tmp_path):
    with Path("/dev/full").open("w") as full:
        result = run_into(full, arguments, tmp_path)
    (line,) = result.stderr.splitlines()
    assert "the disk is full" in line
    assert result.returncode == 1


@pytest.mark.parametrize("arguments", PRINTING)
def test_a_closed_pipe_gives_one_line(arguments, tmp_path):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    with os.fdopen(writing_end, "w") as pipe:
        result = run_into(pipe, arguments, tmp_path)
    (line,) = result.stderr.splitlines()
    assert "closed the pipe" in line
    assert result.returncode == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_help_imports_no_heavy_library(name):
    command = [sys.executable, "-X", "importtime", "-m", "jetgauge", name, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"cupy", "docker", "jtop", "matplotlib", "numpy", "rich"}


def test_an_unknown_command_is_wrong_usage():
    result = jetgauge("stress")
    assert result.returncode == 2
    assert "No such command" in result.stderr
