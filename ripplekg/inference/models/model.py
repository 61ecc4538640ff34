"""What a model folder holds, and how it is put into service."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.cascade.patterns import Pattern, PatternTable, Trigger
from ripplekg.inference.cascade.rule_engine import rule_engine
from ripplekg.inference.cascade.rule_table import Rule
from ripplekg.inference.cascade.scorers import Proposer, scorer_entry
from ripplekg.messages import Guarantee
from ripplekg.storage.graph import Graph
from ripplekg.times import FOREVER

FORECAST_FILES = ("forecast*", "titer*")


class ModelSpec(Struct, kw_only=True):
    """`model.json`: how the model proposes, which scorer it has, and what it learned from."""

    scorer: str  # `patterns` if there was nothing for a scorer to learn from
    hops: int
    max_candidates: int
    lifetimes: dict[str, int]
    all_pairs: bool = False  # whether the scorer was fitted on all pairs of each subgraph
    patterns: list[Pattern] = []
    rules: list[Rule] = []  # those of a pack that are more than patterns
    settled: list[Trigger] = []  # seen often enough to need no fallback
    backtests: bool = False  # see `Engine`; a model that lacks it was calibrated without
    relations: list[str] = []  # of the history, so that readers can match other spellings
    train_from: int = -FOREVER  # labels of earlier events are outdated
    train_until: int
    fitted_through: str | None = None  # the id of the last event that a trainer fitted it on

    def running(self, pack: Sequence[Pattern]) -> Self:
        """The same, with a pack's rules as all that it proposes by."""
        rules = [one for one in pack if isinstance(one, Rule)]
        return replace(self, patterns=[one for one in pack if type(one) is Pattern], rules=rules)


class Tradeoff(Struct):
    """The smallest sets that could be certified at another alpha, on the held-out events."""

    alpha: float
    recall: float
    proposals_per_true_update: float


class Floors(Struct):
    """Lower confidence bounds at some thresholds; None where the labels vouch for nothing."""

    thresholds: tuple[float, ...]
    recall: float | None
    precision: float | None


class ForecastPromise(Struct):
    threshold: float
    guarantee: Guarantee
    reason: str
    labels: int
    coverage: float
    mean_size: float
    horizon: int
    train_until: int


class Calibration(Struct, kw_only=True):
    """`calibration.json`: the thresholds, and the held-out evidence for them."""

    thresholds: tuple[float, ...]
    guarantee: Guarantee
    reason: str = ""  # why not, if not certified
    cascades: int = 0
    floors: list[Floors] = []  # for the thresholds, and for each step by which control loosens them
    recall: float | None = None
    precision: float | None = None
    mistakes: int = 0  # false and missed updates
    tradeoff: list[Tradeoff] = []
    sure_threshold: float | None = None
    sure_reason: str = ""  # why the tier stays empty, if it does
    forecast: ForecastPromise | None = None
    rules: str | None = None  # the digest of the pack that gave the labels
    exact: bool = False  # the model runs that pack, so its promise rests on no labels
    contradicted: bool = False  # it runs that pack, but held-out feedback disagreed with it
    entities: int = 0  # in the graph at the time
    landmarks: list[tuple[str, str, str]] = []  # a sample of that graph's facts, to know it by
    until: int = 0  # the event time at which the evidence ends

    def guarantee_at(self, thresholds: tuple[float, ...]) -> Guarantee:
        """The guarantee with the floors that hold at these thresholds, if any are known."""
        for floors in self.floors:
            if floors.thresholds == thresholds:
                recall, precision = floors.recall, floors.precision
                return replace(self.guarantee, recall_at_least=recall, precision_at_least=precision)
        return self.guarantee

    @property
    def f1(self) -> float:
        recall, precision = self.recall or 0, self.precision or 0
        return 2 * recall * precision / (recall + precision) if recall else 0.0


def save(folder: Path, name: str, content: object) -> None:
    (folder / name).write_bytes(msgspec.json.format(msgspec.json.encode(content), indent=1))


def spec_in(folder: Path) -> ModelSpec:
    return msgspec.json.decode((folder / "model.json").read_bytes(), type=ModelSpec)


def calibration_in(folder: Path) -> Calibration:
    return msgspec.json.decode((folder / "calibration.json").read_bytes(), type=Calibration)


def load_engine(
    folder: Path, graph: Graph, provider: str, proposer: Proposer | None = None
) -> Engine:
    """Build a model's engine over a graph. A comparison may replace the scorer's `proposer`."""
    spec = spec_in(folder)
    entry, engine = scorer_entry(spec.scorer), pattern_engine(spec, graph)
    own = folder / entry.folder
    if entry.load:
        engine.scorer = entry.load(own, engine, provider)
    return (proposer or entry.proposer).engine(own, engine)


def pattern_engine(spec: ModelSpec, graph: Graph) -> Engine:
    """Build the engine of a model's patterns alone, with no scorer."""
    limit, lifetimes = spec.max_candidates, spec.lifetimes
    if spec.rules:
        rules = [*spec.patterns, *spec.rules]
        return rule_engine(graph, rules, spec.hops, limit, lifetimes, is_served=True)
    pattern_table = PatternTable.of(spec.patterns, graph.relations, spec.settled)
    return Engine(graph, pattern_table, spec.hops, None, limit, lifetimes, backtests=spec.backtests)
