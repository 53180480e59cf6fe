"""What is particular to each format, to people's own headers, and to captured terminals."""

import csv
import gzip
import re
import subprocess

import numpy as np
import pytest

from jetgauge.model import quantities as q
from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.logs import read_log
from support import logs
from support.boards import build
from support.jtop import VERSIONS, environment_of, jtop_service
from support.logs import NVIDIA_SMI_HEADER, nvidia_smi_line, text_of, trace_of, traces_of

MIB = 2**20
_JTOP_LOGGER = """
import csv, sys
from jtop import jtop
with jtop(interval=0.2) as jetson, open(sys.argv[1], "w") as file:
    writer = csv.DictWriter(file, jetson.stats.keys())
    writer.writeheader()
    for _ in range(3):
        jetson.ok()
        writer.writerow(jetson.stats)
"""


def own(header, row):
    return f"timestamp,{header}\n" + text_of(f"{1_800_000_000 + n},{row}" for n in range(4))


@pytest.mark.parametrize(
    ("name", "cell", "quantity", "value"),
    [
        ("gpu_clock", "1410", q.GPU_FREQUENCY, 1410e6),
        ("GPU Frequency", "624750000", q.GPU_FREQUENCY, 624.75e6),
        ("sm_clock [GHz]", "1.41", q.GPU_FREQUENCY, 1410e6),
        ("sm_mhz", "1410", q.GPU_FREQUENCY, 1410e6),
        ("power", "7400", q.POWER, 7.4),
        ("power", "740 mW", q.POWER, 0.74),
        ("power_draw_w", "690", q.POWER, 690),
        ("GPU Power (mW)", "400", q.POWER, 0.4),
        ("memory_used", "900", q.MEMORY_USED, 900 * MIB),
        ("gpu_mem_used", str(2**31), q.MEMORY_USED, 2048 * MIB),
        ("Used VRAM (GB)", "1.5", q.MEMORY_USED, 1536 * MIB),
        ("Memory Usage", "12 MiB", q.MEMORY_USED, 12 * MIB),
        ("Temp (°C)", "61", q.TEMPERATURE, 61),
        ("gpu_temp", "61500", q.TEMPERATURE, 61.5),
    ],
)
def test_usual_names_with_a_unit_in_the_name_the_cell_or_the_size(tmp_path, name, cell, quantity, value):
    trace = trace_of(tmp_path, own(f"gpu_util,{name}", f"64,{cell}"))
    assert trace[quantity] == pytest.approx([value] * 4)
    assert f"{name!r} is {quantity.label} in " in trace.notes[0]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("gpu_utilization", "64"),
        ("Utilization", "64"),
        ("GPU%", "64"),
        ("GPU", "64%"),
        ("Used GR3D (%)", "64"),
        ("gpu_usage_percent", "64"),
        ("gpu_load_ratio", "0.64"),
    ],
)
def test_usual_names_for_utilization(tmp_path, name, cell):
    assert trace_of(tmp_path, own(name, cell))[q.GPU_UTILIZATION] == pytest.approx([0.64] * 4)


@pytest.mark.parametrize(
    ("name", "cell", "told", "quantity", "value"),
    [
        ("gpu_util", "0.97", "ratio", q.GPU_UTILIZATION, 0.97),
        ("gpu_load", "970", "permille", q.GPU_UTILIZATION, 0.97),
        ("gpu", "50", "gpu_util", q.GPU_UTILIZATION, 0.5),
        ("gpu_power", "700", "mW", q.POWER, 0.7),
        ("gpu_power", "240", "W", q.POWER, 240),
        ("gpu_power_w", "4939", "mW", q.POWER, 4.939),
        ("gpu_memory_used", "12", "GiB", q.MEMORY_USED, 12 * 2**30),
    ],
)
def test_what_is_unsure_stops_with_the_option_that_settles_it(tmp_path, name, cell, told, quantity, value):
    with pytest.raises(JetgaugeError, match=f"unsure.*`--column {name}={told}`"):
        trace_of(tmp_path, own(name, cell))
    assert trace_of(tmp_path, own(name, cell), columns=[(name, told)])[quantity] == pytest.approx([value] * 4)


def test_any_column_can_be_named_or_left_out(tmp_path):
    text = own("Auslastung,power", "64,yes")
    trace = trace_of(tmp_path, text, columns=[("auslastung", "gpu_util [%]"), ("power", "")])
    assert (list(trace.series), trace[q.GPU_UTILIZATION][0]) == ([q.GPU_UTILIZATION], 0.64)
    with pytest.raises(JetgaugeError, match="no column 'load'"):
        trace_of(tmp_path, own("gpu_util", "64"), columns=[("load", "%")])


def test_the_option_for_a_unit_keeps_the_name_that_was_given(tmp_path):
    text = own("GPU0", "215")
    with pytest.raises(JetgaugeError, match=re.escape("`--column 'GPU0=gpu_power [W]'`")):
        trace_of(tmp_path, text, columns=[("GPU0", "gpu_power")])
    assert trace_of(tmp_path, text, columns=[("GPU0", "gpu_power [W]")])[q.POWER].tolist() == [215] * 4


def test_names_that_could_mean_something_else_are_listed_and_not_read(tmp_path):
    trace = trace_of(tmp_path, own("gpu_util,mem_util,cpu_temp,temp,gpu_temp", "99,95,80,30,61"))
    assert {each: values[0] for each, values in trace.series.items()} == {
        q.GPU_UTILIZATION: 0.99,
        q.TEMPERATURE: 61,
    }
    assert "Not read: 'mem_util', 'cpu_temp', 'temp'." in trace.notes[0]
    with pytest.raises(JetgaugeError, match="two columns for one figure"):
        trace_of(tmp_path, own("gpu_util,gpu_load", "99,50"))


def test_the_memorys_size_shows_the_unit_of_its_use(tmp_path):
    trace = trace_of(tmp_path, own("gpu_util,memory_used,memory_total", "0,3,15360"))
    assert trace[q.MEMORY_USED][0] == 3 * MIB


@pytest.mark.parametrize(
    ("header", "stamps"),
    [
        ("Date,Time", ["2027-01-31,23:59:59", "2027-02-01,00:00:01"]),
        ("time", ["Sun Jan 31 23:59:59 2027", "Mon Feb  1 00:00:01 2027"]),
        ("Time (ms)", ["0", "2000"]),
        ("elapsed", ["0.5", "2.5"]),
        ("ts", ["1800000000000000000", "1800000002000000000"]),
    ],
)
def test_peoples_times(tmp_path, header, stamps):
    trace = trace_of(tmp_path, f"{header},gpu_util\n" + text_of(f"{stamp},50" for stamp in stamps))
    assert trace.times.tolist() == [0, 2]


def test_times_that_could_be_milliseconds(tmp_path):
    with pytest.raises(JetgaugeError, match="--column time=ms"):
        trace_of(tmp_path, "time,gpu_util\n0,50\n500,50\n1000,50\n")


@pytest.mark.parametrize(("name", "form"), [("gpu_id", "{}"), ("index", "{}"), ("GPU", "cuda:{}")])
def test_peoples_indices(tmp_path, name, form):
    rows = [f"{n},{form.format(gpu)},{98 - 90 * gpu}" for n in range(4) for gpu in (0, 1)]
    traces = traces_of(tmp_path, text_of([f"time,{name},gpu_util", *rows]))
    assert [(each.subject.gpu, len(each), each[q.GPU_UTILIZATION][0]) for each in traces] == [
        ("0", 4, 0.98),
        ("1", 4, 0.08),
    ]


def test_an_index_that_counts_the_rows_names_no_gpu(tmp_path):
    assert len(trace_of(tmp_path, "index,gpu_util\n" + text_of(f"{n},50" for n in range(9)))) == 9


def test_a_file_in_a_windows_code_page(tmp_path):
    trace = trace_of(tmp_path, own("GPU,Temp (°C),Util (%)", "GeForce RTX 3060,50,40").encode("cp1252"))
    assert (trace[q.TEMPERATURE][0], trace[q.GPU_UTILIZATION][0], len(trace)) == (50, 0.4, 4)


@pytest.mark.once
@pytest.mark.parametrize("version", VERSIONS)
def test_what_the_real_jtop_client_logs(tmp_path, version):
    tree, log = build("agx-orin", tmp_path / "tree"), tmp_path / "log.csv"
    with jtop_service(tree, version, "MAXN") as service:
        python = environment_of(version) / "bin/python"
        subprocess.run(service.inside(python, "-c", _JTOP_LOGGER, log), check=True, timeout=120)
    (trace,) = read_log(log)
    assert (len(trace), trace.subject.logged_by, trace.subject.family) == (3, "jtop", "Orin")
    assert (trace[q.GPU_UTILIZATION][0], trace[q.TEMPERATURE][0], trace.subject.power_mode) == (
        0.5,
        52.25,
        "MAXN",
    )
    assert trace[q.POWER][0] == pytest.approx(16.0 + 3.2 + 6.0)  # the tree's rails, less one that they feed
    assert next(csv.DictReader(log.read_text().splitlines()))["Power TOT"] == "26200"
    assert q.MEMORY_BANDWIDTH not in trace.series


def test_jtops_cores_that_are_off_and_its_quoted_uptime(tmp_path):
    trace = trace_of(tmp_path, text_of([logs.JTOP_HEADER, *map(logs.jtop_line, range(14_398, 14_402))]))
    assert (trace[q.CPU_UTILIZATION], trace[q.CPU_BUSIEST_CORE]) == (
        pytest.approx([0.4] * 4),
        pytest.approx([0.9] * 4),
    )
    assert trace.subject.power_mode == "25W"


def test_dmon_with_several_gpus_and_its_header_again(tmp_path):
    page = [logs.DMON_HEADER, *(logs.dmon_line(index=gpu, load=gpu * 80) for gpu in (0, 1))]
    text = text_of(
        line[21:] if line[0] == " " else "#" + line[22:] for line in text_of(page * 3).splitlines()
    )
    idle, busy = traces_of(tmp_path, text)
    assert (idle[q.GPU_UTILIZATION].tolist(), busy[q.GPU_UTILIZATION].tolist()) == ([0] * 3, [0.8] * 3)
    assert (busy[q.DECODER][0], busy[q.MEMORY_BUSY][0], busy[q.GPU_FREQUENCY][0]) == (0.07, 0.2, 1755e6)
    assert not [note for note in busy.notes if "left out" in note]


def test_the_plain_table_with_several_gpus_one_of_which_fails(tmp_path):
    panels = [logs.smi_panel(second, [0, 80], 55) for second in range(3)]
    panels[2] = panels[2].replace("  80%", " ERR!")
    idle, busy = traces_of(tmp_path, text_of(panels))
    np.testing.assert_equal(
        [idle[q.GPU_UTILIZATION], busy[q.GPU_UTILIZATION]], [[0, 0, 0], [0.8, 0.8, np.nan]]
    )
    assert (busy.subject.name, busy[q.POWER_LIMIT][0], busy[q.MEMORY_USED][0]) == (
        "NVIDIA A40",
        300,
        4000 * MIB,
    )
    assert "'ERR!'" in busy.events[0].text


@pytest.mark.parametrize(
    "noise",
    [
        "^Cuser@host:~$ nvidia-smi --format=csv --query-gpu=utilization.gpu,power.draw -l 1",
        "user@host:~$ nvidia-smi --format=csv --query-gpu=utiliz\rzation.gpu,power.draw",
        "user@host:~$ nvidia-smi --format=csv --query-gpu=\rutilization.gpu,power.draw",
        "70 %, 15" + "\0" * 100_000,
        "Script started on 2027-03-14 09:26:53+0000",
    ],
    ids=["prompt", "wrapped", "wrapped at a name", "hole", "script"],
)
def test_lines_that_are_not_data_are_left_out_and_counted(tmp_path, noise):
    query = "utilization.gpu [%], power.draw [W]\n" + "70 %, 150.00 W\n" * 3
    trace = trace_of(tmp_path, f"{noise}\n{query}" * 2)
    assert (trace[q.GPU_UTILIZATION].tolist(), trace[q.POWER].tolist()) == (
        pytest.approx([0.7] * 6),
        [150] * 6,
    )
    assert "not data" in trace.notes[0]


@pytest.mark.parametrize(
    "error",
    ["Failed to initialize NVML: Unknown Error", nvidia_smi_line(2).replace("100 %", "[GPU is lost]")],
)
def test_a_drivers_error_is_an_event(tmp_path, error):
    trace = trace_of(tmp_path, text_of([NVIDIA_SMI_HEADER, nvidia_smi_line(0), nvidia_smi_line(1), error]))
    (event,) = (each.text for each in trace.events)
    assert event.startswith("After 2 rows")
    assert ("NVML: Unknown Error" if "NVML" in error else "[GPU is lost]") in event


def test_an_echoed_query_is_the_header_that_noheader_left_out(tmp_path):
    command = "$ nvidia-smi --query-gpu=utilization.memory,utilization.gpu --format=csv,noheader -l 1"
    rows = "\n" + "20 %, 70 %\n" * 3
    trace = trace_of(tmp_path, (command + rows) * 2)
    assert (trace[q.GPU_UTILIZATION], trace[q.MEMORY_BUSY]) == (
        pytest.approx([0.7] * 6),
        pytest.approx([0.2] * 6),
    )
    with pytest.raises(JetgaugeError, match="header is missing"):
        trace_of(tmp_path, f"{command} | ./reorder{rows}")
    with pytest.raises(JetgaugeError, match="columns change"):
        trace_of(tmp_path, command + rows + command.replace("utilization.memory", "fan.speed") + rows)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\n=====NVSMI LOG=====\n\nGPU 00000000:01:00.0\n    Utilization\n        Gpu : 47 %\n", "-q"),
        ('<?xml version="1.0" ?>\n<nvidia_smi_log>\n<utilization>\n<gpu_util>47 %</gpu_util>\n', "-q"),
        ("# gpu   pid  type   sm  mem  command\n    0  4242     C   47    6  python\n", "pmon"),
    ],
)
def test_nvidia_smis_other_reports_are_refused_by_name(tmp_path, text, name):
    with pytest.raises(JetgaugeError, match=f"`nvidia-smi {name}`, which is not read.*dmon"):
        trace_of(tmp_path, text)


def test_impossible_figures_are_left_out_with_a_note(tmp_path):
    header = "utilization.gpu [%], power.draw [W], power.limit [W]"
    trace = trace_of(tmp_path, text_of([header, "98, 590, 115", "974, 50, 115", "98, 130, 115"]))
    np.testing.assert_equal(
        [trace[q.GPU_UTILIZATION], trace[q.POWER]], [[0.98, np.nan, 0.98], [np.nan, 50, 130]]
    )
    assert "590 W is impossible at a limit of 115 W" in " ".join(trace.notes)
    assert "Impossible figures in 'utilization.gpu [%]'" in " ".join(trace.notes)


def test_nvidia_smi_on_an_orin_names_the_tools_that_work(tmp_path):
    with pytest.raises(JetgaugeError, match=r"tegrastats.*record"):
        trace_of(tmp_path, "index, name, utilization.gpu [%]\n" + "0, Orin (nvgpu), [N/A]\n" * 3)


def test_gzip(tmp_path):
    path, packed = (
        tmp_path / "run.log.gz",
        gzip.compress(text_of([logs.tegrastats_line(load=96)] * 12).encode()),
    )
    path.write_bytes(packed)
    assert read_log(path)[0][q.GPU_UTILIZATION].tolist() == [0.96] * 12
    for damaged in (packed[:-20], b"text"):
        path.write_bytes(damaged)
        with pytest.raises(JetgaugeError, match="zcat"):
            read_log(path)


def test_a_models_name_does_not_tell_gpus_apart(tmp_path):
    with pytest.raises(JetgaugeError, match="--gpu-count 2"):
        trace_of(tmp_path, "time,GPU,util\n" + text_of(f"{n // 2},A100,{n % 2 * 99}" for n in range(12)))


@pytest.mark.parametrize(
    "text",
    [
        own("GR3D_FREQ (%),power", "9,153"),
        own("gpu_util,emc_freq,power", "9,2133,153"),
        own("gpu_util,cpu1,cpu2,power", "9,5,7,153"),
        own("gpu_util,cpu_mw,power", "9,800,153"),
        own("gpu_util,power", "9,153") + "1800000004,0,0\n",
        own("gpu_util,power", "9,153"),
        own("gpu_id,gr3d_util,power", "0,9,153"),
    ],
    ids=["gr3d", "emc", "cores", "milliwatts", "zero", "no sign", "signs of both"],
)
def test_watts_are_not_assumed_of_what_may_be_a_jetsons_rail(tmp_path, text):
    with pytest.raises(JetgaugeError, match=r"unsure.*`--column power=W` or `--column power=mW`"):
        trace_of(tmp_path, text)
    assert trace_of(tmp_path, text, columns=[("power", "mW")])[q.POWER][0] == pytest.approx(0.153)
    assert trace_of(tmp_path, text.replace(",153", ",7400"))[q.POWER][0] == pytest.approx(7.4)


@pytest.mark.parametrize(
    ("names", "cells"), [("memclock,cpu_pct", "1593,5"), ("gpu_id", "0"), ("power_limit_w", "300")]
)
def test_a_cards_other_columns_show_that_its_power_is_in_watts(tmp_path, names, cells):
    trace = trace_of(tmp_path, own(f"gpu_util,{names},power", f"9,{cells},153"))
    assert (trace[q.POWER].tolist(), "'power' is Power in W" in trace.notes[0]) == ([153] * 4, True)


def test_an_empty_memory_size_shows_no_unit(tmp_path):
    with pytest.raises(JetgaugeError, match="--column memory_used=GiB"):
        trace_of(tmp_path, own("gpu_util,memory_used,memory_total", "9,12,"))


def test_beside_a_cpus_figures_a_plain_name_may_be_the_hosts(tmp_path):
    text = own("cpu_pct,gpu_util,gpu_memory_mb,total_memory_mb,temp", "5,64,900,32000,70")
    trace = trace_of(tmp_path, text)
    assert set(trace.series) == {q.GPU_UTILIZATION, q.MEMORY_USED}
    assert "Not read: 'cpu_pct', 'total_memory_mb', 'temp'." in trace.notes[0]
    assert trace_of(tmp_path, text, columns=[("temp", "gpu_temp")])[q.TEMPERATURE][0] == 70
    assert q.MEMORY_USED not in trace_of(tmp_path, own("cpu_pct,gpu_pct,ram_used_mb", "5,64,900")).series
    assert trace_of(tmp_path, own("cpu_pct,gr3d_pct,ram_used_mb", "5,64,900"))[q.MEMORY_USED][0] == 900 * MIB


def test_a_column_gpu_is_an_index_only_if_it_goes_round(tmp_path):
    def log(cells):
        return "time,gpu,power_w\n" + text_of(f"{n},{cell},{100 + cell}" for n, cell in enumerate(cells))

    assert len(trace_of(tmp_path, log([0] * 6).replace("power_w", "power.draw"))) == 6
    assert [each[q.POWER].tolist() for each in traces_of(tmp_path, log([0, 1] * 3))] == [[100] * 3, [101] * 3]
    for loads in ([0, 0, 1, 0, 1, 1], [0, 1, 2], [0] * 6, [99] * 6):
        with pytest.raises(JetgaugeError, match="--column gpu=gpu_util"):
            traces_of(tmp_path, log(loads))


@pytest.mark.parametrize(
    "layout", [logs.smi_panel(0, [80], 55), text_of([logs.DMON_HEADER, logs.dmon_line(load=80)])]
)
def test_a_jobs_own_output_beside_a_layout_is_no_row(tmp_path, layout):
    output = ["loss 0.5, 12, 0.25, 7", "shape 1,2,3,4,5,6,7,8,9", 'said "go']
    trace = trace_of(tmp_path, text_of([layout, *output * 4]))
    assert (trace[q.GPU_UTILIZATION].tolist(), "left out: 12" in trace.notes[0]) == ([0.8], True)


def test_a_table_that_never_names_the_gpu_is_read_once_the_user_does(tmp_path):
    text = "sec,mw\n0,13\n1,57\n"
    with pytest.raises(JetgaugeError, match="say which column"):
        trace_of(tmp_path, text)
    assert trace_of(tmp_path, text, columns=[("mw", "power [mW]")])[q.POWER] == pytest.approx([0.013, 0.057])
