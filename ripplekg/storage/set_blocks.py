"""Update sets as a store keeps them: compressed, a block of neighbours to a row.

Sets are most of a store's bytes, and much alike. DuckDB would compress them only at a checkpoint,
after copying each several times and writing it to its log in full.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
import pyarrow as pa

BLOCK_BYTES = 40_000  # before compression; larger ones make checkpoints and scans heavy

_codec = pa.Codec("zstd", 1)


class SetBlock(NamedTuple):
    """A row of `update_sets`. Blocks may overlap, since sets need not come in the log's order."""

    first_seq: int
    last_seq: int
    seqs: list[int]
    size: int
    bodies: bytes  # Zstandard, of `size` bytes of MessagePack: each set's JSON, as it was sent


def blocks_of(sets: Mapping[int, bytes]) -> Iterator[SetBlock]:
    ordered = sorted(sets)
    start = filled = 0
    for end, seq in enumerate(ordered, 1):
        filled += len(sets[seq])
        if filled >= BLOCK_BYTES or end == len(ordered):
            seqs = ordered[start:end]
            plain = msgspec.msgpack.encode([sets[one] for one in seqs])
            yield SetBlock(seqs[0], seq, seqs, len(plain), _codec.compress(plain, asbytes=True))
            start, filled = end, 0


def sets_in(rows: Iterable[tuple[int, int, list[int], int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Each set of these blocks, with its seq."""
    for _, _, seqs, size, bodies in rows:
        yield from zip(seqs, msgspec.msgpack.decode(_codec.decompress(bodies, size)), strict=True)
