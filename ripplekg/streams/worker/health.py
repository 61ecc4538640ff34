"""What /healthz and /readyz say of a worker."""

import asyncio
import time
from dataclasses import dataclass

from ripplekg.progress import say, warn
from ripplekg.streams.worker.inbox import Inbox


@dataclass
class Health:
    """A worker's state of health. It writes the fields, and the HTTP server's threads read them."""

    patience: float  # seconds without progress that count as a stall
    inbox: Inbox | None = None
    model_problem: str | None = None

    def problem(self) -> str | None:
        return self.model_problem or self._stall()

    def unready(self) -> str | None:
        if not self.inbox:
            return self.problem() or "the replica is catching up with the log"
        if not self.inbox.joined:
            return "joining the group of workers"
        return self.problem()

    async def report_stalls(self) -> None:
        """Say once that work has stalled, and once that it goes on."""
        stalled = False
        while True:
            await asyncio.sleep(1)
            stall = self._stall()
            if stall and not stalled and not self.model_problem:
                warn(stall)
                stalled = True
            elif stalled and not stall:
                say("Working again")
                stalled = False

    def _stall(self) -> str | None:
        if not self.inbox:
            return None
        if (silence := time.monotonic() - self.inbox.surveyed_at) > self.patience:
            return f"Kafka has not answered for {silence:.0f} s"
        partition, waited = self.inbox.longest_wait()
        if partition and waited > self.patience:
            return (
                f"{partition.topic} partition {partition.partition} has stalled for {waited:.0f} s"
            )
        return None
