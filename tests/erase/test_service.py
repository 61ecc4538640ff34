"""Erasing from a home that serves, with the local broker's files inside it."""

import asyncio

import pytest

from ripplekg.api import Home
from ripplekg.errors import RippleError
from ripplekg.storage.erasure import Erasure
from ripplekg.streams.erase import erase as erasing
from ripplekg.streams.erase import models, topics
from ripplekg.streams.kafka.broker import local_broker
from ripplekg.streams.kafka.topics import TOPICS
from tests.erase.test_homes import NAME, WORD, of_others
from tests.erase.traces import files_with, topics_with
from tests.streams.harness import AID, TIES, Site, confirming, event, until


def erase(site):
    return asyncio.run(erasing.erase(site.settings, Erasure(NAME), lambda survey: None))


def interrupt(site, monkeypatch, module, name, calls=0):
    """Erase, until so many calls of a function have been made and the next one fails."""
    real, left = getattr(module, name), iter(range(calls))

    def failing(*arguments):
        if next(left, None) is None:
            raise InterruptedError
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(module, name, failing)
        erase(site)


def test_no_trace_is_left_after_interruptions_and_the_home_serves(tmp_path, monkeypatch):
    with local_broker(0, tmp_path / "home" / "kafka") as broker, Site(broker, tmp_path) as site:
        old_model = site.choose_model(landmarks=[("B", TIES, NAME), ("B", TIES, "C")])
        serving = site.worker(command="serve", scorer="patterns")
        site.send([event("own", "B", TIES, NAME), event("tie", "B", TIES, "C")])
        site.send(event("aid", "A", AID, "B", text=f"{NAME} says so"), confirming("aid", "C"))
        site.send({"subject": NAME}, {"subject": "someone else"})
        site.send(confirming("own", NAME), topic="feedback")
        until(lambda: len(site.read("changes")) == 5 and site.input_lag() == 0)
        with pytest.raises(RippleError, match="is in use"):
            erase(site)
        serving.stop()
        facts = of_others(Home(site.home).facts())
        assert topics_with(WORD, site) == set(TOPICS)
        places = {path.partition("/")[0] for path in files_with(WORD, site.home)}
        assert places == {"kafka", "models", "stores"}

        interrupt(site, monkeypatch, erasing.plans, "commit")
        assert topics_with(WORD, site) == set(TOPICS) and not (site.home / ".erasing").exists()
        interrupt(site, monkeypatch, erasing, "_replace_all")
        site.send(event("early", object="Early"))  # a producer that was not stopped
        with pytest.raises(RippleError, match="run `ripplekg erase` again"):
            asyncio.run(site.follow("worker"))
        interrupt(site, monkeypatch, topics, "create_topics")
        interrupt(site, monkeypatch, topics, "create_topics", calls=2)
        site.send(event("later", object="Later"))
        interrupt(site, monkeypatch, models, "install")
        interrupt(site, monkeypatch, erasing.shutil, "copy", calls=1)
        assert "did not reach" in site.succeed("erase", NAME)

        assert files_with(WORD, site.home) == set() == topics_with(WORD, site)
        assert Home(site.home).facts() == facts and len(facts) == 3
        assert len(site.read("rejected")) == 1
        sets = site.sets(0)
        assert [update["object"] for update in sets["aid"]["updates"]] == ["C"]
        assert len(site.records("updates")) == 2 and sets["aid"]["model"] != old_model

        serving = site.worker(command="serve", scorer="patterns")
        site.send(event("more", "D", AID, "B"))
        more = site.sets(5)["more"]
        assert [update["object"] for update in more["updates"]] == ["C"]
        changes = until(lambda: len(found := site.read("changes")) == 6 and found)
        assert [one["object"] for one in changes] == ["C", "B", "C", "Early", "Later", "B"]
        serving.stop()
        assert files_with(WORD, site.home) == set()


def test_it_refuses_unread_input_another_homes_worker_and_another_log(broker, tmp_path):
    with Site(broker, tmp_path) as site:
        site.send({"format": 2, "events": [event("own", NAME)]}, topic="log")
        asyncio.run(site.follow("worker"))
        site.send(event("unread"))
        with pytest.raises(RippleError, match="input that no worker has read"):
            erase(site)
        site.worker(home=tmp_path / "other")
        until(lambda: site.input_lag() == 0)
        with pytest.raises(RippleError, match="has a worker"):
            erase(site)
        with pytest.raises(RippleError, match="was not built from"):
            erase(Site(broker, tmp_path))
        assert topics_with(WORD, site) == {"log"}
