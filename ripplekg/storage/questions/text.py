"""Answers as text for a terminal."""

import math
from collections import defaultdict
from collections.abc import Iterator

from msgspec import UNSET

from ripplekg.messages import Doubt, Guarantee, Update, encoder
from ripplekg.storage.questions.facts import Assertion, Fact
from ripplekg.storage.questions.sets import (
    AnyFact,
    Explanation,
    Key,
    choices_in,
    key_of,
    verdicts_on,
)

SIGNS = {"add": "+", "delete": "-", "withdraw": "x"}
DOUBT_TEXTS: dict[Doubt, str] = {
    "no_model": "no model has been trained yet",
    "not_calibrated": "calibration could not show that the target is met",
    "foreign_graph": "the model was made for another graph",
    "alarm": "recall has fallen below what was promised",
    "saturated": "even the loosest thresholds miss too much",
    "rules_changed": "the rule pack has changed since the model was made",
    "stale_labels": "the latest label is too old",
    "no_trainer": "no trainer is watching the promise",
}


def printable(text: str) -> str:
    """Control characters in a name must not drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def fact_text(fact: AnyFact) -> str:
    return printable(f"{fact.subject} --[{fact.relation}]--> {fact.object}")


def rounded_down(share: float, digits: int) -> str:
    """A share as text that never claims more than it is."""
    return f"{math.floor(share * 10**digits + 1e-9) / 10**digits:.{digits}f}"


def promise_text(guarantee: Guarantee) -> str:
    floors = {"recall": guarantee.recall_at_least, "precision": guarantee.precision_at_least}
    parts = [f"certified for recall {1 - guarantee.alpha:g}"] if guarantee.certified else []
    parts += [f"{name} at least {rounded_down(one, 2)}" for name, one in floors.items() if one]
    return ", ".join(parts) or "not certified"


def update_line(update: Update, verdict: str | None = None) -> str:
    choice = None if update.choice is UNSET else f"choice {update.choice}"
    notes = [f"hop {update.hop}", f"{update.score:.2f}", update.tier, choice, verdict]
    return f"{SIGNS[update.op]} {fact_text(update)}  ({', '.join(filter(None, notes))})"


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
            yield f"{indent}{'└─' if is_last else '├─'} {update_line(update, verdicts.get(key))}"
            below = indent + ("   " if is_last else "│  ")
            aside = below + ("│" if children[key] else " ")
            if update.why:
                yield f"{aside} {printable(update.why)}"
            for reason in update.because:
                if reason.role == "support":
                    yield f"{aside} given {fact_text(reason)}"
            yield from branches(key, below)

    lines = [
        printable(f"Event {event.id} of {event.time}: seq {published.seq},")
        + f" model {published.model or 'none'}, "
        + promise_text(guarantee)
        + (", truncated" if published.truncated else "")
        + (", since retracted" if explanation.retracted else "")
    ]
    if explanation.doubts:
        reasons = "; ".join(DOUBT_TEXTS[doubt] for doubt in explanation.doubts)
        lines.append(f"Not certified, since {reasons}.")
    if event.transaction:
        lines.append(f"Transaction: {printable(event.transaction)}")
    if event.text:
        lines.append(f"Text: {printable(event.text)}")
    if event.meta:
        lines.append(f"Meta: {printable(encoder.encode(event.meta).decode())}")
    lines += [f"{SIGNS[event.op]} {fact_text(event)}", *branches(None, "")]
    if choices_in(published.updates):
        lines.append("The updates of one choice exclude each other.")
    if not published.updates:
        lines.append("No update was proposed.")
    for change in feedback.updates if feedback else ():
        if key_of(change) not in proposed:
            lines.append(f"Missed, says feedback: {SIGNS[change.op]} {fact_text(change)}")
    if published.forecast and published.forecast.objects:
        names = (f"{one.object} ({one.score:.2f})" for one in published.forecast.objects)
        lines.append(printable(f"Next time: {', '.join(names)}"))
    return "\n".join(lines)
