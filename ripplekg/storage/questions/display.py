"""Update sets and forgotten changes as text for people."""

from ripplekg.messages import UpdateSet
from ripplekg.storage.questions.forgotten import Forgotten
from ripplekg.storage.questions.text import SIGNS, fact_text, printable, promise_text, update_line


def describe(update_set: UpdateSet, most: int = 12) -> str:
    """The event, then up to `most` of its updates, each with the facts behind it."""
    event, updates, guarantee = update_set.event, update_set.updates, update_set.guarantee
    notes = [f"{len(updates)} update{'' if len(updates) == 1 else 's'}"]
    notes.append("certified" if guarantee.certified else promise_text(guarantee))
    if update_set.truncated:
        notes.append("truncated")
    lines = [f"{event.time}  {SIGNS[event.op]} {fact_text(event)}  ({', '.join(notes)})"]
    for update in updates[:most]:
        indent = "  " * update.hop
        lines.append(indent + update_line(update))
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


def describe_forgotten(one: Forgotten) -> str:
    """The change, the event that proposed it, and the evidence."""
    event, choice = one.event, f", choice {one.choice}" if one.choice else ""
    transaction = f"transaction {one.transaction}, " if one.transaction else ""
    source = printable(f"{transaction}event {event.id}, {event.time}")
    figures = f"weight {one.weight:.2f}, score {one.score:.2f}"
    supports = [reason for reason in one.because if reason.role == "support"]
    lines = [
        f"{SIGNS[one.op]} {fact_text(one)}  ({figures}{choice})",
        f"after {SIGNS[event.op]} {fact_text(event)}  ({source})",
        *([f"why: {printable(one.why)}"] if one.why else []),
        *(f"given {fact_text(reason)}" for reason in supports),
    ]
    return "\n    ".join(lines)
