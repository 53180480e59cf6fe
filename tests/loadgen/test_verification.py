"""Every workload passes when it is right, and fails on one planted fault."""

import threading

import numpy as np
import pytest

from jetgauge.loadgen.catalog import KINDS
from jetgauge.loadgen.cpu import CpuLoad
from jetgauge.loadgen.gpu import open_session
from jetgauge.loadgen.gpu.products import PRECISIONS, Product, as_float64
from jetgauge.loadgen.gpu.workload import Workload
from jetgauge.loadgen.runner import open_load
from support.loads import GPU_WORKLOADS, Readings, one_phase, reasons, run_profile

PRODUCTS = [name for name in GPU_WORKLOADS if KINDS[name].code.startswith("products:")]
CHECKED_BY_NEXT_PASS = [name for name in GPU_WORKLOADS if KINDS[name].code.startswith("streams:")]


def flip_bit(bit):
    return lambda word: word ^ np.uint32(1 << bit)


def make_nan(_word):
    return np.array([0x7FFF7FFF], np.uint32)  # a NaN as fp32, and two as fp16 or bf16


def spoil(device, buffer, place, fault):
    word = buffer.part(round(place * (buffer.size // 4 - 1)) * 4, 4)
    device.upload(word, fault(device.download(word, np.uint32)))


def errors_after_planting(workload, place, fault):
    """Run a step whose output is spoilt before it is checked."""
    if workload.kind.name in CHECKED_BY_NEXT_PASS:
        errors = workload.submit(1).wait(0.001).errors
        spoil(workload.device, workload.output, place, fault)
        return errors + workload.verify()

    def compare(results, expected):
        spoil(workload.device, results, place, fault)
        Workload.compare(workload, results, expected)

    workload.compare = compare
    try:
        return workload.submit(1).wait(0.001).errors
    finally:
        del workload.compare


def prepared(device, name):
    if device.capability < KINDS[name].capability:
        pytest.skip(f"{device.name} cannot run {name}")
    return open_session([KINDS[name]], 50, threading.Event(), device)


@pytest.mark.parametrize("name", GPU_WORKLOADS)
@pytest.mark.parametrize(
    ("place", "fault"),
    [(0, flip_bit(0)), (1, flip_bit(31)), (0.37, make_nan)],
    ids=["lowest bit of the first word", "highest bit of the last word", "NaN"],
)
def test_one_wrong_value_is_caught(device, name, place, fault):
    with prepared(device, name) as session:
        workload = session.workloads[KINDS[name]]
        assert workload.submit(4).wait(0.001).errors + workload.verify() == 0
        assert errors_after_planting(workload, place, fault) >= 1


@pytest.mark.parametrize("name", [name for name in PRODUCTS if "int8" not in name])
def test_a_nan_in_every_result_alike_is_caught(device, name, monkeypatch):
    """Repeats agree with the first result, and the host's samples miss the place."""
    multiply = Product.multiply

    def faulty(self):
        multiply(self)
        spoil(device, self.output, 0.371, make_nan)

    monkeypatch.setattr(Product, "multiply", faulty)
    with prepared(device, name) as session:
        assert session.workloads[KINDS[name]].submit(1).wait(0.001).errors >= 1


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_that_is_always_wrong_alike_is_caught_by_the_reference(device, name, monkeypatch):
    gemm = device.gemm
    monkeypatch.setattr(
        device, "gemm", lambda types, m, n, k, left, right, out: gemm(types, m, n, k // 2, left, right, out)
    )
    with prepared(device, name) as session:
        assert session.workloads[KINDS[name]].submit(1).wait(0.001).errors >= 10


@pytest.mark.parametrize("name", ["fma", "matmul-fp16", "copy", "triad", "fill"])
def test_a_step_that_does_nothing_is_caught(device, name):
    with prepared(device, name) as session:
        workload = session.workloads[KINDS[name]]
        assert workload.submit(3).wait(0.001).errors == 0
        work = "multiply" if name in PRODUCTS else "_kernel"
        real = getattr(workload, work)
        setattr(workload, work, lambda *_: None)
        errors = workload.submit(1).wait(0.001).errors
        setattr(workload, work, real)
        assert errors + workload.verify() >= 1


@pytest.mark.parametrize("name", [name for name in PRODUCTS if name.startswith("matmul")])
def test_matrices_hold_random_numbers(device, name):
    with prepared(device, name) as session:
        tokens = session.workloads[KINDS[name]]._tokens.part(0, 1 << 17)
        values = as_float64(device.download(tokens, PRECISIONS[KINDS[name].precision].input_dtype))
    values /= 128 if "int8" in name else 1
    assert np.abs(values).max() <= 1
    assert values.mean() == pytest.approx(0, abs=0.02)
    assert values.std() == pytest.approx(3**-0.5, abs=0.02)


def test_a_wrong_value_ends_the_run_with_its_reason(device, monkeypatch):
    compare, calls = Workload.compare, iter(range(10**9))

    def faulty(self, results, expected):
        if next(calls) == 3:
            spoil(device, results, 0.5, flip_bit(7))
        compare(self, results, expected)

    monkeypatch.setattr(Workload, "compare", faulty)
    with open_load(one_phase("fma", 600), Readings(), device=device) as load:
        result = load.run()
    assert (result.ok, reasons(result), result.phases[0].errors) == (False, ["wrong-results"], 1)


def test_cpu_results_are_checked(monkeypatch):
    assert run_profile(one_phase("cpu"), Readings()).phases[0].errors == 0
    multiply = CpuLoad.multiply

    def faulty(self, output):
        multiply(self, output)
        output.view(np.uint32)[5, 6, 7] ^= 1

    monkeypatch.setattr(CpuLoad, "multiply", faulty)
    assert reasons(run_profile(one_phase("cpu", 600), Readings())) == ["wrong-results"]
