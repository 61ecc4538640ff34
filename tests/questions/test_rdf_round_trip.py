import rdflib
from rdflib.compare import isomorphic

from ripplekg.sources.options import ReadOptions
from ripplekg.sources.read import read_dataset
from ripplekg.storage.questions.export import Iris
from tests.questions.homes import Writer
from tests.sources.test_rdf import EX, TURTLE
from tests.world import event


def exported(folder, events):
    writer = Writer(folder / "home")
    with writer.store:
        writer.send(*events, backfill=True)
    writer.run("export", "--out", folder / "out.nt")
    return rdflib.Graph().parse(folder / "out.nt")


def test_turtle_comes_out_as_the_same_graph(tmp_path):
    (source := tmp_path / "in.ttl").write_text(TURTLE, "utf-8")
    graph = exported(tmp_path, read_dataset(str(source), ReadOptions(at=0)).events)
    assert len(graph) == 10 and isomorphic(graph, rdflib.Graph().parse(source))


def test_a_name_that_only_resembles_a_term_stays_a_name(tmp_path):
    names = [
        f'"a" .\n<{EX}s> <{EX}p> "b"',
        '"a" . # "',
        f"{EX}a> <{EX}p> <{EX}b",
        f"<{EX}a> . <{EX}b>",
        "_:b00000000_a .\n_:b",
        "person:12",
    ]
    facts = [("A", f"{EX}p", name) for name in names] + [("A", "says", '"a"'), ('"a"', "is", "A")]
    graph = exported(tmp_path, [event(f"e{n}", *fact) for n, fact in enumerate(facts)])
    labels = {iri: str(label) for iri, label in graph.subject_objects(rdflib.RDFS.label)}
    found = [triple for triple in graph if triple[1] != rdflib.RDFS.label]
    assert {tuple(labels.get(term, str(term)) for term in one) for one in found} == set(facts)


def test_sparql_has_iris_and_literals_and_no_blank_nodes():
    triple = Iris("urn:x:").triple("_:b00000000_a", f"{EX}p", '"a"@en')
    assert triple == f'<urn:x:entity/_%3Ab00000000_a> <{EX}p> "a"@en .'
