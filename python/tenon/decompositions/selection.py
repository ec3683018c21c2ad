"""Order statistics, and membership."""

from typing import Any

import torch
from torch import Tensor

from .table import aten, count_to, decomposes, require

Picked = tuple[Tensor, Tensor]


def _sorted(x: Tensor, dim: int, name: str) -> Picked:
    values, places = torch.atleast_1d(x).sort(dim=dim, stable=True)
    require(
        values.size(dim), f"{name}(): Expected reduction dim to have non-zero size.", IndexError
    )
    return values, places


def _pick(x: Tensor, ordered: Picked, dim: int, rank: Tensor, keepdim: bool) -> Picked:
    values, places = (each.gather(dim, rank) for each in ordered)
    if keepdim and x.dim() > 0:
        return values, places
    return values.squeeze(dim), places.squeeze(dim)


@decomposes(aten.kthvalue.default, apart=True)
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Picked:
    ordered = _sorted(x, dim, "kthvalue")
    require(1 <= k <= ordered[0].size(dim), f"kthvalue(): selected number k out of range: {k}")
    return _pick(x, ordered, dim, torch.full_like(ordered[1].narrow(dim, 0, 1), k - 1), keepdim)


def _median(x: Tensor, dim: int, keepdim: bool, passes_nan_on: bool) -> Picked:
    ordered = _sorted(x, dim, "median")
    numbers = (~ordered[0].isnan()).sum(dim, keepdim=True)
    rank = (numbers - 1).clamp(min=0) // 2
    if passes_nan_on:
        rank = torch.where(numbers < ordered[0].size(dim), numbers, rank)
    return _pick(x, ordered, dim, rank, keepdim)


@decomposes(aten.median.dim)
def median_along(x: Tensor, dim: int, keepdim: bool = False) -> Picked:
    return _median(x, dim, keepdim, passes_nan_on=True)


@decomposes(aten.nanmedian.dim)
def nanmedian_along(x: Tensor, dim: int, keepdim: bool = False) -> Picked:
    return _median(x, dim, keepdim, passes_nan_on=False)


@decomposes(aten.median.default)
def median(x: Tensor) -> Tensor:
    return median_along(x.flatten(), 0)[0] if x.numel() else x.new_full((), torch.nan)


@decomposes(aten.nanmedian.default)
def nanmedian(x: Tensor) -> Tensor:
    return nanmedian_along(x.flatten(), 0)[0] if x.numel() else x.new_full((), torch.nan)


@decomposes(aten.mode.default)
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Picked:
    ordered = _sorted(x, dim, "mode")
    rows = ordered[0].movedim(dim, -1)
    places = count_to(rows.size(-1), x)
    run_starts = torch.where(rows != rows.roll(1, -1), places, 0).cummax(-1).values
    last_of_longest = (places - run_starts).argmax(-1, keepdim=True)
    return _pick(x, ordered, dim, last_of_longest.movedim(-1, dim), keepdim)


@decomposes(aten.isin.Tensor_Tensor)
def isin(x: Tensor, among: Tensor, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    require(torch.bool not in (x.dtype, among.dtype), "Unsupported input type for isin(): Bool")
    among = among.flatten()
    if among.numel() <= 16:
        found = (x.unsqueeze(-1) == among).any(-1)
    else:
        among = among.sort().values
        bounds = among.where(~among.isnan(), torch.inf) if among.is_floating_point() else among
        found = among[torch.searchsorted(bounds, x).clamp(max=among.numel() - 1)] == x
    return ~found if invert else found


@decomposes(aten.isin.Tensor_Scalar)
def is_number(x: Tensor, number: float, *, invert: bool = False, **_: bool) -> Tensor:
    return x != number if invert else x == number


@decomposes(aten.isin.Scalar_Tensor)
def has_number(number: float, among: Tensor, *, invert: bool = False, **_: bool) -> Tensor:
    return (among != number).all() if invert else (among == number).any()


def _places_where(is_set: Tensor, dtype: torch.dtype) -> Tensor:
    return is_set.nonzero().T.contiguous().to(dtype)


@decomposes(aten.tril_indices.default)
def tril_indices(
    rows: int, columns: int, offset: int, dtype: torch.dtype = torch.int64, **options: Any
) -> Tensor:
    return _places_where(torch.ones(rows, columns, dtype=torch.bool, **options).tril(offset), dtype)


@decomposes(aten.triu_indices.default)
def triu_indices(
    rows: int, columns: int, offset: int, dtype: torch.dtype = torch.int64, **options: Any
) -> Tensor:
    return _places_where(torch.ones(rows, columns, dtype=torch.bool, **options).triu(offset), dtype)


@decomposes(aten.nonzero_static.default)
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    require(size >= 0, "nonzero_static: 'size' must be an non-negative integer")
    if x.dim() == 0 or x.numel() == 0:
        return x.new_full((size, x.dim()), fill_value, dtype=torch.int64)
    places = torch.searchsorted((x != 0).flatten().cumsum(0), count_to(size, x) + 1)[:, None]
    strides = [x.shape[axis + 1 :].numel() for axis in range(x.dim())]
    columns = [places // stride % extent for stride, extent in zip(strides, x.shape, strict=True)]
    return torch.where(places < x.numel(), torch.cat(columns, 1), fill_value)
