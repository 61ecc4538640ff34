"""Update sets as text for people."""

from msgspec import UNSET

from ripplekg.messages import Guarantee, UpdateSet
from ripplekg.storage.questions.text import SIGNS, fact_text, printable


def promise_text(guarantee: Guarantee) -> str:
    if guarantee.certified:
        return "certified"
    floor = guarantee.recall_at_least
    return f"recall at least {floor:.2f}" if floor else "not certified"


def describe(update_set: UpdateSet, most: int = 12) -> str:
    """The event, then up to `most` of its updates, each with the facts behind it."""
    event, updates = update_set.event, update_set.updates
    notes = [f"{len(updates)} update{'' if len(updates) == 1 else 's'}"]
    notes.append(promise_text(update_set.guarantee))
    if update_set.truncated:
        notes.append("truncated")
    lines = [f"{event.time}  {SIGNS[event.op]} {fact_text(event)}  ({', '.join(notes)})"]
    for update in updates[:most]:
        indent = "  " * update.hop
        choice = "" if update.choice is UNSET else f", choice {update.choice}"
        lines.append(
            f"{indent}{SIGNS[update.op]} {fact_text(update)}"
            f"  (hop {update.hop}, {update.score:.2f}, {update.tier}{choice})"
        )
        if update.why:
            lines.append(f"{indent}    {printable(update.why)}")
        for reason in update.because:
            if reason.role == "support":
                lines.append(f"{indent}    given {fact_text(reason)}")
            elif update.hop > 1:
                lines.append(f"{indent}    after {SIGNS[reason.op]} {fact_text(reason)}")
    if len(updates) > most:
        lines.append(f"  and {len(updates) - most} more")
    if update_set.forecast and update_set.forecast.objects:
        names = [printable(expected.object) for expected in update_set.forecast.objects]
        lines.append(f"  next time: {', '.join(names[:5])}{', ...' if len(names) > 5 else ''}")
    return "\n".join(lines)
