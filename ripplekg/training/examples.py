"""The candidates that a scorer learns from."""

from pathlib import Path
from typing import NamedTuple

from ripplekg.inference.labels import Labels
from ripplekg.inference.patterns import Book
from ripplekg.settings import Settings
from ripplekg.storage.arrays import Array
from ripplekg.storage.graph import Graph
from ripplekg.training.lessons import Lessons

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
