"""Distinct values and histograms. Where the values decide the result's size, they cost a wait."""

from typing import Any

import torch
from torch import Tensor

from .table import aten, count_to, decomposes, require, widened

Three = tuple[Tensor, Tensor, Tensor]


def _runs(rows: Tensor, order: Tensor, wants_inverse: bool, wants_counts: bool) -> Three:
    """The first of each run of equal rows, taken in that order."""
    ordered = rows[order]
    differs = ordered[1:] != ordered[:-1]
    is_first = order.new_ones(order.shape, dtype=torch.bool)
    is_first[1:] = differs.flatten(1).any(1) if differs.dim() > 1 else differs
    starts = is_first.nonzero()[:, 0]
    inverse = counts = order.new_empty(0)
    if wants_inverse:
        inverse = torch.empty_like(order).scatter_(0, order, is_first.cumsum(0) - 1)
    if wants_counts:
        counts = starts.diff(append=starts.new_full((1,), len(order)))
    return ordered[starts], inverse, counts


def _of_elements(x: Tensor, order: Tensor, wants_inverse: bool, wants_counts: bool) -> Three:
    values, inverse, counts = _runs(x.flatten(), order, wants_inverse, wants_counts)
    return values, inverse.view(x.shape) if wants_inverse else inverse, counts


def _of_slices(x: Tensor, dim: int, sorts: bool) -> Any:
    if x.numel() == 0:
        return NotImplemented
    rows = x.movedim(dim, 0)
    order = count_to(len(rows), x)
    for column in reversed(rows.reshape(len(rows), -1).unbind(1)) if sorts else ():
        order = order[column[order].argsort(stable=True)]
    values, inverse, counts = _runs(rows, order, True, True)
    return values.movedim(0, dim), inverse, counts


@decomposes(aten._unique2.default)
def unique(x: Tensor, _: bool = True, inverse: bool = False, counts: bool = False) -> Three:
    return _of_elements(x, x.flatten().argsort(stable=True), inverse, counts)


@decomposes(aten._unique.default)
def unique_without_counts(x: Tensor, _: bool = True, inverse: bool = False) -> tuple[Tensor, ...]:
    return unique(x, True, inverse)[:2]


@decomposes(aten.unique_dim.default)
def unique_slices(x: Tensor, dim: int, *_: bool) -> Any:
    return _of_slices(x, dim, sorts=True)


@decomposes(aten.unique_dim_consecutive.default)
def unique_consecutive_slices(x: Tensor, dim: int, *_: bool) -> Any:
    return _of_slices(x, dim, sorts=False)


@decomposes(aten.unique_consecutive.default)
def unique_consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> Any:
    if dim is None or (dim == 0 and x.dim() == 1):
        return _of_elements(x, count_to(x.numel(), x), inverse, counts)
    return _of_slices(x, dim, sorts=False)


@decomposes(aten.bincount.default)
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    require(minlength >= 0, "minlength should be >= 0")
    if x.dim() == 1 and x.numel() == 0:
        return x.new_zeros(minlength, dtype=torch.int64)
    require(not x.is_floating_point(), "bincount takes integers", NotImplementedError)
    require(x.dim() == 1 and x.min() >= 0, "bincount only supports 1-d non-negative inputs.")
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    require(weights.shape == x.shape, "weights should be 1-d and have the same length as input")
    return weights.new_zeros(max(int(x.max()) + 1, minlength)).index_add_(0, x.long(), weights)


@decomposes(aten.histc.default)
def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    require(bins > 0, "torch.histc: bins must be > 0")
    if low == high and x.numel():
        low, high = x.min().item(), x.max().item()
    if low == high:
        low, high = low - 1, high + 1
    require(-torch.inf < low < high < torch.inf, f"torch.histc: bad range [{low}, {high}]")
    values = widened(x.flatten())
    places = ((values - low) * bins / (high - low)).long().clamp(0, bins - 1)
    inside = ((values >= low) & (values <= high)).long()
    return inside.new_zeros(bins).index_add_(0, places, inside).to(x.dtype)
