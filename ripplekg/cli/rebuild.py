"""`rebuild`."""

import click

from ripplekg.cli.options import with_settings
from ripplekg.cli.streams import KAFKA_SETTINGS
from ripplekg.settings import Settings


@click.command()
@with_settings("home", *KAFKA_SETTINGS)
def rebuild(settings: Settings) -> None:
    """Write a new log from the home's stores, after Kafka has lost the old one.

    Stop the workers and the trainer first. The log must be empty. If the command is interrupted,
    run it again.
    """
    import asyncio

    from ripplekg.streams import rebuild as rebuilding
    from ripplekg.streams.kafka.cluster import Cluster

    cluster = Cluster(settings)
    with cluster.explaining_errors():
        done = asyncio.run(rebuilding.rebuild(cluster))
    click.echo(
        f"{done.log} holds the graph up to seq {done.seq:,}, and {settings.home} is ready to serve."
        f" The old stores are in {done.set_aside}."
    )


COMMANDS = [rebuild]
