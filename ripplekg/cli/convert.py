"""`ripplekg convert`."""

import sys

import click

from ripplekg.cli.options import with_settings
from ripplekg.cli.source_options import READING_SETTINGS, with_source
from ripplekg.settings import Settings
from ripplekg.sources.options import ReadOptions


@click.command()
@with_settings(*READING_SETTINGS)
@with_source
def convert(source: str, read_options: ReadOptions, settings: Settings) -> None:
    """Write files, folders or globs as event JSON Lines, sorted by time."""
    from ripplekg.sources.read import iter_json_lines

    sys.stdout.buffer.writelines(iter_json_lines(source, read_options))
    sys.stdout.buffer.flush()


COMMANDS = [convert]
