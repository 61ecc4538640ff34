"""From the engine's rows to the updates that are published."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np

from ripplekg.inference.engine import UPDATE_BYTES, Hop
from ripplekg.inference.patterns import MAX_ATOMS
from ripplekg.messages import ForecastObject, Reason, Update, UpdateSet, encoder
from ripplekg.storage.arrays import Array
from ripplekg.storage.graph import OPS, Graph

_FORECAST_BYTES = 50_000


def updates_of(
    graph: Graph, hops: Sequence[Hop], sure_threshold: float | None
) -> dict[int, list[Update]]:
    """The updates of each event that has any, by hop and then by falling score."""
    by_event: dict[int, list[Update]] = {}
    for number, hop in enumerate(hops, 1):
        found = hop.candidates
        if not len(found):
            continue
        scores, counts = found["score"].tolist(), found["evidence_count"]
        used, owners = np.unique(found["trigger"], return_inverse=True)
        causes = list(map(Reason, repeat("trigger"), *_changes(graph, hop.frontier[used])))
        evidence = found["evidence"][np.arange(MAX_ATOMS) < counts[:, None]]
        support = map(Reason, repeat("support"), repeat("add"), *_facts(graph, *evidence.T))
        because = [
            [causes[owner], *islice(support, count)]
            for owner, count in zip(owners.tolist(), counts.tolist(), strict=True)
        ]
        least = math.inf if sure_threshold is None else sure_threshold
        tiers = ["sure" if score >= least else "review" for score in scores]
        updates = list(map(Update, *_changes(graph, found), repeat(number), scores, tiers, because))
        order = np.argsort(-found["score"], kind="stable")
        for event, place in zip(found["event"][order].tolist(), order.tolist(), strict=True):
            by_event.setdefault(event, []).append(updates[place])
    return by_event


def _changes(graph: Graph, rows: Array) -> tuple[Iterator[Any], ...]:
    ops = map(OPS.__getitem__, rows["op"].tolist())
    return ops, *_facts(graph, rows["subject"], rows["relation"], rows["object"])


def _facts(graph: Graph, *columns: Array) -> list[Iterator[str]]:
    names = graph.entities.names, graph.relations.names, graph.entities.names
    return [map(of.__getitem__, column.tolist()) for of, column in zip(names, columns, strict=True)]


def encode_update_set(update_set: UpdateSet) -> bytes:
    """The engine leaves room for all the updates. If reasons overflow it, the last ones go."""
    encoded = encoder.encode(update_set)
    if len(encoded) <= UPDATE_BYTES:
        return encoded
    excess = len(encoded) - len(encoder.encode(update_set.event)) - UPDATE_BYTES
    expected = update_set.forecast.objects if update_set.forecast else []
    explained: list[Update | ForecastObject] = [*update_set.updates, *expected]
    for one in reversed(explained):
        if excess <= 0:
            break
        excess -= len(encoder.encode(one.because)) - len("[]")
        one.because = []
    while excess > _FORECAST_BYTES and expected:
        excess -= len(encoder.encode(expected.pop()))
        update_set.truncated = True
    return encoder.encode(update_set)
