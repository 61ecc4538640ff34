"""Fitting the part of a model that predicts cascades: its patterns and its scorer."""

import importlib.util
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.scorers import ALL_PAIRS, COCHANGE, Proposer, scorer_entry
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.models.model import ModelSpec, save, spec_in
from ripplekg.inference.runtime import provider_in_use
from ripplekg.settings import Settings
from ripplekg.training.cascade.context.attach import check_context
from ripplekg.training.cascade.mining.mine import Mined, mine_patterns
from ripplekg.training.examples import Training
from ripplekg.training.material import Material

_DEFAULT_SCORER = Settings().scorer
_LISTED_FOR_MINING = 32  # of a cascade from history


def check_trainable(settings: Settings) -> None:
    """Refuse at once what would otherwise fail after the data has been read."""
    entry = scorer_entry(settings.scorer)
    check_context(settings)
    provider_in_use(settings.provider)
    if entry.runs_pack and not settings.rules:
        raise RippleError(f"--scorer {settings.scorer} needs a pack to run: give --rules")
    learns = entry.needs_torch or settings.forecast
    if learns and importlib.util.find_spec("torch_geometric") is None:
        raise RippleError("training needs the `train` extra: in a checkout, pip install '.[train]'")


def can_continue(folder: Path, settings: Settings) -> bool:
    """Whether a model does the job that these settings ask for, and so can be built upon."""
    spec = spec_in(folder)
    asked = (settings.hops, settings.max_candidates, settings.lifetime_by_relation())
    same_job = (spec.hops, spec.max_candidates, spec.lifetimes) == asked
    scorers = (settings.scorer, "patterns", *[COCHANGE] * (settings.scorer == _DEFAULT_SCORER))
    if not same_job or spec.scorer not in scorers:
        return False
    entry = scorer_entry(spec.scorer)
    return entry.suits(folder / entry.folder, settings)


def fit_cascades(
    material: Material,
    settings: Settings,
    folder: Path,
    previous: Path | None = None,
    mined: Mined | None = None,
    proposer: Proposer | None = None,
) -> None:
    """Write `model.json` and the scorer's files.

    Comparisons pass the patterns that they have `mined` already, and choose the `proposer`.
    """
    graph, labels = material.graph, material.fit
    scorer = _scorer_for(labels, settings)
    entry = scorer_entry(scorer)
    facts = graph.history["fact"][graph.history["time"] < material.calibrate_until]
    relations = np.unique(graph.index.facts["relation"][facts])
    spec = ModelSpec(
        scorer=scorer,
        hops=settings.hops,
        max_candidates=settings.max_candidates,
        lifetimes=settings.lifetime_by_relation(),
        relations=sorted(graph.relations.names[one] for one in relations),
        train_from=material.train_from,
        train_until=material.train_until,
        fitted_through=material.fitted_through,
    )
    if entry.runs_pack and material.pack:
        save(folder, "model.json", spec.running(material.pack.patterns))
        return
    if entry.fit_whole:
        (folder / entry.folder).mkdir(exist_ok=True)
        learned = entry.fit_whole(graph, labels, spec, settings, folder / entry.folder)
        save(folder, "model.json", spec if learned else replace(spec, scorer="patterns"))
        return
    labels = labels.listed(_LISTED_FOR_MINING)
    before = spec_in(previous) if previous else None
    inherited = before.patterns if before else []
    mined = mined or mine_patterns(
        graph, labels, spec.hops, spec.lifetimes, settings.seed, inherited
    )
    spec.scorer, spec.patterns, spec.settled = "patterns", mined.patterns, mined.settled
    spec.backtests = True
    if entry.fit:
        own, proposer = folder / entry.folder, proposer or entry.proposer
        own.mkdir(exist_ok=True)
        if examples := proposer.examples(graph, mined, spec, settings, own):
            spec.scorer, spec.all_pairs = settings.scorer, proposer is ALL_PAIRS
            goes_on = before and before.scorer == spec.scorer
            start = previous / entry.folder if previous and goes_on else None
            until = material.train_until
            training = Training(
                graph, labels, mined.lessons, examples, settings, until, start, spec.all_pairs
            )
            entry.fit(training, own)
    save(folder, "model.json", spec)


def _scorer_for(labels: Labels, settings: Settings) -> str:
    """The scorer that was asked for, or for the default the one that suits the labels."""
    is_history = labels.from_history[labels.sizes > 0]
    if settings.scorer == _DEFAULT_SCORER and 2 * is_history.sum() > len(is_history):
        return COCHANGE
    return settings.scorer
