"""`facts`, `explain`, `patterns` and `export`: questions about a home."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ripplekg.cli.options import Command, Time, with_settings
from ripplekg.errors import RippleError
from ripplekg.messages import encoder
from ripplekg.settings import Settings
from ripplekg.times import FOREVER

if TYPE_CHECKING:
    from ripplekg.storage.questions.export import Iris
    from ripplekg.storage.questions.facts import Selection
    from ripplekg.storage.questions.statements import Section

_FORMATS = {
    ".csv": "csv",
    ".parquet": "parquet",
    ".nt": "ntriples",
    ".ru": "sparql",
    ".sparql": "sparql",
    ".cypher": "cypher",
}

_SELECTORS = (
    click.option("--entity", metavar="NAME", help="Facts with this subject or object."),
    click.option("--subject", metavar="NAME", help="Facts with this subject."),
    click.option("--relation", metavar="NAME", help="Facts with this relation."),
    click.option("--object", metavar="NAME", help="Facts with this object."),
    click.option("--as-of", "time", type=Time(), help="The graph at this event time, inclusive."),
    click.option(
        "--seq",
        type=click.IntRange(0, FOREVER),
        metavar="SEQ",
        help="As known just after this seq.",
    ),
)


def with_database_terms(command: Command) -> Command:
    """The options that say how facts are spelled in RDF and in Neo4j."""
    base = click.option(
        "--base", default="urn:ripplekg:", show_default=True, help="What IRIs start with."
    )
    schema = click.option(
        "--neo4j-schema",
        type=click.Path(dir_okay=False, path_type=Path),
        help="TOML file of your relationship types, labels and key properties.",
    )
    return base(schema(command))


def _with_selection(command: Command) -> Command:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from ripplekg.storage.questions.facts import Selection

        given = {name: arguments.pop(name) for name in Selection._fields}
        given = {name: value for name, value in given.items() if value is not None}
        command(selection=Selection(**given), **arguments)

    return functools.reduce(lambda inner, option: option(inner), reversed(_SELECTORS), run)


@click.command()
@with_settings("home")
@_with_selection
@click.option("--history", is_flag=True, help="Every add and delete of these facts, and its cause.")
@click.option("--json", "as_json", is_flag=True, help="JSON Lines, also on a terminal.")
def facts(settings: Settings, selection: "Selection", history: bool, as_json: bool) -> None:
    """Print the live facts: readably on a terminal, else as JSON Lines."""
    from ripplekg.storage.questions import facts as asking
    from ripplekg.storage.questions.reading import read
    from ripplekg.storage.questions.text import dated_line

    ask, found = asking.history if history else asking.live_facts, False
    readable = sys.stdout.isatty() and not as_json
    for row in read(Path(settings.home), lambda db: ask(db, selection)):
        sys.stdout.buffer.write(
            (dated_line(row).encode() if readable else encoder.encode(row)) + b"\n"
        )
        found = True
    if not found:
        _say_why_nothing(Path(settings.home), selection)


@click.command()
@with_settings("home")
@click.argument("event_id")
@click.option("--json", "as_json", is_flag=True, help="The update set as it was published.")
def explain(settings: Settings, event_id: str, as_json: bool) -> None:
    """Show an event's cascade as a tree, with the facts that support each update."""
    from ripplekg.storage.questions.reading import read
    from ripplekg.storage.questions.sets import explanation_of
    from ripplekg.storage.questions.text import cascade_tree

    found = read(Path(settings.home), lambda db: explanation_of(db, event_id))
    click.echo(encoder.encode(found.update_set) if as_json else cascade_tree(found))


@click.command()
@with_settings("home")
@click.option("--model", metavar="VERSION", help="Another model than the chosen one.")
@click.option("--relation", metavar="NAME", help="Only the patterns that name this relation.")
@click.option("--json", "as_json", is_flag=True, help="JSON Lines.")
def patterns(settings: Settings, model: str | None, relation: str | None, as_json: bool) -> None:
    """Show what the model has learned, as rules with their support and confidence."""
    from ripplekg.inference.models.learned import patterns_of, rule_text, sequels_text
    from ripplekg.progress import say

    found = patterns_of(Path(settings.home), model, relation)
    if sequels := "" if as_json else sequels_text(Path(settings.home), model, relation):
        click.echo(sequels)
    for one in found:
        counted = f"support {one.support:,}, confidence {one.confidence:.3f}"
        heading = "a rule of the pack" if (one.support, one.confidence) == (0, 1) else counted
        click.echo(encoder.encode(one) if as_json else f"# {heading}\n{rule_text(one)}\n")
    if not (found or sequels):
        say(
            f"No pattern names the relation {relation!r}."
            if relation
            else "The model has no patterns: they are learned from history, --rules or feedback."
        )


@click.command()
@with_settings("home")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="The file to write.  [default: standard output]",
)
@click.option(
    "--format",
    type=click.Choice(list(dict.fromkeys(_FORMATS.values()))),
    help="[default: by the ending of --out, or csv on standard output]",
)
@_with_selection
@with_database_terms
@click.option("--after-seq", type=click.IntRange(0), metavar="SEQ", help="Only later changes.")
@click.option("--proposals", is_flag=True, help="The update sets, whatever a reviewer said.")
@click.option("--tier", type=click.Choice(["sure", "review"]), help="Only proposals of this tier.")
@click.option("--with-events", is_flag=True, help="Proposals, each after its own event.")
def export(
    settings: Settings,
    out: str,
    format: str | None,
    selection: "Selection",
    base: str,
    neo4j_schema: Path | None,
    after_seq: int | None,
    proposals: bool,
    tier: str | None,
    with_events: bool,
) -> None:
    """Write the live facts (csv, parquet, ntriples) or the graph's changes (sparql, cypher)."""
    from ripplekg.storage.questions import statements
    from ripplekg.storage.questions.export import Iris
    from ripplekg.storage.questions.neo4j_schema import Neo4jSchema

    home, iris, schema = Path(settings.home), Iris(base), Neo4jSchema.read(neo4j_schema)
    format = format or ("csv" if out == "-" else _FORMATS.get(Path(out).suffix.lower()))
    if format is None:
        raise RippleError(f"give --format, or let {out} end in one of {', '.join(_FORMATS)}")
    proposals = bool(proposals or tier or with_events)
    if format not in ("sparql", "cypher"):
        if proposals or after_seq is not None:
            raise RippleError(
                f"{format} holds facts: --proposals, --tier, --with-events and --after-seq are for"
                " sparql and cypher"
            )
        _export_facts(home, out, format, selection, iris)
        return
    if proposals:
        source = _proposals(home, selection, after_seq or 0, tier, with_events)
    else:
        source = _changes(home, selection, after_seq or 0)
    with source as sections, click.open_file(out, "wb") as file:
        if format == "cypher":
            lines = statements.cypher(sections, schema)
        else:
            lines = statements.sparql_update(sections, iris)
        if not sum(file.write(line.encode()) for line in lines):
            click.echo(f"No {'proposal' if proposals else 'change'} matches.", err=True)


@contextmanager
def _changes(home: Path, selection: "Selection", after_seq: int) -> Iterator["Iterator[Section]"]:
    from ripplekg.storage.questions.changes import copied_store, graph_changes
    from ripplekg.storage.questions.statements import sections_of_changes

    if selection.time != FOREVER:
        raise RippleError("changes are in the order of the log: give --seq instead of --as-of")
    with copied_store(home) as store:
        yield sections_of_changes(graph_changes(store, selection, after_seq))


@contextmanager
def _proposals(
    home: Path, selection: "Selection", after_seq: int, tier: str | None, with_events: bool
) -> Iterator["Iterator[Section]"]:
    from ripplekg.storage.questions.facts import Selection
    from ripplekg.storage.questions.reading import reading
    from ripplekg.storage.questions.sets import published_sets
    from ripplekg.storage.questions.statements import sections_of_sets

    if selection != Selection(seq=selection.seq):
        raise RippleError("only --seq, --after-seq and --tier select among --proposals")
    with reading(home, lambda db: published_sets(db, selection.seq, with_events)) as sets:
        yield sections_of_sets((one for one in sets if one.seq > after_seq), tier, with_events)


def _export_facts(home: Path, out: str, format: str, selection: "Selection", iris: "Iris") -> None:
    from ripplekg.storage.questions import export as writing
    from ripplekg.storage.questions.facts import live_table
    from ripplekg.storage.questions.reading import read

    if format == "parquet" and out == "-" and sys.stdout.isatty():
        raise RippleError("Parquet is not text: give --out FILE")
    table = read(home, lambda db: live_table(db, selection))
    with click.open_file(out, "wb") as file:
        if format == "ntriples":
            writing.write_ntriples(table, iris, file)
        else:
            (writing.write_csv if format == "csv" else writing.write_parquet)(table, file)
    if not table:
        _say_why_nothing(home, selection)


def _say_why_nothing(home: Path, selection: "Selection") -> None:
    from ripplekg.progress import say
    from ripplekg.storage.questions.facts import unknown_names
    from ripplekg.storage.questions.reading import read

    say("; ".join(["No fact matches", *read(home, lambda db: unknown_names(db, selection))]) + ".")


COMMANDS = [facts, explain, patterns, export]
