"""Headless Chromium, found on PATH, that keeps its console and its requests."""

import contextlib
import json
import os
import shutil

import pytest

QUIET = ("gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage")
DESKTOP, PHONE = 1400, 390
# WebDriver's keys.
SELECT_ALL, ESCAPE = "\ue009a\ue000", "\ue00c"
OUT_OF_VIEW = """
const wide = document.documentElement.clientWidth;
const outside = (box) => box.width && (box.left < 0 || box.right > wide);
const beyond = (e) => outside(e.getBoundingClientRect());
return [...document.querySelectorAll(arguments[0])].filter(beyond).map((e) => e.textContent);
"""
ALL_DRAWN = "return [...document.querySelectorAll('.chart')].every(c => c.querySelector('.main-svg .trace'))"


@contextlib.contextmanager
def chromium():
    webdriver = pytest.importorskip("selenium.webdriver", reason="selenium is not installed")
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not browser or not driver:
        pytest.skip("chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    flags = [
        "--headless",
        "--no-first-run",
        "--window-size=1400,1000",
        *(f"--disable-{name}" for name in QUIET),
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield Page(session)


class Page:
    def __init__(self, session):
        self.session = session

    def open(self, path, width=DESKTOP, address=""):
        self.session.get("about:blank")
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.session.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.complaints(), self.requests()  # reading the logs empties them
        self.session.get(path.as_uri() + address)
        self.settle()

    def settle(self):
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.session, 60, poll_frequency=0.05).until(lambda s: s.execute_script(ALL_DRAWN))

    def choose(self, **filters):
        from selenium.webdriver.support.select import Select

        for name, value in filters.items():
            control = self.session.find_element("id", name.replace("_", "-"))
            if name == "model":
                control.send_keys(SELECT_ALL, value, "\n")
            else:
                Select(control).select_by_value(value)
        self.settle()

    def find(self, selector):
        return self.session.find_element("css selector", selector)

    def click(self, selector, text=""):
        """The first match that holds `text`."""
        (element, *_) = (e for e in self.session.find_elements("css selector", selector) if text in e.text)
        self.session.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()
        self.settle()

    def rows(self, section):
        script = "return [...document.querySelectorAll(arguments[0])].map(r => [...r.cells].map(c => c.textContent))"
        return self.session.execute_script(script, f"#{section} tbody tr")

    def bar_names(self, section):
        """Beside the bars, or on a phone above them."""
        return self.texts(f"#{section} :is(.ytick text, .annotation-text)")

    def out_of_view(self):
        return self.session.execute_script(
            OUT_OF_VIEW, "main :is(td, th, select, .textpoint text), #filters > *"
        )

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent.trim())"
        return self.session.execute_script(script, selector)

    def complaints(self):
        return [entry["message"] for entry in self.session.get_log("browser")]

    def requests(self):
        events = [json.loads(entry["message"])["message"] for entry in self.session.get_log("performance")]
        sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
        urls = [request["request"]["url"] for request in sent if request["documentURL"].startswith("file:")]
        return [url for url in urls if not url.startswith("data:")]  # those are part of the page
