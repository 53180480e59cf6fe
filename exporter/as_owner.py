#!/usr/bin/env python
"""Runs jetgauge in a container as the owner of logs/, so that the files are theirs to edit.

JETGAUGE_WAIT_FOR is the URL of a server that Compose may have started only now.
JETGAUGE_BOARD is options, such as --demo, for a command that names no board. Without it, such a command
reads the container's own /sys and /proc, which are the host's, and the exporter lends it the rest.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from pathlib import Path

import click
import urllib3

from jetgauge.cli.main import main
from jetgauge.sampling.choice import is_url

PATIENCE_SECONDS = 30
GPU_NODES = ("nvmap", "nvhost-*gpu", "nvgpu/*/*", "dri/*", "nvidia*")
OTHER_BOARDS = ("demo", "urls", "prometheus")  # parameters of jetgauge's commands


def wait_for(url: str) -> None:
    """A health check would do the same, but cost the board a process every second for ever."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            if urllib3.request("GET", url, retries=False, timeout=PATIENCE_SECONDS).status != 503:
                return
        except urllib3.exceptions.NewConnectionError:
            pass
        except urllib3.exceptions.HTTPError:  # it is there, and speaks TLS
            return
        time.sleep(0.1)
    print(f"{url} is not ready after {PATIENCE_SECONDS} s. See `docker compose logs`.", file=sys.stderr)


def wants_this_board(arguments: list[str]) -> bool:
    command = main.get_command(click.Context(main), arguments[0]) if arguments else None
    if not command:
        return False
    given = command.make_context(arguments[0], arguments[1:], resilient_parsing=True).params
    is_elsewhere = any(map(given.get, OTHER_BOARDS)) or is_url(given.get("source") or "")
    return given.get("root") == Path("/") and not is_elsewhere


def captured_as_root(board: list[str]) -> list[str]:
    """Only root reads debugfs, and only the owner writes logs/. So the owner saves a capture of root's."""
    board = board or ["--root", "/host"]
    done = subprocess.run(["jetgauge", "capture", *board, "--output=-"], stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    capture = Path("/tmp/capture.json")
    capture.write_bytes(done.stdout)
    return ["--root", str(capture), "--output", "logs/jetgauge-capture.json"]


def become_owner() -> None:
    """With the groups of the GPU's devices, whose numbers differ from board to board."""
    nodes = [node for pattern in GPU_NODES for node in Path("/dev").glob(pattern)]
    owner = Path("logs").stat()
    os.setgroups(sorted({node.stat().st_gid for node in nodes if node.exists()} - {0}))
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)


def run(arguments: list[str]) -> None:
    board = os.environ.get("JETGAUGE_BOARD", "").split()
    if wants_this_board(arguments):
        arguments[1:1] = captured_as_root(board) if arguments[0] == "capture" else board
    become_owner()
    if url := os.environ.get("JETGAUGE_WAIT_FOR"):
        wait_for(url)
    os.execvp("jetgauge", ["jetgauge", *arguments])


if __name__ == "__main__":
    run(sys.argv[1:])
