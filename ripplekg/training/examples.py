"""The candidates that a scorer learns from."""

from pathlib import Path
from typing import NamedTuple

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.labels.labels import Labels
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.training.lessons import LabelledHops

MOST_CANDIDATES = 120_000


class Examples(NamedTuple):
    """Candidates to learn from, with the patterns and the triggers that gave them."""

    pattern_table: PatternTable
    frontier: Array
    candidates: Array


class Training(NamedTuple):
    """What a scorer learns from. In `examples`, `event` numbers one of the `lessons`."""

    graph: Graph  # it may reach past `train_until`: read it through the lessons' views
    labels: Labels
    lessons: LabelledHops
    examples: list[Examples]  # the patterns' own, then the fallback's; none is empty
    settings: Settings
    train_until: int
    start: Path | None  # the files of an earlier model with the same scorer
    all_pairs: bool  # if so, false candidates are a small sample of those that will be scored
