"""The student: a small language model that writes an event's context, in ONNX Runtime."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from tokenizers import Tokenizer

from ripplekg.compiled.arrays import Array
from ripplekg.inference.runtime import Session
from ripplekg.inference.scene import Batch
from ripplekg.storage.graph import OPS, Graph

CARD_FILE, STUDENT_TOKENIZER_FILE = "student.json", "student.tokenizer.json"
READER_FILE, WRITER_FILE = "student.encoder.onnx", "student.decoder.onnx"
STUDENT_FILES = (READER_FILE, WRITER_FILE, STUDENT_TOKENIZER_FILE, CARD_FILE)

# A prompt's padding follows from its own length. Padding to a batch would change the last bits.
_PAD_TO = 16
_PROMPTS_AT_ONCE = 64
_REMEMBERED = 100_000


class StudentCard(msgspec.Struct, kw_only=True):
    """`student.json`: how the student writes, and what it learned from."""

    base: str
    teacher: str
    rationales: int  # all of them model-written
    tuned_until: int  # exclusive. It has been told what followed from earlier events
    loss_before: float  # Equation 6 for each token, on rationales that were set aside
    loss_after: float
    max_tokens: int
    start_token: int
    end_token: int


def student_card_in(folder: Path) -> StudentCard:
    return msgspec.json.decode((folder / CARD_FILE).read_bytes(), type=StudentCard)


def describe_change(graph: Graph, op: int, subject: int, relation: int, object: int) -> str:
    entities, verb = graph.entities.names, "New" if OPS[op] == "add" else "Ended"
    return f"{verb}: {entities[subject]}, {graph.relations.names[relation]}, {entities[object]}."


def describe_events(graph: Graph, batch: Batch, events: Array) -> list[str]:
    """All that the student is told of an event: its fact, and its text if it has one."""
    changes = batch.events[events][["op", "subject", "relation", "object"]].tolist()
    return [
        f"{describe_change(graph, *change)} {text or ''}".strip()
        for change, text in zip(changes, batch.texts[events], strict=True)
    ]


class Student:
    """Decodes greedily, so a context is a function of its prompt alone."""

    def __init__(self, folder: Path, provider: str) -> None:
        self._card = student_card_in(folder)
        self._tokenizer = Tokenizer.from_file(str(folder / STUDENT_TOKENIZER_FILE))
        self._reader = Session(folder / READER_FILE, provider)
        self._writer = Session(folder / WRITER_FILE, provider)
        self._written: dict[str, str] = {}  # the least recently used first
        self._lock = threading.Lock()  # the models of a process share their student

    def write(self, prompts: Sequence[str]) -> list[str]:
        with self._lock:
            return self._write(prompts)

    def _write(self, prompts: Sequence[str]) -> list[str]:
        end = self._card.end_token
        contexts = {one: self._written.pop(one, None) for one in dict.fromkeys(prompts)}
        self._written |= {one: text for one, text in contexts.items() if text is not None}
        for group, tokens, mask in self.batches([one for one in contexts if contexts[one] is None]):
            written = np.full((len(tokens), self._card.max_tokens), end)
            for position, (rows, logits) in enumerate(self.steps(tokens, mask)):
                written[rows, position] = logits.argmax(axis=1)
            texts = [self._tokenizer.decode(row[row != end].tolist()) for row in written]
            self._written.update(zip(group, texts, strict=True))
        found = [self._written[one] for one in prompts]
        for old in list(islice(self._written, max(len(self._written) - _REMEMBERED, 0))):
            del self._written[old]
        return found

    def batches(self, prompts: list[str]) -> Iterator[tuple[list[str], Array, Array]]:
        """Prompts of one padded length, with their tokens and the mask of those that are real."""
        by_length = defaultdict(list)
        for prompt in prompts:
            encoding = self._tokenizer.encode(prompt)
            encoding.pad(-(-len(encoding) // _PAD_TO) * _PAD_TO)
            by_length[len(encoding)].append((prompt, encoding.ids, encoding.attention_mask))
        for alike in by_length.values():
            for start in range(0, len(alike), _PROMPTS_AT_ONCE):
                group, tokens, mask = zip(*alike[start : start + _PROMPTS_AT_ONCE], strict=True)
                yield list(group), np.array(tokens, np.int64), np.array(mask, np.int64)

    def steps(self, tokens: Array, mask: Array) -> Iterator[tuple[Array, Array]]:
        """For each position: the rows that are still being written, and their logits."""
        rows = _at_least_two(np.arange(len(tokens)))
        memory = self._reader.run({"tokens": tokens[rows], "mask": mask[rows]})
        state = {"token": np.full(len(rows), self._card.start_token), "mask": mask[rows]}
        for place, array in enumerate(memory):
            state[f"memory_{place}"], state[f"past_{place}"] = array, array[:, :, :0]
        for _ in range(self._card.max_tokens):
            logits, *past = self._writer.run(state)
            yield rows, logits
            state["token"] = logits.argmax(axis=1)
            state.update((f"past_{place}", array) for place, array in enumerate(past))
            going = np.flatnonzero(state["token"] != self._card.end_token)
            if not len(going):
                return
            if len(going) < len(rows):
                going = _at_least_two(going)
                rows, state = rows[going], {name: array[going] for name, array in state.items()}


def _at_least_two(rows: Array) -> Array:
    """ONNX Runtime multiplies a single row by another kernel, which rounds differently."""
    return rows if len(rows) > 1 else np.repeat(rows, 2)
