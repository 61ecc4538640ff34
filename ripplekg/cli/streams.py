"""The commands that talk to Kafka."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ripplekg.cli.options import FOLDER, Time, with_settings
from ripplekg.cli.source_options import READING_SETTINGS, with_source
from ripplekg.settings import Settings

if TYPE_CHECKING:
    from ripplekg.sources.options import ReadOptions

KAFKA_SETTINGS = (
    *("broker", "topic_prefix", "partitions", "replication"),
    *("tls", "tls_ca", "tls_cert", "tls_key", "sasl_mechanism", "sasl_username"),
    "plaintext_password",
)
WORKER_SETTINGS = (
    *("home", "provider", "batch_size", "max_future", "session_timeout", "http_host", "http_port"),
    *("keep_sets", "stale_after", "log_level", *KAFKA_SETTINGS),
)
_PACK_SETTINGS = (
    *("rules", "scorer", "hops", "max_candidates", "lifetimes"),
    *("alpha", "delta", "sure_precision"),
)

_POSITIVE = click.FloatRange(min=0, min_open=True)


@click.command()
@with_settings("home")
@click.option("--port", type=click.IntRange(0, 65535), default=9092, show_default=True)
@click.option("--data-dir", type=FOLDER, help="Folder for the topics.  [default: HOME/kafka]")
@click.option("--temporary", is_flag=True, help="Throw the topics away when the broker stops.")
def broker(settings: Settings, port: int, data_dir: Path | None, temporary: bool) -> None:
    """Run a local Apache Kafka on loopback, until Ctrl-C. It keeps its topics."""
    from contextlib import suppress

    from ripplekg.streams.kafka.broker import DURABLE, running_broker

    if temporary and data_dir:
        raise click.UsageError("--temporary keeps nothing, so it takes no --data-dir")
    if not temporary:
        data_dir = data_dir or Path(settings.home) / "kafka"
    properties = None if temporary else DURABLE
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running_broker(port, data_dir, properties) as kafka:
        click.echo(f"Kafka is listening on {kafka.address}")
        fate = f"are kept in {data_dir.resolve()}" if data_dir else "vanish when it stops"
        click.echo(f"Its topics {fate}", err=True)
        kafka.process.wait()
        raise kafka.failure()


@click.command()
@with_settings(*WORKER_SETTINGS, *_PACK_SETTINGS)
@click.option(
    "--skip-expired", is_flag=True, help="Go on although Kafka has deleted input that was not read."
)
def worker(settings: Settings, skip_expired: bool) -> None:
    """Turn the events on Kafka into update sets.

    With --rules PACK --scorer rules it needs no trainer, and serves the pack itself. The other
    flags of a model count only then.
    """
    from ripplekg.streams.worker.worker import run_worker

    run_worker(settings, skip_expired)


@click.command()
@with_settings(*KAFKA_SETTINGS, *READING_SETTINGS)
@with_source
@click.option("--feedback", metavar="FILE", help="Send each feedback directly after its event.")
@click.option("--backfill", is_flag=True, help="History: it enters the graph, and gets no sets.")
@click.option("--since", type=Time(), help="Leave out events before this time.")
@click.option("--until", type=Time(), help="Leave out events at or after this time.")
@click.option("--rate", type=_POSITIVE, help="Events a second.  [default: as fast as possible]")
@click.option(
    "--per-record",
    type=click.IntRange(1, 10_000),
    default=500,
    show_default=True,
    help="Most messages in one Kafka record.",
)
@click.option(
    "--spread",
    is_flag=True,
    help="Use all partitions, and so all workers. Only each transaction keeps its order.",
)
def produce(
    settings: Settings,
    source: str,
    read_options: "ReadOptions",
    feedback: str | None,
    backfill: bool,
    since: int | None,
    until: int | None,
    rate: float | None,
    per_record: int,
    spread: bool,
) -> None:
    """Send the events and feedback in SOURCE to Kafka, in time order."""
    import asyncio
    from itertools import chain

    from ripplekg.messages import Feedback
    from ripplekg.progress import progress_bar, say, warn
    from ripplekg.sources.read import iter_events, read_feedback
    from ripplekg.streams.kafka import produce as producing
    from ripplekg.streams.kafka.cluster import Cluster

    cluster = Cluster(settings)
    labels: list[Feedback] = []
    batches = iter_events(source, read_options, labels)
    first = next(batches, [])  # reads and checks the whole source, and fills `labels`
    if feedback:
        relations = dict.fromkeys(event.relation for event in first)
        labels += read_feedback(feedback, [*read_options.relations, *relations])
    entries = producing.selected(chain([first], batches), labels, since, until)
    delivery = producing.Delivery(backfill, per_record, rate, spread)
    with progress_bar("Sending") as advance:
        events, feedbacks = asyncio.run(producing.produce(cluster, entries, delivery, advance))
    say(f"Sent {events:,} events and {feedbacks:,} feedback messages to {cluster.topic('events')}")
    if first and not events:
        warn(f"--since and --until left out every event; the first is of {first[0].time}")


@click.command()
@with_settings(*KAFKA_SETTINGS)
@click.option(
    "--topic",
    type=click.Choice(["updates", "changes", "rejected", "events", "feedback", "log"]),
    default="updates",
    show_default=True,
)
@click.option("--count", type=click.IntRange(min=1), help="Stop after so many records.")
@click.option(
    "--idle-timeout", type=_POSITIVE, metavar="SECONDS", help="Stop after so long without a record."
)
@click.option("--from-start/--from-now", default=True, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="JSON Lines, also on a terminal.")
def consume(
    settings: Settings,
    topic: str,
    count: int | None,
    idle_timeout: float | None,
    from_start: bool,
    as_json: bool,
) -> None:
    """Print a topic: readably on a terminal, else as JSON Lines. Repeated sets are dropped."""
    import asyncio
    from contextlib import suppress

    from ripplekg.streams.kafka.cluster import Cluster
    from ripplekg.streams.sinks import consume as consuming

    cluster = Cluster(settings)
    readable = topic == "updates" and sys.stdout.isatty() and not as_json
    write = _write_readably if readable else _write_lines
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), cluster.explaining_errors():
        asyncio.run(consuming.consume(cluster, topic, write, count, idle_timeout, from_start))


def _write_lines(values: list[bytes]) -> None:
    # JSON has line breaks only between its tokens, where other producers may have put them.
    click.echo(b"".join(b" ".join(value.splitlines()) + b"\n" for value in values), nl=False)


def _write_readably(values: list[bytes]) -> None:
    import msgspec

    from ripplekg.messages import UpdateSet
    from ripplekg.storage.questions.display import describe

    for value in values:
        click.echo(describe(msgspec.json.decode(value, type=UpdateSet)))


COMMANDS = [broker, worker, produce, consume]
