"""`bench`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ripplekg.cli.options import FOLDER, with_settings
from ripplekg.cli.source_options import with_source
from ripplekg.cli.train import LEARNING_SETTINGS, read_history, with_history
from ripplekg.settings import Settings

if TYPE_CHECKING:
    from ripplekg.sources.options import ReadOptions

_PARTS = ("rates", "retraining", "scale")
_SYNTHETIC_EVENTS = 30_000


@click.command()
@with_settings(*LEARNING_SETTINGS, "broker")
@partial(with_source, required=False)
@with_history
@click.option("--out", type=FOLDER, required=True, help="Folder for bench.json.")
@click.option("--home", type=FOLDER, help="Use this home's model, and train none. Only read.")
@click.option("--only", type=click.Choice(_PARTS), multiple=True, help="Run this part; repeatable.")
@click.option(
    "--seconds",
    type=click.FloatRange(0, 600, min_open=True),
    default=8,
    show_default=True,
    help="Length of each measurement.",
)
@click.option(
    "--facts",
    type=click.IntRange(1000, 200_000_000),
    default=10_000_000,
    show_default=True,
    help="Size of the large graph; the small one has a tenth.",
)
def bench(
    settings: Settings,
    source: str,
    read_options: "ReadOptions",
    feedback: str | None,
    train_until: int | None,
    calibrate_until: int | None,
    out: Path,
    home: Path | None,
    only: tuple[str, ...],
    seconds: float,
    facts: int,
) -> None:
    """Measure speed and scale through Kafka, beside a bare Faust app and eager TiTer.

    Without SOURCE it uses a synthetic stream, and without --broker a local Kafka.
    """
    from msgspec.structs import replace

    from ripplekg.inference.labels.truth import Truth
    from ripplekg.research.bench import run
    from ripplekg.sources.synthetic import synthetic_events
    from ripplekg.training.cascade.fit import check_trainable
    from ripplekg.training.history import split_of

    check_trainable(replace(settings, forecast=True, rules=settings.rules or "icews"))
    if source:
        bounds = train_until, calibrate_until
        entries, split = read_history(
            settings, Truth(settings), source, read_options, feedback, bounds
        )
    else:
        settings = replace(settings, rules=settings.rules or "icews")
        entries = events = synthetic_events(_SYNTHETIC_EVENTS)
        split = split_of(events, None, train_until, calibrate_until)
    parts = [part for part in _PARTS if part in only or not only]
    name = Path(source).name if source else "a synthetic stream"
    results = run.bench(
        run.BenchPlan(name, entries, split, parts, seconds, facts, home), settings, out
    )
    for key, value in results.items():
        click.echo(f"{key:34}{value}")
    click.echo(f"These are in {out / 'bench.json'}.")


COMMANDS = [bench]
