from ripplekg.inference.cascade.patterns import Atom, Pattern, Trigger
from ripplekg.inference.models.learned import rule_text
from ripplekg.messages import Change, Feedback
from tests.questions.homes import awkward_events, lines_of, ties
from tests.world import event


def test_a_cascade_is_a_tree_with_its_support_and_its_feedback(writer):
    writer.send(*ties(), backfill=True)
    writer.send(event("e", "X", "aids", "B", 1, meta={"story": 7}))
    accepted = [Change("add", "X", "allies", "C"), Change("delete", "X", "fears", "B")]
    writer.send(Feedback("e", accepted, False, [Change("add", "X", "allies", "D")]))
    heading, *lines = writer.run("explain", "e").stdout.splitlines()
    assert heading.startswith("Event e of 1970-01-02: seq 5") and heading.endswith("recall 0.9")
    assert lines == [
        'Meta: {"story":7}',
        "+ X --[aids]--> B",
        "├─ + X --[allies]--> D  (hop 1, 1.00, review, rejected)",
        "│    given B --[allies]--> D",
        "└─ + X --[allies]--> C  (hop 1, 1.00, review, accepted)",
        "   │ given B --[allies]--> C",
        "   └─ + X --[trades]--> E  (hop 2, 1.00, review)",
        "        given C --[trades]--> E",
        "Missed, says feedback: - X --[fears]--> B",
    ]
    assert len(lines_of(writer.run("explain", "e", "--json"))[0]["updates"]) == 3
    assert "came as history" in writer.run("explain", "bc", code=1).stderr
    assert "no event with the id 'f'" in writer.run("explain", "f", code=1).stderr


def test_a_retracted_event_is_marked_and_not_exported(writer):
    writer.send(*ties(), event("e", "X", "aids", "B"))
    writer.send(retracted=["e"])
    assert "since retracted" in writer.run("explain", "e").stdout
    assert writer.run("export", "--format", "sparql", "--proposals").stdout == ""
    assert (
        writer.run("export", "--format", "sparql", "--proposals", "--seq", 5).stdout.count("INSERT")
        == 3
    )


def test_names_cannot_drive_the_terminal(writer):
    history, events = awkward_events()
    writer.send(*history, *events)
    text = writer.run("explain", events[0].id).stdout
    assert text.replace("\n", "").isprintable()
    assert r"two\nlines\r\n\x1b[31m" in text


def test_patterns_read_as_rules(writer):
    assert writer.run("patterns", "--relation", "resents").stdout.splitlines() == [
        "# a rule of the pack",
        "when  + A --[fights]--> B",
        "given   A --[allies]--> B",
        "then  + B --[resents]--> A",
        "",
    ]
    assert len(lines_of(writer.run("patterns", "--json"))) == 4
    given = (Atom(0, None, 2, either=True), Atom(2, "s", 0, absent=True))
    assert rule_text(Pattern(Trigger("add", None, True), given, "delete", Atom(0, None, 2))) == (
        "when  + A --R--> A\ngiven   A <--R--> C\ngiven   no C --[s]--> A\nthen  - A --R--> C"
    )


def test_the_start_of_an_id_or_the_publishers_leads_to_the_event(writer):
    writer.send(event("5f3a-1", "X", "aids", "B", meta={"event_id": "777"}))
    for known in ("5f3a", "777"):
        assert "do you mean '5f3a-1'?" in writer.run("explain", known, code=1).output
    assert "do you mean" not in writer.run("explain", "77", code=1).output
