"""The queue: what is left to decide, given the published sets, the feedback and the graph."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from ripplekg.messages import Change, Feedback, Update, UpdateSet
from ripplekg.storage.questions.facts import State, Triple
from ripplekg.storage.questions.sets import Key, Verdict, key_of, verdicts_on
from ripplekg.times import parse_time

# Why a proposal that has no verdict of its own is not in the queue, or else `open`.
Standing = Verdict | Literal["open", "rejected_before", "already_so", "overtaken", "unfounded"]


class Proposal(NamedTuple):
    update_set: UpdateSet
    update: Update


class Queue:
    """`said` is each event's standing feedback, and `states` covers `facts_in(sets)`.

    What is `applied` of an event's `sure` tier shows as accepted.
    """

    def __init__(
        self,
        sets: Sequence[UpdateSet],
        said: Mapping[str, Feedback],
        applied: Mapping[str, Sequence[Change]],
        states: Mapping[Triple, State],
    ) -> None:
        self.sets, self.said, self._applied = sets, said, applied
        self.rejected: dict[Key, list[str]] = defaultdict(list)  # with the events that say so
        for feedback in said.values():
            for change in feedback.rejected:
                self.rejected[key_of(change)].append(feedback.event_id)
        self.open: dict[Key, list[Proposal]] = defaultdict(list)
        self.open_counts: dict[str, int] = defaultdict(int)  # by event
        for one in sets:
            standings = self.standings(one, states)
            for update in one.updates:
                if standings[key := key_of(update)] == "open":
                    self.open[key].append(Proposal(one, update))
                    self.open_counts[one.event_id] += 1

    def applied_verdicts(self, event_id: str) -> dict[Key, Verdict]:
        return {key_of(change): "accepted" for change in self._applied.get(event_id, ())}

    def standings(self, one: UpdateSet, states: Mapping[Triple, State]) -> dict[Key, Standing]:
        verdicts = self.applied_verdicts(one.event_id)
        verdicts |= verdicts_on(one.updates, self.said.get(one.event_id))
        event_time, keys = parse_time(one.event.time), list(map(key_of, one.updates))
        own_facts = {key[1:] for key in keys}
        standings: dict[Key, Standing] = {}

        def stands(reason: Key) -> bool:
            if reason in standings:  # an update of an earlier hop
                return standings[reason] in ("open", "accepted", "already_so")
            state = states.get(reason[1:])
            # What the cascade itself deletes may still be a reason for its other updates.
            return state is not None and (
                state.live == (reason[0] == "add") or reason[1:] in own_facts
            )

        for key, update in zip(keys, one.updates, strict=True):
            state = states.get(key[1:])
            if key in verdicts:
                standings[key] = verdicts[key]
            elif (state is not None and state.live) == (update.op == "add"):
                standings[key] = "already_so"
            elif key in self.rejected:
                standings[key] = "rejected_before"
            elif state and state.time > event_time:  # feedback takes its event's time
                standings[key] = "overtaken"
            elif not all(stands(key_of(reason)) for reason in update.because):
                standings[key] = "unfounded"
            else:
                standings[key] = "open"
        return standings


def facts_in(sets: Iterable[UpdateSet]) -> set[Triple]:
    updates = [update for one in sets for update in one.updates]
    reasons = {(r.subject, r.relation, r.object) for update in updates for r in update.because}
    return reasons | {(u.subject, u.relation, u.object) for u in updates}
