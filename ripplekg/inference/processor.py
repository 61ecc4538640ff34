"""The processor: the update set of any event on the log, as a function of the log alone."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.errors import RippleError
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.cascade.updates import encode_update_set, updates_of
from ripplekg.inference.forecast.forecaster import Forecaster
from ripplekg.inference.forecast.timeline import Timeline
from ripplekg.inference.models.model import calibration_in, load_engine, spec_in
from ripplekg.inference.models.promise import Landmarks, is_stale, label_ages
from ripplekg.inference.runtime import provider_in_use
from ripplekg.inference.scene import Batch
from ripplekg.messages import Activation, Event, Forecast, Guarantee, UpdateSet, is_audited
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica, digests_of
from ripplekg.times import now

_EVENTS_AT_ONCE = 500  # bounds the memory of their candidates
_FIRST_TRIAL_EVENTS, _LATER_TRIAL_EVENTS = 64, 4

NO_MODEL = Activation(
    model=None, thresholds=(), guarantee=Guarantee(0.1, 0.05, certified=False), max_candidates=0
)


class ModelUnavailable(RippleError):
    """The log names a model that is missing or damaged in this home."""

    def __init__(self, version: str, cause: RippleError) -> None:
        super().__init__(str(cause))
        self.version = version


class LoadedModel(NamedTuple):
    engine: Engine
    forecaster: Forecaster | None
    landmarks: Landmarks
    exact: bool


class Scored(NamedTuple):
    """Update sets that were computed just now, under one activation."""

    sets: dict[int, bytes]  # by seq
    truncated: int
    sizes: list[Array]  # by hop, each set's number of updates


class Answers(NamedTuple):
    published: list[tuple[str, bytes]]  # event id and update set, duplicates included
    fresh: list[Scored]
    conflicts: list[int]  # places of events whose id was first used with other content


class Processor:
    def __init__(self, replica: Replica, registry: Registry, provider: str) -> None:
        self.replica = replica
        self.provider = provider_in_use(provider)
        self._scored_until = replica.seq
        self._registry = registry
        self._prepared: str | None = None
        self._provider_asked = provider
        self._timeline: Timeline | None = None
        self.load = lru_cache(maxsize=3)(self._load)

    def _load(self, version: str) -> LoadedModel:
        """Verify and load a model. Another thread may be answering meanwhile."""
        try:
            folder, graph = self._registry.verified(version), self.replica.graph
            engine, forecaster = load_engine(folder, graph, self._provider_asked), None
        except RippleError as error:
            raise ModelUnavailable(version, error) from None
        calibration = calibration_in(folder)
        if calibration.forecast:
            forecaster = Forecaster(folder, graph, self._provider_asked, self._timeline)
            self._timeline = forecaster.reader.timeline
        landmarks = Landmarks(graph, spec_in(folder), calibration)
        return LoadedModel(engine, forecaster, landmarks, calibration.exact)

    def prepare(self, activation: Activation) -> None:
        """Verify and load a model, and try it on recent events, so that its code is compiled."""
        if activation.model and activation.model != self._prepared:
            engine, forecaster, *_ = self.load(activation.model)
            receipts = self.replica.receipts
            count = _LATER_TRIAL_EVENTS if self._prepared else _FIRST_TRIAL_EVENTS
            seqs = receipts.seqs(receipts.latest(count))
            hops = engine.cascade(Batch.at(self.replica.graph, seqs), activation.thresholds)
            updates_of(self.replica.graph, hops, None, engine.entity_names())
            if forecaster and activation.forecast_guarantee:
                forecaster.forecast(seqs, activation.forecast_threshold or 0)
            self._prepared = activation.model

    def is_certified(self) -> bool:
        """Whether the set of an event that came now would be."""
        replica, active = self.replica, self.replica.active
        if not (active and active.model and active.guarantee.certified):
            return False
        if replica.activations.has_lapsed(now()):
            return False
        model = self.load(active.model)
        return model.exact or (
            not is_stale(replica, active.expiry) and model.landmarks.are_present()
        )

    def answer(self, events: Sequence[Event]) -> Answers:
        """Answer events that the replica has applied, each as of its first place in the log."""
        if not events:
            return Answers([], [], [])
        receipts = self.replica.receipts
        places = receipts.places([event.id for event in events])
        is_same = receipts.digests(places) == digests_of(events)
        is_due = is_same & ~receipts.backfilled(places)
        seqs = receipts.seqs(places[is_due]).tolist()
        due = list(compress(events, is_due.tolist()))
        unknown = dict(zip(seqs, due, strict=True))
        store = self.replica.store
        # What was sent once is sent again as it was, even by a later release.
        old = [seq for seq in seqs if seq <= self._scored_until]
        encoded = store.published(old) if store and old else {}
        for seq in encoded:
            del unknown[seq]
        fresh = list(self._score_in_runs(unknown))
        for scored in fresh:
            encoded |= scored.sets
            self._scored_until = max(self._scored_until, max(scored.sets))
            if store:
                store.add_sets(scored.sets)
        pairs = zip(seqs, due, strict=True)
        published = [(event.id, encoded[seq]) for seq, event in pairs if seq in encoded]
        return Answers(published, fresh, np.flatnonzero(~is_same).tolist())

    def _score_in_runs(self, events: dict[int, Event]) -> Iterator[Scored]:
        """Compute the update sets of events, given by seq, in the order of the log."""
        seqs, start = sorted(events), 0
        while start < len(seqs):
            activation, until = self.replica.activations.span_at(seqs[start])
            activation = activation or NO_MODEL
            run = seqs[start : min(bisect_left(seqs, until), start + _EVENTS_AT_ONCE)]
            # A model is pruned only once all its sets have gone out, so those are mere repeats.
            if not (activation.model and self._registry.was_pruned(activation.model)):
                yield self._score(run, [events[seq] for seq in run], self._usable(activation))
            start += len(run)

    def _usable(self, activation: Activation) -> Activation:
        """The activation or, if its model cannot be loaded, the one that the log lets stand in."""
        try:
            if activation.model:
                self.load(activation.model)
        except ModelUnavailable:
            for _, later in reversed(self.replica.activations):
                if later.stands_in_for == activation.model:
                    return later.doubted("no_model").without_forecast_promise()
            raise
        return activation

    def _promises(self, activation: Activation, batch: Batch) -> tuple[Array, Array]:
        """For each event, whether the promise on its cascade, and on its forecast, still stands."""
        expiry, stands = activation.expiry, np.ones(len(batch.seqs), bool)
        if expiry is None or activation.model is None:
            return stands, stands
        is_known = self.load(activation.model).landmarks.are_in(batch.views)
        is_fresh = label_ages(self.replica, expiry, batch.seqs, batch.views["time"]) <= expiry.after
        # A forecast's label is a later event, so under a trainer it never lacks one.
        return is_known & is_fresh, is_known & (is_fresh | (expiry.labels != "none"))

    def _score(self, run: list[int], events: list[Event], activation: Activation) -> Scored:
        graph, seqs, hops = self.replica.graph, np.array(run, np.int64), []
        batch = Batch.at(graph, seqs, [event.text or None for event in events])
        promised, forecast_promised = self._promises(activation, batch)
        truncated = np.zeros(len(events), bool)
        updates: list[Any] = [[]] * len(events)
        forecasts: Sequence[Forecast | None] = [None] * len(events)
        if activation.model:
            engine, forecaster, _, exact = self.load(activation.model)
            engine = replace(
                engine, max_candidates=activation.max_candidates, lifetimes=activation.lifetimes
            )
            hops = engine.cascade(batch, activation.thresholds)
            truncated = np.logical_or.reduce([hop.truncated for hop in hops])
            if exact:  # it holds on any graph and at any time, but only for a whole cascade
                promised = ~truncated
            sure, names = activation.sure_threshold, engine.entity_names()
            updates = updates_of(graph, hops, sure if promised.any() else None, names)
            if promised.any() and not promised.all():
                unsure = updates_of(graph, hops, None, names)
                updates = [
                    pair[own] for *pair, own in zip(unsure, updates, promised.tolist(), strict=True)
                ]
            if forecaster and (promise := activation.forecast_guarantee):
                expected = forecaster.forecast(seqs, activation.forecast_threshold or 0)
                forecasts = [
                    Forecast(promise.alpha, promise.certified and stands, objects)
                    for objects, stands in zip(expected, forecast_promised.tolist(), strict=True)
                ]
        guarantees = activation.guarantee.withdrawn(), activation.guarantee
        sets = [
            UpdateSet(
                event_id=event.id,
                event=event,
                seq=seq,
                model=activation.model,
                truncated=cut,
                guarantee=guarantees[stands],
                audit=is_audited(event.id, activation.audit_share),
                updates=own,
                forecast=forecast,
            )
            for seq, event, cut, stands, own, forecast in zip(
                run, events, truncated.tolist(), promised.tolist(), updates, forecasts, strict=True
            )
        ]
        bodies = dict(zip(run, map(encode_update_set, sets), strict=True))
        sizes = [np.bincount(hop.candidates["event"], minlength=len(run)) for hop in hops]
        return Scored(bodies, sum([one.truncated for one in sets]), sizes)
