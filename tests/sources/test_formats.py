import pytest

from ripplekg.errors import RippleError
from ripplekg.sources import cameo
from ripplekg.sources.read import read_dataset

ICEWS = "Event ID|Event Date|Source Name|Event Text|CAMEO Code|Target Name|Story ID|City"


def tabbed(*lines):
    return "".join(line.replace("|", "\t") + "\n" for line in lines)


def gdelt(width, subject="FRANCE", code="042", target="PERU"):
    cells = {0: "77", 1: "20191024", 6: subject, 16: target, 26: code, 57: "v1", 60: "v2"}
    return "|".join(cells.get(place, "") for place in range(width))


def test_icews(read):
    (event,) = read(tabbed(ICEWS, "5|2018-06-01|Police (Peru)|make A visit|042|Chile|81|NA"))
    assert (event.subject, event.relation, event.object) == (
        "Police (Peru)",
        "Make a visit",
        "Chile",
    )
    assert event.meta == {"cameo_code": "042", "event_id": "5", "story_id": "81"}


def test_icews_years_and_spreadsheets_agree(read):
    clean = read(tabbed(ICEWS, "5|2017-06-21|Peru|Consult|040|Chile|81|Lima"))
    no_code = ICEWS.replace("|CAMEO Code", "")
    assert read(tabbed(no_code, "5|6/21/2017|Peru|Consult|Chile|81|Lima")) == clean
    assert read(tabbed(ICEWS, "5|2017-06-21|Peru||40|Chile|81|Lima")) == clean
    assert read(tabbed(ICEWS, "5|2017-06-21|Peru|Consult|4y|Chile|81|Lima")) == clean


def test_icews_quotes(read):
    written = ['"Open', "Middle", 'Close"', '"Al ""Bo"" Cy"', r'"Al \"Bo\" Cy"', 'Al "Bo" Cy']
    lines = [f"{n}|2018-06-01|{name}|Consult|040|Chile|81|" for n, name in enumerate(written)]
    subjects = [event.subject for event in read(tabbed(ICEWS, *lines))]
    assert subjects == written[:3] + ['Al "Bo" Cy'] * 3


def test_icews_reused_ids_are_new_events_and_repeated_rows_are_not(facts, capsys):
    row = "5|2018-06-0{}|Peru|Consult|040|Chile|81|"
    events = facts(tabbed(ICEWS, row.format(1), row.format(2), row.format(1)))
    assert [event[3] for event in events] == ["2018-06-01", "2018-06-02"]
    assert "line 4: a duplicate of" in capsys.readouterr().err


def test_gdelt_1(read, capsys):
    lines = [gdelt(57), gdelt(58, code="211"), gdelt(58, code="X"), gdelt(58, target="")]
    short, full = read(tabbed(*lines))
    assert (short.subject, short.relation, short.time) == ("FRANCE", "Make a visit", "2019-10-24")
    assert full.meta == {"cameo_code": "0211", "event_id": "77", "source_url": "v1"}
    report = capsys.readouterr().err
    assert "line 3: relation: 'X' is no CAMEO code" in report
    assert "line 4: the object is missing" in report


def test_gdelt_2(read):
    (event,) = read(tabbed(gdelt(61, subject=""), gdelt(61)))
    assert (event.object, event.meta["source_url"]) == ("PERU", "v2")


def test_polecat_pairs_its_actors(read, capsys):
    header = "Event ID|Event Date|Event Type|Actor Name|Recipient Name|Source"
    lines = ["a|2023-01-02|Aid|Peru|None|Post", "b|2023-01-02|Aid|Peru; None; Chile|Haiti|Wire"]
    events = read(tabbed(header, *lines))
    assert [(e.subject, e.relation, e.object, e.meta["source"]) for e in events] == [
        ("Peru", "AID", "Haiti", "Wire"),
        ("Chile", "AID", "Haiti", "Wire"),
    ]
    assert "line 2: the object is missing" in capsys.readouterr().err


@pytest.mark.parametrize(("in_header", "in_row"), [("|||", ""), ("", "||"), ("|", "|||")])
def test_polecat_with_tabs_at_the_ends_of_lines(read, in_header, in_row):
    header = "Event ID|Event Date|Event Type|Actor Name|Recipient Name|Version"
    row = "a|2023-01-02|AID|Peru|Haiti; Chile|1"
    clean = read(tabbed(header, row))
    assert read(tabbed(header + in_header, row + in_row)) == clean and len(clean) == 2


@pytest.mark.parametrize(
    ("header", "cell", "time"),
    [
        ("ts", "1999", "1999-01-01"),
        ("date", "788918400", "1995-01-01"),
        ("timestamp", "1704067201", "2024-01-01T00:00:01Z"),
    ],
)
def test_a_tgb_download_has_other_files_beside_its_edge_list(write, tmp_path, header, cell, time):
    write(f"{header},head,tail,relation_type\n{cell},0,Q2,3\n", "tkgl_edgelist.csv")
    write("head,tail,relation_type\nQ1,Q2,P3\n", "tkgl_static_edgelist.csv")
    write("edge_id,type\n042,3\n", "tkgl_edgemapping.csv")
    write(b"\x80\x04", "tkgl_val_ns.pkl")
    [event] = read_dataset(str(tmp_path)).events
    assert (event.subject, event.relation, event.object, event.time) == ("0", "3", "Q2", time)


def test_quadruples_need_names(facts):
    assert facts(tabbed("A, B|r|C_c|2014-05-13")) == [("A, B", "r", "C_c", "2014-05-13")]
    with pytest.raises(RippleError, match="no header"):
        facts(tabbed("1|2|3|2014"))


def test_no_two_cameo_types_are_confused():
    assert len(cameo.CODES) > 250
    for name, code in cameo.CODES.items():
        assert cameo.by_code(code) == cameo.by_name(name.upper()) == name


def test_acled(read, capsys):
    header = "event_id_cnty|event_date|event_type|sub_event_type|actor1|actor2|source|timestamp"
    battle = "ALD1|04 March 2025|Battles|Armed clash|Army|Front|Wire|1741600000"
    table = tabbed(header, battle, "ALD2|05 March 2025|Protests|Peaceful protest|Crowd||Wire|1")
    (event,) = read(table)
    assert (event.subject, event.relation, event.object) == ("Army", "Battles", "Front")
    assert (event.time, event.meta["source"]) == ("2025-03-04", "Wire")
    assert "line 3: the object is missing" in capsys.readouterr().err
    assert read(table, columns={"relation": "sub_event_type"})[0].relation == "Armed clash"
    named = {"subject": "actor1", "relation": "event_type", "object": "actor2"}
    assert read(table, columns=named | {"time": "event_date"}) == [event]


def test_ucdp_ged(read, capsys):
    header = "id|year|type_of_violence|side_a|side_b|date_start|date_end|best"
    row = "{0}1|2017|{0}|Front|Civilians|2017-07-30 00:00:00.000|2017-07-31 00:00:00.000|6"
    (event,) = read(tabbed(header, row.format(3), row.format(7)))
    assert (event.id, event.relation, event.time) == ("31", "One-sided violence", "2017-07-30")
    assert "line 3: relation: '7' is no 1, 2 or 3" in capsys.readouterr().err
    for cell in ("3.0", "3E+00", "one-sided violence"):
        assert read(tabbed(header, row.format(cell)))[0].relation == event.relation


def test_a_gdelt_mentions_file_is_refused_by_name(read):
    row = "77|20191024143000|20191024143000|1|example.org|https://example.org/a|1|5|-1|9|1|50|99|0.5||"
    with pytest.raises(RippleError, match="GDELT mentions file"):
        read(tabbed(row, row))
