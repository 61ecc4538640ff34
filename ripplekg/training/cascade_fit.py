"""Fitting the part of a model that predicts cascades: its patterns and its scorer."""

import importlib.util
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ripplekg.errors import RippleError
from ripplekg.inference.model import (
    Design,
    design_in,
    save,
)
from ripplekg.inference.runtime import provider_in_use
from ripplekg.inference.scorers import BASELINES, check_scorer
from ripplekg.inference.taus import card_in
from ripplekg.settings import Settings
from ripplekg.training.context.attach import check_context
from ripplekg.training.examples import Training, examples_of, pair_examples
from ripplekg.training.material import Material
from ripplekg.training.mining.mine import Mined, mine_patterns
from ripplekg.training.scorers import fit_scorer


def check_trainable(settings: Settings) -> None:
    """Refuse at once what would otherwise fail after the data has been read."""
    check_scorer(settings.scorer)
    check_context(settings)
    provider_in_use(settings.provider)
    if settings.scorer == "rules" and not settings.rules:
        raise RippleError("--scorer rules needs a pack to run: give --rules")
    learns = settings.scorer in ("taus", "titer", *BASELINES) or settings.forecast
    if learns and importlib.util.find_spec("torch_geometric") is None:
        raise RippleError("training needs the `train` extra: in a checkout, pip install '.[train]'")


def can_continue(folder: Path, settings: Settings) -> bool:
    """Whether a model does the job that these settings ask for, and so can be built upon."""
    design = design_in(folder)
    asked = (settings.hops, settings.max_candidates, settings.lifetime_by_relation())
    same_job = (design.hops, design.max_candidates, design.lifetimes) == asked
    if design.scorer == "taus" and not card_in(folder).parts.suit(settings):
        return False
    return same_job and design.scorer in (settings.scorer, "patterns")


def fit_cascades(
    material: Material,
    settings: Settings,
    folder: Path,
    previous: Path | None = None,
    mined: Mined | None = None,
    all_pairs: bool | None = None,
) -> None:
    """Write `model.json` and the scorer's files.

    Comparisons pass the patterns that they have `mined` already, and choose the candidates.
    """
    graph, labels = material.graph, material.fit
    facts = graph.history["fact"][graph.history["time"] < material.calibrate_until]
    relations = np.unique(graph.index.facts["relation"][facts])
    design = Design(
        scorer="rules",
        hops=settings.hops,
        max_candidates=settings.max_candidates,
        lifetimes=settings.lifetime_by_relation(),
        relations=sorted(graph.relations.names[one] for one in relations),
        train_from=material.train_from,
        train_until=material.train_until,
        fitted_through=material.fitted_through,
    )
    if settings.scorer == "rules" and material.pack:
        save(folder, "model.json", replace(design, patterns=material.pack.patterns))
        return
    before = design_in(previous) if previous else None
    inherited = before.patterns if before else []
    mined = mined or mine_patterns(
        graph, labels, design.hops, design.lifetimes, settings.seed, inherited
    )
    design.scorer, design.patterns, design.settled = "patterns", mined.patterns, mined.settled
    all_pairs = settings.scorer == "taus-paper" if all_pairs is None else all_pairs
    if all_pairs:
        examples = pair_examples(graph, mined.lessons, design, settings.seed)
    else:
        examples = examples_of(graph, mined, design.max_candidates)
    if examples and settings.scorer != "patterns":
        design.scorer, design.all_pairs = settings.scorer, all_pairs
        start = previous if before and before.scorer == design.scorer else None
        until = material.train_until
        training = Training(
            graph, labels, mined.lessons, examples, settings, until, start, all_pairs
        )
        fit_scorer(training, folder)
    save(folder, "model.json", design)
