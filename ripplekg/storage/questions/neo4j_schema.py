"""How facts lie in a Neo4j database: the relationship types, labels and key properties."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import msgspec
from msgspec import Meta, Struct

from ripplekg.errors import RippleError

# Identifiers stand between backticks, which some parsers let a backslash escape spell.
Identifier = Annotated[str, Meta(pattern=r"^[^`\\\x00-\x1f]+\Z")]

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Node(Struct, frozen=True, forbid_unknown_fields=True):
    """The property that holds an entity's name, in the nodes of one label."""

    key: Identifier = "name"
    integer: bool = False

    def value_of(self, name: str) -> str | int:
        return int(name) if self.integer and _INTEGER.fullmatch(name) else name


class Relationship(Struct, frozen=True, forbid_unknown_fields=True):
    """A relation's type, and the labels of its two ends."""

    type: Identifier | None = None
    subject: Identifier | None = None
    object: Identifier | None = None


class Shape(NamedTuple):
    """Cypher for the facts of one relation. Its methods take Cypher expressions for the names."""

    subject_label: str
    subject: Node
    type: str  # in Cypher, where `$relation` stands for the relation's name
    object_label: str
    object: Node

    def statement(self, op: str, subject: str, relation: str, object: str) -> str:
        start = f"(s:{quoted(self.subject_label)} {{{quoted(self.subject.key)}: {subject}}})"
        end = f"(o:{quoted(self.object_label)} {{{quoted(self.object.key)}: {object}}})"
        own = self.type.replace("$relation", relation) if self.type in _OTHERS.values() else None
        fact = f"-[f:{own or self.type}]->"
        if op == "add":
            return f"MERGE {start} MERGE {end} MERGE (s){fact}(o)"
        return f"MATCH {start}{fact}{end} DELETE f"

    def listing(self) -> str:
        """A query for the keys and the relation of each relationship that may have this shape."""
        kind = {_OTHERS["fact"]: ":FACT", _OTHERS["type"]: ""}.get(self.type, f":{self.type}")
        relation = "f.relation" if self.type == _OTHERS["fact"] else "type(f)"
        return (
            f"MATCH (s:{quoted(self.subject_label)})-[f{kind}]->(o:{quoted(self.object_label)})"
            f" RETURN s.{quoted(self.subject.key)}, {relation}, o.{quoted(self.object.key)}"
        )


_OTHERS = {"fact": "FACT {relation: $relation}", "type": "$($relation)"}


class Neo4jSchema(Struct, forbid_unknown_fields=True):
    """By default, a fact is `(:Entity {name})-[:FACT {relation}]->(:Entity {name})`."""

    label: Identifier = "Entity"  # of the ends that `relations` gives no other
    other_relations: Literal["fact", "type", "skip"] = "fact"
    nodes: dict[Identifier, Node] = {}
    relations: dict[str, Relationship] = {}

    @classmethod
    def read(cls, path: Path | None) -> Self:
        if path is None:
            return cls()
        try:
            schema = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), cls)
            schema._check()
        except (OSError, ValueError) as error:
            raise RippleError(f"cannot use the Neo4j schema in {path}: {error}") from None
        return schema

    def shape_of(self, relation: str) -> Shape | None:
        """None for a relation that stays out of the database."""
        if (own := self.relations.get(relation)) is None:
            return self.other_shape()
        return self._shape(own, quoted(own.type or relation))

    def other_shape(self) -> Shape | None:
        """The shape of the relations that the schema does not list."""
        kind = _OTHERS.get(self.other_relations)
        return self._shape(Relationship(), kind) if kind else None

    def _shape(self, ends: Relationship, kind: str) -> Shape:
        start, end = ends.subject or self.label, ends.object or self.label
        return Shape(start, self.nodes.get(start, Node()), kind, end, self.nodes.get(end, Node()))

    def _check(self) -> None:
        """Two relations of one shape would delete each other's facts."""
        first: dict[Shape | None, str] = {}
        for relation, own in self.relations.items():
            msgspec.convert(own.type or relation, Identifier)
            if (other := first.setdefault(self.shape_of(relation), relation)) != relation:
                raise ValueError(f"{other!r} and {relation!r} have the same type and labels")


def quoted(identifier: str) -> str:
    return identifier if identifier.isascii() and identifier.isidentifier() else f"`{identifier}`"
