"""How long each model trains in the evaluations, which can take longer than a replay."""

from ripplekg.training.forecast.learner import ForecasterPlan
from ripplekg.training.forecast.loop import Pace
from ripplekg.training.forecast.strategies import STRATEGIES, Spell, Spells

_RANKER = Spells(Spell(3, 800_000, Pace(256, 6e-3, 0.3)), Spell(1, 60_000, Pace(128, 3e-4, 0.3)))
_GUIDE = Spells(Spell(2, 400_000, Pace(512, 3e-3)), Spell(1, 20_000, Pace(512, 5e-4)))
_TITER = Spells(Spell(8, 1_500_000, Pace(512, 3e-3)), Spell(2, 20_000, Pace(512, 1e-3)))
_TANGO = Spells(Spell(6, 1_500_000, Pace(512, 1e-2)), Spell(2, 40_000, Pace(512, 5e-4)))


def plan_for(
    name: str, effort: float, networks: int = 1, without: tuple[str, ...] = ()
) -> ForecasterPlan:
    """Plan the training of a forecaster, or of `titer/STRATEGY` or `tango/STRATEGY`."""

    def scaled(schedule: Spells) -> Spells:
        first = schedule.first
        first = first._replace(epochs=first.epochs * effort, most=int(first.most * effort) + 1)
        return schedule._replace(first=first)

    model, _, strategy = name.partition("/")
    guide = None if "titer" in without else scaled(_GUIDE)
    plan = {
        "ranker": ForecasterPlan(scaled(_RANKER), guide, networks=networks, without=without),
        "titer": ForecasterPlan(titer=scaled(_TITER)),
        "tango": ForecasterPlan(tango=scaled(_TANGO)),
        "recurrency": ForecasterPlan(),
    }[model]
    return plan._replace(strategy=STRATEGIES[strategy]) if strategy else plan
