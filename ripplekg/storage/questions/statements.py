"""Changes as SPARQL Update and as Cypher. A name is never anything but text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from urllib.parse import quote

from ripplekg.messages import Event, GraphChange, Update, UpdateSet
from ripplekg.storage.questions.export import Iris
from ripplekg.storage.questions.neo4j_schema import Neo4jSchema

_CYPHER_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r"})

# Some changes, and the comment that stands above them.
Section = tuple[str, Iterable[Event | Update | GraphChange]]


def sections_of_changes(changes: Iterable[GraphChange]) -> Iterator[Section]:
    for (seq, cause, event_id), alike in groupby(changes, lambda c: (c.seq, c.cause, c.event_id)):
        source = "" if cause == "event" else f", {cause}"
        yield _heading(seq, event_id) + source, alike


def sections_of_sets(
    sets: Iterable[UpdateSet], tier: str | None, events_too: bool
) -> Iterator[Section]:
    for one in sets:
        own: Sequence[Event] = [one.event] if events_too else []
        updates = [update for update in one.updates if tier in (None, update.tier)]
        if own or updates:
            yield _heading(one.seq, one.event_id), [*own, *updates]


def sparql_update(sections: Iterable[Section], iris: Iris) -> Iterator[str]:
    for heading, changes in sections:
        yield f"# {heading}\n"
        for change in changes:
            triple = iris.triple(change.subject, change.relation, change.object)
            yield f"{'INSERT' if change.op == 'add' else 'DELETE'} DATA {{ {triple} }} ;\n"


def cypher(sections: Iterable[Section], schema: Neo4jSchema) -> Iterator[str]:
    for heading, changes in sections:
        yield f"// {heading}\n"
        for change in changes:
            if shape := schema.shape_of(change.relation):
                subject = shape.subject.value_of(change.subject)
                object = shape.object.value_of(change.object)
                names = map(_cypher_value, (subject, change.relation, object))
                yield f"{shape.statement(change.op, *names)};\n"


def _cypher_value(value: str | int) -> str:
    if isinstance(value, int):
        return str(value)
    # Some parsers expand \u0027 before they look for strings, so no backslash may touch a `u`.
    parts = re.split(r"(?<=\\)(?=u)", value)
    return " + ".join(f"'{part.translate(_CYPHER_ESCAPES)}'" for part in parts)


def _heading(seq: int, event_id: str | None) -> str:
    return f"seq {seq}" + (f", event {quote(event_id, safe=':')}" if event_id else "")
