"""Sizes that keep every record within what Kafka takes by default."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

MAX_RECORD_BYTES = 990_000
RECORD_OVERHEAD = 10_000  # the key, the headers and the batch around a value

MAX_INPUT_BYTES = 4_000_000
MAX_INPUT_MESSAGES = 50_000
MAX_REJECTION_BYTES = 5_400_000  # room for any input record, whole, in Base64

# On what stands in for a record that was too large to be inflated. It holds that record's size.
OVERSIZED_HEADER = "ripplekg-oversized"


def encoded_in_parts(items: Sequence[T], encode: Callable[[Sequence[T]], bytes]) -> Iterator[bytes]:
    """Encode the items as one record or, if that is too big, as several in order."""
    return (value for _, value in in_parts(items, encode))


def in_parts(
    items: Sequence[T], encode: Callable[[Sequence[T]], bytes]
) -> Iterator[tuple[Sequence[T], bytes]]:
    """Like `encoded_in_parts`, with the items of each record."""
    value = encode(items)
    if len(value) <= MAX_RECORD_BYTES or len(items) == 1:
        yield items, value
    else:
        yield from in_parts(items[: len(items) // 2], encode)
        yield from in_parts(items[len(items) // 2 :], encode)
