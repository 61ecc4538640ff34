"""TANGO (Han et al., 2021): embeddings that a neural ODE carries through the latest ticks."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ripplekg.compiled.arrays import Array
from ripplekg.inference.forecast.card import Enhancement, TimelineReader
from ripplekg.inference.forecast.ranking import Ranking
from ripplekg.inference.forecast.titer import query_inputs
from ripplekg.training.enhancement import enhance
from ripplekg.training.forecast.loop import DEVICE, Model, tensors
from ripplekg.training.forecast.past import QueryExamples

_SIZE = 64
_WINDOW = 4  # ticks
_TRANSITION = 0.5
_DROPOUT = 0.3


class _Edges(NamedTuple):
    """Weights sum to at most 1 at each target; those of edges that vanish are negative."""

    sources: Tensor
    relations: Tensor
    targets: Tensor
    weights: Tensor

    def carry(self, entities: Tensor, relations: Tensor) -> Tensor:
        messages = entities.index_select(0, self.sources) * relations.index_select(
            0, self.relations
        )
        places = self.targets[:, None].expand_as(messages)
        return torch.zeros_like(entities).scatter_add(0, places, messages * self.weights[:, None])


class TangoModel(Model):
    """TANGO as it is trained and evaluated.

    The ODE is solved by the midpoint rule, one step a tick, for the window's entities.
    """

    def __init__(self, enhancement: Enhancement | None) -> None:
        super().__init__()
        self.enhancement = enhancement
        self.entities = nn.Parameter(torch.zeros(0, _SIZE))
        self.relations = nn.Parameter(torch.zeros(0, _SIZE))
        self.of_neighbours = nn.ModuleList(nn.Linear(_SIZE, _SIZE, bias=False) for _ in range(2))
        self.of_relations = nn.ModuleList(nn.Linear(_SIZE, _SIZE, bias=False) for _ in range(2))
        self.of_transitions = nn.Linear(_SIZE, _SIZE, bias=False)
        self.core = nn.Linear(_SIZE, _SIZE * _SIZE, bias=False)
        self.norm = nn.LayerNorm(_SIZE)

    def extra_repr(self) -> str:
        return repr(self.enhancement)

    def arrange(
        self, examples: QueryExamples, order: Array, generator: np.random.Generator
    ) -> Array:
        """Each epoch takes the ticks in a new order, and the queries of one tick together."""
        _, ticks = np.unique(examples.queries["tick"], return_inverse=True)
        epochs = np.array_split(order, -(-len(order) // len(ticks)))
        turns = (generator.permutation(ticks.max() + 1)[ticks[epoch]] for epoch in epochs)
        return np.concatenate(
            [e[np.argsort(turn, kind="stable")] for e, turn in zip(epochs, turns, strict=True)]
        )

    def loss(self, reader: TimelineReader, examples: QueryExamples, progress: float) -> Tensor:
        answers = torch.from_numpy(reader.entity_rows[examples.answers]).long().to(DEVICE)
        losses = [
            functional.cross_entropy(
                self._scores(reader, examples.queries[places]), answers[places], reduction="sum"
            )
            for places in _by_tick(examples.queries)
        ]
        return torch.stack(losses).sum() / len(answers)

    @torch.no_grad()
    def rank(self, reader: TimelineReader, queries: Array, width: int) -> Ranking:
        """Rank each query's answers, among the entities that have been trained on."""
        numbers = reader.graph.entities.numbers(reader.card.entities)
        shape = (len(queries), min(width, len(numbers)))
        ranking = Ranking(np.empty(shape, np.int32), np.empty(shape, np.float32))
        for places in _by_tick(queries):
            scores, rows = self._scores(reader, queries[places])[:, 1:].topk(shape[1])
            ranking.entities[places] = numbers[rows.cpu().numpy()]
            ranking.scores[places] = scores.cpu().numpy()
        return ranking

    def _scores(self, reader: TimelineReader, queries: Array) -> Tensor:
        """TuckER, over the embeddings as they have evolved up to the queries' tick.

        DistMult, the paper's other decoder, is symmetric, and so ranks the subject itself first.
        """
        entities, relations = self._evolve(reader, int(queries["tick"][0]))
        inputs = tensors(query_inputs(reader, queries))
        own = functional.embedding(inputs["entity"], entities)
        if self.enhancement:
            similar = functional.embedding(inputs["similar"], entities)
            own = enhance(own, similar, inputs["weights"], self.enhancement.own_share)
        kinds, places = torch.unique(inputs["relation"], return_inverse=True)
        maps = self.core(relations[kinds] - 1).view(-1, _SIZE, _SIZE)
        own = functional.dropout(own, _DROPOUT, self.training)
        asked = self.norm((own[:, None] @ maps.index_select(0, places))[:, 0])
        return functional.dropout(asked, _DROPOUT, self.training) @ entities.T

    def _evolve(self, reader: TimelineReader, tick: int) -> tuple[Tensor, Tensor]:
        active, steps = _window(reader, tick)
        # Relations start about 1, at which a product passes an entity's embedding on.
        entities, relations = self.entities.index_select(0, active), 1 + self.relations
        step = 1 / _WINDOW
        for edges, changes in steps:
            slopes = self._derivative(entities, relations, edges, changes)
            middle = entities + step / 2 * slopes[0], relations + step / 2 * slopes[1]
            slopes = self._derivative(*middle, edges, changes)
            entities, relations = entities + step * slopes[0], relations + step * slopes[1]
        return self.entities.index_copy(0, active, entities), relations

    def _derivative(
        self, entities: Tensor, relations: Tensor, edges: _Edges, changes: _Edges
    ) -> tuple[Tensor, Tensor]:
        """What two residual graph convolutions add, and a term for edges that appear or vanish."""
        after, relations_after = entities, relations
        for of_neighbours, of_relations in zip(self.of_neighbours, self.of_relations, strict=True):
            after = after + of_neighbours(edges.carry(after, relations_after)).tanh()
            relations_after = relations_after + 0.1 * of_relations(relations_after).tanh()
        jump = self.of_transitions(changes.carry(entities, relations)).tanh()
        return after - entities + _TRANSITION * jump, relations_after - relations


def _by_tick(queries: Array) -> list[Array]:
    return [np.flatnonzero(queries["tick"] == tick) for tick in np.unique(queries["tick"])]


def _window(reader: TimelineReader, tick: int) -> tuple[Tensor, list[tuple[_Edges, _Edges]]]:
    """The rows of the entities in the ticks before this one; each tick's edges and changes."""
    graph, clock = reader.graph, reader.card.clock
    first_times = (
        clock.origin - clock.tick // 2 + clock.tick * np.arange(tick - _WINDOW - 1, tick + 1)
    )
    bounds = np.searchsorted(graph.history["time"], first_times)
    facts = graph.index.facts[graph.history["fact"][bounds[0] : bounds[-1]]]
    ends = reader.entity_rows[np.stack((facts["subject"], facts["object"]), 1)]
    active, ends = np.unique(ends, return_inverse=True)
    kinds = reader.relation_rows[2 * facts["relation"][:, None] + [0, 1]].astype(np.int64)
    keys = (kinds << 40) | (ends << 20) | ends[:, ::-1]
    present = [np.unique(part) for part in np.split(keys, bounds[1:-1] - bounds[0])]
    steps = []
    for before, now in pairwise(present):
        changed = np.setxor1d(before, now, assume_unique=True)
        signs = np.where(np.isin(changed, now), 1, -1)
        steps.append((_edges(now, np.ones(len(now))), _edges(changed, signs)))
    return torch.from_numpy(active).long().to(DEVICE), steps


def _edges(keys: Array, signs: Array) -> _Edges:
    sources, targets = (keys >> 20) & 0xFFFFF, keys & 0xFFFFF
    weights = (signs / np.bincount(targets)[targets]).astype(np.float32)
    columns = (sources, keys >> 40, targets, weights)
    return _Edges(*(torch.from_numpy(column).to(DEVICE) for column in columns))
