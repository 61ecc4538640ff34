import random

import pytest

from ripplekg.sources import rows
from ripplekg.times import DAY, format_time, now, parse_time

HEADER = "subject,relation,object,valid_from,valid_to\n"


@pytest.fixture
def changes(read):
    return lambda *arguments, **options: [
        (e.op, e.object, e.time) for e in read(*arguments, **options)
    ]


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        ("Valid From,Valid To", {}),
        ("start_date,end_date", {}),
        ("time,valid_to", {}),
        ("valid_from,valid_to", {"time": "valid_from"}),
        ("hired,left", {"valid_from": "hired", "valid_to": "left"}),
    ],
)
def test_an_interval_is_an_add_and_a_delete(changes, names, columns):
    table = f"subject,relation,object,{names}\nA,r,B,01/02/2020,13/02/2020\nA,r,C,03/02/2020\n"
    assert changes(table, columns=columns) == [
        ("add", "B", "2020-02-01"),
        ("add", "C", "2020-02-03"),
        ("delete", "B", "2020-02-13"),
    ]


def test_the_graph_on_each_day_is_that_of_the_intervals(changes, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_BYTES", 500)
    monkeypatch.setattr(rows, "MAX_LINES_IN_ROW", 5)
    chance = random.Random(0)
    starts = [(f"B{chance.randrange(8)}", chance.randrange(30)) for _ in range(60)]
    spans = [(name, start, start + chance.randrange(6)) for name, start in starts]
    lines = (f"A,r,{name},{start},{end}\n" for name, start, end in spans)
    events = changes(HEADER + "".join(lines), start=0)
    for day in range(36):
        last = {name: op for op, name, time in events if parse_time(time) <= day * DAY}
        live = {name for name, op in last.items() if op == "add"}
        assert live == {name for name, start, end in spans if start <= day < end}


@pytest.mark.parametrize("end", ["", "NULL", "9999-12-31", "31/12/9999", "infinity", "soon"])
def test_a_fact_that_has_not_ended_stays(changes, capsys, end):
    end = end.replace("soon", format_time(now() + 2 * DAY))
    assert changes(f"{HEADER}A,r,B,2020-01-01,{end}\n") == [("add", "B", "2020-01-01")]
    assert "skipped" not in capsys.readouterr().err


def test_an_add_keeps_its_id_when_the_fact_ends(read):
    ended = read(HEADER + "A,r,B,2020-01-01,2021-01-01\n")
    assert ended[:1] == read(HEADER + "A,r,B,2020-01-01,\n")
    named = read("id,txid," + HEADER + "e1,t1,A,r,B,2020-01-01,2021-01-01\n")
    assert [(e.id, e.transaction or None) for e in named] == [("e1", "t1"), ("e1:end", None)]


def test_ids_that_were_given_with_columns_stay(read):
    first, _ = read(HEADER + "A,r,B,2020-01-01,2021-01-01\n", columns={"time": "valid_from"})
    assert first.id == "43b68ac941f948d10175-1"  # as release 0.1 gave it


def test_bad_intervals_are_named_and_a_missing_start_is_at(changes, capsys):
    table = HEADER + "A,r,B,2020-01-01,never\nA,r,C,2020-01-02,2020-01-01\nA,r,D,,2020-01-01\n"
    events = changes(table, at=parse_time("2019-01-01"))
    assert events == [("add", "D", "2019-01-01"), ("delete", "D", "2020-01-01")]
    report = capsys.readouterr().err
    assert "line 2: valid_to: 'never'" in report and "line 3: 2020-01-02 to 2020-01-01" in report
