"""DistMult (Yang et al., 2015) and TransE (Bordes et al., 2013)."""

from pathlib import Path

import torch
from torch import Tensor, nn

from ripplekg.research.baselines.network import Network, Tensors, query_kinds
from ripplekg.research.baselines.scorer import BaselineCard
from ripplekg.training.examples import Training

WIDTH = 32

_FACTS_A_STEP, _MOST_STEPS, _MOST_EPOCHS = 1024, 500, 10


class DistMult(Network):
    """Scores a triple by the product of its embeddings. Subclasses put an encoder before that."""

    def __init__(self, card: BaselineCard, training: Training, folder: Path) -> None:
        super().__init__(card, training, folder)
        self.entities = nn.Embedding(len(card.entities) + 1, WIDTH)
        self.relations = nn.Embedding(self.kind_count, WIDTH)
        nn.init.normal_(self.entities.weight, std=WIDTH**-0.5)
        nn.init.normal_(self.relations.weight, std=WIDTH**-0.5)

    def link(self, subjects: Tensor, relations: Tensor, objects: Tensor) -> Tensor:
        return (subjects * relations * objects).sum(dim=1)

    def encode(self, x: Tensors) -> tuple[Tensor, Tensor]:
        """The nodes, and the table of relations."""
        return self.entities(x["entity"]), self.relations.weight

    def scores(self, x: Tensors, true: Tensor | None) -> tuple[Tensor, Tensor | float]:
        nodes, relations = self.encode(x)
        subjects, kinds = x["query_node"][x["query"]], query_kinds(x)[x["query"]]
        ends = (nodes.index_select(0, places) for places in (subjects, x["object_node"]))
        return self.link(next(ends), relations.index_select(0, kinds), next(ends)), 0

    def learn_facts(self, facts: Tensor) -> None:
        """Train facts to outrank corrupted ones by a margin, with unit entities (both papers).

        facts: [count, 3], as rows of the card.
        """
        tables = self.entities.weight, self.relations.weight
        optimizer = torch.optim.Adam(tables, lr=0.03, fused=True)
        for _ in range(min(_MOST_STEPS, _MOST_EPOCHS * -(-len(facts) // _FACTS_A_STEP))):
            drawn = facts[torch.randint(len(facts), (_FACTS_A_STEP,))]
            strangers = torch.randint(len(tables[0]), (_FACTS_A_STEP, 1))
            ends = self.entities(torch.cat([drawn[:, ::2], strangers], dim=1))
            subjects, objects, others = nn.functional.normalize(ends, dim=2).unbind(dim=1)
            relations = self.relations(2 * drawn[:, 1])
            swap_subject = torch.rand(_FACTS_A_STEP, 1) < 0.5
            corrupted = self.link(
                others.where(swap_subject, subjects), relations, objects.where(swap_subject, others)
            )
            optimizer.zero_grad()
            (1 + corrupted - self.link(subjects, relations, objects)).relu().mean().backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        with torch.no_grad():
            tables[0].copy_(nn.functional.normalize(tables[0]))
            tables[1][1::2] = tables[1][::2]


class TransE(DistMult):
    """Scores a triple by how near its subject plus its relation lies to its object."""

    def link(self, subjects: Tensor, relations: Tensor, objects: Tensor) -> Tensor:
        return -((subjects + relations - objects).square().sum(dim=1) + 1e-9).sqrt()
