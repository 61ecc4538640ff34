"""From the graph's numbers to the rows of a model's tables, by way of their names."""

from collections.abc import Callable

import numpy as np

from ripplekg.compiled.arrays import Array, with_room
from ripplekg.compiled.jit import kernel


class NameRows:
    """For each of the graph's names, the embedding rows that `rows_of` gives, worked out once."""

    def __init__(self, names: list[str], width: int, rows_of: Callable[[str], list[int]]) -> None:
        self._names, self._rows_of = names, rows_of
        self._known, self._table = np.zeros(0, bool), np.zeros(0, [("rows", "i4", (width,))])

    def __call__(self, numbers: Array) -> Array:
        """Adds a last axis, padded with 0. Negative numbers have no rows."""
        known = self._known = with_room(self._known, len(self._names))
        table = self._table = with_room(self._table, len(self._names))
        rows, unknown = _look_up(known, table, numbers.astype(np.int64).ravel())
        for number in set(unknown.tolist()):
            own = self._rows_of(self._names[number])[: rows.shape[1]]
            known[number], table["rows"][number, : len(own)] = True, own
        return self(numbers) if len(unknown) else rows.reshape(*numbers.shape, rows.shape[1])


@kernel
def _look_up(known: Array, table: Array, numbers: Array) -> tuple[Array, Array]:
    """Also returns the numbers that are not yet in the table."""
    rows = np.zeros((len(numbers), table["rows"].shape[1]), np.int64)
    unknown, count = np.empty(len(numbers), np.int64), 0
    for place, number in enumerate(numbers):
        if number >= 0 and known[number]:
            for column in range(rows.shape[1]):
                rows[place, column] = table[number]["rows"][column]
        elif number >= 0:
            unknown[count], count = number, count + 1
    return rows, unknown[:count]
