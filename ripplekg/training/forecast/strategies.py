"""Continual strategies: how a model takes in new events without losing what it knew."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ripplekg.compiled.arrays import Array
from ripplekg.inference.forecast.card import Enhancement, TimelineReader
from ripplekg.training.forecast.loop import Model, Pace, train
from ripplekg.training.forecast.past import Past, QueryExamples
from ripplekg.training.forecast.sampling import Weighting, draw


class Strategy(NamedTuple):
    """How a model takes in new events. With no field set, this is plain fine-tuning."""

    frozen: bool = False  # learns from the first period only
    replay: float = 0  # old events trained on, for each new one
    stiffness: float = 0  # of elastic weight consolidation
    weighting: Weighting | None = None
    enhancement: Enhancement | None = None


STRATEGIES = {
    "first": Strategy(frozen=True),
    "fine-tuning": Strategy(),
    "replay": Strategy(replay=1),
    "ewc": Strategy(stiffness=10),
    "sampling": Strategy(weighting=Weighting()),
    "layer": Strategy(enhancement=Enhancement()),
    "full": Strategy(weighting=Weighting(), enhancement=Enhancement()),
}


class Spell(NamedTuple):
    """How long and how fast to train. Lengths are counts, never seconds, so that runs repeat."""

    epochs: float
    most: int  # examples
    pace: Pace


class Spells(NamedTuple):
    """A model's first spell of training, and each later one."""

    first: Spell
    later: Spell


# A spell on little data still needs its steps: smaller batches and, at first, more epochs.
_STEPS, _FEW, _EPOCHS_IF_FEW = 30, 16_000, 4
_FISHER_BATCHES, _FISHER_BATCH, _FISHER_KEPT = 8, 64, 0.9


class ContinualModel:
    """One model, trained under one strategy."""

    def __init__(self, model: Model, strategy: Strategy, schedule: Spells) -> None:
        self.model, self.strategy, self.schedule = model, strategy, schedule
        self._anchors: list[tuple[Tensor, Tensor]] = []

    def study(
        self,
        past: Past,
        reader: TimelineReader,
        rows: Array,
        examples_of: Callable[[Array], QueryExamples],
        checkpoints: Path | None,
    ) -> None:
        """Train on consecutive rows of the past. It is the first spell if they begin it."""
        is_first, strategy = bool(rows[0] == 0), self.strategy
        if strategy.frozen and not is_first:
            return
        generator = np.random.default_rng(int(torch.randint(2**62, ())))
        spell = self.schedule.first if is_first else self.schedule.later
        until = int(past.times[rows[-1]]) + 1
        replayed = generator.choice(rows[0], min(int(strategy.replay * len(rows)), rows[0]), False)
        rows = np.concatenate((np.sort(replayed), rows))[-spell.most :]
        examples = examples_of(rows)
        size = len(examples.answers)
        count = max(spell.epochs * size, is_first * min(_FEW, _EPOCHS_IF_FEW * size))
        weighting = strategy.weighting
        chances = weighting.chances(past, until, examples) if weighting else np.ones(size)
        order = draw(chances, min(round(count), spell.most), generator)
        order = self.model.arrange(examples, order, generator)
        self.model.survey(past, reader, until)
        penalty = self._penalty if self._anchors else None
        pace = spell.pace._replace(batch=min(spell.pace.batch, max(32, len(order) // _STEPS)))
        train(self.model, reader, examples, order, pace, penalty, checkpoints)
        if strategy.stiffness:
            self._consolidate(reader, examples, generator)

    def _penalty(self) -> Tensor:
        """Kirkpatrick et al., 2017. Rows that the tables have gained since are free."""
        terms = [
            (fisher * (parameter[: len(anchor)] - anchor) ** 2).sum()
            for parameter, (anchor, fisher) in zip(
                self.model.parameters(), self._anchors, strict=True
            )
        ]
        return self.strategy.stiffness / 2 * torch.stack(terms).sum()

    def _consolidate(
        self, reader: TimelineReader, examples: QueryExamples, generator: np.random.Generator
    ) -> None:
        """Anchor the weights, by a running estimate of the diagonal of the Fisher information."""
        parameters = list(self.model.parameters())
        fishers = [torch.zeros_like(parameter) for parameter in parameters]
        for places in generator.choice(len(examples.answers), (_FISHER_BATCHES, _FISHER_BATCH)):
            loss = self.model.loss(reader, examples.take(places), 1)
            for fisher, gradient in zip(
                fishers, torch.autograd.grad(loss, parameters), strict=True
            ):
                fisher += gradient**2 * (_FISHER_BATCH / _FISHER_BATCHES)
        for fisher, (_, earlier) in zip(fishers, self._anchors, strict=False):
            fisher[: len(earlier)].lerp_(earlier, _FISHER_KEPT)
        anchors = [parameter.detach().clone() for parameter in parameters]
        self._anchors = list(zip(anchors, fishers, strict=True))
