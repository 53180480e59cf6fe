"""The live page, in a real browser, from a real exporter."""

import signal
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.boards import build, put
from support.browser import chromium, emulate
from support.cards import serving_cards
from support.exporter import get, serving
from support.processes import free_port, wait_for

pytestmark = pytest.mark.once

CARDS = """
return Object.fromEntries([...document.querySelectorAll(".card")].map(card => [
  card.querySelector("h2").textContent,
  {text: card.innerText.replaceAll("\\u00a0", " "),
   value: card.querySelector(".value").textContent.replace("\\u00a0", " "),
   line: card.querySelector(".line").getAttribute("d")}]))
"""


class Page:
    def __init__(self, browser):
        self.browser, self.script = browser, browser.execute_script

    def open(self, url):
        self.browser.get(url)
        self.wait_for_status("Live")

    def text(self, selector):
        return self.script("return document.querySelector(arguments[0])?.innerText", selector)

    def cards(self):
        return self.script(CARDS)

    def wait_for_status(self, status):
        wait_for(lambda: self.text("#status") == status, what=f"the status {status}")

    def wait_for_value(self, title, value):
        wait_for(lambda: self.cards()[title]["value"] == value, what=f"{title} to be {value}")


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    emulate(browser, 1200, 800)
    browser.get_log("browser")
    yield Page(browser)
    browser.switch_to.default_content()
    browser.get("about:blank")


@contextmanager
def proxy(exporter, notebook=""):
    """Serves the exporter under /user/ada/proxy, and `notebook` elsewhere. Yields its URL and the polls."""
    polls = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            _, proxied, path = self.path.partition("/user/ada/proxy")
            answer = get(exporter.url + path) if proxied else None
            body = answer.body if proxied else notebook.encode()
            if path == "/gauges":
                polls.append(time.monotonic())
            self.send_response(200)
            for name, value in answer.getheaders() if proxied else [("Content-Type", "text/html")]:
                if name.lower() not in ("connection", "content-length"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", polls
        finally:
            server.shutdown()


def assert_polls_stop(polls):
    time.sleep(1.5)  # for one that was under way
    count = len(polls)
    time.sleep(2.5)
    assert len(polls) == count


def test_it_follows_the_board_and_loads_nothing_from_elsewhere(page, board):
    board.set_load(250)
    with serving("--root", board.root) as exporter:
        page.open(exporter.url)
        page.wait_for_value("GPU busy", "25%")
        board.set_load(900)
        page.wait_for_value("GPU busy", "90%")
        reading, cards = exporter.reading(), page.cards()
        assert cards["Power"]["value"] == f"{reading['board_power_watts']:.1f} W"
        assert cards["RAM in use"]["value"] == f"{reading['memory']['used_bytes'] / 2**30:.1f} GiB"
        assert cards["Memory bandwidth"]["value"] == f"{reading['memory']['bandwidth_ratio']:.0%}"
        assert (
            f"ceiling {reading['gpus']['0']['clock']['max_hertz'] / 1e6:.0f} MHz"
            in cards["GPU clock"]["text"]
        )
        assert cards["GPU busy"]["line"].endswith(",10.0h0")
        loaded = page.script("return performance.getEntriesByType('resource').map(entry => entry.name)")
        assert set(loaded) == {exporter.url + "/gauges"}
        assert page.browser.get_log("browser") == []


def test_a_simulated_board_says_so(page):
    with serving("--demo") as exporter:
        page.open(exporter.url)
        assert page.text("h1").endswith("(simulated)")
        assert "(simulated)" in page.browser.title


def test_an_unknown_figure_is_a_dash_and_a_break_not_zero(page, tmp_path, board):
    with serving("--root", build("orin-nano", tmp_path / "user", as_root=False)) as exporter:
        page.open(exporter.url)
        bandwidth = page.cards()["Memory bandwidth"]
        assert (bandwidth["value"], bandwidth["line"]) == ("\N{EN DASH}", "")
        assert "root" in bandwidth["text"]
    board.set_load(500)
    with serving("--root", board.root) as exporter:
        page.open(exporter.url)
        board.set_load("garbage")
        page.wait_for_value("GPU busy", "\N{EN DASH}")
        board.set_load(500)
        page.wait_for_value("GPU busy", "50%")
        cards = page.cards()
        assert cards["GPU busy"]["line"].count("M") == 2
        assert cards["Power"]["line"].count("M") == 1


def assert_shows_nothing(page):
    page.wait_for_status("Connection lost")
    assert {card["value"] for card in page.cards().values()} == {"\N{EN DASH}"}
    assert "The last reading came at" in page.text("#warnings")
    assert not page.browser.find_element("id", "processes").is_displayed()


def test_a_lost_connection_blanks_the_figures_until_the_exporter_is_back(page, board):
    board.set_load(500)
    arguments = ["--root", board.root, "--listen", f"127.0.0.1:{free_port()}"]
    with serving(*arguments) as exporter:
        page.open(exporter.url)
    assert_shows_nothing(page)
    with serving(*arguments):
        page.wait_for_status("Live")
        page.wait_for_value("GPU busy", "50%")
        assert page.cards()["GPU busy"]["line"].count("M") >= 2
        assert page.text("#warnings") == ""


def test_an_exporter_that_hangs_counts_as_lost(page, board):
    with serving("--root", board.root) as exporter:
        page.open(exporter.url)
        exporter.process.send_signal(signal.SIGSTOP)
        try:
            assert_shows_nothing(page)
        finally:
            exporter.process.send_signal(signal.SIGCONT)
        page.wait_for_status("Live")


def test_an_exporter_with_no_board_does_not_pass_for_live(page, tmp_path):
    with serving("--root", tmp_path, "--source", "kernel") as exporter:
        page.browser.get(exporter.url)
        page.wait_for_status("No fresh data")
        assert exporter.reading()["sources"]["kernel"]["problem"] in page.text("#warnings")


def test_markup_in_names_stays_text(page, board):
    board.add_awkward_processes()
    model = "<img src=x onerror=alert(1)>"
    put(board.root, "/sys/firmware/devicetree/base/model", model)
    put(board.root, "/sys/firmware/devicetree/base/compatible", "nvidia,tegra234")
    with serving("--root", board.root) as exporter:
        page.open(exporter.url)
        assert "<b>[red]&lt;" in page.text("#processes")
        assert page.text("h1") == model
        assert page.script("return document.querySelectorAll('b, img').length") == 0


def test_a_hidden_tab_asks_nothing_and_resumes_after_a_break(page, board):
    with serving("--root", board.root) as exporter, proxy(exporter) as (url, polls):
        page.open(url + "/user/ada/proxy/")
        tab = page.browser.current_window_handle
        page.browser.switch_to.new_window("tab")
        assert_polls_stop(polls)
        page.browser.close()
        page.browser.switch_to.window(tab)
        wait_for(lambda: page.cards()["Power"]["line"].count("M") == 2, what="a second stretch")


def test_it_works_in_a_notebooks_frame_and_rests_when_scrolled_away(page, board):
    with serving("--root", board.root) as exporter, proxy(exporter) as (url, polls):
        notebook = (
            f'<iframe src="{url}/user/ada/proxy" width=700 height=400></iframe><p style="height: 9000px">'
        )
        with proxy(exporter, notebook) as (other_origin, _):
            page.browser.get(other_origin)
            page.browser.switch_to.frame(0)
            page.wait_for_status("Live")
            page.browser.switch_to.default_content()
            page.script("scrollTo(0, 5000)")
            assert_polls_stop(polls)
            count = len(polls)
            page.script("scrollTo(0, 0)")
            wait_for(lambda: len(polls) > count, what="polling to resume")


def test_each_discrete_card_has_its_own_charts(page):
    with serving_cards(2) as exporter:
        page.open(exporter.url)
        cards = page.cards()
        assert cards["GPU 0 power"]["value"] == cards["GPU 1 power"]["value"] == "650.0 W"
        assert "Memory bandwidth" not in cards
        assert "GPU 1 is throttled: power." in page.text("#warnings")


def luminance(colour):
    shares = [int(part) / 255 for part in colour[len("rgb(") : -1].split(",")]
    linear = [share / 12.92 if share <= 0.04045 else ((share + 0.055) / 1.055) ** 2.4 for share in shares]
    return sum(weight * share for weight, share in zip((0.2126, 0.7152, 0.0722), linear))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_readable_on_a_small_phone(page, board, scheme):
    emulate(page.browser, 320, 640, scheme)
    with serving("--root", board.root) as exporter:
        page.open(exporter.url)
        assert page.script("return document.documentElement.scrollWidth") <= 320
        card = luminance(
            page.script("return getComputedStyle(document.querySelector('.card')).backgroundColor")
        )
        assert (card > 0.5) == (scheme == "light")
        texts = "[...document.querySelectorAll('.card p')].map(text => getComputedStyle(text).color)"
        for colour in page.script(f"return {texts}"):
            darker, lighter = sorted([card, luminance(colour)])
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5  # WCAG's level AA
