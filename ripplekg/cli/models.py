"""`models`: what a home holds, and which model it wants in service."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ripplekg.cli.options import with_settings
from ripplekg.errors import RippleError
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.times import format_time

if TYPE_CHECKING:
    from ripplekg.inference.models.model import Calibration

_POLL_SECONDS = 0.5


def standing(calibration: "Calibration") -> str:
    """One line on what a model promises."""
    if calibration.exact:
        return "certified as the pack's exact result"
    if not calibration.guarantee.certified:
        promise = calibration.guarantee
        floors = (
            f"; on {calibration.cascades:,} held-out cascades recall was"
            f" {calibration.recall or 0:.3f} and precision {calibration.precision or 0:.3f}, which"
            f" vouches for at least {promise.recall_at_least or 0:.2f} and"
            f" {promise.precision_at_least or 0:.2f}"
        )
        return f"not certified ({calibration.reason}){floors if promise.recall_at_least else ''}"
    return (
        f"certified for recall {1 - calibration.guarantee.alpha:g}; on {calibration.cascades:,}"
        f" held-out cascades recall was {calibration.recall:.3f} and precision"
        f" {calibration.precision:.3f}"
    )


@click.command()
@with_settings("home")
@click.argument(
    "action", type=click.Choice(["list", "activate", "rollback", "retrain", "wait"]), default="list"
)
@click.argument("version", required=False)
@click.option("--timeout", default=3600.0, metavar="SECONDS", help="How long `wait` waits.")
def models(settings: Settings, action: str, version: str | None, timeout: float) -> None:
    """List a home's models, or steer them. Running workers follow within seconds.

    \b
    list              all models, oldest first; * marks the chosen one
    activate VERSION  choose that model
    rollback          choose the one that was chosen before
    retrain           ask the running trainer to train now
    wait              return once a model has been chosen, and say what it promises
    """
    registry = Registry(Path(settings.home))
    if (version is None) == (action == "activate"):
        raise RippleError("`activate` takes a version, and the other actions take none")
    if action == "list":
        _list(registry)
    elif action == "retrain":
        registry.ask_for_training()
        click.echo(f"The trainer of {settings.home} has been asked to train.")
    elif action == "wait":
        _wait(registry, timeout)
    elif version:
        registry.verified(version)
        registry.choose(version)
        click.echo(f"Model {version} is chosen.")
    else:
        click.echo(f"Model {registry.roll_back()} is chosen.")


def _list(registry: Registry) -> None:
    from ripplekg.inference.models.model import calibration_in, spec_in

    if not (versions := registry.versions()):
        raise RippleError(f"there are no models in {registry.folder}: run `ripplekg train`")
    chosen = registry.chosen()
    for version in versions:
        try:
            folder = registry.verified(version)
            calibration = calibration_in(folder)
            until = format_time(calibration.until)[:10]
            data = f"data until {until}" if calibration.until else "no data"
            line = f"{spec_in(folder).scorer}, {data}, {standing(calibration)}"
        except RippleError as error:
            line = str(error)
        click.echo(f"{'*' if version == chosen else ' '} {version}  {line}")


def _wait(registry: Registry, timeout: float) -> None:
    from ripplekg.inference.models.model import calibration_in

    deadline = time.monotonic() + timeout
    if registry.chosen() is None:
        click.echo("Waiting for a model; the trainer's output says what it does or lacks", err=True)
    while (version := registry.chosen()) is None:
        if time.monotonic() > deadline:
            raise RippleError(f"{registry.folder} has no chosen model after {timeout:g} s")
        time.sleep(_POLL_SECONDS)
    click.echo(f"Model {version} is {standing(calibration_in(registry.folder / version))}")


COMMANDS = [models]
