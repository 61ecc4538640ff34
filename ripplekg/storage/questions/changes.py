"""What really entered or left a home's graph, as the changes topic has it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ripplekg.messages import GraphChange
from ripplekg.storage.change_feed import ChangeFeed
from ripplekg.storage.questions.facts import Selection
from ripplekg.storage.questions.reading import copy_graph
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store


@contextmanager
def copied_store(home: Path) -> Iterator[Store]:
    """A store of one's own with the home's graph, which vanishes when the block ends."""
    with tempfile.TemporaryDirectory(prefix="ripplekg-") as folder:
        copy_graph(home, copy := Path(folder) / "copy.duckdb")
        with Store(copy) as store:
            yield store


def graph_changes(store: Store, selection: Selection, after_seq: int = 0) -> Iterator[GraphChange]:
    """In the order of the log. The selection's `time` is not looked at."""
    replica = Replica(store)
    feed = ChangeFeed(replica, store, published_rows=0)
    while feed.rows < replica.graph.row_count:
        for one in feed.advance():
            if one.seq > selection.seq:
                return
            if one.seq > after_seq and selection.names(one.subject, one.relation, one.object):
                yield one
