"""The feedback that stands on each event, and what new feedback therefore does to the graph."""

from typing import NamedTuple

from msgspec.structs import replace

from ripplekg.messages import Change, Feedback

Asserted = list[tuple[Change, int]]  # each with the seq that asserted it


class Effect(NamedTuple):
    """What one feedback does to the graph: the assertions that it withdraws and makes."""

    withdrawn: Asserted
    asserted: list[Change]


def _key(change: Change) -> tuple[str, str, str, str]:
    return change.op, change.subject, change.relation, change.object


class StandingFeedback:
    """The feedback that stands on each event, by event id and with its seq.

    `said` holds what people have said, and `applied_sure` what is left of the `sure` tier.
    """

    def __init__(self) -> None:
        self.said: dict[str, tuple[int, Feedback]] = {}
        self.applied_sure: dict[str, tuple[int, Feedback]] = {}
        # Only for events whose assertions are not simply the updates of their one feedback.
        self._asserted: dict[str, Asserted] = {}

    def is_news(self, feedback: Feedback, automatic: bool) -> bool:
        """Whether feedback changes what stands on its event.

        The `sure` tier is applied once, and only to an event that has no feedback.
        """
        _, before = self.said.get(feedback.event_id, (0, None))
        if automatic:
            return before is None and feedback.event_id not in self.applied_sure
        return feedback != before

    def take(self, feedback: Feedback, seq: int, automatic: bool, log_format: int) -> Effect:
        """Replace what stands on an event with this feedback, and return the effect.

        Only what differs touches the graph. In format 1, all is withdrawn and asserted again.
        """
        event_id = feedback.event_id
        sure = self.applied_sure.get(event_id)
        before = self.forget(event_id)
        (self.applied_sure if automatic else self.said)[event_id] = seq, feedback
        if log_format == 1 or not before:
            return Effect(before, feedback.updates)
        wanted = set(map(_key, feedback.updates))
        if sure and (left := _not_overruled(sure[1].updates, feedback)):
            self.applied_sure[event_id] = sure[0], replace(sure[1], updates=left)
            wanted.update(map(_key, left))
        kept = [one for one in before if _key(one[0]) in wanted]
        standing = {_key(change) for change, _ in kept}
        new = [change for change in feedback.updates if _key(change) not in standing]
        if kept:
            self._asserted[event_id] = [*kept, *((change, seq) for change in new)]
        return Effect([one for one in before if _key(one[0]) not in wanted], new)

    def forget(self, event_id: str) -> Asserted:
        """Drop an event's feedback. Returns its assertions that stood."""
        sure = self.applied_sure.pop(event_id, (0, None))
        seq, last = self.said.pop(event_id, sure)
        own = [(change, seq) for change in last.updates] if last else []
        return self._asserted.pop(event_id, own)


def _not_overruled(sure: list[Change], feedback: Feedback) -> list[Change]:
    """Complete feedback overrules all, and partial feedback what it rejects or contradicts."""
    if feedback.complete:
        return []
    rejected = set(map(_key, feedback.rejected))
    ops = {_key(change)[1:]: change.op for change in feedback.updates}
    return [
        change
        for change in sure
        if _key(change) not in rejected and ops.get(_key(change)[1:], change.op) == change.op
    ]
