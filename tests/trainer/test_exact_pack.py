"""A pack that is served as it is: what its sets promise, and when they stop."""

import pytest

from ripplekg.inference.labels.rules import load_pack
from ripplekg.inference.models.model import calibration_in
from ripplekg.inference.processor import Processor
from ripplekg.messages import Feedback, LogRecord
from ripplekg.storage.replica import Replica
from tests.inference.test_rule_language import random_world
from tests.storage.test_replica import live
from tests.trainer.loop import RULE, Loop, confirming, refuting, trained_loop
from tests.world import event, random_events, reference_cascades, write_pack


@pytest.fixture
def loop(tmp_path):
    return Loop(tmp_path, scorer="rules")


def change_pack(loop, *rules):
    loop.truth.pack = load_pack(write_pack(loop.registry.folder.parent / "p.toml", rules))
    loop.apply([])


def promise(loop, day=0):
    """Whether the next set is certified, and the tiers of its updates."""
    [published] = loop.apply(loop.events(1, day))
    return published.guarantee.certified, {one.tier for one in published.updates}


def test_the_first_set_is_certified_and_sure_and_so_is_one_years_later(loop):
    assert promise(loop) == (True, {"sure"})
    loop.send(200, 1000)
    loop.restart(rules=None, scorer="patterns", may_train=False)
    assert promise(loop, 2000) == (True, {"sure"}) and loop.processor.is_certified()
    assert not loop.doubts and len(loop.registry.versions()) == 1


def test_a_changed_pack_or_setting_takes_over_at_once(loop):
    loop.live.jobs.is_free = False
    change_pack(loop, RULE, "add A s B; ; add A t B")
    [published] = loop.apply(loop.events(1, 0))
    assert [one.relation for one in published.updates] == ["s", "t"]
    loop.restart(hops=1)
    assert len(loop.apply(loop.events(1, 0))[0].updates) == 1
    assert all(one.guarantee.certified for _, one in loop.replica.activations)
    assert loop.registry.chosen() == loop.replica.active.model and not loop.trainings


@pytest.mark.trains
def test_a_pack_takes_over_from_a_learned_model_until_an_operator_chooses_that(tmp_path):
    loop = trained_loop(tmp_path)
    learned = loop.replica.active
    loop.restart(scorer="rules")
    assert loop.supervisor.standing.model.calibration.exact
    loop.replica.apply(LogRecord(activation=learned))
    loop.apply([])
    assert loop.replica.active.model == learned.model


def test_a_truncated_set_promises_nothing_and_takes_nothing_from_the_others(tmp_path):
    loop = Loop(tmp_path, scorer="rules", max_candidates=3, apply_sure=True)
    change_pack(loop, "add A r B; B has C; add A gets C")
    loop.apply([event(f"h{n}", "hub", "has", f"c{n}") for n in range(9)], backfill=True)
    cut = [event(f"cut {n}", f"x{n}", "r", "hub") for n in range(100)]
    loop.apply([*cut, event("leaf", "b", "has", "c0")])
    cut, whole = loop.apply([event("cut", "y", "r", "hub"), *loop.events(1, 0)])
    assert cut.truncated and not cut.guarantee.certified and not cut.guarantee.recall_at_least
    assert {one.tier for one in cut.updates} == {"review"}
    assert whole.guarantee.certified and not loop.doubts
    assert [fact[0] for fact in live(loop.replica) if fact[1] == "gets"] == [whole.event.subject]


@pytest.mark.parametrize("at_once", [1, 7, 300])
@pytest.mark.slow
def test_derived_facts_end_up_right_however_late_updates_are_applied(tmp_path, at_once):
    loop = Loop(tmp_path, scorer="rules", apply_sure=True)
    change_pack(loop, "derived; A p B, B q C; A t C")
    events = random_events(0, 300, 8, {"p": 1, "q": 1}, deletes=0.6)
    for start in range(0, len(events), at_once):
        loop.apply(events[start : start + at_once])
    facts = live(loop.replica)
    paths = ((a, b, c) for a, p, b in facts for B, q, c in facts if (p, B, q) == ("p", b, "q"))
    expected = {(a, "t", c) for a, b, c in paths if len({a, b, c}) == 3}
    assert expected and {fact for fact in facts if fact[1] == "t"} == expected


def test_feedback_on_a_few_sets_rings_the_alarm_until_it_is_corrected(loop):
    events = loop.send(1000, 0)[::50]
    loop.apply(refuting(events))
    assert loop.doubts == ["alarm"] and promise(loop) == (False, {"review"})
    loop.send(200, 30)
    loop.restart(max_candidates=50)
    assert loop.doubts == ["alarm"] and not loop.trainings
    loop.apply(confirming(events))
    assert promise(loop, 30) == (True, {"sure"})


@pytest.mark.parametrize("remedy", ["pack", "operator"])
def test_a_denied_sure_tier_comes_back_with_a_new_pack_or_on_demand(loop, remedy):
    loop.apply([Feedback(one.id, []) for one in loop.send(10, 0)])
    loop.restart()
    assert promise(loop) == (True, {"review"})
    assert loop.replica.active.guarantee.precision_at_least is None
    if remedy == "pack":
        change_pack(loop, "add A r B; ; add B t A")
    else:
        loop.registry.ask_for_training()
        loop.apply([])
    assert promise(loop) == (True, {"sure"}) and not loop.registry.is_training_requested


@pytest.mark.trains
def test_forecasts_come_later_outlast_a_change_of_pack_and_lift_no_alarm(tmp_path):
    loop = Loop(tmp_path, scorer="rules", forecast=True, forecaster="recurrency")

    def visits(days):
        return [event(f"{d} {n}", f"s{n}", "r", f"o{n}", d) for d in days for n in range(60)]

    assert loop.apply(visits([0]))[0].forecast is None
    loop.apply(visits(range(1, 40)), backfill=True)
    assert loop.trainings == ["forecasts"]
    change_pack(loop, "add A r B; ; add B t A")
    published = loop.apply(events := visits([40]))[0]
    assert published.forecast.certified and published.guarantee.certified
    assert [(one.relation, one.tier) for one in published.updates] == [("t", "sure")]

    loop.apply(refuting(events))
    loop.apply(visits(range(41, 50)))
    assert loop.trainings == ["forecasts", "period"] and loop.doubts == ["alarm"]
    assert calibration_in(loop.registry.verified(loop.replica.active.model)).exact
    assert loop.replica.active.sure_changed_at


@pytest.mark.parametrize("seed", range(12))
def test_sets_with_constants_are_exact_and_a_function_of_the_log(seed, tmp_path):
    loop = Loop(tmp_path, scorer="rules", hops=3)
    rules, declared, events, loop.truth.pack = random_world(seed, tmp_path / "random.toml")
    loop.apply([])
    sets = [loop.apply([one])[0] for one in events]
    found = {
        (place, one.hop, one.op, one.subject, one.relation, one.object)
        for place, published in enumerate(sets)
        for one in published.updates
    }
    assert found == reference_cascades(events, rules, ["q"], 3, **declared, is_served=True)
    outcomes = loop.supervisor.monitor.outcomes()
    assert sum(one.hits for one in outcomes) == sum(one.true for one in outcomes) == len(found)

    # This replica has met every entity before it answers the first event.
    ahead = Replica()
    for _, activation in loop.replica.activations:
        ahead.apply(LogRecord(activation=activation))
    ahead.apply(LogRecord.of([*events, event("end", "nor", "p", "never", 20)]))
    answers = Processor(ahead, loop.registry, "cpu").answer(events)
    assert [body for _, body in answers.published] == list(loop.sets.values())
