"""Scoring candidates from their evidence: by the learned ranker, or by recurrency alone."""

from pathlib import Path

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import kernel
from ripplekg.compiled.numba_adapter import LANES, add_lanes, lanes_at
from ripplekg.inference.forecast.card import TimelineReader
from ripplekg.inference.forecast.evidence import AS_OBJECT, Evidence, gather_evidence
from ripplekg.inference.forecast.pool import REPEAT
from ripplekg.inference.forecast.ranking import Ranking, Runs, ranked
from ripplekg.inference.forecast.timeline import SCALES
from ripplekg.inference.runtime import Session

RANKER_FILE = "forecast-ranker-{}.onnx"  # one for each network
# Beside each, a table for each input that names several rows, of which the network takes the sum.
# ONNX Runtime would take as long to add them up as to run the network.
TABLES_SUFFIX = ".npy"
WIDTH = 64  # candidates a query, in training and in serving

_RUNS = Runs(2, 16)
# A sum of exponentials stands in for a power law.
_RECURRENCY = np.array([1, 1, 0.3, 0.05], np.float32)


def no_walks(count: int, width: int = 0) -> Ranking:
    return Ranking(np.full((count, width), NONE, np.int32), np.zeros((count, width), np.float32))


def evidence_for(reader: TimelineReader, queries: Array, walks: Ranking, width: int) -> Evidence:
    return gather_evidence(reader.timeline.lists, queries, reader.relation_rows, *walks, width)


def ranker_inputs(reader: TimelineReader, queries: Array, evidence: Evidence) -> dict[str, Array]:
    return {
        "entity": reader.entity_rows[queries["entity"]],
        "relation": reader.relation_rows[queries["relation"]],
        "entity_words": reader.timeline.words(queries["entity"]),
        "words": reader.timeline.words(evidence.candidates),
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
    """Ranks a query's candidates with the learned networks, on ONNX Runtime.

    Scores are the networks' mean probabilities. The rest of 1 is for all other objects.
    """

    def __init__(self, folder: Path, reader: TimelineReader, provider: str) -> None:
        self._reader = reader
        paths = sorted(folder.glob(RANKER_FILE.format("*")))
        self._networks = [
            (Session(path, provider), _tables_in(path.with_suffix(TABLES_SUFFIX))) for path in paths
        ]
        self._runs = _RUNS.on(self._networks[0][0])

    def rank(self, queries: Array, walks: Ranking, width: int) -> Ranking:
        evidence = evidence_for(self._reader, queries, walks, width)
        inputs = ranker_inputs(self._reader, queries, evidence)
        scores = np.zeros(evidence.candidates.shape, np.float32)
        for start in range(0, len(queries), self._runs.most):
            rows = slice(start, start + self._runs.most)
            part = {name: self._runs.filled(array[rows]) for name, array in inputs.items()}
            for session, tables in self._networks:
                sums = {name: row_sums(table, part[name]) for name, table in tables.items()}
                scores[rows] += session.run(part | sums)[0][: len(queries) - start]
        scores /= len(self._networks)
        scores[inputs["padding"]] = 0
        return ranked(evidence.candidates, scores)


def _tables_in(path: Path) -> dict[str, Array]:
    tables = np.load(path)
    return {name: tables[name] for name in tables.dtype.names}


def row_sums(table: Array, rows: Array) -> Array:
    """Sum each list of a table's rows: [t, d], [..., k] -> [..., d].

    Padding is 0, and comes last; d is a multiple of LANES.
    """
    return _sums(table, rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], table.shape[1])


@kernel
def _sums(table: Array, rows: Array) -> Array:
    sums = np.zeros((len(rows), table.shape[1]), np.float32)
    for item in range(len(rows)):
        for place in range(rows.shape[1]):
            row = rows[item, place]
            if row == 0:
                break
            for column in range(0, table.shape[1], LANES):
                add_lanes(sums, item, column, lanes_at(table, row, column))
    return sums


def rank_by_recurrency(reader: TimelineReader, queries: Array, width: int) -> Ranking:
    """Rank the subject's own objects by this relation by decayed count, then the relation's."""
    evidence = evidence_for(reader, queries, no_walks(len(queries)), width)
    scores = np.zeros(evidence.candidates.shape, np.float32)
    for column, weight in ((REPEAT * SCALES, 0.99), (AS_OBJECT, 0.01)):
        counts = (evidence.features[..., column : column + SCALES] * _RECURRENCY).sum(2)
        scores += weight * counts / (counts.sum(1, keepdims=True) + np.float32(1e-6))
    return ranked(np.where(scores > 0, evidence.candidates, NONE), scores)
