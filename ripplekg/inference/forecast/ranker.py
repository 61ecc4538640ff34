"""Scoring candidates from their evidence: by the learned ranker, or by recurrency alone."""

from pathlib import Path

import numpy as np

from ripplekg.inference.forecast.card import Reader
from ripplekg.inference.forecast.evidence import AS_OBJECT, Evidence, gather_evidence
from ripplekg.inference.forecast.ranking import Ranking, ranked, run_in_blocks
from ripplekg.inference.forecast.sheet import REPEAT
from ripplekg.inference.forecast.timeline import SCALES
from ripplekg.inference.runtime import Session
from ripplekg.storage.arrays import NONE, Array

RANKER_FILE = "forecast-ranker-{}.onnx"  # one for each network
WIDTH = 64  # candidates a query, in training and in serving

_BLOCK = 4
# A sum of exponentials stands in for a power law.
_RECURRENCY = np.array([1, 1, 0.3, 0.05], np.float32)


def no_walks(count: int, width: int = 0) -> Ranking:
    return Ranking(np.full((count, width), NONE, np.int32), np.zeros((count, width), np.float32))


def evidence_for(reader: Reader, queries: Array, walks: Ranking, width: int) -> Evidence:
    return gather_evidence(reader.timeline.lists, queries, reader.relation_rows, *walks, width)


def ranker_inputs(reader: Reader, queries: Array, evidence: Evidence) -> dict[str, Array]:
    return {
        "entity": reader.entity_rows[queries["entity"]],
        "relation": reader.relation_rows[queries["relation"]],
        "entity_words": reader.timeline.words["rows"][queries["entity"]],
        "words": reader.timeline.words["rows"][evidence.candidates],
        "context": evidence.context,
        "candidates": reader.entity_rows[evidence.candidates],
        "padding": evidence.candidates == NONE,
        "features": evidence.features,
        "pair_edges": evidence.pair_edges,
        "own_edges": evidence.own_edges,
        "kin_edges": evidence.kin_edges,
        "subject_edges": evidence.subject_edges,
    }


class Ranker:
    """Scores are the networks' mean probabilities. The rest of 1 is for all other objects."""

    def __init__(self, folder: Path, reader: Reader, provider: str) -> None:
        self._reader = reader
        paths = sorted(folder.glob(RANKER_FILE.format("*")))
        self._sessions = [Session(path, provider) for path in paths]

    def rank(self, queries: Array, walks: Ranking, width: int) -> Ranking:
        evidence = evidence_for(self._reader, queries, walks, width)
        inputs = ranker_inputs(self._reader, queries, evidence)
        scores = np.mean([run_in_blocks(s, inputs, _BLOCK)[0] for s in self._sessions], axis=0)
        return ranked(evidence.candidates, np.where(inputs["padding"], np.float32(0), scores))


def rank_by_recurrency(reader: Reader, queries: Array, width: int) -> Ranking:
    """The subject's own objects by this relation, by decayed count; then the relation's."""
    evidence = evidence_for(reader, queries, no_walks(len(queries)), width)
    scores = np.zeros(evidence.candidates.shape, np.float32)
    for column, weight in ((REPEAT * SCALES, 0.99), (AS_OBJECT, 0.01)):
        counts = (evidence.features[..., column : column + SCALES] * _RECURRENCY).sum(2)
        scores += weight * counts / (counts.sum(1, keepdims=True) + np.float32(1e-6))
    return ranked(np.where(scores > 0, evidence.candidates, NONE), scores)
