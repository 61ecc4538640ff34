import json
import re

import pytest
from click.testing import CliRunner

from ripplekg.cli import main
from tests.questions.homes import lines_of, run


def demo(*options):
    return CliRunner().invoke(main, ["demo", *map(str, options)], catch_exceptions=False).output


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    return out, demo("--out", out)


def test_the_demo_catches_the_change_that_it_left_out_and_says_why(history):
    out, output = history
    left_out = re.search(r"out of it:\n +(.+)\n", output)[1]
    assert re.search(rf"{re.escape(left_out)}  \(weight.*\n +after .*\n +why: ", output)
    assert "is number 1 of" in output and "synthetic" in (out / "report.html").read_text()


def test_the_report_the_file_and_the_command_agree_on_what_was_forgotten(history):
    out, _ = history
    found = [json.loads(line) for line in (out / "forgotten.jsonl").read_text().splitlines()]
    events = [json.loads(line) for line in (out / "synthetic.jsonl").read_text().splitlines()]

    def key(one):
        return tuple(map(one.get, ("transaction", "op", "subject", "relation", "object")))

    assert set(map(key, found)).isdisjoint(map(key, events))
    summary = json.loads((out / "report.json").read_text())["forgotten"]
    assert summary["changes"] == len(found) > summary["transactions"] > 0
    assert summary["likeliest"][0] == max(found, key=lambda one: one["weight"])
    assert summary["likeliest"][0]["subject"] in (out / "report.html").read_text()
    still_undone = set(map(key, lines_of(run(out / "home", "forgotten"))))
    assert still_undone and still_undone <= {key(one) for one in found if not one["made_later"]}


def test_the_totals_add_up(history):
    report = json.loads((history[0] / "report.json").read_text())
    totals, coverage = report["totals"], report["coverage"]
    assert totals["found"] + totals["missed"] == coverage["true_updates"]
    assert 1 - totals["false"] / coverage["proposed_updates"] == pytest.approx(
        coverage["precision"]
    )


def test_patterns_says_what_changes_together(history):
    output = run(history[0] / "home", "patterns", "--relation", "has title").stdout
    assert re.search(
        r"after - A --\[has title\]--> B\n( +\d+%  .*\n)*? +\d+%  \+ A --\[has title", output
    )


def test_kafka_leaves_the_same_changes_forgotten(history, broker, tmp_path):
    demo("--out", tmp_path, "--broker", broker)
    assert (tmp_path / "forgotten.jsonl").read_text() == (
        history[0] / "forgotten.jsonl"
    ).read_text()


def test_the_icews_demo_shows_certified_sets_and_says_that_they_are_synthetic(tmp_path):
    output = demo("--icews", "--out", tmp_path)
    assert "(hop 2" in output and "given " in output and "meeting the target of 0.9" in output
    assert "synthetic" in output and "synthetic" in (tmp_path / "report.html").read_text()
