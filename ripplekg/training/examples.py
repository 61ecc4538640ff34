"""The candidates that a scorer learns from."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ripplekg.inference.all_pairs import AllPairsEngine, as_candidates
from ripplekg.inference.labels import Labels
from ripplekg.inference.model import Design
from ripplekg.inference.patterns import Book
from ripplekg.inference.proposer import CANDIDATE, propose_into
from ripplekg.settings import Settings
from ripplekg.storage.arrays import Array
from ripplekg.storage.graph import Graph
from ripplekg.training.lessons import FALSE, Lessons
from ripplekg.training.mining.mine import Mined

_MOST_CANDIDATES = 120_000
_FALSE_PAIRS_AN_EVENT = 32


class Examples(NamedTuple):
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


def examples_of(graph: Graph, mined: Mined, max_candidates: int) -> list[Examples]:
    """What the proposer gives for the latest lessons, and the fallback for rare triggers."""
    fallback = [pattern for pattern in mined.patterns if pattern.when.relation is None]
    frontier, parts = mined.lessons.frontier, []
    for book, triggers in (
        (
            Book.of(mined.patterns, graph.relations, mined.settled),
            frontier[np.argsort(-frontier["event"], kind="stable")],
        ),
        (Book.of(fallback, graph.relations), mined.fallback_sample),
    ):
        out = np.empty(_MOST_CANDIDATES, CANDIDATE)
        cut = np.zeros(len(mined.lessons.hops), bool)
        count, _ = propose_into(out, mined.lessons.scene, book, triggers, 0, max_candidates, cut)
        if count:
            parts.append(Examples(book, triggers, out[:count]))
    return parts


def pair_examples(graph: Graph, lessons: Lessons, design: Design, seed: int) -> list[Examples]:
    """The true pairs of the latest events' subgraphs, and a sample of the false ones."""
    book = Book.of(design.patterns, graph.relations, design.settled)
    engine = AllPairsEngine(graph, book, design.hops, None, design.max_candidates, design.lifetimes)
    latest_first = np.flatnonzero(lessons.hops == 1)[::-1]
    random, parts, count = np.random.default_rng(seed), [], 0
    for event, changes, _ in engine.pairs(lessons.batch.take(latest_first)):
        changes["event"] = latest_first[event]
        verdicts = lessons.judge(changes)
        true = np.flatnonzero(verdicts > FALSE)
        false = random.permutation(np.flatnonzero(verdicts == FALSE))[:_FALSE_PAIRS_AN_EVENT]
        parts.append(as_candidates(changes[np.union1d(true, false)]))
        count += len(parts[-1])
        if count >= _MOST_CANDIDATES:
            break
    return [Examples(book, lessons.batch.events, np.concatenate(parts))] if count else []
