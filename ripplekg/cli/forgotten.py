"""`forgotten`: what was proposed, and is still undone after its transaction has ended."""

import sys
from pathlib import Path

import click

from ripplekg.cli.options import with_settings
from ripplekg.messages import encoder
from ripplekg.settings import Settings

_ON_A_TERMINAL = 20


@click.command()
@with_settings("home", "follow", "transaction_timeout")
@click.option("--transaction", metavar="ID", help="Only those of this transaction.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="NUMBER",
    help=f"The most to print.  [default: {_ON_A_TERMINAL} if readable, else all]",
)
@click.option("--json", "as_json", is_flag=True, help="JSON Lines, also on a terminal.")
def forgotten(
    settings: Settings, transaction: str | None, limit: int | None, as_json: bool
) -> None:
    """List the changes that transactions left undone, likeliest first.

    It prints readably on a terminal, and else JSON Lines. What has since been made or rejected is
    left out.
    """
    from ripplekg.inference.models.learned import forgotten_in
    from ripplekg.progress import say
    from ripplekg.storage.questions.display import describe_forgotten

    changes, ended, still_open = forgotten_in(Path(settings.home), settings, transaction)
    readable = sys.stdout.isatty() and not as_json
    shown = changes[: limit or (_ON_A_TERMINAL if readable else None)]
    for one in shown:
        click.echo(describe_forgotten(one) + "\n" if readable else encoder.encode(one))
    if len(shown) < len(changes) and readable:
        say(f"These are {len(shown):,} of {len(changes):,}; --limit shows more.")
    if not ended + still_open:
        say("No stored update set has an event with a `transaction`: try --follow.")
    elif ended and not changes:
        say("Nothing that was proposed is still undone.")
    if still_open:
        say(f"Left out, since they have not ended yet: {still_open:,} of the transactions.")


COMMANDS = [forgotten]
