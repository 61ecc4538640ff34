"""What the baselines have in common."""

from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn

from ripplekg.research.baselines.scorer import BaselineCard, Reading
from ripplekg.training.examples import Training

Tensors = dict[str, Tensor]


class Network(nn.Module):
    """A network that scores triples. To delete a fact counts as a relation of its own."""

    reads: ClassVar[tuple[Reading, ...]] = ()
    # The middle of the three rates that are tried, and a training's length.
    learning_rate: ClassVar[float] = 0.01
    steps: ClassVar[int] = 1200
    candidates_a_step: ClassVar[int] = 256

    def __init__(self, card: BaselineCard, training: Training, folder: Path) -> None:
        """Writes to the folder what its inputs need, such as a tokenizer."""
        super().__init__()
        self.kind_count = 2 * (len(card.relations) + 1)
        self.scale = nn.Parameter(torch.ones(()))
        self.bias = nn.Parameter(torch.zeros(self.kind_count))

    def scores(self, x: Tensors, true: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """Each candidate's score and, if it is told which are true, the method's own loss."""
        raise NotImplementedError

    def forward(self, x: Tensors, true: Tensor | None = None) -> tuple[Tensor, Tensor | float]:
        scores, own_loss = self.scores(x, true)
        return self.scale * scores + self.bias[query_kinds(x)[x["query"]]], own_loss


def query_kinds(x: Tensors) -> Tensor:
    return 2 * x["query_relation"] + x["query_op"]


def contrast(logits: Tensor, x: Tensors, true: Tensor, smoothing: float = 0) -> Tensor:
    """Cross entropy of each true object against the columns that are not true for its query.

    logits: [true candidates, the step's nodes and any further negatives].
    """
    queries, objects = x["query"][true], x["object_node"][true]
    same = x["name_tokens"] if "name_tokens" in x else x["entity"][:, None]
    # An entity has a node in each subgraph that holds it, and none of those is a negative.
    copies = (same[objects][:, None] == same).all(dim=2).float()
    also_true = (queries[:, None] == queries).float() @ copies > 0
    also_true[torch.arange(len(objects)), objects] = False
    also_true = nn.functional.pad(also_true, (0, logits.shape[1] - len(same)))
    logs = logits.masked_fill(also_true, -1e4).log_softmax(dim=1)
    spread = logs.masked_fill(also_true, 0).sum(dim=1) / (~also_true).sum(dim=1)
    own = logs.gather(1, objects[:, None])[:, 0]
    return -((1 - smoothing) * own + smoothing * spread).mean()
