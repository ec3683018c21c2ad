"""Embedding bags, and the renormalising of embeddings."""

from typing import Any

import torch
from torch import Tensor

from .table import aten, count_to, decomposes, require, widened

SUM, MEAN, MAX = range(3)


@decomposes(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = SUM,
    sparse: bool = False,
    factors: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    require(weight.dim() == 2, "weight has to be a 2D Tensor")
    require(factors is None or mode == SUM, "per_sample_weights needs mode='sum'")
    ids, count = ids.flatten(), len(offsets) - has_last_offset
    if len(offsets):
        torch._assert_async((offsets[0] == 0) & (offsets[-1] <= len(ids)))
    # Ids that belong to no bag go to one more, which is dropped.
    bags = torch.searchsorted(offsets, count_to(len(ids), ids), right=True) - 1
    bags = bags.where((ids != padding) & (bags >= 0), count)
    sizes = bags.new_zeros(count + 1).index_add_(0, bags, torch.ones_like(bags))
    rows = widened(torch.embedding(weight, ids))
    out = rows.new_zeros(count + 1, weight.size(1))
    winners = sizes
    if mode == MAX:
        out.index_reduce_(0, bags, rows, "amax", include_self=False)
        places = torch.where(rows == out[bags], count_to(len(ids), ids)[:, None], len(ids))
        first = torch.full_like(out, len(ids), dtype=torch.int64)
        winners = torch.cat([ids, ids.new_zeros(1)])[first.index_reduce_(0, bags, places, "amin")]
    else:
        out.index_add_(0, bags, rows if factors is None else rows * factors.reshape(-1, 1))
    if mode == MEAN:
        out /= sizes.clamp(min=1)[:, None]
    return out[:count].to(weight.dtype), bags, sizes[:count], winners[:count]


def _with_dropped_bag(x: Tensor) -> Tensor:
    return torch.cat([x, x.new_zeros(1, *x.shape[1:])])


@decomposes(aten._embedding_bag_backward.default)
def embedding_bag_backward(
    grad: Tensor,
    ids: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    row_count: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    factors: Tensor | None,
    padding: int = -1,
) -> Any:
    require(not sparse, "Tenon has no sparse gradients; use sparse=False", NotImplementedError)
    if mode == MAX:
        sums = grad.new_zeros(row_count, grad.size(1))
        return sums.scatter_add_(0, winners.long(), grad.where(sizes[:, None] > 0, 0))
    if mode == MEAN:
        grad = grad / sizes.clamp(min=1)[:, None]
    rows = _with_dropped_bag(grad)[bags]
    if factors is not None:
        rows = rows * factors.reshape(-1, 1)
    return aten.embedding_dense_backward(rows, ids.flatten(), row_count, padding, by_frequency)


@decomposes(aten._embedding_bag_per_sample_weights_backward.default)
def factors_backward(
    grad: Tensor, weight: Tensor, ids: Tensor, offsets: Tensor, bags: Tensor, *_: int
) -> Tensor:
    return (_with_dropped_bag(grad)[bags] * torch.embedding(weight, ids)).sum(1)


@decomposes(aten.embedding_renorm_.default)
def embedding_renorm_(weight: Tensor, ids: Tensor, limit: float, order: float) -> Tensor:
    ids = ids.flatten().long()
    rows = torch.embedding(weight, ids)
    norms = torch.linalg.vector_norm(rows, order, 1, keepdim=True)
    rows = torch.where(norms > limit, rows * (limit / (norms + 1e-7)), rows)
    return weight.index_copy_(0, ids, rows)
