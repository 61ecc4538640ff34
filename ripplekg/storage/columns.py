"""Columns that wait for a commit, as the Arrow table that DuckDB reads."""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ripplekg.storage.tables import columns_of

Column = Sequence[Any] | NDArray[Any]
Columns = Sequence[Column]


_ARROW_TYPES = {
    "BIGINT": pa.int64(),
    "UBIGINT": pa.uint64(),
    "TINYINT": pa.int8(),
    "BOOLEAN": pa.bool_(),
    "TEXT": pa.large_string(),
    "BLOB": pa.large_binary(),
    "BIGINT[]": pa.list_(pa.int64()),
}


def table_from(table: str, parts: list[Columns]) -> pa.Table:
    columns = {}
    kinds = columns_of(table).items()
    for (name, kind), pieces in zip(kinds, zip(*parts, strict=True), strict=True):
        chunks = []
        for form, group in groupby(pieces, type):
            alike = list(group)
            if issubclass(form, pa.Array):
                chunks += alike
            else:
                values = np.concatenate(alike) if form is np.ndarray else list(chain(*alike))
                chunks.append(pa.array(values, _ARROW_TYPES[kind]))
        columns[name] = pa.chunked_array(chunks)
    return pa.table(columns)
