"""The queue: what is left to decide, given the published sets, the feedback and the graph."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Self

from msgspec import UNSET

from ripplekg.messages import Change, Update, UpdateSet
from ripplekg.storage.questions.endings import Ending
from ripplekg.storage.questions.facts import State, Triple, states_of
from ripplekg.storage.questions.made import Made, Making, Step, makings_of
from ripplekg.storage.questions.reading import Database
from ripplekg.storage.questions.sets import AnyChange, Key, Said, Verdict, key_of, verdicts_on
from ripplekg.times import FOREVER, parse_time

# A proposal counts for this much less with each later event of its transaction, which knew more.
_FADING = 0.7

# Why a proposal that has no verdict of its own is not in the queue, or else `open`.
Standing = (
    Verdict
    | Literal["open", "pending", "made", "already_so", "chosen_otherwise"]
    | Literal["rejected_before", "overtaken", "unfounded"]
)


class Proposal(NamedTuple):
    update_set: UpdateSet
    update: Update


class Aftermath(NamedTuple):
    """What a store says of the facts that some sets name."""

    states: Mapping[Triple, State]
    makings: Sequence[Making]

    @classmethod
    def of(
        cls,
        db: Database,
        sets: Sequence[UpdateSet],
        endings: Mapping[int, Ending],
        said: Said,
        clock: int,
    ) -> Self:
        rejected = {key_of(change) for _, one in said.values() for change in one.rejected}
        facts, traced = set[Triple](), list[AnyChange]()
        for one in sets:
            for update in one.updates:
                facts.add(key_of(update)[1:])
                facts.update(key_of(reason)[1:] for reason in update.because)
                if one.seq in endings or update.choice is not UNSET:
                    traced.append(update)
                if key_of(update) in rejected:
                    traced += one.event, *update.because
        return cls(states_of(db, facts, clock), makings_of(db, traced))


class Queue:
    """Where an event is among `endings`, only its forgotten changes are open.

    What is `applied` of an event's `sure` tier shows as accepted.
    """

    def __init__(
        self,
        sets: Sequence[UpdateSet],
        endings: Mapping[int, Ending],
        aftermath: Aftermath,
        said: Said,
        applied: Mapping[str, Sequence[Change]],
    ) -> None:
        self.sets, self.endings = sets, endings
        self.said = {event_id: feedback for event_id, (_, feedback) in said.items()}
        self._applied, self._states = applied, aftermath.states
        self.rejected: dict[Key, list[str]] = defaultdict(list)  # with the events that say so
        self._rejected_at: dict[Key, int] = defaultdict(int)
        for seq, feedback in said.values():
            for key in map(key_of, feedback.rejected):
                self.rejected[key].append(feedback.event_id)
                self._rejected_at[key] = max(self._rejected_at[key], seq)
        self._made = Made(sets, [*aftermath.makings, *_accepted(sets, said, aftermath.makings)])
        self.open: dict[Key, list[Proposal]] = defaultdict(list)
        self.open_counts: dict[str, int] = defaultdict(int)  # by event
        self.standings = {one.event_id: self._standings_in(one) for one in sets}
        for one in sets:
            for update in one.updates:
                if self.standings[one.event_id][key := key_of(update)] == "open":
                    self.open[key].append(Proposal(one, update))
                    self.open_counts[one.event_id] += 1
        self.choices = choices_among(self.open)

    def applied_verdicts(self, event_id: str) -> dict[Key, Verdict]:
        return {key_of(change): "accepted" for change in self._applied.get(event_id, ())}

    def _standings_in(self, one: UpdateSet) -> dict[Key, Standing]:
        verdicts = self.applied_verdicts(one.event_id)
        verdicts |= verdicts_on(one.updates, self.said.get(one.event_id))
        event_time, keys = parse_time(one.event.time), list(map(key_of, one.updates))
        own_facts, ending = {key[1:] for key in keys}, self.endings.get(one.seq)
        standings: dict[Key, Standing] = {}

        def stands(reason: Key) -> bool:
            if reason in standings:  # an update of an earlier hop
                return standings[reason] in ("open", "accepted", "already_so", "made")
            state = self._states.get(reason[1:])
            # What the cascade or the transaction itself deletes may still be a reason.
            return state is not None and (
                state.live == (reason[0] == "add")
                or reason[1:] in own_facts
                or (ending is not None and state.time <= ending.last_time)
            )

        for key, update in zip(keys, one.updates, strict=True):
            state = self._states.get(key[1:])
            if key in verdicts:
                standings[key] = verdicts[key]
            elif ending and not ending.has_ended:
                standings[key] = "pending"
            elif ending and self._made.itself(one, key):
                standings[key] = "made"
            elif (state is not None and state.live) == (update.op == "add"):
                standings[key] = "already_so"
            elif self._made.rival(one, key):
                standings[key] = "chosen_otherwise"
            elif key in self.rejected and not self._has_new_reason(one, update):
                standings[key] = "rejected_before"
            elif state and state.time > event_time:  # feedback takes its event's time
                standings[key] = "overtaken"
            elif not all(stands(key_of(reason)) for reason in update.because):
                standings[key] = "unfounded"
            else:
                standings[key] = "open"
        return standings

    def _has_new_reason(self, one: UpdateSet, update: Update) -> bool:
        """Whether the event or a supporting fact has come about since the change was rejected."""
        since = self._rejected_at[key_of(update)]
        reasons = key_of(one.event), *map(key_of, update.because)
        return any(self._made.is_news(reason, since, one.seq) for reason in reasons)


def weight_of(proposals: Iterable[Proposal], endings: Mapping[int, Ending]) -> float:
    """How strongly a change is called for: its faded scores, summed within one transaction."""
    sums: dict[int, float] = defaultdict(float)
    for one, update in proposals:
        if ending := endings.get(one.seq):
            sums[ending.last_seq] += update.score * _FADING**ending.events_after
        else:
            sums[one.seq] += update.score
    return max(sums.values())


def best_of(proposals: Sequence[Proposal]) -> Proposal:
    """The one with the highest score, and of those the latest."""
    return max(reversed(proposals), key=lambda one: one.update.score)


def choices_among(changes: Mapping[Key, Sequence[Proposal]]) -> dict[Key, int]:
    """Number the choices from 1. Each set has its own, so those that share a change become one."""
    of_sets: dict[tuple[int, int], list[Key]] = defaultdict(list)
    for key, proposals in changes.items():
        for choice in _choices_of(proposals):
            of_sets[choice].append(key)
    numbers: dict[Key, int] = {}
    count = 0
    for first in changes:
        found, waiting = set[Key](), [] if first in numbers else [first]
        while waiting:
            if (key := waiting.pop()) not in found:
                found.add(key)
                for choice in _choices_of(changes[key]):
                    waiting += of_sets.pop(choice, ())
        if len(found) > 1:
            count += 1
            numbers |= dict.fromkeys(found, count)
    return numbers


def _choices_of(proposals: Iterable[Proposal]) -> list[tuple[int, int]]:
    return [(one.seq, update.choice) for one, update in proposals if update.choice is not UNSET]


def _accepted(sets: Iterable[UpdateSet], said: Said, stored: Iterable[Making]) -> Iterator[Making]:
    """The acceptances that the store has yet to commit, which must settle a choice at once."""
    latest = {key: step.seq for key, step, _ in stored}
    for one in sets:
        if one.event_id in said:
            seq, feedback = said[one.event_id]
            for key in map(key_of, feedback.updates):
                if latest.get(key, 0) <= one.seq:
                    yield Making(key, Step(seq, FOREVER))
