"""The standard test: rank both ends of each test event, from all events of earlier times."""

from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.errors import RippleError
from ripplekg.inference.forecast.ranking import Ranking
from ripplekg.inference.forecast.titer import ALL_PATHS, BEST_PATH
from ripplekg.progress import progress_bar
from ripplekg.research.forecast.plans import plan_for
from ripplekg.research.forecast.ranks import (
    COLUMNS,
    WIDTH,
    Metrics,
    distinct,
    filtered_ranks,
    ranks_of,
    summarise,
)
from ripplekg.research.forecast.runs import Cost, checkpoints_in, show_table, write_json
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.times import FOREVER, format_time
from ripplekg.training.forecast.learner import ForecasterPlan, Learner
from ripplekg.training.forecast.past import Past, clock_for
from ripplekg.training.history import Split

_LISTED = 100
_MANY_EVENTS = 250_000  # from here on, one network takes as long as several do on less


class StandardOptions(NamedTuple):
    """The options of the standard test."""

    validate: bool = False  # score the validation period, and leave the test period unread
    update_every: int = 1  # ticks; 0 for never
    effort: float = 1
    networks: int | None = None
    without: tuple[str, ...] = ()
    best_path: bool = False


class StandardReport(msgspec.Struct):
    """The results of the standard test, as `report.json` holds them."""

    forecaster: str
    seed: int
    options: dict[str, object]
    scored_from: str
    metrics: Metrics
    without_updates: Metrics
    recurrency: Metrics
    training: Cost
    total: Cost


def evaluate_forecast(
    graph: Graph, split: Split, out: Path, settings: Settings, options: StandardOptions
) -> StandardReport:
    """Write `rankings.jsonl` and `report.json`. `graph` holds add events, sorted by time."""
    total, training, times = Cost(), Cost(), graph.history["time"]
    start, end = split if options.validate else (split.calibrate_until, FOREVER)
    if not ((times >= start) & (times < end)).any() or times[0] >= split.train_until:
        raise RippleError(
            f"there must be add events both to train on, before {format_time(split.train_until)},"
            f" and to score, from {format_time(start)}"
        )
    networks = options.networks or (3 if (times < start).sum() < _MANY_EVENTS else 1)
    with total.counting(), checkpoints_in(out) as checkpoints:
        past = Past(graph, clock_for(times[times < split.train_until]))
        plan = plan_for(settings.forecaster, options.effort, networks, options.without)
        learner = Learner(past, plan, settings.seed, checkpoints)
        with training.counting():
            learner.learn(start if options.update_every else split.train_until)
        merge = BEST_PATH if options.best_path else ALL_PATHS
        rank = first = learner.ranker(settings.provider, merge=merge)
        floor = Learner(past, ForecasterPlan(), settings.seed).ranker(settings.provider)
        common = _commonest(past, split.train_until)
        ranks: list[tuple[Array, Array, Array]] = []
        draft = out / "rankings.draft"
        scored = len(past.rows(start, end))
        with draft.open("wb") as file, progress_bar("Ranking", scored) as advance:
            for since, until in _periods(past, start, end, options.update_every or 7):
                if options.update_every and since > start:
                    learner.learn(since)
                    rank = learner.ranker(settings.provider, merge=merge)
                examples = past.at_their_time(past.rows(since, until))
                queries, places = distinct(examples.queries)
                ranking = rank(queries, WIDTH)
                file.writelines(_lines(graph, queries, ranking, common))
                own = filtered_ranks(ranking, places, examples.answers, len(graph.entities))
                frozen = own if rank is first else ranks_of(first, past, examples)
                ranks.append((own, frozen, ranks_of(floor, past, examples)))
                advance(len(own) // 2)
        draft.replace(out / "rankings.jsonl")
    updated, unchanged, baseline = (summarise(np.concatenate(r)) for r in zip(*ranks, strict=True))
    report = StandardReport(
        settings.forecaster,
        settings.seed,
        options._replace(networks=networks)._asdict(),
        format_time(start),
        updated,
        unchanged,
        baseline,
        training,
        total,
    )
    write_json(out / "report.json", report)
    return report


def show_report(report: StandardReport) -> None:
    rows = [
        [report.forecaster, *report.metrics.cells()],
        ["  without updates", *report.without_updates.cells()],
        ["recurrency baseline", *report.recurrency.cells()],
    ]
    title = f"{report.metrics.queries:,} queries from {report.scored_from}"
    show_table(title, ["", *COLUMNS], rows)


def _periods(past: Past, start: int, end: int, ticks: int) -> Iterator[tuple[int, int]]:
    """Stretches of so many ticks, but for those without events."""
    length, times = ticks * past.timeline.clock.tick, past.times[past.rows(start, end)]
    length = min(length, int(times[-1]) - start + 1)
    return pairwise((*(start + np.unique((times - start) // length) * length).tolist(), end))


def _commonest(past: Past, until: int) -> list[int]:
    facts = past.facts[past.rows(-FOREVER, until)]
    counts = np.bincount(np.concatenate((facts["subject"], facts["object"])))
    return list(np.argsort(-counts, kind="stable")[:_LISTED].tolist())


def _lines(graph: Graph, queries: Array, ranking: Ranking, common: list[int]) -> Iterator[bytes]:
    """A ranking that is too short is filled up with the commonest entities of training."""
    names = graph.entities.names
    for query, entities in zip(queries, ranking.entities[:, :_LISTED], strict=True):
        listed = dict.fromkeys(entities[entities != NONE].tolist() + common)
        line = {
            "entity": names[query["entity"]],
            "relation": graph.relations.names[query["relation"] >> 1],
            "inverse": bool(query["relation"] & 1),
            "time": format_time(int(query["time"])),
            "ranking": [names[entity] for entity in islice(listed, _LISTED)],
        }
        yield msgspec.json.encode(line) + b"\n"
