"""Labelled cascades cut into single hops, each with the true earlier hops laid over the graph."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.inference.changes import ChangeSet, locate
from ripplekg.inference.labels.labels import Labels, copies_for
from ripplekg.inference.scene import Batch, GraphAsOf
from ripplekg.storage.graph import Graph

FALSE, UNJUDGED = -1, -2


class LabelledHops(NamedTuple):
    """Labelled hops, called lessons, each of one event. Every `event` here numbers a lesson."""

    batch: Batch
    scene: GraphAsOf
    frontier: Array
    origins: Array  # by lesson: its event's place in the labels
    hops: Array  # by lesson
    complete: Array  # by lesson
    verdicts: Array  # all the labelled changes of each lesson's event
    label_rows: Array  # by verdict: its row in the labels
    verdict_set: ChangeSet

    @classmethod
    def of(cls, graph: Graph, labels: Labels, hops: int, lifetimes: Mapping[str, int]) -> Self:
        """A change whose hop is not known counts as hop 1."""
        changes = labels.changes.copy()
        changes["hop"] = np.maximum(changes["hop"], 1)
        goes_on = (changes["score"] > 0) & (changes["hop"] < hops)
        occurs = np.zeros((len(labels.complete), hops), bool)
        occurs[:, 0] = occurs[changes["event"][goes_on], changes["hop"][goes_on]] = True
        origins, hops_before = np.nonzero(occurs)

        batch, verdicts = labels.batch.take(origins), copies_for(origins, changes)
        lessons = verdicts["event"]
        within = np.arange(len(verdicts)) - np.searchsorted(lessons, lessons)
        label_rows = np.searchsorted(changes["event"], origins)[lessons] + within
        true, before = verdicts["score"] > 0, hops_before[lessons]
        frontier = np.concatenate(
            [batch.events[hops_before == 0], verdicts[true & (verdicts["hop"] == before)]]
        )
        return cls(
            batch,
            batch.scene(graph, lifetimes, verdicts[true & (verdicts["hop"] <= before)]),
            frontier[np.argsort(frontier["event"], kind="stable")],
            origins,
            hops_before + 1,
            labels.complete[origins],
            verdicts,
            label_rows,
            ChangeSet.of(verdicts, len(origins)),
        )

    @property
    def on_time(self) -> Array:
        """By verdict: whether it is a true change of its lesson's own hop."""
        verdicts = self.verdicts
        return np.asarray(
            (verdicts["score"] > 0) & (verdicts["hop"] == self.hops[verdicts["event"]])
        )

    def judge(self, changes: Array) -> Array:
        """For each change, its row in `verdicts` if it is true, or else FALSE or UNJUDGED."""
        rows = locate(self.verdict_set, changes)
        listed = rows != NONE
        denied = np.zeros(len(rows), bool)
        denied[listed] = self.verdicts["score"][rows[listed]] == 0
        rows[~listed & ~self.complete[changes["event"]]] = UNJUDGED
        rows[denied] = FALSE
        return rows
