"""What a model has learned."""

from pathlib import Path
from string import ascii_uppercase

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.patterns import Atom, Pattern
from ripplekg.inference.cascade.rule_table import ANY, FIRST_CONSTANT, OTHER, Rule
from ripplekg.inference.models.model import spec_in
from ripplekg.storage.questions.text import SIGNS, printable
from ripplekg.storage.registry import Registry


def relations_in(pattern: Pattern) -> list[str]:
    named = pattern.when.relation, pattern.then.relation, *(one.relation for one in pattern.given)
    return list(filter(None, named))


def patterns_of(home: Path, version: str | None, relation: str | None) -> list[Pattern]:
    """Those of a model (the chosen one, if none is named), with the best supported first."""
    registry = Registry(home)
    if not (version := version or registry.chosen()):
        raise RippleError(f"{home} has no model: run `ripplekg train`, or give another --home")
    spec = spec_in(registry.verified(version))
    patterns = [
        pattern
        for pattern in (*spec.patterns, *(one for one in spec.rules if one.role != "supports"))
        if relation is None or relation.casefold() in map(str.casefold, relations_in(pattern))
    ]
    return sorted(patterns, key=lambda pattern: (-pattern.support, -pattern.confidence))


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
