"""A queue of tasks that run beside their caller."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

Work = Callable[[], Awaitable[None]]


class TaskQueue:
    """Runs tasks in order. After one fails, no other runs, and any later call raises its error."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._tasks: deque[asyncio.Task[None]] = deque()

    async def add(self, work: Work) -> None:
        """Queue a task, after waiting while `most` are unfinished."""
        await self.settle(self._most - 1)
        previous = self._tasks[-1] if self._tasks else None

        async def run() -> None:
            if previous:
                await previous
            await work()

        task = asyncio.create_task(run())
        # Else asyncio would print the error again for each task that it kept from running.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._tasks.append(task)

    async def settle(self, left: int = 0) -> None:
        """Wait until at most so many are unfinished."""
        while self._tasks and (len(self._tasks) > left or self._tasks[0].done()):
            await self._tasks[0]
            self._tasks.popleft()

    async def check(self) -> None:
        await self.settle(self._most)
