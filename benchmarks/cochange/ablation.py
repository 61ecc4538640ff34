"""What TAUS's network and TiTer's candidates would add to the co-change model, at hop 1.

The trees learn before TREES_UNTIL. The network learns to correct their scores from then until
TRAIN_UNTIL, and all is measured from then until CALIBRATE_UNTIL. Later events are not scored.

Usage: python benchmarks/cochange/ablation.py HISTORY TREES_UNTIL TRAIN_UNTIL CALIBRATE_UNTIL
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from periods import best_threshold, periods, quality, shown
from scipy.special import expit, logit

from ripplekg.inference.cascade.patterns import PATTERN
from ripplekg.inference.cascade.taus import TausScorer
from ripplekg.inference.changes import CHANGE, ChangeSet, changes_of, locate
from ripplekg.inference.forecast.forecaster import FULL_BEAM, Forecaster
from ripplekg.inference.forecast.timeline import QUERY
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.models.model import load_engine
from ripplekg.progress import quietly
from ripplekg.settings import Settings
from ripplekg.storage.index import ADD
from ripplekg.times import FOREVER, parse_time
from ripplekg.training.cascade.fit import fit_cascades
from ripplekg.training.cascade.taus_fit import fit_taus
from ripplekg.training.examples import Examples, Training
from ripplekg.training.forecast.fit import fit_forecaster
from ripplekg.training.lessons import LabelledHops
from ripplekg.training.material import Material

_EVENTS, _LISTED, _TITER_OBJECTS = 1500, 200, 5
_BARE = {"context": "none", "graph_layers": 0, "enhancement": "off"}
_VARIANTS = {
    "the decoder alone": _BARE,
    "with the R-GCN": _BARE | {"graph_layers": 2},
    "with the enhancement layer": _BARE | {"enhancement": "on"},
    "with the text": _BARE | {"context": "template"},
}


def candidates_of(engine, labels):
    """Those that could be true, each with its score as the confidence of a pattern of its own."""
    found = engine.cascade(labels.batch, [0])[0].candidates
    events = labels.batch.events[found["event"]]
    found = found[(found["object"] != events["object"]) | (found["subject"] == events["subject"])]
    found["pattern"], patterns = np.arange(len(found)), np.zeros(len(found), PATTERN)
    patterns["confidence"] = found["score"].clip(0.001, 0.999)
    return Examples(engine.pattern_table._replace(patterns=patterns), labels.batch.events, found)


def report(name, found, labels):
    best = quality(found, labels, best_threshold(found, labels))
    print(f"{name}: {shown(best)}; recall of all {quality(found, labels, 0)[1]:.3f}", flush=True)


def try_network(graph, engine, later, tested, folder):
    listed = later.listed(_LISTED)
    lessons, examples = LabelledHops.of(graph, listed, 1, {}), [candidates_of(engine, later)]
    table, frontier, found = candidates_of(engine, tested)
    report("the trees", found, tested)
    scene = tested.batch.scene(graph, {}, np.empty(0, CHANGE))
    for name, parts in _VARIANTS.items():
        with quietly():
            fit_taus(
                Training(graph, listed, lessons, examples, Settings(**parts), 0, None, False),
                folder,
            )
        scorer, started = TausScorer(folder, graph, table, "cpu"), time.process_time()
        rescored = changes_of(found)
        rescored["score"] = scorer.score(tested.batch, scene, frontier, found)
        cost = (time.process_time() - started) / len(frontier)
        report(f"{name} (+{cost * 1e6:.0f} µs an event)", rescored, tested)
        # The network learns plain chances, and so undoes the trees' weighting by recall.
        rescored["score"] = expit((logit(rescored["score"]) + logit(found["score"])) / 2)
        report("  averaged with the trees", rescored, tested)


def try_titer(graph, engine, tested, until, folder):
    """TiTer's likeliest objects for the event's subject and relation, as further additions."""
    with quietly():
        fit_forecaster(graph, until, folder, Settings(forecaster="titer"))
    titer, (_, views, events, _) = Forecaster(folder, graph, "cpu"), tested.batch
    queries = np.zeros(len(events), QUERY)
    queries["entity"], queries["relation"] = events["subject"], 2 * events["relation"]
    queries["rows"], queries["time"] = views["rows"], views["time"]
    queries["tick"] = titer.reader.timeline.clock.ticks(views["time"])
    objects = titer.rank(queries, FULL_BEAM).entities[:, :_TITER_OBJECTS]
    more = np.repeat(events, objects.shape[1])
    more["op"], more["object"] = ADD, objects.ravel()
    found = changes_of(engine.cascade(tested.batch, [0])[0].candidates)
    more = more[(more["object"] >= 0) & (locate(ChangeSet.of(found, len(events)), more) < 0)]
    _, recall, precision = quality(more, tested, 0)
    print(f"TiTer's {len(more)} other candidates: recall +{recall:.3f}, precision {precision:.3f}")


def trees_on(graph, labels, folder):
    with quietly():
        material = Material(graph, labels, labels, FOREVER, FOREVER, FOREVER, None)
        fit_cascades(material, Settings(hops=1), folder)
    return load_engine(folder, graph, "cpu")


def main(source: str, trees_until: str, train_until: str, calibrate_until: str) -> None:
    graph, (early, *rest, _) = periods(source, trees_until, train_until, calibrate_until)
    random = np.random.default_rng(0)
    later, tested = (one.take(np.sort(random.permutation(len(one.cut))[:_EVENTS])) for one in rest)
    with tempfile.TemporaryDirectory() as name:
        # The network has seen later labels than its trees, so this is what it has to beat.
        engine = trees_on(graph, Labels.joined([early, rest[0]]), Path(name))
        report("trees on both periods", candidates_of(engine, tested).candidates, tested)
        engine = trees_on(graph, early, Path(name))
        try_network(graph, engine, later, tested, Path(name))
        try_titer(graph, engine, tested, parse_time(train_until), Path(name))


if __name__ == "__main__":
    main(*sys.argv[1:])
