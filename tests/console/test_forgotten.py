"""Forgotten changes, as the queue, the command and a replay each find them."""

import numpy as np
import pytest

from ripplekg.api import Home
from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Change, Feedback, Guarantee, LogRecord, Update, UpdateSet
from ripplekg.settings import Settings
from ripplekg.storage.questions.display import describe, describe_forgotten
from ripplekg.storage.questions.endings import EndRule
from ripplekg.storage.questions.forgotten import forgotten_at_end
from ripplekg.storage.questions.reading import read
from ripplekg.times import SECOND
from ripplekg.training.supervisor import _sure_part
from tests.console.office import Office, proposal, short
from tests.questions.homes import lines_of, run
from tests.world import event

VPN, WIKI, DESK = "-ann uses vpn", "-ann uses wiki", "-ann has desk"
SENIOR, CHIEF = "+bob is senior", "+bob is chief"


def at_end(office, follow=None):
    found = read(office.home, lambda db: list(forgotten_at_end(db, EndRule(10 * SECOND, follow))))
    return [(one.transaction, one.rank, short(one), one.made_later) for one in found]


def listed(office, *options):
    return [short(one) for one in lines_of(run(office.home, "forgotten", *options))]


def ann_leaves(office, transaction="t", received=0):
    """Her wiki goes with her, and her desk and VPN stay."""
    facts = [("in", "team"), ("uses", "vpn"), ("uses", "wiki"), ("has", "desk")]
    office.send(*(event(f"h{n}", "ann", *fact) for n, fact in enumerate(facts)), backfill=True)
    more = {"transaction": transaction} if transaction else {}
    first = [proposal(DESK, 0.9), proposal(WIKI, 0.8), proposal(VPN, 0.6)]
    office.publish(event("e1", "ann", "in", "team", 1, "delete", **more), first, received)
    second = [proposal(VPN, 0.7, why="9 of 10 leavers lost it")]
    office.publish(event("e2", "ann", "uses", "wiki", 2, "delete", **more), second, received)


def bob_is_promoted(office):
    titles = [proposal(SENIOR, 0.6, choice=1), proposal(CHIEF, 0.5, choice=1)]
    more = {"op": "delete", "transaction": "p"}
    office.publish(
        event("p1", "bob", "is", "junior", 3, **more), [*titles, proposal("+bob has car", 0.55)]
    )
    office.publish(event("p2", "bob", "has", "bike", 3, **more), [proposal(CHIEF, 0.01)])


def test_what_is_undone_at_the_end_is_ranked_by_its_faded_scores(office):
    ann_leaves(office)
    assert office.queue() == {VPN: ["e1", "e2"], DESK: ["e1"]}
    assert list(office.queue()) == listed(office) == [VPN, DESK]
    assert at_end(office) == [("t", 1, VPN, False), ("t", 2, DESK, False)]
    vpn, desk = Home(office.home).forgotten("t")
    assert (vpn.weight, desk.weight) == pytest.approx((0.6 * 0.7 + 0.7, 0.9 * 0.7))
    assert (vpn.score, vpn.event.id, vpn.why) == (0.7, "e2", "9 of 10 leavers lost it")
    assert "why: 9 of 10 leavers" in describe_forgotten(vpn)
    assert listed(office, "--limit", 1) == [VPN]
    assert office.standings("e1")[WIKI] == "made" and office.queue(view="sets") == {}
    assert "transaction 'u'" in run(office.home, "forgotten", "--transaction", "u", code=1).output


def test_nothing_shows_until_the_transaction_has_ended_by_the_rule_of_the_labels(office):
    def agree(has_ended):
        replica = office.writer.replica
        seqs = np.array([replica.receipts["e1"].seq])
        assert Truth(Settings()).is_due(replica, seqs).tolist() == [has_ended]
        assert list(office.queue()) == listed(office) == [VPN, DESK] * has_ended

    ann_leaves(office, received=100 * SECOND)
    office.send(received=109 * SECOND)
    agree(False)
    assert set(office.standings("e1").values()) == {"pending"}
    assert "has not ended" in office.rule("accepted", VPN, event_id="e1")["error"]
    assert "not ended yet: 1" in run(office.home, "forgotten").stderr
    office.send(received=110 * SECOND)
    agree(True)
    office.publish(event("e3", "ann", "has", "badge", 2, transaction="t"), [], 111 * SECOND)
    agree(False)


def test_accepting_changes_the_graph_and_goes_before_history(office):
    ann_leaves(office)
    office.rule("accepted", DESK)
    office.rule("rejected", VPN)
    assert office.facts("ann") == {"ann uses vpn"}
    assert list(office.queue()) == listed(office) == []
    assert at_end(office) == [("t", 1, VPN, False), ("t", 2, DESK, True)]
    truth, replica = Truth(Settings()), office.writer.replica
    labels = truth.with_partial_feedback(replica, truth.labels(replica, ["e1"]))
    assert labels.sizes.tolist() == [2] and labels.complete.all(), "the wiki, and now the desk"


@pytest.mark.parametrize(
    ("later", "left"),
    [
        ([("uses", "vpn", 5, "delete")], [DESK]),
        ([("uses", "vpn", 5, "delete"), ("uses", "vpn", 6)], [DESK]),
        ([("uses", "vpn", 5)], [DESK]),  # seen again, so that accepting would change nothing
        ([("in", "team", 5), ("uses", "wiki", 5)], []),  # she is back
    ],
)
def test_what_later_events_have_settled_is_left_out(office, later, left):
    ann_leaves(office)
    office.send(*(event(f"l{n}", "ann", *one) for n, one in enumerate(later)), backfill=True)
    assert list(office.queue()) == listed(office) == left
    assert [one[2] for one in at_end(office)] == [VPN, DESK]


def test_a_retracted_event_neither_proposes_nor_makes_a_change(office):
    ann_leaves(office)
    office.send(retracted=["e2"])
    assert list(office.queue()) == listed(office) == [DESK, WIKI, VPN]


def test_with_follow_each_event_is_judged_when_that_time_has_passed(tmp_path):
    with Office(tmp_path / "home", follow="2d") as office:
        ann_leaves(office, transaction=None)
        assert office.queue() == {} and listed(office, "--follow", "2d") == []
        office.send(*(event(f"l{n}", "x", "is", f"y{n}", 4) for n in range(3)), backfill=True)
        assert list(office.queue()) == listed(office, "--follow", "2d") == [DESK, VPN]
        assert "try --follow" in run(office.home, "forgotten").stderr


def test_a_choice_stands_together_and_only_one_of_it_is_taken(office):
    bob_is_promoted(office)
    rows = office.get("queue")["rows"]
    assert [(short(row["change"]), row["choice"]) for row in rows] == [
        *((SENIOR, 1), (CHIEF, 1), ("+bob has car", None))
    ]
    assert [one.choice for one in Home(office.home).forgotten()] == [1, None, 1]
    assert "only one update" in office.rule("accepted", SENIOR, CHIEF, event_id="p1")["error"]
    assert office.rule("accepted", SENIOR, CHIEF, "+bob has car")["left"] == {"one_choice": 2}
    assert office.facts("bob") == {"bob has car"}
    undo = office.rule("accepted", SENIOR)["undo"]
    assert office.queue() == {} and listed(office) == []
    assert office.standings("p2") == {CHIEF: "chosen_otherwise"}
    office.request("/api/decisions", undo)
    assert list(office.queue()) == [SENIOR, CHIEF]


def test_an_acceptance_settles_its_choice_before_the_store_has_it(office):
    bob_is_promoted(office)
    office.send = lambda *said: office.writer.replica.apply(LogRecord.of(said))
    office.rule("accepted", SENIOR)
    assert office.rule("accepted", CHIEF)["left"] == {"not_open": 1}


def test_a_choice_that_the_transaction_made_leaves_nothing_forgotten(office):
    bob_is_promoted(office)
    office.publish(event("p3", "bob", "is", "senior", 3, transaction="p"), [proposal(CHIEF, 0.3)])
    assert [one[2] for one in at_end(office)] == listed(office) == ["+bob has car"]


def test_a_bulk_transaction_keeps_its_early_changes_in_order(office):
    office.publish(
        event("b", "x", "is", "y", transaction="b"), [proposal(CHIEF, 0.4), proposal(SENIOR, 0.9)]
    )
    office.send(
        *(event(n, f"x{n}", "is", "y", transaction="b") for n in range(12_000)), answer=False
    )
    assert list(office.queue()) == listed(office) == [SENIOR, CHIEF]


def test_explain_and_consume_show_the_reason_the_choice_and_the_floors(office):
    office.writer.activate(doubts=("not_calibrated",))
    updates = [proposal(SENIOR, 0.6, choice=1, why="8 of 9 did"), proposal(CHIEF, 0.5, choice=1)]
    one = office.publish(event("p", "bob", "is", "junior", op="delete", transaction="t"), updates)
    explained = run(office.home, "explain", "p").stdout
    for text in (explained, describe(one)):
        assert "8 of 9 did" in text and text.count("choice 1") == 2
        assert "recall at least 0.57, precision at least 0.74" in text
    assert "calibration could not show" in explained and "Transaction: t" in explained


def test_the_sure_tier_leaves_a_choice_to_the_reviewer():
    updates = [
        Update("add", "bob", "is", title, 1, 1.0, "sure", [], **more)
        for title, more in (("senior", {"choice": 1}), ("chief", {"choice": 1}), ("here", {}))
    ]
    published = UpdateSet(
        event_id="e",
        event=event("e", "bob", "is", "junior"),
        seq=1,
        model=None,
        truncated=False,
        guarantee=Guarantee(0.1, 0.05, True),
        updates=updates,
    )
    assert _sure_part(published) == Feedback("e", [Change("add", "bob", "is", "here", 1)], False)
