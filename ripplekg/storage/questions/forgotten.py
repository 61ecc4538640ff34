"""Forgotten changes: what was proposed, and was still undone when its transaction had ended."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct

from ripplekg.errors import RippleError
from ripplekg.messages import Event, Op, Reason, UpdateSet
from ripplekg.storage.questions.endings import Ending, EndRule, stored_endings
from ripplekg.storage.questions.made import Made, makings_of
from ripplekg.storage.questions.queue import (
    Aftermath,
    Proposal,
    Queue,
    best_of,
    choices_among,
    weight_of,
)
from ripplekg.storage.questions.reading import Database
from ripplekg.storage.questions.sets import Key, key_of, proposing_sets, said_in
from ripplekg.times import FOREVER

_EVENTS_AT_ONCE = 10_000  # and then the rest of the last one's transaction


class Forgotten(Struct, kw_only=True, gc=False):
    """A change that a transaction left undone, and the `event` that scored it highest."""

    op: Op
    subject: str
    relation: str
    object: str
    transaction: str | None  # None if `follow` takes its place
    rank: int  # from 1, among those of its transaction
    weight: float  # what ranks it: its scores in the transaction's sets, the later counting more
    score: float
    tier: Literal["sure", "review"]
    why: str | None
    choice: int | None  # equal for changes of one transaction that exclude each other
    because: list[Reason]
    event: Event
    made_later: bool = False  # after the transaction had ended


class Findings(NamedTuple):
    """The forgotten changes that are still to be made, and the transactions that were looked at."""

    changes: list[Forgotten]
    ended: int
    still_open: int


def forgotten_at_end(db: Database, rule: EndRule) -> Iterator[Forgotten]:
    """All of them, whatever became of them afterwards, by transaction and rank."""
    for endings in _in_parts(stored_endings(db, rule)):
        sets = proposing_sets(db, {seq for seq, one in endings.items() if one.has_ended})
        made = Made(sets, makings_of(db, (one.update for one in _proposals_in(sets))))
        for ending, changes in _by_transaction(_proposals_in(sets), endings):
            undone, late = {}, set()
            for key, proposals in changes.items():
                first = proposals[0].update_set
                steps = made.itself(first, key), made.rival(first, key)
                if not any(step and step.is_within(ending) for step in steps):
                    undone[key] = proposals
                    late.update([key] if steps[0] else [])
            for one in _ranked(undone, endings):
                one.made_later = key_of(one) in late
                yield one


def forgotten_now(db: Database, rule: EndRule, transaction: str | None = None) -> Findings:
    """Those that the review queue would show, each once and the likeliest first."""
    found: dict[Key, Forgotten] = {}
    said, ended, still_open = said_in(db), 0, 0
    for endings in _in_parts(stored_endings(db, rule, transaction)):
        states = {one.last_seq: one.has_ended for one in endings.values()}.values()
        ended, still_open = ended + sum(states), still_open + len(states) - sum(states)
        sets = proposing_sets(db, endings)
        queue = Queue(sets, endings, Aftermath.of(db, sets, endings, said, FOREVER), said, {})
        proposals = (one for proposals in queue.open.values() for one in proposals)
        for _, changes in _by_transaction(proposals, endings):
            for one in _ranked(changes, endings):
                keep_likeliest(found, one)
    if transaction is not None and not ended + still_open:
        raise RippleError(f"no stored update set is of a transaction {transaction!r}")
    return Findings(sorted(found.values(), key=likelihood, reverse=True), ended, still_open)


def likelihood(one: Forgotten) -> tuple[float, float]:
    """To sort by. In a long transaction early weights fade to 0, and then the score decides."""
    return one.weight, one.score


def keep_likeliest(found: dict[Key, Forgotten], one: Forgotten) -> None:
    """Enter a change, unless another transaction calls for it more strongly."""
    found[key_of(one)] = max(one, found.get(key_of(one), one), key=likelihood)


def _in_parts(endings: Iterable[tuple[int, Ending]]) -> Iterator[dict[int, Ending]]:
    part: dict[int, Ending] = {}
    for _, own in groupby(endings, lambda one: one[1].last_seq):
        part.update(own)
        if len(part) >= _EVENTS_AT_ONCE:
            yield part
            part = {}
    yield part


def _proposals_in(sets: Iterable[UpdateSet]) -> Iterator[Proposal]:
    return (Proposal(one, update) for one in sets for update in one.updates)


def _by_transaction(
    proposals: Iterable[Proposal], endings: Mapping[int, Ending]
) -> Iterator[tuple[Ending, dict[Key, list[Proposal]]]]:
    grouped: dict[int, dict[Key, list[Proposal]]] = defaultdict(lambda: defaultdict(list))
    ends = {one.last_seq: one for one in endings.values()}
    for one in proposals:
        grouped[endings[one.update_set.seq].last_seq][key_of(one.update)].append(one)
    return ((ends[last_seq], grouped[last_seq]) for last_seq in sorted(grouped))


def _ranked(
    changes: Mapping[Key, Sequence[Proposal]], endings: Mapping[int, Ending]
) -> list[Forgotten]:
    """The undone changes of one transaction, the likeliest first."""
    found = []
    for proposals in changes.values():
        one, best = best_of(proposals)
        found.append(
            Forgotten(
                op=best.op,
                subject=best.subject,
                relation=best.relation,
                object=best.object,
                transaction=endings[one.seq].transaction,
                rank=0,
                weight=round(weight_of(proposals, endings), 6),
                score=best.score,
                tier=best.tier,
                why=best.why or None,
                choice=None,
                because=best.because,
                event=one.event,
            )
        )
    found.sort(key=likelihood, reverse=True)
    choices = choices_among({key_of(one): changes[key_of(one)] for one in found})
    for rank, change in enumerate(found, 1):
        change.rank, change.choice = rank, choices.get(key_of(change))
    return found
