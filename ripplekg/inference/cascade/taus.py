"""TAUS as it is served: the inputs that training and serving share, and the ONNX scorer."""

import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np
from scipy.special import expit

from ripplekg.compiled.arrays import NONE, Array, distinct
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.cascade.features import candidate_features
from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.cascade.subgraph import SPECIAL_EDGES, build_subgraphs
from ripplekg.inference.cascade.text import EventTexts
from ripplekg.inference.name_rows import NameRows
from ripplekg.inference.runtime import Session
from ripplekg.inference.scene import Batch, GraphAsOf
from ripplekg.inference.similar import similar_to
from ripplekg.settings import Context, Fusion, Settings
from ripplekg.storage.graph import Graph
from ripplekg.storage.index import IN, OUT
from ripplekg.times import DAY

UNKNOWN = 0

_WORDS_A_NAME = 5
_SIMILAR_COUNT, _SIMILAR_DECAY = 8, 0.1 / DAY
_CANDIDATES_AT_ONCE = 512  # keeps the R-GCN's per-edge weights in the processor's cache


class TausParts(msgspec.Struct, frozen=True):
    """What the settings of the same names came to."""

    context: Context
    fusion: Fusion
    graph_layers: int
    enhancement: bool

    @classmethod
    def of(cls, settings: Settings, exact: bool) -> Self:
        """Patterns that are `exact` leave the costly parts nothing to learn."""
        layers = 0 if exact else 2
        return cls(
            settings.context,
            settings.fusion,
            layers if settings.graph_layers is None else settings.graph_layers,
            not exact if settings.enhancement == "auto" else settings.enhancement == "on",
        )

    def suit(self, settings: Settings) -> bool:
        return self in (self.of(settings, exact=True), self.of(settings, exact=False))


class TausCard(msgspec.Struct):
    """`taus.json`: the names that have embeddings, numbered from 1. All others are UNKNOWN."""

    entities: list[str]
    words: list[str]
    relations: list[str]
    parts: TausParts


def card_in(folder: Path) -> TausCard:
    return msgspec.json.decode((folder / "taus.json").read_bytes(), type=TausCard)


def suits(folder: Path, settings: Settings) -> bool:
    """Whether a model has the parts that these settings ask for."""
    return card_in(folder).parts.suit(settings)


class TausInputs(NamedTuple):
    """t triggers, n nodes, e edges, c candidates, u distinct texts, k similar entities."""

    anchor_entity: Array  # [2t, 1 + words] the triggers' own ends: the first nodes
    similar_entity: Array  # [2t, k]
    similar_weight: Array  # [2t, k]
    other_entity: Array  # [n - 2t, 1 + words]
    node_features: Array  # [n, NODE_FEATURE_COUNT]
    node_text: Array  # [n] a row of `texts`
    texts: Array  # [u, text dimensions]
    edge_start: Array  # [e]
    edge_end: Array  # [e]
    edge_kind: Array  # [e] a special kind from 0, or SPECIAL_EDGES + relation
    subject_node: Array  # [c]
    object_node: Array  # [c]
    cause_node: Array  # [c] the object of the candidate's trigger
    relation: Array  # [c]
    trigger_relation: Array  # [c]
    op: Array  # [c]
    features: Array  # [c, FEATURE_COUNT]


def words_of(name: str) -> list[str]:
    """The words of a name say what kind of thing it is, also when the entity itself is new."""
    return list(dict.fromkeys(re.findall(r"[^\W\d]{2,}", name.casefold())))


class InputBuilder:
    def __init__(self, folder: Path, graph: Graph, card: TausCard, provider: str) -> None:
        entities, words, relations = (
            {name: number for number, name in enumerate(names, 1)}
            for names in (card.entities, card.words, card.relations)
        )

        def entity_rows(name: str) -> list[int]:
            return [entities.get(name, UNKNOWN), *(words[w] for w in words_of(name) if w in words)]

        self._entities = NameRows(graph.entities.names, 1 + _WORDS_A_NAME, entity_rows)
        self._relation_rows = NameRows(
            graph.relations.names, 1, lambda name: [relations.get(name, UNKNOWN)]
        )
        self._texts = EventTexts(folder, graph, card.parts.context, provider)
        self._parts = card.parts

    def _relations(self, numbers: Array) -> Array:
        return self._relation_rows(numbers)[:, 0]

    def build(
        self,
        batch: Batch,
        scene: GraphAsOf,
        pattern_table: PatternTable,
        frontier: Array,
        candidates: Array,
    ) -> TausInputs:
        """`candidates` must hold all those of each of their triggers."""
        used, owners = distinct(candidates["trigger"].astype(np.int64))
        triggers = frontier.take(used)
        graphs = build_subgraphs(scene, triggers, candidates, owners, self._parts.graph_layers > 0)
        anchors = graphs.node_entity[: 2 * len(triggers)]
        similar, weights = np.full((len(anchors), 1), NONE), np.zeros((len(anchors), 1), np.float32)
        if self._parts.enhancement:
            similar, weights = similar_to(
                scene.graph,
                np.repeat(scene.views[triggers["event"]], 2),
                anchors,
                np.repeat(triggers["relation"].astype(np.int64), 2),
                np.tile([OUT, IN], len(triggers)),
                _SIMILAR_COUNT,
                _SIMILAR_DECAY,
            )
        texts, text_rows = self._texts.of(batch, triggers)
        starts, kinds, ends = np.ascontiguousarray(graphs.edges.T)
        return TausInputs(
            anchor_entity=self._entities(anchors),
            similar_entity=self._entities(similar)[..., 0].copy(),
            similar_weight=weights,
            other_entity=self._entities(graphs.node_entity[len(anchors) :]),
            node_features=graphs.node_features,
            node_text=text_rows[graphs.node_trigger],
            texts=texts,
            edge_start=starts,
            edge_end=ends,
            edge_kind=SPECIAL_EDGES + np.where(kinds < 0, kinds, self._relations(kinds)),
            subject_node=graphs.ends[:, 0].copy(),
            object_node=graphs.ends[:, 1].copy(),
            cause_node=2 * owners + 1,
            relation=self._relations(candidates["relation"]),
            trigger_relation=self._relations(triggers["relation"][owners]),
            op=candidates["op"].astype(np.int64),
            features=candidate_features(scene, pattern_table, frontier, candidates),
        )


class TausScorer:
    def __init__(
        self, folder: Path, graph: Graph, pattern_table: PatternTable, provider: str
    ) -> None:
        self.inputs = InputBuilder(folder, graph, card_in(folder), provider)
        self._session = Session(folder / "taus.onnx", provider)
        self._pattern_table = pattern_table

    def score(self, batch: Batch, scene: GraphAsOf, frontier: Array, candidates: Array) -> Array:
        events = np.ascontiguousarray(candidates["event"])
        firsts = events[:: self._session.appetite * _CANDIDATES_AT_ONCE]
        cuts = sorted({*events.searchsorted(firsts).tolist(), len(events)})
        parts = (candidates[start:end] for start, end in pairwise(cuts))
        logits = [
            self.logits(self.inputs.build(batch, scene, self._pattern_table, frontier, part))
            for part in parts
        ]
        return np.asarray(expit(np.concatenate(logits).astype(np.float64)))

    def logits(self, inputs: TausInputs) -> Array:
        feed = inputs._asdict()
        # ONNX Runtime multiplies a single row by another kernel, which rounds differently.
        for names in (("texts",), TausInputs._fields[TausInputs._fields.index("subject_node") :]):
            if len(feed[names[0]]) == 1:
                feed |= {name: np.repeat(feed[name], 2, axis=0) for name in names}
        return np.asarray(self._session.run(feed)[0][: len(inputs.op)])


def load_taus(folder: Path, engine: Engine, provider: str) -> TausScorer:
    return TausScorer(folder, engine.graph, engine.pattern_table, provider)
