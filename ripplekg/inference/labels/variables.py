"""Telling a rule's variables from entities that were written in their place."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence

from ripplekg.inference.labels.clauses import Fact

_CERTAIN = re.compile(r"[A-Za-z]\d?'*|[?$_].*|\*")
_WORDS = re.compile(r"[^\W\d_]+([ _-][^\W\d_]+)*[ _]?\d?")


def joining_names(facts: Sequence[Fact]) -> set[str]:
    """The long names that are variables beyond doubt: they recur, and are written like the rest."""
    names = {name for fact in facts for name in fact.variables}
    uses = _doubtful_names(facts)
    words = {name for name in uses if _WORDS.fullmatch(name)}
    capitals = {name for name in words if not name[0].islower()}
    # One capital among letters or small words stands out, as Germany does beside A or city.
    stand_out = capitals if 2 * len(capitals) <= len(names) else set()
    return {name for name in words - stand_out if uses[name] > 1}


def check_variables(facts: Sequence[Fact], joining: Collection[str]) -> None:
    """Refuse a name that looks like an entity's, which would silently match every entity.

    `joining` has the names that are variables beyond doubt anywhere in the pack.
    """
    uses = _doubtful_names(facts)
    small = {name for name in uses if _WORDS.fullmatch(name) and name[0].islower()}
    # Beside small words that are variables, one more is a variable too.
    is_style = not small.isdisjoint(joining)
    kinds = {_last_word(name) for name in uses if name in joining}
    for fact in facts:
        for name in fact.variables:
            # NewCity is a variable beside the variable OldCity, and as the object of inCity.
            is_kin = _WORDS.fullmatch(name) and _last_word(name) in kinds | {
                _last_word(fact.relation)
            }
            if name in uses and not (name in joining or is_kin or (is_style and name in small)):
                raise ValueError(
                    f"{name!r} would be a variable, which matches every entity. For the entity of"
                    f" that name, write {as_constant(name)} in its place. For a variable, write"
                    f" {_quoted('?' + name)}"
                )


def possible_entities(facts: Sequence[Fact]) -> list[str]:
    """The long variables that stand where an entity would: alone, or only ever as objects."""
    subjects = {fact.subject for fact in facts}
    uses = _doubtful_names(facts)
    return [name for name in uses if uses[name] == 1 or name not in subjects]


def as_constant(name: str) -> str:
    return f"{{ entity = {_quoted(name)} }}"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _last_word(name: str) -> str:
    return re.split(r"[ _-]|(?<=[a-z])(?=[A-Z])", name.rstrip("0123456789 _"))[-1].lower()


def _doubtful_names(facts: Sequence[Fact]) -> Counter[str]:
    """How often a rule uses each name that could as well be an entity's."""
    names = (name for fact in facts for name in fact.variables)
    return Counter(name for name in names if not _CERTAIN.fullmatch(name))
