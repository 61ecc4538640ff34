"""The miner sees labels only. Each pack here is of a shape that it has to find for itself."""

import numpy as np
import pytest

from ripplekg.calibration.sweep import sweep
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.cascade.patterns import Atom, PatternTable
from ripplekg.inference.labels.labels import label_by_feedback, label_by_rules
from ripplekg.inference.labels.rules import load_pack
from ripplekg.messages import Change, Feedback
from ripplekg.research.noise import with_noise
from ripplekg.training.cascade.mining.mine import mine_patterns
from tests.world import batch_of, event, named, random_events, replica_of, write_pack

PACKS = {
    "path": ["add A t B; B p C, C q D; add A x D"],
    "long path": ["add A t B; B p C, D q C, D r E; add A x E"],
    "symmetric": ["add A t B; B s C; add A x C"],
    "triangle": ["add A t B; B p C, A noise C; add A x C"],
    "triangle on the event": ["add A t B; A noise C, C p B; add B x A"],
    "square": ["add A t B; B p C, C q D, A noise D; add D x B"],
    "loose condition": ["add A t B; B r C; add B x A"],
    "the object": ["add A t B; C p A; add B x C"],
    "third parties": ["add A t B; A p C, B q D; add C x D"],
    "deleting among third parties": ["add A t B; B p C, C q D; delete C q D"],
    "deletions that go on": [
        "add A t B; A p C; delete A p C",
        "delete A p B; B q C; delete B q C",
        "delete A q B; B r C; add C x A",
    ],
}


@pytest.fixture(scope="module")
def world():
    weights = {"t": 3, "p": 1, "q": 1, "r": 1, "s": 1, "noise": 8, "din": 4}
    return replica_of(random_events(0, 3000, 90, weights, deletes=0.03))


def labelled(world, folder, rules, hops=3):
    pack = load_pack(write_pack(folder / "p.toml", rules, ["s"]))
    labels = label_by_rules(world.graph, batch_of(world), pack, hops, {})
    return labels.take(np.arange(2300)), labels.take(np.arange(2300, 3000))


def quality(world, mined, later, hops=3):
    """Recall and precision of the patterns alone, on later events."""
    pattern_table = PatternTable.of(mined.patterns, world.graph.relations, mined.settled)
    result = sweep(Engine(world.graph, pattern_table, hops), later, np.array([0.4]))
    assert result.cascades >= 10
    hits = result.hits.item()
    return 1 - result.loss.item() / result.cascades, hits / max(hits + result.false.item(), 1)


@pytest.mark.parametrize("shape", PACKS)
def test_a_pack_is_recovered_from_its_labels(world, tmp_path, shape):
    early, later = labelled(world, tmp_path, PACKS[shape])
    assert min(quality(world, mine_patterns(world.graph, early, 3, {}, 0), later)) >= 0.98


def test_hops_that_the_labels_leave_out_are_worked_out(world, tmp_path):
    early, later = labelled(world, tmp_path, PACKS["deletions that go on"])
    early.changes["hop"] = 0
    assert min(quality(world, mine_patterns(world.graph, early, 3, {}, 0), later)) >= 0.98


def test_noisy_labels_still_give_the_rule(world, tmp_path):
    early, later = labelled(world, tmp_path, PACKS["path"] + PACKS["the object"])
    changes, rng = early.changes.copy(), np.random.default_rng(0)
    garbled = rng.random(len(changes)) < 0.1
    changes["object"][garbled] = rng.integers(0, 90, garbled.sum())
    mined = mine_patterns(world.graph, early._replace(changes=changes), 3, {}, 0)
    assert min(quality(world, mined, later)) >= 0.95


def test_wrong_labels_on_any_event_leave_just_the_rules(world, tmp_path):
    rules = [*PACKS["path"], *PACKS["the object"]]
    early, later = labelled(world, tmp_path, rules)
    noisy = with_noise(early, world.graph, 0.1, 0)
    wrong = round(0.1 * len(early.changes))
    assert len(named(world.graph, early.changes) - named(world.graph, noisy.changes)) == wrong
    assert len(noisy.changes) == len(early.changes) and (noisy.sizes[early.sizes == 0] > 0).any()
    mined = mine_patterns(world.graph, noisy, 3, {}, 0)
    assert len([one for one in mined.patterns if one.when.relation]) == len(rules)
    assert quality(world, mined, later) == (1, 1)


def test_an_exception_is_found(world, tmp_path):
    rule = "add A t B; B p C{}; add A x C"
    everything, excepted = (
        labelled(world, tmp_path, [rule.format(x)]) for x in ("", ", A noise C")
    )
    early, later = (
        one._replace(changes=one.changes[~np.isin(one.changes, other.changes)])
        for one, other in zip(everything, excepted, strict=True)
    )
    mined = mine_patterns(world.graph, early, 3, {}, 0)
    assert Atom(0, "noise", 2, absent=True) in mined.patterns[0].given
    assert quality(world, mined, later) == (1, 1)


def test_inherited_patterns_stay_until_labels_speak_against_them(world, tmp_path):
    rare, lost = "add A r B; B q C; add A y C", PACKS["symmetric"][0]
    before = mine_patterns(world.graph, labelled(world, tmp_path, [rare, lost])[0], 3, {}, 0)
    early, _ = labelled(world, tmp_path, PACKS["the object"])
    without_r = early.take(early.batch.events["relation"] != world.graph.relations["r"])
    after = mine_patterns(world.graph, without_r, 3, {}, 0, before.patterns)
    found = {(one.when.relation, one.given[0].relation) for one in after.patterns}
    assert found == {("r", "q"), ("t", "p")}


def test_partial_feedback_teaches_without_denying_what_it_leaves_out():
    events, feedback = [], []
    for n in range(30):
        events += [event(f"{n}{end}", f"b{n}", "p", f"{end}{n}") for end in "cde"]
        events.append(event(n, f"a{n}", "t", f"b{n}"))
        feedback.append(Feedback(str(n), [Change("add", f"a{n}", "x", f"c{n}")], complete=False))
    replica = replica_of([*events, *feedback])
    labels = label_by_feedback(replica.graph, batch_of(replica).take(slice(3, None, 4)), feedback)
    [pattern] = mine_patterns(replica.graph, labels, 1, {}, 0).patterns
    assert pattern.given == (Atom(1, "p", 2),) and pattern.confidence > 0.95
