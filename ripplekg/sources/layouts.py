"""Which column holds what, in the published formats and in a table of one's own."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ripplekg.errors import RippleError
from ripplekg.sources import formats
from ripplekg.sources.dates import NUMBER, looks_like_time
from ripplekg.sources.formats import ACLED, GDELT, ICEWS, POLECAT, UCDP_GED, Format
from ripplekg.sources.options import FIELDS

TRIPLE, REQUIRED = FIELDS[:3], FIELDS[:4]

_OTHER_NAMES = {
    "subject": ("head", "source", "src"),
    "relation": ("predicate", "relation_type", "rel"),
    "object": ("tail", "target", "destination", "dst"),
    "time": ("date", "timestamp", "timestamps", "ts", "datetime", "event_date"),
    "op": ("operation",),
    "transaction": ("txid", "commit"),
    "start": ("start_date", "start_time", "start_year", "from", "since", "valid_from", "begin"),
    "end": ("end_date", "end_time", "end_year", "to", "until", "valid_to", "valid_until"),
}


@dataclass(frozen=True)
class Layout:
    fields: dict[str, int]
    widths: range  # how many cells a row may have
    meta: dict[str, int] = field(default_factory=dict)
    format: Format | None = None

    @property
    def width(self) -> int:
        return self.widths[-1]

    @property
    def places(self) -> set[int]:
        return {*self.fields.values(), *self.meta.values()}

    @property
    def blanks(self) -> tuple[str, ...]:
        return self.format.blanks if self.format else ("",)

    @property
    def is_dump(self) -> bool:
        """Whether the rows are a graph's facts, rather than its changes."""
        return not self.fields.keys() & {"time", "op"}

    @property
    def rows_are_unique(self) -> bool:
        """Whether rows have the publisher's id, so that a repeated one is no new event."""
        return bool(
            self.format and self.meta.keys() & {"event_id", "globaleventid", "event_id_cnty"}
        )


_QUADRUPLES = Layout({name: place for place, name in enumerate(REQUIRED)}, range(4, 5))
TRIPLES = Layout({name: place for place, name in enumerate(TRIPLE)}, range(3, 4))


def _key_of(header: str) -> str:
    return re.sub(r"[\W_]+", "_", header.casefold()).strip("_")


def layout_of_events(file: str, header: list[str], columns: Mapping[str, str]) -> Layout | None:
    """The layout that a row names, if it is the header of events or of a dump."""
    keys = [_key_of(cell) for cell in header]
    chosen = {name: _key_of(text) for name, text in columns.items()}
    if not set(chosen.values()) <= set(keys):
        # The columns that are named for a table of changes need not be in the dump beside it.
        own = {name: key for name, key in chosen.items() if key in keys}
        if any(name in TRIPLE for name in chosen.keys() - own.keys()):
            return None
        layout = layout_of_events(file, header, own)
        return layout if layout and layout.is_dump else None
    for known in (ICEWS, GDELT, POLECAT):
        headers = zip(REQUIRED, map(str.split, known.headers), strict=True)
        found = {name: key for name, names in headers for key in reversed(names) if key in keys}
        if len(found) == len(REQUIRED) and chosen.get("relation") in (None, found["relation"]):
            return _layout(file, keys, found | chosen, known, REQUIRED)
    if "valid_from" in chosen:
        chosen["time"] = chosen.pop("valid_from")
    found = _found(file, keys, chosen, FIELDS, TRIPLE)
    for known in () if "time" in found else (ACLED, UCDP_GED):
        if set(known.headers) <= set(keys):
            usual = dict(zip(REQUIRED, known.headers, strict=True))
            found = _found(file, keys, usual | chosen, FIELDS, REQUIRED)
            return _layout(file, keys, found, None if "relation" in chosen else known, REQUIRED)
    return _own_layout(file, keys, found, chosen) if found else None


def _own_layout(
    file: str, keys: list[str], found: dict[str, str], chosen: dict[str, str]
) -> Layout:
    """Of a table of events, of changes, of facts with intervals, or of a dump."""
    also_meta = {"transaction"}
    if "time" in found and "op" not in found:
        if "valid_to" not in chosen and "valid_to" in set(keys) - set(found.values()):
            found["valid_to"] = "valid_to"
            also_meta.add("valid_to")  # ids hash `meta`, and these rows' ids must stay as they are
    elif "time" not in found:
        taken = {name: key for name, key in found.items() if name != "valid_to"}
        interval = _found(file, keys, taken, ("start", "end"), ())
        if "start" in interval:
            found["time"] = interval["start"]
        if "end" in interval and "op" not in found:
            found.setdefault("valid_to", interval["end"])
    if found.keys() >= {"op", "valid_to"}:
        raise RippleError(f"{file} ends its facts by the column {found['op']}: leave out valid_to")
    if not found.keys() & {"time", "op"}:
        found.pop("transaction", None)
    return _layout(file, keys, found, None, REQUIRED if "time" in found else TRIPLE, also_meta)


def layout_of_facts(
    file: str, header: list[str], columns: Mapping[str, str], fields: tuple[str, ...]
) -> Layout | None:
    """The layout that a row names, if it is a header with all of `fields`."""
    keys = [_key_of(cell) for cell in header]
    chosen = {name: _key_of(text) for name, text in columns.items()}
    found = set(chosen.values()) <= set(keys) and _found(file, keys, chosen, fields, fields)
    return _layout(file, keys, found, None, fields) if found else None


def _found(
    file: str,
    keys: list[str],
    chosen: dict[str, str],
    fields: tuple[str, ...],
    required: tuple[str, ...],
) -> dict[str, str]:
    """The header of each field that is there, or nothing if a required one is not."""
    free = [key for key in dict.fromkeys(keys) if key not in chosen.values()]
    matches = {
        name: [name] if name in free else [key for key in _OTHER_NAMES.get(name, ()) if key in free]
        for name in fields
    } | {name: [key] for name, key in chosen.items()}
    if not all(matches[name] for name in required):
        return {}
    for name, rivals in matches.items():
        if len(rivals) > 1 and name != "transaction":  # there the first name is the plainer
            raise RippleError(
                f"in {file} the {name} may be {' or '.join(rivals)}: "
                f"choose, as in --columns {name}={rivals[0]}"
            )
    return {name: keys[0] for name, keys in matches.items() if keys}


def _layout(
    file: str,
    keys: list[str],
    found: dict[str, str],
    known: Format | None,
    required: tuple[str, ...],
    also_meta: Collection[str] = ("transaction",),
) -> Layout:
    for key in found.values():
        if keys.count(key) > 1:
            raise RippleError(f"{file} has more than one column named {key!r}")
    fields = {name: keys.index(key) for name, key in found.items()}
    meta: dict[str, int] = {}
    for place, key in enumerate(keys):
        if all(name in also_meta for name in fields if fields[name] == place):
            meta[key if key and key not in meta else f"column_{place + 1}"] = place
    # People leave off empty cells at the end of a row; publishers do not.
    named = [place for place, key in enumerate(keys) if key]
    least = 1 + max(named if known else [fields[name] for name in required if name != "end"])
    return Layout(fields, range(least, len(keys) + 1), meta, known)


def layout_of_data(row: list[str], *, may_have_header: bool) -> Layout | None:
    """The layout of a file with no header, from its first row."""
    if len(row) >= 57 and NUMBER.fullmatch(row[0]) and looks_like_time(row[1]):
        if len(row) >= 61:
            return Layout(formats.GDELT_FIELDS, range(61, 62), formats.GDELT_2_META, GDELT)
        return Layout(formats.GDELT_FIELDS, range(57, 59), formats.GDELT_1_META, GDELT)
    is_quadruple = len(row) >= 4 and not any(row[4:]) and looks_like_time(row[3])
    # Bare numbers, and the columns below a header that is not understood, may be in any order.
    in_any_order = may_have_header or all(map(NUMBER.fullmatch, row[:3]))
    return _QUADRUPLES if is_quadruple and not in_any_order else None
