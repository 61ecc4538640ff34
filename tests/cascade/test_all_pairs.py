from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from ripplekg.calibration.sweep import sweep
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.changes import CHANGE, changes_of
from ripplekg.inference.labels.rules import load_pack
from ripplekg.research.all_pairs import AllPairsEngine
from ripplekg.research.neighbourhood import facts_among
from tests.calibration.outright import sweep_outright
from tests.world import batch_of, event, named, replica_of


class Scattered:
    def score(self, batch, scene, frontier, candidates):
        return (candidates["subject"] * 7 + candidates["object"] * 13) % 21 / 20


def engine_on(graph, world, kind=AllPairsEngine):
    pattern_table = PatternTable.of(load_pack(world.settings.rules).patterns, graph.relations)
    return kind(graph, pattern_table, 2, Scattered())


@pytest.fixture(scope="module")
def small():
    facts = ["b trusts c", "c fears d", "a trusts d", "b likes a", "x trusts y", "a helps b"]
    later = ["a likes d", "b trusts z"]
    replica = replica_of([event(at, *one.split()) for at, one in enumerate(facts + later)])
    return replica.graph, batch_of(replica).take([4, 5])


def test_every_pair_of_the_subgraph_is_a_candidate_if_it_can_change(world, small):
    graph, batch = small
    hops = engine_on(graph, world).cascade(batch, [0, 0])
    adds = {("add", s, "likes", o) for s, o in permutations("abcd", 2) if (s, o) != ("b", "a")}
    deletes = {("delete", "b", "trusts", "c"), ("delete", "a", "trusts", "d")}
    assert named(graph, hops[0].candidates) == {(1, 1, *one) for one in adds | deletes}
    assert len(hops[1].candidates) == 0


def test_a_subgraph_has_the_earlier_hops_laid_over_it_and_no_later_fact(world, small):
    graph, batch = small
    hops = engine_on(graph, world, Engine).cascade(batch, [0, 0])
    earlier = np.concatenate([changes_of(hop.candidates) for hop in hops])
    nodes = np.sort(graph.entities.numbers(list("abcd"))).astype(np.int64)

    def facts(overlay):
        ends = [graph.entities.names[node] for node in nodes]
        rows = facts_among(batch.scene(graph, {}, overlay), 1, nodes)
        return sorted(f"{ends[s]} {graph.relations.names[r]} {ends[o]}" for s, r, o in rows)

    both = ["b likes a", "b trusts c", "c fears d"]
    assert facts(np.empty(0, CHANGE)) == ["a helps b", "a trusts d", *both]
    assert facts(earlier) == ["a helps b", "a likes c", *both]


def test_a_limit_keeps_the_best_and_says_truncated(world, small):
    graph, batch = small
    engine = engine_on(graph, world)
    whole = engine.cascade(batch, [0, 0])[0]
    cut = replace(engine, max_candidates=3).cascade(batch, [0, 0])[0]
    assert cut.candidates["score"].tolist() == sorted(whole.candidates["score"])[:-4:-1]
    assert (whole.truncated.tolist(), cut.truncated.tolist()) == ([False, False], [False, True])


def test_its_sweep_equals_running_every_grid_point(world):
    engine = replace(engine_on(world.material.graph, world), max_candidates=150)
    labels, grid = world.material.held_out.take(np.arange(15)), np.array([0, 0.5, 1])
    fast, plain = sweep(engine, labels, grid), sweep_outright(engine, labels, grid)
    assert len(np.unique(plain.false)) == 9 and plain.hits.any()
    for one, other in zip(fast, plain, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-9)
