import csv
import io
import unicodedata
from datetime import date

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ripplekg.errors import RippleError
from ripplekg.messages import Event
from ripplekg.sources import rows

HEADER = "subject,relation,object,time\n"
CLEAN = (
    "subject,relation,object,time,Story ID\n"
    "Perú,owns,Acme,2014-10-19,7\n"
    "Chile,is part of,Andes,2014-10-03,\n"
    "Chile,is part of,Pacific,2014-10-20,9\n"
)


def test_a_clean_file(read):
    first, second, third = read(CLEAN)
    assert second == Event(
        id=second.id,
        subject="Perú",
        relation="owns",
        object="Acme",
        time="2014-10-19",
        meta={"story_id": "7"},
    )
    assert (first.object, first.meta, third.object) == ("Andes", msgspec.UNSET, "Pacific")


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "spaces": CLEAN.replace(",", " , "),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "header case": CLEAN.replace("subject", "SUBJECT").replace("Story ID", "story_id"),
    "other headers": CLEAN.replace("relation", "Predicate").replace("time", "Date"),
    "relation case": CLEAN.replace("is part of,Pacific", "Is  Part of,Pacific"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Facts, as of May\nsep=,\n\n" + CLEAN,
    "empty last column": CLEAN.replace("\n", ",\n"),
    "short row": CLEAN.replace("03,", "03"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "reversed": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("variant", SAVED)
def test_a_file_as_people_save_it_gives_the_same_events_and_ids(read, variant):
    assert read(SAVED[variant]) == read(CLEAN)


def test_another_encoding_is_asked_for(read):
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(RippleError, match="--encoding"):
            read(CLEAN.encode(encoding))
        assert read(CLEAN.encode(encoding), encoding=encoding) == read(CLEAN)


def test_parquet_gives_the_events_of_its_csv(read):
    columns = {
        "subject": pa.array(["Perú", "Chile", "Chile"]).dictionary_encode(),
        "relation": ["owns", "is part of", "is part of"],
        "object": ["Acme", "Andes", "Pacific"],
        "time": [date(2014, 10, day) for day in (19, 3, 20)],
        "Story ID": [7, None, 9],
    }
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    assert read(buffer.getvalue(), "events.parquet") == read(CLEAN)
    with pytest.raises(RippleError, match="as Parquet"):
        read(buffer.getvalue()[:50], "events.parquet")


def test_id_op_and_text_are_fields(read):
    (event,) = read("id,op,text," + HEADER + "e1,Delete,It ended,A_a,r,B,2014-01-01\n")
    assert (event.id, event.op, event.text, event.subject) == ("e1", "delete", "It ended", "A_a")


def test_columns_map_other_headers(facts):
    table = "Who,Whom,What,When\nA,B,r,2014-01-01\n"
    with pytest.raises(RippleError, match=r"Who, Whom, What, When.*--columns"):
        facts(table)  # not a title above quadruples, which would swap two columns
    columns = {"subject": "who", "relation": "What", "object": "Whom", "time": "When"}
    assert facts(table, columns=columns) == [("A", "r", "B", "2014-01-01")]


@pytest.mark.parametrize(
    ("header", "message"),
    [("date,timestamp", "--columns time=date"), ("time,Time", "more than one column")],
)
def test_rival_columns_are_refused(read, header, message):
    with pytest.raises(RippleError, match=message):
        read(f"subject,relation,object,{header}\nA,r,B,2014-01-01,2015-01-01\n")


def test_each_bad_row_is_reported_with_its_line(facts, capsys):
    bad = ["A,,B,2014-01-01", "A,r,B,soon", "A,r", "A,r,B,2014-01-01,extra", "A,r,B,2999-01-01"]
    table = HEADER + '"two\nlines",r,B,2014-01-01\n' + "\n".join(bad)
    assert facts(table) == [("two\nlines", "r", "B", "2014-01-01")]
    report = capsys.readouterr().err
    assert "skipped 5 rows, and read 1" in report
    for reason in ("4: the relation is missing", "5: time: 'soon'", "6: 2 cells", "7: 5 cells"):
        assert f"events.csv line {reason}" in report
    assert "line 8: time: 2999-01-01 lies too far" in report


def test_meta_counts_towards_the_size_limit(read, capsys):
    long = "A,r,B,2014-01-01," + "x" * 300_000
    small = "subject,relation,object,time,note\nA,r,C,2014-01-01,n\nA,r,D,2014-01-01,\n"
    assert read(small + long) == read(small)
    assert "line 4" in capsys.readouterr().err


def test_stray_quotes_swallow_no_rows(read):
    names = ['"Open', "Middle", 'Close"', '"Weird" Al', '"Last']
    events = read(HEADER + "".join(f"{name},r,B,2014-01-01\n" for name in names))
    assert [event.subject for event in events] == names


NAMES = st.text("aé\"',;\t\n\\=<\0{ ", min_size=1, max_size=6).filter(lambda s: s == s.strip())


@settings(
    max_examples=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(NAMES, NAMES, NAMES), min_size=1, max_size=25), st.sampled_from(",;\t"))
@pytest.mark.slow
def test_any_text_survives_also_across_batches(read, monkeypatch, cells, delimiter):
    monkeypatch.setattr(rows, "BATCH_BYTES", 30)
    monkeypatch.setattr(rows, "MAX_LINES_IN_ROW", 20)
    text = io.StringIO()
    table = [[subject, "r", target, "2014-01-01", note] for subject, target, note in cells]
    csv.writer(text, delimiter=delimiter).writerows([[*HEADER.strip().split(","), "note"], *table])
    events = read(text.getvalue())
    assert [(e.subject, e.object, e.meta["note"]) for e in events] == cells
    # The same events as JSON get the same ids.
    unnamed = [msgspec.structs.replace(event, id="") for event in events]
    assert read(msgspec.json.encode(unnamed), "events.jsonl") == events
