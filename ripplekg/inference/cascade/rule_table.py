"""Rules that need more than a pattern can say, and their compiled form.

Only packs have them: constants, `not` with an open end, and derived facts.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.inference.cascade.patterns import (
    ABSENT,
    EITHER,
    EXPAND,
    MAX_ATOMS,
    MAX_VARIABLES,
    PRESENT,
    STEP,
    Pattern,
    PatternTable,
    group_of,
)
from ripplekg.storage.graph import OP_CODES, Vocabulary
from ripplekg.storage.index import IN, OUT

# An end of an atom is a variable's number, or from FIRST_CONSTANT on a constant's, or open: any
# entity at all, or any that no variable has bound.
ANY, OTHER, FIRST_CONSTANT = -1, -2, MAX_VARIABLES
MAX_CONSTANTS = 2 * (MAX_ATOMS + 2)

EXTRA = np.dtype([("ends", "i4", (2,)), ("derives", "?"), ("constants", "i4", (MAX_CONSTANTS,))])

Role = Literal["changes", "derives", "supports"]


class Rule(Pattern, frozen=True):
    """A pattern whose atoms may also have constants and open ends.

    One that `supports` changes nothing: its trigger is a derived fact, which holds if `given` does.
    One that `derives` adds a fact that has a support, or deletes one that has none. To delete, it
    matches on the graph as it was before the frontier.
    """

    constants: tuple[str, ...] = ()
    ends: tuple[int, int] = (0, 1)  # of the trigger
    role: Role = "changes"


def constants_in(patterns: Iterable[Pattern]) -> list[str]:
    return sorted({name for one in patterns if isinstance(one, Rule) for name in one.constants})


def role_of(pattern: Pattern) -> Role:
    return pattern.role if isinstance(pattern, Rule) else "changes"


class RuleTable(NamedTuple):
    """A pattern table, and for each of its rows what only a rule has."""

    table: PatternTable
    extras: Array

    @classmethod
    def of(cls, rules: Iterable[Pattern], relations: Vocabulary, constants: Sequence[str]) -> Self:
        def group(rule: Pattern) -> int:
            when = rule.when
            return group_of(relations[when.relation or ""], OP_CODES[when.op], when.loop)

        ordered = sorted(rules, key=group)  # as the pattern table orders them
        places = {name: place for place, name in enumerate(constants)}
        extras = np.zeros(len(ordered), EXTRA)
        extras["ends"], extras["constants"] = (0, 1), NONE
        for extra, rule in zip(extras, ordered, strict=True):
            if isinstance(rule, Rule):
                extra["ends"], extra["derives"] = rule.ends, rule.role == "derives"
                extra["constants"][: len(rule.constants)] = [places[one] for one in rule.constants]
        steps = np.array([step for rule in ordered for step in _steps(rule, relations)], STEP)
        return cls(PatternTable.of(ordered, relations)._replace(steps=steps), extras)


def _steps(rule: Pattern, relations: Vocabulary) -> Iterator[tuple[int, ...]]:
    """An open end becomes -1 less the number of variables that it must differ from."""
    bound = 2
    for atom in rule.given:
        near, far, direction = atom.subject, atom.object, OUT
        if near < 0 or bound <= near < FIRST_CONSTANT:
            near, far, direction = far, near, IN
        mode = ABSENT if atom.absent else EXPAND if bound <= far < FIRST_CONSTANT else PRESENT
        bound += mode == EXPAND
        far = -1 - bound if far == OTHER else far
        yield near, relations[atom.relation or ""], far, EITHER if atom.either else direction, mode
