"""A training job as a process of its own, so that its failure or its memory harms nothing else.

The trainer writes the job to a private temporary folder, and reads the outcome from there. The
graph's arrays are mapped and not read, so a job takes in only the part of the history that it uses.
"""

import itertools
import os
import pickle
import sys
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ripplekg.errors import RippleError
from ripplekg.progress import quietly
from ripplekg.settings import SECRETS, Settings
from ripplekg.storage.registry import Registry
from ripplekg.training.schedule import Job
from ripplekg.training.train import train_model

_MAPPED_BYTES = 100_000


class JobsInProcess:
    """Runs each job at once, so that time stands still while a model trains."""

    is_free = True

    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._settings, self._registry, self._version = settings, registry, ""

    def start(self, job: Job) -> None:
        with quietly():
            self._version = train_model(job.material, self._settings, self._registry, job.incumbent)

    def poll(self) -> str:
        return self._version


def prepare(job: Job, settings: Settings, folder: Path) -> list[str]:
    """Returns the command that does the job."""
    numbers = itertools.count()

    def keep_inline(array: pickle.PickleBuffer) -> bool:
        if array.raw().nbytes < _MAPPED_BYTES:
            return True
        (folder / f"array-{next(numbers):06}").write_bytes(array.raw())
        return False

    settings = replace(settings, **dict.fromkeys(SECRETS))
    (folder / "job").write_bytes(pickle.dumps((job, settings), 5, buffer_callback=keep_inline))
    return [sys.executable, "-P", "-m", __name__, str(folder)]


def version_from(folder: Path, exit_code: int) -> str:
    """The model that a finished job made. Raises with the cause if it made none."""
    outcome = folder / "outcome"
    if exit_code == 0:
        return outcome.read_text()
    raise RippleError(
        outcome.read_text() if outcome.exists() else f"it ended with code {exit_code}"
    )


def _run(folder: Path) -> int:
    os.nice(5)  # the worker comes first
    arrays = (np.memmap(path, mode="c") for path in sorted(folder.glob("array-*")))
    job, settings = pickle.loads((folder / "job").read_bytes(), buffers=arrays)
    try:
        registry = Registry(Path(settings.home))
        outcome, code = train_model(job.material, settings, registry, job.incumbent), 0
    except (RippleError, OSError) as error:
        outcome, code = str(error), 1
    (folder / "outcome").write_text(outcome)
    return code


if __name__ == "__main__":
    sys.exit(_run(Path(sys.argv[1])))
