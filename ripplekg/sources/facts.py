"""Tables of facts, from which benchmarks are built: plain triples, or with a start and an end."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ripplekg.errors import RippleError
from ripplekg.messages import MAX_NAME_LENGTH
from ripplekg.sources.columns import cleaned
from ripplekg.sources.dates import TimeColumn, why_unread
from ripplekg.sources.delimited import MAX_HEADER_LENGTH, MAX_TITLE_LINES, sniff
from ripplekg.sources.files import File, find_files
from ripplekg.sources.layouts import TRIPLE, Layout, layout_of_facts
from ripplekg.sources.options import ReadOptions
from ripplekg.sources.rows import plain, read_chunks
from ripplekg.sources.skips import Skips
from ripplekg.sources.spellings import Spellings
from ripplekg.sources.tables import Table
from ripplekg.times import parse_time

Triple = tuple[str, str, str]

DATED = (*TRIPLE, "start", "end")
# Wikidata12k and YAGO11k write # for the digits that are not known.
_NO_DATE = re.compile(r"|-|\?|n/?a|null|none|present|[-\d]{0,3}#[-#\d]*", re.IGNORECASE)
_PARTIAL_DATE = re.compile(r"(\d{1,4})-##-##|(\d{4})-(?:0[1-9]|1[0-2])(?:-##)?")


class Span(NamedTuple):
    """A fact, with the years in which it started and ended."""

    fact: Triple
    start: int
    end: int | None


def read_triples(sources: tuple[str, ...], options: ReadOptions) -> set[Triple]:
    skips = Skips()
    triples = {
        (subject, relation, object)
        for table in _tables(sources, TRIPLE, options, skips)
        for _, (subject, relation, object) in _rows(table, skips)
    }
    _report(sources, len(triples), skips)
    return set(map(_respeller(triples), triples))


def read_spans(sources: tuple[str, ...], options: ReadOptions) -> set[Span]:
    skips, spans = Skips(), set()
    for table in _tables(sources, DATED, options, skips):
        rows = list(_rows(table, skips))
        dates = pa.array([_whole(cell) or None for _, row in rows for cell in row[3:]], pa.string())
        chunks = [(np.repeat([line for line, _ in rows], 2), dates)]
        column = TimeColumn(table.name, options, chunks.copy)
        for line, (subject, relation, object, *cells) in rows:
            try:
                start, end = (_year(cell, column) for cell in cells)
            except ValueError as error:
                skips.add(table.name, line, "with a bad date", str(error))
                continue
            if start is None:
                skips.add(table.name, line, "with no start", f"{subject} | {relation} | {object}")
            elif end is not None and end < start:
                skips.add(table.name, line, "that end before they start", " to ".join(cells))
            else:
                spans.add(Span((subject, relation, object), start, end))
    _report(sources, len(spans), skips)
    respelled = _respeller(span.fact for span in spans)
    return {span._replace(fact=respelled(span.fact)) for span in spans}


def _respeller(facts: Iterable[Triple]) -> Callable[[Triple], Triple]:
    """Relations that differ only in case or spacing are one, as they are in a table of events."""
    used = Counter(sorted(relation for _, relation, _ in facts))
    spellings = Spellings(()).settled(used)
    spellings.report(used)
    return lambda fact: (fact[0], spellings.of(fact[1]), fact[2])


def _whole(date: str) -> str:
    """A date whose month or day is unknown as the first day of its year, and no date as none."""
    if partial_date := _PARTIAL_DATE.fullmatch(date):
        return f"{int(partial_date[1] or partial_date[2]):04}-01-01"
    return "" if _NO_DATE.fullmatch(date) else date


def _year(cell: str, column: TimeColumn) -> int | None:
    if not (date := _whole(cell)):
        return None
    if (iso := column.iso(date)) is None:
        raise ValueError(why_unread(cell))
    parse_time(iso)
    return int(iso[:4])


def _tables(
    sources: tuple[str, ...], fields: tuple[str, ...], options: ReadOptions, skips: Skips
) -> Iterator[Table]:
    for file in (one for source in sources for one in find_files(source, options.encoding)):
        start, delimiter, layout = _find_table(file, fields, options)
        for number, line in enumerate(islice(file.lines(), max(start - 1, 0)), 1):
            if any(sniff(line)[1]):
                skips.add(file.name, number, "above the table", repr(line.strip()[:100]))
        yield Table(file.name, layout, partial(read_chunks, file, start, delimiter, layout))


def _find_table(
    file: File, fields: tuple[str, ...], options: ReadOptions
) -> tuple[int, str, Layout]:
    """The header's line, or 0 for a file of tabs that has none, as benchmarks are published."""
    lines = [plain(line[:MAX_HEADER_LENGTH]) for line in islice(file.lines(), MAX_TITLE_LINES)]
    for number, line in enumerate(lines, 1):
        delimiter, cells = sniff(line)
        if layout := layout_of_facts(file.name, cells, options.columns, fields):
            return number, delimiter, layout
    first = next((line.rstrip() for line in lines if line.strip()), "")
    widths = range(len(fields) - ("end" in fields), len(fields) + 1)
    if options.columns or len(first.split("\t")) not in widths:
        wanted = ", ".join(options.columns.get(name, name) for name in fields)
        raise RippleError(
            f"{file.name} has no header with the columns {wanted}, nor is it those columns with"
            f" tabs between them; it starts {first[:100]!r}. Name yours, as in"
            " --columns subject=Who"
        )
    places = {name: place for place, name in enumerate(fields)}
    return 0, "\t", Layout(places, widths)


def _rows(table: Table, skips: Skips) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The line and the cells of each row whose names are fit for an event."""
    places = [table.layout.fields[name] for name in DATED if name in table.layout.fields]
    for lines, columns in table.chunks(skips):
        cells = (cleaned(columns[place], ("",)).fill_null("").to_pylist() for place in places)
        for line, row in zip(lines.tolist(), zip(*cells, strict=True), strict=True):
            if all(0 < len(name) <= MAX_NAME_LENGTH for name in row[:3]):
                yield line, row
            elif any(row):
                detail = f"a name is missing or too long: {' | '.join(row)[:100]!r}"
                skips.add(table.name, line, "with a bad name", detail)


def _report(sources: tuple[str, ...], count: int, skips: Skips) -> None:
    if not count:
        raise RippleError(f"no facts in {' '.join(sources)}: {skips.commonest() or 'no rows'}")
    skips.report(count)
