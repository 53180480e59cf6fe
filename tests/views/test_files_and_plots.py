import resource
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jetgauge.model.columns import ALL_HEADERS, COLUMNS, as_written
from jetgauge.model.metrics import BY_SHORT_NAME
from jetgauge.model.trace import Quantity, Trace
from jetgauge.runs.saved import with_provenance
from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.quantities import ALL_METRICS
from jetgauge.views.plots import plot_comparison, plot_trace, write_png
from jetgauge.views.saving import save
from support.histories import columns
from support.processes import REPOSITORY


def trace_of(shares, times=None, hertz=510e6, most=1020e6, **facts):
    shares = np.array(shares, dtype=float)
    series = {
        Quantity.GPU_UTILIZATION: shares,
        Quantity.GPU_FREQUENCY: np.full(len(shares), hertz),
        Quantity.GPU_FREQUENCY_MAX: np.full(len(shares), most),
    }
    return Trace(np.array(range(len(shares)) if times is None else times, dtype=float), series, **facts)


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_every_quantity_has_one_column_and_every_column_is_documented():
    assert sorted(column.quantity.name for column in COLUMNS) == sorted(Quantity.__members__)
    assert set(ALL_METRICS) <= set(BY_SHORT_NAME)
    manual = (REPOSITORY / "docs" / "export.md").read_text()
    assert [header for header in ALL_HEADERS if f"`{header}`" not in manual] == []


def test_the_file_holds_exactly_the_values_that_a_live_verdict_sees():
    random = np.random.default_rng(1)
    series = {column.quantity: random.uniform(0, 90, 25_000) / column.scale for column in COLUMNS}
    trace = Trace(np.arange(25_000) / 10, series)
    save(trace, Path("a.csv"), all_columns=True)
    cells = columns("a.csv")
    for column in COLUMNS:
        np.testing.assert_array_equal(
            np.array(cells[column.header]) / column.scale, as_written(trace)[column.quantity]
        )
    assert cells["timestamp"] == list(trace.times)


def test_a_full_disk_keeps_the_earlier_files():
    save(trace_of([0.5]), Path("a.csv"))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))  # the CSV fits, and the plot does not
    try:
        with pytest.raises(JetgaugeError, match=r"Cannot write a\.csv"):
            save(trace_of([0.9]), Path("a.csv"), keep_earlier=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_four_columns_are_known_as_simulated_while_their_own_plot_is_beside_them():
    path, bare = Path("a.csv"), trace_of([0.5])
    save(replace(bare, platform="板 (simulated)", power_mode="25W"), path)
    assert with_provenance(bare, path).simulated
    assert with_provenance(bare, path).power_mode == "25W"
    path.write_text(path.read_text().replace("50.0", "60.0"))
    assert with_provenance(bare, path) is bare
    Path("a.png").write_text("not a picture")
    assert with_provenance(bare, path) is bare


def test_names_that_differ_after_a_dot_get_a_plot_each():
    plots = [save(trace_of([0.5]), Path(name))[1].name for name in ("run.1", "run.2", "run.3.csv")]
    assert plots == ["run.1.png", "run.2.png", "run.3.png"]


def test_the_plot_is_the_one_that_the_lab_asks_for():
    figure = plot_trace(trace_of([0, 0.9, 0.9], platform="Jetson Orin Nano 8GB"))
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
    write_png(figure, Path("day.png"))
    pixels = np.asarray(Image.open("day.png").convert("RGB"), dtype=int)
    box = figure.axes[0].get_position()
    top, bottom = (round((1 - edge) * len(pixels)) for edge in (box.y1, box.y0))
    panel = pixels[top:bottom]
    green_rows = np.flatnonzero((panel[..., 1] - panel[..., 0] > 40).any(axis=1))
    assert 100 * (1 - green_rows[0] / len(panel)) == pytest.approx(80, abs=1.5)


def test_a_missing_clock_is_said_and_one_without_a_ceiling_is_shown_in_megahertz():
    lower = plot_trace(trace_of([0.5, 0.5], hertz=np.nan)).axes[1]
    assert (list(lower.lines), lower.texts[0].get_text()) == ([], "The GPU clock was not reported")
    lower = plot_trace(trace_of([0.5, 0.5], most=np.nan)).axes[1]
    assert (lower.get_ylabel(), legend(lower)[-1]) == ("GPU Frequency (MHz)", "mean 510.0 MHz")


def test_names_in_a_comparison_stay_text():
    figure = plot_comparison(
        trace_of([0.2] * 3, platform=r"$\bad$"), trace_of([0.6] * 9), (r"_$\x$.csv", "b")
    )
    write_png(figure, Path("both.png"))
    assert legend(figure.axes[0]) == [r"_$\x$.csv", "mean 20.0%", "b", "mean 60.0%"]
