import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jetgauge.diagnosis.verdict import judge
from jetgauge.model import quantities as q
from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.logs import cells as limits
from jetgauge.traces.logs import read_log
from jetgauge.views.data import csv_header, csv_rows
from support import logs
from support.logs import (
    NVIDIA_SMI_HEADER,
    TEGRASTATS,
    nvidia_smi_line,
    tegrastats_line,
    text_of,
    trace_of,
    traces_of,
)
from support.traces import trace_at

SEEDED = settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
HEADER = "timestamp,gpuUtil,gpuFreq,gpuFreqPct\n"
LAB = HEADER + "0.0,0.0,306,30.0\n1.003,97.4,1020,100.0\n2.005,,1020,100.0\n3.008,88.5,918,90.0\n"
SMI = text_of([NVIDIA_SMI_HEADER, *(nvidia_smi_line(n / 2, load=90 + n) for n in range(4))])


ROWS = [{"second": n, "load": 90 + n, "watts": 30 + n} for n in range(4)]
TABLES = {
    "own": text_of([logs.OWN_HEADER, *(logs.own_line(**row) for row in ROWS)]),
    "jtop": text_of([logs.JTOP_HEADER, *(logs.jtop_line(**row) for row in ROWS)]),
    "Jetson Power GUI": text_of([logs.POWER_GUI_HEADER, *(logs.power_gui_line(**row) for row in ROWS)]),
}
LAYOUTS = {
    "nvidia-smi dmon": text_of([logs.DMON_HEADER, *(logs.dmon_line(**row) for row in ROWS)]),
    "nvidia-smi": text_of(logs.smi_panel(row["second"], [row["load"]], row["watts"]) for row in ROWS),
}
FORMATS = {**TABLES, **LAYOUTS}


def each_line(change):
    return lambda text: text_of(map(change, text.splitlines()))


def semicolons(text):
    return text.replace(",", ";")


def decimal_commas(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", semicolons(text))


def quoted(line, separator=","):
    return ",".join(f'"{cell.strip()}"' for cell in line.split(separator))


def reversed_rows(text):
    header, *rows = text.splitlines()
    return text_of([header, *reversed(rows)])


SAVED_AGAIN = {
    "byte order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "semicolons": semicolons,
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": decimal_commas,
    "quoted decimal commas": lambda text: each_line(lambda line: quoted(line, ";"))(decimal_commas(text)),
    "thousands points": lambda text: re.sub(r"\b1(020|755)\b", r"1.\1", decimal_commas(text)),
    "thousands commas": lambda text: re.sub(r"\b1(020|755)\b", r"1,\1", each_line(quoted)(text)),
    "thousands spaces": lambda text: re.sub(r"\b1(020|755)\b", "1\u202f\\1", text),
    "capitals": str.upper,
    "titles": lambda text: "Lab 3: GPU load, week 2\n,,,\n\n" + text,
    "a pasted command": lambda text: (
        "$ nvidia-smi --query-gpu=index,utilization.gpu,name --format=csv\n" + text
    ),
    "empty rows": lambda text: text.replace("\n", "\n,,,\n  \n"),
    "trailing separators": each_line(lambda line: line + ",,"),
    "reversed columns": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "another column": each_line(lambda line: line + ",remark"),
    "no final line end": str.rstrip,
    "header again": lambda text: text + text.partition("\n")[0] + "\n",
    "sorted": reversed_rows,
    "code fence": lambda text: f"```csv\n{text}```\n",
}


def assert_same(found, expected):
    assert found.times == pytest.approx(expected.times, abs=1e-6)
    assert found.series.keys() == expected.series.keys()
    for quantity, values in expected.series.items():
        np.testing.assert_allclose(found[quantity], values)


def test_the_labs_file(tmp_path):
    trace = trace_of(tmp_path, LAB)
    assert trace.times.tolist() == [0, 1.003, 2.005, 3.008]
    np.testing.assert_allclose(trace[q.GPU_UTILIZATION], [0, 0.974, np.nan, 0.885])
    assert trace[q.GPU_FREQUENCY_MAX].tolist() == [1020e6] * 4
    assert trace.notes == []


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_figures_that_were_written(tmp_path, name):
    trace = trace_of(tmp_path, FORMATS[name])
    assert (trace.times.tolist(), trace.subject.logged_by) == ([0, 1, 2, 3], None if name == "own" else name)
    assert trace[q.GPU_UTILIZATION] == pytest.approx([0.90, 0.91, 0.92, 0.93])
    assert trace[q.POWER] == pytest.approx([30, 31, 32, 33])
    assert trace[q.TEMPERATURE].tolist() == [61] * 4
    assert trace.subject.family == ("Orin" if name in ("jtop", "Jetson Power GUI") else None)
    assert not [note for note in trace.notes if "left out" in note]


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    "change", ["byte order mark and CRLF", "UTF-16", "capitals", "titles", "no final line end", "code fence"]
)
def test_a_layout_saved_again_gives_the_same_trace(tmp_path, name, change):
    assert_same(trace_of(tmp_path, SAVED_AGAIN[change](LAYOUTS[name])), trace_of(tmp_path, LAYOUTS[name]))


@pytest.mark.parametrize("text", [LAB, SMI, *TABLES.values()], ids=["lab", "nvidia-smi", *TABLES])
@pytest.mark.parametrize("change", SAVED_AGAIN)
def test_a_file_saved_again_gives_the_same_trace(tmp_path, text, change):
    assert_same(trace_of(tmp_path, SAVED_AGAIN[change](text)), trace_of(tmp_path, text))


def test_a_sheet_sorted_by_utilization_is_put_back_but_appended_logs_stay_in_turn(tmp_path):
    rows = [f"{second}.0,{99 if 10 <= second < 20 else 0},1020,100.0" for second in range(30)]
    by_load = sorted(rows, key=lambda row: row.split(",")[1])
    assert_same(trace_of(tmp_path, HEADER + text_of(by_load)), trace_of(tmp_path, HEADER + text_of(rows)))
    twice = trace_of(tmp_path, (HEADER + text_of(rows)) * 2)[q.GPU_UTILIZATION]
    assert twice.tolist() == ([0] * 10 + [0.99] * 10 + [0] * 10) * 2


def test_nvidia_smi_with_no_units_and_no_way_to_tell_its_gpus_apart(tmp_path):
    trace = trace_of(tmp_path, "power.draw [W], utilization.gpu [%]\n" + "310.25, 100\n" * 6)
    assert (trace[q.POWER][0], "--gpu-count" in trace.notes[0]) == (310.25, True)


def test_names_as_words_and_a_row_of_units(tmp_path):
    text = LAB.replace(HEADER, "Timestamp (s),GPU Util (%),gpu_freq [MHz],GPU Freq Pct\ns,%,MHz,%\n")
    assert_same(trace_of(tmp_path, text), trace_of(tmp_path, LAB))


@pytest.mark.parametrize(
    "stamps",
    [
        ["1800000000.5", "1800000001.5", "1800000002.5"],
        ["1800000000500", "1800000001500", "1800000002500"],
        ["2027-01-31T23:59:59.5Z", "2027-02-01T00:00:00.5Z", "2027-02-01T01:00:01.5+01:00"],
        ["31.01.2027 23:59:59", "01.02.2027 00:00:00", "01.02.2027 00:00:01"],
        ["1/2/2027 11:59:59 PM", "1/3/2027 12:00:00 AM", "1/3/2027 12:00:01 AM"],
        ["01/02/27 23:59:59", "02/02/27 00:00:00", "02/02/27 00:00:01"],
        ["23:59:59", "0:00:00", "0:00:01"],
        ["26:58.9", "26:59.9", "27:00.9"],
    ],
)
def test_ways_to_write_times(tmp_path, stamps):
    trace = trace_of(tmp_path, HEADER + text_of(f"{stamp},5,306,30" for stamp in stamps))
    assert trace.times == pytest.approx([0, 1, 2])


def test_times_that_lost_their_seconds_are_not_used(tmp_path):
    text = HEADER + text_of(f"14.03.2027 09:{minute},5,306,30" for minute in (26, 26, 27))
    assert not trace_of(tmp_path, text).is_timed
    assert trace_of(tmp_path, text, interval_seconds=2).times.tolist() == [0, 2, 4]


def test_a_clock_in_kilohertz(tmp_path):
    trace = trace_of(tmp_path, HEADER + "0,50,624750,100\n")
    assert (trace[q.GPU_FREQUENCY][0], "kHz" in trace.notes[0]) == (624.75e6, True)


def test_a_ceiling_that_changes_is_followed(tmp_path):
    trace = trace_of(tmp_path, HEADER + "0,99,612,100.0\n1,99,1020,100.0\n2,0,306,30.0\n")
    assert (trace[q.GPU_FREQUENCY_MAX] / 1e6).tolist() == [612, 1020, 1020]


@pytest.mark.parametrize("text", [LAB, SMI], ids=["lab", "nvidia-smi"])
def test_a_last_line_cut_anywhere_loses_only_that_line(tmp_path, text):
    *lines, last = text.splitlines()
    expected = trace_of(tmp_path, text_of(lines))
    for length in range(1, len(last)):
        assert_same(trace_of(tmp_path, text_of(lines) + last[:length]), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows of data"),
        (HEADER + "0,,,\n", "no figure"),
        ("a,b\n1,2\n", "--column"),
        (SMI.partition("\n")[2], "header is missing"),
        (each_line("Mar 14 09:26:53 {}".format)(SMI), "logger such as `ts`"),
        (b"PK\x03\x04\x14\x00", "Save the sheet as CSV"),
        (b"\x1f\x8b\x08\x00", "compressed"),
        (LAB + "Average,61.9,816,80\n", r"Row 6, column 'timestamp': 'Average'"),
        (LAB.replace("97.4", "about 97"), r"Row 3, column 'gpuUtil': 'about 97'"),
        (LAB.replace("97.4", '"9\n7"'), "is not a number"),
        (LAB.replace("97.4", "1e999"), "too large"),
        (LAB.replace("918", "918 W"), "not a number in MHz"),
        (LAB.replace("gpuFreq,", "gpuFreq (GHz),"), "gpuFreq \\(GHz\\)=MHz"),
        (LAB.replace("gpuFreqPct", "GPUutil"), "two columns"),
        (LAB.replace(".", ","), "no number holds the separator"),
        ("timestamp;gpuUtil;gpuFreq\n0;50;1.020\n", "'1.020' could have decimals or thousands"),
        (HEADER + "46460.39367,5,306,30\n46460.39368,5,306,30\n", "not seconds"),
        (SMI.replace("2027/03/14 09:26:54.000", "noon"), "Row 4, .*'noon' is not a time"),
        (HEADER + '0,"5\n' + "1,5,306,30\n" * 20_000, "quotation mark"),
        (HEADER + '0,"5\n1,5,306,30\n', "quotation mark"),
        (HEADER.strip() + ",x" * 15_000 + "\n" + "1," * 15_003 + "1\n", "limit of 1000 columns"),
        (SMI + text_of([",".join(line.split(",")[::-1]) for line in SMI.splitlines()]), "change at row 6"),
        (HEADER + "9" * 70_000, "Line 2 is longer"),
    ],
    ids=lambda value: value if len(value) < 40 and isinstance(value, str) else "",
)
def test_what_cannot_be_read_gets_its_cause(tmp_path, text, message):
    with pytest.raises(JetgaugeError, match=message):
        trace_of(tmp_path, text)


def test_limits_on_size_and_rows(tmp_path, monkeypatch):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(limits.LARGEST_BYTES + 1)
    with pytest.raises(JetgaugeError, match="limit of 4 GiB"):
        read_log(tmp_path / "sparse")
    monkeypatch.setattr(limits, "MOST_ROWS", 3)
    with pytest.raises(JetgaugeError, match="limit of 3 rows"):
        trace_of(tmp_path, LAB)


def test_a_header_can_be_given(tmp_path):
    header, _, rows = SMI.partition("\n")
    assert_same(trace_of(tmp_path, rows, header=header), trace_of(tmp_path, SMI))


def test_not_available_is_unknown_and_not_zero(tmp_path):
    means = judge(
        trace_of(tmp_path, SMI.replace("310.25 W", "[N/A]").replace(" 61", " [Not Supported]"))
    ).means
    assert not {"power_watts", "temperature_celsius"} & set(means)


def test_a_column_of_a_later_driver_is_ignored(tmp_path):
    header, *rows = SMI.splitlines()
    text = text_of(
        [f"{header}, clocks_event_reasons_counters.sw_power_cap [us]", *(f"{r}, 12 us" for r in rows)]
    )
    assert_same(trace_of(tmp_path, text), trace_of(tmp_path, SMI))


def test_thors_constant_memory_figure_is_no_evidence(tmp_path):
    assert str(judge(trace_of(tmp_path, SMI)).verdict) == "gpu-bound"
    assert str(judge(trace_of(tmp_path, SMI.replace("A40", "Thor"))).verdict) == "undetermined"


def test_throttle_reasons_become_limits(tmp_path):
    header = (
        "utilization.gpu [%], clocks_event_reasons.sw_power_cap, clocks_throttle_reasons.hw_thermal_slowdown"
    )
    assessment = judge(trace_of(tmp_path, text_of([header, *["100 %, Active, Not Active"] * 5])))
    assert [limit.id for limit in assessment.limits] == ["power"]


def three_gpus(*, indexed, period=1, apart=0.002, queries=5):
    rows = [
        nvidia_smi_line(n * period + gpu * apart, gpu, load=gpu * 50)
        for n in range(queries)
        for gpu in range(3)
    ]
    text = text_of([NVIDIA_SMI_HEADER, *rows])
    return text if indexed else re.sub(r"(?m)^([^,]*),[^,]*", r"\1", text)


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize(("period", "apart"), [(1, 0.002), (1, 0.09), (0.03, 0.001), (5.1, 0), (5.6, 0.3)])
def test_several_gpus_are_never_mixed(tmp_path, indexed, period, apart):
    text = three_gpus(indexed=indexed, period=period, apart=apart)
    if not indexed:
        with pytest.raises(JetgaugeError, match="--gpu-count 3"):
            traces_of(tmp_path, text)
    traces = traces_of(tmp_path, text, gpu_count=None if indexed else 3)
    found = [(trace.subject.gpu, len(trace), judge(trace).gpu_utilization_mean) for trace in traces]
    assert found == [("0", 5, 0), ("1", 5, 50), ("2", 5, 100)]


def test_a_lost_row_would_swap_the_gpus_and_is_refused(tmp_path):
    lines = three_gpus(indexed=False, queries=12).splitlines()
    with pytest.raises(JetgaugeError, match="do not have 3 rows"):
        traces_of(tmp_path, text_of(lines[:5] + lines[6:]), gpu_count=3)


def test_one_gpu_that_is_logged_in_bursts_is_never_split(tmp_path):
    text = "timestamp, utilization.gpu [%]\n" + text_of(
        f"{n // 5 / 10 + n % 5 / 200}, 99 %" for n in range(50)
    )
    with pytest.raises(JetgaugeError, match="--gpu-count 1"):
        traces_of(tmp_path, text)
    assert len(trace_of(tmp_path, text, gpu_count=1)) == 50


def test_figures_that_take_turns_show_several_gpus_where_there_are_no_times(tmp_path):
    with pytest.raises(JetgaugeError, match="--gpu-count 2"):
        traces_of(
            tmp_path, "utilization.gpu [%], memory.used [MiB]\n" + "99 %, 9000 MiB\n98 %, 300 MiB\n" * 4
        )


def test_a_header_before_every_few_rows_shows_several_gpus_where_there_are_no_times(tmp_path):
    calls = [f"utilization.gpu [%]\n{load} %\n{load + 1} %\n" for load in (0, 90, 40, 7, 66, 20, 98, 3)]
    with pytest.raises(JetgaugeError, match="--gpu-count 2"):
        traces_of(tmp_path, "".join(calls))
    first, second = traces_of(tmp_path, "".join(calls), gpu_count=2)
    assert second[q.GPU_UTILIZATION] - first[q.GPU_UTILIZATION] == pytest.approx([0.01] * 8)
    with pytest.raises(JetgaugeError, match="do not have 2 rows"):
        traces_of(tmp_path, "".join(calls).replace("90 %\n", ""), gpu_count=2)


@pytest.mark.parametrize("queries", [1, 4])
def test_other_cards_with_no_times_are_not_mixed_either(tmp_path, queries):
    with pytest.raises(JetgaugeError, match="several GPUs"):
        traces_of(tmp_path, "name, utilization.gpu [%]\n" + "NVIDIA A40, 100 %\nNVIDIA T4, 0 %\n" * queries)


CELL = st.one_of(st.none(), st.integers(10, 1000))


@SEEDED
@given(st.lists(st.lists(CELL, min_size=len(q.COLUMNS), max_size=len(q.COLUMNS)), min_size=1, max_size=8))
def test_every_column_that_we_write_is_read_back(tmp_path, rows):
    cells = np.array([[500] * len(q.COLUMNS), *rows], float).T / 10
    series = {column: values / column.unit.scale for column, values in zip(q.COLUMNS, cells)}
    written = trace_at(np.arange(len(rows) + 1) / 2, series, name='=A "board", no. 2', power_mode="25W")
    text = csv_header(all_columns=True) + "".join(csv_rows(written, all_columns=True))
    trace = trace_of(tmp_path, text)
    assert_same(trace, written.round_as_written())
    assert (trace.subject.name, trace.subject.power_mode) == (written.subject.name, "25W")


SAMPLES = [LAB, SMI, three_gpus(indexed=False), *FORMATS.values()]
SAMPLES += [text_of(tegrastats_line(name, second) for second in range(3)) for name in TEGRASTATS]
DAMAGE = st.tuples(st.floats(0, 1), st.integers(0, 30), st.text('0159.,;:%@[]/" \n\0eé-', max_size=6))


@settings(SEEDED, max_examples=600)
@given(st.sampled_from(SAMPLES), st.lists(DAMAGE, min_size=1, max_size=4))
@pytest.mark.filterwarnings("error")
def test_a_damaged_log_gives_a_sound_trace_or_a_message(tmp_path, text, damage):
    for place, length, inserted in damage:
        start = int(place * len(text))
        text = text[:start] + inserted + text[start + length :]
    try:
        traces = traces_of(tmp_path, text)
    except JetgaugeError:
        return
    for trace in traces:
        assert trace.times[0] == 0
        assert (np.diff(trace.times) > 0).all()
        assert {len(values) for values in trace.series.values()} == {len(trace)}
        assert 0 <= (judge(trace).gpu_utilization_mean or 0) <= 100.5
