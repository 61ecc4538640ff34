import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.office import Office

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture
def office(tmp_path):
    with Office(tmp_path / "home") as office:
        yield office


# For one module, since Playwright keeps an event loop running, which `asyncio.run` cannot abide.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need Chromium on PATH: apt-get install chromium"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@pytest.fixture
def page(browser):
    """A page that fails its test if a script errs, opens a dialog or calls another host."""
    faults = []

    def on_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:")):
            faults.append(request.url)

    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", on_request)
        yield page
    assert faults == []
