import numpy as np

from ripplekg.inference.cochange.describe import FEATURES
from ripplekg.inference.cochange.engine import Trees
from ripplekg.training.cochange.trees import Growth, fit_trees


def test_exported_trees_split_at_the_features_own_values(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "trees.onnx"
    names = FEATURES[:2]
    features = rng.choice([-1, 0.1, 0.3, 7, 1e6], (4000, len(FEATURES))).astype(np.float32)
    right = (features[:, 0] > 0.2) & (features[:, 1] <= 7)
    fit_trees(features[:, :2], right, np.ones(len(right)), Growth(30, 4, 0.5), 0, path)
    logits = Trees(path, names).logits(features)
    assert ((logits > 0) == right).all() and np.abs(logits).min() > 2


def test_weights_move_the_odds(tmp_path):
    features, right = np.zeros((2000, len(FEATURES)), np.float32), np.arange(2000) % 2 == 0
    fit_trees(features, right, np.where(right, 3.0, 1), Growth(5, 4, 0.5), 0, tmp_path / "t.onnx")
    [logit] = Trees(tmp_path / "t.onnx", FEATURES).logits(features[:1])
    assert abs(np.exp(logit) - 3) < 0.01
