"""The format version of messages. It travels as a Kafka header, so the JSON stays as it is."""

from collections.abc import Mapping

from ripplekg.messages import MESSAGE_FORMAT

FORMAT_HEADER = "ripplekg-format"
STAMP = (FORMAT_HEADER, str(MESSAGE_FORMAT).encode())


def format_of(headers: Mapping[str, bytes | None]) -> int | None:
    """A record's format version: 1 if there is no header, and None if it holds no version."""
    text = headers.get(FORMAT_HEADER, b"1") or b""
    return int(text) or None if text.isdigit() and len(text) < 4 else None


def newer_format(headers: Mapping[str, bytes | None]) -> str | None:
    """What to say of a record that only a later release can read. It is never guessed at."""
    if (found := format_of(headers) or 0) > MESSAGE_FORMAT:
        return f"has format {found}, and this release reads up to {MESSAGE_FORMAT}"
    return None
