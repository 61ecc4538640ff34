import json
import shutil

import pytest
from click.testing import CliRunner

from ripplekg.cli import main
from ripplekg.messages import encoder
from ripplekg.research.cascade import benchmark, plots, runs


@pytest.fixture(scope="module")
def run(world, tmp_path_factory):
    source = tmp_path_factory.mktemp("source") / "events.jsonl"
    source.write_bytes(encoder.encode_lines(world.events))

    def invoke(command, out, *flags):
        words = [
            *command.split(),
            str(source),
            "--rules",
            world.settings.rules,
            "--out",
            str(out),
            *flags,
        ]
        return CliRunner().invoke(main, [*words, "--text-model", world.settings.text_model])

    return invoke


def results_in(out):
    loaded = (json.loads(path.read_text()) for path in (out / "results").glob("*.json"))
    return {
        (one["configuration"]["variant"], one["configuration"]["candidates"]): one for one in loaded
    }


def sets_of(result, method):
    return next(one for one in result["measures"]["sets"] if one["method"] == method)


def test_the_comparison_stores_each_result_and_goes_on_after_a_stop(run, tmp_path, monkeypatch):
    flags = ["--variant", "taus", "--variant", "object-rate", "--sample", "40"]
    measured, measure = [], runs.measure

    def stop_at_the_third(*given, **named):
        measured.append(given)
        if len(measured) == 3:
            raise KeyboardInterrupt
        return measure(*given, **named)

    monkeypatch.setattr(runs, "measure", stop_at_the_third)
    assert run("evaluate cascade", tmp_path, *flags).exit_code == 1
    assert len(results_in(tmp_path)) == 2
    monkeypatch.delattr(benchmark, "mine_patterns")
    done = run("evaluate cascade", tmp_path, *flags)
    assert done.exit_code == 0 and len(measured) == 4, done.output

    results = results_in(tmp_path)
    ours, pairs = results["taus", "proposer"], results["object-rate", "all-pairs"]
    assert ours["configuration"]["settings"]["hops"] == 2
    assert ours["measures"]["ranking"]["cascades"] == 40
    assert [one["grid_points"] for one in ours["measures"]["timings"]] == [None, 36, 121, 441]
    best, wide = (sets_of(one, "LTT, fewest mistakes") for one in (ours, pairs))
    assert best["coverage"] > 0.95 and best["precision"] > 0.95 and wide["size"] > 10 * best["size"]
    tables = (tmp_path / "tables.md").read_text()
    assert all(f"Table{number}" in tables for number in (" 1", "s 6 and 7", " 8", " 9"))
    assert f"| {best['size']:.2f} / {best['coverage']:.3f}" in tables
    for name in ("proposer.png", "all-pairs.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


def test_stored_patterns_serve_as_fresh_ones_and_other_labels_get_their_own(
    run, tmp_path, monkeypatch
):
    monkeypatch.setattr(plots, "plot_results", lambda *_: None)
    flags = ["--variant", "object-rate,label_noise=0.02", "--candidates", "proposer"]

    def sets(*more):
        shutil.rmtree(tmp_path / "results", ignore_errors=True)
        assert run("evaluate cascade", tmp_path, *more).exit_code == 0
        [result] = results_in(tmp_path).values()
        return result["measures"]["sets"]

    assert (
        sets(*flags) == sets(*flags) != sets("--variant", "object-rate", *flags[2:], "--validate")
    )
    assert len(list(tmp_path.glob("patterns-*.json"))) == 2


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("replay", "--scorer distmul", "no scorer called 'distmul' is installed; there are taus, "),
        ("replay", "--scorer gone", "cannot load the scorer 'gone' (no_such_module)"),
        ("replay", "--scorer half", "has no function `fit`"),
        ("replay", "--scorer logit --no-forecast", "must give each candidate a chance from 0 to 1"),
        (
            "evaluate cascade",
            "--variant taus --variant kgt",
            "kgt5, gone, half, logit, object-rate",
        ),
        ("evaluate cascade", "--variant taus,hops=1", "cannot have 'hops=1'"),
        ("evaluate cascade", "--variant taus,fusion=sum", "--fusion cannot be 'sum'"),
        ("evaluate cascade", "--variant taus,label_noise=10", "noise is a share"),
        ("evaluate cascade", "--variant taus --candidates all-pairs", "cannot score all pairs"),
        (
            "evaluate cascade",
            "--calibrate-until 1999-01-01",
            "no test event has a labelled cascade",
        ),
    ],
)
def test_a_mistake_is_named(run, tmp_path, command, flags, message):
    done = run(command, tmp_path, *flags.split())
    assert done.exit_code == 1 and message in done.output


def test_taus_paper_publishes_all_pairs_under_the_same_promise(run, tmp_path):
    published = {}
    for scorer in ("taus-paper", "patterns"):
        flags = ["--scorer", scorer, "--no-forecast", "--train-until", "1970-02-01"]
        done = run("replay", tmp_path / scorer, *flags, "--calibrate-until", "1970-02-13")
        assert done.exit_code == 0, done.output
        sets = list(map(json.loads, (tmp_path / scorer / "updates.jsonl").read_text().splitlines()))
        assert all(one["guarantee"]["certified"] for one in sets), done.output
        published[scorer] = {
            (one["event_id"], update["op"], update["subject"], update["relation"], update["object"])
            for one in sets
            for update in one["updates"]
        }
    wide, exact = published.values()
    assert len(wide) > 10 * len(exact) and len(wide & exact) > 0.8 * len(exact) > 0
