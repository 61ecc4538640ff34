"""A pack that is served as it is, on a real broker."""

from ripplekg.messages import encoder
from tests.streams.harness import Site, until
from tests.trainer.loop import RULE
from tests.world import event, write_pack


def send(site, name):
    site.send(encoder.encode(event(name, name, "r", "b")))


def sure_relations(site, name):
    published = until(lambda: site.sets(0).get(name))
    assert published["guarantee"]["certified"]
    return [one["relation"] for one in published["updates"] if one["tier"] == "sure"]


def test_events_that_wait_for_serve_get_the_result_of_the_pack_it_starts_with(broker, tmp_path):
    pack = write_pack(tmp_path / "pack.toml", [RULE])
    settings = {"rules": pack, "scorer": "rules", "forecast": False, "apply_sure": True}
    with Site(broker, tmp_path, **settings) as site:
        site.create_topics()
        send(site, "first")
        server = site.worker(command="serve")
        assert sure_relations(site, "first") == ["s"]
        until(lambda: any(one["cause"] == "sure" for one in site.read("changes")))
        server.stop()

        write_pack(tmp_path / "pack.toml", ["add A r B; ; add A t =Elsewhere"])
        send(site, "second")
        site.worker(command="serve")
        assert sure_relations(site, "second") == ["t"]
        until(lambda: any(one["object"] == "Elsewhere" for one in site.read("changes")))


def test_a_worker_alone_serves_a_pack_and_follows_its_file(broker, tmp_path):
    pack = write_pack(tmp_path / "pack.toml", [RULE])
    with Site(broker, tmp_path, rules=pack, scorer="rules") as site:
        site.create_topics()
        send(site, "first")
        worker = site.worker()
        assert sure_relations(site, "first") == ["s"]
        write_pack(tmp_path / "pack.toml", ["add A r B; ; add A t Germany"])
        worker.says("the model in service stays.*Germany")
        write_pack(tmp_path / "pack.toml", ["add A r B; ; add A t =Germany"])
        until(lambda: worker.output.count("Serving model") == 2)
        send(site, "second")
        assert sure_relations(site, "second") == ["t"]
