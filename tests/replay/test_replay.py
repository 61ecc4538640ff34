import json

import pytest
from click.testing import CliRunner

from ripplekg.cli import main
from ripplekg.messages import Change, Feedback, encoder
from ripplekg.storage.registry import Registry
from tests.world import event, random_events, write_pack

WEIGHTS = {"helps": 2, "trusts": 2, "fears": 2, "joins": 1, "meets": 3}
OLD = ["add A helps B; B trusts C; add A likes C", "add A likes B; B fears C; add A avoids C"]
NEW = [OLD[1], "add A joins B; A joins C; delete A joins C", "add A helps B; C fears B; add C x A"]


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def replay(source, out, *flags):
    run("replay", source, "--out", out, *flags)
    sets = (out / "updates.jsonl").read_bytes()
    return sets, json.loads((out / "report.json").read_text())


def written(path, messages):
    path.write_bytes(encoder.encode_lines(messages))
    return path


@pytest.fixture
def source(tmp_path):
    return written(tmp_path / "events.jsonl", random_events(0, 2000, 100, WEIGHTS, deletes=0))


@pytest.fixture
def pack(tmp_path):
    return write_pack(tmp_path / "old.toml", OLD)


def test_kafka_and_any_batch_size_give_the_same_sets(source, pack, tmp_path, broker):
    sets, report = replay(source, tmp_path / "kafka", "--rules", pack, "--broker", broker)
    assert replay(source, tmp_path / "local", "--rules", pack, "--batch-size", 7)[0] == sets
    assert (report["events"], report["certified"], report["transport"]) == (300, True, "kafka")
    assert report["coverage"]["cascades"] > 30 and report["provider"].endswith("ExecutionProvider")
    assert min(report["coverage"]["recall"], report["coverage"]["precision"]) > 0.97
    assert report["recall_by"]["hop"]["2"]["recall"] > 0.97


def test_the_model_is_the_same_whatever_comes_after_calibration(source, pack, tmp_path):
    events = [json.loads(line) for line in source.read_text().splitlines()]
    other = written(tmp_path / "other.jsonl", [*events[:1700], event("z", "a", "helps", "b", 99)])
    flags = "--rules", pack, "--train-until", "1970-02-10", "--calibrate-until", "1970-03-27"
    models = [replay(one, tmp_path / one.stem, *flags)[1]["model"] for one in (source, other)]
    assert models[0] == models[1]


def test_feedback_labels_enter_the_graph_alike_in_process_and_through_kafka(tmp_path, broker):
    events, feedback, clubs = [], [], {}
    for one in random_events(0, 900, 40, {"joins": 1}, deletes=0):
        old, clubs[one.subject] = clubs.get(one.subject, one.object), one.object
        ended = [Change("delete", one.subject, "joins", old)] if old != one.object else []
        events.append(one)
        feedback.append(Feedback(one.id, ended))
    source = written(tmp_path / "events.jsonl", events)
    flags = "--feedback", written(tmp_path / "labels.jsonl", feedback), "--no-forecast"
    sets, report = replay(source, tmp_path / "local", *flags)
    assert replay(source, tmp_path / "kafka", *flags, "--broker", broker)[0] == sets
    assert report["coverage"]["recall"] > 0.9 and report["coverage"]["precision"] == 1


def test_too_few_labels_earn_no_promise(source, pack, tmp_path):
    flags = "--scorer", "patterns", "--no-forecast", "--train-until", "1970-03-25"
    sets, report = replay(
        source, tmp_path, "--rules", pack, *flags, "--calibrate-until", "1970-03-27"
    )
    assert not any(json.loads(line)["guarantee"]["certified"] for line in sets.splitlines())
    assert "at least 29 are needed" in report["verdict"] and report["coverage"]["recall"] == 1


def test_a_pack_that_is_served_needs_no_labels_but_yields_to_feedback(source, pack, tmp_path):
    flags = "--rules", pack, "--scorer", "rules", "--no-forecast", "--train-until", "1970-03-25"
    flags += "--calibrate-until", "1970-03-27"
    lines, report = replay(source, tmp_path / "exact", *flags)
    updates = [one for line in lines.splitlines() for one in json.loads(line)["updates"]]
    assert report["certified"] and {one["tier"] for one in updates} == {"sure"}

    events = map(json.loads, source.read_text().splitlines())
    held_out = next(one["id"] for one in events if one["time"].startswith("1970-03-26"))
    missed = {"op": "add", "subject": "x", "relation": "unforeseen", "object": "y"}
    (feedback := tmp_path / "f.jsonl").write_text(
        json.dumps({"event_id": held_out, "updates": [missed]})
    )
    assert not replay(source, tmp_path / "denied", *flags, "--feedback", feedback)[1]["certified"]


def test_without_labels_there_are_still_forecasts(source, tmp_path):
    sets, report = replay(source, tmp_path, "--forecaster", "recurrency")
    assert "--feedback or --rules" in report["verdict"]
    assert all(json.loads(line)["forecast"]["objects"] for line in sets.splitlines())


def test_the_live_loop_recovers_from_a_drift_that_it_is_not_told_of(pack, tmp_path):
    source = written(tmp_path / "e.jsonl", random_events(0, 4000, 150, WEIGHTS, 0, a_day=40))
    drift = "--later-rules", "1970-02-25", write_pack(tmp_path / "new.toml", NEW)
    flags = "--rules", pack, "--no-forecast", "--calibrate-until", "1970-02-20", *drift
    loop = "--retrain-every", "30d", "--feedback-delay", "1d"
    sets, report = replay(source, tmp_path / "out", *flags, *loop)
    steps = [one["what"].partition(":")[0] for one in report["milestones"]]
    assert steps[:3] == ["not certified", "retrained (alarm)", "certified"]
    assert "alarm" in report["milestones"][0]["what"] and 0.7 < report["certified_share"] < 1
    recalls = [period["coverage"]["recall"] for period in report["periods"]]
    assert min(recalls) < 0.3 and min(recalls[-10:]) > 0.95
    assert json.loads(sets.splitlines()[-1])["model"] == report["model"]


def test_the_live_loop_retrains_forecasts_alike_in_process_and_through_kafka(
    source, pack, tmp_path, broker
):
    flags = "--rules", pack, "--scorer", "rules", "--retrain-every", "5d", "--feedback-delay", "1d"
    sets, report = replay(source, tmp_path / "local", *flags)
    assert replay(source, tmp_path / "kafka", *flags, "--broker", broker)[0] == sets
    lines = [json.loads(line) for line in sets.splitlines()]
    assert len({one["model"] for one in lines}) == 3 and report["certified"]
    assert all(one["forecast"] for one in lines)


def test_a_replay_replaces_its_own_home_and_no_other(source, pack, tmp_path):
    flags = source, "--out", tmp_path, "--rules", pack, "--scorer", "rules", "--no-forecast"
    run("replay", *flags)
    run("replay", *flags)
    precious = tmp_path / "home" / "stores" / "worker-0.duckdb"
    precious.write_text("in use")
    assert "choose another --out" in run("replay", *flags, code=1)
    assert precious.exists()


def test_titer_scores_cascades(tmp_path, pack):
    source = written(tmp_path / "e.jsonl", random_events(0, 900, 40, WEIGHTS, deletes=0))
    flags = "--rules", pack, "--scorer", "titer", "--no-forecast", "--train-until", "1970-01-20"
    sets, report = replay(source, tmp_path, *flags)
    scores = {one["score"] for line in sets.splitlines() for one in json.loads(line)["updates"]}
    assert report["certified"] and report["coverage"]["recall"] >= 0.9 and len(scores) > 20


def test_train_calibrate_and_models_as_one_off_jobs(source, pack, tmp_path):
    home, registry = ("--home", tmp_path), Registry(tmp_path)
    train = "train", source, *home, "--rules", pack, "--scorer", "patterns", "--no-forecast"
    assert "certified for recall 0.9" in run(*train)
    first = registry.chosen()
    assert "recall 0.95" in run("calibrate", source, *home, "--rules", pack, "--alpha", 0.05)
    second = registry.chosen()
    assert f"{second} stays chosen" in run(*train, "--alpha", 0.001, code=1)
    listing = run("models", *home)
    assert f"  {first}" in listing and f"* {second}" in listing and "too few labels" in listing
    run("models", "rollback", *home)
    assert registry.chosen() == first != second


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--rules", "missing.toml"), "no rule pack 'missing.toml'"),
        (("--scorer", "rules"), "give --rules"),
        (("--calibrate-until", "1999-01-01"), "no events are left to stream"),
        (("--hops", "5"), "--hops cannot be '5'"),
    ],
)
def test_a_mistake_gets_one_line(source, tmp_path, flags, complaint):
    last = run("replay", source, "--out", tmp_path, *flags, code=1).splitlines()[-1]
    assert last.startswith("Error: ") and complaint in last
