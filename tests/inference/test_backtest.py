"""The fallback, on relations that have no labels."""

import numpy as np
import pytest

from ripplekg.inference.labels.labels import label_by_feedback, label_by_rules
from ripplekg.inference.labels.rules import load_pack
from ripplekg.inference.models.model import load_engine
from ripplekg.messages import Change, Feedback
from ripplekg.settings import Settings
from ripplekg.training.cascade.fit import fit_cascades
from ripplekg.training.material import Material
from tests.world import batch_of, event, replica_of, write_pack


@pytest.fixture(scope="module", params=["feedback", "rules"])
def model(request, tmp_path_factory):
    """It has learned that a new employer ends the old one."""
    folder, entries = tmp_path_factory.mktemp("employers"), []
    for n in range(60):
        old = Change("delete", f"p{n}", "employer", f"a{n}")
        entries += [event(f"a{n}", f"p{n}", "employer", f"a{n}", n), Feedback(f"a{n}", [])]
        entries += [event(f"b{n}", f"p{n}", "employer", f"b{n}", n), Feedback(f"b{n}", [old])]
    replica = replica_of(entries)
    graph, batch = replica.graph, batch_of(replica)
    labels = label_by_feedback(graph, batch, entries[1::2])
    if request.param == "rules":
        path = write_pack(
            folder / "pack.toml", ["add A employer B; A employer C; delete A employer C"]
        )
        labels = label_by_rules(graph, batch, load_pack(path), 1, {})
    material = Material(graph, labels, labels, 2**60, 2**60, 2**60, None)
    fit_cascades(material, Settings(scorer="patterns", hops=1), folder)
    return folder


def score_of_closing(model, relation, past, later=()):
    """Of deleting a subject's first fact when it gets a second."""
    opens = [event("y", "z", relation, "first", 500), event("z", "z", relation, "second", 501)]
    replica = replica_of([*past, *opens, *later])
    batch = batch_of(replica).take(np.array([len(past) + 1]))
    [hop] = load_engine(model, replica.graph, "cpu").cascade(batch, [0])
    return hop.candidates["score"].item()


def offices(closing_after=None):
    events = []
    for n in range(20):
        events += [event(f"a{n}", f"c{n}", "office", f"a{n}", n)]
        events += [event(f"b{n}", f"c{n}", "office", f"b{n}", n + 100)]
        if closing_after is not None:
            events += [
                event(f"c{n}", f"c{n}", "office", f"a{n}", n + 100 + closing_after, "delete")
            ]
    return events


def test_the_relation_with_labels_keeps_its_score(model):
    assert score_of_closing(model, "employer", []) > 0.95


def test_with_no_record_the_fallback_is_unsure(model):
    assert score_of_closing(model, "office", []) == 0.4


def test_a_second_office_does_not_close_the_first(model):
    assert score_of_closing(model, "office", offices()) < 0.05
    assert score_of_closing(model, "office", offices(closing_after=200)) < 0.05


def test_a_relation_whose_facts_replace_each_other_earns_a_high_score(model):
    assert score_of_closing(model, "office", offices(closing_after=0)) > 0.9


def test_the_record_ends_at_the_event(model):
    assert score_of_closing(model, "office", [], later=offices(closing_after=0)) == 0.4
