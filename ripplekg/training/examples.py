"""The candidates that a scorer learns from."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ripplekg.inference.labels import Labels
from ripplekg.inference.model import Design
from ripplekg.inference.patterns import Book
from ripplekg.inference.proposer import CANDIDATE, propose_into
from ripplekg.settings import Settings
from ripplekg.storage.arrays import Array
from ripplekg.storage.graph import Graph
from ripplekg.training.lessons import Lessons
from ripplekg.training.mining.mine import Mined

MOST_CANDIDATES = 120_000


class Examples(NamedTuple):
    """Candidates to learn from, with the patterns and the triggers that gave them."""

    book: Book
    frontier: Array
    candidates: Array


class Training(NamedTuple):
    """What a scorer learns from. In `examples`, `event` numbers one of the `lessons`."""

    graph: Graph  # it may reach past `train_until`: read it through the lessons' views
    labels: Labels
    lessons: Lessons
    examples: list[Examples]  # the patterns' own, then the fallback's; none is empty
    settings: Settings
    train_until: int
    start: Path | None  # the files of an earlier model with the same scorer
    all_pairs: bool  # if so, false candidates are a small sample of those that will be scored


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
        count, _ = propose_into(out, mined.lessons.scene, book, triggers, 0, limit, cut)
        if count:
            parts.append(Examples(book, triggers, out[:count]))
    return parts
