"""`train` and `calibrate`: the trainer's work as one-off jobs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ripplekg.cli.options import Command, Time, with_settings
from ripplekg.cli.source_options import with_source
from ripplekg.errors import RippleError
from ripplekg.settings import Settings
from ripplekg.times import format_time

if TYPE_CHECKING:
    from ripplekg.inference.labels.truth import Truth
    from ripplekg.messages import Entry
    from ripplekg.sources.options import ReadOptions
    from ripplekg.storage.registry import Registry
    from ripplekg.training.history import Split

CALIBRATION_SETTINGS = (
    *("rules", "follow", "alpha", "delta", "sure_precision", "forecast_alpha", "forecast_horizon"),
    *("audit_share", "audit_only", "provider", "max_future"),
)
LEARNING_SETTINGS = (
    *CALIBRATION_SETTINGS,
    *("hops", "scorer", "forecast", "forecaster", "seed"),
    *("context", "student", "fusion", "graph_layers", "enhancement"),
    *("text_model", "max_candidates", "lifetimes"),
)


def with_history(command: Command) -> Command:
    """The flags that say where the labels are, and where the history is split."""
    for option in (
        click.option("--calibrate-until", type=Time(), help="Calibrate on events before this."),
        click.option("--train-until", type=Time(), help="Train on events before this."),
        click.option("--feedback", metavar="FILE", help="Labels, as JSON Lines of feedback."),
    ):
        command = option(command)
    return command


def read_history(
    settings: Settings,
    truth: "Truth",
    source: str,
    options: "ReadOptions",
    feedback: str | None,
    bounds: tuple[int | None, int | None],
    delay: int = 0,
    trains: bool = True,
) -> tuple[Sequence["Entry"], "Split"]:
    from ripplekg.progress import warn
    from ripplekg.sources.read import read_dataset, read_feedback
    from ripplekg.sources.timeline import interleave
    from ripplekg.training.cascade.fit import check_trainable
    from ripplekg.training.history import split_of

    if trains:
        check_trainable(settings)
    dataset = read_dataset(source, options)
    relations = dict.fromkeys(event.relation for event in dataset.events)
    labels = dataset.feedback
    if feedback:
        labels = read_feedback(feedback, [*options.relations, *relations])
    ids = {event.id for event in dataset.events}
    if strays := [one.event_id for one in labels if one.event_id not in ids]:
        problem = f"{len(strays):,} feedback messages name no event of {source}, as {strays[0]!r}"
        if len(strays) == len(labels):
            raise RippleError(f"all {problem}; `ripplekg convert` shows the events' ids")
        warn(problem)
    if truth.pack:
        ends = {end for event in dataset.events for end in (event.subject, event.object)}
        truth.check_pack(set(relations), ends)
    labelled = None if truth.pack else {one.event_id for one in labels}
    split = split_of(dataset.events, dataset.splits, *bounds, labelled)
    return interleave(dataset.events, labels, delay), split


@click.command()
@with_settings("home", *LEARNING_SETTINGS)
@with_source
@with_history
@click.option("--fresh", is_flag=True, help="Start from nothing, whatever model the home has.")
def train(
    settings: Settings,
    source: str,
    read_options: "ReadOptions",
    feedback: str | None,
    train_until: int | None,
    calibrate_until: int | None,
    fresh: bool,
) -> None:
    """Fit and calibrate a model on the history in SOURCE, and choose it for serving.

    If the home's model learned from an earlier part of the history, training goes on from it.
    """
    from ripplekg.inference.labels.truth import Truth
    from ripplekg.inference.models.model import spec_in
    from ripplekg.storage.registry import Registry
    from ripplekg.training.cascade.fit import can_continue
    from ripplekg.training.history import cut_at, material_from
    from ripplekg.training.train import train_model

    truth, registry = Truth(settings), Registry(Path(settings.home))
    bounds = train_until, calibrate_until
    entries, split = read_history(settings, truth, source, read_options, feedback, bounds)
    incumbent = None if fresh else registry.chosen()
    if incumbent:
        folder = registry.verified(incumbent)
        if spec_in(folder).train_until >= split.train_until or not can_continue(folder, settings):
            incumbent = None
    history, rest = cut_at(entries, split.calibrate_until)
    material = material_from(history, split, truth, settings)
    _choose(registry, train_model(material, settings, registry, incumbent), force=fresh)
    if rest:
        click.echo(f"Events from {format_time(split.calibrate_until)} on were not used.")
    click.echo("A worker's graph comes from Kafka: load the history with `produce --backfill`.")


@click.command()
@with_settings("home", *CALIBRATION_SETTINGS)
@with_source
@with_history
def calibrate(
    settings: Settings,
    source: str,
    read_options: "ReadOptions",
    feedback: str | None,
    train_until: int | None,
    calibrate_until: int | None,
) -> None:
    """Set new thresholds for the home's model, on the events of SOURCE that it did not train on.

    Earlier events, and those before --train-until, only build the graph.
    """
    from msgspec.structs import replace

    from ripplekg.inference.labels.truth import Truth
    from ripplekg.inference.models.model import calibration_in, spec_in
    from ripplekg.storage.registry import Registry
    from ripplekg.times import FOREVER
    from ripplekg.training.history import cut_at, material_from
    from ripplekg.training.train import recalibrate

    registry = Registry(Path(settings.home))
    if (version := registry.chosen()) is None:
        raise RippleError(f"{settings.home} has no model to calibrate: run `ripplekg train` first")
    spec, old = spec_in(registry.verified(version)), calibration_in(registry.folder / version)
    truth = Truth(replace(settings, hops=spec.hops, scorer=spec.scorer), lifetimes=spec.lifetimes)
    # A trainer cuts by seq, and so may have fitted the model on events of that very time.
    unseen = spec.train_until + (spec.fitted_through is not None)
    start = max(unseen, -FOREVER if train_until is None else train_until)
    bounds = start, FOREVER if calibrate_until is None else calibrate_until
    entries, split = read_history(
        settings, truth, source, read_options, feedback, bounds, trains=False
    )
    material = material_from(cut_at(entries, split.calibrate_until)[0], split, truth, settings)
    if old.forecast:
        material = material._replace(forecast_until=max(start, old.forecast.train_until))
    _choose(registry, recalibrate(material, settings, registry, version), force=False)


def _choose(registry: "Registry", version: str, force: bool) -> None:
    from ripplekg.cli.models import standing
    from ripplekg.inference.models.model import calibration_in

    new, chosen = calibration_in(registry.folder / version), None if force else registry.chosen()
    click.echo(f"Model {version}: {standing(new)}")
    if chosen and new.reason and calibration_in(registry.verified(chosen)).guarantee.certified:
        raise RippleError(
            f"the certified model {chosen} stays chosen; to serve the new one all the same, run"
            f" `ripplekg models activate {version}`"
        )
    registry.choose(version)


COMMANDS = [train, calibrate]
