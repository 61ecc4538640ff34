"""What a model has learned, and what it has found."""

from collections import defaultdict
from pathlib import Path
from string import ascii_uppercase

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.patterns import Atom, Pattern
from ripplekg.inference.cascade.rule_table import ANY, FIRST_CONSTANT, OTHER, Rule
from ripplekg.inference.cochange.engine import CochangeCard, card_in
from ripplekg.inference.cochange.workspace import SUBJECT
from ripplekg.inference.models.model import spec_in
from ripplekg.messages import Op
from ripplekg.settings import Settings
from ripplekg.storage.index import OUT
from ripplekg.storage.questions.endings import EndRule
from ripplekg.storage.questions.forgotten import Findings, forgotten_now
from ripplekg.storage.questions.reading import read
from ripplekg.storage.questions.text import SIGNS, printable
from ripplekg.storage.registry import Registry

_LEAST_SHARE = 0.05
_SEQUELS_HEADING = """\
# What changes together: how often such a change came later in the event's transaction.
# The model picks each ? from the graph and its history, also by the patterns below."""


def relations_in(pattern: Pattern) -> list[str]:
    named = pattern.when.relation, pattern.then.relation, *(one.relation for one in pattern.given)
    return list(filter(None, named))


def patterns_of(home: Path, version: str | None, relation: str | None) -> list[Pattern]:
    """Those of a model (the chosen one, if none is named), with the best supported first."""
    spec = spec_in(_folder_of(home, version))
    patterns = [
        pattern
        for pattern in (*spec.patterns, *(one for one in spec.rules if one.role != "supports"))
        if relation is None or relation.casefold() in map(str.casefold, relations_in(pattern))
    ]
    return sorted(patterns, key=lambda pattern: (-pattern.support, -pattern.confidence))


def sequels_text(home: Path, version: str | None, relation: str | None) -> str:
    """For a co-change model, the kinds of change that most often follow each kind of event."""
    card = _card_of(_folder_of(home, version))
    by_event: dict[tuple[Op, str], list[str]] = defaultdict(list)
    for one in card.sequels if card else ():
        names = one.after_relation.casefold(), one.relation.casefold()
        if one.share >= _LEAST_SHARE and (relation is None or relation.casefold() in names):
            anchor = "A" if one.anchor == SUBJECT else "B"
            subject, object = (anchor, "?") if one.direction == OUT else ("?", anchor)
            change = f"{SIGNS[one.op]} {subject} --[{printable(one.relation)}]--> {object}"
            by_event[one.after_op, one.after_relation].append(f"  {one.share:4.0%}  {change}")
    blocks = [
        "\n".join([f"after {SIGNS[op]} A --[{printable(name)}]--> B", *lines])
        for (op, name), lines in sorted(by_event.items(), key=lambda item: item[0][::-1])
    ]
    return "\n\n".join([_SEQUELS_HEADING, *blocks]) + "\n" if blocks else ""


def forgotten_in(home: Path, settings: Settings, transaction: str | None) -> Findings:
    """A home's forgotten changes. Unless `follow` is set, it is that of the chosen model."""
    rule, registry = EndRule.of(settings), Registry(home)
    if rule.follow is None and (version := registry.chosen()):
        card = _card_of(registry.folder / version)
        rule = rule._replace(follow=card.follow if card and card.follow else None)
    return read(home, lambda db: forgotten_now(db, rule, transaction))


def _folder_of(home: Path, version: str | None) -> Path:
    registry = Registry(home)
    if not (version := version or registry.chosen()):
        raise RippleError(f"{home} has no model: run `ripplekg train`, or give another --home")
    return registry.verified(version)


def _card_of(folder: Path) -> CochangeCard | None:
    return card_in(folder / "scorer") if spec_in(folder).scorer == "cochange" else None


def rule_text(pattern: Pattern) -> str:
    """A and B are the ends of the trigger."""
    when = pattern.when
    names = dict(enumerate(ascii_uppercase)) | {ANY: "anything", OTHER: "anything else"}
    ends, condition = (0, 0 if when.loop else 1), ""
    if isinstance(pattern, Rule):
        numbered = enumerate(pattern.constants, FIRST_CONSTANT)
        names |= {number: f'"{printable(name)}"' for number, name in numbered}
        ends = pattern.ends
        if pattern.role == "derives" and pattern.op == "delete":
            condition = ", unless it has another support"
        elif when.loop and ends[0] != ends[1]:
            condition = ", if the trigger's ends are one entity"

    def atom_text(atom: Atom) -> str:
        subject, object = names[atom.subject], names[atom.object]
        relation = "R" if atom.relation is None else f"[{printable(atom.relation)}]"
        arrow = f"{'<' if atom.either else ''}--{relation}-->"
        return f"{'no ' if atom.absent else ''}{subject} {arrow} {object}"

    return "\n".join(
        [
            f"when  {SIGNS[when.op]} {atom_text(Atom(ends[0], when.relation, ends[1]))}",
            *(f"given   {atom_text(atom)}" for atom in pattern.given),
            f"then  {SIGNS[pattern.op]} {atom_text(pattern.then)}{condition}",
        ]
    )
