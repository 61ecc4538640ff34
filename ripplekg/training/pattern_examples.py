"""The examples that the patterns' own candidates give a scorer."""

from pathlib import Path

import numpy as np

from ripplekg.inference.model import Design
from ripplekg.inference.patterns import Book
from ripplekg.inference.proposer import CANDIDATE, UNLIMITED, propose_into
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.training.examples import MOST_CANDIDATES, Examples
from ripplekg.training.mining.mine import Mined


def pattern_examples(
    graph: Graph, mined: Mined, design: Design, settings: Settings, folder: Path
) -> list[Examples]:
    """What the proposer gives for the latest lessons, and the fallback for rare triggers."""
    fallback = [pattern for pattern in mined.patterns if pattern.when.relation is None]
    frontier, limit, parts = mined.lessons.frontier, design.max_candidates, []
    for book, triggers in (
        (
            Book.of(mined.patterns, graph.relations, mined.settled),
            frontier[np.argsort(-frontier["event"], kind="stable")],
        ),
        (Book.of(fallback, graph.relations), mined.fallback_sample),
    ):
        out = np.empty(MOST_CANDIDATES, CANDIDATE)
        cut = np.zeros(len(mined.lessons.hops), bool)
        count, *_ = propose_into(out, mined.lessons.scene, book, triggers, 0, limit, cut, UNLIMITED)
        if count:
            parts.append(Examples(book, triggers, out[:count]))
    return parts
