import gzip

import pytest

from ripplekg.errors import RippleError
from ripplekg.messages import encoder
from ripplekg.sources import rdf
from ripplekg.times import parse_time

AT = parse_time("2020-01-01")
EX = "http://example.org/"
TURTLE = r"""
@prefix : <http://example.org/> .
:Ann :worksAt <http://example.org/Acme_Inc.> ; :name "Ann \"A\" \\ . Zoë"@nb, "李 ." ; :Name "" ;
  :born "1990-02-03"^^<http://www.w3.org/2001/XMLSchema#date> ; :mail <mailto:ann@example.org> ;
  :note '''two
lines''' ; :lives [ :in <urn:place:oslo> ; :floor 3 ] .
"""


def triple(subject, object="<http://example.org/B>"):
    return f"<{EX}{subject}> <{EX}r> {object} .\n"


def test_terms_as_names(facts):
    objects = [fact[2] for fact in facts(TURTLE, "g.ttl", at=AT)]
    assert objects[:7] == [
        f"{EX}Acme_Inc.",
        r'"Ann \"A\" \\ . Zoë"@nb',
        '"李 ."',
        '""',
        '"1990-02-03"^^<http://www.w3.org/2001/XMLSchema#date>',
        "<mailto:ann@example.org>",
        r'"two\nlines"',
    ]


def test_a_file_gives_the_same_events_however_it_is_packed_and_read(read):
    events = read(TURTLE, "g.ttl", at=AT)
    assert {f"{EX}name", f"{EX}Name"} < {event.relation for event in events}
    assert read(gzip.compress(TURTLE.encode()), "other.ttl.gz", at=AT) == events
    assert read(encoder.encode_lines(events), "e.jsonl") == events
    assert read("\ufeff" + TURTLE.replace(";\n", ";\r\n"), "g.ttl", at=AT) == events


@pytest.mark.parametrize("name", ["g.nt", "g.ttl"])
def test_blank_nodes_belong_to_their_file(facts, monkeypatch, name):
    monkeypatch.setattr(rdf, "BATCH_ROWS", 1)
    first, second = (
        [fact[2] for fact in facts(triple(one, "_:x") + triple("C", "_:x"), name, at=AT)]
        for one in "AB"
    )
    assert first[0] == first[1] != second[0]


def test_broken_lines_of_n_triples_are_named_and_spoil_no_others(facts, capsys, monkeypatch):
    monkeypatch.setattr(rdf, "BATCH_BYTES", 150)
    lines = ["# A dump\n\n", triple("A", '"open'), triple("B"), triple("C D"), triple("E")]
    lines += [
        triple("F", f'"{"x" * 1000}"'),
        triple("B"),
        triple("G", f"<<( {triple('A')[:-2]})>>"),
    ]
    events = facts("".join(lines).encode() + triple("é").encode("cp1252"), "g.nt", at=AT)
    assert [fact[0] for fact in events] == [f"{EX}B", f"{EX}E"]
    report = capsys.readouterr().err
    assert all(f"g.nt line {number}: " in report for number in (3, 5, 7, 8, 9, 10))


@pytest.mark.parametrize(
    ("name", "content", "at", "cause"),
    [
        ("g.ttl", triple("A") + "\n:B :r :C .\n" + triple("D"), AT, "g.ttl line 3 .*prefix"),
        ("g.ttl.gz", gzip.compress(triple("A").encode(), mtime=0)[:-9], AT, "cannot unpack"),
        ("g.ttl", triple("A"), None, "--at"),
        ("g.nt", triple("A"), None, "--at"),
        ("g.owl", "<rdf:RDF/>", AT, "save it as Turtle"),
    ],
)
def test_a_file_is_refused_with_its_cause(read, name, content, at, cause):
    with pytest.raises(RippleError, match=cause):
        read(content, name, at=at)
