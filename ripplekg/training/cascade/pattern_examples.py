"""The examples that the patterns' own candidates give a scorer."""

from pathlib import Path

import numpy as np

from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.cascade.proposer import CANDIDATE, UNLIMITED, propose_into
from ripplekg.inference.models.model import ModelSpec
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.training.cascade.mining.mine import Mined
from ripplekg.training.examples import MOST_CANDIDATES, Examples


def pattern_examples(
    graph: Graph, mined: Mined, spec: ModelSpec, settings: Settings, folder: Path
) -> list[Examples]:
    """What the proposer gives for the latest lessons, and the fallback for rare triggers."""
    fallback = [pattern for pattern in mined.patterns if pattern.when.relation is None]
    frontier, limit, parts = mined.lessons.frontier, spec.max_candidates, []
    for pattern_table, triggers in (
        (
            PatternTable.of(mined.patterns, graph.relations, mined.settled),
            frontier[np.argsort(-frontier["event"], kind="stable")],
        ),
        (PatternTable.of(fallback, graph.relations), mined.fallback_sample),
    ):
        out = np.empty(MOST_CANDIDATES, CANDIDATE)
        cut = np.zeros(len(mined.lessons.hops), bool)
        count, *_ = propose_into(
            out, mined.lessons.scene, pattern_table, triggers, 0, limit, cut, UNLIMITED
        )
        if count:
            parts.append(Examples(pattern_table, triggers, out[:count]))
    return parts
