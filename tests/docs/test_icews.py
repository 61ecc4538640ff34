"""Alone in its module, since the browser's event loop would break another test's `asyncio.run`."""

import shutil

from playwright.sync_api import expect

from ripplekg.api import Client
from ripplekg.streams.kafka.broker import free_ports
from tests.console.conftest import browser, page  # noqa: F401
from tests.docs.pages import ROOT, to_run
from tests.docs.shell import Shell
from tests.docs.stand_ins import write_icews_download


def test_the_walk_through_from_an_icews_file_to_a_reviewed_update(tmp_path, monkeypatch, request):
    write_icews_download(tmp_path / "downloads" / "events.2018.tab")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    [port] = free_ports(0)
    swaps = {"9092": str(port), "--idle-timeout 5": "--idle-timeout 0.5"}
    # `serve` trains the default forecaster, which need not be done twice.
    swaps["ripplekg replay"] = "ripplekg replay --forecaster recurrency"
    with Shell(tmp_path, monkeypatch, swaps) as shell:
        for command in to_run(ROOT / "docs" / "how-to" / "icews.md"):
            shell.run(command)
        assert "is certified" in shell.printed

        tab = request.getfixturevalue("page")
        tab.goto((tmp_path / "out" / "replay" / "report.html").as_uri())
        expect(tab.locator("#verdict")).to_contain_text("All sets were certified")
        for shown in ("Forecast coverage", "Expected next time", "taus", "*=30d"):
            expect(tab.locator("body")).to_contain_text(shown)

        tab.goto(shell.servers["serve"].says(r"The review page is at (\S+)")[1])
        expect(tab.locator("#rows li").first).to_be_visible()
        expect(tab.locator(".about")).to_contain_text("publisherSynthetic")
        expect(tab.locator(".forecast bdi").first).to_be_visible()
        tab.keyboard.press("Enter")
        expect(tab.locator(".card").first).to_be_visible()
        tab.keyboard.press("a")
        expect(tab.locator(".card.accepted").first).to_be_visible()
        assert any(one.cause == "feedback" for one in Client().changes(idle_seconds=180))
