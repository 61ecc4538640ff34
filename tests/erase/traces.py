"""Searches for a name in files and topics: in their bytes, and in what those decompress to."""

import base64
import json

import pyarrow.parquet

from ripplekg.storage.long_values import rows_of
from ripplekg.storage.questions.reading import attached
from ripplekg.storage.set_blocks import sets_in
from ripplekg.storage.tables import TABLES
from ripplekg.streams.kafka.topics import TOPICS


def contents_of(path):
    yield path.read_bytes()
    if path.suffix == ".parquet":
        yield repr(pyarrow.parquet.read_table(path).to_pylist()).encode()
    if path.suffix == ".duckdb":
        with attached([path]) as db:
            for table in TABLES:
                for rows in rows_of(db.cursor(), db.cursor(), table):
                    yield repr(list(sets_in(rows)) if table == "update_sets" else rows).encode()


def files_with(word, home):
    files = (path for path in home.rglob("*") if path.is_file())
    found = (path for path in files if any(word in one.lower() for one in contents_of(path)))
    return {path.relative_to(home).as_posix() for path in found}


def topics_with(word, site):
    def contents(topic):
        for record in site.records(topic):
            yield (record.key or b"") + record.value
            if topic == "rejected":
                yield base64.b64decode(json.loads(record.value)["original"])

    return {topic for topic in TOPICS if any(word in one.lower() for one in contents(topic))}
