"""Sums and products over table rows, without a tensor of the gathered rows.

Building that tensor, and its gradient, is most of the work of training on a CPU. On a GPU and in
ONNX these are the plain operations.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ripplekg.compiled.arrays import Array
from ripplekg.compiled.jit import kernel
from ripplekg.inference.forecast.ranker import row_sums


def gather_sum(table: Tensor, rows: Tensor) -> Tensor:
    """[t, d], [n, k] -> [n, d]. Padding is 0, comes last, and needs `table[0]` to be zero."""
    if _is_plain(table):
        return torch.nn.functional.embedding(rows, table).sum(1)
    return _GatherSum.apply(table, rows)  # type: ignore[no-any-return]


def gather_dot(table: Tensor, rows: Tensor, vectors: Tensor) -> Tensor:
    """[t, d], [n, k], [n, h, d] -> [n, h, k]: each vector times each of its rows."""
    if _is_plain(table):
        return vectors @ torch.nn.functional.embedding(rows, table).transpose(1, 2)
    return _GatherDot.apply(table, rows, vectors)  # type: ignore[no-any-return]


def _is_plain(table: Tensor) -> bool:
    return table.is_cuda or not torch.is_grad_enabled()


def _arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _GatherSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(table, rows)
        return torch.from_numpy(row_sums(*_arrays(table, rows)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(_sums_backward(*_arrays(*ctx.saved_tensors, gradient))), None


class _GatherDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, vectors: Tensor) -> Tensor:
        ctx.save_for_backward(table, rows, vectors)
        return torch.from_numpy(_dots(*_arrays(table, rows, vectors)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        of_table, of_vectors = _dots_backward(*_arrays(*ctx.saved_tensors, gradient))
        return torch.from_numpy(of_table), None, torch.from_numpy(of_vectors)


@kernel
def _sums_backward(table: Array, rows: Array, gradient: Array) -> Array:
    of_table = np.zeros_like(table)
    for item in range(len(rows)):
        for place in range(rows.shape[1]):
            row = rows[item, place]
            if row == 0:
                break
            for column in range(table.shape[1]):
                of_table[row, column] += gradient[item, column]
    return of_table


# Free to add in any order, and so with vector instructions; the order is fixed once compiled.
@numba.njit(fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def _dots(table: Array, rows: Array, vectors: Array) -> Array:
    dots = np.empty((len(rows), vectors.shape[1], rows.shape[1]), np.float32)
    for item in range(len(rows)):
        for place in range(rows.shape[1]):
            row = rows[item, place]
            for head in range(vectors.shape[1]):
                total = np.float32(0)
                for column in range(table.shape[1]):
                    total += table[row, column] * vectors[item, head, column]
                dots[item, head, place] = total
    return dots


@kernel
def _dots_backward(
    table: Array, rows: Array, vectors: Array, gradient: Array
) -> tuple[Array, Array]:
    of_table, of_vectors = np.zeros_like(table), np.zeros_like(vectors)
    for item in range(len(rows)):
        for place in range(rows.shape[1]):
            row = rows[item, place]
            for head in range(vectors.shape[1]):
                weight = gradient[item, head, place]
                if weight == 0:
                    continue
                for column in range(table.shape[1]):
                    of_table[row, column] += weight * vectors[item, head, column]
                for column in range(table.shape[1]):
                    of_vectors[item, head, column] += weight * table[row, column]
    return of_table, of_vectors
