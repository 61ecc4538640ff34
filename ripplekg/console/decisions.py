"""From a reviewer's decision to feedback, which must repeat all that was said before."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec import UNSET, Struct, UnsetType

from ripplekg.errors import RippleError
from ripplekg.messages import Change, Feedback, Name, Update, UpdateSet
from ripplekg.sources.validation import checked_feedback
from ripplekg.storage.questions.endings import Ending
from ripplekg.storage.questions.queue import Queue
from ripplekg.storage.questions.sets import Key, Verdict, choices_in, key_of, verdicts_on
from ripplekg.storage.questions.text import fact_text

Verdicts = dict[Key, Verdict | None]
# Why a ruling was not carried out, though the rest of its decision was.
Obstacle = Literal["accepted", "rejected", "one_choice", "not_open", "retracted"]


class Conflict(RippleError):
    """The verdict that a ruling expects to replace is not the one that stands."""


class Ruling(Struct, forbid_unknown_fields=True):
    """Gives a change a verdict, or with None takes one back. `replaces` is the one last seen.

    Without an event, it holds for each event for which the change is open or, if it takes a
    verdict back, for each that rejects the change.
    """

    change: Change
    verdict: Verdict | None
    event_id: Name | None = None
    replaces: Verdict | UnsetType | None = UNSET


class Decision(Struct, forbid_unknown_fields=True):
    """It is safe to send again, and with the same `id` gets the same answer."""

    rulings: list[Ruling] = []
    complete: dict[str, bool] = {}  # by event: whether nothing is missing
    id: Name | None = None
    new_names: bool = False  # whether added updates may name what the graph does not know


class Result(Struct):
    """What a decision did."""

    events: int  # for which feedback was sent
    changes: int  # that have the wanted verdict
    left: Counter[Obstacle]  # the other changes
    orphans: int  # accepted updates whose trigger it has rejected
    undo: Decision


class Published(NamedTuple):
    """An event's set, which is None if it came as history, and the end of its transaction."""

    update_set: UpdateSet | None
    ending: Ending | None


def effect_of(
    decision: Decision, queue: Queue, find: Callable[[str], Published | None]
) -> tuple[list[Feedback], Result]:
    """Work out a decision's feedback, or refuse all of it. `find` gives None if retracted."""
    rulings, left = _by_event(decision.rulings, queue)
    sent, result, done = [], Result(0, 0, Counter(), 0, Decision()), set[Key]()
    for event_id in dict.fromkeys([*rulings, *decision.complete]):
        own = rulings.get(event_id, {})
        if (published := find(event_id)) is None:
            left |= dict.fromkeys(own, "retracted")
            continue
        done.update(own)
        _check_is_reviewable(published, own)
        complete = decision.complete.get(event_id)
        if feedback := _feedback(event_id, published.update_set, own, complete, queue, result):
            sent.append(feedback)
    if not done and (gone := [id for id in (*rulings, *decision.complete) if not find(id)]):
        raise RippleError(f"the event {gone[0]!r} has been retracted")
    wanted = {key_of(one.change): one.verdict for one in decision.rulings}
    done.update(key for key, why in left.items() if why == wanted[key])
    result.events, result.changes = len(sent), len(done)
    result.left.update(why for key, why in left.items() if key not in done)
    return sent, result


def _by_event(
    rulings: Sequence[Ruling], queue: Queue
) -> tuple[dict[str, dict[Key, Ruling]], dict[Key, Obstacle]]:
    """Each event's rulings, and the changes for which there is no event to rule on."""
    by_event: dict[str, dict[Key, Ruling]] = defaultdict(dict)
    left: dict[Key, Obstacle] = {}
    wanted = {key_of(one.change) for one in rulings if one.verdict == "accepted"}
    rivals = Counter(queue.choices[key] for key in wanted & queue.choices.keys())
    accepted = {key_of(change) for said in queue.said.values() for change in said.updates}
    for ruling in rulings:
        key, event_ids = key_of(ruling.change), []
        if ruling.event_id:
            event_ids = [ruling.event_id]
        elif not ruling.verdict:
            event_ids = queue.rejected.get(key, [])
        elif key in wanted and rivals[queue.choices.get(key, 0)] > 1:
            left[key] = "one_choice"
        else:
            event_ids = [one.event_id for one, _ in queue.open.get(key, ())]
        for event_id in event_ids:
            by_event[event_id][key] = ruling
        if not event_ids:
            said: Obstacle = "rejected" if key in queue.rejected else "not_open"
            left.setdefault(key, "accepted" if key in accepted else said)
    return by_event, left


def _check_is_reviewable(published: Published, rulings: dict[Key, Ruling]) -> None:
    one, ending = published
    if ending and not ending.has_ended:
        raise RippleError("this event's transaction has not ended, and may yet make the change")
    if one and any(
        key[1:] == key_of(one.event)[1:] and ruling.verdict == "accepted"
        for key, ruling in rulings.items()
    ):
        raise RippleError("that is the event's own fact, which its cascade cannot change")


def _feedback(
    event_id: str,
    published: UpdateSet | None,
    rulings: dict[Key, Ruling],
    complete: bool | None,
    queue: Queue,
    result: Result,
) -> Feedback | None:
    """One event's new feedback, if it differs. Adds to `result` how to undo it."""
    old, proposed = queue.said.get(event_id), published.updates if published else []
    before, was_complete = verdicts_on(proposed, old), bool(old and old.complete)
    applied = queue.applied_verdicts(event_id)
    shown, own = applied | before, {key: ruling.verdict for key, ruling in rulings.items()}
    for key, ruling in rulings.items():
        if ruling.replaces is not UNSET and shown.get(key) not in (ruling.replaces, own[key]):
            fate = shown.get(key) or "taken back the verdict on"
            raise Conflict(f"someone else has just {fate} {fact_text(ruling.change)}")
    after = {key: verdict for key, verdict in (before | own).items() if verdict}
    for rivals in choices_in(proposed):
        taken = [key for key in rivals if after.get(key) == "accepted"]
        if len(taken) > 1 and not own.keys().isdisjoint(taken):
            raise RippleError("only one update of a choice can be accepted")
    if complete is None:
        complete = was_complete and all(own.values())
    if complete:  # it would else reject what the `sure` tier has applied
        contradicted = {key[1:] for key in after if after[key] == "accepted"}
        after = {key: applied[key] for key in applied if key[1:] not in contradicted} | after
    if complete and (undecided := sum(key_of(one) not in after for one in proposed)):
        raise RippleError(
            f"{undecided} of this event's updates have no verdict: accept or reject them first"
        )
    if (after, complete) == (before, was_complete):
        return None

    result.orphans += _orphans_in(proposed, applied | after, own)
    # What the `sure` tier has applied still shows as accepted when a verdict is taken back.
    result.undo.rulings += (
        Ruling(Change(*key), shown.get(key), event_id, own[key] or applied.get(key)) for key in own
    )
    if complete != was_complete:
        result.undo.complete[event_id] = was_complete
    known: Sequence[Update | Change] = [*proposed, *(old.rejected + old.updates if old else ())]
    hops = {key_of(one): one.hop for one in known}
    accepted, rejected = (
        [Change(*key, hops.get(key)) for key in after if after[key] == verdict]
        for verdict in ("accepted", "rejected")
    )
    return checked_feedback(Feedback(event_id, accepted, complete, rejected))


def _orphans_in(proposed: Sequence[Update], verdicts: dict[Key, Verdict], new: Verdicts) -> int:
    return sum(
        verdicts.get(key_of(one)) == "accepted"
        and any(new.get(key_of(reason)) == "rejected" for reason in one.because)
        for one in proposed
    )
