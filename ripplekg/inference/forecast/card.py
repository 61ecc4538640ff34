"""A forecaster's card: its kind, its clock, and the names for which it has embeddings."""

from pathlib import Path
from typing import Literal, Self

import msgspec
import numpy as np

from ripplekg.compiled.arrays import Array, with_room
from ripplekg.inference.forecast.timeline import TickScale, Timeline
from ripplekg.storage.graph import Graph

Kind = Literal["ranker", "titer", "recurrency", "tango"]

# Rows of the embedding tables. Row 0 of each is padding, and stands for an unknown entity too.
STAY, UNKNOWN_RELATION, _FIRST_RELATION = 1, 2, 4
CARD_FILE = "forecast.json"


class Enhancement(msgspec.Struct, frozen=True):
    """Settings of the enhancement layer."""

    own_share: float = 0.7  # λ
    decay: float = 0.3  # μ, a tick
    count: int = 20  # similar entities


class ForecasterCard(msgspec.Struct):
    """Describes a forecaster. Names are only appended, so rows keep their meaning as it grows."""

    kind: Kind
    clock: TickScale
    trained_until: int
    enhancement: Enhancement | None = None
    entities: list[str] = []
    relations: list[str] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        return msgspec.json.decode((folder / CARD_FILE).read_bytes(), type=cls)

    def write(self, folder: Path) -> None:
        (folder / CARD_FILE).write_bytes(msgspec.json.encode(self))

    def table_sizes(self) -> tuple[int, int]:
        return 1 + len(self.entities), _FIRST_RELATION + 2 * len(self.relations)


class TimelineReader:
    """A timeline as one model reads it, with a table row for each entity and directed relation."""

    def __init__(self, timeline: Timeline, card: ForecasterCard) -> None:
        self.timeline, self.card = timeline, card
        self.entity_rows: Array = np.zeros(1, np.int32)
        self.relation_rows: Array = np.zeros(0, np.int32)
        self._entities = {name: 1 + place for place, name in enumerate(card.entities)}
        self._relations = {
            name: _FIRST_RELATION + 2 * place for place, name in enumerate(card.relations)
        }
        self._entity_count = 0

    @property
    def graph(self) -> Graph:
        return self.timeline.graph

    def catch_up(self) -> Self:
        """Take in what the graph has gained.

        Only this reads the graph, so a reader can be made while the graph grows.
        """
        self.timeline.catch_up()
        start, end = self._entity_count, len(self.graph.entities)
        if start == end and len(self.relation_rows) == 2 * len(self.graph.relations):
            return self
        # The last place stays 0, so that NONE as an index gives the padding row.
        self.entity_rows = with_room(self.entity_rows, end + 1)
        self.entity_rows[start:end] = [
            self._entities.get(name, 0) for name in self.graph.entities.names[start:]
        ]
        self._entity_count = end
        rows = [
            self._relations.get(name, UNKNOWN_RELATION) + direction
            for name in self.graph.relations.names[len(self.relation_rows) // 2 :]
            for direction in range(2)
        ]
        self.relation_rows = np.append(self.relation_rows, np.array(rows, np.int32))
        return self
