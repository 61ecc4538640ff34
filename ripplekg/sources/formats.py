"""The published formats of event data: ICEWS, GDELT, POLECAT, ACLED and UCDP GED."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ripplekg.sources import cameo
from ripplekg.sources.columns import Columns, mapped

_BLANKS = ("", "NA", "NULL", "None")
_VIOLENCE = {1.0: "State-based conflict", 2.0: "Non-state conflict", 3.0: "One-sided violence"}


@dataclass(frozen=True)
class Format:
    """A format whose columns and relations have fixed names."""

    headers: tuple[str, str, str, str]  # those that subject, relation, object and time may have
    blanks: tuple[str, ...]
    # Rewrites the fields and the meta in place. If it repeats rows, it returns the row of each.
    interpret: Callable[[Columns, Columns], pa.Array | None]
    relations: str = "CAMEO code"  # what a relation must be


def _name_cameo_events(fields: Columns, meta: Columns) -> None:
    written = fields["relation"]
    names = [mapped(written, cameo.by_name)]
    if names[0].null_count:
        names += (
            mapped(codes, cameo.by_code) for codes in (written, meta.get("cameo_code")) if codes
        )
        # What is longer than a code is a name that the publisher has added.
        names.append(mapped(written, lambda name: name if len(name) > 6 else None))
    fields["relation"] = pc.coalesce(*names)
    meta["cameo_code"] = mapped(fields["relation"], cameo.CODES.get)


def _pair_actors(fields: Columns, meta: Columns) -> pa.Array:
    """Make one event of each pair of a row's actors and recipients."""
    subjects, objects = (_listed(fields[side]) for side in ("subject", "object"))
    by_subject = pc.list_parent_indices(subjects)
    objects = objects.take(by_subject)
    by_object = pc.list_parent_indices(objects)
    repeats = by_subject.take(by_object)
    for columns in (fields, meta):
        columns.update({name: column.take(repeats) for name, column in columns.items()})
    fields["subject"] = subjects.flatten().take(by_object)
    fields["object"] = objects.flatten()
    fields["relation"] = pc.utf8_upper(fields["relation"])
    return repeats


def _name_violence(fields: Columns, _: Columns) -> None:
    fields["relation"] = mapped(fields["relation"], _violence_of)


def _violence_of(cell: str) -> str | None:
    try:
        return _VIOLENCE.get(float(cell))
    except ValueError:
        return next((name for name in _VIOLENCE.values() if name.lower() == cell.lower()), None)


def _listed(cells: pa.Array) -> pa.Array:
    coded = cells.fill_null("").dictionary_encode()
    lists = pa.array(map(_actors, coded.dictionary.to_pylist()), pa.list_(pa.string()))
    return lists.take(coded.indices)


def _actors(cell: str) -> list[str | None]:
    names = dict.fromkeys(map(str.strip, cell.split(";")))
    return [name for name in names if name not in _BLANKS] or [None]


ICEWS = Format(
    ("source_name", "event_text cameo_code", "target_name", "event_date"),
    _BLANKS,
    _name_cameo_events,
)
GDELT = Format(("actor1name", "eventcode", "actor2name", "sqldate day"), ("",), _name_cameo_events)
POLECAT = Format(
    ("actor_name", "event_type", "recipient_name", "event_date"), _BLANKS, _pair_actors
)
ACLED = Format(("actor1", "event_type", "actor2", "event_date"), ("",), lambda *_: None)
UCDP_GED = Format(
    ("side_a", "type_of_violence", "side_b", "date_start"), ("",), _name_violence, "1, 2 or 3"
)

# GDELT's exports have no header. These are the places of the columns that are read.
GDELT_FIELDS = {"subject": 6, "relation": 26, "object": 16, "time": 1}
_GDELT_META = {
    "event_id": 0,
    "actor1_code": 5,
    "actor2_code": 15,
    "goldstein_scale": 30,
    "mentions": 31,
    "tone": 34,
}
GDELT_1_META = _GDELT_META | {
    "place": 50,
    "latitude": 53,
    "longitude": 54,
    "date_added": 56,
    "source_url": 57,
}
GDELT_2_META = _GDELT_META | {
    "place": 52,
    "latitude": 56,
    "longitude": 57,
    "date_added": 59,
    "source_url": 60,
}
