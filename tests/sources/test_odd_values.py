import json

import pytest

from ripplekg.sources.options import ReadOptions
from ripplekg.sources.read import read_dataset
from ripplekg.times import parse_duration, parse_time

HEADER = "subject,relation,object,time\n"


def dated(*times):
    return HEADER + "".join(f'A,r,B,"{time}"\n' for time in times)


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        ("+1987-06-05T00:00:00Z", "1987-06-05"),
        ("+1987-00-00T00:00:00Z", "1987-01-01"),
        ("+00000001987-06-00T00:00:00Z/10", "1987-06-01"),
        ("1987-06-00", "1987-06-01"),
        ("+0987-06-05T04:03:02Z", "0987-06-05T04:03:02Z"),
        ("5 Jun 1987 10:00 -0500", "1987-06-05T15:00:00Z"),
    ],
)
def test_wikidata_times(facts, cell, time):
    assert facts(dated(cell))[0][3] == time
    assert facts(f"A\tr\tB\t{cell}\n")[0][3] == time


@pytest.mark.parametrize(
    "cell",
    ["-0333-11-05", "-0333-00-00T00:00:00Z", "5 Nov -0333", "15/11/-0333", "5 Nov 0333 BC"],
)
def test_a_date_before_the_common_era_is_refused_by_name(facts, capsys, cell):
    assert len(facts(dated("2020-01-01", cell))) == 1
    assert f"line 3: time: {cell!r} is before the common era" in capsys.readouterr().err


@pytest.mark.parametrize("cell", ["NA", "nan", "NaN", "NULL", "None", "<NA>", "#N/A", r"\N"])
def test_a_missing_value_is_no_name(facts, capsys, cell):
    rows = [f"{cell},r,B", f"A,{cell},B", f"A,r,{cell}", "Nan,r,Na"]
    table = HEADER + "".join(f"{row},2020-01-01\n" for row in rows)
    assert facts(table) == [("Nan", "r", "Na", "2020-01-01")]
    report = capsys.readouterr().err
    assert "skipped 3 rows" in report and report.count("--keep-na") == 3
    assert len(facts(table, keep_na=True)) == 4


def test_a_missing_value_is_no_id_and_no_transaction(read):
    events = read("id,txid,op," + HEADER + "NULL,NULL,I,A,r,B,2020-01-01\n" * 2, keep_na=True)
    assert [(e.op, e.transaction or None) for e in events] == [("add", None)] * 2


def test_a_year_without_its_century_is_skipped_by_name(facts, capsys):
    times = ["2019-05-01", "0019-05-02", "2019-05-03"]
    fact = {"subject": "A", "relation": "r", "object": "B"}
    lines = "\n" + "\n".join(json.dumps(fact | {"time": time}) for time in times)
    for events in (facts(dated(*times)), facts(lines, "e.jsonl")):
        assert [event[3] for event in events] == times[::2]
    assert capsys.readouterr().err.count("line 3: the year 0019") == 2


def test_another_lone_early_year_is_read_and_named(facts, capsys):
    assert len(facts(dated("2019-05-01", "2019-05-02", "0219-05-03"))) == 3
    assert "line 4: check the year 0219" in capsys.readouterr().err


def test_a_history_may_reach_far_back(facts, capsys):
    assert len(facts(dated(*(f"{year:04}-01-01" for year in range(14, 2020, 100))))) == 21
    assert len(facts(dated("0014-08-19", "0037-03-16"))) == 2
    assert len(facts(dated("0001-01-01", "2020-01-01", "2020-01-02"))) == 3
    assert "year" not in capsys.readouterr().err


def test_steps_of_any_length(facts, write, tmp_path):
    options = {"start": parse_time("2020-01-01"), "step": parse_duration("20m")}
    times = ["2020-01-01", "2020-01-01T00:20:00Z", "2020-01-01T01:00:00Z"]
    assert [event[3] for event in facts(dated(0, 1, 3), **options)] == times
    for name, stamp in {"train": 0, "valid": 20, "test": 60}.items():
        write(f"A\tr\tB\t{stamp}\n", f"steps/{name}.txt")
    dataset = read_dataset(str(tmp_path / "steps"), ReadOptions(**options))
    assert [event.time for event in dataset.events] == times
    assert dataset.splits == tuple(map(parse_time, times[1:]))


def test_a_number_may_be_an_object(facts):
    fact = {"subject": "A", "relation": "earns", "time": "2020-01-01"}
    lines = "\n".join(json.dumps(fact | {"object": value}) for value in (7, -0.5, True))
    assert [event[2] for event in facts(lines, "e.jsonl")] == ["7", "-0.5"]
