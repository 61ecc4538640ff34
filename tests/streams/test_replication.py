"""The log's copies, on three real brokers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka.admin import NewTopic

from ripplekg.errors import RippleError
from ripplekg.streams.kafka import topics
from tests.streams.brokers import Brokers
from tests.streams.harness import Site, until

SAFE = {"retention.ms": "-1", "min.insync.replicas": "2"}


def replicas_of_the_log(site):
    found = site.admin(lambda admin: admin.describe_topics())
    [log] = [one for one in found if one["topic"] == site.cluster.topic("log")]
    return len(log["partitions"][0]["replicas"])


def test_the_log_waits_for_its_third_broker_and_an_unsafe_one_is_refused(
    tmp_path, monkeypatch, capsys
):
    with Brokers(tmp_path) as brokers:
        brokers.start(1, 2)
        brokers.wait()
        site = Site(brokers.address, tmp_path)
        with monkeypatch.context() as patch, pytest.raises(RippleError, match="--replication 2"):
            patch.setattr(topics, "_SETTLE_SECONDS", 0)
            site.create_topics()
        with ThreadPoolExecutor() as thread:
            creating = thread.submit(site.create_topics)
            until(lambda: "Waiting, since new topics get 3" in capsys.readouterr().err)
            brokers.start(3)
            creating.result()
        assert replicas_of_the_log(site) == 3

        def with_log(replicas, config, **settings):
            site = Site(brokers.address, tmp_path, **settings)
            log = NewTopic(site.cluster.topic("log"), 1, replicas, topic_configs=SAFE | config)
            site.admin(lambda admin: admin.create_topics([log]))
            return site

        for replicas, config, words in [
            (1, {}, "replication factor of 1.* --replication 1"),
            (3, {"min.insync.replicas": "1"}, "min.insync.replicas=1.* set it to 2"),
            (3, {"unclean.leader.election.enable": "true"}, "unclean.* set it to false"),
        ]:
            with pytest.raises(RippleError, match=words):
                with_log(replicas, config).create_topics()
        assert with_log(1, {}, replication=1).create_topics()
