"""The SOURCE argument, and the flags that say how to read it."""

import functools
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ripplekg.cli.options import Command, Duration, Time
from ripplekg.errors import RippleError
from ripplekg.settings import Settings, load_settings
from ripplekg.sources.files import Paths
from ripplekg.sources.options import COLUMNS, DATE_FORMATS, ReadOptions
from ripplekg.times import parse_duration

READING_SETTINGS = ("home", "rules", "max_future")

_DATE_FORMATS = f"{', '.join(DATE_FORMATS)}, or a pattern such as %d.%m.%Y"
_PARAMETERS = (
    click.option("--start", type=Time(), metavar="DATE", help="The date of step 0."),
    click.option("--step", type=Duration(), help="The length of a step, as 15m.  [default: 1d]"),
    click.option("--at", type=Time(), help="The time of files that have none, such as a dump."),
    click.option(
        "--columns",
        multiple=True,
        metavar="FIELD=HEADER,...",
        help=f"The columns that hold {', '.join(COLUMNS)}.",
    ),
    click.option(
        "--date-format",
        metavar="FORMAT",
        help=f"How times are written: {_DATE_FORMATS}.",
    ),
    click.option(
        "--mapping",
        type=click.Path(dir_okay=False, path_type=Path),
        help="TOML file with the facts of each table in a Debezium feed.",
    ),
    click.option("--keep-na", is_flag=True, help="NA, NULL and nan are names, not empty cells."),
    click.option("--encoding", default="utf-8", show_default=True, help="Of the text in SOURCE."),
    click.option(
        "--mirror",
        metavar="URL",
        envvar="RIPPLEKG_MIRROR",
        help="Where to download `icews14` and `icews18` from.",
    ),
)


def with_source(command: Command, required: bool = True) -> Command:
    """Give a command SOURCE and the reading flags, and pass it `source` and `read_options`.

    Put it below `with_settings`, whose `max_future`, `rules` and `home` it then uses.
    """

    @functools.wraps(command)
    def run(
        sources: tuple[str, ...],
        start: int | None,
        step: str | None,
        at: int | None,
        keep_na: bool,
        mapping: Path | None,
        columns: tuple[str, ...],
        date_format: str | None,
        encoding: str,
        mirror: str | None,
        **arguments: Any,
    ) -> None:
        settings = arguments.get("settings") or load_settings({})
        options = read_options_of(settings, columns, date_format, encoding, COLUMNS)
        if step and not parse_duration(step):
            raise RippleError(f"--step must be longer than {step}")
        options = replace(
            options,
            start=start,
            step=parse_duration(step) if step else None,
            at=at,
            keep_na=keep_na,
            mapping=_loaded(mapping) if mapping else {},
            mirror=mirror,
            relations=_known_relations(settings),
        )
        source = Paths(sources) if len(sources) > 1 else "".join(sources)
        command(source=source, read_options=options, **arguments)

    decorated: Command = run
    for parameter in reversed(_PARAMETERS):
        decorated = parameter(decorated)
    metavar = "SOURCE..." if required else "[SOURCE]..."
    return click.argument("sources", metavar=metavar, nargs=-1, required=required)(decorated)


def _loaded(mapping: Path) -> dict[str, list[tuple[str, str, str]]]:
    from ripplekg.sources.row_facts import load_mapping

    return load_mapping(mapping)


def _known_relations(settings: Settings) -> list[str]:
    """Those of the rule pack and of the home's model, if the command takes such a setting."""
    from ripplekg.storage.registry import Registry

    taken, registry = click.get_current_context().params, Registry(Path(settings.home))
    relations: list[str] = []
    if "rules" in taken and settings.rules:
        from ripplekg.inference.labels.rules import load_pack
        from ripplekg.inference.models.learned import relations_in

        for rule in load_pack(settings.rules).patterns:
            relations += relations_in(rule)
    if "home" in taken and not taken.get("fresh") and (version := registry.chosen()):
        from ripplekg.inference.models.model import spec_in

        relations += spec_in(registry.verified(version)).relations
    return relations


def read_options_of(
    settings: Settings,
    columns: tuple[str, ...],
    date_format: str | None,
    encoding: str,
    fields: tuple[str, ...],
) -> ReadOptions:
    try:
        "a".encode(encoding)
    except LookupError:
        raise RippleError(f"--encoding cannot be {encoding!r}: try cp1252 or utf-16") from None
    if date_format and date_format not in DATE_FORMATS and "%" not in date_format:
        raise RippleError(f"--date-format cannot be {date_format!r}: use {_DATE_FORMATS}")
    return ReadOptions(None, _mapping(columns, fields), date_format, encoding, settings.max_future)


def _mapping(columns: tuple[str, ...], fields: tuple[str, ...]) -> dict[str, str]:
    mapping = {}
    for pair in (pair for flag in columns for pair in flag.split(",")):
        field, _, header = (part.strip() for part in pair.partition("="))
        if field.lower() not in fields or not header:
            known = ", ".join(fields)
            raise RippleError(f"--columns takes FIELD=HEADER, not {pair!r}; fields are {known}")
        mapping[field.lower()] = header
    for header, count in Counter(map(str.casefold, mapping.values())).items():
        if count > 1:
            raise RippleError(f"--columns gives the column {header!r} to more than one field")
    return mapping
