"""`ripplekg build`."""

from collections.abc import Iterable
from pathlib import Path

import click

from ripplekg.cli.options import FOLDER, Command, Time, with_settings
from ripplekg.cli.source_options import read_options_of
from ripplekg.errors import RippleError
from ripplekg.messages import encoder
from ripplekg.settings import Settings
from ripplekg.times import DAY, format_time

_YEAR = click.IntRange(1, 9999)


def _with_files(command: Command) -> Command:
    for parameter in (
        click.option("--encoding", default="utf-8", help="Of the text in FILES."),
        click.option(
            "--columns", multiple=True, metavar="FIELD=HEADER,...", help="Each field's column."
        ),
        click.option(
            "--out",
            type=FOLDER,
            required=True,
            help="Folder to write to.",
        ),
        click.argument("files", nargs=-1, required=True),
        with_settings("seed", "max_future"),
    ):
        command = parameter(command)
    return command


@click.group(context_settings={"show_default": True})
def build() -> None:
    """Build a benchmark of events from files of facts."""


@build.command()
@_with_files
@click.option("--start", type=Time(), default="2020-01-01", help="The first day.")
@click.option("--days", type=click.IntRange(1), default=100, help="How many days to fill.")
def stream(
    settings: Settings,
    files: tuple[str, ...],
    out: Path,
    columns: tuple[str, ...],
    encoding: str,
    start: int,
    days: int,
) -> None:
    """Shuffle the triples in FILES, and give them made-up dates, as events.jsonl."""
    from ripplekg.sources.builders import stream_of
    from ripplekg.sources.facts import read_triples
    from ripplekg.sources.layouts import TRIPLE

    options = read_options_of(settings, columns, None, encoding, TRIPLE)
    if start + (days - 1) * DAY > options.latest():
        raise RippleError(f"{days:,} days from {format_time(start)} reach too far into the future")
    events = list(stream_of(read_triples(files, options), start, days, settings.seed))
    _write(out / "events.jsonl", events)
    click.echo(f"Wrote {len(events):,} events, {events[0].time} to {events[-1].time}, in {out}")


@build.command()
@_with_files
@click.option("--date-format", metavar="FORMAT", help="How dates are written, as for `convert`.")
@click.option("--first-year", type=_YEAR, default=1900, help="Leave out facts that start earlier.")
@click.option("--last-year", type=_YEAR, help="Stop after this year.  [default: the last start]")
def ends(
    settings: Settings,
    files: tuple[str, ...],
    out: Path,
    columns: tuple[str, ...],
    encoding: str,
    date_format: str | None,
    first_year: int,
    last_year: int | None,
) -> None:
    """Turn facts with a start and an end into events.jsonl and feedback.jsonl.

    When a fact starts, its cascade is the subject's older facts that ended that year or the last.
    """
    from ripplekg.sources.builders import history_of
    from ripplekg.sources.facts import DATED, read_spans

    options = read_options_of(settings, columns, date_format, encoding, DATED)
    spans = read_spans(files, options)
    latest = int(format_time(options.latest())[:4])
    last_year = min(last_year or max(span.start for span in spans), latest)
    years = [span.start for span in spans if first_year <= span.start <= last_year]
    if not years:
        raise RippleError(f"no fact starts from {first_year} (--first-year) to {last_year}")
    events, feedback = zip(*history_of(spans, first_year, last_year, settings.seed), strict=True)
    _write(out / "events.jsonl", events)
    _write(out / "feedback.jsonl", feedback)
    click.echo(
        f"Wrote {len(events):,} events, {sum(bool(one.updates) for one in feedback):,} with a"
        f" cascade, {events[0].time} to {events[-1].time}, in {out}. Left out"
        f" {len(spans) - len(years):,} facts that start in other years."
    )


def _write(path: Path, messages: Iterable[object]) -> None:
    if path.exists():
        raise RippleError(f"{path} exists: remove it, or give another --out")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(encoder.encode_lines(messages))
    draft.replace(path)


COMMANDS = [build]
