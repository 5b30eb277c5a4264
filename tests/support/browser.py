"""Chromium, cut off from everything but loopback."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import program


@contextmanager
def chromium_page():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=[*quiet, offline]
        )
        yield browser.new_page(viewport={"width": 1400, "height": 900})
        browser.close()
