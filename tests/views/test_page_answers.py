"""What a student learns from the live page, in a real browser: the verdict, the past, and how to read it."""

import base64
import re

import pytest
from msgspec.structs import replace
from selenium.webdriver import ActionChains, Keys

from jetgauge.model.reading import Clock, Process
from support.browser import emulate
from support.exporter import serving_past
from support.pasts import loaded_between
from support.processes import wait_for

pytestmark = pytest.mark.once

UNDER_LOAD = loaded_between(500, 10_000)


@pytest.fixture(scope="module")
def after_a_load():
    """It began six minutes before the first test, and lasted for four."""
    with serving_past(loaded_between(540, 780), 900) as exporter:
        yield exporter


def test_a_memory_load_gets_its_verdict_and_nothing_points_at_the_clock(page):
    with serving_past(UNDER_LOAD, 600) as exporter:
        page.open(exporter.url)
        assert (page.text(".word"), page.text(".meaning")) == (
            "memory-bound",
            "The GPU waits for data from memory.",
        )
        assert "85% of the memory bandwidth was in use at a memory clock of 3199 MHz" in page.text(".reason")
        assert page.text(".limits") == "No limit of heat, power or clocks was seen."
        assert page.texts(".blamed h3") == ["Memory bandwidth"]
        assert page.cards()["GPU clock"]["limit"] == ""
    page.wait_for_status("Connection lost")
    assert (page.text(".word"), page.text(".reason"), page.texts(".blamed")) == ("\N{EN DASH}", "", [])


def test_limits_are_named_and_announced_once(page):
    changes = {}

    def capped(second):
        reading = replace(UNDER_LOAD(second), **changes)
        reading.gpus["0"].clock = Clock(625e6, max_hertz=625e6, rated_hertz=1020e6)
        return reading

    with serving_past(capped, 600) as exporter:
        page.open(exporter.url)
        assert page.text(".limits") == "The GPU clock was capped at 625 of its rated 1020 MHz."
        assert page.cards()["GPU clock"]["limit"].endswith(",38.7h0")
        assert "ceiling 625 MHz" in page.texts("[data-line=limit]")
        changes["thermal_throttled"] = {"cpufreq-cpu0": False, "devfreq-17000000.ga10b": True}
        page.wait_for_text("#announced", "heat")
        assert page.text("#warnings") == "Heat is slowing the GPU down."
        assert (page.find("#warnings").aria_role, page.find("#announced").aria_role) == ("alert", "status")
        page.script("""window.changes = 0;
            new MutationObserver(() => changes++)
              .observe(document.querySelector("#warnings"), {childList: true, subtree: true});""")
        for _ in range(2):  # the share of the time with heat grows with each poll
            limits = page.text(".limits")
            wait_for(lambda limits=limits: page.text(".limits") != limits)
        assert page.script("return changes") == 0


def test_it_opens_with_the_load_that_is_over_and_its_peak(page, after_a_load):
    page.open(after_a_load.url)
    assert page.text(".word") == "idle"
    assert re.match(
        r"Earlier: memory-bound for 4 min from .*85% of the memory bandwidth", page.text(".phase")
    )
    assert "memory-bound" in page.texts(".band span")
    assert page.texts(".card .axis")[0].split("\n") == ["10 min ago", "5 min", "now"]
    assert page.texts(".peak")[:3] == ["peak 100%", "peak 1020 MHz", "peak 85%"]
    assert page.cards()["GPU busy"]["line"].count(",0.0") == 240
    page.find("#spans [value='60']").click()
    assert page.texts(".card .axis")[0].split("\n") == ["1 min ago", "30 s", "now"]
    assert page.texts(".peak")[:3] == ["peak 0%", "peak 306 MHz", "peak 1%"]


def test_a_board_at_rest_does_not_look_full(page):
    with serving_past(loaded_between(0, 0), 30) as exporter:
        page.open(exporter.url)
        assert "20.0 W\n10.0 W\n0" in page.cards()["Power"]["text"]
        assert page.cards()["Power"]["line"].endswith(",77.0h0")  # 4.6 of 20 W


def test_a_mouse_a_finger_and_the_keys_read_a_past_second(page, after_a_load):
    def readouts():
        return [text.partition(": ")[2] for text in page.texts(".readout:not([hidden])")]

    loaded = ["100%", "1020 MHz", "85%", "2.0 GiB", "15%\nbusiest core 30%", "17.0 W", "50 °C"]
    page.open(after_a_load.url)
    ActionChains(page.browser).move_to_element(page.find(".plot")).perform()
    assert readouts() == loaded
    assert page.text(".phase").startswith("memory-bound for 4 min")
    ActionChains(page.browser).move_to_element(page.find("h1")).perform()
    assert readouts() == []

    page.find(".plot").send_keys(Keys.END, Keys.ARROW_LEFT)
    assert readouts()[-2] == "4.6 W"
    assert page.text("#spoken").endswith(": 0%")

    emulate(page.browser, 375, 2000)
    box = page.browser.find_elements("css selector", ".plot")[2].rect
    finger = [{"x": box["x"] + box["width"] / 2, "y": box["y"] + 20}]
    for kind, points in ("touchStart", finger), ("touchEnd", []):
        page.browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    drawn = page.cards()["GPU busy"]["line"]
    wait_for(lambda: page.cards()["GPU busy"]["line"] != drawn, what="a poll after the finger is lifted")
    assert readouts() == loaded


def test_every_chart_has_its_text_and_every_second_line_a_name(page, after_a_load):
    page.open(after_a_load.url)
    names = [plot.accessible_name for plot in page.browser.find_elements("css selector", ".plot")]
    assert re.fullmatch(r"Power in the last 10 min: peak 17.0 W at .*, lowest 4.6 W, now 4.6 W", names[5])
    assert "memory-bound for 4 min" in page.find(".band").accessible_name
    assert page.texts("[data-line]") == ["all cores", "busiest core 2%", "throttles at 99 °C"]
    page.find("summary").click()
    rows = wait_for(lambda: page.texts("#figures tbody tr"))
    assert len(rows) == 10
    assert [rows[place].split("\t")[1:4] for place in (0, 5)] == [
        ["0%", "306 MHz", "1%"],
        ["100%", "1020 MHz", "85%"],
    ]


def test_a_click_downloads_the_ten_minutes(page, after_a_load, tmp_path):
    page.browser.execute_cdp_cmd(
        "Page.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    page.open(after_a_load.url)
    page.find("a.lab").click()
    header, *rows = wait_for((tmp_path / "GPUMetrics.csv").read_text).splitlines()
    assert header == "timestamp,gpuUtil,gpuFreq,gpuFreqPct"
    assert 590 <= len(rows) <= 600  # a busy machine may miss a second
    assert sum(row.endswith(",100.0,1020,100.0") for row in rows) == 240


def test_a_phone_shows_every_column_of_a_process(page):
    process = Process(4321, "a-long-name.py", "0", 2**30, "c0ffee123456", 0.62, 1.5, 3725)
    with serving_past(lambda second: replace(UNDER_LOAD(second), processes=[process]), 5) as exporter:
        emulate(page.browser, 320, 640)
        page.open(exporter.url)
        assert page.texts("#processes td")[1:] == ["62%", "1.0 GiB", "150%", "1:02:05"]
        assert (
            page.script("return document.querySelector('#processes table').getBoundingClientRect().right")
            < 320
        )


def test_it_prints_on_one_white_page_with_its_time(page, after_a_load):
    emulate(page.browser, 1200, 800, "dark")
    page.open(after_a_load.url)
    document = base64.b64decode(page.browser.execute_cdp_cmd("Page.printToPDF", {})["data"])
    assert len(re.findall(rb"/Type /Page\b", document)) == 1
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print", "features": dark})
    assert page.script("return getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert [page.find(each).is_displayed() for each in ("#printed", "#spans", ".downloads")] == [
        True,
        False,
        False,
    ]
