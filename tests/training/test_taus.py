import numpy as np
import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer

from ripplekg.inference.cascade.proposer import propose
from ripplekg.inference.cascade.taus import card_in
from ripplekg.inference.cascade.text import TextEncoder
from ripplekg.inference.changes import CHANGE
from ripplekg.inference.models.model import calibration_in, load_engine, spec_in
from ripplekg.storage.registry import Registry
from ripplekg.training.cascade.taus_model import Taus
from ripplekg.training.train import train_model


@pytest.mark.parametrize("events", [slice(0, 12), slice(None)])
def test_onnx_runtime_gives_the_logits_of_torch(trained, events):
    graph, batch = trained.material.graph, trained.material.held_out.batch.take(events)
    engine = load_engine(trained.folder, graph, "cpu")
    scene = batch.scene(graph, {}, np.empty(0, CHANGE))
    candidates, _ = propose(scene, engine.pattern_table, batch.events, 100)
    inputs = engine.scorer.inputs.build(
        batch, scene, engine.pattern_table, batch.events, candidates
    )
    model = Taus(card_in(trained.folder), inputs.texts.shape[1]).eval()
    model.load_state_dict(load_file(trained.folder / "taus.safetensors"))
    with torch.no_grad():
        expected = model(*map(torch.from_numpy, inputs)).numpy()
    assert np.abs(expected - inputs.features[:, 0]).max() > 0.1  # the network has a say
    np.testing.assert_allclose(engine.scorer.logits(inputs), expected, atol=1e-4)


def test_the_exported_text_encoder_gives_the_embeddings_of_sentence_transformers(trained):
    texts = ["Talks.", "Überraschung: 谈判 broke down near the border.", "word " * 2000]
    expected = SentenceTransformer(trained.settings.text_model, device="cpu").encode(texts)
    encoder = TextEncoder(trained.folder, "cpu")
    np.testing.assert_allclose([encoder.embed(text) for text in texts], expected, atol=1e-4)


def test_a_model_folder_holds_no_pickle(trained):
    kinds = {path.suffix for path in trained.folder.iterdir()}
    assert ".onnx" in kinds and kinds <= {".onnx", ".json", ".npy", ".safetensors"}


def test_a_seed_fixes_the_model_to_the_byte(trained, tmp_path):
    assert train_model(trained.material, trained.settings, Registry(tmp_path)) == trained.version


def test_a_worse_successor_does_not_take_the_incumbents_place(trained):
    changes = trained.material.fit.changes
    misled = trained.material.fit._replace(changes=changes[changes["op"] == 1])
    settings = replace(trained.settings, forecast=False)
    version = train_model(
        trained.material._replace(fit=misled), settings, trained.registry, trained.version
    )
    folder = trained.registry.verified(version)
    assert spec_in(folder) == spec_in(trained.folder)
    assert (folder / "taus.onnx").read_bytes() == (trained.folder / "taus.onnx").read_bytes()
    assert calibration_in(folder).guarantee.certified
