"""What the page is shown: filtered lists from the queue, and the state of the promise."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct
from prometheus_client.core import Metric

from ripplekg.messages import Change, Doubt, Event, Op, UpdateSet
from ripplekg.storage.questions.queue import Proposal, Queue, best_of, weight_of
from ripplekg.storage.questions.sets import Key, key_of
from ripplekg.storage.questions.text import DOUBT_TEXTS

Row = dict[str, Any]


class Filter(Struct, forbid_unknown_fields=True):
    """`audit`, `tier` and `min_score` describe proposals, so rejections ignore them."""

    view: Literal["changes", "sets", "rejected"] = "changes"
    text: str = ""
    relation: str = ""
    op: Op | None = None
    tier: Literal["sure", "review"] | None = None
    min_score: float = 0
    audit: bool = False
    order: Literal["likeliest", "oldest", "newest", "score", "triggers"] = "likeliest"
    limit: Annotated[int, Meta(ge=1, le=5000)] = 100

    def fits(self, key: Key, event_id: str = "") -> bool:
        words = self.text.casefold().split()
        text = " ".join([*key[1:], event_id]).casefold() if words else ""
        return (
            self.op in (None, key[0])
            and self.relation in ("", key[2])
            and all(word in text for word in words)
        )

    def admits(self, proposal: Proposal) -> bool:
        one, update = proposal
        return (
            self.tier in (None, update.tier)
            and update.score >= self.min_score
            and (one.audit or not self.audit)
        )


def listing(queue: Queue, wanted: Filter) -> dict[str, Any]:
    unfinished = [one for one in queue.sets if _awaits_label(queue, one)]
    if wanted.view == "changes":
        keys: Iterable[Key] = queue.open
        total, rows = _changes(queue, wanted)
    elif wanted.view == "sets":
        keys = [key_of(one.event) for one in unfinished]
        total, rows = _sets(queue, unfinished, wanted)
    else:
        keys = queue.rejected
        found = [key for key in reversed(queue.rejected) if wanted.fits(key)]
        total, rows = len(found), (_change_row(key, queue.rejected[key]) for key in found)
    counts = {"changes": len(queue.open), "sets": len(unfinished), "rejected": len(queue.rejected)}
    return {
        "rows": list(islice(rows, wanted.limit)),
        "total": total,
        "counts": counts,
        "from_history": bool(queue.endings),
        "relations": sorted({key[2] for key in keys}),
    }


def promise_in(metrics: Iterable[Metric]) -> dict[str, Any]:
    """The trainer's own gauges, so that the page and Prometheus cannot disagree."""
    promise: dict[str, Any] = {"all": {}, "recent": {}, "doubts": {}}
    for metric in metrics:
        field = metric.name.removeprefix("ripplekg_coverage_")
        for sample in metric.samples:
            if "window" in sample.labels:
                promise[sample.labels["window"]][field] = sample.value
            elif field in ("target", "recall_floor", "precision_floor"):
                promise[field] = sample.value
            elif metric.name == "ripplekg_doubt" and sample.value:
                doubt = cast(Doubt, sample.labels["reason"])
                promise["doubts"][doubt] = DOUBT_TEXTS[doubt]
    return promise


def _changes(queue: Queue, wanted: Filter) -> tuple[int, Iterator[Row]]:
    found = [
        (key, proposals)
        for key, proposals in queue.open.items()
        if any(
            wanted.admits(one) and wanted.fits(key, one.update_set.event_id) for one in proposals
        )
    ]
    if wanted.order == "likeliest":
        found.sort(key=lambda item: -best_of(item[1]).update.score)
        found.sort(key=lambda item: -weight_of(item[1], queue.endings))
    elif wanted.order == "newest":
        found.sort(key=lambda item: -item[1][-1].update_set.seq)
    elif wanted.order == "score":
        found.sort(key=lambda item: -best_of(item[1]).update.score)
    elif wanted.order == "triggers":
        found.sort(key=lambda item: -len(item[1]))
    # The updates of a choice stand together, at the place of the first.
    together: dict[int | Key, list[tuple[Key, list[Proposal]]]] = defaultdict(list)
    for item in found:
        together[queue.choices.get(item[0], item[0])].append(item)

    def row(key: Key, proposals: list[Proposal]) -> Row:
        best_set, best = best_of(proposals)
        return _change_row(key, [one.event_id for one, _ in proposals]) | {
            "triggers": [_caption(one.event) for one, _ in proposals],
            "best_event": best_set.event_id,
            "transaction": best_set.event.transaction or None,
            "why": best.why or None,
            "choice": queue.choices.get(key),
            "weight": weight_of(proposals, queue.endings),
            "score": best.score,
            "tier": best.tier,
            "hop": best.hop,
            "audit": any(one.audit for one, _ in proposals),
        }

    return len(found), (row(*item) for items in together.values() for item in items)


def _sets(queue: Queue, unfinished: list[UpdateSet], wanted: Filter) -> tuple[int, Iterator[Row]]:
    found = [
        one
        for one in (unfinished[::-1] if wanted.order == "newest" else unfinished)
        if (one.audit or not wanted.audit) and wanted.fits(key_of(one.event), one.event_id)
    ]
    return len(found), (
        _change_row(key_of(one.event), [one.event_id])
        | {
            "time": one.event.time,
            "audit": one.audit,
            "updates": len(one.updates),
            "open": queue.open_counts.get(one.event_id, 0),
        }
        for one in found
    )


def _caption(event: Event) -> str:
    sign = "+" if event.op == "add" else "\N{MINUS SIGN}"
    return f"{event.time[:10]}: {sign} {event.subject}, {event.relation}, {event.object}"


def _change_row(key: Key, event_ids: list[str]) -> Row:
    return {"change": Change(*key), "events": event_ids}


def _awaits_label(queue: Queue, one: UpdateSet) -> bool:
    said = queue.said.get(one.event_id)
    return one.seq not in queue.endings and not (said and said.complete)
