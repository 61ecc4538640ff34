"""Coverage: what was published, measured against the truth."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from scipy.optimize import brentq
from scipy.special import rel_entr

from ripplekg.messages import Change, UpdateSet
from ripplekg.storage.graph import Graph


class Outcome(NamedTuple):
    """One update set against its event's whole true cascade."""

    seq: int
    true: int  # updates in the cascade; one that is too large to list counts as one, and as missed
    hits: int
    proposed: int
    sure: int
    sure_hits: int
    # The true updates by name, for the recall of each kind. They may be left out to save memory.
    found: Sequence[Change] = ()
    missed: Sequence[Change] = ()

    @property
    def loss(self) -> float:
        """The share of the cascade that was missed. Defined only if there is one."""
        return (self.true - self.hits) / self.true


def outcome_of(published: UpdateSet, cascade: Iterable[Change] | None) -> Outcome:
    if cascade is None:
        return Outcome(published.seq, 1, 0, 0, 0, 0)
    tiers = {(u.op, u.subject, u.relation, u.object): u.tier for u in published.updates}
    true = {(c.op, c.subject, c.relation, c.object): c for c in cascade}
    found = [change for key, change in true.items() if key in tiers]
    return Outcome(
        published.seq,
        true=len(true),
        hits=len(found),
        proposed=len(tiers),
        sure=sum(tier == "sure" for tier in tiers.values()),
        sure_hits=sum(tiers.get(key) == "sure" for key in true),
        found=found,
        missed=[change for key, change in true.items() if key not in tiers],
    )


class Coverage(Struct):
    """Recall is the mean over events with a true cascade; precision is over all proposals."""

    labelled_events: int
    cascades: int
    true_updates: int
    proposed_updates: int
    recall: float | None
    recall_low: float | None
    recall_high: float | None
    whole_cascades: float | None  # the share of cascades of which nothing was missed
    precision: float | None
    proposals_per_true_update: float | None
    sure_share: float | None  # of true updates
    sure_precision: float | None


def coverage_of(outcomes: Sequence[Outcome], delta: float) -> Coverage:
    losses = [outcome.loss for outcome in outcomes if outcome.true]
    true = sum(outcome.true for outcome in outcomes)
    proposed = sum(outcome.proposed for outcome in outcomes)
    sure_found = sum(outcome.sure_hits for outcome in outcomes)
    recall = _ratio(len(losses) - math.fsum(losses), len(losses))
    low, high = (None, None) if recall is None else _bounds(recall, len(losses), delta)
    return Coverage(
        labelled_events=len(outcomes),
        cascades=len(losses),
        true_updates=true,
        proposed_updates=proposed,
        recall=recall,
        recall_low=low,
        recall_high=high,
        whole_cascades=_ratio(losses.count(0), len(losses)),
        precision=_ratio(sum(outcome.hits for outcome in outcomes), proposed),
        proposals_per_true_update=_ratio(proposed, true),
        sure_share=_ratio(sure_found, true),
        sure_precision=_ratio(sure_found, sum(outcome.sure for outcome in outcomes)),
    )


class GroupRecall(Struct):
    recall: float
    cascades: int
    true_updates: int


def recall_by_group(outcomes: Sequence[Outcome], graph: Graph) -> dict[str, dict[str, GroupRecall]]:
    """By hop, operation, relation, and how many facts name the update's subject by now."""
    facts = graph.index.facts[: graph.fact_count]
    degrees = np.bincount(np.concatenate([facts["subject"], facts["object"]]))

    def frequency(change: Change) -> str:
        digits = len(str(degrees[graph.entities[change.subject]]))
        return f"{10 ** (digits - 1)}-{10**digits - 1}"

    groupings: dict[str, Callable[[Change], str]] = {
        "hop": lambda change: str(change.hop or "unknown"),
        "op": lambda change: change.op,
        "frequency": frequency,
        "relation": lambda change: change.relation,
    }
    cascades = [outcome for outcome in outcomes if outcome.true]
    return {name: _recall_by(cascades, group_of) for name, group_of in groupings.items()}


def _recall_by(
    outcomes: Iterable[Outcome], group_of: Callable[[Change], str]
) -> dict[str, GroupRecall]:
    """Recall on each group of true updates taken alone, over the events that have any."""
    groups: dict[str, list[list[bool]]] = defaultdict(list)
    for outcome in outcomes:
        hits = defaultdict(list)
        for changes, hit in ((outcome.found, True), (outcome.missed, False)):
            for change in changes:
                hits[group_of(change)].append(hit)
        for group, flags in hits.items():
            groups[group].append(flags)
    return {
        group: GroupRecall(fmean(map(fmean, events)), len(events), sum(map(len, events)))
        for group, events in sorted(groups.items())
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _bounds(mean: float, count: int, delta: float) -> tuple[float, float]:
    """A two-sided 1 - delta interval for a mean of values in [0, 1], by Hoeffding's KL bound."""

    def excess(other: float) -> float:
        divergence = rel_entr(mean, other) + rel_entr(1 - mean, 1 - other)
        return float(count * divergence - math.log(2 / delta))

    def bound(end: float) -> float:
        return float(brentq(excess, mean, end)) if excess(end) > 0 else round(end)

    return bound(1e-12), bound(1 - 1e-12)
