"""What long-running processes write, and what short commands say when they fail."""

import asyncio
import logging
import re

import pytest
from aiokafka import TopicPartition

from ripplekg.progress import logging_at, say, warn
from ripplekg.streams.kafka.bookmarks import Bookmark, InputReader
from tests.streams.harness import event, until

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"


def test_remarks_are_plain_outside_a_log_and_have_time_and_level_in_one(capsys):
    with logging_at("warning"):
        say("left out")
        warn("100% odd\nERROR forged")
    warn("plain")
    lines = f"{TIME} WARNING 100% odd\n    ERROR forged\nwarning: plain\n"
    assert re.fullmatch(lines, capsys.readouterr().err)


def test_a_library_is_heard_once_a_minute_and_never_at_its_debug_level(capsys):
    library = logging.getLogger("aiokafka.conn")
    with logging_at("debug"):
        library.debug("the password")
        for node in range(500):
            library.error("no route to node %s", node)
        later = library.makeRecord(library.name, 40, "", 0, "no route to node %s", (7,), None)
        later.created += 61
        library.handle(later)
    assert re.sub(f"{TIME} ERROR ", "", capsys.readouterr().err).splitlines() == [
        "aiokafka.conn: no route to node 0",
        "aiokafka.conn: no route to node 7 (and 499 like it)",
    ]


def test_a_worker_logs_every_line_and_a_refused_commit_is_logged(site, capsys):
    site.send(event())
    worker = site.worker()
    until(site.committed)
    partition = TopicPartition(site.cluster.topic("events"), 0)

    async def commit_from_outside_the_group():
        async with site.cluster.new_consumer(group_id=site.cluster.topic("workers")) as outsider:
            outsider.assign([partition])
            outsider.seek(partition, 0)
            return await InputReader(outsider, outsider, False, lambda *_: None).commit(
                {partition: Bookmark(9)}
            )

    with logging_at("info"):
        assert asyncio.run(commit_from_outside_the_group()) == {}
    assert re.search("WARNING .* refused a commit", capsys.readouterr().err)
    worker.stop()
    levels = [re.match(rf"{TIME} (\w+) ", line)[1] for line in worker.output.splitlines()]
    assert {"INFO", "WARNING"} <= set(levels) and "InputApp" not in worker.output


def test_a_wait_that_fails_says_what_it_waited_for():
    with pytest.raises(AssertionError, match=r"waited 0 s for .*lambda: 1 > 2"):
        until(lambda: 1 > 2, seconds=0)
