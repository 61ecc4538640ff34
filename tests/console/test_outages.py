"""The page in front of a real `serve` and a real broker, each of which is killed in turn."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import psutil
import pytest
from playwright.sync_api import expect

from ripplekg.api import Client
from ripplekg.messages import LogRecord
from ripplekg.streams.kafka.broker import free_ports, running_broker
from tests.console.office import short
from tests.console.test_browser import press
from tests.questions.homes import choose_model, ties
from tests.streams.harness import Site
from tests.world import event

_RECOVERY_MILLISECONDS = 240_000


@pytest.mark.broker
def test_the_log_ends_with_the_decisions_that_were_shown_as_saved(page, tmp_path):
    kafka_port, http_port = free_ports(0, 0)
    with ExitStack() as stack:
        first = stack.enter_context(ExitStack())
        broker = first.enter_context(running_broker(kafka_port, tmp_path / "kafka"))
        settings = {"scorer": "rules", "forecast": False, "rules": str(tmp_path / "pack.toml")}
        site = stack.enter_context(Site(broker.address, tmp_path, http_port=http_port, **settings))
        choose_model(site.home)
        serve, client = site.worker(command="serve"), Client(**site.given)
        client.produce(ties(), backfill=True)
        client.produce([event("e", "X", "aids", "B", 1)])
        page.goto(serve.ready().says(r"The review page is at (\S+)")[1])
        pending, message = page.locator("#outbox .pending"), page.locator("#message")
        expect(page.locator("#rows li")).to_have_count(3)

        [java] = psutil.Process(broker.process.pid).children()
        java.kill()
        first.close()
        press(page, "r", "a")
        expect(page.locator("#connection")).to_contain_text("Kafka does not answer")
        expect(pending).to_have_count(2)
        stack.enter_context(running_broker(kafka_port, tmp_path / "kafka"))
        expect(message).to_contain_text("Accepted 1 change. Saved", timeout=_RECOVERY_MILLISECONDS)

        serve.process.kill()
        serve.process.wait()
        press(page, "a")
        expect(page.locator("#connection")).to_contain_text("RippleKG does not answer")
        expect(pending).to_contain_text("it will be sent again")
        expect(page.locator("#rows li[aria-busy]")).to_contain_text("X trades E")
        site.worker(command="serve")
        expect(page.locator("#outbox")).to_be_empty(timeout=_RECOVERY_MILLISECONDS)
        expect(message).to_contain_text("Accepted 1 change. Saved")

        with ThreadPoolExecutor(1) as thread:  # Playwright holds this thread's event loop
            log = thread.submit(site.records, "log").result()
        records = [msgspec.json.decode(one.value, type=LogRecord) for one in log]
        said = [feedback for record in records for _, feedback in record.feedback]
        assert [
            (list(map(short, one.updates)), list(map(short, one.rejected))) for one in said
        ] == [
            ([], ["+X allies D"]),
            (["+X allies C"], ["+X allies D"]),
            (["+X allies C", "+X trades E"], ["+X allies D"]),
        ]
