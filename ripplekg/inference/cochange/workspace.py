"""The scratch space in which one trigger's candidates gather their evidence.

A candidate joins an anchor, which is the trigger's subject or object, to a far entity. The
trigger's other end is the anchor's partner.
"""

from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record, home_of
from ripplekg.compiled.jit import inner
from ripplekg.storage.index import OUT, TRIPLE

SUBJECT, OBJECT = 0, 1  # anchors; each is also the direction in which it sees the trigger

# Voters are entities in the anchor's position. Precedents had the same change with the same
# partner, or a like one with any partner, in an earlier transaction or in this one.
SAME_BEFORE, SAME_NOW, ALIKE_BEFORE, ALIKE_NOW = range(4)
# The others are tied to the partner, or to the anchor's earlier partners; had the opposite change
# with the partner in this transaction; or have a name like the anchor's.
PEERS, EARLIER_PEERS, RIVALS, NAMESAKES, VOTER_KINDS = range(4, 9)
COUNT, WEIGHT, BEST, TALLIES = range(4)

# How an anchor is tied to an entity: by a live fact in each direction; by one that the transaction
# has added or deleted; by one that ended earlier. From VIA on, the same for the entity's children.
TO, FROM, ADDED, DELETED, ENDED, VIA = range(6)
TIES = 2 * VIA

_MOST_FACTS, _MOST_ENTITIES, _MOST_KINDS = 2048, 1024, 48
_FACT = np.dtype(
    [
        *TRIPLE,
        ("slot", "i4"),
        ("match", "i4"),  # a place among the patterns' candidates, or NONE
        ("merit", "f4"),  # a rough worth, by which the facts to describe are chosen
    ]
)
_ENTITY = np.dtype([("entity", "i4"), ("slot", "i4"), ("namesakes", "i4")])


class Workspace(NamedTuple):
    """Row 0 of the facts takes what does not fit, and row 0 of the entities stays blank."""

    fact_slots: Array
    facts: Array
    votes: Array  # [fact, kind of voter, op, tally]
    voters: Array  # [anchor, kind of voter, tally]
    kinds: Array  # [anchor, place] codes of the kinds of change that precedents had, or NONE
    kind_votes: Array  # [anchor, place, kind of voter]; the last column names the latest voter
    entity_slots: Array
    entities: Array
    ties: Array  # [entity, anchor, tie]
    totals: Array  # [anchor, tie]
    used: Array  # rows of `facts`, and of `entities`
    recent: Array  # [anchor, place] rows of the anchor's latest changes in the transaction
    scratch: Array


def new_workspace(recent: int, scratch: int) -> Workspace:
    return Workspace(
        np.zeros(4 * _MOST_FACTS, np.int32),
        np.zeros(_MOST_FACTS, _FACT),
        np.zeros((_MOST_FACTS, VOTER_KINDS, 2, TALLIES), np.float32),
        np.zeros((2, VOTER_KINDS, TALLIES), np.float32),
        np.zeros((2, _MOST_KINDS), np.int64),
        np.zeros((2, _MOST_KINDS + 1, PEERS + 1), np.int64),
        np.zeros(4 * _MOST_ENTITIES, np.int32),
        np.zeros(_MOST_ENTITIES + 1, _ENTITY),
        np.zeros((_MOST_ENTITIES + 1, 2, TIES), np.float32),
        np.zeros((2, TIES), np.float32),
        np.ones(2, np.int64),
        np.zeros((2, recent), np.int64),
        np.zeros(scratch, np.int64),
    )


@inner
def wipe(workspace: Workspace) -> None:
    for row in range(workspace.used[0]):
        workspace.fact_slots[workspace.facts[row]["slot"]] = 0
    for row in range(workspace.used[1]):
        workspace.entity_slots[workspace.entities[row]["slot"]] = 0
    workspace.votes[: workspace.used[0]].fill(0)
    workspace.ties[: workspace.used[1]].fill(0)
    workspace.voters.fill(0)
    workspace.kinds.fill(NONE)
    workspace.kind_votes.fill(0)
    workspace.totals.fill(0)
    workspace.recent.fill(NONE)
    workspace.used.fill(1)


@inner
def end_of(change: Record, anchor: int) -> int:
    return int(change["subject"] if anchor == SUBJECT else change["object"])


@inner
def nominate(
    workspace: Workspace, near: int, relation: int, direction: int, far: int, merit: float
) -> int:
    """Add to a fact's merit, and return its row."""
    subject, object = (near, far) if direction == OUT else (far, near)
    mask = len(workspace.fact_slots) - 1
    slot = home_of((subject << 32 | object) + (relation << 20), mask + 1)
    while workspace.fact_slots[slot]:
        old = workspace.facts[workspace.fact_slots[slot]]
        if old["subject"] == subject and old["relation"] == relation and old["object"] == object:
            old["merit"] += merit
            return int(workspace.fact_slots[slot])
        slot = (slot + 1) & mask
    row = workspace.used[0]
    if row == _MOST_FACTS:
        return 0
    fact, workspace.fact_slots[slot], workspace.used[0] = workspace.facts[row], row, row + 1
    fact["subject"], fact["relation"], fact["object"] = subject, relation, object
    fact["slot"], fact["match"], fact["merit"] = slot, NONE, merit
    return int(row)


@inner
def tally(tallies: Array, weight: float) -> None:
    tallies[COUNT] += 1
    tallies[WEIGHT] += weight
    tallies[BEST] = max(tallies[BEST], weight)


@inner
def kind_place(workspace: Workspace, anchor: int, code: int) -> int:
    """The place of a kind of change, or the free one that it would get, or else a blank one."""
    place = 0
    while place < _MOST_KINDS and workspace.kinds[anchor, place] not in (code, NONE):
        place += 1
    return place


@inner
def kind_code(relation: int, direction: int, op: int, is_with_partner: bool) -> int:
    return 8 * relation + 4 * direction + 2 * op + is_with_partner


@inner
def vote_for_kind(workspace: Workspace, anchor: int, code: int, kind: int) -> None:
    """Count the latest voter of a kind, once however many such changes it had."""
    place = kind_place(workspace, anchor, code)
    votes, voter = (
        workspace.kind_votes[anchor, place],
        PEERS * workspace.voters[anchor, kind, COUNT] + kind,
    )
    if place < _MOST_KINDS and votes[PEERS] != voter:
        workspace.kinds[anchor, place], votes[PEERS] = code, voter
        votes[kind] += 1


@inner
def _entity_slot(workspace: Workspace, entity: int) -> int:
    mask = len(workspace.entity_slots) - 1
    slot = home_of(entity, mask + 1)
    while (
        workspace.entity_slots[slot]
        and workspace.entities[workspace.entity_slots[slot]]["entity"] != entity
    ):
        slot = (slot + 1) & mask
    return slot


@inner
def find_entity(workspace: Workspace, entity: int) -> int:
    """An entity's row, or the blank one."""
    return int(workspace.entity_slots[_entity_slot(workspace, entity)])


@inner
def enter_entity(workspace: Workspace, entity: int) -> int:
    """An entity's row, which is made if need be. If none is left, one that nothing reads."""
    slot, row = _entity_slot(workspace, entity), workspace.used[1]
    if workspace.entity_slots[slot]:
        return int(workspace.entity_slots[slot])
    if row < _MOST_ENTITIES:
        own, workspace.entity_slots[slot], workspace.used[1] = workspace.entities[row], row, row + 1
        own["entity"], own["slot"], own["namesakes"] = entity, slot, 0
    return int(row)
