"""What the enhancement layer reads from the similar-entity index."""

import math

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import kernel
from ripplekg.storage.index import Index, degree, similar_entities


@kernel
def similar_to(
    index: Index,
    views: Array,
    entities: Array,
    relations: Array,
    directions: Array,
    count: int,
    decay: float,
) -> tuple[Array, Array]:
    """For each query, its relation's `count` latest subjects (objects, if IN) and their weights.

    Both results are [queries, count], padded with NONE and 0. A weight is 1 / (1 + exp(decay·age)),
    normalised over the row, times 1 / (1 + exp(degree of the query's entity)). `decay` is per
    microsecond.
    """
    similar = np.full((len(views), count), NONE, np.int64)
    weights = np.zeros((len(views), count), np.float32)
    times = np.empty(count, np.int64)
    logs = np.empty(count, np.float64)
    for query, view in enumerate(views):
        relation, direction = relations[query], directions[query]
        found = similar_entities(index, view["rows"], relation, direction, similar[query], times)
        if found == 0:
            continue
        # In log space, since the weights of old facts underflow.
        for place in range(found):
            logs[place] = -np.logaddexp(0.0, decay * max(view["time"] - times[place], 0))
        top, total = logs[:found].max(), 0.0
        for place in range(found):
            logs[place] = math.exp(logs[place] - top)
            total += logs[place]
        # Past 40 the share is lost in rounding, and would only make slow, denormal numbers.
        facts = degree(index, view, entities[query])
        share = 1 / (1 + math.exp(facts)) if facts < 40 else 0.0
        for place in range(found):
            weights[query, place] = share * logs[place] / total if logs[place] > 1e-12 else 0.0
    return similar, weights
