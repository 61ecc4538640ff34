"""A forecaster in training: its card, its models, and how far into the past it has read."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, cast

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ripplekg.compiled.arrays import Array
from ripplekg.inference.forecast.card import ForecasterCard, Kind, TimelineReader
from ripplekg.inference.forecast.forecaster import FULL_BEAM, NARROW_BEAM, NARROW_WIDTH, Forecaster
from ripplekg.inference.forecast.ranker import no_walks
from ripplekg.inference.forecast.ranking import Ranking
from ripplekg.inference.forecast.titer import ALL_PATHS, Titer
from ripplekg.storage.graph import Vocabulary
from ripplekg.times import FOREVER
from ripplekg.training.forecast.loop import reproducible
from ripplekg.training.forecast.past import Past, QueryExamples
from ripplekg.training.forecast.ranker import RankerModel
from ripplekg.training.forecast.strategies import STRATEGIES, ContinualModel, Spells, Strategy
from ripplekg.training.forecast.tango import TangoModel
from ripplekg.training.forecast.titer import TiterModel

# Each step of training touches every row of the tables. Names past these count as unknown.
_MOST_ENTITIES, _MOST_RELATIONS = 50_000, 2000
# Of a first spell's events, the latest, which TiTer is trained on only after the ranker.
_HELD_OUT, _MOST_HELD_OUT = 0.15, 20_000


class ForecasterPlan(NamedTuple):
    """Which models a forecaster has, and how they train. With none, it is the baseline."""

    ranker: Spells | None = None
    titer: Spells | None = None
    tango: Spells | None = None  # for evaluation only, and alone
    strategy: Strategy = STRATEGIES["full"]._replace(replay=1)  # of all but the ranker
    networks: int = 1  # of the ranker, trained apart and averaged
    without: tuple[str, ...] = ()  # evidence that is hidden from the ranker, to measure its worth
    # If given, it learns what is served: the next recurrence within this long, and no inverses.
    horizon: int | None = None

    @property
    def kind(self) -> Kind:
        if self.tango:
            return "tango"
        return "ranker" if self.ranker else "titer" if self.titer else "recurrency"


class Learner:
    """Trains and exports a forecaster, reading `past` only up to the time given to `learn`."""

    def __init__(
        self, past: Past, plan: ForecasterPlan, seed: int, checkpoints: Path | None = None
    ) -> None:
        self.past, self.plan, self.seed, self.checkpoints = past, plan, seed, checkpoints
        self.card = ForecasterCard(
            plan.kind, past.timeline.clock, -FOREVER, plan.strategy.enhancement
        )
        self.members: dict[str, ContinualModel] = {}
        strategy, layer = plan.strategy, plan.strategy.enhancement
        with reproducible(seed):
            if plan.ranker:
                for number in range(plan.networks):
                    ranker = RankerModel(number, plan.without)
                    member = ContinualModel(ranker, STRATEGIES["replay"], plan.ranker)
                    self.members[f"forecast-{number}"] = member
            if plan.titer:
                self.members["titer"] = ContinualModel(TiterModel(layer), strategy, plan.titer)
            if plan.tango:
                self.members["tango"] = ContinualModel(TangoModel(layer), strategy, plan.tango)

    def learn(self, until: int) -> None:
        """Train on the events from where training last stopped to before `until`."""
        rows = self.past.rows(self.card.trained_until, until)
        if not len(rows) or (self.plan.strategy.frozen and rows[0]):
            return
        with reproducible(self.seed * 2**31 + int(rows[0])):
            if self.plan.ranker and self.plan.titer:
                self._learn_both(rows)
            else:
                for name in self.members:
                    self._study(name, rows)
        self.card.trained_until = until

    def save(self, folder: Path) -> None:
        self.card.write(folder)
        for name, member in self.members.items():
            weights = parameters_to_vector(member.model.parameters())
            np.save(folder / f"{name}-weights.npy", weights.detach().cpu().numpy())
            member.model.export(self.past, self._reader(), self.card.trained_until, folder)

    def restore(self, folder: Path) -> None:
        self.card = ForecasterCard.read(folder)
        for name, member in self.members.items():
            member.model.grow(*self.card.table_sizes())
            weights = torch.from_numpy(np.load(folder / f"{name}-weights.npy"))
            vector_to_parameters(weights, member.model.parameters())

    def ranker(
        self, provider: str, beam: int = FULL_BEAM, merge: int = ALL_PATHS
    ) -> Callable[[Array, int], Ranking]:
        """Ranks by the model as it stands, exported and loaded just as a worker would load it."""
        if self.plan.tango:
            return partial(cast(TangoModel, self.members["tango"].model).rank, self._reader())
        with TemporaryDirectory() as folder:
            self.save(Path(folder))
            forecaster = Forecaster(Path(folder), self.past.graph, provider, self.past.timeline)
        forecaster.beam, forecaster.merge = min(forecaster.beam, beam), merge
        return forecaster.rank

    def _learn_both(self, rows: Array) -> None:
        """The ranker must see TiTer's walks as they are on events that TiTer has not learnt."""
        unlearnt = rows
        if rows[0] == 0:
            cut = len(rows) - min(math.ceil(_HELD_OUT * len(rows)), _MOST_HELD_OUT)
            unlearnt = rows[cut:]
            self._study("titer", rows[:cut])
        with TemporaryDirectory() as folder:
            since = int(self.past.times[unlearnt[0]])
            self.members["titer"].model.export(self.past, self._reader(), since, Path(folder))
            titer = Titer(Path(folder), self._reader(), "cpu")
        for number in range(self.plan.networks):
            self._study(f"forecast-{number}", rows, titer, since)
        self._study("titer", unlearnt)

    def _study(
        self, name: str, rows: Array, titer: Titer | None = None, since: int = FOREVER
    ) -> None:
        def examples_of(chosen: Array) -> QueryExamples:
            examples = self._examples(chosen, int(self.past.times[rows[-1]]) + 1)
            return _with_walks(examples, titer, since) if titer else examples

        if not len(rows):
            return
        self._name(rows)
        self.members[name].study(self.past, self._reader(), rows, examples_of, self.checkpoints)

    def _examples(self, rows: Array, until: int) -> QueryExamples:
        examples = self.past.at_their_time(rows)
        if self.plan.horizon is None:
            return examples
        ahead = self.past.ahead(rows, self.plan.horizon, until)
        queries = np.concatenate((examples.queries[::2], ahead.queries))
        answers = np.concatenate((examples.answers[::2], ahead.answers))
        return QueryExamples(queries, answers, no_walks(len(queries)))

    def _name(self, rows: Array) -> None:
        """Give the names in these rows their rows in the tables."""
        facts, graph = self.past.facts[rows], self.past.graph
        ends = np.concatenate((facts["subject"], facts["object"]))
        _admit(self.card.entities, graph.entities, ends, _MOST_ENTITIES)
        _admit(self.card.relations, graph.relations, facts["relation"], _MOST_RELATIONS)
        for member in self.members.values():
            member.model.grow(*self.card.table_sizes())

    def _reader(self) -> TimelineReader:
        return TimelineReader(self.past.timeline, self.card).catch_up()


def _admit(names: list[str], vocabulary: Vocabulary, numbers: Array, most: int) -> None:
    """The most frequent first, and into half of the room left, so that later names find some."""
    distinct, counts = np.unique(numbers, return_counts=True)
    known = set(names)
    by_count = (vocabulary.names[n] for n in distinct[np.argsort(-counts, kind="stable")].tolist())
    names += [name for name in by_count if name not in known][: (most - len(names) + 1) // 2]


def _with_walks(examples: QueryExamples, titer: Titer, since: int) -> QueryExamples:
    walks = no_walks(len(examples.answers), NARROW_WIDTH)
    fresh = np.flatnonzero(examples.queries["time"] >= since)
    for start in range(0, len(fresh), 256):
        places = fresh[start : start + 256]
        found = titer.walk(examples.queries[places], NARROW_BEAM, NARROW_WIDTH).ranking
        walks.entities[places], walks.scores[places] = found
    return examples._replace(walks=walks)
