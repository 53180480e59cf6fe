"""Examining a machine, a tree or a capture: its sensors, CUDA, Docker, the compose settings, and a load."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import closing
from pathlib import Path
from typing import Callable, Iterator

import msgspec

from jetgauge.diagnosis.doctor import (
    Check,
    Finding,
    Privileges,
    UnderLoad,
    check_findings,
    jetpack_finding,
    runtime_finding,
)
from jetgauge.diagnosis.doctor.missing import NEEDS_CUDA, gpu_remarks, missing_findings
from jetgauge.diagnosis.doctor.speed import speed_findings, speed_notes
from jetgauge.loadgen.gpu.cuda import Device
from jetgauge.model.reading import Clock, Reading
from jetgauge.runs.self_check import PROFILE, SAMPLE_SECONDS, SelfCheck, check_under_load
from jetgauge.sampling.choice import is_url
from jetgauge.sampling.sampler import Sampler, open_sampler
from jetgauge.sources.kernel.identity import NVPMODEL_CONF
from jetgauge.sources.tree import open_tree
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import joined, printable
from jetgauge.support.units import MEGAHERTZ, scaled
from jetgauge.support.version import __version__

_SETTING = re.compile(r"""^[ \t]*(?:export[ \t]+)?JETPACK[ \t]*[=:][ \t]*["']?([^\s"'#]*)""", re.MULTILINE)


class Examination(msgspec.Struct):
    platform: str
    simulated: bool
    facts: dict[str, str]  # what was checked, in words
    findings: list[Finding]
    under_load: UnderLoad | None
    checks: list[Check]
    notes: list[str]
    written_by: str = f"jetgauge {__version__}"


def examine(source: str, root: Path, *, demo: bool, load: bool, tell: Callable[[str], None]) -> Examination:
    local = _is_plainly_here(source, root) and not demo
    interval = SAMPLE_SECONDS if load else 1.0
    with open_sampler(source, root, interval_seconds=interval, demo=demo, keep_trying=True) as sampler:
        sampler.wait_for_first_reading()
        sampler.wait_for_load()
        reading = sampler.latest()
        if not local and not reading.is_fresh:
            raise JetgaugeError(" ".join(health.message for health in reading.sources.values()))
        notes: list[str] = []
        setup = _setup_findings(reading, notes) if local else []
        checked = None
        if load and reading.cuda_gpus and not any(finding.id == "cuda-unusable" for finding in setup):
            tell(f"Loading the GPU, and then the memory, for about {PROFILE.seconds:.0f} s.")
            tegrastats = shutil.which("tegrastats") if local and reading.is_jetson else None
            checked = _self_check(sampler, demo, tegrastats, setup)
            reading = sampler.latest()
    under_load, checks = (checked.seen, checked.checks) if checked else (None, [])
    notes += [*speed_notes(reading, under_load), *(checked.notes if checked else ())]
    notes += [f"GPU {index}: {text}" for index, gpu in reading.gpus.items() for text in gpu_remarks(gpu)]
    if reading.gpus and not reading.cuda_gpus:
        notes.append(NEEDS_CUDA)
    elif not local:
        notes.append(
            "CUDA, Docker and compose's settings are checked only on a real board, by running doctor there."
        )
    if load and under_load is None:
        notes.append("No load could run, so neither the clocks under load nor the figures were checked.")
    access, nvpmodel_conf = _from_files(source, root, local)
    findings = [
        *speed_findings(reading, under_load, nvpmodel_conf),
        *missing_findings(reading, access),
        *setup,
        *check_findings(checks),
    ]
    return Examination(
        platform=printable(reading.platform),
        simulated=reading.board.simulated,
        facts={name: printable(text) for name, text in _facts(reading, under_load) if text},
        findings=[Finding(*map(printable, msgspec.structs.astuple(finding))) for finding in findings],
        under_load=under_load,
        checks=checks,
        notes=list(map(printable, notes)),
    )


def _is_plainly_here(source: str, root: Path) -> bool:
    """Not through a folder, as in a container, where CUDA and Docker would not be the board's."""
    return not is_url(source) and root.resolve() == Path("/")


def _from_files(source: str, root: Path, local: bool) -> tuple[Privileges, str]:
    """What a Reading does not hold: whether debugfs is open to us, and the text of nvpmodel.conf."""
    if is_url(source):
        return Privileges(debugfs_readable=False), ""
    with closing(open_tree(root)) as tree:
        is_root = os.geteuid() == 0 if local else None
        access = Privileges(bool(tree.names("/sys/kernel/debug")), is_root, is_capture=not tree.is_live)
        return access, tree.text(NVPMODEL_CONF) or ""


def _setup_findings(reading: Reading, notes: list[str]) -> list[Finding]:
    if not reading.cuda_gpus:
        return []  # all else would fail for the same cause
    found = [probe_cuda()]
    if has_docker():
        found.append(probe_docker())
    else:
        notes.append("Docker is not installed. Only compose and `load --container` need it.")
    if reading.board.l4t:
        found.append(probe_jetpack_setting(reading.board.l4t, Path()))
    return [finding for finding in found if finding]


def _self_check(
    sampler: Sampler, demo: bool, tegrastats: str | None, findings: list[Finding]
) -> SelfCheck | None:
    try:
        checked = check_under_load(sampler, demo=demo, tegrastats=tegrastats)
    except JetgaugeError as error:
        findings.append(Finding.of("load-failed", error.cause, error.fix))
        return None
    findings += checked.failures
    return checked


def _facts(reading: Reading, load: UnderLoad | None) -> Iterator[tuple[str, str | None]]:
    board, load = reading.board, load or UnderLoad()
    yield "Jetson Linux", board.l4t
    yield "Sources", ", ".join(name for name, health in reading.sources.items() if health.up)
    yield "Power mode", board.power_mode
    for index, gpu in reading.gpus.items():
        name = "GPU" if len(reading.gpus) == 1 else f"GPU {index}"
        if len(reading.gpus) > 1 or gpu.driver:
            yield name, joined(gpu.name, gpu.driver, gpu.address)
        yield f"{name} clock", _clock_text(gpu.clock, load.gpu_hertz if index == load.gpu else None)
    if reading.is_jetson:
        yield "Memory clock", _clock_text(reading.memory.clock, load.memory_hertz)
        yield (
            "CPU clock",
            next(filter(None, (_clock_text(cpu.clock, None) for cpu in reading.cpus.values())), None),
        )
    yield (
        "Achieved",
        joined(scaled(load.flops or None, "FLOP/s fp32"), scaled(load.bytes_per_second or None, "B/s")),
    )


def _clock_text(clock: Clock, loaded_hertz: float | None) -> str:
    parts = {
        "now": None if loaded_hertz else clock.hertz,
        "under load": loaded_hertz,
        "ceiling": clock.max_hertz,
        "rated": clock.rated_hertz or clock.top_hertz,
    }
    return ", ".join(f"{name} {MEGAHERTZ.text(hertz)}" for name, hertz in parts.items() if hertz)


def probe_cuda() -> Finding | None:
    try:
        with closing(Device()) as device:
            device.kernel("compare")
    except JetgaugeError as error:
        return Finding.of("cuda-unusable", error.cause, error.fix)
    return None


def has_docker() -> bool:
    return bool(os.environ.get("DOCKER_HOST") or shutil.which("docker"))


def probe_docker() -> Finding | None:
    from jetgauge.loadgen.jobs import connect

    try:
        with connect() as client:
            return runtime_finding(client.info().get("Runtimes") or {})
    except JetgaugeError as error:
        return Finding.of("docker-unavailable", error.cause, error.fix)


def probe_jetpack_setting(l4t: str, folder: Path) -> Finding | None:
    """As compose would read it in `folder`, if that is a checkout: the environment first, and then .env."""
    if not (folder / "compose.jetpack.yaml").is_file():
        return None
    try:
        written = _SETTING.findall((folder / ".env").read_text(encoding="utf-8-sig", errors="replace"))
    except FileNotFoundError:
        written = []
    except OSError as error:
        evidence = f"Cannot read {folder / '.env'}: {error.strerror}."
        return Finding("wrong-jetpack-setting", evidence, "Make it a file that you can read.")
    return jetpack_finding(l4t, os.environ.get("JETPACK", written[-1] if written else None))
