"""What the page says of each decision is what the log holds, whatever goes wrong meanwhile."""

import threading

import pytest
from playwright.sync_api import expect

from tests.console.office import change
from tests.console.test_browser import press
from tests.console.test_forgotten import ann_leaves, bob_is_promoted
from tests.world import event

C, D, E = "+X allies C", "+X allies D", "+X trades E"


@pytest.fixture
def rows(page, office):
    office.send(event("e", "X", "aids", "B", 1))
    page.goto(office.url)
    expect(page.locator(".card")).to_have_count(4)
    return page.locator("#rows li")


def card(page, text):
    return page.locator(".card", has=page.locator("> .fact", has_text=text))


def hold_polls(page):
    """Keep the page as it is, so that it does not learn what other reviewers do."""
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    page.wait_for_load_state("networkidle")


def test_forgotten_changes_come_with_reasons_and_a_choice_is_one(page, office):
    ann_leaves(office)
    bob_is_promoted(office)
    page.goto(office.url)
    rows = page.locator("#rows li")
    expect(rows).to_contain_text(["uses vpn", "has desk", "is senior", "is chief", "has car"])
    expect(page.get_by_role("button", name="Forgotten changes")).to_contain_text("5")
    expect(page.locator("#chosen")).to_contain_text("9 of 10 leavers lost it")
    expect(page.locator(".about")).to_contain_text("recall ≥ 57%, precision ≥ 74%")
    rows.filter(has_text="desk").click()
    expect(card(page, "wiki")).to_contain_text("it has been made")
    expect(card(page, "wiki").get_by_role("button")).to_have_count(0)
    expect(page.get_by_role("button", name="Nothing is missing")).to_have_count(0)

    rows.filter(has_text="senior").click()
    expect(page.get_by_role("group", name="One of these").locator(".card")).to_have_count(2)
    expect(page.get_by_role("button", name="Accept 1 undecided")).to_be_visible()
    page.locator("#tick-all").check()
    press(page, "a")
    expect(page.locator("#message")).to_contain_text("Accepted 3 changes")
    expect(page.locator("#outbox")).to_contain_text("2 changes exclude each other")
    expect(rows).to_have_count(2)
    rows.filter(has_text="chief").click()
    press(page, "a")
    expect(rows).to_have_count(0)
    assert office.facts("bob") == {"bob has car", "bob is chief"} and office.facts("ann") == set()


def test_undo_does_not_overwrite_another_reviewer(page, office, rows):
    press(page, "r", "a")
    expect(page.locator("#message")).to_contain_text("Accepted 1")
    other = page.context.new_page()
    other.goto(office.url)
    card(other, "allies C").get_by_role("button", name="Reject").click()
    expect(other.locator("#message")).to_contain_text("Rejected 1")
    press(page, "u")
    expect(page.locator("#outbox")).to_contain_text("someone else has just rejected X")
    assert office.said("e") == (set(), {C[1:], D[1:]}, False)
    press(page, "u")
    expect(page.locator("#message")).to_contain_text("Undone")
    assert office.said("e") == (set(), {C[1:]}, False)


def test_bulk_decisions_overwrite_nothing_and_say_what_they_did(page, office, rows):
    hold_polls(page)
    office.rule("rejected", D)
    page.get_by_role("button", name="Accept 3 undecided").click()
    expect(page.locator("#outbox")).to_contain_text("someone else has just rejected")
    assert office.said("e") == (set(), {D[1:]}, False)
    expect(rows).to_have_count(2)
    page.locator("#tick-all").check()
    office.rule("accepted", C)
    page.locator("#reject-ticked").click()
    expect(page.locator("#message")).to_contain_text("Rejected 1 change.")
    expect(page.locator("#outbox")).to_contain_text("1 change had just been accepted")
    assert office.said("e") == ({C[1:]}, {D[1:], E[1:]}, False)


def test_accepting_the_undecided_skips_what_has_left_the_queue(page, office, rows):
    card(page, "allies C").get_by_role("button", name="Reject").click()
    page.get_by_role("button", name="Accept 1 undecided").click()
    expect(page.locator("#message")).to_contain_text("Accepted 1")
    assert office.said("e") == ({D[1:]}, {C[1:]}, False)


def test_decisions_stay_pending_while_the_log_is_away(page, office, rows):
    press(page, "r")
    expect(page.locator("#message")).to_contain_text("Saved")
    is_back, send = threading.Event(), office.send

    def send_when_back(*said):
        is_back.wait(120)
        return send(*said)

    office.send = send_when_back
    try:
        press(page, "a", "a", "u")
        expect(page.locator("#outbox .pending")).to_have_count(3)
        expect(page.locator("#rows li[aria-busy]")).to_have_count(2)
        expect(page.locator("#connection")).to_contain_text("Kafka does not answer")
        expect(page.locator("#message")).not_to_contain_text("Saved")
    finally:
        is_back.set()
    expect(page.locator("#message")).to_contain_text("Undone")
    expect(page.locator("#connection")).to_be_empty()
    assert office.said("e") == ({C[1:]}, {D[1:]}, False)


def test_a_decision_whose_answer_is_lost_is_sent_again_and_can_be_undone(page, office, rows):
    page.route("**/api/decisions?", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "a")
    expect(page.locator("#outbox")).to_contain_text("it will be sent again")
    expect(page.locator("#message")).to_contain_text("Accepted 1 change. Saved for 1 event")
    assert office.said("e") == ({D[1:]}, set(), False)
    press(page, "u")
    expect(page.locator("#message")).to_contain_text("Undone")
    assert office.said("e") == (set(), set(), False)


def test_a_double_click_decides_once_and_ticks_outlast_a_filter(page, office, rows):
    page.locator("#chosen").get_by_role("button", name="Accept").dblclick()
    expect(rows).to_have_count(2)
    expect(page.locator("#outbox")).to_be_empty()
    assert office.said("e") == ({D[1:]}, set(), False)
    rows.first.get_by_label("Tick").check()
    page.get_by_label("Relation").first.select_option("trades")
    expect(page.locator("#ticked")).to_have_text("1 ticked, 1 of them not shown")


def test_a_retracted_event_does_not_block_earlier_undo_steps(page, office, rows):
    office.send(event("f", "Y", "aids", "B", 3))
    press(page, "a")
    rows.filter(has_text="Y allies C").click()
    press(page, "a")
    expect(page.locator("#outbox")).to_be_empty()
    office.send(retracted=["f"])
    press(page, "u", "u")
    expect(page.locator("#outbox .pending")).to_have_count(0)
    expect(page.locator("#outbox")).to_contain_text("has been retracted")
    assert office.said("e") == (set(), set(), False)


def test_the_form_refuses_what_never_was_and_is_empty_for_the_next_event(page, office, rows):
    office.send(event("e1", "Y", "aids", "B", 2), event("e12", "Z", "aids", "B", 2))
    page.locator("#add select").select_option("delete")
    page.keyboard.press("Escape")
    press(page, "n", "X", "Tab", *"trades", "Tab", "B", "Enter")
    expect(page.locator("#outbox")).to_contain_text("has never had the fact")
    assert office.said("e") is None
    press(page, "Escape", "/", *"e12", "Enter")
    expect(page.locator(".about dd").first).to_have_text("e12")
    expect(page.get_by_label("Subject")).to_have_value("")
    press(page, "/", "End", "Backspace", "Enter")
    expect(page.locator(".about dd").first).to_have_text("e1")


def test_rejecting_a_parent_tells_of_its_accepted_child(page, office, rows):
    rulings = [{"change": change(one), "verdict": "accepted"} for one in (C, E)]
    office.request("/api/decisions", {"rulings": rulings})
    expect(page.locator(".card.accepted")).to_have_count(2)
    card(page, "allies C").get_by_role("button", name="Reject").click()
    expect(page.locator("#message")).to_contain_text("Still accepted, though what led to them")
