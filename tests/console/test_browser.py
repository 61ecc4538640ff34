import json
import random
import subprocess
import sys

from click.testing import CliRunner
from playwright.sync_api import expect

from ripplekg.api import Change, Client, Feedback, Home
from ripplekg.cli import main
from ripplekg.messages import encoder
from tests.console.office import Office, change
from tests.questions.homes import AWKWARD, awkward_events, choose_model, lines_of, run, ties
from tests.streams.harness import RunningWorker, Site
from tests.world import event, random_events


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_by_keyboard(page, office):
    office.send(event("e1", "X", "aids", "B", 1), event("e2", "X", "aids", "B", 2))
    page.goto(office.url)
    rows = page.locator("#rows li")
    expect(rows).to_contain_text(["X allies D", "X allies C", "X trades E"])
    expect(page.locator(".triggers button")).to_have_text(
        ["1970-01-02: + X, aids, B", "1970-01-03: + X, aids, B"]
    )
    press(page, "]")
    expect(page.locator(".about dd").first).to_have_text("e2")
    press(page, "r", "a")
    expect(page.locator("#message")).to_contain_text("Accepted 1 change")
    assert office.said("e2") == ({"X allies C"}, {"X allies D"}, False)
    expect(rows).to_contain_text(["X trades E"])
    press(page, "u")
    expect(rows).to_have_count(2)
    press(page, "k", "x", "j", "x", "a")
    expect(page.locator("#message")).to_contain_text("Accepted 2 changes")
    expect(rows).to_have_count(0)

    press(page, "/", "e", "2", "Enter")
    expect(page.locator(".card.accepted")).to_have_count(2)
    press(page, "n", "X", "Tab", "f", "Tab", "Q", "Enter")
    expect(page.locator("#message")).to_contain_text("the graph has no entity 'Q'")
    expect(page.get_by_label("a new name")).to_be_focused()
    press(page, "Space", "Enter")
    expect(page.locator(".card.accepted")).to_have_count(3)
    assert not office.said("e2")[2]
    press(page, "c")
    expect(page.locator("#message")).to_contain_text("Marked as complete")
    assert office.said("e2") == ({"X allies C", "X trades E", "X f Q"}, {"X allies D"}, True)
    assert office.said("e1") == ({"X allies C", "X trades E"}, {"X allies D"}, False)


def test_by_mouse(page, office):
    office.send(event("e", "X", "aids", "B", 1), event("war", "B", "fights", "D", 2))
    page.goto(office.url)
    rows = page.locator("#rows li")
    page.get_by_label("Relation").first.select_option("allies")
    expect(rows).to_have_count(3)
    page.locator("#tick-all").check()
    page.locator("#reject-ticked").click()
    expect(page.locator("#message")).to_contain_text("Rejected 3 changes")
    assert office.said("war") == (set(), {"B allies D"}, False)

    page.get_by_role("button", name="Rejected").click()
    rows.filter(has_text="X allies C").click()
    page.locator("#chosen").get_by_role("button", name="Restore").click()
    expect(page.locator("#message")).to_contain_text("Took back")

    page.get_by_label("Relation").first.select_option("")
    page.get_by_role("button", name="Update sets").click()
    expect(page.locator(".tree > ul > li > ul .card")).to_contain_text("given C trades E")
    complete = page.get_by_role("button", name="Nothing is missing")
    expect(complete).to_be_disabled()
    page.locator(".card", has_text="X trades E").get_by_role("button", name="Reject").click()
    page.get_by_role("button", name="Accept 1 undecided").click()
    complete.click()
    expect(rows).to_have_count(1)
    assert office.said("e") == ({"X allies C"}, {"X allies D", "X trades E"}, True)


def test_names_stay_text_behind_the_token(page, tmp_path):
    history, events = awkward_events()
    with Office(tmp_path / "home", review_token="sésame") as office:
        office.send(*history, backfill=True)
        [published] = office.send(events[0])
        page.goto(office.url)
        page.get_by_label("Token").fill("sésame")
        press(page, "Enter")
        expect(page.locator(".card")).to_have_count(1 + len(published.updates))
        page.locator("#rows li", has_text="<img").click()
        expect(page.locator("figure")).to_contain_text(AWKWARD[1])
        for place in ("#rows", ".tree"):
            assert set(AWKWARD) < set(page.locator(f"{place} .entity").all_text_contents())
        assert page.locator("blockquote").text_content() == AWKWARD[1]
        assert {AWKWARD[1], "7"} < set(page.locator(".about dd").all_text_contents())
        assert page.locator("body img, body script").count() == 0
        page.locator("#tick-all").check()
        press(page, "a")
        expect(page.locator("#message")).to_contain_text("Accepted")
        assert set(AWKWARD) < {fact.object for fact in Home(office.home).facts(subject="X")}


def test_a_page_of_another_origin_cannot_decide(page, office, tmp_path):
    office.send(event("e", "X", "aids", "B"))
    body = json.dumps({"rulings": [{"change": change("+X allies C"), "verdict": "accepted"}]})
    post = """([url, body, mode]) => fetch(url, {
        method: "POST", body, mode, headers: {"Content-Type": "application/json"},
    }).then(() => "sent", () => "refused")"""
    with Office(tmp_path / "other") as other:
        page.goto(f"{other.url}/healthz")
        for mode in ("cors", "no-cors"):
            page.evaluate(post, [f"{office.url}/api/decisions", body, mode])
    assert office.said("e") is None
    page.goto(f"{office.url}/healthz")
    page.evaluate(post, [f"{office.url}/api/decisions", body, "cors"])
    assert office.said("e")


def test_serve_from_an_event_to_a_reviewed_update(page, broker, tmp_path):
    with Site(broker, tmp_path, scorer="patterns", forecast=False) as site:
        choose_model(site.home)
        output, pack = tmp_path / "serve.log", tmp_path / "pack.toml"
        with output.open("w") as file:
            command = [sys.executable, "-m", "ripplekg", "serve", "--rules", pack]
            process = subprocess.Popen(command, env=site.variables(), stdout=file, stderr=file)
        site.workers.append(serve := RunningWorker(process, output))
        client = Client(**site.given)
        client.produce(ties(), backfill=True)
        client.produce([event("e", "X", "aids", "B", 1)])
        page.goto(serve.ready().says(r"The review page is at (\S+)")[1])
        expect(page.locator("#rows li")).to_have_count(3)
        expect(page.locator("#promise")).to_contain_text("100.0%recall on 1 cascade")
        expect(page.locator("#promise")).to_contain_text("90.0%target")

        expect(page.locator(".card")).to_have_count(4)
        press(page, "Enter", "a", "a", "a", "n", "X", "Tab", "f", "Tab", "Q", "Enter")
        page.get_by_label("a new name").check()
        press(page, "Enter")
        expect(page.locator(".card.accepted")).to_have_count(4)
        press(page, "c")
        expect(page.locator("#promise")).to_contain_text("75.0%recall on 1 cascade")
        changes = client.changes(idle_seconds=60)
        assert any(one.cause == "feedback" and one.object == "Q" for one in changes)
        changes.close()
        assert len(lines_of(run(site.home, "facts", "--subject", "X"))) == 5
        assert "Missed, says feedback" in run(site.home, "explain", "e").stdout
        serve.stop()


def test_the_report_draws_its_charts_and_keeps_names_as_text(page, tmp_path):
    events = random_events(0, 1500, 150, {"aids": 3, "allies": 2, "trades": 1}, deletes=0)
    # Each relation is answered in kind with a chance of its own, so that scores differ.
    chance, shares, feedback = random.Random(0), {"aids": 0.95, "allies": 0.7, "trades": 0.4}, []
    for one in events:
        one.subject, one.object = (name + "".join(AWKWARD) for name in (one.subject, one.object))
        answer = Change("add", one.object, f"also {one.relation}", one.subject)
        feedback.append(Feedback(one.id, [answer] * (chance.random() < shares[one.relation])))
    feedback[-1].updates = [Change("add", AWKWARD[1], AWKWARD[1], AWKWARD[3])] + [
        Change("add", "X", "f", name) for name in "AB"
    ]
    source, labels = tmp_path / "<i>.jsonl", tmp_path / "said.jsonl"
    source.write_bytes(encoder.encode_lines(events))
    labels.write_bytes(encoder.encode_lines(feedback))
    options = ["--feedback", labels, "--scorer", "patterns", "--forecaster", "recurrency"]
    result = CliRunner().invoke(
        main, list(map(str, ["replay", source, "--out", tmp_path, "--hops", 1, *options]))
    )
    assert result.exit_code == 0, result.output

    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text("Replay of <i>.jsonl")
    expect(page.locator("#verdict")).to_contain_text("meeting the target of 0.9")
    expect(page.get_by_role("img", name="Recall over time").locator("circle").first).to_be_visible()
    chart = page.get_by_role("img", name="Recall against set size")
    tradeoff = json.loads((tmp_path / "report.json").read_text())["calibration"]["tradeoff"]
    frame, spots = (
        chart.bounding_box(),
        [one.bounding_box() for one in chart.locator("circle").all()],
    )
    assert len(spots) == len(tradeoff) and tradeoff[0]["recall"] > tradeoff[-1]["recall"]
    assert spots[0]["x"] > spots[-1]["x"] and spots[0]["y"] < spots[-1]["y"]
    for start, length in (("x", "width"), ("y", "height")):
        assert all(0 < one[start] - frame[start] < frame[length] for one in spots)
    expect(chart).to_contain_text(f"alpha {tradeoff[0]['alpha']}")
    for heading in ("Set sizes", "Recall by kind of update", "Example cascades", "worst misses"):
        expect(page.get_by_role("heading", name=heading)).to_be_visible()
    expect(page.locator("body")).to_contain_text(f"{AWKWARD[1]} {AWKWARD[1]} {AWKWARD[3]}")
    expect(page.get_by_role("cell", name=AWKWARD[1], exact=True)).to_be_visible()
    assert page.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
