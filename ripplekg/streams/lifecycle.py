"""Runs a long-lived process's main coroutine, and sees to it that a signal ends it in time."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from ripplekg.progress import warn

_DRAIN_SECONDS = 6  # of the 10 that are promised; on a busy machine, exiting takes the rest


class Stop:
    """A request to stop, which SIGTERM and Ctrl-C make by setting `asked`.

    Until `drains` is set, they end the process at once.
    """

    def __init__(self) -> None:
        self.asked = False
        self.drains = False

    def ask(self) -> None:
        if not self.drains:
            os._exit(0)
        self.asked = True
        deadline = threading.Timer(_DRAIN_SECONDS, _give_up)
        deadline.daemon = True
        deadline.start()


def run_until_signal(main: Callable[[Stop], Coroutine[Any, Any, None]]) -> None:
    async def run() -> None:
        stop = Stop()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.ask)
        await main(stop)

    asyncio.run(run())


def _give_up() -> None:
    # As safe as any crash: offsets are committed only for work that is complete.
    warn("stopping before the work in hand is done; Kafka will deliver it again")
    os._exit(0)
