"""Each JetPack's packages exist as wheels for its processor, C library and Python."""

import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from support.compose import services
from support.processes import REPOSITORY

# The resolver knows no glibc between 2.17 and 2.28, so JetPack 4's 2.27 is held to the older one.
# So is JetPack 5's 2.31, whose stock pip 20.0 reads no later wheels.
JETPACKS = [
    ("4", "3.8", "2_17", "cupy-cuda102==12.3.0"),
    ("5", "3.8", "2_17", "cupy-cuda11x==12.3.0"),
    ("6.0", "3.10", "2_35", "cupy-cuda12x==13.6.0"),
    ("6", "3.10", "2_35", "cupy-cuda12x==13.6.0"),
    ("7", "3.12", "2_39", "cupy-cuda13x==14.2.0"),
    ("7.2", "3.12", "2_39", "cupy-cuda13x==14.2.0"),
]
KERNELS = {
    "4": ["4.9.253-tegra", "4.9.337-tegra"],
    "5": ["5.10.104-tegra", "5.10.216-tegra", "5.10.120-rt70-tegra"],
    "6": ["5.15.136-tegra", "5.15.148-tegra", "5.15.148-rt-tegra", "5.15.0-1012-nvidia-tegra"],
    "7": ["6.8.12-tegra"],
}


def beside_jetgauge(machine, kernel, python):
    """What requirements.txt asks for on such a machine. No resolver can be told of another kernel."""
    lines = (REPOSITORY / "requirements.txt").read_text().splitlines()
    itself, *others = (line for line in lines if line and not line.startswith("#"))
    assert itself == "."
    there = {"platform_machine": machine, "platform_release": kernel, "python_version": python}
    return [f"{one.name}{one.specifier}" for one in map(Requirement, others) if one.marker.evaluate(there)]


def resolve(python, glibc, *requirements, only_wheels=True):
    """uv, unlike pip, also evaluates the requirements' markers for the other platform."""
    target = [f"--python-version={python}", f"--python-platform=aarch64-manylinux_{glibc}"]
    options = ["--only-binary=:all:"] * only_wheels
    options += ["--no-annotate", "--no-header", f"--python={sys.executable}"]
    command = [sys.executable, "-m", "uv", "pip", "compile", *target, *options, "pyproject.toml"]
    done = subprocess.run([*command, *requirements], cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def resolve_as_typed(python, glibc, *requirements):
    """A plain `pip install` takes the newest release even if that must be compiled. Here none must."""
    packages = resolve(python, glibc, *requirements, only_wheels=False)
    assert packages == resolve(python, glibc, *requirements)
    return packages


@pytest.mark.parametrize(("jetpack", "python", "glibc", "cupy"), JETPACKS)
def test_the_image_pins_resolve_with_no_server_cuda_library(jetpack, python, glibc, cupy):
    pins = services(JETPACK=jetpack)["loadgen"]["build"]["args"]["PINS"]
    packages = resolve(python, glibc, f"loadgen/pins/{pins}")
    assert cupy in packages
    from_nvidia = {package.split("==")[0] for package in packages if package.startswith("nvidia-")}
    assert from_nvidia <= {"nvidia-ml-py", "nvidia-cuda-runtime-cu12"}


@pytest.mark.parametrize(("jetpack", "extra"), [("5", "cuda11"), ("6", "cuda12"), ("7", "cuda13")])
def test_each_extra_gives_the_cupy_of_its_jetpacks_image(jetpack, extra):
    _, python, glibc, cupy = next(row for row in JETPACKS if row[0] == jetpack)
    assert cupy in resolve_as_typed(python, glibc, f"--extra={extra}")


@pytest.mark.parametrize(("jetpack", "python", "glibc", "cupy"), JETPACKS)
def test_requirements_txt_gives_the_cupy_of_each_jetpack(jetpack, python, glibc, cupy, tmp_path):
    for kernel in KERNELS[jetpack[0]]:
        chosen = beside_jetgauge("aarch64", kernel, python)
        assert [line for line in chosen if line.startswith("cupy")] == [cupy], kernel
    (tmp_path / "chosen.txt").write_text("\n".join(chosen))
    packages = resolve_as_typed(python, glibc, tmp_path / "chosen.txt")
    assert [package for package in packages if package.startswith("cupy")] == [cupy]
    assert {package.split("==")[0] for package in packages if "nvidia" in package} == {"nvidia-ml-py"}


@pytest.mark.parametrize(("kernel", "cupy"), [("5.10.216-tegra", "11x"), ("5.15.148-tegra", "12x")])
def test_another_python_on_a_board_still_gets_the_cupy_of_its_cuda(kernel, cupy):
    assert beside_jetgauge("aarch64", kernel, "3.12") == [f"cupy-cuda{cupy}==13.6.0"]


@pytest.mark.parametrize("python", ["3.8", "3.10", "3.12"])
@pytest.mark.parametrize(
    ("machine", "kernel"),
    [
        ("x86_64", "5.15.0-91-generic"),
        ("x86_64", "5.15.167.4-microsoft-standard-WSL2"),
        ("aarch64", "5.10.103-v8+"),  # a Raspberry Pi
        ("aarch64", "6.8.0-1008-nvidia-64k"),  # a Grace server
        ("arm64", "24.1.0"),  # a Mac
    ],
)
def test_requirements_txt_gives_no_cupy_elsewhere(machine, kernel, python):
    assert beside_jetgauge(machine, kernel, python) == []
