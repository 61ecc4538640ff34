from dataclasses import replace

import numpy as np
import pytest

from ripplekg.calibration.sweep import Sweep, sweep
from ripplekg.calibration.thresholds import _best_f1
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.labels.labels import label_by_rules
from ripplekg.inference.labels.rules import load_pack
from ripplekg.inference.models.model import load_engine
from tests.calibration.outright import sweep_outright
from tests.world import batch_of, random_events, replica_of, write_pack


class Erratic:
    """Scores that scatter, and that depend on what the earlier hops kept."""

    def score(self, batch, scene, frontier, candidates):
        laid_over = np.diff(scene.overlay.bounds)[candidates["event"]]
        return (candidates["subject"] * 7 + candidates["object"] * 13 + laid_over * 3) % 21 / 20


def assert_equal_to_outright(engine, labels, grid):
    fast, plain = sweep(engine, labels, grid), sweep_outright(engine, labels, grid)
    assert len(np.unique(plain.hits)) > 2
    for one, other in zip(fast, plain, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-9)


@pytest.mark.parametrize(("hops", "limit"), [(1, 99), (2, 99), (2, 3), (3, 99)])
def test_a_sweep_equals_running_every_grid_point(tmp_path, hops, limit):
    rules = ["add A p B; B q C; add A p C", "add A p B; A q B; delete A q B"]
    guesses = [*rules, "add A p B; C q B; add A p C", "delete A q B; B q C; add C p A"]
    replica = replica_of(random_events(0, 300, 25, {"p": 1, "q": 1}))
    truth, pattern_table = (
        load_pack(write_pack(tmp_path / "p.toml", one)) for one in (rules, guesses)
    )
    labels = label_by_rules(replica.graph, batch_of(replica), truth, hops, {})
    engine = Engine(
        replica.graph,
        PatternTable.of(pattern_table.patterns, replica.graph.relations),
        hops,
        Erratic(),
    )
    assert_equal_to_outright(replace(engine, max_candidates=limit), labels, np.linspace(0, 1, 5))


def test_so_it_does_with_taus(trained):
    engine = load_engine(trained.folder, trained.material.graph, "cpu")
    assert_equal_to_outright(engine, trained.material.held_out, np.array([0, 0.3, 0.6, 0.9, 1]))


def test_of_thresholds_that_tie_for_the_best_f1_those_with_the_most_recall_win():
    found, false = np.array([90.0, 80, 78, 40]), np.array([200.0, 21, 17, 0])
    held_out = Sweep(100 - found, found, false, 100, 100)
    assert _best_f1(held_out) == 1  # 0.796, against 0.800 at the next threshold
