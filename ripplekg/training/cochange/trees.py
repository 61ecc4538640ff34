"""Boosted trees: fitted by scikit-learn, and written as an ONNX graph."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from ripplekg.compiled.arrays import Array

_BINS, _ROWS_FOR_BINS = 64, 30_000
# Sums of multiples of this are exact in any order, so a score cannot depend on its batch.
_LEAF_STEP = 2.0**-14


class Growth(NamedTuple):
    trees: int
    leaves: int
    rate: float


def fit_trees(
    features: Array, right: Array, weights: Array, growth: Growth, seed: int, path: Path
) -> None:
    """Write a graph from `features` to the logits of being right."""
    sample = np.sort(features[:: len(features) // _ROWS_FOR_BINS + 1], axis=0)
    edges = list(map(np.unique, sample[np.arange(1, _BINS) * len(sample) // _BINS].T))
    # Two more rows, of each class and of next to no weight, let it fit where all are of one.
    bins = np.zeros((len(features) + 2, len(edges)), order="F")
    for column, own in enumerate(edges):
        bins[:-2, column] = np.searchsorted(own, features[:, column])
    model = HistGradientBoostingClassifier(
        max_iter=growth.trees,
        max_leaf_nodes=growth.leaves,
        learning_rate=growth.rate,
        min_samples_leaf=int(np.clip(len(features) // 200, 3, 40)),
        l2_regularization=5,
        max_features=0.25,
        early_stopping=False,
        random_state=seed,
    )
    # Its threads wait by spinning, which takes minutes when another process has a core.
    with threadpool_limits(1, "openmp"):
        model.fit(
            bins, np.append(right, [False, True]), np.append(weights / weights.mean(), [0.1] * 2)
        )
    path.write_bytes(_as_onnx(model, edges))


def _as_onnx(model: HistGradientBoostingClassifier, edges: list[Array]) -> bytes:
    """With each split moved from its bin back to the feature's own value."""
    trees = [predictor.nodes for (predictor,) in model._predictors]
    nodes, sizes = np.concatenate(trees), list(map(len, trees))
    tree_ids = np.repeat(np.arange(len(trees)), sizes)
    node_ids, is_leaf = np.concatenate(list(map(np.arange, sizes))), nodes["is_leaf"] > 0
    splits = nodes[["feature_idx", "num_threshold", "is_leaf"]].tolist()
    values = np.round(np.append(nodes["value"][is_leaf], model._baseline_prediction) / _LEAF_STEP)
    *leaves, base = (values * _LEAF_STEP).tolist()
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["features"],
        ["logit"],
        domain="ai.onnx.ml",
        n_targets=1,
        base_values=[base],
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_featureids=nodes["feature_idx"].tolist(),
        nodes_modes=["LEAF" if leaf else "BRANCH_LEQ" for leaf in is_leaf],
        nodes_values=[0.0 if leaf else float(edges[own][int(at)]) for own, at, leaf in splits],
        nodes_truenodeids=nodes["left"].tolist(),
        nodes_falsenodeids=nodes["right"].tolist(),
        target_treeids=tree_ids[is_leaf].tolist(),
        target_nodeids=node_ids[is_leaf].tolist(),
        target_ids=[0] * len(leaves),
        target_weights=leaves,
    )
    graph = helper.make_graph(
        [ensemble],
        "trees",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [None, len(edges)])],
        [helper.make_tensor_value_info("logit", TensorProto.FLOAT, [None, 1])],
    )
    opsets = [helper.make_opsetid("ai.onnx.ml", 3), helper.make_opsetid("", 18)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())
