"""Which proposed changes were made afterwards, by events or by feedback."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from ripplekg.messages import UpdateSet
from ripplekg.storage.questions.endings import Ending
from ripplekg.storage.questions.reading import Database
from ripplekg.storage.questions.sets import AnyChange, Key, choices_in, key_of
from ripplekg.times import FOREVER

_STEPS = """
WITH selected AS (FROM assertions SEMI JOIN proposed USING (subject, relation, object))
SELECT seq, made.time, transaction, ['add', 'delete'][op + 1], subject, relation, object
FROM (
    FROM selected AS own ANTI JOIN (FROM selected WHERE op = 2) AS undo
    ON undo.withdraws = own.seq AND undo.subject = own.subject
        AND undo.relation = own.relation AND undo.object = own.object
    WHERE op <> 2) AS made
LEFT JOIN events USING (seq) ORDER BY seq
"""


class Step(NamedTuple):
    """When a change was made."""

    seq: int
    time: int

    def is_within(self, ending: Ending) -> bool:
        if ending.transaction is None:
            return self.time <= ending.last_time
        return self.seq <= ending.last_seq


class Making(NamedTuple):
    key: Key
    step: Step
    transaction: str | None = None


class Made:
    """Tells when each update of `sets` was made, or lost its choice to another that was."""

    def __init__(self, sets: Iterable[UpdateSet], makings: Iterable[Making]) -> None:
        self._steps: dict[Key, list[Step]] = defaultdict(list)
        self._of_transactions: dict[tuple[str, Key], Step] = {}
        for key, step, transaction in sorted(makings, key=lambda one: one.step):
            self._steps[key].append(step)
            if transaction is not None:
                self._of_transactions[transaction, key] = step
        lost: dict[Key, set[Step]] = defaultdict(set)
        self._lost_in_transactions: dict[tuple[str, Key], Step] = {}
        for one in sets:
            for rivals in choices_in(one.updates):
                steps = {key: own for key in rivals if (own := self.itself(one, key))}
                for key in set(rivals) - steps.keys() if steps else ():
                    lost[key].add(first := min(steps.values()))
                    if one.event.transaction:
                        self._lost_in_transactions.setdefault((one.event.transaction, key), first)
        self._lost = {key: sorted(steps) for key, steps in lost.items()}

    def itself(self, one: UpdateSet, key: Key) -> Step | None:
        """When the set's own transaction made this change, or else the first time after the set."""
        own = self._of_transactions.get((one.event.transaction or "", key))
        return own or _first_after(self._steps.get(key, ()), one.seq)

    def rival(self, one: UpdateSet, key: Key) -> Step | None:
        """When a change that excludes this one settled its transaction's choice, or a later one."""
        own = self._lost_in_transactions.get((one.event.transaction or "", key))
        return own or _first_after(self._lost.get(key, ()), one.seq)

    def is_news(self, key: Key, after: int, until: int) -> bool:
        """Whether a change really happened between two seqs, and was not just seen again."""
        own, opposite = (self._steps.get(one, ()) for one in (key, _opposite(key)))
        undone = bisect(opposite, Step(until, FOREVER))
        begun = _first_after(own, opposite[undone - 1].seq if undone else 0)
        return begun is not None and after < begun.seq <= until


def makings_of(db: Database, changes: Iterable[AnyChange]) -> list[Making]:
    """In log order, each standing assertion of the facts of these changes."""
    facts = {key_of(change)[1:] for change in changes}
    if not facts:
        return []
    columns = [*zip(*facts, strict=True)]
    db.register("proposed", pa.table(columns, ["subject", "relation", "object"]))
    return [
        Making((op, subject, relation, object), Step(seq, time), transaction)
        for seq, time, transaction, op, subject, relation, object in db.execute(_STEPS).fetchall()
    ]


def _opposite(key: Key) -> Key:
    return "delete" if key[0] == "add" else "add", *key[1:]


def _first_after(steps: Sequence[Step], seq: int) -> Step | None:
    place = bisect(steps, Step(seq, FOREVER))
    return steps[place] if place < len(steps) else None
