"""What every scorer must do: all those of the table, and the plug-in of docs/how-to/scorers.md."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from ripplekg.calibration.sweep import true_rows
from ripplekg.compiled.arrays import NONE
from ripplekg.inference.cascade.scorers import COCHANGE, PATTERNS, SCORERS, scorer_entry
from ripplekg.inference.changes import CHANGE
from ripplekg.inference.models.model import load_engine, spec_in
from ripplekg.inference.scene import Batch
from ripplekg.messages import LogRecord
from ripplekg.research.baselines import fit
from ripplekg.research.baselines.scorer import by_event, joined
from ripplekg.storage.replica import Replica
from ripplekg.training.cascade.fit import fit_cascades
from tests.world import batch_of, event, named, replica_of


def fitted(world, name, folder):
    """Returns the torch module that was exported, if the scorer is a baseline."""
    modules, fit_baseline = [None], fit.fit_baseline
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "fit_baseline", lambda *given: modules.append(fit_baseline(*given)))
        for constant, quicker in (("_RATES", [3]), ("_ROUNDS", 2), ("_MOST_EPOCHS_A_ROUND", 0)):
            patch.setattr(fit, constant, quicker)
        settings = replace(world.settings, scorer=name)
        fit_cascades(world.material, settings, folder, mined=world.mined)
    assert spec_in(folder).scorer == name
    return modules[-1]


@pytest.fixture(scope="module", params=[*SCORERS, "object-rate"])
def model(request, world, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return request.param, folder, fitted(world, request.param, folder)


def scores(folder, graph, batch):
    """{(seq, hop, op, subject, relation, object): score}"""
    hops = load_engine(folder, graph, "cpu").cascade(batch, [0, 0])
    return {
        (batch.seqs[change[0]], *change[1:]): row["score"][0]
        for hop in hops
        for row in hop.candidates[:, None]
        for change in named(graph, row)
    }


def test_it_learns_which_candidates_are_true_and_gives_chances(world, model):
    labels = world.material.held_out
    engine = load_engine(model[1], world.material.graph, "cpu", PATTERNS)
    found = engine.cascade(labels.batch, [0])[0].candidates
    assert ((found["score"] >= 0) & (found["score"] <= 1)).all()
    if scorer_entry(model[0]).fit:
        # TiTer learns from the events, which are random here. Only its scaling sees the labels.
        least = 0.5 if model[0] == "titer" else 0.62
        assert roc_auc_score(true_rows(found, labels) != NONE, found["score"]) > least


def test_a_score_does_not_depend_on_its_batch(world, model):
    graph, batch = world.material.graph, world.material.held_out.batch.take(slice(40))
    engine = load_engine(model[1], graph, "cpu")
    together = engine.cascade(batch, [0, 0])
    # The co-change model goes on only from likely changes, and keeps only likely candidates.
    assert all(len(hop.candidates) for hop in together[: 1 if model[0] == COCHANGE else None])
    for place in range(len(batch.seqs)):
        for hop, alone in zip(together, engine.cascade(batch.take([place]), [0, 0]), strict=True):
            own = hop.candidates[hop.candidates["event"] == place]
            assert own["score"].tolist() == alone.candidates["score"].tolist()


def test_a_score_depends_neither_on_later_events_nor_on_relation_numbers(world, model):
    batch = world.material.held_out.batch.take(slice(20))
    later = Replica()
    later.graph.relations.numbers(["joins", "other", "likes", "fears", "trusts"])
    later.apply(LogRecord.of(world.events))
    expected = scores(model[1], world.material.graph, batch)
    assert expected and scores(model[1], later.graph, Batch.at(later.graph, batch.seqs)) == expected


def test_it_scores_names_that_it_has_never_seen(model):
    triples = [("乙", "trusts", "x" * 500), ("乙", "is new to", "乙"), ("Ä", "helps", "乙")]
    replica = replica_of([event(number, *one) for number, one in enumerate(triples)])
    found = scores(model[1], replica.graph, batch_of(replica))
    assert ("add", "Ä", "likes", "x" * 500) in [change[2:] for change in found]
    assert all(0 <= score <= 1 for score in found.values())


def test_onnx_runtime_scores_each_event_as_torch_scored_them_together(world, model):
    _, folder, module = model
    if module is None:
        pytest.skip("not a torch module")
    graph, batch = world.material.graph, world.material.held_out.batch.take(slice(30))
    engine = load_engine(folder, graph, "cpu", PATTERNS)
    found = engine.cascade(batch, [0])[0].candidates
    scene = batch.scene(graph, {}, np.empty(0, CHANGE))
    inputs = joined([engine.scorer.reader.read(batch, scene, part) for part in by_event(found)])
    with torch.no_grad():
        logits = module.eval()(*map(torch.from_numpy, inputs.values()))
    np.testing.assert_allclose(found["score"], expit(logits.numpy()), atol=1e-4)


def test_a_seed_fixes_its_files_and_none_is_a_pickle(world, model, tmp_path):
    name, folder, _ = model
    fitted(world, name, tmp_path)
    first, second = (
        {path.name: path.read_bytes() for path in one.rglob("*.*")} for one in (folder, tmp_path)
    )
    assert [name for name in first if first[name] != second[name]] == []
    assert all(name.endswith((".onnx", ".json", ".npy", ".safetensors")) for name in first)
    for path in folder.rglob("*.npy"):
        np.load(path, allow_pickle=False)
