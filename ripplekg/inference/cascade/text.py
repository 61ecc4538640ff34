"""The text that conditions TAUS, and its sentence embedding."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from ripplekg.compiled.arrays import Array, distinct
from ripplekg.inference.cascade.student import STUDENT_FILES, Student, describe_events
from ripplekg.inference.runtime import Session, shared
from ripplekg.inference.scene import Batch
from ripplekg.messages import Op
from ripplekg.settings import Context
from ripplekg.storage.graph import OPS, Graph

ENCODER_FILE, TOKENIZER_FILE = "text.onnx", "tokenizer.json"


def sentence_for(op: Op, relation: str) -> str:
    """Stands in for an event without text. It names no entity, so its embedding can be reused."""
    return f"The relation '{relation}' {'now' if op == 'add' else 'no longer'} holds."


class TextEncoder:
    """Embeds one text at a time, since padding to a batch would change the last bits."""

    def __init__(self, folder: Path, provider: str) -> None:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        session = Session(folder / ENCODER_FILE, provider)

        @lru_cache(maxsize=8192)
        def embed(text: str) -> Array:
            [embedding] = session.run({"tokens": np.array([tokenizer.encode(text).ids], np.int64)})
            return np.asarray(embedding[0])

        self.embed = embed


class EventTexts:
    """The embedded context of triggers. With no context it is a single zero, which says nothing."""

    def __init__(self, folder: Path, graph: Graph, context: Context, provider: str) -> None:
        self._graph = graph
        self._encoder, self._student = None, None
        if context != "none":
            self._encoder = shared(TextEncoder, folder, (ENCODER_FILE, TOKENIZER_FILE), provider)
        if context == "student":
            self._student = shared(Student, folder, STUDENT_FILES, provider)

    def of(self, batch: Batch, triggers: Array) -> tuple[Array, Array]:
        """The distinct embeddings, [u, dimensions], and each trigger's row of them."""
        if self._encoder is None:
            return np.zeros((1, 1), np.float32), np.zeros(len(triggers), np.int64)
        # Triggers share a text if it is their event's, or if they have none and the same sentence.
        events = triggers["event"]
        is_told = True if self._student else batch.texts[events].astype(bool)
        kinds = 2 * triggers["relation"].astype(np.int64) + triggers["op"]
        keys, rows = distinct(np.where(is_told, -1 - events, kinds))
        return np.array([self._encoder.embed(text) for text in self._texts(batch, keys)]), rows

    def _texts(self, batch: Batch, keys: Array) -> list[str]:
        if self._student:
            return self._student.write(describe_events(self._graph, batch, -1 - keys))
        relations = self._graph.relations.names
        return [
            batch.texts[-1 - key] if key < 0 else sentence_for(OPS[key & 1], relations[key >> 1])
            for key in keys.tolist()
        ]
