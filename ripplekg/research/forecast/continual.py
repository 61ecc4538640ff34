"""The continual protocol of the incremental-TKG paper: train by snapshots, and look back."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from ripplekg.compiled.arrays import Array
from ripplekg.errors import RippleError
from ripplekg.progress import track
from ripplekg.research.forecast.plans import plan_for
from ripplekg.research.forecast.ranks import Metrics, distinct, ranks_of, summarise
from ripplekg.research.forecast.runs import Cost, checkpoints_in, write_json
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.times import FOREVER
from ripplekg.training.forecast.learner import Learner
from ripplekg.training.forecast.past import Past, QueryExamples, clock_for

FREQUENCY_BOUNDS = (0, 1, 5, 18, 48, 150, 500)
_CURVE_POINTS, _CURVE_QUERIES = 4, 300


class ContinualOptions(NamedTuple):
    """The options of a continual evaluation."""

    snapshots: int | None = None  # after the first
    validate: bool = False  # score each snapshot's validation part, and not its test part
    effort: float = 1
    beam: int = 20


class TimeSplit(NamedTuple):
    """Where a snapshot's training, validation and test parts end. The bounds are exclusive."""

    train: int
    valid: int
    test: int


class ContinualResult(msgspec.Struct):
    """One model's run. Means over snapshots count each snapshot equally."""

    run: str  # a digest of the events and the options
    current: Metrics  # the last model, on the last snapshot
    average: Metrics  # the last model, on every snapshot; it has been trained on all but the last
    ahead: Metrics  # each snapshot's own model, before it was trained on what it is scored on
    unseen_first: Metrics  # the first model, on the first snapshot's events with an unseen entity
    unseen_average: Metrics  # the last model, on all events that had one in their own snapshot
    forgetting: list[tuple[int, float]]  # mean MRR over the snapshots so far, on a fixed sample
    by_frequency: list[Metrics]  # the last model, by earlier events of the query's entity
    cost: Cost


def snapshots_of(times: Array, count: int | None) -> list[TimeSplit]:
    """The last weeks, each split 5/1/1; all before is one snapshot, split 80/10/10 by time.

    A week is seven distinct times. Unless given, they take up 62% of those: 32 weeks of a year.
    """
    steps = [*np.unique(times).tolist(), FOREVER]
    count = count or round(0.62 * (len(steps) - 1) / 7)
    first = len(steps) - 1 - 7 * count
    if first < 10 or not count:
        raise RippleError(
            f"the first snapshot needs 10 distinct times and each of {max(count, 1)} more needs 7,"
            f" but the source has {len(steps) - 1}"
        )
    bounds = [(first * 8 // 10, first * 9 // 10, first)]
    bounds += [(start + 5, start + 6, start + 7) for start in range(first, len(steps) - 1, 7)]
    return [TimeSplit(*(steps[place] for place in places)) for places in bounds]


def evaluate_continual(
    graph: Graph, names: Sequence[str], out: Path, settings: Settings, options: ContinualOptions
) -> dict[str, ContinualResult]:
    """Run each named model, unless `out` holds its result for the same events and options."""
    times = graph.history["time"]
    snapshots = snapshots_of(times, options.snapshots)
    past = Past(graph, clock_for(times[times < snapshots[0].train]))
    triples = [past.facts[column].tobytes() for column in ("subject", "relation", "object")]
    run = xxh3_64_hexdigest(
        b"".join((*triples, past.times.tobytes(), repr((options, settings.seed)).encode()))
    )
    results = {}
    with checkpoints_in(out) as checkpoints:
        for name in names:
            path = out / f"{name.replace('/', '-')}.json"
            if not path.exists() or msgspec.json.decode(path.read_bytes()).get("run") != run:
                learner = Learner(past, plan_for(name, options.effort), settings.seed, checkpoints)
                write_json(path, _run(name, run, learner, snapshots, settings.provider, options))
            results[name] = msgspec.json.decode(path.read_bytes(), type=ContinualResult)
    return results


def _run(
    name: str,
    run: str,
    learner: Learner,
    snapshots: list[TimeSplit],
    provider: str,
    options: ContinualOptions,
) -> ContinualResult:
    past, cost = learner.past, Cost()
    tests = [
        past.at_their_time(past.rows(*(snapshot[:2] if options.validate else snapshot[1:])))
        for snapshot in snapshots
    ]
    samples = [_sample(test) for test in tests]
    marks = np.linspace(0, len(snapshots) - 1, _CURVE_POINTS + 1).round()
    ahead, forgetting = [], []
    with cost.counting():
        for number, snapshot in enumerate(track(snapshots, name, len(snapshots))):
            if number:
                learner.learn(snapshots[number - 1].test)
            learner.learn(snapshot.train)
            rank = learner.ranker(provider, options.beam)
            ahead.append(ranks_of(rank, past, tests[number]))
            if number in marks:
                so_far = [ranks_of(rank, past, sample) for sample in samples[: number + 1]]
                forgetting.append((number + 1, _mean_over(so_far).mrr))
        last = [*(ranks_of(rank, past, test) for test in tests[:-1]), ahead[-1]]
    unseen = [_has_unseen(past, t, s.train) for t, s in zip(tests, snapshots, strict=True)]
    ranks = np.concatenate(last)
    frequencies = _frequencies(past, np.concatenate([test.queries for test in tests]))
    bands = np.searchsorted(FREQUENCY_BOUNDS, frequencies, side="right") - 1
    return ContinualResult(
        run,
        current=summarise(last[-1]),
        average=_mean_over(last),
        ahead=_mean_over(ahead),
        unseen_first=summarise(ahead[0][unseen[0]]),
        unseen_average=summarise(ranks[np.concatenate(unseen)]),
        forgetting=forgetting,
        by_frequency=[summarise(ranks[bands == band]) for band in range(len(FREQUENCY_BOUNDS))],
        cost=cost,
    )


def _mean_over(snapshots: list[Array]) -> Metrics:
    weights = [np.full(len(ranks), 1 / len(ranks)) for ranks in snapshots if len(ranks)]
    return summarise(np.concatenate(snapshots), np.concatenate(weights))


def _sample(test: QueryExamples) -> QueryExamples:
    """Whole queries, so that the filter still knows all their answers."""
    _, places = distinct(test.queries)
    return test.take(np.flatnonzero(places % -(-len(places) // _CURVE_QUERIES) == 0))


def _has_unseen(past: Past, test: QueryExamples, trained_until: int) -> Array:
    """Entities are numbered as they first appear, so the unseen ones are those past a number."""
    facts = past.facts[past.rows(-FOREVER, trained_until)]
    newest = max(facts["subject"].max(), facts["object"].max())
    return np.asarray(np.maximum(test.queries["entity"], test.answers) > newest)


def _frequencies(past: Past, queries: Array) -> Array:
    """How many events had named each query's entity by its time."""
    ends = np.stack((past.facts["subject"], past.facts["object"])).astype(np.int64)
    keys = np.sort(((ends << 32) | np.arange(len(past.facts))).ravel())
    asked = queries["entity"].astype(np.int64) << 32
    return np.asarray(np.searchsorted(keys, asked | queries["rows"]) - np.searchsorted(keys, asked))
