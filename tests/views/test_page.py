"""The live page, in a real browser, from a real exporter."""

import signal
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jetgauge.model.reading import Reading, SourceHealth
from support.boards import build, put
from support.browser import emulate
from support.cards import CARD
from support.exporter import get, serving, serving_past
from support.processes import free_port, wait_for

pytestmark = pytest.mark.once


@contextmanager
def proxy(exporter, notebook="", headers=None):
    """Serves the exporter under /user/ada/proxy, and `notebook` elsewhere. Yields its URL and the polls."""
    polls = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            _, proxied, path = self.path.partition("/user/ada/proxy")
            answer = get(exporter.url + path, headers) if proxied else None
            body = answer.body if proxied else notebook.encode()
            if path in ("/gauges", "/history"):
                polls.append(time.monotonic())
            self.send_response(answer.status if proxied else 200)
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
        exporter.state()  # a slow start would leave a 503 in the browser's log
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
        assert set(loaded) == {exporter.url + "/history", exporter.url + "/gauges"}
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


def test_a_hidden_tab_asks_nothing_and_misses_nothing(page, board):
    board.set_load(0)
    with serving("--root", board.root) as exporter, proxy(exporter) as (url, polls):
        page.open(url + "/user/ada/proxy/")
        tab = page.browser.current_window_handle
        page.browser.switch_to.new_window("tab")
        assert_polls_stop(polls)
        board.set_load(1000)
        wait_for(lambda: exporter.state()["gauges"][0]["text"] == "100%")
        board.set_load(0)
        wait_for(lambda: set(exporter.state()["gauges"][0]["lines"]["value"]["values"]) <= {0, None})
        page.browser.close()
        page.browser.switch_to.window(tab)
        page.wait_for_status("Live")
        assert (page.text(".value"), page.text(".peak")) == ("0%", "peak 100%")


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
    reading = Reading(gpus={"0": CARD, "1": CARD}, sources={"nvml": SourceHealth(True)})
    with serving_past(lambda _: reading, 20) as exporter:
        page.open(exporter.url)
        cards = page.cards()
        assert cards["GPU 0 power"]["value"] == cards["GPU 1 power"]["value"] == "650.0 W"
        assert "Memory bandwidth" not in cards
        assert "GPU 1 is slowed down by its power limit." in page.text("#warnings")
        assert page.texts(".which") == ["GPU 0", "GPU 1"]
        assert (
            page.texts(".limits") == ["The power limit lowered the clock for 100% of the working time."] * 2
        )
        links = page.browser.find_elements("css selector", "a.lab")
        assert [get(link.get_attribute("href")).status for link in links] == [200, 200]


def test_a_stranger_is_told_that_the_list_is_private(page, board):
    stranger = {"X-Forwarded-For": "192.0.2.7"}
    with serving("--root", board.root) as exporter, proxy(exporter, headers=stranger) as (url, _):
        page.open(url + "/user/ada/proxy/")
        assert "The list is private." in page.text("#processes")
        assert "my model.py" not in page.browser.page_source
        page.open(exporter.url)
        assert "my model.py" in page.text("#processes")


@contextmanager
def locked_while_open(page, board, tmp_path, option):
    (tmp_path / "secret").write_text("ada:s3cret")
    arguments = ["--root", board.root, "--listen", f"127.0.0.1:{free_port()}"]
    with serving(*arguments) as exporter:
        page.open(exporter.url)
    with serving(*arguments, option, tmp_path / "secret"):
        page.wait_for_status("Sign-in needed")
        yield exporter.url
    with serving(*arguments):
        page.wait_for_status("Live")


def test_a_new_password_leaves_the_sign_in_box_alone_until_the_reader_signs_in(page, board, tmp_path):
    """The box belongs to a request, and goes when that is aborted."""
    spy = """window.asked = []; const real = fetch;
    window.fetch = (url, options) => { asked.push(options); return real(url, options); };"""
    press = "document.querySelector('#sign-in').click()"  # while the box is open, no mouse reaches the page
    boxes = "return asked.filter(each => each.credentials !== 'omit').map(each => each.signal.aborted)"
    with locked_while_open(page, board, tmp_path, "--basic-auth-file") as url:
        assert page.text("#warnings") == "The exporter now asks for a user name and a password."
        assert {card["value"] for card in page.cards().values()} == {"\N{EN DASH}"}
        page.script(spy)
        page.script(press)
        wait_for(lambda: page.script("return asked.length") >= 6, what="longer than a poll may take")
        assert page.script(boxes) == [False]

        tab = page.browser.current_window_handle
        page.browser.switch_to.new_window("tab")
        page.open(url.replace("//", "//ada:s3cret@"))  # no driver can type into the box
        page.browser.close()
        page.browser.switch_to.window(tab)
        page.script(press)
        page.wait_for_status("Live")
        assert (page.text("#warnings"), page.find("#sign-in").is_displayed()) == ("", False)


def test_a_new_token_is_not_taken_for_a_lost_connection(page, board, tmp_path):
    with locked_while_open(page, board, tmp_path, "--bearer-token-file"):
        assert "--basic-auth-file" in page.text("#warnings")
        assert not page.find("#sign-in").is_displayed()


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
        texts = """return [...document.querySelectorAll(".card p")].map(text => getComputedStyle(text))
            .map(style => [style.color, style.backgroundColor])"""
        for colour, behind in page.script(texts):
            is_clear = behind == "rgba(0, 0, 0, 0)"
            darker, lighter = sorted([card if is_clear else luminance(behind), luminance(colour)])
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5  # WCAG's level AA
