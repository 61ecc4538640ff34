import json
import random

import numpy as np
import pytest
from msgspec.structs import replace

from ripplekg.errors import RippleError
from ripplekg.inference import runtime
from ripplekg.inference.labels.rules import load_pack
from ripplekg.inference.models.activation import activation_of
from ripplekg.inference.models.model import Calibration, ModelSpec, save
from ripplekg.inference.processor import Processor
from ripplekg.messages import Change, Feedback, Guarantee, LogRecord
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from tests.world import event, write_pack


def serving(registry, version, history, store=None, **changes):
    replica = Replica(store)
    activation = replace(activation_of(registry, version), **changes)
    replica.apply(LogRecord.of(history, backfill=True, activation=activation))
    return Processor(replica, registry, "cpu")


def answer(processor, events, size=10**6):
    sets = []
    for start in range(0, len(events), size):
        processor.replica.apply(LogRecord.of(events[start : start + size]))
        sets += [body for _, body in processor.answer(events[start : start + size]).published]
    return sets


def all_candidates(trained):
    """With thresholds of 0 every score is published, so that none can differ unseen."""
    return serving(trained.registry, trained.version, trained.history, thresholds=(0.0, 0.0))


@pytest.fixture(scope="module")
def one_by_one(trained):
    """Each event is scored when the log holds nothing after it."""
    sets = answer(all_candidates(trained), trained.stream, size=1)
    updates = [update for body in sets for update in json.loads(body)["updates"]]
    assert len({update["score"] for update in updates}) > 100
    assert {(one["hop"], one["op"]) for one in updates} >= {
        (1, "add"),
        (1, "delete"),
        (2, "delete"),
    }
    assert any(json.loads(body)["forecast"]["objects"] for body in sets)
    return sets


@pytest.mark.parametrize("size", [2, 7, 1000])
def test_update_sets_do_not_depend_on_the_batch(trained, one_by_one, size):
    assert answer(all_candidates(trained), trained.stream, size) == one_by_one


@pytest.mark.parametrize("seed", range(2))
def test_no_score_depends_on_anything_later_than_its_event(trained, one_by_one, seed):
    """The future deletes, repeats and backdates the very facts that the scores rest on."""
    rng, known, future = random.Random(seed), [*trained.history, *trained.stream], []
    for number, old in enumerate(rng.sample(known, 1500)):
        op, time = rng.choice(["add", "delete"]), rng.choice(known).time
        object = rng.choice([old.object, f"stranger {number}"])
        future.append(replace(old, id=f"later {number}", op=op, time=time, object=object))
        future.append(Feedback(old.id, [Change(op, old.object, old.relation, old.subject)]))
    processor = all_candidates(trained)
    processor.replica.apply(LogRecord.of([*trained.stream, *future, *future[::-1]]))
    assert [body for _, body in processor.answer(trained.stream).published] == one_by_one


def test_entities_and_relations_first_seen_after_training_work(trained):
    day, processor = 500, serving(trained.registry, trained.version, trained.history)
    events = [
        event("a", "Newland", "trusts", "Farland", day),
        event("b", "Nearland", "helps", "Newland", day, text="Aid has arrived."),
        event("c", "Nearland", "lives in", "Oldtown", day),
        event("d", "Nearland", "lives in", "Newtown", day + 1),
    ]
    sets = [json.loads(body) for body in answer(processor, events)]
    [update] = sets[1]["updates"]
    assert (update["subject"], update["relation"], update["object"]) == (
        "Nearland",
        "likes",
        "Farland",
    )
    assert [(one["role"], one["relation"]) for one in update["because"]] == [
        ("trigger", "helps"),
        ("support", "trusts"),
    ]
    # The fallback has learned from `joins` that a relation may hold one object at a time.
    [guess] = json.loads(answer(all_candidates(trained), events)[3])["updates"]
    assert (guess["op"], guess["relation"], guess["object"]) == ("delete", "lives in", "Oldtown")


def test_the_text_conditions_the_score(trained):
    def score(**text):
        one = event("x", "n1", "helps", "n2", 500, **text)
        return [
            u["score"] for u in json.loads(answer(all_candidates(trained), [one])[0])["updates"]
        ]

    assert score() != score(text="Troops crossed the border at dawn.")


def test_a_duplicate_gets_its_first_set_and_a_reused_id_is_a_conflict(trained, tmp_path):
    with Store(tmp_path / "s.duckdb") as store:
        processor = serving(trained.registry, trained.version, trained.history, store)
        first = answer(processor, trained.stream)
        other = replace(processor.replica.active, thresholds=(1.0, 1.0))
        processor.replica.apply(LogRecord(activation=other))
        again = [trained.history[0], replace(trained.stream[0], object="else"), *trained.stream]
        processor.replica.apply(LogRecord.of(again))
        answers = processor.answer(again)
        assert [body for _, body in answers.published] == first
        assert (answers.conflicts, answers.fresh) == ([1], [])


def test_without_a_model_sets_are_empty_and_uncertified(tmp_path):
    [body] = answer(Processor(Replica(), Registry(tmp_path), "auto"), [event(1, "a", "r", "b")])
    found = json.loads(body)
    assert (found["model"], found["updates"], found["guarantee"]["certified"]) == (None, [], False)


@pytest.mark.parametrize(("name_length", "limit"), [(1, 50), (990, 2000)])
def test_a_hub_is_cut_short_and_fits_in_a_record(tmp_path, name_length, limit):
    registry = Registry(tmp_path)
    pack = load_pack(write_pack(tmp_path / "p.toml", ["add A r B; B s C; add A t C"]))
    with registry.draft() as folder:
        spec = {"hops": 1, "max_candidates": limit, "lifetimes": {}, "train_until": 0}
        save(folder, "model.json", ModelSpec(scorer="rules", patterns=pack.patterns, **spec))
        promise = Guarantee(0.1, 0.05, True)
        save(folder, "calibration.json", Calibration(thresholds=(0.5,), guarantee=promise))
        version = registry.publish(folder)
    hub = [event(n, "hub", "s", "é" * name_length + str(n)) for n in range(3000)]
    events = [event("big", "a", "r", "hub"), event("small", "a", "r", "b")]
    big, small = answer(serving(registry, version, hub), events)
    assert len(big) < 990_000 and 50 <= len(json.loads(big)["updates"]) <= limit
    assert json.loads(big)["truncated"] and not json.loads(small)["truncated"]


def test_the_audit_mark_is_the_asked_share(trained):
    processor = serving(trained.registry, trained.version, trained.history, audit_share=0.3)
    marks = [json.loads(body)["audit"] for body in answer(processor, trained.stream)]
    assert 0.22 < np.mean(marks) < 0.38


def test_the_provider_is_the_one_really_in_use():
    assert runtime.provider_in_use("cpu") == runtime.CPU
    if runtime.provider_in_use("auto") == runtime.CPU:
        with pytest.raises(RippleError, match="CUDA was asked for"):
            runtime.provider_in_use("cuda")
    else:
        assert runtime.provider_in_use("cuda") == runtime.CUDA
