"""`serve` and `trainer`."""

import click

from ripplekg.cli.options import with_settings
from ripplekg.cli.streams import KAFKA_SETTINGS, WORKER_SETTINGS
from ripplekg.cli.train import LEARNING_SETTINGS
from ripplekg.settings import Settings

_TRAINER_SETTINGS = (
    *("home", *LEARNING_SETTINGS, "retrain_every", "stale_after", "transaction_timeout"),
    *("trainer_timeout", "apply_sure", "keep_models", "keep_sets"),
    *("http_host", "http_port", "log_level", *KAFKA_SETTINGS),
)


@click.command()
@with_settings(*dict.fromkeys((*_TRAINER_SETTINGS, *WORKER_SETTINGS)))
def serve(settings: Settings) -> None:
    """Run a worker and the trainer together."""
    from ripplekg.serve import run_trainer

    run_trainer(settings, with_worker=True)


@click.command()
@with_settings(*_TRAINER_SETTINGS)
def trainer(settings: Settings) -> None:
    """Measure coverage, steer thresholds, retrain, and publish the graph's changes.

    Run it on the home that the workers read their models from. A second one stands by.
    """
    from ripplekg.serve import run_trainer

    run_trainer(settings, with_worker=False)


COMMANDS = [serve, trainer]
