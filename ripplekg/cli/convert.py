"""`ripplekg convert` and `ripplekg diff`."""

import sys

import click

from ripplekg.cli.options import with_settings
from ripplekg.cli.source_options import READING_SETTINGS, with_source
from ripplekg.errors import RippleError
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


@click.command()
@with_settings(*READING_SETTINGS)
@with_source
def diff(source: str, read_options: ReadOptions, settings: Settings) -> None:
    """Write dated dumps of a graph as a history, in event JSON Lines.

    Each file has its date in its name, as graph-2024-05-01.csv has. The first is the starting
    graph, and what differs from one to the next is one transaction.
    """
    from ripplekg.sources.dated_dumps import history_of_dumps

    if read_options.at is not None:
        raise RippleError("a dump's time is the date in its name: leave out --at")
    sys.stdout.buffer.writelines(history_of_dumps(source, read_options))
    sys.stdout.buffer.flush()


COMMANDS = [convert, diff]
