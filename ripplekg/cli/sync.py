"""`sync`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ripplekg.cli.answers import with_database_terms
from ripplekg.cli.options import with_settings
from ripplekg.cli.streams import KAFKA_SETTINGS
from ripplekg.errors import RippleError
from ripplekg.settings import Settings

if TYPE_CHECKING:
    from ripplekg.streams.sinks.sync.target import Address, Target


@click.command()
@click.option(
    "--to",
    "url",
    required=True,
    metavar="URL",
    help="Neo4j, as bolt://HOST:7687, or the URL for SPARQL updates, as http://HOST:7878/update.",
)
@with_database_terms
@click.option("--graph", metavar="IRI", help="A named graph.  [default: the default graph]")
@click.option("--once", is_flag=True, help="Write the home's graph as it is now, and stop.")
@click.option("--resync", is_flag=True, help="Write all again, as to a database that was emptied.")
@with_settings("home", "sync_username", "log_level", *KAFKA_SETTINGS)
def sync(
    settings: Settings,
    url: str,
    base: str,
    neo4j_schema: Path | None,
    graph: str | None,
    once: bool,
    resync: bool,
) -> None:
    """Keep a Neo4j or SPARQL database equal to the graph.

    It can be stopped at any moment, and goes on where it was. The password comes from
    RIPPLEKG_SYNC_PASSWORD.
    """
    import asyncio
    from contextlib import closing

    from ripplekg.progress import say
    from ripplekg.storage.questions.reading import stores_of
    from ripplekg.streams.follower import refuse_half_erased
    from ripplekg.streams.kafka.cluster import Cluster
    from ripplekg.streams.lifecycle import run_until_signal
    from ripplekg.streams.sinks.sync.follow import follow, write_once
    from ripplekg.streams.sinks.sync.journal import open_journal
    from ripplekg.streams.sinks.sync.target import Address
    from ripplekg.streams.sinks.sync.writer import Writer

    home, address = Path(settings.home), Address.of(url, settings)
    needs_kafka = not once or (settings.broker and not stores_of(home))
    cluster = Cluster(settings) if needs_kafka else None
    target = _target(address, base, neo4j_schema, graph)
    with closing(target), open_journal(home, target.identity) as journal:
        refuse_half_erased(home)
        writer = Writer(target, journal)
        if resync:
            journal.doubt_all()
        if cluster is None:
            write_once(home, writer)
        elif once:
            with cluster.explaining_errors():
                asyncio.run(follow(cluster, writer, once=True))
        else:
            say(f"Keeping {address} equal to the graph")
            with cluster.explaining_errors():
                run_until_signal(lambda _: follow(cluster, writer, once=False))
    say(f"Wrote {writer.added:,} adds and {writer.deleted:,} deletes to {address}")


def _target(address: "Address", base: str, schema: Path | None, graph: str | None) -> "Target":
    from ripplekg.storage.questions.export import Iris
    from ripplekg.storage.questions.neo4j_schema import Neo4jSchema
    from ripplekg.streams.sinks.sync.sparql import SparqlTarget

    if schema if address.is_sparql else graph:
        raise RippleError("--neo4j-schema is for Neo4j, and --graph for SPARQL")
    if address.is_sparql:
        return SparqlTarget(address, Iris(base), graph)
    try:
        from ripplekg.streams.sinks.sync.bolt import BoltTarget
    except ImportError:
        raise RippleError("writing to Neo4j needs the `neo4j` extra of RippleKG") from None
    return BoltTarget(address, Neo4jSchema.read(schema))


COMMANDS = [sync]
