"""`ripplekg context`."""

from pathlib import Path

import click

from ripplekg.cli.options import FOLDER, with_settings
from ripplekg.cli.source_options import with_source
from ripplekg.cli.train import read_history, with_history
from ripplekg.settings import Settings
from ripplekg.sources.options import ReadOptions
from ripplekg.times import format_time


@click.command(context_settings={"show_default": True})
@with_settings("teacher", "teacher_url", "rules", "hops", "lifetimes", "seed", "max_future")
@with_source
@with_history
@click.option(
    "--out",
    type=FOLDER,
    required=True,
    help="Folder for the rationales and the student.",
)
@click.option("--base", default="google/flan-t5-small", help="T5 model that the student starts as.")
@click.option("--rationales", type=click.IntRange(2), default=500, help="Most cascades to explain.")
@click.option("--max-tokens", type=click.IntRange(4, 512), default=48, help="Of one rationale.")
@click.option("--epochs", type=click.IntRange(1), default=3, help="Passes over the rationales.")
def context(
    settings: Settings,
    source: str,
    read_options: ReadOptions,
    feedback: str | None,
    train_until: int | None,
    calibrate_until: int | None,
    out: Path,
    base: str,
    rationales: int,
    max_tokens: int,
    epochs: int,
) -> None:
    """Have a teacher explain the first cascades of SOURCE, and tune a student to do so.

    The teacher's answers are kept in --out, so a second run asks only for those that are missing.
    """
    from msgspec.structs import replace

    from ripplekg.inference.labels.truth import Truth
    from ripplekg.training.cascade.fit import check_trainable
    from ripplekg.training.history import cut_at, material_from

    check_trainable(replace(settings, scorer="taus", context="template", student=None))
    from ripplekg.training.cascade.context.teachers import teacher_of

    teacher, truth = teacher_of(settings), Truth(settings)
    bounds = train_until, calibrate_until
    entries, split = read_history(
        settings, truth, source, read_options, feedback, bounds, trains=False
    )
    material = material_from(cut_at(entries, split.train_until)[0], split, truth, settings)
    from ripplekg.training.cascade.context.student_fit import Course, make_student

    course = Course(base, rationales, max_tokens, epochs, settings.seed)
    card = make_student(material.graph, material.fit, teacher, course, out)
    click.echo(
        f"Tuned on {card.rationales:,} model-written rationales, for events until"
        f" {format_time(card.tuned_until - 1)}. On those set aside, the loss for each token went"
        f" from {card.loss_before:.2f} to {card.loss_after:.2f}.\n"
        f"To use it, train with: --context student --student {out}"
    )


COMMANDS = [context]
