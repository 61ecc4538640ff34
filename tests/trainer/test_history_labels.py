"""A graph's own history as the labels of replay and of the live loop."""

import json
import random

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from ripplekg.cli import main
from ripplekg.messages import Change, Feedback, Heartbeat, encoder
from ripplekg.times import DAY, FOREVER, SECOND, now
from ripplekg.training.history import split_of
from tests.cochange.teams import events_of, transactions
from tests.streams.harness import Site, until
from tests.trainer.loop import Loop
from tests.world import event


def with_badges(count):
    """Nobody can foresee the number of a badge, so a recall of 0.9 is out of reach."""
    for number, changes in enumerate(transactions(0, count)):
        yield [*changes, ("add", changes[0][1], "has", f"badge {number}")][: 3 + number % 2]


EVENTS = events_of(with_badges(700))
HISTORY = [one for one in EVENTS if int(one.transaction[1:]) < 600]
LATER = EVENTS[len(HISTORY) :]


def replayed(folder, events, *flags):
    folder.mkdir(exist_ok=True)
    (folder / "changes.jsonl").write_bytes(encoder.encode_lines(events))
    words = ["replay", folder / "changes.jsonl", "--out", folder / "out", "--no-forecast", *flags]
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    sets = (folder / "out" / "updates.jsonl").read_bytes().splitlines()
    return json.loads((folder / "out" / "report.json").read_text()), sets


@pytest.fixture(scope="module")
def in_process(tmp_path_factory):
    return replayed(tmp_path_factory.mktemp("replay"), EVENTS)


def test_a_replay_needs_no_flag_and_publishes_floors_that_hold(in_process):
    report, sets = in_process
    [promise] = {json.dumps(json.loads(one)["guarantee"]) for one in sets}
    promise, coverage = json.loads(promise), report["coverage"]
    assert not promise["certified"] and coverage["f1"] > 0.5
    assert 0.2 < promise["recall_at_least"] <= coverage["recall"]
    assert 0.2 < promise["precision_at_least"] <= coverage["precision"]
    assert report["verdict"].endswith("which held.")


def test_kafka_gives_the_same_sets(in_process, broker, tmp_path):
    assert replayed(tmp_path, EVENTS, "--broker", broker)[1] == in_process[1]


def test_follow_takes_the_place_of_transactions(in_process, tmp_path):
    report, _ = replayed(tmp_path, events_of(with_badges(700), named=False), "--follow", "1h")
    assert report["coverage"]["f1"] == pytest.approx(in_process[0]["coverage"]["f1"], abs=0.1)


def test_without_any_label_the_report_says_what_is_missing(tmp_path):
    report, _ = replayed(tmp_path, events_of(transactions(0, 50), named=False))
    assert "`transaction`" in report["verdict"] and "--follow" in report["verdict"]


def test_the_default_split_counts_labels_and_not_the_rows_of_a_dump():
    dump = [event(f"d{n}", f"s{n}", "r", "o", day=0) for n in range(10_000)]
    later = [event(n, f"s{n}", "r", "p", day=1 + n) for n in range(100)]
    assert split_of([*dump, *later], labelled={one.id for one in later}) == (71 * DAY, 86 * DAY)
    bulk = [replace(one, transaction="load") for one in dump]
    named = [replace(one, transaction=one.id) for one in later]
    assert split_of([*bulk, *named], labelled=()) == (70 * DAY, 85 * DAY)


@pytest.fixture
def loop(tmp_path):
    loop = Loop(tmp_path, rules=None, scorer="taus", retrain_every="100y")
    loop.apply(HISTORY, backfill=True)
    assert loop.trainings == ["no_model"] and loop.doubts == ["not_calibrated"]
    return loop


def test_a_transaction_is_measured_when_it_has_ended_and_again_if_it_goes_on(loop):
    def pass_time(until):
        loop.apply(
            [], heartbeat=Heartbeat(trainer="replay", home="", until=FOREVER), received=until
        )
        return [one.true for one in loop.supervisor.monitor.outcomes()]

    start = now()
    facts = [("in", "ash-devs"), ("in", "ash-admins"), ("is", "lead")]
    hire = [event(f"h{n}", "new", *fact, 600, transaction="hire") for n, fact in enumerate(facts)]
    loop.apply(hire[:2], received=start)
    assert pass_time(start + 9 * SECOND) == []
    assert pass_time(start + 10 * SECOND) == [1, 0]
    loop.apply(hire[2:], received=start + 20 * SECOND)
    assert pass_time(start + 30 * SECOND) == [2, 1, 0]

    # A reviewer's verdict goes before the history.
    loop.apply([Feedback("h0", [Change("add", "new", "is", "junior")])])
    before = loop.supervisor.monitor.outcomes()
    assert [one.true for one in before] == [1, 0, 1]
    loop.restart()
    assert loop.supervisor.monitor.outcomes() == before


def test_the_alarm_guards_the_floor_and_counts_a_transaction_once(loop):
    floor = loop.replica.active.guarantee.recall_at_least
    loop.restart(may_train=False)
    loop.apply(LATER)
    assert (
        loop.doubts == ["not_calibrated"] and loop.replica.active.guarantee.recall_at_least == floor
    )

    rng = random.Random(0)

    def unforeseeable(name, size):
        facts = [(f"q{rng.random()}", f"o{rng.random()}") for _ in range(size)]
        return [
            event(f"{name} {n}", name, *one, 700, transaction=name) for n, one in enumerate(facts)
        ]

    loop.apply(unforeseeable("bulk", 500))
    assert loop.doubts == ["not_calibrated"]
    loop.apply([one for number in range(60) for one in unforeseeable(f"u{number}", 2)])
    [published] = loop.apply(unforeseeable("last", 1))
    assert "alarm" in loop.doubts and published.guarantee.recall_at_least is None


def test_a_bare_serve_learns_and_measures_itself_with_no_reviewer(broker, tmp_path):
    with Site(broker, tmp_path, forecast=False, transaction_timeout="2s") as site:
        for name, events in (("history", HISTORY), ("later", LATER)):
            (tmp_path / f"{name}.jsonl").write_bytes(encoder.encode_lines(events))
        site.succeed("produce", tmp_path / "history.jsonl", "--backfill")
        server = site.worker(command="serve")
        assert "vouches for at least" in site.succeed("models", "wait", seconds=400)
        site.succeed("produce", tmp_path / "later.jsonl")
        until(lambda: server.metric("coverage_labelled_events", window="all") == len(LATER))
        floor = site.sets(len(LATER))[LATER[0].id]["guarantee"]["recall_at_least"]
        assert 0 < floor <= server.metric("coverage_recall", window="all")
        assert server.metric("coverage_recall_floor") > 0
        until(lambda: server.metric("trainings_total", result="promoted") == 2)
