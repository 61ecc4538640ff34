"""Events that only repeat what RippleKG itself has done to the graph.

`sync` writes an accepted proposal to the user's database, whose change feed brings it back as an
event. As a label, that event would let the model confirm its own proposal.
"""

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import kernel
from ripplekg.storage.index import ADD, Index, row_before

_ROWS_READ = 16  # of one fact


@kernel
def are_echoes(index: Index, rows: Array) -> Array:
    """For each event's history row, whether feedback or a retraction made that change before it.

    Each such change accounts for one event, so a fact's later events count again.
    """
    echoes = np.zeros(len(rows), np.bool_)
    for place, own in enumerate(rows):
        fact, is_add = index.history[own]["fact"], index.history[own]["op"] == ADD
        events, changes, is_among = 0, 0, False
        row = row_before(index, fact, own)
        for _ in range(_ROWS_READ):
            if row == NONE or (changes and index.history[row]["event"]):
                break
            made, row = index.history[row], row_before(index, fact, row)
            was_live = row != NONE and index.history[row]["live"]
            if made["event"]:
                events += 1
            elif made["live"] != was_live:
                changes += 1
                is_among = is_among or made["live"] == is_add
        echoes[place] = is_among and events < changes
    return echoes
