"""The promise under a stream that never pauses, and under restarts and rivals, on real Kafka."""

import shutil

import pytest

from ripplekg.messages import encoder
from ripplekg.storage.registry import Registry
from tests.streams.harness import Site, publish_model, until
from tests.trainer.loop import refuting
from tests.trainer.steady import live_event, load_history, next_set, steady_stream


@pytest.fixture
def site(broker, tmp_path):
    with Site(broker, tmp_path, scorer="patterns", forecast=False) as site:
        load_history(site)
        yield site


def is_certified(site):
    return next_set(site)["guarantee"]["certified"]


def applied(site):
    return {one["event_id"] for one in site.read("changes") if one["cause"] == "sure"}


def test_bad_labels_end_the_promise_and_the_sure_tier_until_a_new_model_is_made(site):
    worker, trainer = site.worker(), site.worker(command="trainer", apply_sure=True)
    with steady_stream(site):
        until(lambda: "e100" in applied(site))
        site.send(encoder.encode(refuting(map(live_event, range(30)))), topic="feedback")
        until(lambda: worker.metric("certified") == 0)
        assert not is_certified(site)

        trainer.process.kill()
        trainer = site.worker(command="trainer", apply_sure=True)
        trainer.says("not certified: alarm")
        assert not is_certified(site)
        site.succeed("models", "retrain")
        trainer.says("no training yet: .* can be held out")
    sets = site.sets(0)
    assert all(sets[one]["guarantee"]["certified"] for one in applied(site))
    assert {one.key.decode(): one.value for one in site.records("updates")}.items() <= (
        site.sets_from_the_log().items()
    )


def test_workers_withdraw_the_promise_of_a_silent_trainer_and_a_standby_takes_over(site, tmp_path):
    site.given["trainer_timeout"] = "8s"
    site.worker()
    first = site.worker(command="trainer")
    with steady_stream(site, rate=50):
        first.says("Update sets are certified")
        stranger = site.worker(command="trainer", home=tmp_path / "another home")
        stranger.says("Standing by")
        first.process.kill()
        stranger.says("must share its models folder")
        assert not is_certified(site) and stranger.metric("trainer_leads") == 0

        shutil.copytree(site.home / "models", tmp_path / "models")
        (tmp_path / "models").rename(tmp_path / "another home" / "models")
        until(lambda: is_certified(site))
        until(lambda: any(one["event_id"].startswith("probe") for one in site.read("changes")))
    history = [one["event_id"] for one in site.read("changes") if one["event_id"][0] == "h"]
    assert len(set(history)) == 3000 and "Training" not in stranger.output


def test_a_second_trainer_repeats_no_change_after_an_orderly_handover(site, tmp_path):
    (tmp_path / "second").mkdir()
    (tmp_path / "second" / "models").symlink_to(site.home / "models")
    site.worker()
    first = site.worker(command="trainer")
    first.says("Update sets are certified")
    second = site.worker(command="trainer", home=tmp_path / "second")
    second.says("Standing by")
    site.read("changes", 3000)
    first.stop()
    name = next_set(site)["event_id"]
    until(lambda: site.read("changes")[-1]["event_id"] == name)
    assert len(site.read("changes")) == 3001


def test_an_operators_choice_frees_a_worker_that_lacks_the_logs_model(site, tmp_path):
    own, elsewhere = Registry(site.home).chosen(), tmp_path / "elsewhere"
    worker = site.worker()
    until(lambda: site.input_lag() == 0)  # else the probe could overtake the backfill
    assert is_certified(site)
    worker.stop()
    Registry(elsewhere).choose(publish_model(elsewhere))
    stranger = site.worker(home=elsewhere).ready()
    stranger.stop()
    # As if a worker had logged the event under that model, and died before it was answered.
    waiting = encoder.encode(live_event(0))
    site.send(b'{"format": 2, "events": [%s]}' % waiting, topic="log")
    site.send(waiting)

    site.worker().says("stalled")
    site.succeed("models", "activate", own)
    found = until(lambda: site.sets(0).get("e0"))
    assert (found["model"], found["guarantee"]["certified"]) == (own, False) and found["updates"]
    assert is_certified(site)


def test_the_trainer_reads_an_updates_topic_that_was_made_anew(site):
    worker, trainer = site.worker(), site.worker(command="trainer")
    sets = [next_set(site) for _ in range(4)]
    site.send({"event_id": sets[-1]["event_id"], "updates": []}, topic="feedback")
    until(lambda: trainer.metric("coverage_labelled_events", window="all") == 1)
    worker.stop()
    trainer.stop()
    site.admin(lambda admin: admin.delete_topics([site.cluster.topic("updates")]))
    until(lambda: site.cluster.topic("updates") not in site.admin(lambda one: one.list_topics()))

    site.worker().ready()
    events = [live_event(number) for number in range(40)]
    site.send(
        encoder.encode(events),
        encoder.encode([{"event_id": one.id, "updates": []} for one in events]),
    )
    site.sets(40)
    trainer = site.worker(command="trainer")
    until(lambda: trainer.metric("coverage_labelled_events", window="all") == 41)
