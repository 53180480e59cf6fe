"""Reports in a real browser: on a desktop, on a phone and printed."""

from pathlib import Path

import numpy as np
import pytest

from jetgauge.model import quantities as q
from jetgauge.model.trace import Event
from jetgauge.views import html
from jetgauge.views.overlay import Drawn, plot_overlay
from jetgauge.views.plots import plot_details
from support.batches import Board, burn_in, healthy, save
from support.browser import chromium, emulate
from support.processes import jetgauge

A4_PIXELS = (717, 1046)  # inside a centimetre's margin
OUT_OF_SIGHT = """return [...document.querySelectorAll('td, tbody th, p, img, h1, h2')]
    .filter(each => each.getBoundingClientRect().right > document.body.getBoundingClientRect().right + 1
                    || (each.textContent && !each.getClientRects().length && !each.querySelector('a')))
    .map(each => each.textContent)"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Of a batch. It has the widest table, and the sections of two runs."""
    folder, random = tmp_path_factory.mktemp("batch"), np.random.default_rng(1)
    for number, board in enumerate([*(healthy(random) for _ in range(30)), Board(20), Board(clock=0.6)]):
        run = burn_in(board, random, 100, power_mode="15W" if number == 31 else "MAXN_SUPER")
        save(run, folder / f"orin-{number}.line-b.factory.example.csv")
    (folder / "empty.csv").touch()
    jetgauge("analyze", folder, "--report", folder / "r.html", check=True)
    return (folder / "r.html").as_uri()


@pytest.mark.once
@pytest.mark.parametrize(
    ("media", "width"), [("screen", 360), ("screen", 800), ("screen", 1280), ("print", 717)]
)
def test_no_figure_is_out_of_sight(browser, page, media, width):
    emulate(browser, width, 900)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
    browser.get(page)
    assert browser.execute_script(OUT_OF_SIGHT) == []
    label = "return getComputedStyle(document.querySelector('mark').parentNode, '::before').content"
    assert browser.execute_script(label) == ('"Peak temp (°C)"' if width in (360, 800) else "none")


@pytest.mark.once
def test_each_plot_fits_a_sheet_with_its_heading(browser, page):
    emulate(browser, *A4_PIXELS)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    browser.get(page)
    blocks = browser.execute_script(
        """return [...document.images].map(image => image.parentNode).map(block =>
            [block.firstChild.tagName, getComputedStyle(block).breakInside,
             block.offsetHeight < arguments[0]])""",
        A4_PIXELS[1],
    )
    assert blocks == [["H2", "avoid", True]] * 3


def test_a_plot_has_its_sections_title_and_the_numbers_of_its_events(in_berlin):
    run = burn_in(Board(), np.random.default_rng(1), 7200)
    run.trace.started_at = 1_750_000_000  # 17:06:40
    run.trace.events = [Event("gap", "", seconds) for seconds in (600, 3600, 3610, 3620)]
    figure = plot_details(run, "Memory load")
    assert figure.texts[0].get_text() == "Memory load"
    labels = {text.get_text(): text.get_position()[0] for text in figure.axes[0].texts}
    assert (labels["1"], labels["2-4"]) == (10, 60)
    tick = figure.axes[-1].get_xticklabels()[0]
    assert (tick.get_text(), tick.get_position()[0]) == ("17:15", pytest.approx(8 + 20 / 60))


def test_a_report_says_why_a_phase_differs_from_its_rows():
    Path("r.html").write_bytes(html.report([burn_in(Board(), np.random.default_rng(1), 100)]))
    assert "can differ from the mean of the rows in its time" in Path("r.html").read_text()


def test_every_run_is_drawn_and_the_marked_ones_are_named():
    random = np.random.default_rng(1)
    lines = [Drawn(burn_in(Board(n), random, 60).trace, f"_{n}", n == 20) for n in range(21)]
    figure = plot_overlay(lines, "A batch")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_20", "20 others"]
    others, marked = (each.get_segments() for each in figure.axes[-1].collections)
    assert (len(others), marked[0][:, 1].tolist()) == (20, lines[20].trace[q.TEMPERATURE].tolist())
