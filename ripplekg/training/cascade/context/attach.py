"""Giving a model its source of context, and keeping it from the events that the source knows."""

import shutil
from pathlib import Path

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.student import STUDENT_FILES, student_card_in
from ripplekg.inference.cascade.text import ENCODER_FILE, TOKENIZER_FILE
from ripplekg.settings import Settings
from ripplekg.times import FOREVER, format_time


def check_context(settings: Settings) -> None:
    if settings.student and settings.context != "student":
        raise RippleError("--student has no effect without --context student")
    if settings.context != "student":
        return
    if not settings.student:
        raise RippleError("--context student needs --student, a folder from `ripplekg context`")
    folder = Path(settings.student)
    for name in STUDENT_FILES:
        if not (folder / name).is_file():
            raise RippleError(f"{folder} has no {name}: `ripplekg context` makes a student")
    try:
        student_card_in(folder)
    except ValueError as error:
        raise RippleError(f"the student in {folder} is damaged: {error}") from None


def add_context(settings: Settings, folder: Path, start: Path | None, latest: int) -> int:
    """Put in a model's folder what `EventTexts` reads. `start` is the model that it goes on from.

    Returns the time from which events may be trained on. The teacher told the student what followed
    from earlier ones, so a scorer would learn to trust a context that it will never get again.
    `latest` is the time of the last event that there is to train on.
    """
    from ripplekg.training.cascade.context.text_export import add_text_encoder

    check_context(settings)
    usable_from = -FOREVER
    if settings.student:
        usable_from = student_card_in(Path(settings.student)).tuned_until
        if usable_from > latest:
            raise RippleError(
                f"the student was tuned on events until {format_time(usable_from)}, which leaves"
                " none to train on: train until later, or tune it on earlier events"
            )
        for name in STUDENT_FILES:
            shutil.copyfile(Path(settings.student, name), folder / name)
    if settings.context == "none":
        return usable_from
    if start:
        for name in (ENCODER_FILE, TOKENIZER_FILE):
            shutil.copyfile(start / name, folder / name)
    else:
        add_text_encoder(settings.text_model, folder)
    return usable_from
