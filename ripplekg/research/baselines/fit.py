"""Fitting a baseline to labelled candidates, with the same tuning for each, and exporting it."""

import copy
import itertools
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from ripplekg.compiled.arrays import Array
from ripplekg.errors import RippleError
from ripplekg.inference.models.model import save
from ripplekg.progress import progress_bar
from ripplekg.research.baselines.embeddings import DistMult
from ripplekg.research.baselines.network import Network, Tensors
from ripplekg.research.baselines.scaling import logistic_weights
from ripplekg.research.baselines.scorer import (
    CARD_FILE,
    NETWORK_FILE,
    BaselineCard,
    BaselineReader,
    by_event,
    joined,
)
from ripplekg.storage.index import ADD
from ripplekg.training.cascade.context.attach import add_context
from ripplekg.training.examples import Training
from ripplekg.training.export import export_onnx
from ripplekg.training.forecast.loop import reproducible
from ripplekg.training.lessons import FALSE, UNJUDGED

# By module, since PyTorch Geometric and Transformers each take seconds to import.
_NETWORKS = {
    "taus-paper": ("graphs", "TausPaper"),
    "distmult": ("embeddings", "DistMult"),
    "transe": ("embeddings", "TransE"),
    "rgat": ("graphs", "RGat"),
    "compgcn": ("graphs", "CompGcn"),
    "hitter": ("hitter", "Hitter"),
    "simkgc": ("language", "SimKgc"),
    "kgt5": ("language", "Kgt5"),
}
_RATES = (1 / 3, 1, 3)  # times the method's own; each gets one round, and the best goes on
_ROUNDS, _PATIENCE = 6, 2
_MOST_EPOCHS_A_ROUND, _LEAST_STEPS = 2, 16
_VALIDATION_SHARE, _MOST_VALIDATION_STEPS = 0.15, 24
_SOLVED = 0.005  # a validation loss that leaves nothing to learn, as with exact patterns
_SCALE_RATE, _BIAS_REACH = 0.03, 20  # however short the training, a bias can go as far
_MOST_ENTITIES = 20_000


class _Step(NamedTuple):
    inputs: Tensors
    true: Tensor


class Scaled(nn.Module):
    """A network's logits after Platt scaling, with its inputs in a fixed order."""

    def __init__(self, network: Network, names: list[str], offset: float, slope: float) -> None:
        super().__init__()
        self.network, self.names, self.offset, self.slope = network, names, offset, slope

    def forward(self, *tensors: Tensor) -> Tensor:
        logits: Tensor = self.network(dict(zip(self.names, tensors, strict=True)))[0]
        return self.offset + self.slope * logits


def fit_baseline(training: Training, folder: Path) -> Scaled:
    """Train the baseline that the settings name, always from nothing, and write its files."""
    name, seed = training.settings.scorer, training.settings.seed
    module, title = _NETWORKS[name]
    method: type[Network] = getattr(import_module(f"{__package__}.{module}"), title)
    facts = _facts(training)
    card = _card(method, training, facts)
    with reproducible(seed), progress_bar(f"Training {name}"):
        if "text" in method.reads:
            training = _with_context(training, card, folder)
        network = method(card, training, folder)
        reader = BaselineReader(folder, training.graph, card, "cpu")
        steps, validation = _steps(method, reader, training, np.random.default_rng(seed))
        if isinstance(network, DistMult) and len(facts):
            rows = reader.entities(facts["subject"]), reader.relations(facts["relation"])
            triples = np.stack([*rows, reader.entities(facts["object"])], axis=1)
            network.learn_facts(torch.from_numpy(triples))
        best = _tuned(network, steps, validation, training.all_pairs)
        example = validation[0].inputs
        scaled = Scaled(best.network, list(example), *best.scaling)
        export_onnx(scaled, example, ["logit"], folder / NETWORK_FILE, free_axes=2)
    card.learning_rate = best.rate
    save(folder, CARD_FILE, card)
    return scaled


class _Trial:
    """A copy of a network, and its training at one learning rate."""

    def __init__(self, network: Network, rate: float, balanced: bool) -> None:
        self.network, self.rate, self._balanced = copy.deepcopy(network), rate, balanced
        body = dict(self.network.named_parameters())
        groups: list[dict[str, Any]] = [
            {"params": [body.pop("scale")], "lr": _SCALE_RATE},
            {"params": [body.pop("bias")], "lr": max(_SCALE_RATE, _BIAS_REACH / network.steps)},
            {"params": list(body.values())},
        ]
        self._optimizer = torch.optim.AdamW(groups, lr=rate, fused=True)

    def train(self, steps: list[_Step], true_weight: Tensor) -> None:
        self.network.train()
        for inputs, true in steps:
            logits, own_loss = self.network(inputs, true)
            loss = own_loss + nn.functional.binary_cross_entropy_with_logits(
                logits, true.float(), pos_weight=true_weight
            )
            self._optimizer.zero_grad()
            loss.backward()
            self._optimizer.step()

    @torch.no_grad()
    def validate(self, steps: list[_Step]) -> None:
        """Fit the scaling, and note the loss that remains."""
        self.network.eval()
        logits = torch.cat([self.network(step.inputs)[0] for step in steps]).double().numpy()
        true = torch.cat([step.true for step in steps]).numpy()
        weights = np.where(true, 1, 1 / _true_weight(steps, self._balanced))
        evidence = np.stack([np.ones(len(logits)), logits - logits.mean()], axis=1)
        (offset, slope), self.loss = logistic_weights(evidence, true, weights)
        self.scaling = offset - slope * float(logits.mean()), slope


def _tuned(network: Network, steps: list[_Step], validation: list[_Step], balanced: bool) -> _Trial:
    length = min(network.steps // _ROUNDS, max(_MOST_EPOCHS_A_ROUND * len(steps), _LEAST_STEPS))
    order = (steps[place] for _ in itertools.count() for place in torch.randperm(len(steps)))
    true_weight = torch.tensor(_true_weight(steps, balanced))

    def after_a_round(trial: _Trial, lesson: list[_Step]) -> _Trial:
        trial.train(lesson, true_weight)
        trial.validate(validation)
        return trial

    untrained = after_a_round(_Trial(network, 0, balanced), [])
    if untrained.loss < _SOLVED:
        return untrained
    first = list(itertools.islice(order, length))
    trials = (_Trial(network, share * network.learning_rate, balanced) for share in _RATES)
    going = min((after_a_round(one, first) for one in trials), key=lambda one: one.loss)
    best, waited = copy.deepcopy(going), 0
    for _ in range(_ROUNDS - 1):
        waited += 1
        if after_a_round(going, list(itertools.islice(order, length))).loss < best.loss:
            best, waited = copy.deepcopy(going), 0
        if waited == _PATIENCE:
            break
    return best


def _true_weight(steps: list[_Step], balanced: bool) -> float:
    """The weight of a true candidate in the loss.

    Among all pairs, unweighted chances would crowd below the lowest threshold but 0.
    """
    true = torch.cat([step.true for step in steps])
    return max(int((~true).sum()), 1) / max(int(true.sum()), 1) if balanced else 1.0


def _steps(
    method: type[Network], reader: BaselineReader, training: Training, random: np.random.Generator
) -> tuple[list[_Step], list[_Step]]:
    """Steps to train on, and steps of the latest events to validate on."""
    lessons, candidates = training.lessons, training.examples[0].candidates
    verdicts = lessons.judge(candidates)
    wanted, size = verdicts != UNJUDGED, method.candidates_a_step
    if not wanted.any():
        raise RippleError(
            f"the labels judge no candidate, so {training.settings.scorer} cannot learn"
        )
    reads_names = "names" in method.reads
    if reads_names and training.all_pairs:  # text is dear, so it gets as many false ones as true
        false = np.flatnonzero(verdicts == FALSE)
        wanted[random.permutation(false)[max((verdicts > FALSE).sum(), 1) :]] = False
    candidates = candidates[wanted]
    events = by_event(candidates[np.argsort(-candidates["event"], kind="stable")])
    if reads_names:  # no subgraph is read, so a large cascade need not fill whole steps
        events = [random.permutation(one)[: size // 4] for one in events]

    def gathered(some: list[Array], most: int) -> list[_Step]:
        turns = np.cumsum([0, *map(len, some[:-1])]) // size
        groups = np.split(np.arange(len(some)), np.flatnonzero(np.diff(turns)) + 1)[:most]
        return [step_of([some[place] for place in group]) for group in groups]

    def step_of(parts: list[Array]) -> _Step:
        inputs = joined([reader.read(lessons.batch, lessons.scene, part) for part in parts])
        true = lessons.judge(np.concatenate(parts)) > FALSE
        return _Step({k: torch.from_numpy(v) for k, v in inputs.items()}, torch.from_numpy(true))

    counts = np.cumsum([len(one) for one in events])
    held = min(_VALIDATION_SHARE * counts[-1], _MOST_VALIDATION_STEPS * size)
    latest = int(np.searchsorted(counts, held)) + 1
    earlier = events[latest:] or events
    shuffled = [earlier[place] for place in random.permutation(len(earlier))]
    return gathered(shuffled, method.steps), gathered(events[:latest], latest)


def _with_context(training: Training, card: BaselineCard, folder: Path) -> Training:
    """Add the source of text to the folder, and drop the events that a student was tuned on."""
    card.context = "student" if training.settings.student else "template"
    examples = training.examples[0]
    times = training.lessons.batch.views["time"][examples.candidates["event"]]
    settings = replace(training.settings, context=card.context)
    usable = times >= add_context(settings, folder, None, int(times.max()))
    return training._replace(examples=[examples._replace(candidates=examples.candidates[usable])])


def _facts(training: Training) -> Array:
    """The facts that were added in the training period."""
    history = training.graph.history
    added = history["fact"][(history["time"] < training.train_until) & (history["op"] == ADD)]
    return np.asarray(training.graph.index.facts[np.unique(added)])


def _card(method: type[Network], training: Training, facts: Array) -> BaselineCard:
    """Choose the names that get embeddings.

    An entity with a single fact stays unknown, so that the unknown one is trained too.
    """
    graph, candidates = training.graph, training.examples[0].candidates
    counts = np.bincount(np.concatenate([facts["subject"], facts["object"]]))
    common = np.argsort(-counts, kind="stable")[: min(_MOST_ENTITIES, (counts > 1).sum())]
    return BaselineCard(
        method.reads,
        [graph.entities.names[one] for one in common] if issubclass(method, DistMult) else [],
        sorted(
            graph.relations.names[one]
            for one in np.union1d(facts["relation"], candidates["relation"])
        ),
    )
