"""`snapshot`."""

from functools import partial
from pathlib import Path

import click

from ripplekg.cli.options import with_settings
from ripplekg.settings import Settings


@click.command()
@with_settings("home")
def snapshot(settings: Settings) -> None:
    """Save the graph as Parquet, so that a new worker reads only the log's tail.

    It may run beside the workers, and replaces HOME/snapshot.
    """
    from ripplekg.storage.questions.reading import read
    from ripplekg.storage.snapshot import publish_snapshot, write_snapshot

    home = Path(settings.home)
    position = publish_snapshot(read(home, partial(write_snapshot, home=home)), home).position
    click.echo(
        f"{home / 'snapshot'} holds the graph up to seq {position.seq:,}, before offset"
        f" {position.offset:,} of the log"
    )


COMMANDS = [snapshot]
