"""Published update sets, each judged against the truth about its event."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.inference.changes import CHANGE, ChangeSet, locate
from ripplekg.inference.labels.labels import Labels, copies_for
from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Change, UpdateSet
from ripplekg.storage.graph import OP_CODES, OPS, Graph
from ripplekg.storage.replica import Replica

_SETS_AT_ONCE = 250
_NAMED_FROM_HISTORY = 16  # of each cascade; those of a bulk transaction are too many to name


class Outcome(NamedTuple):
    """One update set against its event's whole true cascade."""

    seq: int
    unit: int  # equal for events that depend on each other, as those of a transaction do
    true: int  # updates in the cascade; one that is too large to list counts as one, and as missed
    hits: int  # proposed ones among those
    proposed: int
    right: int  # hits, and what came later in the transaction outside the cascade
    sure: int
    sure_hits: int
    sure_right: int
    precision_floor: float  # that the set gave, or 0
    # True updates by name, for the recall of each kind. They may be left out to save memory.
    found: Sequence[Change] = ()
    missed: Sequence[Change] = ()

    @property
    def loss(self) -> float:
        """The share of the cascade that was missed. Defined only if there is one."""
        return (self.true - self.hits) / self.true


def outcomes_of(
    replica: Replica, truth: Truth, seqs: Array, sets: Iterable[UpdateSet]
) -> Iterator[Outcome]:
    """Judge those sets whose event has a complete label. `seqs` rise, and hold all their events."""
    graph, remaining = replica.graph, iter(sets)
    # History is read once for all, since a transaction may be far larger than a part.
    labels = None if truth.pack else _Judge(graph, truth.labels(replica, replica.ids_at(seqs)), {})
    guests = truth.guests(graph)
    while part := list(islice(remaining, _SETS_AT_ONCE)):
        ids = [one.event_id for one in sorted(part, key=lambda one: one.seq)]
        yield from (labels or _Judge(graph, truth.labels(replica, ids), guests)).outcomes(part)


class _Judge:
    def __init__(self, graph: Graph, labels: Labels, guests: dict[str, int]) -> None:
        self._graph, self._labels = graph, labels.take(labels.complete)
        self._guests, self._guest_names = guests, {number: name for name, number in guests.items()}
        self._named = self._labels.listed(_NAMED_FROM_HISTORY).true
        self._places = {seq: at for at, seq in enumerate(self._labels.batch.seqs.tolist())}

    def outcomes(self, sets: list[UpdateSet]) -> Iterator[Outcome]:
        sets = [one for one in sets if one.seq in self._places]
        places = np.array([self._places[one.seq] for one in sets], np.int64)
        labels, named = self._labels.take(places), copies_for(places, self._named)
        proposed = self._rows_of(sets, labels.cut.tolist())
        true, right = labels.judge(proposed)
        sure, events = proposed["score"] > 0, proposed["event"]
        masks = true, np.ones_like(true), right, sure, sure & true, sure & right
        counts = [np.bincount(events[mask], minlength=len(sets)).tolist() for mask in masks]

        found, missed = lists = [[[] for _ in sets] for _ in range(2)]  # type: ignore[var-annotated]
        is_missed = (locate(ChangeSet.of(proposed, len(sets)), named) == NONE).tolist()
        relations = self._graph.relations.names
        for (event, op, subject, relation, object, hop, _), miss in zip(
            named.tolist(), is_missed, strict=True
        ):
            change = Change(
                OPS[op], self._name(subject), relations[relation], self._name(object), hop or None
            )
            lists[miss][event].append(change)
        columns = labels.batch.seqs.tolist(), labels.units.tolist(), labels.sizes.tolist()
        floors = [one.guarantee.precision_at_least or 0.0 for one in sets]
        return map(Outcome, *columns, *counts, floors, found, missed)

    def _name(self, entity: int) -> str:
        return self._guest_names.get(entity) or self._graph.entities.names[entity]

    def _number(self, name: str) -> int:
        return self._guests.get(name, self._graph.entities.get(name, NONE))

    def _rows_of(self, sets: list[UpdateSet], cut: list[bool]) -> Array:
        """The updates that can be judged, as changes whose score is 1 if they are sure."""
        relations = self._graph.relations
        rows = [
            (
                *(place, OP_CODES[update.op], self._number(update.subject)),
                *(relations[update.relation], self._number(update.object)),
                *(update.hop, update.tier == "sure"),
            )
            for place, one in enumerate(sets)
            for update in (() if cut[place] else one.updates)
        ]
        return np.array(rows, CHANGE)
