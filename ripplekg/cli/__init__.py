"""The `ripplekg` command. Its modules import heavy libraries late, so that it starts fast."""

from typing import Any

import click

from ripplekg.cli import (
    answers,
    bench,
    build,
    context,
    convert,
    erase,
    evaluate,
    forgotten,
    models,
    rebuild,
    replay,
    retract,
    serve,
    snapshot,
    streams,
    sync,
    train,
)
from ripplekg.errors import RippleError

# The sections of `ripplekg --help`. A command that none of them names is not listed.
GROUPS = {
    "Try it on files": ("demo", "replay", "convert", "diff"),
    "Ask a home": ("forgotten", "facts", "explain", "patterns", "export"),
    "Run the service": ("serve", "worker", "trainer", "broker"),
    "Send and read": ("produce", "consume", "sync"),
    "Manage models": ("train", "calibrate", "models"),
    "Back up and repair": ("snapshot", "rebuild", "retract", "erase"),
    "Research": ("evaluate", "bench", "build", "context"),
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, names in GROUPS.items():
            rows = [
                (name.ljust(width), self.commands[name].get_short_help_str(limit=200))
                for name in names
                if name in self.commands
            ]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            raise click.UsageError(f"{error.format_message()} (see --help)") from None
        except (RippleError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ripplekg")
def main() -> None:
    """Keep a knowledge graph consistent as events stream in."""


for _module in (
    answers,
    bench,
    build,
    context,
    convert,
    erase,
    evaluate,
    forgotten,
    models,
    rebuild,
    replay,
    retract,
    serve,
    snapshot,
    streams,
    sync,
    train,
):
    for _command in _module.COMMANDS:
        main.add_command(_command)
