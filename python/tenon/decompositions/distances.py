"""Distances between rows."""

from typing import Any

import torch
from torch import Tensor

from .table import aten, decomposes, gradients, require

BLOCK = 1 << 24  # the differences that exist at once


def _blocks(a: Tensor, b: Tensor) -> int:
    batch = torch.Size(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])).numel()
    return max(BLOCK // max(batch * b.shape[-2:].numel(), 1), 1)


def _distances(a: Tensor, b: Tensor, order: float) -> Tensor:
    differences = a.unsqueeze(-2) - b.unsqueeze(-3)
    if a.size(-1) == 0:
        return differences.sum(-1)
    norms: Tensor = torch.linalg.vector_norm(differences, order, -1)
    return norms


@decomposes(aten._cdist_forward.default)
def cdist(a: Tensor, b: Tensor, order: float, _: int | None) -> Tensor:
    require(min(a.dim(), b.dim()) >= 2, "cdist only supports at least 2D tensors")
    require(a.size(-1) == b.size(-1), "X1 and X2 must have the same number of columns.")
    require(order >= 0, "cdist only supports non-negative p values")
    return torch.cat([_distances(rows, b, order) for rows in a.split(_blocks(a, b), -2)], -2)


@decomposes(aten._cdist_backward.default)
def cdist_backward(grad: Tensor, a: Tensor, b: Tensor, order: float, _: Tensor) -> Tensor:
    a, step = a.expand(*grad.shape[:-1], -1), _blocks(a, b)
    parts = [
        gradients(lambda rows: _distances(rows, b.detach(), order), [rows], share)[0]
        for rows, share in zip(a.split(step, -2), grad.split(step, -2), strict=True)
    ]
    return torch.cat(parts, -2)


def _pairs(x: Tensor) -> Any:
    return tuple(torch.triu_indices(len(x), len(x), 1, device=x.device))


@decomposes(aten._pdist_forward.default)
def pdist(x: Tensor, order: float = 2) -> Tensor:
    return cdist(x, x, order, None)[_pairs(x)]


@decomposes(aten._pdist_backward.default)
def pdist_backward(grad: Tensor, x: Tensor, order: float, distances: Tensor) -> Tensor:
    square = grad.new_zeros(len(x), len(x)).index_put_(_pairs(x), grad)
    return cdist_backward(square + square.T, x, x, order, distances)
