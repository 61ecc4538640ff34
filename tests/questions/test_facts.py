import random

import pytest

from ripplekg.api import Home
from ripplekg.messages import Change, Feedback
from ripplekg.storage.change_feed import ChangeFeed
from ripplekg.storage.questions.facts import Selection, live_facts
from ripplekg.times import DAY
from tests.questions.homes import AWKWARD, lines_of, run, triples
from tests.world import event


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_facts_at_each_seq_are_what_the_changes_topic_adds_up_to(writer, seed):
    rng = random.Random(seed)

    def fact():
        return rng.choice("ab"), rng.choice("rs"), rng.choice("cd")

    def op():
        return rng.choice(["add", "add", "delete"])

    seqs = []
    for number in range(40):
        if number in (10, 25):
            writer.activate(lifetimes={"r": 4 * DAY} if number == 10 else {"*": 3 * DAY, "r": DAY})
        said = Feedback(str(rng.randrange(number + 1)), [Change(op(), *fact())])
        writer.send(event(number, *fact(), number // 2 - rng.randrange(4), op()), said)
        if number % 9 == 8:
            writer.send(retracted=[str(number - rng.randrange(3))])
        seqs.append(writer.replica.seq)
    changes = ChangeFeed(writer.replica, writer.store, 0).advance()
    assert {"lifetime", "correction", "feedback", "retraction"} <= {one.cause for one in changes}
    for seq in seqs:
        ops = {triples([one])[0]: one.op for one in changes if one.seq <= seq}
        found = live_facts(writer.store.cursor(), Selection(seq=seq))
        assert triples(found) == sorted(fact for fact in ops if ops[fact] == "add")


def test_event_time_and_seq_are_separate_axes(writer):
    writer.send(
        event("start", "A", "r", "B", 1),
        event("end", "A", "r", "B", 9, "delete"),
        event("late", "A", "r", "B", 5),
    )
    home = Home(writer.home)
    assert home.facts() == home.facts(as_of="1970-01-01") == home.facts(as_of="1970-01-10") == []
    assert [one.time for one in home.facts(as_of="1970-01-09")] == ["1970-01-06"]
    assert [one.time for one in home.facts(as_of="1970-01-09", seq=3)] == ["1970-01-02"]
    assert [one.seq for one in home.facts(seq=2)] == [2]


def test_a_fact_lapses_by_the_time_that_is_asked_about(writer):
    writer.activate(lifetimes={"r": 3 * DAY})
    writer.send(event(1, "A", "r", "B", 0), event(2, "A", "s", "B", 10))
    home = Home(writer.home)
    assert triples(home.facts()) == [("A", "s", "B")]
    assert triples(home.facts(as_of="1970-01-03")) == [("A", "r", "B")]
    assert home.facts(as_of="1970-01-04") == []


def test_history_names_each_cause(writer):
    fact = Change("add", "A", "s", "B")
    writer.send(event("e", "A", "r", "B"))
    writer.send(Feedback("e", [fact], complete=False), automatic=True)
    writer.send(Feedback("e", []), Feedback("e", [fact]), event("f", "A", "s", "B", 3, "delete"))
    writer.send(retracted=["f"])
    assert len(Home(writer.home).facts(relation="s")) == 1
    steps = lines_of(writer.run("facts", "--history", "--relation", "s"))
    assert [(one["op"], one["cause"], one["event_id"], one["withdrawn"]) for one in steps] == [
        ("add", "sure", "e", True),
        ("withdraw", "correction", "e", False),
        ("add", "feedback", "e", False),
        ("delete", "event", "f", True),
        ("withdraw", "retraction", "f", False),
    ]


def test_names_select_exactly_and_stay_text(writer):
    writer.send(*(event(n, name, name, AWKWARD[n - 1]) for n, name in enumerate(AWKWARD)))
    for name in AWKWARD[:2]:
        for option, count in (("entity", 2), ("subject", 1), ("relation", 1), ("object", 1)):
            found = lines_of(writer.run("facts", f"--{option}", name))
            assert len(found) == count and all(name in one.values() for one in found)


def test_a_misspelt_name_is_told_the_nearest(writer):
    writer.send(event(1, "Vietnam", "r", "Iran"))
    result = writer.run("facts", "--entity", "viet nam", "--relation", "r")
    assert result.stdout == ""
    assert result.stderr.endswith("has no entity 'viet nam'; the nearest is 'Vietnam'.\n")


@pytest.mark.parametrize("command", [["facts"], ["explain", "e"], ["export"], ["patterns"]])
def test_a_wrong_home_gets_one_line_and_is_not_created(tmp_path, command):
    [line] = run(tmp_path / "nowhere", *command, code=1).stderr.splitlines()
    assert "nowhere" in line
    assert not (tmp_path / "nowhere").exists()
