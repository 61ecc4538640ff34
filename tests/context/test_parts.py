"""The fusions, and TAUS with parts swapped or left out."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import load_file

from ripplekg.inference.cascade.taus import TausParts, card_in
from ripplekg.inference.labels.truth import Truth
from ripplekg.inference.models.model import load_engine
from ripplekg.research.scored import all_candidates
from ripplekg.settings import Settings
from ripplekg.times import DAY
from ripplekg.training.cascade import taus_fit
from ripplekg.training.cascade.fit import can_continue, fit_cascades
from ripplekg.training.cascade.fusion import FUSIONS
from ripplekg.training.cascade.taus_model import Taus
from ripplekg.training.history import Split, material_from
from tests.world import random_events, write_pack


def gated(module, h, z):
    update, gate = module.project.weight.chunk(2)
    return h + torch.sigmoid(z @ gate.T) * (z @ update.T)


EQUATIONS = {
    "additive": lambda module, h, z: h + z @ module.project.weight.T,
    "gated": gated,
    "film": lambda module, h, z: module.gamma(z) * h + module.beta(z),
    "mlp": lambda module, h, z: module.mix(torch.cat([h, z @ module.project.weight.T], 1)),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_a_fusion_is_the_papers_equation(name):
    torch.manual_seed(0)
    module, nodes, texts = FUSIONS[name](4, 6), torch.randn(5, 4), torch.randn(2, 6)
    rows = torch.tensor([1, 0, 0, 1, 1])
    torch.testing.assert_close(
        module(nodes, texts, rows), EQUATIONS[name](module, nodes, texts[rows])
    )


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    pack = write_pack(
        tmp_path_factory.mktemp("parts") / "p.toml", ["add A t B; A t C; delete A t C"]
    )
    settings, events = Settings(rules=pack, hops=1), random_events(0, 200, 30, {"t": 1})
    for one in events[::7]:
        one.text = f"News of {one.subject}."
    return material_from(events, Split(9 * DAY, 10 * DAY), Truth(settings), settings)


@pytest.mark.parametrize(
    ("given", "doubtful", "layers", "enhanced"),
    [
        ({"fusion": "gated"}, False, 0, False),
        ({"fusion": "film", "enhancement": "on"}, False, 0, True),
        ({"fusion": "mlp", "graph_layers": 1, "enhancement": "off"}, True, 1, False),
        ({"context": "none"}, True, 2, True),
    ],
    ids=str,
)
def test_served_scores_are_those_of_torch_in_any_batch(
    exact, given, doubtful, layers, enhanced, tmp_path, monkeypatch
):
    monkeypatch.setattr(taus_fit, "_MOST_EPOCHS", 1)
    settings, changes = Settings(hops=1, **given), exact.fit.changes
    changes = changes[changes["object"] % 2 == 0] if doubtful else changes
    material = exact._replace(fit=exact.fit._replace(changes=changes))
    fit_cascades(material, settings, tmp_path)
    assert card_in(tmp_path).parts == TausParts(settings.context, settings.fusion, layers, enhanced)
    assert can_continue(tmp_path, settings)
    assert not can_continue(tmp_path, replace(settings, graph_layers=3))
    assert (tmp_path / "text.onnx").exists() == (settings.context != "none")

    engine, later = load_engine(tmp_path, material.graph, "cpu"), material.held_out
    inputs, logits = [], engine.scorer.logits
    monkeypatch.setattr(engine.scorer, "logits", lambda one: inputs.append(one) or logits(one))
    together = all_candidates(engine, later)["score"].tolist()
    model = Taus(card_in(tmp_path), inputs[0].texts.shape[1]).eval()
    model.load_state_dict(load_file(tmp_path / "taus.safetensors"))
    expected = model(*map(torch.from_numpy, inputs[0])).detach()
    np.testing.assert_allclose(logits(inputs[0]), expected, atol=1e-4)
    alone = [all_candidates(engine, later.take(np.array([n]))) for n in range(len(later.complete))]
    assert len(set(together)) > 5 and together == np.concatenate(alone)["score"].tolist()
