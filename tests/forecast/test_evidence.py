import numpy as np
import pytest

from ripplekg.inference.forecast import evidence, pool
from ripplekg.inference.forecast.card import ForecasterCard, TimelineReader
from ripplekg.inference.forecast.ranker import evidence_for, no_walks
from ripplekg.inference.forecast.timeline import SCALES, TickScale, Timeline
from ripplekg.times import DAY, parse_time
from tests.forecast.streams import START, graph_of, stream


def test_decayed_counts_equal_a_plain_sum_over_earlier_events():
    events = stream(days=12, per_day=10)
    events[60:60] = stream(days=2, per_day=5, seed=1)  # late
    graph, clock = graph_of(events), TickScale(START, DAY)
    reader = TimelineReader(
        Timeline(graph, clock), ForecasterCard("recurrency", clock, 0)
    ).catch_up()
    reader.timeline.hold(graph.row_count)
    rows = np.arange(70, len(events), 3)
    found = evidence_for(reader, reader.timeline.queries_after(rows), no_walks(len(rows)), 64)
    for row, candidates, features in zip(rows, found.candidates, found.features, strict=True):
        asked, earlier = events[row], events[: row + 1]
        ages = np.array([(parse_time(asked.time) - parse_time(e.time)) / DAY for e in earlier])
        weights = np.exp(-ages[:, None] / [1.5, 7, 30, 300])
        names = [graph.entities.names[entity] for entity in candidates if entity >= 0]
        assert len(set(names)) == len(names)
        assert {e.object for e in earlier if e.subject == asked.subject} <= set(names)
        for name, values in zip(names, features, strict=False):
            patterns = {
                pool.REPEAT * SCALES: (asked.subject, asked.relation, name),
                pool.ALONG * SCALES: (asked.subject, None, name),
                pool.AGAINST * SCALES: (name, None, asked.subject),
                evidence.AS_OBJECT: (None, asked.relation, name),
            }
            for column, (subject, relation, object) in patterns.items():
                matches = [
                    subject in (None, e.subject)
                    and relation in (None, e.relation)
                    and object == e.object
                    for e in earlier
                ]
                expected = weights[matches].sum(0)
                assert values[column : column + SCALES] == pytest.approx(expected, abs=1e-4)
    assert not reader.timeline.lists.slots.any()
