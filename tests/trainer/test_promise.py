"""When sets say `certified`, and what a restart of the trainer does to that."""

import msgspec
import pytest
from msgspec.structs import replace

from ripplekg.calibration import monitor
from ripplekg.inference.models.activation import pending_activation, with_expiry
from ripplekg.inference.processor import Processor
from ripplekg.messages import Change, Feedback, Heartbeat, LogRecord, UpdateSet
from ripplekg.storage.replica import Replica
from ripplekg.times import DAY, SECOND
from tests.storage.test_replica import live
from tests.trainer.loop import confirming, on_feedback_alone, refuting, trained_loop
from tests.world import event

TODAY = 133  # the last day of the history


@pytest.fixture
def loop(tmp_path):
    return on_feedback_alone(tmp_path)


def certified(loop, day=TODAY):
    [published] = loop.apply(loop.events(1, day))
    assert published.updates
    assert published.guarantee.certified or published.updates[0].tier == "review"
    return published.guarantee.certified


class LoneWorker:
    """The loop's model, on a log of its own that has no trainer."""

    def __init__(self, loop):
        self.replica, self.registry = Replica(), loop.registry
        self.processor = Processor(self.replica, loop.registry, "cpu")
        self.replica.apply(LogRecord(activation=pending_activation(loop.registry, self.replica)))

    def backfill(self, name="a{}"):
        history = [
            event(f"{name}{n}", name.format(n), "r", "b", 7 * (n // 100)) for n in range(2000)
        ]
        self.replica.apply(LogRecord.of(history, backfill=True))
        return history

    def certifies(self, day=TODAY, **fields):
        one = event(f"live {self.replica.seq}", "x", "r", f"y{self.replica.seq}", day)
        self.replica.apply(LogRecord.of([one], **fields))
        [(_, body)] = self.processor.answer([one]).published
        return b'"certified":true' in body


def test_an_alarm_ends_the_promise_and_corrected_labels_bring_it_back(loop):
    events = loop.send(30, TODAY)
    loop.apply(refuting(events))
    assert loop.doubts == ["alarm"] and not certified(loop)
    loop.restart(may_train=False)
    assert loop.doubts == ["alarm"]
    loop.apply(confirming(events))
    assert not loop.doubts and certified(loop)


@pytest.mark.parametrize("forgotten", ["labels", "sets"])
def test_a_restart_keeps_an_alarm_whose_evidence_is_forgotten(loop, monkeypatch, forgotten):
    monkeypatch.setattr(monitor, "REMEMBERED", 50)
    loop.apply(refuting(loop.send(30, TODAY)))
    if forgotten == "labels":
        loop.apply(confirming(loop.send(60, TODAY)))
    else:
        loop.sets.clear()
    loop.restart(may_train=False)
    assert not loop.supervisor.standing.assessment().alarm.ringing
    assert loop.doubts == ["alarm"] and not certified(loop)


def test_a_restart_keeps_the_evidence_so_far_however_many_events_followed(loop, monkeypatch):
    monkeypatch.setattr(monitor, "REMEMBERED", 50)
    events = loop.send(8, TODAY)
    loop.apply([*confirming(events[4:]), *refuting(events[:4])])
    loop.send(200, TODAY)
    before, activations = loop.supervisor.standing.assessment(), len(loop.replica.activations)
    loop.restart(may_train=False)
    assert loop.supervisor.standing.assessment() == before and before.control.looseness > 0.03
    assert len(loop.replica.activations) == activations


def test_labels_go_stale_across_a_restart_and_the_next_one_renews_the_promise(loop):
    loop.apply(confirming(loop.send(1, TODAY + 10)))
    for day in range(TODAY + 11, TODAY + 41):
        assert certified(loop, day)
    assert not certified(loop, TODAY + 41) and loop.doubts == ["stale_labels"]
    loop.restart(may_train=False)
    assert not certified(loop, TODAY + 41) and loop.doubts == ["stale_labels"]
    loop.apply(confirming(loop.send(1, TODAY + 41)))
    assert certified(loop, TODAY + 42)


def test_a_label_among_wrong_dates_does_not_keep_the_promise_alive(loop):
    loop.apply(confirming(loop.send(60, TODAY + 330)))
    for day in range(TODAY, TODAY + 40):
        loop.send(20, day)
    assert loop.doubts == ["stale_labels"] and not certified(loop, TODAY + 40)


def test_a_lone_workers_promise_expires_whatever_feedback_comes(loop):
    worker = LoneWorker(loop)
    worker.backfill()
    assert worker.certifies(TODAY + 30)
    worker.replica.apply(LogRecord.of([Feedback(f"live {worker.replica.seq - 1}", [])]))
    assert not worker.certifies(TODAY + 31)


def test_an_activation_of_format_1_is_given_an_expiry(loop):
    worker = LoneWorker(loop)
    worker.backfill()
    worker.replica.apply(LogRecord(activation=replace(worker.replica.active, expiry=None)))
    assert worker.certifies(TODAY + 31)
    worker.replica.apply(LogRecord(activation=with_expiry(loop.registry, worker.replica, 30 * DAY)))
    assert not worker.certifies(TODAY + 31)
    assert with_expiry(loop.registry, worker.replica, 30 * DAY) is None


def test_an_empty_foreign_or_retracted_graph_is_not_certified(loop):
    worker = LoneWorker(loop)
    assert not worker.certifies()
    worker.backfill("stranger {}")
    assert not worker.certifies()
    history = worker.backfill()
    assert worker.certifies()
    assert not worker.certifies(retracted=[one.id for one in history])


def test_the_promise_ends_when_the_trainers_lease_runs_out(loop):
    worker = LoneWorker(loop)
    worker.backfill()
    worker.replica.apply(LogRecord(heartbeat=Heartbeat(trainer="a", home="", until=90 * SECOND)))
    assert worker.certifies(received=90 * SECOND)
    assert not worker.certifies(received=91 * SECOND)
    loop.registry.choose(loop.registry.chosen())
    again = pending_activation(loop.registry, worker.replica)
    assert not worker.certifies(received=92 * SECOND, activation=again)


def test_only_the_holder_of_the_lease_decides_and_only_on_the_activation_in_force(loop):
    replica, active = loop.replica, loop.replica.active
    since, other = replica.activations.active_since, replace(active, max_candidates=1)
    second = Heartbeat(trainer="second", home="", until=DAY)
    replica.apply(LogRecord(heartbeat=second, activation=other))
    replica.apply(LogRecord(activation=other, replaces=since - 1))
    assert replica.active == active
    second = replace(second, succeeds="replay")
    replica.apply(LogRecord(heartbeat=second, activation=other, replaces=since))
    replica.apply(
        LogRecord(heartbeat=replace(second, trainer="replay", succeeds=None), activation=active)
    )
    assert replica.active == other


def test_choosing_a_model_does_not_silence_an_alarm(tmp_path):
    loop = trained_loop(tmp_path)
    first = loop.registry.chosen()
    loop.send(100, TODAY + 7)
    loop.restart(may_train=False)
    loop.apply(refuting(loop.send(30, TODAY + 8)))
    for version in (loop.registry.chosen(), first):
        loop.registry.choose(version)
        loop.replica.apply(LogRecord(activation=pending_activation(loop.registry, loop.replica)))
        assert loop.replica.active.model == version and not certified(loop, TODAY + 8)
        assert loop.doubts == ["alarm"]
    assert len(loop.registry.versions()) == 2


def test_the_sure_tier_is_withdrawn_for_good_when_feedback_denies_it(loop):
    events = loop.send(8, TODAY)
    assert loop.replica.active.sure_threshold
    loop.apply([Feedback(one.id, []) for one in events])
    loop.sets.clear()
    loop.restart(may_train=False)
    assert certified(loop) and loop.replica.active.sure_threshold is None


def test_sure_updates_are_applied_and_outlast_partial_feedback_on_others(tmp_path):
    loop = on_feedback_alone(tmp_path, apply_sure=True)
    [one] = loop.send(1, TODAY)
    applied = ("b", "s", one.subject)
    assert applied in live(loop.replica) and not loop.supervisor.monitor.outcomes()
    loop.apply([Feedback(one.id, [Change("add", "c", "s", "d")], complete=False)])
    assert {applied, ("c", "s", "d")} <= live(loop.replica)
    loop.apply([Feedback(one.id, [], complete=False, rejected=[Change("add", *applied)])])
    assert applied not in live(loop.replica)


def test_no_sure_update_is_applied_once_the_labels_speak_against_the_tier(tmp_path):
    loop = on_feedback_alone(tmp_path, apply_sure=True)
    doomed, unlucky = loop.send(30, TODAY), loop.events(5, TODAY)
    sets = loop.apply([*refuting(doomed), *unlucky])
    assert {one.updates[0].tier for one in sets} == {"sure"} and loop.doubts == ["alarm"]
    assert not any(fact[1] == "s" for fact in live(loop.replica))


def test_the_floor_on_precision_goes_when_proposals_turn_out_false(loop):
    promise = loop.replica.active.guarantee
    assert promise.recall_at_least == 0.9 and 0.9 < promise.precision_at_least < 1
    loop.apply([Feedback(one.id, []) for one in loop.send(20, TODAY)])
    loop.sets.clear()
    loop.restart(may_train=False)
    [published] = loop.apply(loop.events(1, TODAY))
    assert published.guarantee == replace(promise, precision_at_least=None)


def test_feedback_on_a_set_that_is_no_longer_kept_does_not_renew_the_promise(loop):
    old = loop.send(1, TODAY)
    for day in range(TODAY + 1, TODAY + 32):
        loop.send(1, day)
    loop.sets.clear()
    loop.apply(confirming(old))
    assert not certified(loop, TODAY + 32)
    loop.apply(confirming(loop.send(1, TODAY + 32)))
    assert certified(loop, TODAY + 32)


def test_a_trainer_that_is_behind_promises_and_applies_nothing_until_it_has_caught_up(tmp_path):
    loop = on_feedback_alone(tmp_path, apply_sure=True)
    loop.replica.apply(record := LogRecord.of(loop.events(1, TODAY)))
    [(_, body)] = loop.processor.answer(record.events).published
    loop.supervisor.take_in([record], [msgspec.json.decode(body, type=UpdateSet)])
    decision = loop.supervisor.step(is_behind=True)
    assert decision.activation.doubts == ("no_trainer",) and not decision.sure
    loop.replica.apply(LogRecord(activation=decision.activation))
    assert loop.supervisor.step(is_behind=True).activation is None
    decision = loop.supervisor.step()
    assert decision.activation.guarantee.certified and len(decision.sure) == 1
