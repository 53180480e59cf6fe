"""Each command on machines with AMD and Intel GPUs."""

import csv
import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from jetgauge import measure
from jetgauge.diagnosis.rules import RULES
from jetgauge.diagnosis.verdict import judge
from jetgauge.model import quantities as q
from jetgauge.model.reading import Clock, Gpu, Reading, Temperature
from jetgauge.sources.capture import take_capture
from jetgauge.sources.simulated.layout import write_files
from jetgauge.traces.recorder import trace_from_readings
from support import nvml
from support.boards import build, drm, put, read
from support.boards.drm import AMD_ADDRESS, GIB, HWMON, IDLE_FILES, card_path, fdinfo, open_gpu
from support.exporter import get, page_state, serving
from support.histories import export
from support.processes import jetgauge, wait_for
from support.prometheus import prometheus, query, scraping

NVIDIAS_WORDS = re.compile("nvidia|cuda|nsight|tensorrt|jetson|tegra", re.IGNORECASE)
CONTAINER = "5ec2e7" + "0" * 58


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def game(seconds):
    return fdinfo("amdgpu", 4, AMD_ADDRESS, engine_gfx=f"{seconds * 0.5e9:.0f} ns", memory_vram="1048576 KiB")


def test_serve_gives_the_usual_metrics_and_shares_only_to_the_owner(tmp_path):
    root = drm.machine(tmp_path, drm.radeon_rx(), {"/proc/uptime": "70.00 1.00"})
    open_gpu(root, 50, "secret-game", game(0))
    with drm.counting(root, lambda t: {"/proc/50/fdinfo/5": game(t)}), serving("--root", root) as exporter:
        share = "process_gpu_utilization_ratio{gpu=0,process=secret-game}"
        metrics = wait_for(lambda: abs((now := exporter.metrics()).get(share, 0) - 0.5) < 0.02 and now)
        for path in ("/metrics", "/reading"):
            assert b"secret-game" not in get(exporter.url + path, {"X-Forwarded-For": "192.0.2.7"}).body
    expected = {
        "gpu_utilization_ratio{gpu=0}": 0.96,
        "gpu_frequency_hertz{gpu=0}": 2310e6,
        "gpu_power_watts{gpu=0}": 187.5,
        "gpu_asleep{gpu=0}": 0,
        "temperature_celsius{sensor=gpu0}": 61,
        "memory_total_bytes": 16 * GIB,
        "process_gpu_memory_bytes{gpu=0,process=secret-game}": GIB,
        "process_cpu_utilization_ratio{gpu=0,process=secret-game}": 0,
        "source_up{source=drm}": 1,
    }
    assert {name: metrics.get(name) for name in expected} == expected


def test_a_laptop_shows_two_gpus_and_records_nvidias_unless_told_otherwise(tmp_path):
    root, laptop = drm.machine(tmp_path, drm.iris("i915"), drm.bystander("nvidia", 1)), nvml.program("h100")

    def run(*arguments):
        return subprocess.run(
            [*laptop, *arguments, "--root", root], capture_output=True, text=True, check=True
        )

    gpus = json.loads(run("top", "--json").stdout)["gpus"]
    assert {index: gpu["clock"]["hertz"] for index, gpu in gpus.items()} == {"0": 1350e6, "1": 1500e6}
    assert "power_watts" not in gpus["1"]
    for options, maker, megahertz in ([], "NVIDIA", 1350), (["--gpu", "1"], "Intel", 1500):
        run("record", "--duration", "1", "--columns", "all", "-o", f"{maker}.csv", *options)
        (row,) = rows_of(f"{maker}.csv")
        assert (row["gpuName"].split()[0], float(row["gpuFreq"])) == (maker, megahertz)
        assert maker in row["platform"]


def test_a_jetson_has_no_drm_source(tmp_path):
    root = build("orin-nano", tmp_path)
    write_files(root, drm.radeon_rx())
    assert list(read(root, "auto").sources) == ["kernel"]


def test_record_on_an_intel_card_gives_its_own_figures_and_says_what_they_are(tmp_path):
    root = drm.machine(tmp_path, drm.arc("xe"))
    energy = card_path(f"{HWMON}/energy2_input")
    with drm.counting(
        root, lambda t: {card_path(IDLE_FILES["xe"]): 5000 + int(500 * t), energy: int((700 + 80 * t) * 1e6)}
    ):
        result = jetgauge("record", "--root", root, "--duration", 4, "--columns", "all", "-o", "arc.csv")
    rows = rows_of("arc.csv")
    for header, value in ("gpuUtil", 50), ("power", 80):
        assert sum(float(row[header]) for row in rows) / len(rows) == pytest.approx(value, rel=0.25)
    assert {row["memUsed"] for row in rows} == {""}  # not the machine's RAM
    for text in result.stdout, jetgauge("analyze", "arc.csv").stdout:
        assert "The GPU was awake" in text
        assert "GPU utilization" not in text
        assert not NVIDIAS_WORDS.search(text)


@pytest.mark.once
def test_export_gives_what_record_gives(tmp_path):
    root = drm.machine(tmp_path, drm.radeon_rx(), drm.arc("xe", 1))
    with serving("--root", root) as exporter, prometheus(tmp_path, scraping(exporter.url[7:])) as url:
        wait_for(lambda: len(query(url, "count_over_time(jetgauge_gpu_info[1m]) > 4")) == 2, 60)
        for gpu in "01":
            result = export(url, "--last", "3s", "--gpu", gpu, "--columns", "all", "-o", f"{gpu}.csv")
            assert result.exit_code == 0, result.output
    jetgauge("record", "--root", root, "--gpu", 1, "--duration", 1, "--columns", "all", "-o", "own.csv")
    expected = {"gpuUtil": 96, "gpuFreq": 2310, "memUsed": 3072, "power": 187.5, "thermalHeadroom": 32}
    for name in "1.csv", "own.csv":  # by their addresses, the Intel card comes first
        assert {header: float(rows_of(name)[-1][header]) for header in expected} == expected
    assert (rows_of("0.csv")[-1]["gpuFreq"], rows_of("0.csv")[-1]["memUsed"]) == ("1500", "")


def amd_trace(memory_ratio=0.1, watts=200, hertz=2.4e9, name="AMD Radeon RX 6700 XT", **more):
    gpu = Gpu(
        name, False, 0.99, clock=Clock(hertz, max_hertz=2.5e9), memory_total_bytes=GIB,
        memory_busy_ratio=memory_ratio, power_watts=watts, power_limit_watts=250,
    )  # fmt: skip
    return trace_from_readings([Reading(gpus={"0": gpu}, **more)] * 11, 1.0)


@pytest.mark.parametrize(
    ("figures", "verdict", "limits"),
    [
        ({}, "gpu-bound", []),
        ({"memory_ratio": 0.95}, "memory-bound", []),
        ({"memory_ratio": 0.5}, "undetermined", []),
        ({"memory_ratio": None, "watts": 250}, "undetermined", ["power"]),
        ({"watts": 60, "hertz": 1e9}, "undetermined", ["clock-cap"]),
        ({"temperatures": {"gpu0_junction": Temperature(110, 110)}}, "gpu-bound", ["heat"]),
        ({"temperatures": {"gpu1": Temperature(110, 110)}}, "gpu-bound", []),
    ],
)
def test_verdicts_and_limits_of_an_amd_card(figures, verdict, limits):
    assessment = judge(amd_trace(**figures))
    assert (str(assessment.verdict), [limit.id for limit in assessment.limits]) == (verdict, limits)
    assert not NVIDIAS_WORDS.search(
        " ".join([assessment.advice, *(each.advice for each in assessment.limits)])
    )


@pytest.mark.parametrize("name", ["AMD Radeon 780M", "Intel Arc B580", "Arm GPU (panthor)"])
def test_no_advice_names_nvidias_tools(name):
    trace = amd_trace(name=name)
    # The rules on a Jetson's memory clock cannot hold without its figure.
    advice = [rule.advise(trace) for rule in RULES if "{emc" not in rule.reason]
    assert [text for text in advice if NVIDIAS_WORDS.search(text)] == []


def test_an_integrated_gpu_is_not_blamed_for_the_heat_of_a_card_beside_it():
    gpus = {"0": Gpu(integrated=False), "1": Gpu(integrated=True)}
    reading = Reading(gpus=gpus, temperatures={"gpu0": Temperature(90, 87)})
    assert [q.THERMAL_HEADROOM.of(reading, index) for index in gpus] == [-3, None]


@pytest.mark.parametrize(
    ("files", "findings", "words"),
    [
        (drm.radeon_rx(), [], "needs CUDA"),
        (drm.apu(), [], "includes its CPU"),
        ({**drm.radeon_rx(), card_path("device/power/runtime_status"): "suspended"}, [], "asleep"),
        ({**drm.radeon_rx(), card_path(f"{HWMON}/temp2_input"): 111_000}, ["thermal-throttling"], "junction"),
        (drm.old_radeon(), ["gpu-utilization-missing"], "amdgpu.si_support=1"),
        ({**drm.iris("i915"), card_path("gt/gt0/rc6_enable"): 0}, ["gpu-utilization-missing"], "RC6"),
        (
            {**drm.iris("i915"), card_path("gt/gt0/rps_max_freq_mhz"): 800},
            ["gpu-clock-capped"],
            "800 of 2000",
        ),
        (drm.edge("panfrost"), ["gpu-utilization-missing"], "profiling"),
    ],
)
def test_doctor(tmp_path, files, findings, words):
    output = jetgauge("doctor", "--load", "--json", "--root", drm.machine(tmp_path, files)).stdout
    assert [finding["id"] for finding in json.loads(output)["findings"]] == findings
    assert words in output
    assert "nvidia-smi" not in output


def test_a_capture_reads_as_its_machine_did_and_tells_nothing_of_the_owner(tmp_path):
    own = {
        "/proc/uptime": "86123.45 1.00",
        "/proc/50/cgroup": f"0::/user-1000.slice/docker-{CONTAINER}.scope",
    }
    root = drm.machine(tmp_path, drm.arc("xe", 1), drm.radeon_rx(), own)
    text = f"{game(1)}\ndrm-client-name:\tthesis\nino:\t7654321"
    open_gpu(root, 50, "secret-game", text, start_ticks=424242)
    open_gpu(root, 31337, "editor", "pos:\t998877", descriptor=1717, node="/home/alice/diary.txt")
    content = take_capture(root).decode()
    secrets = "secret-game thesis 7654321 424242 86123 user-1000 5ec2e7 31337 editor 1717 alice 5e7a1b0c ABCD"
    assert [word for word in secrets.split() if word in content] == []

    (tmp_path / "capture.json").write_text(content)
    reading, direct = read(tmp_path / "capture.json", "auto"), read(root, "auto")
    assert reading.gpus["1"].utilization_ratio == 0.96
    assert reading.gpus["0"].utilization_ratio is None  # a counter that stands still is no full load
    assert (reading.temperatures, reading.fans) == (direct.temperatures, direct.fans)
    assert [(each.name, each.gpu, each.gpu_memory_bytes) for each in reading.processes] == [
        ("process-50", "1", GIB)
    ]
    assert json.loads(jetgauge("doctor", "--json", "--root", "capture.json").stdout)["findings"] == []


def test_a_jetsons_capture_does_not_tell_when_its_programs_started(tmp_path):
    root = build("orin-nano", tmp_path)
    process = read(root).processes[0]
    put(root, f"/proc/{process.pid}/stat", drm.stat(process.pid, process.name, start_ticks=424242))
    put(root, "/proc/uptime", "86123.45 1.00")
    assert read(root).processes[0].run_seconds
    assert not re.search(b"424242|86123", take_capture(root))


def test_the_source_by_name_says_when_there_is_no_such_gpu(tmp_path):
    result = jetgauge("top", "--source", "drm", "--root", drm.machine(tmp_path, drm.bystander("ast", 0)))
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "--source auto" in result.stderr


def test_a_measurement_never_leaves_an_idle_card_alone_and_its_phases_have_energy(tmp_path):
    idle = {card_path("device/gpu_busy_percent"): 0, card_path("device/power/control"): "auto"}
    with measure(root=drm.machine(tmp_path, drm.radeon_rx(), idle)) as run, run.phase("loading"):
        time.sleep(6)
    assert (run.trace.gaps, run.trace.seconds) == ([], pytest.approx(run.seconds, abs=0.01))
    assert run.phases["loading"].energy_joules / run.phases["loading"].seconds == pytest.approx(
        187.5, rel=0.02
    )


def test_the_page_says_what_an_apus_power_is(tmp_path):
    with serving("--root", drm.machine(tmp_path, drm.apu())) as exporter:
        remarks = wait_for(lambda: page_state(f"{exporter.url}/gauges")["verdicts"])[0]["remarks"]
    assert remarks == ["An APU's power includes its CPU."]
