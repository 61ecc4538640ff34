import ast
import csv
import re
from datetime import UTC, datetime
from urllib.parse import unquote

import pyarrow.parquet
import pytest
import rdflib

from ripplekg.api import Change, Feedback, Home, RippleError
from ripplekg.storage.questions.neo4j_schema import Neo4jSchema
from ripplekg.times import DAY
from tests.questions.homes import AWKWARD, Writer, awkward_events, ties, triples
from tests.world import event

STRING = r"'(?:[^'\\\n\r]|\\[\\'nr])*'"


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    writer = Writer(tmp_path_factory.mktemp("export") / "home")
    history, events = awkward_events()
    writer.send(*history, event("r", "B", AWKWARD[5], "B"), backfill=True)
    writer.sets = writer.send(*events)
    writer.store.close()
    writer.facts = triples(Home(writer.home).facts())
    assert len(writer.facts) == 10 and [len(one.updates) for one in writer.sets] == [6, 2]
    return writer


def exported(writer, name, *options):
    writer.run("export", "--out", path := writer.home.parent / name, *options)
    return path


def named(graph):
    facts = (fact for fact in graph if fact[1] != rdflib.RDFS.label)
    return {tuple(unquote(iri.rpartition("/")[2]) for iri in fact) for fact in facts}


def test_parquet_is_exact(full):
    rows = pyarrow.parquet.read_table(exported(full, "g.parquet")).to_pylist()
    assert [(row["subject"], row["relation"], row["object"]) for row in rows] == full.facts
    assert max(row["time"] for row in rows) == datetime(1970, 1, 3, tzinfo=UTC)


def test_csv_holds_no_formula(full):
    with exported(full, "g.CSV").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["subject", "relation", "object", "time", "seq"]
    safe = [[f"'{name}" if name[0] == "=" else name for name in fact] for fact in full.facts]
    assert [row[:3] for row in rows] == safe
    assert ["B", "allies", "'=HYPERLINK(1)", "1970-01-01", "5"] in rows


def test_ntriples_keep_every_name_as_a_label(full):
    graph = rdflib.Graph().parse(exported(full, "g.nt", "--base", "https://example.org/kg/"))
    assert named(graph) == set(full.facts)
    labels = {str(label) for label in graph.objects(None, rdflib.RDFS.label)}
    assert labels == {name for fact in full.facts for name in fact}


def test_sparql_applies_the_sets_to_the_exported_graph(full):
    graph = rdflib.Graph().parse(exported(full, "start.nt", "--seq", full.sets[0].seq - 1))
    graph.update(exported(full, "sets.ru", "--with-events").read_text())
    updates = [update for one in full.sets for update in one.updates]
    added, deleted = (set(triples(u for u in updates if u.op == op)) for op in ("add", "delete"))
    assert deleted and named(graph) == (set(full.facts) | added) - deleted
    assert exported(full, "sure.ru", "--tier", "sure").read_text() == ""


def test_by_default_sparql_gives_what_entered_or_left_the_graph(writer):
    writer.activate(lifetimes={"meets": DAY})
    writer.send(*ties(), event("brief", "B", "meets", "C"), backfill=True)
    start = rdflib.Graph().parse(exported(writer, "start.nt"))
    after = writer.replica.seq
    [aid] = writer.send(event("aid", "X", "aids", "B", 5))
    wrong, right, *_ = (Change(u.op, u.subject, u.relation, u.object) for u in aid.updates)
    writer.send(Feedback("aid", [wrong]), Feedback("aid", [right], rejected=[wrong]))
    writer.send(event("slip", "Y", "aids", "Z", 5), event("end", "C", "trades", "E", 6, "delete"))
    writer.send(retracted=["slip"])
    facts = set(triples(Home(writer.home).facts()))
    assert ("B", "meets", "C") in named(start) - facts and len(facts) == 4
    for graph, options in ((rdflib.Graph(), []), (start, ["--after-seq", after])):
        graph.update(exported(writer, "changes.ru", *options).read_text())
        assert named(graph) == facts
    assert exported(writer, "z.ru", "--entity", "Z").read_text().count("DATA") == 2
    assert exported(writer, "early.ru", "--seq", after).read_text().count("DATA") == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('label = "A`) DELETE n //"', r"\$.label"),
        ('[relations]\n"a\\\\u0060" = {}', "matching regex"),
        ('[relations]\na = {type = "T"}\nb = {type = "T"}', "'a' and 'b' have the same type"),
        ('[nodes]\nA = {keys = "id"}', "unknown field `keys`"),
    ],
)
def test_a_schema_that_could_do_harm_is_refused(tmp_path, text, cause):
    (path := tmp_path / "schema.toml").write_text(text)
    with pytest.raises(RippleError, match=cause):
        Neo4jSchema.read(path)


def test_cypher_has_names_only_inside_strings(full):
    text = exported(full, "sets.cypher", "--proposals").read_text()
    assert "\\u" not in text
    statements = [line for line in text.split("\n")[:-1] if not line.startswith("// seq ")]
    updates = [update for one in full.sets for update in one.updates]
    value = rf"{STRING}(?: \+ {STRING})*"
    for statement, update in zip(statements, updates, strict=True):
        values = re.findall(value, statement)
        names = ["".join(map(ast.literal_eval, re.findall(STRING, one))) for one in values]
        shape = re.sub(value, "?", statement).replace(":Entity {name: ?}", "")
        if update.op == "add":
            assert shape == "MERGE (s) MERGE (o) MERGE (s)-[f:FACT {relation: ?}]->(o);"
            assert names == [update.subject, update.object, update.relation]
        else:
            assert shape == "MATCH (s)-[f:FACT {relation: ?}]->(o) DELETE f;"
            assert names == [update.subject, update.relation, update.object]


@pytest.mark.parametrize("name", ["none.csv", "none.nt", "none.parquet"])
def test_an_empty_selection_gives_a_file_and_says_so(full, name):
    path = full.home.parent / name
    assert "No fact matches" in full.run("export", "--out", path, "--entity", "Q").stderr
    assert path.exists()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("kept.txt", [], "give --format"),
        ("kept.ru", ["--proposals", "--entity", "B"], "only --seq, --after-seq and --tier"),
        ("kept.ru", ["--as-of", "2020-01-01"], "give --seq"),
        ("kept.cypher", ["--neo4j-schema", "missing.toml"], "cannot use the Neo4j schema"),
        ("kept.csv", ["--tier", "sure"], "are for sparql and cypher"),
        ("kept.nt", ["--base", "x:> <y"], "must be an IRI"),
    ],
)
def test_a_refused_export_leaves_the_file_alone(full, name, options, cause):
    (path := full.home.parent / name).write_text("mine")
    assert cause in full.run("export", "--out", path, *options, code=1).stderr
    assert path.read_text() == "mine"
