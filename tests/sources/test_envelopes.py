"""debezium-postgres.jsonl.gz is what Debezium 3.0.8 wrote for PostgreSQL 15, with made-up rows.

`edges` and `people` have REPLICA IDENTITY FULL, and `tags` has not. After the snapshot came:

    BEGIN; UPDATE people SET employer = 'Bolt', salary = -1200; INSERT INTO edges ...;
           DELETE FROM edges WHERE id = 1; COMMIT;
    BEGIN; UPDATE edges SET object = 'Cy'; INSERT INTO people VALUES (2, 'Bea'); COMMIT;
    UPDATE people SET id = 3 WHERE id = 2;
    UPDATE tags ...; DELETE FROM tags WHERE id = 2; TRUNCATE tags;
"""

import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from ripplekg.cli import main
from ripplekg.errors import RippleError
from ripplekg.sources.envelopes import entries_in
from ripplekg.sources.row_facts import RowFacts, load_mapping
from ripplekg.sources.validation import InvalidMessage
from ripplekg.times import FOREVER, parse_time

RECORDED = Path(__file__).with_name("debezium-postgres.jsonl.gz")
MAPPING = """
people = [
  ["person {id}", "is named", "{name}"], ["person {id}", "works at", "{employer}"],
  ["person {id}", "earns", "{salary}"], ["person {id}", "born on", "{born}"],
]
"public.tags" = []
"""
FACT = {"subject": "Ann", "relation": "knows", "object": "Bea"}


def convert(*arguments):
    flags = ["convert", "--max-future", "100y", *map(str, arguments)]
    return CliRunner().invoke(main, flags, catch_exceptions=False)


def changes_in(output):
    events = map(json.loads, output.splitlines())
    return [(e.get("transaction"), e["op"], e["subject"], e["object"]) for e in events]


def change(op="c", before=None, after=FACT, **source):
    source = {"table": "edges", "ts_ms": 1_600_000_000_000} | source
    return {"before": before, "after": after, "op": op, "source": source}


def entries(message, mapping=None, **columns):
    return entries_in(message, FOREVER, RowFacts(mapping or {}, columns))


def test_a_recorded_feed_with_a_mapping(write):
    result = convert(RECORDED, "--mapping", write(MAPPING, "tables.toml"))
    zoe = 'Zoë "Z" O\'Neil'
    assert changes_in(result.stdout) == [
        (None, "add", "Ann", zoe),
        *((None, "add", "person 1", value) for value in ("Ann", "Acme", "1000.50", "1990-02-03")),
        *(("734", "delete", "person 1", value) for value in ("Acme", "1000.50")),
        *(("734", "add", "person 1", value) for value in ("Bolt", "-1200.00")),
        ("734", "add", "Ann", "李"),
        ("734", "delete", "Ann", zoe),
        ("735", "delete", "Ann", "李"),
        ("735", "add", "Ann", "Cy"),
        ("735", "add", "person 2", "Bea"),
        ("736", "delete", "person 2", "Bea"),
        ("736", "add", "person 3", "Bea"),
    ]
    assert "skipped" not in result.stderr


def test_what_a_recorded_feed_does_not_say_is_named():
    report = convert(RECORDED).stderr
    assert report.count("ALTER TABLE public.tags REPLICA IDENTITY FULL") == 2
    assert "public.tags was truncated" in report
    assert "the table public.people has no subject" in report and "--mapping" in report


def test_a_faulty_line_changes_no_other_event(read):
    lines = gzip.decompress(RECORDED.read_bytes()).decode().splitlines()
    bare = [json.dumps((json.loads(line) or {}).get("payload")) for line in lines]
    options = {"mapping": {"people": [], "tags": []}, "max_future": "100y"}
    events = read("\n".join(lines), "e.jsonl", **options)
    assert len(events) == 5
    assert read("\n".join([*bare, "{oops"]), "e.jsonl", **options) == events


@pytest.mark.parametrize(
    ("message", "transaction"),
    [
        (change(gtid="3e11:23"), "3e11:23"),
        (change() | {"transaction": {"id": "25:d08"}}, "25:d08"),
        (change(), None),
    ],
)
def test_the_transactions_of_other_databases(message, transaction):
    [event] = entries(message)
    assert (event.transaction or None, event.time) == (transaction, "2020-09-13T12:26:40Z")


def test_an_update_changes_only_what_differs():
    row = {"a": 1, "b": "tagged ", "c": True, "long": "text"}
    mapping = {"edges": [("{a}", "{b}", "{c}"), ("{a}", "says", "{long}")]}
    after = row | {"c": False, "long": "__debezium_unavailable_value"}
    assert [
        (e.op, e.subject, e.relation, e.object) for e in entries(change("u", row, after), mapping)
    ] == [
        ("delete", "1", "tagged", "true"),
        ("add", "1", "tagged", "false"),
    ]
    assert entries(change("u", row, row), subject="a", relation="b", object="c") == []


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (change("x"), "r, c, u or d"),
        (change(["c"]), "r, c, u or d"),
        (change(table=["edges"]), "must be names"),
        (change("d", FACT | {"object": ""}, None), "REPLICA IDENTITY FULL"),
        (change(after="{}"), "must be a row"),
        (change(ts_ms=None), "milliseconds"),
        (change(ts_ms=10**18), "milliseconds"),
        (change(after=FACT | {"object": "x" * 1001}), "object"),
        (change(table="people"), "no column 'name'"),
        ({"schema": [1], "payload": FACT}, "does not fit its schema"),
        ({"schema": None, "payload": FACT}, "time"),
    ],
)
def test_a_bad_message_is_explained(message, cause):
    with pytest.raises(InvalidMessage, match=cause):
        entries(message, {"people": [("{name}", "is", "known")]})


@pytest.mark.parametrize("text", ["people = 1", 'people = [["{a", "r", "b"]]', "people ="])
def test_a_bad_mapping_shows_the_right_form(write, text):
    with pytest.raises(RippleError, match=r"people = \[\["):
        load_mapping(Path(write(text, "tables.toml")))


def test_connects_envelope_gives_the_event_inside(read):
    event = FACT | {"time": "2020-01-02"}
    time = {"field": "time", "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"}
    envelopes = [
        {"schema": None, "payload": event | {"id": None, "op": None}},
        {"schema": {"type": "string"}, "payload": json.dumps(event)},
        {"schema": {"fields": [time]}, "payload": FACT | {"time": 1_577_923_200_000}},
        {"schema": None, "payload": None},
    ]
    wrapped, plain = ("\n".join(map(json.dumps, some)) for some in (envelopes, [event] * 3))
    assert read(wrapped, "e.jsonl") == read(plain, "e.jsonl")


def test_json_facts_without_times_are_a_dump(facts):
    with pytest.raises(RippleError, match="--at"):
        facts(json.dumps(FACT), "e.jsonl")
    at = parse_time("2020-01-01")
    assert facts(json.dumps(FACT), "e.jsonl", at=at) == [("Ann", "knows", "Bea", "2020-01-01")]
    # Among changes, a line that lacks its time is a fault.
    lines = json.dumps(FACT) + "\n" + json.dumps(FACT | {"time": "2021-01-01"})
    assert [fact[3] for fact in facts(lines, "e.jsonl", at=at)] == ["2021-01-01"]
