"""Runs the supervisor's training jobs, one at a time, each in a process of its own."""

import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from ripplekg.errors import RippleError
from ripplekg.progress import say
from ripplekg.settings import Settings
from ripplekg.streams.tether import tethered
from ripplekg.training.job import prepare, version_from
from ripplekg.training.schedule import Job


class JobProcesses:
    """Starts a training job in a child process, and collects its result."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._stack = settings, ExitStack()
        self._running: tuple[Path, subprocess.Popen[bytes]] | OSError | None = None
        self._free_at = 0.0

    def hold_off(self, seconds: float) -> None:
        self._free_at = time.monotonic() + seconds

    @property
    def is_free(self) -> bool:
        return time.monotonic() >= self._free_at

    def start(self, job: Job) -> None:
        say(f"Training a model ({job.reason.replace('_', ' ')})")
        enter = self._stack.enter_context
        try:
            folder = Path(enter(tempfile.TemporaryDirectory(prefix="ripplekg-")))
            self._running = folder, enter(tethered(prepare(job, self._settings, folder)))
        except OSError as error:
            self._running = error

    def poll(self) -> str | None:
        assert self._running
        if isinstance(self._running, OSError):
            with self._stack:
                raise RippleError(str(self._running))
        folder, process = self._running
        if process.poll() is None:
            return None
        with self._stack:
            return version_from(folder, process.returncode)

    def cancel(self) -> None:
        self._stack.close()
