"""What both evaluations need: the events as a past, stopwatches, and a way to report."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from rich.console import Console
from rich.table import Table

from ripplekg.errors import RippleError
from ripplekg.memory import peak_bytes
from ripplekg.messages import LogRecord
from ripplekg.sources.read import Dataset
from ripplekg.storage.graph import Graph
from ripplekg.storage.replica import Replica
from ripplekg.training.forecast.past import sorted_copy


class Cost(msgspec.Struct):
    """The time and memory that some work took."""

    wall_seconds: float = 0
    cpu_seconds: float = 0
    peak_gigabytes: float = 0

    @contextmanager
    def counting(self) -> Iterator[None]:
        wall, cpu = time.monotonic(), time.process_time()
        yield
        self.wall_seconds += time.monotonic() - wall
        self.cpu_seconds += time.process_time() - cpu
        self.peak_gigabytes = peak_bytes() / 1e9


def add_events(dataset: Dataset) -> Graph:
    replica = Replica()
    replica.apply(LogRecord.of(dataset.events))
    graph = sorted_copy(replica.graph)
    if not graph.row_count:
        raise RippleError("the source holds no add event, and so nothing to forecast")
    return graph


@contextmanager
def checkpoints_in(out: Path) -> Iterator[Path]:
    """Yield a folder for checkpoints. It stays only if the run is cut short, to go on from."""
    folder = out / "training-checkpoints"
    folder.mkdir(parents=True, exist_ok=True)
    yield folder
    shutil.rmtree(folder)


def write_json(path: Path, value: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    draft.replace(path)


def show_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(*header, title=title, title_justify="left", box=None)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, width=160).print(table, "")
