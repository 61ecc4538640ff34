import json

import numpy as np
import pytest
from click.testing import CliRunner

from ripplekg.cli import main
from ripplekg.inference.forecast.ranking import Ranking
from ripplekg.messages import encoder
from ripplekg.research.forecast.continual import snapshots_of
from ripplekg.research.forecast.ranks import filtered_ranks
from ripplekg.times import FOREVER
from tests.forecast.streams import day, event, stream


def evaluate(folder, command, events, *flags):
    folder.mkdir(exist_ok=True)
    source = folder / "events.jsonl"
    source.write_bytes(encoder.encode_lines(events))
    arguments = ["evaluate", command, str(source), "--out", str(folder / "out"), *flags]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def rankings(folder, events, *flags):
    bounds = ["--train-until", "2020-01-16", "--calibrate-until", "2020-01-19"]
    result = evaluate(
        folder, "forecast", events, *bounds, "--update-every", "3", "--networks", "1", *flags
    )
    assert result.exit_code == 0, result.output
    lines = [json.loads(line) for line in (folder / "out/rankings.jsonl").read_text().splitlines()]
    found = {(q["entity"], q["relation"], q["inverse"], q["time"]): q["ranking"] for q in lines}
    assert len(found) == len(lines)
    return found


def test_ranks_are_filtered_and_ties_take_their_mean():
    ranking = Ranking(np.array([[1, 2, 3, 4, 5, -1]]), np.array([[0.4, 0.3, 0.1, 0.1, 0.1, 0]]))
    ranks = filtered_ranks(ranking, np.zeros(3, np.int64), np.array([2, 4, 9]), entity_count=10)
    assert ranks.tolist() == [2, 3, 6]


@pytest.mark.parametrize("kind", ["ranker", "titer"])
def test_a_query_sees_neither_the_future_nor_the_rest_of_its_day(kind, tmp_path):
    events = stream(days=24, per_day=12)
    whole = rankings(tmp_path / "whole", events, "--forecaster", kind)
    asked = events[21 * 12]
    altered = [
        *events[: 21 * 12],
        event("Stranger", "unheard of", asked.subject, day(21)),
        event(asked.subject, asked.relation, "A new answer", day(21)),
        *stream(days=2, first_day=22, seed=4),
    ]
    changed = rankings(tmp_path / "altered", altered, "--forecaster", kind)
    shared = [query for query in whole if query in changed and query[3] <= asked.time]
    assert (asked.subject, asked.relation, False, asked.time) in shared and len(shared) > 30
    assert all(changed[query] == whole[query] for query in shared)
    assert any(changed[query] != whole[query] for query in (whole.keys() & changed) - set(shared))


def test_the_report_agrees_with_the_rankings(tmp_path):
    events = stream(days=24, per_day=12)
    found, answers = rankings(tmp_path, events, "--without", "titer"), []
    for e in events[18 * 12 :]:
        answers.append(((e.subject, e.relation, False, e.time), e.object))
        answers.append(((e.object, e.relation, True, e.time), e.subject))
    assert found.keys() == {query for query, _ in answers}
    hits = [
        next(name for name in found[query] if name == answer or (query, name) not in answers)
        == answer
        for query, answer in answers
    ]
    metrics = json.loads((tmp_path / "out/report.json").read_text())["metrics"]
    assert metrics["queries"] == len(answers)
    assert metrics["hits_1"] == pytest.approx(np.mean(hits)) and metrics["hits_1"] > 0.3


def test_a_year_has_the_papers_snapshots():
    snapshots = snapshots_of(np.arange(365), None)
    assert len(snapshots) == 33
    assert snapshots[:2] == [(112, 126, 141), (146, 147, 148)]
    assert snapshots[-1] == (363, 364, FOREVER)


def test_continual_runs_each_model_once_and_plots_them(tmp_path):
    events, names = stream(days=26, per_day=15), ["recurrency", "titer/full", "tango/layer"]
    flags = [flag for name in names for flag in ("--model", name)]
    result = evaluate(tmp_path, "continual", events, *flags)
    assert all(name in result.stdout for name in names)
    assert (tmp_path / "out/continual.png").read_bytes().startswith(b"\x89PNG")
    for name in names:
        found = json.loads((tmp_path / f"out/{name.replace('/', '-')}.json").read_text())
        assert found["average"]["mrr"] > 0.25  # guessing gives 0.11
        assert found["average"]["queries"] == 2 * 15 * 4
        assert sum(band["queries"] for band in found["by_frequency"]) == 2 * 15 * 4
    kept = (tmp_path / "out/recurrency.json").read_bytes()
    assert evaluate(tmp_path, "continual", events, *flags).stdout == result.stdout
    assert (tmp_path / "out/recurrency.json").read_bytes() == kept
    evaluate(tmp_path, "continual", events[1:], "--model", "recurrency")
    assert (tmp_path / "out/recurrency.json").read_bytes() != kept


@pytest.mark.parametrize(
    ("command", "cause"), [("forecast", "and to score"), ("continual", "distinct times")]
)
def test_a_source_that_is_too_short_is_refused(command, cause, tmp_path):
    result = evaluate(tmp_path, command, stream(days=1))
    assert result.exit_code == 1 and cause in result.output
