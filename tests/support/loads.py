"""Helpers for the load generator's tests."""

import functools
import json
import shutil
from pathlib import Path

import pytest

from jetgauge.loadgen.catalog import KINDS
from jetgauge.loadgen.gpu.cuda import Device
from jetgauge.loadgen.profile import Phase, Profile
from jetgauge.loadgen.runner import open_load
from jetgauge.model.reading import Reading
from jetgauge.runs.load import run_load
from jetgauge.support.errors import JetgaugeError
from support.emulated_gpu import compile_kernels

GPU_WORKLOADS = [kind.name for kind in KINDS.values() if kind.code]


@functools.lru_cache(maxsize=None)
def why_no_gpu():
    try:
        Device()
    except JetgaugeError as error:
        return str(error)
    return None


def require_gpu():
    if why_no_gpu():
        pytest.skip(why_no_gpu())


def one_phase(workload, duration=0.3, **fields):
    return Profile(name="test", phases=[Phase(workload=workload, duration=duration, **fields)])


class Readings:
    """A sampler whose reading a test sets."""

    def __init__(self, reading=None):
        self.reading = reading or Reading()

    def latest(self):
        return self.reading

    now = latest

    def wait_for_load(self, seconds):
        """These readings need no watching."""

    def refresh(self):
        pass


def reasons(result):
    return [failure.reason for failure in result.failures]


def run_profile(profile, sampler, **options):
    with open_load(profile, sampler, **options) as load:
        return run_load(load, sampler).result


def stand_in_files(folder):
    """Fill a folder that, on the PYTHONPATH, gives jetgauge the GPUs of stand_in_machine.py."""
    compile_kernels(folder)
    shutil.copy(Path(__file__).with_name("stand_in_machine.py"), folder / "sitecustomize.py")
    (folder / "support").mkdir()
    for name in ("__init__.py", "emulated_gpu.py", "nvml.py"):
        shutil.copy(Path(__file__).with_name(name), folder / "support")
    return folder


def by_name(output):
    """The runs in the JSON of a load on several boards or GPUs."""
    return {run["name"]: run for run in json.loads(output)["runs"]}


def reasons_by_name(output):
    return {name: [each["reason"] for each in run["failures"]] for name, run in by_name(output).items()}
