"""Patterns: "when this changes, given these facts, then that changes".

Rules and mined patterns are both written this way, and compiled to arrays for the matcher.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import inner
from ripplekg.messages import Op
from ripplekg.storage.graph import OP_CODES, Vocabulary
from ripplekg.storage.index import IN, OUT

MAX_ATOMS = 6
MAX_VARIABLES = MAX_ATOMS + 2

EITHER = 2  # a third direction, beside OUT and IN
EXPAND, PRESENT, ABSENT = 0, 1, 2

STEP = np.dtype([(name, "i4") for name in ("near", "relation", "far", "direction", "mode")])
PATTERN = np.dtype(
    [
        *((name, "i4") for name in ("first", "length", "op", "subject", "relation", "object")),
        ("confidence", "f8"),
        ("support", "f8"),
    ]
)


class Atom(Struct, frozen=True, omit_defaults=True):
    """A fact over numbered variables. A relation of None is the trigger's own."""

    subject: int
    relation: str | None
    object: int
    either: bool = False  # matches in both directions
    absent: bool = False  # must not be live


class Trigger(Struct, frozen=True, omit_defaults=True):
    """Binds variable 0 to a change's subject and 1 to its object, which differ unless `loop`."""

    op: Op
    relation: str | None
    loop: bool = False


class Pattern(Struct, frozen=True):
    """Each atom of `given` has an end that is bound before it; new variables count up from 2."""

    when: Trigger
    given: tuple[Atom, ...]
    op: Op
    then: Atom
    confidence: float = 1.0
    support: int = 0

    @property
    def variable_count(self) -> int:
        return 1 + max([1, *(max(atom.subject, atom.object) for atom in self.given)])


class Unbound(ValueError):
    """Its argument is a variable that nothing connects to the trigger."""


def connected(when: Trigger, given: Iterable[Atom], op: Op, then: Atom) -> Pattern:
    """A pattern from atoms in any order, whose variables above 1 have any numbers."""
    numbers, waiting, ordered = {0: 0, 1: 1}, list(given), []
    while waiting:
        # Checks go before expansions, since they can only narrow the search.
        atom = max(waiting, key=lambda one: (one.subject in numbers) + (one.object in numbers))
        unbound = [end for end in (atom.subject, atom.object) if end not in numbers]
        if len(unbound) == 2 or (unbound and atom.absent):
            raise Unbound(unbound[0])
        numbers.update((end, len(numbers)) for end in unbound)
        ordered.append(replace(atom, subject=numbers[atom.subject], object=numbers[atom.object]))
        waiting.remove(atom)
    for end in {then.subject, then.object} - numbers.keys():
        raise Unbound(end)
    then = replace(then, subject=numbers[then.subject], object=numbers[then.object])
    return Pattern(when, tuple(ordered), op, then)


class PatternTable(NamedTuple):
    """Compiled patterns, the most confident first within each trigger's group."""

    patterns: Array
    steps: Array
    groups: Array  # [group_of(...)] = (first pattern, end)

    @classmethod
    def of(
        cls, patterns: Iterable[Pattern], relations: Vocabulary, settled: Iterable[Trigger] = ()
    ) -> Self:
        """Patterns for any relation serve the triggers that have none and are not `settled`."""

        def group(trigger: Trigger) -> int:
            relation = NONE if trigger.relation is None else relations[trigger.relation]
            return group_of(relation, OP_CODES[trigger.op], trigger.loop)

        ordered = sorted(patterns, key=lambda pattern: (group(pattern.when), -pattern.confidence))
        of_pattern = np.array([group(pattern.when) for pattern in ordered], np.int64)
        own = [*map(group, settled), *of_pattern]
        compiled = compile_patterns(ordered, relations)
        numbers = np.arange(4 * (len(relations) + 1))
        numbers = np.where(np.isin(numbers, own), numbers, numbers % 4)
        bounds = [np.searchsorted(of_pattern, numbers + end) for end in (0, 1)]
        return cls(*compiled, np.stack(bounds, axis=1))


@inner
def group_of(relation: int, op: int, loop: bool) -> int:
    return 4 * (relation + 1) + 2 * op + loop


def compile_patterns(patterns: Sequence[Pattern], relations: Vocabulary) -> tuple[Array, Array]:
    def number(relation: str | None) -> int:
        return NONE if relation is None else relations[relation]

    rows: list[tuple[float, ...]] = []
    steps: list[tuple[int, ...]] = []
    for pattern in patterns:
        then = pattern.then
        head = (OP_CODES[pattern.op], then.subject, number(then.relation), then.object)
        rows.append((len(steps), len(pattern.given), *head, pattern.confidence, pattern.support))
        bound = 2
        for atom in pattern.given:
            near, far, direction = atom.subject, atom.object, OUT
            if near >= bound:
                near, far, direction = far, near, IN
            mode = EXPAND if far >= bound else ABSENT if atom.absent else PRESENT
            bound += mode == EXPAND
            steps.append(
                (near, number(atom.relation), far, EITHER if atom.either else direction, mode)
            )
    return np.array(rows, PATTERN), np.array(steps, STEP)
