"""From a reviewer's decision to feedback, which must repeat all that was said before."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct

from ripplekg.console.queue import Queue
from ripplekg.errors import RippleError
from ripplekg.messages import Change, Feedback, Name, Update, UpdateSet
from ripplekg.sources.validation import checked_feedback
from ripplekg.storage.questions.sets import Key, Verdict, key_of, verdicts_on


class Ruling(Struct, forbid_unknown_fields=True):
    """A verdict of None takes one back.

    Without an event, it holds for each event for which the change is open or, if it takes a
    verdict back, for each that rejects the change.
    """

    change: Change
    verdict: Verdict | None
    event_id: Name | None = None


class Decision(Struct, forbid_unknown_fields=True):
    rulings: list[Ruling] = []
    complete: dict[str, bool] = {}  # by event: whether nothing is missing


class DecisionEffect(NamedTuple):
    feedback: list[Feedback]
    undo: Decision


def effect_of(
    decision: Decision, queue: Queue, set_of: Callable[[str], UpdateSet | None]
) -> DecisionEffect:
    """Refuses all of a decision if a part is unsound. `set_of` gives None for history."""
    rulings: dict[str, dict[Key, Verdict | None]] = defaultdict(dict)
    for ruling in decision.rulings:
        key = key_of(ruling.change)
        if ruling.event_id:
            event_ids = [ruling.event_id]
        elif ruling.verdict:
            event_ids = [one.event_id for one, _ in queue.open.get(key, ())]
        else:
            event_ids = queue.rejected.get(key, [])
        for event_id in event_ids:
            rulings[event_id][key] = ruling.verdict

    effect = DecisionEffect([], Decision())
    for event_id in dict.fromkeys([*rulings, *decision.complete]):
        old, own = queue.said.get(event_id), rulings.get(event_id, {})
        published = set_of(event_id)
        proposed = published.updates if published else []
        if published and any(
            key[1:] == key_of(published.event)[1:] and own[key] == "accepted" for key in own
        ):
            raise RippleError("that is the event's own fact, which its cascade cannot change")
        before, was_complete = verdicts_on(proposed, old), bool(old and old.complete)
        after = {key: verdict for key, verdict in (before | own).items() if verdict}
        complete = decision.complete.get(event_id, was_complete and all(own.values()))
        applied = queue.applied_verdicts(event_id)
        if complete:  # it would else reject what the `sure` tier has applied
            contradicted = {key[1:] for key in after if after[key] == "accepted"}
            after = {key: applied[key] for key in applied if key[1:] not in contradicted} | after
        if complete and (undecided := sum(key_of(one) not in after for one in proposed)):
            raise RippleError(
                f"{undecided} of this event's updates have no verdict: accept or reject them first"
            )
        if (after, complete) == (before, was_complete):
            continue
        known: Sequence[Update | Change] = [*proposed, *(old.rejected + old.updates if old else ())]
        hops = {key_of(one): one.hop for one in known}
        accepted, rejected = (
            [Change(*key, hops.get(key)) for key in after if after[key] == verdict]
            for verdict in ("accepted", "rejected")
        )
        effect.feedback.append(checked_feedback(Feedback(event_id, accepted, complete, rejected)))
        shown = applied | before
        effect.undo.rulings += (Ruling(Change(*key), shown.get(key), event_id) for key in own)
        if complete != was_complete:
            effect.undo.complete[event_id] = was_complete
    return effect
