"""Coverage: what was published, measured against the truth."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from statistics import fmean

import numpy as np
from msgspec import Struct

from ripplekg.calibration.outcomes import Outcome
from ripplekg.calibration.pvalues import share_at_least, sums_by_unit
from ripplekg.messages import Change
from ripplekg.storage.graph import Graph


class Coverage(Struct):
    """The recall and precision of published sets, and the counts behind them.

    Recall is the mean over events with a true cascade; precision is over all proposals.
    """

    labelled_events: int
    cascades: int
    true_updates: int
    proposed_updates: int
    recall: float | None
    recall_low: float | None
    recall_high: float | None
    whole_cascades: float | None  # the share of cascades of which nothing was missed
    precision: float | None
    f1: float | None
    proposals_per_true_update: float | None
    sure_share: float | None  # of true updates
    sure_precision: float | None


def coverage_of(outcomes: Sequence[Outcome], delta: float) -> Coverage:
    cascades = [outcome for outcome in outcomes if outcome.true]
    losses = [outcome.loss for outcome in cascades]
    true, proposed, right, sure, sure_hits, sure_right = (
        sum(map(attrgetter(field), outcomes))
        for field in ("true", "proposed", "right", "sure", "sure_hits", "sure_right")
    )
    recall, precision = (
        _ratio(len(losses) - math.fsum(losses), len(losses)),
        _ratio(right, proposed),
    )
    low = high = f1 = None
    if recall is not None:
        units = np.array([outcome.unit for outcome in cascades])
        lost, counts = sums_by_unit(units, np.array(losses), np.ones(len(losses)))
        low = share_at_least(counts - lost, counts, delta / 2)
        high = 1 - share_at_least(lost, counts, delta / 2)
        f1 = 2 * recall * precision / (recall + precision) if precision else 0.0
    return Coverage(
        labelled_events=len(outcomes),
        cascades=len(losses),
        true_updates=true,
        proposed_updates=proposed,
        recall=recall,
        recall_low=low,
        recall_high=high,
        whole_cascades=_ratio(losses.count(0), len(losses)),
        precision=precision,
        f1=f1,
        proposals_per_true_update=_ratio(proposed, true),
        sure_share=_ratio(sure_hits, true),
        sure_precision=_ratio(sure_right, sure),
    )


class GroupRecall(Struct):
    """The recall of one group of true updates, such as those of one hop."""

    recall: float
    cascades: int
    true_updates: int


def recall_by_group(outcomes: Sequence[Outcome], graph: Graph) -> dict[str, dict[str, GroupRecall]]:
    """Measure recall by hop, operation, relation, and the degree of the update's subject."""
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
