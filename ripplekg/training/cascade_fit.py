"""Fitting the part of a model that predicts cascades: its patterns and its scorer."""

import importlib.util
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ripplekg.errors import RippleError
from ripplekg.inference.model import Design, design_in, save
from ripplekg.inference.runtime import provider_in_use
from ripplekg.inference.scorers import ALL_PAIRS, Proposer, scorer_entry
from ripplekg.settings import Settings
from ripplekg.training.context.attach import check_context
from ripplekg.training.examples import Training
from ripplekg.training.material import Material
from ripplekg.training.mining.mine import Mined, mine_patterns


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
    design = design_in(folder)
    asked = (settings.hops, settings.max_candidates, settings.lifetime_by_relation())
    same_job = (design.hops, design.max_candidates, design.lifetimes) == asked
    if not same_job or design.scorer not in (settings.scorer, "patterns"):
        return False
    entry = scorer_entry(design.scorer)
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
    graph, labels, entry = material.graph, material.fit, scorer_entry(settings.scorer)
    facts = graph.history["fact"][graph.history["time"] < material.calibrate_until]
    relations = np.unique(graph.index.facts["relation"][facts])
    design = Design(
        scorer=settings.scorer,
        hops=settings.hops,
        max_candidates=settings.max_candidates,
        lifetimes=settings.lifetime_by_relation(),
        relations=sorted(graph.relations.names[one] for one in relations),
        train_from=material.train_from,
        train_until=material.train_until,
        fitted_through=material.fitted_through,
    )
    if entry.runs_pack and material.pack:
        save(folder, "model.json", replace(design, patterns=material.pack.patterns))
        return
    before = design_in(previous) if previous else None
    inherited = before.patterns if before else []
    mined = mined or mine_patterns(
        graph, labels, design.hops, design.lifetimes, settings.seed, inherited
    )
    design.scorer, design.patterns, design.settled = "patterns", mined.patterns, mined.settled
    if entry.fit:
        own, proposer = folder / entry.folder, proposer or entry.proposer
        own.mkdir(exist_ok=True)
        if examples := proposer.examples(graph, mined, design, settings, own):
            design.scorer, design.all_pairs = settings.scorer, proposer is ALL_PAIRS
            goes_on = before and before.scorer == design.scorer
            start = previous / entry.folder if previous and goes_on else None
            until = material.train_until
            training = Training(
                graph, labels, mined.lessons, examples, settings, until, start, design.all_pairs
            )
            entry.fit(training, own)
    save(folder, "model.json", design)
