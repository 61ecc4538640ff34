import asyncio
import threading

import pytest

from ripplekg.api import Change, Client, Feedback, Home, RippleError
from tests.docs.pages import ROOT, blocks_in
from tests.questions.homes import choose_model, ties, triples
from tests.streams.harness import Site, until
from tests.world import event


def test_a_sandbox_answers_as_the_worker_does_and_keeps_nothing(writer):
    writer.send(*ties(), backfill=True)
    messages = [
        event("e", "X", "aids", "B", 1),
        Feedback("e", [Change("add", "X", "allies", "C")]),
        event("f", "X", "aids", "B", 2),
    ]
    sets = Home(writer.home).sandbox().process(messages)
    assert len(Home(writer.home).facts()) == 3
    assert sets == writer.send(*messages)
    assert [len(one.updates) for one in sets] == [3, 1]


def test_a_home_without_a_graph_takes_history_as_dicts(tmp_path):
    with pytest.raises(RippleError, match="has no model"):
        Home(tmp_path).sandbox()
    choose_model(tmp_path / "home")
    sandbox = Home(tmp_path / "home").sandbox()
    sandbox.backfill([{"subject": "B", "relation": "allies", "object": "C", "time": "2020-01-01"}])
    aid = {"subject": "X", "relation": "aids", "object": "B", "time": "2020-01-02"}
    first, second = sandbox.process([aid, aid])
    assert triples(first.updates) == [("X", "allies", "C")] and first.event_id != second.event_id


def test_one_bad_message_keeps_all_out(writer):
    sandbox = Home(writer.home).sandbox()
    tie = event("e", "B", "allies", "C")
    with pytest.raises(RippleError, match="message 1: time"):
        sandbox.process([tie, {"subject": "A", "relation": "r", "object": "B", "time": "soon"}])
    with pytest.raises(RippleError, match="first used for another event"):
        sandbox.process([tie, event("e", "B", "allies", "D")])
    assert sandbox.process([event("e", "X", "aids", "B")])[0].updates == []


def test_a_client_talks_to_a_lone_worker_from_a_running_event_loop(broker, tmp_path, monkeypatch):
    with Site(broker, tmp_path) as site:
        choose_model(site.home)
        site.worker()
        client = Client(**site.given)

        async def cell():
            client.produce(ties(), backfill=True)
            client.produce([event("e", "X", "aids", "B"), event("e", "X", "aids", "C")])
            return list(client.updates(count=1, idle_seconds=120))

        [published] = asyncio.run(cell())
        assert len(published.updates) == 3
        threads = set(threading.enumerate())
        assert next(client.rejections(idle_seconds=120)).field == "id"
        until(lambda: set(threading.enumerate()) <= threads)
        until(lambda: len(Home(site.home).facts()) == 4)
        assert Home(site.home).explain("e").update_set == published

        for name, value in site.variables().items():
            monkeypatch.setenv(name, value)
        exec(blocks_in(ROOT / "docs" / "reference" / "api.md", "python")[2], {})
        assert site.read("events")[-1] == {"event_id": "e2", "updates": []}


def test_a_client_refuses_an_unknown_setting():
    with pytest.raises(RippleError, match="no setting 'prefix'"):
        Client("127.0.0.1:1", prefix="x")
