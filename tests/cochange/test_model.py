import random
import subprocess
import sys

import numpy as np
import pytest

from ripplekg.calibration.sweep import sweep
from ripplekg.inference.cochange.gather import MOST_NOMINEES
from ripplekg.inference.models.model import calibration_in, load_engine, spec_in
from ripplekg.messages import LogRecord
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.times import DAY
from ripplekg.training.cascade.fit import can_continue, fit_cascades
from ripplekg.training.train import train_model
from tests.cochange.teams import (
    PROJECTS,
    TITLES,
    events_of,
    fitted,
    last_set,
    material_of,
    published,
    transactions,
)
from tests.world import batch_of, event, replica_of


def quality(engine, labels):
    found = sweep(engine, labels, np.array([0.7]))
    return 1 - found.loss.item() / found.cascades, (found.hits / (found.hits + found.false)).item()


def facts_in(updates):
    return [(one["op"], one["subject"], one["relation"], one["object"]) for one in updates]


def test_history_picks_the_model_and_it_learns(teams):
    assert spec_in(teams.folder).scorer == "cochange"
    recall, precision = quality(teams.engine, teams.material.held_out)
    assert recall > 0.5 and precision > 0.75  # which title, or which project, cannot be known


def test_follow_stands_in_for_transactions(tmp_path):
    events = events_of(transactions(0, 400), named=False)
    material = material_of(events, 300, DAY // 24)
    recall, precision = quality(fitted(material, tmp_path, follow="1h"), material.held_out)
    assert recall > 0.5 and precision > 0.75
    assert can_continue(tmp_path, Settings(follow="1h"))
    assert not can_continue(tmp_path, Settings(follow="2h"))


def test_it_names_a_particular_object_and_says_why(teams):
    joins = events_of([[("add", "new", "in", "oak-devs")]], 400)
    [first, *_] = last_set(teams.folder, teams.events + joins)
    assert facts_in([first]) == [("add", "new", "in", "oak-admins")] and first["score"] > 0.9
    assert first["why"].startswith("this change came with ") and "oak-devs" in first["why"]


def test_it_follows_teams_that_came_after_its_training(teams):
    groups = [
        [("add", f"q{n}", "in", team) for team in ("yew-devs", "yew-admins")] for n in range(5)
    ]
    updates = last_set(teams.folder, teams.events + events_of(groups, 400)[:-1], 0.7)
    assert facts_in(updates) == [("add", "q4", "in", "yew-admins")]


def test_two_titles_are_one_choice_and_two_teams_are_not(teams):
    for first, titles in (("in", "oak-devs"), 3), (("is", "lead"), 0):
        updates = last_set(teams.folder, teams.events + events_of([[("add", "new", *first)]], 400))
        marked = [one for one in updates if "choice" in one]
        assert len(updates) > 2 and len(marked) == titles
        assert all(one["object"] in TITLES and one["choice"] == 1 for one in marked)


@pytest.mark.parametrize("named", [True, False])
def test_no_score_sees_the_rest_of_its_transaction(teams, named):
    """A replica that holds the whole log answers as one that has come only as far as the event."""
    events = events_of(transactions(0, 400), named=named)
    events[-60:] = random.Random(0).sample(events[-60:], 60)  # transactions interleave
    whole = replica_of(events)
    batch = batch_of(whole).take(slice(-120, None))
    expected = published(load_engine(teams.folder, whole.graph, "cpu"), batch)
    assert sum(map(len, expected)) > 200

    growing = Replica()
    growing.graph.relations.numbers(["other", "is", "in"])
    growing.apply(LogRecord.of(events[:-120]))
    engine = load_engine(teams.folder, growing.graph, "cpu")
    for one, updates in zip(events[-120:], expected, strict=True):
        growing.apply(LogRecord.of([one]))
        assert published(engine, batch_of(growing).take([-1])) == [updates]


def test_a_relation_without_labels_is_scored_on_its_own_facts(teams):
    def second_fact(groups):
        more = events_of([*groups, [("add", "z", "at", "x")], [("add", "z", "at", "y")]], 400)
        updates = last_set(teams.folder, teams.events + more)
        return sum(one["score"] for one in updates if one["op"] == "delete")

    firsts = [[("add", f"c{n}", "at", f"a{n}")] for n in range(12)]
    opens = [[("add", f"c{n}", "at", f"b{n}")] for n in range(12)]
    moves = [[*one, ("delete", f"c{n}", "at", f"a{n}")] for n, one in enumerate(opens)]
    assert second_fact(firsts) == second_fact(firsts + opens) == 0
    assert second_fact(firsts + moves) > 0


def test_the_work_for_an_event_of_a_bulk_transaction_is_bounded(teams):
    bulk = [
        event(f"{op}{n}", "hub", "in", f"team{n}", day, op, transaction=op)
        for day, op in ((400, "add"), (401, "delete"))
        for n in range(30_000)
    ]
    replica = replica_of(teams.events + bulk)
    batch = batch_of(replica).take(slice(-40_000, None, 1000))
    sizes = list(map(len, published(load_engine(teams.folder, replica.graph, "cpu"), batch)))
    assert 0 < max(sizes) <= 2 * MOST_NOMINEES


@pytest.mark.parametrize("days", [1, 2, 6])
def test_a_few_transactions_give_a_model_that_runs(tmp_path, days):
    material = material_of(events_of(transactions(0, 20)), days)
    assert len(published(fitted(material, tmp_path), material.held_out.batch))


def test_other_scorers_can_learn_from_history(teams, tmp_path):
    engine = fitted(teams.material, tmp_path, scorer="patterns")
    assert spec_in(tmp_path).scorer == "patterns"
    assert quality(engine, teams.material.held_out)[0] > 0.1


def test_an_incumbent_that_is_better_stays(teams, tmp_path):
    registry, settings = Registry(tmp_path), Settings(forecast=False)
    first = train_model(teams.material, settings, registry)
    assert can_continue(registry.verified(first), settings)
    little = teams.material._replace(fit=teams.material.fit.take(slice(12)))
    second = registry.verified(train_model(little, settings, registry, first))
    assert spec_in(second) == spec_in(teams.folder) and calibration_in(second).recall > 0.5
    batch = teams.material.held_out.batch
    engine = load_engine(second, teams.material.graph, "cpu")
    assert published(engine, batch) == published(teams.engine, batch)


def test_kept_results_change_nothing(teams):
    batch, keeping = teams.material.held_out.batch, teams.engine.for_reruns()
    for part, threshold in ((batch, 0.5), (batch, 0), (batch.take(slice(9, 50)), 0), (batch, 0.9)):
        assert published(keeping, part, threshold) == published(teams.engine, part, threshold)
    assert keeping.results and teams.engine.results is None


def test_a_seed_fixes_its_files(teams, tmp_path):
    fit_cascades(teams.material, Settings(), tmp_path)
    first, second = (
        {path.name: path.read_bytes() for path in one.rglob("*.*")}
        for one in (teams.folder, tmp_path)
    )
    assert first == second and {name.split(".")[1] for name in first} == {"json", "onnx"}


def test_serving_it_imports_no_training_library(teams):
    code = f"""
import sys, pathlib
from ripplekg.inference.models.model import load_engine
from ripplekg.storage.graph import Graph
load_engine(pathlib.Path({str(teams.folder)!r}), Graph(), "cpu")
assert not {{"torch", "sklearn", "onnx"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_new_version_gets_the_dependencies_of_the_last(tmp_path):
    """Only its name ties a release to the one before, and each has one need that is new."""
    groups = [
        [("add", f"{name}@1.{version}", "needs", need) for need in (f"x{version}.{n}", f"lib{n}")]
        for version in range(6)
        for n, name in enumerate(f"{a}-{b}" for a in PROJECTS for b in TITLES)
    ]
    events = events_of(groups)
    fitted(material_of(events, len(groups)), tmp_path)
    release = events_of([[("add", "ash-junior@1.6", "needs", "something new")]], 400)
    assert [one["object"] for one in last_set(tmp_path, events + release, 0.7)] == ["lib0"]
