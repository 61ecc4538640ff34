"""HittER (Chen et al., 2021): one Transformer for each entity-relation pair, and one over them."""

from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import BertConfig
from transformers.models.bert.modeling_bert import BertLayer

from ripplekg.research.baselines.embeddings import WIDTH, DistMult
from ripplekg.research.baselines.network import Tensors, contrast, query_kinds
from ripplekg.research.baselines.scorer import CONTEXT_FACTS, BaselineCard
from ripplekg.training.examples import Training

_MASKED_SOURCES, _SMOOTHING = 0.15, 0.1
_OWN_LOSS = 0.1  # it only ranks the objects of one query, and must not drown the labels


class Hitter(DistMult):
    """Encodes each node from its neighbours with two Transformers, and decodes with DistMult."""

    reads = ("neighbours",)
    learning_rate, steps = 0.003, 600

    def __init__(self, card: BaselineCard, training: Training, folder: Path) -> None:
        super().__init__(card, training, folder)
        config = BertConfig(  # type: ignore[call-arg]
            hidden_size=WIDTH,
            num_attention_heads=2,
            intermediate_size=2 * WIDTH,
            hidden_dropout_prob=0,
            attention_probs_dropout_prob=0,
            attn_implementation="eager",
        )
        self.pair_block, self.context_block = BertLayer(config), BertLayer(config)  # type: ignore[no-untyped-call]
        self.inverses = nn.Embedding(self.kind_count // 2, WIDTH)
        nn.init.normal_(self.inverses.weight, std=WIDTH**-0.5)
        self.mask = nn.Parameter(torch.zeros(WIDTH))
        # With nothing added to it, the first of each is its block's [CLS] token.
        self.pair_types = nn.Parameter(0.1 * torch.randn(3, WIDTH))
        self.context_types = nn.Parameter(0.1 * torch.randn(3, WIDTH))

    def scores(self, x: Tensors, true: Tensor | None) -> tuple[Tensor, Tensor | float]:
        nodes = self.entities(x["entity"])
        sources = nodes[x["query_node"]]
        if true is not None:
            masked = torch.rand(len(sources)) < _MASKED_SOURCES
            sources = torch.where(masked[:, None], self.mask, sources)
        source = self._pairs(sources, self.relations(query_kinds(x))) + self.context_types[1]
        neighbours = self._neighbours(x)[x["query_node"]] + self.context_types[2]
        summary = torch.zeros_like(source) + self.context_types[0]
        tokens = torch.cat([summary[:, None], source[:, None], neighbours], dim=1)
        absent = nn.functional.pad((x["context_direction"] < 0).float(), (2, 0))[x["query_node"]]
        states = self.context_block(tokens, attention_mask=-1e4 * absent[:, None, None])
        expected = states[:, 0][x["query"]]
        scores = (expected * nodes[x["object_node"]]).sum(dim=1)
        if true is None or not true.any():
            return scores, 0
        loss = contrast(expected[true] @ nodes.T, x, true, _SMOOTHING)
        if masked.any():  # masked entity prediction, which makes it use the context
            guesses = states[masked, 1] @ nodes.T
            loss = loss + nn.functional.cross_entropy(guesses, x["query_node"][masked])
        return scores, _OWN_LOSS * loss

    def _neighbours(self, x: Tensors) -> Tensor:
        """Encode each node's context facts, as [nodes, CONTEXT_FACTS, WIDTH]."""
        relation, incoming = x["context_relation"].flatten(), x["context_direction"].flatten() > 0
        relations = self.relations(2 * relation).where(incoming[:, None], self.inverses(relation))
        pairs = self._pairs(self.entities(x["context_entity"].flatten()), relations)
        return pairs.reshape(-1, CONTEXT_FACTS, WIDTH)

    def _pairs(self, entities: Tensor, relations: Tensor) -> Tensor:
        tokens = torch.stack([torch.zeros_like(entities), entities, relations], dim=1)
        states: Tensor = self.pair_block(tokens + self.pair_types)
        return states[:, 0]
