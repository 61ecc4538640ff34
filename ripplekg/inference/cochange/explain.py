"""Choosing the sentence for each candidate: the count that speaks for it most strongly."""

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.sentences import SENTENCES
from ripplekg.inference.cochange.describe import FEATURES
from ripplekg.inference.cochange.workspace import (
    ALIKE_BEFORE,
    PEERS,
    SAME_BEFORE,
    SAME_NOW,
    SUBJECT,
)
from ripplekg.storage.index import ADD

_COLUMNS = {name: column for column, name in enumerate(FEATURES)}


def explain(candidates: Array, features: Array, triggers: Array) -> None:
    """Fill in the fields of `WHY`. `triggers` has a row for each candidate."""

    def of(name: str) -> Array:
        return features[:, _COLUMNS[name]]

    def deleted(edges: str) -> tuple[Array, Array]:
        return of(f"{edges} deleted") * ~adds, of(f"{edges} deleted") + of(f"{edges} live")

    adds, hundred = candidates["op"] == ADD, np.full(len(candidates), 100)
    returns = adds * (of("fact adds") > 0) * (of("transaction size") >= 10)
    # How much each kind of evidence says of this very change, its count, and its total.
    evidence = {
        "before": (1.0, of(f"votes {SAME_BEFORE} count"), of(f"voters {SAME_BEFORE}")),
        "now": (1.0, of(f"votes {SAME_NOW} count"), of(f"voters {SAME_NOW}")),
        "kind": (0.3, of(f"kind votes {ALIKE_BEFORE} count"), of(f"voters {ALIKE_BEFORE}")),
        "peers": (0.9, of(f"votes {PEERS} count") * adds, of(f"voters {PEERS}")),
        "emptied": (1.0, *deleted("anchor's edges")),
        "drained": (0.9, *deleted("far edges")),
        "filled": (0.6, of("far edges added") * adds, of("far edges added") + of("far edges ever")),
        "returns": (0.6, 100 * of("transaction returns") * returns, hundred),
        "pattern": (0.8, 100 * of("pattern confidence"), hundred),
        "name": (0.3, 100 * of("partner's name words") * (1 - of("is partner")), hundred),
        "sequel": (0.2, 100 * of("sequel share"), hundred),
    }
    worths, counts, totals = map(np.array, zip(*map(evidence.get, SENTENCES), strict=True))
    counts = np.minimum(counts.round(), totals)
    strengths = worths[:, None] * counts / (totals + 1)
    best, places = strengths.argmax(axis=0), np.arange(len(candidates))
    candidates["sentence"] = (best + 1) * (strengths[best, places] > 0)
    candidates["count"], candidates["total"] = counts[best, places], totals[best, places]
    at_subject, outward = of("anchor") == SUBJECT, of("direction") == 0
    candidates["partner"] = np.where(at_subject, triggers["object"], triggers["subject"])
    candidates["near"] = np.where(outward, candidates["subject"], candidates["object"])
    candidates["far"] = np.where(outward, candidates["object"], candidates["subject"])
