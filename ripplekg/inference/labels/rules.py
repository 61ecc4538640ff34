"""Rule packs: reading them, and checking them against the data."""

import difflib
import hashlib
import tomllib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.patterns import MAX_ATOMS, Pattern
from ripplekg.inference.cascade.rule_table import FIRST_CONSTANT, Rule, constants_in
from ripplekg.inference.labels.clauses import (
    Clause,
    Fact,
    Term,
    derived,
    functional,
    inverse,
    patterns_of,
)
from ripplekg.inference.labels.variables import (
    as_constant,
    check_variables,
    joining_names,
    possible_entities,
)
from ripplekg.messages import Name, Op, encoder

BUNDLED = ("icews", "yago")


class _Rule(Struct, forbid_unknown_fields=True):
    when: tuple[Op, Term, Name, Term]
    then: tuple[Op, Term, Name, Term]
    given: list[list[Term]] = []
    name: str = ""


class _Derived(Struct, forbid_unknown_fields=True):
    fact: tuple[Term, Name, Term]
    body: list[list[Term]] = field(name="from")
    name: str = ""


class _File(Struct, forbid_unknown_fields=True):
    rule: list[dict[str, Any]] = []
    derived: list[dict[str, Any]] = []
    symmetric: list[Name] = []
    functional: list[Name] = []
    inverse: list[tuple[Name, Name]] = []


class _Statement(NamedTuple):
    """A rule, a derived fact or a declaration."""

    name: str
    facts: list[Fact]  # as they were written
    clauses: Iterable[Clause]


class RulePack(NamedTuple):
    names: list[str]  # by pattern
    patterns: list[Pattern]
    doubtful: Sequence[tuple[str, str]] = ()  # a rule's name, and a variable of it

    @property
    def digest(self) -> str:
        """Changes when the pack's meaning does, and not with its names, order or comments."""
        rules = sorted({encoder.encode(pattern) for pattern in self.patterns})
        return hashlib.sha256(b"".join(rules)).hexdigest()[:12]

    @property
    def constants(self) -> list[str]:
        return constants_in(self.patterns)

    def unknown_relations(self, in_data: Collection[str]) -> list[str]:
        """A warning for each relation that a rule reads, but that nothing ever writes."""
        known = {*in_data, *(pattern.then.relation for pattern in self.patterns)}
        by_lower_case = {name.lower(): name for name in sorted(filter(None, known))}
        warnings = []
        for name, pattern in zip(self.names, self.patterns, strict=True):
            read = dict.fromkeys([pattern.when.relation, *(a.relation for a in pattern.given)])
            for relation in read:
                if relation and relation not in known:
                    [near] = difflib.get_close_matches(relation.lower(), by_lower_case, 1, cutoff=0)
                    warnings.append(
                        f"rule {name!r} reads the relation {relation!r}, which neither the data nor"
                        f" any `then` has; the nearest is {by_lower_case[near]!r}"
                    )
        return list(dict.fromkeys(warnings))

    def mistaken_entities(self, in_data: Collection[str]) -> list[str]:
        """A warning for each constant that the data lacks, and each variable that it has."""
        written = {
            rule.constants[end - FIRST_CONSTANT]
            for rule in self.patterns
            if isinstance(rule, Rule) and rule.op == "add"
            for end in (rule.then.subject, rule.then.object)
            if end >= FIRST_CONSTANT
        }
        return [
            *(
                f"the pack names the entity {name!r}, which neither the data nor any `then` has"
                for name in self.constants
                if name not in in_data and name not in written
            ),
            *(
                f"in rule {rule!r}, {word!r} is a variable, which matches every entity; for the"
                f" entity of that name, write {as_constant(word)}"
                for rule, word in self.doubtful
                if word in in_data
            ),
        ]


def load_pack(pack: str) -> RulePack:
    """Read a pack by its bundled name or its path."""
    bundled = resources.files(__package__) / "packs" / f"{pack}.toml"
    file = bundled if pack in BUNDLED else Path(pack)
    if not file.is_file():
        raise RippleError(f"no rule pack {pack!r}: give a file, or one of {', '.join(BUNDLED)}")
    try:
        content = msgspec.convert(tomllib.loads(file.read_text(encoding="utf-8-sig")), _File)
    except ValueError as error:
        hint = (
            "; if it holds settings, give it to --config" if "unknown field" in str(error) else ""
        )
        raise RippleError(f"cannot read the rule pack {pack}: {error}{hint}") from None
    statements = list(_statements(content, pack))
    if not statements:
        raise RippleError(
            f"the rule pack {pack} has no [[rule]], [[derived]], `functional` or `inverse`"
        )
    joining = {name for one in statements for name in joining_names(one.facts)}
    names, patterns, doubtful = [], [], []
    for name, facts, clauses in statements:
        with _blaming(name, pack):
            check_variables(facts, joining)
            own = [one for clause in clauses for one in patterns_of(clause, content.symmetric)]
        names += [name] * len(own)
        patterns += own
        doubtful += [(name, word) for word in possible_entities(facts)]
    return RulePack(names, patterns, doubtful)


@contextmanager
def _blaming(rule: str, pack: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise RippleError(f"rule {rule!r} in {pack}: {error}") from None


def _statements(content: _File, pack: str) -> Iterator[_Statement]:
    for number, table in enumerate(content.rule, 1):
        with _blaming(name := str(table.get("name") or f"number {number}"), pack):
            rule = msgspec.convert(table, _Rule)
            given = _facts(rule.given, "given")
        trigger, result = Fact(*rule.when[1:]), Fact(*rule.then[1:])
        clause = Clause(rule.when[0], trigger, given, rule.then[0], result)
        yield _Statement(name, [trigger, *given, result], [clause])
    for number, table in enumerate(content.derived, 1):
        with _blaming(name := str(table.get("name") or f"derived number {number}"), pack):
            stated = msgspec.convert(table, _Derived)
            if not (body := _facts(stated.body, "from")):
                raise ValueError("`from` has no facts")
        fact = Fact(*stated.fact)
        yield _Statement(name, [fact, *body], derived(fact, body, content.symmetric))
    for relation in content.functional:
        yield _Statement(f"functional {relation}", [], functional(relation))
    for pair in content.inverse:
        yield _Statement(f"inverse {pair[0]}", [], inverse(*pair))


def _facts(written: list[list[Term]], key: str) -> list[Fact]:
    if len(written) > MAX_ATOMS:
        raise ValueError(f"`{key}` has {len(written)} facts, and the limit is {MAX_ATOMS}")
    facts = []
    for number, terms in enumerate(written, 1):
        match terms:
            case [subject, str(relation), object]:
                facts.append(Fact(subject, relation, object))
            case ["not", subject, str(relation), object]:
                facts.append(Fact(subject, relation, object, absent=True))
            case _:
                raise ValueError(
                    f"fact {number} of `{key}` must be [subject, relation, object], or"
                    ' ["not", subject, relation, object]'
                )
    return facts
