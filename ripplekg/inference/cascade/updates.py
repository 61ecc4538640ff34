"""From the engine's rows to the JSON of the updates that are published."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np

from ripplekg.compiled.arrays import Array, Record
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.packed import Packed, put
from ripplekg.inference.cascade.engine import UPDATE_BYTES, Hop
from ripplekg.inference.cascade.sentences import Sentences, write_number, write_sentence
from ripplekg.inference.forms import (
    CLOSE,
    COMMA,
    GAP,
    OPEN,
    OWN,
    SUPPORT,
    Words,
    forms_of,
    write_fact,
    written,
)
from ripplekg.messages import ForecastObject, Reason, Update, UpdateSet, encoder
from ripplekg.storage.graph import OPS, Graph
from ripplekg.times import FOREVER

_FORECAST_BYTES = 50_000
_USUAL_BYTES = 600  # of an update

# Where each form's pieces start. A reason has 4; an update has 6, by hop, then tier, then op.
_TRIGGER, _UPDATE = OWN, OWN + 8
_SENTENCES, _CHOICE = Sentences.of(',"why":"', '"'), Packed.of([',"choice":'])
_BRACE = ord("}")


@cache
def _forms(hops: int) -> Packed:
    return forms_of(
        *(Reason("trigger", op, GAP, GAP, GAP) for op in OPS),
        *(
            Update(op, GAP, GAP, GAP, hop + 1, GAP, "sure" if is_sure else "review", [GAP])
            for hop in range(hops)
            for is_sure in (False, True)
            for op in OPS
        ),
    )


def updates_of(
    graph: Graph, hops: Sequence[Hop], sure_threshold: float | None, entities: Packed | None = None
) -> list[Any]:
    """Each event's list of updates, encoded. They go by hop, and then by falling score.

    The engine leaves room for all the updates. If reasons overflow it, the last ones go.
    `entities` are the engine's names, which may be more than the graph's.
    """
    scores = np.concatenate([hop.candidates["score"] for hop in hops])
    least = math.inf if sure_threshold is None else float(sure_threshold)
    frontiers, candidates, _ = zip(*hops, strict=True)
    words = Words.of(_forms(len(hops)), graph, scores)
    words = words._replace(entities=entities or words.entities)
    arguments = words, _SENTENCES, _CHOICE, frontiers, candidates, least
    return written(len(hops[0].truncated), _USUAL_BYTES * len(scores), _write_lists, *arguments)


@kernel
def _write_lists(
    out: Array,
    bounds: Array,
    words: Words,
    sentences: Sentences,
    choice_key: Packed,
    frontiers: tuple[Array, ...],
    candidates: tuple[Array, ...],
    least: float,
) -> None:
    starts, ends = np.zeros(len(candidates), np.int64), np.zeros(len(candidates), np.int64)
    orders = [_by_event_and_score(found) for found in candidates]
    choices = [np.zeros(len(found), np.int64) for found in candidates]
    for event in range(len(bounds) - 1):
        count = 0
        for hop, found in enumerate(candidates):
            starts[hop] = ends[hop]
            while ends[hop] < len(found) and found[ends[hop]]["event"] == event:
                ends[hop] += 1
            count = _number_choices(
                found, orders[hop][starts[hop] : ends[hop]], choices[hop], count
            )
        room = FOREVER  # for reasons; if the list is then too long, it is written again
        while True:
            at = first = put(out, bounds[event], words.forms, OPEN)
            earlier = spent = 0
            for hop, found in enumerate(candidates):
                for place in orders[hop][starts[hop] : ends[hop]]:
                    one = found[place]
                    if at > first:
                        at = put(out, at, words.forms, COMMA)
                    form = _UPDATE + 6 * (4 * hop + 2 * (one["score"] >= least) + one["op"])
                    at = _write_update(out, at, words, form, one, earlier + place)
                    end = bare = put(out, at, words.forms, form + 5)
                    if spent <= room:
                        cause = frontiers[hop][one["trigger"]]
                        end = put(
                            out, _write_reasons(out, at, words, one, cause), words.forms, form + 5
                        )
                        end = _write_extras(
                            out, end, words, sentences, choice_key, one, cause, choices[hop][place]
                        )
                        spent += end - bare
                    at = end if spent <= room else put(out, at, words.forms, form + 5)
                earlier += len(found)
            bounds[event + 1] = put(out, at, words.forms, CLOSE)
            excess = bounds[event + 1] - bounds[event] - UPDATE_BYTES
            if excess <= 0 or room != FOREVER:
                break
            room = spent - excess


@kernel
def _by_event_and_score(candidates: Array) -> Array:
    order, start = np.arange(len(candidates)), 0
    for end in range(1, len(candidates) + 1):
        if end == len(candidates) or candidates[end]["event"] != candidates[start]["event"]:
            if end > start + 1:
                scores = candidates["score"][start:end]
                order[start:end] = start + np.argsort(-scores, kind="mergesort")
            start = end
    return order


@inner
def _number_choices(candidates: Array, places: Array, numbers: Array, count: int) -> int:
    """Number a set's choices on from `count`. One that was left a single update is none."""
    for turn, place in enumerate(places):
        if candidates[place]["choice"] and not numbers[place]:
            for other in places[turn + 1 :]:
                if candidates[other]["choice"] == candidates[place]["choice"]:
                    numbers[place] = numbers[other] = count + 1
            count = max(count, numbers[place])
    return count


@inner
def _write_extras(
    out: Array,
    end: int,
    words: Words,
    sentences: Sentences,
    choice_key: Packed,
    one: Record,
    cause: Record,
    choice: int,
) -> int:
    """Put `why` and `choice`, if the update has them, before the brace that closes it."""
    at = write_sentence(out, end - 1, sentences, words.entities, words.relations, one, cause)
    if choice:
        at = write_number(out, put(out, at, choice_key, 0), choice)
    if at < len(out):
        out[at] = _BRACE
    return at + 1


@inner
def _write_reasons(out: Array, at: int, words: Words, one: Record, cause: Record) -> int:
    form = _TRIGGER + 4 * cause["op"]
    at = write_fact(out, at, words, form, cause["subject"], cause["relation"], cause["object"])
    for level in range(one["evidence_count"]):
        at, fact = put(out, at, words.forms, COMMA), one["evidence"][level]
        at = write_fact(out, at, words, SUPPORT, fact[0], fact[1], fact[2])
    return at


@inner
def _write_update(out: Array, at: int, words: Words, form: int, one: Record, score: int) -> int:
    """Up to where its reasons start."""
    at = write_fact(out, at, words, form, one["subject"], one["relation"], one["object"])
    return put(out, put(out, at, words.scores, score), words.forms, form + 4)


def encode_update_set(update_set: UpdateSet) -> bytes:
    """A forecast has what room the updates leave, and a little more. Its reasons go first."""
    encoded = encoder.encode(update_set)
    if len(encoded) <= UPDATE_BYTES or not update_set.forecast:
        return encoded
    excess = len(encoded) - len(encoder.encode(update_set.event)) - UPDATE_BYTES
    objects = encoder.encode(update_set.forecast.objects)
    expected = update_set.forecast.objects = msgspec.json.decode(objects, type=list[ForecastObject])
    for one in reversed(expected):
        if excess <= 0:
            break
        excess -= len(encoder.encode(one.because)) - len("[]")
        one.because = []
    while excess > _FORECAST_BYTES and expected:
        excess -= len(encoder.encode(expected.pop()))
        update_set.truncated = True
    return encoder.encode(update_set)
