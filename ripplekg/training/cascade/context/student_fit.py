"""Making a student: ask the teacher, fine-tune on its answers (Equation 6), and export."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.student import (
    CARD_FILE,
    STUDENT_FILES,
    STUDENT_TOKENIZER_FILE,
    StudentCard,
)
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.models.model import save
from ripplekg.progress import progress_bar, track
from ripplekg.storage.graph import Graph
from ripplekg.training.cascade.context.pretrained import loading
from ripplekg.training.cascade.context.rationales import (
    RATIONALES_FILE,
    earliest_cases,
    rationales_for,
)
from ripplekg.training.cascade.context.student_export import export_student
from ripplekg.training.cascade.context.teachers import Teacher
from ripplekg.training.forecast.loop import DEVICE, reproducible

_PROMPT_TOKENS = 128
_PAIRS_A_STEP, _RATE = 8, 5e-4
_VALIDATION_EVERY = 8

Pair = tuple[str, str]  # an event, and its rationale


class Course(NamedTuple):
    """What a student starts from, and how much it is taught."""

    base: str
    rationales: int
    max_tokens: int
    epochs: int
    seed: int


def make_student(
    graph: Graph, labels: Labels, teacher: Teacher, course: Course, folder: Path
) -> StudentCard:
    cases = earliest_cases(graph, labels, course.rationales)
    if len(cases) < 2:
        raise RippleError(
            "a student needs at least 6 labelled cascades before --train-until: give --rules PACK"
            " or --feedback FILE"
        )
    model, tokenizer = _base(course.base)  # first, so that a wrong name costs no calls
    folder.mkdir(parents=True, exist_ok=True)
    prompts, saved = [case.prompt for case in cases], folder / RATIONALES_FILE
    answers = rationales_for(prompts, teacher, course.max_tokens, saved)
    pairs = [(case.event, answer) for case, answer in zip(cases, answers, strict=True) if answer]
    if len(pairs) < 2:
        raise RippleError(f"the teacher's answers in {saved} are empty: raise --max-tokens")
    with reproducible(course.seed):
        before, after = _tune(model.to(DEVICE), tokenizer, pairs, course)
    card = StudentCard(
        base=course.base,
        teacher=teacher.model,
        rationales=len(pairs),
        tuned_until=max(case.time for case in cases) + 1,
        loss_before=round(before, 4),
        loss_after=round(after, 4),
        max_tokens=course.max_tokens,
        start_token=model.config.decoder_start_token_id,
        end_token=model.config.eos_token_id,
    )
    write_student(model.cpu(), tokenizer, card, folder)
    return card


def write_student(model: Any, tokenizer: Any, card: StudentCard, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as name, progress_bar("Exporting the student"):
        draft, backend = Path(name), tokenizer.backend_tokenizer
        export_student(model, _PROMPT_TOKENS, card.max_tokens, draft)
        if any(path.name not in STUDENT_FILES for path in draft.iterdir()):
            raise RippleError(f"{card.base} is too large a student: an ONNX file holds 2 GB")
        backend.no_padding()
        backend.enable_truncation(_PROMPT_TOKENS)
        backend.save(str(draft / STUDENT_TOKENIZER_FILE))
        save(draft, CARD_FILE, card)
        # The card goes first and returns last, so that no folder mixes two students.
        (folder / CARD_FILE).unlink(missing_ok=True)
        for file in STUDENT_FILES:
            (draft / file).replace(folder / file)


def _base(name: str) -> tuple[Any, Any]:
    with loading(name, "--base"):
        if (kind := transformers.AutoConfig.from_pretrained(name).model_type) != "t5":
            raise ValueError(f"a student is of the T5 family, and this is {kind}")
        model = transformers.T5ForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
        return model, transformers.AutoTokenizer.from_pretrained(name)


def _tune(model: Any, tokenizer: Any, pairs: list[Pair], course: Course) -> tuple[float, float]:
    """Returns the loss on the pairs that are set aside, before and after."""

    def loss(some: Sequence[Pair]) -> tuple[Tensor, int]:
        """Equation 6 as a mean over tokens, and their number."""
        events, rationales = (
            tokenizer(
                list(texts), padding=True, truncation=True, max_length=most, return_tensors="pt"
            ).to(DEVICE)
            for texts, most in zip(
                zip(*some, strict=True), (_PROMPT_TOKENS, course.max_tokens), strict=True
            )
        )
        real = rationales["attention_mask"].bool()
        targets = rationales["input_ids"].masked_fill(~real, -100)
        return model(**events, labels=targets).loss, int(real.sum())

    @torch.no_grad()
    def validation_loss() -> float:
        model.eval()
        parts = [loss(some) for some in _in_steps(pairs[::_VALIDATION_EVERY])]
        return sum(float(mean) * count for mean, count in parts) / sum(n for _, n in parts)

    training = [pair for place, pair in enumerate(pairs) if place % _VALIDATION_EVERY]
    steps = [
        step
        for _ in range(course.epochs)
        for step in _in_steps([training[place] for place in torch.randperm(len(training))])
    ]
    optimizer = torch.optim.AdamW(model.parameters(), lr=_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, len(steps))
    before = validation_loss()
    model.train()
    for step in track(steps, "Tuning the student", len(steps)):
        optimizer.zero_grad()
        loss(step)[0].backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()
    return before, validation_loss()


def _in_steps(pairs: list[Pair]) -> list[list[Pair]]:
    return [pairs[start : start + _PAIRS_A_STEP] for start in range(0, len(pairs), _PAIRS_A_STEP)]
