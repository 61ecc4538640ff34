"""Erasing from a home that has no log, such as a replay's."""

import shutil

import pytest
from msgspec.structs import replace

from ripplekg.api import Change, Feedback, Home
from ripplekg.inference.cascade.taus import card_in
from ripplekg.inference.models.model import calibration_in
from ripplekg.messages import encoder
from ripplekg.storage.erasure import ERASED, Erasure
from ripplekg.storage.questions.reading import attached, stores_of
from ripplekg.storage.registry import Registry
from ripplekg.storage.store import Store
from ripplekg.streams.erase.graph import write_without
from ripplekg.streams.erase.models import Vocabularies
from tests.erase.traces import files_with
from tests.fixtures.test_migration import unpack
from tests.questions.homes import Writer, run, ties, triples
from tests.world import event

NAME, WORD = "Zebulon Quill", b"zebulon"


def replay_writer(home):
    writer = Writer(home, "replay")
    writer.replica.log_id = "replay"
    return writer


def of_others(rows, name=NAME):
    return [row for row in rows if not {name, ERASED} & {row.subject, row.object}]


def adding(event_id, *facts):
    return Feedback(event_id, [Change("add", *fact) for fact in facts])


@pytest.fixture
def home(tmp_path):
    writer = replay_writer(tmp_path / "home")
    writer.send(*ties(), event("tie", "B", "allies", NAME), backfill=True)
    writer.send(event("trade", NAME, "trades", "F"), event("near", "Zebulonia", "is", "near"))
    told = {"text": "Said ZEBULON QUILL. " + "-" * 5000, "meta": {"by": [f"x\n{NAME}"], "n": 1}}
    writer.send(event(f"aid by {NAME}", "X", "aids", "B", 1, transaction=NAME, **told))
    own, other = ("X", "allies", NAME), ("X", "allies", "C")
    writer.send(adding(f"aid by {NAME}", other), adding(f"aid by {NAME}", other, own))
    writer.send(event("his", "Y", "aids", NAME, 2), adding("his", ("Y", "trusts", "W")))
    writer.send(adding("his", ("Y", "trusts", "V")), adding("late", own, ("A", "b", "C")))
    writer.send(event("slip", NAME, "is", "gone", 3), event("wrong", "Y", "is", "gone", 3))
    writer.send(retracted=["wrong", "slip"])
    writer.store.close()
    run(writer.home, "snapshot")
    return writer.home


def test_the_name_goes_and_all_other_facts_stay_with_their_history(home):
    facts, history = Home(home).facts(), Home(home).history()
    assert files_with(b"zebulon quill", home) >= {"stores/replay.duckdb", "snapshot/events.parquet"}
    (home / "notes.txt").write_text(f"call {NAME}")
    said = run(home, "erase", NAME, "--yes").stdout
    assert "remove 5 facts, live or ended, and their 4 events" in said and "notes.txt" in said
    assert files_with(b"quill", home) == {"notes.txt"}
    assert Home(home).facts() == of_others(facts) and ("Y", "trusts", "V") in triples(facts)
    now = of_others(Home(home).history())
    assert [replace(a, event_id=None) for a in now] == [
        replace(b, event_id=None) for b in of_others(history)
    ]

    [aid] = Home(home).history(subject="X", relation="aids")
    explained = Home(home).explain(aid.event_id)
    assert sorted(triples(explained.update_set.updates)) == [
        ("X", "allies", "C"),
        ("X", "allies", "D"),
        ("X", "trades", "E"),
    ]
    assert explained.update_set.event.meta == {"n": 1}
    assert triples(explained.feedback.updates) == [("X", "allies", "C")]
    writer = replay_writer(home)
    [late] = writer.send(event("late", "A", "aids", "B", 4))
    assert late.seq == max(row.seq for row in history) + 1 and len(late.updates) == 3
    assert ("A", "b", "C") in triples(Home(home).facts()), "waiting feedback is kept"
    writer.store.close()


def test_it_asks_first_and_refuses_a_name_that_is_not_there(home):
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    assert "Go on?" in run(home, "erase", NAME, code=1).output
    assert f"the nearest is {NAME!r}" in run(home, "erase", "Zebulon Qill", code=1).stderr
    assert "cannot be blank" in run(home, "erase", NAME, "--also", " ", code=1).stderr
    after = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    assert {path: content for path, content in after.items() if content} == {
        path: content for path, content in before.items() if content
    }


@pytest.mark.parametrize("name", ["home-1", "cases-1"])
def test_a_home_of_format_1_keeps_its_other_facts(name, tmp_path):

    unpack(name, old := tmp_path / "old")
    history = Home(old).history()
    entity = next((row for row in history if row.cause != "event"), history[0]).subject
    new = tmp_path / "new"
    with attached(stores_of(old)) as db, Store(new / "stores" / "new.duckdb") as store:
        assert write_without(db, Erasure(entity), store).facts
    assert triples(Home(new).history(entity=entity)) == []
    assert triples(of_others(Home(new).history(), entity)) == triples(of_others(history, entity))


def test_a_trained_model_forgets_the_name_and_answers_as_before(trained, tmp_path):
    shutil.copytree(trained.folder, (home := tmp_path / "home") / "models" / trained.version)
    Registry(home).choose(trained.version)
    known = card_in(trained.folder).entities
    name = next(s for s, _, _ in calibration_in(trained.folder).landmarks if s in known)
    quoted = encoder.encode(name).lower()
    cards = ("taus.json", "forecast.json", "calibration.json")
    assert files_with(quoted, home) >= {f"models/{trained.version}/{one}" for one in cards}

    def answers():
        sandbox = Home(home).sandbox()
        sandbox.backfill(of_others(trained.history, name))
        return sandbox.process(of_others(trained.stream, name)[:100])

    before = answers()
    run(home, "erase", name, "--yes")
    assert not {one for one in files_with(quoted, home) if "tokenizer" not in one}
    [version] = Registry(home).versions()
    assert answers() == [replace(one, model=version) for one in before]
    assert any(one.updates for one in before)


def test_words_go_only_if_no_other_name_has_them():

    known = Vocabularies(Erasure("P7", ["Ann Quill"]), {"quill@example.org"}, {"Ann Lee"})
    card = {"entities": ["Ann Lee", "P7", "quill@example.org"], "words": ["ann", "quill", "lee"]}
    assert known.edited(card) == {
        "entities": ["Ann Lee", "[erased 1]", "[erased 2]"],
        "words": ["ann", "[erased 1]", "lee"],
    }


@pytest.mark.parametrize(
    ("name", "text", "is_in"),
    [
        ("Ann", "ann's desk", True),
        ("Ann", "hire_Ann-7", True),
        ("Ann", "Anna's planning", False),
        ("P1", "P10", False),
        ("Zoë O'Neil", '"by\\nZo\\u00eb O\'Neil"', True),
        ("Zoë O'Neil", "https://example.org/Zo%C3%AB%20O%27Neil", True),
        ("张伟", "今天张伟来了", True),
    ],
)
def test_what_counts_as_a_mention(name, text, is_in):
    assert Erasure(name).mentions(text) == is_in
