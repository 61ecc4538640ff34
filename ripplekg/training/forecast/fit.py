"""Fitting the forecaster that is served."""

from pathlib import Path

from ripplekg.inference.forecast.card import CARD_FILE, ForecasterCard
from ripplekg.inference.forecast.timeline import BLOCK
from ripplekg.progress import progress_bar, quietly
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.times import parse_duration
from ripplekg.training.forecast.learner import ForecasterPlan, Learner
from ripplekg.training.forecast.loop import Pace
from ripplekg.training.forecast.past import Past, clock_for, sorted_copy
from ripplekg.training.forecast.strategies import Spell, Spells

_RANKER = Spells(Spell(1.5, 180_000, Pace(128, 4e-3)), Spell(1, 12_000, Pace(128, 3e-4)))
_GUIDE = Spells(Spell(2, 200_000, Pace(512, 3e-3)), Spell(1, 20_000, Pace(512, 5e-4)))
_TITER = Spells(Spell(8, 800_000, Pace(512, 3e-3)), Spell(2, 50_000, Pace(512, 5e-4)))
_PLANS = {
    "ranker": ForecasterPlan(_RANKER, _GUIDE),
    "titer": ForecasterPlan(titer=_TITER),
    "recurrency": ForecasterPlan(),
}

_FEWEST_EVENTS = 200  # with fewer, the baseline serves
_MOST_EVENTS = 2 * BLOCK


def fit_forecaster(
    graph: Graph, train_until: int, folder: Path, settings: Settings, previous: Path | None = None
) -> None:
    """Write a forecaster into `folder`, from the add events before `train_until`.

    It goes on from the one in `previous`, if that is of the same kind and has seen most of them.
    """
    events = sorted_copy(graph, train_until, _MOST_EVENTS)
    times = events.history["time"]
    plan = _PLANS[settings.forecaster if len(times) >= _FEWEST_EVENTS else "recurrency"]
    plan = plan._replace(horizon=parse_duration(settings.forecast_horizon))
    card = ForecasterCard.read(previous) if previous and (previous / CARD_FILE).exists() else None
    if card and (
        card.kind != plan.kind
        or card.trained_until > train_until
        or 2 * (times < card.trained_until).sum() < len(times)
    ):
        card = None
    learner = Learner(Past(events, card.clock if card else clock_for(times)), plan, settings.seed)
    if card and previous:
        learner.restore(previous)
    with progress_bar("Training the forecaster"), quietly():
        learner.learn(train_until)
        learner.save(folder)
