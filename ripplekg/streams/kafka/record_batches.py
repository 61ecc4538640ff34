"""Makes fetched batches of records safe for the client to read.

The client inflates a whole batch at once, and fails on a header's name that is not UTF-8. Such a
batch is inflated here, a piece at a time, and its next records are handed on as a small, plain one.
"""

import io
import struct
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c, decode_varint, encode_varint

from ripplekg.streams.kafka.limits import MAX_INPUT_BYTES, OVERSIZED_HEADER

_BUDGET = 8_000_000  # inflated bytes from one fetch of one partition
_LARGEST_RECORD = MAX_INPUT_BYTES + 1_000_000  # with its key and headers
_KEPT_BYTES = 10_000  # of a larger one
_BYTES_TO_HOLD_ONE = 200
_PIECE = 2**18

_HEADER = struct.Struct(">qiibIhiqqqhii")
_LENGTH_END, _CHECKSUM_END = 12, 21  # in the header
_CODEC_BITS = 0b111
_STREAMED_CODECS = {1: "gzip", 3: "lz4", 4: "zstd"}  # and 2 is Snappy
_JAVA_SNAPPY = b"\x82SNAPPY\0"
_SNAPPY_WINDOW = 2**22  # its encoders look back 64 KiB at most


class _Header(NamedTuple):
    """The start of a batch, in version 2 of Kafka's format."""

    base_offset: int
    length: int
    leader_epoch: int
    version: int
    checksum: int
    attributes: int
    last_offset_delta: int
    first_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    records: int


def has_compression(batches: bytes) -> bool:
    return any(_codec_of(header) for _, header, _ in _batches_in(batches))


def readable(batches: bytes, offset: int) -> bytes:
    """As much of a fetch from this offset as fits in memory, and always its first record.

    A record that is too large keeps its place, time and first bytes, and gets OVERSIZED_HEADER.
    """
    room = _BUDGET
    for start, header, batch in _batches_in(batches):
        if header.version != 2:
            continue
        for piece in _inflated(header, batch) if _codec_of(header) else ():
            if (room := room - len(piece)) < 0:
                break
        if room < 0 or _has_bad_name(batch):
            if calc_crc32c(batch[_CHECKSUM_END:]) != header.checksum:
                return batches  # the client will say so, and will not read it
            return batches[:start] or _next_records(header, batch, offset)
    return batches


def _has_bad_name(batch: memoryview) -> bool:
    try:
        deque(MemoryRecords(bytes(batch)).next_batch(), maxlen=0)
    except UnicodeDecodeError:
        return True
    return False


def _batches_in(batches: bytes) -> Iterator[tuple[int, _Header, memoryview]]:
    """Each whole batch, with where it starts. A fetch may end in the middle of one."""
    start, view = 0, memoryview(batches)
    while start + _HEADER.size <= len(batches):
        header = _Header(*_HEADER.unpack_from(batches, start))
        end = start + _LENGTH_END + header.length
        if not start < end <= len(batches):
            return
        yield start, header, view[start:end]
        start = end


def _codec_of(header: _Header) -> int:
    return header.attributes & _CODEC_BITS if header.version == 2 else 0


def _next_records(header: _Header, batch: memoryview, offset: int) -> bytes:
    stream = _Stream(_inflated(header, batch))
    kept, count, last = bytearray(), 0, header.last_offset_delta
    for _ in range(header.records):
        length = stream.varint()
        record = stream.read(length if length <= _LARGEST_RECORD else _KEPT_BYTES)
        stream.skip(length - len(record))
        _, place = decode_varint(record, 1)  # the attributes, then the time
        delta, place = decode_varint(record, place)
        if header.base_offset + delta < offset:
            continue
        if length > _LARGEST_RECORD:
            record = _stand_in(record, place, length)
        _mend_header_names(record, place)
        kept += _with_length(record)
        count += 1
        if len(kept) + count * _BYTES_TO_HOLD_ONE > _BUDGET:
            last = delta  # so that the next fetch asks for the rest
            break
    header = header._replace(
        length=_HEADER.size - _LENGTH_END + len(kept),
        attributes=header.attributes & ~_CODEC_BITS,
        last_offset_delta=last,
        records=count,
    )
    checked = _HEADER.pack(*header)[_CHECKSUM_END:] + kept
    return _HEADER.pack(*header._replace(checksum=calc_crc32c(checked)))[:_CHECKSUM_END] + checked


def _mend_header_names(record: bytearray, key_place: int) -> None:
    """Put `?` for each byte that is not UTF-8."""

    def field(place: int) -> slice:
        length, start = decode_varint(record, place)
        return slice(start, start + max(length, 0))

    count, place = decode_varint(record, field(field(key_place).stop).stop)
    for _ in range(count):
        name = field(place)
        record[name] = record[name].decode(errors="surrogateescape").encode(errors="replace")
        place = field(name.stop).stop


def _stand_in(start: bytearray, key_place: int, length: int) -> bytearray:
    """A small record in place of the one that starts so."""
    key_length, place = decode_varint(start, key_place)
    value = b""
    if (place := place + max(key_length, 0)) + 5 <= len(start):
        value_length, place = decode_varint(start, place)
        value = bytes(start[place : place + max(value_length, 0)])
    header = _with_length(OVERSIZED_HEADER.encode()) + _with_length(str(length).encode())
    return start[:key_place] + _varint(-1) + _with_length(value) + _varint(1) + header


def _with_length(content: bytes | bytearray) -> bytes:
    return _varint(len(content)) + content


def _varint(number: int) -> bytes:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)


class _Stream:
    """Reads across pieces, and holds no more of them than it must."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._held = pieces, bytearray()

    def varint(self) -> int:
        self._hold(5)
        number, size = decode_varint(self._held, 0)
        del self._held[:size]
        return int(number)

    def read(self, size: int) -> bytearray:
        self._hold(size)
        content = self._held[:size]
        del self._held[:size]
        return content

    def skip(self, size: int) -> None:
        while size > 0 and (content := self.read(min(size, _PIECE))):
            size -= len(content)

    def _hold(self, size: int) -> None:
        while len(self._held) < size and (piece := next(self._pieces, None)) is not None:
            self._held += piece


def _inflated(header: _Header, batch: memoryview) -> Iterator[bytes]:
    packed = batch[_HEADER.size :]
    if not _codec_of(header):
        yield bytes(packed)
    elif codec := _STREAMED_CODECS.get(_codec_of(header)):
        with pa.CompressedInputStream(pa.BufferReader(packed), codec) as stream:
            while piece := stream.read(_PIECE):
                yield piece
    elif packed[: len(_JAVA_SNAPPY)] == _JAVA_SNAPPY:
        blocks = io.BytesIO(packed[len(_JAVA_SNAPPY) + 8 :])
        while size := blocks.read(4):
            yield from _snappy_block(blocks.read(int.from_bytes(size)))
    else:
        yield from _snappy_block(bytes(packed))


def _snappy_block(block: bytes) -> Iterator[bytes]:
    """librdkafka makes a whole batch one block, and no library inflates a block in pieces."""
    read = io.BytesIO(block).read
    size = shift = 0
    while (byte := read(1)[0]) & 0x80:
        size, shift = size | (byte & 0x7F) << shift, shift + 7
    size |= byte << shift
    if size <= _BUDGET:
        yield pa.decompress(block, size, "snappy", asbytes=True)
    else:
        yield from _snappy_pieces(read)


def _snappy_pieces(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Each element of the format is new bytes, or a copy of earlier ones."""
    window = bytearray()
    while tag := read(1):
        length, kind = divmod(tag[0], 4)
        if kind == 0:
            if length >= 60:
                length = int.from_bytes(read(length - 59), "little")
            window += read(length + 1)
        else:
            back = int.from_bytes(read(4 if kind == 3 else kind), "little")
            if kind == 1:
                back, length = back | length >> 3 << 8, (length & 7) + 3
            start = len(window) - back
            window += (window[start : start + length + 1] * (length // back + 1))[: length + 1]
        if len(window) > _SNAPPY_WINDOW + _PIECE:
            yield bytes(window[:_PIECE])
            del window[:_PIECE]
    yield bytes(window)
