"""The compiled writer of updates, against the message types' own encoder."""

import msgspec
import numpy as np
import pytest

from ripplekg.inference.cascade.engine import UPDATE_BYTES, Hop
from ripplekg.inference.cascade.patterns import MAX_ATOMS
from ripplekg.inference.cascade.proposer import CANDIDATE
from ripplekg.inference.cascade.sentences import SENTENCES
from ripplekg.inference.cascade.updates import encode_update_set, updates_of
from ripplekg.inference.changes import CHANGE
from ripplekg.messages import (
    Forecast,
    ForecastObject,
    Guarantee,
    Reason,
    Update,
    UpdateSet,
    encoder,
)
from ripplekg.storage.graph import OPS, Graph
from tests.world import event

NAMES = ["plain", 'a "quote", and \\', "nul\0 and\nline", "語é😀", "[,]"]
SCORES = [1.0, 0.5, 0.5, 0.123456, 1e-6, 0.0]
EVENTS, SURE = 6, 0.5


def graph_naming(names):
    graph = Graph()
    graph.entities.numbers(names)
    graph.relations.numbers(names[::-1])
    return graph


def random_hop(rng, count):
    frontier, found = np.zeros(4, CHANGE), np.zeros(count, CANDIDATE)
    for rows in (frontier, found):
        rows["op"] = rng.integers(2, size=len(rows))
        for name in ("subject", "relation", "object"):
            rows[name] = rng.integers(len(NAMES), size=len(rows))
    found["event"] = np.sort(rng.integers(1, EVENTS - 1, size=count))
    found["score"], found["trigger"] = rng.choice(SCORES, count), rng.integers(4, size=count)
    found["evidence_count"] = rng.integers(MAX_ATOMS + 1, size=count)
    found["evidence"] = rng.integers(len(NAMES), size=found["evidence"].shape)
    return Hop(frontier, found, np.zeros(EVENTS, bool))


def explained(rng, hop):
    found = hop.candidates
    found["sentence"] = rng.integers(len(SENTENCES) + 1, size=len(found))
    found["count"], found["total"] = rng.choice([0, 7, 10, 12345], (2, len(found)))
    for name in ("near", "far", "partner"):
        found[name] = rng.integers(len(NAMES), size=len(found))
    return hop


def plainly(graph, hops):
    def named(subject, relation, object):
        entities = graph.entities.names
        return entities[subject], graph.relations.names[relation], entities[object]

    def change(row):
        return OPS[row["op"]], *named(row["subject"], row["relation"], row["object"])

    lists = [[] for _ in range(EVENTS)]
    for number, hop in enumerate(hops, 1):
        for one in sorted(hop.candidates, key=lambda one: -one["score"]):
            facts, score = one["evidence"][: one["evidence_count"]], float(one["score"])
            because = [Reason("trigger", *change(hop.frontier[one["trigger"]]))]
            because += [Reason("support", "add", *named(*fact)) for fact in facts]
            tier = "sure" if score >= SURE else "review"
            update = Update(*change(one), number, score, tier, because)
            if one["sentence"]:
                words = {end: graph.entities.names[one[end]] for end in ("near", "far", "partner")}
                words |= {"relation": update.relation, "cause": because[0].relation}
                sentence = list(SENTENCES.values())[one["sentence"] - 1]
                update.why = sentence.format(count=one["count"], total=one["total"], **words)
            lists[one["event"]].append(update)
    return lists


@pytest.mark.parametrize("counts", [(0, 0), (30, 0), (0, 1), (40, 70)])
def test_updates_have_the_bytes_that_their_type_gives(counts):
    rng, graph = np.random.default_rng(sum(counts)), graph_naming(NAMES)
    hops = [random_hop(rng, count) for count in counts]
    assert encoder.encode(updates_of(graph, hops, SURE)) == encoder.encode(plainly(graph, hops))


def test_sentences_hold_any_names():
    rng, graph = np.random.default_rng(0), graph_naming(NAMES)
    hops = [explained(rng, random_hop(rng, count)) for count in (90, 20)]
    assert encoder.encode(updates_of(graph, hops, SURE)) == encoder.encode(plainly(graph, hops))


def test_choices_are_numbered_through_a_set_and_need_two_updates():
    rng = np.random.default_rng(0)
    hops = [random_hop(rng, 5), random_hop(rng, 2)]
    for hop, choices in zip(hops, ([9, 4, 0, 9, 7], [9, 9]), strict=True):
        hop.candidates["event"], hop.candidates["score"], hop.candidates["choice"] = 1, 1, choices
    found = msgspec.json.decode(updates_of(graph_naming(NAMES), hops, SURE)[1])
    assert [one.get("choice") for one in found] == [1, None, None, 1, None, 2, 2]


def test_where_reasons_overflow_the_last_ones_go():
    rng, graph = np.random.default_rng(0), graph_naming([name * 60 for name in NAMES])
    hops = [random_hop(rng, 300), random_hop(rng, 200)]
    written, whole = updates_of(graph, hops, SURE)[1], plainly(graph, hops)[1]
    found = msgspec.json.decode(written, type=list[Update])
    kept = sum(bool(one.because) for one in found)
    assert 0 < kept < len(whole) and found[:kept] == whole[:kept]
    assert found[kept:] == [msgspec.structs.replace(one, because=[]) for one in whole[kept:]]
    assert len(written) <= UPDATE_BYTES < len(written) + len(encoder.encode(whole[kept].because))


@pytest.mark.parametrize(("name_bytes", "is_cut"), [(10_000, False), (20_000, True)])
def test_a_forecast_without_room_loses_its_last_reasons_and_then_its_last_objects(
    name_bytes, is_cut
):
    names = [str(number).ljust(name_bytes) for number in range(64)]
    whole = [
        ForecastObject(name, 0.1, [Reason("support", "add", "a", "r", name)]) for name in names
    ]
    update_set = UpdateSet(
        event_id="1",
        event=event(1, "a", "r", "b"),
        seq=1,
        model="m",
        truncated=False,
        guarantee=Guarantee(0.1, 0.05, True),
        audit=False,
        updates=[],
        forecast=Forecast(0.3, True, msgspec.Raw(encoder.encode(whole))),
    )
    written = encode_update_set(update_set)
    found = msgspec.json.decode(written, type=UpdateSet)
    objects = found.forecast.objects
    explained = sum(bool(one.because) for one in objects)
    assert len(written) < 800_000 and objects[:explained] == whole[:explained]
    assert [one.object for one in objects] == names[: len(objects)]
    assert found.truncated == is_cut == (len(objects) < 64) == (explained == 0)
