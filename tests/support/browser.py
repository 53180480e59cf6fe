"""The system's Chromium, headless, talking to nothing but the pages that it is given."""

import os
from contextlib import contextmanager

from selenium import webdriver

from support.processes import require, wait_for


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (
        "--headless=new",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-dev-shm-usage",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ):
        options.add_argument(flag)
    # With the driver's path given, Selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(require("chromedriver"))) as browser:
        yield browser


def emulate(browser, width, height, scheme="light", scale=1):
    metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


_CARDS = """
return Object.fromEntries([...document.querySelectorAll(".card")].map(card => [
  card.querySelector("h3").textContent,
  {text: card.innerText.replaceAll("\\u00a0", " "),
   value: card.querySelector(".value").textContent.replace("\\u00a0", " "),
   limit: card.querySelector(".limit").getAttribute("d"),
   line: card.querySelector(".line").getAttribute("d")}]))
"""


class Page:
    """The live page."""

    def __init__(self, browser):
        self.browser, self.script = browser, browser.execute_script

    def open(self, url):
        self.browser.get(url)
        self.wait_for_status("Live")

    def text(self, selector):
        return self.script("return document.querySelector(arguments[0])?.innerText", selector)

    def cards(self):
        return self.script(_CARDS)

    def wait_for_status(self, status):
        wait_for(lambda: self.text("#status") == status, what=f"the status {status}")

    def wait_for_value(self, title, value):
        wait_for(lambda: self.cards()[title]["value"] == value, what=f"{title} to be {value}")

    def wait_for_text(self, selector, text):
        wait_for(lambda: text in (self.text(selector) or ""), what=f"{selector} to say {text}")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.innerText)"
        return self.script(script, selector)
