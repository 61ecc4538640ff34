"""TAUS in torch: node embeddings that the event's text conditions, an R-GCN, and a decoder."""

import warnings
from typing import cast

import torch
from torch import Tensor, nn

from ripplekg.inference.cascade.features import FEATURE_COUNT, PRIOR
from ripplekg.inference.cascade.subgraph import NODE_FEATURE_COUNT, SPECIAL_EDGES
from ripplekg.inference.cascade.taus import UNKNOWN, TausCard, TausInputs
from ripplekg.training.cascade.fusion import FUSIONS
from ripplekg.training.enhancement import enhance

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of torch.jit, on import
    from torch_geometric.nn import FastRGCNConv
    from torch_geometric.utils import scatter

WIDTH, HIDDEN, BLOCKS = 16, 96, 2

_OWN_SHARE = 0.7
# Hiding names and text in training teaches the model to do without, as it must for new ones.
_HIDE_ENTITY, _HIDE_RELATION, _BLUR_TEXT = 0.7, 0.1, 0.25
_FEATURE_RANGE = 4.0  # standard deviations; ages and counts outgrow those seen in training


class _MeanRGCNConv(FastRGCNConv):  # type: ignore[misc]
    """Averages over all of a node's edges. The stock mean builds an edges x relations matrix."""

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        mean: Tensor = scatter(inputs, index, dim=0, dim_size=dim_size, reduce="mean")
        return mean


class Taus(nn.Module):
    """Gives each candidate's logit as a correction to that of its pattern's confidence."""

    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, card: TausCard, text_width: int) -> None:
        super().__init__()
        relation_count, parts = len(card.relations), card.parts
        self._enhanced = parts.enhancement
        self.entities = nn.Embedding(len(card.entities) + 1, WIDTH)
        self.words = nn.Embedding(len(card.words) + 1, WIDTH)
        self.relations = nn.Embedding(relation_count + 1, WIDTH)
        nn.init.normal_(self.entities.weight, std=0.05)
        nn.init.normal_(self.words.weight, std=0.05)
        nn.init.normal_(self.relations.weight, std=0.3)
        self.roles = nn.Linear(NODE_FEATURE_COUNT, WIDTH)
        self.fusion = None if parts.context == "none" else FUSIONS[parts.fusion](WIDTH, text_width)
        edge_types = 2 * (SPECIAL_EDGES + relation_count + 1)
        self.layers = nn.ModuleList(
            _MeanRGCNConv(WIDTH, WIDTH, edge_types, num_blocks=BLOCKS)
            for _ in range(parts.graph_layers)
        )
        self.decoder = nn.Sequential(
            nn.Linear(7 * WIDTH + FEATURE_COUNT, HIDDEN),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(HIDDEN, HIDDEN // 2),
            nn.ReLU(),
        )
        self.heads = nn.Linear(HIDDEN // 2, 2)  # additions, deletions
        nn.init.zeros_(self.heads.weight)
        nn.init.zeros_(self.heads.bias)
        self.register_buffer("feature_mean", torch.zeros(FEATURE_COUNT))
        self.register_buffer("feature_scale", torch.ones(FEATURE_COUNT))

    @torch.no_grad()
    def go_on_from(self, weights: dict[str, Tensor]) -> None:
        """Take over an earlier model's weights. Rows for new names stay as they are."""
        known = weights["feature_scale"] != 0
        for name, tensor in self.state_dict().items():
            if name.startswith("feature_"):
                tensor[known] = weights[name][known]
            else:
                tensor[: len(weights[name])] = weights[name]
        self.decoder[0].get_parameter("weight")[:, -FEATURE_COUNT:] *= known

    def forward(self, *tensors: Tensor) -> Tensor:
        """Takes the fields of `TausInputs`, in order."""
        x = dict(zip(TausInputs._fields, tensors, strict=True))
        nodes = self._encode(x)
        subjects, objects = nodes[x["subject_node"]], nodes[x["object_node"]]
        causes = nodes[x["cause_node"]]
        names = self._hide(torch.stack([x["relation"], x["trigger_relation"]]), _HIDE_RELATION)
        relation, trigger = self.relations(names[0]), self.relations(names[1])
        features = (x["features"] - self.feature_mean) * self.feature_scale
        features = features.clamp(-_FEATURE_RANGE, _FEATURE_RANGE)
        distmult = subjects * relation * objects
        hidden = self.decoder(
            torch.cat(
                [
                    distmult,
                    subjects,
                    objects,
                    causes,
                    objects * causes,
                    relation,
                    trigger,
                    features,
                ],
                1,
            )
        )
        correction = self.heads(hidden).gather(1, x["op"].unsqueeze(1)).squeeze(1)
        logits: Tensor = x["features"][:, PRIOR] + correction
        return logits

    def _encode(self, x: dict[str, Tensor]) -> Tensor:
        """The fusion with the text, then the R-GCN, with each edge in both directions."""
        anchors, others = self._embed(x["anchor_entity"]), self._embed(x["other_entity"])
        if self._enhanced:
            similar = self.entities(x["similar_entity"])
            anchors = enhance(anchors, similar, x["similar_weight"], _OWN_SHARE)
            others = _OWN_SHARE * others
        nodes = torch.cat([anchors, others]) + self.roles(x["node_features"])
        if self.fusion:
            nodes = self.fusion(nodes, self._blur(x["texts"]), x["node_text"])

        kinds = x["edge_kind"]
        if self.training:
            hidden = SPECIAL_EDGES + self._hide(kinds - SPECIAL_EDGES, _HIDE_RELATION)
            kinds = torch.where(kinds < SPECIAL_EDGES, kinds, hidden)
        starts, ends = x["edge_start"], x["edge_end"]
        edges = torch.stack([torch.cat([starts, ends]), torch.cat([ends, starts])])
        types = torch.cat([2 * kinds, 2 * kinds + 1])
        for layer in self.layers:
            nodes = nodes + layer(nodes, edges, types).relu()
        return cast(Tensor, nodes)

    def _embed(self, rows: Tensor) -> Tensor:
        """An entity is its own embedding, if it has one, and those of the words in its name."""
        own: Tensor = self.entities(self._hide(rows[:, 0], _HIDE_ENTITY))
        for column in range(1, rows.shape[1]):
            own = own + self.words(rows[:, column])
        return own

    def _blur(self, texts: Tensor) -> Tensor:
        if not self.training:
            return texts
        strange = nn.functional.normalize(torch.randn_like(texts)) * texts.norm(dim=1).mean()
        return torch.where(torch.rand_like(texts[:, :1]) < _BLUR_TEXT, strange, texts)

    def _hide(self, names: Tensor, chance: float) -> Tensor:
        if not self.training:
            return names
        return names.masked_fill(torch.rand(names.shape[-1], device=names.device) < chance, UNKNOWN)
