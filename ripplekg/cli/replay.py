"""`replay`, and the demo that is one."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ripplekg.cli.options import FOLDER, Duration, Time, with_settings
from ripplekg.cli.source_options import with_source
from ripplekg.cli.streams import KAFKA_SETTINGS
from ripplekg.cli.train import LEARNING_SETTINGS, read_history, with_history
from ripplekg.errors import RippleError
from ripplekg.settings import Settings

if TYPE_CHECKING:
    from ripplekg.replay.report import Report
    from ripplekg.sources.options import ReadOptions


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
def demo(out: Path, broker: str | None) -> None:
    """Replay a synthetic ICEWS-style stream, and show some of its update sets."""
    from ripplekg.inference.labels.truth import Truth
    from ripplekg.messages import encoder
    from ripplekg.replay import replay as replaying
    from ripplekg.sources.synthetic import synthetic_events
    from ripplekg.storage.questions.display import describe
    from ripplekg.training.cascade.fit import check_trainable
    from ripplekg.training.history import split_of

    settings = Settings(rules="icews", broker=broker)
    check_trainable(settings)
    events = synthetic_events()
    out.mkdir(parents=True, exist_ok=True)
    (out / "synthetic.jsonl").write_bytes(encoder.encode_lines(events))
    click.echo(f"Learning from {len(events):,} synthetic events among invented countries.")
    plan = replaying.Plan("a synthetic stream", events, split_of(events), Truth(settings))
    report = replaying.replay(plan, settings, out)
    click.echo("\nSome update sets for the synthetic events (+ adds a fact, - deletes one):\n")
    for example in report.examples:
        click.echo(describe(example) + "\n")
    _summarise(report, out)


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
    click.echo(f"The report is {out / 'report.html'}, and the sets are in {out / 'updates.jsonl'}.")


COMMANDS = [replay, demo]
