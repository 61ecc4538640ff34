import json

import pytest
from click.testing import CliRunner

from ripplekg.cli import main
from ripplekg.sources.options import ReadOptions
from ripplekg.sources.read import read_dataset, read_feedback
from tests.world import write_pack


def table(*relations):
    return "subject,relation,object,time\n" + "".join(f"A,{n},B,2014-01-01\n" for n in relations)


def change(relation):
    return {"op": "add", "subject": "A", "relation": relation, "object": "B"}


def json_lines(*relations):
    return "".join(json.dumps(change(name) | {"time": "2014-01-01"}) + "\n" for name in relations)


def relations_of(events):
    return [event.relation for event in events]


def test_cameo_spellings_hold_only_among_cameo_relations(read):
    mostly = table("MAKE A VISIT", "consult", "owns")
    assert relations_of(read(mostly)) == ["Make a visit", "Consult", "owns"]
    assert relations_of(read(table("sells", "consult", "owns"))) == ["sells", "consult", "owns"]


@pytest.mark.parametrize("written", [table, json_lines])
def test_the_commonest_spelling_wins_and_gives_the_ids_of_a_clean_file(read, written, capsys):
    messy = read(written("Part  OF ", "part of", "part of", "owns"))
    assert "respelled 1 of the relations" in capsys.readouterr().err
    assert messy == read(written("part of", "part of", "part of", "owns"))


@pytest.mark.parametrize("written", [table, json_lines])
def test_a_known_spelling_beats_the_commonest_and_is_never_changed(read, written):
    events = read(written("OWNS", "OWNS", "has", "Has"), relations=["owns", "has", "Has"])
    assert relations_of(events) == ["owns", "owns", "has", "Has"]


def test_feedback_follows_the_events(write):
    feedback = json.dumps({"event_id": "e", "updates": [change("OWNS ")]})
    [among] = read_dataset(write(json_lines("owns") + feedback, "e.jsonl")).feedback
    [apart] = read_feedback(write(feedback, "f.jsonl"), ["owns"])
    assert relations_of(among.updates + apart.updates) == ["owns", "owns"]


def test_a_benchmark_keeps_its_names_unless_a_model_spells_them_otherwise(write, read, tmp_path):
    bare, official = "Threaten non force", "Threaten non-force"
    write(f"A\t{bare}\tB\t0\nA\t{bare}\tB\t1\n", "icews/train.txt")
    write(f"A\t{bare}\tB\t2\n", "icews/test.txt")
    for known, expected in ([], bare), ([official], official):
        dataset = read_dataset(str(tmp_path / "icews"), ReadOptions(relations=known))
        assert set(relations_of(dataset.events)) == {expected}
    raw = f"Event Date,Source Name,Event Text,Target Name\n2018-01-01,A,{official},B\n"
    assert relations_of(read(raw, relations=[bare])) == [bare]


@pytest.mark.trains
def test_commands_know_the_relations_of_the_pack_and_of_the_model(write, tmp_path):
    def converted(*flags):
        result = CliRunner().invoke(main, ["convert", write(table("OWNS", "Sells")), *flags])
        return [json.loads(line)["relation"] for line in result.stdout.splitlines()]

    rules = "--rules", write_pack(tmp_path / "pack.toml", ["add A owns B; ; add B serves A"])
    home = "--home", str(tmp_path / "home")
    assert converted(*home) == ["OWNS", "Sells"]
    assert converted(*rules) == ["owns", "Sells"]
    history = write(table("OWNS", "sells") + "A,owns,C,2014-01-02\nA,owns,D,2014-01-03\n", "h.csv")
    trained = CliRunner().invoke(
        main, ["train", history, *rules, *home, "--scorer", "rules", "--no-forecast"]
    )
    assert trained.exit_code == 0, trained.output
    assert converted(*home) == ["owns", "sells"]
