"""TiTer (Sun et al., 2021): an agent that walks back through time, trained by REINFORCE."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ripplekg.compiled.arrays import Array
from ripplekg.inference.forecast.card import STAY, Enhancement, TimelineReader
from ripplekg.inference.forecast.timeline import MAX_AGE, QUERY
from ripplekg.inference.forecast.titer import (
    START_FILE,
    STATE,
    STEP_FILE,
    STEPS,
    Actions,
    actions_at,
    moved,
    query_inputs,
    starts,
)
from ripplekg.training.enhancement import enhance
from ripplekg.training.export import export_onnx
from ripplekg.training.forecast.gather import gather_dot
from ripplekg.training.forecast.loop import DEVICE, Model, tensors
from ripplekg.training.forecast.past import Past, QueryExamples

_ENTITY, _TIME, _RELATION = 80, 20, 100
_ACTION = _RELATION + _ENTITY + _TIME
_DISCOUNT = 0.95
# A query counts for less once its first step is mostly right, so that the hard ones are learnt too.
_EASE = 0.3
_ENTROPY, _ENTROPY_LEFT = 0.025, 0.5


class TiterModel(Model):
    """TiTer's policy network, as it is trained."""

    def __init__(self, enhancement: Enhancement | None) -> None:
        super().__init__()
        self.enhancement = enhancement
        self.entities = nn.Parameter(torch.zeros(0, _ENTITY))
        self.relations = nn.Parameter(torch.zeros(0, _RELATION))
        # As logarithms, since a step of Adam's size would swamp the low frequencies.
        self.log_frequencies = nn.Parameter(torch.linspace(0.5, -6, _TIME))
        self.phases = nn.Parameter(torch.arange(_TIME) % 2 * torch.pi / 2)
        self.of_action = nn.Linear(_ACTION, 4 * STATE)
        self.of_memory = nn.Linear(STATE, 4 * STATE, bias=False)
        # The first layer over [path, query] and the state's part of the gate, split by input.
        self.of_query = nn.Linear(_ACTION, STATE + 1)
        self.of_path = nn.Linear(STATE, STATE + 1, bias=False)
        self.expect = nn.Linear(STATE, _ACTION)
        self.gate = nn.Parameter(torch.zeros(_ACTION))
        # Both by relation row, and set by `survey`.
        self.age_prior = self._totals = np.zeros(0)
        self.means: Tensor | None = None

    def extra_repr(self) -> str:
        return repr(self.enhancement)

    def survey(self, past: Past, reader: TimelineReader, until: int) -> None:
        """Fit the time-shaped reward: how long before a query its answer was last seen.

        It is the Dirichlet of each relation's counts by age, under a weak prior from all relations.
        """
        queries, answers, _ = past.at_their_time(past.rows(past.times[0], until))
        keys = (answers.astype(np.int64) << 32) + queries["tick"]
        seen = np.unique(keys)
        before = seen[np.searchsorted(seen, keys) - 1]
        known = (before < keys) & (keys - before < 2**31)
        counts = np.zeros((len(self.relations), MAX_AGE + 1))
        ages = np.minimum(keys - before, MAX_AGE)[known]
        np.add.at(counts, (reader.relation_rows[queries["relation"][known]], ages), 1)
        self.age_prior = counts + (counts.sum(0) + 1e-3) / (counts.sum() + 1)
        self._totals = self.age_prior.sum(1)

    def start(
        self,
        entity: Tensor,
        relation: Tensor,
        weights: Tensor | None = None,
        similar: Tensor | None = None,
    ) -> Tensor:
        own = self._entities(entity, relation)
        if self.enhancement and weights is not None and similar is not None:
            others = self._entities(similar, relation[:, None])
            own = enhance(own, others, weights, self.enhancement.own_share)
        now = self.phases.cos().expand(own.shape[0], -1)
        asked = torch.cat((functional.embedding(relation, self.relations), own, now), 1)
        return self.of_query(asked)  # type: ignore[no-any-return]

    def step(
        self,
        relations: Tensor,
        entities: Tensor,
        ages: Tensor,
        came_by: Tensor,
        at: Tensor,
        age: Tensor,
        asked: Tensor,
        memory: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Each action's logit, and the LSTM's memory. No memory stands for step 1."""
        every_age = torch.arange(MAX_AGE + 1, dtype=torch.float32, device=asked.device)
        times = torch.cos(every_age[:, None] * self.log_frequencies.exp() + self.phases)
        if memory is None:
            memory = asked.new_zeros(asked.shape[0], 2 * STATE)
        else:
            last = (
                functional.embedding(came_by, self.relations),
                self._entities(at, _inverse(came_by)),
                functional.embedding(age, times),
            )
            remembered = self._remember(torch.cat(last, 1), memory)
            memory = torch.where((came_by == STAY)[:, None], memory, remembered)
            asked = asked + self.of_path(memory[:, :STATE])
        expected = self.expect(asked[:, :STATE].relu())
        vectors = torch.stack((expected, self.gate.expand_as(expected)), 1)
        for_relation, for_entity, for_time = torch.split(vectors, [_RELATION, _ENTITY, _TIME], 2)
        by_relation = gather_dot(self.relations, relations, for_relation)
        by_node = gather_dot(*self._rows(entities, _inverse(relations)), for_entity)
        by_node = by_node + gather_dot(times, ages, for_time)
        gate = torch.sigmoid(asked[:, STATE:] + by_relation[:, 1] + by_node[:, 1])
        scores = by_relation[:, 0] + gate * (by_node[:, 0] - by_relation[:, 0])
        return scores.masked_fill(relations == 0, -1e4), memory

    def loss(self, reader: TimelineReader, examples: QueryExamples, progress: float) -> Tensor:
        """REINFORCE on one walk a query, with a control variate that adds no bias.

        An action's gain is the reward if the walk ended with it. Its expectation over all actions
        is exact, so that only what the rest of the walk adds to it is sampled.
        """
        queries = examples.queries
        asking = query_inputs(reader, queries)
        asked, memory = self.start(**tensors(asking)), None
        nodes, walkers = starts(queries), np.arange(len(queries))
        steps = []
        for step in range(STEPS):
            actions = actions_at(reader, queries, nodes, step)
            logits, memory = self.step(**tensors(actions.inputs()), asked=asked, memory=memory)
            log_chances = logits.log_softmax(1)
            chances, gains = log_chances.exp(), self._gains(asking["relation"], actions, examples)
            choices = _sample(chances)
            steps.append(
                (
                    (chances * gains).sum(1),
                    gains[walkers, choices],
                    log_chances[walkers, choices],
                    -(chances * log_chances).sum(1),
                )
            )
            # An entity without edges has no action; its walker stays, and learns nothing.
            nodes = moved(reader.timeline.lists, nodes, actions, walkers, choices, step)
        expected, gained, log_taken, entropy = map(torch.stack, zip(*steps, strict=True))
        added = (expected[-1] - gained[:-1]).detach()
        sampled = (added - added.mean(1, keepdim=True)) * log_taken[:-1]
        discounts = _DISCOUNT ** torch.arange(STEPS - 1, 0, -1, device=DEVICE)
        reward: Tensor = discounts @ (expected[:-1] + sampled) + expected[-1]
        reward = reward * _EASE / (_EASE + expected[0].detach())
        bonus = _ENTROPY * _ENTROPY_LEFT**progress * entropy.sum(0)
        return torch.mean(-reward - bonus)

    def export(self, past: Past, reader: TimelineReader, until: int, folder: Path) -> None:
        self.means = self.inductive_means(past, reader, until)
        queries = np.zeros(2, QUERY)
        actions = actions_at(reader, queries, starts(queries), 0).inputs()
        carried: dict[str, Array] = {
            "origins": np.arange(2),
            "state": np.zeros((2, 3 * STATE + 1), np.float32),
        }
        for file, step, inputs in (
            (START_FILE, self._first_step, actions | query_inputs(reader, queries)),
            (STEP_FILE, self._later_step, actions | carried),
        ):
            export_onnx(_Method(self, step), tensors(inputs), ["chances", "after"], folder / file)
        self.means = None

    def _first_step(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Takes the actions' inputs, then the query's. A walker's state is `asked` and memory."""
        relations, entities, ages, came_by, at, age, *asking = inputs
        asked = self.start(*asking)
        logits, memory = self.step(relations, entities, ages, came_by, at, age, asked, None)
        return logits.softmax(1), torch.cat((asked, memory), 1)

    def _later_step(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        relations, entities, ages, came_by, at, age, origins, state = inputs
        asked, memory = torch.split(state[origins], [STATE + 1, 2 * STATE], 1)
        logits, memory = self.step(relations, entities, ages, came_by, at, age, asked, memory)
        return logits.softmax(1), torch.cat((asked, memory), 1)

    def inductive_means(self, past: Past, reader: TimelineReader, until: int) -> Tensor:
        """For each relation row, the mean of the trained entities that have had that relation."""
        queries, _, _ = past.at_their_time(past.rows(past.times[0], until))
        relations = reader.relation_rows[queries["relation"]].astype(np.int64)
        pairs = np.unique((relations << 32) | reader.entity_rows[queries["entity"]])
        pairs = pairs[pairs & 0xFFFFFFFF > 0]
        offsets = np.searchsorted(pairs >> 32, np.arange(len(self.relations)))
        members, bounds = (torch.from_numpy(a).to(DEVICE) for a in (pairs & 0xFFFFFFFF, offsets))
        return functional.embedding_bag(members, self.entities.data, bounds, mode="mean")

    def _rows(self, entities: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        """A table and rows in it, by which an unseen entity is the mean for its relation."""
        if self.means is None:
            return self.entities, entities
        rows = torch.where(entities == 0, relations + len(self.entities), entities)
        return torch.cat((self.entities, self.means)), rows

    def _entities(self, entities: Tensor, relations: Tensor) -> Tensor:
        table, rows = self._rows(entities, relations)
        return functional.embedding(rows, table)

    def _remember(self, action: Tensor, memory: Tensor) -> Tensor:
        gates = self.of_action(action) + self.of_memory(memory[:, :STATE])
        enter, keep, show = gates[:, : 3 * STATE].sigmoid().split(STATE, 1)
        cell = keep * memory[:, STATE:] + enter * gates[:, 3 * STATE :].tanh()
        return torch.cat((show * cell.tanh(), cell), 1)

    def _gains(self, relations: Array, actions: Actions, examples: QueryExamples) -> Tensor:
        """1 + p(age) for reaching the answer. One coordinate of a Dirichlet is a beta variable."""
        walkers, hits = np.nonzero(actions.ends == examples.answers[:, None])
        own = self.age_prior[relations[walkers], actions.ages[walkers, hits]]
        generator = np.random.default_rng(int(torch.randint(2**62, ())))
        gains = np.zeros(actions.ages.shape, np.float32)
        gains[walkers, hits] = 1 + generator.beta(own, self._totals[relations[walkers]] - own)
        return torch.from_numpy(gains).to(DEVICE)


def _sample(chances: Tensor) -> Array:
    bounds = chances.detach().cpu().cumsum(1)
    return (bounds[:, :-1] <= torch.rand(len(bounds), 1) * bounds[:, -1:]).sum(1).numpy()


def _inverse(relation_rows: Tensor) -> Tensor:
    return relation_rows + 1 - 2 * (relation_rows % 2)


class _Method(nn.Module):
    """One method of a model, as a module to export."""

    def __init__(self, model: Model, method: Callable[..., object]) -> None:
        super().__init__()
        self.model, self.method = model, method

    def forward(self, *inputs: Tensor) -> object:
        return self.method(*inputs)
