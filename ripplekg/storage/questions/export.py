"""The live facts in other systems' formats. A name is never anything but text."""

import re
from functools import lru_cache
from typing import IO
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from ripplekg.errors import RippleError
from ripplekg.messages import encoder
from ripplekg.sources.rdf_terms import iri_of, is_blank_node, is_literal
from ripplekg.times import format_time

_NAMES = ("subject", "relation", "object")
_LABEL = "<http://www.w3.org/2000/01/rdf-schema#label>"
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


class Iris:
    """A name that is an IRI stays one. Any other is percent-encoded, so it cannot end its IRI."""

    def __init__(self, base: str) -> None:
        if not re.fullmatch(r"""[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20<>"{}|^`\\]*""", base):
            raise RippleError(f"--base must be an IRI, as https://example.org/kg/ is, not {base!r}")
        self.of = lru_cache(100_000)(
            lambda kind, name: iri_of(name) or f"<{base}{kind}/{quote(name, safe='')}>"
        )
        self._is_iri, self._is_literal = map(lru_cache(100_000), (iri_of, is_literal))

    def triple(self, subject: str, relation: str, object: str) -> str:
        """For SPARQL, which cannot name a blank node: it gets an IRI, as any other name does."""
        of = self.of
        last = object if self.has_literal(relation, object) else of("entity", object)
        return f"{of('entity', subject)} {of('relation', relation)} {last} ."

    def has_literal(self, relation: str, object: str) -> bool:
        """Quotes make a literal only in a fact that came as RDF."""
        return bool(self._is_iri(relation) and self._is_literal(object))


def write_parquet(facts: pa.Table, file: IO[bytes]) -> None:
    times = facts["time"].cast(pa.timestamp("us", "UTC"))
    pyarrow.parquet.write_table(_with_column(facts, "time", times), file)


def write_csv(facts: pa.Table, file: IO[bytes]) -> None:
    """A name that a spreadsheet would run as a formula gets an apostrophe before it."""
    for name in _NAMES:
        facts = _with_column(facts, name, pc.replace_substring_regex(facts[name], _FORMULA, r"'\1"))
    times = pa.array(map(format_time, facts["time"].to_pylist()), pa.string())
    pyarrow.csv.write_csv(_with_column(facts, "time", times), file)


def write_ntriples(facts: pa.Table, iris: Iris, file: IO[bytes]) -> None:
    """What came as RDF goes out as it came. Other names get an IRI, with the name as its label."""
    labels: dict[str, str] = {}

    @lru_cache(100_000)
    def term(kind: str, name: str) -> str:
        if own := name if kind == "entity" and is_blank_node(name) else iri_of(name):
            return own
        labels[made := iris.of(kind, name)] = name
        return made

    def triple(subject: str, relation: str, object: str) -> str:
        last = object if iris.has_literal(relation, object) else term("entity", object)
        return f"{term('entity', subject)} {term('relation', relation)} {last} .\n"

    for batch in facts.to_batches(10_000):
        file.write("".join(map(triple, *(batch[name].to_pylist() for name in _NAMES))).encode())
    for iri, name in labels.items():
        # A JSON string is an N-Triples literal.
        file.write(f"{iri} {_LABEL} ".encode() + encoder.encode(name) + b" .\n")


def _with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)
