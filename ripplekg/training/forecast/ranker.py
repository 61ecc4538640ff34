"""The ranker: a small network that weighs each candidate's evidence."""

import re
from pathlib import Path
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ripplekg.inference.forecast.card import UNKNOWN_RELATION, ForecasterCard, TimelineReader
from ripplekg.inference.forecast.evidence import BANDS, CONTEXT, FEATURES, PARTS
from ripplekg.inference.forecast.ranker import (
    RANKER_FILE,
    TABLES_SUFFIX,
    WIDTH,
    evidence_for,
    no_walks,
    ranker_inputs,
)
from ripplekg.inference.forecast.timeline import QUERY, WORD_ROWS
from ripplekg.training.export import export_onnx
from ripplekg.training.forecast.gather import gather_dot, gather_sum
from ripplekg.training.forecast.loop import DEVICE, Model, reproducible, tensors
from ripplekg.training.forecast.past import Past, QueryExamples

_HIDDEN, _EDGE, _WORD, _ENTITY, _RELATION = 64, 16, 16, 32, 32
_LEARNT = 3 * _EDGE + _WORD  # of a candidate: three kinds of edges, and its words
_RELATION_WORDS, _RELATION_WORD_ROWS = 6, 2048
_FORGET = 0.3


def _scaled(counts: Tensor) -> Tensor:
    return torch.log(counts * 20 + 1) * 0.4


def _words_of_relations(card: ForecasterCard) -> Tensor:
    """By relation row, hashes of the direction and the first words: `Reject ...` are all alike."""
    table = np.zeros((card.table_sizes()[1], _RELATION_WORDS), np.int32)
    first = len(table) - 2 * len(card.relations)
    for place, name in enumerate(card.relations):
        words = ["", *re.findall(r"\w+", name.lower())][:_RELATION_WORDS]
        for direction in range(2):
            hashes = np.array([crc32(f"{word}{direction}".encode()) for word in words])
            table[first + 2 * place + direction, : len(words)] = 1 + hashes % (
                _RELATION_WORD_ROWS - 1
            )
    return torch.from_numpy(table).to(DEVICE)


class RankerModel(Model):
    """One of the ranker's networks, as it is trained.

    `without` hides `paths`, `groups`, `edges` or `names` (embeddings of entities and words).
    """

    def __init__(self, number: int, without: tuple[str, ...]) -> None:
        super().__init__()
        self.number, self.without = number, without
        self.entities = nn.Parameter(torch.zeros(0, _ENTITY))
        self.relations = nn.Parameter(torch.zeros(0, _RELATION))
        self.of_query = nn.Sequential(
            nn.Linear(CONTEXT + _RELATION + _ENTITY + _WORD + _EDGE, 128), nn.ReLU()
        )
        self.steer = nn.Linear(128, 2 * _HIDDEN + _LEARNT + _ENTITY + 1)
        self.of_edge = nn.Linear(_RELATION, 4 * _EDGE)
        self.bands = nn.Parameter(torch.linspace(1, 0.2, BANDS)[:, None].repeat(1, 4 * _EDGE))
        self.first = nn.Linear(FEATURES + _LEARNT, _HIDDEN, bias=False)
        self.words = nn.Parameter(0.05 * torch.randn(WORD_ROWS - 1, _WORD))
        self.second = nn.Linear(_HIDDEN, _HIDDEN)
        self.relation_words = nn.Parameter(0.05 * torch.randn(_RELATION_WORD_ROWS - 1, _RELATION))
        self._wording = torch.zeros(0)  # set by `survey`

    def extra_repr(self) -> str:
        return repr(self.without)

    def survey(self, past: Past, reader: TimelineReader, until: int) -> None:
        self._wording = _words_of_relations(reader.card)

    def tables(self) -> dict[str, Tensor]:
        """For each input that names several rows, the table that they are in."""
        words = functional.pad(self.words, (0, 0, 1, 0)) * ("names" not in self.without)
        codes = (self.of_edge(self._relations())[1:, None] * self.bands).flatten(0, 1)
        codes = functional.pad(codes, (0, 0, BANDS, 0)) * ("edges" not in self.without)
        of_pair, of_own, of_kin, of_subject = torch.split(codes, _EDGE, 1)
        return {
            "entity_words": words,
            "words": words,
            "pair_edges": of_pair,
            "own_edges": of_own,
            "kin_edges": of_kin * ("groups" not in self.without),
            "subject_edges": of_subject,
        }

    def summed(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Replace each list of table rows among the inputs by the sum of those rows."""
        sums = dict(inputs)
        for name, table in self.tables().items():
            rows = inputs[name]
            sums[name] = gather_sum(table, rows.flatten(0, -2)).view(*rows.shape[:-1], -1)
        return sums

    def _relations(self) -> Tensor:
        words = functional.pad(self.relation_words, (0, 0, 1, 0))
        return self.relations + gather_sum(words, self._wording)

    def logits(
        self,
        entity: Tensor,
        relation: Tensor,
        entity_words: Tensor,
        words: Tensor,
        context: Tensor,
        candidates: Tensor,
        padding: Tensor,
        features: Tensor,
        pair_edges: Tensor,
        own_edges: Tensor,
        kin_edges: Tensor,
        subject_edges: Tensor,
    ) -> Tensor:
        """Score the candidates as [queries, 1 + width]. The first is for any other answer."""
        if hidden_columns := [c for part in self.without for c in PARTS.get(part, ())]:
            shown = np.isin(np.arange(FEATURES), hidden_columns, invert=True)
            features = features * torch.from_numpy(shown).to(features)
        if "names" in self.without:
            entity, candidates = entity * 0, candidates * 0
        asked = (
            subject_edges / 2,
            entity_words,
            _scaled(context),
            functional.embedding(relation, self._relations()),
            functional.embedding(entity, self.entities),
        )
        bias, readout, gates, taste, elsewhere = self.steer(
            self.of_query(torch.cat(asked, 1))
        ).split([_HIDDEN, _HIDDEN, _LEARNT, _ENTITY, 1], 1)
        learnt = torch.cat((pair_edges, own_edges, kin_edges, words), 2)
        hidden = self.first(torch.cat((_scaled(features), learnt * (1 + gates[:, None])), 2))
        hidden = self.second((hidden + bias[:, None]).relu()).relu()
        scores = (readout[:, None] @ hidden.transpose(1, 2)) + gather_dot(
            self.entities, candidates, taste[:, None]
        )
        return torch.cat((elsewhere, scores[:, 0].masked_fill(padding, -1e4)), 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.logits(*inputs).softmax(1)[:, 1:]

    def loss(self, reader: TimelineReader, examples: QueryExamples, progress: float) -> Tensor:
        evidence = evidence_for(reader, examples.queries, examples.walks, WIDTH)
        inputs = tensors(ranker_inputs(reader, examples.queries, evidence))
        # Hiding names trains the rows for unknown ones, and keeps the others from being memorised.
        for name in ("entity", "candidates"):
            inputs[name] = inputs[name] * (torch.rand(inputs[name].shape) > _FORGET).to(
                inputs[name]
            )
        relation = inputs["relation"]
        hidden = (torch.rand(len(relation)) < 0.02).to(relation.device)
        inputs["relation"] = torch.where(hidden, UNKNOWN_RELATION + relation % 2, relation)
        is_answer = evidence.candidates == examples.answers[:, None]
        places = np.where(is_answer.any(1), is_answer.argmax(1) + 1, 0)
        return functional.cross_entropy(
            self.logits(**self.summed(inputs)), torch.from_numpy(places).to(relation.device)
        )

    def export(self, past: Past, reader: TimelineReader, until: int, folder: Path) -> None:
        self.survey(past, reader, until)
        queries = np.zeros(2, QUERY)
        inputs = ranker_inputs(reader, queries, evidence_for(reader, queries, no_walks(2), WIDTH))
        path = folder / RANKER_FILE.format(self.number)
        with torch.no_grad(), reproducible(0):
            export_onnx(self, self.summed(tensors(inputs)), ["scores"], path, free_axes=2)
            tables = {name: table.cpu().numpy() for name, table in self.tables().items()}
        fields = [(name, table.dtype, table.shape) for name, table in tables.items()]
        np.save(path.with_suffix(TABLES_SUFFIX), np.array(tuple(tables.values()), fields))
