"""The ways in which an event's text conditions its nodes (CascadeKG, section 3.2 and appendix F).

Each is made as `FUSIONS[name](width, text_width)`, and called with
    nodes: [n, width] the embeddings h
    texts: [u, text_width] the distinct text embeddings z
    rows: [n] each node's row of `texts`
Texts are projected before they are spread over the nodes, since many nodes share one.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ripplekg.settings import Fusion


class Additive(nn.Module):
    """h + W·z"""

    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.project = nn.Linear(text_width, width, bias=False)

    def forward(self, nodes: Tensor, texts: Tensor, rows: Tensor) -> Tensor:
        shift: Tensor = self.project(texts)
        return nodes + shift[rows]


class Gated(nn.Module):
    """h + sigmoid(Wg·z) ⊙ Wu·z"""

    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.project = nn.Linear(text_width, 2 * width, bias=False)

    def forward(self, nodes: Tensor, texts: Tensor, rows: Tensor) -> Tensor:
        return nodes + nn.functional.glu(self.project(texts))[rows]


class Film(nn.Module):
    """gamma(z) ⊙ h + beta(z), with gamma near 1 at the start."""

    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.gamma, self.beta = nn.Linear(text_width, width), nn.Linear(text_width, width)
        nn.init.ones_(self.gamma.bias)

    def forward(self, nodes: Tensor, texts: Tensor, rows: Tensor) -> Tensor:
        fused: Tensor = self.gamma(texts)[rows] * nodes + self.beta(texts)[rows]
        return fused


class Mlp(nn.Module):
    """MLP([h; W·z]), of two layers."""

    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.project = nn.Linear(text_width, width, bias=False)
        self.mix = nn.Sequential(
            nn.Linear(2 * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, nodes: Tensor, texts: Tensor, rows: Tensor) -> Tensor:
        fused: Tensor = self.mix(torch.cat([nodes, self.project(texts)[rows]], 1))
        return fused


FUSIONS: dict[Fusion, Callable[[int, int], nn.Module]] = {
    "additive": Additive,
    "gated": Gated,
    "film": Film,
    "mlp": Mlp,
}
