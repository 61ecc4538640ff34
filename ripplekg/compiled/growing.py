"""Arrays that grow at their end, and whose older rows can stay on disk."""

import mmap
import tempfile
import weakref
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from ripplekg.compiled.arrays import Array, with_room
from ripplekg.errors import RippleError

_STEP = 2**20  # bytes


class Growing:
    """An array that grows at its end, in memory or on disk.

    Given a `store`, an array of more than a megabyte is kept in an unnamed file beside it. The file
    is mapped anew at each step, which lets go of the pages that have been touched.
    """

    def __init__(self, kind: DTypeLike, store: Path | None = None) -> None:
        self.array: Array = np.zeros(16, kind)
        self._store = store
        self._file: IO[bytes] | None = None

    def __getstate__(self) -> dict[str, object]:
        """A copy is in memory."""
        return {"array": self.array, "_store": None, "_file": None}

    def with_room(self, size: int) -> Array:
        needed = size * self.array.itemsize
        if self._store is None or needed <= _STEP:
            self.array = with_room(self.array, size)
        elif size > len(self.array):
            try:
                self.array = self._mapped(self._store.parent, size + _STEP // self.array.itemsize)
            except OSError as error:
                raise RippleError(f"cannot write to the store {self._store}: {error}") from None
        return self.array

    def _mapped(self, folder: Path, size: int) -> Array:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.write(self.array.tobytes())
        # Zeros are really written, since a full disk under a mapping would kill the process.
        self._file.write(bytes(size * self.array.itemsize - self._file.tell()))
        self._file.flush()
        return np.frombuffer(mmap.mmap(self._file.fileno(), 0), self.array.dtype)
