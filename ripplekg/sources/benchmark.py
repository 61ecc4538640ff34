"""Benchmark folders: train.txt, valid.txt and test.txt, of ids or of names."""

import math
from collections.abc import Iterator
from contextlib import suppress

from ripplekg.errors import RippleError
from ripplekg.messages import Event
from ripplekg.progress import warn
from ripplekg.sources.batches import BATCH_ROWS
from ripplekg.sources.files import File
from ripplekg.sources.jsonl import Entries
from ripplekg.sources.options import ReadOptions
from ripplekg.sources.skips import Skips
from ripplekg.sources.validation import InvalidMessage
from ripplekg.times import DAY, format_time, parse_time

CALIBRATION_SHARE = 0.15  # of the steps in train.txt, where there is no valid.txt


def is_benchmark(files: list[File]) -> bool:
    return {"train.txt", "test.txt"} <= {file.base for file in files}


class Benchmark:
    def __init__(self, files: list[File], options: ReadOptions) -> None:
        named = {file.base: file for file in files}
        if sum(file.base == "train.txt" for file in files) > 1:
            raise RippleError("the source holds more than one train.txt; name one benchmark folder")
        self.parts = [named[n] for n in ("train.txt", "valid.txt", "test.txt") if n in named]
        for file in files:
            if file.path.parent != self.parts[0].path.parent and file.is_named:
                raise RippleError(f"a benchmark is a SOURCE by itself: leave out {file.name}")
        self._entities = _names(named.get("entity2id.txt"))
        self._relations = _names(named.get("relation2id.txt"))
        stamps = [{row[3] for _, row in _rows(part) if len(row) > 3} for part in self.parts]
        times = _times(set().union(*stamps), options.start or 0, options.step or DAY)
        self._dates = {stamp: format_time(time) for stamp, time in times.items()}
        self.splits = _splits([sorted({times[s] for s in part if s in times}) for part in stamps])

    def entries(self, part: File, skips: Skips) -> Iterator[Entries]:
        lines, entries = list[int](), list[Event]()
        for line, row in _rows(part):
            if len(lines) == BATCH_ROWS:
                yield lines, entries
                lines, entries = [], []
            try:
                if len(row) < 4:
                    raise InvalidMessage(f"{len(row)} cells, not 4")
                event = Event(
                    subject=_name(self._entities, row[0], "subject"),
                    relation=_name(self._relations, row[1], "relation"),
                    object=_name(self._entities, row[2], "object"),
                    time=self._dates.get(row[3], row[3]),
                )
                entries.append(event)
                lines.append(line)
            except InvalidMessage as error:
                skips.add_invalid(part.name, line, error, " ".join(row))
        yield lines, entries


def _rows(file: File) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(file.lines(), 1):
        if not line.isspace():
            yield number, list(map(str.strip, line.split("\t" if "\t" in line else None)))


def _names(file: File | None) -> dict[str, str]:
    """Names by id, and by themselves for files that use names. A line of one cell is a count."""
    rows = [row for _, row in _rows(file) if len(row) > 1] if file else []
    name, number = (0, 1) if all(row[1].isdecimal() for row in rows) else (1, 0)
    return {row[key]: row[name].replace("_", " ") for key in (name, number) for row in rows}


def _name(names: dict[str, str], cell: str, field: str) -> str:
    if cell in names:
        return names[cell]
    if names:
        raise InvalidMessage(f"{field}: the id {cell[:60]} has no name", field, cell)
    return cell.replace("_", " ")


def _times(stamps: set[str], start: int, length: int) -> dict[str, int]:
    """The time of each stamp that is a step or an ISO date."""
    step = math.gcd(*(int(stamp) for stamp in stamps if stamp.isdecimal())) or 1
    times = {}
    for stamp in stamps:
        with suppress(ValueError, OverflowError):  # reported when its row is read
            if stamp.isdecimal():
                times[stamp] = parse_time(format_time(start + int(stamp) // step * length))
            else:
                times[stamp] = parse_time(stamp)
    return times


def _splits(parts: list[list[int]]) -> tuple[int, int] | None:
    train, *later = parts
    later = [*filter(None, later[:-1]), later[-1]]
    if not train or not later[-1] or train[-1] > later[0][0] or later[0][0] > later[-1][0]:
        warn("the benchmark's files do not follow each other in time, so its splits are not used")
        return None
    if len(later) == 2:
        return later[0][0], later[1][0]
    return train[-math.ceil(len(train) * CALIBRATION_SHARE)], later[0][0]
