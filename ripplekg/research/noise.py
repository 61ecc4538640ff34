"""Spoiling labels on purpose, to measure how well learning stands mistakes in them."""

import numpy as np

from ripplekg.inference.labels.labels import Labels
from ripplekg.storage.graph import Graph

_FACT = ["event", "subject", "relation", "object"]


def with_noise(labels: Labels, graph: Graph, share: float, seed: int) -> Labels:
    """Drop a share of the true updates, and add as many false ones.

    A false one looks like a true one: it is a true update with the object of another fact of the
    same relation. Every other one is moved to a random event, which mostly had no cascade, and
    takes that event's subject.
    """
    random, changes = np.random.default_rng(seed), labels.changes
    true = np.flatnonzero(changes["score"] > 0)
    count = round(share * len(true))
    facts = graph.index.facts[: labels.batch.views["facts"].max(initial=0)]
    known = set(changes[_FACT].tolist())

    false = changes[random.choice(true, 4 * count)]  # some will turn out to be true, or repeats
    moved = false[1::2]
    moved["event"], moved["hop"] = random.integers(len(labels.complete), size=len(moved)), 1
    moved["subject"] = labels.batch.events["subject"][moved["event"]]
    for relation in np.unique(false["relation"]):
        rows = false["relation"] == relation
        alike = facts[facts["relation"] == relation]
        false["object"][rows] = random.choice(
            (alike if len(alike) else facts)["object"], rows.sum()
        )
    places = {fact: place for place, fact in enumerate(false[_FACT].tolist()) if fact not in known}

    kept = np.delete(changes, random.choice(true, count, replace=False))
    noisy = np.concatenate([kept, false[list(places.values())[:count]]])
    return labels._replace(changes=noisy[np.argsort(noisy["event"], kind="stable")])
