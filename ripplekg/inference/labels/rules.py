"""Rule packs: reading them, and checking them against the data."""

import difflib
import hashlib
import tomllib
from collections.abc import Collection
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.patterns import (
    MAX_ATOMS,
    Atom,
    Pattern,
    Trigger,
    Unbound,
    connected,
)
from ripplekg.messages import Name, Op, encoder

BUNDLED = ("icews", "yago")


class _Rule(Struct, forbid_unknown_fields=True):
    when: tuple[Op, Name, Name, Name]
    then: tuple[Op, Name, Name, Name]
    given: list[tuple[Name, Name, Name]] = []
    name: str = ""


class _File(Struct, forbid_unknown_fields=True):
    rule: list[dict[str, Any]] = []
    symmetric: list[Name] = []


class RulePack(NamedTuple):
    names: list[str]
    patterns: list[Pattern]

    @property
    def digest(self) -> str:
        """Changes when the pack's meaning does, and not with its names, order or comments."""
        rules = sorted({encoder.encode(pattern) for pattern in self.patterns})
        return hashlib.sha256(b"".join(rules)).hexdigest()[:12]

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
        return warnings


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
    if not content.rule:
        raise RippleError(f"the rule pack {pack} has no [[rule]]")
    names, patterns = [], []
    for number, table in enumerate(content.rule, 1):
        names.append(str(table.get("name") or f"number {number}"))
        try:
            patterns.append(_pattern_of(msgspec.convert(table, _Rule), content.symmetric))
        except ValueError as error:
            raise RippleError(f"rule {names[-1]!r} in {pack}: {error}") from None
    return RulePack(names, patterns)


def _pattern_of(rule: _Rule, symmetric: Collection[str]) -> Pattern:
    if len(rule.given) > MAX_ATOMS:
        raise ValueError(f"`given` has {len(rule.given)} facts, and the limit is {MAX_ATOMS}")
    op, subject, relation, object = rule.when
    when = Trigger(op, relation, loop=subject == object)
    numbers = {object: 1} | {subject: 0}

    def atom(subject: str, relation: str, object: str, either: bool = False) -> Atom:
        start, end = (numbers.setdefault(name, len(numbers) + 1) for name in (subject, object))
        return Atom(start, relation, end, either)

    given = [atom(*fact, either=fact[1] in symmetric) for fact in rule.given]
    try:
        return connected(when, given, rule.then[0], atom(*rule.then[1:]))
    except Unbound as error:
        [name] = (name for name, number in numbers.items() if number == error.args[0])
        raise ValueError(
            f"the variable {name} is unbound: no facts of `given` connect it to `when`"
        ) from None
