"""Pruning the models that nothing can need any more."""

import shutil
from itertools import pairwise

from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.times import DAY

_KEPT_FOR_ROLLBACK = 3


def prune_models(
    registry: Registry, replica: Replica, unanswered_seq: int, now: int, keep: int
) -> list[str]:
    """Keep the newest models, and each that was made or in service within `keep` of `now`.

    `unanswered_seq` is the first seq whose update set may not have gone out: a worker could still
    need any model from there on.
    """
    served = [activation.model for _, activation in replica.activations if activation.model]
    needed = {registry.chosen(), *list(dict.fromkeys(reversed(served)))[:_KEPT_FOR_ROLLBACK]}
    for (_, activation), (end, _) in pairwise(replica.activations):
        if end > unanswered_seq or now - replica.activations.received[end] < keep:
            needed.add(activation.model)

    def age(name: str) -> int:
        return now - (registry.folder / name).stat().st_mtime_ns // 1000

    pruned = [one for one in registry.versions() if one not in needed and age(one) >= keep]
    for version in pruned:
        registry.prune(version)
    for draft in registry.folder.glob(".draft-*"):  # left by training that was killed
        if age(draft.name) > DAY:
            shutil.rmtree(draft, ignore_errors=True)
    return pruned
