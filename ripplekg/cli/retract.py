"""`retract`."""

from typing import TYPE_CHECKING

import click

from ripplekg.cli.options import Time, with_settings
from ripplekg.cli.source_options import READING_SETTINGS, with_source
from ripplekg.cli.streams import KAFKA_SETTINGS
from ripplekg.errors import RippleError
from ripplekg.settings import Settings
from ripplekg.times import FOREVER, parse_time

if TYPE_CHECKING:
    from ripplekg.sources.options import ReadOptions


@click.command()
@with_settings(*KAFKA_SETTINGS, *READING_SETTINGS)
@with_source
@click.option("--since", type=Time(), help="Spare events before this time.")
@click.option("--until", type=Time(), help="Spare events at or after this time.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def retract(
    settings: Settings,
    source: str,
    read_options: "ReadOptions",
    since: int | None,
    until: int | None,
    yes: bool,
) -> None:
    """Withdraw the events in SOURCE from the graph, the labels and later training.

    Read SOURCE with the flags that it was produced with, so that its events get the same ids.
    An event that is produced again afterwards comes back.
    """
    import asyncio

    from ripplekg.sources.read import iter_events
    from ripplekg.streams.kafka import retract as retracting
    from ripplekg.streams.kafka.cluster import Cluster

    def confirm(count: int) -> bool:
        return yes or click.confirm(f"Retract {count:,} events?", abort=True)

    cluster = Cluster(settings)
    start, end = -FOREVER if since is None else since, FOREVER if until is None else until
    ids = {
        event.id
        for events in iter_events(source, read_options)
        for event in events
        if start <= parse_time(event.time) < end
    }
    with cluster.explaining_errors():
        count = asyncio.run(retracting.retract(cluster, ids, confirm))
    if not count:
        raise RippleError(f"none of the {len(ids):,} events is in the graph of {settings.broker}")
    click.echo(f"Retracted {count:,} of the {len(ids):,} events; the others were not in the graph.")


COMMANDS = [retract]
