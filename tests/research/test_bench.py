import json

from click.testing import CliRunner

from ripplekg.cli import main
from ripplekg.messages import encoder
from ripplekg.research.bench.eager import EagerTiter
from ripplekg.sources.synthetic import hub_events, synthetic_events
from tests.world import event

KEYS = {
    *(f"cascade_{way}_vs_passthrough" for way in ("single", "batched", "inprocess")),
    *("full_vs_eager_titer", "full_vs_passthrough", "latency_p50_ms", "latency_p99_ms"),
    *("cost_10m_vs_1m", "replica_events_per_s", "retrain_s", "worker_10m_mb"),
    "latency_relay_p50_ms",
}


def test_a_short_run_writes_every_figure(broker, tmp_path):
    source = tmp_path / "events.jsonl"
    source.write_bytes(encoder.encode_lines(synthetic_events(4000)))
    how = "--rules icews --scorer patterns --no-forecast --seconds 0.05 --facts 2000"
    how += f" --broker {broker}"
    done = CliRunner().invoke(main, ["bench", str(source), "--out", str(tmp_path), *how.split()])
    assert done.exit_code == 0, done.output
    figures = json.loads((tmp_path / "bench.json").read_text())
    assert all(figures[key] > 0 for key in KEYS)
    assert figures["latency_p50_ms"] <= figures["latency_p99_ms"] <= figures["latency_max_ms"]
    assert not list(tmp_path.glob(".bench-*"))


def test_a_home_without_a_model_is_named(tmp_path):
    done = CliRunner().invoke(main, ["bench", "--out", str(tmp_path), "--home", str(tmp_path)])
    assert done.exit_code == 1 and "has no model" in done.output


def test_eager_titer_walks_three_steps_back_in_time():
    path = [event(n, a, "r", b, day=9 - n) for n, (a, b) in enumerate(["ab", "bc", "cd", "de"])]
    later = event("later", "b", "r", "x", day=10)
    model = EagerTiter([*path[::-1], later])
    ranked = model.rank(*model.query_of(event("asked", "a", "r", "?", day=11)))
    assert {model.entity_numbers.names[number] for number in ranked} == set("abcd")


def test_the_hub_stream_has_as_many_facts_as_events():
    events = list(hub_events(["r", "r", "s"], 20_000))
    assert len({(one.subject, one.relation, one.object) for one in events}) == 20_000
