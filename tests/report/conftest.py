import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    """Chromium. Playwright keeps an event loop running, so it must not outlive a module."""
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs `chromium` on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser):
    """Return a function that opens a page. A script error or a request for anything else fails the test."""
    context, errors = browser.new_context(viewport={"width": 1400, "height": 900}, offline=True), []

    def open_file(path, fragment=""):
        page, address = context.new_page(), Path(path).resolve().as_uri()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda r: r.url.startswith((address, "data:", "blob:")) or errors.append(r.url))
        page.goto(address + fragment)
        page.wait_for_selector("#viewer[aria-busy=false]")
        return page

    yield open_file
    context.close()
    assert errors == []


@pytest.fixture
def report(cli, open_page):
    """Return a function that writes and opens the page of a cassette or a sweep."""

    def open_report(source, fragment="", *options):
        result = cli("report", source, "--out", "page.html", *options)
        assert result.code == 0, result.err
        return open_page("page.html", fragment)

    return open_report
