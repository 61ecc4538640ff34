"""`ripplekg evaluate`: the benchmarks of the methods."""

from pathlib import Path

import click

from ripplekg.cli.evaluate_cascade import cascade
from ripplekg.cli.options import FOLDER, Time, with_settings
from ripplekg.cli.source_options import with_source
from ripplekg.settings import Settings
from ripplekg.sources.options import ReadOptions

_STRATEGIES = ("first", "fine-tuning", "replay", "ewc", "sampling", "layer", "full")
_MODELS = (
    "recurrency",
    *(f"titer/{strategy}" for strategy in _STRATEGIES),
    "tango/fine-tuning",
    "tango/layer",
    "ranker",
)

_out = click.option(
    "--out",
    required=True,
    type=FOLDER,
    help="Folder for the results. A run that was cut short goes on from what is in it.",
)
_validate = click.option(
    "--validate", is_flag=True, help="Score the validation events, and not the test events."
)
_effort = click.option(
    "--effort",
    type=click.FloatRange(0.01, 100),
    default=1.0,
    show_default=True,
    help="Multiplies the length of the first training.",
)


@click.group()
def evaluate() -> None:
    """Measure the methods on a dataset."""


@evaluate.command()
@with_settings("forecaster", "seed", "provider")
@with_source
@_out
@click.option("--train-until", type=Time(), help="Train on events before this time.")
@click.option("--calibrate-until", type=Time(), help="Test on events from this time on.")
@_validate
@click.option(
    "--update-every",
    type=click.IntRange(0, 100_000),
    default=1,
    show_default=True,
    metavar="TICKS",
    help="Train on all events that have passed, this often; 0 trains on the training period only.",
)
@_effort
@click.option(
    "--networks",
    type=click.IntRange(1, 9),
    help="How many networks the ranker averages.  [default: 3, or 1 from 250,000 events on]",
)
@click.option(
    "--without",
    multiple=True,
    type=click.Choice(["titer", "paths", "groups", "edges", "names"]),
    help="Train the ranker without this evidence.",
)
@click.option(
    "--best-path", is_flag=True, help="Score an entity by TiTer's best path to it, not by all."
)
def forecast(
    source: str,
    read_options: ReadOptions,
    settings: Settings,
    out: Path,
    train_until: int | None,
    calibrate_until: int | None,
    validate: bool,
    update_every: int,
    effort: float,
    networks: int | None,
    without: tuple[str, ...],
    best_path: bool,
) -> None:
    """Run the standard forecasting test: one step ahead, both directions, filtered by time."""
    from ripplekg.research.forecast import standard
    from ripplekg.research.forecast.runs import add_events
    from ripplekg.sources.read import read_dataset
    from ripplekg.training.history import split_of

    if without and settings.forecaster != "ranker":
        raise click.UsageError(f"--without is for the ranker, not for {settings.forecaster}")
    dataset = read_dataset(source, read_options)
    graph, split = (
        add_events(dataset),
        split_of(dataset.events, dataset.splits, train_until, calibrate_until),
    )
    options = standard.StandardOptions(validate, update_every, effort, networks, without, best_path)
    standard.show_report(standard.evaluate_forecast(graph, split, out, settings, options))


@evaluate.command()
@with_settings("seed", "provider")
@with_source
@_out
@click.option(
    "--model",
    "models",
    multiple=True,
    type=click.Choice(_MODELS),
    help="A model and its strategy; may be repeated.  [default: all]",
)
@click.option(
    "--snapshots",
    type=click.IntRange(1),
    help="Weekly snapshots after the first.  [default: 62% of the time]",
)
@_validate
@_effort
@click.option(
    "--beam", type=click.IntRange(1, 100), default=20, show_default=True, help="TiTer's beam."
)
def continual(
    source: str,
    read_options: ReadOptions,
    settings: Settings,
    out: Path,
    models: tuple[str, ...],
    snapshots: int | None,
    validate: bool,
    effort: float,
    beam: int,
) -> None:
    """Train snapshot by snapshot, and measure what is learnt and what is forgotten."""
    from ripplekg.research.forecast.continual import ContinualOptions, evaluate_continual
    from ripplekg.research.forecast.figures import plot_results, show_results
    from ripplekg.research.forecast.runs import add_events
    from ripplekg.sources.read import read_dataset

    graph = add_events(read_dataset(source, read_options))
    options = ContinualOptions(snapshots, validate, effort, beam)
    results = evaluate_continual(graph, models or _MODELS, out, settings, options)
    plot_results(results, out / "continual.png")
    show_results(results)


evaluate.add_command(cascade)

COMMANDS = [evaluate]
