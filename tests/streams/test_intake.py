"""The decoder of input records, without a broker."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ripplekg.messages import LogRecord, Rejection, encoder
from ripplekg.streams.kafka.intake import BACKFILL_HEADER, Input, ParsedRecords, encode_rejection
from ripplekg.times import DAY, parse_time
from tests.streams.harness import event

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)
fields = st.sampled_from(["id", "op", "subject", "time", "text", "meta", "event_id", "updates"])
messages = values | st.dictionaries(fields, values, max_size=2).map(lambda some: event() | some)


def decoded(value, headers=None):
    batch = ParsedRecords(max_future=DAY)
    batch.add(Input("in", 3, 7, parse_time("2020-01-01"), headers or {}, value))
    return batch


@seeded
@given(st.lists(messages, max_size=4))
def test_each_message_is_accepted_or_rejected_and_the_log_keeps_it_as_it_is(array):
    batch = decoded(json.dumps(array).encode())
    places = [one.place for one in batch.accepted] + [one.index for one in batch.rejections]
    assert sorted(places) == list(range(len(array)))
    for rejection in batch.rejections:
        assert msgspec.json.decode(encode_rejection(rejection, 10**6), type=Rejection) == rejection
    record = encoder.encode(LogRecord.of(one.entry for one in batch.accepted))
    assert encoder.encode(msgspec.json.decode(record, type=LogRecord)) == record


@seeded
@given(st.integers(0, 200), st.integers(0, 3), st.binary(max_size=3))
def test_damaged_bytes_never_raise(place, cut, inserted):
    whole = json.dumps([event("a", meta={"k": [1]}), event()]).encode()
    batch = decoded(whole[:place] + inserted + whole[place + cut :])
    assert len(batch) >= 1
    assert all(encode_rejection(one, 10**6) for one in batch.rejections)


@pytest.mark.parametrize(
    "bad",
    [
        json.dumps(event(subject="\ud83d")).encode(),
        json.dumps(event(meta={"\udc00": '"],[{'})).encode(),
        json.dumps(event(meta={"x": [float("nan"), float("-inf")]})).encode(),
        json.dumps(event(meta={"x": 1})).encode().replace(b"1}", b"1e999}"),
        b'{"subject": "\xff"}',
        b'{"subject": "a\nb", "escape": "\\q",}',
        b"[" * 100_000 + b"]" * 100_000,
        b"undefined",
        b"",
    ],
    ids=lambda bad: repr(bad[-16:]),
)
def test_one_bad_element_rejects_only_itself(bad):
    good = json.dumps(event(text='a \\", ] } [ {')).encode()
    batch = decoded(b"[%s , %s,\n%s] " % (good, bad, good))
    assert [(one.place, bytes(one.raw)) for one in batch.accepted] == [(0, good), (2, good)]
    assert [(one.index, one.original) for one in batch.rejections] == [(1, bad)]


@pytest.mark.parametrize("end", [b"", b', {"subject": "cut ]', b"}", b"] and more", b"]]"])
def test_an_array_whose_end_cannot_be_told_is_rejected_whole(end):
    batch = decoded(value := b"[" + json.dumps(event()).encode() + end)
    assert not batch.accepted and [one.original for one in batch.rejections] == [value]


@pytest.mark.parametrize(
    ("given", "kept"), [(7, "7"), ("t", "t"), ("", msgspec.UNSET), (None, msgspec.UNSET)]
)
def test_a_transaction_has_one_spelling(given, kept):
    [accepted] = decoded(json.dumps(event(transaction=given)).encode()).accepted
    assert accepted.entry.transaction == kept


def test_a_byte_order_mark_and_blank_lines_do_no_harm():
    assert len(decoded(b"\xef\xbb\xbf\r\n" + json.dumps([event()]).encode()).accepted) == 1


@pytest.mark.parametrize(
    ("value", "headers", "words"),
    [
        (b" " * 4_000_001, None, "limit is 4,000,000"),
        (json.dumps([1] * 50_001).encode(), None, "limit is 50,000"),
        (json.dumps(event()).encode(), {BACKFILL_HEADER: b"yes"}, "true or false"),
    ],
    ids=["bytes", "messages", "header"],
)
def test_a_record_is_refused_as_a_whole(value, headers, words):
    batch = decoded(value, headers)
    assert len(batch) == 1 and words in batch.rejections[0].reason


def test_a_rejection_is_cut_to_fit_and_says_so():
    [rejection] = decoded(b"x" * 3_000_000).rejections
    value = encode_rejection(rejection, 990_000)
    cut = msgspec.json.decode(value, type=Rejection)
    assert 989_000 < len(value) <= 990_000
    assert f"first {len(cut.original):,} of 3,000,000 bytes" in cut.reason
