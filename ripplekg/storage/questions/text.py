"""Answers as text for a terminal."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Protocol

from ripplekg.messages import Update, encoder
from ripplekg.storage.questions.facts import Assertion, Fact
from ripplekg.storage.questions.sets import Explanation, Key, key_of, verdicts_on

SIGNS = {"add": "+", "delete": "-", "withdraw": "x"}


class _Named(Protocol):
    @property
    def subject(self) -> str: ...
    @property
    def relation(self) -> str: ...
    @property
    def object(self) -> str: ...


def printable(text: str) -> str:
    """Control characters in a name must not drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def fact_text(fact: _Named) -> str:
    return printable(f"{fact.subject} --[{fact.relation}]--> {fact.object}")


def dated_line(row: Fact | Assertion) -> str:
    if isinstance(row, Fact):
        return f"{row.time}  {fact_text(row)}"
    cause = " ".join(filter(None, (row.cause, row.event_id)))
    notes = printable(f"seq {row.seq}, {cause}{', withdrawn' if row.withdrawn else ''}")
    return f"{row.time}  {SIGNS[row.op]} {fact_text(row)}  ({notes})"


def cascade_tree(explanation: Explanation) -> str:
    """Each update stands under the change that triggered it, with the facts that support it."""
    published, feedback = explanation.update_set, explanation.feedback
    event, guarantee = published.event, published.guarantee
    proposed = set(map(key_of, published.updates))
    verdicts = verdicts_on(published.updates, feedback)
    children: dict[Key | None, list[Update]] = defaultdict(list)
    for update in published.updates:
        triggers = (key_of(reason) for reason in update.because if reason.role == "trigger")
        children[next((key for key in triggers if key in proposed), None)].append(update)

    def branches(parent: Key | None, indent: str) -> Iterator[str]:
        for update in children[parent]:
            key, is_last = key_of(update), update is children[parent][-1]
            notes = [f"hop {update.hop}", f"{update.score:.2f}", update.tier, verdicts.get(key)]
            yield (
                f"{indent}{'└─' if is_last else '├─'} {SIGNS[update.op]} {fact_text(update)}"
                f"  ({', '.join(filter(None, notes))})"
            )
            below = indent + ("   " if is_last else "│  ")
            for reason in update.because:
                if reason.role == "support":
                    yield f"{below}{'│' if children[key] else ' '} given {fact_text(reason)}"
            yield from branches(key, below)

    promise = f"certified for recall {1 - guarantee.alpha:g}"
    lines = [
        printable(f"Event {event.id} of {event.time}: seq {published.seq},")
        + f" model {published.model or 'none'}, "
        + (promise if guarantee.certified else "not certified")
        + (", truncated" if published.truncated else "")
        + (", since retracted" if explanation.retracted else "")
    ]
    if event.text:
        lines.append(f"Text: {printable(event.text)}")
    if event.meta:
        lines.append(f"Meta: {printable(encoder.encode(event.meta).decode())}")
    lines += [f"{SIGNS[event.op]} {fact_text(event)}", *branches(None, "")]
    if not published.updates:
        lines.append("No update was proposed.")
    for change in feedback.updates if feedback else ():
        if key_of(change) not in proposed:
            lines.append(f"Missed, says feedback: {SIGNS[change.op]} {fact_text(change)}")
    if published.forecast and published.forecast.objects:
        names = (f"{one.object} ({one.score:.2f})" for one in published.forecast.objects)
        lines.append(printable(f"Next time: {', '.join(names)}"))
    return "\n".join(lines)
