"""Running jetgauge and servers as users do: as processes, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
CAPTURES = REPOSITORY.parent / "shared" / "captures"  # other people's, so never in the checkout
needs_captures = pytest.mark.skipif(not CAPTURES.is_dir(), reason="there are no captures beside the checkout")
JETGAUGE = [sys.executable, "-m", "jetgauge"]


def jetgauge(*arguments, timeout=120, **options):
    command = [*JETGAUGE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def missing(reason):
    """Skip for want of a server or tool. .ci/run provides them all, so there it is a failure."""
    if os.environ.get("JETGAUGE_TEST_STRICT"):
        pytest.fail(reason)
    pytest.skip(reason)


def require(program):
    return shutil.which(program) or missing(f"{program} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=30, what="the condition"):
    """Return the condition's first true result. A refused connection counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = condition()
        except OSError as error:
            result, last = None, error
        else:
            last = result
        if result:
            return result
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}; last saw {last!r}"
        time.sleep(0.05)


@contextmanager
def running(command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
