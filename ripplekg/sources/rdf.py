"""N-Triples and Turtle, as the dump of a graph. Oxigraph parses them and spells their terms."""

import codecs
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyoxigraph import Quad, RdfFormat, parse, serialize
from xxhash import xxh32

from ripplekg.errors import RippleError
from ripplekg.sources.batches import BATCH_BYTES, BATCH_ROWS, Job, Rows
from ripplekg.sources.columns import Numbers, lines_in, mapped, mask_of
from ripplekg.sources.files import File
from ripplekg.sources.layouts import TRIPLE
from ripplekg.sources.rdf_terms import ADDRESS, BLANK_PREFIX
from ripplekg.sources.skips import Skips, place_of

# Triples as Oxigraph writes them, one a line, and the line in the file of each.
_Triples = tuple[Numbers, bytes]

_LAYOUT = b" \t\r\n" + codecs.BOM_UTF8  # bytes that an editor may change


def rdf_jobs(file: File, time: str, skips: Skips) -> Iterator[Job]:
    is_turtle = file.base.endswith(".ttl")
    blank_nodes = _BlankNodes(file, renumber=is_turtle)
    for lines, triples in _turtle(file) if is_turtle else _n_triples(file, skips):
        if triples:
            parts = pc.split_pattern(pc.ascii_rtrim(lines_in(triples), " .\n"), " ", max_splits=2)
            terms = [blank_nodes.renamed(pc.list_element(parts, place)) for place in range(3)]
            yield partial(_rows, file, lines, terms, time)


def _n_triples(file: File, skips: Skips) -> Iterator[_Triples]:
    """A broken line spoils no other."""
    done = 0
    for text in file.blocks(BATCH_BYTES, "surrogateescape"):
        block = text.encode("utf-8", "surrogateescape")
        lines = lines_in(block).view(pa.binary())
        is_triple = ~mask_of(pc.match_substring_regex(lines, r"^[ \t]*[#\n]"))
        numbers = np.flatnonzero(is_triple) + done + 1
        done += len(lines)
        try:
            triples = _spelled(parse(block, RdfFormat.N_TRIPLES))
        except SyntaxError:
            triples = b""
        if triples.count(b"\n") == len(numbers):
            yield numbers, triples
        else:
            pairs = zip(numbers.tolist(), lines.filter(is_triple).to_pylist(), strict=True)
            yield _line_by_line(file, pairs, skips)


def _line_by_line(file: File, lines: Iterable[tuple[int, bytes]], skips: Skips) -> _Triples:
    numbers, triples = list[int](), list[Quad]()
    for number, line in lines:
        try:
            parsed = list(parse(line.removeprefix(codecs.BOM_UTF8), RdfFormat.N_TRIPLES))
        except SyntaxError as error:
            shown = line.decode(errors="replace").strip()[:200]
            skips.add(file.name, number, "with broken syntax", f"{_reason(error)}: {shown!r}")
        else:
            triples += parsed
            numbers += [number] * len(parsed)
    return np.array(numbers, np.int64), _spelled(triples)


def _turtle(file: File) -> Iterator[_Triples]:
    """The parser does not say on which line a triple stood."""
    with file.open() as stream:
        if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            stream.seek(0)
        parser = parse(stream, RdfFormat.TURTLE)
        try:
            while triples := _spelled(islice(parser, BATCH_ROWS)):
                yield np.zeros(triples.count(b"\n"), np.int64), triples
        except SyntaxError as error:
            # What follows may belong to the broken statement, and would be misread.
            place = place_of(file.name, error.lineno or 0)
            raise RippleError(f"{place} is not Turtle in UTF-8: {_reason(error)}") from None


def _spelled(triples: Iterable[Quad]) -> bytes:
    return serialize(triples, format=RdfFormat.N_TRIPLES) or b""


def _reason(error: SyntaxError) -> str:
    return re.sub(r"^Parser error [^:]*: ", "", error.msg)[:200]


class _BlankNodes:
    """Names that are the same at each reading of a file, and that no other file has."""

    def __init__(self, file: File, *, renumber: bool) -> None:
        self._file = file
        # The parser gives a random label to each `[]` of Turtle.
        self._numbers: dict[str, int] | None = {} if renumber else None

    def renamed(self, terms: pa.Array) -> pa.Array:
        return mapped(terms, self._name) if pc.starts_with(terms, "_:").true_count else terms

    def _name(self, term: str) -> str:
        if not term.startswith("_:"):
            return term
        if self._numbers is None:
            return self._prefix + term[2:]
        return self._prefix + str(self._numbers.setdefault(term, len(self._numbers)))

    @cached_property
    def _prefix(self) -> str:
        digest = xxh32()
        with self._file.open() as stream:
            while block := stream.read(BATCH_BYTES):
                digest.update(block.translate(None, _LAYOUT))
        return BLANK_PREFIX.format(file=digest.intdigest())


def _rows(file: File, lines: Numbers, terms: list[pa.Array], time: str, skips: Skips) -> Rows:
    is_nested = mask_of(pc.starts_with(terms[2], "<<"))

    def nested(row: int) -> str:
        return f"an object cannot be a triple: {terms[2][row].as_py()[:200]}"

    skips.add_rows(file.name, lines, is_nested, "about another triple", nested)
    fields = dict(zip(TRIPLE, map(_names, terms), strict=True))
    fields["time"] = pa.repeat(time, len(lines))
    return Rows(lines, fields, None, is_dump=True).where(~is_nested)


def _names(terms: pa.Array) -> pa.Array:
    is_address = pc.match_substring_regex(terms, f"^<{ADDRESS}")
    return pc.if_else(is_address, pc.ascii_trim(terms, "<>"), terms)
