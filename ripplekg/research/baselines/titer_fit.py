"""Fitting TiTer as a cascade scorer."""

from pathlib import Path

from msgspec.structs import replace

from ripplekg.inference.models.model import save
from ripplekg.research.baselines.scaling import logistic_weights
from ripplekg.research.baselines.titer_scorer import SCALING_FILE, TiterEvidence
from ripplekg.storage.index import ADD, DELETE
from ripplekg.training.examples import Training
from ripplekg.training.forecast.fit import fit_forecaster
from ripplekg.training.lessons import FALSE, UNJUDGED

_MOST_CANDIDATES = 10_000


def fit_titer_scorer(training: Training, folder: Path) -> None:
    """Fit TiTer to the events, and its scaling to the labels."""
    graph, lessons = training.graph, training.lessons
    settings = replace(training.settings, forecaster="titer")
    fit_forecaster(graph, training.train_until, folder, settings, training.start)
    candidates = training.examples[0].candidates[:_MOST_CANDIDATES]
    evidence = TiterEvidence(folder, graph, "cpu")(lessons.scene, candidates)
    verdicts = lessons.judge(candidates)
    parts = ((candidates["op"] == op) & (verdicts != UNJUDGED) for op in (ADD, DELETE))
    scalings = [logistic_weights(evidence[one], verdicts[one] != FALSE)[0] for one in parts]
    save(folder, SCALING_FILE, scalings)
