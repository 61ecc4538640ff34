"""Command-line flags made from the settings, so that each is declared once."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import inspect

from ripplekg.errors import RippleError
from ripplekg.settings import Settings, load_settings
from ripplekg.times import parse_duration, parse_time

Command = Callable[..., None]

FOLDER = click.Path(file_okay=False, path_type=Path)

_FIELDS = {field.name: field for field in msgspec.structs.fields(Settings)}


class Time(click.ParamType):
    """An ISO date or time, as microseconds."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return parse_time(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Duration(click.ParamType):
    """A duration such as 7d, checked and left as text."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return str(value)


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command `--config` and a flag for each named setting, and pass it `settings`.

    A command with the setting `log_level` writes a log instead of plain remarks.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, **arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in names}
            settings = load_settings(flags, config)
            with _logged(settings.log_level) if "log_level" in names else nullcontext():
                command(settings=settings, **arguments)

        decorated: Command = click.option(
            "--config",
            type=click.Path(path_type=Path),
            envvar="RIPPLEKG_CONFIG",
            help="TOML file of settings.",
        )(run)
        for name in reversed(names):
            decorated = _flag(name)(decorated)
        return decorated

    return decorate


@contextmanager
def _logged(level: str) -> Iterator[None]:
    from ripplekg.progress import logger, logging_at

    with logging_at(level):
        try:
            yield
        except (RippleError, OSError) as error:
            logger.error(f"Error: {error}", extra={"is_remark": True})
            raise click.exceptions.Exit(1) from None


def _flag(name: str) -> Callable[[Command], Command]:
    field = _FIELDS[name]
    described = inspect.type_info(field.type)
    assert isinstance(described, inspect.Metadata) and described.extra_json_schema
    text, kind = described.extra_json_schema["description"], described.type
    flag = name.replace("_", "-")
    if field.default not in (None, msgspec.NODEFAULT):
        text += f"  [default: {field.default}]"
    if isinstance(kind, inspect.BoolType):
        return click.option(f"--{flag}/--no-{flag}", default=None, help=text)
    if isinstance(kind, inspect.LiteralType):
        return click.option(f"--{flag}", type=click.Choice(kind.values), help=text)
    is_number = isinstance(kind, inspect.IntType | inspect.FloatType)
    return click.option(
        f"--{flag}",
        metavar="NUMBER" if is_number else "TEXT",
        multiple=isinstance(kind, inspect.DictType),
        help=text,
    )
