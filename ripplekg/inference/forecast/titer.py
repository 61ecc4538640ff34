"""TiTer (Sun et al., 2021) at serving time: a beam search of walks back through the timeline."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ripplekg.inference.forecast.card import STAY, Reader
from ripplekg.inference.forecast.ranking import Ranking, run_in_blocks
from ripplekg.inference.forecast.sheet import best
from ripplekg.inference.forecast.timeline import ENTITY, Lists, age_of, span_of
from ripplekg.inference.runtime import Session
from ripplekg.inference.similar import similar_to
from ripplekg.storage.arrays import NONE, Array
from ripplekg.storage.jit import kernel

START_FILE, STEP_FILE = "titer-start.onnx", "titer-step.onnx"
STEPS, STATE = 3, 100
ACTIONS = 51  # staying put, and the 50 latest edges

# What an entity scores: the chance of all paths to it or, as in the paper, that of the best.
ALL_PATHS, BEST_PATH, _APART = 0, 1, 2

_BLOCK = 16
# Where a walker stands: at an entity, as of a tick, `age` ticks before its query.
NODE = np.dtype([(name, "i4") for name in ("query", "entity", "tick", "age")])


class Actions(NamedTuple):
    """All are [nodes, ACTIONS]."""

    edges: Array  # places in the timeline's edges, or NONE to stay put
    entities: Array
    relation_rows: Array  # 0 where there is no action
    ages: Array


class Walks(NamedTuple):
    ranking: Ranking
    paths: Array  # [queries, width, STEPS] each entity's best path, as `Actions.edges`


def starts(queries: Array) -> Array:
    nodes = np.zeros(len(queries), NODE)
    nodes["query"], nodes["entity"] = np.arange(len(queries)), queries["entity"]
    nodes["tick"] = np.iinfo(np.int32).max
    return nodes


def moved(reader: Reader, nodes: Array, actions: Actions, origins: Array, choices: Array) -> Array:
    """Where the walkers from `nodes[origins]` stand after their chosen actions."""
    after, edges = nodes[origins], actions.edges[origins, choices]
    after["entity"] = actions.entities[origins, choices]
    after["age"] = actions.ages[origins, choices]
    after["tick"][edges != NONE] = reader.timeline.lists.edges["tick"][edges[edges != NONE]]
    return after


def actions_at(reader: Reader, queries: Array, nodes: Array, step: int) -> Actions:
    return _actions(reader.timeline.lists, reader.relation_rows, queries, nodes, step > 0)


def query_inputs(reader: Reader, queries: Array) -> dict[str, Array]:
    """A query as table rows, with what the enhancement layer needs: nothing, if there is none."""
    graph, layer = reader.graph, reader.card.enhancement
    inputs = {
        "entity": reader.entity_rows[queries["entity"]],
        "relation": reader.relation_rows[queries["relation"]],
    }
    if layer:
        similar, inputs["weights"] = similar_to(
            graph.index,
            graph.views_after(queries["rows"] - 1, queries["time"]),
            queries["entity"].astype(np.int64),
            queries["relation"].astype(np.int64) >> 1,
            queries["relation"].astype(np.int64) & 1,
            layer.count,
            layer.decay / reader.card.clock.tick,
        )
        inputs["similar"] = reader.entity_rows[similar]
    return inputs


class Titer:
    def __init__(self, folder: Path, reader: Reader, provider: str) -> None:
        self._reader = reader
        self._start = Session(folder / START_FILE, provider)
        self._step = Session(folder / STEP_FILE, provider)

    def walk(self, queries: Array, beam: int, width: int, merge: int = ALL_PATHS) -> Walks:
        """Keep each query's `beam` best paths at every step, and its `width` best entities."""
        reader, nodes = self._reader, starts(queries)
        (asked,) = run_in_blocks(self._start, query_inputs(reader, queries), _BLOCK)
        memory = np.zeros((len(nodes), 2 * STATE), np.float32)
        came_by = np.full(len(nodes), STAY, np.int32)
        totals = np.ones(len(nodes), np.float32)
        paths = np.empty((len(nodes), 0), np.int64)
        for step in range(STEPS):
            actions = actions_at(reader, queries, nodes, step)
            inputs = step_inputs(reader, nodes, came_by, actions)
            inputs |= {"asked": asked[nodes["query"]], "memory": memory}
            log_chances, memory = run_in_blocks(self._step, inputs, _BLOCK)
            is_last = step == STEPS - 1
            origins, choices, totals = _prune(
                nodes,
                actions,
                totals[:, None] * np.exp(log_chances),
                width if is_last else beam,
                reader.timeline.lists.slots,
                merge if is_last else _APART,
            )
            paths = np.column_stack((paths[origins], actions.edges[origins, choices]))
            nodes, memory = moved(reader, nodes, actions, origins, choices), memory[origins]
            came_by = actions.relation_rows[origins, choices]
            if not len(nodes):
                break
        return _as_walks(len(queries), width, nodes, totals, paths)


def step_inputs(reader: Reader, nodes: Array, came_by: Array, actions: Actions) -> dict[str, Array]:
    return {
        "came_by": came_by,
        "at": reader.entity_rows[nodes["entity"]],
        "age": np.ascontiguousarray(nodes["age"]),
        "relations": actions.relation_rows,
        "entities": reader.entity_rows[actions.entities],
        "ages": actions.ages,
    }


@kernel
def _actions(
    lists: Lists, relation_rows: Array, queries: Array, nodes: Array, may_stay: bool
) -> Actions:
    shape = (len(nodes), ACTIONS)
    out = Actions(
        np.full(shape, NONE, np.int64),
        np.full(shape, NONE, np.int32),
        np.zeros(shape, np.int32),
        np.zeros(shape, np.int32),
    )
    for number, node in enumerate(nodes):
        query = queries[node["query"]]
        if may_stay:
            out.entities[number, 0], out.ages[number, 0] = node["entity"], node["age"]
            out.relation_rows[number, 0] = STAY
        start, end = span_of(lists, ENTITY, node["entity"], 0, query["rows"])
        # Lists are in log order, which late events aside is that of time: bisect, then check.
        low = start
        while low < end:
            middle = (low + end) // 2
            if lists.edges[middle]["tick"] <= node["tick"]:
                low = middle + 1
            else:
                end = middle
        for action in range(1, min(ACTIONS, end - start + 1)):
            edge = lists.edges[end - action]
            if edge["tick"] <= node["tick"]:
                out.edges[number, action] = end - action
                out.entities[number, action] = edge["other"]
                out.relation_rows[number, action] = relation_rows[edge["relation"]]
                out.ages[number, action] = age_of(edge["tick"], query["tick"])
    return out


@kernel
def _prune(
    nodes: Array, actions: Actions, chances: Array, keep: int, slots: Array, merge: int
) -> tuple[Array, Array, Array]:
    """Each query's likeliest actions, as nodes, choices and chances.

    Unless they are kept APART, the best action to each entity stands for all that reach it.
    """
    rows, entities = actions.relation_rows.ravel(), actions.entities.ravel()
    chances, merged = chances.ravel(), chances.ravel().copy()
    kept, count = np.empty(len(chances), np.int64), 0
    leaders, start = np.empty(len(chances), np.int64), 0
    for end in range(1, len(nodes) + 1):
        if end < len(nodes) and nodes[end]["query"] == nodes[start]["query"]:
            continue
        found = 0
        for action in range(start * ACTIONS, end * ACTIONS):
            if rows[action] == 0:
                continue
            place = slots[entities[action]] - 1
            if place == NONE:
                leaders[found], found = action, found + 1
                slots[entities[action]] = 0 if merge == _APART else found
                continue
            so_far, own = merged[leaders[place]], chances[action]
            if own > chances[leaders[place]]:
                leaders[place] = action
            merged[leaders[place]] = so_far + own if merge == ALL_PATHS else max(so_far, own)
        for action in leaders[:found]:
            slots[entities[action]] = 0
        for place in best(merged[leaders[:found]], keep):
            kept[count], count = leaders[place], count + 1
        start = end
    return kept[:count] // ACTIONS, kept[:count] % ACTIONS, merged[kept[:count]]


@kernel
def _as_walks(count: int, width: int, nodes: Array, totals: Array, paths: Array) -> Walks:
    entities = np.full((count, width), NONE, np.int32)
    chances = np.zeros((count, width), np.float32)
    best_paths = np.full((count, width, STEPS), NONE, np.int64)
    place = 0
    for number, node in enumerate(nodes):
        place = place + 1 if number and nodes[number - 1]["query"] == node["query"] else 0
        entities[node["query"], place] = node["entity"]
        chances[node["query"], place] = totals[number]
        for step in range(STEPS):
            best_paths[node["query"], place, step] = paths[number, step]
    return Walks(Ranking(entities, chances), best_paths)
