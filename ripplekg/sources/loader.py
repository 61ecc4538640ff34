"""Gives each file of a source to its reader, and accounts for all that is not read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import compress
from pathlib import Path

from ripplekg.errors import RippleError
from ripplekg.messages import Event, Feedback
from ripplekg.progress import progress_bar, warn
from ripplekg.sources.batches import EncodedEvents, Job, batch_of, job_of
from ripplekg.sources.benchmark import Benchmark, is_benchmark
from ripplekg.sources.delimited import delimited_table
from ripplekg.sources.download import BENCHMARKS, fetch_benchmark
from ripplekg.sources.files import DATA_SUFFIXES, RDF_SUFFIXES, File, UnknownFormat, find_files
from ripplekg.sources.jsonl import Entries, is_json, is_json_dump, json_entries
from ripplekg.sources.options import ReadOptions
from ripplekg.sources.parquet import parquet_table
from ripplekg.sources.rdf import rdf_jobs
from ripplekg.sources.skips import Skips
from ripplekg.sources.spellings import Spellings
from ripplekg.sources.spool import Spool
from ripplekg.sources.tables import table_jobs
from ripplekg.sources.threads import in_order
from ripplekg.times import parse_time


def load(
    source: str, options: ReadOptions, spool: Spool, feedback: list[Feedback] | None
) -> tuple[int, int] | None:
    """Fill the spool, and the list with the feedback among the events. Returns any splits."""
    path, name = source, source.lower()
    if name in BENCHMARKS and not Path(source).exists():
        path = str(fetch_benchmark(name, options.mirror))
        if options.start is None:
            options = replace(options, start=parse_time(BENCHMARKS[name].start))
    return load_files(source, find_files(path, options.encoding), options, spool, feedback)


def load_files(
    source: str,
    files: list[File],
    options: ReadOptions,
    spool: Spool,
    feedback: list[Feedback] | None,
    progress: Callable[[int], None] | None = None,
) -> tuple[int, int] | None:
    """Like `load`, for files that have been found. `source` names them in messages."""
    benchmark = Benchmark(files, options) if is_benchmark(files) else None
    spellings = known = Spellings(options.relations)
    with nullcontext(progress) if progress else progress_bar("Reading") as advance:

        def read() -> _Reading:
            spool.clear()
            reading = _Reading(spool, options, spellings, feedback is not None, advance)
            reading.take(files, benchmark)
            return reading

        reading = read()
        if not benchmark:
            spellings = known.settled(reading.relations, as_cameo=reading.was_typed)
            # Ids follow from the content, so the first reading cannot be mended in place.
            if any(spellings.of(name) != known.of(name) for name in reading.relations):
                reading = read()
        skips, passed_over = reading.skips, reading.passed_over
        if not spool.count and not reading.feedback:
            cause = skips.commonest() or next(iter(passed_over), "it has no rows")
            where = "" if cause.startswith(source) else f" in {source}"
            raise RippleError(f"no events{where}: {cause}")
    for reason in passed_over:
        warn(f"skipped a file: {reason}")
    if feedback is not None:
        feedback += spellings.in_feedback(reading.feedback)
    spellings.report(reading.relations)
    spool.settle(skips)
    skips.report(spool.count)
    return benchmark.splits if benchmark else None


class _Reading:
    """One pass over a source's files."""

    def __init__(
        self,
        spool: Spool,
        options: ReadOptions,
        spellings: Spellings,
        keeps_feedback: bool,
        advance: Callable[[int], None],
    ) -> None:
        self._spool, self._options, self._advance = spool, options, advance
        self._spellings, self._keeps_feedback = spellings, keeps_feedback
        self.skips = Skips()
        self.feedback: list[Feedback] = []
        self.passed_over: list[str] = []
        self.relations: Counter[str] = Counter()
        self.was_typed = False  # whether there is a table of one's own

    def take(self, files: list[File], benchmark: Benchmark | None) -> None:
        for file in benchmark.parts if benchmark else files:
            try:
                if benchmark:
                    jobs, unique = self._jobs(file, benchmark.entries(file, self.skips)), False
                else:
                    jobs, unique = self._open(file, alone=len(files) == 1 or file.is_named)
            except UnknownFormat as error:
                if file.is_named:
                    raise
                self.passed_over.append(str(error))
            else:
                self._run(file, jobs, unique)

    def _open(self, file: File, *, alone: bool) -> tuple[Iterator[Job], bool]:
        """A file's jobs, and whether equal events are repeats."""
        options, skips = self._options, self.skips
        if file.path.is_dir():
            raise UnknownFormat(f"{file.name} is a folder; a glob such as 'data/**' looks inside")
        if file.base.endswith((".xlsx", ".xls", ".ods")):
            raise UnknownFormat(f"{file.name} is a workbook; save its sheet as CSV")
        if file.base.endswith((".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst")):
            raise UnknownFormat(f"{file.name} is packed in a way that is not read; unpack it")
        if file.base.endswith((".nq", ".trig", ".n3", ".rdf", ".owl", ".jsonld")):
            raise UnknownFormat(f"{file.name} is RDF of a kind that is not read; save it as Turtle")
        if not alone and not file.base.endswith(DATA_SUFFIXES):
            raise UnknownFormat(f"{file.name} ends in none of {' '.join(DATA_SUFFIXES)}")
        if file.base.endswith(RDF_SUFFIXES):
            return rdf_jobs(file, options.time_of(file.name), skips), True
        if file.base.endswith(".parquet"):
            table = parquet_table(file, options.columns)
        elif is_json(file):
            at = options.time_of(file.name) if is_json_dump(file) else None
            return self._jobs(file, json_entries(file, options, skips, at), bool(at)), False
        else:
            table = delimited_table(file, options.columns, skips)
        self.was_typed |= not table.layout.format
        return table_jobs(table, options, skips), table.layout.rows_are_unique

    def _jobs(self, file: File, batches: Iterable[Entries], is_dump: bool = False) -> Iterator[Job]:
        for lines, entries in batches:
            events = [entry for entry in entries if isinstance(entry, Event)]
            if len(events) < len(entries):
                for line, entry in zip(lines, entries, strict=True):
                    if isinstance(entry, Feedback):
                        self._keep(file, line, entry)
                lines = list(compress(lines, (isinstance(entry, Event) for entry in entries)))
            yield job_of(lines, events, is_dump)

    def _keep(self, file: File, line: int, feedback: Feedback) -> None:
        if self._keeps_feedback:
            self.feedback.append(feedback)
        else:
            self.skips.add(file.name, line, "with feedback", "feedback, not an event")

    def _run(self, file: File, jobs: Iterable[Job], unique: bool) -> None:
        latest = self._options.latest()

        def finish(job: Job) -> tuple[EncodedEvents | None, Skips]:
            skips = Skips()
            return batch_of(file.name, job(skips), self._spellings.of, latest, skips), skips

        for batch, skips in in_order(finish, jobs):
            self.skips.absorb(skips)
            if batch:
                self._spool.add(file.name, batch, unique=unique)
                self.relations += batch.relations
                self._advance(len(batch.keys))
