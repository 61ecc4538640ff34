"""The examples of a scorer that is fitted on all pairs."""

from pathlib import Path

import numpy as np

from ripplekg.inference.models.model import ModelSpec, pattern_engine
from ripplekg.research.all_pairs import as_candidates, over_all_pairs
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.training.cascade.mining.mine import Mined
from ripplekg.training.examples import MOST_CANDIDATES, Examples
from ripplekg.training.lessons import FALSE

_FALSE_PAIRS_AN_EVENT = 32


def pair_examples(
    graph: Graph, mined: Mined, spec: ModelSpec, settings: Settings, folder: Path
) -> list[Examples]:
    """The true pairs of the latest events' subgraphs, and a sample of the false ones."""
    engine, lessons = over_all_pairs(folder, pattern_engine(spec, graph)), mined.lessons
    latest_first = np.flatnonzero(lessons.hops == 1)[::-1]
    random, parts, count = np.random.default_rng(settings.seed), [], 0
    for event, changes, _ in engine.pairs(lessons.batch.take(latest_first)):
        changes["event"] = latest_first[event]
        verdicts = lessons.judge(changes)
        true = np.flatnonzero(verdicts > FALSE)
        false = random.permutation(np.flatnonzero(verdicts == FALSE))[:_FALSE_PAIRS_AN_EVENT]
        parts.append(as_candidates(changes[np.union1d(true, false)]))
        count += len(parts[-1])
        if count >= MOST_CANDIDATES:
            break
    return (
        [Examples(engine.pattern_table, lessons.batch.events, np.concatenate(parts))]
        if count
        else []
    )
