"""Helpers for the load generator's tests."""

import functools

import pytest

from jetgauge.loadgen.catalog import KINDS
from jetgauge.loadgen.gpu.cuda import Device
from jetgauge.loadgen.profile import Phase, Profile
from jetgauge.loadgen.runner import open_load
from jetgauge.model.reading import Reading
from jetgauge.runs.load import run_load
from jetgauge.support.errors import JetgaugeError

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
