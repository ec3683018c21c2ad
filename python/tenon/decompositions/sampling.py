"""Reading and writing images at given places."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .table import aten, count_to, decomposes, gradients, require, widened

LINEAR, NEAREST, CUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)


def _brought_inside(place: Tensor, size: int, padding: int, aligns_corners: bool) -> Tensor:
    if padding == REFLECTION:
        low, span = (0, size - 1) if aligns_corners else (-0.5, size)
        place = (
            (span - ((place - low).abs() % (2 * span) - span).abs() + low) if span else place * 0
        )
    if padding == ZEROS:
        return place
    # On the border itself there is no gradient.
    return place.where((place > 0) & (place < size - 1), place.detach().clamp(0, size - 1))


def _cubic(distance: Tensor) -> Tensor:
    x, a = distance.abs(), -0.75
    return torch.where(x <= 1, ((a + 2) * x - a - 3) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a)


def _taps(
    position: Tensor, size: int, mode: int, padding: int, aligns_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the places that are read and their weights."""
    place = (position + 1) / 2 * (size - 1) if aligns_corners else ((position + 1) * size - 1) / 2
    if mode == CUBIC:
        corners = [place.detach().floor() + step for step in range(-1, 3)]
        return [
            (_brought_inside(each, size, padding, aligns_corners), _cubic(place - each))
            for each in corners
        ]
    place = _brought_inside(place, size, padding, aligns_corners)
    if mode == NEAREST:
        return [(place.detach().round(), place * 0 + 1)]
    below = place.detach().floor()
    return [(below, below + 1 - place), (below + 1, place - below)]


@decomposes(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool) -> Tensor:
    sizes = x.shape[2:]
    require(
        grid.dim() == x.dim()
        and len(grid) == len(x)
        and grid.size(-1) == len(sizes)
        and all(sizes),
        f"grid_sampler(): the grid {list(grid.shape)} does not suit the input {list(x.shape)}",
    )
    require(x.dtype == grid.dtype, "grid_sampler(): expected input and grid to have same dtype")
    require(mode != CUBIC or len(sizes) == 2, "grid_sampler(): bicubic only supports 4D input")
    positions = widened(grid).flatten(1, -2).unsqueeze(1).unbind(-1)[::-1]
    axes = [
        _taps(position, size, mode, padding, aligns_corners)
        for position, size in zip(positions, sizes, strict=True)
    ]
    total: Any = 0
    for corner in itertools.product(*axes):
        flat: Any = 0
        inside: Any = True
        for (place, _), size in zip(corner, sizes, strict=True):
            flat = flat * size + place.long().clamp(0, size - 1)
            inside = (place >= 0) & (place < size) & inside
        values = x.flatten(2).gather(2, flat.expand(-1, x.size(1), -1))
        total = total + (values * math.prod(weight for _, weight in corner)).where(inside, 0)
    out: Tensor = total.unflatten(2, grid.shape[1:-1]).to(x.dtype)
    return out


@decomposes(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def grid_sample_backward(grad: Tensor, x: Tensor, grid: Tensor, *settings: Any) -> Any:
    return gradients(lambda a, b: grid_sample(a, b, *settings[:3]), [x, grid], grad)


@decomposes(aten.max_unpool2d.default, aten.max_unpool3d.default)
def max_unpool(x: Tensor, places: Tensor, sizes: Sequence[int], *_: Sequence[int]) -> Tensor:
    leading = x.dim() - len(sizes)
    require(leading in (1, 2) and x.shape == places.shape, "max_unpool: the shapes do not agree")
    require(all(x.shape[1:]), "max_unpool: only the batch may be empty")
    out = x.new_zeros(*x.shape[:leading], math.prod(sizes))
    out.scatter_(-1, places.flatten(leading), x.flatten(leading))
    return out.view(*x.shape[:leading], *sizes)


@decomposes(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def fractional_max_pool(
    x: Tensor, window: Sequence[int], sizes: Sequence[int], samples: Tensor
) -> Any:
    axes = len(sizes)
    batch = x if x.dim() == axes + 2 else x[None]
    require(batch.dim() == axes + 2 and samples.dim() == 3, "fractional_max_pool: wrong rank")
    # PyTorch has the width's sample first in two dimensions, and last in three.
    shares = samples[: len(batch)].unbind(-1)[:: -1 if axes == 2 else 1]
    places: Any = 0
    for axis, (width, count, share) in enumerate(zip(window, sizes, shares, strict=True)):
        length, steps = batch.size(2 + axis), count_to(count, x)
        require(0 < width <= length - count + 1, "fractional_max_pool: the window is too large")
        stride, share = (length - width) / max(count - 1, 1), share[..., None]
        starts = ((steps + share) * stride).long() - (share * stride).long()
        along = starts.where(steps < count - 1, length - width)[..., None] + count_to(width, x)
        shape = [1] * (2 * axes)
        shape[axis], shape[axes + axis] = count, width
        places = places * length + along.view(*along.shape[:2], *shape)
    places = places.flatten(-axes)
    values, winners = batch.flatten(2).gather(2, places.flatten(2)).view(places.shape).max(-1)
    shape = [*x.shape[:-axes], *sizes]
    return values.view(shape), places.gather(-1, winners[..., None]).view(shape)
