"""Which facts a row of a database's table stands for."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from ripplekg.errors import RippleError
from ripplekg.messages import encoder
from ripplekg.sources.layouts import TRIPLE, layout_of_facts
from ripplekg.sources.validation import InvalidMessage

Row = dict[str, Any]
Triple = tuple[str, str, str]

_COLUMN = re.compile(r"\{([^{}]+)\}")
_EXAMPLE = 'people = [["{name}", "works at", "{employer}"]]'


def load_mapping(path: Path) -> dict[str, list[Triple]]:
    """The facts of each table, with `{column}` where a row's value goes."""
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        mapping = msgspec.convert(tables, dict[str, list[Triple]])
    except ValueError as error:
        raise RippleError(f"{path}: {error}. Each line names a table, as in {_EXAMPLE}") from None
    for part in (part for facts in mapping.values() for fact in facts for part in fact):
        if not part.strip() or re.search("[{}]", _COLUMN.sub("", part)):
            raise RippleError(f"{path}: {part!r} is blank or has a stray brace; write {_EXAMPLE}")
    return mapping


class RowFacts:
    """Follows `mapping`. A table that is not in it must have a subject, a relation and an object.

    Those three columns are found as in a CSV file, or named by `columns`.
    """

    def __init__(self, mapping: Mapping[str, list[Triple]], columns: Mapping[str, str]) -> None:
        self._mapping = mapping
        self._columns = {name: columns[name] for name in TRIPLE if name in columns}
        self.table = lru_cache(1000)(self._table)

    def _table(self, schema: str | None, name: str) -> "TableFacts":
        whole = f"{schema}.{name}" if schema else name
        return TableFacts(whole, self._mapping.get(whole, self._mapping.get(name)), self._columns)


class TableFacts:
    """The facts in the rows of one table."""

    def __init__(self, name: str, facts: list[Triple] | None, columns: Mapping[str, str]) -> None:
        self.name, self.is_ignored, self._columns = name, facts == [], columns
        self._templates = [[_COLUMN.split(part) for part in fact] for fact in facts or ()]
        self._edge_columns = lru_cache(100)(self._edge_columns_in)

    def of(self, row: Row) -> list[Triple]:
        """A fact is left out if one of its columns is null or empty."""
        if not self._templates:
            one, two, three = self._edge_columns(tuple(row))
            fact = _text(row[one]), _text(row[two]), _text(row[three])
            return [] if "" in fact else [fact]
        try:
            facts = [
                (_filled(s, row), _filled(r, row), _filled(o, row)) for s, r, o in self._templates
            ]
        except KeyError as error:
            raise InvalidMessage(f"the table {self.name} has no column {error}", "table") from None
        return [fact for fact in facts if "" not in fact]

    def is_only_a_key(self, row: Row, facts: list[Triple]) -> bool:
        """Whether all that a row with these facts says of its subjects is null, empty or zero."""
        if not facts or not self._templates:
            return not facts
        told = [name for _, *rest in self._templates for part in rest for name in part[1::2]]
        return bool(told) and not any(map(row.get, told))

    def _edge_columns_in(self, header: tuple[str, ...]) -> list[str]:
        table = f"the table {self.name}"
        try:
            layout = layout_of_facts(table, list(header), self._columns, TRIPLE)
        except RippleError as error:
            raise InvalidMessage(str(error), "table") from None
        if not layout:
            raise InvalidMessage(
                f"{table} has no subject, relation and object, but {', '.join(header)[:100]}: "
                "name them with --columns, or its facts with --mapping",
                "table",
            )
        return [header[layout.fields[name]] for name in TRIPLE]


def _filled(template: Sequence[str], row: Row) -> str:
    """A template has fixed text at its even places, and names of columns at the odd ones."""
    text = template[0]
    for place in range(1, len(template), 2):
        if not (value := _text(row[template[place]])):
            return ""
        text += value + template[place + 1]
    return text


def _text(value: Any) -> str:
    if type(value) is str:
        return value.strip()  # CHAR columns are padded
    return "" if value is None else encoder.encode(value).decode()
