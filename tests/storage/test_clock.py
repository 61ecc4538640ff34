import random

import numpy as np
import pytest

from ripplekg.messages import LogRecord
from ripplekg.storage.clock import QUORUM
from ripplekg.storage.replica import Replica
from ripplekg.times import DAY, FOREVER
from tests.storage.test_replica import restarted_at_each
from tests.world import event

TODAY = 20_000
YEAR = [10_000 + n // 10 for n in range(3650)]
LAST = YEAR[-1]


class Stream(Replica):
    def send(self, days, arrival=TODAY, **fields):
        """Returns the day on the clock."""
        events = [event(self.seq + n, "a", "r", "b", day) for n, day in enumerate(days)]
        self.apply(LogRecord.of(events, received=arrival * DAY, **fields))
        self.sent = [one.id for one in events]
        return self.clock // DAY

    def send_on_time(self, days):
        return [self.send([day], arrival=day) for day in days]


@pytest.mark.parametrize(
    "days",
    [
        YEAR,
        [0, 10, 11, 50],
        [0] * 20 + [45],
        list(range(0, 9000, 30)),
        list(range(0, 19_000, 365)),
        np.cumsum(np.random.default_rng(0).integers(1, 120, 200)).tolist(),
        [day for n in range(40) for day in [20 * n + 9 * (n % 3)] * (300 if n % 4 else 1)],
    ],
    ids=["dense", "small", "one date", "monthly", "yearly", "irregular", "in bulk"],
)
def test_it_follows_ordinary_progress_at_once(days):
    stream = Stream()
    assert stream.clock == -FOREVER
    stream.send(days)
    assert (stream.clocks(np.arange(len(days)) + 1) // DAY).tolist() == days


def test_it_follows_live_events_after_old_history_and_after_a_pause():
    stream = Stream()
    stream.send(YEAR, backfill=True)
    days = [TODAY, TODAY + 1, TODAY + 300]
    assert stream.send_on_time(days) == days


def test_it_follows_a_gap_in_history_once_enough_events_agree():
    stream = Stream()
    stream.send(YEAR)
    assert stream.send([LAST + 400] * QUORUM) == LAST + 400


@pytest.mark.parametrize("history", [YEAR, [LAST] * 3405, YEAR[::10]], ids=len)
@pytest.mark.parametrize("count", [1, 60])
@pytest.mark.parametrize("day", [LAST + 335, TODAY, TODAY + 335, 0])
@pytest.mark.parametrize("spread", [0, 1])
def test_outliers_do_not_move_it(history, count, day, spread):
    stream = Stream()
    stream.send(history)
    for later in range(3):
        assert stream.send([day + spread * n for n in range(count)]) == LAST + later
        assert stream.send([LAST + later + 1] * 10) == LAST + later + 1


def test_no_number_of_events_takes_it_past_their_arrival():
    stream = Stream()
    stream.send_on_time(range(TODAY - 5, TODAY))
    assert stream.send([TODAY + 335] * 60) == TODAY - 1
    assert stream.send([TODAY + 335] * 1000) == TODAY


def test_a_long_run_of_ancient_dates_or_of_late_history_leaves_it_alone():
    stream = Stream()
    stream.send(YEAR)
    assert stream.send([0] * 1000) == stream.send(YEAR, backfill=True) == LAST
    stream.send([TODAY] * QUORUM)
    stream.send_on_time([TODAY + 1])
    assert stream.send(YEAR * 3, arrival=TODAY + 1) == TODAY + 1


@pytest.mark.parametrize("backfill", [False, True])
@pytest.mark.parametrize(
    "wrong",
    [[LAST + 335] * 5000, [TODAY] * 5000, range(LAST, LAST + 335)],
    ids=["ahead", "today", "creeping"],
)
def test_it_recovers_when_the_dates_do(wrong, backfill):
    stream = Stream()
    stream.send(YEAR, backfill=backfill)
    assert stream.send(wrong, backfill=backfill) == wrong[-1]
    assert stream.send([LAST + 1] * QUORUM, backfill=backfill) == LAST + 1
    assert stream.send([LAST + 2], backfill=backfill) == LAST + 2


def test_it_recovers_from_a_wrong_first_event():
    assert Stream().send([LAST + 335, *YEAR[:200]]) == YEAR[199]


@pytest.mark.parametrize("order", [list, reversed, sorted])
def test_a_retraction_takes_it_back_to_the_latest_event_that_stands(order):
    stream = Stream()
    stream.send(YEAR)
    stream.send(range(LAST + 335, LAST + 635))
    wrong = stream.sent
    stream.send([LAST + 3])
    stream.apply(LogRecord(retracted=list(order(wrong))))
    assert stream.clock == (LAST + 3) * DAY
    stream.apply(LogRecord(retracted=list(stream.receipts)))
    assert stream.clock == -FOREVER
    assert stream.send([5]) == 5


@pytest.mark.parametrize("seed", range(2))
def test_it_depends_neither_on_batches_nor_on_restarts(seed, tmp_path):
    rng, whole, single = random.Random(seed), [], Replica()
    for turn in range(8):
        base = 1000 + 3 * turn + rng.choice([0, 0, 300, -300])
        names = range(150 * turn, 150 * (turn + 1))
        events = [event(name, "a", "r", "b", base + rng.randrange(3)) for name in names]
        retracted = [str(name - 150) for name in names] * (turn % 3 == 2)
        whole.append(LogRecord.of(events, retracted=retracted))
        for name in retracted:
            single.apply(LogRecord(retracted=[name]))
        for one in events:
            single.apply(LogRecord.of([one]))
    seqs = np.arange(single.seq + 1)
    clocks = restarted_at_each(whole, tmp_path / "s.duckdb").clocks(seqs)
    assert clocks.tolist() == single.clocks(seqs).tolist()
    assert (np.diff(clocks[1:]) < 0).any()
