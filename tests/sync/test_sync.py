"""`sync` against real databases. They are in one file, so that Neo4j starts once."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ripplekg.api import Change, Feedback, Home, RippleError
from ripplekg.settings import Settings
from ripplekg.streams.kafka.broker import HOST, free_ports
from ripplekg.streams.sinks.sync import writer as writing
from ripplekg.streams.sinks.sync.journal import Journal
from ripplekg.streams.sinks.sync.target import Address
from tests.docs.pages import ROOT, blocks_in
from tests.questions.homes import AWKWARD, Writer, awkward_events, triples
from tests.streams import harness
from tests.streams.harness import TIES, Site, confirming, until
from tests.sync.databases import PASSWORD, running_neo4j, running_oxigraph
from tests.world import event

OWN = ("the user's", "own", "data")
XSD = "http://www.w3.org/2001/XMLSchema#"


@pytest.fixture(scope="module")
def neo4j_server(tmp_path_factory):
    with running_neo4j(tmp_path_factory.mktemp("neo4j")) as database:
        yield database


@pytest.fixture(scope="module")
def oxigraph_server(tmp_path_factory):
    with running_oxigraph(tmp_path_factory.mktemp("oxigraph")) as database:
        yield database


@pytest.fixture
def neo4j(neo4j_server, monkeypatch):
    neo4j_server.clear()
    for name, value in neo4j_server.settings.items():
        monkeypatch.setenv(f"RIPPLEKG_{name.upper()}", value)
    return neo4j_server


@pytest.fixture
def oxigraph(oxigraph_server):
    oxigraph_server.clear()
    return oxigraph_server


@pytest.fixture(params=["neo4j", "oxigraph"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def writer(tmp_path):
    writer = Writer(tmp_path / "home")
    yield writer
    writer.store.close()


def sync(writer, database, *options, code=0):
    return writer.run("sync", "--to", database.url, "--once", *options, code=code).stderr


def holds(database, home, *others):
    return database.facts() == database.spelled([*triples(Home(home).facts()), *others])


def review(writer):
    """Accept a proposal that adds and one that deletes, and reject the others."""
    history, events = awkward_events()
    writer.send(*history, event("r", "B", AWKWARD[4], "B"), backfill=True)
    for one in writer.send(*events):
        first = min(one.updates, key=lambda update: update.op == "add")
        writer.send(Feedback(one.event_id, [Change(first.op, *triples([first])[0])]))


def test_a_database_gets_the_graph_and_keeps_the_users_own_data(writer, database):
    database.add(*OWN)
    database.add(AWKWARD[1], "allies", AWKWARD[0])  # from the dump; a reviewer ends it
    review(writer)
    writer.send(event("unknown", *OWN, op="delete"))  # it was never a fact of the graph
    assert "10 adds and 1 deletes" in sync(writer, database)
    assert holds(database, writer.home, OWN)

    database.add(*(anew := (AWKWARD[1], "allies", AWKWARD[0])))
    assert "0 adds and 0 deletes" in sync(writer, database)
    assert holds(database, writer.home, OWN, anew)
    database.clear()
    sync(writer, database, "--resync")
    assert holds(database, writer.home)


def test_an_interruption_at_any_step_leaves_nothing_wrong(writer, database, monkeypatch):
    monkeypatch.setattr(writing, "_FACTS_AT_ONCE", 2)
    note, steps = Journal.note, []

    def note_some(journal, facts):
        if not steps:
            raise InterruptedError
        steps.pop()
        note(journal, facts)

    for turn in range(5):
        writer.send(*(event(f"a{turn}{n}", "A", "r", f"{turn}.{n}") for n in range(5)))
        with monkeypatch.context() as patch:
            patch.setattr(Journal, "note", note_some)
            steps[:] = range(turn)
            sync(writer, database, code=1)
        writer.send(event(f"d{turn}", "A", "r", f"{turn}.{turn // 2}", op="delete"))
        sync(writer, database)
        assert holds(database, writer.home)


def test_facts_that_the_home_has_lost_are_deleted_without_their_names(writer, database):
    kept = event("kept", "A", "r", "B")
    literals = [f'"5000.00"^^<{XSD}decimal>', '"Änn \\\\u0022"@de', '"two\\nlines"']
    lost = [event(n, "urn:x:ann", "urn:x:has", one) for n, one in enumerate([*literals, *AWKWARD])]
    writer.send(kept, *lost)
    database.add(*(similar := ("urn:x:ann", "urn:x:has", '"Änn \\\\u0022"')))
    sync(writer, database)
    assert len(database.facts()) == 11
    writer.store.close()
    writer.store.path.unlink()
    older = Writer(writer.home)
    older.send(kept)
    assert "let it catch up" in sync(older, database, code=1)
    sync(older, database, "--resync")
    assert holds(database, writer.home, similar)
    older.store.close()


def test_neo4j_follows_the_users_schema_in_sync_and_in_export(writer, neo4j, tmp_path):
    [text] = blocks_in(ROOT / "docs" / "reference" / "exports.md", "toml")
    (schema := tmp_path / "schema.toml").write_text(text)
    facts = [("ann", "worksFor", "17"), ("ann", "reportsTo", AWKWARD[0]), ("x", AWKWARD[4], "y")]
    writer.send(*(event(n, *fact) for n, fact in enumerate(facts)))
    for ended in (("ann", "worksFor", "18"), ("x", "likes", "y")):
        writer.send(event(ended, *ended), event(ended[1], *ended, op="delete"))

    def by_export():
        exported = writer.run("export", "--format", "cypher", "--neo4j-schema", schema).stdout
        for line in exported.split("\n")[:-1]:
            if not line.startswith("//"):
                neo4j.run(line)

    for write in (lambda: sync(writer, neo4j, "--neo4j-schema", schema), by_export):
        neo4j.clear()
        neo4j.run(
            "CREATE (a:Person {id: 'ann', age: 40})-[:WORKS_FOR]->(:Company {number: 18}),"
            " (a)-[:WORKS_FOR {since: 2001}]->(:Company {number: 17}),"
            " (:Thing {name: 'x'})-[:likes]->(y:Thing {name: 'y'}), (a)-[:KNOWS]->(y)"
        )
        write()
        ann = {"id": "ann", "age": 40}
        assert neo4j.run(
            "MATCH (s)-[f]->(o) RETURN properties(s), type(f), f.since, labels(o), properties(o)"
            " ORDER BY type(f)"
        ) == [
            ({"name": "x"}, AWKWARD[4], None, ["Thing"], {"name": "y"}),
            (ann, "KNOWS", None, ["Thing"], {"name": "y"}),
            (ann, "WORKS_FOR", 2001, ["Company"], {"number": 17}),
            (ann, "reportsTo", None, ["Person"], {"id": AWKWARD[0]}),
        ]


def test_sparql_keeps_iris_and_literals_in_a_named_graph(writer, oxigraph):
    objects = ["https://example.org/b", f'"1955"^^<{XSD}gYear>', '"\\\\u0022 \\" } ; DROP ALL"@en']
    writer.send(*(event(n, "urn:x:a", "urn:x:p", one) for n, one in enumerate(objects)))
    sync(writer, oxigraph, "--graph", "urn:x:g")
    terms = [f"<{objects[0]}>", *objects[1:]]
    found = oxigraph.select("SELECT ?s ?p ?o { GRAPH <urn:x:g> { ?s ?p ?o } }")
    assert found == sorted(f"<urn:x:a> <urn:x:p> {one} ." for one in terms)
    assert oxigraph.facts() == []


def test_it_follows_the_topic_through_kills_outages_repeats_and_a_rebuild(broker, tmp_path, neo4j):
    [port] = free_ports(0)
    with Site(broker, tmp_path) as site:
        site.choose_model()
        serving = site.worker(command="serve", scorer="patterns")
        site.send([harness.event(name, object=name) for name in "BCD"], confirming("B", "E"))
        until(lambda: len(site.read("changes")) == 4)

        def start():
            url = f"http://{HOST}:{port}/update"
            to_neo4j = site.worker("--to", neo4j.url, command="sync", **neo4j.settings)
            return to_neo4j, site.worker("--to", url, command="sync")

        def reach(objects):
            facts = [("A", TIES, name) for name in objects]
            for one in (neo4j, oxigraph):
                until(lambda one=one: one.facts() == one.spelled(facts), 60)

        syncs = start()
        syncs[1].says("trying again until it works: cannot reach")
        with running_oxigraph(tmp_path, port) as oxigraph:
            reach("BCDE")
            assert "is writing to that" in site.run("sync", "--to", oxigraph.url).stderr
            site.send(harness.event("end", object="C", op="delete"), confirming("B", "F"))
            reach("BDF")
            for one in syncs:
                one.process.kill()
            site.send(harness.event("again", object="C"))
            changes = until(lambda: len(found := site.read("changes")) == 8 and found)
            neo4j.run("MATCH ()-[f]->({name: 'F'}) SET f.note = 'mine'")
            syncs = start()
            reach("BCDF")
            serving.stop()

            # A trainer that has crashed repeats the tail. Until it is through, that is stale news.
            later = changes[0] | {"object": "G", "seq": changes[-1]["seq"] + 1}
            site.send(*changes[3:5], later, topic="changes")
            reach("BCDFG")
            # The home never had G, so a new log and topic must take it out of the databases.
            for one in syncs:
                one.stop()
            for topic in ("log", "changes"):
                site.make_anew(topic)
            site.succeed("rebuild")
            start()
            reach("BCDF")
            assert neo4j.run("MATCH ()-[f]->({name: 'F'}) RETURN f.note") == [("mine",)]
        assert not any(PASSWORD in one.output for one in site.workers)


def test_a_refused_login_is_named_and_the_password_is_not(writer, neo4j, monkeypatch):
    writer.send(event("e", "A", "r", "B"))
    monkeypatch.setenv("RIPPLEKG_SYNC_PASSWORD", "mistyped")
    said = sync(writer, neo4j, code=1)
    assert "refused the login" in said and "mistyped" not in said


def test_a_login_does_not_follow_a_redirect(writer, monkeypatch):
    asked = []

    class Redirect(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            asked.append((self.path, self.headers["Authorization"]))
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps({"password": "secret"}).encode())

    writer.send(event("e", "A", "r", "B"))
    monkeypatch.setenv("RIPPLEKG_SYNC_PASSWORD", "secret")
    with HTTPServer((HOST, 0), Redirect) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://{HOST}:{server.server_port}/update?key=secret"
        said = writer.run("sync", "--to", url, "--once", "--sync-username", "me", code=1).stderr
        server.shutdown()
    assert asked == [("/update?key=secret", "Basic bWU6c2VjcmV0")]
    assert "with 307" in said and "secret" not in said


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("bolt://me:secret@localhost", "must hold no login"),
        ("bolt://me:secret/@localhost", "must hold no login"),
        ("localhost:7687", "must be a Neo4j address"),
        ("bolt://localhost:secret", "must be a Neo4j address"),
        ("bolt://db.invalid", "in the clear"),
        ("neo4j://db.invalid", "in the clear"),
        ("http://localhost.invalid/update", "in the clear"),
    ],
)
def test_an_address_that_would_leak_the_password_is_refused(url, cause):
    with pytest.raises(RippleError, match=cause) as refusal:
        Address.of(url, Settings(sync_username="me", sync_password="secret"))
    assert "secret" not in str(refusal.value)


def test_a_login_on_loopback_is_not_routed_to_other_hosts():
    login = Settings(sync_username="me", sync_password="secret")
    assert str(Address.of("neo4j://localhost:7687", login)) == "bolt://localhost:7687"
