"""Parquet files, read as the text that a CSV file of them would hold."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ripplekg.errors import RippleError
from ripplekg.sources.batches import rows_in_batch
from ripplekg.sources.delimited import no_header
from ripplekg.sources.files import File
from ripplekg.sources.layouts import layout_of_events
from ripplekg.sources.tables import Chunk, Table


def parquet_table(file: File, columns: Mapping[str, str]) -> Table:
    with _opened(file) as parquet:
        header = parquet.schema_arrow.names
    layout = layout_of_events(file.name, header, columns)
    if layout is None:
        raise no_header(file.name, header, columns)
    return Table(file.name, layout, lambda _: _chunks(file))


def _chunks(file: File) -> Iterator[Chunk]:
    start = 1
    with _opened(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        for batch in parquet.iter_batches(rows_in_batch(parquet.metadata.num_rows, size)):
            yield np.arange(start, start + len(batch)), dict(enumerate(map(_texts, batch.columns)))
            start += len(batch)


def _texts(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        column = pa.array([msgspec.json.encode(v) if v else b"" for v in column.to_pylist()])
    return column.cast(pa.string())


@contextmanager
def _opened(file: File) -> Iterator[pq.ParquetFile]:
    with file.open() as stream:
        try:
            yield pq.ParquetFile(stream)
        except (pa.ArrowException, OSError) as error:
            raise RippleError(f"cannot read {file.name} as Parquet: {error}") from None
