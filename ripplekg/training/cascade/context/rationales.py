"""The teacher's rationales for labelled cascades, kept in a file so that each is asked for once."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.student import describe_change, describe_events
from ripplekg.inference.labels.labels import Labels
from ripplekg.progress import track
from ripplekg.storage.graph import Graph
from ripplekg.training.cascade.context.teachers import Teacher

RATIONALES_FILE = "rationales.jsonl"

_UPDATES_SHOWN, _CHARACTERS_SHOWN = 4, 1500
_PROMPT = """\
An event changed a knowledge graph.
Event: {event}
Consequences: {updates}
In one short sentence, say why the event has these consequences."""


class Case(NamedTuple):
    """One labelled cascade, in words."""

    event: str  # for the student
    prompt: str  # for the teacher, with the true updates
    time: int


class Rationale(msgspec.Struct):
    """A line of `rationales.jsonl`."""

    teacher: str
    url: str | None
    max_tokens: int
    prompt: str
    model_written: str


def earliest_cases(graph: Graph, labels: Labels, count: int) -> list[Case]:
    """The first cascades, and at most a third of all: a scorer can only learn from later ones."""
    events = np.flatnonzero(labels.sizes)
    events = events[np.argsort(labels.batch.views["time"][events], kind="stable")]
    events = events[: min(count, len(events) // 3)]
    true = labels.true
    cases = []
    for event, words in zip(events, describe_events(graph, labels.batch, events), strict=True):
        changes = true[true["event"] == event][["op", "subject", "relation", "object"]].tolist()
        updates = [describe_change(graph, *change) for change in changes[:_UPDATES_SHOWN]]
        if len(changes) > _UPDATES_SHOWN:
            updates.append(f"And {len(changes) - _UPDATES_SHOWN} more.")
        prompt = _PROMPT.format(event=words[:_CHARACTERS_SHOWN], updates=" ".join(updates))
        cases.append(Case(words, prompt, int(labels.batch.views["time"][event])))
    return cases


def rationales_for(
    prompts: Sequence[str], teacher: Teacher, max_tokens: int, path: Path
) -> list[str]:
    """Each answer is saved as it comes, so a run that was cut short goes on where it stopped."""
    asked = (teacher.model, teacher.url, max_tokens)
    known = {
        one.prompt: one.model_written
        for one in _saved(path)
        if (one.teacher, one.url, one.max_tokens) == asked
    }
    if missing := [prompt for prompt in dict.fromkeys(prompts) if prompt not in known]:
        answers = teacher.answer(missing, max_tokens)
        with path.open("ab", buffering=0) as file:
            for prompt, answer in track(answers, "Asking the teacher", len(missing)):
                known[prompt] = " ".join(answer.split())
                file.write(msgspec.json.encode(Rationale(*asked, prompt, known[prompt])) + b"\n")
    return [known[prompt] for prompt in prompts]


def _saved(path: Path) -> list[Rationale]:
    rationales = []
    with path.open("a+b") as file:
        file.seek(0)
        for number, line in enumerate(file.readlines(), 1):
            try:
                rationales += msgspec.json.Decoder(Rationale).decode_lines(line)
            except ValueError as error:
                if line.endswith(b"\n"):
                    raise RippleError(f"{path} line {number} is no rationale: {error}") from None
                file.truncate(file.tell() - len(line))  # a write that was cut short
            else:
                if not line.endswith(b"\n"):
                    file.write(b"\n")
    return rationales
