"""The methods that pass messages over the event's subgraph. Each decodes with DistMult."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from ripplekg.inference.cascade.text import TextEncoder
from ripplekg.research.baselines.embeddings import WIDTH, DistMult
from ripplekg.research.baselines.network import Tensors
from ripplekg.research.baselines.scorer import BaselineCard
from ripplekg.training.examples import Training

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of torch.jit, on import
    from torch_geometric.nn import FastRGCNConv, RGATConv
    from torch_geometric.utils import scatter

_LAYERS, _BLOCKS = 2, 8


class _Relational(DistMult):
    """Layers that take each fact in both directions, and a loop on each node."""

    reads = ("edges",)
    layers: nn.ModuleList

    def initial(self, x: Tensors) -> Tensor:
        nodes: Tensor = self.entities(x["entity"])
        return nodes

    def encode(self, x: Tensors) -> tuple[Tensor, Tensor]:
        nodes, starts, ends = self.initial(x), x["edge_start"], x["edge_end"]
        loops = torch.arange(nodes.shape[0])
        edges = torch.stack([torch.cat([starts, ends, loops]), torch.cat([ends, starts, loops])])
        forward = 2 * x["edge_relation"]
        kinds = torch.cat([forward, forward + 1, torch.full_like(loops, self.kind_count)])
        for layer in self.layers:
            nodes = nodes + layer(nodes, edges, kinds).relu()
        return nodes, self.relations.weight


class TausPaper(_Relational):
    """TAUS as the CascadeKG paper has it: h0 = h_raw + W·z_text, then an R-GCN."""

    reads = ("edges", "text")  # type: ignore[assignment]

    def __init__(self, card: BaselineCard, training: Training, folder: Path) -> None:
        super().__init__(card, training, folder)
        self.text = nn.Linear(len(TextEncoder(folder, "cpu").embed("text")), WIDTH, bias=False)
        self.layers = nn.ModuleList(
            FastRGCNConv(WIDTH, WIDTH, self.kind_count + 1, num_blocks=_BLOCKS)
            for _ in range(_LAYERS)
        )

    def initial(self, x: Tensors) -> Tensor:
        nodes: Tensor = super().initial(x) + self.text(x["texts"])[x["node_text"]]
        return nodes


class RGat(_Relational):
    """Relational graph attention, across relations (Busbridge et al., 2019)."""

    def __init__(self, card: BaselineCard, training: Training, folder: Path) -> None:
        super().__init__(card, training, folder)
        self.layers = nn.ModuleList(
            RGATConv(WIDTH, WIDTH, self.kind_count + 1, num_blocks=_BLOCKS) for _ in range(_LAYERS)
        )


class _CompGcnLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.outgoing, self.incoming, self.loop, self.relation = (
            nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4)
        )
        self.loop_relation = nn.Parameter(torch.ones(WIDTH))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, nodes: Tensor, relations: Tensor, x: Tensors) -> tuple[Tensor, Tensor]:
        """Update nodes and relations. Those are `Network`'s two kinds of each, then the inverse."""
        total = self.loop(nodes * self.loop_relation)
        forward, starts, ends = 2 * x["edge_relation"], x["edge_start"], x["edge_end"]
        for weight, senders, kinds, receivers in (
            (self.outgoing, starts, forward, ends),
            (self.incoming, ends, 2 * len(relations) // 3 + x["edge_relation"], starts),
        ):
            composed = nodes.index_select(0, senders) * relations.index_select(0, kinds)
            total = total + weight(scatter(composed, receivers, 0, nodes.shape[0], reduce="mean"))
        return self.norm(total).tanh(), self.relation(relations)


class CompGcn(DistMult):
    """Composition by multiplication, with relations updated too (Vashishth et al., 2020)."""

    reads = ("edges",)

    def __init__(self, card: BaselineCard, training: Training, folder: Path) -> None:
        super().__init__(card, training, folder)
        self.inverses = nn.Parameter(torch.randn(self.kind_count // 2, WIDTH) * WIDTH**-0.5)
        self.layers = nn.ModuleList(_CompGcnLayer() for _ in range(_LAYERS))

    def encode(self, x: Tensors) -> tuple[Tensor, Tensor]:
        nodes, relations = super().encode(x)
        relations = torch.cat([relations, self.inverses])
        for layer in self.layers:
            nodes, relations = layer(nodes, relations, x)
        return nodes, relations
