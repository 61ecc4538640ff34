"""The CascadeKG paper's scorers as they are served, and the inputs that training shares."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from scipy.special import expit
from tokenizers import Tokenizer

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.cascade.text import TOKENIZER_FILE, EventTexts
from ripplekg.inference.runtime import Session
from ripplekg.inference.scene import Batch, GraphAsOf
from ripplekg.research.neighbourhood import facts_among, newest_neighbours
from ripplekg.settings import Context
from ripplekg.storage.graph import OPS, Graph

CARD_FILE, NETWORK_FILE = "baseline.json", "baseline.onnx"
UNKNOWN = PADDING = 0
CONTEXT_FACTS = 6

_MOST_QUERY_TOKENS, _MOST_NAME_TOKENS = 24, 10
_NAMES_AT_ONCE = 1024  # a decoder holds the chance of every piece, for each token of each name

Reading = Literal["edges", "text", "neighbours", "names"]

# n nodes, q distinct (subject, op, relation), c candidates, e edges. Those that are left out of
# `reads` are not built.
#   entity [n]; query_node, query_relation, query_op [q]; query, object_node [c]
#   edges:   edge_start, edge_relation, edge_end [e]
#   text:    texts [events, dimensions]; node_text [n]
#   neighbours: context_entity, context_relation, context_direction [n, CONTEXT_FACTS]
#   names:   name_tokens [n, tokens]; query_tokens [q, tokens]
Inputs = dict[str, Array]

# Which inputs hold places in which others.
_PLACES_IN = {
    **dict.fromkeys(("query_node", "object_node", "edge_start", "edge_end"), "entity"),
    "query": "query_node",
    "node_text": "texts",
}


class BaselineCard(msgspec.Struct):
    """`baseline.json`. Names with embeddings are numbered from 1, and all others are UNKNOWN."""

    reads: tuple[Reading, ...]
    entities: list[str]
    relations: list[str]
    context: Context = "none"
    learning_rate: float = 0  # the one that tuning chose


class BaselineReader:
    """Builds the inputs of a baseline's network."""

    def __init__(self, folder: Path, graph: Graph, card: BaselineCard, provider: str) -> None:
        self._graph, self._reads = graph, card.reads
        self._entity_rows, self._relation_rows = (
            {name: row for row, name in enumerate(names, 1)}
            for names in (card.entities, card.relations)
        )
        if "text" in card.reads:
            self._text = EventTexts(folder, graph, card.context, provider)
        if "names" in card.reads:
            tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))

            @lru_cache(maxsize=65_536)
            def tokens(text: str, most: int) -> list[int]:
                ids: list[int] = tokenizer.encode(text).ids
                return ids[:-1][: most - 1] + ids[-1:]  # the closing token stays

            self._tokens = tokens

    def entities(self, numbers: Array) -> Array:
        return _rows(numbers, self._graph.entities.names, self._entity_rows)

    def relations(self, numbers: Array) -> Array:
        return _rows(numbers, self._graph.relations.names, self._relation_rows)

    def read(self, batch: Batch, scene: GraphAsOf, candidates: Array) -> Inputs:
        """Build the inputs for one event's candidates. Its subgraph is their ends and its own."""
        event = int(candidates["event"][0])
        own = batch.events[event : event + 1]
        ends = [rows[end] for rows in (candidates, own) for end in ("subject", "object")]
        nodes = np.unique(np.concatenate(ends)).astype(np.int64)
        keys = candidates["subject"].astype(np.int64) << 32
        keys |= 2 * candidates["relation"] + candidates["op"]
        _, firsts, owners = np.unique(keys, return_index=True, return_inverse=True)
        # In the order in which they occur, since no result may depend on relation numbers.
        order = np.argsort(firsts)
        queries = candidates[firsts[order]]
        inputs = {
            "entity": self.entities(nodes),
            "query_node": np.searchsorted(nodes, queries["subject"]),
            "query_relation": self.relations(queries["relation"]),
            "query_op": queries["op"].astype(np.int64),
            "query": np.argsort(order)[owners],
            "object_node": np.searchsorted(nodes, candidates["object"]),
        }
        if "edges" in self._reads:
            edges = facts_among(scene, event, nodes)
            edges[:, 1] = self.relations(edges[:, 1])
            edges = edges[np.lexsort(edges.T)].T.copy()
            inputs |= dict(zip(("edge_start", "edge_relation", "edge_end"), edges, strict=True))
        if "text" in self._reads:
            inputs["texts"], _ = self._text.of(batch, own)
            inputs["node_text"] = np.zeros(len(nodes), np.int64)
        if "neighbours" in self._reads:
            context = newest_neighbours(scene, event, nodes, CONTEXT_FACTS)
            inputs["context_entity"] = self.entities(context[..., 0])
            inputs["context_relation"] = self.relations(context[..., 1])
            inputs["context_direction"] = context[..., 2].copy()
        if "names" in self._reads:
            inputs |= self._names(nodes, queries)
        return inputs

    def _names(self, nodes: Array, queries: Array) -> Inputs:
        graph = self._graph
        names = [self._tokens(graph.entities.names[node], _MOST_NAME_TOKENS) for node in nodes]
        asked = [
            self._tokens(query_text(graph, *query), _MOST_QUERY_TOKENS)
            for query in queries[["op", "subject", "relation"]].tolist()
        ]
        return {"name_tokens": _padded(names), "query_tokens": _padded(asked)}


class BaselineScorer:
    """Scores one event at a time, so that no score depends on the rest of its batch."""

    def __init__(self, folder: Path, graph: Graph, provider: str) -> None:
        card = msgspec.json.decode((folder / CARD_FILE).read_bytes(), type=BaselineCard)
        self.reader = BaselineReader(folder, graph, card, provider)
        self._reads_names = "names" in card.reads
        self._session = Session(folder / NETWORK_FILE, provider)

    def score(self, batch: Batch, scene: GraphAsOf, frontier: Array, candidates: Array) -> Array:
        parts = by_event(candidates)
        if self._reads_names:
            size = _NAMES_AT_ONCE
            parts = [one[at : at + size] for one in parts for at in range(0, len(one), size)]
        logits = [self._session.run(self.reader.read(batch, scene, one))[0] for one in parts]
        return np.asarray(expit(np.concatenate(logits).astype(np.float64)))


def load_baseline(folder: Path, engine: Engine, provider: str) -> BaselineScorer:
    return BaselineScorer(folder, engine.graph, provider)


def query_text(graph: Graph, op: int, subject: int, relation: int) -> str:
    return f"{OPS[op]} {graph.relations.names[relation]} | {graph.entities.names[subject]}"


def by_event(candidates: Array) -> list[Array]:
    return np.split(candidates, np.flatnonzero(np.diff(candidates["event"])) + 1)


def joined(parts: Sequence[Inputs]) -> Inputs:
    """The inputs of several events as one graph, in which their subgraphs stand apart."""
    inputs = {}
    for name in parts[0]:
        arrays = [part[name] for part in parts]
        if name in _PLACES_IN:
            starts = np.cumsum([0, *(len(part[_PLACES_IN[name]]) for part in parts[:-1])])
            arrays = [array + start for array, start in zip(arrays, starts, strict=True)]
        if name.endswith("_tokens"):
            inputs[name] = _padded([row for array in arrays for row in array.tolist()])
        else:
            inputs[name] = np.concatenate(arrays)
    return inputs


def _rows(numbers: Array, names: list[str], rows: dict[str, int]) -> Array:
    found = [
        UNKNOWN if number == NONE else rows.get(names[number], UNKNOWN)
        for number in numbers.ravel().tolist()
    ]
    return np.array(found, np.int64).reshape(numbers.shape)


def _padded(rows: Sequence[list[int]]) -> Array:
    width = max(map(len, rows))
    return np.array([row + [PADDING] * (width - len(row)) for row in rows], np.int64)
