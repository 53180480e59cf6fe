import textwrap
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jetgauge.diagnosis.verdict import judge
from jetgauge.model import quantities as q
from jetgauge.model.trace import without_gaps
from jetgauge.support.errors import JetgaugeError
from support.logs import START, TEGRASTATS, tegrastats_line, text_of, trace_of

SEEDED = settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@pytest.mark.parametrize(
    ("generation", "cpu_percent", "memory_mhz", "watts"),
    [
        ("tx1-early", 30, 1600, None),
        ("nano", 60, 1600, 7),  # the input rail alone, and no offline core
        ("tx2", 30, 1866, 7),
        ("agx-xavier", 30, 2133, 11),  # GPU and CPU are rails here, and sensors too
        ("agx-orin-5", 15, 3199, 12),  # without VDDQ; a second cluster at 0 MHz
        ("orin-nano-6", 20, 3199, 7),
        ("agx-orin-7.2", 10, 3199, 12),  # the first of two temperatures, and of three powers
        ("thor", 120 / 14, 4266, 7),
    ],
)
def test_every_generation(tmp_path, generation, cpu_percent, memory_mhz, watts):
    means = judge(trace_of(tmp_path, tegrastats_line(generation) + "\n")).means
    expected = {
        "gpu_utilization_percent": None if generation == "thor" else 99,
        "gpu_clock_mhz": 918,
        "memory_bandwidth_percent": 30,
        "memory_clock_mhz": memory_mhz,
        "memory_used_mib": 2048,
        "cpu_utilization_percent": cpu_percent,
        "cpu_busiest_core_percent": 100,
        "power_watts": watts,
        "temperature_celsius": None if generation == "tx1-early" else 55.5,
    }
    assert means == pytest.approx({key: value for key, value in expected.items() if value}, abs=1e-3)


@pytest.mark.parametrize("emc", ["EMC_FREQ 0% ", ""])
def test_without_root_the_memory_figure_is_unknown_and_not_zero(tmp_path, emc):
    line = tegrastats_line().replace("EMC_FREQ 30%@3199 ", emc).replace("99%@[918]", "99%")
    assessment = judge(trace_of(tmp_path, text_of([line] * 10)))
    assert (str(assessment.verdict), assessment.gpu_utilization_mean) == ("undetermined", 99)
    assert not {"memory_bandwidth_percent", "gpu_clock_mhz"} & set(assessment.means)
    assert "sudo tegrastats" in " ".join(assessment.notes)


def test_a_line_with_no_gpu_keeps_its_other_figures(tmp_path):
    line = tegrastats_line("thor").replace("EMC_FREQ 30%@4266 GR3D_FREQ @[918,918,918] ", "")
    assessment = judge(trace_of(tmp_path, line + "\n"))
    assert (str(assessment.verdict), assessment.gpu_utilization_mean) == ("undetermined", None)
    assert (assessment.means["power_watts"], assessment.means["memory_used_mib"]) == (7, 2048)


def test_thor_without_its_input_rail_has_no_total(tmp_path):
    line = tegrastats_line("thor").partition(" VIN 7000")[0]
    assert q.POWER not in trace_of(tmp_path, line + "\n").series


def test_a_sensor_that_comes_and_goes(tmp_path):
    lines = [tegrastats_line(second=n, celsius=value) for n, value in enumerate([40, -256, 0, 44])]
    lines[2] = lines[2].replace(" gpu@0C", "")
    np.testing.assert_equal(trace_of(tmp_path, text_of(lines))[q.TEMPERATURE], [40, np.nan, np.nan, 44])


@pytest.mark.parametrize("interval", [0.1, 0.523, 1, 1.03, 5])
def test_stamps_in_whole_seconds_give_even_times_with_no_false_gap(tmp_path, interval):
    true_times = np.arange(300) * interval
    times = trace_of(tmp_path, text_of(tegrastats_line(second=0.4 + time) for time in true_times)).times
    assert times == pytest.approx(true_times, abs=1)
    assert (np.diff(times) > 0).all()
    assert np.array_equal(without_gaps(np.diff(times)), np.diff(times))


def test_a_pause_stays_a_gap_and_is_no_working_time(tmp_path):
    trace = trace_of(tmp_path, text_of(tegrastats_line(second=n) for n in [*range(30), *range(600, 630)]))
    assessment = judge(trace)
    assert [(phase.start_seconds, phase.end_seconds) for phase in assessment.phases] == [(0, 30), (600, 630)]
    assert (assessment.working_seconds, assessment.energy_joules) == (60, 420)


@pytest.mark.parametrize("jump", [-3600, 55 * 365 * 86400])
def test_a_clock_that_is_set_during_the_log(tmp_path, jump):
    trace = trace_of(tmp_path, text_of(tegrastats_line(second=n + jump * (n > 4)) for n in range(10)))
    assert trace.times.tolist() == list(range(10))
    assert "time was set" in trace.notes[0]


def test_missing_times_come_from_the_option_or_are_unknown(tmp_path):
    text = text_of([tegrastats_line("nano", load=5)] * 3)
    assumed, told = trace_of(tmp_path, text), trace_of(tmp_path, text, interval_seconds=0.25)
    assert (assumed.times.tolist(), told.times.tolist()) == ([0, 1, 2], [0, 0.25, 0.5])
    assert (assumed.is_timed, told.is_timed) == (False, True)


def test_the_maximum_clock_is_assumed_only_from_a_saturated_gpu(tmp_path):
    light = text_of(tegrastats_line(second=n, load=20, clock=305) for n in range(5))
    full = text_of(tegrastats_line(second=n) for n in range(5))
    assert q.GPU_FREQUENCY_MAX not in trace_of(tmp_path, light).series
    assert trace_of(tmp_path, light, max_clock_hertz=1020e6)[q.GPU_FREQUENCY_MAX][0] == 1020e6
    assert "assumed to be 918 MHz" in trace_of(tmp_path, full).notes[0]
    with pytest.raises(JetgaugeError, match="reaches 918 MHz"):
        trace_of(tmp_path, full, max_clock_hertz=625e6)


def test_lines_copied_from_a_web_page(tmp_path):
    line = tegrastats_line().replace(" ", "\N{NO-BREAK SPACE}")
    assert trace_of(tmp_path, line)[q.GPU_UTILIZATION].tolist() == [0.99]


@pytest.mark.parametrize(
    ("form", "interval"),
    [
        ("%b %d %H:%M:%S", 5),
        ("%a %b %d %H:%M:%S UTC %Y:", 2),
        ("[%Y-%m-%dT%H:%M:%S.%f+01:00]", 0.25),
        ("%b %d %H:%M:%S nano tegrastats[812]:", 5),
        ("%s.%f", 0.5),
    ],
)
def test_times_that_a_logger_added_are_used_even_past_midnight(tmp_path, form, interval):
    moments = [START.replace(hour=23, minute=59) + timedelta(seconds=n * interval) for n in range(40)]
    trace = trace_of(tmp_path, text_of(f"{at.strftime(form)} {tegrastats_line('nano')}" for at in moments))
    assert trace.times == pytest.approx(np.arange(40) * interval)


def test_colours_from_grep(tmp_path):
    line = tegrastats_line().replace("GR3D_FREQ", "\x1b[01;31m\x1b[KGR3D_FREQ\x1b[m\x1b[K")
    assert trace_of(tmp_path, line + "\n")[q.GPU_UTILIZATION].tolist() == [0.99]


def test_lines_that_are_broken_within_a_number_are_refused(tmp_path):
    line = tegrastats_line("nano")
    within_the_clock = line.index("@918") + 3
    with pytest.raises(JetgaugeError, match="narrow terminal"):
        trace_of(tmp_path, text_of([line[:within_the_clock], line[within_the_clock:]] * 5))


@pytest.mark.parametrize("generation", TEGRASTATS)
def test_lines_that_are_broken_between_words_are_joined(tmp_path, generation):
    lines = [tegrastats_line(generation, n, load=n, mw=7000 + n) for n in range(3)]
    whole = trace_of(tmp_path, text_of(lines))
    for width in range(60, 200, 3):
        pieces = [piece for line in lines for piece in textwrap.wrap(line, width, break_long_words=False)]
        joined = trace_of(tmp_path, text_of(pieces))
        np.testing.assert_equal(joined.series, whole.series, err_msg=str(width))
        assert joined.notes == whole.notes


def test_a_long_log_is_joined_throughout(tmp_path):
    lines = [tegrastats_line(second=n).replace(" VDD_IN", "\nVDD_IN") for n in range(4000)]
    assert trace_of(tmp_path, text_of(lines))[q.POWER].tolist() == [7] * 4000


def test_lines_of_different_boards_are_not_mixed(tmp_path):
    with pytest.raises(JetgaugeError, match="different boards, with 3964 and 7859 MB"):
        trace_of(tmp_path, text_of([tegrastats_line("nano"), tegrastats_line("tx2")]))


@pytest.mark.parametrize("per_second", [10**3, 10**9])
def test_unix_times_in_parts_of_a_second(tmp_path, per_second):
    stamps = [(9_000_000_000 + n) * per_second // 5 for n in range(12)]
    trace = trace_of(tmp_path, text_of(f"{stamp} {tegrastats_line('nano')}" for stamp in stamps))
    assert trace.seconds == pytest.approx(2.4, abs=1e-4)


def test_the_busiest_engine_of_each_kind_is_read(tmp_path):
    engines = ["NVENC off NVDEC 12%@858 NVDEC1 40%@858 NVDLA0 off", "NVENC 7%@793 NVDEC off NVDLA0 off"]
    trace = trace_of(tmp_path, text_of(f"RAM 1/2MB GR3D_FREQ 5%@306 {each} cpu@50C" for each in engines))
    assert (list(trace[q.DECODER]), list(trace[q.ENCODER])) == ([0.4, 0], [0, 0.07])
    assert q.DLA not in trace.series


def test_a_terminal_session_with_a_loss_of_power_in_it(tmp_path):
    lines = [tegrastats_line(second=n) for n in range(4)]
    text = (
        f"$ sudo tegrastats\r\n{lines[0]}\r\n\r\n{lines[1]} \r\n{chr(0) * 4096}{lines[2]}\n{lines[3]}\n^C\n"
    )
    trace = trace_of(tmp_path, text)
    assert trace.times.tolist() == [0, 1, 2, 3]
    assert "left out: 2, first '$ sudo tegrastats'" in trace.notes[0]


@pytest.mark.parametrize("generation", TEGRASTATS)
def test_a_last_line_cut_anywhere_is_dropped_or_right(tmp_path, generation):
    lines = [tegrastats_line(generation, second=n, load=50) for n in range(3)]
    whole = trace_of(tmp_path, "\n".join(lines))
    assert len(whole) == 3
    for length in range(1, len(lines[2]), 3):
        cut = trace_of(tmp_path, text_of(lines[:2]) + lines[2][:length])
        assert len(cut) >= 2
        for quantity, values in whole.series.items():
            assert cut[quantity].tolist() == values[: len(cut)].tolist()


ROW = st.fixed_dictionaries(
    {**{name: st.integers(0, 100) for name in ("load", "emc", "a", "b")}, "clock": st.integers(76, 1575)}
)


@SEEDED
@given(st.sampled_from(sorted(set(TEGRASTATS) - {"thor"})), st.lists(ROW, min_size=1, max_size=20))
def test_what_is_written_is_read(tmp_path, generation, rows):
    trace = trace_of(tmp_path, text_of(tegrastats_line(generation, n, **row) for n, row in enumerate(rows)))
    assert trace[q.GPU_UTILIZATION] * 100 == pytest.approx([row["load"] for row in rows])
    assert trace[q.GPU_FREQUENCY] / 1e6 == pytest.approx([row["clock"] for row in rows])
    assert trace[q.MEMORY_BANDWIDTH] * 100 == pytest.approx([row["emc"] for row in rows])
    assert trace[q.CPU_BUSIEST_CORE] * 100 == pytest.approx([max(row["a"], row["b"]) for row in rows])
