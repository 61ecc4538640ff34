"""From rules as a pack writes them, with named variables, to patterns with numbered ones."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from ripplekg.inference.cascade.patterns import Atom, Pattern, Trigger
from ripplekg.inference.cascade.rule_table import ANY, FIRST_CONSTANT, OTHER, Role, Rule
from ripplekg.messages import Name, Op

WILDCARD = "*"


class Constant(Struct, frozen=True, forbid_unknown_fields=True):
    entity: Name


Term = Name | Constant


class Fact(NamedTuple):
    subject: Term
    relation: str
    object: Term
    absent: bool = False

    @property
    def ends(self) -> tuple[Term, Term]:
        return self.subject, self.object

    @property
    def variables(self) -> list[str]:
        names = [end for end in self.ends if isinstance(end, str)]
        return [name for name in names if not (self.absent and name == WILDCARD)]

    def reversed(self) -> "Fact":
        return self._replace(subject=self.object, object=self.subject)


class Clause(NamedTuple):
    """When `trigger` changes by `when` and `given` holds, `result` changes by `then`."""

    when: Op
    trigger: Fact
    given: Sequence[Fact]
    then: Op
    result: Fact
    role: Role = "changes"


def functional(relation: str) -> Iterator[Clause]:
    """A new object ends the subject's others. Either may be the subject itself."""
    for new, old in ("BC", "BA", "AC"):
        replaced = Fact("A", relation, old)
        yield Clause("add", Fact("A", relation, new), [replaced], "delete", replaced)


def inverse(relation: str, other: str) -> Iterator[Clause]:
    ops: tuple[Op, Op] = "add", "delete"
    for first, second in dict.fromkeys([(relation, other), (other, relation)]):
        for op in ops:
            for end in "BA":
                yield Clause(op, Fact("A", first, end), [], op, Fact(end, second, "A"))


def derived(fact: Fact, body: Sequence[Fact], symmetric: Collection[str]) -> Iterator[Clause]:
    """A change to any fact of `body` may start or end the derived one."""
    bound = {name for one in body if not one.absent for name in one.variables}
    for name in sorted(set(fact.variables) - bound):
        raise ValueError(f"the variable {name} is unbound: no live fact of `from` has it")
    yield Clause("add", fact, body, "add", fact, "supports")
    for place, one in enumerate(body):
        rest, trigger = [*body[:place], *body[place + 1 :]], one
        if one.absent:  # other facts may fit its open end, so it is checked as well
            subject, object = (
                WILDCARD if isinstance(end, str) and end not in bound else end for end in one.ends
            )
            rest, trigger = list(body), one._replace(subject=subject, object=object)
        for way in (trigger, trigger.reversed())[: 1 + (one.relation in symmetric)]:
            yield Clause("delete" if one.absent else "add", way, rest, "add", fact, "derives")
            yield Clause("add" if one.absent else "delete", way, rest, "delete", fact, "derives")


def patterns_of(clause: Clause, symmetric: Collection[str]) -> Iterator[Pattern]:
    """One pattern, or two if the trigger's ends may be equal or not."""
    trigger, numbers = clause.trigger, _Numbers(clause.trigger)
    given = []
    for fact in _in_order(clause):
        subject, object = (numbers.of(end, fact) for end in fact.ends)
        given.append(Atom(subject, fact.relation, object, fact.relation in symmetric, fact.absent))
    result = clause.result
    then = Atom(
        numbers.of(result.subject, result), result.relation, numbers.of(result.object, result)
    )
    ends = numbers.of(trigger.subject, trigger), numbers.of(trigger.object, trigger)
    is_open = any(min(atom.subject, atom.object) < 0 for atom in given)
    loops = [trigger.subject == trigger.object] if len(trigger.variables) == 2 else [False, True]
    for loop in loops:
        parts = Trigger(clause.when, trigger.relation, loop), tuple(given), clause.then, then
        if numbers.constants or is_open or clause.role != "changes":
            yield Rule(*parts, constants=tuple(numbers.constants), ends=ends, role=clause.role)
        else:
            yield Pattern(*parts)


class _Numbers:
    """Numbers a rule's variables and constants as they come up."""

    def __init__(self, trigger: Fact) -> None:
        self._variables = {name: trigger.ends.index(name) for name in trigger.variables}
        self._count = 2
        self.constants: list[str] = []

    def of(self, end: Term, fact: Fact) -> int:
        if isinstance(end, Constant):
            self.constants += [end.entity] * (end.entity not in self.constants)
            return FIRST_CONSTANT + self.constants.index(end.entity)
        if end not in fact.variables:
            return ANY
        if end not in self._variables:
            if fact.absent:
                return OTHER
            self._variables[end], self._count = self._count, self._count + 1
        return self._variables[end]


def _in_order(clause: Clause) -> list[Fact]:
    """The facts of `given`, so that each has an end that is known when its turn comes."""
    bound, waiting, ordered = set(clause.trigger.variables), list(clause.given), []

    def open_ends(fact: Fact) -> list[Term]:
        known = bound.intersection(fact.variables)
        return [end for end in fact.ends if isinstance(end, str) and end not in known]

    def urgency(fact: Fact) -> tuple[bool, int, bool]:
        # Checks go first, since they only narrow the search. A constant is often a hub.
        is_ready = len(open_ends(fact)) < (1 if fact.absent else 2)
        return is_ready, -len(open_ends(fact)), not bound.isdisjoint(fact.variables)

    while waiting and urgency(fact := max(waiting, key=urgency))[0]:
        waiting.remove(fact)
        ordered.append(fact)
        bound.update(fact.variables)
    # Only a `not` may be left, with one end that nothing else names.
    uses = Counter(name for fact in waiting for name in fact.variables if name not in bound)
    unbound = [
        *(open_ends(fact)[0] for fact in waiting if len(open_ends(fact)) == 2),
        *(name for name, count in uses.items() if count > 1),
        *(name for name in clause.result.variables if name not in bound),
    ]
    if unbound and clause.role == "changes":
        raise ValueError(
            f"the variable {unbound[0]} is unbound: no live facts of `given` connect it to `when`"
        )
    if unbound:
        raise ValueError(
            f"the variable {unbound[0]} is unbound: live facts of `from` must connect it to `fact`"
            " and to each other fact"
        )
    return ordered + waiting
