"""When a forecast says `certified`."""

import pytest

from ripplekg.messages import Heartbeat, LogRecord
from ripplekg.times import SECOND, now
from tests.trainer.loop import Loop
from tests.world import event

DAYS = 40


def visits(day, partner_of=lambda subject, day: subject):
    """Each of 60 subjects meets one partner a day."""
    return [event(f"{day} {n}", f"s{n}", "r", f"o{partner_of(n, day)}", day) for n in range(60)]


def is_certified(loop, day, **fields):
    sets = loop.apply([event(f"probe {loop.replica.seq}", "s0", "r", "o0", day)], **fields)
    return sets[0].forecast.certified


@pytest.fixture
def loop(tmp_path):
    loop = Loop(tmp_path, forecast=True, forecaster="recurrency", scorer="patterns")
    loop.apply([one for day in range(DAYS) for one in visits(day)], backfill=True)
    loop.restart(may_train=False)
    assert is_certified(loop, DAYS)
    return loop


def test_forecasts_that_miss_lose_their_promise_until_the_next_model(loop):
    for day in range(DAYS, DAYS + 3):
        loop.apply(visits(day))
    assert is_certified(loop, DAYS + 3)
    for day in range(DAYS + 3, DAYS + 6):
        loop.apply(visits(day, lambda subject, day: f"{subject} of {day}"))
    assert not is_certified(loop, DAYS + 6) and loop.replica.active.guarantee.certified

    loop.sets.clear()
    loop.restart(may_train=False)
    assert not is_certified(loop, DAYS + 6)
    for day in range(DAYS + 6, DAYS + 30):
        loop.apply(visits(day))
    loop.restart()
    assert loop.trainings and is_certified(loop, DAYS + 30)


def test_forecasts_lose_their_promise_with_the_trainers_lease(loop):
    loop.replica.apply(LogRecord(heartbeat=Heartbeat(trainer="replay", home="", until=SECOND)))
    assert not is_certified(loop, DAYS, received=now())
    assert is_certified(loop, DAYS)  # the trainer has since taken a step
