"""What a user can tell the readers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ripplekg.sources.files import UnknownFormat
from ripplekg.times import format_time, now, parse_duration

FIELDS = ("subject", "relation", "object", "time", "id", "op", "text", "transaction")
COLUMNS = (*FIELDS, "valid_from", "valid_to")
# How R, pandas, SQL and spreadsheets write that a cell has no value.
NO_VALUE = (
    *("NA", "<NA>", "N/A", "n/a", "#N/A", "nan", "NaN", "NaT", "None"),
    *("NULL", "null", "(null)", "<null>", "[NULL]", "\\N"),
)
DATE_FORMATS = ("dmy", "mdy", "years", "unix", "unix-ms", "excel")


@dataclass(frozen=True)
class ReadOptions:
    start: int | None = None  # the time of step 0, in microseconds
    columns: Mapping[str, str] = field(default_factory=dict)  # one of COLUMNS -> its header
    date_format: str | None = None  # one of DATE_FORMATS, or a strptime pattern
    encoding: str = "utf-8"
    max_future: str = "1y"
    mirror: str | None = None  # where to download benchmarks from
    relations: Sequence[str] = ()  # as a model or a rule pack spells them
    at: int | None = None  # the time of files that have none
    step: int | None = None  # the length of a step, if it is not a day
    keep_na: bool = False  # whether NO_VALUE are names
    # The facts of a row in each table of a change feed, with `{column}` for its values.
    mapping: Mapping[str, list[tuple[str, str, str]]] = field(default_factory=dict)

    def latest(self) -> int:
        """The last event time that is accepted."""
        return now() + parse_duration(self.max_future)

    def time_of(self, file: str, advice: str = "") -> str:
        """The time of a file that has none of its own."""
        if self.at is None:
            raise UnknownFormat(
                f"{file} has no times: say when its facts held, as in --at 2024-05-01{advice}"
            )
        return format_time(self.at)


DEFAULT_OPTIONS = ReadOptions()
