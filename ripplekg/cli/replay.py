"""`replay`, and the demo that is one."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ripplekg.cli.options import FOLDER, Duration, Time, with_settings
from ripplekg.cli.source_options import with_source
from ripplekg.cli.streams import KAFKA_SETTINGS
from ripplekg.cli.train import LEARNING_SETTINGS, read_history, with_history
from ripplekg.errors import RippleError
from ripplekg.messages import Event, encoder
from ripplekg.settings import Settings

if TYPE_CHECKING:
    from ripplekg.replay.report import Report
    from ripplekg.sources.options import ReadOptions

_DEMO_TRANSACTIONS, _DEMO_PEOPLE = 400, 80


@click.command()
@with_settings(*LEARNING_SETTINGS, "batch_size", "stale_after", *KAFKA_SETTINGS)
@with_source
@with_history
@click.option("--out", type=FOLDER, required=True, help="Folder for the results.")
@click.option("--retrain-every", type=Duration(), help="Run the live loop, with such periods.")
@click.option("--feedback-delay", type=Duration(), default="0d", help="Labels come this late.")
@click.option(
    "--later-rules",
    type=(Time(), str),
    metavar="TIME PACK",
    help="Simulate drift: from TIME on PACK gives the labels, unannounced.",
)
def replay(
    settings: Settings,
    source: str,
    read_options: "ReadOptions",
    feedback: str | None,
    train_until: int | None,
    calibrate_until: int | None,
    out: Path,
    retrain_every: str | None,
    feedback_delay: str,
    later_rules: tuple[int, str] | None,
) -> None:
    """Train and calibrate on the start of SOURCE, stream the rest, and score it.

    It runs in process, or through Kafka with `--broker local` or `--broker HOST:PORT`.
    """
    from msgspec.structs import replace

    from ripplekg.inference.labels.rules import load_pack
    from ripplekg.inference.labels.truth import Truth
    from ripplekg.replay import replay as replaying
    from ripplekg.times import parse_duration

    if later_rules and not settings.rules:
        raise RippleError("--later-rules takes over from a first pack: give --rules too")
    delay = parse_duration(feedback_delay)
    truth = Truth(settings, later_rules and (later_rules[0], load_pack(later_rules[1])), delay)
    entries, split = read_history(
        settings, truth, source, read_options, feedback, (train_until, calibrate_until), delay
    )
    settings = replace(settings, retrain_every=retrain_every or settings.retrain_every)
    plan = replaying.Plan(Path(source).name, entries, split, truth, live=bool(retrain_every))
    _summarise(replaying.replay(plan, settings, out), out)


@click.command()
@click.option("--out", type=FOLDER, default="out/demo", show_default=True)
@click.option("--broker", metavar="local|HOST:PORT", help="Stream through Kafka.")
@click.option(
    "--icews", is_flag=True, help="Cascades and forecasts for ICEWS-style events instead."
)
def demo(out: Path, broker: str | None, icews: bool) -> None:
    """Learn from a synthetic history, and look for a change that was left out of it."""
    _summarise((_demo_of_rules if icews else _demo_of_history)(broker, out), out)


def _demo_of_history(broker: str | None, out: Path) -> "Report":
    from ripplekg.api import Home
    from ripplekg.sources.synthetic_history import leave_out, synthetic_history
    from ripplekg.storage.questions.display import describe_forgotten
    from ripplekg.storage.questions.sets import key_of
    from ripplekg.storage.questions.text import SIGNS, fact_text

    events, missing = leave_out(list(synthetic_history(_DEMO_TRANSACTIONS, people=_DEMO_PEOPLE)))
    name = missing.transaction or None
    click.echo(
        f"Learning from a synthetic history of an invented company: {len(events):,} changes, with"
        " no rules and no labels."
    )
    settings = Settings(broker=broker, forecast=False)
    report = _replay_demo("a synthetic history", events, settings, out)
    click.echo(f"\nTransaction {name} made these changes (+ adds a fact, - deletes one):")
    for one in events:
        if one.transaction == name:
            click.echo(f"  {SIGNS[one.op]} {fact_text(one)}")
    click.echo(
        f"The demo had taken one more out of it:\n  {SIGNS[missing.op]} {fact_text(missing)}"
    )
    found = Home(out / "home").forgotten(name)
    click.echo(f"\n$ ripplekg forgotten --home {out / 'home'} --transaction {name}")
    for change in found:
        click.echo(describe_forgotten(change))
    if rank := next((one.rank for one in found if key_of(one) == key_of(missing)), None):
        click.echo(f"\nThe change that was taken out is number {rank} of {len(found)} listed.\n")
    else:
        click.echo("\nThe change that was taken out is not listed.\n")
    return report


def _demo_of_rules(broker: str | None, out: Path) -> "Report":
    from ripplekg.sources.synthetic import synthetic_events
    from ripplekg.storage.questions.display import describe
    from ripplekg.training.cascade.fit import check_trainable

    settings = Settings(rules="icews", broker=broker)
    check_trainable(settings)
    events = synthetic_events()
    click.echo(f"Learning from {len(events):,} synthetic events among invented countries.")
    report = _replay_demo("a synthetic stream", events, settings, out)
    click.echo("\nSome update sets for the synthetic events (+ adds a fact, - deletes one):\n")
    for example in report.examples:
        click.echo(describe(example) + "\n")
    return report


def _replay_demo(name: str, events: list[Event], settings: Settings, out: Path) -> "Report":
    from ripplekg.inference.labels.truth import Truth
    from ripplekg.replay import replay as replaying
    from ripplekg.training.history import split_of

    out.mkdir(parents=True, exist_ok=True)
    (out / "synthetic.jsonl").write_bytes(encoder.encode_lines(events))
    split = split_of(events, labelled=None if settings.rules else ())
    return replaying.replay(replaying.Plan(name, events, split, Truth(settings)), settings, out)


def _summarise(report: "Report", out: Path) -> None:
    way = "through Kafka" if report.transport == "kafka" else report.transport
    click.echo(f"Streamed {report.events:,} events of {report.source} {way}, on {report.provider}.")
    click.echo(report.verdict)
    for grouping, prefix in (("hop", "hop "), ("op", "")):
        groups = report.recall_by[grouping].items()
        if parts := [
            f"{prefix}{name} {group.recall:.3f}" for name, group in groups if name != "unknown"
        ]:
            click.echo(f"  Recall by {grouping}: {', '.join(parts)}")
    if forecast := report.forecast:
        click.echo(
            f"Forecasts held {forecast['coverage']:.1%} of the objects that followed, with"
            f" {forecast['mean_size']:.1f} objects each."
        )
    if forgotten := report.forgotten:
        click.echo(
            f"Proposed and left undone: {forgotten.changes:,} changes, of which"
            f" {forgotten.made_later:,} were made later. `ripplekg forgotten --home {out / 'home'}`"
            " lists those that are still to be made."
        )
    click.echo(f"The report is {out / 'report.html'}, and the sets are in {out / 'updates.jsonl'}.")


COMMANDS = [replay, demo]
