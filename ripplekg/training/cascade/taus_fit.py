"""Fitting TAUS to the proposer's candidates, and exporting it."""

import copy
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.taus import (
    InputBuilder,
    TausCard,
    TausInputs,
    TausParts,
    card_in,
    words_of,
)
from ripplekg.inference.models.model import save
from ripplekg.progress import track
from ripplekg.storage.graph import Graph
from ripplekg.training.cascade.context.attach import add_context
from ripplekg.training.cascade.taus_model import Taus
from ripplekg.training.examples import Examples, Training
from ripplekg.training.export import export_onnx
from ripplekg.training.forecast.loop import DEVICE, reproducible
from ripplekg.training.lessons import FALSE, UNJUDGED, LabelledHops

_WEIGHTS_FILE = "taus.safetensors"
_CANDIDATES_A_STEP = 256
_EXACT_BELOW = 0.01  # the share of false ones among the patterns' candidates
_MOST_EPOCHS, _PATIENCE, _LEAST_STEPS_AN_EPOCH = 16, 3, 40
_VALIDATION_EVERY = 8  # one step's events in this many are set aside, to choose when to stop
_ENTITY_LESSONS, _MOST_ENTITIES = 8, 20_000
_WORD_ENTITIES, _MOST_WORDS = 20, 2000


class _Step(NamedTuple):
    inputs: list[Tensor]
    targets: Tensor
    weights: Tensor


def fit_taus(training: Training, folder: Path) -> None:
    """Write the `taus.*` files, and those of the context, to a model's folder.

    Training goes on from the weights of an earlier model if that has the same parts.
    """
    graph, lessons, examples = training.graph, training.lessons, training.examples
    settings, start = training.settings, training.start
    verdicts = lessons.judge(examples[0].candidates)
    exact = (verdicts == FALSE).sum() < _EXACT_BELOW * (verdicts != UNJUDGED).sum()
    parts, times = TausParts.of(settings, bool(exact)), lessons.batch.views["time"]
    start = start if start and card_in(start).parts == parts else None
    latest = max(times[part.candidates["event"]].max() for part in examples)
    usable = times >= add_context(settings, folder, start, latest)
    examples = [
        part._replace(candidates=part.candidates[kept])
        for part in examples
        if (kept := usable[part.candidates["event"]]).any()
    ]
    card = _card(graph, examples, parts)
    if start:
        # Names are only appended, so that the old weights keep their rows.
        known = card_in(start)
        card.entities = list(dict.fromkeys(known.entities + card.entities))[:_MOST_ENTITIES]
        card.words = list(dict.fromkeys(known.words + card.words))[:_MOST_WORDS]
        card.relations = list(dict.fromkeys(known.relations + card.relations))
    builder = InputBuilder(folder, graph, card, "cpu")
    random = np.random.default_rng(settings.seed)
    steps = [step for part in examples for step in _steps(builder, lessons, part, random)]
    with reproducible(settings.seed):
        first = dict(zip(TausInputs._fields, steps[0].inputs, strict=True))
        model = Taus(card, first["texts"].shape[1])
        features = torch.cat([step.inputs[-1] for step in steps]).cpu()
        spread = features.std(dim=0, correction=0)
        model.feature_mean.copy_(features.mean(dim=0))
        # A feature that never varied has untrained weights, so it must stay silent.
        model.feature_scale.copy_(torch.where(spread > 1e-6, 1 / spread.clamp(min=0.1), 0))
        if start:
            model.go_on_from(load_file(start / _WEIGHTS_FILE))
        model = _train(model.to(DEVICE), steps, random).cpu()
        save_file(model.state_dict(), folder / _WEIGHTS_FILE)
        example = {name: tensor.cpu() for name, tensor in first.items()}
        export_onnx(model, example, ["logit"], folder / "taus.onnx")
    save(folder, "taus.json", card)


def _train(model: Taus, steps: list[_Step], random: np.random.Generator) -> Taus:
    """Keep the running average of the weights that does best on the validation steps."""
    validation = steps[::_VALIDATION_EVERY]
    training = [step for place, step in enumerate(steps) if place % _VALIDATION_EVERY] or steps
    training *= -(-_LEAST_STEPS_AN_EPOCH // len(training))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.05, fused=True)
    averaging = get_ema_multi_avg_fn(1 - 1 / len(training))  # type: ignore[no-untyped-call]
    average = AveragedModel(model, multi_avg_fn=averaging)
    best, best_loss, waited = copy.deepcopy(model), _mean_loss(model, validation), 0
    for _ in track(range(_MOST_EPOCHS), "Training TAUS", _MOST_EPOCHS):
        if waited == _PATIENCE:
            continue
        model.train()
        for place in random.permutation(len(training)):
            optimizer.zero_grad()
            (_loss(model, training[place]) / _CANDIDATES_A_STEP).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            average.update_parameters(model)
        loss = _mean_loss(average.module, validation)
        waited = 0 if loss < best_loss - 2e-4 else waited + 1
        if loss < best_loss:
            best.load_state_dict(average.module.state_dict())
            best_loss = loss
    return best.eval()


def _loss(model: torch.nn.Module, step: _Step) -> Tensor:
    return torch.nn.functional.binary_cross_entropy_with_logits(
        model(*step.inputs), step.targets, step.weights, reduction="sum"
    )


@torch.no_grad()
def _mean_loss(model: torch.nn.Module, steps: list[_Step]) -> float:
    model.eval()
    return sum(float(_loss(model, step)) for step in steps) / sum(len(s.targets) for s in steps)


def _steps(
    builder: InputBuilder,
    lessons: LabelledHops,
    examples: Examples,
    random: np.random.Generator,
) -> Iterator[_Step]:
    """Whole lessons in random order, gathered into steps."""
    pattern_table, frontier, candidates = examples
    turns = random.permutation(len(lessons.hops))[candidates["event"]]
    order = np.argsort(turns, kind="stable")
    size = int(np.clip(len(candidates) // 16, 16, _CANDIDATES_A_STEP))
    cuts = np.unique(np.searchsorted(turns[order], turns[order][::size]))
    for part in np.split(candidates[order], cuts[1:]):
        inputs = builder.build(lessons.batch, lessons.scene, pattern_table, frontier, part)
        verdicts = lessons.judge(part)
        targets, weights = (verdicts > FALSE), (verdicts != UNJUDGED)
        yield _Step(
            [torch.from_numpy(array).to(DEVICE) for array in inputs],
            *(torch.from_numpy(flags).float().to(DEVICE) for flags in (targets, weights)),
        )


def _card(graph: Graph, examples: list[Examples], parts: TausParts) -> TausCard:
    """Entities of several lessons, words of several entities, and the relations that matter."""
    pairs, relations = [], set()
    for _, frontier, candidates in examples:
        triggers = frontier[candidates["trigger"]]
        for rows in (candidates, triggers):
            relations.update(np.unique(rows["relation"]).tolist())
            pairs += [
                rows[end].astype(np.int64) << 32 | rows["event"] for end in ("subject", "object")
            ]
        known = np.arange(candidates["evidence"].shape[1]) < candidates["evidence_count"][:, None]
        relations.update(np.unique(candidates["evidence"][known][:, 1]).tolist())
    entities, lessons = np.unique(np.unique(np.concatenate(pairs)) >> 32, return_counts=True)
    common: Array = np.argsort(-lessons, kind="stable")[:_MOST_ENTITIES]
    words = Counter(word for one in entities for word in words_of(graph.entities.names[one]))
    return TausCard(
        [graph.entities.names[one] for one in entities[common[lessons[common] >= _ENTITY_LESSONS]]],
        [word for word, count in words.most_common(_MOST_WORDS) if count >= _WORD_ENTITIES],
        sorted(graph.relations.names[one] for one in relations),
        parts,
    )
