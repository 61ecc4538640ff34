import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ripplekg.console.decisions import Decision, Ruling
from ripplekg.console.window import Window
from ripplekg.messages import Change, Feedback
from tests.console.office import change, short
from tests.world import event

C, D, E = "+X allies C", "+X allies D", "+X trades E"


@pytest.fixture
def twice(office):
    office.send(event("e1", "X", "aids", "B", 1), event("e2", "X", "aids", "B", 2))
    return office


def test_a_change_stands_once_and_its_verdict_goes_to_all_its_triggers(twice):
    assert twice.queue() == {one: ["e1", "e2"] for one in (C, D, E)}
    assert twice.rule("accepted", C)["events"] == 2
    assert twice.said("e1") == twice.said("e2") == ({C[1:]}, set(), False)
    assert twice.queue().keys() == {D, E}
    assert twice.rule("rejected", C)["events"] == 0


def test_a_decision_carries_the_earlier_ones_also_over_a_restart(twice):
    twice.send(Feedback("e1", [Change("add", "X", "fears", "Q", 2)], complete=False))
    twice.rule("accepted", C)
    twice.restart()
    twice.rule("rejected", D)
    twice.rule("accepted", E)
    assert twice.said("e1") == ({"X fears Q", C[1:], E[1:]}, {D[1:]}, False)
    assert [one.hop for one in twice.writer.replica.feedback["e1"][1].updates] == [2, 1, 2]
    assert twice.facts("X") == {"X aids B", "X fears Q", C[1:], E[1:]}


def test_a_decision_leaves_the_applied_sure_tier_in_the_graph(twice):
    twice.send(Feedback("e1", [Change("add", "X", "allies", "C")], False), automatic=True)
    twice.rule("rejected", D)
    assert C[1:] in twice.facts("X")
    assert twice.standings("e1")[C] == "accepted"
    assert twice.writer.replica.feedback["e1"][1].updates == [], "nobody has reviewed it"


def test_an_applied_update_can_be_rejected_or_confirmed_by_completing_its_set(twice):
    c, d, e = (Change("add", *one[1:].split()) for one in (C, D, E))
    twice.send(Feedback("e1", [c], False), Feedback("e2", [d], False), automatic=True)
    twice.pages.desk.decide(Decision([Ruling(d, "rejected", "e2")]))
    rest = [Ruling(change, "rejected", "e1") for change in (d, e)]
    twice.pages.desk.decide(Decision(rest, {"e1": True}))
    assert C[1:] in twice.facts("X") and D[1:] not in twice.facts("X")
    assert [one.object for one in twice.writer.replica.feedback["e1"][1].updates] == ["C"]


def test_a_rejection_is_remembered_and_takes_along_what_rests_on_it(twice):
    twice.rule("rejected", C)
    twice.restart()
    twice.send(event("e3", "X", "aids", "B", 3))
    assert twice.queue() == {D: ["e1", "e2", "e3"]}
    assert twice.standings("e3") == {C: "rejected_before", D: "open", E: "unfounded"}
    assert twice.queue(view="rejected") == {C: ["e1", "e2"]}
    twice.rule(None, C)
    assert twice.queue().keys() == {C, D, E} and twice.queue(view="rejected") == {}


@pytest.mark.parametrize(
    ("later", "standings"),
    [
        (("X", "allies", "C", 5), {C: "already_so", D: "open", E: "open"}),
        (("X", "allies", "D", 5, "delete"), {C: "open", D: "overtaken", E: "open"}),
        (("B", "allies", "C", 5, "delete"), {C: "unfounded", D: "open", E: "unfounded"}),
        (("X", "aids", "B", 5, "delete"), dict.fromkeys((C, D, E), "unfounded")),
    ],
)
def test_what_has_gone_stale_is_dropped(twice, later, standings):
    assert len(twice.queue()) == 3
    twice.send(event("later", *later), backfill=True)
    assert twice.standings("e1") == standings
    assert twice.queue().keys() == {one for one in standings if standings[one] == "open"}


def test_a_retracted_event_leaves_the_queue_and_takes_no_verdict(twice):
    twice.send(retracted=["e1"])
    assert twice.queue() == {one: ["e2"] for one in (C, D, E)}
    assert "has been retracted" in twice.rule("accepted", C, event_id="e1")["error"]


def test_a_rejection_that_came_with_history_can_be_taken_back(twice):
    twice.send(Feedback("bc", [], False, [Change("add", "X", "allies", "D")]))
    assert D not in twice.queue()
    twice.rule(None, D)
    assert D in twice.queue()


def test_accepting_a_deletion_does_not_unfound_its_sibling(office):
    office.send(event("war", "B", "fights", "C", 1))
    office.rule("accepted", "-B allies C")
    assert office.queue() == {"+C resents B": ["war"]}


def test_feedback_is_complete_only_when_said_so_of_a_fully_decided_set(twice):
    refused = twice.rule("accepted", C, event_id="e1", complete={"e1": True})
    assert "2 of this event's updates have no verdict" in refused["error"]
    assert twice.said("e1") is None
    twice.rule("accepted", C, D, E, "+X fears Q", event_id="e1", new_names=True)
    assert not twice.said("e1")[2]
    twice.rule(None, complete={"e1": True})
    twice.rule("rejected", E, event_id="e1")
    assert twice.said("e1") == ({C[1:], D[1:], "X fears Q"}, {E[1:]}, True)
    assert list(twice.queue(view="sets").values()) == [["e2"]]
    twice.rule(None, D, event_id="e1")
    assert twice.said("e1") == ({C[1:], "X fears Q"}, {E[1:]}, False)


def test_undo_restores_each_event_as_it_was(twice):
    twice.send(Feedback("e1", [Change("add", "X", "allies", "C")]))
    before = twice.standings("e1"), twice.facts("X")
    undos = [twice.rule("accepted", D)["undo"], twice.rule(None, C, event_id="e1")["undo"]]
    assert twice.facts("X") == {"X aids B", D[1:]}
    for undo in reversed(undos):
        assert twice.request("/api/decisions", undo)[0] == 200
    assert (twice.standings("e1"), twice.facts("X")) == before
    assert twice.said("e1")[2] and twice.said("e2") == (set(), set(), False)


@pytest.mark.parametrize(
    ("changes", "event_id", "cause"),
    [
        ([C, "-X aids B"], "e1", "event's own fact"),
        ([C, "-X allies C"], "e1", "both add and delete"),
        ([C], "e9", "no event with the id"),
        ([C], "bc", "came as history"),
    ],
)
def test_an_unsound_decision_sends_nothing(twice, changes, event_id, cause):
    assert cause in twice.rule("accepted", *changes, event_id=event_id)["error"]
    assert twice.writer.replica.feedback == {}


def test_filters_and_orders(twice):
    twice.writer.activate(audit_share=1, sure_threshold=0.9)
    twice.send(event("war", "B", "fights", "D", 3), event("calm", "P", "meets", "Q", 3))
    war = {"-B allies D", "+D resents B"}
    assert twice.queue(op="delete").keys() == {"-B allies D"}
    assert twice.queue(relation="trades").keys() == twice.queue(text="x TRAD").keys() == {E}
    for filters in ({"tier": "sure"}, {"audit": "true"}, {"text": "war"}):
        assert twice.queue(**filters).keys() == war
    assert twice.queue(order="newest", limit=2).keys() == war
    assert twice.queue(order="triggers", limit=3).keys() == {C, D, E}
    assert twice.queue(min_score=1.1) == {}
    assert list(twice.queue(view="sets", audit="true").values()) == [["war"], ["calm"]]


def test_the_window_keeps_the_latest_sets_in_whatever_order_they_come(office):
    events = [event(f"e{number}", f"X{number}", "aids", "B") for number in range(6)]
    office.send(*events, answer=False)
    running, fresh, db = Window(3500), Window(3500), office.writer.store.cursor()
    for number in (1, 4, 2, 5, 3, 0):
        office.send(events[number])
        running.follow(db)
    fresh.follow(db)
    assert running.sets == fresh.sets and running.starts_after == fresh.starts_after
    assert [one.event_id for one in fresh.sets] == ["e3", "e4", "e5"]


def test_the_window_follows_a_store_that_drops_old_sets(office):
    window, db = Window(), office.writer.store.cursor()
    for number in range(3):
        office.send(event(f"e{number}", f"X{number}", "aids", "B"))
    window.follow(db)
    # A checkpoint gives the remaining rows new numbers, as this does.
    db.execute(
        "CREATE OR REPLACE TABLE update_sets AS FROM update_sets WHERE last_seq > ?",
        [window.sets[1].seq],
    )
    office.send(*(event(f"e{number}", f"X{number}", "aids", "B") for number in (3, 4)))
    window.follow(db)
    assert [one.event_id for one in window.sets] == ["e2", "e3", "e4"]


def test_the_store_closes_while_the_page_is_asking(office):
    def ask_until_refused():
        while (answer := office.request("/api/queue"))[0] == 200:
            asking.set()
        return answer[1]["error"]

    asking = threading.Event()
    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(ask_until_refused) for _ in range(3)]
        assert asking.wait(60)
        office.close_store()
    assert {one.result() for one in askers} == {"the trainer is stopping"}


@pytest.mark.parametrize(
    "news",
    [
        [("X", "aids", "C2", 3)],
        [("X", "aids", "B", 3, "delete"), ("X", "aids", "B", 4)],
    ],
)
def test_a_rejection_holds_only_until_something_new_bears_on_it(twice, news):
    twice.send(event("c2", "C2", "allies", "D"), backfill=True)
    twice.rule("rejected", D)
    twice.send(*(event(f"n{number}", *one) for number, one in enumerate(news)))
    assert twice.queue()[D] == [f"n{len(news) - 1}"]
    twice.rule("accepted", D)
    assert D[1:] in twice.facts("X")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_interleaved_reviewers_lose_no_verdict_that_was_saved(twice, seed):
    """Each decides on what they last saw, undoes, and sends decisions twice."""
    chance, saved, conflicts = random.Random(seed), {}, 0
    seen, undos = [{}, {}, {}], [[], [], []]
    for number in range(60):
        who, place = chance.randrange(3), (chance.choice(["e1", "e2"]), chance.choice([C, D]))
        if chance.random() < 0.3:
            seen[who] = dict(saved)
        if undos[who] and chance.random() < 0.3:
            decision = undos[who].pop() | {"id": str(number)}
        else:
            verdict = chance.choice(["accepted", "rejected", None])
            ruling = {"change": change(place[1]), "event_id": place[0], "verdict": verdict}
            decision = {"rulings": [ruling | {"replaces": seen[who].get(place)}], "id": str(number)}
        [ruling] = decision["rulings"]
        place = ruling["event_id"], short(ruling["change"])
        status, answer = twice.request("/api/decisions", decision)
        assert twice.request("/api/decisions", decision) == (status, answer)
        is_stale = saved.get(place) not in (ruling["replaces"], ruling["verdict"])
        assert status == (409 if is_stale else 200)
        conflicts += is_stale
        if not is_stale:
            saved[place] = seen[who][place] = ruling["verdict"]
            undos[who] += [answer["undo"]] * answer["events"]
    assert conflicts
    twice.restart()
    for event_id in ("e1", "e2"):
        assert twice.said(event_id)[:2] == tuple(
            {text[1:] for (id, text), given in saved.items() if (id, given) == (event_id, verdict)}
            for verdict in ("accepted", "rejected")
        )
