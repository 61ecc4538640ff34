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
from ripplekg.times import format_time

_NAMES = ("subject", "relation", "object")
_LABEL = "<http://www.w3.org/2000/01/rdf-schema#label>"
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


class Iris:
    """Every name is percent-encoded, so none can end its IRI."""

    def __init__(self, base: str) -> None:
        if not re.fullmatch(r"""[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20<>"{}|^`\\]*""", base):
            raise RippleError(f"--base must be an IRI, as https://example.org/kg/ is, not {base!r}")
        self.of = lru_cache(100_000)(lambda kind, name: f"<{base}{kind}/{quote(name, safe='')}>")

    def triple(self, subject: str, relation: str, object: str) -> str:
        of = self.of
        return f"{of('entity', subject)} {of('relation', relation)} {of('entity', object)} ."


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
    for batch in facts.to_batches(10_000):
        triples = map(iris.triple, *(batch[name].to_pylist() for name in _NAMES))
        file.write("".join(f"{triple}\n" for triple in triples).encode())
    entities = pa.chunked_array(facts["subject"].chunks + facts["object"].chunks, pa.string())
    for kind, names in (("entity", entities), ("relation", facts["relation"])):
        for name in names.unique().to_pylist():
            # A JSON string is an N-Triples literal.
            file.write(f"{iris.of(kind, name)} {_LABEL} ".encode() + encoder.encode(name) + b" .\n")


def _with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)
