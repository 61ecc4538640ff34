"""The trainer's lease on the log. One trainer holds it, and any other stands by."""

import secrets
from pathlib import Path

from ripplekg.messages import Attempt, Heartbeat
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.times import now

_RENEWALS = 4  # in the time that a lease lasts


class Lease:
    """One trainer's claim to put decisions on the log, which its heartbeats renew.

    Replicas ignore a trainer that has lost the lease, so one that wakes late does no harm.
    """

    def __init__(self, replica: Replica, home: Path, timeout: int) -> None:
        self._replica, self._registry, self._timeout = replica, Registry(home), timeout
        self._name, self._home = secrets.token_hex(8), _name_of(home)
        self._has_held = False

    @property
    def is_held(self) -> bool:
        holder = self._replica.activations.heartbeat
        is_own = bool(holder and holder.trainer == self._name)
        self._has_held |= is_own
        return is_own

    @property
    def is_current(self) -> bool:
        """Whether no other trainer can have taken over, even on a part of the log not yet read."""
        return self.is_held and not self._replica.activations.has_lapsed(now())

    def obstacle(self) -> str | None:
        """Why this trainer must stand by, if it must."""
        holder, active = self._replica.activations.heartbeat, self._replica.active
        # A home's lock admits one trainer at a time, so its last one has ended. A trainer that has
        # lost the lease to its own home has met a copy of that home.
        if self.is_held or (holder and holder.home == self._home and not self._has_held):
            return None
        if holder and not holder.leaving and now() <= holder.until:
            return "another trainer holds the lease on this log"
        if (
            holder
            and active
            and active.model
            and not (self._registry.folder / active.model).exists()
        ):
            return (
                f"the model in service, {active.model}, is not in {self._registry.folder}: a"
                " trainer must share its models folder with the workers"
            )
        return None

    def is_due(self, attempt: Attempt) -> bool:
        """Whether a heartbeat should go on the log even without a decision."""
        holder = self._replica.activations.heartbeat
        if not (holder and self.is_held):
            return True
        left = holder.until - now()
        return attempt != holder.attempt or left < self._timeout - self._timeout // _RENEWALS

    def heartbeat(
        self, checked_at: int, attempt: Attempt, published_rows: int, leaving: bool = False
    ) -> Heartbeat:
        """Renew the lease, or take it over. It runs from the wall time that has been checked."""
        holder = self._replica.activations.heartbeat
        return Heartbeat(
            trainer=self._name,
            home=self._home,
            until=checked_at + self._timeout,
            succeeds=holder.trainer if holder and not self.is_held else None,
            leaving=leaving,
            published_rows=published_rows,
            attempt=attempt,
        )


def _name_of(home: Path) -> str:
    file = home / ".trainer.name"
    if not (file.exists() and file.read_text()):
        file.write_text(secrets.token_hex(8))
    return file.read_text()
