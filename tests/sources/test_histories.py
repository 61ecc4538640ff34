import json

import pytest
from click.testing import CliRunner

from ripplekg.cli import main
from ripplekg.errors import RippleError
from ripplekg.times import parse_time

DUMP = "subject,predicate,object\nAnn,works at,Acme\nBea,works at,Acme\n"
CHANGES = (
    "txid,ts,op,subject,predicate,object\n"
    "t2,2023-01-02,add,Cy,works at,Bolt\n"
    "t1,2023-01-01,delete,Ann,works at,Acme\n"
    "t1,2023-01-01,add,Ann,works at,Bolt\n"
)
AT = parse_time("2023-01-01")


def convert(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)], catch_exceptions=False)


def changes_in(text):
    events = map(json.loads, text.splitlines())
    return [(e["op"], e["subject"], e["time"], e.get("transaction")) for e in events]


@pytest.mark.parametrize("header", ["transaction", "TxId", "COMMIT"])
def test_a_column_gives_the_transaction(read, header):
    events = read(CHANGES.replace("txid", header) + ",2023-01-03,add,Di,works at,Bolt\n")
    assert [(e.op, e.transaction or None) for e in events] == [
        ("delete", "t1"),
        ("add", "t1"),
        ("add", "t2"),
        ("add", None),
    ]


def test_a_transaction_column_leaves_ids_and_meta_as_any_other_column_does(read):
    plain = read(CHANGES.replace("txid", "batch"))
    named = read(CHANGES.replace("txid", "batch"), columns={"transaction": "Batch"})
    assert [e.transaction for e in named] == ["t1", "t1", "t2"]
    assert [(e.id, e.meta) for e in named] == [(e.id, e.meta) for e in plain]
    assert read(CHANGES)[0].id == "ab7145f9e9e84fa5bb9f-1"  # as release 0.1 gave it


def test_json_lines_keep_transactions_and_tell_them_apart(read):
    fact = {"subject": "A", "relation": "r", "object": "B", "time": "2023-01-01"}
    lines = [json.dumps(fact | {"transaction": name}) for name in ('t"1', 7, "")]
    events = read("\n".join(lines), "e.jsonl")
    assert [e.transaction or None for e in events] == ['t"1', "7", None]
    assert read(lines[1], "e.jsonl") == events[1:2]


def test_a_dump_comes_before_the_changes_of_its_time(write, tmp_path):
    dump, changes = write(DUMP, "in/dump.csv"), write(CHANGES, "in/changes.csv")
    both = convert(changes, dump, "--at", "2023-01-01").stdout
    assert changes_in(both) == [
        ("add", "Ann", "2023-01-01", None),
        ("add", "Bea", "2023-01-01", None),
        ("delete", "Ann", "2023-01-01", "t1"),
        ("add", "Ann", "2023-01-01", "t1"),
        ("add", "Cy", "2023-01-02", "t2"),
    ]
    for sources in ([tmp_path / "in"], [tmp_path / "in/*.csv"], [dump, tmp_path / "in"]):
        assert convert(*sources, "--at", "2023-01-01").stdout == both
    apart = convert(dump, "--at", "2023-01-01").stdout + convert(changes).stdout
    assert convert(write(apart, "all.jsonl")).stdout == both


def test_a_dump_asks_for_its_time(write, tmp_path):
    dump, changes = write(DUMP, "dump.csv"), write(CHANGES, "changes.csv")
    for sources in ([dump], [changes, dump]):
        result = convert(*sources)
        assert (result.exit_code, result.stdout) == (1, "")
        assert "dump.csv has no times" in result.stderr and "--at" in result.stderr
    assert "--at" in convert(tmp_path).stderr


def test_columns_named_for_the_changes_need_not_be_in_the_dump(write):
    changes = write(CHANGES.replace("txid,ts", "batch,when"), "changes.csv")
    flags = ["--at", "2023-01-01", "--columns", "time=when,transaction=batch"]
    assert len(changes_in(convert(write(DUMP), changes, *flags).stdout)) == 5
    flags[-1] = "time=wen"
    assert "has no header" in convert(write(DUMP), changes, *flags).stderr


def test_a_dump_has_no_transactions(read):
    (event,) = read("subject,relation,object,commit\nA,r,B,c1\n", at=AT)
    assert not event.transaction


def test_triples_need_no_header_but_a_strange_one_is_no_fact(facts):
    triples = "Ann\tknows\tBea\nAnn\tlikes\tCy\nCy\tknows\tBea\n"
    assert facts(triples, at=AT)[0] == ("Ann", "knows", "Bea", "2023-01-01")
    with pytest.raises(RippleError, match="--columns"):
        facts("Who\tWhat\tWhom\n" + triples, at=AT)
