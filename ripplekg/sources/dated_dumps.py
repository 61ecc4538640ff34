"""Dated dumps of a graph as a history: each difference between two is one transaction."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from ripplekg.errors import RippleError
from ripplekg.progress import progress_bar, warn
from ripplekg.sources.batches import BATCH_ROWS, Rows, batch_of
from ripplekg.sources.files import File, find_files
from ripplekg.sources.layouts import TRIPLE
from ripplekg.sources.loader import load_files
from ripplekg.sources.options import ReadOptions
from ripplekg.sources.skips import Skips
from ripplekg.sources.spool import Spool, open_spool, scratch_database
from ripplekg.times import format_time, parse_time

_DATE = re.compile(
    r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<mark>[-_.]?)(?P<month>\d\d)(?:(?P=mark)(?P<day>\d\d)"
    r"(?:[T_ -]?(?P<hour>\d\d)[-_.:]?(?P<minute>\d\d)(?:[-_.:]?(?P<second>\d\d))?)?)?(?!\d)"
)
_PERIOD_START = {"day": "01", "hour": "00", "minute": "00", "second": "00"}
_CHANGE = pa.schema(dict.fromkeys(("op", *TRIPLE), pa.string()))

_SCHEMA = """
    CREATE TABLE rows (op TEXT, subject TEXT, relation TEXT, object TEXT, place BIGINT);
    CREATE TABLE later AS SELECT subject, relation, object FROM rows
"""
# A dump that has deletes, or facts that end, holds what is left after them.
_TURN_OVER = """
    DROP TABLE IF EXISTS earlier;
    ALTER TABLE later RENAME TO earlier;
    CREATE TABLE later AS SELECT subject, relation, object FROM rows GROUP BY ALL
    HAVING max(2 * place + (op = 'add')::INT) % 2 = 1;
    CREATE OR REPLACE TABLE rows AS FROM rows LIMIT 0;
    SELECT DISTINCT relation FROM later ORDER BY relation
"""
# Sorted by name or by op, a change would tell a model which changes are still to come.
_DIFFERENCE = """
    FROM (SELECT 'add' AS op, * FROM later ANTI JOIN earlier USING (subject, relation, object)
          UNION ALL
          SELECT 'delete', * FROM earlier ANTI JOIN later USING (subject, relation, object))
    ORDER BY md5_number(concat_ws(chr(0), $time, subject, relation, object))
"""


def history_of_dumps(source: str, options: ReadOptions) -> Iterator[memoryview]:
    """The events, as JSON Lines in batches. Only two dumps are held at once, on disk."""
    dumps, skips = _by_time(source, options), Skips()
    with open_spool() as history:
        with scratch_database() as (database, _), progress_bar("Comparing") as advance:
            database.execute(_SCHEMA)
            for number, (time, files) in enumerate(dumps):
                used = _take(database, files, replace(options, at=time), advance)
                # A relation whose case changes would otherwise end and start all its facts.
                known = list(dict.fromkeys([*options.relations, *used]))
                options = replace(options, relations=known)
                _add_difference(database, history, files[0].name, time, not number, options, skips)
        history.settle(skips)
        skips.report(history.count)
        yield from history.json_lines()


def _take(
    database: duckdb.DuckDBPyConnection,
    files: list[File],
    options: ReadOptions,
    advance: Callable[[int], None],
) -> list[str]:
    """Make a dump the `later` one. Returns its relations."""
    parsing = arrow_json.ParseOptions(_CHANGE, unexpected_field_behavior="ignore")
    with open_spool() as spool:
        load_files(files[0].name, files, options, spool, None, advance)
        done = 0
        for lines in spool.json_lines():
            changes = arrow_json.read_json(pa.py_buffer(lines), parse_options=parsing)
            places = pa.array(done + np.arange(len(changes)))
            database.from_arrow(changes.append_column("place", places)).insert_into("rows")
            done += len(changes)
    return [relation for (relation,) in database.execute(_TURN_OVER).fetchall()]


def _add_difference(
    database: duckdb.DuckDBPyConnection,
    history: Spool,
    file: str,
    time: int,
    is_first: bool,
    options: ReadOptions,
    skips: Skips,
) -> None:
    date = format_time(time)
    for changes in database.sql(_DIFFERENCE, params={"time": date}).to_arrow_reader(BATCH_ROWS):
        fields = {name: changes[name] for name in _CHANGE.names}
        fields["time"] = pa.repeat(date, len(changes))
        if not is_first:
            fields["transaction"] = fields["time"]
        rows = Rows(np.zeros(len(changes), np.int64), fields, None)
        if batch := batch_of(file, rows, str, options.latest(), skips):
            history.add(file, batch, unique=False)


def _by_time(source: str, options: ReadOptions) -> list[tuple[int, list[File]]]:
    """Files of one date are the parts of one dump."""
    parts: defaultdict[int, list[File]] = defaultdict(list)
    for file in find_files(source, options.encoding):
        undated = f"{file.name} has no date in its name, as graph-2024-05-01.csv has"
        if (time := _time_in(file.name)) is not None:
            parts[time].append(file)
        elif file.is_named:
            raise RippleError(undated)
        else:
            warn(f"skipped a file: {undated}")
    if len(parts) < 2:
        raise RippleError(
            f"a history needs dumps of two dates or more, and {source} has {len(parts)}"
        )
    return sorted(parts.items(), key=lambda part: part[0])


def _time_in(path: str) -> int | None:
    """The last date in a file's name or, failing that, in its folder's."""
    for name in (Path(path).name, Path(path).parent.name):
        for date in reversed(list(_DATE.finditer(name))):
            given = {key: digits for key, digits in date.groupdict().items() if digits}
            template = "{year}-{month}-{day}T{hour}:{minute}:{second}"
            with suppress(ValueError):
                return parse_time(template.format_map(_PERIOD_START | given))
    return None
