"""The second baseline: TiTer (Sun et al., 2021) in eager PyTorch, one query at a time, beam 100.

It has the paper's sizes. Its weights are untrained, since every query costs the same arithmetic.
"""

import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import cycle

import torch
from torch import Tensor, nn

from ripplekg.messages import Event
from ripplekg.storage.graph import Vocabulary
from ripplekg.times import DAY, parse_time

_ENTITY, _TIME, _RELATION, _STATE = 80, 20, 100, 100
_NODE = _ENTITY + _TIME
_BEAM, _STEPS, _EDGES = 100, 3, 50
_PADDING, _STAY = 0, 1


class EagerTiter(nn.Module):
    """TiTer in plain PyTorch, over Python lists of each entity's edges."""

    def __init__(self, history: Sequence[Event]) -> None:
        super().__init__()
        self.entity_numbers, self.relation_numbers = Vocabulary(), Vocabulary()
        self._edges: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        for event in history:
            subject, relation, day = self.query_of(event)
            object = self.entity_numbers[event.object]
            self._edges[subject].append((relation, object, day))
            self._edges[object].append((relation + 1, subject, day))
        self._actions = cache(self._actions_at)  # as if they had been worked out beforehand
        self.entities = nn.Embedding(len(self.entity_numbers), _ENTITY)
        self.relations = nn.Embedding(2 + 2 * len(self.relation_numbers), _RELATION)
        self.times = nn.Linear(1, _TIME)
        self.path = nn.LSTMCell(_RELATION + _NODE, _STATE)
        self.expect = nn.Sequential(
            nn.Linear(_STATE + _NODE + _RELATION, _STATE),
            nn.ReLU(),
            nn.Linear(_STATE, _RELATION + _NODE),
        )
        self.gate = nn.Linear(_STATE + 2 * (_RELATION + _NODE), 1)

    def query_of(self, event: Event) -> tuple[int, int, int]:
        relation = 2 + 2 * self.relation_numbers[event.relation]
        return self.entity_numbers[event.subject], relation, parse_time(event.time) // DAY

    @torch.inference_mode()
    def rank(self, entity: int, relation: int, day: int) -> list[int]:
        """The entities on which the best paths end, best first."""
        asked = self._embed(torch.tensor([[relation, entity, day]]), day)
        walkers, totals = torch.tensor([[_STAY, entity, day - 1]]), torch.zeros(1)
        memory: tuple[Tensor, ...] = (torch.zeros(1, _STATE),) * 2
        for _ in range(_STEPS):
            moved, stays = self.path(self._embed(walkers, day), memory), walkers[:, :1] == _STAY
            memory = tuple(torch.where(stays, *pair) for pair in zip(memory, moved, strict=True))
            state = torch.cat((memory[0], asked.expand(len(walkers), -1)), 1)
            actions = torch.stack([self._actions(at, then) for _, at, then in walkers.tolist()])
            offered = self._embed(actions, day)
            fits = offered * self.expect(state)[:, None]
            pairs = torch.cat((state[:, None].expand(-1, 1 + _EDGES, -1), offered), 2)
            gate = self.gate(pairs).squeeze(2).sigmoid()
            scores = torch.lerp(fits[..., :_RELATION].sum(2), fits[..., _RELATION:].sum(2), gate)
            chances = scores.masked_fill(actions[..., 0] == _PADDING, -1e9).log_softmax(1)
            totals, best = (totals[:, None] + chances).flatten().topk(min(_BEAM, chances.numel()))
            walkers = actions.flatten(0, 1)[best]
            memory = tuple(part[best // (1 + _EDGES)] for part in memory)
        return list(dict.fromkeys(walkers[totals > -1e8, 1].tolist()))

    def _embed(self, actions: Tensor, day: int) -> Tensor:
        ages = self.times((day - actions[..., 2:]).float()).cos()
        return torch.cat(
            (self.relations(actions[..., 0]), self.entities(actions[..., 1]), ages), -1
        )

    def _actions_at(self, entity: int, day: int) -> Tensor:
        """Staying put, and the latest edges up to that day, each as relation, entity and day."""
        edges = self._edges[entity]
        latest = edges[: bisect(edges, day, key=lambda edge: edge[2])][-_EDGES:]
        padding = [(_PADDING, entity, day)] * (_EDGES - len(latest))
        return torch.tensor([(_STAY, entity, day), *latest, *padding])


def eager_titer_rate(history: Sequence[Event], stream: Sequence[Event], seconds: float) -> float:
    """Queries a second, with one thread or with PyTorch's usual number, whichever is faster."""
    model, usual = EagerTiter([*history, *stream]), torch.get_num_threads()
    rates, queries = [], cycle([model.query_of(event) for event in stream])
    for threads in (1, usual):
        torch.set_num_threads(threads)
        model.rank(*next(queries))
        started, done = time.monotonic(), 0
        while not done or time.monotonic() - started < seconds / 2:
            model.rank(*next(queries))
            done += 1
        rates.append(done / (time.monotonic() - started))
    return max(rates)
