import pickle

import numpy as np

from ripplekg.messages import LogRecord
from ripplekg.storage.replica import Replica
from tests.storage.test_replica import confirm, restarted_at_each
from tests.world import event


def test_transactions_follow_from_the_log_through_restarts_and_pickling(tmp_path):
    def part(name, transaction):
        return event(name, "a", "r", f"o{name}", transaction=transaction)

    records = [
        LogRecord.of([part(1, "x"), confirm(1, "c"), event(2, "a", "r", "b")], received=10),
        LogRecord.of([part(3, "y"), part(4, "x")], received=20),
        LogRecord.of([part(3, "y"), part(5, "z")], received=30),
        LogRecord(),
    ]
    unbroken = Replica()
    for record in records:
        unbroken.apply(record)
    for replica in (unbroken, restarted_at_each(records, tmp_path / "s.duckdb")):
        assert replica.transaction_received.tolist() == [20, 20, 30]
        for graph in (replica.graph, pickle.loads(pickle.dumps(replica.graph, 5))):
            assert graph.transaction_of.tolist() == [0, -1, -1, 1, 0, 2]
            assert graph.transactions.strings(np.arange(3)) == ["x", "y", "z"]
