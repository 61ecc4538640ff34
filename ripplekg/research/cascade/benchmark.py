"""One dataset, labelled and mined once, for all the variants that are compared on it."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.patterns import Pattern, Trigger
from ripplekg.inference.changes import CHANGE
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Entry, encoder
from ripplekg.research.forecast.runs import write_json
from ripplekg.research.noise import with_noise
from ripplekg.settings import Settings
from ripplekg.times import FOREVER
from ripplekg.training.cascade.mining.mine import Mined, mine_patterns
from ripplekg.training.history import Split, cut_at, material_from
from ripplekg.training.lessons import LabelledHops
from ripplekg.training.material import Material
from ripplekg.training.train import GUIDE_CASCADES


class Protocol(msgspec.Struct, frozen=True):
    """Which events a result was learned from, calibrated on and scored on."""

    data: str  # a digest of the events, the feedback and the rule pack
    train_until: int
    calibrate_until: int
    validate: bool
    sample: int | None


class Periods(NamedTuple):
    """The labels that guide calibration, those that it certifies on, and those of the test."""

    guide: Labels
    calibration: Labels
    test: Labels


class _StoredPatterns(msgspec.Struct):
    patterns: list[Pattern]
    settled: list[Trigger]
    label_hops: list[int]  # the miner places labels that come without a hop
    fallback_sample: list[tuple[int, int, int, int, int, int, float]]


def protocol_of(
    entries: Sequence[Entry], split: Split, truth: Truth, validate: bool, sample: int | None
) -> Protocol:
    return Protocol(digest([entries, truth.digest]), *split, validate, sample)


def digest(content: object) -> str:
    return xxhash.xxh3_64_hexdigest(encoder.encode(content))


class LabelledDataset:
    """One dataset's graph, labels and mined patterns, which all variants share."""

    def __init__(
        self, entries: Sequence[Entry], truth: Truth, protocol: Protocol, settings: Settings
    ) -> None:
        self._protocol, self._settings = protocol, settings
        if protocol.validate:
            entries = cut_at(entries, protocol.calibrate_until)[0]
        # One graph serves all periods, since each event reads it as of its own seq.
        self._material = material_from(
            entries, Split(protocol.train_until, FOREVER), truth, settings
        )
        fit, later = self._material.fit, self._material.held_out
        later = later.take(later.complete)
        if protocol.validate:
            early = np.cumsum(later.sizes > 0) <= np.count_nonzero(later.sizes) // 2
        else:
            early = later.batch.views["time"] < protocol.calibrate_until
        self._calibration, self._test = (self._sampled(later.take(one)) for one in (early, ~early))
        periods = {"training": fit, "calibration": self._calibration, "test": self._test}
        for name, labels in periods.items():
            if not labels.sizes.any():
                raise RippleError(
                    f"no {name} event has a labelled cascade: give --rules or --feedback, or move"
                    " --train-until and --calibrate-until"
                )

    def with_noise(
        self, training: float, calibration: float, seed: int
    ) -> tuple[Material, Periods]:
        """The labels, with these shares spoilt. Those of the test events stay clean."""

        def spoilt(labels: Labels, share: float) -> Labels:
            return with_noise(labels, self._material.graph, share, seed) if share else labels

        fit = spoilt(self._material.fit, training)
        most = min(GUIDE_CASCADES, self._protocol.sample or GUIDE_CASCADES)
        guide = fit.take(fit.complete).latest_cascades(most)
        periods = Periods(guide, spoilt(self._calibration, calibration), self._test)
        return self._material._replace(fit=fit), periods

    def mined(self, material: Material, seed: int, folder: Path) -> Mined:
        """The patterns of these labels, from the folder if an earlier run has mined them."""
        graph, labels, hops = material.graph, material.fit, self._settings.hops
        lifetimes = self._settings.lifetime_by_relation()
        basis = (
            version("ripplekg"),
            self._protocol.data,
            material.train_until,
            labels.changes.tobytes(),
        )
        path = folder / f"patterns-{digest([*basis, graph.row_count, hops, lifetimes, seed])}.json"
        changes = labels.changes.copy()
        if path.exists():
            stored = msgspec.json.decode(path.read_bytes(), type=_StoredPatterns)
            changes["hop"] = stored.label_hops
            lessons = LabelledHops.of(graph, labels._replace(changes=changes), hops, lifetimes)
            sample = np.array(stored.fallback_sample, CHANGE)
            return Mined(stored.patterns, stored.settled, lessons, sample)
        mined = mine_patterns(graph, labels, hops, lifetimes, seed)
        changes["hop"][mined.lessons.label_rows] = mined.lessons.verdicts["hop"]
        rows = changes["hop"].tolist(), mined.fallback_sample.tolist()
        write_json(path, _StoredPatterns(mined.patterns, mined.settled, *rows))
        return mined

    def _sampled(self, labels: Labels) -> Labels:
        """Events drawn at random, with or without a cascade, until enough have one."""
        if self._protocol.sample is None:
            return labels
        order = np.random.default_rng(self._settings.seed).permutation(len(labels.complete))
        wanted = np.cumsum(labels.sizes[order] > 0) <= self._protocol.sample
        return labels.take(np.sort(order[wanted]))
