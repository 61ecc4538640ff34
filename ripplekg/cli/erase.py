"""`erase`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ripplekg.cli.options import with_settings
from ripplekg.cli.streams import KAFKA_SETTINGS
from ripplekg.errors import RippleError
from ripplekg.settings import Settings

if TYPE_CHECKING:
    from ripplekg.streams.erase.erase import Survey

_NAMES_SHOWN = 10
_OUT_OF_REACH = [
    "your source files, rule packs and own topics: what is sent again comes back",
    "backups, exports, printed logs, a replay's other files, and copies that consumers hold",
    "other homes: delete their stores, snapshot and models before their workers start",
    "a database of `sync`: its next run deletes the facts, but leaves a node in Neo4j",
    "the models' weights, which were fitted on its facts but hold no name",
    "Kafka's files of the deleted topics, until its brokers remove them, and free disk blocks",
]


@click.command()
@click.argument("entity")
@click.option(
    "--also",
    multiple=True,
    metavar="TEXT",
    help="Another spelling to remove from texts, meta and ids, such as a person's full name.",
)
@click.option("--yes", is_flag=True, help="Do not ask.")
@with_settings("home", *KAFKA_SETTINGS)
def erase(settings: Settings, entity: str, also: tuple[str, ...], yes: bool) -> None:
    """Remove an entity for good from the graph's history, the topics and the models.

    Stop the producers, workers, trainer and `sync` first. If the command is interrupted, run it
    again.
    """
    import asyncio
    from contextlib import nullcontext

    from ripplekg.storage.erasure import Erasure
    from ripplekg.streams.erase import erase as erasing
    from ripplekg.streams.kafka.cluster import Cluster

    def confirm(survey: "Survey") -> None:
        click.echo("\n".join([f"Erasing {entity!r} will:", *(f"  {s}" for s in _steps(survey))]))
        if not yes:
            click.confirm("This cannot be undone. Go on?", abort=True)

    if not all(name.strip() for name in (entity, *also)):
        raise RippleError("a name to erase cannot be blank")
    home, erasure = Path(settings.home), Erasure(entity, also)
    with Cluster(settings).explaining_errors() if settings.broker else nullcontext():
        survey = asyncio.run(erasing.erase(settings, erasure, confirm))
    left = [f"{path}, which mentions it" for path in erasing.files_that_mention(home, erasure)]
    if survey and (names := survey.similar_names):
        shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
        left.append(f"other entities whose names mention it ({len(names):,}): {shown}")
    if survey and not survey.topics:
        left.append("any topic, since this home has never read a log")
    lines = (f"  {one}" for one in [*left, *_OUT_OF_REACH])
    click.echo("\n".join([f"Erased, and {home} is ready for use. This did not reach:", *lines]))


def _steps(survey: "Survey") -> list[str]:
    found = survey.counts
    steps = [
        f"remove {found.facts:,} facts, live or ended, and their {found.events:,} events",
        f"edit {found.other_events:,} other events that mention it, and {survey.models:,} models",
        f"edit or remove {found.other_records:,} feedback messages, update sets and rejections",
    ]
    if survey.topics:
        steps.append(f"delete and write anew {', '.join(survey.topics)}, less input that was read")
    return [*steps, *(f"delete {path}" for path in survey.old_copies)]


COMMANDS = [erase]
