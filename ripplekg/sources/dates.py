"""Times as tables spell them. What one value leaves open, the whole column settles."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from ripplekg.errors import RippleError
from ripplekg.sources.columns import NULL, Numbers, mapped, mask_of
from ripplekg.sources.options import ReadOptions
from ripplekg.times import DAY, SECOND, format_time, parse_time

NUMBER = re.compile(r"-?\d+(\.\d+)?")

_TWO_DIGITS = r"(0[1-9]|[1-9]\d)"
_ISO = rf"^\d{{4}}-{_TWO_DIGITS}-{_TWO_DIGITS}([T ]\d\d:\d\d(:[\d.]+)?(Z|[+-][\d:]+)?)?$"
_COMPACT = re.compile(r"[12]\d{7}(\d{6})?")
_DAY_AND_CLOCK = re.compile(r"(.*?)(?:[ T,]+(\d\d?:\d\d.*))?", re.DOTALL)
_YEAR_LAST = re.compile(r"(?P<a>\d\d?)[-/. ]+(?P<b>\d\d?)[-/. ]+(?P<year>\d{4}|\d\d)\b")
# Wikidata signs its years, writes 00 for what is not known, and may add the precision.
_WIKIDATA = re.compile(r"\+?0*(\d{4})-(\d\d)-(\d\d)([T ][\d:.]+Z?)?(?:/\d\d?)?")
_BEFORE_THE_ERA = re.compile(
    r"^[-\u2212]\d+[-/. ]+\w+[-/. ]"  # -0044-03-15
    r"|^[^:]*[/., ][-\u2212]\d+(?:$|[ T]\d\d?:)"  # 15 Mar -44
    r"|(?<![a-z])B\.? ?C\.?(E\.?)?\b",
    re.IGNORECASE,
)
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_CLOCKS = tuple(
    clock + zone
    for zone in ("", "%z")
    for clock in ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S%p", "%I:%M%p")
)
# The origin and the unit of each way to count time.
_COUNTS = {"unix": (0, SECOND), "unix-ms": (0, 1000), "excel": (parse_time("1899-12-30"), DAY)}
# Ranges in which a whole column can hardly mean anything else.
_RANGES = {"years": (1000, 2100), "unix": (1e8, 5e9), "unix-ms": (1e11, 5e12)}


def looks_like_time(text: str) -> bool:
    patterns = (NUMBER.fullmatch, _YEAR_LAST.match, _WIKIDATA.fullmatch)
    try:
        return any(matches(text) for matches in patterns) or bool(_spelled(text, _DAYS))
    except ValueError:
        return False


def why_unread(text: str) -> str:
    if _BEFORE_THE_ERA.search(text):
        return f"{text[:60]!r} is before the common era, and times start with the year 1"
    return f"{text[:60]!r} is no date; --date-format names other spellings"


class TimeColumn:
    """Brings one file's times to ISO. `column` reads them all anew, with their lines."""

    def __init__(
        self,
        file: str,
        options: ReadOptions,
        column: Callable[[], Iterable[tuple[Numbers, pa.Array]]],
    ) -> None:
        self._file, self._column = file, column
        self._format, self._start = options.date_format or "", options.start
        self._step = options.step

    def isos(self, texts: pa.Array) -> pa.Array:
        """Null where a text is no time."""
        if "%" in self._format:
            return mapped(texts, self.iso)
        # Longer than a compact date, and shorter than one with a clock time.
        is_count = pc.match_substring_regex(texts, r"^\d{9,13}$")
        if is_count.true_count and self._unit in ("unix", "unix-ms"):
            counts = pc.if_else(is_count, texts, NULL).cast(pa.int64())
            unit = pa.timestamp("s" if self._unit == "unix" else "ms")
            texts = pc.coalesce(counts.cast(unit).cast(pa.string()), texts)
        is_iso = pc.match_substring_regex(texts, _ISO)
        return pc.if_else(is_iso, texts, mapped(pc.if_else(is_iso, NULL, texts), self.iso))

    def iso(self, text: str) -> str | None:
        try:
            if "%" in self._format:
                return datetime.strptime(text, self._format).isoformat()
            if NUMBER.fullmatch(text):
                return self._counted(text.removesuffix(".0"))
            if _BEFORE_THE_ERA.search(text):
                return None
            if parts := _WIKIDATA.fullmatch(text):
                year, month, day, clock = parts.groups("")
                text = f"{year}-{max(month, '01')}-{max(day, '01')}{clock}"
            if not (numbers := _YEAR_LAST.match(text)):
                return _spelled(text, _DAYS)
            plain = int(numbers[1]) == int(numbers[2]) and len(numbers[3]) == 4
            return _spelled(text, _ORDERS["dmy" if plain else self._order])
        except (ValueError, OverflowError, re.error):
            return None

    def _counted(self, text: str) -> str:
        if self._format not in _COUNTS and not self._step and _COMPACT.fullmatch(text):
            return format_time(parse_time(f"{text[:8]}T{text[8:] or '00'}"))
        if self._unit == "years":
            return f"{int(text):04}-01-01"
        if self._unit is None:
            raise ValueError(text)
        origin, unit = _COUNTS.get(self._unit, (self._start or 0, self._step or DAY))
        # Fractions of days stand for whole seconds, which a float misses by a little.
        grain = SECOND if unit > SECOND else 1
        return format_time(origin + round(float(text) * unit / grain) * grain)

    @cached_property
    def _unit(self) -> str | None:
        """What plain numbers count, or None if they are strays among dates."""
        if self._format in _COUNTS or self._format == "years":
            return self._format
        if self._step:
            return "steps"
        low, high, lead, example = float("inf"), float("-inf"), 0, ""
        for lines, texts in self._column():
            is_number = mask_of(pc.match_substring_regex(texts, f"^{NUMBER.pattern}$"))
            is_number &= ~mask_of(pc.match_substring_regex(texts, rf"^{_COMPACT.pattern}(\.0)?$"))
            numbers = texts.filter(is_number).cast(pa.float64()).to_numpy()
            low, high = numbers.min(initial=low), numbers.max(initial=high)
            lead += 2 * len(numbers) - pc.count(texts).as_py()
            if len(numbers) and not example:
                first = is_number.argmax()
                example = f"line {lines[first]} has {texts[first].as_py()!r}"
        if lead <= 0:
            return None
        for unit, (least, most) in _RANGES.items():
            if least <= low and high <= most and (self._start is None or unit != "years"):
                return unit
        if self._start is not None:
            return "steps"
        raise RippleError(
            f"the times in {self._file} are plain numbers ({example}): say what they count with "
            "--date-format excel, years, unix or unix-ms, or with --start DATE for days since then "
            "(and --step for steps of another length)"
        )

    @cached_property
    def _order(self) -> str:
        """Whether the day or the month comes first."""
        if self._format in _ORDERS:
            return self._format
        seen: dict[str, str] = {}
        for lines, texts in self._column():
            days = pc.extract_regex(texts, f"^(?P<day>{_YEAR_LAST.pattern})").flatten()[0]
            for day in days.unique().drop_null().to_pylist():
                if (order := _order_of(day)) not in seen:
                    row = days.index(day).as_py()
                    seen[order] = f"line {lines[row]} has {texts[row].as_py()!r}"
        proven = [order for order in _ORDERS if order in seen]
        if len(proven) == 1:
            return proven[0]
        examples = ", ".join(seen[order] for order in proven or seen)
        raise RippleError(
            f"the order of day and month in {self._file} is ambiguous ({examples}): "
            "give --date-format dmy or --date-format mdy"
        )


def _order_of(day: str) -> str:
    first, second, year = re.findall(r"\d+", day)
    if int(first) <= 12 < int(second) <= 31:
        return "mdy"
    # 19/10/14 proves nothing: it may start with the year.
    return "dmy" if int(second) <= 12 < int(first) <= 31 and len(year) == 4 else "open"


def _spelled(text: str, days: tuple[str, ...]) -> str:
    with suppress(ValueError):
        parse_time(text)
        return text
    parts = _DAY_AND_CLOCK.fullmatch(text)
    assert parts  # the pattern takes any text
    day = _parsed(re.sub(r"(?:(?<=\d)(?:st|nd|rd|th))?[-/., ]+", " ", parts[1]).strip(), days)
    clock = re.sub("(UTC|GMT)$", "Z", (parts[2] or "0:00").upper().replace(" ", ""))
    return datetime.combine(day, _parsed(clock, _CLOCKS).timetz()).isoformat()


@lru_cache(maxsize=4096)
def _parsed(text: str, patterns: tuple[str, ...]) -> datetime:
    for pattern in patterns:
        with suppress(ValueError):
            return datetime.strptime(text, pattern)
    raise ValueError(text)
