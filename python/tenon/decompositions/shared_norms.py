"""The steps of `SyncBatchNorm`, which PyTorch has for CUDA alone."""

from typing import Any

from torch import Tensor

from .table import aten, decomposes, widened


def _others(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _across(channels: Tensor, x: Tensor) -> Tensor:
    return channels.view(-1, *[1] * (x.dim() - 2))


@decomposes(aten.batch_norm_stats.default)
def statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = aten.var_mean(widened(x), _others(x), correction=0)
    return mean, (variance + eps).rsqrt()


@decomposes(aten.batch_norm_gather_stats_with_counts.default)
def joined_statistics(
    x: Tensor,
    means: Tensor,
    scales: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    total = widened(counts).sum()
    shares = (counts / total)[:, None]
    mean = (means * shares).sum(0)
    variance = ((scales.pow(-2) - eps + (means - mean).square()) * shares).sum(0)
    for running, seen in ((running_mean, mean), (running_variance, variance * total / (total - 1))):
        if running is not None:
            running.copy_(running * (1 - momentum) + seen * momentum)
    return mean, (variance + eps).rsqrt()


@decomposes(aten.batch_norm_elemt.default)
def normalised(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, scale: Tensor, eps: float
) -> Tensor:
    y = (x - _across(mean, x)) * _across(scale if weight is None else scale * weight, x)
    return (y if bias is None else y + _across(bias, x)).to(x.dtype)


@decomposes(aten.batch_norm_backward_reduce.default)
def sums_of_gradients(
    grad: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Tensor | None, *_: bool
) -> Any:
    plain = widened(grad).sum(_others(x))
    weighted = (grad * (x - _across(mean, x))).sum(_others(x))
    dtype = plain.dtype if weight is None else weight.dtype
    return plain, weighted, (weighted * scale).to(dtype), plain.to(dtype, copy=True)


@decomposes(aten.batch_norm_backward_elemt.default)
def gradient(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    weighted: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    along = (x - _across(mean, x)) * _across(weighted * scale.square() / total, x)
    slope = grad - _across(plain / total, x) - along
    return (slope * _across(scale if weight is None else scale * weight, x)).to(x.dtype)
