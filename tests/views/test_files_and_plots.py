import io
import multiprocessing
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jetgauge.model import quantities as q
from jetgauge.model.metrics import BY_SHORT_NAME
from jetgauge.runs.analyze import read_runs
from jetgauge.runs.run import Run
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import Writer
from jetgauge.traces.logs import Hints
from jetgauge.traces.resampler import METRICS
from jetgauge.views.drawers import Drawers
from jetgauge.views.plots import plot_details, plot_pair, plot_trace, png, trace_png
from jetgauge.views.saving import Saver
from support.histories import columns
from support.processes import REPOSITORY
from support.traces import trace_at


def trace_of(shares, times=None, hertz=510e6, most=1020e6, **facts):
    shares = np.array(shares, dtype=float)
    series = {
        q.GPU_UTILIZATION: shares,
        q.GPU_FREQUENCY: np.full(len(shares), hertz),
        q.GPU_FREQUENCY_MAX: np.full(len(shares), most),
    }
    return trace_at(range(len(shares)) if times is None else times, series, **facts)


def save(trace, path, all_columns=False):
    return Saver(Writer(print), all_columns).save(Run(trace), path)


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_every_quantity_has_one_column_and_every_column_is_documented():
    assert len({quantity.key for quantity in q.QUANTITIES}) == len(q.QUANTITIES)
    assert len(set(q.ALL_HEADERS)) == len(q.ALL_HEADERS)
    assert set(METRICS) <= set(BY_SHORT_NAME)
    manual = (REPOSITORY / "docs" / "metrics.md").read_text()
    assert [header for header in q.ALL_HEADERS if f"`{header}`" not in manual] == []


def test_the_file_holds_exactly_the_values_that_a_live_verdict_sees():
    random = np.random.default_rng(1)
    series = {column: random.uniform(0, 90, 25_000) / column.unit.scale for column in q.COLUMNS}
    trace = trace_at(np.arange(25_000) / 10, series)
    save(trace, Path("a.csv"), all_columns=True)
    cells = columns("a.csv")
    for column in q.COLUMNS:
        np.testing.assert_array_equal(
            np.array(cells[column.header]) / column.unit.scale, trace.round_as_written()[column]
        )
    assert cells["timestamp"] == list(trace.times)


def test_a_full_disk_keeps_the_earlier_files():
    save(trace_of([0.5]), Path("a.csv"))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))  # the CSV fits, and the plot does not
    try:
        with pytest.raises(JetgaugeError, match=r"Cannot write a\.csv"):
            save(trace_of([0.9]), Path("a.csv"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_four_columns_are_known_as_simulated_while_their_own_json_or_plot_is_beside_them():
    def subject():
        (run,) = read_runs(files.csv, Hints())
        return run.trace.subject.platform, run.trace.subject.power_mode

    files = save(trace_of([0.5], name="板", simulated=True, power_mode="25W"), Path("a.csv"))
    assert subject() == ("板 (simulated)", "25W")
    files.json.write_text('{"somebody": "else\'s"}')
    files.csv.write_bytes(files.csv.read_bytes().replace(b"\n", b"\r\n"))  # as git does on Windows
    assert subject() == ("板 (simulated)", "25W")
    files.csv.write_text(files.csv.read_text().replace("50.0", "60.0"))
    assert subject() == ("unknown platform", None)
    files.plot.write_text("not a picture")
    assert subject() == ("unknown platform", None)


def test_names_that_differ_after_a_dot_get_a_plot_each():
    plots = [save(trace_of([0.5]), Path(name))[1].name for name in ("run.1", "run.2", "run.3.csv")]
    assert plots == ["run.1.png", "run.2.png", "run.3.png"]


def test_the_plot_is_the_one_that_the_lab_asks_for():
    figure = plot_trace(trace_of([0, 0.9, 0.9], name="Jetson Orin Nano 8GB"))
    upper, lower = figure.axes
    assert list(figure.get_size_inches()) == [12, 8]
    assert figure.texts[0].get_text() == "GPU Performance - Jetson Orin Nano 8GB"
    assert (upper.get_ylabel(), lower.get_ylabel()) == ("GPU Utilization (%)", "GPU Frequency (% of max)")
    assert upper.get_ylim() == lower.get_ylim() == (0, 100)
    assert [line.get_color() for line in [*upper.lines, *lower.lines]] == ["green", "red", "blue", "red"]
    assert upper.lines[1].get_linestyle() == "--"
    assert (legend(upper)[-1], legend(lower)[-1]) == ("mean 60.0%", "mean 50.0%")


@pytest.mark.parametrize("rows", [20, 20_000])
def test_the_line_breaks_at_a_gap(rows):
    times = np.r_[np.arange(rows), 2 * rows + np.arange(rows)]
    known = np.isfinite(plot_trace(trace_of([0.5] * 2 * rows, times)).axes[0].lines[0].get_ydata())
    assert list(np.diff(known.astype(int))[np.diff(known)]) == [-1, 1]


def test_one_busy_second_in_an_idle_day_is_drawn_at_its_full_height():
    shares = np.zeros(86_400)
    shares[40_001] = 0.8
    figure = plot_trace(trace_of(shares))
    Path("day.png").write_bytes(png(figure))
    pixels = np.asarray(Image.open("day.png").convert("RGB"), dtype=int)
    box = figure.axes[0].get_position()
    top, bottom = (round((1 - edge) * len(pixels)) for edge in (box.y1, box.y0))
    panel = pixels[top:bottom]
    green_rows = np.flatnonzero((panel[..., 1] - panel[..., 0] > 40).any(axis=1))
    assert 100 * (1 - green_rows[0] / len(panel)) == pytest.approx(80, abs=1.5)


def pixels_of(picture):
    return np.asarray(Image.open(io.BytesIO(picture)).convert("RGB"), dtype=int)


def test_a_plot_on_shared_axes_is_matplotlibs_own_picture_with_nothing_of_the_one_before():
    traces = [trace_of([0.2, 0.9] * 9, name="a"), trace_of([0.7] * 18, name="b"), trace_of([0.5] * 40)]
    traces.append(trace_of([0.5] * 40, most=np.nan))
    with Drawers(several=True) as drawers:
        elsewhere = [plot() for plot in [drawers.start(trace) for trace in traces]]
    for trace, other in zip(traces, elsewhere):
        own = io.BytesIO()
        plot_trace(trace).savefig(own, dpi=150)
        assert np.array_equal(pixels_of(trace_png(trace)), pixels_of(own.getvalue()))
        assert other == trace_png(trace)
    assert not multiprocessing.active_children()


def test_a_drawing_process_that_is_killed_costs_no_plot():
    with Drawers(several=False) as drawers:
        (process,) = multiprocessing.active_children()
        process.kill()
        process.join()
        assert drawers.start(trace_of([0.5]))() == trace_png(trace_of([0.5]))


def test_a_missing_clock_is_said_and_one_without_a_ceiling_is_shown_in_megahertz():
    lower = plot_trace(trace_of([0.5, 0.5], hertz=np.nan)).axes[1]
    assert (list(lower.lines), lower.texts[0].get_text()) == ([], "The GPU clock was not reported")
    lower = plot_trace(trace_of([0.5, 0.5], most=np.nan)).axes[1]
    assert (lower.get_ylabel(), legend(lower)[-1]) == ("GPU Frequency (MHz)", "mean 510.0 MHz")


def test_names_in_a_comparison_stay_text():
    figure = plot_pair(trace_of([0.2] * 3, name=r"$\bad$"), trace_of([0.6] * 9), (r"_$\x$.csv", "b"))
    png(figure)
    assert legend(figure.axes[0]) == [r"_$\x$.csv", "mean 20.0%", "b", "mean 60.0%"]


def test_the_plots_mean_is_over_time_and_a_long_row_stays_level():
    trace = trace_of([0.2] * 20 + [0.8] * 8, [*range(20), *range(20, 100, 10)])
    upper = plot_trace(trace).axes[0]
    assert legend(upper)[-1] == "mean 68.0%"
    assert np.interp(28.9, *upper.lines[0].get_data()) == 80


def test_a_report_adds_bandwidth_power_and_temperature_and_names_the_phases():
    trace = trace_of([0] * 20 + [0.99] * 20, hertz=1020e6)
    for quantity, value in {
        q.MEMORY_BANDWIDTH: 0.3,
        q.MEMORY_FREQUENCY: 3199e6,
        q.POWER: 9,
        q.TEMPERATURE: 55,
    }.items():
        trace.series[quantity] = np.full(40, value, float)
    panels = plot_details(Run(trace)).axes
    titles = [axes.get_title("left") for axes in panels]
    assert titles[2:] == ["Memory bandwidth (EMC) (%)", "Power (W)", "GPU temperature (°C)"]
    assert [text.get_text() for text in panels[0].texts] == ["idle", "gpu-bound"]
    assert {len(axes.collections[0].get_paths()) for axes in panels} == {2}
