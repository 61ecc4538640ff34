"""TiTer (Sun et al., 2021) at serving time: a beam search of walks back through the timeline."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, joined
from ripplekg.compiled.jit import kernel
from ripplekg.inference.forecast.card import STAY, TimelineReader
from ripplekg.inference.forecast.pool import best
from ripplekg.inference.forecast.ranking import Ranking, Runs
from ripplekg.inference.forecast.timeline import ENTITY, Lists, age_of, span_of
from ripplekg.inference.runtime import Session
from ripplekg.inference.similar import similar_to

START_FILE, STEP_FILE = "titer-start.onnx", "titer-step.onnx"  # the first step, and any later one
STEPS, STATE = 3, 100
ACTIONS = 51  # staying put, and the 50 latest edges

# What an entity scores: the chance of all paths to it or, as in the paper, that of the best.
ALL_PATHS, BEST_PATH, _APART = 0, 1, 2

_RUNS = Runs(4, 192)
# A walker stands at an entity, as of a tick, `age` ticks before its query. It came by a relation
# row, along `path`: places in the timeline's edges, or NONE where it stayed put.
NODE = np.dtype(
    [
        ("path", "i8", (STEPS,)),
        ("chance", "f4"),
        *((name, "i4") for name in ("query", "entity", "tick", "age", "came_by")),
    ]
)


class Actions(NamedTuple):
    """What each node can do, as [nodes, ACTIONS], and where it is. Most are the model's inputs."""

    edges: Array  # as in a path
    ends: Array  # entities
    relations: Array  # table rows; 0 where there is no action
    entities: Array  # table rows
    ages: Array
    came_by: Array  # [nodes]
    at: Array  # [nodes] table rows
    age: Array  # [nodes]

    def inputs(self) -> dict[str, Array]:
        return dict(zip(self._fields[2:], self[2:], strict=True))


class Walks(NamedTuple):
    """Where each query's walks ended, and by which paths."""

    ranking: Ranking
    paths: Array  # [queries, width, STEPS] each entity's best path


@kernel
def starts(queries: Array) -> Array:
    nodes = np.zeros(len(queries), NODE)
    for number, node in enumerate(nodes):
        node["query"], node["entity"] = number, queries[number]["entity"]
        node["tick"], node["came_by"], node["chance"] = np.iinfo(np.int32).max, STAY, 1
    return nodes


@kernel
def moved(
    lists: Lists, nodes: Array, actions: Actions, origins: Array, choices: Array, step: int
) -> Array:
    """Where the walkers from `nodes[origins]` stand after their chosen actions, if they had any."""
    after = nodes[origins]
    for number, node in enumerate(after):
        action = origins[number], choices[number]
        node["came_by"], node["path"][step] = actions.relations[action], actions.edges[action]
        if actions.relations[action]:
            node["entity"], node["age"] = actions.ends[action], actions.ages[action]
        if actions.edges[action] != NONE:
            node["tick"] = lists.edges[actions.edges[action]]["tick"]
    return after


def actions_at(
    reader: TimelineReader, queries: Array, nodes: Array, step: int, size: int = 0
) -> Actions:
    """List what a walker at each node can do next, padded to `size` rows."""
    tables = reader.entity_rows, reader.relation_rows
    return _actions(reader.timeline.lists, *tables, queries, nodes, step > 0, max(size, len(nodes)))


def query_inputs(reader: TimelineReader, queries: Array) -> dict[str, Array]:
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
    """Runs an exported TiTer's beam search on ONNX Runtime."""

    def __init__(self, folder: Path, reader: TimelineReader, provider: str) -> None:
        self._reader = reader
        self._start = Session(folder / START_FILE, provider)
        self._step = Session(folder / STEP_FILE, provider)
        self._runs = _RUNS.on(self._step)

    def walk(self, queries: Array, beam: int, width: int, merge: int = ALL_PATHS) -> Walks:
        """Keep each query's `beam` best paths at every step, and its `width` best entities."""
        parts, size = [np.zeros(0, NODE)], max(self._runs.most // beam, 1)
        for start in range(0, len(queries), size):
            parts.append(self._search(queries[start : start + size], beam, width, merge))
            parts[-1]["query"] += start
        return Walks(*_as_walks(len(queries), width, joined(parts)))

    def _search(self, queries: Array, beam: int, width: int, merge: int) -> Array:
        """The walkers' state stays with ONNX Runtime, which is only told which of them go on."""
        reader, lists, nodes = self._reader, self._reader.timeline.lists, starts(queries)
        session, inputs = self._start, query_inputs(reader, self._runs.filled(queries))
        for step in range(STEPS):
            actions = actions_at(reader, queries, nodes, step, self._runs.padded(len(nodes)))
            chances, state = session.run_keeping_state(inputs | actions.inputs())
            keep, how = (width, merge) if step == STEPS - 1 else (beam, _APART)
            nodes, origins = _advance(lists, nodes, actions, chances, step, keep, how)
            if not len(nodes):
                break
            session, inputs = self._step, {"origins": self._runs.filled(origins), "state": state}
        return nodes


@kernel
def _actions(
    lists: Lists,
    entity_rows: Array,
    relation_rows: Array,
    queries: Array,
    nodes: Array,
    may_stay: bool,
    size: int,
) -> Actions:
    out = Actions(
        np.full((size, ACTIONS), NONE, np.int64),
        np.full((size, ACTIONS), NONE, np.int32),
        np.zeros((size, ACTIONS), np.int32),
        np.zeros((size, ACTIONS), np.int32),
        np.zeros((size, ACTIONS), np.int32),
        np.zeros(size, np.int32),
        np.zeros(size, np.int32),
        np.zeros(size, np.int32),
    )
    for number, node in enumerate(nodes):
        query = queries[node["query"]]
        out.came_by[number], out.age[number] = node["came_by"], node["age"]
        out.at[number] = entity_rows[node["entity"]]
        if may_stay:
            out.ends[number, 0], out.ages[number, 0] = node["entity"], node["age"]
            out.relations[number, 0], out.entities[number, 0] = STAY, out.at[number]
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
                out.edges[number, action], out.ends[number, action] = end - action, edge["other"]
                out.entities[number, action] = entity_rows[edge["other"]]
                out.relations[number, action] = relation_rows[edge["relation"]]
                out.ages[number, action] = age_of(edge["tick"], query["tick"])
    return out


@kernel
def _advance(
    lists: Lists, nodes: Array, actions: Actions, chances: Array, step: int, keep: int, merge: int
) -> tuple[Array, Array]:
    """Take each query's likeliest actions. Returns the new nodes, and each one's origin.

    Unless they are kept APART, the best action to each entity stands for all that reach it.
    """
    rows, entities, slots = actions.relations.ravel(), actions.ends.ravel(), lists.slots
    whole = np.empty(len(nodes) * ACTIONS, np.float32)
    for number, node in enumerate(nodes):
        for choice in range(ACTIONS):
            whole[number * ACTIONS + choice] = node["chance"] * chances[number, choice]
    merged = whole.copy()
    kept, count = np.empty(len(whole), np.int64), 0
    leaders, start = np.empty(len(whole), np.int64), 0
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
            so_far, own = merged[leaders[place]], whole[action]
            if own > whole[leaders[place]]:
                leaders[place] = action
            merged[leaders[place]] = so_far + own if merge == ALL_PATHS else max(so_far, own)
        for action in leaders[:found]:
            slots[entities[action]] = 0
        for place in best(merged[leaders[:found]], keep):
            kept[count], count = leaders[place], count + 1
        start = end
    origins = kept[:count] // ACTIONS
    after = moved(lists, nodes, actions, origins, kept[:count] % ACTIONS, step)
    for number, node in enumerate(after):
        node["chance"] = merged[kept[number]]
    return after, origins


@kernel
def _as_walks(count: int, width: int, nodes: Array) -> tuple[Ranking, Array]:
    entities = np.full((count, width), NONE, np.int32)
    chances = np.zeros((count, width), np.float32)
    paths = np.full((count, width, STEPS), NONE, np.int64)
    place = 0
    for number, node in enumerate(nodes):
        place = place + 1 if number and nodes[number - 1]["query"] == node["query"] else 0
        entities[node["query"], place] = node["entity"]
        chances[node["query"], place] = node["chance"]
        for step in range(STEPS):
            paths[node["query"], place, step] = node["path"][step]
    return Ranking(entities, chances), paths
