"""The pipeline that `replay --broker` uses."""

import msgspec
import psutil
import pytest

from ripplekg.errors import RippleError
from ripplekg.inference.models.activation import activation_of
from ripplekg.inference.processor import Processor
from ripplekg.messages import Change, Event, Feedback, LogRecord
from ripplekg.replay.kafka_pipeline import kafka_pipeline
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from tests.streams.harness import TIES, event, publish_model, random_events


def test_it_gives_the_sets_of_one_process_and_leaves_its_store(site):
    registry = Registry(site.home)
    activation = activation_of(registry, publish_model(site.home))
    events = [Event(**one) for one in random_events(3000)]
    feedback = Feedback("e1500", [Change("add", "n1", TIES, "n2")])
    history, rest = events[:1000], [*events[1000:1501], feedback, *events[1501:]]
    with kafka_pipeline(Settings(home=str(site.home), broker=site.settings.broker)) as pipeline:
        pipeline.activate(activation)
        pipeline.backfill(history)
        sets = pipeline.process(rest[:700]) + pipeline.process(rest[700:])
    replica = Replica()
    replica.apply(LogRecord(activation=activation))
    replica.apply(LogRecord.of(history, backfill=True))
    replica.apply(LogRecord.of(rest))
    expected = Processor(replica, registry, "cpu").answer(events).published
    assert sets == [value for _, value in expected] and any(b'"hop":1' in one for one in sets)
    assert pipeline.provider == "CPUExecutionProvider"
    with Store(site.home / "stores" / "worker-0.duckdb") as store:
        assert store.position().seq == replica.seq
    topics = site.admin(lambda admin: admin.list_topics())
    assert "ripplekg.log" not in topics and any(t.startswith("ripplekg-replay-") for t in topics)


def test_topics_that_are_in_use_are_refused(site):
    site.send(event())
    with pytest.raises(RippleError, match="already hold records"), kafka_pipeline(site.settings):
        pass


def test_a_rejection_and_a_dead_worker_are_errors(site):
    with kafka_pipeline(site.settings) as pipeline:
        future = msgspec.convert(event("far", time="2999-01-01"), Event)
        with pytest.raises(RippleError, match=r"rejected .*far.* future"):
            pipeline.process([future])
        [worker] = psutil.Process(pipeline._worker.process.pid).children()
        worker.kill()
        with pytest.raises(RippleError, match="the worker ended with code 137"):
            pipeline.process([Event(**event("unanswered"))])
