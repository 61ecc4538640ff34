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
# Fixed text at the even places, and names of columns at the odd ones.
_Template = Sequence[str]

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
        self._templates = lru_cache(1000)(self._templates_of)

    def of(self, table: str, row: Row) -> list[Triple]:
        """`table` is `schema.name`. A fact is left out if one of its columns is null or empty."""
        facts = []
        for one, two, three in self._templates(table, tuple(row)):
            subject, relation, object = _filled(one, row), _filled(two, row), _filled(three, row)
            if subject and relation and object:
                facts.append((subject, relation, object))
        return facts

    def ignores(self, table: str) -> bool:
        return self._mapped(table) == []

    def is_only_a_key(self, table: str, row: Row) -> bool:
        """Whether all that the row says about its subjects is null, empty or zero."""
        templates = self._templates(table, tuple(row))
        told = [name for _, *rest in templates for template in rest for name in template[1::2]]
        return bool(told) and not any(row[name] for name in told)

    def _mapped(self, table: str) -> list[Triple] | None:
        return self._mapping.get(table, self._mapping.get(table.rpartition(".")[2]))

    def _templates_of(self, table: str, header: tuple[str, ...]) -> list[list[_Template]]:
        facts = self._mapped(table)
        if facts is not None:
            for name in _COLUMN.findall(" ".join(part for fact in facts for part in fact)):
                if name not in header:
                    raise InvalidMessage(f"the table {table} has no column {name!r}", "table")
            return [[_COLUMN.split(part) for part in fact] for fact in facts]
        try:
            layout = layout_of_facts(f"the table {table}", list(header), self._columns, TRIPLE)
        except RippleError as error:
            raise InvalidMessage(str(error), "table") from None
        if not layout:
            raise InvalidMessage(
                f"the table {table} has no subject, relation and object, but "
                f"{', '.join(header)[:100]}: name them with --columns, or its facts with --mapping",
                "table",
            )
        return [[("", header[layout.fields[name]], "") for name in TRIPLE]]


def _filled(template: _Template, row: Row) -> str:
    text = template[0]
    for place in range(1, len(template), 2):
        value = row[template[place]]
        if type(value) is not str:
            value = "" if value is None else encoder.encode(value).decode()
        if not (value := value.strip()):  # CHAR columns are padded
            return ""
        text += value + template[place + 1]
    return text
